"""The linear predictor of a fitted multi-task model, and its variance, for the rows of a table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features, Rows
from steadyrank.estimators.design.linear import Linear
from steadyrank.estimators.design.repairs import Repairs, warn_of_far_cells
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.roles import Extras
from steadyrank.estimators.multitask.scaling import TaskScaling
from steadyrank.solvers.mixed.curves.slopes import Curves
from steadyrank.solvers.mixed.likelihood import MAX_LOG_VARIANCE
from steadyrank.solvers.multitask.solution import TaskSolution, forecast_paths


class _DenseLinear(NamedTuple):
    """`Linear` for the rows of a design matrix."""

    coef: Array
    shifts: Array

    def evaluate_all(self, design: Any) -> Array:
        return design @ self.coef.T + self.shifts

    def evaluate_selected(self, design: Any, chosen: Array) -> Array:
        return np.vecdot(design, self.coef[chosen]) + self.shifts[chosen]


type _Functions = Linear | _DenseLinear


class Predictor:
    """For the rows of `table`, whose tasks have these `codes`, or -1 for one that was not seen.

    With `crossed`, each row is predicted for all of `codes` instead. Only the tasks that occur
    are prepared, so that a few rows cost little however large the model is.
    """

    def __init__(
        self,
        features: Features,
        scaling: TaskScaling,
        table: Table,
        codes: Array,
        crossed: bool,
        extras: Extras,
        repairs: Repairs,
        curves: Curves | None,
        has_counts: bool,
    ) -> None:
        self._curves = curves if curves and curves.basis.changes_design else None
        self._is_dense = self._curves is not None or len(scaling.pairs) > 0
        if extras.times is not None:
            extras = extras._replace(times=scaling.time.convert_times(extras.times))
        self.codes, self.extras, self._repairs = codes, extras, repairs
        self._features, self._scaling, self._table = features, scaling, table
        self._crossed, self._has_counts = crossed, has_counts
        occurs = np.bincount(codes + 1) > 0
        self._tasks = np.flatnonzero(occurs) - 1
        self._indices = (np.cumsum(occurs, dtype=np.int32) - 1)[codes + 1]

    def compute_means(self, solutions: list[TaskSolution], owner: str) -> Array:
        """η with the shape (solutions, rows), or (solutions, rows, codes) if crossed."""
        functions = [self._build_mean_functions(solution) for solution in solutions]
        width = 4 * solutions[0].coef.shape[1] if self._is_dense else self._features.width
        result = np.empty((len(solutions), len(self._table), *self.codes.shape[: self._crossed]))
        for chosen, rows, _ in self._iterate_chunks(solutions[0], owner, width):
            design = self._build_design(rows, chosen)
            for k, function in enumerate(functions):
                eta = self._evaluate_function(function, design, chosen)
                result[k, chosen] = self._complete_predictor(eta, solutions[k], rows, chosen)[0]
        return result

    def compute_moments(self, solution: TaskSolution, owner: str) -> tuple[Array, Array]:
        """η and its variance, by the formula of `solvers.mixed.variances`."""
        own, model = solution.variances, solution.shared.model
        assert own is not None
        assert model is not None
        assert model.shape is not None
        mean, tasks = self._build_mean_functions(solution), self._tasks
        centres = own.centres[tasks].astype(float)
        images = centres @ model.shape
        # (x − c)ᵀC(x − c) = xᵀCx + (cᵀCc − 2 cᵀCx), of which the last part is linear in x.
        cross = self._build_linear_functions(-2 * images, np.vecdot(images, centres))
        slopes, new_task = (
            self._build_linear_functions(model.shape),
            self._build_linear_functions(model.compute_new_task_covariance()),
        )
        eta, variance = np.empty((2, len(self._table), *self.codes.shape[: self._crossed]))
        for chosen, rows, fill_variances in self._iterate_chunks(solution, owner, len(model.mean)):
            design = self._build_design(rows, chosen)
            X = design if self._is_dense else self._expand_rows(rows, chosen)
            codes = self.codes if self._crossed else self.codes[chosen]
            squares = np.vecdot(slopes.evaluate_all(design), X)
            distances = (self._evaluate_function(cross, design, chosen).T + squares).T.clip(0)
            found = own.centre_variances[codes] + own.slope_variances[codes] * distances
            if (new := codes < 0).any():
                part = design[new] if self._is_dense else rows.take_rows(new)
                found[new] = np.vecdot(new_task.evaluate_all(part), X[new]).clip(0)
            if self._repairs.accepts_missing:
                found += self._compute_missing_variance(solution, rows, fill_variances, codes)
            own_eta = self._evaluate_function(mean, design, chosen)
            eta[chosen], added_variance = self._complete_predictor(own_eta, solution, rows, chosen)
            variance[chosen] = found + added_variance
        return eta, variance

    def _complete_predictor(
        self, eta: Array, solution: TaskSolution, rows: Rows, chosen: slice
    ) -> tuple[Array, Array | float]:
        """Return η with the further groups, time and the offset, and the variance that they add."""
        model, extras = solution.shared.model, self.extras.take_rows(chosen)
        variances: Array | float = 0.0
        if model is not None and extras.groups is not None:
            X = np.ones((len(extras.groups), 1))
            if any(len(term.columns) > 1 for term in model.prior.groups):
                X = self._expand_rows(rows, chosen)
            means, variances = model.predict_groups(X, extras.groups)
            eta = eta + means
        if model is not None and extras.times is not None:
            values, ahead = forecast_paths(solution, self.codes[chosen], extras.times)
            eta, variances = eta + values, variances + ahead
            if model.noise.model is None:  # the mean of a probability whose log-odds are uncertain
                eta = eta / np.sqrt(1 + np.pi / 8 * ahead.clip(0) * (self.codes[chosen] >= 0))
            elif model.response is not None or self._has_counts:  # the mean of a lognormal
                eta = eta + ahead.clip(0, MAX_LOG_VARIANCE) / 2 * (self.codes[chosen] >= 0)
        if model is not None and solution.variances is not None and model.ceiling < np.inf:
            # A task that `transfer` added may lie above all the others.
            levels = np.vecdot(solution.coef[self._tasks], solution.variances.centres[self._tasks])
            ceilings = np.maximum(np.where(self._tasks < 0, -np.inf, levels + 1), model.ceiling)
            excess = (
                eta - ceilings[self._indices if self._crossed else self._indices[chosen]]
            ).clip(0)
            eta = eta - excess + np.log1p(excess)
        return eta if extras.offset is None else eta + extras.offset, variances

    def _iterate_chunks(
        self, solution: TaskSolution, owner: str, width: int
    ) -> Iterator[tuple[slice, Rows, Array | None]]:
        """Yield rows with missing values and outlier cells filled, and their variances."""
        width += len(self._tasks) * self._crossed
        allow_missing = self._repairs.accepts_missing
        far = np.zeros(len(self._features.list_numeric_terms()), np.int64)
        for chosen, rows in self._features.iterate_chunks(self._table, owner, width, allow_missing):
            rows = self._repairs.mask_outliers(rows)
            far += self._repairs.count_far_cells(rows.numbers)
            known = allow_missing and not self._crossed and np.isnan(rows.numbers.sum())
            means = self._get_task_means(solution, self.codes[chosen]) if known else None
            yield chosen, *self._repairs.fill_rows(self._features, rows, means)
        warn_of_far_cells(self._features, far)

    def _get_task_means(self, solution: TaskSolution, codes: Array) -> Array | None:
        """The mean numbers of each row's task. The model holds none for a small or a new one."""
        scaling, terms = self._scaling, self._features.list_numeric_terms()
        if solution.variances is None or not scaling.intercept:
            return None
        centres = solution.variances.centres[codes, 1 : 1 + len(scaling.factors)].astype(float)
        centres[(codes < 0) | ~centres.any(axis=1)] = np.nan
        means = scaling.centres + centres / np.where(scaling.factors, scaling.factors, 1)
        return means[:, terms]

    def _compute_missing_variance(
        self, solution: TaskSolution, rows: Rows, fill_variances: Array | None, codes: Array
    ) -> Array | float:
        """Return the variance of η that is due to filled numbers and missing or new levels."""
        if fill_variances is None and not any((levels < 0).any() for levels in rows.codes):
            return 0.0
        coef = np.where(codes[:, None] < 0, solution.shared.population, solution.coef[codes])
        model = solution.shared.model
        slopes = self._scaling.unscale_slopes(model.summarize_linearly(coef) if model else coef)
        sizes, spreads = [], []
        if fill_variances is not None:
            sizes, spreads = [fill_variances], [slopes[:, self._features.list_numeric_terms()] ** 2]
        for (terms, column), levels in zip(
            self._features.list_level_terms(), rows.codes, strict=True
        ):
            effects = slopes[:, terms] - (slopes[:, terms] @ column.shares)[:, None]
            sizes.append(1.0 * (levels < 0)[:, None])
            spreads.append(effects**2 @ column.shares[:, None])
        left, right = np.hstack(sizes), np.hstack(spreads)
        return left @ right.T if self._crossed else np.vecdot(left, right)

    def _build_mean_functions(self, solution: TaskSolution) -> _Functions:
        coef = solution.coef[self._tasks]
        coef[self._tasks < 0] = solution.shared.population
        return self._build_linear_functions(coef, self._scaling.offset)

    def _build_linear_functions(self, coef: Array, shift: Array | float = 0.0) -> _Functions:
        """Return the functions that have these coefficients in the solvers' units."""
        scaling = self._scaling
        if self._is_dense:
            return _DenseLinear(coef, np.broadcast_to(shift, len(coef)))
        levels = coef[:, 0] * scaling.intercept + shift
        return Linear(self._features, scaling.unscale_slopes(coef), levels, scaling.centres)

    def _expand_rows(self, rows: Rows, chosen: slice) -> Array:
        X = self._scaling.scale_features(self._features.expand_rows(rows))
        if self._curves is None:
            return X
        return self._curves.basis.expand_design(X, self.extras.take_rows(chosen).times)

    def _build_design(self, rows: Rows, chosen: slice) -> Any:
        """Return the rows as the functions take them. Without curves, text is never expanded."""
        return self._expand_rows(rows, chosen) if self._is_dense else rows

    def _evaluate_function(self, function: _Functions, design: Any, chosen: slice) -> Array:
        if self._crossed:
            return function.evaluate_all(design)[:, self._indices]
        return function.evaluate_selected(design, self._indices[chosen])
