"""Labels of one or more columns. Those of several columns are tuples, in lexicographic order.

Rows are only ever compared through their columns' integer codes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.inputs import labels


def find_labels(columns: Sequence[Any], names: Sequence[str]) -> Array:
    """Return the sorted distinct labels. `names` describe the `columns` in error messages."""
    levels, codes = zip(*map(labels.encode_labels, columns, names, strict=True), strict=True)
    if len(columns) == 1:
        return levels[0]
    rows = np.unique(_combine_codes(codes), return_index=True)[1]
    members = (_convert_to_list(x[own[rows]]) for x, own in zip(levels, codes, strict=True))
    return np.fromiter(zip(*members, strict=True), object, len(rows))


def merge_labels(parts: list[Array], names: Sequence[str]) -> Array:
    """Return the sorted union of several results of `find_labels`."""
    if len(names) == 1:
        return labels.unify_labels(parts, names[0])[0]
    return find_labels(split_labels(np.concatenate(parts), len(names)), names)


def split_labels(known: Array, column_count: int) -> list[Array]:
    """Return each column's member of every label in `known`."""
    if column_count == 1:
        return [known]
    return [np.fromiter(members, object, len(known)) for members in zip(*known, strict=True)]


def find_codes(known: Array, columns: Sequence[Any], names: Sequence[str]) -> Array:
    """Return the index in `known` of each row's label, or -1 if it is not there."""
    if len(columns) == 1:
        return labels.find_label_codes(known, columns[0], names[0])
    codes = []
    for members, column, name in zip(split_labels(known, len(names)), columns, names, strict=True):
        levels, known_codes = labels.encode_labels(members, name)
        codes.append(np.append(known_codes, labels.find_label_codes(levels, column, name)) + 1)
    known_keys, keys = np.split(_combine_codes(codes), [len(known)])
    return labels.find_label_indices(known_keys, keys, names[0])


def _combine_codes(codes: Sequence[Array]) -> Array:
    """Return an integer for each row that sorts as its tuple of non-negative `codes` does."""
    keys = codes[0].astype(np.int64)
    for k, column in enumerate(codes[1:]):
        if k:  # ranks are below the row count, so the product fits in 64 bits
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * (int(column.max()) + 1) + column
    return keys


def _convert_to_list(values: Array) -> list[Any]:
    """Return Python scalars, except for times: `tolist` turns nanoseconds into integers."""
    return list(values) if values.dtype.kind in "Mm" else values.tolist()
