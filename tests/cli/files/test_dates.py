import numpy as np
import pandas as pd
import pytest

from steadyrank.cli.files import columns
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.options import Reading

DAYS = pd.date_range("2024-01-01", periods=40)
TIMESTAMPS = pd.date_range("2024-01-01", periods=60, freq="433min")


@pytest.fixture
def read_dates(tmp_path):
    def read_dates(cells, suffix="csv", **options):
        path = tmp_path / f"data.{suffix}"
        frame = pd.DataFrame({"when": cells, "x": 1})
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
        with open_sheet(path, Reading(**options)) as sheet:
            (column,) = columns.read_features(sheet, [0])
            return column.values[~column.missing_mask]

    return read_dates


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"),
        *("%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y"),
    ],
)
def test_date_formats(read_dates, pattern):
    np.testing.assert_array_equal(read_dates(DAYS.strftime(pattern)), DAYS)


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%dT%H:%M:%S.%fZ", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M"]
)
def test_timestamp_formats(read_dates, pattern):
    np.testing.assert_array_equal(read_dates(TIMESTAMPS.strftime(pattern)), TIMESTAMPS)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_time_zones_become_utc(read_dates, suffix):
    local = TIMESTAMPS.tz_localize("UTC").tz_convert("Asia/Kolkata")
    np.testing.assert_array_equal(read_dates(local, suffix), TIMESTAMPS)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_missing_values_and_times_of_day(read_dates, suffix):
    np.testing.assert_array_equal(read_dates(TIMESTAMPS.insert(3, pd.NaT), suffix), TIMESTAMPS)
    since_midnight = read_dates(TIMESTAMPS.time, suffix) - np.datetime64("1970")
    np.testing.assert_array_equal(since_midnight, TIMESTAMPS - TIMESTAMPS.normalize())


def test_durations(read_dates):
    spans = pd.to_timedelta([-3, 0, 26, 500], "h")
    np.testing.assert_array_equal(read_dates(spans) - np.datetime64("1970"), spans)


def test_months(read_dates):
    months = pd.date_range("2023-01", periods=14, freq="MS")
    for pattern in ("%Y-%m", "%b %Y"):
        np.testing.assert_array_equal(read_dates(months.strftime(pattern)), months)


def test_ambiguous_day_and_month_order(read_dates):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024' in data row 2.*--dates dmy or --dates mdy"):
        read_dates(cells)
    assert read_dates(cells, dates="dmy")[1] == np.datetime64("2024-02-01")
    assert read_dates(cells, dates="mdy")[1] == np.datetime64("2024-01-02")


def test_leading_two_digit_year_is_not_parsed_as_a_day(read_dates):
    with pytest.raises(ValueError, match="--dates ymd"):
        read_dates(DAYS.strftime("%y-%m-%d"))
    np.testing.assert_array_equal(read_dates(DAYS.strftime("%y-%m-%d"), dates="ymd"), DAYS)


@pytest.mark.parametrize("invalid_cell", ["2024-02-30", "soon"])
def test_invalid_date_is_an_error(read_dates, invalid_cell):
    with pytest.raises(ValueError, match=f"'{invalid_cell}' in data row 3"):
        read_dates(["2024-01-01", "2024-01-02", invalid_cell])


@pytest.mark.parametrize(
    "cells", [["1.2.10", "2.10.11"], ["2010-11", "2011-12", "2012-13"], ["May", "June"]]
)
def test_versions_seasons_and_names_are_categories(read_dates, cells):
    assert read_dates(cells).tolist() == cells


def test_dates_can_be_declared_categories(read_dates):
    assert read_dates(["2024-01-01"], text=["when"]).tolist() == ["2024-01-01"]


@pytest.mark.parametrize("pattern", ["%b-%y", "%b '%y", "%m/%Y", "%m.%Y", "%m-%Y"])
def test_month_and_year_layouts(read_dates, pattern):
    months = pd.date_range("2023-01", periods=20, freq="MS")
    np.testing.assert_array_equal(read_dates(months.strftime(pattern)), months)


def test_two_digit_years_before_1969_follow_the_rest_of_the_column(read_dates):
    days = pd.to_datetime([f"{year}-03-15" for year in (1958, 1968, 1977, 2003)])
    np.testing.assert_array_equal(read_dates(days.strftime("%d-%b-%y")), days)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [(["12:30.5", "75:01"], [750.5, 4501]), (["12:00 AM", "12:30 pm"], [0, 45_000])],
)
def test_clock_units(read_dates, cells, seconds):
    elapsed = read_dates(cells) - np.datetime64("1970")
    assert (elapsed / np.timedelta64(1, "s")).tolist() == seconds


@pytest.mark.parametrize(
    ("cells", "message", "options", "expected"),
    [
        (["15-Mar-58"], "1958 or 2058.*--first-year", {"first_year": 2000}, "2058-03-15"),
        (["15-Mar-45", "1-Jan-58", "1-Jan-77"], "--first-year", {"first_year": 1920}, "1945-03-15"),
        (["45:30"], "--durations", {"durations": "m:ss"}, "1970-01-01T00:45:30"),
        (["45:30"], "--durations", {"durations": "h:mm"}, "1970-01-02T21:30"),
        (["3:45", "1:02:03"], "--durations", {"durations": "m:ss"}, "1970-01-01T00:03:45"),
        (["Jan-05", "Jan-06", "Jan-31"], "year or a day", {"dates": "dmy"}, "2005-01-01"),
        (["1.2023", "11.2023"], "months or numbers", {"dates": "dmy"}, "2023-01-01"),
        (["2023.01", "2023.02"], "months or numbers", {"dates": "ymd"}, "2023-01-01"),
    ],
)
def test_ambiguous_column_names_the_option_that_resolves_it(
    read_dates, cells, message, options, expected
):
    with pytest.raises(ValueError, match=message):
        read_dates(cells)
    assert read_dates(cells, **options)[0] == np.datetime64(expected)


def test_numbers_that_resemble_months_stay_numbers(read_dates):
    assert read_dates(["1.1999", "1.2023"], dates="dmy").tolist() == [1.1999, 1.2023]
    assert read_dates(["1.2023", "2.2023"], decimal=".").tolist() == [1.2023, 2.2023]
