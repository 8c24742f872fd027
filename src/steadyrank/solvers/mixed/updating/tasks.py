"""The results of the known tasks after an update: those with new rows, and those without."""

from dataclasses import replace

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.equation import Predictor
from steadyrank.solvers.mixed.factorization import BlockFit, CommonPosterior, System
from steadyrank.solvers.mixed.posterior import MIN_DISCLOSED_ROWS, round_coefficients
from steadyrank.solvers.mixed.row_weights import RowWeights
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.mixed.time.jumps import count_pending
from steadyrank.solvers.mixed.time.paths import Paths, extend_knots
from steadyrank.solvers.mixed.time.process import advance_states
from steadyrank.solvers.mixed.time.summary import (
    compute_last_states,
    compute_state_covariances,
    measure_history_errors,
)
from steadyrank.solvers.mixed.updating.start import Problem, list_centres
from steadyrank.solvers.mixed.variances import TaskCovariances, TaskVariances, summarize_information
from steadyrank.solvers.multitask.solution import TaskSolution, take_tasks

# A centre that fewer rows give would disclose them, so it is rounded to this many standard
# deviations.
_CENTRE_STEP = 0.5


def summarize_known_tasks(
    problem: Problem,
    system: System,
    fit: BlockFit,
    predictor: Predictor,
    weights: RowWeights,
    common: CommonPosterior,
    contrasts: Array,
    earlier_counts: Array,
    calendar: Calendar | None,
) -> tuple[Array, TaskSolution, Array]:
    """Return the numbers of the block's known tasks, their solution, and the sum of all its tasks'
    shared errors, which are those of `compute_state_covariances`.
    """
    block, old, model = problem.block, problem.old, problem.old.shared.model
    assert model is not None
    assert old.information is not None
    term, dispersion, width = model.prior.task, model.prior.dispersion, len(model.mean)
    covariances = TaskCovariances(system, term.columns, term.loadings, system.rows, common)
    changes = np.tile(common.mean, (len(block.tasks), 1))
    changes[:, term.columns] += covariances.compute_deviations()
    changes[:, model.list_mean_columns()] = 0
    coef, before = old.coef + changes[:, :width], list_centres(old, model)
    counts, first = earlier_counts[block.tasks], int(block.intercept)
    # The earlier rows have only part of the old scatter, so that is taken from them again.
    information, centres, _ = summarize_information(system, width, block.intercept)
    earlier = system._replace(rows=problem.earlier, starts=problem.earlier_starts)
    information += old.information - summarize_information(earlier, width, block.intercept)[0]
    paths, shared_errors = None, np.zeros((len(counts), 1, 1))
    if calendar is None:
        at_centres = covariances.compute_own_variances(centres)
    else:
        paths, moves, shared_errors = _extend_paths(
            problem, system, fit, weights, covariances, changes, calendar
        )
        coef[:, 0] += paths.states[:, 0] - np.vecdot(before, changes[:, :width])
        paths.states[:, 0], centres = 0, before + moves
        paths = paths._replace(factors=predictor.volatility)
        at_centres = paths.covariances[:, 0, 0] / dispersion
    hidden = ~before[:, first:].any(axis=1) & (block.sizes < MIN_DISCLOSED_ROWS)
    centres[hidden] = np.rint(centres[hidden] / _CENTRE_STEP) * _CENTRE_STEP
    information[hidden, first:] = old.information[hidden, first:]
    if (short := problem.known & (counts + block.sizes < MIN_DISCLOSED_ROWS)).any():
        own = (counts + block.sizes)[short], centres[short], dispersion * at_centres[short]
        coef[short], centres[short, first:] = round_coefficients(coef[short], *own, model, first), 0
    contrasts = np.pad(contrasts, ((0, 0), (0, len(common.mean) - width)))
    slopes = dispersion * covariances.sum_variances(model.list_slope_columns(first))
    variances = TaskVariances(
        np.sqrt(dispersion * covariances.compute_contrast_variances(contrasts)),
        centres.astype(np.float32),
        dispersion * at_centres,
        model.scale_slope_variances(slopes, first),
    )
    if calendar is not None and old.variances is not None:  # a moving level is no better known
        variances.standard_errors[:, 0] = old.variances.standard_errors[:, 0]
    noise = model.noise_variance * np.exp(2 * weights.log_noise)
    new = replace(
        set_coefficients(old, coef),
        dispersion=noise,
        variances=variances,
        information=information.clip(0),
        paths=paths,
    )
    known = np.flatnonzero(problem.known)
    return block.tasks[known], take_tasks(new, known), shared_errors.sum(axis=0)


def follow_population(solution: TaskSolution, change: Array, intercept: bool) -> TaskSolution:
    """Return tasks without new rows after this `change` in μ, which each follows as far as its own
    rows leave a coefficient open. The columns count as uncorrelated for that.
    """
    model = solution.shared.model
    assert model is not None
    assert solution.information is not None
    variances = model.prior.task.compute_covariance(len(change)).diagonal()
    shares, centres = 1 / (1 + variances * solution.information), list_centres(solution, model)
    moves = shares * change
    moves[:, model.list_mean_columns()] = 0
    if intercept:
        level = (solution.paths is None) * shares[:, 0] * (centres @ change)
        moves[:, 0] = level - np.vecdot(moves[:, 1:], centres[:, 1:])
    return set_coefficients(solution, solution.coef + moves)


def set_coefficients(solution: TaskSolution, coef: Array) -> TaskSolution:
    """Return the solution with `coef`. Summaries on the response's scale follow to first order."""
    model, summary, factors = (
        solution.shared.model,
        solution.response_coef,
        solution.response_factors,
    )
    if model is None or summary is None or factors is None:
        return replace(solution, coef=coef)
    changes, centres = coef - solution.coef, list_centres(solution, model)
    ratios, linear = np.exp(np.vecdot(changes, centres))[:, None], centres[:, 1 : summary.shape[1]]
    slopes = factors[:, 1:] * model.summarize_linearly(changes)[:, 1:]
    summary = ratios * (summary + np.column_stack([-np.vecdot(slopes, linear), slopes]))
    return replace(solution, coef=coef, response_coef=summary, response_factors=ratios * factors)


def _extend_paths(
    problem: Problem,
    system: System,
    fit: BlockFit,
    weights: RowWeights,
    covariances: TaskCovariances,
    changes: Array,
    calendar: Calendar,
) -> tuple[Paths, Array, Array]:
    """Return the paths with their last values still in them, the moves of the centres, and the
    shared errors.
    """
    block, old, model = problem.block, problem.old.paths, problem.old.shared.model
    assert old is not None
    assert model is not None
    assert block.times is not None
    assert problem.time_deltas is not None
    assert system.whitened is not None
    assert fit.process is not None
    times, last, timescales = block.times, block.starts[1:] - 1, calendar.timescales
    states = advance_states(old.states, (times[last] - old.last).clip(0), timescales)
    states += compute_last_states(system, changes)
    values = old.compute_values(block.repeat_by_row(np.arange(len(last))), times, timescales)
    values += fit.process.path - block.repeat_by_row(states[:, 0])
    knots = old.knots.copy()
    knots[:, 1] -= states[:, :1]
    knots = extend_knots(knots, np.array([times, values, np.ones(len(times))]), block.starts)
    width = len(model.mean)
    shares = np.minimum(block.sizes / MIN_DISCLOSED_ROWS, 1)[:, None]
    moves = np.hstack([shares * system.whitened.recent[:, :width], problem.design[last, width:]])
    shared = calendar.build_states(np.array([calendar.spans.max(initial=0)]))[0]
    columns = np.arange(width, moves.shape[1])
    by_state, shared_errors = compute_state_covariances(system, covariances, moves, shared, columns)
    pending = count_pending(block, problem.time_deltas, fit.residuals, weights.inlier, old.pending)
    relative = states * (np.arange(states.shape[1]) > 0)
    paths = Paths(
        times[last],
        relative,
        model.prior.dispersion * by_state,
        knots,
        old.errors,
        pending,
        old.factors,
    )
    errors = measure_history_errors(block, paths, values, timescales)
    errors = old.errors + (errors - old.errors) * block.sizes / knots[:, 2].sum(axis=1)
    return paths._replace(states=states, errors=errors), moves[:, :width], shared_errors
