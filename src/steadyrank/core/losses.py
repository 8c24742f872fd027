"""Huber's and Tukey's losses. Each takes a scalar or an array, in NumPy or inside a kernel."""

from typing import Any

import numpy as np

from steadyrank.core.jit import formula

# Thresholds, in standard deviations, that keep 95% efficiency under normal noise.
HUBER_THRESHOLD = 1.345
TUKEY_THRESHOLD = 4.685


@formula
def compute_huber_slope(residual: Any, delta: Any) -> Any:
    """Return the derivative of Huber's loss: the residual clipped to ±δ."""
    return np.minimum(np.maximum(residual, -delta), delta)


@formula
def compute_huber_loss(residual: Any, delta: Any) -> Any:
    """r²/2 if |r| ≤ δ, else δ|r| − δ²/2."""
    slope = compute_huber_slope(residual, delta)
    return slope * (residual - 0.5 * slope)


@formula
def compute_huber_weight(residual: Any, delta: Any) -> Any:
    """Return the slope divided by the residual: the weight in reweighted least squares."""
    return 1.0 / np.maximum(np.abs(residual) / delta, 1.0)


@formula
def compute_tukey_loss(residual: Any, cutoff: Any) -> Any:
    """c²/6 · (1 − (1 − (r/c)²)³) if |r| ≤ c, else c²/6."""
    inside = 1.0 - compute_huber_slope(residual / cutoff, 1.0) ** 2
    return cutoff * cutoff / 6.0 * (1.0 - inside * inside * inside)


@formula
def compute_tukey_weight(residual: Any, cutoff: Any) -> Any:
    """Return the slope of Tukey's loss divided by the residual; 0 beyond the cutoff."""
    return (1.0 - compute_huber_slope(residual / cutoff, 1.0) ** 2) ** 2
