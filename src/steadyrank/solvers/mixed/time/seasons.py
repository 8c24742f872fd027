"""Which seasons the model gets. Their variances then say how much each one matters.

Dates suggest a day, a week and a year. Any other length must show in the periodogram of the changes
between periods, averaged over the tasks.

The trends of a process fade, which forecasts real series better than a straight line does. Where
most tasks do keep to a line, that joins as a season of infinite length.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy  # loads its subpackages on first use

from steadyrank.core.blocks import Blocks
from steadyrank.core.scale import compute_run_medians
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock

# A season has at most this many harmonics. These first ones have a variance of their own.
_MAX_HARMONICS, _SMOOTH_HARMONICS = 13, 2
# A season needs this many cycles in the table. It needs these in a mean task to differ by task, and
# to be found by the periodogram.
_MIN_CYCLES, _MIN_TASK_CYCLES = 1.4, 2.0
# With this many cycles a season may change, in these first harmonics, over at most these spans.
_MIN_CHANGING_CYCLES, _CHANGING_HARMONICS, _MAX_CHANGES, _KNOT_RATIO = 8, 3, 3, 3.0
# A season that changes has sidebands, within this share of its frequency.
_SIDEBAND = 0.2
# The periodogram takes each task's last steps: at most these, and these for each row of a mean
# task.
_MAX_STEPS, _STEPS_PER_ROW, _OVERSAMPLING = 8192, 8, 4
# A year in days and in weeks, for times that are plain numbers.
_FRACTIONAL_LENGTHS = 365.25, 365.25 / 7
# A length must gain this much log-likelihood beyond the log of the number of lengths.
_MIN_GAIN, _TESTED_HARMONICS, _MAX_FOUND = 3.0, 6, 2
# A shorter lag cannot tell a line from a random walk.
_MIN_LAG = 3
# In median changes of the task.
_MAX_CHANGE = 6.0


class Band(NamedTuple):
    """Some `Calendar.waves` of the season of this `length`, with one variance."""

    length: float
    waves: Array
    by_task: bool


def find_seasons(
    data: Blocks[TaskBlock], suggested: tuple[float, ...], first: float, last: float
) -> list[Band]:
    """The `suggested` lengths are in steps, as are the table's `first` and `last` times."""
    (rows, tasks, spans), span = data.sum(_sum_spans), last - first
    lengths = [x for x in suggested if 1.9 < x <= span / _MIN_CYCLES]
    steps = int(min(span + 1, _STEPS_PER_ROW * rows / tasks, _MAX_STEPS))
    if (longest := min(spans / tasks + 1, steps) / _MIN_TASK_CYCLES) >= 4:
        size = scipy.fft.next_fast_len(_OVERSAMPLING * steps)
        lengths += _select_lengths(data.sum(_sum_periodograms, steps, size), size, longest, lengths)
    bands, taken = [], np.zeros(1)
    for length in sorted(lengths):
        own = _list_frequencies(length, _MAX_HARMONICS)
        own = own[np.abs(own[:, None] - taken).min(axis=1) > 0.25 / span]
        taken = np.append(taken, own)
        by_task = spans / tasks + 1 >= _MIN_TASK_CYCLES * length
        parts = np.split(own, [_SMOOTH_HARMONICS] if len(own) > 2 * _SMOOTH_HARMONICS else [])
        bands += [Band(length, _list_waves(x, np.nan, np.nan), by_task) for x in parts if len(x)]
        # Its shape moves as a random walk, with knots at equal ratios of cycles before the end.
        if (cycles := span / length) >= _MIN_CHANGING_CYCLES and len(own):
            count = min(round(np.log(cycles) / np.log(_KNOT_RATIO)), _MAX_CHANGES)
            knots = last - length * np.append(0, cycles ** (np.arange(1, count + 1) / count))
            changing = by_task and spans / tasks >= _MIN_CHANGING_CYCLES * length
            waves = [_list_waves(own[:_CHANGING_HARMONICS], a, b) for b, a in pairwise(knots)]
            bands.append(Band(length, np.vstack(waves), changing))
    linear, long = data.sum(_count_linear_tasks, round(min(lengths, default=1)))
    return bands + [Band(np.inf, np.array([[0, first, last]]), True)] * (2 * linear > long)


def _list_waves(frequencies: Array, start: float, end: float) -> Array:
    return np.column_stack([frequencies, np.tile([start, end], (len(frequencies), 1))])


def _list_frequencies(length: float, limit: int) -> Array:
    return np.arange(1, min(int(length / 2 + 0.05), limit) + 1) / length


def _select_lengths(power: Array, size: int, longest: float, known: list[float]) -> list[float]:
    """Whittle's likelihood, as of one series: the tasks may all move together."""
    background = scipy.ndimage.median_filter(
        power, max(len(power) // 4, 6 * _OVERSAMPLING + 1), mode="mirror"
    )
    ratios = np.maximum(power * np.log(2) / (background + 1e-9 * power.mean() + 1e-300), 1)
    gains, found = ratios - 1 - np.log(ratios), list[float]()
    lengths = np.append(np.arange(2.0, int(longest) + 1), _FRACTIONAL_LENGTHS)
    lengths = lengths[lengths <= longest]
    harmonics = np.arange(1, _TESTED_HARMONICS + 1) / lengths[:, None]
    indices, exist = np.rint(harmonics * size).astype(np.int64).clip(0, size // 2), harmonics <= 0.5
    for _ in range(_MAX_FOUND):
        for length in known + found:
            radius = max(2 * _OVERSAMPLING, round(_SIDEBAND * size / length))
            for frequency in _list_frequencies(length, _MAX_HARMONICS):
                centre = round(frequency * size)
                gains[max(centre - radius, 0) : centre + radius + 1] = 0
        # Each harmonic costs 1, and a length may use only its first few.
        totals = np.cumsum((gains[indices] - 1) * exist, axis=1).max(axis=1)
        if totals.max() <= _MIN_GAIN + np.log(len(lengths)):
            break
        found.append(float(lengths[totals.argmax()]))
    return found


def _sum_spans(block: TaskBlock) -> tuple[int, int, float]:
    assert block.times is not None
    spans = block.times[block.starts[1:] - 1] - block.times[block.starts[:-1]]
    return len(block.y), len(spans), float(spans.sum())


def _count_linear_tasks(block: TaskBlock, cycle: int) -> tuple[int, int]:
    """Return how many tasks follow a straight line, and how many are long enough to tell.

    Around a line, a change over a third of the rows varies no more than one between neighbours. In
    a random walk its spread grows as the root of the lag. The limit lies halfway. With a
    season, the lags are whole numbers of its `cycle`.
    """
    assert block.times is not None
    y, times, rows = block.y.clip(-1e100, 1e100), block.times, np.arange(len(block.y))
    lags, last = block.sizes // (3 * cycle), block.repeat_by_row(block.starts[1:] - 1)

    def list_changes(lag: Array | int) -> tuple[Array, Array, Array]:
        later = np.minimum(rows + lag, last)
        return y[later] - y, times[later] - times, (rows + lag <= last) + 1e-30

    def measure_spreads(changes: Array, time_deltas: Array, weights: Array) -> Array:
        sizes = np.abs(changes - block.repeat_by_row(slopes) * time_deltas)
        limits = block.repeat_by_row(
            _MAX_CHANGE / 2 * compute_run_medians(sizes, weights, block.starts)
        )
        return block.sum_by_task(weights * np.minimum(sizes, limits)) / block.sum_by_task(weights)

    changes, time_deltas, weights = list_changes(cycle * block.repeat_by_row(lags))
    slopes = compute_run_medians(
        changes / (time_deltas + 1e-100) * (time_deltas > 0), weights, block.starts
    )
    moves = np.abs(compute_run_medians(changes, weights, block.starts))
    far, near = (
        measure_spreads(changes, time_deltas, weights),
        measure_spreads(*list_changes(cycle)),
    )
    linear = (far <= lags**0.25 * near + 1e-9 * moves) & (moves > far)
    return int(np.sum(linear & (lags >= _MIN_LAG))), int(np.sum(lags >= _MIN_LAG))


def _sum_periodograms(block: TaskBlock, steps: int, size: int) -> Array:
    assert block.times is not None
    lags = np.rint(block.repeat_by_row(block.times[block.starts[1:] - 1]) - block.times)
    changes = np.diff(block.y.clip(-1e100, 1e100), prepend=0.0)
    changes[block.starts[:-1]] = 0
    scales = compute_run_medians(np.abs(changes), (changes != 0) + 1e-30, block.starts) + 1e-200
    changes = (changes / block.repeat_by_row(scales)).clip(-_MAX_CHANGE, _MAX_CHANGE)
    changes -= block.repeat_by_row(block.sum_by_task(changes) / block.sizes)
    cells = block.repeat_by_row(np.arange(len(scales))) * steps + lags
    series = np.bincount(
        cells[lags < steps].astype(np.int64), changes[lags < steps], len(scales) * steps
    )
    chunks = np.array_split(series.reshape(-1, steps), 1 + len(scales) * size // 2**20)
    return sum(np.sum(np.abs(scipy.fft.rfft(x, size)) ** 2, axis=0) for x in chunks) + np.zeros(1)
