"""The multi-task estimators."""
