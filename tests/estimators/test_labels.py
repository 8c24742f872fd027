import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.table import Table

KINDS = [st.integers(), st.integers(-9, 9), st.text(), st.dates(), st.booleans(), st.uuids()]


@given(st.one_of([st.lists(kind, min_size=1) for kind in KINDS]))
def test_labels_are_sorted_and_codes_lead_back(values):
    distinct, codes = labels.encode_labels(values, "x")
    expected = sorted(set(values))
    assert codes.tolist() == [expected.index(value) for value in values]
    assert labels.find_label_codes(distinct, values, "x").tolist() == codes.tolist()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, np.float32])
def test_numbers_of_any_width_are_the_same_labels(dtype):
    distinct, codes = labels.encode_labels(np.array([120, 3, 120, 5] * 40, dtype), "x")
    assert (distinct.tolist(), codes[:4].tolist()) == ([3, 5, 120], [2, 0, 2, 1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("values", [["007", "7", "NA"], [2**53, 2**53 + 1, 2**62]])
def test_labels_stay_as_written(frame, values):
    table = Table(frame({"label": values, "x": [0.5, 1.5, 2.5]}))
    assert labels.encode_labels(table.get_column(0), "x")[0].tolist() == values


def test_dates_match_across_libraries():
    days = [datetime.date(2026, 1, 2), datetime.date(2026, 1, 1)]
    known = labels.encode_labels(pd.to_datetime(pd.Series(days)), "x")[0]
    for other in (days, pl.Series(days).to_numpy()):
        assert labels.find_label_codes(known, other, "x").tolist() == [1, 0]


def test_unordered_categories_are_sorted_by_value():
    column = pd.Series(pd.Categorical(["b", "a"], categories=["z", "b", "a"]))
    assert labels.encode_labels(column, "x")[0].tolist() == ["a", "b"]


def test_decimals_are_kept():
    values = [decimal.Decimal("1.5"), decimal.Decimal("0.1")]
    assert labels.encode_labels(values, "x")[0].tolist() == sorted(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([7, "7"], "mix numbers and text"),
        (np.array([1.0, np.nan]), "missing"),
        ([1.0, float("inf")], "missing"),
        (["a", None], "missing"),
        (pd.Series(["a", None]), "missing"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        (np.array([0.25, 1.0]), "fractional.*scaler"),
    ],
)
def test_bad_labels_are_named(values, message):
    with pytest.raises(ValueError, match=f"column 'store'.*{message}"):
        labels.encode_labels(values, "column 'store'")


def test_labels_of_another_type_are_an_error():
    with pytest.raises(ValueError, match=r"numbers in training, such as 7, but are text"):
        labels.find_label_codes(np.array([7]), ["7"], "x")
