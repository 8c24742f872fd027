"""The lasso's training data as a matrix of terms, and its coefficients as they are reported."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.design.features import Features, Rows
from steadyrank.estimators.design.repairs import (
    Repairs,
    profile_columns,
    repair_features,
    repair_wide_matrix,
)
from steadyrank.estimators.inputs.checks import check_alignment, check_response, check_weights
from steadyrank.estimators.inputs.table import Table, refuse_non_finite

# Indicators are stored sparsely once they make a large matrix that is nine tenths zeros.
_DENSE_CELLS, _SPARSE_SHARE = 2_000_000, 0.1


@dataclass(frozen=True)
class Problem:
    """Term k of `features` is column `indices[k]` of `matrix`. `precision` is each row's factor on
    its weight for its missing values.
    """

    features: Features
    matrix: Any
    indices: Array
    y: Array
    weights: Array | None
    precision: Array | None = None
    repairs: Repairs = field(default_factory=Repairs)

    @property
    def solver_weights(self) -> Array | None:
        if self.precision is None:
            return self.weights
        return self.precision * (1 if self.weights is None else self.weights)

    def report_coefficients(self, coef: Array) -> tuple[Array, Array]:
        """Return the reported slopes of the solver's coefficients, and the intercept's shift."""
        contrasts, coef = Contrasts(self.features), coef[..., self.indices]
        return contrasts.report_slopes(coef), coef @ contrasts.reference


def read_problem(
    X: Any,
    y: Any,
    sample_weight: Any,
    intercept: bool,
    owner: str,
    allow_missing: bool = False,
    robust: bool = False,
) -> Problem:
    """Read an array, a sparse matrix or a table. With `allow_missing`, a table's missing values are
    filled, and if `robust` any outlier cells too.
    """
    check_alignment(X, y, sample_weight)
    data = check_sparse(X) if sparse.issparse(X) else Table(X)
    count, width = data.shape
    y, weights = check_response(y, count), check_weights(sample_weight, count)
    if not isinstance(data, Table):
        data, repairs = (
            repair_wide_matrix(data, y, weights) if allow_missing and robust else (data, Repairs())
        )
        return Problem(
            Features.from_numeric_table(width), data, np.arange(width), y, weights, None, repairs
        )
    features = Features.join_summaries([Features.summarize_columns(data)], intercept)
    features.refuse_identifiers()
    rows, indices = (
        features.read_rows(data, owner, allow_missing=allow_missing),
        np.arange(features.n_terms),
    )
    if allow_missing:
        rows, precision, repairs = repair_features(features, rows, y, None, weights, robust)
    else:
        precision, repairs = None, Repairs(count, profile=profile_columns(rows.numbers))
    codes, ordered, counts = [], {}, np.ones(count) if weights is None else weights
    for j, (terms, column), levels in zip(
        features.categories, features.list_level_terms(), rows.codes, strict=True
    ):
        ranks = _compute_neutral_order(
            levels[levels >= 0], y[levels >= 0], counts[levels >= 0] + 1e-300
        )
        indices[terms] = terms.start + ranks
        codes.append(np.append(ranks, -1)[levels])
        ordered[j] = replace(column, counts=column.counts[np.argsort(ranks)])
    layout = replace(features, categories=ordered)
    thin = count * len(indices) > _DENSE_CELLS and width <= _SPARSE_SHARE * len(indices)
    matrix = (layout.expand_sparse if thin else layout.expand_rows)(
        Rows(
            rows.numbers,
            codes,
            None if rows.shifts is None else rows.shifts[:, np.argsort(indices)],
        )
    )
    return Problem(features, matrix, indices, y, weights, precision, repairs)


def check_sparse(X: Any) -> Any:
    """A finite CSR or CSC matrix with sorted entries and no repeats. It is X if X is that."""
    matrix = check_array(X, accept_sparse=["csr", "csc"], ensure_all_finite=False, input_name="X")
    if not matrix.has_canonical_format:
        # SciPy would otherwise sort in place, even arrays that it shares with the caller's X.
        matrix = matrix.astype(np.float64, copy=True)
        matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        cells = matrix.tocoo()
        column = cells.col[~np.isfinite(cells.data)].min()
        refuse_non_finite(matrix[:, [column]].toarray(), f"column {column}")
    return matrix


def _compute_neutral_order(codes: Array, y: Array, weights: Array) -> Array:
    """Return each level's rank by its weight, and then by how far its responses are from the mean.

    The folds, and the choice between collinear terms, follow the order of the terms. So that
    order must owe nothing to the levels' names.
    """
    totals = np.bincount(codes, weights)
    departures = np.bincount(codes, weights * (y - np.average(y, weights=weights)))
    return np.argsort(np.lexsort((departures, np.abs(departures), totals)))
