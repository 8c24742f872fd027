"""What the tasks share in the older periods, between the knots of the common process.

Left in the residuals, it would count as independent in each task. A feature that the tasks share
too would then look far too well known, and would bend to follow it. So each such period has one
effect λ ~ N(0, φ γ) on the innovations of all its rows. That is exact for a common process with the
spectrum of the tasks' own, and its precision is nearly diagonal, so the cost stays linear.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.blocks import Blocks
from steadyrank.core.linalg import clip_eigenvalues
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.factorization import (
    CommonPosterior,
    System,
    compute_schur_complement,
    solve_common,
    solve_labels,
    subtract_labels,
)
from steadyrank.solvers.multitask.data import TaskBlock

# γ takes this many steps of Fellner and Schall's rule, which need no pass over the rows.
_STEPS = 6
# The autocorrelation counts up to this lag.
_LAGS = 3
# The information about a column may be too large by this share.
_CG_TOL = 0.01


class Shocks(NamedTuple):
    """Given μ, the `periods` have the effects `regression` @ (−μ, 1). `variance` is γ."""

    periods: Array
    regression: Array
    variance: float

    def compute_penalty(self) -> Array:
        """Return the effects' part of the Schur complement."""
        return self.regression.T @ self.regression / self.variance

    def compute_serial_part(self, common: CommonPosterior, weights: Array) -> Array:
        """Return what the effects' autocorrelation adds to the covariance of μ, in the coordinates
        that `weights` give. They have some where the common process has another spectrum.
        """
        effects, influences = self.regression @ common.build_weights(), self.regression @ weights
        added = sum(
            effects[k:] @ effects[:-k] * influences[k:].T @ influences[:-k]
            for k in range(1, _LAGS + 1)
        )
        return clip_eigenvalues(
            (added + np.transpose(added)) / (self.variance * effects @ effects + 1e-300)
        )


def eliminate_shocks(
    data: Blocks[TaskBlock], systems: Blocks[System], periods: Array, precisions: Array
) -> tuple[Blocks[System], Shocks]:
    """Return the systems without the effects. `precisions` are those of μ's prior."""
    designs = data.apply(_build_block_design, systems, periods)
    schur, sums, sizes, row_count = systems.sum(_sum_equations, designs)
    variance = least = 1 / float(sizes.mean() + 1e-100)
    for _ in range(_STEPS):
        regression = regress_shocks(sums, sizes, variance)
        remaining = schur - sums.T @ regression
        common = solve_common(remaining, precisions)
        weights, spread = common.build_weights(), regression @ common.pad_root()
        dispersion = (weights @ remaining @ weights + precisions @ common.mean**2) / row_count
        dof = np.sum(sizes / (sizes + 1 / variance)) - np.sum(spread**2) / variance
        squares = np.sum((regression @ weights) ** 2) / max(dispersion, 1e-300)
        variance = float(np.clip(squares / max(dof, 1e-9), 1e-6 * least, 1e9 * least))
    # The tasks' own coefficients take a part of some directions, which the diagonal does not know.
    precondition = partial(regress_shocks, sizes=sizes, variance=variance)
    start = precondition(sums)
    regression = solve_labels(systems, designs, 1 / variance, sums, precondition, start, _CG_TOL)
    shocks = Shocks(periods, regression, variance)
    return systems.apply(subtract_labels, designs, shocks.regression), shocks


def regress_shocks(sums: Array, sizes: Array, variance: float) -> Array:
    return sums / (sizes + 1 / variance)[:, None]


def sum_by_period(system: System, times: Array, periods: Array) -> tuple[Array, Array]:
    """Return Zᵀ V⁻¹ A and the diagonal of Zᵀ Z, for the effects' columns Z."""
    return _sum_design(system, _build_design(system, times, periods))


def _build_block_design(block: TaskBlock, system: System, periods: Array) -> sparse.csr_array:
    assert block.times is not None
    return _build_design(system, block.times, periods)


def _build_design(system: System, times: Array, periods: Array) -> sparse.csr_array:
    """A row belongs to the nearest whole step, if that is one of the `periods`."""
    assert system.kalman is not None
    steps = round_times(times)
    indices = np.searchsorted(periods, steps).clip(0, len(periods) - 1)
    values = system.kalman.roots * system.kalman.scales * (periods[indices] == steps)
    return sparse.csr_array(
        (values, indices, np.arange(len(times) + 1)), (len(times), len(periods))
    )


def round_times(times: Array) -> Array:
    """The offset keeps a half step from depending on rounding errors."""
    return np.floor(times + 0.49)


def _sum_design(system: System, design: sparse.csr_array) -> tuple[Array, Array]:
    return design.T @ system.solved, np.bincount(design.indices, design.data**2, design.shape[1])


def _sum_equations(system: System, design: sparse.csr_array) -> tuple[Array, Array, Array, int]:
    return compute_schur_complement(system), *_sum_design(system, design), design.shape[0]
