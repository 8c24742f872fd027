"""Linear algebra for kernels, on matrices so small that a call to BLAS or LAPACK costs more.

`multiply_matrices` and `eliminate_columns` work on the corner of a `create_scratch` matrix, a whole
vector at a time.
"""

from typing import Any

import numpy as np

from steadyrank.core.jit import formula, inner, kernel
from steadyrank.core.simd import (
    DOUBLE_WIDTH,
    add_product,
    load_vector,
    make_zero_vector,
    store_vector,
    sum_vector,
)
from steadyrank.core.types import Array

# A row is dependent if elimination leaves less than this share of its diagonal.
_DEPENDENT = 1e-14
# The modes of `multiply_matrices`, which may be joined by |.
SET, ADD, UPPER = np.arange(3)


@inner
def factor_cholesky(matrix: Array) -> None:
    """Overwrite the lower triangle with its Cholesky factor.

    A dependent row gets an infinite pivot, so that `solve_cholesky` leaves its unknown at zero.
    """
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = rest / matrix[j, j]
            else:
                matrix[i, i] = np.sqrt(rest) if rest > _DEPENDENT * matrix[i, i] else np.inf


@inner
def solve_cholesky(lower: Array, vector: Array) -> None:
    """Overwrite `vector` with (L Lᵀ)⁻¹ `vector`."""
    for i in range(len(lower)):
        rest = vector[i]
        for k in range(i):
            rest -= lower[i, k] * vector[k]
        vector[i] = rest / lower[i, i]
    for i in range(len(lower) - 1, -1, -1):
        value = vector[i] / lower[i, i]
        vector[i] = value
        for k in range(i):
            vector[k] -= lower[i, k] * value


@formula
def round_to_vectors(columns: int) -> int:
    return -(-columns // DOUBLE_WIDTH) * DOUBLE_WIDTH


@formula
def create_scratch(rows: int, columns: int) -> Array:
    """Zeros, with spare columns up to a whole number of vectors."""
    return np.zeros((rows, round_to_vectors(columns)))


@inner
def copy_row(out: Array, i: Any, j: Any, matrix: Array, row: Any, column: Any, count: int) -> None:
    """out[i, j:][:count] = matrix[row, column:][:count]."""
    for k in range(count if count < DOUBLE_WIDTH else 0):
        out[np.uint64(i), np.uint64(np.int64(j) + k)] = matrix[
            np.uint64(row), np.uint64(np.int64(column) + k)
        ]
    for k in range(0, count if count >= DOUBLE_WIDTH else 0, DOUBLE_WIDTH):
        start = min(k, count - DOUBLE_WIDTH)  # the last vector overlaps the one before
        store_vector(
            out, i, np.int64(j) + start, load_vector(matrix, row, np.int64(column) + start)
        )


@formula
def copy_padded(matrix: Array) -> Array:
    """Return a copy that is padded as by `create_scratch`."""
    copy = create_scratch(len(matrix), matrix.shape[1])
    for i in range(len(matrix)):
        copy_row(copy, i, 0, matrix, i, 0, matrix.shape[1])
    return copy


@inner
def multiply_rows(left: Array, i: int, right: Array, row: int, count: int) -> float:
    """left[i, :count] · right[row, :count]."""
    products, whole = make_zero_vector(left), count - count % DOUBLE_WIDTH
    for k in range(0, whole, DOUBLE_WIDTH):
        products = add_product(products, load_vector(left, i, k), load_vector(right, row, k))
    result = sum_vector(products)
    for j in range(np.uint64(whole), np.uint64(count)):
        result += left[np.uint64(i), j] * right[np.uint64(row), j]
    return result


@inner
def multiply_matrices(
    out: Array, left: Array, right: Array, shape: tuple[int, int, int], mode: Any
) -> None:
    """out[:m, :n] = left[:m, :k] @ right[:k, :n] for the `shape` (m, k, n), or += to `ADD`.

    `left` may be any matrix. The columns after n, up to a whole vector, are overwritten too.
    For a symmetric result, `UPPER` skips the squares of one vector's width below the diagonal.
    """
    rows, depth, columns = shape
    for c in range(0, columns, DOUBLE_WIDTH):
        for i in range(0, min(rows, c + DOUBLE_WIDTH) if mode & UPPER else rows, 4):
            # Past the last row, that row is done again.
            i0, i1 = np.uint64(i), np.uint64(min(i + 1, rows - 1))
            i2, i3 = np.uint64(min(i + 2, rows - 1)), np.uint64(min(i + 3, rows - 1))
            s0, s1, s2, s3 = (
                make_zero_vector(out),
                make_zero_vector(out),
                make_zero_vector(out),
                make_zero_vector(out),
            )
            if mode & ADD:
                s0, s1 = load_vector(out, i0, c), load_vector(out, i1, c)
                s2, s3 = load_vector(out, i2, c), load_vector(out, i3, c)
            for k in range(np.uint64(depth)):
                row = load_vector(right, k, c)
                s0, s1 = add_product(s0, left[i0, k], row), add_product(s1, left[i1, k], row)
                s2, s3 = add_product(s2, left[i2, k], row), add_product(s3, left[i3, k], row)
            store_vector(out, i0, c, s0)
            store_vector(out, i1, c, s1)
            store_vector(out, i2, c, s2)
            store_vector(out, i3, c, s3)


@inner
def eliminate_columns(work: Array, size: int, columns: int) -> float:
    """Multiply work[:size, :columns] by L⁻¹, where L Lᵀ is its first square. Returns log det L Lᵀ.

    A dependent row becomes 0, and adds far more to the result than any other.
    """
    logs, product = 0.0, 1.0
    for i in range(np.uint64(size)):
        diagonal, scale = work[i, i], 0.0
        first = np.int64(i) - np.int64(i) % DOUBLE_WIDTH
        for c in range(first, columns, DOUBLE_WIDTH):
            taken = make_zero_vector(work)
            for k in range(i):
                taken = add_product(taken, work[k, i], load_vector(work, k, c))
            rest = add_product(load_vector(work, i, c), -1.0, taken)
            if c == first:
                store_vector(work, i, c, rest)
                pivot = work[i, i] if work[i, i] > _DEPENDENT * diagonal else np.inf
                scale, product = 1 / np.sqrt(pivot), product * min(pivot, 1e200)
            store_vector(work, i, c, add_product(make_zero_vector(work), scale, rest))
        if not 1e-100 < product < 1e100:
            logs, product = logs + np.log(product), 1.0
    return logs + np.log(product)


@kernel
def invert_precision(precision: Array, ridge: Array) -> tuple[Array, float]:
    """The inverse and the log determinant of `precision` + diag(`ridge`), whatever the units of
    each coefficient. `precision` may have further rows and columns, which are ignored.
    """
    size = len(ridge)
    edge, inverse = round_to_vectors(size), np.empty((size, size))
    work, root, square = (
        create_scratch(size, 2 * edge),
        create_scratch(size, size),
        create_scratch(size, size),
    )
    for j in range(size):
        copy_row(work, j, 0, precision, j, 0, size)
        work[j, j], work[j, edge + j] = (precision[j, j] + ridge[j]) * (1 + 1e-12), 1.0
    log_determinant = eliminate_columns(work, size, edge + size)
    for j in range(size):
        copy_row(root, j, 0, work, j, edge, size)
    multiply_matrices(square, root.T, root, (size, size, size), SET)
    for j in range(size):
        copy_row(inverse, j, 0, square, j, 0, size)
    return inverse, log_determinant


def compute_root(matrices: Array) -> Array:
    """Return R for which R Rᵀ is the nearest positive semidefinite matrix to each symmetric one."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(values.clip(0))[..., None, :]


def clip_eigenvalues(matrices: Array) -> Array:
    root = compute_root(matrices)
    return root @ root.mT
