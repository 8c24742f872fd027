"""The quantiles of an inlier response round its prediction, for prediction intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from steadyrank.core.noise.trend import Trend, fit_trend
from steadyrank.core.types import Array

PROBITS = np.linspace(-4, 4, 65)
# Student's distribution counts for as much as this many residuals, and as these beyond the last.
_PRIOR_ROWS, _ROWS_IN_A_TAIL = 50, 5
# Of the usual scale. A less noisy group more likely holds many equal values than little noise.
_MIN_SCALE = 0.2


@dataclass(frozen=True)
class Quantiles:
    """y = fitted + centre + scale · spread · z, and `table` holds z's quantiles at `PROBITS`.

    No response lies below `lowest`.
    """

    trend: Trend
    table: Array
    lowest: float

    def compute_quantiles(
        self, levels: Array, fitted: Array, spread: Array, counts: Array | float = 1.0
    ) -> Array:
        """`fitted`, `spread` and `counts` broadcast against `levels`.

        An error that is a sum of several `counts` is nearer to normal: it keeps that fraction of
        the table's departure, as it does of the excess kurtosis.
        """
        probits = ndtri(levels)
        z = np.interp(probits, PROBITS, self.table) * np.maximum(np.abs(probits) / PROBITS[-1], 1)
        deviation = np.sqrt(np.average(self.table**2, weights=np.exp(-(PROBITS**2) / 2)))
        z = z + (1 - 1 / counts) * (deviation * probits - z)
        centre, scale = self.trend.evaluate_trend(fitted)
        found = fitted + centre + scale * spread * z
        return np.where(found[..., -1:] > self.lowest, np.maximum(found, self.lowest), found)


def fit_quantiles(y: Array, fitted: Array, spread: Array, floor: float, zero: float) -> Quantiles:
    """Fit to inlier responses and left-out predictions. `zero` is 0 on the user's scale."""
    trend = fit_trend(y, fitted, spread, np.ones(len(y)), floor, _MIN_SCALE)
    z, count = trend.standardize_values(y, fitted, spread), len(y)
    # The furthest residuals are single rows. Past them, the tail goes on at its usual rate.
    radius = max(-ndtri(min(_ROWS_IN_A_TAIL / count, 0.4)), 0.25)
    inner = np.clip(PROBITS, -radius, radius)
    observed = np.quantile(z, ndtr(inner)) * np.maximum(np.abs(PROBITS) / radius, 1)
    student = stdtrit(max(count - 1, 1), ndtr(PROBITS)) * max(float(z.std()), 1 / count)
    table = np.sort(count * observed + _PRIOR_ROWS * student) / (count + _PRIOR_ROWS)
    return Quantiles(trend, table, zero if y.min() >= zero else -np.inf)
