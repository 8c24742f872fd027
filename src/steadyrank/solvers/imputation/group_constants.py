"""Columns that are constant inside each group, such as a patient's height."""

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.settings import Cells

# So many rows must repeat their group's value, beyond those that the commonest value explains.
_MIN_REPEATS = 4


def find_constant_columns(cells: Cells, groups: Array) -> Array:
    """Return a mask of the numbers and then the categories."""
    found = []
    for values in _list_columns(cells):
        low, high, counts = _summarize_groups(values, groups)
        known = counts > 0
        tallies = np.unique(low[known], return_counts=True)[1]
        evidence = (counts[known] - 1).sum() * (
            1 - tallies.max(initial=0) / max(int(known.sum()), 1)
        )
        found.append(not (high > low).any() and evidence >= _MIN_REPEATS)
    return np.array(found, bool)


def unify_groups(given: Cells, filled: Cells, groups: Array, constant: Array, drawn: bool) -> None:
    """Give the missing values of each group one value in the `constant` columns of `filled`.

    It is the group's own, or else the mean or the mode of its fills, or if they are `drawn` the
    first.
    """
    width, groups = given.numbers.shape[1], np.unique(groups, return_inverse=True)[1]
    firsts, columns = np.unique(groups, return_index=True)[1], _list_columns(given)
    for j in np.flatnonzero(constant):
        fills = filled.numbers[:, j] if j < width else filled.codes[:, j - width]
        low, high, counts = _summarize_groups(columns[j], groups)
        if drawn:
            shared = fills[firsts]
        elif j < width:
            shared = np.bincount(groups, fills) / np.bincount(groups)
        else:
            pairs, sizes = np.unique(np.column_stack([groups, fills]), axis=0, return_counts=True)
            pairs = pairs[np.lexsort((-sizes, pairs[:, 0]))]
            shared = pairs[np.unique(pairs[:, 0], return_index=True)[1], 1]
        rows = np.isnan(columns[j]) & ~(high > low)[groups]
        fills[rows] = np.where(counts > 0, low, shared)[groups[rows]]


def _list_columns(cells: Cells) -> list[Array]:
    return [*cells.numbers.T, *np.where(cells.codes < 0, np.nan, cells.codes).T]


def _summarize_groups(values: Array, groups: Array) -> tuple[Array, Array, Array]:
    """Return each group's least and largest value, and their number."""
    counts = np.bincount(groups, ~np.isnan(values))
    low, high = np.full((2, len(counts)), np.nan)
    np.fmin.at(low, groups, values)
    np.fmax.at(high, groups, values)
    return low, high, counts
