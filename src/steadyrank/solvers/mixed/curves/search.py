"""Which curves and interactions join the model.

A block with the variance 0 is absent, so this maximises the same objective as `reml`, over
variances that start at 0.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.covariances.diagonal import Diagonal
from steadyrank.solvers.mixed.curves.basis import LINEAR, LOG, Basis, fit_warps
from steadyrank.solvers.mixed.curves.candidates import (
    Candidate,
    Feature,
    Key,
    build_curve,
    build_logarithm,
    build_task_mean,
    list_curves,
    list_interactions,
)
from steadyrank.solvers.mixed.curves.gains import Statistics, select_blocks, sum_statistics
from steadyrank.solvers.mixed.equation import WorkingRows
from steadyrank.solvers.mixed.equation_state import Equation
from steadyrank.solvers.mixed.factorization import BlockFit
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.sampling import RowSample, gather_columns
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts

# Of more features than this, a search takes those whose curves best match the residuals.
_MAX_CURVES = 24
# A task's own curve has this many orders, and needs this score. A search adds at most this many.
_TASK_ORDERS, _MIN_TASK_SCORE, _MAX_TASK_CURVES = 6, 2.5, 2
# With fewer rows in a mean task, a curve of its own cannot be told from noise.
_MIN_TASK_ROWS = 3
# A table with one bend or interaction likely has more, so only the first pays this on top.
_FIRST_PENALTY = 2.5
# A sample needs this many rows for each order of a curve.
_ROWS_PER_ORDER = 5
# With exactly as many orders as distinct values, the one curve through all of them can oscillate by
# a hundred times their range. Beyond this many values, spare orders keep it smooth.
_MAX_EXACT_VALUES = 9


class Addition(NamedTuple):
    """A common block or, without a `candidate`, the tasks' own curves. One variance an equation."""

    key: Key
    candidate: Candidate | None
    variances: Array


class CurveSearch:
    """The `basis` so far. `blocks` has the design's columns of each block in the model."""

    def __init__(
        self,
        basis: Basis,
        features: list[Feature],
        varying: Array,
        interactions: bool,
        samples: Blocks[RowSample],
    ) -> None:
        self.basis, self.blocks = basis, dict[Key, Array]()
        self._features, self._varying = features, varying
        self._interactions, self._samples = interactions, samples

    def add_block(self, candidate: Candidate) -> Array:
        """Return the block's columns in the design."""
        first = self.basis.linear_width + len(self.basis.scales)
        self.basis = self.basis.append_columns(candidate.factors, candidate.scales)
        self.blocks[candidate.key] = first + np.arange(len(candidate.scales))
        return self.blocks[candidate.key]

    def add_calendar(self, calendar: Calendar) -> None:
        """Give the design the columns that are functions of time."""
        factors, scales = np.zeros((calendar.width, 2, 2), np.int64), np.ones(calendar.width)
        self.basis = self.basis.append_columns(factors, scales)._replace(calendar=calendar)

    def list_bending_columns(self) -> Array:
        return np.array([x.columns[0] for x in self._features if x.max_order], np.int64)

    def mark_slope_columns(self, free: Array) -> Array:
        """Return the `free` linear columns in the design, with logarithms in place of their own."""
        free = np.append(free, np.zeros(len(self.basis.scales), bool))
        for (_, column), logarithm in self.blocks.items():
            free[logarithm], free[column] = free[column], False
        return free

    def find_terms(self, equations: list[Equation]) -> list[Addition]:
        """Return the terms that should join every equation's prior."""
        bending, keys = self._list_bending_features(equations), set(self.blocks)
        candidates = list_curves(bending, self.basis, keys)
        if self._interactions:
            candidates += list_interactions(self._rank_features(equations), self.basis, keys)
        if not candidates and not bending:
            return []
        factors = np.concatenate([self.basis.factors[:0], *(x.factors for x in candidates)])
        scales = np.concatenate([np.empty(0), *(x.scales for x in candidates)])
        offered = self.basis._replace(factors=factors, scales=scales)
        width, starts = (
            equations[0].prior.width,
            compute_starts(np.array([len(x.scales) for x in candidates])),
        )
        located = self.blocks | {
            x.key: width + 1 + np.arange(a, b)
            for x, a, b in zip(candidates, starts, starts[1:], strict=False)
        }
        sums = [self._sum_statistics(equation, offered) for equation in equations]
        first_penalty = (
            0.0 if any(key[0] not in ("log", "mean") for key in keys) else _FIRST_PENALTY
        )
        penalties = np.array([x.penalty for x in candidates]) + np.log(len(equations))
        variances = np.array(
            [
                select_blocks(*x, starts, penalties, first_penalty)
                for x in zip(equations, sums, strict=True)
            ]
        )
        joining = [
            Addition(x.key, x, own)
            for x, own in zip(candidates, variances.T, strict=True)
            if own.any()
        ]
        # A curve that the tasks share would pass for their own, so theirs wait for it.
        waiting = {x.key[1] for x in joining if x.key[0] == "log" or x.key[::2] == ("curve", 0)}
        for feature, own in self._select_task_curves(equations, sums, bending, located, waiting):
            if (curve := build_curve(feature, 0)).key not in self.blocks:
                joining.append(Addition(curve.key, curve, own))
            joining.append(Addition(("task", curve.key[1]), None, own))
        return joining

    def add_terms(self, additions: list[Addition], equations: list[Equation]) -> None:
        for key, candidate, variances in additions:
            if candidate is None:
                self.blocks[key] = self.blocks["curve", key[1], 0][:_TASK_ORDERS]
            columns = self.blocks[key] if candidate is None else self.add_block(candidate)
            for equation, variance in zip(
                equations, variances.clip(variances.max() / 30), strict=True
            ):
                equation.append_columns(
                    int(candidate is None), columns, Diagonal.create_shared(len(columns), variance)
                )

    def list_task_means(self, columns: Array, variances: Array) -> list[Addition]:
        """Return the terms for the means of these design `columns`, which are linear or
        logarithms.
        """
        width, additions = self.basis.linear_width, []
        for j, variance in zip(columns.tolist(), variances, strict=True):
            factor = (j, LINEAR) if j < width else self.basis.factors[j - width, 0].tolist()
            mean = build_task_mean(*factor)
            additions.append(Addition(mean.key, mean, np.array([variance])))
        return additions

    def _sum_statistics(self, equation: Equation, offered: Basis) -> Statistics:
        arguments = equation.working, equation.predictors, equation.solution.common.mean
        extras = equation.prior, offered, equation.predict_groups(), equation.solution.shocks
        return equation.data.sum(sum_statistics, self._samples, *arguments, *extras)

    def _list_bending_features(self, equations: list[Equation]) -> list[Feature]:
        features = [feature for feature in self._features if feature.max_order]
        if len(features) <= _MAX_CURVES:
            return features
        curves = [
            build_curve(feature._replace(max_order=min(feature.max_order, 4)), 0)
            for feature in features
        ]
        factors, scales = (np.concatenate([x[k] for x in curves]) for k in (1, 2))
        basis = self.basis._replace(factors=factors, scales=scales)
        squares = sum(
            x.data.sum(
                _correlate_residuals, self._samples, x.working, x.solution.scores.fits, basis
            )
            ** 2
            for x in equations
        )
        scores = np.add.reduceat(
            squares, compute_starts(np.array([len(x.scales) for x in curves]))[:-1]
        )
        scores += np.array([x.key in self.blocks for x in curves]) * scores.max()
        return [features[k] for k in np.sort(np.argsort(-scores)[:_MAX_CURVES])]

    def _rank_features(self, equations: list[Equation]) -> list[Feature]:
        """Return the features by the variance of their terms, the largest first."""
        basis, width = self.basis, self.basis.linear_width
        squares = np.sum(
            [x.solution.common.mean**2 + x.compute_task_variances() for x in equations], axis=0
        )
        added = squares[width:] * basis.scales**2 * np.where(basis.factors[:, 0, 1] == LOG, 1, 0.5)
        added *= basis.factors[:, 1, 1] == 0
        sizes = squares[:width] * basis.warps.deviations**2
        sizes += np.bincount(basis.factors[:, 0, 0], added, width)
        return sorted(self._features, key=lambda feature: -sizes[feature.columns].sum())

    def _select_task_curves(
        self,
        equations: list[Equation],
        sums: list[Statistics],
        features: list[Feature],
        located: dict[Key, Array],
        waiting: set,
    ) -> list[tuple[Feature, Array]]:
        """Return the features whose curves differ by task, with each equation's variance."""
        found = []
        scores = equations[0].solution.scores
        if (
            not len(equations[0].prior.task.columns)
            or scores.row_count < _MIN_TASK_ROWS * scores.tasks.task_count
        ):
            return []
        # While θ still moves, the slopes show an excess too, and a curve must pass that.
        dispersions = np.array([x.prior.dispersion for x in equations])
        own_columns = equations[0].prior.task.columns
        slopes = own_columns[(own_columns > 0) & (own_columns < self.basis.linear_width)]
        misfits = np.array([x.tasks[:2, slopes].sum(axis=1) for x in sums]).T + 1e-300
        baseline = (
            np.maximum(misfits[0] / (dispersions * misfits[1]), 1) if len(slopes) > 1 else 1.0
        )
        for feature in features:
            column = int(feature.columns[0])
            if self._varying[column] and column not in waiting and ("task", column) not in located:
                columns = located["curve", column, 0][:_TASK_ORDERS]
                totals = np.array([x.tasks[:, columns].sum(axis=1) for x in sums]).T
                noise = np.array([x.noise[:, columns].sum(axis=1) for x in sums]).T + 1e-300
                inflation = np.maximum(noise[0] / (dispersions * noise[1]), baseline)
                excess = totals[0] / dispersions - inflation * totals[1]
                variance = np.maximum(2 * totals[2], 2 / 3 * totals[3] / dispersions**2)
                score = excess.sum() / np.sqrt(variance.sum() + 1e-300)
                if score > _MIN_TASK_SCORE:
                    own = np.maximum(excess, excess.mean() / 3) / (totals[2] + 1e-300)
                    found.append((-score, column, feature, own))
        return [
            (feature, own)
            for *_, feature, own in sorted(found, key=lambda x: x[:2])[:_MAX_TASK_CURVES]
        ]


def create_search(
    data: Blocks[TaskBlock], samples: Blocks[RowSample], options: Options
) -> CurveSearch:
    """Under a log link, the logarithms of skewed features are in the model from the start."""
    log_link = data.map(attrgetter("log_link"))[0]
    X, lows, highs, changes = gather_columns(data.map(_sample_features, samples))
    warps, counts = fit_warps(X, lows.min(axis=0), highs.max(axis=0))
    allowed = np.zeros(len(counts), bool) if options.curves is None else options.curves
    counts[len(counts) - options.product_count :] = 1
    features = _list_features(counts, options.categories, allowed, len(X))
    bends = np.isin(np.arange(len(counts)), [x.columns[0] for x in features if x.max_order])
    warps = warps._replace(shifts=np.where(bends, warps.shifts, np.inf))
    basis = Basis.create(warps, log_link and options.curves is not None)
    varying = changes.any(axis=0) & ~options.common
    search = CurveSearch(basis, features, varying, options.interactions, samples)
    for column in np.flatnonzero(np.isfinite(warps.shifts) & log_link):
        search.add_block(build_logarithm(int(column)))
    return search


def _sample_features(block: TaskBlock, sample: RowSample) -> tuple[Array, ...]:
    X = block.X
    return X[sample], X.min(axis=0)[None], X.max(axis=0)[None], block.mark_varying_columns()[None]


def _list_features(
    value_counts: Array, categories: tuple[slice, ...], allowed: Array, row_count: int
) -> list[Feature]:
    """Return the features among the linear columns. Only the `allowed` columns may bend."""
    numeric = value_counts > 1
    features = []
    for category in categories:
        if len(columns := np.arange(len(numeric))[category][numeric[category]]):
            features.append(Feature(columns, 0))
        numeric[category] = False
    orders = np.where(value_counts > _MAX_EXACT_VALUES, 2 * value_counts, value_counts - 1)
    orders = np.minimum(orders, row_count // _ROWS_PER_ORDER) * allowed
    orders[orders < 2] = 0
    return features + [Feature(np.array([j]), int(orders[j])) for j in np.flatnonzero(numeric)]


def _correlate_residuals(
    block: TaskBlock, sample: RowSample, working: WorkingRows, fit: BlockFit, basis: Basis
) -> Array:
    X = block.X[sample, : basis.linear_width]
    return (fit.residuals * np.sqrt(working.precision))[sample] @ basis.multiply_factors(X, X)
