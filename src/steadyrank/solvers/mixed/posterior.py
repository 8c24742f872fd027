"""Each task's results from the posterior: coefficients, variances and an outlier score."""

from typing import NamedTuple

import numpy as np

from steadyrank.core.calibration import compute_level_shift
from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import elimination, factorization
from steadyrank.solvers.mixed.curves.slopes import ResponseSlopes, compute_response_slopes
from steadyrank.solvers.mixed.equation import Predictor, WorkingRows, build_dynamics
from steadyrank.solvers.mixed.factorization import CommonPosterior, System
from steadyrank.solvers.mixed.likelihood import compute_moments
from steadyrank.solvers.mixed.model import GroupPosterior, MixedModel
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.row_weights import RowWeights
from steadyrank.solvers.mixed.start import MAX_VARIANCE_RATIO
from steadyrank.solvers.mixed.terms import Term
from steadyrank.solvers.mixed.time.jumps import count_pending
from steadyrank.solvers.mixed.time.kalman import Dynamics
from steadyrank.solvers.mixed.time.paths import Paths, count_knots, merge_knots
from steadyrank.solvers.mixed.time.summary import (
    compute_last_states,
    compute_state_covariances,
    measure_history_errors,
)
from steadyrank.solvers.mixed.variances import (
    TaskCovariances,
    TaskVariances,
    summarize_information,
)
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.scores import TOLERATED_DRIFT, compute_task_scores

# The results of a task with fewer inliers would disclose its rows. Its coefficients are rounded to
# this share of their posterior standard deviation, which adds 2% to their squared error.
MIN_DISCLOSED_ROWS, _ROUNDING_STEP = 3, 0.5
_SHIFT_ITERATIONS, _MAX_LEVERAGE = 4, 1 - 1e-4


class TaskFits(NamedTuple):
    """One entry for each of `tasks`, and sums over them. At first `slope_variances` holds k, the
    sum of the rows' left-out variances beyond v_t, over their noise. With time it holds the
    sum of the slopes' variances.

    `totals` are the inliers' responses, their predictions, and the derivative of those in η.
    `information` and `scatter` are those of `summarize_information`. `shared_errors` is the sum of
    those of `compute_state_covariances`.
    """

    tasks: Array
    coef: Array
    scores: Array
    dispersion: Array
    variances: TaskVariances
    covariance_sum: Array
    totals: Array
    max_predictor: float
    response: ResponseSlopes | None
    information: Array
    scatter: Array
    paths: Paths | None
    shared_errors: Array


def summarize_tasks(
    block: TaskBlock,
    working: WorkingRows,
    predictor: Predictor,
    weights: RowWeights,
    model: MixedModel,
    options: Options,
    common: CommonPosterior,
    conditional: CommonPosterior,
    label_rows: Array | None = None,
    label_effects: Array | float = 0.0,
) -> tuple[TaskFits, Array]:
    """Return the results, and the block's Schur complement.

    `label_rows` is A less the further groups' part, and they add `label_effects` to η.

    A prediction knows its labels, so its variance is under the `conditional` posterior of μ.
    """
    term, dispersion, X = model.prior.task, model.prior.dispersion, block.X
    roots, first = np.sqrt(working.precision), int(block.intercept)
    inputs = (X, working.response - label_effects, roots), block.starts, term, predictor.scales
    dynamics = build_dynamics(block, predictor, model.prior)
    system = factorization.build_weighted_system(*inputs, True, label_rows is None, True, dynamics)
    rows = system.rows
    covariances = TaskCovariances(system, term.columns, term.loadings, rows, conditional)
    coef = np.tile(common.mean, (len(block.tasks), 1))
    coef[:, term.columns] += covariances.compute_deviations()
    schur = factorization.compute_schur_complement(system)
    scores = _score_tasks(
        block, system, term, common, dispersion, block.sizes / block.sum_by_task(working.precision)
    )
    scores = np.maximum(scores, 2 * block.sum_by_task(1 - weights.inlier) / (block.sizes + 2))

    whitened = system.solved @ conditional.pad_root()
    leverages = factorization.expand_rows(system, np.zeros(len(rows)), whitened)[1].clip(
        0, _MAX_LEVERAGE
    )
    inlier_counts = block.sum_by_task(1 * (weights.inlier >= 0.5))
    short = inlier_counts < MIN_DISCLOSED_ROWS
    centres = block.correlate_columns(block.weights) / block.sum_by_task(block.weights)[:, None]
    paths, path, shared_errors = None, np.zeros(1), np.zeros((1, 1, 1))
    if dynamics is not None:
        paths, path, centres = _summarize_paths(
            block, system, dynamics, conditional, coef, centres, weights, model
        )
        coef[:, 0] += paths.states[:, 0]
        paths.states[:, 0] = paths.states[short] = paths.knots[short, 1] = 0
    own_centres, centres[short | (not first), first:] = centres.copy(), 0
    if short.any():  # these get the variances of rows at the overall centre
        label_rows = None if label_rows is None else label_rows.copy()
        for each in (rows, rows if label_rows is None else label_rows):
            each[short.repeat(np.diff(system.starts)), first : X.shape[1]] = 0
        arguments = system.starts, term, predictor.scales
        hidden = factorization.build_system(rows, *arguments, with_gains=True)
        system = hidden._replace(kalman=system.kalman, whitened=system.whitened)
        covariances = TaskCovariances(system, term.columns, term.loadings, rows, conditional)
    if paths is None:
        centre_variances = covariances.compute_own_variances(centres)
    else:
        assert system.whitened is not None
        system.whitened.states[short, :, first : X.shape[1]] = 0
        by_state, shared_errors = compute_state_covariances(
            system, covariances, centres, *model.describe_process()
        )
        paths, centre_variances = (
            paths._replace(covariances=dispersion * by_state),
            by_state[:, 0, 0],
        )
    information, _, scatter = summarize_information(system, X.shape[1], block.intercept)
    covariance_sum = dispersion * covariances.sum_covariances()
    if label_rows is not None:
        covariances = TaskCovariances(system, term.columns, term.loadings, label_rows, common)
    errors = np.sqrt(
        dispersion
        * covariances.compute_contrast_variances(model.expand_contrasts(options.request.contrasts))
    )
    if paths is None:
        levels = np.minimum(working.precision * block.repeat_by_row(centre_variances), leverages)
        slope_leverages = block.sum_by_task(leverages / (1 - leverages) - levels / (1 - levels))
    else:
        slope_leverages = dispersion * covariances.sum_variances(model.list_slope_columns(first))
    variances = TaskVariances(errors, centres, dispersion * centre_variances, slope_leverages)

    counted = block.weights * (weights.inlier >= 0.5)
    if first and block.usual and not block.quadratic and block.classes <= 2:
        eta = block.compute_predictor(coef) + label_effects + path
        coef[:, 0] += _match_means(block, eta, predictor.variance, counted + 1e-9)
    if short.any():
        own = inlier_counts[short], own_centres[short], variances.centre_variances[short]
        coef[short] = round_coefficients(coef[short], *own, model, first)
    eta = block.compute_predictor(coef) + label_effects + path
    mean, derivative = compute_moments(block, eta, 0.0)
    totals = np.array([counted @ block.y.clip(-1e200, 1e200), counted @ mean, counted @ derivative])
    task_dispersion = model.noise_variance * np.exp(2 * weights.log_noise)
    response = None
    if block.families == (QUASI_POISSON,) and model.curves is not None:
        response = compute_response_slopes(
            block, coef, mean, block.weights, model.curves, options.categories
        )
    # A prediction does not know its task's means, so their part goes into the intercept. A task
    # without an inlier is like a new one, since its features may be what is wrong.
    unanchored = model.shrink_task_means(coef[inlier_counts == 0])
    columns, steps = model.list_mean_columns(), _ROUNDING_STEP * np.sqrt(variances.centre_variances)
    parts = np.vecdot(coef[:, columns], own_centres[:, columns])
    coef[:, 0] += np.where(short, np.rint(parts / (steps + 1e-300)) * steps, parts)
    coef[:, columns] = covariance_sum[columns] = covariance_sum[:, columns] = 0
    coef[inlier_counts == 0] = unanchored
    fits = TaskFits(
        block.tasks,
        coef,
        scores,
        task_dispersion,
        variances,
        covariance_sum,
        totals,
        float(eta.max()),
        response,
        information,
        scatter,
        paths,
        shared_errors.sum(axis=0),
    )
    return fits, schur


def finish_variances(
    block: TaskBlock, working: WorkingRows, fits: TaskFits, model: MixedModel
) -> TaskFits:
    """Replace each task's k by s_t, now that C is known.

    A task without a centre of its own has the slopes' variance of a new task.
    """
    assert model.shape is not None
    variances, first = fits.variances, int(block.intercept)
    if fits.paths is not None:
        scales = model.scale_slope_variances(variances.slope_variances, first)
        return fits._replace(variances=variances._replace(slope_variances=scales))
    deviations = block.X - block.repeat_by_row(variances.centres)
    precision = working.precision / model.prior.dispersion
    distances = block.sum_by_task(precision * np.vecdot(deviations @ model.shape, deviations))
    own = (distances > 1e-12) & (block.sizes >= MIN_DISCLOSED_ROWS)
    own &= variances.centres[:, first:].any(axis=1) | (not first)
    sizes = [
        x.diagonal()[first:] @ model.mean_squares[first:]
        for x in (model.compute_new_task_covariance(), model.shape)
    ]
    scales = np.full(len(own), sizes[0] / (sizes[1] or 1.0))
    # A row lies n/(n − 1) times as far from the centre of the others.
    scales[own] = (
        variances.slope_variances[own] / distances[own] * (1 - first / block.sizes[own]) ** 2
    )
    return fits._replace(variances=variances._replace(slope_variances=scales))


def summarize_group(means: Array, variances: Array, row_counts: Array) -> GroupPosterior:
    """Return a further group's posterior, rounded for its labels with few inliers."""
    steps, short = _ROUNDING_STEP * np.sqrt(variances), row_counts[:, None] < MIN_DISCLOSED_ROWS
    return GroupPosterior(np.where(short, np.rint(means / steps) * steps, means), variances)


def _summarize_paths(
    block: TaskBlock,
    system: System,
    dynamics: Dynamics,
    common: CommonPosterior,
    coef: Array,
    means: Array,
    weights: RowWeights,
    model: MixedModel,
) -> tuple[Paths, Array, Array]:
    """Return the paths with their last values still in them, and each row's value less the last.

    The third result is each task's centre: the row at which its last level is best known.
    """
    fit, times, last = factorization.fit_block(system, common), block.times, block.starts[1:] - 1
    assert fit.process is not None
    assert times is not None
    assert system.whitened is not None
    assert system.kalman is not None
    states = compute_last_states(system, coef)
    values = fit.process.path - block.repeat_by_row(states[:, 0])
    points = np.array([times, values, np.ones(len(times))])
    knots = merge_knots(points, block.starts, count_knots(model.task_count))
    pending = count_pending(block, dynamics.time_deltas, fit.residuals, weights.inlier)
    relative = states * (np.arange(states.shape[1]) > 0)
    paths = Paths(
        times[last],
        relative,
        system.kalman.covariances,
        knots,
        times[last],
        pending,
        dynamics.factors,
    )
    paths = paths._replace(
        states=states,
        errors=measure_history_errors(block, paths, values, dynamics.process.timescales),
    )
    recent, columns = system.whitened.recent[:, : means.shape[1]], model.list_process_columns()
    centres = recent + (1 - recent[:, :1]) * means
    centres[:, columns] = block.X[np.ix_(last, columns)]
    return paths, values, centres


def _score_tasks(
    block: TaskBlock,
    system: System,
    term: Term,
    common: CommonPosterior,
    dispersion: float,
    noise: Array,
) -> Array:
    """Compare each task's misfit under a tolerant D with that of its own least-squares fit."""
    if not len(term.columns):
        return np.zeros(len(block.tasks))
    variances, loadings = term.diagonal.expand_variances(), np.array(term.loadings, order="C")
    sizes = variances + np.sum(loadings**2, axis=1)
    flat = noise[:, None] * np.minimum(1e6 * (1 + sizes / noise[:, None]), 100 * MAX_VARIANCE_RATIO)
    tolerant = np.tile(TOLERATED_DRIFT * variances, (len(noise), 1))
    residuals = elimination.pad_columns((system.rows @ common.build_weights())[:, None])
    misfits = []
    for own, shared in ((tolerant, loadings), (flat, loadings[:, :0].copy())):
        factors = elimination.factor_tasks(system.Z, system.starts, own, shared, True, False)
        solved = elimination.solve_tasks(factors, system.starts, residuals)
        misfits.append(np.add.reduceat(residuals[:, 0] * solved[:, 0], system.starts[:-1]))
    dimensions = np.rint(np.add.reduceat(factors.leverages, system.starts[:-1]))
    return compute_task_scores((misfits[0] - misfits[1]) / dispersion, dimensions)


def _match_means(block: TaskBlock, eta: Array, variance: Array, weights: Array) -> Array:
    """Return each task's shift of η that gives its rows their posterior mean response."""
    target = block.sum_by_task(weights * compute_moments(block, eta, variance)[0])
    shift = np.zeros(len(target))
    for _ in range(1 if block.log_link else _SHIFT_ITERATIONS):
        moments = compute_moments(block, eta + block.repeat_by_row(shift), 0.0)
        totals, slopes = (block.sum_by_task(weights * x) for x in moments)
        shift += compute_level_shift(target, totals, slopes, block.link)
    return shift


def round_coefficients(
    coef: Array, counts: Array, centres: Array, variances: Array, model: MixedModel, first: int
) -> Array:
    """Return the coefficients of short tasks. With one inlier, the slopes are the population's.

    The intercept takes over what the slopes lose, as far as new rows will be like the old.
    """
    prior = model.prior
    exact = coef - model.mean
    steps = (
        _ROUNDING_STEP
        * np.sqrt(prior.dispersion * prior.task.compute_covariance(len(model.mean)).diagonal())
        + 1e-300
    )
    rounded = (counts > 1)[:, None] * np.rint(exact / steps) * steps * (steps > 1e-300)
    if first:
        alike = counts * model.persistence / (1 + (counts - 1).clip(0) * model.persistence)
        level = exact[:, 0] + alike * np.vecdot((exact - rounded)[:, 1:], centres[:, 1:])
        step = _ROUNDING_STEP * np.sqrt(variances) + 1e-300
        rounded[:, 0] = np.rint(level / step) * step
    return model.mean + rounded
