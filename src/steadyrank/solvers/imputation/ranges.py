"""The values that each column of numbers can take: its bounds, and the step of whole numbers."""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array

# A column with at most this many values, each held by two rows on average, is a rating or a code.
_FEW_VALUES = 12


class Ranges(NamedTuple):
    """A column's values are `origins` plus whole `steps`, unless its step is 0."""

    lows: Array
    highs: Array
    origins: Array
    steps: Array

    def clip_values(self, numbers: Array) -> Array:
        return np.clip(numbers, self.lows, self.highs)

    def snap_values(self, numbers: Array, u: Array | float = 0.5) -> Array:
        """The nearest possible values. With uniform `u`, random neighbours with the same mean."""
        steps = np.where(self.steps > 0, self.steps, 1)
        first, last = (self.lows - self.origins) / steps, (self.highs - self.origins) / steps
        indices = np.floor((numbers - self.origins) / steps + u).clip(
            np.ceil(first), np.floor(last)
        )
        return self.clip_values(np.where(self.steps > 0, self.origins + steps * indices, numbers))


def find_ranges(numbers: Array) -> Ranges:
    """A column keeps its sign if all its values have one, and a rating stays on its scale."""
    ordered = np.sort(numbers.T)
    missing = np.diff(ordered)
    least, most = ordered[:, 0], np.fmax.reduce(ordered, axis=1)
    distinct, counts = 1 + (missing > 0).sum(axis=1), (~np.isnan(ordered)).sum(axis=1)
    few = (distinct <= _FEW_VALUES) & (2 * distinct <= counts)
    # A scale ends at values of three rows or more, so that a saved model holds no rarer one.
    common = np.where(ordered[:, 2:] == ordered[:, :-2], ordered[:, 2:], np.nan)
    ends = [f.reduce(common, axis=1, initial=np.nan) for f in (np.fmin, np.fmax)]
    few &= ~np.isnan(ends[0])
    least, most = np.where(few, ends, [least, most])
    lows = np.where(few, least, np.where(least >= 0, 0, -np.inf))
    highs = np.where(few, most, np.where((most <= 0) & (least < 0), 0, np.inf))
    whole = ~(ordered != np.floor(ordered)).any(axis=1, where=~np.isnan(ordered))
    steps = (whole & (counts > 0) & (np.maximum(-least, most) < 2**53)).astype(float)
    for j in np.flatnonzero(few & (distinct > 1)):
        jumps = missing[j, missing[j] > 0]
        if steps[j]:
            steps[j] = np.gcd.reduce(jumps.astype(np.int64))
        elif np.allclose(jumps, jumps[0]):
            steps[j] = jumps[0]
    return Ranges(lows, highs, np.where(few, least, 0), steps)
