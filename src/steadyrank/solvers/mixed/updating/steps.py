"""The loop of `irls` for the changes δ, without its steps in θ and in the noise model."""

from collections.abc import Iterator
from itertools import count
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import factorization
from steadyrank.solvers.mixed.equation import (
    Predictor,
    Update,
    WorkingRows,
    build_working_rows,
    update_jumps,
    update_predictor,
)
from steadyrank.solvers.mixed.factorization import BlockFit, CommonPosterior, System
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.multinomial import select_own_class, sweep_classes
from steadyrank.solvers.mixed.new_tasks import VARIANCE_STEPS
from steadyrank.solvers.mixed.row_weights import LeftOut, RowWeights, update_weights
from steadyrank.solvers.mixed.start import start_rows
from steadyrank.solvers.mixed.time.kalman import Dynamics
from steadyrank.solvers.mixed.updating.start import Problem, start_changes
from steadyrank.solvers.multitask.data import TaskBlock


class Solved(NamedTuple):
    """One equation's posterior. `schur` is what the new rows add to that of `common`,
    which is δμ.
    """

    systems: Blocks[System]
    schur: Array
    common: CommonPosterior
    fits: Blocks[BlockFit]
    predictors: Blocks[Predictor]


def run_steps(
    data: Blocks[TaskBlock],
    problems: list[Blocks[Problem]],
    models: list[MixedModel],
    roots: list[Array],
    earlier_counts: Array,
    robust: bool,
) -> Iterator[tuple[tuple[list[Solved], Blocks[RowWeights]], float]]:
    """Yield the posteriors and the weights. δμ has the covariance φ `roots[k]` `roots[k]`ᵀ."""
    started = data.apply(start_rows, models[0].marginal, robust)
    eta, weights = started.apply(itemgetter(0)), started.apply(itemgetter(1))
    pairs = list(zip(problems, models, strict=True))
    predictors = [x.apply(start_changes, eta, data, model) for x, model in pairs]
    before = [
        x.sum(_sum_earlier_schur, y, model) for (x, model), y in zip(pairs, predictors, strict=True)
    ]
    blocks = [x.apply(attrgetter("block")) for x in problems]
    order = np.argsort([-model.mean[0] for model in models]).tolist()
    for step in count():
        solved, updates, change = {}, {}, 0.0
        for k, view in sweep_classes(blocks, predictors.__getitem__, order):
            working = view.apply(build_working_rows, predictors[k], weights)
            systems = problems[k].apply(_build_system, working, predictors[k], models[k])
            schur = systems.sum(factorization.compute_schur_complement) - before[k]
            common = _solve_changes(schur, roots[k])
            fits = systems.apply(factorization.fit_block, common)
            arguments = predictors[k], weights, working, fits, models[k], robust
            updates[k] = view.apply(_update_block, problems[k], *arguments)
            predictors[k] = updates[k].apply(attrgetter("predictor"))
            solved[k] = Solved(systems, schur, common, fits, predictors[k])
            squares, tasks = updates[k].sum(_sum_changes)
            change = max(change, np.sqrt(squares / tasks))
        left_out = data.apply(select_own_class, *map(updates.__getitem__, sorted(updates)))
        settings = models[0], earlier_counts, robust, step < VARIANCE_STEPS
        weights = problems[0].apply(_update_weights, weights, left_out, *settings)
        yield ([solved[k] for k in sorted(solved)], weights), change if step else np.inf


def _build_dynamics(problem: Problem, predictor: Predictor, model: MixedModel) -> Dynamics | None:
    if (process := model.prior.process) is None or problem.time_deltas is None:
        return None
    return Dynamics(
        problem.time_deltas, predictor.jumps, process, predictor.volatility, problem.initial
    )


def _build_system(
    problem: Problem, working: WorkingRows, predictor: Predictor, model: MixedModel
) -> System:
    return factorization.build_weighted_system(
        (problem.design, working.response, np.sqrt(working.precision)),
        problem.block.starts,
        model.prior.task,
        predictor.scales,
        False,
        False,
        True,
        _build_dynamics(problem, predictor, model),
        (problem.earlier, problem.earlier_starts),
    )


def _sum_earlier_schur(problem: Problem, predictor: Predictor, model: MixedModel) -> Array:
    arguments = problem.earlier_starts, model.prior.task, predictor.scales
    system = factorization.build_system(problem.earlier, *arguments)
    return factorization.compute_schur_complement(system)


def _solve_changes(schur: Array, root: Array) -> CommonPosterior:
    """Solve in coordinates with a unit prior, so that the old covariance needs no inverse."""
    width = len(root)
    reduced = root.T @ np.column_stack([schur[:width, :width] @ root, schur[:width, width]])
    unit = factorization.solve_common(reduced, np.ones(width))
    return CommonPosterior(root @ unit.mean, root @ unit.root)


def _update_block(
    block: TaskBlock,
    problem: Problem,
    predictor: Predictor,
    weights: RowWeights,
    working: WorkingRows,
    fit: BlockFit,
    model: MixedModel,
    robust: bool,
) -> Update:
    """Known tasks keep their τ. Their coefficients already give the mean over their posterior, so
    each row is taken at its mode.
    """
    arguments = weights, working, fit, model.prior
    update = update_predictor(
        block, predictor, *arguments, model.marginal, model.noise.model is None
    )
    if robust and (dynamics := _build_dynamics(problem, predictor, model)) and problem.old.paths:
        pending = problem.old.paths.pending * problem.known[:, None]
        update = update_jumps(block, update, *arguments, (dynamics, pending))
    scales = np.where(problem.known[:, None], predictor.scales, update.predictor.scales)
    moved = update.predictor._replace(variance=predictor.variance, scales=scales)
    return update._replace(predictor=moved)


def _update_weights(
    problem: Problem,
    weights: RowWeights,
    left_out: LeftOut,
    model: MixedModel,
    earlier_counts: Array,
    robust: bool,
    with_variances: bool,
) -> RowWeights:
    logs = np.log(problem.old.dispersion / model.noise_variance) / 2
    earlier = earlier_counts[problem.block.tasks], logs * problem.known
    return update_weights(
        problem.block, weights, left_out, model.noise, robust, False, with_variances, earlier
    )


def _sum_changes(update: Update) -> tuple[float, int]:
    return float(update.changes.sum()), len(update.changes)
