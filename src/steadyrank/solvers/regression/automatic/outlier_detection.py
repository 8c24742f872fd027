"""The noise model, applied to the rows of a regression."""

import numpy as np

from steadyrank.core.noise.model import InlierWeights, fit_noise
from steadyrank.core.noise.regions import REGION_ROWS, find_region, merge_inlier_probabilities
from steadyrank.core.noise.ties import find_ties
from steadyrank.core.sampling import sample_indices
from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.model import Model


class OutlierDetector:
    """The noise model of one response. Without `robust`, every row is an inlier."""

    def __init__(self, model: Model, weights: Array, rows: int, robust: bool) -> None:
        self._model, y = model, model.y
        self._region: Array | None = None
        self._y, self._weights, self._rows, self._robust = y, weights, rows * weights, robust
        some = sample_indices(len(y))
        self.ties = find_ties(y[some], self._rows[some] if weights[some].any() else None)

    def build_unit_weights(self) -> InlierWeights:
        return InlierWeights(*np.ones((2, len(self._y))))

    def compute_weights(self, fitted: Array, held_out: Array, spread: float = 1.0) -> InlierWeights:
        """Weight the residuals of `fitted`, with the noise model fitted to `held_out`."""
        if not self._robust:
            return self.build_unit_weights()
        noise = fit_noise(self._y, held_out, self.ties, self._rows)
        inlier_weights = noise.compute_weights(self._y, fitted, spread)
        if self._weights @ inlier_weights.weight < 0.5 and held_out is not fitted:
            return self.compute_weights(fitted, fitted)  # the folds' fits are unlike this one
        if self._region is None:
            self._region = self._find_region(inlier_weights.flags, fitted)
        if (rows := self._region) is not None:
            noise = fit_noise(self._y[rows], held_out[rows], self.ties, self._rows[rows])
            merge_inlier_probabilities(
                inlier_weights, rows, noise.compute_weights(self._y[rows], fitted[rows], spread)
            )
        return inlier_weights

    def estimate_scale(self, fitted: Array, inlier_weights: InlierWeights) -> float:
        """Return the robust standard deviation of the inlier rows."""
        inliers = np.flatnonzero(self._weights * ~inlier_weights.flags)
        inliers = inliers[sample_indices(len(inliers))]
        residuals = self._y[inliers] - fitted[inliers]
        return max(compute_robust_scale(residuals, self._weights[inliers]), 1e-6)

    def _find_region(self, flags: Array, fitted: Array) -> Array | None:
        if not isinstance(self._model, LassoModel) or not flags.any():
            return None
        known = self._weights > 0
        known[self._model.repaired_rows] = False
        # A response that flagged rows share is a sentinel, wherever they lie.
        values, counts = np.unique(self._y[flags], return_counts=True)
        known &= ~np.isin(self._y, values[(counts > 2) & (2 * counts > flags.sum())])
        some = np.flatnonzero(known)
        some = some[sample_indices(len(some), REGION_ROWS)]
        found = find_region(flags[some], self._model.take_features(some), fitted[some])
        if found is None:
            return None
        return np.flatnonzero(
            known & found.mark_rows(self._model.take_features(slice(None), found.column)[:, 0])
        )
