"""Curves and interactions: further columns of the design matrix, and the search for them."""
