"""Which values are inliers, from what a fit made without each of them expects.

    y = fitted + centre(fitted) + scale(fitted) · spread · z

`trend` lets inlier noise leave a straight line and grow with the fit, `tails` lets it be skewed
and heavy-tailed, and `ties` lets it be rounded or mostly one value. A value is an outlier only if
none of that explains it. `spread` is what the solver knows besides, such as a group's own noise
level or the uncertainty of the fitted value.

The model is the same in any units of y, and is learned from a sample if the values are many.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.noise.tails import Tails, fit_tails, look_up
from steadyrank.core.noise.ties import Ties
from steadyrank.core.noise.trend import Trend, fit_trend
from steadyrank.core.sampling import sample_indices
from steadyrank.core.types import Array


class InlierWeights(NamedTuple):
    """Each value's probability of being an inlier, and its weight in least squares.

    The weights steady the slopes. A level keeps the mean if Σ `inlier` · residual is 0.
    """

    inlier: Array
    weight: Array

    @property
    def flags(self) -> Array:
        return self.inlier < 0.5


@dataclass(frozen=True)
class NoiseModel:
    """The atoms of `ties` are always inlier. `trend` and `tails` describe the other values."""

    ties: Ties
    trend: Trend
    tails: Tails

    def standardize_values(self, y: Array, fitted: Array, spread: Any = 1.0) -> Array:
        """z for each value."""
        return self.trend.standardize_values(y, fitted, spread)

    def compute_weights(self, y: Array, fitted: Array, spread: Any = 1.0) -> InlierWeights:
        """Return the inlier weights of each of the values in the vector `y`."""
        inlier, weight = look_up(self.tails, self.standardize_values(y, fitted, spread))
        tied = self.ties.mark_tied(y)
        inlier[tied] = weight[tied] = 1
        return InlierWeights(inlier, weight)


def fit_noise(
    y: Array, fitted: Array, ties: Ties, weights: Any = 1.0, spread: Any = 1.0
) -> NoiseModel:
    """Fit to responses that each count as `weights` rows, and `find_ties` of them."""
    weights, spread = np.broadcast_to(weights, len(y)), np.broadcast_to(spread, len(y))
    weights = ties.discount_atoms(y, weights)
    kept = np.flatnonzero(weights)
    kept = kept[sample_indices(len(kept))]
    y, fitted, spread, weights = (x[kept].astype(float) for x in (y, fitted, spread, weights))
    # Where noise is less than usual, an error of the usual size does no harm, and counts as an
    # inlier.
    trend = fit_trend(y, fitted, spread, weights, ties.resolution, quietest=1.0)
    return NoiseModel(ties, trend, fit_tails(trend.standardize_values(y, fitted, spread), weights))
