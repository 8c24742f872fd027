"""Whether responses of exactly 0 depend on the features.

Faults fall at random. Zeros whose rate follows a feature, such as days without sales, are part of
its effect, however far they lie from the other responses.
"""

import numpy as np
from scipy.special import stdtrit

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock

_SIGNIFICANCE = 1e-3


def are_zeros_explained(data: Blocks[TaskBlock], zero: float) -> bool:
    """Return the result of a score test for each column, with Bonferroni's correction.

    A faulty source may fill one task with zeros, so the test must also hold between tasks.
    """
    rows, tasks, zeros, totals = data.sum(_count_zeros, zero)
    rate = zeros / rows
    score, by_row, squares, cross, sizes = data.sum(_sum_scores, zero, rate, totals / rows)
    level = _SIGNIFICANCE / (2 * len(score))
    found = score**2 > stdtrit(zeros - 1, level) ** 2 * np.maximum(by_row, 1e-9)
    if tasks > 1:
        # Each task's score, less its share of the whole.
        slope = score / (sizes[0] + 1e-300)
        variance = (squares - 2 * slope * cross + slope**2 * sizes[1]) * tasks / (tasks - 1)
        found &= score**2 > stdtrit(tasks - 1, 0.005) ** 2 * variance
    return bool(found.any())


def _count_zeros(block: TaskBlock, zero: float) -> tuple[int, int, int, Array]:
    return len(block.y), len(block.tasks), int(np.sum(block.y == zero)), block.X.sum(axis=0)


def _sum_scores(block: TaskBlock, zero: float, rate: float, means: Array) -> tuple[Array, ...]:
    X, residuals = block.X - means, (block.y == zero) - rate
    scores, sizes = block.sum_by_task(X * residuals[:, None]), block.sum_by_task(X**2)
    by_row = np.maximum(residuals**2 @ X**2, rate * (1 - rate) * sizes.sum(axis=0))
    moments = np.array([sizes.sum(axis=0), np.sum(sizes**2, axis=0)])
    return (
        scores.sum(axis=0),
        by_row,
        np.sum(scores**2, axis=0),
        np.sum(scores * sizes, axis=0),
        moments,
    )
