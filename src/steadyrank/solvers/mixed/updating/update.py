"""The whole update, from blocks of new rows to the solution of all tasks."""

from dataclasses import replace
from operator import attrgetter, itemgetter

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.iterate import run_iterations, select_worst
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.duplicates import merge_rows
from steadyrank.solvers.mixed.fit import stack_weights, transfer_model
from steadyrank.solvers.mixed.irls import CHANGE
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.sampling import select_tasks
from steadyrank.solvers.mixed.time.terms import count_periods
from steadyrank.solvers.mixed.updating import population
from steadyrank.solvers.mixed.updating.start import build_problem
from steadyrank.solvers.mixed.updating.steps import run_steps
from steadyrank.solvers.mixed.updating.tasks import (
    follow_population,
    set_coefficients,
    summarize_known_tasks,
)
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.methods import Solved, list_shared, take_rows
from steadyrank.solvers.multitask.solution import (
    TaskSolution,
    gather_mixed_solution,
    merge_solutions,
)


def update_solutions(
    data: Blocks[TaskBlock], old: list[TaskSolution], sizes: Array, codes: Array, options: Options
) -> Solved:
    """Return the solutions of the `old` tasks, which had `sizes` rows, and then of the new ones.

    `codes` has the old index of each task in `data`, or −1 for a new task.
    """
    models = [x.shared.model for x in old if x.shared.model is not None]
    merged = data.apply(merge_rows, models[0].merging)
    rows = merged.apply(_prepare_block, models[0])
    periods = count_periods(rows) if models[0].path else (np.zeros(0), np.zeros(0))
    calendar = population.build_innovations(models[0], periods[0])
    problems = [rows.apply(build_problem, x, codes, calendar) for x in old]
    roots = [population.build_prior_root(x, calendar) for x in models]
    counts = sizes[codes] * (codes >= 0)
    steps = run_steps(rows, problems, models, roots, counts, options.robust)
    (solved, weights), convergence = run_iterations(
        steps, CHANGE, options.tol, options.max_iter, "Updating"
    )
    contrasts, solutions = options.request.contrasts, []
    intercept = rows.map(attrgetter("intercept"))[0]
    for k, (systems, schur, common, fits, predictors) in enumerate(solved):
        arguments = common, models[k].expand_contrasts(contrasts), counts, calendar
        parts = problems[k].map(
            summarize_known_tasks, systems, fits, predictors, weights, *arguments
        )
        order, changed = np.arange(len(sizes)), codes[np.concatenate([x[0] for x in parts])]
        order[changed] = len(sizes) + np.arange(len(changed))
        others = follow_population(old[k], common.mean[: len(models[k].mean)], intercept)
        solution = merge_solutions([others, *(x[1] for x in parts)], order)
        model = population.update_population(models[k], common, schur, roots[k], contrasts)
        models[k], gain = population.advance_common_path(model, common, calendar, *periods)
        if (path := models[k].path) is not None:
            errors = np.sqrt(model.prior.dispersion) / len(codes) * sum(x[2] for x in parts)
            models[k] = replace(models[k], path=path.set_shared_errors(errors))
        if gain:
            solution = set_coefficients(solution, solution.coef + gain * np.eye(1, len(model.mean)))
        solutions.append(solution)
    shared = list_shared(rows, models)
    solutions = [replace(x, shared=y) for x, y in zip(solutions, shared, strict=True)]
    if len(new := np.flatnonzero(codes < 0)):
        fitted = transfer_model(select_tasks(data, new, len(codes), len(data)), models, options)
        added = map(gather_mixed_solution, fitted.results, shared, strict=True)
        solutions = [merge_solutions(x, slice(None)) for x in zip(solutions, added, strict=True)]
        convergence = select_worst([convergence, fitted.convergence])
    final = weights.apply(stack_weights).apply(take_rows, merged.apply(itemgetter(1)))
    return Solved(solutions, final, convergence)


def _prepare_block(merged: tuple[TaskBlock, Array | slice], model: MixedModel) -> TaskBlock:
    return model.prepare_block(merged[0].materialize_design())
