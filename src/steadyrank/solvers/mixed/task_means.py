"""Mundlak's terms: a feature's mean in each task, where that explains the tasks' levels.

Without one, a slope mixes the effect within tasks with the one between them, which anything that
differs by task may confound. With it, the slope is the effect within. Hausman's test chooses them,
as a score test at the present solution.
"""

import numpy as np
from scipy.special import fdtri, stdtrit

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.equation_state import Equation
from steadyrank.solvers.mixed.factorization import BlockFit, System
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.start import DataSummary
from steadyrank.solvers.multitask.data import TaskBlock

# The level of the test of each mean, with Bonferroni's correction, and of the joint test of all.
_SIGNIFICANCE = 0.07
# What confounds one feature likely confounds others. They join from half a standard error on.
_FURTHER_THRESHOLD = 0.25


def select_task_means(
    equation: Equation, summary: DataSummary, options: Options
) -> tuple[Array, Array]:
    """Return the design's columns whose means should join, and their variances over φ."""
    varies, width = summary.varies.copy(), len(options.common)
    varies[width - options.product_count : width] = False
    if not len(columns := np.flatnonzero(varies)):
        return columns, np.zeros(0)
    solution, dispersion = equation.solution, equation.prior.dispersion
    arguments = solution.systems, solution.scores.fits, columns
    scores, own, cross = equation.data.sum(_sum_scores, *arguments)
    explained = cross @ solution.common.pad_root()
    information = own - explained @ explained.T
    # The mean of a balanced feature is constant, and one may equal another feature.
    floor = 1e-6 * own.diagonal() + 1e-9 * abs(solution.schur[0, 0])
    dof, variances = max(summary.task_count - 2, 1), np.zeros(len(columns))
    statistics = []
    while (
        sizes := np.where(information.diagonal() > floor, information.diagonal(), np.inf)
    ).min() < np.inf:
        best = np.argmax(np.round(scores**2 / (dispersion * sizes), 6))
        if (statistic := scores[best] ** 2 / (dispersion * sizes[best])) <= _FURTHER_THRESHOLD:
            break
        statistics.append(statistic)
        variances[best], pivot = statistic / sizes[best], information[best] / sizes[best]
        scores = scores - pivot * scores[best]
        information = information - np.outer(pivot, information[best])
    count = len(columns)
    alone = max(statistics, default=0) > stdtrit(dof, _SIGNIFICANCE / (2 * count)) ** 2
    together = sum(statistics) > count * fdtri(count, dof, 1 - _SIGNIFICANCE)
    found = (variances > 0) & (alone or together)
    return columns[found], variances[found]


def _sum_scores(
    block: TaskBlock, system: System, fit: BlockFit, columns: Array
) -> tuple[Array, Array, Array]:
    """Return the means' scores, their information, and their cross products with the design."""
    means = (
        block.correlate_columns(block.weights)[:, columns]
        / block.sum_by_task(block.weights)[:, None]
    )
    totals = np.add.reduceat(system.Z[:, :1] * system.solved, system.starts[:-1])
    own = np.add.reduceat(system.Z[:, 0] * system.solved_Z[:, 0], system.starts[:-1])
    return fit.gradients[:, 0] @ means, means.T * own @ means, means.T @ totals
