"""How far flipped labels that the fit cannot see may have drawn the effects towards 0.

With labels flipped at the rate r, P(y = 1) = r + (1 − 2r) expit(s η + a). Unless the fit is nearly
sure of many rows, r is hardly identified, and a higher r only raises s. So s is profiled over r on
the left-out log-odds η, up to the highest r that the likelihood allows.
"""

import numpy as np
from scipy.special import expit

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.row_weights import LeftOut
from steadyrank.solvers.multitask.data import TaskBlock

# Without evidence for more, at most this share of labels is flipped, and of the rarer class's.
_MAX_RATE, _MAX_MINORITY_SHARE = 0.05, 0.2
# The rates that are tried, as multiples of that limit.
_MULTIPLES = np.array([0, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.3, 1.6, 2, 2.5, 3])
# A one-sided 95% bound lies this far below the highest log-likelihood.
_MAX_DEFICIT = 1.35
_NODES, _NEWTON_STEPS = np.linspace(-12, 12, 121), 8


def compute_attenuation(data: Blocks[TaskBlock], left_out: Blocks[LeftOut], rate: float) -> float:
    """Return s at the highest plausible rate, over s at the `rate` that the fit allowed for."""
    counts, fractional = data.sum(_count_labels, left_out)
    if fractional:
        return 1.0
    used = counts.sum(axis=0) > 0
    (failures, events), nodes = counts[:, used], _NODES[used]
    limit = min(_MAX_RATE, _MAX_MINORITY_SHARE * counts.sum(axis=1).min() / counts.sum())
    rates, design = np.append(limit * _MULTIPLES, rate)[:, None], np.array([nodes, 0 * nodes + 1])
    # A weak prior holds s where η barely varies.
    coef = start = np.hstack([1 / (1 - 2 * rates), 0 * rates])
    for _ in range(_NEWTON_STEPS):
        inner = expit(coef @ design).clip(1e-12, 1 - 1e-12)
        mean, slope = rates + (1 - 2 * rates) * inner, (1 - 2 * rates) * inner * (1 - inner)
        gradient = (events / mean - failures / (1 - mean)) * slope @ design.T + 4 * (start - coef)
        weights = (events + failures) * slope**2 / (mean * (1 - mean))
        information = design * weights[:, None] @ design.T + 4 * np.eye(2)
        coef = coef + np.linalg.solve(information, gradient[..., None])[..., 0].clip(-0.5, 0.5)
    likelihood = (np.log(mean) @ events + np.log1p(-mean) @ failures)[:-1]
    allowed = likelihood >= likelihood.max() - _MAX_DEFICIT
    if (allowed & (_MULTIPLES <= 1)).any():
        allowed &= _MULTIPLES <= 1
    scales = coef[:, 0].clip(0.5)
    return float(max(scales[:-1][allowed].max() / scales[-1], 1.0))


def _count_labels(block: TaskBlock, left_out: LeftOut) -> tuple[Array, int]:
    """Return each label's weight at each of `_NODES`, and the number of responses that are none."""
    eta = ((2 * block.y - 1) * left_out.mean).clip(_NODES[0], _NODES[-1] - 1e-9)
    lower, shares = np.divmod((eta - _NODES[0]) / (_NODES[1] - _NODES[0]), 1)
    keys, size = (lower + len(_NODES) * (block.y > 0)).astype(np.int64), 2 * len(_NODES)
    counts = np.bincount(keys, block.weights * (1 - shares), size)
    counts += np.bincount(keys + 1, block.weights * shares, size)
    return counts.reshape(2, -1), int(np.count_nonzero(block.y % 1))
