"""One pass of the convex solver: a reweighted ridge regression for each line.

Since ‖B‖_* = min (‖U‖² + ‖V‖²)/2 over B = UVᵀ, the penalty on one side's factors is a ridge.
Huber's loss and the bounds' terms are replaced by quadratics that touch them from above, so a pass
never raises the objective.
"""

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.losses import compute_huber_weight
from steadyrank.core.types import Array
from steadyrank.solvers.completion.algebra import (
    combine_rows,
    compute_dot_product,
    compute_gram,
    compute_inverse_root,
)
from steadyrank.solvers.completion.entries import Lines, get_span


@kernel
def solve_ridge_lines(
    block: Lines,
    own: Array,
    other: Array,
    ridge: Array,
    delta: float,
    hold_out: bool,
    shifts: Lines,
    bounds: tuple[float, float, float],
) -> Array:
    """The block's new factors. `ridge` has one value for each coordinate, infinite if it is fixed.

    `shifts` are the cells under the `bounds`: low, high and rho.
    """
    lines, width, size = len(block.starts) // 2, own.shape[1], len(ridge)
    low, high, rho = bounds
    longest = 0
    for line in range(lines):
        count = get_span(block, line, False)[1] + get_span(shifts, block.first + line, False)[1]
        longest = max(longest, count)
    picks, weights, slopes = np.zeros(longest, np.int32), np.zeros(longest), np.zeros(longest)
    factors, sums, image = np.zeros((lines, width)), np.zeros((2, width)), np.zeros(width)
    normal, root = np.zeros((width, width)), np.zeros((width, width))
    coordinates = np.zeros(size, np.int32)
    for a in range(size):
        coordinates[a] = a

    for line in range(lines):
        i = block.first + line
        start, count = get_span(block, line, hold_out)
        for e in range(count):
            picks[e] = block.others[start + e]
            residual = block.values[start + e] - compute_dot_product(own, i, other, picks[e])
            weights[e] = compute_huber_weight(residual, delta)
            if len(block.weights):
                weights[e] *= block.weights[start + e]
            slopes[e] = weights[e] * residual
        start, held = get_span(shifts, i, False)
        for e in range(start, start + held):
            picks[count] = shifts.others[e]
            shifted = compute_dot_product(own, i, other, picks[count]) + shifts.values[e]
            weights[count] = rho
            slopes[count] = rho * (min(max(shifted, low), high) - shifted)
            count += 1
        compute_gram(normal, size, weights, other, picks[:count])
        combine_rows(sums, 0, slopes, other, picks[:count], sums.shape[1])
        for a in range(size):
            if ridge[a] < np.inf:
                normal[a, a] += ridge[a]
                sums[0, a] -= ridge[a] * own[i, a]
        compute_inverse_root(normal, root, size, ridge)
        for a in range(size):
            image[a] = compute_dot_product(root, a, sums, 0)
        combine_rows(sums, 1, image, root, coordinates, sums.shape[1])
        for a in range(size):
            factors[line, a] = own[i, a] + sums[1, a]
    return factors
