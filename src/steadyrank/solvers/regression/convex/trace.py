"""Huber trace regression with the nuclear norm, and its refit at a fixed rank."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.losses import compute_huber_loss, compute_huber_slope
from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.gap import (
    ROUNDING,
    compute_feasible_share,
    compute_relative_gap,
)
from steadyrank.solvers.regression.convex.measurements import Measurements
from steadyrank.solvers.regression.convex.proximal import Descent, Shrink
from steadyrank.solvers.regression.folds import Folds
from steadyrank.solvers.regression.model import Fit, RowTrials, Trials, interpolate_fits

# Validation compares predictions, which settle long before the duality gap does.
_VALIDATION_TOL = 0.02
_VALIDATION_STEPS = 60
_REFIT_TOL = 1e-3
# Single precision is enough to certify a gap of this size.
_SINGLE_TOL = 1e-4


class TraceModel:
    """A `Model` with the nuclear norm. With `rank`, the refit and the answer have that rank.

    `refitted` says how the last refit ended, if there was one.
    """

    def __init__(
        self,
        design: Measurements,
        y: Array,
        *,
        fit_intercept: bool,
        rank: int | None,
        max_iter: int,
    ) -> None:
        self.y, self.fit_intercept, self.centre = y, fit_intercept, design.centre
        self._design, self._rank, self._max_iter = design, rank, max_iter
        self.spread = np.broadcast_to(design.size, design.centre.shape)
        self._unit = design.size if np.isfinite(design.size) else 1.0
        self.refitted: Convergence | None = None

    def compute_row_keys(self, rng: np.random.Generator) -> Array:
        return self._design.apply_forward(rng.standard_normal((1, *self.centre.shape)), exact=True)[
            0
        ]

    def compute_dual_norm(self, row_values: Array) -> Array:
        negative_gradients = self._design.apply_adjoint(np.atleast_2d(row_values))
        return self._unit * np.linalg.matrix_norm(negative_gradients, ord=2).reshape(
            row_values.shape[:-1]
        )

    def solve_convex(
        self, weights: Array, alpha: float, delta: float, start: Fit | None, tol: float
    ) -> Fit:
        descent, alpha = self._build_descent(weights[None], delta), alpha / self._unit
        slopes = compute_huber_slope(self.y - descent.compute_fitted()[0], delta)
        floor = 1e-14 * float(descent.weights[0] @ compute_huber_loss(slopes, delta))
        slack = ROUNDING * float(descent.weights[0] @ np.abs(slopes)) * self.centre.size**0.5
        if start is not None:
            descent.set_coefficients(
                start.coef[None] * self._unit, (start.fitted - start.intercept)[None]
            )

        def run_steps() -> Iterator[tuple[None, float]]:
            # The gap costs up to two exact passes. It shrinks in step with the distance
            # from stationarity, so each evaluation schedules the next. The last has one too.
            due, gap = 4 * tol * alpha + slack, np.inf
            for left in range(self._max_iter - 1, -1, -1):
                distance = descent.take_step(_build_soft_threshold(alpha))[0]
                if distance <= due or left % 100 == 0:
                    descent.refresh_gradients(exact=tol < _SINGLE_TOL)
                    gap = self._compute_gap(descent, alpha, delta, slack, floor)
                    due = distance * min(max(0.7 * tol / max(gap, tol), 1e-3), 0.7)
                yield None, gap

        end = run_iterations(run_steps(), "relative duality gap", tol, self._max_iter, "Solving")[1]
        return replace(self._build_fit(descent), gap=end.reached)

    def refit_unpenalized(
        self, weights: Array, alpha: float, convex: Fit, start: Fit | None
    ) -> Fit:
        descent, start = self._build_descent(weights[None], np.inf), start or convex
        descent.set_coefficients(
            start.coef[None] * self._unit, (start.fitted - start.intercept)[None]
        )
        values = np.linalg.svdvals(convex.coef[None]) * self._unit
        self.refitted = self._solve_fixed_rank(
            descent, self._select_ranks(values, alpha), _REFIT_TOL, self._max_iter
        )
        descent.refresh_gradients(gradient=False)
        return self._build_fit(descent)

    def blend_fits(self, convex: Fit, refit: Fit, share: float) -> Fit:
        fit = interpolate_fits(convex, refit, share)
        if self._rank is None:
            return fit
        coef = _truncate_rank(fit.coef[None], self._rank)
        fitted = self._design.apply_forward(coef * self._unit, exact=True)[0] + fit.intercept
        return Fit(coef[0], fit.intercept, fitted, self._count_parameters(self._rank))

    def run_trials(
        self,
        folds: Folds,
        alphas: Array,
        delta: float,
        weights: Array,
        robust_weights: Array,
        debias: bool,
    ) -> Trials:
        path = self._predict_held_out(
            folds, alphas, delta, weights, robust_weights if debias else None
        )
        return RowTrials(path, self.y, robust_weights)

    def _predict_held_out(
        self,
        folds: Folds,
        alphas: Array,
        delta: float,
        weights: Array,
        robust_weights: Array | None,
    ) -> Iterator[tuple[Array, Array]]:
        convex = self._build_descent(folds.build_training_weights(weights), delta)
        refit = (
            convex
            if robust_weights is None
            else self._build_descent(folds.build_training_weights(robust_weights), np.inf)
        )
        ranks = np.full(len(folds.held), -1)
        for alpha in alphas:
            convex.set_coefficients(convex.coefs, convex.linear)
            for _ in range(_VALIDATION_STEPS * (1 + 4 * (len(alphas) == 1))):
                distance = convex.take_step(_build_soft_threshold(alpha / self._unit)).max()
                if distance <= _VALIDATION_TOL * alpha / self._unit:
                    break
            shrunk = convex.compute_fitted()
            if self._rank is not None:
                cut = _truncate_rank(convex.coefs, self._rank) - convex.coefs
                shrunk = shrunk + self._design.apply_forward(cut)
            before, ranks = ranks, self._select_ranks(convex.values, alpha)
            # A refit with nearly as many parameters as rows is slow to find, and only noise.
            unpredictable = self._count_parameters(ranks.min()) > 0.75 * folds.distinct_rows
            if robust_weights is None or unpredictable:
                unshrunk = shrunk
            elif (ranks != before).any():
                refit.set_coefficients(convex.coefs, convex.linear)
                self._solve_fixed_rank(refit, ranks, 5e-3, _VALIDATION_STEPS)
                unshrunk = refit.compute_fitted()
            yield folds.gather_held_out(shrunk), folds.gather_held_out(unshrunk)

    def _solve_fixed_rank(
        self, descent: Descent, ranks: Array, tol: float, max_iter: int
    ) -> Convergence:
        """Least squares at these ranks, until the gradient is small next to the residuals."""
        kept = np.arange(descent.values.shape[1]) < ranks[:, None]

        def run_steps() -> Iterator[tuple[None, float]]:
            while True:
                distance = descent.take_step(lambda values, _: values * kept)
                residuals = self.y - descent.compute_fitted()
                spread = np.sqrt(np.vecdot(descent.weights * residuals, residuals))
                yield None, float((distance / (spread + 1e-10 / tol)).max())

        return run_iterations(run_steps(), "relative gradient in the refit", tol, max_iter)[1]

    def _select_ranks(self, values: Array, alpha: float) -> Array:
        """The penalty takes about α from each value, so these stood at twice the penalty."""
        if self._rank is not None:
            return np.full(len(values), self._rank)
        least = np.maximum(alpha / self._unit, 1e-12 * values[:, :1])
        return np.count_nonzero(values > least, axis=1)

    def _compute_gap(
        self, descent: Descent, alpha: float, delta: float, slack: float, floor: float
    ) -> float:
        dual_norm = float(np.linalg.matrix_norm(descent.negative_gradients[0], ord=2))
        return compute_relative_gap(
            self.y - descent.compute_fitted()[0],
            descent.weights[0],
            delta,
            alpha * float(descent.values.sum()),
            float(np.vdot(descent.negative_gradients, descent.coefs)),
            compute_feasible_share(dual_norm - slack, alpha),
            floor,
        )

    def _build_descent(self, weights: Array, delta: float) -> Descent:
        return Descent(self._design, self.y, weights, delta, self.fit_intercept)

    def _count_parameters(self, rank: int) -> int:
        return int(rank * (sum(self.centre.shape) - rank)) + self.fit_intercept

    def _build_fit(self, descent: Descent) -> Fit:
        fitted, size = (
            descent.compute_fitted()[0],
            self._count_parameters(int(np.count_nonzero(descent.values))),
        )
        coef, intercept = descent.coefs[0] / self._unit, float(descent.intercepts[0])
        return Fit(coef, intercept, fitted, size, iterations=descent.iterations)


def _build_soft_threshold(alpha: float) -> Shrink:
    return lambda values, curvatures: np.maximum(values - alpha / curvatures[:, None], 0)


def _truncate_rank(coefs: Array, rank: int) -> Array:
    left, values, right = np.linalg.svd(coefs, full_matrices=False)
    return (left[:, :, :rank] * values[:, None, :rank]) @ right[:, :rank]
