"""The Huber lasso: paths on a growing working set, checked against all of X in batches."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.active_set import ActiveSet
from steadyrank.solvers.regression.convex.columns import Columns, Gram
from steadyrank.solvers.regression.convex.lasso_folds import FoldGrams, GramTrials
from steadyrank.solvers.regression.convex.losses import Huber, Loss
from steadyrank.solvers.regression.convex.newton import Newton
from steadyrank.solvers.regression.convex.penalty import LASSO, Mix
from steadyrank.solvers.regression.folds import Folds
from steadyrank.solvers.regression.model import Fit, RowTrials, Trials, interpolate_fits

# One product of X with many vectors costs far less than a product with each.
_MAX_BATCH_SIZE = 16
_VALIDATION_TOL = 1e-3
# A ridge keeps every feature, at a cost that grows with the cube of their number.
_MAX_RIDGE_WIDTH = 1200


class LassoModel:
    """A `Model` with the lasso's penalty or a `replace_mix` one. `weights` sum to 1.

    The `repaired_rows` have had outlier cells replaced, so their features carry no information on
    their noise.
    """

    def __init__(
        self,
        X: Any,
        y: Array,
        weights: Array,
        *,
        fit_intercept: bool,
        standardize: bool,
        max_iter: int,
        repaired_rows: Array | slice = slice(0),
        distinct: bool = False,
    ) -> None:
        self.repaired_rows = repaired_rows
        self.y, self.fit_intercept, self._max_iter = y, fit_intercept, max_iter
        self._columns = columns = Columns(X, weights, fit_intercept, standardize, distinct)
        self._weights = weights
        self.centre, self.spread = columns.centre, columns.spread * columns.usable
        # Newton's rows within δ and the refit's inlier rows each change little between calls.
        self._inner_gram = Gram(columns)
        self._refit_gram = Gram(columns)
        self._covered, self._mix = np.inf, LASSO
        self._fold_grams: FoldGrams | None = None
        self._rough: Callable[[], Array] | None = None

    @contextmanager
    def relax_tolerance(self, folds: Folds, weights: Array) -> Iterator[None]:
        """Inside this context, solves may stop early and reuse the folds' Gram matrices."""
        self._rough = self._get_fold_grams(folds, weights).sum_grams
        yield
        self._rough = None

    def replace_mix(self, mix: Mix) -> LassoModel:
        """Return the same rows and working set, under another penalty."""
        other = copy.copy(self)
        other._mix = mix
        return other

    def widen_working_set(self) -> bool:
        """Take every column into the working set, unless they are too many. True if all are in."""
        if self._columns.usable.sum() <= _MAX_RIDGE_WIDTH:
            self._columns.admit_all_columns()
        return self._columns.complete

    @property
    def complete(self) -> bool:
        """Whether the working set has every column."""
        return self._columns.complete

    @property
    def total_variance(self) -> float:
        """Of the working set's features, on the scale on which they are penalised."""
        return float(np.sum(self._columns.penalties[1:] ** -2.0))

    def take_features(self, rows: Array | slice, column: int | None = None) -> Array:
        """Return the given rows of the working set, or of one column of it, at unit scale."""
        block = self._columns.block
        part = block[rows][:, 1:] if column is None else block[rows, [column + 1]]
        return part.toarray() if self._columns.sparse else part

    def compute_row_keys(self, rng: np.random.Generator) -> Array:
        # A direction from the data owes nothing to the order of the columns.
        return self._columns.project_rows(self._weights * np.tanh(self.y + rng.uniform(-0.5, 0.5)))

    def compute_correlations(self, row_values: Array) -> Array:
        """Return |Xᵀv| in units of the ℓ1 penalty, for each v in the rows of `row_values`."""
        return self._columns.compute_correlations(row_values)

    def compute_dual_norm(self, row_values: Array) -> Array:
        # No penalty makes a ridge's coefficients zero, so its path starts as if it had some ℓ1.
        l1 = max(self._mix.l1, 1e-3 * self._mix.l2)
        return self.compute_correlations(row_values).max(axis=-1, initial=0) / l1

    def solve_convex(
        self, weights: Array, alpha: float, delta: float, start: Fit | None, tol: float
    ) -> Fit:
        gram = self._inner_gram if np.isfinite(delta) else self._get_least_squares_gram()
        return self.minimize_loss(Huber(self.y, delta), weights, alpha, start, tol, gram)[0]

    def minimize_loss(
        self,
        loss: Loss,
        weights: Array,
        alpha: float,
        start: Fit | None,
        tol: float,
        gram: Gram | None = None,
    ) -> tuple[Fit, Newton]:
        """`solve_working_set` for any loss. Also return the solver, at the solution."""
        newton = self._build_newton(gram or self._inner_gram, weights, loss)
        alphas = np.array([alpha])
        if start is not None:
            newton.set_coefficients(
                self._columns.to_block(start.coef, start.intercept), start.fitted
            )
        else:
            # From far away, Newton's method is quicker by way of a few larger penalties.
            stops = self.compute_dual_norm(newton.compute_slopes()) * 0.5 ** np.arange(1, 14)
            alphas = np.append(stops[stops > 1.5 * alpha], alpha)
        *_, fit = self._follow_path(newton, alphas, tol)
        self._covered = min(self._covered, alpha * self._mix.l1)
        return fit, newton

    def solve_path(self, weights: Array, alphas: Array, delta: float, tol: float) -> Iterator[Fit]:
        """The fit at each of the descending `alphas`."""
        return self._follow_path(
            self._build_newton(self._inner_gram, weights, Huber(self.y, delta)), alphas, tol
        )

    def refit_unpenalized(
        self, weights: Array, alpha: float, convex: Fit, start: Fit | None
    ) -> Fit:
        columns, gram = self._columns, self._get_least_squares_gram().update_matrix(weights)
        coef = columns.to_block(convex.coef, convex.intercept)
        correlation = (weights * (self.y - convex.fitted)) @ columns.block
        coef = ActiveSet(gram, coef, correlation).solve_unpenalized(
            alpha * self._mix.l1 * columns.penalties
        )
        return self._build_fit(coef, columns.block @ coef)

    def blend_fits(self, convex: Fit, refit: Fit, share: float) -> Fit:
        return interpolate_fits(convex, refit, share)

    def run_trials(
        self,
        folds: Folds,
        alphas: Array,
        delta: float,
        weights: Array,
        robust_weights: Array,
        debias: bool,
    ) -> Trials:
        if np.isinf(delta) and robust_weights is weights and folds.trained is None:
            return GramTrials(
                self._get_fold_grams(folds, weights), alphas, self._mix, self._covered
            )
        path = self._predict_held_out(
            folds, alphas, delta, weights, robust_weights if debias else None
        )
        return RowTrials(path, self.y, robust_weights * folds.covered)

    def _predict_held_out(
        self,
        folds: Folds,
        alphas: Array,
        delta: float,
        weights: Array,
        robust_weights: Array | None,
    ) -> Iterator[tuple[Array, Array]]:
        paths = [
            self._follow_path(
                self._build_newton(Gram(self._columns), w, Huber(self.y, delta)),
                alphas,
                _VALIDATION_TOL,
            )
            for w in folds.build_training_weights(weights)
        ]
        training = folds.build_training_weights(
            weights if robust_weights is None else robust_weights
        )
        for alpha, *fits in zip(alphas, *paths, strict=True):
            convex, unshrunk = np.zeros((2, len(self.y)))
            for rows, kept, fit in zip(folds.held, training, fits, strict=True):
                convex[rows] = fit.fitted[rows]
                refit = (
                    fit
                    if robust_weights is None
                    else self.refit_unpenalized(kept, alpha, fit, None)
                )
                unshrunk[rows] = refit.fitted[rows]
            yield convex, unshrunk
            if fits[0].size >= np.count_nonzero(training[0]):
                return

    def _follow_path(self, newton: Newton, alphas: Array, tol: float) -> Iterator[Fit]:
        columns, done, l1 = self._columns, 0, self._mix.l1
        # A warm start for one penalty seldom needs new columns, and the check will find them.
        warm = len(alphas) == 1 and newton.coef[1:].any()
        correlations = (
            np.zeros(len(self.centre))
            if warm
            else columns.compute_outside_correlations(newton.compute_slopes())
        )
        solved: list[tuple[Array, Array]] = []
        while done < len(alphas):
            batch = alphas[done : done + _MAX_BATCH_SIZE]
            within = np.count_nonzero(l1 * batch >= columns.find_min_penalty(correlations))
            batch = batch[: max(1, within)]
            if within or solved or len(alphas) == 1:
                columns.admit_violators(correlations, l1 * batch[-1])
            else:
                # Many columns are close to entering. One step shows which of them really will.
                newton.extrapolate_solution(batch[0])
                newton.solve_working_set(batch[0], tol, 1)
                columns.admit_violators(
                    columns.compute_outside_correlations(newton.compute_slopes()),
                    0.95 * l1 * batch[0],
                )
                solved = []
            starts, solved, gaps, slopes = solved[: len(batch)], [], [], []
            for i, alpha in enumerate(batch):
                if i < len(starts):
                    newton.set_coefficients(*starts[i])
                newton.extrapolate_solution(alpha)
                gaps.append(newton.solve_working_set(alpha, tol, self._max_iter))
                solved.append((newton.coef, newton.fitted))
                slopes.append(newton.compute_slopes())
            # Where no column outside the working set is needed, its gap is the whole problem's.
            fits, checks = [], columns.compute_outside_correlations(np.array(slopes))
            for alpha, gap, correlations in zip(batch, gaps, checks, strict=True):
                if columns.admit_violators(correlations, l1 * alpha):
                    break
                fits.append(self._build_fit(*solved.pop(0), gap, newton.iterations))
            done += len(fits)
            yield from fits

    def _get_fold_grams(self, folds: Folds, weights: Array) -> FoldGrams:
        if self._fold_grams is None or self._fold_grams.folds is not folds:
            self._fold_grams = FoldGrams(self._columns, self.y, folds, self._refit_gram)
        return self._fold_grams.create(weights)

    def _build_newton(self, gram: Gram, weights: Array, loss: Loss) -> Newton:
        settings = self.fit_intercept, self._mix, self._rough
        return Newton(self._columns, gram, loss, weights, *settings)

    def _get_least_squares_gram(self) -> Gram:
        self._refit_gram.copy_if_empty(self._inner_gram)
        return self._refit_gram

    def _build_fit(
        self, coef: Array, fitted: Array, gap: float = np.inf, iterations: int = 0
    ) -> Fit:
        size = int(np.count_nonzero(coef[1:])) + self.fit_intercept
        return Fit(*self._columns.from_block(coef), fitted, size, gap, iterations)
