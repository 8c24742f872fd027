"""Huber's loss along a line.

Only slopes are used: huge outliers would cancel the digits of its values.
"""

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.losses import compute_huber_slope
from steadyrank.core.types import Array


@kernel
def _compute_derivatives(
    residuals: Array, change: Array, weights: Array, delta: float, step: float
) -> tuple[float, float]:
    slope = curvature = 0.0
    for i in range(len(residuals)):
        moved = residuals[i] - step * change[i]
        slope -= weights[i] * change[i] * compute_huber_slope(moved, delta)
        curvature += weights[i] * change[i] * change[i] * (abs(moved) <= delta)
    return slope, curvature


@kernel
def _minimize_on_line(
    residuals: Array,
    change: Array,
    weights: Array,
    delta: float,
    linear: float,
    low: float,
    high: float,
) -> float:
    """Return the t in [low, high] that minimises Σ w huber(r − t·change) + t·linear, by Newton."""
    step = min(max(0.0, low), high)
    # Bisection alone would narrow the widest bracket, 1e50, to rounding in 220 steps.
    for _ in range(300):
        slope, curvature = _compute_derivatives(residuals, change, weights, delta, step)
        slope += linear
        if slope == 0:
            break
        if slope > 0:
            high = step
        else:
            low = step
        target = step - slope / curvature
        if abs(target - step) <= 1e-14 * (abs(step) + min(delta, high - low)):
            break
        if not low < target < high:
            target = 0.5 * (low + high)
        if target == step:
            break
        step = target
    return step


def find_step_length(
    residuals: Array, change: Array, weights: Array, delta: float, penalty_change: float
) -> float:
    """1 if the whole step surely descends, since it keeps zeros exact; else the best length."""
    # The slope rises, so its values at the ends of the two halves bound the change from above.
    half, whole = (
        _compute_derivatives(residuals, change, weights, delta, t)[0] for t in (0.5, 1.0)
    )
    if 0.5 * (half + whole) + penalty_change <= 0:
        return 1.0
    return _minimize_on_line(residuals, change, weights, delta, penalty_change, 0.0, 1.0)


def find_huber_location(residuals: Array, weights: Array, delta: float) -> float:
    """Return the constant that minimises the loss: the exact intercept."""
    ones = np.ones(len(residuals))
    low, high = float(residuals.min()), float(residuals.max())
    return _minimize_on_line(residuals, ones, weights, delta, 0.0, low, high)
