"""A normal distribution whose precision matrix is block tridiagonal, by cyclic reduction.

Eliminating every second block leaves a matrix of the same form, so all steps are batched products,
and there are log₂ n of them.
"""

import numpy as np

from steadyrank.core.types import Array


def solve_tridiagonal(diagonal: Array, upper: Array, right: Array) -> tuple[Array, Array, Array]:
    """Return the means, each block's covariance, and its covariance with the next block.

    `upper[k]` couples the blocks k and k + 1, and its last is 0. `right` has the shape (n, p, 1).
    """
    count = len(diagonal)
    if not upper.any():
        inverse = np.linalg.inv(diagonal)
        return inverse @ right, inverse, upper
    if count % 2 == 0:  # so that each odd block has two neighbours
        fillers = np.eye(diagonal.shape[1])[None], 0 * upper[:1], 0 * right[:1]
        diagonal, upper, right = map(
            np.concatenate, zip((diagonal, upper, right), fillers, strict=True)
        )
    inverse, before, after = np.linalg.inv(diagonal[1::2]), upper[:-1:2], upper[1::2]
    # An odd block is inverse · right + on_before · its predecessor + on_after · its successor.
    on_before, on_after = -inverse @ before.mT, -inverse @ after
    even, links, moved = diagonal[::2].copy(), np.zeros_like(upper[::2]), right[::2].copy()
    even[:-1] += before @ on_before
    even[1:] += after.mT @ on_after
    links[:-1] = before @ on_after
    moved[:-1] += on_before.mT @ right[1::2]
    moved[1:] += on_after.mT @ right[1::2]
    means, variances, crosses = np.empty_like(right), np.empty_like(upper), np.zeros_like(upper)
    means[::2], variances[::2], far = solve_tridiagonal(even, links, moved)
    means[1::2] = inverse @ right[1::2] + on_before @ means[:-1:2] + on_after @ means[2::2]
    with_before = on_before @ variances[:-1:2] + on_after @ far[:-1].mT
    with_after = on_before @ far[:-1] + on_after @ variances[2::2]
    variances[1::2] = inverse + with_before @ on_before.mT + with_after @ on_after.mT
    crosses[:-1:2], crosses[1::2] = with_before.mT, with_after
    return means[:count], variances[:count], crosses[:count]
