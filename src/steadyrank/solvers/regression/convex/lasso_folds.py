"""Cross-validation of the least-squares elastic net, on Gram matrices alone.

Each fold is one quadratic, whose Cholesky factor is carried along the whole path, and its
held-out error is another. The rows are read once, however many penalties are tried.
"""

from collections.abc import Iterator

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.linalg import multiply_rows
from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.active_set import ActiveSet, add_ridge
from steadyrank.solvers.regression.convex.columns import Columns, Gram
from steadyrank.solvers.regression.convex.penalty import Mix
from steadyrank.solvers.regression.folds import Folds

# Penalties solved between two looks at the columns outside the working set.
_BATCH = 4
# Five folds hold 16 square matrices of this width: 2 GB.
_MAX_WIDTH = 4000


class FoldGrams:
    """Of each fold's held-out rows, the Gram matrix `held` and the `correlations` Xᵀy."""

    def __init__(self, columns: Columns, y: Array, folds: Folds, whole: Gram) -> None:
        """`whole` gets the folds' sum."""
        self.columns, self.y, self.folds, self._whole = columns, y, folds, whole
        self.weights, self._grams = np.empty(0), [Gram(columns, rows) for rows in folds.held]

    def create(self, weights: Array) -> FoldGrams:
        """Build the folds' Gram matrices under the given row weights."""
        if weights is not self.weights:
            self.weights, self.training = weights, self.folds.build_training_weights(weights)
            self.correlations = np.empty((0, 0))
        return self

    def sum_grams(self) -> Array:
        """XᵀX of all rows, at the present width of the working set."""
        if self.correlations.shape[1] < len(self.columns.penalties):
            self.held = np.array([gram.update_matrix(self.weights) for gram in self._grams])
            for gram, matrix in zip(self._grams, self.held, strict=True):
                gram.set_matrix(self.weights, matrix)  # one copy is enough
            self.correlations = ((self.weights - self.training) * self.y) @ self.columns.block
            self._total = self.held.sum(axis=0)
            self._whole.set_matrix(self.weights, self._total.copy())
        return self._total

    def compute_quadratics(self) -> Iterator[tuple[Array, Array]]:
        """XᵀX and Xᵀy of each fold's training rows."""
        whole, correlation = self.sum_grams(), self.correlations.sum(axis=0)
        return (
            (whole - held, correlation - own)
            for held, own in zip(self.held, self.correlations, strict=True)
        )


class GramTrials:
    """`Trials` in which a candidate is each fold's coefficients on the working set."""

    def __init__(self, grams: FoldGrams, alphas: Array, mix: Mix, covered: float) -> None:
        """The working set has served down to the ℓ1 penalty `covered`."""
        self._grams, self._alphas, self._mix, self._covered = grams, alphas, mix, covered
        self._columns, self._y, self._folds = grams.columns, grams.y, grams.folds
        self._total, self._totals = float(grams.weights.sum()), grams.training.sum(axis=1)
        self._square, self.cut_short = float((grams.weights * grams.y) @ grams.y), False

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        columns, totals, (l1, l2) = self._columns, self._totals, self._mix
        coefs, done = np.zeros((len(totals), 1)), 0
        solvers: list[ActiveSet] = []
        while done < len(self._alphas):
            # With a wide working set, a penalty too many costs more than a look.
            batch = self._alphas[done : done + (_BATCH if len(columns.chosen) < 400 else 1)]
            found = np.empty((len(batch), 2, len(totals), len(columns.penalties)))
            for i, alpha in enumerate(batch):
                if not l1:
                    found[i] = [
                        _fit_ridge(*parts) for parts in self._list_quadratics(coefs * 0, alpha * l2)
                    ]
                    continue
                if l2 or not solvers:  # a factor serves the whole path only without a ridge
                    start = found[i - 1, 0] if i else coefs
                    solvers = [
                        ActiveSet(*parts) for parts in self._list_quadratics(start, alpha * l2)
                    ]
                thresholds = alpha * l1 * columns.penalties
                for k, solver in enumerate(solvers):
                    found[i, 0, k] = solver.solve_quadratic(totals[k] * thresholds)
                    found[i, 1, k] = found[i, 0, k] if l2 else solver.solve_unpenalized(thresholds)
            # A column that is needed at a larger penalty is nearly always needed at the last.
            if not columns.complete and 0 < l1 * batch[-1] < 1.2 * self._covered:
                residuals = self._y - found[-1, 0] @ columns.block.T
                correlations = columns.compute_outside_correlations(
                    self._grams.training * residuals / totals[:, None]
                )
                correlations, level = correlations.max(axis=0), 1.02 * l1 * batch[-1]
                requested = np.count_nonzero(correlations > level)
                widest = max(_MAX_WIDTH, 0.5 * columns.stored**0.5)
                if done and requested and len(columns.chosen) + requested > widest:
                    self.cut_short = True
                    return
                if columns.admit_violators(correlations, level, spare=0.3):
                    solvers = []
                    continue
            yield from ((convex, refit) for convex, refit in found)
            coefs, done = found[-1, 0], done + len(batch)
            if not l2 and solvers[0].count > 0.8 * self._folds.distinct_rows:
                return

    def compute_error(self, candidate: Array) -> float:
        explained = 2 * np.vdot(self._grams.correlations[:, : candidate.shape[1]], candidate)
        return max(
            (self._square - explained + self._count_parameters(candidate)) / self._total, 0.0
        )

    def compute_distance(self, first: Array, second: Array) -> float:
        return max(
            self._count_parameters(
                self._columns.pad_coefficients(first) - self._columns.pad_coefficients(second)
            )
            / self._total,
            0.0,
        )

    def compute_residuals(self, candidate: Array) -> Array:
        return self._y - self._folds.gather_held_out(
            self._columns.pad_coefficients(candidate) @ self._columns.block.T
        )

    def _list_quadratics(self, coefs: Array, l2: float) -> Iterator[tuple[Array, Array, Array]]:
        """Each fold's Hessian, its row of `coefs`, and its negative gradient there."""
        ridges = np.outer(self._totals, l2 * self._columns.penalties**2)
        folds = zip(
            self._grams.compute_quadratics(),
            self._columns.pad_coefficients(coefs),
            ridges,
            strict=True,
        )
        for (gram, correlation), coef, ridge in folds:
            yield add_ridge(gram, coef, correlation - gram @ coef, ridge)

    def _count_parameters(self, coefs: Array) -> float:
        return _sum_quadratic_forms(
            self._grams.held, np.ascontiguousarray(self._columns.pad_coefficients(coefs))
        )


@kernel
def _sum_quadratic_forms(grams: Array, coefs: Array) -> float:
    """Σ_k coefs[k]ᵀ grams[k] coefs[k], at a cost that falls with the zeros."""
    total = 0.0
    for k in range(len(coefs)):
        for j in range(coefs.shape[1]):
            if coefs[k, j]:
                total += coefs[k, j] * multiply_rows(grams[k], j, coefs, k, coefs.shape[1])
    return total


def _fit_ridge(hessian: Array, coef: Array, correlation: Array) -> Array:
    return coef + ActiveSet(hessian, np.ones(len(coef)), correlation).compute_newton_step()
