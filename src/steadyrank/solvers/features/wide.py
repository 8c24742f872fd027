"""Outlier cells in a sparse matrix, or in a dense one that is too wide to model as a whole.

The columns with a cell far enough to erase their effect are screened as a table of their own. An
outlier is replaced by its column's median.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.types import Array
from steadyrank.solvers.features.cleaning import screen_far_columns
from steadyrank.solvers.features.far_columns import take_dense_columns
from steadyrank.solvers.imputation.marginals import compute_medians_and_scales
from steadyrank.solvers.imputation.rules import Rules


class ColumnRules(NamedTuple):
    """The `rules` of some `columns`, and the `medians` that replace their outliers."""

    columns: Array
    rules: Rules
    medians: Array

    def find_outliers(self, X: Any) -> Array:
        """Return the (row, index among `columns`) of each outlier cell."""
        return np.argwhere(self.rules.mark_outliers(take_dense_columns(X, self.columns)))

    def replace_cells(self, X: Any, cells: Array) -> Any:
        """Return X, or a copy without these `cells` of `find_outliers`."""
        if not len(cells):
            return X
        rows, indices = cells.T
        if not sparse.issparse(X):
            X = X.copy()
            X[rows, self.columns[indices]] = self.medians[indices]
            return X
        positions = rows, self.columns[indices]
        mask = sparse.coo_array((np.ones(len(rows)), positions), X.shape)
        fills = sparse.coo_array((self.medians[indices], positions), X.shape)
        return (X - X.multiply(mask) + fills).asformat(X.format)


def detect_wide_outliers(X: Any, y: Array, kept: Array | slice) -> tuple[ColumnRules, Array]:
    """Return the rules, and the outliers among the `kept` rows as `find_outliers` lists them."""
    rules, medians, rows = Rules.create(X.shape[1]), np.zeros(X.shape[1]), np.arange(len(y))[kept]
    cells, codes = [np.zeros((0, 2), np.int64)], np.zeros((len(rows), 0), np.int32)
    for own, table, outliers, found in screen_far_columns(X, codes, y[kept], None, None, kept):
        rules.set_columns(own, found)
        medians[own] = compute_medians_and_scales(table.mask_numbers(outliers).numbers)[0]
        indices, offsets = np.nonzero(outliers)
        cells.append(np.column_stack([rows[indices], own[offsets]]))
    listed = np.vstack(cells)
    columns, listed[:, 1] = np.unique(listed[:, 1], return_inverse=True)
    listed = listed[np.lexsort(listed.T[::-1])]
    return ColumnRules(columns, rules.take_columns(columns), medians[columns]), listed
