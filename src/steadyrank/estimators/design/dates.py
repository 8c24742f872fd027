"""Dates and times as a trend: days since 1970 in UTC, days of duration, or the share of a day."""

import datetime
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.inputs.columns import as_times
from steadyrank.estimators.inputs.table import refuse_non_finite

_SECONDS_PER_DAY = 86_400


def to_days(values: Any, name: str, allow_missing: bool) -> Array:
    """A column of dates, durations or times of day as floats, with NaN only if
    `allow_missing` is set.
    """
    times = as_times(values)
    if times.dtype == object:
        times = np.array([_get_time_since_midnight(x, name) for x in times], "timedelta64[us]")
    if times.dtype.kind == "M":
        times = np.subtract(times, np.datetime64(0, "D"))
    # Whole seconds first, so that a moment gives the same float at any resolution.
    seconds = times.astype("timedelta64[s]")
    second = np.timedelta64(1, "s")
    result = (seconds / second + (times - seconds) / second) / _SECONDS_PER_DAY
    refuse_non_finite(result, name, allow_missing=allow_missing)
    return result


def _get_time_since_midnight(time: Any, name: str) -> datetime.timedelta | None:
    if time is None:
        return None
    if not isinstance(time, datetime.time):
        raise ValueError(f"{name} mixes dates or times with {time!r}. Use one type.")
    return datetime.datetime.combine(datetime.date.min, time, None) - datetime.datetime.min
