"""The expected value of a missing feature, given the rest of its row and its task's other rows.

A regression on such expectations has the slopes of one on the true values, as long as a row's own
response had no part in them. They come from one normal distribution of the features, in their own
units or on their transformed scales, whichever predicts the observed cells better.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.sampling import sample_indices
from steadyrank.core.types import Array
from steadyrank.solvers.features.far_columns import WIDE_COLUMNS
from steadyrank.solvers.features.task_summaries import compute_task_means
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.factors import Factors, compute_principal_factors
from steadyrank.solvers.imputation.fitting import sample_learning_rows
from steadyrank.solvers.imputation.indicators import build_indicators, find_indicators
from steadyrank.solvers.imputation.marginals import (
    Marginals,
    compute_extremes,
    compute_moments,
    fit_marginals,
)
from steadyrank.solvers.imputation.screening import needs_full_covariance
from steadyrank.solvers.imputation.settings import ROUGH_TOL, Cells, Normal

# A table without missing values needs the model only for later rows. It is learned from about this
# many cells, and at least this many rows.
_SPARE_CELLS, _SPARE_ROWS = 30_000, 40
# Below this share of missing values, EM would not move the moments. Its cost grows fast with the
# terms.
_FEW_MISSING, _MAX_INDICATORS = 0.005, 16
# An expectation on a transformed scale is cut at this many standard deviations, since it is
# exponentiated. So is a response, which may be an outlier.
_MAX_SCORE = 4.0
# A column's shift counts as far as it exceeds this many standard errors. The responses are
# taken to show at least this share of it.
_MIN_SHIFT_SCORE, _MIN_SHARE = 2.0, 0.4


class Filled(NamedTuple):
    """The `numbers` without missing values, and their `variances`. Where a category is missing,
    `levels` has what its row adds to the probability of each of `Filler.indicators`.
    """

    numbers: Array
    variances: Array
    levels: Array


class Filler(NamedTuple):
    """The terms are the numbers, then with `grouped` their tasks' means, then the `indicators`.

    With `marginals`, numbers and means are on those scales. A missing number lies `shifts` standard
    deviations above its expectation. The first row is for task means of observed values, and the
    second for those of a fitted model, in which the fills are included.
    """

    centres: Array
    units: Array
    indicators: Array
    grouped: bool
    normal: Normal
    shifts: Array
    marginals: Marginals | None = None

    def fill_cells(
        self, cells: Cells, task_means: Array | None = None, *, fitted: bool = False
    ) -> Filled:
        """Unknown `task_means` are NaN. With `fitted`, they are a fitted model's."""
        missing_numbers, missing = (
            np.isnan(cells.numbers),
            cells.codes[:, self.indicators[:, 0]] < 0,
        )
        numbers, variances, levels = (
            cells.numbers.astype(float),
            np.zeros(missing_numbers.shape),
            0.0 * missing,
        )
        rows, first = (
            np.flatnonzero(missing_numbers.any(axis=1) | missing.any(axis=1)),
            len(self.units) - len(missing.T),
        )
        terms = self.build_terms(
            cells.take_rows(rows), None if task_means is None else task_means[rows]
        )
        means, spreads = self.normal.condition_cells(terms)
        shifts = self.shifts[0]
        if fitted and task_means is not None:
            shifts = np.where(np.isnan(task_means[rows]), *self.shifts)
        expected, spreads = self.convert_moments(
            means[:, : len(missing_numbers.T)] + shifts, spreads
        )
        numbers[missing_numbers], variances[missing_numbers] = (
            expected[missing_numbers[rows]],
            spreads[missing_numbers[rows]],
        )
        levels[rows] = missing[rows] * self.units[first:] * means[:, first:]
        return Filled(numbers, variances, levels)

    def match_fitted_means(
        self, cells: Cells, filled: Array, precision: Array, tasks: Array
    ) -> Filler:
        """Return a copy whose fills have the same average with either kind of task means."""
        rows, weights = np.flatnonzero(np.isnan(cells.numbers).any(axis=1)), precision[:, None]
        rows = rows[sample_indices(len(rows))]
        weighted = compute_task_means(weights * filled, tasks) / compute_task_means(weights, tasks)
        own, fitted = (
            self.normal.condition_cells(self.build_terms(cells.take_rows(rows), means[rows]))[0]
            for means in (compute_task_means(cells.numbers, tasks), weighted)
        )
        missing_numbers = np.isnan(cells.numbers[rows])
        moves = compute_moments(
            np.where(missing_numbers, (own - fitted)[:, : len(missing_numbers.T)], np.nan)
        )[0]
        return self._replace(shifts=self.shifts[0] + np.outer([0, 1], moves))

    def build_terms(self, cells: Cells, task_means: Array | None) -> Array:
        """Return the standardised terms."""
        if self.grouped and task_means is None:
            task_means = np.full(cells.numbers.shape, np.nan)
        terms = _list_terms(
            cells, task_means if self.grouped else None, self.indicators, self.marginals
        )
        return (terms - self.centres) / np.where(self.units, self.units, 1)

    def convert_moments(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Return the numbers' means and variances from those of the terms."""
        width = len(self.shifts.T)
        means, units = means[:, :width], self.units[:width]
        variances = units**2 * variances[:, :width]
        if self.marginals is None:
            return self.centres[:width] + units * means, variances
        means = self.centres[:width] + units * means.clip(-_MAX_SCORE, _MAX_SCORE)
        numbers, slopes = self.marginals.invert_cells(
            means + self.marginals.bends * variances.clip(0, 1) / 2
        )
        return numbers, slopes**2 * variances

    def reorder_columns(self, number_order: Array, code_order: Array) -> Filler:
        """Return the same model for cells whose columns were taken in these orders."""
        terms, width = np.arange(len(self.centres)), len(number_order)
        terms[:width] = number_order
        if self.grouped:
            terms[width : 2 * width] = width + number_order
        normal = self.normal
        if isinstance(normal, Chain):
            normal = Chain(normal.mean[terms], normal.precision[np.ix_(terms, terms)])
        else:
            normal = Factors(*(field[terms] for field in normal))
        categories, levels = self.indicators.T
        indicators = np.column_stack([np.argsort(code_order)[categories], levels])
        marginals = self.marginals and Marginals(*(x[number_order] for x in self.marginals))
        own = self.centres[terms], self.units[terms], indicators, self.grouped, normal
        return Filler(*own, self.shifts[:, number_order], marginals)


def fit_filler(cells: Cells, tasks: Array | None) -> Filler:
    """`tasks` has each row's code."""
    incomplete = np.isnan(cells.numbers).any(axis=0)
    if not incomplete.any() and not (cells.codes < 0).any():
        rows = _list_spare_rows(len(cells.numbers), len(incomplete), tasks)
        cells, tasks = cells.take_rows(rows), None if tasks is None else tasks[rows]
    learned = sample_learning_rows(cells, 0)
    means = None if tasks is None else compute_task_means(cells.numbers, tasks)[learned]
    cells = cells.take_rows(learned)
    linear = _fit_on_scales(cells, means, None)
    if not incomplete.any() or len(incomplete) > WIDE_COLUMNS:
        return linear
    if not (marginals := fit_marginals(cells.numbers)).bends.any():
        return linear
    fillers, errors = (linear, _fit_on_scales(cells, means, marginals)), []
    for filler in fillers:
        expected = filler.convert_moments(
            *filler.normal.condition_cells(filler.build_terms(cells, means))
        )[0]
        misses = compute_moments(
            np.abs(cells.numbers - expected)[:, incomplete] / (marginals.units[incomplete] + 1e-300)
        )[0]
        errors.append(np.log(misses + 1e-9).sum())
    return fillers[int(errors[1] < errors[0] - 1e-6)]


def learn_from_response(
    filler: Filler, cells: Cells, y: Array, tasks: Array | None, replaced: Array
) -> tuple[Array, Array]:
    """Return the `shifts` that the responses show, and the factor on each row's weight.

    If values are not missing at random, the responses of their rows show it. A row with missing
    values is noisier than a complete one. The rows with `replaced` cells may have an outlier
    response too.
    """
    scale = fit_marginals(y[:, None])
    scale = scale if filler.marginals else scale._replace(bends=0 * scale.bends)
    response = scale.transform_cells(y[:, None]).clip(-_MAX_SCORE, _MAX_SCORE)
    response[replaced.any(axis=1)] = np.nan
    means = None if tasks is None else compute_task_means(cells.numbers, tasks)
    terms = filler.build_terms(cells, means)
    # Only the complete rows show a task's level apart from its missing values.
    both = np.hstack(
        [response, np.where(np.isnan(cells.numbers).any(axis=1, keepdims=True), np.nan, response)]
    )
    context = [] if tasks is None else [compute_task_means(both, tasks)]
    joint, index = np.hstack([terms, *context, response]), len(filler.shifts.T)
    normal = _fit_normal(cells, joint[sample_learning_rows(cells, 0)], True)
    missing_numbers = np.isnan(cells.numbers) & ~replaced.any(axis=1, keepdims=True)
    rows = np.flatnonzero(np.isnan(terms[:, :index]).any(axis=1) | (cells.codes < 0).any(axis=1))
    expected, variances = normal.condition_cells(joint[rows])
    prior, spreads = (x[:, :index] for x in filler.normal.condition_cells(terms[rows]))
    moves = (expected[:, :index] - prior) * missing_numbers[rows]
    totals, squares = moves.sum(axis=0), np.sum(moves**2, axis=0)
    # A response reveals as much of a shift as it explains of the missing value's variance.
    shares = (1 - variances[:, :index] / spreads).clip(_MIN_SHARE, 1)
    shifts = totals / np.maximum(np.sum(shares * missing_numbers[rows], axis=0), _MIN_SHARE)
    shifts *= (1 - _MIN_SHIFT_SCORE**2 * squares / (totals**2 + 1e-300)).clip(0)
    complete, precision = joint[rows], np.ones(len(y))
    complete[:, :index] = complete[:, len(terms.T) - len(filler.indicators) : len(terms.T)] = 0
    precision[rows] = np.minimum(normal.condition_cells(complete)[1][:, -1] / variances[:, -1], 1)
    return np.array([shifts, shifts]), precision


def _fit_on_scales(cells: Cells, means: Array | None, marginals: Marginals | None) -> Filler:
    indicators, width = find_indicators(cells.codes, _MAX_INDICATORS), cells.numbers.shape[1]
    terms = _list_terms(cells, means, indicators, marginals)
    origin, end = np.nan_to_num(compute_extremes(terms))
    radius = np.nan_to_num(end - origin)
    terms = (terms - origin) / np.where(radius, radius, 1)
    centres, units = compute_moments(terms)
    terms = (terms - centres) / np.where(units, units, 1)
    incomplete = (
        max(np.isnan(terms[:, :width]).mean(), (cells.codes < 0).mean(axis=0).max(initial=0))
        > _FEW_MISSING
    )
    own = origin + radius * centres, radius * units, indicators, means is not None
    return Filler(
        *own, _fit_normal(cells, terms, bool(incomplete)), np.zeros((2, width)), marginals
    )


def _fit_normal(cells: Cells, terms: Array, refine: bool) -> Normal:
    """Fit from the moments of roughly standardised `terms` with 0 for a missing value. EM may then
    `refine` it.
    """
    filled, size = np.where(np.isnan(terms), 0, terms), terms.shape[1]
    normal: Normal
    if needs_full_covariance(cells, terms, ROUGH_TOL):
        ridge = np.diag(size / 4 + ~filled.any(axis=0) * len(terms))
        normal = Chain(np.zeros(size), len(terms) * np.linalg.inv(filled.T @ filled + ridge))
    else:
        normal = compute_principal_factors(filled, np.ones(size), None)
    return ROUGH_TOL.run_em(normal, terms, np.ones(len(terms)))[0] if refine else normal


def _list_terms(
    cells: Cells, means: Array | None, indicators: Array, marginals: Marginals | None
) -> Array:
    parts = [cells.numbers, *([] if means is None else [means])]
    parts = parts if marginals is None else list(map(marginals.transform_cells, parts))
    return np.hstack([*parts, build_indicators(cells.codes, indicators)])


def _list_spare_rows(count: int, width: int, tasks: Array | None) -> Array:
    """Return a sample of the rows, or of the rows of some whole tasks if there are many."""
    size = max(_SPARE_CELLS // width, _SPARE_ROWS)
    rows = np.arange(count)
    if tasks is not None and count > size:
        rows = np.flatnonzero(tasks % max(min(count // size, int(tasks.max()) // 200), 1) == 0)
    return rows[sample_indices(len(rows), size)]
