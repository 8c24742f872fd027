"""The low-rank matrix with its biases, held as two padded tables of factors.

A row is [a, 1, u₁ … u_k, 0 …] and a column is [1, b, v₁ … v_k, 0 …], so that their product is
a + b + u·v, and coordinate `side` is the bias of that side. Without biases, the first two are 0.
"""

from typing import Any

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.simd import SIMD_WIDTH, pad_count
from steadyrank.core.types import Array
from steadyrank.solvers.completion.algebra import compute_dot_product

BIASES = 2
type Pair = tuple[Array, Array]


def create_aligned_zeros(rows: int, width: int, dtype: Any) -> Array:
    """A table whose rows start on a cache line: one that straddles two loads half as fast."""
    item = np.dtype(dtype).itemsize
    memory = np.zeros(rows * width + SIMD_WIDTH, dtype)
    start = -memory.ctypes.data % 64 // item
    return memory[start : start + rows * width].reshape(rows, width)


def pack_columns(*parts: Array, dtype: Any = None) -> Array:
    """Return the parts side by side, padded with zeros."""
    edges = np.cumsum([0, *(part.shape[1] for part in parts)])
    table = create_aligned_zeros(len(parts[0]), pad_count(edges[-1]), dtype or parts[0].dtype)
    for part, start, stop in zip(parts, edges, edges[1:], strict=False):
        table[:, start:stop] = part
    return table


def stack_tables(parts: list[Array]) -> Array:
    """Return the tables of consecutive blocks as one."""
    out = create_aligned_zeros(sum(map(len, parts)), parts[0].shape[1], parts[0].dtype)
    return np.concatenate(parts, out=out)


def create_zero_factors(count: int, side: int, biases: bool, dtype: Any) -> Array:
    """Return the factors of one side of the zero matrix."""
    table = create_aligned_zeros(count, SIMD_WIDTH, dtype)
    table[:, 1 - side] = biases
    return table


def multiply_table(table: Array, matrix: Array) -> Array:
    """table @ matrix, aligned."""
    return np.matmul(
        table, matrix, out=create_aligned_zeros(len(table), matrix.shape[1], table.dtype)
    )


def balance_factors(factors: Pair, kept: Array) -> tuple[Array, Pair]:
    """Return the singular values of the product of the `kept` coordinates, and a map for each side.

    The maps lead to factors with the same product and orthogonal columns, whose squared norms are
    the singular values. Components that are lost in rounding are left out.
    """
    roots = []
    for table in factors:
        wide = table.astype(np.float64, copy=False)
        gram = (wide.T @ wide)[np.ix_(kept, kept)]
        # Scaling first keeps small components from being lost in the rounding of large ones.
        norms = np.sqrt(np.maximum(np.diag(gram), 1e-150))
        squares, axes = np.linalg.eigh(gram / np.outer(norms, norms))
        roots.append(np.sqrt(np.maximum(squares, 0))[:, None] * axes.T * norms)
    left, values, right = np.linalg.svd(roots[0] @ roots[1].T)
    rank = int(np.sum(values > 1e-7 * values.max(initial=1e-5)))
    scale = values[:rank] ** -0.5
    return values[:rank], (roots[1].T @ right[:rank].T * scale, roots[0].T @ left[:, :rank] * scale)


@kernel
def evaluate_cells(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """Return the cells (rows[e], columns[e]) of left @ right.T."""
    values = np.empty(len(rows))
    for e in range(len(rows)):
        values[e] = compute_dot_product(left, rows[e], right, columns[e])
    return values
