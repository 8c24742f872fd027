"""Each task's posterior covariance Σ_t, reduced to a few numbers for each reported coefficient.

    Σ_t/φ = K + J C Jᵀ,        J = I − Gᵀ Eᵀ X

K is the covariance given μ, and E and G are as in `elimination`. Σ_t itself is as large as the
task's rows, and would disclose those of a short task. What is kept is the exact standard error of
each reported coefficient, and for intervals

    var(xᵀβ_t) ≈ v_t + s_t (x − c_t)ᵀ C (x − c_t)

c_t is the task's mean row and v_t the exact variance there. C is the mean of Σ_t over the tasks.
s_t makes the formula right on average over the task's rows, each left out in turn as a new row is.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed import elimination
from steadyrank.solvers.mixed.factorization import CommonPosterior, System
from steadyrank.solvers.multitask.data import compute_starts, correlate_columns


class TaskVariances(NamedTuple):
    """One row for each task: the standard errors, c_t, v_t and s_t."""

    standard_errors: Array
    centres: Array
    centre_variances: Array
    slope_variances: Array


class TaskCovariances:
    """Quadratic forms in each task's Σ_t/φ, from a `system` that was built with its gains."""

    def __init__(
        self, system: System, columns: Array, loadings: Array, rows: Array, common: CommonPosterior
    ) -> None:
        factors, self._root = system.factors, common.pad_root()[: len(common.mean)]
        self._columns, self._loadings, self._variances = columns, loadings, system.variances
        self._dual, self._ranks, self._starts = (
            factors.dual,
            factors.ranks,
            compute_starts(factors.ranks),
        )
        self._gains = factors.gains
        compressed = elimination.compress_tasks(factors, system.starts, rows)
        self._whitened = compressed @ common.pad_root()
        self._residuals = compressed @ common.build_weights()

    def compute_deviations(self) -> Array:
        """Return each task's posterior mean b_t."""
        return self._sum_by_task(self._gains[:, : len(self._columns)] * self._residuals[:, None])

    def compute_contrast_variances(self, contrasts: Array) -> Array:
        """Return cᵀ Σ_t c/φ for each task and each row c of `contrasts`."""
        own, whitened, count = contrasts[:, self._columns], contrasts @ self._root, len(contrasts)
        images = self._gains[:, : len(self._columns)] @ elimination.pad_columns(own.T)
        spread = elimination.project_runs(self._whitened, self._starts, images)[:, :count]
        spread -= 2 * self._whitened @ whitened.T
        spread += images[:, :count] * self._repeat_by_row(1 - 2 * self._dual)[:, None]
        prior = self._variances @ own.T**2 + np.sum((own @ self._loadings) ** 2, axis=1)
        total = self._sum_by_task(images[:, :count] * spread) + self._dual[:, None] * prior
        return (total + np.vecdot(whitened, whitened)).clip(0)

    def compute_own_covariances(self, rows: Array) -> tuple[Array, Array]:
        """Return A Σ_t Aᵀ/φ for each matrix A = `rows[t]`, and a root of the part that μ causes."""
        own = rows[:, :, self._columns]
        images = np.vecdot(self._gains[:, None, : len(self._columns)], self._repeat_by_row(own))
        shared = rows @ self._root - self._sum_by_task(images[:, :, None] * self._whitened[:, None])
        prior = _multiply_pairs(own * np.sqrt(self._variances[:, None]))
        prior += _multiply_pairs(own @ self._loadings)
        fitted = self._sum_by_task(images[:, :, None] * images[:, None])
        conditional = np.where(self._dual[:, None, None], prior - fitted, fitted)
        return conditional + _multiply_pairs(shared), shared

    def compute_own_variances(self, rows: Array) -> Array:
        """Return xᵀ Σ_t x/φ for row t of `rows`."""
        return self.compute_own_covariances(rows[:, None])[0][:, 0, 0].clip(0)

    def sum_variances(self, columns: Array) -> Array:
        """Return each task's sum of the diagonal of Σ_t/φ over these `columns`."""
        return self.compute_contrast_variances(np.eye(len(self._root))[columns]).sum(axis=1)

    def sum_covariances(self) -> Array:
        """Return the sum of Σ_t/φ."""
        columns, gains, count = self._columns, self._gains, np.count_nonzero(self._dual)
        spread = elimination.project_runs(self._whitened, self._starts, gains)
        own = gains.T @ (spread + gains * self._repeat_by_row(1 - 2 * self._dual)[:, None])
        own = own[: len(columns), : len(columns)] + np.diag(self._dual @ self._variances)
        half = len(self._dual) / 2 * self._root @ self._root.T
        half[columns] -= (gains.T @ self._whitened)[: len(columns)] @ self._root.T
        half[np.ix_(columns, columns)] += (own + count * self._loadings @ self._loadings.T) / 2
        return half + half.T

    def _sum_by_task(self, values: Array) -> Array:
        if not len(values):
            return np.zeros((len(self._dual), *values.shape[1:]))
        return np.add.reduceat(values, self._starts[:-1])

    def _repeat_by_row(self, values: Array) -> Array:
        return values.repeat(self._ranks, axis=0)


def summarize_information(
    system: System, width: int, intercept: bool
) -> tuple[Array, Array, Array]:
    """Return what each task's rows show of its coefficients, in a form that later rows can join.

    The first result has their total precision in the intercept's column, and in the others their
    scatter about the mean row, which is the second. The third is the whole scatter of all tasks.
    """
    rows = system.rows
    totals = correlate_columns(rows, system.starts, intercept * rows[:, 0])[:, :width]
    centres = totals / (totals[:, :1] + 1e-300)
    scatter = (rows.T @ rows)[:width, :width] - totals.T @ centres
    information = np.add.reduceat(rows[:, :width] ** 2, system.starts[:-1])
    information[:, 1:] -= (1 + 1e-9) * totals[:, 1:] * centres[:, 1:]
    return information.clip(0, 1e38).astype(np.float32), centres, scatter


def _multiply_pairs(rows: Array) -> Array:
    return np.vecdot(rows[:, :, None], rows[:, None])
