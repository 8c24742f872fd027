"""Tasks with far more rows than columns, reduced to one row for each column.

A task's weighted rows are A = Q R for the Cholesky factor R of Aᵀ A. R has the same likelihood, so
the factorisation runs on R alone. A row a then has the residual a R⁻¹ e and the leverage
a R⁻¹ H R⁻ᵀ aᵀ, where e and H are the residuals and the hat matrix of R.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import formula, kernel
from steadyrank.core.linalg import (
    ADD,
    SET,
    UPPER,
    copy_row,
    create_scratch,
    eliminate_columns,
    multiply_matrices,
    multiply_rows,
    round_to_vectors,
)
from steadyrank.core.types import Array

# Compression pays from this many rows for each column of a mean task.
MIN_ROWS_PER_COLUMN = 3
# Rows are weighted in runs of this length, which stay in the processor's cache.
_RUN = 128
# Without this share on its diagonal, the rounding of a singular Aᵀ A would grow without bound.
_RIDGE = 1e-12


class Compression(NamedTuple):
    """The original rows, the `roots` of their weights, and each task's R⁻ᵀ, one below another."""

    X: Array
    response: Array
    roots: Array
    starts: Array
    inverses: Array


@kernel
def compress_rows(X: Array, response: Array, roots: Array, starts: Array) -> tuple[Array, Array]:
    """Return each task's R and R⁻ᵀ. A column of zeros has a row of zeros."""
    size, count = X.shape[1] + 1, len(starts) - 1
    edge, run = round_to_vectors(size), create_scratch(_RUN, size)
    factors, inverses = create_scratch(count * size, size), create_scratch(count * size, size)
    work = create_scratch(size, 2 * edge)
    for t in range(count):
        work[:] = 0
        for low in range(starts[t], starts[t + 1], _RUN):
            length = min(_RUN, starts[t + 1] - low)
            _weight_rows(run, X, response, roots, low, length)
            multiply_matrices(work, run.T, run, (size, length, size), ADD | UPPER)
        for j in range(size):
            work[j, j], work[j, edge + j] = (1 + _RIDGE) * work[j, j], 1
        eliminate_columns(work, size, edge + size)
        for j in range(size):
            copy_row(factors, t * size + j, j, work, j, j, size - j)
            copy_row(inverses, t * size + j, 0, work, j, edge, size)
    return factors, inverses


@kernel
def expand_fit(compression: Compression, residuals: Array, hat_roots: Array) -> tuple[Array, Array]:
    """Return the original rows' residuals and leverages. H is `hat_roots` times its transpose."""
    X, response, roots, starts, inverses = compression
    size, depth = X.shape[1] + 1, hat_roots.shape[1]
    run, image, form = (
        create_scratch(_RUN, size),
        create_scratch(_RUN, size),
        create_scratch(size, size),
    )
    half, transposed, weights = (
        create_scratch(size, depth),
        create_scratch(depth, size),
        create_scratch(1, size),
    )
    result, leverages, row = np.empty(len(X)), np.empty(len(X)), residuals.reshape(1, -1)
    for t in range(len(starts) - 1):
        inverse = inverses[t * size :]
        multiply_matrices(weights, row[:, t * size :], inverse, (1, size, size), SET)
        multiply_matrices(half, inverse.T, hat_roots[t * size :], (size, size, depth), SET)
        for j in range(size):
            for k in range(depth):
                transposed[k, j] = half[j, k]
        multiply_matrices(form, half, transposed, (size, depth, size), SET)
        for low in range(starts[t], starts[t + 1], _RUN):
            length = min(_RUN, starts[t + 1] - low)
            _weight_rows(run, X, response, roots, low, length)
            multiply_matrices(image, run, form, (length, size, size), SET)
            for i in range(length):
                result[low + i] = multiply_rows(run, i, weights, 0, size)
                leverages[low + i] = multiply_rows(run, i, image, i, size)
    return result, leverages


@formula
def _weight_rows(
    run: Array, X: Array, response: Array, roots: Array, low: int, length: int
) -> None:
    width = X.shape[1]
    for i in range(np.uint64(length)):
        row = np.uint64(low) + i
        for j in range(np.uint64(width)):
            run[i, j] = roots[row] * X[row, j]
        run[i, width] = roots[row] * response[row]
