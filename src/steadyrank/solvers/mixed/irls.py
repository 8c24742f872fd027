"""The one loop. An iteration solves for the posterior, and then moves the row weights and θ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from operator import attrgetter, itemgetter

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import label_layout
from steadyrank.solvers.mixed.curves.basis import Basis, expand_block
from steadyrank.solvers.mixed.curves.regions import REGION_COUNT, admit_rows, find_regions
from steadyrank.solvers.mixed.curves.search import create_search
from steadyrank.solvers.mixed.equation import Predictor, build_working_rows, compute_row_variance
from steadyrank.solvers.mixed.equation_state import Equation, add_slopes, share_variances
from steadyrank.solvers.mixed.level_noise import find_levels
from steadyrank.solvers.mixed.multinomial import (
    average_classes,
    order_classes,
    select_own_class,
    subtract_mean,
    sweep_classes,
)
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.row_weights import (
    LeftOut,
    Noise,
    RowWeights,
    learn_noise,
    predict_movements,
    update_weights,
)
from steadyrank.solvers.mixed.sampling import RowSample
from steadyrank.solvers.mixed.start import DataSummary, start_prior, start_rows, summarize_data
from steadyrank.solvers.mixed.task_means import select_task_means
from steadyrank.solvers.mixed.time.terms import Timeline, add_time_terms
from steadyrank.solvers.mixed.variance_function import choose_power
from steadyrank.solvers.multitask.data import TaskBlock

CHANGE = "change in standard errors"
# While the fit is rough, every large residual loses weight, and W and the costly slopes wait.
WARMUP_ITERATIONS = 2
# The noise model's medians jump a little at every change of the fit. So it is held this many
# iterations after the last new term, or once they move the fit by this share of its standard
# errors.
_MAX_NOISE_ITERATIONS, _MIN_NOISE_CHANGE = 6, 0.1
# W may gain columns until this many iterations after the last new term. Later, each would only
# take over a part of D that the one before had freed.
_RANK_ITERATIONS = 3
# θ, τ and the weights move at once, and may circle round their fixed point. So from this many
# iterations after the last new term, each step is shorter by this factor.
_UNDAMPED_ITERATIONS, _DAMPING = 20, 0.9
# A search for curves follows every other iteration, while it finds some, and this often at most.
_MAX_SEARCHES = 5
# Outlier tasks and W differ by class, which moves the classes' mean η a little from 0. So it is
# reset only while the change falls by this factor in an iteration.
_CENTRING_RATE = 0.8
# A category of more levels starts common to all tasks: its cost grows with their square.
_MAX_VARYING_LEVELS = 16


@dataclass(frozen=True)
class State:
    """Each of the `equations` is solved. The `weights` have already moved on from that solution.

    `basis` has the columns that the design has gained.
    """

    summary: DataSummary
    basis: Basis | None
    equations: list[Equation]
    weights: Blocks[RowWeights]
    left_out: Blocks[LeftOut]
    noise: Noise


def run_irls(
    linear: Blocks[TaskBlock],
    samples: Blocks[RowSample],
    options: Options,
    timeline: Timeline | None,
) -> Iterator[tuple[State, float]]:
    """Yield the state, and its change from the last. `linear` has the linear columns alone."""
    search = None
    logged = linear.map(attrgetter("families"))[0] == (QUASI_POISSON,)
    if options.curves is not None or logged or timeline:
        search = create_search(linear, samples, options)
    data = linear if search is None else linear.apply(expand_block, search.basis)
    summary = summarize_data(data, samples, options.robust, options.zero)
    free = ~options.common if search is None else search.mark_slope_columns(~options.common)
    free[: summary.intercept] = False
    categories = _list_large_categories(summary, free, options)
    free &= (summary.mean_squares > 0) & ~np.isin(
        np.arange(len(free)), np.hstack([-1, *categories])
    )
    equations, weights = _start_equations(data, summary, free, options)
    if timeline and search:
        search.add_calendar(timeline.calendar)
        data = linear.apply(expand_block, search.basis)
        for equation in equations:
            working = data.apply(build_working_rows, equation.predictors, weights)
            add_time_terms(equation, timeline, compute_row_variance(working))
    noise, learning, has_power = Noise(), True, not summary.heteroscedastic
    # The last iteration that ends with a change to the model's terms.
    last_addition, searching = WARMUP_ITERATIONS - 1, search is not None
    last_power, order = -1, order_classes(data, len(equations))
    regions = np.zeros((len(options.common), REGION_COUNT), bool)
    testing = options.task_means and len(equations) == 1 and 0 in equations[0].prior.task.columns
    levels = find_levels(linear, samples)
    centring, last_change = True, np.inf
    for iteration in count():
        views = sweep_classes([data] * len(equations), lambda k: equations[k].predictors, order)
        change = max(equations[k].solve_posterior(view, weights) for k, view in views)
        left_out = data.apply(select_own_class, *(x.updates for x in equations))
        warming_up, age = iteration < WARMUP_ITERATIONS, iteration - last_addition
        if learning:
            noise = learn_noise(
                data, samples, weights, left_out, noise, summary.ties, levels, warming_up
            )
        learning = age < 2 or (
            learning and age < _MAX_NOISE_ITERATIONS and change > _MIN_NOISE_CHANGE
        )
        settled = age > 2 and has_power and not searching and not testing
        if (
            not has_power
            and iteration > WARMUP_ITERATIONS
            and ((age >= 2 and not searching) or iteration >= 5)
        ):
            (equation,), has_power, settled, last_power = equations, True, False, iteration + 1
            noise = choose_power(
                data, equation.working, weights, left_out, noise, equation.predict_left_out
            )
        before = weights
        weights = data.apply(
            update_weights,
            weights,
            left_out,
            noise,
            options.robust,
            warming_up,
            iteration <= last_power,
        )
        if search is not None and searching and summary.ties and options.robust:
            arguments = left_out, search.basis, summary.marginal.spread
            regions |= find_regions(data, weights, search.list_bending_columns(), *arguments)
            weights = (
                data.apply(admit_rows, weights, regions, *arguments) if regions.any() else weights
            )
        basis = None if search is None else search.basis
        state = State(summary, basis, equations, weights, left_out, noise)
        # A row that has just been flagged would otherwise keep its part in the solution.
        dof = sum(x.solution.scores.row_count - x.solution.scores.residual_dof for x in equations)
        pending = np.sqrt(left_out.sum(_sum_movements, before, weights) / max(dof, 1e-3))
        yield state, max(change, pending if settled else 1.0)
        joining = []
        if search is not None and searching and iteration % 2:
            joining = search.find_terms(equations)
            searching = bool(joining) and iteration < 2 * _MAX_SEARCHES - 1
        if testing and not searching and not joining and iteration > WARMUP_ITERATIONS:
            testing, (columns, variances) = False, select_task_means(equations[0], summary, options)
            if len(columns):
                search = search or create_search(linear, samples, options)
                joining = search.list_task_means(columns, variances)
        limit = _DAMPING ** max(age - _UNDAMPED_ITERATIONS, 0)
        for equation in equations:
            equation.update_prior(iteration >= WARMUP_ITERATIONS, age <= _RANK_ITERATIONS, limit)
        share_variances(equations)
        if iteration == WARMUP_ITERATIONS:
            add_slopes(equations, summary.units, np.flatnonzero(free), categories)
        centring, last_change = (
            age < 3 or (centring and change < _CENTRING_RATE * last_change),
            change,
        )
        if len(equations) > 1 and centring:
            mean = data.apply(average_classes, *(x.predictors for x in equations))
            for equation in equations:
                equation.predictors = equation.predictors.apply(subtract_mean, mean)
        if search is not None and joining:
            search.add_terms(joining, equations)
            data, last_addition, learning = (
                linear.apply(expand_block, search.basis),
                iteration,
                True,
            )


def _sum_movements(left_out: LeftOut, before: RowWeights, after: RowWeights) -> float:
    return float(predict_movements(left_out, before, after).sum())


def _start_equations(
    data: Blocks[TaskBlock], summary: DataSummary, free: Array, options: Options
) -> tuple[list[Equation], Blocks[RowWeights]]:
    started = data.apply(start_rows, summary.marginal, options.robust)
    eta, weights = started.apply(itemgetter(0)), started.apply(itemgetter(1))
    predictors, classes = data.apply(Predictor.create, eta), data.map(attrgetter("classes"))[0]
    varying, counts = free & (summary.varies | (not summary.intercept)), options.label_counts
    components = label_layout.find_components(data, counts) if len(counts) else None
    order = list(range(classes if classes > 2 else 1))
    views = sweep_classes([data] * len(order), lambda _: predictors, order)
    priors = [
        start_prior(view, eta, weights, summary, varying, len(counts), options.unshrunk)
        for _, view in views
    ]
    return [Equation(x, predictors, summary, options, components) for x in priors], weights


def _list_large_categories(summary: DataSummary, free: Array, options: Options) -> list[Array]:
    """Return the columns of each large category that may vary by task."""
    if not summary.intercept or options.rank is not None:
        return []
    large = (np.arange(len(free))[x][(free & summary.varies)[x]] for x in options.categories)
    return [columns for columns in large if len(columns) > _MAX_VARYING_LEVELS]
