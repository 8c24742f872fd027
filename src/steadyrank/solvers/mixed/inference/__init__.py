"""Estimates of the population's effects, with a joint covariance and degrees of freedom."""
