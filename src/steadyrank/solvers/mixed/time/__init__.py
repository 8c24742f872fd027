"""The terms of time: seasons, a common process, and a process for each task."""
