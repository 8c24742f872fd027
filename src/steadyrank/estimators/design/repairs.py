"""What a regression did about the missing values and the outlier cells among its features, and
does again.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.blocks import single_threaded_blas
from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features, Rows
from steadyrank.estimators.display.text import format_count
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.warn import warn_user
from steadyrank.solvers.features.cleaning import Cleaner, clean_cells
from steadyrank.solvers.features.wide import ColumnRules, detect_wide_outliers
from steadyrank.solvers.imputation.marginals import compute_extremes
from steadyrank.solvers.imputation.rules import Rules
from steadyrank.solvers.imputation.settings import Cells
from steadyrank.solvers.profile import Profile, build_profile

# A wider matrix has no profile, which would be far larger than its model.
_MAX_PROFILED_COLUMNS = 5000


class ExtrapolationWarning(UserWarning):
    """Some rows to predict lie far outside the range of a feature in training."""


@dataclass(frozen=True)
class Repairs:
    """Of a table with so many `rows`, or None if its features were taken as they are.

    `cells` lists the (row, column) of each outlier cell, and `expected` what replaced it.
    `missing_counts` counts each column's. A table has a `cleaner`, and a wide matrix has
    `column_rules`.
    """

    rows: int | None = None
    cells: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))
    expected: Array = field(default_factory=lambda: np.empty(0))
    missing_counts: Array | None = None
    cleaner: Cleaner | None = None
    profile: Profile | None = None
    column_rules: ColumnRules | None = None

    @property
    def accepts_missing(self) -> bool:
        return self.missing_counts is not None

    def get_rules(self, width: int) -> Rules:
        """Return the rules by which a prediction replaces cells of the `width` numeric features."""
        if self.cleaner is not None:
            return self.cleaner.rules
        rules = Rules.create(width)
        if (own := self.column_rules) is not None:
            rules.set_columns(own.columns, own.rules)
        return rules

    def flag_cells(self, numbers: Array) -> Array:
        """Return which cells a prediction replaces, or warns of."""
        flags = self.get_rules(numbers.shape[1]).mark_outliers(numbers)
        return flags if self.profile is None else flags | self.profile.mark_far_cells(numbers)

    def replace_outliers(self, X: Any) -> Any:
        """Return a wide matrix as it is predicted from."""
        own = self.column_rules
        if self.cleaner and self.profile and X.shape[1] == len(self.profile.counts):  # from a table
            columns, knots = self.cleaner.rules.list_columns(), self.profile.knots
            own = ColumnRules(
                columns,
                self.cleaner.rules.take_columns(columns),
                knots[columns, knots.shape[1] // 2],
            )
        return X if own is None else own.replace_cells(X, own.find_outliers(X))

    def mask_outliers(self, rows: Rows) -> Rows:
        """Return the rows with missing values for their outlier cells, or for a wide matrix with
        medians.
        """
        if self.cleaner is None:
            return rows._replace(numbers=self.replace_outliers(rows.numbers))
        outliers = self.cleaner.rules.mark_outliers(rows.numbers)
        return (
            rows._replace(numbers=np.where(outliers, np.nan, rows.numbers))
            if outliers.any()
            else rows
        )

    def fill_rows(
        self, features: Features, rows: Rows, task_means: Array | None = None
    ) -> tuple[Rows, Array | None]:
        """Return rows to predict from, and the variance of each number unless all were given.

        A category that had no missing value in training stays the plain mixture of its levels.
        """
        filler = self.cleaner and self.cleaner.filler
        if filler is None or self.missing_counts is None:
            return rows, None
        incomplete = self.missing_counts[list(features.categories)] > 0
        missing = any(
            (codes < 0).any() for codes, x in zip(rows.codes, incomplete, strict=True) if x
        )
        if not missing and not np.isnan(rows.numbers.sum()):
            return rows, None
        numbers, variances, levels = filler.fill_cells(build_cells(rows), task_means, fitted=True)
        levels *= incomplete[filler.indicators[:, 0]]
        return Rows(
            numbers, rows.codes, _build_shifts(features, filler.indicators, levels)
        ), variances

    def count_far_cells(self, numbers: Array) -> Array:
        """Return, for each numeric feature, the cells that lie far outside its training range."""
        if self.profile is None or not self.profile.mark_far_cells(compute_extremes(numbers)).any():
            return np.zeros(numbers.shape[1], np.int64)
        return self.profile.mark_far_cells(numbers).sum(axis=0)


class Repaired(NamedTuple):
    """`precision` is each row's factor on its weight, or None if all are 1."""

    rows: Rows
    precision: Array | None
    repairs: Repairs


def repair_features(
    features: Features,
    rows: Rows,
    y: Array,
    tasks: Array | None,
    weights: Array | None,
    robust: bool,
    known: Cleaner | None = None,
) -> Repaired:
    """Rows of weight 0 are not classified, and their missing values become 0.

    See `clean_cells` for the rest.
    """
    cells, count = build_cells(rows), len(y)
    kept: Any = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
    tasks, cells = None if tasks is None else tasks[kept], cells.take_rows(kept)
    with single_threaded_blas:  # or SciPy's threads and NumPy's spin against each other
        numbers, outliers, levels, precision, cleaner = clean_cells(
            cells, y[kept], tasks, robust, known
        )
    indices, columns = np.nonzero(outliers)
    expected, shifts = numbers[indices, columns], None
    profile = None
    if known is None:
        # A batch is compared without the same cells, which are all that its values alone show.
        own_cells = (
            cells.mask_numbers(cleaner.rules.mark_outliers(cells.numbers))
            if len(indices)
            else cells
        )
        profile = profile_columns(own_cells.numbers)
    if levels is not None and cleaner.filler is not None:
        shifts = _build_shifts(features, cleaner.filler.indicators, levels)
    if not isinstance(kept, slice):
        own = numbers, 1 if precision is None else precision
        numbers, precision, indices = (
            np.nan_to_num(rows.numbers.astype(float)),
            np.ones(count),
            kept[indices],
        )
        numbers[kept], precision[kept] = own
        shifts = (
            None
            if shifts is None
            else sparse.eye_array(count, format="csc")[:, kept].tocsr() @ shifts
        )
    listed = np.column_stack([indices, features.list_numeric_columns()[columns]])
    repairs = Repairs(count, listed, expected, count_missing(features, rows), cleaner, profile)
    return Repaired(Rows(numbers, rows.codes, shifts), precision, repairs)


def repair_wide_matrix(X: Any, y: Array, weights: Array | None) -> tuple[Any, Repairs]:
    """Return a sparse or very wide matrix without its outlier cells, and the record."""
    with single_threaded_blas:
        rules, cells = detect_wide_outliers(
            X, y, slice(None) if weights is None else np.flatnonzero(weights)
        )
    X, listed = (
        rules.replace_cells(X, cells),
        np.column_stack([cells[:, 0], rules.columns[cells[:, 1]]]),
    )
    profile = None if sparse.issparse(X) else profile_columns(X)
    return X, Repairs(None, listed, rules.medians[cells[:, 1]], profile=profile, column_rules=rules)


def profile_columns(numbers: Array) -> Profile | None:
    return build_profile(numbers) if 0 < numbers.shape[1] <= _MAX_PROFILED_COLUMNS else None


def count_missing(features: Features, rows: Rows) -> Array:
    """Return the number of missing values in each column of the training table."""
    counts = np.zeros(features.width, int)
    counts[list(features.categories)] = [np.count_nonzero(codes < 0) for codes in rows.codes]
    if (missing := np.isnan(rows.numbers)).any():
        counts[features.list_numeric_columns()] = missing.sum(axis=0)
    return counts


def warn_of_far_cells(features: Features, counts: Array) -> None:
    """`counts` are those of `Repairs.count_far_cells`."""
    if len(found := np.flatnonzero(counts)):
        worst = features.list_numeric_columns()[counts.argmax()]
        others = f", as do {len(found) - 1} more in some" if len(found) > 1 else ""
        warn_user(
            f"Column {features.get_name(int(worst))!r} lies far outside its range in training "
            f"in {format_count(counts.max(), 'row')}{others}. Those predictions are "
            "extrapolations.",
            ExtrapolationWarning,
        )


def build_cells(rows: Rows) -> Cells:
    codes = np.array(rows.codes, np.int32).reshape(len(rows.codes), len(rows.numbers))
    return Cells(rows.numbers, codes.T)


def _build_shifts(features: Features, indicators: Array, levels: Array) -> Any:
    """Return `Rows.shifts`. What the `indicators` gain, the other levels lose by their shares."""
    if not levels.any():
        return None
    mapping = np.zeros((len(indicators), features.n_terms))
    for category, (terms, column) in enumerate(features.list_level_terms()):
        (own,), others = np.nonzero(indicators[:, 0] == category), column.shares.copy()
        others[indicators[own, 1]] = 0
        if others.any():
            mapping[own, terms] = -others / others.sum()
            mapping[own, terms.start + indicators[own, 1]] = 1
    return sparse.csr_array(levels) @ sparse.csr_array(mapping)


class RepairsFeatures:
    """The attributes of an estimator that has `_repairs`."""

    _repairs: Repairs
    features_: Features
    n_features_in_: int
    outliers_: Any

    def flag_cells(self, X: Any) -> Array:
        """Whether each cell of any rows looks like an outlier: `predict` replaces it, or warns that
        it lies far outside the range in training.
        """
        check_is_fitted(self)
        table, features, repairs = Table(X), self.features_, self._repairs
        numbers = features.read_rows(
            table, type(self).__name__, allow_missing=repairs.accepts_missing
        ).numbers
        flags = np.zeros(table.shape, bool)
        columns = features.locate_columns(
            table, features.list_numeric_columns().tolist(), type(self).__name__
        )
        flags[:, columns] = repairs.flag_cells(numbers)
        return flags

    @property
    def feature_outliers_(self) -> Any:
        """Whether each training cell of X was flagged as an outlier.

        For sparse X and in trace regression it is a sparse matrix. Where the features were taken as
        they are, that is empty, or None on Dask. On Dask its rows are those of the partitions, in
        order.
        """
        check_is_fitted(self)
        cells = self._repairs.cells
        if self._repairs.rows is None:
            local = isinstance(self.outliers_, np.ndarray)
            shape = len(self.outliers_) if local else 0, self.n_features_in_
            return (
                sparse.csr_array((np.ones(len(cells), bool), tuple(cells.T)), shape)
                if local
                else None
            )
        mask = np.zeros((self._repairs.rows, self.n_features_in_), bool)
        mask[*cells.T] = True
        return mask

    @property
    def feature_expectations_(self) -> Array:
        """What replaced each cell in `feature_outliers_`, row by row. NaN after `load`."""
        check_is_fitted(self)
        return self._repairs.expected

    @property
    def feature_gaps_(self) -> Array:
        """The missing values in each column of the training table.

        In `transfer`, a new level is one too.
        """
        check_is_fitted(self)
        missing_counts = self._repairs.missing_counts
        return np.zeros(self.n_features_in_, int) if missing_counts is None else missing_counts
