"""`impute` changes the missing values, and nothing else."""

import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

ROWS = np.arange(100)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100, 1)) * [1, 2, 3] + 0.01 * rng.normal(size=(100, 3))
    return pd.DataFrame(values, columns=["t", "T", "c"])


def test_parquet_keeps_its_names_types_index_and_other_cells(cli, table):
    whole = table.assign(
        small=np.float32(table["c"]),
        count=(40 + 5 * table["c"]).round().astype("Int16"),
        floor=(table["c"] - table["c"].nsmallest(2).max()).clip(0).round().astype("UInt8"),
        money=[decimal.Decimal(f"{x:.2f}") for x in table["c"]],
        big=np.random.default_rng(1).integers(2**60, 2**62, 100),
        kind=pd.Categorical.from_codes(2 - ROWS % 3, ["low", "mid", "high"], ordered=True),
        wait=pd.to_timedelta(ROWS % 9, "s"),
        half=np.float16(table["c"]),
        zoned=pd.date_range("2024", periods=100, tz="Asia/Tokyo", unit="ns", freq="1001ns"),
        coarse=pd.date_range("2024", periods=100, unit="ms"),
        nested=[{"t": [k]} for k in range(100)],
    ).set_index(pd.Index(ROWS[::-1] ** 2, name="visit"))
    incomplete, row = whole.copy(), whole["c"].idxmin()
    filled = ["T", "small", "half", "count", "floor", "money"]
    incomplete.loc[row, filled] = None
    incomplete.to_parquet("in.parquet")
    cli("impute in.parquet --output out.parquet")
    before, after = pd.read_parquet("in.parquet"), pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(after.drop(index=row), before.drop(index=row), check_exact=True)
    assert pq.read_schema("out.parquet").types == pq.read_schema("in.parquet").types
    np.testing.assert_allclose(*(x.loc[row, filled].astype(float) for x in (after, whole)), atol=2)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", 2**60 + ROWS**3),
        ("x", ROWS + 1),
        ("x", np.random.default_rng(0).permutation(130)[:100]),
        ("x", np.random.default_rng(0).integers(10**7, 10**8, 100)),
        ("store_id", ROWS % 7),
        ("userId", ROWS % 7),
    ],
)
def test_an_identifier_is_never_invented(cli, table, name, values):
    cells = pd.Series(values).astype(str).mask(ROWS == 5)
    table.assign(**{name: cells}).to_csv("in.csv", index=False)
    assert "identifier" in cli("impute in.csv --output out.parquet").err
    assert pd.read_parquet("out.parquet")[name].tolist() == cells.fillna("").tolist()
    cli(f"impute in.csv --output out.csv --fill {name}")
    assert pd.read_csv("out.csv")[name].notna().all()


def test_large_whole_quantities_are_filled(cli, table):
    paid = (5e6 + 1e5 * table["c"]).round()
    table.assign(paid=paid.mask(ROWS == 5)).to_csv("in.csv", index=False)
    cli("impute in.csv --output out.csv")
    assert pd.read_csv("out.csv")["paid"][5] == pytest.approx(paid[5], abs=1e4)


def test_a_filled_cell_has_the_unit_of_its_column(cli, table):
    shown = table.assign(t=table["t"].map("{:.2f}%".format), c=table["c"].map("${:.2f}".format))
    shown.loc[5, ["t", "c"]] = None
    shown.to_csv("in.csv", index=False)
    cli("impute in.csv --output out.csv")
    percent, _, dollars = Path("out.csv").read_text().splitlines()[6].split(",")
    assert (percent[-1], dollars[0]) == ("%", "$")
    assert [float(percent[:-1]), float(dollars[1:])] == pytest.approx(
        table.loc[5, ["t", "c"]].tolist(), abs=0.1
    )


@pytest.fixture
def mixed(table):
    size = table["c"] / 3
    return table.drop(columns="T").assign(
        kind=np.where(size > 0, "Large", "Small"),
        heated=size > 0.5,
        visits=(8 + 3 * size).round().clip(0).astype("Int64"),
        grade=(10 * np.digitize(size, [-0.5, 0.5]) + 10).astype("O"),
        note=[f"row {k}" for k in ROWS],
        day=[f"2024-03-{1 + k % 9:02}" for k in ROWS],
    )


def drop_cells(table, rows):
    return table.mask(np.isin(ROWS, rows)[:, None] & ~table.columns.isin(["t", "c"]))


@pytest.mark.parametrize("gap", ["", "NA"])
def test_text_and_whole_numbers_are_filled_in_kind_and_the_summary_explains_the_rest(
    cli, mixed, gap
):
    rows = [mixed["c"].idxmin(), mixed["c"].idxmax()]
    drop_cells(mixed, rows).to_csv("in.csv", index=False, na_rep=gap)
    found = cli("impute in.csv --output out.csv --model m --json").json
    out = pd.read_csv("out.csv", dtype=str).loc[rows]
    assert out[["kind", "heated", "grade"]].to_numpy().tolist() == [
        ["Small", "False", "10"],
        ["Large", "True", "30"],
    ]
    assert out["visits"].str.isdigit().all()
    assert out[["note", "day"]].isna().all(axis=None)
    assert found["n_filled"] == 8
    assert found["unfilled"] == [
        {"column": "note", "gaps": 2, "reason": "holds identifiers or free text"},
        {"column": "day", "gaps": 2, "reason": "holds dates or times"},
    ]
    cli("predict m in.csv --output again.csv")
    assert Path("again.csv").read_text() == Path("out.csv").read_text()


def test_na_is_a_level_where_numbers_mark_gaps_otherwise(cli, table):
    region = np.where(table["c"] > 0, "NA", "EU")
    table.assign(region=region, t=table["t"].mask(ROWS == 5)).to_csv("in.csv", index=False)
    cli("impute in.csv --output out.csv")
    assert pd.read_csv("out.csv", na_filter=False)["region"].tolist() == region.tolist()


def test_a_filled_level_that_looks_like_a_formula_stays_text(cli, table):
    kinds = pd.Series(np.where(table["c"] > 0, "=1+1", "=2+2")).mask(ROWS == 5)
    table.assign(kind=kinds).to_csv("in.csv", index=False)
    cli("impute in.csv --output out.csv")
    assert pd.read_csv("out.csv")["kind"][5].startswith("'=")


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_draws_are_copies_that_differ_in_their_gaps(cli, mixed, source, target):
    incomplete = drop_cells(mixed, ROWS[:30]).astype(
        {"kind": "category", "heated": "boolean", "grade": "Int8"}
    )
    getattr(incomplete, f"to_{source}")(f"in.{source}", index=False)
    cli(f"impute in.{source} --output out.{target} --draws 3")
    out = getattr(pd, f"read_{target}")(f"out.{target}")
    assert out.pop("draw").tolist() == np.repeat([1, 2, 3], 100).tolist()
    first, second, third = (out[k : k + 100].reset_index(drop=True) for k in (0, 100, 200))
    pd.testing.assert_frame_equal(first[30:], third[30:])
    np.testing.assert_allclose(third["c"], mixed["c"])
    assert not first[:30].equals(second[:30])
    assert set(out["grade"]) == {10, 20, 30}
    assert out[["kind", "heated", "visits"]].notna().all(axis=None)
    if source == target == "parquet":
        assert out.dtypes.to_dict() == incomplete.dtypes.to_dict()


def test_suspects_come_worst_first_with_their_right_values(cli, table):
    outliers = table.copy()
    outliers.loc[[10, 20, 30], "c"] += [5, -40, 20]
    outliers.assign(d=table["c"] - table["t"] + 0.01 * np.sin(ROWS)).to_csv("in.csv", index=False)
    cli("impute in.csv --output out.csv --suspects bad.csv --report page.html")
    bad = pd.read_csv("bad.csv")
    assert bad["data_row"].tolist() == [21, 31, 11]
    assert np.sign(bad["score"]).tolist() == [-1, 1, 1]
    np.testing.assert_allclose(bad["predicted"], table["c"][[20, 30, 10]], atol=0.1)
    assert 'alt="Plot: suspect cells"' in Path("page.html").read_text()
    assert cli("impute in.csv --output out.csv --no-robust --json").json["n_outliers"] == 0
