"""Regression on a matrix for each sample, with a low-rank coefficient and outlier responses."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.iterate import select_worst
from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.design.repairs import (
    Repairs,
    RepairsFeatures,
    repair_wide_matrix,
    warn_of_far_cells,
)
from steadyrank.estimators.inputs.checks import (
    check_alignment,
    check_auto_or_rank,
    check_response,
    check_weights,
)
from steadyrank.estimators.inputs.columns import unmask_array
from steadyrank.estimators.inputs.containers import convert_container
from steadyrank.estimators.inputs.table import Table, refuse_non_finite
from steadyrank.estimators.regression import state
from steadyrank.estimators.regression.huber import HuberRegression
from steadyrank.solvers.regression.automatic.covariates import fit_with_covariates, project_out
from steadyrank.solvers.regression.automatic.fitting import fit_robust_model
from steadyrank.solvers.regression.convex.measurements import Factors, Matrices, Measurements
from steadyrank.solvers.regression.convex.trace import TraceModel


class TraceRegressor(RepairsFeatures, HuberRegression):
    """Low-rank matrix regression that finds and ignores outlier responses, and needs no tuning.

    With `debias=False` it minimises

        (1/n) Σ huber_δ(yᵢ − ⟨Xᵢ, B⟩ − b) + α ‖B‖_*

    X is (samples, d1, d2); or flat, row by row, with `shape`; or a tuple (A, B) of (samples, d1)
    and (samples, d2) arrays for the measurements Xᵢ = aᵢ bᵢᵀ. A flat X without `shape` holds
    matrices of one column. Except for such a tuple, the default fit also replaces cells of X
    that are clear outliers.

    Parameters
    ----------
    alpha
        The penalty, or "auto" to choose it by cross-validation.
    delta
        Huber's threshold in the units of y, or "auto" for 1.345 robust standard deviations.
    rank
        The largest rank of `coef_`, and the rank of the refit; or "auto".
    debias
        Refit without the outliers, and undo as much shrinkage as held-out rows support.
    fit_intercept
        Fit an unpenalised intercept.
    shape
        (d1, d2), for a flat X.
    covariates
        Columns of a flat X that are no part of the matrix. Each gets an unpenalised slope.
    n_folds
        The number of folds.
    tol
        The relative duality gap at which the solver stops.
    max_iter
        The most gradient steps for one penalty.
    random_state
        Seeds the folds.
    verbose
        Show progress.

    Attributes
    ----------
    coef_
        The (d1, d2) coefficient matrix.
    intercept_
        The intercept.
    rank_
        The rank of `coef_`.
    spectrum_
        Its singular values, descending.
    outliers_
        Whether each training row was flagged.
    corruption_
        The residual of each flagged row, and 0 for the others. After `load`, NaN and 0.
    covariate_coef_
        The slopes of the `covariates`, in their order.
    scale_
        The robust standard deviation of the noise.
    alpha_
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
        The gradient steps that it took.
    """

    _state = state.TRACE

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        delta: float | str = "auto",
        rank: int | str = "auto",
        debias: bool = True,
        fit_intercept: bool = True,
        shape: tuple[int, int] | None = None,
        covariates: Sequence[Any] = (),
        n_folds: int = 5,
        tol: float = 1e-6,
        max_iter: int = 20_000,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.delta = delta
        self.rank = rank
        self.debias = debias
        self.fit_intercept = fit_intercept
        self.shape = shape
        self.covariates = covariates
        self.n_folds = n_folds
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to matrices, flat rows or a pair of factors."""
        with self._guard_fit():
            settings = self._build_settings()
            check_alignment(X, y, sample_weight)
            self.features_, parts, shape = _read_measurements(
                X, _check_shape(self.shape), None, type(self).__name__, self.covariates
            )
            Z = _read_covariates(X, self.features_, self.covariates)
            rows, rank = len(parts[0]), check_auto_or_rank(self.rank, min(shape))

            built = []

            def build_model(y: Array, weights: Array) -> TraceModel:
                centred = settings.fit_intercept
                design: Measurements = (
                    Matrices(parts[0], shape, weights, centred)
                    if len(parts) == 1
                    else Factors(parts[0], parts[1], weights, centred)
                )
                built.append(
                    TraceModel(design, y, fit_intercept=centred, rank=rank, max_iter=self.max_iter)
                )
                return built[-1]

            y, weights = check_response(y, rows), check_weights(sample_weight, rows)
            self._repairs = Repairs()
            if len(parts) == 1 and settings.debias and settings.delta != np.inf:
                parts[0], self._repairs = repair_wide_matrix(parts[0], y, weights)
            if Z.size:
                parts[0], shares = project_out(parts[0], Z, weights, settings.fit_intercept)
                result, slopes = fit_with_covariates(build_model, Z, y, weights, settings)
                self.covariate_coef_ = slopes - shares @ result.coef.ravel()
            else:
                result, self.covariate_coef_ = (
                    fit_robust_model(build_model, y, weights, settings),
                    np.empty(0),
                )
            positions, cells = np.array(self.features_.positions), self._repairs.cells
            cells[:, 1] = positions[cells[:, 1]]
            self._store_result(result, y, weights)
            self._store_columns(self.features_.width, self.features_.names)
            values = np.linalg.svdvals(self.coef_)
            self.spectrum_ = np.where(values > 1e-12 * values[0], values, 0.0)
            self.rank_ = int(np.count_nonzero(self.spectrum_))
            refitted = built[-1].refitted if result.share else None
            self._warn_if_short(select_worst(filter(None, [result.convergence, refitted])))
        return self

    def predict(self, X: Any) -> Array:
        """The expected response of each sample. X may take any of the forms that `fit` takes."""
        check_is_fitted(self)
        _, parts, _ = _read_measurements(X, self.coef_.shape, self.features_, type(self).__name__)
        if len(parts) == 2:
            return np.vecdot(parts[0] @ self.coef_, parts[1]) + self.intercept_
        flat = self._repairs.replace_outliers(parts[0])
        far = self._repairs.count_far_cells(flat)
        warn_of_far_cells(self.features_, far * (self.coef_.ravel() != 0))
        part = _read_covariates(X, self.features_, self.covariates) @ self.covariate_coef_
        return np.einsum("ij,j->i", flat, self.coef_.ravel()) + part + self.intercept_

    def flag_cells(self, X: Any) -> Array:
        """Return whether each cell of the matrices looks like an outlier, as (samples, d1 · d2)."""
        check_is_fitted(self)
        _, parts, _ = _read_measurements(X, self.coef_.shape, self.features_, type(self).__name__)
        if len(parts) == 2:
            raise ValueError("flag_cells needs the matrices, and not their factors.")
        return self._repairs.flag_cells(parts[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _check_shape(shape: Any) -> tuple[int, int] | None:
    if shape is None:
        return None
    if np.shape(shape) != (2,) or not all(isinstance(d, int | np.integer) and d > 0 for d in shape):
        raise ValueError(f"shape must be two positive whole numbers, (d1, d2), not {shape!r}.")
    return int(shape[0]), int(shape[1])


def _read_measurements(
    X: Any,
    shape: tuple[int, int] | None,
    features: Features | None,
    owner: str,
    covariates: Sequence[Any] = (),
) -> tuple[Features, list[Array], tuple[int, int]]:
    """The columns' description, X as one flat array or two factors, and the matrices' shape."""
    X = convert_container(X)
    if isinstance(X, tuple) and len(X) == 2 and np.ndim(X[0]) == 2:
        parts = [_check_finite(part, name) for part, name in zip(X, ("X[0]", "X[1]"), strict=True)]
        if parts[1].ndim != 2 or len(parts[0]) != len(parts[1]):
            raise ValueError(
                "The two factors of X must be matrices with a row for each sample, but their "
                f"shapes are {parts[0].shape} and {parts[1].shape}."
            )
        found = parts[0].shape[1], parts[1].shape[1]
    elif len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) > 2:
        stack = _check_finite(X, "X")
        if stack.ndim != 3 or not stack.size:
            raise ValueError(f"X must have the shape (samples, d1, d2), not {stack.shape}.")
        parts, found = [stack.reshape(len(stack), -1)], (stack.shape[1], stack.shape[2])
    else:
        table = Table(X)
        if features is None:
            skipped = {table.find_column(x) for x in _list_covariates(covariates)}
            features = Features(
                table.shape[1], table.names, [j for j in range(table.shape[1]) if j not in skipped]
            )
        shape = shape or (len(features.positions), 1)
        if shape[0] * shape[1] != (count := len(features.positions)) or not count:
            raise ValueError(
                f"X has {count} columns, but shape={shape} needs {shape[0] * shape[1]}."
            )
        return features, [features.build_matrix(table, owner)], shape
    if _list_covariates(covariates) or (features and len(features.positions) < features.width):
        raise ValueError("covariates are columns of X, so X must be flat, with `shape` given.")
    if shape not in (None, found):
        raise ValueError(f"X holds matrices of shape {found}, but {owner} is expecting {shape}.")
    width = found[0] * found[1]
    return Features.from_numeric_table(width), parts, found


def _list_covariates(covariates: Any) -> list[Any]:
    return [covariates] if isinstance(covariates, str | int) else list(covariates)


def _read_covariates(X: Any, features: Features, covariates: Any) -> Array:
    if not (names := _list_covariates(covariates)):
        return np.empty((1, 0))
    table, known = Table(X), features.names or []
    positions = [known.index(x) if x in known else x % features.width for x in names]
    return table.read_numbers(features.locate_columns(table, positions, "TraceRegressor")).astype(
        float
    )


def _check_finite(values: Any, name: str) -> Array:
    floats = [np.float64, np.float32]
    array = check_array(
        unmask_array(values), dtype=floats, allow_nd=True, ensure_all_finite=False, input_name=name
    )
    # A sum of squares reads X at the speed of memory, and needs no mask of its size.
    flat = array.ravel(order="K")
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(flat @ flat):
            refuse_non_finite(array, name)
    return array
