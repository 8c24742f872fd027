"""Location and scale that outliers cannot move far."""

import numpy as np

from steadyrank.core.jit import formula, kernel, require_floats
from steadyrank.core.types import Array

MEDIAN_ABS_NORMAL = 0.6744897501960817


def compute_median(values: Array, weights: Array | None = None) -> float:
    """Return the median. Whole-number weights give the same result as repeating the values."""
    if weights is None:
        # One cut point, unlike np.median's three, lets NumPy use its vectorised selection.
        half = values.size // 2
        parted = np.partition(values, half, axis=None)
        return (float(parted[half]) + float(parted[: values.size - half].max())) / 2
    return compute_weighted_median(require_floats(values).ravel(), require_floats(weights).ravel())


def compute_robust_scale(residuals: Array, weights: Array | None = None) -> float:
    """Return the standard deviation of normal residuals, from their median size.

    Where more than half are exactly zero, as with counts or ratings, the median of the others
    stands in, scaled by their share. The result is 0 only when all are zero.
    """
    if weights is None and (typical := compute_median(np.abs(residuals))):
        return typical / MEDIAN_ABS_NORMAL
    weights = np.ones(residuals.size) if weights is None else require_floats(weights).ravel()
    return compute_weighted_scale(require_floats(residuals).ravel(), weights)


@kernel
def compute_weighted_median(values: Array, weights: Array) -> float:
    whole = np.array([0, len(values)])
    return (
        compute_run_medians(values, weights, whole)[0] / 2
        - compute_run_medians(-values, weights, whole)[0] / 2
    )


@kernel
def compute_weighted_scale(residuals: Array, weights: Array) -> float:
    """`compute_robust_scale`, for kernels too."""
    size = np.abs(residuals)
    typical = compute_weighted_median(size, weights)
    if typical == 0:
        moved = weights * (size > 0)
        if moved.sum() > 0:
            typical = compute_weighted_median(size, moved) * np.sqrt(moved.sum() / weights.sum())
    return typical / MEDIAN_ABS_NORMAL


@formula
def find_longest_run(starts: Array) -> int:
    longest = 0
    for t in range(len(starts) - 1):
        longest = max(longest, starts[t + 1] - starts[t])
    return longest


@kernel
def compute_run_medians(values: Array, weights: Array, starts: Array) -> Array:
    """Return the lower weighted median of each run `starts[t]:starts[t + 1]`, by quickselect.

    Its passes have no branches, which the processor could not predict.
    """
    result, longest = np.empty(len(starts) - 1), find_longest_run(starts)
    kept, masses = np.empty(longest), np.empty(longest)
    for t in range(len(result)):
        low, count, requested = np.uint64(starts[t]), np.uint64(starts[t + 1] - starts[t]), 0.0
        for i in range(count):
            kept[i], masses[i] = values[low + i], weights[low + i]
            requested += (0.5 - 1e-12) * masses[i]
        while count:
            # Scattered positions keep sorted and periodic data from being the worst case.
            a, b, c = kept[int(0.19 * count)], kept[int(0.53 * count)], kept[int(0.86 * count)]
            result[t] = pivot = max(min(a, b), min(max(a, b), c))
            below, through = 0.0, 0.0
            for i in range(count):
                below += masses[i] * (kept[i] < pivot)
                through += masses[i] * (not kept[i] > pivot)
            side = -1.0 if below >= requested else 1.0 if through < requested else 0.0
            requested, left = requested - through * (side > 0), np.uint64(0)
            for i in range(count if side else np.uint64(0)):
                value = kept[i]
                kept[left], masses[left] = value, masses[i]
                left += np.uint64(side * value > side * pivot)
            count = left
    return result
