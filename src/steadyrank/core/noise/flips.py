"""Flipped labels: each is flipped to another class at one rate, which every class must show.

A class that the model merely fits badly shows a rate of its own, and so proves nothing.
"""

import numpy as np
from scipy.special import expit

from steadyrank.core.types import Array

_RATES = np.array([1e-4, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2])
# The log-odds, before any label is seen, that none is flipped against any one of the other rates.
_CLEAN = 2.0


def estimate_flip_rate(labels: Array, log_odds: Array) -> float:
    """`log_odds` are those of each row's own label, under a fit made without it."""
    members = np.rint(labels) == np.arange(max(round(float(labels.max())) + 1, 2))[:, None]
    right = expit(log_odds)[:, None]
    support = members @ np.log(right * (1 - _RATES) + (1 - right) * _RATES / (len(members) - 1))
    support[:, 0] += _CLEAN
    probabilities = np.exp(support - support.max(axis=1, keepdims=True))
    return float((probabilities @ _RATES / probabilities.sum(axis=1)).min())


def compute_label_inliers(log_odds: Array, rate: float, class_count: int = 2) -> Array:
    """Return the probability that each label is right."""
    return expit(log_odds - np.log(rate / (1 - rate) / max(class_count - 1, 1)))
