from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steadyrank.cli.files import columns, sql
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.writer import Batch, Destination, write_sheet
from steadyrank.cli.options import Reading


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_column(values, path="t.parquet"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": values}), path)


def read_column(path="t.parquet", **options):
    with open_sheet(Path(path), Reading(**options)) as sheet:
        (column,) = columns.read_features(sheet, [sheet.find_column("x")])
        return column.values[~column.missing_mask]


def copy_table(name):
    with open_sheet(Path("t.parquet"), Reading()) as sheet:
        batch = Batch(sheet.row_count, slice(None), {"p": np.zeros(sheet.row_count, int)})
        write_sheet(sheet, Destination(Path(name), Path(name), False), [batch])


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_durations_keep_their_unit(unit):
    durations = np.array([-90, 0, 500 * 3600], "m8[s]").astype(f"m8[{unit}]")
    write_column(durations)
    copy_table("out.csv")
    assert Path("out.csv").read_text() == "x,p\n'-00:01:30,0\n00:00:00,0\n500:00:00,0\n"
    for path in ("t.parquet", "out.csv"):
        np.testing.assert_array_equal(read_column(path) - np.datetime64("1970"), durations)


def test_files_with_different_duration_units_are_rejected():
    for unit in ("ms", "ns"):
        write_column(pa.array([1], pa.duration(unit)), f"table/{unit}.parquet")
    with pytest.raises(ValueError, match=r"duration\[ms\] in ms.parquet and duration\[ns\]"):
        read_column("table")


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_zoned_timestamps_are_utc_in_any_local_time_zone(monkeypatch, unit):
    def connect_in_new_york(connect=duckdb.connect, **options):
        return connect(**options).execute("SET TimeZone = 'America/New_York'")

    monkeypatch.setattr(sql.duckdb, "connect", connect_in_new_york)
    write_column(pd.date_range("2024-01-01 09:00", periods=1, tz="Asia/Tokyo", unit=unit))
    assert read_column()[0] == np.datetime64("2024-01-01T00:00")
    copy_table("out.csv")
    assert Path("out.csv").read_text() == "x,p\n2024-01-01 00:00:00+00,0\n"


@pytest.mark.parametrize(
    ("values", "word"),
    [
        (np.array([1, -999.0]), "-999"),
        (np.array([1, -999]), "-999.0"),
        (np.float32([1, -99.9]), "-99.9"),
        (np.array([1, np.inf]), "inf"),
        (np.array(["2024-01-01", "9999-12-31"], "M8[us]"), "9999-12-31"),
    ],
)
def test_missing_option_matches_typed_values(values, word):
    write_column(values)
    np.testing.assert_array_equal(read_column(missing=[word, "unknown"]), values[:1])


def test_unused_duplicate_names_are_copied():
    pq.write_table(pa.table([[1.5], ["a"], ["b"]], ["x", "note", "note"]), "t.parquet")
    assert read_column().tolist() == [1.5]
    copy_table("out.parquet")
    with pq.ParquetFile("out.parquet") as file:
        assert file.schema_arrow.names == ["x", "note", "note", "p"]
        assert [column[0].as_py() for column in file.read().columns] == [1.5, "a", "b", 0]


def test_linked_partition_is_read():
    write_column([1], "table/k=a/part.parquet")
    write_column([2], "elsewhere/part.parquet")
    Path("table/k=b").symlink_to("../elsewhere")
    assert read_column("table").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("target", "message"), [("k=a", "read twice"), (".", "read twice"), ("absent", "is broken")]
)
def test_duplicate_cyclic_and_broken_links_are_rejected(target, message):
    write_column([1], "table/k=a/part.parquet")
    Path("table/k=b").symlink_to(target)
    with pytest.raises(ValueError, match=message):
        read_column("table")


@pytest.mark.parametrize(
    ("marker", "partition", "name"),
    [
        ("_delta_log/0.json", "k=a", "Delta Lake"),
        ("metadata/v1.metadata.json", "data/k=a", "Iceberg"),
        (".hoodie/hoodie.properties", "k=a", "Hudi"),
    ],
)
def test_table_formats_with_deleted_rows_are_rejected(marker, partition, name):
    write_column([1], f"lake/table/{partition}/part.parquet")
    Path("lake/table", marker).parent.mkdir()
    Path("lake/table", marker).touch()
    for directory in ("lake", "lake/table", f"lake/table/{partition}"):
        with pytest.raises(ValueError, match=f"{name} table"):
            read_column(directory)
