"""Each task's factors τ on D, one for its intercept and one for its slopes.

τ has a hyperprior that is nearly normal around 1 and has a heavy tail. An outlier task is one with
a large τ, and does not inflate D.
"""

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.types import Array

# Student's degrees of freedom near τ = 1, and the tail index that they fall to far from it.
_CORE_DOF, _TAIL_DOF = 50.0, 8.0
# The hyperprior has a kink at 1, which holds τ there up to this many standard errors of its score.
_DEAD_ZONE = 4.0
# τ may grow by a factor e for this many rows. In a short task, outlier rows are the likelier cause.
_ROWS_PER_LOG_SCALE, _MAX_LOG_SCALE = 5.0, 25.0


def compute_max_scales(row_counts: Array, free_levels: Array) -> Array:
    """Return the bounds on τ. That of the intercept is lifted for tasks with `free_levels`."""
    logs = np.minimum(row_counts / _ROWS_PER_LOG_SCALE, _MAX_LOG_SCALE)
    return np.exp(np.column_stack([np.where(free_levels, _MAX_LOG_SCALE, logs), logs]))


@kernel
def update_scales(
    scales: Array, scores: Array, dispersion: float, max_scales: Array, unanchored: Array
) -> Array:
    """Return τ after one step. `scores[t, k]` holds the squares, dof and information of τ[t, k].

    Without its hyperprior, τ would go to the value at which the squares match their expectation.
    That value and 1 are averaged by their degrees of freedom.

    An `unanchored` task has no inlier. Outliers fall independently, so if its rows agree with each
    other it is far likelier that its level lies in the tail. The intercept's τ then starts there.
    """
    result = np.empty(scales.shape)
    for t in range(len(scales)):
        for k in range(2):
            scale, excess = scales[t, k], scores[t, k, 0] / dispersion - scores[t, k, 1]
            information, target = max(scores[t, k, 2], 0.0), scale
            for _ in range(3):
                distance = _CORE_DOF * (np.log(target) + 1 / target - 1) / _TAIL_DOF
                dof = _CORE_DOF / (1 + distance)
                pull = scale * (information + excess) - _DEAD_ZONE * np.sqrt(2 * information)
                target = (pull + dof) / (information + dof)
                if unanchored[t] and k == 0:
                    target = scale * (1 + excess / (information + 1e-100))
                target = min(max(target, 1.0, scale / 30), max_scales[t, k])
            result[t, k] = target
    return result
