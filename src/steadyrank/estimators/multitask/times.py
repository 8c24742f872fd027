"""The column that orders each task's rows: its values, and the units in which solvers see it."""

from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.scale import compute_median
from steadyrank.core.types import Array
from steadyrank.estimators.design.dates import to_days
from steadyrank.estimators.inputs.table import Table
from steadyrank.solvers.mixed.time.process import compute_time_deltas
from steadyrank.solvers.multitask.data import TaskBlock

# The seasons that dates suggest, in days.
SEASONS = {"daily": 1.0, "weekly": 7.0, "yearly": 365.25}
# Intervals within this share of the median are the same step, as months of 28 and 31 days are.
_STEP_TOLERANCE = 0.15


class TimeScale(NamedTuple):
    """A solver sees (time − `origin`) / `step`, in which a typical time delta between
    periods is 1.
    """

    origin: float = 0.0
    step: float = 1.0

    @classmethod
    def from_blocks(cls, data: Blocks[TaskBlock]) -> TimeScale:
        firsts, lasts, time_deltas = zip(*data.map(_summarize_time_deltas), strict=True)
        sizes, counts = np.hstack(time_deltas)
        if not len(sizes):  # no task has two periods
            return cls(min(firsts), (max(lasts) - min(firsts)) or 1.0)
        typical = sizes[np.argmin(np.abs(sizes - compute_median(sizes, counts)) + 1e-9 * sizes)]
        near = np.abs(sizes / typical - 1) <= _STEP_TOLERANCE
        return cls(min(firsts), float(np.average(sizes[near], weights=counts[near])))

    def convert_times(self, times: Array) -> Array:
        return (times - self.origin) / self.step

    def format_time(self, time: float, dated: bool) -> str:
        """Return a solver's `time` as the user wrote it."""
        value = self.origin + self.step * time
        if not dated:
            return f"{value:.10g}"
        return str(np.datetime64(round(value * 86_400), "s")).removesuffix("T00:00:00")


def read_times(table: Table, position: int, dated: bool) -> Array:
    """Return numbers as they are, and dates as days. `dated` says which the training table had."""
    name, kind = table.describe_column(position), table.kinds[position]
    if kind == "text":
        raise ValueError(f"The time in {name} must be numbers or dates, but it is text.")
    if (kind == "dates") != dated:
        trained, found = ("dates", "numbers") if dated else ("numbers", "dates")
        raise ValueError(
            f"In training the time in {name} held {trained}, but here it holds {found}."
        )
    if dated:
        return to_days(table.get_column(position), name, False)
    times = table.read_numbers([position])[:, 0].astype(float)
    if _are_packed_dates(times):
        raise ValueError(
            f"The time in {name} looks like dates written as digits, such as {times[0]:.0f}, whose "
            "differences are not durations. Convert it to dates."
        )
    return times


def order_by_time(codes: Array, times: Array, y: Array) -> Array:
    """Return the rows by task and time. y orders a period's rows, so that the input's
    order cannot.
    """
    return np.lexsort((y, times, codes))


def _are_packed_dates(times: Array) -> bool:
    """Return whether all are YYYYMM, or all YYYYMMDD, over more than one year or month."""
    if (
        not len(times)
        or not 190_001 <= times.min() <= times.max() <= 21_001_231
        or (times % 1).any()
    ):
        return False
    outer, inner = np.divmod(times, 100)
    months, limit = (outer, 31) if times.min() > 19_000_000 else (times, 12)
    valid = (inner >= 1) & (inner <= limit) & (months % 100 >= 1) & (months % 100 <= 12)
    return bool(valid.all() and months.max() <= 210_012 and np.ptp(outer) > 0 and np.ptp(inner) > 0)


def _summarize_time_deltas(block: TaskBlock) -> tuple[float, float, Array]:
    assert block.times is not None
    time_deltas = compute_time_deltas(block.times, block.starts)
    distinct = np.array(np.unique(time_deltas[time_deltas > 0], return_counts=True))
    return float(block.times.min()), float(block.times.max()), distinct
