"""A region of the features in which the noise is of its own kind.

Outliers fall where they will, or on the largest responses. So flags that crowd on one side of
a cut in a feature, clearly more than on one side of any cut in the fitted value, mark rows that
follow another relation. Their noise is then learned apart, and may yet flag some of them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from steadyrank.core.noise.model import InlierWeights
from steadyrank.core.types import Array

# Twice the log-likelihood ratio that a cut must gain: over all cuts of a thousand features,
# probability reaches this about once in a hundred tables.
_MIN_STATISTIC = 25.0
_MIN_FLAGS, _CANDIDATES, REGION_ROWS = 4, 3, 2500


class Region(NamedTuple):
    """The rows whose feature `column` lies between `low` and `high`."""

    column: int
    low: float
    high: float

    def mark_rows(self, values: Array) -> Array:
        """Return which values of the feature `column` lie in the region."""
        return (self.low < values) & (values < self.high)


def find_region(flags: Array, features: Array, fitted: Array) -> Region | None:
    """Search the standardised `features` of some rows; `REGION_ROWS` are enough."""
    if not _MIN_FLAGS <= flags.sum() < len(flags) or not features.shape[1]:
        return None
    covariances = np.abs((flags - flags.mean()) @ features)
    best = np.argsort(-covariances.round(6), kind="stable")[:_CANDIDATES].tolist()
    cuts = {j: _find_best_cut(flags, features[:, j]) for j in best}
    column = max(cuts, key=lambda j: round(cuts[j][0], 6))
    gain, low, high = cuts[column]
    if gain < _MIN_STATISTIC:
        return None
    competitors = (
        _find_best_cut(flags, x)[0] for x in (fitted, np.abs(fitted - np.median(fitted)))
    )
    return Region(column, low, high) if gain - max(competitors) > _MIN_STATISTIC else None


def merge_inlier_probabilities(
    inlier_weights: InlierWeights, rows: Array, own: InlierWeights
) -> None:
    """Raise the `inlier_weights` of these `rows` to their region's `own`, where higher."""
    for column, values in zip(inlier_weights, own, strict=True):
        column[rows] = np.maximum(column[rows], values)


def _find_best_cut(flags: Array, values: Array) -> tuple[float, float, float]:
    """The G statistic of the cut that parts the flags best, and the side with more of them."""
    order = np.argsort(values)
    values, count, total = values[order], len(values), flags.sum()
    rows = np.flatnonzero(np.diff(values) > 1e-9 * (values[-1] - values[0])) + 1
    if not len(rows):
        return 0.0, -np.inf, np.inf
    below = np.cumsum(flags[order])[rows - 1]
    logs = _compute_log_likelihood(below, rows) + _compute_log_likelihood(
        total - below, count - rows
    )
    best = int(logs.argmax())
    gain, cut = (
        2 * (logs[best] - _compute_log_likelihood(total, count)),
        values[rows[best] - 1 :][:2].mean(),
    )
    return (gain, -np.inf, cut) if below[best] * count > total * rows[best] else (gain, cut, np.inf)


def _compute_log_likelihood(flags: Array, rows: Array | int) -> Array:
    return xlogy(flags, flags / rows) + xlogy(rows - flags, 1 - flags / rows)
