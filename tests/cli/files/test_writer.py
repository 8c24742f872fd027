import csv
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.cli.files import columns
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.writer import Batch, Destination, write_sheet
from steadyrank.cli.options import Reading


def rewrite_table(
    directory, content, new, *, name="out.csv", rows=slice(None), raw=False, **options
):
    source, output = directory / "in.csv", directory / name
    source.write_text(content, encoding="utf-8")
    with open_sheet(source, Reading()) as sheet:
        batch = Batch(sheet.row_count, rows, {key: np.array(x) for key, x in new.items()})
        write_sheet(sheet, Destination(output, output, raw), [batch], **options)
    return output


def test_original_cells_are_preserved(tmp_path):
    content = 'id,a,A,"x,y"\n007,1.50, NA ,"say ""hi"""\n7,1e3,,"two\nlines"\n'
    output = rewrite_table(tmp_path, content, {"p": [0.1, -2.0]})
    assert output.read_text() == (
        'id,a,A,"x,y",p\n007,1.50, NA ,"say ""hi""",0.1\n7,1e3,,"two\nlines",-2.0\n'
    )


def test_the_delimiter_and_decimal_mark_are_kept(tmp_path):
    output = rewrite_table(tmp_path, "id;x\na;1,5\n", {"p": [2.25]})
    assert output.read_text() == "id;x;p\na;1,5;2,25\n"


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1"]
    others = ["-1.5", "-1e-3", "+44", "-", "a=b"]
    content = "=name,x\n" + "".join(f"{cell},1\n" for cell in formulas + others)
    new = {"class": formulas + others}
    output = rewrite_table(tmp_path, content, new)
    safe = [f"'{cell}" for cell in formulas] + others
    assert list(csv.reader(output.read_text().splitlines())) == [
        ["'=name", "x", "class"],
        *([cell, "1", cell] for cell in safe),
    ]
    with open_sheet(output, Reading()) as sheet:
        labels = columns.read_labels(sheet, sheet.find_column("=name")).values.tolist()
    assert labels == [cell.strip() for cell in formulas + others]
    assert "'" not in rewrite_table(tmp_path, content, new, raw=True).read_text()


def test_negative_amounts_can_be_read_back(tmp_path):
    output = rewrite_table(tmp_path, "a,b,c\n-$4.50,-3 €,-R$2\n", {"p": [1]})
    assert output.read_text().endswith("\n-$4.50,-3 €,'-R$2,1\n")
    with open_sheet(output, Reading()) as sheet:
        assert [c.values[0] for c in columns.read_numbers(sheet, [0, 1, 2])] == [-4.5, -3, -2]


def test_rows_without_a_value_are_empty_or_omitted(tmp_path):
    content, rows = "id,x\na,1\nb,2\nc,3\n", np.array([0, 2])
    output = rewrite_table(tmp_path, content, {"x": [5, 6]}, rows=rows)
    assert output.read_text() == "id,x,x_2\na,1,5\nb,2,\nc,3,6\n"
    output = rewrite_table(tmp_path, content, {"p": [5, 6]}, rows=rows, only_rows=True)
    assert output.read_text() == "id,x,p\na,1,5\nc,3,6\n"


def test_filling_changes_only_the_given_cells(tmp_path):
    output = rewrite_table(tmp_path, "id,x\na,1.50\nb,NA\n", {"x": [np.nan, 2.5]}, fill=["x"])
    assert output.read_text() == "id,x\na,1.50\nb,2.5\n"


def test_the_format_follows_the_name(tmp_path):
    content, new = "id,x\n007,1.5\n", {"p": [2.0]}
    compressed = rewrite_table(tmp_path, content, new, name="out.tsv.gz").read_bytes()
    assert gzip.decompress(compressed) == b"id\tx\tp\n007\t1.5\t2.0\n"
    typed = pd.read_parquet(rewrite_table(tmp_path, content, new, name="it's.parquet", numeric={1}))
    assert typed.to_dict("list") == {"id": ["007"], "x": [1.5], "p": [2.0]}


def test_the_order_of_many_rows_is_kept(tmp_path):
    count = 300_000
    content = "id,x\n" + "".join(f"{k},1\n" for k in range(count))
    table = pd.read_csv(rewrite_table(tmp_path, content, {"p": np.arange(count)}))
    assert table["id"].tolist() == table["p"].tolist() == list(range(count))


def test_parquet_directory_is_copied_in_order(tmp_path):
    count = 300_000
    frame = pd.DataFrame({"k": np.arange(count), "part": np.arange(count) // 200_000})
    frame.to_parquet(tmp_path / "in", partition_cols=["part"])
    output, rows = tmp_path / "out.parquet", np.arange(0, count, 7)
    with open_sheet(tmp_path / "in", Reading()) as sheet:
        batches = [Batch(count, rows, {"p": -rows})]
        write_sheet(sheet, Destination(output, output, False), batches, only_rows=True)
    expected = frame.iloc[rows].assign(p=-rows).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet(output), expected)


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="Arrow cannot write them yet")
@pytest.mark.parametrize("rows", [[], [0, 2, 3]])
def test_row_selection_supports_string_views(tmp_path, rows):
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(pa.table({"s": pa.array(list("abcd"), pa.string_view())}), source)
    with open_sheet(source, Reading()) as sheet:
        batch = Batch(4, np.array(rows, int), {"p": np.array(rows, int)})
        write_sheet(sheet, Destination(output, output, False), [batch], only_rows=True)
    assert pq.read_table(output).to_pydict() == {"s": ["abcd"[k] for k in rows], "p": rows}


def test_parquet_output_with_no_rows_and_case_variant_names(tmp_path):
    empty_selection = {"rows": np.zeros(0, int), "only_rows": True}
    output = rewrite_table(tmp_path, "t,T\n1,2\n", {"p": []}, name="out.parquet", **empty_selection)
    assert pd.read_parquet(output).to_dict("list") == {"t": [], "T": [], "p": []}


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cells")


@given(st.lists(st.text("ab ,;|\t\n\"'\\#=é0", max_size=6), min_size=1, max_size=5))
def test_arbitrary_cells_round_trip(shared_directory, cells):
    frame = pd.DataFrame({"id": "k", "cell": cells, "x": "1"})
    content = frame.to_csv(index=False, quoting=csv.QUOTE_ALL)
    output = rewrite_table(shared_directory, content, {"p": [1] * len(cells)}, raw=True)
    assert pd.read_csv(output, dtype=str, na_filter=False)["cell"].tolist() == cells
