"""The whole fit. With very many tasks, the model is learned on a sample of them."""

from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.calibration import compute_level_shift
from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.iterate import Convergence, run_iterations, select_worst
from steadyrank.core.noise.quantiles import Quantiles, fit_quantiles
from steadyrank.core.progress import track_stage
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import posterior
from steadyrank.solvers.mixed.covariances.diagonal import INTERCEPT, TASK_SLOPES, Diagonal
from steadyrank.solvers.mixed.curves.slopes import Curves, build_curves, sum_design
from steadyrank.solvers.mixed.duplicates import Merging, choose_merging, merge_rows
from steadyrank.solvers.mixed.equation import WorkingRows, build_system, predict_ahead
from steadyrank.solvers.mixed.equation_state import Equation
from steadyrank.solvers.mixed.factorization import BlockFit, compute_schur_complement, solve_common
from steadyrank.solvers.mixed.inference.attenuation import compute_attenuation
from steadyrank.solvers.mixed.inference.effects import Inference
from steadyrank.solvers.mixed.inference.satterthwaite import Information, compute_between_errors
from steadyrank.solvers.mixed.irls import CHANGE, State
from steadyrank.solvers.mixed.link import convert_to_log_link, run_best_link
from steadyrank.solvers.mixed.model import GroupPosterior, MixedModel, ResponseSummary
from steadyrank.solvers.mixed.new_tasks import NewTasks, fit_new_tasks
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.posterior import TaskFits
from steadyrank.solvers.mixed.reml import count_parameters
from steadyrank.solvers.mixed.row_weights import LeftOut, RowWeights
from steadyrank.solvers.mixed.sampling import RowSample, gather_columns, sample_rows, sample_tasks
from steadyrank.solvers.mixed.start import DataSummary
from steadyrank.solvers.mixed.terms import Term
from steadyrank.solvers.mixed.time.terms import (
    Timeline,
    build_timeline,
    drop_process_columns,
    extract_common_path,
)
from steadyrank.solvers.multitask.data import TaskBlock, materialize_blocks

# Up to this many tasks, D is taken to be known only to within its mean. With twice as many, it is
# taken as known.
_PRIOR_TASKS = 8
# The size of a forecast's errors changes over time, so its intervals come from the later half of
# the rows, or from this many.
_MIN_RECENT_ROWS = 200


@dataclass(frozen=True)
class Fitted:
    """`models` and `results` have one entry for each equation. `data` has its duplicates merged,
    and `indices` leads from the rows as they were given to its rows.

    `weights` has each row's inlier probability and its final weight, as two rows.
    """

    models: list[MixedModel]
    data: Blocks[TaskBlock]
    indices: Blocks[Any]
    results: list[Blocks[TaskFits]]
    weights: Blocks[Array]
    convergence: Convergence


def fit_model(data: Blocks[TaskBlock], options: Options) -> Fitted:
    """Learn what the tasks share, and fit every task under it."""
    timed = data.map(_has_times)[0]
    sample = None if len(options.label_counts) or timed else sample_tasks(data, len(options.common))
    merging = choose_merging(sample or (data := materialize_blocks(data)))
    merged = (sample or data).apply(merge_rows, merging)
    known = merged.apply(itemgetter(0))
    timeline = build_timeline(known, options.season_lengths) if timed else None
    steps = run_best_link(known, sample_rows(known), options, timeline)
    name = "Learning what the tasks share"
    state, convergence = run_iterations(steps, CHANGE, options.tol, options.max_iter, name)
    summary, first, curves = state.summary, state.equations[0], _build_curves(state, timeline)
    pairs = [
        _summarize_equation(x, state, curves, merging, options, timeline) for x in state.equations
    ]
    models, results = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    weights = state.weights.apply(stack_weights)
    fitted = Fitted(models, known, merged.apply(itemgetter(1)), results, weights, convergence)
    whole = None
    families, usual, link = first.data.map(attrgetter("families", "usual", "link"))[0]
    logged = families == (QUASI_POISSON,)
    if sample:
        with track_stage("Fitting every task"):
            data = data.apply(convert_to_log_link, options.zero) if logged else data
            fitted, schur = _fit_under_models(data, models, options)
        whole = fitted.data, schur[0]
        fitted = replace(fitted, convergence=select_worst([convergence, fitted.convergence]))
    if len(models) == 1 and summary.intercept and usual:
        observed, predicted, derivative = fitted.results[0].sum(attrgetter("totals"))
        level = float(compute_level_shift(observed, predicted, derivative, link))
        models = [replace(models[0], level=level)]
    if curves is not None and curves.basis.bounded:
        # Rounded up, so that it is no row's own fit.
        largest = max(fitted.results[0].map(attrgetter("max_predictor"))) + models[0].level
        centre = float(curves.means @ models[0].mean)
        models = [replace(models[0], ceiling=centre + np.ceil(10 * (largest - centre) + 1e-6) / 10)]
    if link == "identity" or logged:
        quantiles = _fit_quantiles(state, models[0], 0.0 if logged else options.zero)
        models = [replace(models[0], quantiles=quantiles)]
    if len(models) == 1 and options.with_effects:
        models = [_add_effects(models[0], state, fitted.results[0], whole, options)]
    if timeline:
        pairs = list(map(drop_process_columns, models, fitted.results, strict=True))
        models, fitted = [x[0] for x in pairs], replace(fitted, results=[x[1] for x in pairs])
    return replace(fitted, models=[_allow_new_tasks(x, summary, options.common) for x in models])


def transfer_model(data: Blocks[TaskBlock], models: list[MixedModel], options: Options) -> Fitted:
    """Fit new tasks under models that stay as they are."""
    widened = [_widen_prior(model) for model in models]
    return replace(_fit_under_models(data, widened, options)[0], models=models)


def _fit_under_models(
    data: Blocks[TaskBlock], models: list[MixedModel], options: Options
) -> tuple[Fitted, list[Array]]:
    merged = data.apply(merge_rows, models[0].merging)
    data = merged.apply(itemgetter(0))
    new = data.apply(_fit_block, models, options)
    results = [new.apply(_get_fits, k) for k in range(len(models))]
    weights, convergence = (
        new.apply(itemgetter(2)),
        select_worst(new.map(attrgetter("convergence"))),
    )
    fitted = Fitted(models, data, merged.apply(itemgetter(1)), results, weights, convergence)
    return fitted, list(np.sum(new.map(attrgetter("schur")), axis=0))


def _fit_block(block: TaskBlock, *arguments: Any) -> NewTasks:
    new = fit_new_tasks(block, *arguments)
    return new._replace(weights=stack_weights(new.weights))


def _get_fits(new: NewTasks, k: int) -> TaskFits:
    return new.fits[k]


def stack_weights(weights: RowWeights) -> Any:
    return np.array([weights.inlier, weights.robust / weights.noise])


def _has_times(block: TaskBlock) -> bool:
    return block.times is not None


def _build_curves(state: State, timeline: Timeline | None) -> Curves | None:
    """With time, the summary is at the last value of the common process."""
    data, basis = state.equations[0].data, state.basis
    if basis is None:
        return None
    design, slopes, factors, weight = data.sum(sum_design, state.summary.samples, basis)
    if timeline:
        last = timeline.calendar.build_states(timeline.periods[-1:])[0, 0]
        design[basis.list_process_columns()] = weight * last
    return build_curves(basis, design, slopes, factors, weight)


def _add_effects(
    model: MixedModel,
    state: State,
    results: Blocks[TaskFits],
    whole: tuple[Blocks[TaskBlock], Array] | None,
    options: Options,
) -> MixedModel:
    """Under a Gaussian log link, those on the response's scale follow by the delta method."""
    (equation,), reported = state.equations, options.request.contrasts
    inference, contrasts = (
        Inference(state, options.request, whole),
        model.expand_contrasts(reported),
    )
    centre = np.eye(1, len(model.mean))[0] if model.curves is None else model.curves.means
    information = Information.create(model.prior, equation.solution.scores, state.summary.limits)
    errors = compute_between_errors(model.prior, information, np.vstack([contrasts, centre]))
    model = replace(model, effects=inference.estimate_effects(contrasts), between_errors=errors)
    if state.summary.ties is None and options.robust:
        factor = compute_attenuation(equation.data, state.left_out, state.noise.flip_rate)
        return replace(model, attenuation=factor)
    if equation.data.map(attrgetter("families"))[0] != (QUASI_POISSON,):
        return model
    total, gradient, weight = results.sum(
        attrgetter("response.total", "response.gradient", "response.weight")
    )
    coef, gradient = (np.exp(model.level) / weight * x for x in (total, gradient))
    effects = inference.estimate_effects(reported @ gradient)
    # The mean response is already the observed one, so the step keeps it.
    step = inference.mean - model.mean
    step[0] -= gradient[0] @ step / gradient[0, 0]
    estimates = inference.reduce_estimates(reported @ (coef + gradient @ step))
    return replace(model, response=ResponseSummary(coef, effects._replace(estimates=estimates)))


def _summarize_equation(
    equation: Equation,
    state: State,
    curves: Curves | None,
    merging: Merging,
    options: Options,
    timeline: Timeline | None,
) -> tuple[MixedModel, Blocks[TaskFits]]:
    data, solution, prior, summary = equation.data, equation.solution, equation.prior, state.summary
    common, labels, first = solution.common, solution.labels, int(summary.intercept)
    groups: tuple[GroupPosterior, ...] = ()
    if labels is not None:
        counts = data.sum(_count_label_rows, state.weights, options.label_counts)
        variances = (prior.dispersion * labels.diagonal[x] for x in labels.layout.positions)
        groups = tuple(
            map(
                posterior.summarize_group,
                equation.list_label_means(),
                variances,
                counts,
                strict=True,
            )
        )
    # The persistence is taken one standard error low.
    spreads = equation.compute_task_variances()[first : len(summary.within)]
    within, total = (spreads @ x[first:] for x in (summary.within, summary.mean_squares))
    mean_squares = np.pad(summary.mean_squares, (0, prior.width - len(summary.mean_squares)))
    if curves is not None and len(columns := curves.basis.list_mean_columns()):
        mean_squares[columns] = data.sum(_sum_squares, columns) / summary.row_count
    model = MixedModel(
        prior,
        common.mean,
        common.root @ common.root.T,
        groups,
        state.noise,
        summary.marginal,
        merging,
        summary.task_count,
        _estimate_noise_variance(equation, state, summary),
        mean_squares,
        float(np.clip(1 - within / (total + 1e-300) - 1 / np.sqrt(summary.row_count), 0, 1)),
        curves=curves,
    )
    if timeline and curves:
        model = replace(model, path=extract_common_path(model, curves.basis, timeline))
    conditional, label_parts = common, []
    if labels is not None:
        systems = data.apply(build_system, equation.working, equation.predictors, prior)
        precisions = 1 / prior.common.diagonal.expand_variances()
        root = solve_common(systems.sum(compute_schur_complement), precisions).root
        conditional = common._replace(root=root)
        label_parts = [
            solution.systems.apply(attrgetter("rows")),
            data.apply(_predict_groups, model),
        ]
    arguments = equation.predictors, state.weights, model, options, common, conditional
    fits = data.apply(posterior.summarize_tasks, equation.working, *arguments, *label_parts)
    fits = fits.apply(itemgetter(0))
    covariance, scatter, errors = fits.sum(attrgetter("covariance_sum", "scatter", "shared_errors"))
    if model.path is not None:
        errors *= np.sqrt(prior.dispersion) / summary.task_count
        model = replace(model, path=model.path.set_shared_errors(errors))
    roots = np.sqrt(np.abs(scatter.diagonal()) + 1e-12 * np.abs(scatter).max() + 1e-300)
    correlation = (scatter / np.outer(roots, roots)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    model = replace(model, shape=covariance / summary.task_count, correlation=correlation)
    return model, data.apply(posterior.finish_variances, equation.working, fits, model)


def _estimate_noise_variance(equation: Equation, state: State, summary: DataSummary) -> float:
    """Without the weights of the variance function and of heavy tails, and with φ as one
    more row.
    """
    dispersion, limits = equation.prior.dispersion, summary.limits
    if summary.ties is None:
        return dispersion
    squares, dof = equation.working.sum(_sum_noise, equation.solution.scores.fits, state.weights)
    estimate = (squares + dispersion) / (dof + 1)
    return float(min(max(estimate, limits.min_dispersion), limits.max_dispersion))


def _sum_squares(block: TaskBlock, columns: Array) -> Array:
    return block.weights @ block.X[:, columns] ** 2


def _sum_noise(working: WorkingRows, fit: BlockFit, weights: RowWeights) -> tuple[float, float]:
    kept = weights.inlier >= 0.5
    squares = fit.residuals**2 * working.expansion.precision / working.precision
    return float(squares[kept].sum()), float(np.sum(1 - fit.leverages[kept].clip(0, 1)))


def _count_label_rows(block: TaskBlock, weights: RowWeights, counts: Array) -> tuple[Array, ...]:
    assert block.groups is not None
    pairs = zip(block.groups[weights.inlier >= 0.5].T, counts, strict=True)
    return tuple(np.bincount(codes, minlength=count) for codes, count in pairs)


def _predict_groups(block: TaskBlock, model: MixedModel) -> Array:
    assert block.groups is not None
    return model.predict_groups(block.X, block.groups)[0]


def _allow_new_tasks(model: MixedModel, summary: DataSummary, common: Array) -> MixedModel:
    """One task cannot identify the tasks' variances, so set them from the size of its slopes."""
    if summary.task_count > 1:
        return model
    columns, first = np.flatnonzero(~common), int(summary.intercept)
    size = (
        np.sum(model.summarize_linearly(model.mean)[first:] ** 2)
        / max(len(common) - first, 1)
        / model.prior.dispersion
    )
    pools = np.where(columns < first, INTERCEPT, TASK_SLOPES)
    term = Term.create(columns, Diagonal.create(np.full(len(columns), size + 1), pools))
    return replace(model, prior=model.prior.replace_term(1, term))


def _widen_prior(model: MixedModel) -> MixedModel:
    """Return the prior of a new task, which allows for the errors of μ and of D.

    Few tasks cannot show that a variance is small. So each slope gains a share of their mean
    variance, and the intercept that share of their total.
    """
    term = model.prior.task
    components, variances, pools, units = term.diagonal
    counts = np.bincount(components, minlength=len(variances))
    errors = np.bincount(components, model.covariance.diagonal()[term.columns], len(variances))
    added, slopes = np.minimum(errors / counts, variances), pools == TASK_SLOPES
    if slopes.any():
        relative = (variances / units)[slopes] * np.clip(
            2 * _PRIOR_TASKS / model.task_count - 1, 0, 1
        )
        added += units * np.where(pools == INTERCEPT, relative.sum(), slopes * relative.mean())
    term = term._replace(diagonal=term.diagonal._replace(variances=variances + added))
    return replace(model, prior=model.prior.replace_term(1, term))


def _fit_quantiles(state: State, model: MixedModel, zero: float) -> Quantiles:
    (equation,), summary = state.equations, state.summary
    assert summary.ties is not None
    left_out, solution = state.left_out, equation.solution
    if model.path is not None:
        parts = equation.working, solution.systems, solution.scores.fits, model.prior.dispersion
        left_out = left_out.apply(predict_ahead, *parts)
    y, fitted, spread, inlier, times = gather_columns(
        equation.data.map(_sample_left_out, summary.samples, left_out, state.weights, model)
    )
    kept = inlier >= min(0.5, inlier.max())
    if model.path is not None:
        kept &= times >= np.sort(times[kept])[-max(int(kept.sum()) // 2, _MIN_RECENT_ROWS) :][0]
    # θ was fitted to the left-out rows too. Akaike's final prediction error allows for that.
    share = min(count_parameters(equation.prior, solution.scores) / summary.row_count, 0.5)
    spread = spread * np.sqrt((1 - share) / (1 + share))
    return fit_quantiles(y[kept], fitted[kept], spread[kept], summary.ties.resolution / 4, zero)


def _sample_left_out(
    block: TaskBlock, sample: RowSample, left_out: LeftOut, weights: RowWeights, model: MixedModel
) -> tuple[Array, ...]:
    noise = block.repeat_by_row(np.exp(2 * weights.log_noise)) / block.weights
    spread = model.compute_spread(noise, left_out.mean, left_out.variance, block.log_link)
    times = np.zeros(len(spread)) if block.times is None else block.times
    return tuple(x[sample] for x in (block.y, left_out.mean, spread, weights.inlier, times))
