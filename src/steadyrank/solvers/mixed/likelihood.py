"""Each row's likelihood, expanded to a weighted least-squares term around its linear predictor η.

Under a binomial or Poisson link the mean and its derivative are averaged over the posterior of η,
since the mode alone shrinks the variances of the terms too much.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.families import BINOMIAL, Link
from steadyrank.core.jit import kernel
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.quadratic import advance_predictor

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(9)
_MASSES /= _MASSES.sum()
# Beyond this variance of η, the nodes lie further apart than the logistic curve is wide.
_MAX_LOGISTIC_VARIANCE = 16.0
# Beyond this variance of η, a mean under the log link says more of the prior than of the data.
MAX_LOG_VARIANCE = 6.0
# The curvature of a binomial or Poisson loss changes by a factor of 20 over this distance in η.
_MAX_STEP = 3.0
# Residuals are clipped here, so that their squares stay finite.
MAX_RESIDUAL = 1e60


class Expansion(NamedTuple):
    """Near `eta`, a row has this `mean` and its `derivative`. In units of η it has the `residual`,
    with the variance φ / `precision`.
    """

    eta: Array
    mean: Array
    derivative: Array
    residual: Array
    precision: Array


def compute_moments(block: TaskBlock, eta: Array, variance: Array | float) -> tuple[Array, Array]:
    """Return the mean response and its derivative, for an η without the block's offset."""
    if not block.usual:
        mean = block.call_family("mean", eta)
        step = block.call_family("compute_slope", eta, mean) - block.call_family(
            "compute_slope", eta, mean + 1
        )
        return mean, np.where(
            mark_link_rows(block), step / 2, block.call_family("compute_curvature", eta)
        )
    eta = block.add_offset(eta)
    if block.quadratic:
        return eta, np.ones(len(eta))
    if block.families == (BINOMIAL,):
        rule = (_NODES, _MASSES) if np.any(variance) else (np.zeros(1), np.ones(1))
        deviations = np.sqrt(np.minimum(variance, _MAX_LOGISTIC_VARIANCE) + np.zeros(len(eta)))
        return _integrate_logistic(eta, deviations, *rule)
    mean = np.exp(np.minimum(eta + np.minimum(variance, MAX_LOG_VARIANCE) / 2, 300))
    return mean, mean


def expand_likelihood(block: TaskBlock, eta: Array, variance: Array) -> Expansion:
    mean, derivative = compute_moments(block, eta, variance)
    residual = (block.y - mean).clip(-MAX_RESIDUAL, MAX_RESIDUAL)
    if block.quadratic:
        return Expansion(eta, mean, derivative, residual, block.weights)
    if block.usual:
        # A badly misfitted label would otherwise put the quadratic's minimum far away.
        floor = 0.02 * np.abs(residual) if block.families == (BINOMIAL,) else 1e-10 * block.y
        curvature = derivative = np.maximum(derivative, floor + 1e-100)
    else:
        derivative = np.copysign(np.maximum(np.abs(derivative), 1e-5), derivative)
        curvature = np.where(mark_link_rows(block), derivative**2, derivative)
    return Expansion(eta, mean, derivative, residual / derivative, block.weights * curvature)


def limit_step(block: TaskBlock, eta: Array, target: Array) -> Array:
    """Return η moved towards `target`, as far as the expansion is accurate.

    Where the curvature rises along the step, Newton's method overshoots. There η moves only until
    the mean has changed as much as the expansion predicted.
    """
    if not block.usual or block.quadratic:
        return advance_predictor(block, eta, target)
    step = target - eta
    growth = 1.0 if block.log_link else -np.tanh(block.add_offset(eta) / 2)
    rate = np.maximum(growth * np.sign(step), 1e-9)
    return eta + np.copysign(np.minimum(np.log1p(rate * np.abs(step)) / rate, _MAX_STEP), step)


def mark_link_rows(block: TaskBlock) -> Array:
    """Return whether each row's family is a `Link`, whose noise is normal."""
    return block.repeat_by_row(np.array([isinstance(x, Link) for x in block.families])[block.kinds])


@kernel
def _integrate_logistic(
    eta: Array, deviations: Array, nodes: Array, masses: Array
) -> tuple[Array, Array]:
    """Integrate by Gauss–Hermite quadrature."""
    mean, derivative = np.zeros(len(eta)), np.zeros(len(eta))
    for i in range(len(eta)):
        for k in range(len(nodes)):
            probability = 1 / (1 + np.exp(min(-eta[i] - deviations[i] * nodes[k], 700.0)))
            mean[i] += masses[k] * probability
            derivative[i] += masses[k] * probability * (1 - probability)
    return mean, derivative
