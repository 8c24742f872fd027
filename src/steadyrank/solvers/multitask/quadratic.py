"""The quadratic model of each task's loss, which is all that the solvers need of its rows."""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock

_LEAST_CURVATURE = 1e-12
_LARGEST_CURVATURE_RATIO = 20.0


class Working(NamedTuple):
    """Near η, a row's loss is `curvature` · (xᵀβ − `response`)²/2 plus a constant."""

    curvature: Array
    response: Array


def linearize_loss(block: TaskBlock, eta: Array) -> Working:
    """Return the quadratic model of each row's loss at `eta`."""
    if block.quadratic:
        return Working(np.full(len(eta), 2.0), block.y - block.add_offset(0 * eta))
    curvature, slope = (
        block.call_family("compute_curvature", eta),
        block.call_family("compute_slope", eta, block.y),
    )
    curvature = np.maximum(curvature, _LEAST_CURVATURE)
    return Working(curvature, eta - slope / curvature)


def advance_predictor(block: TaskBlock, eta: Array, target: Array) -> Array:
    """Move each row's η towards `target`, as far as the curvature there stays comparable.

    This is what keeps Newton's method from overshooting under an exponential link.
    """
    if block.quadratic:
        return target
    here, step = block.call_family("compute_curvature", eta) + _LEAST_CURVATURE, target - eta
    for _ in range(60):
        ratio = (block.call_family("compute_curvature", eta + step) + _LEAST_CURVATURE) / here
        far = ~((ratio < _LARGEST_CURVATURE_RATIO) & (ratio > 1 / _LARGEST_CURVATURE_RATIO))
        if not far.any():
            break
        step[far] *= 0.5
    return eta + step


@kernel
def compute_gram(X: Array, weights: Array, response: Array) -> Array:
    """ZᵀZ for Z = √weights · [X, response]."""
    rows, width = X.shape
    scaled = np.empty((rows, width + 1))
    for i in range(rows):
        root = np.sqrt(weights[i])
        for j in range(width):
            scaled[i, j] = root * X[i, j]
        scaled[i, width] = root * response[i]
    return np.dot(scaled.T, scaled)


@kernel
def compute_task_grams(X: Array, starts: Array, weights: Array, response: Array) -> Array:
    """`compute_gram` for each task."""
    size = X.shape[1] + 1
    result = np.empty((len(starts) - 1, size, size))
    for t in range(len(result)):
        rows = slice(starts[t], starts[t + 1])
        product = compute_gram(X[rows], weights[rows], response[rows])
        for j in range(size):
            for k in range(size):
                result[t, j, k] = product[j, k]
    return result
