"""The columns that curves and interactions add to the design matrix.

Each is a scale times the product of two factors, and a factor is a function of one linear column x:

    order 0          1
    order LINEAR     x, clipped to its training range
    order LOG        log(x − min + c), standardised, where the shift c makes a skewed x symmetric,
                     and compressed in its far tails
    order MEAN       1, as a second factor. In a block of tasks the column is averaged in each.
    order k ≥ 1      cos(π k w(x))

The warp w rises from 0 to 1 over the training range. It is the mean of x's smoothed rank and its
position, so that both dense regions and long tails are resolved. With a prior variance that falls
as k⁻³, the cosines are a penalised spline in its eigenbasis. They are flat beyond the range.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from steadyrank.core.jit import kernel, require_floats
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.multitask.data import TaskBlock

LINEAR, LOG, MEAN, MAX_ORDER = -1, -2, -3, 160
_GRID = np.linspace(0, 1, 33)
_QUANTILES = (np.arange(50) + 0.5) / 50
# The rank is smoothed over this share of the distance between the outer quantiles.
_BANDWIDTH = 0.1
# A column is skewed if its upper tail is this many times as long as its lower.
_MIN_SKEW = 1.5
# The shift is at least this share of the median's distance from the minimum.
_MIN_SHIFT = 0.02
# A logarithm is compressed beyond this many standard deviations. A column that reaches twice as far
# has one even without skew.
_MAX_SCORE = 3.0


class Warps(NamedTuple):
    """One entry for each linear column: its training range, its shift c (infinite unless it is
    skewed), the mean and standard deviation of its logarithm, and w at `_GRID` on that scale.

    `steps` is the typical distance between distinct values, and `deviations` the standard
    deviation.
    """

    lows: Array
    highs: Array
    shifts: Array
    log_means: Array
    log_scales: Array
    tables: Array
    steps: Array
    deviations: Array


class Basis(NamedTuple):
    """Added column m is `scales[m]` times two factors, whose linear columns and orders are
    `factors[m, :, 0]` and `factors[m, :, 1]`. With `bounded`, the linear columns themselves grow
    only logarithmically beyond their range, which under a log link is a power law.

    The columns whose factors are all 0 are those of the `calendar`.
    """

    warps: Warps
    factors: Array
    scales: Array
    bounded: bool
    calendar: Calendar | None = None

    @classmethod
    def create(cls, warps: Warps, bounded: bool) -> Basis:
        return cls(warps, np.empty((0, 2, 2), np.int64), np.empty(0), bounded)

    @property
    def linear_width(self) -> int:
        return len(self.warps.lows)

    @property
    def changes_design(self) -> bool:
        return bool(self.bounded or len(self.scales))

    @property
    def is_mean(self) -> Array:
        """Whether each added column is a mean over its task."""
        return self.factors[:, 1, 1] == MEAN

    @property
    def is_time(self) -> Array:
        """Whether each added column is a function of time."""
        return ~self.factors.any(axis=(1, 2))

    def list_time_columns(self) -> Array:
        return self.linear_width + np.flatnonzero(self.is_time)

    def list_process_columns(self) -> Array:
        """Return the design's columns of the common process, which follow the seasons'."""
        return self.list_time_columns()[2 * len(self.calendar.waves) if self.calendar else 0 :]

    def list_mean_columns(self) -> Array:
        """Return the design's columns that are means over a task."""
        return self.linear_width + np.flatnonzero(self.is_mean)

    def append_columns(self, factors: Array, scales: Array) -> Basis:
        factors, scales = np.concatenate([self.factors, factors]), np.append(self.scales, scales)
        return self._replace(factors=factors, scales=scales)

    def build_grid(self, column: int, count: int) -> Array:
        """Return up to `count` values over a column's range, spread evenly in its warp."""
        low, high, shift = (
            self.warps.lows[column],
            self.warps.highs[column],
            self.warps.shifts[column],
        )
        if high - low == self.warps.steps[column]:
            return np.array([low, high])
        table = self.warps.tables[column]
        positions = np.interp(np.linspace(0, 1, count), table, np.linspace(0, 1, len(table)))
        if np.isfinite(shift):
            return low + shift * np.expm1(positions * np.log1p((high - low) / shift))
        return low + (high - low) * positions

    def expand_design(self, X: Array, times: Array | None) -> Array:
        """Return the linear columns X with the added ones after them, for rows at these `times`."""
        design = self.multiply_factors(X, X, X.shape[1])
        design[:, : X.shape[1]] = X
        if times is not None and self.calendar and len(columns := self.list_time_columns()):
            design[:, columns[0] : columns[-1] + 1] = self.calendar.build_columns(times)
        if self.bounded:
            inside = X.clip(self.warps.lows, self.warps.highs)
            if (excess := X - inside).any():
                units = self.warps.deviations
                logs = units * np.log1p(np.abs(excess) / units)
                design[:, : X.shape[1]] = inside + np.copysign(logs, excess)
        return design

    def multiply_factors(self, first: Array, second: Array, skipped: int = 0) -> Array:
        """Return the added columns, with the two factors taken at different rows.

        The result starts with `skipped` columns that are not set.
        """
        arguments = self.warps, self.factors, self.scales, skipped
        return _multiply_factors(
            require_floats(first), require_floats(second), first is second, *arguments
        )


def expand_block(block: TaskBlock, basis: Basis | None) -> TaskBlock:
    if basis is None or not basis.changes_design:
        return block
    design = basis.expand_design(block.X, block.times)
    if len(columns := basis.list_mean_columns()):
        weights = block.weights[:, None]
        design[:, columns] = block.repeat_by_row(
            block.sum_by_task(weights * design[:, columns]) / block.sum_by_task(weights)
        )
    return replace(block, design=design)


def fit_warps(X: Array, lows: Array, highs: Array) -> tuple[Warps, Array]:
    """Return the warps, and each column's number of distinct values, from a sample of the rows."""
    ordered = np.sort(X.T)
    counts = 1 + np.count_nonzero(np.diff(ordered) > 1e-9 * (highs - lows)[:, None], axis=1)
    points = ordered[:, (_QUANTILES * len(X)).astype(np.int64)] - lows[:, None]
    lower, upper, middle = points[:, 2], points[:, -3], (points[:, 24] + points[:, 25]) / 2
    skewed = (counts > 3) & (upper - middle > _MIN_SKEW * (1 + 1e-6) * (middle - lower))
    symmetric = (middle**2 - lower * upper) / np.where(skewed, lower + upper - 2 * middle, 1)
    least = np.where(middle > 0, _MIN_SHIFT * middle, points.mean(axis=1))
    shifts = np.where(skewed, np.maximum(symmetric, least), np.inf)
    spans = np.where(highs > lows, highs - lows, 1)
    # Without skew, a very large shift makes the logarithm a straight line.
    finite, radius = np.minimum(shifts, 1e6 * spans), np.maximum(middle, spans - middle)
    shifts = np.where(
        (counts > 3) & (upper > lower) & (radius > 2 * _MAX_SCORE * points.std(axis=1)),
        finite,
        shifts,
    )
    logs, ends = np.log1p(points / finite[:, None]), np.log1p(spans / finite)
    positions = logs / ends[:, None]
    widths = _BANDWIDTH * np.maximum(positions[:, -3] - positions[:, 2], 0.2)
    ranks = ndtr((_GRID[:, None] - positions[:, None, ::2]) / widths[:, None, None]).mean(axis=2)
    ranks = (ranks - ranks[:, :1]) / (ranks[:, -1:] - ranks[:, :1])
    moments = logs.mean(axis=1), logs.std(axis=1) + 1e-9 * ends
    steps = spans / np.maximum(counts - 1, 1)
    return Warps(
        lows, highs, shifts, *moments, (ranks + _GRID) / 2, steps, X.std(axis=0) + 1e-100
    ), counts


@kernel
def _multiply_factors(
    first: Array,
    second: Array,
    same: bool,
    warps: Warps,
    factors: Array,
    scales: Array,
    skipped: int,
) -> Array:
    """Tabulate each used column's factors for a run of rows, by Chebyshev's recurrence."""
    width, count, run = first.shape[1], len(scales), 64
    orders, offsets, size = np.full(width, MEAN - 1), np.zeros(width, np.int64), 0
    for m in range(count):
        for side in range(2):
            orders[factors[m, side, 0]] = max(orders[factors[m, side, 0]], factors[m, side, 1], 0)
    for j in range(width):
        offsets[j] = size - MEAN
        size += orders[j] - MEAN + 1
    result, tables = np.empty((len(first), skipped + count)), np.zeros((2, size, run))
    segments = warps.tables.shape[1] - 1
    for low in range(0, len(first), run):
        rows = min(run, len(first) - low)
        for side in range(2 - same):
            X, table = second if side else first, tables[side]
            for j in range(width):
                at, span = offsets[j], max(warps.highs[j] - warps.lows[j], 1e-300)
                skewed = np.isfinite(warps.shifts[j])
                end = np.log1p(span / warps.shifts[j])
                for i in range(rows if orders[j] >= 0 else 0):
                    x = max(X[low + i, j], warps.lows[j])
                    table[at, i], table[at + LINEAR, i] = 1.0, min(x, warps.highs[j])
                    table[at + MEAN, i] = 1.0
                    position = (x - warps.lows[j]) / span
                    if skewed:
                        log = np.log1p((x - warps.lows[j]) / warps.shifts[j])
                        score = (log - warps.log_means[j]) / warps.log_scales[j]
                        if abs(score) > _MAX_SCORE:
                            score = np.sign(score) * (
                                _MAX_SCORE + np.log(abs(score) - _MAX_SCORE + 1)
                            )
                        table[at + LOG, i] = score
                        position = log / end
                    if orders[j] > 0:
                        position = min(position, 1.0) * segments
                        k = min(max(int(position), 0), segments - 1)
                        lower, upper = warps.tables[j, k], warps.tables[j, k + 1]
                        table[at + 1, i] = np.cos(
                            np.pi * (lower + (position - k) * (upper - lower))
                        )
                for k in range(at + 2, at + orders[j] + 1):
                    for i in range(run):
                        table[k, i] = 2 * table[at + 1, i] * table[k - 1, i] - table[k - 2, i]
        for m in range(count):
            left = tables[0, offsets[factors[m, 0, 0]] + factors[m, 0, 1]]
            right = tables[1 - same, offsets[factors[m, 1, 0]] + factors[m, 1, 1]]
            for i in range(np.uint64(rows)):
                result[np.uint64(low) + i, np.uint64(skipped + m)] = scales[m] * left[i] * right[i]
    return result
