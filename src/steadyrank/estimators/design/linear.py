"""Linear functions of the terms. A level's effect is looked up, so text is never expanded."""

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features, Rows


class Linear:
    """The functions `levels[m]` + `slopes[m]` · (terms − `centres`), one for each m."""

    def __init__(self, features: Features, slopes: Array, levels: Array, centres: Array) -> None:
        numeric = features.list_numeric_terms()
        self._levels, self._centres = levels, centres[numeric]
        self._slopes = slopes[:, numeric] if features.categories else slopes
        self._effects, self._all_slopes = [], slopes
        for terms, column in features.list_level_terms():
            # The last entry serves the code -1, which is a new level.
            effects = np.vstack([slopes[:, terms].T, slopes[:, terms] @ column.shares])
            self._effects.append(effects - slopes[:, terms] @ centres[terms])

    def evaluate_all(self, rows: Rows) -> Array:
        """Every function at every row, as (rows, functions)."""
        values = self._center_numbers(rows) @ self._slopes.T + self._levels
        for effects, codes in zip(self._effects, rows.codes, strict=True):
            values += effects[codes]
        return values if rows.shifts is None else values + rows.shifts @ self._all_slopes.T

    def evaluate_selected(self, rows: Rows, chosen: Array) -> Array:
        """Function `chosen[i]` at row i."""
        values = np.einsum("ij,ij->i", self._center_numbers(rows), self._slopes[chosen])
        for effects, codes in zip(self._effects, rows.codes, strict=True):
            values += effects[codes, chosen]
        if rows.shifts is not None:
            cells = rows.shifts.tocoo()
            parts = cells.data * self._all_slopes[chosen[cells.row], cells.col]
            values += np.bincount(cells.row, parts, len(values))
        return values + self._levels[chosen]

    def _center_numbers(self, rows: Rows) -> Array:
        """Centring before the product keeps the digits of a feature that is far from zero."""
        return rows.numbers - self._centres if self._centres.any() else rows.numbers
