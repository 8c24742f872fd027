import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import steadyrank
from steadyrank.cli.files import columns, workbook_output
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.writer import Batch, Destination, write_arrays, write_sheet
from steadyrank.cli.options import Reading

pytestmark = pytest.mark.usefixtures("directory")
DESTINATION = Destination(Path("out.xlsx"), Path("out.xlsx"), False)


def read_columns(path="out.xlsx"):
    sheet = openpyxl.load_workbook(path).active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)
    return {name: values for name, *values in sheet.iter_cols(values_only=True)}


def copy_table(source, numeric=()):
    with open_sheet(Path(source), Reading()) as sheet:
        columns.read_numbers(sheet, numeric)
        batch = Batch(sheet.row_count, slice(None), {"p": np.full(sheet.row_count, 0.25)})
        write_sheet(sheet, DESTINATION, [batch], numeric=numeric)
    return read_columns()


def test_text_is_never_a_formula_a_link_or_markup():
    texts = ["=1+1", "{=A1}", "@home", "12", "https://example.org", "<r><t>&</t></r>", " a\nb"]
    write_arrays({"=name": np.array(texts, object), "x": np.arange(7) / 2}, DESTINATION)
    assert read_columns() == {"=name": texts, "x": [0, 0.5, 1, 1.5, 2, 2.5, 3]}


def test_text_columns_get_a_type_only_without_loss():
    Path("t.csv").write_text(
        "price;share;code;long;count;day;wait;open;version\n"
        "1.200,50 €;30%;007;12345678901234567;3;2024-01-31;36:30:00;true;1,10\n"
        "NA;7,5%;7;1;;2024-02-01;00:00:05;false;1,2\n"
    )
    assert copy_table("t.csv", numeric=[0]) == {
        "price": [1200.5, "NA"],
        "share": [0.3, 0.075],
        "code": ["007", "7"],
        "long": ["12345678901234567", "1"],
        "count": [3, None],
        "day": [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1)],
        "wait": [datetime.timedelta(hours=36.5), datetime.timedelta(seconds=5)],
        "open": [True, False],
        "version": ["1,10", "1,2"],
        "p": [0.25, 0.25],
    }


@pytest.mark.parametrize("source", ["t.parquet", "t.xlsx"])
def test_declared_types_are_kept(source):
    expected = {"label": ["12"], "x": [12.5], "time": [datetime.datetime(2024, 1, 31, 9, 30)]}
    frame = pd.DataFrame(expected)
    (frame.to_parquet if source == "t.parquet" else frame.to_excel)(source, index=False)
    assert copy_table(source) == expected | {"p": [0.25]}


def test_commands_write_the_same_values_as_to_csv(cli):
    for suffix in ("csv", "xlsx"):
        cli(f"impute sensors.csv --rank 2 --output out.{suffix} --suspects bad.{suffix}")
    for name in ("out", "bad"):
        expected = pd.read_csv(f"{name}.csv").select_dtypes("number")
        actual = pd.read_excel(f"{name}.xlsx", engine="openpyxl")
        pd.testing.assert_frame_equal(actual[expected.columns], expected)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros(1_048_576)}, "1,048,576 rows; the limit of a sheet is 1,048,575"),
        (dict.fromkeys(map(str, range(16_385)), np.zeros(1)), "16,385 columns"),
        ({"x": np.array(["a" * 32_768], object)}, "'x' has a cell of 32,768 characters"),
    ],
)
def test_sheet_limits_are_enforced(arrays, message):
    with pytest.raises(ValueError, match=message):
        write_arrays(arrays, DESTINATION)


def test_impute_checks_the_row_limit_before_fitting(cli, monkeypatch):
    monkeypatch.setattr(workbook_output, "MAX_ROWS", 10)
    monkeypatch.setattr(steadyrank.LowRankImputer, "fit", lambda *_: pytest.fail("fit was called"))
    assert "limit of a sheet is 9" in cli("impute sensors.csv --output out.xlsx", 1).err
    assert not Path("out.xlsx").exists()
