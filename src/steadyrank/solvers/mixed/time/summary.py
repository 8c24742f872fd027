"""From the posterior of a block's tasks to their `Paths`."""

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.factorization import System
from steadyrank.solvers.mixed.time.paths import Paths
from steadyrank.solvers.mixed.variances import TaskCovariances
from steadyrank.solvers.multitask.data import TaskBlock


def compute_last_states(system: System, coef: Array) -> Array:
    """Return each task's last state, given the coefficients of the system's columns."""
    assert system.whitened is not None
    states, width = system.whitened.states, coef.shape[1]
    return states[:, :, width] - np.vecdot(states[:, :, :width], coef[:, None])


def compute_state_covariances(
    system: System, covariances: TaskCovariances, centres: Array, shared: Array, columns: Array
) -> tuple[Array, Array]:
    """Return `Paths.covariances` over φ, and a root of the part that the tasks share through μ.

    The common process has the last state `shared` times the
    coefficients of these `columns`.
    """
    assert system.whitened is not None
    assert system.kalman is not None
    rows = -system.whitened.states[:, :, : centres.shape[1]]
    rows[:, 0] += centres
    rows[:, 1:, columns] += shared[1:]
    total, shared_errors = covariances.compute_own_covariances(rows)
    return system.kalman.covariances + total, shared_errors


def measure_history_errors(
    block: TaskBlock, paths: Paths, values: Array, timescales: Array
) -> Array:
    """Return the mean squared distance of each task's `values` from its coarse history."""
    assert block.times is not None
    coarse = paths.compute_values(
        block.repeat_by_row(np.arange(len(block.tasks))), block.times, timescales
    )
    return block.sum_by_task((values - coarse) ** 2) / block.sizes
