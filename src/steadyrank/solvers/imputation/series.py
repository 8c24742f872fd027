"""Which rows belong together: their groups, and their times within each."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array


class Series(NamedTuple):
    """Each row's group, as a code from 0, and its time, which is 0 without one."""

    groups: Array
    times: Array

    def take_rows(self, rows: Array | slice) -> Series:
        return Series(self.groups[rows], self.times[rows])

    def split_rows(self, size: int) -> list[Array]:
        """Return the rows by group and time, in parts of at most `size`. Only a larger group is
        cut.
        """
        order, cuts = np.lexsort((self.times, self.groups)), [0]
        starts = np.flatnonzero(np.diff(self.groups[order], prepend=-1))
        while cuts[-1] + size < len(order):
            last = int(starts[np.searchsorted(starts, cuts[-1] + size, "right") - 1])
            cuts.append(last if last > cuts[-1] else cuts[-1] + size)
        return [order[a:b] for a, b in pairwise([*cuts, len(order)])]

    def compute_time_deltas(self) -> Array:
        """Return each sorted row's time since the previous one, or infinity at a group's start."""
        time_deltas = np.diff(self.times, prepend=0.0)
        return np.where(np.diff(self.groups, prepend=-1) == 0, time_deltas, np.inf)
