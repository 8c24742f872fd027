"""Parsing dates, times and durations from text. An ambiguous column is an error.

A pattern splits each cell into a date and a clock time. DuckDB then parses both.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steadyrank.cli.files.sql import Connection
from steadyrank.cli.options import DurationFormat, Reading
from steadyrank.core.types import Array

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "(?:{}|sept)\\.?".format("|".join(f"{x[:3]}(?:{x[3:]})?" for x in _MONTHS.split()))
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:\d{4}|\d\d)"
_RECENT_YEAR = r"(?:1[89]|20)\d\d"
# Each layout has a pattern, and the format of its fields once they are separated by spaces.
_LAYOUTS = {
    "year_first": (r"\d{4}(?P<mark>[-/.])\d\d?(?P=mark)\d\d?", "%Y %m %d"),
    # With points, a two-digit year needs all six digits: 1.2.10 is a version.
    "any_order": (
        r"(?!\d\.\d\d?\.\d\d\b|\d\d\.\d\.\d\d\b)"
        rf"\d\d?(?P<separator>[-/.])\d\d?(?P=separator){_YEAR}",
        "",
    ),
    "day_name_year": (rf"{_DAY}[-/ ]?{_MONTH}[-/, ]*{_YEAR}", "%d %b %Y"),
    "name_day_year": (rf"{_MONTH}[- ]{_DAY}[-, ]+{_YEAR}", "%b %d %Y"),
    "name_year": (rf"{_MONTH}(?:[-/ ]'?|'){_YEAR}", "%b %Y"),
    "year_month": (rf"{_RECENT_YEAR}[-/.](?:0[1-9]|1[0-2])", "%Y %m"),
    "month_year": (rf"(?:0?[1-9]|1[0-2])[-/.]{_RECENT_YEAR}", "%m %Y"),
}
_ORDER_FORMATS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y", "ymd": "%Y %m %d"}
_DATE = "|".join(f"(?P<{name}>{pattern})" for name, (pattern, _) in _LAYOUTS.items())
_PATTERN = re.compile(
    rf"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{_DATE})|(?P<days>-?\d{{1,6}}) days?)?"
    r"(?:(?:^(?P<sign>-)?|(?<!^)(?:t|,? +\+?))"
    r"(?P<clock>\d{1,7}:[0-5]\d(?::[0-5]\d)?(?:[.,]\d+)?) ?(?P<meridiem>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?"
)
# Windows reads these two-digit years as 19xx, and POSIX as 20xx.
_DISPUTED_YEARS = (50, 68)


class AmbiguousDateError(ValueError):
    """The text at `index` has several meanings. The message continues a description of its cell."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


class _Fields(NamedTuple):
    """The parts of one cell. `date` has its fields separated by spaces."""

    layout: str = ""
    date: str = ""
    days: str = ""
    sign: str = ""
    clock: str = ""
    meridiem: str = ""
    offset: str = ""


def is_date_text(text: str) -> bool:
    """Return whether `text` has the form of a date or a time, even one that does not exist."""
    return bool(text and _PATTERN.fullmatch(text.lower()))


def parse_dates(connection: Connection, texts: Sequence[str], reading: Reading) -> Array:
    """Parse the distinct `texts` of a column, with NaT for one that is not a date like the rest.

    A time or a duration counts from the start of 1970, and a time with an offset is taken in UTC.
    """
    if not texts:
        return np.zeros(0, "M8[us]")
    fields = [_split_fields(text) for text in texts]
    clocks = _parse_clocks(connection, fields, reading.durations)
    if reading.dates in (None, "mdy"):
        _check_month_names(fields)
    has_any_order = any(x.layout == "any_order" for x in fields)
    orders = [reading.dates] if reading.dates else _ORDER_FORMATS if has_any_order else ["ymd"]
    parsed = {
        order: _parse_calendar_dates(connection, fields, order, reading.first_year)
        for order in orders
    }
    order = _select_order({order: days for order, (days, _) in parsed.items()})
    days, short_years = parsed[order]
    if reading.first_year is None:
        _check_century(short_years)
    return days + clocks


def _split_fields(text: str) -> _Fields:
    if not (match := text and _PATTERN.fullmatch(text.lower())):
        return _Fields()
    groups = match.groupdict("")
    layout = next((name for name in _LAYOUTS if groups[name]), "")
    # Three letters identify a month. An ordinal suffix has two, and is dropped.
    tokens = re.findall(
        r"\d+|[a-z]{3,}", re.sub(r"(?<=\d)(st|nd|rd|th)", " ", groups.get(layout, ""))
    )
    date = " ".join(token[:3] if token.isalpha() else token for token in tokens)
    clock = groups["clock"].replace(",", ".")
    return _Fields(
        layout, date, groups["days"], groups["sign"], clock, groups["meridiem"], groups["offset"]
    )


def _evaluate_sql(connection: Connection, query: str, **columns: Sequence[str]) -> list[Array]:
    """Run `query` on the table `texts`, which has these `columns`."""
    connection.register("texts", {name: np.array(x, object) for name, x in columns.items()})
    result = connection.execute(query).fetchnumpy()
    connection.unregister("texts")
    return [np.asanyarray(values) for values in result.values()]


def _parse_calendar_dates(
    connection: Connection, fields: list[_Fields], order: str, first_year: int | None
) -> tuple[Array, Array]:
    """Return each cell's midnight, and its year if that has two digits or else -1."""
    formats = [x or _ORDER_FORMATS[order] for _, x in _LAYOUTS.values()]
    cases = {
        year: " ".join(
            f"WHEN '{layout}' THEN try_strptime(date, '{x.replace('%Y', year)}')"
            for layout, x in zip(_LAYOUTS, formats, strict=True)
        )
        for year in ("%y", "%Y")
    }
    first_year = first_year or 1900 + _DISPUTED_YEARS[0]
    shift = f"{first_year} + (year(short) - {first_year % 100}) % 100 - year(short)"
    distinct = {key: k for k, key in enumerate(dict.fromkeys(x[:2] for x in fields))}
    microseconds, short_years = _evaluate_sql(
        connection,
        f"SELECT if(layout = '', 0, epoch_us(coalesce(short + to_years(({shift})::INT), long))), "
        "coalesce(year(short) % 100, -1) "
        f"FROM (SELECT layout, CASE layout {cases['%y']} END AS short, "
        f"CASE layout {cases['%Y']} END AS long FROM texts)",
        layout=[layout for layout, _ in distinct],
        date=[date for _, date in distinct],
    )
    indices = [distinct[x[:2]] for x in fields]
    return _convert_ticks(microseconds, "M8[us]")[indices], short_years[indices]


def _parse_clocks(
    connection: Connection, fields: list[_Fields], duration_format: DurationFormat | None
) -> Array:
    """Return what each cell adds to its date, with NaT for a cell that matched no pattern."""
    minute_indices = _find_minute_clocks(fields, duration_format)
    clocks = []
    for k, x in enumerate(fields):
        clock = x.clock or ("0:00" if x.layout or x.days else "")
        if k in minute_indices:
            minutes, _, seconds = clock.partition(":")
            clock = f"{int(minutes) // 60}:{int(minutes) % 60}:{seconds}"
        clocks.append(x.sign + clock)
    interval = "try_cast(clock AS INTERVAL)"
    meridiem_shift = f"12 * ((meridiem = 'pm')::INT - (hour({interval}) >= 12)::INT)"
    (microseconds,) = _evaluate_sql(
        connection,
        f"SELECT epoch_us({interval} + to_days(coalesce(try_cast(days AS INT), 0)) "
        f"+ to_hours(if(meridiem = '', 0, {meridiem_shift}))) "
        "+ if(utc_offset = '', 0, epoch_us(try_strptime('1970' || utc_offset, '%Y%z'))) FROM texts",
        clock=clocks,
        days=[x.days for x in fields],
        meridiem=[x.meridiem for x in fields],
        utc_offset=[x.offset for x in fields],
    )
    return _convert_ticks(microseconds, "m8[us]")


def _convert_ticks(ticks: Array, dtype: str) -> Array:
    return np.ma.filled(ticks.astype(np.int64), np.iinfo(np.int64).min).view(dtype)


def _find_minute_clocks(fields: list[_Fields], duration_format: DurationFormat | None) -> set[int]:
    """Return the indices of the cells such as 45:30 that are minutes and seconds."""
    clocks = {k: x.clock for k, x in enumerate(fields) if x.clock and not (x.layout or x.days)}
    clocks = {k: x for k, x in clocks.items() if not (fields[k].meridiem or fields[k].offset)}
    two_part = {k: x for k, x in clocks.items() if x.count(":") == 1}
    # Only seconds have a fraction.
    if duration_format == DurationFormat.minutes or any("." in x for x in two_part.values()):
        return set(two_part)
    if duration_format is None and two_part:
        suspects = [k for k, x in two_part.items() if int(x[:-3]) >= 24 and x != "24:00"]
        # ISO 8601 may omit the seconds of a time of day, but it pads the hour.
        if len(two_part) < len(clocks) and any(x[1] == ":" for x in clocks.values()):
            suspects += two_part
        if suspects:
            raise AmbiguousDateError(
                suspects[0],
                "which could be hours and minutes or minutes and seconds. Give --durations h:mm "
                "or --durations m:ss",
            )
    return set()


def _select_order(candidates: dict[str, Array]) -> str:
    """Return the order of day, month and year that parses the most cells."""
    failure_count = min(np.isnat(days).sum() for days in candidates.values())
    candidates = {k: x for k, x in candidates.items() if np.isnat(x).sum() == failure_count}
    if failure_count:
        return next(iter(candidates))
    if "ymd" in candidates:
        # 31/01/24 could be in 2031, but taking days for years scatters the dates over decades.
        spans = {order: np.ptp(days) for order, days in candidates.items()}
        if spans["ymd"] > min(spans.values()):
            del candidates["ymd"]
    distinct: dict[bytes, str] = {}
    for order, days in candidates.items():
        distinct.setdefault(days.tobytes(), order)
    first, *others = distinct.values()
    if others:
        options = " or ".join(f"--dates {order}" for order in distinct.values())
        raise AmbiguousDateError(
            int((candidates[first] != candidates[others[0]]).argmax()),
            f"in which day and month could be swapped. Give {options} to specify their order",
        )
    return first


def _check_century(short_years: Array) -> None:
    """Accept a disputed year as 19xx only in a column that continues into the 1970s or later."""
    first, last = _DISPUTED_YEARS
    is_disputed = (short_years >= first) & (short_years <= last)
    # Years that run through the 30s and 40s into the disputed ones belong to one century.
    crosses_pivot = ((short_years >= 30) & (short_years < first)).any()
    if is_disputed.any() and (crosses_pivot or short_years.max() <= last):
        year = short_years[is_disputed][0]
        raise AmbiguousDateError(
            int(is_disputed.argmax()),
            f"whose year could be 19{year} or 20{year}. Give --first-year YEAR, the earliest year "
            "that the column can contain",
        )


def _check_month_names(fields: list[_Fields]) -> None:
    """Jan-23 is a month and a year, unless the column is about as dense when 23 is a day."""
    indices = [k for k, x in enumerate(fields) if x.layout == "name_year" and len(x.date) == 6]
    numbers = np.array([int(fields[k].date[4:]) for k in indices])
    if len(set(numbers)) < 2 or numbers.min() < 1 or numbers.max() > 31:
        return
    abbreviations = [name[:3] for name in _MONTHS.split()]
    months = np.array([abbreviations.index(fields[k].date[:3]) for k in indices])
    day_span, month_span = np.ptp(31 * months + numbers), np.ptp(12 * numbers + months)
    if day_span < 1.5 * month_span:
        raise AmbiguousDateError(
            indices[0],
            "whose number could be a year or a day. Give --dates dmy if it is a year. If it is "
            "a day, add the year, or give --text COL",
        )
