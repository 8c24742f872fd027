"""The columns of a wide matrix that hold a cell far enough to erase their effect."""

from typing import Any

import numpy as np
from scipy import sparse

from steadyrank.core.sampling import sample_indices
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.marginals import compute_extremes, compute_medians_and_scales

# A column is examined if it reaches this many standard deviations, or if it is sparse, this
# multiple of the geometric mean of at least these stored values.
_DENSE_REACH, _SPARSE_REACH, _MIN_VALUES = 8.0, 30.0, 8
# At most this many columns are examined, the furthest first.
_MAX_COLUMNS = 256
# A table of more columns is wide: a model of each column would cost more than the regression.
WIDE_COLUMNS = 512
_SAMPLE_ROWS = 128


def select_far_columns(X: Any) -> Array:
    """Return the sorted indices of the columns to examine."""
    radius = _measure_sparse_reach(X) if sparse.issparse(X) else _measure_dense_reach(X)
    return np.sort(np.argsort(-radius, kind="stable")[: min(np.sum(radius > 1), _MAX_COLUMNS)])


def take_dense_columns(X: Any, columns: Array) -> Array:
    return X[:, columns].toarray() if sparse.issparse(X) else X[:, columns]


def _measure_dense_reach(X: Array) -> Array:
    """Return how many times over each column meets the condition for being examined."""
    medians, scales = compute_medians_and_scales(
        X[sample_indices(len(X), _SAMPLE_ROWS)].astype(float)
    )
    distances = np.abs(compute_extremes(X) / 2 - medians / 2).max(axis=0)
    return distances / np.where(scales, _DENSE_REACH / 2 * scales, np.inf)


def _measure_sparse_reach(X: Any) -> Array:
    """Return how many times over each column meets the condition for being examined."""
    sizes, width = np.abs(X.data), X.shape[1]
    if not len(sizes) or sizes.max() <= _SPARSE_REACH * sizes[sizes > 0].min(initial=np.inf):
        return np.zeros(width)
    columns = X.indices if X.format == "csr" else np.arange(width).repeat(np.diff(X.indptr))
    columns, logs = columns[sizes > 0], np.log(sizes[sizes > 0], dtype=float)
    counts, largest = np.bincount(columns, minlength=width), np.full(width, -np.inf)
    np.maximum.at(largest, columns, logs)
    excess = largest - np.bincount(columns, logs, width) / np.maximum(counts, 1)
    return (counts >= _MIN_VALUES) * excess.clip(0) / np.log(_SPARSE_REACH)
