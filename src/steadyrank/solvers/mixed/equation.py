"""One linear predictor of the model. There is one for each class if there are more than two."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import factorization, reml
from steadyrank.solvers.mixed.covariances.task_scales import compute_max_scales, update_scales
from steadyrank.solvers.mixed.factorization import (
    BlockFit,
    CommonPosterior,
    LabelPosterior,
    System,
    TaskScores,
)
from steadyrank.solvers.mixed.label_layout import LabelIndex, LabelLayout
from steadyrank.solvers.mixed.likelihood import (
    MAX_RESIDUAL,
    Expansion,
    expand_likelihood,
    limit_step,
)
from steadyrank.solvers.mixed.row_weights import LeftOut, RowWeights
from steadyrank.solvers.mixed.start import Marginal
from steadyrank.solvers.mixed.terms import Prior, take_group_columns
from steadyrank.solvers.mixed.time.jumps import find_jumps
from steadyrank.solvers.mixed.time.kalman import Dynamics
from steadyrank.solvers.mixed.time.process import compute_time_deltas
from steadyrank.solvers.mixed.time.shocks import Shocks, eliminate_shocks
from steadyrank.solvers.multitask.data import TaskBlock

# Below this weight a leverage would be lost in rounding, so the residual shrinks instead.
_MIN_WEIGHT, _MAX_LEVERAGE = 1e-8, 1 - 1e-5
# A row's left-out η is a linear extrapolation, which is trusted this far.
_MAX_OWN_SHIFT = 1.5
# Beyond this multiple of the noise variance, a jump would cost the filter its precision.
_MAX_JUMP = 1e8
# Large units grow more steadily. Under a Gaussian log link, the variance of a task's process falls
# with this power of its size, halfway between constant shares and sums of independent parts.
_VOLATILITY_POWER = 0.5


class Predictor(NamedTuple):
    """Each row's `eta` without the offset and its posterior `variance`, each task's τ, and with
    time the variance over φ of each row's jump and the factor on each task's process.
    """

    eta: Array
    variance: Array
    scales: Array
    jumps: Array
    volatility: Array

    @classmethod
    def create(cls, block: TaskBlock, eta: Array) -> Predictor:
        return cls(
            eta,
            np.zeros(len(eta)),
            np.ones((len(block.tasks), 2)),
            np.zeros(len(eta)),
            np.ones(len(block.tasks)),
        )


class WorkingRows(NamedTuple):
    """The least-squares problem at a predictor: `precision` includes every weight."""

    expansion: Expansion
    response: Array
    precision: Array


class Update(NamedTuple):
    """The next `predictor`. `changes` has each task's squared movement, in noise variances."""

    predictor: Predictor
    left_out: LeftOut
    changes: Array


class Solution(NamedTuple):
    """The posterior at fixed θ and weights."""

    systems: Blocks[System]
    schur: Array
    common: CommonPosterior
    labels: LabelPosterior | None
    scores: reml.Scores
    shocks: Shocks | None


def build_working_rows(block: TaskBlock, predictor: Predictor, weights: RowWeights) -> WorkingRows:
    return reweight_rows(expand_likelihood(block, predictor.eta, predictor.variance), weights)


def reweight_rows(expansion: Expansion, weights: RowWeights) -> WorkingRows:
    robust = np.maximum(weights.robust, _MIN_WEIGHT)
    response = expansion.eta + expansion.residual * np.sqrt(weights.robust / robust)
    return WorkingRows(expansion, response, expansion.precision * robust / weights.noise)


def compute_row_variance(working: Blocks[WorkingRows]) -> float:
    """Return a mean row's noise variance over φ, on the scale of η."""
    count, precision = working.sum(_sum_precision)
    return count / precision


def build_system(
    block: TaskBlock,
    working: WorkingRows,
    predictor: Predictor,
    prior: Prior,
    has_labels: bool = False,
    may_compress: bool = True,
) -> System:
    """Further groups need each row, and the primal form of the elimination."""
    columns = block.X, working.response, np.sqrt(working.precision)
    forms = not has_labels, may_compress and not has_labels
    return factorization.build_weighted_system(
        columns,
        block.starts,
        prior.task,
        predictor.scales,
        *forms,
        dynamics=build_dynamics(block, predictor, prior),
    )


def build_dynamics(block: TaskBlock, predictor: Predictor, prior: Prior) -> Dynamics | None:
    if block.times is None or prior.process is None:
        return None
    time_deltas = compute_time_deltas(block.times, block.starts)
    return Dynamics(time_deltas, predictor.jumps, prior.process, predictor.volatility)


def solve_equation(
    data: Blocks[TaskBlock],
    working: Blocks[WorkingRows],
    predictors: Blocks[Predictor],
    prior: Prior,
    labels: tuple[LabelLayout, Blocks[LabelIndex]] | None,
    start: Array | None,
    may_compress: bool = True,
    periods: Array | None = None,
) -> Solution:
    """`start` is an earlier regression of the labels. `periods` are those that have shocks."""
    systems = data.apply(build_system, working, predictors, prior, labels is not None, may_compress)
    posterior, arguments = None, []
    penalty: Array | float = 0.0
    shocks, precisions = None, 1 / prior.common.diagonal.expand_variances()
    if periods is not None and len(periods):
        systems, shocks = eliminate_shocks(data, systems, periods, precisions)
        penalty = shocks.compute_penalty()
    if labels is not None:
        layout, indices = labels
        designs = data.apply(
            _build_label_design, working, systems, indices, layout.columns, len(layout.clusters)
        )
        systems, posterior = factorization.eliminate_labels(
            systems, indices, designs, layout, prior, start
        )
        arguments = [posterior, indices, designs]
        penalty = penalty + factorization.compute_label_penalty(posterior)
    schur = systems.sum(factorization.compute_schur_complement) + penalty
    common = factorization.solve_common(schur, precisions)
    fits = systems.apply(factorization.fit_block, common, *arguments)
    tasks, squares, dof, row_count = fits.sum(_sum_scores)
    terms = reml.collect_scores(prior, common, tasks, posterior)
    if shocks is not None:
        squares += np.sum((shocks.regression @ common.build_weights()) ** 2) / shocks.variance
    if prior.process is not None:
        total = squares + reml.sum_term_squares(prior, terms, tasks)
        own, jump_squares = reml.collect_process_scores(fits, total, row_count)
        terms, squares = [*terms, own], squares + jump_squares
    scores = reml.Scores(terms, tasks, fits, squares, dof, row_count)
    return Solution(systems, schur, common, posterior, scores, shocks)


def update_predictor(
    block: TaskBlock,
    predictor: Predictor,
    weights: RowWeights,
    working: WorkingRows,
    fit: BlockFit,
    prior: Prior,
    marginal: Marginal,
    has_labels: bool,
) -> Update:
    """Move each row to the new fit, and predict it from the other rows."""
    expansion, precision, dispersion = working.expansion, working.precision, prior.dispersion
    residuals, leverage = fit.residuals / np.sqrt(precision), fit.leverages.clip(0, _MAX_LEVERAGE)
    eta, variance = working.response - residuals, dispersion * leverage / precision
    shift = working.response - residuals / (1 - leverage) - predictor.eta
    wider, own = variance / (1 - leverage), expansion.precision / (weights.noise * dispersion)
    size, secant = np.abs(expansion.residual - shift) * np.sqrt(own), 1.0
    relative: Array | float = 1.0
    if has_labels:
        # The log-odds fade faster than the posterior's: without a row of high leverage, η is a
        # guess.
        mean = (2 * block.y - 1) * block.add_offset(predictor.eta + shift) / (1 + wider / 4)
    elif block.log_link:
        mean = expansion.mean * np.where(shift > 0, 1 + shift, np.exp(shift.clip(-50, 0)))
        # The error of η reaches a response far above the mean along the secant of exp.
        excess = (block.y / mean - 1).clip(1e-6, MAX_RESIDUAL)
        secant = 1 + weights.plausible * (excess / np.log1p(excess) - 1)
        if block.families == (QUASI_POISSON,):
            # Use the noise at the left-out mean, which the row's own response has not raised.
            size *= np.exp((-shift).clip(0, _MAX_OWN_SHIFT) / 2)
        relative = (mean + marginal.least_count) / marginal.typical_count
    else:
        mean = expansion.mean + expansion.derivative * shift
    left_out = LeftOut(
        mean, wider, np.sqrt(relative * (1 + wider * own * secant**2)), size, leverage
    )
    if block.times is not None:
        left_out = left_out._replace(expected=size**2 < 1 + wider * own)
    changes = block.sum_by_task(precision * (eta - predictor.eta) ** 2) / dispersion
    # Each of several classes is taken at its mode, since the others are held at theirs.
    variance = predictor.variance if block.classes > 2 else (predictor.variance + variance) / 2
    max_scales = compute_max_scales(block.sizes, weights.free_levels)
    unanchored = block.sum_by_task(weights.inlier) < 0.5
    scales = update_scales(
        predictor.scales, fit.scale_scores, dispersion, max_scales, unanchored & weights.free_levels
    )
    moved = predictor._replace(
        eta=limit_step(block, predictor.eta, eta), variance=variance, scales=scales
    )
    if block.times is not None and block.families == (QUASI_POISSON,):
        sizes = np.log((expansion.mean + marginal.least_count) / marginal.typical_count)
        moved = moved._replace(
            volatility=np.exp(-_VOLATILITY_POWER * block.sum_by_task(sizes) / block.sizes)
        )
    return Update(moved, left_out, changes)


def predict_ahead(
    left_out: LeftOut, working: WorkingRows, system: System, fit: BlockFit, dispersion: float
) -> LeftOut:
    """Return `left_out` with each row's process predicted from the earlier rows alone."""
    assert system.kalman is not None
    assert fit.process is not None
    expansion, kalman = working.expansion, system.kalman
    kept = 1 - fit.process.leverages.clip(0, _MAX_LEVERAGE)
    shift = working.response - fit.process.residuals / (kept * kalman.scales * kalman.roots)
    shift -= expansion.eta
    variance = dispersion * (1 / (kept * kalman.scales**2) - 1) / working.precision
    return left_out._replace(mean=expansion.mean + expansion.derivative * shift, variance=variance)


def update_jumps(
    block: TaskBlock,
    update: Update,
    weights: RowWeights,
    working: WorkingRows,
    fit: BlockFit,
    prior: Prior,
    continuation: tuple[Dynamics, Array] | None = None,
) -> Update:
    """Return the `update` with the jumps that its fit shows.

    Tasks that go on from a forecast need their `continuation`: the dynamics and `Paths.pending`.
    """
    dynamics, pending = continuation or (build_dynamics(block, update.predictor, prior), None)
    if dynamics is None or fit.process is None:
        return update
    expansion = working.expansion
    eta = working.response - fit.residuals / np.sqrt(working.precision)
    deviations = expansion.eta + expansion.residual - eta + fit.process.path
    variances = 2 * weights.noise / expansion.precision
    variances += block.repeat_by_row(dynamics.factors) * dynamics.process.compute_added_variances(
        dynamics.time_deltas
    )
    variances *= block.repeat_by_row(np.exp(2 * weights.log_noise.clip(0)))
    deviations /= np.sqrt(prior.dispersion)
    jumps = find_jumps(
        block, dynamics.time_deltas, deviations, variances, weights.plausible, pending
    )
    jumps = np.minimum(jumps, _MAX_JUMP / expansion.precision)
    return update._replace(predictor=update.predictor._replace(jumps=jumps))


def _build_label_design(
    block: TaskBlock,
    working: WorkingRows,
    system: System,
    index: LabelIndex,
    columns: Array,
    size: int,
) -> sparse.csr_array:
    values = take_group_columns(block.X, columns) * np.sqrt(working.precision)[:, None]
    values = factorization.whiten_columns(system, values)
    starts = np.arange(len(values) + 1) * len(columns)
    return sparse.csr_array((values.ravel(), index.positions.ravel(), starts), (len(values), size))


def _sum_precision(working: WorkingRows) -> tuple[int, float]:
    return len(working.precision), float(working.precision.sum())


def _sum_scores(fit: BlockFit) -> tuple[TaskScores, float, float, int]:
    count = len(fit.residuals)
    return fit.scores, float(fit.residuals @ fit.residuals), count - fit.leverages.sum(), count
