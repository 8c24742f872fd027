"""`impute` changes nothing but missing cells, and the file format does not change a model."""

import datetime
import decimal
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import steadyrank

ROW_COUNT = 24
# A blank string is a missing value, as it is in a CSV file.
TEXTS = st.text("aB é0,\"'=\n", max_size=4).filter(str.strip)
UNITS = ("s", "ms", "us", "ns")


def generate_integers(bit_width, signed=True):
    minimum = -(2 ** (bit_width - 1)) if signed else 0
    return st.integers(minimum, minimum + 2**bit_width - 1)


def generate_decimals(precision, scale):
    units = st.integers(1 - 10**precision, 10**precision - 1)
    return units.map(lambda count: decimal.Decimal(f"{count}e-{scale}"))


INT8_LISTS = st.lists(st.none() | generate_integers(8), max_size=2)
# Every Arrow type that Parquet can store, with a strategy for its values.
ARROW_TYPES = [
    (pa.null(), st.none()),
    (pa.bool_(), st.booleans()),
    *((pa.type_for_alias(f"int{n}"), generate_integers(n)) for n in (8, 16, 32, 64)),
    *((pa.type_for_alias(f"uint{n}"), generate_integers(n, False)) for n in (8, 16, 32, 64)),
    (pa.float16(), st.floats(-1000, 1000, width=16)),
    (pa.float32(), st.floats(-1e6, 1e6, width=32)),
    (pa.float64(), st.floats(-1e12, 1e12)),
    (pa.decimal32(7, 2), generate_decimals(7, 2)),
    (pa.decimal64(18, 4), generate_decimals(18, 4)),
    (pa.decimal128(38, 20), generate_decimals(38, 20)),
    (pa.decimal256(60, 40), generate_decimals(60, 40)),
    *((x, st.dates()) for x in (pa.date32(), pa.date64())),
    *((x, st.integers(0, 86_399)) for x in (pa.time32("s"), pa.time32("ms"))),
    *((x, st.integers(0, 86_399_999_999)) for x in (pa.time64("us"), pa.time64("ns"))),
    *(
        (pa.timestamp(unit, zone), st.integers(-(10**9), 10**11))
        for unit in UNITS
        for zone in (None, "Asia/Tokyo")
    ),
    *((pa.duration(unit), st.integers(-(10**12), 10**12)) for unit in UNITS),
    *((x, TEXTS) for x in (pa.string(), pa.large_string(), pa.string_view())),
    *((x, st.binary(max_size=3)) for x in (pa.binary(), pa.large_binary(), pa.binary_view())),
    (pa.binary(3), st.binary(min_size=3, max_size=3)),
    (pa.dictionary(pa.int8(), pa.string(), ordered=True), TEXTS),
    (pa.dictionary(pa.int32(), pa.int64()), generate_integers(8)),
    *((x(pa.int8()), INT8_LISTS) for x in (pa.list_, pa.large_list, pa.list_view)),
    (pa.large_list_view(pa.int8()), INT8_LISTS),
    (pa.list_(pa.int8(), 2), st.lists(generate_integers(8), min_size=2, max_size=2)),
    (pa.struct({"t": pa.int8(), "T": pa.string()}), st.tuples(generate_integers(8), TEXTS)),
    (pa.map_(pa.string(), pa.int8()), st.dictionaries(TEXTS, generate_integers(8), max_size=2)),
    (pa.uuid(), st.uuids().map(lambda value: value.bytes)),
    (pa.json_(), st.sampled_from(["{}", '{"a":  1}', "[null]"])),
    (pa.bool8(), st.integers(0, 1)),
    (pa.opaque(pa.int32(), "code", "vendor"), generate_integers(32)),
    (pa.fixed_shape_tensor(pa.int8(), [2]), st.lists(generate_integers(8), min_size=2, max_size=2)),
]


def make_measurements():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROW_COUNT, 1)) * [1, 2] + 0.01 * rng.normal(size=(ROW_COUNT, 2))
    return {"x": pa.array(values[:, 0], mask=np.arange(ROW_COUNT) == 3), "z": values[:, 1]}


@st.composite
def generate_tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    columns = make_measurements()
    for arrow_type, strategy in ARROW_TYPES:
        pool = [None, *draw(st.lists(strategy, min_size=3, max_size=3))]
        values = [pool[k] for k in rng.choice(4, ROW_COUNT, p=[0.1, 0.3, 0.3, 0.3])]
        storage = pa.array(values, getattr(arrow_type, "storage_type", arrow_type))
        columns[str(arrow_type)] = storage.cast(arrow_type)
    return pa.table(columns)


@settings(
    max_examples=4,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(table=generate_tables())
def test_impute_preserves_every_arrow_type(cli, table):
    pq.write_table(table, "in.parquet")
    cli("impute in.parquet --output out.parquet --rank 1")
    expected, actual = pq.read_table("in.parquet"), pq.read_table("out.parquet")
    assert actual.schema.equals(expected.schema)
    assert actual["x"].null_count == 0
    for name in expected.column_names:
        before, after = expected[name], actual[name]
        if pa.types.is_dictionary(before.type):
            before, after = (x.cast(before.type.value_type) for x in (before, after))
        for row in np.flatnonzero(before.is_valid()):
            assert after.slice(row, 1).equals(before.slice(row, 1)), (name, row)


@pytest.mark.parametrize(
    "expressions",
    [
        "('10:00:00+02'::TIMETZ + to_minutes(k)) AS zoned_clock",
        "to_months(k) + to_hours(k) AS span, [to_days(k)] AS spans, {'a': k}::VARIANT AS anything, "
        "'10:00:00+02'::TIMETZ AS zoned_clock, '10:00'::TIME AS clock, uuid() AS key, "
        "'POINT(1 2)'::GEOMETRY AS point, '{}'::JSON AS document, 'infinity'::DATE AS until",
    ],
    ids=["timetz", "all"],
)
def test_impute_preserves_parquet_types_that_arrow_lacks(cli, expressions):
    with duckdb.connect() as connection:
        connection.register("base", pa.table(make_measurements() | {"k": range(ROW_COUNT)}))
        connection.sql(f"SELECT x, z, {expressions} FROM base").to_parquet("in.parquet")
        cli("impute in.parquet --output out.parquet --draws 2")
        before, after = (connection.read_parquet(f"{name}.parquet") for name in ("in", "out"))
        assert after.types[:-1] == before.types
        columns = "COLUMNS(lambda c: c NOT IN ('x', 'draw'))::VARCHAR"
        assert after.select(columns).fetchall() == 2 * before.select(columns).fetchall()
        assert after.filter("x IS NULL").fetchall() == []


@pytest.mark.parametrize(
    ("unit", "value"), [("us", datetime.datetime(9999, 12, 31)), ("ns", 1_700_000_000_123_456_789)]
)
def test_impute_preserves_int96_timestamps(cli, unit, value):
    times = pa.array([value] * ROW_COUNT, pa.timestamp(unit))
    table = pa.table(make_measurements() | {"until": times})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    cli("impute in.parquet --output out.parquet")
    actual = pq.read_table("out.parquet", coerce_int96_timestamp_unit=unit)
    assert actual["until"].equals(table["until"])
    assert pq.read_metadata("out.parquet").schema.column(2).physical_type == "INT96"


def test_csv_workbook_and_parquet_give_identical_models_and_predictions(cli):
    rng, rows = np.random.default_rng(0), np.arange(90)
    frame = pd.DataFrame(
        {
            "shop": np.array(["007", "Köln", "NA"])[rows % 3],
            "price": rng.normal(size=90).round(3),
            "discount": rng.integers(0, 40, 90),
            "kind": rng.choice(["new", "used"], 90),
            "open": rng.random(90) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 90), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 3000, 90), "min"),
        }
    )
    signal = 5 * frame["price"] + frame["discount"] + frame["wait"].dt.total_seconds() / 8640
    frame["sales"] = (signal + 10 * (rows % 3) + 3 * frame["open"] + rng.normal(size=90)).round(2)
    frame.loc[5, "price"] = np.nan
    frame.to_parquet("t.parquet")
    frame.assign(discount=frame["discount"].map("{}%".format)).to_csv("t.csv", index=False)
    frame.assign(discount=frame["discount"] / 100).to_excel("t.xlsx", index=False)
    book = openpyxl.load_workbook("t.xlsx")
    for discount, wait in zip(book.active["C"][1:], book.active["G"][1:], strict=True):
        discount.number_format, wait.number_format = "0%", "h:mm"
    book.save("t.xlsx")

    suffixes, effects, predictions = ("csv", "xlsx", "parquet"), [], set()
    for suffix in suffixes:
        cli(f"multitask t.{suffix} --task shop --target sales --no-compare --no-curves --model m")
        effects.append(steadyrank.load("m").effects_table())
        for other in suffixes:
            cli(f"predict m t.{other} --output out.csv")
            lines = Path("out.csv").read_text().splitlines()
            predictions.add(tuple(line.rpartition(",")[2] for line in lines))
    assert len(predictions) == 1
    for table in effects[1:]:
        pd.testing.assert_frame_equal(table, effects[0], check_exact=True)
    estimates = effects[0]["estimate"][["price", "discount", "wait"]]
    np.testing.assert_allclose(estimates, [5, 1, 10], rtol=0.1)
