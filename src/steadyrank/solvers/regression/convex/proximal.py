"""Accelerated proximal gradient on the singular values, for several weightings at once.

An iteration costs two passes over X, whatever the number of weightings. Both multiply only a
change, so that the error of single precision shrinks with the steps. The intercept is minimised
exactly at each gradient, and the step length follows the curvature met along the way, which near
a low-rank solution is far below the largest.
"""

from collections.abc import Callable

import numpy as np

from steadyrank.core.losses import compute_huber_slope
from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.line_search import find_huber_location
from steadyrank.solvers.regression.convex.measurements import Measurements

# From the singular values after a gradient step, and each step's curvature, to the new values.
Shrink = Callable[[Array, Array], Array]


class Descent:
    """One matrix in `coefs` for each row of `weights`; the rows sum to 1."""

    def __init__(
        self, design: Measurements, y: Array, weights: Array, delta: float, fit_intercept: bool
    ) -> None:
        self._design, self._y, self._delta = design, y, delta
        self._fit_intercept = fit_intercept
        self.weights = weights / weights.sum(axis=1, keepdims=True)
        self.coefs = np.zeros((len(weights), *design.centre.shape))
        self.values = np.zeros((len(weights), min(design.centre.shape)))
        self._linear = np.zeros(weights.shape)
        self.intercepts = np.zeros(len(weights))
        self._slopes, self.negative_gradients = np.zeros(weights.shape), np.zeros(self.coefs.shape)
        self.curvatures = np.ones(len(weights))
        self.iterations = 0
        self.set_coefficients(self.coefs, self._linear)

    def set_coefficients(self, coefs: Array, linear: Array) -> None:
        """Go on from these matrices, whose products with X are `linear`, without momentum."""
        self.coefs, self._linear = coefs, linear
        self._last_step, self._last_change = np.zeros(coefs.shape), np.zeros(linear.shape)
        self._age = np.zeros(len(coefs))

    @property
    def linear(self) -> Array:
        return self._linear

    def compute_fitted(self) -> Array:
        """Return the predictions, with the best intercepts."""
        return self._y - self._compute_residuals(self._linear)

    def refresh_gradients(self, gradient: bool = True, exact: bool = True) -> None:
        """Bring the `negative_gradients` up to date, and if `exact` clear them and the predictions
        of the errors of single precision.
        """
        if exact:
            self._linear = self._design.apply_forward(self.coefs, exact=True)
        if gradient:
            self._slopes = self.weights * compute_huber_slope(
                self._compute_residuals(self._linear), self._delta
            )
            self.negative_gradients = self._design.apply_adjoint(self._slopes, exact=exact)

    def take_step(self, shrink: Shrink) -> Array:
        """One iteration. Returns how far each matrix was from stationary, in units of gradient."""
        momentum = self._age / (self._age + 2.5)
        lead, lead_change = (
            momentum[:, None, None] * self._last_step,
            momentum[:, None] * self._last_change,
        )
        residuals = self._compute_residuals(self._linear + lead_change)
        clipped = compute_huber_slope(residuals, self._delta)
        slopes = self.weights * clipped
        self.negative_gradients = self.negative_gradients + self._design.apply_adjoint(
            slopes - self._slopes
        )
        self._slopes = slopes
        while True:
            moved = self.coefs + lead + self.negative_gradients / self.curvatures[:, None, None]
            coefs, values = _shrink_spectrum(moved, shrink, self.curvatures)
            step = coefs - self.coefs
            change = self._design.apply_forward(step)
            advance, extra = (step - lead).reshape(len(step), -1), change - lead_change
            length = np.vecdot(advance, advance)
            bend = np.vecdot(
                self.weights * extra, clipped - compute_huber_slope(residuals - extra, self._delta)
            )
            rounding = 1e-10 * np.vecdot(change, self.weights * change) + 1e-28
            met = bend / (length + rounding)
            steep = met > 1.3 * self.curvatures
            if not steep.any():
                break
            self.curvatures = np.where(steep, met, self.curvatures)
        distance = self.curvatures * np.sqrt(length)
        self.curvatures = np.maximum(np.maximum(1.25 * met, 0.8 * self.curvatures), 1e-12)
        uphill = np.vecdot(advance, step.reshape(advance.shape)) < 0
        self._age = np.where(uphill, 0, self._age + 1)
        self.coefs, self.values, self._linear = coefs, values, self._linear + change
        self._last_step, self._last_change = step, change
        self.iterations += 1
        return distance

    def _compute_residuals(self, linear: Array) -> Array:
        residuals = self._y - linear - self.intercepts[:, None]
        if self._fit_intercept:
            pairs = zip(residuals, self.weights, strict=True)
            shifts = np.array([find_huber_location(r, w, self._delta) for r, w in pairs])
            self.intercepts = self.intercepts + shifts
            residuals -= shifts[:, None]
        return residuals


def _shrink_spectrum(matrices: Array, shrink: Shrink, curvatures: Array) -> tuple[Array, Array]:
    """Return the matrices with their singular values changed by `shrink`, and the new values."""
    if matrices.shape[1] < matrices.shape[2]:
        coefs, values = _shrink_spectrum(matrices.mT, shrink, curvatures)
        return coefs.mT, values
    # The smaller Gram matrix costs half an SVD, and resolves all but the very small values.
    squares, right = np.linalg.eigh(matrices.mT @ matrices)
    values, right = np.sqrt(np.maximum(squares[:, ::-1], 1e-300)), right[:, :, ::-1]
    shrunk = shrink(values, curvatures)
    if ((shrunk > 0) & (values < 1e-3 * values[:, :1])).any():
        _, values, right = np.linalg.svd(matrices, full_matrices=False)
        values, right = np.maximum(values, 1e-300), right.mT
        shrunk = shrink(values, curvatures)
    rank = int(np.count_nonzero(shrunk, axis=1).max())
    right = np.ascontiguousarray(right[:, :, :rank])
    return (matrices @ right * (shrunk / values)[:, None, :rank]) @ right.mT, shrunk
