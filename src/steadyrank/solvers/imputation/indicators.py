"""Categories as terms of a normal distribution: indicators of their common levels."""

import numpy as np

from steadyrank.core.types import Array

# A level needs this many rows to be a term, and the categories share this many terms.
_LEVEL_ROWS, _LEVEL_TERMS = 3, 100


def find_indicators(codes: Array, most: int | None = None) -> Array:
    """A row (category, level) for each category's common levels, but for the commonest unless it is
    the only one. With `most`, only so many are kept: those that split the rows most evenly.
    """
    pairs, sizes = [], []
    for c, column in enumerate(codes.T):
        counts = np.bincount(column[column >= 0])
        order = np.argsort(-counts, kind="stable")[int(len(counts) > 1) :]
        order = order[: max(_LEVEL_TERMS // codes.shape[1], 8)]
        order = order[: max(np.count_nonzero(counts[order] >= _LEVEL_ROWS), 1)]
        pairs += [(c, level) for level in order]
        sizes += counts[order].tolist()
    found = np.array(pairs, np.int64).reshape(-1, 2)
    return found if most is None else found[np.argsort(np.negative(sizes), kind="stable")[:most]]


def build_indicators(codes: Array, indicators: Array) -> Array:
    """Return each row's value of each indicator, with NaN for a missing value."""
    own = codes.take(indicators[:, 0], axis=1)
    return np.where(own < 0, np.nan, own == indicators[:, 1])
