"""Each storage type of a column keeps its values, in every role and in every output library."""

import datetime
import uuid
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.dtypes import StringDType

import steadyrank as sr
from steadyrank.estimators.inputs.table import Table

CODES = np.arange(40) % 2
NOISE = np.random.default_rng(0).normal(size=(2, 40))
Y = 10 * CODES + 0.1 * NOISE[0]
MISSING_ROW = 7
TEXT, IDS, WIDE_IDS = ["a", "b"], [2**60, 2**60 + 1], [-4, 2**100 + 1]
UUIDS = [uuid.UUID(int=k) for k in (1, 2)]
DATES = [datetime.date(2024, 1, day) for day in (1, 2)]
MOMENTS = list(pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo"))
DECIMALS = [Decimal(10**25), Decimal(10**25 + 1)]


def encode_dictionary(values):
    return pa.array(values).dictionary_encode()


def wrap_arrow(dtype):
    return lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, dtype)))


def make_strings(missing):
    dtype = StringDType(na_object=missing)
    return lambda values: np.array([missing if x is None else x for x in values], dtype)


# Each type's two values, the constructor of a column, and that of a table.
CATEGORIES = {
    "Arrow view": (TEXT, partial(pa.array, type=pa.string_view()), pa.table),
    "Arrow run ends": (TEXT, lambda x: pc.run_end_encode(pa.array(x)), pa.table),
    "Arrow integer dictionary": (IDS, encode_dictionary, pa.table),
    "Arrow date dictionary": (DATES, encode_dictionary, pa.record_batch),
    "Arrow UUID": (UUIDS, partial(pa.array, type=pa.uuid()), pa.table),
    "polars binary": ([b"a", b"\xff"], pl.Series, pl.DataFrame),
    "polars UUID": (UUIDS, partial(pl.Series, dtype=pl.Object), pl.DataFrame),
    "pandas view": (TEXT, wrap_arrow(pa.string_view()), pd.DataFrame),
    "pandas Arrow UUID": (UUIDS, wrap_arrow(pa.uuid()), pd.DataFrame),
    "pandas integer categorical": (IDS, partial(pd.Categorical, categories=IDS), pd.DataFrame),
    "pandas zoned categorical": (MOMENTS, pd.Categorical, pd.DataFrame),
    "StringDType with None": (TEXT, make_strings(None), dict),
    "StringDType with NaN": (TEXT, make_strings(np.nan), dict),
}
OTHERS = {
    "Arrow int64": (IDS, pa.array, pa.table),
    "Arrow uint64": ([1, 2**63 + 1], partial(pa.array, type=pa.uint64()), pa.table),
    "Arrow decimal": (DECIMALS, pa.array, pa.table),
    "Arrow zoned": (MOMENTS, pa.array, pa.record_batch),
    "polars Int128": (WIDE_IDS, partial(pl.Series, dtype=pl.Int128), pl.DataFrame),
    "polars zoned": (MOMENTS, lambda x: pl.Series(pa.array(x)), pl.DataFrame),
    "pandas Int64": (IDS, partial(pd.Series, dtype="Int64"), pd.DataFrame),
    "pandas zoned": (MOMENTS, pd.Series, pd.DataFrame),
    "list of integers": ([-4, 2**63 + 1], list, dict),
}
TYPES = CATEGORIES | OTHERS


def make_table(name, missing=False, **columns):
    values, make_column, make_frame = TYPES[name]
    cells = [values[code] for code in CODES]
    cells[MISSING_ROW] = None if missing else cells[MISSING_ROW]
    return make_frame({"key": make_column(cells), "x": Y, **columns})


def list_values(column):
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


@pytest.mark.parametrize("name", TYPES)
def test_labels_stay_distinct_and_a_missing_one_is_refused(name, tmp_path):
    X, model = make_table(name), sr.MultiTaskRegressor("key", method="separate", robust=False)
    y = Y * (1 + CODES) + 0.01 * NOISE[1]
    model.fit(X, y).save(tmp_path / "model")
    np.testing.assert_allclose(sr.load(tmp_path / "model").predict(X), y, atol=0.1)
    for backend in ("pandas", "polars", "pyarrow"):
        assert len(model.coef_table(backend=backend)) == 2
    for estimator in (model, sr.MatrixCompleter()):
        with pytest.raises(ValueError, match="'key' is missing"):
            estimator.fit(make_table(name, missing=True), y)


@pytest.mark.parametrize("name", TYPES)
def test_classes_are_scored(name):
    y, X = make_table(name)["key"], Y[:, None]
    model = sr.RobustLassoClassifier(0.01, robust=False).fit(X, y)
    assert (model.score(X, y), model.score(X[::-1], y)) == (1, 0)


@pytest.mark.parametrize("name", CATEGORIES)
def test_a_category_with_a_missing_value_is_a_feature(name):
    model = sr.RobustLasso(0.01).fit(make_table(name, missing=True, x=NOISE[1]), Y)
    assert model.feature_gaps_.tolist() == [1, 0]
    assert model.coef_[0] == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize("name", TYPES)
def test_the_imputer_changes_only_missing_cells_in_every_output_library(name):
    X = make_table(name, missing=True, z=Y + NOISE[1])
    expected, model = [TYPES[name][0][code] for code in CODES], sr.LowRankImputer().fit(X)
    (drawn,) = model.sample(X, 1, random_state=0)
    assert type(drawn) is type(X)
    if not isinstance(X, dict):
        own, given = (getattr(x["key"], "type", None) or x["key"].dtype for x in (drawn, X))
        assert own == given
    outputs = [model.set_output(transform=x).transform(X) for x in ("pandas", "polars")]
    for output in (drawn, *outputs):
        actual = list_values(output["key"])
        if name == "Arrow date dictionary":
            actual = [pd.Timestamp(x).date() for x in actual]
        if name in CATEGORIES:
            assert actual[MISSING_ROW] == expected[MISSING_ROW]
        elif "zoned" not in name:
            assert expected[0] <= actual[MISSING_ROW] <= expected[1]
        assert actual[:MISSING_ROW] == expected[:MISSING_ROW]
        if "zoned" in name:
            assert actual[0].utcoffset() == datetime.timedelta(hours=9)


def test_large_group_labels_with_a_null_stay_distinct():
    x = np.where(np.arange(40) < 2, np.nan, Y)
    X = make_table("Arrow int64", missing=True, x=x, z=NOISE[1])
    filled = sr.LowRankImputer(group="key").fit_transform(X)
    np.testing.assert_allclose(filled["x"][:2], [0, 10], atol=1)


def test_large_labels_in_a_list_of_rows_stay_distinct():
    rows = [[IDS[code], x] for code, x in zip(CODES, NOISE[1], strict=True)]
    assert sr.MultiTaskRegressor(0, method="separate").fit(rows, Y).tasks_.tolist() == IDS


@pytest.mark.parametrize("make_frame", [pa.table, pl.DataFrame, pd.DataFrame])
def test_lists_pass_through_the_imputer_and_are_no_labels(make_frame):
    lists = [[code, 1] for code in CODES.tolist()]
    X = make_frame({"key": lists, "x": Y, "z": Y + NOISE[1]})
    assert [list(x) for x in list_values(sr.LowRankImputer().fit_transform(X)["key"])] == lists
    with pytest.raises(ValueError, match="'key' must be hashable scalars"):
        sr.MultiTaskRegressor("key").fit(X, Y)


def test_128_bit_integers_are_responses_and_weights():
    y, weights = np.round(10 * Y).astype(int), 1 + CODES
    scores = [
        sr.RobustLasso(0.01).fit(NOISE.T, *given).score(NOISE.T, *given)
        for given in ((y, weights), [pl.Series(x, dtype=pl.Int128) for x in (y, weights)])
    ]
    assert scores[1] == pytest.approx(scores[0])


def test_rows_of_a_pandas_frame_with_string_views_can_be_taken():
    X = make_table("pandas view")
    assert list(Table(X).take_rows(np.array([1, 2])).get_column(0)) == ["b", "a"]
    assert X["key"].dtype == pd.ArrowDtype(pa.string_view())
