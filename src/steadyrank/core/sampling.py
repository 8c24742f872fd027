"""Samples by position, which are the same on every call, and the hash that orders by content."""

import numpy as np

from steadyrank.core.jit import inner
from steadyrank.core.types import Array

# A distribution is learned from this many values.
SAMPLE_SIZE = 10_000


def sample_indices(count: int, size: int = SAMPLE_SIZE) -> Array | slice:
    """Return the positions of `size` among `count`, spread evenly but without a period."""
    if count <= size:
        return slice(None)
    offsets, edges = (
        np.random.default_rng(0).random(size),
        np.arange(size + 1) * count // max(size, 1),
    )
    return edges[:-1] + (offsets * np.diff(edges)).astype(np.int64)


def sample_share(count: int, stride: int) -> Array | slice:
    """Return one position in `stride`, for one block's part of a sample."""
    return sample_indices(count, count // stride)


@inner
def hash_integer(x: np.uint64) -> np.uint64:
    """Return SplitMix64's finaliser of x."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
