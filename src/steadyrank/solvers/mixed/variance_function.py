"""How far the rows' weights follow their noise.

Weighting by precision is best if the mean is modelled rightly. If it is not, that neglects the
noisy rows, which make most of the error. So the weights follow a `power` of the noise model's
scale, from 0 to 1, and the left-out errors choose it. They are nearly linear in the power, so one
solve at 1 gives the best.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.equation import WorkingRows
from steadyrank.solvers.mixed.row_weights import LeftOut, Noise, RowWeights, compute_noise_variances
from steadyrank.solvers.multitask.data import TaskBlock

# Weights whose logarithm has a smaller variance cannot change the squared error by 1%.
_MIN_LOG_VARIANCE = 0.01


def _set_power(
    data: Blocks[TaskBlock],
    weights: Blocks[RowWeights],
    left_out: Blocks[LeftOut],
    noise: Noise,
    power: float,
) -> tuple[Noise, float]:
    """Return `noise` with this `power` and the `factor` that leaves φ as it is, and the variance of
    the change in the log weights.
    """
    trial = replace(noise, power=power, factor=1.0)
    before, after, count, total, squares = data.sum(_sum_squares, weights, left_out, trial)
    factor = (after + 1e-300) / (before + 1e-300)
    return replace(trial, factor=factor), squares / count - (total / count) ** 2


def choose_power(
    data: Blocks[TaskBlock],
    working: Blocks[WorkingRows],
    weights: Blocks[RowWeights],
    left_out: Blocks[LeftOut],
    noise: Noise,
    predict_left_out: Callable[[Blocks[RowWeights]], Blocks[LeftOut]],
) -> Noise:
    """Return `noise` with the best power. Its present one is 0."""
    trial, log_variance = _set_power(data, weights, left_out, noise, 1.0)
    if log_variance < _MIN_LOG_VARIANCE:
        return noise
    other = predict_left_out(data.apply(_reweight_rows, weights, left_out, trial))
    gain, curvature, *moments = data.sum(_compare_errors, working, left_out, other)
    share = gain / (curvature + 1e-300)
    # James and Stein's rule, with the sandwich variance of that ratio.
    variance = moments[0] - 2 * share * moments[1] + share**2 * moments[2]
    share *= gain**2 / (gain**2 + abs(variance) + 1e-300)
    return _set_power(data, weights, left_out, noise, min(share, 1.0))[0] if share > 0 else noise


def _sum_squares(block: TaskBlock, weights: RowWeights, left_out: LeftOut, noise: Noise) -> Array:
    variances = compute_noise_variances(block, weights.log_noise, left_out, noise)
    squares, logs = weights.robust * left_out.size**2 * (1 - left_out.leverage), np.log(variances)
    return np.array([squares.sum(), squares @ (1 / variances), len(logs), logs.sum(), logs @ logs])


def _reweight_rows(
    block: TaskBlock, weights: RowWeights, left_out: LeftOut, noise: Noise
) -> RowWeights:
    return weights._replace(
        noise=compute_noise_variances(block, weights.log_noise, left_out, noise)
    )


def _compare_errors(
    block: TaskBlock, working: WorkingRows, first: LeftOut, second: LeftOut
) -> Array:
    """Return the slope and the curvature of the left-out error, from `first` towards `second`."""
    weights = working.precision / working.expansion.derivative**2
    residuals, moves = (block.y - first.mean).clip(-1e60, 1e60), second.mean - first.mean
    a, b = weights * residuals * moves, weights * moves**2
    return np.array([a.sum(), b.sum(), a @ a, a @ b, b @ b])
