"""A summary of the data, and the state from which the loop starts."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import BINOMIAL, GAUSSIAN, POISSON
from steadyrank.core.noise.model import NoiseModel, fit_noise
from steadyrank.core.noise.ties import Ties, find_ties
from steadyrank.core.scale import compute_median, compute_run_medians
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.covariances.diagonal import (
    COMMON_SLOPES,
    INTERCEPT,
    TASK_SLOPES,
    Diagonal,
)
from steadyrank.solvers.mixed.factorization import solve_common
from steadyrank.solvers.mixed.likelihood import expand_likelihood
from steadyrank.solvers.mixed.reml import Limits
from steadyrank.solvers.mixed.row_weights import RowWeights, discount_residuals
from steadyrank.solvers.mixed.sampling import RowSample, gather_columns
from steadyrank.solvers.mixed.terms import CONSTANT, Prior, Term
from steadyrank.solvers.mixed.zeros import are_zeros_explained
from steadyrank.solvers.multitask.data import TaskBlock

# Ratios of variances beyond this are lost in rounding.
MAX_VARIANCE_RATIO = 1e12
# Under a link, a standardised slope beyond 10 only ever comes from separable classes.
_MAX_LINK_VARIANCE = 100.0
# A slope's prior is flat at this multiple of the variance that the data suggest. Beyond it, the
# directions that a category's indicators leave undetermined would cost precision.
_FLAT_FACTOR = 1e4
# Fewer zeros are too few for a normal test of their rate.
_MIN_ZEROS = 15


@dataclass(frozen=True)
class Marginal:
    """The distribution of all responses, per unit of exposure for counts.

    It tells which of them are outliers whatever their task, such as a sentinel or another unit.
    Under a log link, noise is measured against that of `typical_count`, and is taken to be at least
    that of `least_count`.
    """

    centre: float
    spread: float
    typical_count: float
    least_count: float
    model: NoiseModel | None


@dataclass(frozen=True)
class DataSummary:
    """`ties` is None for labels. `mean_squares` are those of the columns, and `within` their
    variances inside tasks. `varies` says whether each column ever differs inside a task.

    `units` are E x² / E x⁴, the squared slopes at which the columns have equal effects where they
    matter. Per standard deviation, a rare level or a long tail would get a far wider prior.
    """

    row_count: int
    task_count: int
    class_count: int
    intercept: bool
    varies: Array
    mean_squares: Array
    within: Array
    units: Array
    samples: Blocks[RowSample]
    ties: Ties | None
    marginal: Marginal
    limits: Limits
    heteroscedastic: bool


def summarize_data(
    data: Blocks[TaskBlock], samples: Blocks[RowSample], robust: bool, zero: float
) -> DataSummary:
    """`zero` is the response that is 0 in the user's units, under the identity link."""
    rows, tasks, changes, squares, fourth, between = data.sum(_sum_columns)
    families, intercept, log_link, classes = data.map(
        attrgetter("families", "intercept", "log_link", "classes")
    )[0]
    y, rates, weights = gather_columns(data.map(_sample_responses, samples))
    ties: Ties | None = find_ties(y)
    zero = 0.0 if log_link else zero
    if (
        ties
        and robust
        and zero not in ties.atoms
        and np.count_nonzero(y == zero) >= _MIN_ZEROS
        and are_zeros_explained(data, zero)
    ):
        ties = ties._replace(atoms=(zero, float(np.fmax(*ties.atoms))))
    centre, rate_ties = (
        compute_median(rates),
        ties if ties and (rates == y).all() else find_ties(rates),
    )
    spread = rate_ties.estimate_scale(rates, rates - centre, np.ones(len(y)))
    if families != (BINOMIAL,) and not log_link:
        limits = Limits(spread**2 / MAX_VARIANCE_RATIO, np.inf, MAX_VARIANCE_RATIO)
    else:
        # Zeros, and labels, cannot show that the noise is less than their family's. Nor can labels
        # show that it is more.
        binomial = families == (BINOMIAL,)
        pure = np.average((y % 1 == 0) if binomial else (y == 0), weights=weights) ** 2
        event = 1.0 if binomial or not (y > 0).any() else compute_median((y * weights)[y > 0])
        event = min(event, 1.0) if families == (POISSON,) else event
        least = max(pure, 1e-6) * event
        limits = Limits(least, 1 / least if binomial else np.inf, _MAX_LINK_VARIANCE / least)
        ties = None if binomial and pure > 0.25 else ties
    model = fit_noise(rates, np.full(len(y), centre), rate_ties) if robust and ties else None
    counts = 1.0, 1.0
    if log_link and ties and (y > 0).any():
        least_count = max(ties.resolution, compute_median(y[y > 0]) / 20)
        counts = max(compute_median(y), 0) + least_count, least_count
    within, marginal = (
        (squares - between) / max(rows - tasks, 1),
        Marginal(centre, spread, *counts, model),
    )
    return DataSummary(
        rows,
        tasks,
        classes,
        intercept,
        changes > 0,
        squares / rows,
        within,
        (squares + 1e-100) / (fourth + 1e-100),
        samples,
        ties,
        marginal,
        limits,
        families == (GAUSSIAN,) or log_link,
    )


def start_rows(block: TaskBlock, marginal: Marginal, discount: bool) -> tuple[Array, RowWeights]:
    """Return η at each task's level, and weights that discount the responses far from it.

    The level is the median of the rows that the other tasks allow. Of two rows either may be an
    outlier, so a task with fewer than three starts from the population.
    """
    rates, robust = _compute_rates(block), np.ones(len(block.y))
    if block.families == (BINOMIAL,) or not block.usual:
        return block.call_family("compute_start", block.y), RowWeights.create(
            robust, robust, block.sizes < 0
        )
    allowed = robust
    if discount and marginal.model is not None:
        allowed = marginal.model.compute_weights(rates, np.full(len(rates), marginal.centre)).inlier
    levels = compute_run_medians(rates, block.weights * allowed + 1e-30, block.starts)
    eta = block.repeat_by_row(np.where(block.sum_by_task(allowed) > 2.5, levels, marginal.centre))
    if discount:
        robust = discount_residuals((rates - eta) / marginal.spread)
    if not block.quadratic:
        totals = (
            block.sum_by_task(robust * rates.clip(0))
            + max(marginal.centre, 0)
            + marginal.spread / 10
        )
        eta = block.repeat_by_row(np.log(totals / (block.sum_by_task(robust) + 1)))
    # Two rows attest a level that the other tasks allow, and three any level, unless they are equal
    # as a sentinel's are.
    support = np.maximum(
        allowed, 0.8 * (rates != block.repeat_by_row(block.compute_task_medians(rates)))
    )
    return eta, RowWeights.create(robust, allowed, block.sum_by_task(support) > 1.5)


def start_prior(
    data: Blocks[TaskBlock],
    eta: Blocks[Array],
    weights: Blocks[RowWeights],
    summary: DataSummary,
    varying: Array,
    group_count: int,
    unshrunk: Array | None,
) -> Prior:
    """Return θ and φ from a least-squares fit within the tasks. `varying` marks the task's slopes.

    Slopes within tasks may oppose those between them, and the objective then has a maximum for
    each. This start leads to the first.
    """
    rows, tasks, limits = summary.row_count, summary.task_count, summary.limits
    width, first = len(varying), int(summary.intercept)
    units = summary.units
    within, between, total_weight = data.sum(_sum_scatter, eta, weights)
    spare = rows - tasks - np.count_nonzero(summary.varies)
    separate = summary.intercept and spare > width
    gram = within + between * (1 / MAX_VARIANCE_RATIO if separate else 1)
    # With no rows to spare, a flat prior would fit the noise exactly.
    ridge = gram.diagonal()[:width] * (1e-9 if rows > 2 * width else 1.0) + 1e-100
    mean = solve_common(gram, ridge).mean
    contrast = np.append(-mean, 1)
    squares = contrast @ (within if separate else gram) @ contrast
    dispersion = squares / (spare if separate else rows)
    dispersion = min(max(dispersion, limits.min_dispersion), limits.max_dispersion)
    level = max(
        contrast @ between @ contrast / total_weight / dispersion, rows / total_weight / 100
    )
    sizes = mean[first:] ** 2 / units[first:] / dispersion
    noise = rows / total_weight
    variances = np.append(np.zeros(first), sizes + sizes.sum() / width + noise / width) * units
    variances = np.minimum(variances, limits.max_variance)
    is_slope = np.arange(width) >= first
    flat = (
        ~is_slope if unshrunk is None else ~is_slope | np.pad(unshrunk, (0, width - len(unshrunk)))
    )
    variances[flat] = np.minimum(_FLAT_FACTOR * variances[flat], limits.max_variance)
    variances[:first] = min(100 * limits.max_variance, 1e14)
    terms = [
        Term.create(
            np.arange(width),
            Diagonal.create(variances, np.where(flat, INTERCEPT, COMMON_SLOPES), units),
        )
    ]
    columns = np.flatnonzero((varying | ~is_slope) & (1 < tasks < rows))
    level = min(level if separate else noise, limits.max_variance)
    variances = np.where(is_slope, noise * units / width, level)[columns]
    pools = np.where(is_slope, TASK_SLOPES, INTERCEPT)[columns]
    terms.append(Term.create(columns, Diagonal.create(variances, pools, units[columns])))
    intercepts = Term.create(
        np.array([0 if first else CONSTANT]), Diagonal.create(np.full(1, noise), INTERCEPT)
    )
    return Prior((*terms, *[intercepts] * group_count), float(dispersion))


def _compute_rates(block: TaskBlock) -> Array:
    if block.offset is None or block.families == (BINOMIAL,):
        return block.y
    return block.y - block.offset if block.quadratic else block.y / np.exp(block.offset)


def _sample_responses(block: TaskBlock, sample: RowSample) -> tuple[Array, ...]:
    return block.y[sample], _compute_rates(block)[sample], block.weights[sample]


def _sum_columns(block: TaskBlock) -> tuple[int, int, Array, Array, Array, Array]:
    squares = block.X**2
    return (
        len(squares),
        len(block.tasks),
        block.mark_varying_columns().astype(np.int64),
        block.weights @ squares,
        block.weights @ squares**2,
        (1 / block.sum_by_task(block.weights)) @ block.correlate_columns(block.weights) ** 2,
    )


def _sum_scatter(block: TaskBlock, eta: Array, weights: RowWeights) -> tuple[Array, Array, float]:
    """Return the scatter of [X, working response] within and between tasks, and the weight."""
    expansion = expand_likelihood(block, eta, np.zeros(len(eta)))
    rows = np.column_stack([block.X, eta + expansion.residual])
    precision = expansion.precision * weights.robust
    totals = block.sum_by_task(precision)
    means = block.sum_by_task(rows * precision[:, None]) / totals[:, None]
    rows = (rows - block.repeat_by_row(means)) * np.sqrt(precision)[:, None]
    return rows.T @ rows, means.T * totals @ means, float(totals.sum())
