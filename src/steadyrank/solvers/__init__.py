"""Solvers: arrays and a few numbers in, a frozen result out."""
