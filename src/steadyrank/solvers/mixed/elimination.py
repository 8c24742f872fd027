"""Kernels that eliminate each task's coefficients from a weighted least-squares problem.

A task has the rows A = √w [X, y], of which Z are the columns of its term. With Σ_t = Λ Λᵀ for
Λ = [√(τ D), W] and Z̃ = Z Λ, its rows have the covariance V = I + Z̃ Z̃ᵀ. The smaller of two Gram
matrices is factored as L Lᵀ, which gives a basis E:

    more rows than columns of Λ      L Lᵀ = I + Z̃ᵀ Z̃,    E = Z̃ L⁻ᵀ,    V⁻¹ = I − E Eᵀ
    otherwise (the dual form)        L Lᵀ = V,           E = L⁻ᵀ,      V⁻¹ = E Eᵀ

Matrices with a row for each observation are padded to whole SIMD vectors.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.linalg import (
    SET,
    UPPER,
    copy_row,
    create_scratch,
    eliminate_columns,
    multiply_matrices,
    multiply_rows,
    round_to_vectors,
)
from steadyrank.core.scale import find_longest_run
from steadyrank.core.types import Array


class TaskFactors(NamedTuple):
    """Task t has `ranks[t]` columns of the `basis` E. `leverages` is the diagonal of I − V⁻¹.

    `gains` has as many rows G for each task, or none unless requested. Given the other terms, its
    coefficients are Gᵀ Eᵀ times its residuals, with the covariance Gᵀ G, or Σ_t − Gᵀ G if `dual`.
    """

    basis: Array
    ranks: Array
    dual: Array
    leverages: Array
    gains: Array


def pad_columns(matrix: Array) -> Array:
    padded = create_scratch(*matrix.shape)
    padded[:, : matrix.shape[1]] = matrix
    return padded


@kernel
def build_weighted_rows(X: Array, response: Array, roots: Array) -> Array:
    """Return A for the `roots` of the weights."""
    count, width = X.shape
    rows = create_scratch(count, width + 1)
    for i in range(np.uint64(count)):
        for j in range(np.uint64(width)):
            rows[i, j] = roots[i] * X[i, j]
        rows[i, width] = roots[i] * response[i]
    return rows


@kernel
def take_columns(rows: Array, columns: Array) -> Array:
    result = create_scratch(len(rows), len(columns))
    for i in range(np.uint64(len(rows))):
        for j in range(np.uint64(len(columns))):
            result[i, j] = rows[i, np.uint64(columns[j])]
    return result


@kernel
def factor_tasks(
    Z: Array, starts: Array, variances: Array, loadings: Array, allow_dual: bool, with_gains: bool
) -> TaskFactors:
    """`variances[t]` is the diagonal of τ_t D."""
    width, rank = loadings.shape
    size, longest = width + rank, find_longest_run(starts)
    largest = min(size, longest) if allow_dual else size
    ranks, dual, total = np.empty(len(variances), np.int64), np.empty(len(variances), np.bool_), 0
    for t in range(len(ranks)):
        dual[t] = allow_dual and starts[t + 1] - starts[t] < size
        ranks[t] = starts[t + 1] - starts[t] if dual[t] else size
        total += ranks[t]
    basis, leverages = create_scratch(len(Z), largest), np.zeros(len(Z))
    gains, first_gain = create_scratch(total * with_gains, width), 0
    scaled, transposed, roots = (
        create_scratch(longest, size),
        create_scratch(size, largest),
        np.empty(width),
    )
    work, inverse = (
        create_scratch(largest, 2 * round_to_vectors(largest)),
        create_scratch(largest, largest),
    )
    W, shared, whitened = (
        create_scratch(width, rank),
        create_scratch(len(Z), rank),
        create_scratch(largest, size),
    )
    for j in range(width):
        copy_row(W, j, 0, loadings, j, 0, rank)
    multiply_matrices(shared, Z, W, (len(Z), width, rank), SET)
    scaled_transposed, inverse_transposed = scaled.T, inverse.T
    for t in range(len(ranks) if size else 0):
        low, count, order = np.uint64(starts[t]), starts[t + 1] - starts[t], ranks[t]
        for j in range(width):
            roots[j] = np.sqrt(variances[t, j])
        for i in range(np.uint64(count)):
            for j in range(np.uint64(width)):
                scaled[i, j] = Z[low + i, j] * roots[j]
            copy_row(scaled, i, width, shared, low + i, 0, rank)
        if dual[t]:
            for i in range(np.uint64(count)):
                for j in range(np.uint64(size)):
                    transposed[j, i] = scaled[i, j]
            multiply_matrices(work, scaled, transposed, (count, size, count), UPPER)
        else:
            multiply_matrices(work, scaled_transposed, scaled, (size, count, size), UPPER)
        edge = np.uint64(round_to_vectors(order))
        for i in range(np.uint64(order)):
            work[i, i] += 1
            for j in range(edge):
                work[i, edge + j] = i == j
        eliminate_columns(work, order, np.int64(edge) + order)
        for i in range(np.uint64(order)):
            for j in range(np.uint64(order)):
                inverse[j, i] = work[i, edge + j]
        if dual[t]:
            for i in range(np.uint64(count)):
                copy_row(basis, low + i, 0, inverse, i, 0, order)
        else:
            multiply_matrices(basis[low:], scaled, inverse, (count, size, size), SET)
        for i in range(starts[t], starts[t + 1]):
            norm = multiply_rows(basis, i, basis, i, order)
            leverages[i] = 1 - norm if dual[t] else norm
        if with_gains:
            if dual[t]:
                multiply_matrices(whitened, inverse_transposed, scaled, (count, count, size), SET)
            for i in range(order):
                for j in range(0 if dual[t] else size):
                    whitened[i, j] = inverse[j, i]
                for j in range(width):
                    gains[first_gain + i, j] = whitened[i, j] * roots[j]
                    for a in range(rank):
                        gains[first_gain + i, j] += whitened[i, width + a] * W[j, a]
            first_gain += order
    return TaskFactors(basis, ranks, dual, leverages, gains)


@kernel
def solve_tasks(factors: TaskFactors, starts: Array, rows: Array) -> Array:
    """Return V⁻¹ `rows`."""
    width, result = rows.shape[1], np.empty(rows.shape)
    coordinates = create_scratch(factors.basis.shape[1], width)
    for t in range(len(starts) - 1):
        low, count, order = starts[t], starts[t + 1] - starts[t], factors.ranks[t]
        basis, own, out = factors.basis[low:], rows[low:], result[low:]
        multiply_matrices(coordinates, basis.T, own, (order, count, width), SET)
        multiply_matrices(out, basis, coordinates, (count, order, width), SET)
        for i in range(np.uint64(0 if factors.dual[t] else count)):
            for j in range(np.uint64(width)):
                out[i, j] = own[i, j] - out[i, j]
    return result


@kernel
def compress_tasks(factors: TaskFactors, starts: Array, rows: Array) -> Array:
    """Return Eᵀ `rows` for each task, in the layout of `TaskFactors.gains`."""
    result, first = np.empty((len(factors.gains), rows.shape[1])), 0
    for t in range(len(starts) - 1):
        low, order = starts[t], factors.ranks[t]
        shape = order, starts[t + 1] - low, rows.shape[1]
        multiply_matrices(result[first:], factors.basis[low:].T, rows[low:], shape, SET)
        first += order
    return result


@kernel
def project_runs(left: Array, starts: Array, right: Array) -> Array:
    """Return `left` `left`ᵀ `right` for each run of rows, in the cheaper order of products."""
    depth, width, result = left.shape[1], right.shape[1], np.empty(right.shape)
    longest = min(find_longest_run(starts), depth)
    inner, transposed = create_scratch(depth, width), create_scratch(depth, longest)
    gram = create_scratch(longest, longest)
    for t in range(len(starts) - 1):
        low, count = starts[t], starts[t + 1] - starts[t]
        own = left[low:]
        if count * (depth + width) < depth * width:
            for i in range(np.uint64(count)):
                for j in range(np.uint64(depth)):
                    transposed[j, i] = own[i, j]
            multiply_matrices(gram, own, transposed, (count, depth, count), SET)
            multiply_matrices(result[low:], gram, right[low:], (count, count, width), SET)
        else:
            multiply_matrices(inner, own.T, right[low:], (depth, count, width), SET)
            multiply_matrices(result[low:], own, inner, (count, depth, width), SET)
    return result


@kernel
def sum_task_scores(
    Z: Array,
    solved: Array,
    explained: Array,
    residuals: Array,
    starts: Array,
    variances: Array,
    corrections: Array,
    first_slope: int,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Return each task's a_t = Zᵀ `residuals` and the diagonal of P_t, the sums of P_t and of the
    information about log D, the dof of D if μ were known, and the scores of τ. P_t is Zᵀ (`solved`
    − `explained`), less any `corrections[t]`.
    """
    count, width = variances.shape
    gradients, diagonals = np.zeros((count, width)), np.empty((count, width))
    own, precision = create_scratch(width, width), np.zeros((width, width))
    information, scale_scores = np.zeros((width, width)), np.zeros((count, 2, 3))
    known_dof, projected = np.zeros(width), create_scratch(find_longest_run(starts), width)
    for t in range(count):
        low, high = starts[t], starts[t + 1]
        for i in range(np.uint64(low), np.uint64(high)):
            for j in range(np.uint64(width)):
                gradients[t, j] += Z[i, j] * residuals[i]
                known_dof[j] += variances[t, j] * Z[i, j] * solved[i, j]
                projected[i - np.uint64(low), j] = solved[i, j] - explained[i, j]
        multiply_matrices(own, Z[low:].T, projected, (width, high - low, width), UPPER)
        for j in range(np.uint64(width)):
            for k in range(j, np.uint64(width if len(corrections) else 0)):
                own[j, k] -= corrections[t, j, k]
            own[j, j] = diagonals[t, j] = max(own[j, j], 0.0)
            variance, total = variances[t, j], 0.0
            for k in range(j, np.uint64(width)):
                entry = own[j, k] ** 2 * variance * variances[t, k]
                precision[j, k] += own[j, k]
                information[j, k] += entry
                total += entry
            kind, dof = int(j >= first_slope), variance * own[j, j]
            scale_scores[t, kind, 0] += variance * gradients[t, j] ** 2
            scale_scores[t, kind, 1] += dof
            scale_scores[t, kind, 2] += 2 * total - dof**2 if kind else dof**2
    for j in range(width):
        for k in range(j):
            precision[j, k], information[j, k] = precision[k, j], information[k, j]
    return gradients, diagonals, precision, information, known_dof, scale_scores
