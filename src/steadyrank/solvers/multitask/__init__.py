"""Multi-task solvers, on blocks of whole tasks."""
