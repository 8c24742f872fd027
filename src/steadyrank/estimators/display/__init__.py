"""Summaries and progress, for terminals and notebooks."""
