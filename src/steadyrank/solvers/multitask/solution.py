"""What any multi-task method finds, gathered from the blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.noise.groups import shrink_level
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.likelihood import MAX_LOG_VARIANCE
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.posterior import TaskFits
from steadyrank.solvers.mixed.time.paths import Paths
from steadyrank.solvers.mixed.variances import TaskVariances
from steadyrank.solvers.multitask.data import sort_by_task
from steadyrank.solvers.multitask.rlmtl.fit import Centre, Fits
from steadyrank.solvers.multitask.scores import compute_task_scores


@dataclass(frozen=True)
class Shared:
    """What new tasks inherit. With a `centre`, the mixed `model` is there if the fit needed one.

    `population` predicts for a task that was not seen.
    """

    model: MixedModel | None
    centre: Centre | None
    population: Array
    usual_misfit: float = 0.0


@dataclass(frozen=True)
class TaskSolution:
    """One row of each array for each task. The mixed model alone has `variances`.

    Under a Gaussian log link, `response_coef` is the linear summary on the response's scale, and
    `response_factors` bring the slopes' standard errors to that scale. `information` is that of
    `summarize_information`.
    """

    shared: Shared
    coef: Array
    scores: Array
    dispersion: Array
    variances: TaskVariances | None = None
    anchors: Array | None = None
    objective: float | None = None
    response_coef: Array | None = None
    response_factors: Array | None = None
    information: Array | None = None
    paths: Paths | None = None


def compute_population(
    model: MixedModel, intercept: bool, binomial: bool, quadratic: bool
) -> Array:
    """Return coefficients that predict the mean over tasks. Under a link no task has it."""
    if not intercept:
        return model.mean.copy()
    prior, coef = model.prior, model.shrink_task_means(model.mean)
    variance = prior.dispersion * prior.task.compute_covariance(len(coef))[0, 0]
    if binomial:
        coef /= np.sqrt(1 + np.pi / 8 * variance)
    elif not quadratic or model.response:
        coef[0] += min(variance, MAX_LOG_VARIANCE) / 2
    coef[0] += model.level
    return coef


def gather_mixed_solution(results: Blocks[TaskFits], shared: Shared) -> TaskSolution:
    assert shared.model is not None
    _, coef, scores, dispersion, information, *variances = sort_by_task(
        results.map(_list_task_arrays)
    )
    coef[:, 0] += shared.model.level
    variances[1] = variances[1].astype(np.float32)  # the centres, which only place a variance
    solution = TaskSolution(
        shared, coef, scores, dispersion, TaskVariances(*variances), information=information
    )
    if shared.model.path is not None:
        solution = replace(solution, paths=Paths(*sort_by_task(results.map(_list_paths))[1:]))
    if (response := shared.model.response) is None:
        return solution
    _, slopes, factors = sort_by_task(
        results.map(attrgetter("tasks", "response.coef", "response.factors"))
    )
    slopes *= np.exp(shared.model.level)
    # An average over a short task's own rows would disclose them.
    short = ~variances[1][:, 1:].any(axis=1) & (len(coef) > 1)
    ratios = np.exp(coef[short, :1] - shared.model.mean[0])
    slopes[short], factors[short] = ratios * response.coef, ratios * response.coef[0]
    return replace(solution, response_coef=slopes, response_factors=factors)


def forecast_paths(solution: TaskSolution, codes: Array, times: Array) -> tuple[Array, Array]:
    """Return what time adds to η, and to its variance at the task's centre and last period.

    A task that was not seen has the code −1, and is taken to be halfway through a usual duration.
    """
    model, paths, seen = solution.shared.model, solution.paths, codes >= 0
    assert model is not None
    assert model.path is not None
    assert model.prior.process is not None
    assert paths is not None
    common, dispersion = model.path, model.prior.dispersion
    own, shared = (
        x._replace(variances=dispersion * x.variances)
        for x in (model.prior.process, common.process)
    )
    time_deltas = (times - common.paths.last).clip(0)
    values = common.compute_values(times)
    variances = shared.compute_added_variances(time_deltas)
    values[seen] += paths.compute_values(codes[seen], times[seen], own.timescales)
    variances[seen] += paths.compute_variances(codes[seen], times[seen], own)
    variances[~seen] += np.median(paths.factors) * own.compute_added_variances(
        time_deltas[~seen] + common.duration / 2
    )
    return values, variances


def build_centred_solution(shared: Shared, fits: Fits) -> TaskSolution:
    scores = compute_task_scores(fits.misfit / shared.usual_misfit, fits.dimensions) * (
        fits.dimensions > 0
    )
    dispersion = shrink_level(fits.residual_loss, fits.freedom.clip(0), shared.usual_misfit, 1)
    objective = float(np.average(fits.objective, weights=fits.counts))
    return TaskSolution(shared, fits.coef, scores, dispersion, None, fits.anchors, objective)


def merge_solutions(solutions: Sequence[TaskSolution], order: Array | slice) -> TaskSolution:
    """Return the first solution with the tasks of all, laid end to end and taken in this
    `order`.
    """
    return _map_task_arrays(lambda *parts: np.concatenate(parts)[order], *solutions)


def take_tasks(solution: TaskSolution, indices: Array) -> TaskSolution:
    return _map_task_arrays(itemgetter(indices), solution)


def _map_task_arrays(function: Callable[..., Array], *solutions: TaskSolution) -> TaskSolution:
    """Return the first solution with `function` of the corresponding arrays of all."""
    changed: dict[str, Any] = {}
    for name, first in vars(solutions[0]).items():
        parts = [getattr(solution, name) for solution in solutions]
        if isinstance(first, np.ndarray):
            changed[name] = function(*parts)
        elif isinstance(first, tuple):
            changed[name] = type(first)(*map(function, *parts, strict=True))
    return replace(solutions[0], **changed)


def _list_task_arrays(fits: TaskFits) -> tuple[Array, ...]:
    return fits.tasks, fits.coef, fits.scores, fits.dispersion, fits.information, *fits.variances


def _list_paths(fits: TaskFits) -> tuple[Array, ...]:
    assert fits.paths is not None
    return fits.tasks, *fits.paths
