"""What each candidate block would gain in the objective.

One elimination of the tasks gives the Schur complement of every candidate, on a sample of the rows.
Blocks then join greedily, at their best variance, while they gain more than their penalty. A gain
is divided by the excess of the noise where the block has its leverage, so that a few extreme
responses do not bend a curve.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import formula, kernel
from steadyrank.core.linalg import factor_cholesky, solve_cholesky
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import factorization
from steadyrank.solvers.mixed.curves.basis import Basis
from steadyrank.solvers.mixed.equation import Predictor, WorkingRows, build_dynamics
from steadyrank.solvers.mixed.equation_state import Equation
from steadyrank.solvers.mixed.sampling import RowSample
from steadyrank.solvers.mixed.terms import Prior
from steadyrank.solvers.mixed.time.process import compute_time_deltas
from steadyrank.solvers.mixed.time.shocks import Shocks, regress_shocks, sum_by_period
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts


class Statistics(NamedTuple):
    """Sums over a sample, for the design's columns, the response, and the candidates' columns.

    `noise` is Σ x̃² e² and its expectation over φ. `tasks` is Σ a², Σ P, Σ P² and Σ a⁴ over tasks.
    The last two are those of `sum_by_period`.
    """

    schur: Array
    noise: Array
    tasks: Array
    shock_sums: Array | float = 0.0
    shock_sizes: Array | float = 0.0


def sum_statistics(
    block: TaskBlock,
    sample: RowSample,
    working: WorkingRows,
    predictor: Predictor,
    mean: Array,
    prior: Prior,
    offered: Basis,
    label_effects: Array | float,
    shocks: Shocks | None,
) -> Statistics:
    """The further groups count as known."""
    starts, tasks = block.starts, np.ones(len(block.tasks), bool)
    if not isinstance(sample, slice):
        sizes = np.diff(np.searchsorted(sample, starts))
        starts, tasks = compute_starts(sizes[sizes > 0]), sizes > 0
    X, roots = block.X[sample], np.sqrt(working.precision[sample])
    linear, width = np.ascontiguousarray(X[:, : offered.linear_width]), X.shape[1]
    size = width + 1 + len(offered.scales)
    if not len(X):
        return Statistics(np.zeros((size, size)), np.zeros((2, size)), np.zeros((4, size)))
    design = offered.multiply_factors(linear, linear, width + 1)
    design[:, :width], design[:, width] = X, (working.response - label_effects)[sample]
    if (dynamics := build_dynamics(block, predictor, prior)) and block.times is not None:
        jumps = np.diff(np.cumsum(dynamics.jumps)[sample], prepend=0.0).clip(0)
        jumps[starts[:-1]] = 0
        dynamics = dynamics._replace(
            time_deltas=compute_time_deltas(block.times[sample], starts),
            jumps=jumps,
            factors=dynamics.factors[tasks],
        )
    inputs = (design, np.zeros(len(X)), roots), starts, prior.task, predictor.scales[tasks]
    system = factorization.build_weighted_system(*inputs, True, False, dynamics=dynamics)
    schur = factorization.compute_schur_complement(system)[:size, :size]
    residuals = system.solved[:, : width + 1] @ np.append(-mean, 1)
    noise, moments = _sum_moments(
        system.rows, system.solved, residuals, 1 - system.factors.leverages, starts
    )
    statistics = Statistics(schur, noise[:, :size], moments[:, :size])
    if shocks is None or block.times is None:
        return statistics
    sums, sizes = sum_by_period(system, block.times[sample], shocks.periods)
    return statistics._replace(shock_sums=sums[:, :size], shock_sizes=sizes)


@kernel
def _sum_moments(
    rows: Array, solved: Array, residuals: Array, kept: Array, starts: Array
) -> tuple[Array, Array]:
    width = rows.shape[1]
    noise, tasks, own = np.zeros((2, width)), np.zeros((4, width)), np.empty((2, width))
    for t in range(len(starts) - 1):
        own[:] = 0
        for i in range(np.uint64(starts[t]), np.uint64(starts[t + 1])):
            residual, share = residuals[i], kept[i]
            for j in range(np.uint64(width)):
                value = solved[i, j]
                noise[0, j] += (value * residual) ** 2
                noise[1, j] += value * value * share
                own[0, j] += rows[i, j] * residual
                own[1, j] += rows[i, j] * value
        for j in range(np.uint64(width)):
            square = own[0, j] ** 2
            tasks[0, j] += square
            tasks[1, j] += own[1, j]
            tasks[2, j] += own[1, j] ** 2
            tasks[3, j] += square * square
    return noise, tasks


def select_blocks(
    equation: Equation, sums: Statistics, starts: Array, penalties: Array, first_penalty: float
) -> Array:
    """Return each candidate's variance over φ, which is 0 unless it joins."""
    prior, schur, width = equation.prior, sums.schur, equation.prior.width
    if not len(penalties):
        return penalties
    if (shocks := equation.solution.shocks) is not None:
        totals, sizes = np.asarray(sums.shock_sums), np.asarray(sums.shock_sizes)
        schur = schur - totals.T @ regress_shocks(totals, sizes, shocks.variance)
    root = factorization.solve_common(schur, 1 / prior.common.diagonal.expand_variances()).root
    explained = schur[width:, :width] @ root
    remaining = schur[width:, width:] - explained @ explained.T
    # What is left of a column that the design already spans is rounding error.
    remaining.flat[:: len(remaining) + 1] += 1e-8 * np.abs(schur.diagonal()[width:])
    excess = sums.noise[0, width + 1 :] / (prior.dispersion * sums.noise[1, width + 1 :] + 1e-300)
    sizes = remaining.diagonal()[1:].clip(1e-300)
    excess = np.add.reduceat(sizes * excess, starts[:-1]) / np.add.reduceat(sizes, starts[:-1])
    limits = equation.limits
    floor = min(max(limits.min_dispersion / prior.dispersion, 1e-3), 1.0)
    return _add_greedily(
        remaining,
        starts + 1,
        penalties,
        first_penalty,
        np.maximum(excess, 1),
        prior.dispersion,
        floor,
        limits.max_variance,
    )


@formula
def _maximize_gain(matrix: Array, low: int, high: int, dispersion: float) -> tuple[float, float]:
    """Return the gain in log-likelihood from one block, and its variance. Row 0 is the response."""
    size, excess, information = high - low, 0.0, 1e-300
    for j in range(low, high):
        excess += matrix[0, j] ** 2 / dispersion - matrix[j, j]
        for k in range(low, high):
            information += matrix[j, k] ** 2
    best, best_variance, work, vector = 0.0, 0.0, np.empty((size, size)), np.empty(size)
    # The moment estimate is too low where the signal is in the block's weak directions.
    variance = max(excess, np.sqrt(information)) / information
    for _ in range(8 if size > 1 else 1):
        for j in range(size):
            vector[j] = matrix[0, low + j]
            for k in range(j + 1):
                work[j, k] = variance * matrix[low + j, low + k] + (j == k)
        factor_cholesky(work)
        solve_cholesky(work, vector)
        gain = 0.0
        for j in range(size):
            gain += variance * vector[j] * matrix[0, low + j] / (2 * dispersion) - np.log(
                work[j, j]
            )
        if gain > best:
            best, best_variance = gain, variance
        elif gain < best - 2:
            break
        variance *= 4
    return best, best_variance


@kernel
def _add_greedily(
    matrix: Array,
    starts: Array,
    penalties: Array,
    first_penalty: float,
    excesses: Array,
    dispersion: float,
    min_share: float,
    max_variance: float,
) -> Array:
    """Overwrite `matrix` as blocks join. φ falls with the squares that remain, to `min_share`."""
    variances, total, pivot = np.zeros(len(penalties)), matrix[0, 0], np.empty(len(matrix))
    bounds = np.full(len(penalties), np.inf)
    while True:
        best, best_gain, best_variance = -1, 0.0 if variances.any() else first_penalty, 0.0
        current = dispersion * min(max(matrix[0, 0] / total, min_share), 1.0)
        for c in range(len(penalties)):
            # A block that is far from paying is not looked at again.
            if variances[c] == 0 and bounds[c] > -0.7 * penalties[c]:
                gain, variance = _maximize_gain(matrix, starts[c], starts[c + 1], current)
                bounds[c] = gain / excesses[c] - penalties[c]
                if bounds[c] > best_gain:
                    best, best_gain, best_variance = c, bounds[c], variance
        if best < 0:
            return variances
        variances[best] = min(best_variance, max_variance)
        for j in range(starts[best], starts[best + 1]):
            scale = 1 / np.sqrt(max(matrix[j, j], 0.0) + 1 / variances[best])
            for a in range(len(matrix)):
                pivot[a] = matrix[j, a] * scale
            for a in range(np.uint64(len(matrix))):
                for b in range(np.uint64(len(matrix))):
                    matrix[a, b] -= pivot[a] * pivot[b]
