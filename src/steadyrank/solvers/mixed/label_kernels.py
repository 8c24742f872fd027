"""Kernels for the further groups' precision S = Zᵀ V⁻¹ Z + D⁻¹, restricted to its clusters.

Z has the `values` of each row at its positions in u. V⁻¹ = I − E Eᵀ is as in `elimination`.
"""

import numpy as np

from steadyrank.core.jit import formula, inner, kernel
from steadyrank.core.linalg import (
    SET,
    create_scratch,
    eliminate_columns,
    multiply_matrices,
    multiply_rows,
    round_to_vectors,
)
from steadyrank.core.scale import find_longest_run
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.label_layout import LabelIndex

# The `starts`, `matrix_starts` and `clusters` of a `LabelLayout`.
type Clusters = tuple[Array, Array, Array]


@inner
def _locate_pair(clusters: Clusters, a: int, b: int) -> int:
    """Return the index of entry (a, b) in the flat matrices, or −1 across clusters."""
    starts, matrix_starts, owners = clusters
    c = owners[a]
    index = matrix_starts[c] + (a - starts[c]) * (starts[c + 1] - starts[c]) + b - starts[c]
    return index if owners[b] == c else -1


@formula
def _sum_entries(index: LabelIndex, values: Array, rows: Array) -> Array:
    """Return Zᵀ `rows` within each task, with a row for each of its entries."""
    sums = np.zeros((len(index.entry_positions), rows.shape[1]))
    for i in range(len(rows)):
        for a in range(index.entries.shape[1]):
            entry, value = np.uint64(index.entries[i, a]), values[i, a]
            for k in range(np.uint64(rows.shape[1])):
                sums[entry, k] += value * rows[i, k]
    return sums


@kernel
def sum_precision(index: LabelIndex, clusters: Clusters, values: Array, basis: Array) -> Array:
    """Return the block's part of Zᵀ V⁻¹ Z."""
    precision, sums = np.zeros(clusters[1][-1]), _sum_entries(index, values, basis)
    for i in range(len(values)):
        for a in range(index.positions.shape[1]):
            for b in range(index.positions.shape[1]):
                at = _locate_pair(clusters, index.positions[i, a], index.positions[i, b])
                if at >= 0:
                    precision[at] += values[i, a] * values[i, b]
    for t in range(len(index.entry_starts) - 1):
        for a in range(index.entry_starts[t], index.entry_starts[t + 1]):
            for b in range(a, index.entry_starts[t + 1]):
                first, second = index.entry_positions[a], index.entry_positions[b]
                at = _locate_pair(clusters, first, second)
                if at < 0:
                    break
                precision[at] -= multiply_rows(sums, a, sums, b, sums.shape[1])
                precision[_locate_pair(clusters, second, first)] = precision[at]
    return precision


@kernel
def invert_clusters(
    clusters: Clusters, precision: Array, variances: Array, components: Array
) -> tuple[Array, Array, Array]:
    """Return C = S⁻¹, its diagonal, and the information about the log `variances`."""
    starts, matrix_starts, _ = clusters
    covariance, diagonal = np.empty(len(precision)), np.empty(len(components))
    information, largest = np.zeros((len(variances), len(variances))), find_longest_run(starts)
    work, root = (
        create_scratch(largest, 2 * round_to_vectors(largest)),
        create_scratch(largest, largest),
    )
    square = create_scratch(largest, largest)
    for c in range(len(starts) - 1):
        low, size, first = starts[c], starts[c + 1] - starts[c], matrix_starts[c]
        edge = round_to_vectors(size)
        for a in range(size):
            for b in range(edge):
                work[a, b], work[a, edge + b] = precision[first + a * size + b % size], a == b
            work[a, a] += 1 / variances[components[low + a]]
        eliminate_columns(work, size, edge + size)
        for a in range(size):
            for b in range(size):
                root[a, b] = work[a, edge + b]
        multiply_matrices(square, root.T, root, (size, size, size), SET)
        for a in range(size):
            diagonal[low + a], j = square[a, a], components[low + a]
            for b in range(size):
                covariance[first + a * size + b], k = square[a, b], components[low + b]
                scaled = square[a, b] / np.sqrt(variances[j] * variances[k])
                information[j, k] += ((a == b) - scaled) ** 2
    return covariance, diagonal, information


@kernel
def multiply_clusters(clusters: Clusters, covariance: Array, rows: Array) -> Array:
    """Return C `rows`."""
    starts, matrix_starts, _ = clusters
    result = np.zeros(rows.shape)
    for c in range(len(starts) - 1):
        at = matrix_starts[c]
        for a in range(starts[c], starts[c + 1]):
            for b in range(starts[c], starts[c + 1]):
                for k in range(rows.shape[1]):
                    result[a, k] += covariance[at] * rows[b, k]
                at += 1
    return result


@kernel
def propagate_covariance(
    index: LabelIndex,
    clusters: Clusters,
    covariance: Array,
    values: Array,
    rows: Array,
    starts: Array,
    basis_width: int,
) -> tuple[Array, Array]:
    """Return the diagonal of V⁻¹ Z C Zᵀ V⁻¹, and for each task Rᵀ Z C Zᵀ R.

    `rows` is [E, R], with `basis_width` columns of E.
    """
    width, sums = rows.shape[1], _sum_entries(index, values, rows)
    images, leverages = np.zeros(sums.shape), np.zeros(len(rows))
    rest, gram = width - basis_width, create_scratch(width, width)
    corrections = np.empty((len(starts) - 1, rest, rest))
    for t in range(len(starts) - 1):
        low, high = index.entry_starts[t], index.entry_starts[t + 1]
        for a in range(low, high):
            for b in range(a, high):
                at = _locate_pair(clusters, index.entry_positions[a], index.entry_positions[b])
                if at < 0:
                    break
                for k in range(width):
                    images[a, k] += covariance[at] * sums[b, k]
                for k in range(width if b > a else 0):
                    images[b, k] += covariance[at] * sums[a, k]
        multiply_matrices(gram, sums[low:].T, images[low:], (width, high - low, width), SET)
        for j in range(rest):
            for k in range(rest):
                corrections[t, j, k] = gram[basis_width + j, basis_width + k]
        for i in range(starts[t], starts[t + 1]):
            total = 0.0
            for j in range(basis_width):
                total += rows[i, j] * multiply_rows(gram, j, rows, i, basis_width)
            for a in range(index.positions.shape[1]):
                cross = multiply_rows(images, index.entries[i, a], rows, i, basis_width)
                total -= 2 * values[i, a] * cross
                for b in range(index.positions.shape[1]):
                    at = _locate_pair(clusters, index.positions[i, a], index.positions[i, b])
                    if at >= 0:
                        total += values[i, a] * values[i, b] * covariance[at]
            leverages[i] = total
    return leverages, corrections
