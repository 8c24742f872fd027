"""Samples of rows and of tasks that depend on the data, and not on order, labels or blocks."""

import math
from operator import attrgetter

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.sampling import SAMPLE_SIZE
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock, join_blocks, sort_by_task

# A sample has at least this many tasks and informative rows. The error of θ then adds a few percent
# to a task's squared error, at most.
SAMPLE_TASKS, SAMPLE_TASKS_PER_COLUMN, SAMPLE_ROWS = 1500, 30, 30_000
# Multiples of the golden ratio fall evenly modulo 1, in no period that a table could share.
_GOLDEN_RATIO = 0.6180339887498949
# Content keys are magnified by this factor before the modulus. It is far above their spread, and
# far below the reciprocal of their rounding error.
_KEY_FACTOR = 997.0

type RowSample = Array | slice


def sample_rows(data: Blocks[TaskBlock]) -> Blocks[RowSample]:
    """Return the indices of about `SAMPLE_SIZE` rows in all."""
    return data.apply(_sample_block, SAMPLE_SIZE / data.sum(_count_rows))


def gather_columns(parts: list[tuple[Array, ...]]) -> list[Array]:
    """Return each block's columns joined."""
    if len(parts) == 1:
        return list(parts[0])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def sample_tasks(data: Blocks[TaskBlock], width: int) -> Blocks[TaskBlock] | None:
    """Return a sample of the tasks, or None if it would hold most of them."""
    count = max(SAMPLE_TASKS, SAMPLE_TASKS_PER_COLUMN * width)
    _, sizes = sort_by_task(data.map(attrgetter("tasks", "sizes")))
    count = max(count, int(SAMPLE_ROWS / np.minimum(sizes, width).mean()))
    if 1.5 * count >= len(sizes):
        return None
    _, keys = sort_by_task(data.map(_compute_task_keys))
    # A systematic sample in order of the keys. Tasks with equal keys and means are
    # interchangeable.
    _, means = sort_by_task(data.map(_compute_task_means))
    selected = np.lexsort((means, np.round(keys, 6)))[
        ((np.arange(count) + 0.5) * len(keys) / count).astype(np.int64)
    ]
    block_count = min(len(data), max(4, len(data) * count // len(sizes)))
    return select_tasks(data, selected, len(sizes), block_count)


def select_tasks(
    data: Blocks[TaskBlock], selected: Array, task_count: int, block_count: int
) -> Blocks[TaskBlock]:
    """Return the tasks with the `selected` numbers, in at most `block_count` blocks."""
    targets, block_count = np.full(task_count, -1), min(block_count, len(selected))
    targets[selected] = np.arange(len(selected)) % block_count
    return data.regroup(_split_block, block_count, targets, block_count).apply(join_blocks)


def _count_rows(block: TaskBlock) -> int:
    return len(block.y)


def _compute_row_keys(block: TaskBlock) -> Array:
    """Return a function of each row's standardised features that ignores their order and signs."""
    X = block.X
    return np.abs(X).sum(axis=1) + np.vecdot(X, X) / np.pi


def _compute_task_keys(block: TaskBlock) -> tuple[Array, Array]:
    """The responses enter by their shape alone, which is free of units and of their sign."""
    block, y = block.materialize_design(), block.y.clip(-1e100, 1e100)
    deviations = y - block.repeat_by_row(block.sum_by_task(y) / block.sizes)
    shapes = deviations / block.repeat_by_row(block.sum_by_task(np.abs(deviations)) + 1e-300)
    keys = block.sum_by_task((_compute_row_keys(block) + math.e) * (1 + np.abs(shapes) + shapes**2))
    keys += np.abs(block.correlate_columns(shapes)).sum(axis=1) / np.pi
    keys += np.abs(block.correlate_columns(np.ones(len(y)))).sum(axis=1) / math.e
    return block.tasks, _KEY_FACTOR * keys % 1


def _compute_task_means(block: TaskBlock) -> tuple[Array, Array]:
    return block.tasks, block.sum_by_task(block.y.clip(-1e100, 1e100)) / block.sizes


def _sample_block(block: TaskBlock, share: float) -> RowSample:
    """Take each task's rows in order of their keys, from an offset that its content gives."""
    if share >= 1:
        return slice(None)
    tasks = block.repeat_by_row(np.arange(len(block.tasks)))
    keys = np.round(block.X.sum(axis=1), 7), block.y, np.round(_compute_row_keys(block), 7), tasks
    order = np.lexsort(keys)
    ranks = np.arange(len(tasks)) - block.starts[tasks]
    return np.sort(order[(ranks * _GOLDEN_RATIO + _compute_task_keys(block)[1][tasks]) % 1 < share])


def _split_block(block: TaskBlock, targets: Array, block_count: int) -> list[TaskBlock]:
    block = block.materialize_design()
    return [block.take_tasks(np.flatnonzero(targets[block.tasks] == k)) for k in range(block_count)]


def sample_responses(block: TaskBlock, row_count: int) -> tuple[Array]:
    """Return the block's part of a sample of the responses of `row_count` rows."""
    return (block.y[_sample_block(block, SAMPLE_SIZE / row_count)],)
