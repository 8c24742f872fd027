"""Whether equal observations are copies of one, or separate ones that agree by chance."""

from collections.abc import Callable

import numpy as np

from steadyrank.core.types import Array

# Responses are continuous if at most this share of the distinct rows has another one's value.
_MAX_TIED_SHARE = 0.05
# Discrete responses are copies only if chance would make them all agree less often than this.
_SIGNIFICANCE = 1e-3


def detect_copies(
    y: Array, repeated: int, equal: int, count_copies: Callable[[Array], int]
) -> bool:
    """Return True if y is continuous, or if equal features always have equal y.

    `y` is a sample of the distinct rows' responses. `repeated` rows have another's features, and
    `equal` its response too. `count_copies` counts those of them with none of some responses.
    """
    values, counts = np.unique(y, return_counts=True)
    probability = counts @ (counts - 1) / max(len(y) * (len(y) - 1), 1)
    continuous = counts[counts > 1].sum() <= _MAX_TIED_SHARE * len(y) < len(y) / 2 - 5
    # Distinct rows share a value such as 0, so equal rows that have it show nothing.
    continuous = continuous and count_copies(values[counts > 2]) > 0
    return bool(continuous or (equal == repeated and probability**equal < _SIGNIFICANCE))
