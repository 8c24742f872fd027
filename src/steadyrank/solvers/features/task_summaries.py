"""Means and medians of each column within tasks."""

import numpy as np

from steadyrank.core.jit import kernel, require_floats
from steadyrank.core.scale import compute_run_medians, find_longest_run
from steadyrank.core.types import Array

# The median of fewer values could be an outlier.
_MIN_VALUES = 3


def compute_task_means(numbers: Array, tasks: Array) -> Array:
    """Return, for each cell, the mean of its column over the task's other rows, or NaN."""
    return _compute_task_means(require_floats(numbers), tasks.astype(np.int64, copy=False))


@kernel
def _compute_task_means(numbers: Array, tasks: Array) -> Array:
    """Sum from each column's first value, so that a large shift costs no precision."""
    shape = tasks.max() + 1, numbers.shape[1]
    totals, counts, origins = np.zeros(shape), np.zeros(shape), np.full(shape[1], np.nan)
    for i in range(len(tasks)):
        for j in range(shape[1]):
            if not np.isnan(numbers[i, j]):
                origins[j] = numbers[i, j] if np.isnan(origins[j]) else origins[j]
                totals[tasks[i], j] += numbers[i, j] - origins[j]
                counts[tasks[i], j] += 1
    means = np.empty(numbers.shape)
    for i in range(len(tasks)):
        for j in range(shape[1]):
            total, count = totals[tasks[i], j], counts[tasks[i], j]
            if not np.isnan(numbers[i, j]):
                total, count = total - (numbers[i, j] - origins[j]), count - 1
            means[i, j] = origins[j] + total / count if count else np.nan
    return means


def compute_task_medians(numbers: Array, tasks: Array) -> Array:
    """Return a row of medians for each task code, with NaN where a task has few values."""
    return _compute_task_medians(require_floats(numbers), tasks.astype(np.int64, copy=False))


@kernel
def _compute_task_medians(numbers: Array, tasks: Array) -> Array:
    """Group the rows by a counting sort, and transpose one task at a time, within the cache."""
    task_count, width = tasks.max() + 1, numbers.shape[1]
    starts, order = np.zeros(task_count + 2, np.int64), np.empty(len(tasks), np.int64)
    for i in range(len(tasks)):
        starts[tasks[i] + 2] += 1
    for t in range(task_count):
        starts[t + 2] += starts[t + 1]
    for i in range(len(tasks)):
        order[starts[tasks[i] + 1]] = i
        starts[tasks[i] + 1] += 1
    medians, ends = np.empty((task_count, width)), np.zeros(width + 1, np.int64)
    values = np.empty(width * find_longest_run(starts))
    weights = np.ones(len(values))
    for t in range(task_count):
        for j in range(width):
            end = ends[j]
            for k in range(starts[t], starts[t + 1]):
                values[end] = numbers[order[k], j]
                end += not np.isnan(values[end])
            ends[j + 1] = end
        found = compute_run_medians(values, weights, ends)
        for j in range(width):
            medians[t, j] = found[j] if ends[j + 1] - ends[j] >= _MIN_VALUES else np.nan
    return medians
