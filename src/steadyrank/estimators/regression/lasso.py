"""Sparse regression with some outlier responses."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from steadyrank.core.noise.quantiles import Quantiles, fit_quantiles
from steadyrank.core.progress import track_steps
from steadyrank.core.sampling import sample_indices
from steadyrank.core.types import Array
from steadyrank.estimators.inputs.checks import (
    check_flag,
    check_level,
    check_stopping,
)
from steadyrank.estimators.inputs.table import as_floats
from steadyrank.estimators.regression import state
from steadyrank.estimators.regression.huber import HuberRegression
from steadyrank.estimators.regression.selection import SelectsFeatures
from steadyrank.estimators.regression.terms import Problem, read_problem
from steadyrank.estimators.warn import warn_user
from steadyrank.solvers.regression.automatic.fitting import GAP_TOL, Result, fit_robust_model
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.response import Response


class RobustLasso(SelectsFeatures, HuberRegression):
    """A lasso that finds and ignores outlier responses, and needs no tuning.

    With `debias=False` and `standardize=False` it minimises

        (1/n) Σ huber_δ(yᵢ − xᵢᵀβ − b) + α ρ ‖β‖₁ + α (1 − ρ) ‖β‖²/2

    Otherwise it also fills missing values in the features, and replaces cells that are clear
    outliers.

    Parameters
    ----------
    alpha
        The penalty, or "auto" to choose it by cross-validation.
    l1_ratio
        ρ, as in scikit-learn's `ElasticNet`. "auto" chooses it by cross-validation in the default
        fit, and is 1 if `alpha` or a finite `delta` is given or `debias` is False.
    delta
        Huber's threshold in the units of y, or "auto" for 1.345 robust standard deviations.
        Infinity treats every row as an inlier.
    debias
        Refit without the outliers, and undo as much shrinkage as held-out rows support.
    fit_intercept
        Fit an unpenalised intercept.
    standardize
        Penalise each coefficient in units of its feature's standard deviation.
    max_features
        The most columns of X that the model may use. Of several copies it uses one.
    cv
        A scikit-learn splitter, its splits or a number, in place of the random folds.
    n_folds
        The number of folds.
    tol
        The relative duality gap at which the solver stops.
    max_iter
        The most Newton steps for one penalty.
    random_state
        Seeds the folds.
    verbose
        Show progress.

    Attributes
    ----------
    coef_
        The coefficients, in the user's units.
    coef_names_
        A name for each coefficient.
    intercept_
        The intercept.
    outliers_
        Whether each training row was flagged.
    corruption_
        The residual of each flagged row, and 0 for the others. After `load`, NaN and 0.
    scale_
        The robust standard deviation of the noise.
    feature_scales_
        The standard deviation of each coefficient's feature.
    alpha_, l1_ratio_
        The penalty used.
    delta_
        The threshold used.
    debias_
        The share of the shrinkage that was undone, from 0 to 1.
    validation_
        The held-out error at each penalty tried, or None.
    dual_gap_
        The relative duality gap of the last convex problem.
    n_iter_
        The Newton steps that it took.
    """

    _state = state.LASSO

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        l1_ratio: float | str = "auto",
        delta: float | str = "auto",
        debias: bool = True,
        fit_intercept: bool = True,
        standardize: bool = True,
        max_features: int | None = None,
        cv: Any = None,
        n_folds: int = 5,
        tol: float = 1e-7,
        max_iter: int = 500,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.delta = delta
        self.debias = debias
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.max_features = max_features
        self.cv = cv
        self.n_folds = n_folds
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to an array, a sparse matrix, or a data frame that may have text columns.

        `groups` labels rows that must stay in one fold.
        """
        with self._guard_fit():
            settings = replace(self._build_settings(), l1_ratio=self._check_l1_ratio())
            problem = read_problem(
                X,
                y,
                sample_weight,
                settings.fit_intercept,
                type(self).__name__,
                settings.debias,
                settings.delta != np.inf,
            )
            splits, limit = (
                self._list_splits(problem.y, groups, self.n_folds),
                self._build_limit(problem),
            )
            settings = replace(settings, splits=splits, fits_limit=limit)
            build = partial(
                LassoModel,
                problem.matrix,
                fit_intercept=settings.fit_intercept,
                standardize=check_flag(self.standardize, "standardize"),
                max_iter=self.max_iter,
                repaired_rows=problem.repairs.cells[:, 0],
                distinct=limit is not None,
            )
            result = fit_robust_model(build, problem.y, problem.solver_weights, settings)
            self._store_result(result, problem.y, problem.weights)
            self.l1_ratio_, self._quantiles = result.l1_ratio, _fit_intervals(problem, result)
            self.intercept_ += float(self._store_terms(problem, result.coef, result.spread))
            self._store_columns(self.features_.width, self.features_.names)
            self._warn_if_short(result.convergence)
            if result.cut_short:
                warn_user(
                    f"The search for alpha stopped at {self.alpha_:.3g}, where the model became "
                    "too large to cross-validate. A smaller alpha may predict better.",
                    ConvergenceWarning,
                )
        return self

    def predict(self, X: Any) -> Array:
        """The expected response of each row. Columns are matched by name where both have names."""
        return self._compute_linear_predictor(X)[:, 0]

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """The ends of an interval that holds a new, uncorrupted response with this probability.

        They come from the held-out residuals, and each is missed equally often.
        """
        check_level(level)
        mean = self.predict(X)[:, None]
        if self._quantiles is None:
            raise ValueError(
                "Intervals need held-out rows: a default fit by version 0.3.0 or later."
            )
        return self._quantiles.compute_quantiles(
            np.array([1 - level, 1 + level]) / 2, mean, np.ones_like(mean)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, bool(self.debias)
        return tags


def _fit_intervals(problem: Problem, result: Result) -> Quantiles | None:
    rows = np.flatnonzero(
        (result.inlier >= 0.5) & (True if problem.weights is None else problem.weights > 0)
    )
    if np.array_equal(result.held_out, result.fitted) or not len(rows):
        return None
    rows = rows[np.argsort(result.held_out[rows], kind="stable")][sample_indices(len(rows))]
    return fit_quantiles(
        problem.y[rows], result.held_out[rows], np.ones(len(rows)), 1e-6 * result.scale, 0.0
    )


@dataclass(frozen=True)
class LassoPath:
    """`coef` is (alphas, features); `intercept` and `dual_gap` have one entry for each alpha."""

    alphas: Array
    coef: Array
    intercept: Array
    dual_gap: Array


def huber_lasso_path(
    X: Any,
    y: Any,
    alphas: Any,
    *,
    delta: float,
    fit_intercept: bool = True,
    tol: float = 1e-6,
    sample_weight: Any = None,
    max_iter: int = 500,
) -> LassoPath:
    """Minimise (1/n) Σ huber_δ(yᵢ − xᵢᵀβ − b) + α ‖β‖₁ for each α, with warm starts.

    The features are not standardised. Each solution has a relative duality gap of at most `tol`,
    and the results are in the order of `alphas`.
    """
    check_stopping(tol, max_iter)
    alphas = np.array(as_floats(alphas, "alphas"), ndmin=1)
    if alphas.ndim != 1 or not len(alphas) or not (np.isfinite(alphas) & (alphas >= 0)).all():
        raise ValueError("alphas must be a list of one or more finite numbers of at least 0.")
    if isinstance(delta, str) or delta is None or not delta > 0:
        raise ValueError(f"delta must be a number above 0, not {delta!r}.")
    fit_intercept = check_flag(fit_intercept, "fit_intercept")
    problem = read_problem(X, y, sample_weight, fit_intercept, "huber_lasso_path")
    response, width = (
        Response.create(problem.y, problem.weights, fit_intercept),
        problem.matrix.shape[1],
    )
    model = LassoModel(
        problem.matrix,
        response.values,
        response.weights,
        fit_intercept=fit_intercept,
        standardize=False,
        max_iter=max_iter,
    )
    order = np.argsort(-alphas, kind="stable")
    fits = model.solve_path(
        response.weights, alphas[order] / response.unit, delta / response.unit, tol
    )
    coef, (intercept, gap) = np.empty((len(alphas), width)), np.empty((2, len(alphas)))
    for i, fit in zip(track_steps(order, "Following the path"), fits, strict=True):
        (coef[i], intercept[i]), gap[i] = response.restore_coefficients(fit, model.centre), fit.gap
    if not gap.max() <= tol:
        warn_user(
            f"At alpha={alphas[gap.argmax()]:.3g} the path stopped with a {GAP_TOL} of "
            f"{gap.max():.3g}; {tol:.3g} was requested. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    slopes, shifts = problem.report_coefficients(coef)
    return LassoPath(alphas, slopes, intercept + shifts, gap)
