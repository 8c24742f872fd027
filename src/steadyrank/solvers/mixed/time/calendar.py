"""The design's columns that are functions of time: seasons, and the process that tasks share.

A season is a sum of harmonics for its present shape, and of fading ones for how that has changed.
The common process is that of `process`, with one column for its innovations between two knots. The
knots are the periods themselves if those are few. Otherwise they thin out towards the past, which a
forecast needs less, and `shocks` take up what moves between them. So the cost stays linear in the
periods.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.time.process import FIRST_TREND, STATE_COUNT, TRANSIENT

# The most innovations of the common level, of each trend, and of the transient, which has the last
# periods alone.
_LEVEL_COLUMNS, _TREND_COLUMNS, _TRANSIENT_COLUMNS = 20, 4, 12


class Calendar(NamedTuple):
    """A sine and a cosine for each of the `waves`, and then the columns of the process.

    A wave is a frequency, and a span over which its amplitude fades from 1 to 0, or two NaN. At
    the frequency 0 the amplitude goes on falling, which makes a straight line. A
    column of the process belongs to one of its `components`, and has a row of `spans`.
    """

    waves: Array
    timescales: Array = np.ones(STATE_COUNT)
    components: Array = np.zeros(0, np.int64)
    spans: Array = np.zeros((0, 2))

    @property
    def width(self) -> int:
        return 2 * len(self.waves) + len(self.components)

    def build_columns(self, times: Array) -> Array:
        (periods, indices), (frequencies, start, end) = (
            np.unique(times, return_inverse=True),
            self.waves.T,
        )
        angles = 2 * np.pi * (periods[:, None] * frequencies % 1)
        amplitudes = np.nan_to_num(
            ((end - periods[:, None]) / (end - start)).clip(np.where(frequencies, 0, -np.inf), 1),
            nan=1,
        )
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2) * amplitudes[:, :, None]
        return np.hstack(
            [waves.reshape(len(periods), 2 * len(start)), self.build_states(periods)[:, 0]]
        )[indices]

    def build_values(self, times: Array, coef: Array) -> Array:
        """Return the process at `times`, for the coefficients of its columns."""
        chunks = np.array_split(times, 1 + len(times) // 4096)
        return np.concatenate([self.build_states(x)[:, 0] @ coef for x in chunks])

    def build_states(self, times: Array) -> Array:
        """Return the state that each column of the process gives, as (times, states, columns).

        A level's or a transient's innovation builds up over its span, and a trend's acts at the
        middle. An empty span is an initial state, which for a trend is a slope of 1. A trend is
        straight between the level's knots, or precise data would hold its kinks against it.
        """
        (start, end), components, times = self.spans.T, self.components, times[:, None]
        lengths, timescales = end - start, np.where(components, self.timescales[components], 1)
        shares = np.where(
            lengths, (times - start).clip(0, lengths) / (lengths + 1e-300), times >= end
        )
        sizes = np.where(components, -np.expm1(-2 * lengths / timescales), lengths)
        sizes = np.sqrt(np.where(lengths, sizes, 1))
        is_level, is_transient = components == 0, (components == TRANSIENT) & (lengths > 0)
        onsets, steps = np.where(is_transient, end, (start + end) / 2), is_level & (lengths > 0)
        remaining, before, after = (
            sizes * np.exp(-(x - onsets).clip(0) / timescales)
            for x in (times, start[steps, None], end[steps, None])
        )
        kinds, states = [is_level, is_transient], np.zeros((len(times), STATE_COUNT, len(start)))
        states[:, components, np.arange(len(start))] = np.select(
            kinds, [0, -shares * remaining], timescales * remaining * (times >= onsets)
        )
        trends = shares[:, steps] @ (before - after) * timescales
        states[:, 0] = np.select(kinds, [shares * sizes, shares * remaining], trends)
        return states

    def add_process(self, periods: Array, initial: range) -> Calendar:
        """Return the calendar with a process over these distinct, sorted `periods`. Its first
        columns are the states of the `initial` components.
        """
        level, trend = (_place_knots(periods, x) for x in (_LEVEL_COLUMNS, _TREND_COLUMNS))
        knots = [level, periods[-1 - _TRANSIENT_COLUMNS :], *[trend] * (STATE_COUNT - FIRST_TREND)]
        components = np.arange(STATE_COUNT).repeat([len(x) - 1 for x in knots])
        spans = [np.column_stack([x[:-1], x[1:]]) for x in knots]
        return self._replace(
            components=np.append(initial, components),
            spans=np.vstack([np.full((len(initial), 2), periods[0]), *spans]),
        )


def _place_knots(periods: Array, count: int) -> Array:
    """Return at most `count` + 1 of the `periods`, whose distance from the end grows by a
    factor.
    """
    spare, ranks = len(periods) - 1 - count, np.arange(count + 1)
    if spare <= 0:
        return periods
    factor = np.log1p(spare) / count
    lags = ranks + np.rint(np.expm1(factor * ranks)).astype(np.int64)
    return periods[-1 - lags[::-1]]
