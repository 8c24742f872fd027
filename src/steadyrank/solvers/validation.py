"""Choosing a setting on held-out rows, with a score that outlier responses cannot bias."""

from dataclasses import dataclass

import numpy as np

from steadyrank.core.losses import compute_tukey_loss
from steadyrank.core.types import Array


@dataclass(frozen=True)
class ValidationCurve:
    """The held-out score (lower is better) at each value of one parameter."""

    parameter: str
    values: Array
    scores: Array
    chosen: float


def compute_bounded_score(residuals: Array, cutoff: float, weights: Array | None = None) -> Array:
    """A root mean square over the last axis in which no residual counts for more than `cutoff`."""
    return np.sqrt(2 * np.average(compute_tukey_loss(residuals, cutoff), axis=-1, weights=weights))
