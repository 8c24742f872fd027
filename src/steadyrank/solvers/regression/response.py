"""The response in units of its own spread."""

from dataclasses import dataclass

import numpy as np

from steadyrank.core.noise.ties import find_ties
from steadyrank.core.scale import compute_median, compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.regression.model import Fit


@dataclass(frozen=True)
class Response:
    """y = `shift` + `unit` · `values`, so that every tolerance is relative to y's spread."""

    values: Array
    weights: Array
    shift: float
    unit: float

    @classmethod
    def create(cls, y: Array, weights: Array | None, centred: bool) -> Response:
        """The `weights` are scaled to a sum of 1."""
        shift = compute_median(y, weights) if centred else 0.0
        unit = compute_robust_scale(y - shift, weights)
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        if np.average(y == shift, weights=weights) > 1 / 3 and unit:
            unit = find_ties(y, weights * (len(y) / weights.sum())).estimate_scale(
                y, y - shift, weights
            )
        unit = unit or abs(shift) or 1.0
        # Beyond δ a response's size has no effect, and the bound keeps its powers finite.
        values = np.clip(y - shift, -1e50 * unit, 1e50 * unit) / unit
        return cls(values, weights / weights.sum(), shift, unit)

    def restore_coefficients(self, fit: Fit, centre: Array) -> tuple[Array, float]:
        """Return the coefficients and the intercept in the user's units."""
        intercept = fit.intercept - float(np.vdot(centre, fit.coef))
        return self.unit * fit.coef, self.shift + self.unit * intercept
