"""What the two lassos share: folds, the limit on features, importances and linear predictions."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.design.linear import Linear
from steadyrank.estimators.design.repairs import RepairsFeatures, warn_of_far_cells
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import check_auto_or_number
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.regression.terms import Problem, check_sparse
from steadyrank.solvers.regression.folds import Splits


class SelectsFeatures(RepairsFeatures):
    """A linear model whose `coef_` has the reported slopes on its last axis."""

    alpha: float | str
    l1_ratio: float | str
    max_features: int | None
    cv: Any
    coef_: Array
    intercept_: Any
    feature_scales_: Any

    @property
    def feature_importances_(self) -> Array:
        """For each column of X, the standard deviation of its part in the prediction. Of several
        classes it is the root mean square.
        """
        check_is_fitted(self)
        contrasts, slopes = Contrasts(self.features_), np.atleast_2d(self.coef_)
        effects = slopes * (1 if self.feature_scales_ is None else self.feature_scales_)
        sizes = np.zeros(self.n_features_in_)
        sizes[contrasts.owners[contrasts.kept]] = np.hypot.reduce(np.abs(effects)) / np.sqrt(
            len(slopes)
        )
        for j, (terms, column) in zip(
            self.features_.categories, self.features_.list_level_terms(), strict=True
        ):
            own = contrasts.to_term_coefficients(slopes)[:, terms]
            sizes[j] = np.sqrt(np.mean((own - (own @ column.shares)[:, None]) ** 2 @ column.shares))
        return sizes

    def _check_l1_ratio(self) -> float | None:
        ratio = check_auto_or_number(self.l1_ratio, "l1_ratio")
        if ratio is not None and ratio > 1:
            raise ValueError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")
        return ratio

    def _build_limit(self, problem: Problem) -> Callable[[Array], bool] | None:
        """Return the test of the solver's coefficients against `max_features`."""
        if (limit := self.max_features) is None:
            return None
        if not isinstance(limit, numbers.Integral) or isinstance(limit, bool) or limit < 1:
            raise ValueError(
                f"max_features must be None or an integer of at least 1, not {limit!r}."
            )
        if self.alpha != "auto" or self.l1_ratio == 0:
            raise ValueError(
                'max_features sets the penalty, so it needs alpha="auto" and an l1_ratio above 0.'
            )
        owners = problem.features.list_term_columns()[np.argsort(problem.indices)]
        return lambda coef: len(np.unique(owners[coef != 0])) <= limit

    def _list_splits(self, y: Array, groups: Any, fold_count: int) -> Splits | None:
        """Return the folds of `cv`. With `groups` alone, each group stays in one fold."""
        if self.cv is None and groups is None:
            return None
        from sklearn.model_selection import GroupKFold, check_cv  # slow to import

        if groups is not None and len(groups := labels.encode_labels(groups, "groups")[1]) != len(
            y
        ):
            raise ValueError(f"groups has {len(groups)} labels, but X has {len(y)} rows.")
        if groups is not None and (self.cv is None or isinstance(self.cv, numbers.Integral)):
            if not groups.any():
                raise ValueError("groups has a single label, so no group can be held out.")
            splitter = GroupKFold(min(self.cv or fold_count, groups.max() + 1))
        else:
            splitter = check_cv(self.cv, y, classifier=hasattr(self, "predict_proba"))
        rows = np.arange(len(y))
        splits = [(rows[a], rows[b]) for a, b in splitter.split(rows[:, None], y, groups)]
        if not splits or not all(len(a) and len(b) for a, b in splits):
            raise ValueError("cv must give folds that each have training and held-out rows.")
        return splits

    def _store_terms(self, problem: Problem, coef: Array, spread: Array) -> Array:
        """Store the slopes and their names. Return what the intercept gains."""
        self._repairs, self.features_, contrasts = (
            problem.repairs,
            problem.features,
            Contrasts(problem.features),
        )
        self.feature_scales_, self.coef_names_ = (
            spread[problem.indices][contrasts.kept],
            contrasts.list_names(),
        )
        self.coef_, shift = problem.report_coefficients(coef)
        return shift

    def _compute_linear_predictor(self, X: Any) -> Array:
        """Return a column for each row of `coef_`."""
        check_is_fitted(self)
        owner, features, repairs = type(self).__name__, self.features_, self._repairs
        slopes, levels = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if sparse.issparse(X):
            matrix = check_sparse(X)
            if matrix.shape[1] != slopes.shape[1]:
                raise ValueError(
                    f"X has {matrix.shape[1]} features, but {owner} is expecting "
                    f"{slopes.shape[1]} features as input."
                )
            return repairs.replace_outliers(matrix) @ slopes.T + levels
        coef, numeric = (
            Contrasts(features).to_term_coefficients(slopes),
            features.list_numeric_terms(),
        )
        linear = Linear(features, coef, levels, np.zeros(coef.shape[1]))
        parts, far = [], np.zeros(len(numeric), np.int64)
        for _, given in features.iterate_chunks(
            Table(X), owner, features.width, repairs.accepts_missing
        ):
            far += repairs.count_far_cells((rows := repairs.mask_outliers(given)).numbers)
            parts.append(linear.evaluate_all(repairs.fill_rows(features, rows)[0]))
        warn_of_far_cells(features, far * coef[:, numeric].any(axis=0))
        return np.concatenate(parts)
