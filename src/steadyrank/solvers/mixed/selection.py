"""Score tests for variances that start at 0, because they would be costly if they stayed near it.

A slope varies by label if the scores a = Σ x e of independent units that share a label are
correlated. The statistic Σ_l Σ_{i≠j} a_i a_j is divided by its own standard error, so that it
needs no model of the noise.
"""

import numpy as np
from scipy import sparse

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.equation import WorkingRows
from steadyrank.solvers.mixed.factorization import BlockFit
from steadyrank.solvers.multitask.data import TaskBlock

# A variance with this score gains 1 in log-likelihood, which is Akaike's penalty for it.
_MIN_SCORE = np.sqrt(2)


def select_task_slopes(
    data: Blocks[TaskBlock], working: Blocks[WorkingRows], fits: Blocks[BlockFit], columns: Array
) -> bool:
    """Return whether the slopes of these `columns` vary by task, as one set."""
    covariance, variance = data.sum(_sum_task_pairs, working, fits, columns)
    return bool(covariance > _MIN_SCORE * np.sqrt(variance))


def select_group_slopes(
    data: Blocks[TaskBlock],
    working: Blocks[WorkingRows],
    fits: Blocks[BlockFit],
    group: int,
    label_count: int,
    columns: Array,
) -> Array:
    """Return those of `columns` whose slopes vary by the labels of a further group."""
    weights, totals, task_counts = data.sum(
        _sum_label_features, working, group, label_count, columns
    )
    means = totals / (weights[:, None] + 1e-300)
    # The units are tasks, whose own slopes correlate their rows. A label inside one has only rows.
    arguments = group, columns, means, task_counts > 1
    first, second, fourth, spread = data.sum(_sum_label_scores, working, fits, *arguments)
    covariance, variance = (first**2 - second).sum(axis=0), 2 * (second**2 - fourth).sum(axis=0)
    varies = spread.sum(axis=0) > 1e-12 * weights.sum()
    return columns[varies & (covariance > _MIN_SCORE * np.sqrt(np.abs(variance)))]


def _sum_by_code(codes: Array, count: int, values: Array) -> Array:
    members = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return sparse.csc_array(members, shape=(count, len(codes))) @ values


def _sum_task_pairs(block: TaskBlock, working: WorkingRows, fit: BlockFit, columns: Array) -> Array:
    X, precision = block.X[:, columns], working.precision[:, None]
    X -= block.repeat_by_row(block.sum_by_task(precision * X) / block.sum_by_task(precision))
    scores = X * np.sqrt(precision) * fit.residuals[:, None]
    first, second, fourth = (block.sum_by_task(x) for x in (scores, scores**2, (scores**2) ** 2))
    return np.array([np.sum(first**2 - second), 2 * np.abs(second**2 - fourth).sum()])


def _sum_label_features(
    block: TaskBlock, working: WorkingRows, group: int, label_count: int, columns: Array
) -> tuple[Array, Array, Array]:
    assert block.groups is not None
    codes, precision = block.groups[:, group], working.precision
    cells = np.unique(block.repeat_by_row(block.tasks) * label_count + codes)
    return (
        np.bincount(codes, precision, label_count),
        _sum_by_code(codes, label_count, block.X[:, columns] * precision[:, None]),
        np.bincount(cells % label_count, minlength=label_count),
    )


def _sum_label_scores(
    block: TaskBlock,
    working: WorkingRows,
    fit: BlockFit,
    group: int,
    columns: Array,
    means: Array,
    spans_tasks: Array,
) -> Array:
    """Return each label's sums of a, a² and a⁴ over its units, and of the squared features."""
    assert block.groups is not None
    codes, count = block.groups[:, group], len(means)
    X = (block.X[:, columns] - means[codes]) * np.sqrt(working.precision)[:, None]
    units = np.where(spans_tasks[codes], block.repeat_by_row(block.tasks), np.arange(len(codes)))
    keys, members = np.unique(units * count + codes, return_inverse=True)
    scores = _sum_by_code(members, len(keys), X * fit.residuals[:, None])
    sums = [_sum_by_code(keys % count, count, x) for x in (scores, scores**2, (scores**2) ** 2)]
    return np.array([*sums, _sum_by_code(codes, count, X**2)])
