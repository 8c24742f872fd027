"""Fitting the tasks of one block under a model that stays as it is.

The steps are those of `irls`, without the ones in θ, μ and the noise model. The tasks are then
independent. Each stops for itself, so the blocks make no difference.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.blocks import LocalBlocks
from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.linalg import compute_root
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import factorization, posterior
from steadyrank.solvers.mixed.covariances.task_scales import compute_max_scales
from steadyrank.solvers.mixed.equation import (
    Predictor,
    WorkingRows,
    build_dynamics,
    build_working_rows,
    update_jumps,
    update_predictor,
)
from steadyrank.solvers.mixed.factorization import BlockFit, CommonPosterior
from steadyrank.solvers.mixed.irls import CHANGE
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.multinomial import select_own_class, sweep_classes
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.posterior import TaskFits
from steadyrank.solvers.mixed.row_weights import RowWeights, predict_movements, update_weights
from steadyrank.solvers.mixed.start import start_rows
from steadyrank.solvers.multitask.data import TaskBlock, take_runs

# The fields of `Predictor` and `RowWeights` that have an entry for each task, and not for each row.
_TASK_FIELDS = ("scales", "volatility", "log_noise", "free_levels")
# The noise variances follow the fit for this many steps.
VARIANCE_STEPS = 5


class NewTasks(NamedTuple):
    """The `fits` and the Schur complement of each equation, and the rows' weights."""

    fits: list[TaskFits]
    schur: list[Array]
    weights: RowWeights
    convergence: Convergence


def fit_new_tasks(
    block: TaskBlock,
    models: list[MixedModel],
    options: Options,
) -> NewTasks:
    block, robust, tol = (
        models[0].prepare_block(block.materialize_design()),
        options.robust,
        options.tol,
    )
    blocks = [add_known_offsets(block, model) for model in models]
    eta, weights = start_rows(blocks[0], models[0].marginal, robust)
    predictors = [start_predictor(block, eta, model) for model in models]
    steps = _run_steps(blocks, predictors, weights, models, robust, tol)
    (predictors, weights), convergence = run_iterations(steps, CHANGE, tol, options.max_iter)
    fits, schur = [], []
    for k, view in sorted(_sweep_equations(blocks, predictors, models), key=itemgetter(0)):
        predictor, model = predictors[k], models[k]
        working = build_working_rows(view, predictor, weights)
        common = CommonPosterior(model.mean, compute_root(model.covariance))
        arguments = view, working, predictor, weights, model, options, common, common
        own, complement = posterior.summarize_tasks(*arguments)
        fits.append(posterior.finish_variances(view, working, own, model))
        schur.append(complement)
    return NewTasks(fits, schur, weights, convergence)


def add_known_offsets(block: TaskBlock, model: MixedModel) -> TaskBlock:
    """Return the block with the further groups and the common process in its offset."""
    known = model.predict_known_terms(block)
    return block if isinstance(known, float) else replace(block, offset=block.add_offset(known))


def start_predictor(block: TaskBlock, eta: Array, model: MixedModel) -> Predictor:
    """From a small τ, an outlier task would look like noise and stay there. So τ starts where a
    task's slopes may be as large as the population's.
    """
    term, first = model.prior.task, int(block.intercept)
    size = np.sum(model.mean[first:] ** 2) / model.prior.dispersion + np.sum(term.loadings**2)
    free = 1 + size / (term.diagonal.expand_variances()[first:].sum() or np.inf)
    predictor = Predictor.create(block, block.X @ model.mean if block.classes else eta)
    predictor.scales[:, 1] = np.minimum(
        compute_max_scales(block.sizes, block.sizes < 0)[:, 1], free
    )
    return predictor


def _sweep_equations(
    blocks: list[TaskBlock], predictors: list[Predictor], models: list[MixedModel]
) -> Iterator[tuple[int, TaskBlock]]:
    data: list[Any] = [LocalBlocks([block]) for block in blocks]
    order = np.argsort([-model.mean[0] for model in models]).tolist()
    for k, view in sweep_classes(data, lambda k: LocalBlocks([predictors[k]]), order):
        yield k, view.gather()[0]


def _run_steps(
    blocks: list[TaskBlock],
    predictors: list[Predictor],
    weights: RowWeights,
    models: list[MixedModel],
    robust: bool,
    tol: float,
) -> Iterator[tuple[tuple[list[Predictor], RowWeights], float]]:
    """Yield the state of all tasks, and step only those that still move."""
    all_predictors = [Predictor(*map(np.array, each)) for each in predictors]
    all_weights, noise = RowWeights(*map(np.array, weights)), models[0].noise
    tasks, rows = np.arange(len(blocks[0].tasks)), np.arange(len(blocks[0].y))
    for step in count():
        block, updates, changes = blocks[0], {}, np.zeros(len(tasks))
        for k, view in _sweep_equations(blocks, predictors, models):
            model = models[k]
            working = build_working_rows(view, predictors[k], weights)
            fit = _fit_deviations(view, working, predictors[k], model)
            arguments, kind = (
                (weights, working, fit, model.prior),
                (model.marginal, noise.model is None),
            )
            update = update_predictor(view, predictors[k], *arguments, *kind)
            updates[k] = update = update_jumps(view, update, *arguments) if robust else update
            moves = np.log(update.predictor.scales / predictors[k].scales)
            changes += np.vecdot(moves**2, fit.scale_scores[:, :, 2]) + update.changes * (
                not block.quadratic or block.times is not None
            )
            predictors[k] = update.predictor
        left_out, before = (
            select_own_class(block, *map(updates.__getitem__, sorted(updates))),
            weights,
        )
        weights = update_weights(
            block, weights, left_out, noise, robust, False, step < VARIANCE_STEPS
        )
        changes += block.sum_by_task(predict_movements(left_out, before, weights))
        changes /= 1 + block.sizes.clip(0, len(models[0].mean))
        wholes: list[Predictor | RowWeights] = [*all_predictors, all_weights]
        for whole, part in zip(wholes, [*predictors, weights], strict=True):
            for name, column, values in zip(whole._fields, whole, part, strict=True):
                column[tasks if name in _TASK_FIELDS else rows] = values
        yield (all_predictors, all_weights), float(np.sqrt(changes.max()))
        moving = np.flatnonzero(~(changes <= tol**2))
        kept = take_runs(block.starts, moving)[0]
        tasks, rows, blocks = (
            tasks[moving],
            rows[kept],
            [each.take_tasks(moving) for each in blocks],
        )
        predictors, weights = (
            [_take_tasks(x, moving, kept) for x in predictors],
            _take_tasks(weights, moving, kept),
        )


def _fit_deviations(
    block: TaskBlock, working: WorkingRows, predictor: Predictor, model: MixedModel
) -> BlockFit:
    """μ is known, so only the tasks' own columns enter the factorisation."""
    term, X = model.prior.task, block.X
    size, response = len(term.columns), working.response - X @ model.mean
    Z = X if np.array_equal(term.columns, np.arange(X.shape[1])) else X.take(term.columns, axis=1)
    inputs = (Z, response, np.sqrt(working.precision)), block.starts
    own = term._replace(columns=np.arange(size))
    system = factorization.build_weighted_system(
        *inputs,
        own,
        predictor.scales,
        True,
        True,
        dynamics=build_dynamics(block, predictor, model.prior),
    )
    return factorization.fit_block(system, CommonPosterior(np.zeros(size), np.zeros((size, 0))))


def _take_tasks[S: (Predictor, RowWeights)](state: S, tasks: Array, rows: Array) -> S:
    return type(state)(
        *(x[tasks if n in _TASK_FIELDS else rows] for n, x in state._asdict().items())
    )
