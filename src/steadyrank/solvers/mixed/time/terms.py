"""The terms of time in a fit: how they join the model, and how they leave its design at the end."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.covariances.diagonal import PROCESS, Diagonal
from steadyrank.solvers.mixed.curves.basis import Basis
from steadyrank.solvers.mixed.curves.slopes import Curves
from steadyrank.solvers.mixed.equation_state import Equation
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.posterior import TaskFits
from steadyrank.solvers.mixed.terms import CONSTANT, Term
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.mixed.time.paths import CommonPath, Paths, count_knots, merge_knots
from steadyrank.solvers.mixed.time.process import (
    FIRST_TREND,
    STATE_COUNT,
    TRANSIENT,
    Process,
    choose_timescales,
    compute_time_deltas,
)
from steadyrank.solvers.mixed.time.seasons import Band, find_seasons
from steadyrank.solvers.mixed.time.shocks import round_times
from steadyrank.solvers.multitask.data import TaskBlock

# The variances start at these multiples of a row's noise: the process's components, and a harmonic.
_START_VARIANCES, _START_SEASON_VARIANCE = np.array([0.3, 0.3, 0.01, 0.003]), 0.1
# With fewer tasks, each one's process stands for the common one too.
_MIN_TASKS = 2
# Fewer periods cannot show the variance of their shocks.
_MIN_SHOCKS = 8


class Timeline(NamedTuple):
    """The table's distinct `periods` and their row `counts`, and its seasons. `duration` and
    `repeated` are as in `CommonPath`.
    """

    periods: Array
    counts: Array
    bands: list[Band]
    calendar: Calendar
    duration: float
    repeated: bool

    def list_shock_periods(self) -> Array:
        """Return the whole steps with several rows that lie before the common transient's
        columns.
        """
        components, spans = self.calendar.components, self.calendar.spans
        older = self.periods <= spans[components == TRANSIENT, 0].min(initial=np.inf)
        steps, indices = np.unique(round_times(self.periods[older]), return_inverse=True)
        shared = steps[np.bincount(indices, self.counts[older]) > 1]
        return shared if len(components) and len(shared) >= _MIN_SHOCKS else shared[:0]


def build_timeline(data: Blocks[TaskBlock], season_lengths: tuple[float, ...]) -> Timeline:
    periods, counts = count_periods(data)
    tasks, duration, repeats = data.sum(_sum_time_deltas)
    bands = find_seasons(data, season_lengths, periods[0], periods[-1])
    calendar = Calendar(
        np.vstack([np.empty((0, 3)), *(x.waves for x in bands)]),
        choose_timescales(duration / tasks),
    )
    if tasks >= _MIN_TASKS and len(periods) > 1:
        calendar = calendar.add_process(periods, range(FIRST_TREND, STATE_COUNT))
    return Timeline(periods, counts, bands, calendar, duration / tasks, bool(repeats))


def count_periods(data: Blocks[TaskBlock]) -> tuple[Array, Array]:
    """Return the distinct times, and the rows of each."""
    times, counts = np.hstack(data.map(_count_periods))
    periods, indices = np.unique(times, return_inverse=True)
    return periods, np.bincount(indices, counts)


def add_time_terms(equation: Equation, timeline: Timeline, noise: float) -> None:
    """Append the calendar's columns and the tasks' process. `noise` is a row's variance over φ."""
    for band in timeline.bands:
        columns = equation.prior.width + np.arange(2 * len(band.waves))
        variance = Diagonal.create_shared(len(columns), _START_SEASON_VARIANCE * noise)
        for index in range(1 + (band.by_task and len(equation.prior.task.columns) > 0)):
            equation.append_columns(index, columns, variance)
    equation.shock_periods = timeline.list_shock_periods()
    components, variances = timeline.calendar.components, _START_VARIANCES * noise
    if len(components):
        shared = Diagonal.create(variances, PROCESS)._replace(components=components)
        equation.append_columns(0, equation.prior.width + np.arange(len(components)), shared)
    process = Term.create(np.full(STATE_COUNT, CONSTANT), Diagonal.create(variances, PROCESS))
    equation.prior = replace(
        equation.prior,
        terms=(*equation.prior.terms, process),
        timescales=timeline.calendar.timescales,
    )


def extract_common_path(model: MixedModel, basis: Basis, timeline: Timeline) -> CommonPath:
    """Return the common process that the `model` has in its columns."""
    calendar, columns, periods = timeline.calendar, basis.list_process_columns(), timeline.periods
    loadings, variances = calendar.build_states(periods[-1:])[0], np.zeros(STATE_COUNT)
    variances[calendar.components] = model.prior.common.diagonal.expand_variances()[columns]
    state = loadings @ model.mean[columns]
    values = calendar.build_values(periods, model.mean[columns]) - state[0]
    knots = merge_knots(
        np.array([periods, values, timeline.counts]), np.array([0, len(periods)]), count_knots(1)
    )
    state[0], covariance = 0, np.zeros((STATE_COUNT, STATE_COUNT))
    paths = Paths(
        periods[-1:],
        state[None],
        covariance[None],
        knots,
        np.zeros(1),
        np.zeros((1, 2)),
        np.ones(1),
    )
    lengths = np.unique([band.length for band in timeline.bands if band.length < np.inf])
    return CommonPath(
        paths,
        Process(variances, calendar.timescales),
        timeline.duration,
        timeline.repeated,
        lengths,
    )


def drop_process_columns(
    model: MixedModel, fits: Blocks[TaskFits]
) -> tuple[MixedModel, Blocks[TaskFits]]:
    """Return the model and its tasks with the common process's last value in the intercepts."""
    assert model.curves is not None
    assert model.shape is not None
    assert model.correlation is not None
    curves, basis, prior = model.curves, model.curves.basis, model.prior
    assert basis.calendar is not None
    dropped = basis.list_process_columns()
    kept = np.setdiff1d(np.arange(prior.width), dropped)
    folding, added = np.eye(prior.width)[kept], kept[basis.linear_width :] - basis.linear_width
    folding[0, dropped] = curves.means[dropped]
    basis = basis._replace(
        factors=basis.factors[added],
        scales=basis.scales[added],
        calendar=Calendar(basis.calendar.waves),
    )
    diagonal = prior.common.diagonal
    used, components = np.unique(diagonal.components[kept], return_inverse=True)
    common = Term.create(kept, Diagonal(components, *(x[used] for x in diagonal[1:])))
    terms = tuple(
        x._replace(columns=np.where(x.columns < 0, x.columns, np.searchsorted(kept, x.columns)))
        for x in (common, *prior.terms[1:])
    )
    smaller = replace(
        model,
        prior=replace(prior, terms=terms),
        mean=folding @ model.mean,
        covariance=folding @ model.covariance @ folding.T,
        mean_squares=model.mean_squares[kept],
        shape=model.shape[np.ix_(kept, kept)],
        correlation=model.correlation[np.ix_(kept, kept)],
        curves=Curves(
            basis, curves.jacobian[:, kept], curves.means[kept], curves.factor_means[added]
        ),
    )
    return smaller, fits.apply(_fold_tasks, folding, kept)


def _fold_tasks(fits: TaskFits, folding: Array, kept: Array) -> TaskFits:
    variances = fits.variances._replace(centres=fits.variances.centres[:, kept])
    return fits._replace(
        coef=fits.coef @ folding.T, variances=variances, information=fits.information[:, kept]
    )


def _count_periods(block: TaskBlock) -> Array:
    assert block.times is not None
    return np.array(np.unique(block.times, return_counts=True))


def _sum_time_deltas(block: TaskBlock) -> tuple[int, float, int]:
    assert block.times is not None
    time_deltas = compute_time_deltas(block.times, block.starts)
    return len(block.tasks), float(time_deltas.clip(0).sum()), int(np.sum(time_deltas == 0))
