"""A penalised `Loss` on a working set, by damped proximal Newton steps.

The active-set method finds the penalised minimiser of the loss's quadratic exactly. Under Huber's
loss a step costs one pass over the working set: the gradient and the Gram matrix are corrected only
through the rows that cross δ.
"""

from collections.abc import Callable

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.active_set import MIN_DAMPING, ActiveSet, add_ridge
from steadyrank.solvers.regression.convex.columns import Columns, Gram
from steadyrank.solvers.regression.convex.gap import ROUNDING, compute_feasible_share
from steadyrank.solvers.regression.convex.losses import Loss
from steadyrank.solvers.regression.convex.penalty import Mix

# The fit settles in a few rough steps, long before its duality gap shows it.
_ROUGH_STEPS = 3


class Newton:
    """Minimises Σ w loss(block · coef) + Σ w · the `mix` at α of penalties · coef."""

    def __init__(
        self,
        columns: Columns,
        gram: Gram,
        loss: Loss,
        weights: Array,
        fit_intercept: bool,
        mix: Mix,
        rough: Callable[[], Array] | None = None,
    ) -> None:
        """`rough` gives a stand-in for the Gram matrix of the rows within δ, if that is costly."""
        self._mix, self._rough = mix, rough
        self._columns, self._gram, self._loss = columns, gram, loss
        self._weights, self._fit_intercept = weights, fit_intercept
        self.total = float(weights.sum())
        self._damping = MIN_DAMPING
        self.iterations = 0
        self._history: list[tuple[float, Array, Array]] = []
        self.coef, self.fitted = np.zeros(1), np.zeros(len(weights))
        self.set_coefficients(self.coef, self.fitted)
        slopes = loss.compute_slopes(self.fitted)
        self._floor = 1e-14 * float(weights @ loss.compute_values(self.fitted))
        self._slack = ROUNDING * float(weights @ np.abs(slopes))

    def compute_leverages(self, alpha: float) -> Array:
        """Return xᵀH⁻¹x for each row, where H is the Hessian of the coefficients that are not 0."""
        self._refresh_state()
        active = np.flatnonzero((self.coef != 0) | (np.arange(len(self.coef)) == 0))
        ridge = alpha * self.total * self._mix.l2 * self._columns.penalties[active] ** 2
        return self._columns.compute_leverages(
            active, self._compute_hessian()[np.ix_(active, active)] + np.diag(ridge + 1e-9)
        )

    def set_coefficients(self, coef: Array, fitted: Array) -> None:
        """Go on from these coefficients."""
        self.coef, self.fitted = coef.copy(), fitted.copy()
        self._correlation = np.empty(0)
        self._inner: Array | None = None
        if self._fit_intercept:
            shift = self._loss.find_shift(self.fitted, self._weights)
            self.coef[0] += shift
            self.fitted += shift

    def compute_slopes(self) -> Array:
        """Return each row's share of the gradient."""
        return self._weights * self._loss.compute_slopes(self.fitted) / self.total

    def _compute_gap(self, alpha: float) -> float:
        """The relative duality gap on the working set. `correlation` is the negative gradient."""
        coef, correlation, penalties = self.coef, self._correlation, self._columns.penalties[1:]
        dual_norm = ((np.abs(correlation[1:]) - self._slack) / penalties).max(initial=0)
        l1, l2 = (alpha * self.total * part for part in self._mix)
        # With a ridge every dual point is feasible, at the price of the penalty's conjugate.
        excess = np.maximum(np.abs(correlation[1:]) / penalties - l1, 0)
        return self._loss.compute_gap(
            self.fitted,
            self._weights,
            self._compute_penalty_change(alpha, 0 * coef, coef),
            float(correlation[1:] @ coef[1:]) - (float(excess @ excess) / (2 * l2) if l2 else 0.0),
            1.0 if l2 else compute_feasible_share(dual_norm, l1),
            self._floor,
        )

    def solve_working_set(self, alpha: float, tol: float, max_iter: int) -> float:
        """Step until the gap on the working set is within `tol`, and return it."""
        self._refresh_state()
        if self._rough and self._columns.costly_gram:
            max_iter = min(max_iter, _ROUGH_STEPS)
        for steps_left in range(max_iter, -1, -1):
            # The gap needs the exact intercept, which costs more than a first look.
            gap = self._compute_gap(alpha)
            if (gap <= tol or not steps_left) and abs(self._correlation[0]) > self._slack:
                self._fit_intercept_and_update()
                gap = self._compute_gap(alpha)
            if gap <= tol or not steps_left:
                break
            self._take_step(alpha)
        earlier = [point for point in self._history if point[0] > alpha]
        self._history = [*earlier[-1:], (alpha, self.coef, self.fitted)]
        return gap

    def extrapolate_solution(self, alpha: float) -> None:
        """Move along the line through the last two solutions, which needs no pass over X."""
        if len(self._history) < 2:
            return
        (far, far_coef, far_fitted), (near, _, fitted) = self._history
        if fitted is self.fitted and far > near > alpha:
            ratio = min((near - alpha) / (far - near), 1.0)
            self._refresh_state()
            step = ratio * (self.coef - self._columns.pad_coefficients(far_coef))
            self._search_line(alpha, self.coef + step, ratio * (fitted - far_fitted))

    def _take_step(self, alpha: float) -> None:
        units, (l1, l2) = self._columns.penalties, (alpha * self.total * x for x in self._mix)
        quadratic = add_ridge(self._compute_hessian(), self.coef, self._correlation, l2 * units**2)
        target = ActiveSet(*quadratic, self._damping).solve_quadratic(l1 * units)
        step = target - self.coef
        length, bend = self._search_line(alpha, target, self._columns.block @ step, least=1.0)
        self._adapt_damping(length, float(step @ bend) / max(float(step @ step), 1e-300))
        self.iterations += 1

    def _search_line(
        self, alpha: float, target: Array, change: Array, least: float = 0.0
    ) -> tuple[float, Array]:
        """Go towards `target`: as far as descends, or `least` if rounding hides the descent."""
        step = target - self.coef
        bend = self._compute_hessian() @ step
        penalty = self._compute_penalty_change(alpha, self.coef, target)
        length = self._loss.find_length(self.fitted, change, self._weights, penalty) or least
        self.coef = target if length == 1 else self.coef + length * step
        self._apply_change(length * change, lambda: length * bend)
        return length, bend

    def _compute_penalty_change(self, alpha: float, old: Array, new: Array) -> float:
        units, (l1, l2) = self._columns.penalties, self._mix
        change = (np.abs(new) - np.abs(old)) * (l1 + l2 * units * (np.abs(new) + np.abs(old)) / 2)
        return alpha * self.total * float(units @ change)

    def _refresh_state(self) -> None:
        """Catch up with a move, or with a wider working set."""
        if len(self._correlation) < len(self._columns.penalties):
            self.coef, self._inner = self._columns.pad_coefficients(self.coef), None
            self._correlation = self.total * self.compute_slopes() @ self._columns.block

    def _compute_hessian(self) -> Array:
        if self._inner is None:
            inside = self._loss.compute_curvatures(self.fitted)
            if self._rough and self._columns.costly_gram:
                self._inner = self._rough() * max(self._weights @ inside, 1e-3 * self.total)
            else:
                self._inner = self._gram.update_matrix(self._weights * inside)
        return self._inner

    def _fit_intercept_and_update(self) -> None:
        shift = self._loss.find_shift(self.fitted, self._weights)
        self.coef = np.concatenate([[self.coef[0] + shift], self.coef[1:]])
        self._apply_change(
            np.full(len(self.fitted), shift), lambda: shift * self._compute_hessian()[0]
        )

    def _apply_change(self, change: Array, compute_bend: Callable[[], Array]) -> None:
        """Add `change` to the fit. On the quadratic, the correlation would fall by the bend."""
        rough = self._rough and self._columns.costly_gram
        found = None if rough else self._loss.list_departures(self.fitted, change, self._weights)
        if found is not None:
            self._correlation = (
                self._correlation - compute_bend() + found[1] @ self._columns.block[found[0]]
            )
        self.fitted, self._inner = self.fitted + change, None
        if found is None:
            self._correlation = self.total * self.compute_slopes() @ self._columns.block

    def _adapt_damping(self, length: float, curvature: float) -> None:
        """With fewer rows inside δ than active columns the quadratic is flat, and overshoots."""
        if length < 0.3:
            self._damping = max(2 * self._damping, 0.05 * (curvature + self._damping) / length)
            self._damping = min(self._damping, 1.0)
        elif length == 1:
            self._damping = max(0.1 * self._damping, MIN_DAMPING)
