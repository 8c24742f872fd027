"""The top singular vectors of a sparse matrix of scores, by subspace iteration on the blocks.

With Huber's slope as the score this matrix is the gradient: its top singular value gives the
duality gap. With Tukey's, its singular vectors are where the refit's components start.
"""

from collections.abc import Callable

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.jit import kernel
from steadyrank.core.losses import compute_huber_slope
from steadyrank.core.types import Array
from steadyrank.solvers.completion.algebra import combine_rows
from steadyrank.solvers.completion.entries import Entries, Lines, get_span
from steadyrank.solvers.completion.factors import Pair, pack_columns, stack_tables
from steadyrank.solvers.completion.residuals import compute_residuals, weight_terms

# multiply(0, basis) is matrix @ basis, and multiply(1, basis) is matrix.T @ basis.
Multiply = Callable[[int, Array], Array]


def build_sparse_matrix(blocks: list[Blocks[Lines]], dtype: np.dtype) -> Multiply:
    """Products with a matrix given by rows and by columns. Repeats of a cell add up."""

    def multiply_basis(side: int, basis: Array) -> Array:
        return stack_tables(blocks[side].map(_multiply_block, pack_columns(basis, dtype=dtype)))[
            :, : basis.shape[1]
        ]

    return multiply_basis


def build_slope_matrix(entries: Entries, factors: Pair, delta: float) -> Multiply:
    """Products with the matrix of Huber's slopes at the residuals of `factors`."""
    blocks = [
        entries.blocks[s].apply(
            _compute_slopes, factors[s], factors[1 - s], delta, entries.hold_out
        )
        for s in (0, 1)
    ]
    return build_sparse_matrix(blocks, factors[0].dtype)


def find_top_singular_vectors(multiply: Multiply, start: Array, steps: int) -> tuple[Array, Pair]:
    """Singular values, from below, and left and right vectors; `start` guesses the right ones."""
    right = start
    for _ in range(steps):
        left = _compute_thin_svd(multiply(0, right))[1]
        values, right, turn = _compute_thin_svd(multiply(1, left))
    return values, (left @ turn, right)


def _compute_thin_svd(table: Array) -> tuple[Array, Array, Array]:
    """Return the SVD of a tall table. Vectors whose singular value is lost in rounding are zero."""
    squares, turn = np.linalg.eigh((table.T @ table).astype(np.float64))
    squares, turn = squares[::-1], turn[:, ::-1].astype(table.dtype)
    least = max(100 * float(np.finfo(table.dtype).eps) * squares[0], 1e-30)
    values = np.sqrt(np.where(squares > least, squares, 0))
    return values, table @ (turn / np.where(values > 0, values, np.inf)).astype(table.dtype), turn


def _compute_slopes(block: Lines, own: Array, other: Array, delta: float, hold_out: bool) -> Lines:
    slopes = compute_huber_slope(compute_residuals(block, own, other, hold_out), delta)
    return block._replace(values=weight_terms(block, slopes))


@kernel
def _multiply_block(block: Lines, basis: Array) -> Array:
    out = np.zeros((len(block.starts) // 2, basis.shape[1]), basis.dtype)
    for line in range(len(out)):
        start, count = get_span(block, line, False)
        stop = start + count
        combine_rows(
            out, line, block.values[start:stop], basis, block.others[start:stop], out.shape[1]
        )
    return out
