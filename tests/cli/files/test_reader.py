import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from steadyrank.cli.files import columns, text
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.options import Reading

CLEAN = """\
store,region,price,sales
007,north,1.25,1200.5
7,south east,2.5,-13.25
NA,north,0.5,17
"""
EXPECTED = {
    "store": ["007", "7", "NA"],
    "region": ["north", "south east", "north"],
    "price": [1.25, 2.5, 0.5],
    "sales": [1200.5, -13.25, 17],
}
SEMICOLONS = CLEAN.replace(",", ";")
COMMAS = SEMICOLONS.replace(".", ",")


def read_path(path, **options):
    with open_sheet(path, Reading(**options)) as sheet:
        result = [
            columns.read_labels(sheet, sheet.find_column("store")),
            *columns.read_features(sheet, sheet.list_other_columns(["store"])),
        ]
        rows = columns.select_complete_rows(sheet, result)
        return {sheet.names[c.index].lower(): c.values[rows].tolist() for c in result}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(tmp_path / name, **options)

    return read_content


EQUIVALENT_VARIANTS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": COMMAS,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title rows": "Sales report,,,\n,,,\n" + CLEAN,
    "notes above": "# Exported: today\nBy,me\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n   \n,,,\n"),
    "padded cells": CLEAN.replace(",", " , "),
    "quoted cells": "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "unnamed index": "".join(f"{k or ''},{row}\n" for k, row in enumerate(CLEAN.splitlines())),
    "header in capitals": CLEAN.replace("store", "STORE"),
    "typographic minus": CLEAN.replace("-", "−"),
    "no-break space": CLEAN.replace("h e", "h\u00a0e"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands points": COMMAS.replace("1200,5", "1.200,5"),
    "thousands spaces": COMMAS.replace("1200,5", "1\u00a0200,5"),
    "quoted decimal commas": "".join(
        f'"{row}"\n' for row in COMMAS.replace(";", '","').splitlines()
    ),
    "accounting": CLEAN.replace("1200.5", '" $1,200.50 "').replace("-13.25", "$(13.25)"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "totals": CLEAN + "Total,,4.25,1204.25\n",
    "units": CLEAN.replace("\n", "\n,,$,kg\n", 1),
    "units with captions": CLEAN.replace("\n", "\ncode,name,$,kg\n", 1),
    "dashes": CLEAN.replace("\n", "\n-----,------,-----,-----\n", 1),
    "units and dashes": CLEAN.replace("\n", "\n,,(EUR),-\n-,-,-,-\n", 1),
    "groups above the names": "Place,,Money,Result\n" + CLEAN,
    "two files joined": CLEAN.replace("\n7,", "\nstore,region,price,sales\n7,"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "index saved twice": "Unnamed: 0"
    + "".join(f"{k or ''},{row}\n" for k, row in enumerate(CLEAN.splitlines())),
    "two unnamed indexes": "".join(
        f"{k or ''},{k or ''},{row}\n" for k, row in enumerate(CLEAN.splitlines())
    ),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("variant", EQUIVALENT_VARIANTS)
def test_ordinary_variants_give_the_clean_result(read_content, variant):
    assert read_content(EQUIVALENT_VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN + "Total,,9,9\n", "--skip-footer 1", {"skip_footer": 1}),
        ('"A title\n\n' + CLEAN, "quote", {"skip": 2}),
        (CLEAN + "Source: us\n", "row 4.*--skip-footer", {"skip_footer": 1}),
        ("a,b,c,\n,,,d\n" + CLEAN, "no name.*--skip", {"skip": 2}),
        (CLEAN + "8,north,n/a,1\n", "'n/a' in data row 4.*--drop-missing", {"drop_missing": True}),
        (CLEAN + ",north,1,1\n", "'store' is empty in data row 4", {"drop_missing": True}),
        (
            CLEAN + "8,north,tbd,1\n",
            "'tbd' in data row 4.*--missing",
            {"missing": ["tbd"], "drop_missing": True},
        ),
    ],
)
def test_ambiguous_file_names_the_option_that_resolves_it(read_content, content, message, options):
    with pytest.raises(ValueError, match=message):
        read_content(content)
    assert read_content(content, **options) == EXPECTED


@pytest.mark.parametrize("title", ["", "A title\n"])
@pytest.mark.parametrize("mark", ";\t")
def test_a_decimal_comma_in_every_cell_is_not_the_delimiter(read_content, title, mark):
    content = title + "store;a;b\n1,5;2,5;3,5\n4,5;5,5;6,5\n".replace(";", mark)
    assert read_content(content) == {"store": ["1,5", "4,5"], "a": [2.5, 5.5], "b": [3.5, 6.5]}


def test_three_digits_after_a_comma_could_be_thousands(read_content):
    content = "store;price\na;1,250\nb;2,500\n"
    with pytest.raises(ValueError, match="--decimal and --thousands"):
        read_content(content)
    assert read_content(content, decimal=",")["price"] == [1.25, 2.5]
    assert read_content(content, thousands=",")["price"] == [1250, 2500]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("store,price\n", "no rows"),
        ("store,a,a\n1,2,3\n", "more than one column named 'a'"),
        ("1.5,2.5\n3.5,4.5\n", "holds numbers, not column names"),
        (CLEAN[:-8], "Data row 3.*cut short"),
        (CLEAN.replace("\n7,", '\n"7,'), "quote"),
        (CLEAN.replace("-13", '"-13'), "quote"),
        (CLEAN.replace("2.5", "2,5"), "stray separator"),
        (CLEAN.replace("store", "stores"), "Did you mean 'stores'"),
        ("store,price\na,$1.50\nb,€2\n", "'€2' in data row 2.*one unit"),
        ("store,price\na,15%\nb,0.2\n", "'0.2' in data row 2.*one unit"),
        ("store,price\na,12 kg\nb,5 kg\n", "'12 kg' in data row 1"),
        (b"\x01\x02\x03" * 50, "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PK\x03\x04 a workbook", "Save it as CSV"),
        (b"PAR1 and no more", "not a whole Parquet file"),
    ],
)
def test_errors_name_the_cause(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_non_numeric_cell_beyond_the_sample_is_an_error(read_content):
    content = "store,price\n" + "a,1.5\n" * 30_000 + "a,oops\n"
    with pytest.raises(ValueError, match="'oops' in data row 30001"):
        read_content(content)
    assert read_content(content, text=["price"])["price"][-2:] == ["1.5", "oops"]


@pytest.mark.parametrize("rows", [30_000, 300_000])
def test_extra_cell_beyond_the_sample_is_an_error(read_content, rows):
    with pytest.raises(ValueError, match=f"data row {rows + 1}|Line: {rows + 2}"):
        read_content("store,price\n" + "a,1.5\n" * rows + "a,1,5\n")


@pytest.mark.parametrize(
    "written", [["007", "7"], ["1_2", "12_1"], ["#1", "#2"], ["'a", "b'"], ["1A", "2B"]]
)
def test_codes_stay_as_written(read_content, written):
    content = "store,code\n" + "".join(f"{label},{label}\n" for label in written)
    assert read_content(content) == {"store": written, "code": written}


def test_plain_integers_are_integer_labels_of_any_size(read_content):
    labels = [2**53, 2**53 + 1, 10**30, -4]
    assert read_content("store,x\n" + "".join(f"{k},1\n" for k in labels))["store"] == labels


def test_category_variants_get_the_most_frequent_spelling(read_content):
    result = read_content("store,x\na,north\nb,North\nc,North\nd,North.\ne,Ｎorth\nf,south\n")
    assert result["x"] == ["North"] * 5 + ["south"]


def test_windows_text_is_read_and_named(read_content, capsys):
    names = ["Zürich", "Tromsø", "Café €"]
    content = "store,x\n" + "a,1\n" * 100_000 + "".join(f"{name},1\n" for name in names)
    assert read_content(content.encode("cp1252"))["store"][-3:] == names
    assert "as Windows-1252" in capsys.readouterr().err
    assert read_content(content)["store"][-3:] == names
    assert read_content("store,x\nŁódź,1\n".encode("cp1250"), encoding="cp1250")["store"] == [
        "Łódź"
    ]
    assert read_content(CLEAN) == EXPECTED
    assert not capsys.readouterr().err


@pytest.mark.parametrize("mark", "|;\t")
def test_a_quoted_cell_may_hold_another_delimiter(read_content, mark):
    genres = ["A", mark.join("ABCDEF"), "B"]
    content = '"store","x","genres"\n' + "".join(f'1,2,"{cell}"\n' for cell in genres)
    assert read_content(content)["genres"] == genres


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234,567", "1,200", "15"], [1234567, 1200, 15]),
        (["1.234.567", "1.200", "15"], [1234567, 1200, 15]),
        (["1’234.5", "1'200", "1 200"], [1234.5, 1200, 1200]),
        (["12,34,567.5", "0.5"], [1234567.5, 0.5]),
        (["-$4.50", "$-4.50", "($4.50)", "$ -", "4.5"], [-4.5, -4.5, -4.5, 0, 4.5]),
        (["1.234,50 €", "-3,00 €", "3,00- €"], [1234.5, -3, -3]),
        (["R$ 1,5", "R$ 2"], [1.5, 2]),
        (["12%", "-0.5 %", "(3%)", "0"], [12, -0.5, -3, 0]),
        (["3.5-", "(3.5)", "４．３３"], [-3.5, -3.5, 4.33]),
        (["1.269", "987", "0.125"], [1.269, 987, 0.125]),
    ],
)
def test_formatted_numbers(read_content, cells, numbers):
    assert read_content("store;x\n" + "".join(f"a;{cell}\n" for cell in cells))["x"] == numbers


@pytest.mark.parametrize(
    "content",
    [
        "store;x\na;987\nb;1.269\n",
        "store;x\na;1.100\nb;1.269\n",
        "store;z;x\na;0.5;987\nb;1.5;1.269\n",
        "store\tx\na\t45\nb\t1.269\n",
        "store,x\na,987\nb,1.269\n",
        "store;x\n" + "a;987\n" * 30_000 + "b;1.269\n",
    ],
    ids=lambda content: content[:24],
)
def test_three_digits_after_a_point_could_be_thousands(read_content, content):
    with pytest.raises(ValueError, match=r"in data row.*--decimal \. or --thousands \."):
        read_content(content)
    assert read_content(content, decimal=".")["x"][-1] == 1.269
    assert read_content(content.replace(".5", ",5"), thousands=".")["x"][-1] == 1269


def test_other_columns_and_the_delimiter_determine_the_decimal_mark(read_content):
    assert read_content("store;z;x\na;0,5;987\nb;1,5;1.269\n")["x"] == [987, 1269]
    assert read_content("store;z;x\na;0.5;2.125\nb;1.5;1.269\n")["x"] == [2.125, 1.269]
    assert read_content("store,x\na,2\nb,1.269\n")["x"] == [2, 1.269]
    assert read_content('store,x\na,987\nb,"1,269"\n')["x"] == [987, 1269]


@pytest.mark.parametrize("first", ["b,-,-", "a,NA,NA", "2024-01-01,-,-", "c,-,-"])
def test_first_row_of_missing_values_is_not_a_units_row(read_content, first):
    with pytest.raises(ValueError, match=r"in data row 1.*--drop-missing"):
        read_content(f"store,x,z\n{first}\na,1,2\nb,3,4\n")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_line_length_limit(read_content, compress):
    label = "é" * (text.MAX_LINE_BYTES - 2)
    assert read_content(compress(f"store,x\n{label},1\n".encode("cp1252")))["store"] == [label]
    with pytest.raises(ValueError, match="line of more than 4,000,000 bytes"):
        read_content(compress(f"store,x\n{label},12\n".encode("cp1252")))


def test_column_count_and_padding_limits(read_content):
    with pytest.raises(ValueError, match="the limit is 100,000"):
        read_content("," * text.MAX_COLUMNS + "\n")
    with pytest.raises(ValueError, match="most have far fewer"):
        read_content("a," * 50_000 + "\n" + "1,2\n" * 1000)


@pytest.mark.parametrize("name", ['it\'s "here".csv', "a[1]*.csv", "year=2024.csv"])
def test_file_and_column_names_are_escaped(read_content, tmp_path, name):
    column = "x'); drop table data; --\""
    frame = pd.DataFrame({"store": ["a", "b"], column: [1.0, 2.0]})
    assert read_content(frame.to_csv(index=False), name) == frame.to_dict("list")
    assert read_content(frame.to_parquet(), name) == frame.to_dict("list")


def test_parquet_directory_is_read_in_order(tmp_path):
    for k in (10, 2):
        pd.DataFrame({"store": ["007"], "x": [k]}).to_parquet(tmp_path / f"part.{k}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_path(tmp_path) == {"store": ["007", "007"], "x": [2, 10]}


def test_partition_keys_become_columns(tmp_path):
    frame = pd.DataFrame({"store": ["007", "7"], "x": [1.0, 2.0]})
    frame.to_parquet(tmp_path, partition_cols=["store"])
    assert read_path(tmp_path) == frame.to_dict("list")


@pytest.mark.parametrize(
    ("other", "message"),
    [({"x": [1], "z": [1]}, "'z' is absent in a.parquet"), ({"x": [1.5]}, "'x' is BIGINT in a")],
)
def test_parquet_files_must_agree(tmp_path, other, message):
    pd.DataFrame({"store": ["a"], "x": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"store": ["a"], **other}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=message):
        read_path(tmp_path)


def test_partition_keys_exclude_parent_directories_and_stored_columns(tmp_path):
    root = tmp_path / "x=1" / "year=2024" / "sales"
    for k, (store, month) in enumerate([("a%2Fb", "08"), ("c", "11")]):
        directory = root / f"store={store}" / f"month={month}" / "x=9"
        directory.mkdir(parents=True)
        pd.DataFrame({"x": [k + 0.5]}).to_parquet(directory / "part.parquet")
    assert read_path(root) == {"store": ["a/b", "c"], "month": ["08", "11"], "x": [0.5, 1.5]}


def test_no_level_of_a_pandas_index_is_a_feature(read_content):
    frame = pd.DataFrame({"store": ["a", "b"], "x": [1.0, 2.0]})
    index = pd.MultiIndex.from_arrays([[4, 2], [7, 5], [9, 3]], names=[None, None, "visit"])
    assert read_content(frame.set_index(index).to_parquet()) == frame.to_dict("list")
    assert read_content(frame.set_index("store").to_parquet()) == frame.to_dict("list")


def test_a_wide_table(read_content):
    values = np.arange(3 * 3000).reshape(3, -1) + 0.5
    frame = pd.DataFrame(values).add_prefix("g").assign(store=list("abc"))
    assert read_content(frame.to_csv(index=False)) == frame.to_dict("list")


def test_a_missing_file():
    with pytest.raises(FileNotFoundError):
        read_path(Path("nowhere.csv"))


@pytest.mark.parametrize("delimiter", [None, "\x01", r"\x01", r"\001"])
def test_hive_delimiter(read_content, delimiter):
    assert read_content(CLEAN.replace(",", "\x01"), delimiter=delimiter) == EXPECTED


def test_header_that_starts_with_the_parquet_magic_number(read_content):
    assert read_content("PAR1,store\n1.5,PAR1") == {"store": ["PAR1"], "par1": [1.5]}


def test_duplicate_name_is_an_error_only_when_used(tmp_path):
    (tmp_path / "t.csv").write_text("note,x,note\na,1,b\n")
    with open_sheet(tmp_path / "t.csv", Reading()) as sheet:
        assert sheet.list_other_columns(["note"]) == [sheet.find_column("x")] == [1]
        with pytest.raises(ValueError, match="more than one column named 'note'"):
            sheet.find_column("note")


@pytest.mark.parametrize("options", ["--feature price", "--drop note"])
def test_fit_ignores_an_unused_duplicate_name(cli, options):
    rows = "".join(f"{'ab'[k % 2]},{k % 7},{2 * (k % 7) + k % 2},p,q\n" for k in range(30))
    Path("t.csv").write_text(f"store,price,sales,note,note\n{rows}")
    cli(f"multitask t.csv --task store --target sales --no-compare --effects e.csv {options}")
    assert pd.read_csv("e.csv", index_col="term")["estimate"]["price"] == pytest.approx(2, 1e-3)


@pytest.mark.parametrize(
    ("content", "word"),
    [
        ("store,x\na,-200.0\nb,-200\nc,-200.5\nd,-2e2\n", "-200"),
        ("store;x\na;-200,0\nb;-200\nc;-200,5\n-200,00;1\n", "-200.0"),
    ],
)
def test_missing_option_matches_every_spelling_of_a_number(read_content, content, word):
    assert read_content(content, missing=[word], drop_missing=True) == {
        "store": ["c"],
        "x": [-200.5],
    }


def test_missing_option_does_not_match_a_zero_padded_label(read_content):
    assert read_content("store,x\n007,1\n7,2\n", missing=["7"], drop_missing=True)["store"] == [
        "007"
    ]


SIX_ROWS = "store,x,z\n" + "".join(f"{'ab'[k % 2]},{k + 1},{k}.5\n" for k in range(6))


@pytest.mark.parametrize("label", ["Summe", "合計", "Alle Filialen"])
def test_totals_row_is_dropped_in_any_language(read_content, label):
    assert read_content(f"{SIX_ROWS}{label},21,18\n") == read_content(SIX_ROWS)


@pytest.mark.parametrize("row", ["a,21,18", ",21,18", "Gesamt,1,1"])
def test_totals_row_with_partial_evidence_is_rejected(read_content, row):
    with pytest.raises(ValueError, match="--skip-footer 1"):
        read_content(f"{SIX_ROWS}{row}\n")


def test_last_row_that_is_a_sum_by_chance_is_data(read_content):
    assert read_content("store,x\nLeith,1\nPerth,2\nTroon,3\n")["x"] == [1, 2, 3]


@pytest.mark.parametrize(("delimiter", "unit"), [("\t", " €"), ("\t", ""), (",", " €")])
def test_three_digits_after_a_point_are_ambiguous_in_european_exports(
    read_content, delimiter, unit
):
    content = f"store,x\na,1.234{unit}\nb,12.500{unit}\n".replace(",", delimiter)
    with pytest.raises(ValueError, match=r"--thousands \."):
        read_content(content)
    assert read_content(content, thousands=".")["x"] == [1234, 12_500]


def test_dotted_months_do_not_decide_the_decimal_mark(read_content):
    table = read_content("store;month;x\na;01.2023;1,5\nb;11.2023;2,5\n")
    assert (table["x"], [x.month for x in table["month"]]) == ([1.5, 2.5], [1, 11])


@pytest.mark.parametrize("title", ["", "Survey of 2024\n"])
def test_header_rows_option_skips_question_texts(read_content, title):
    rows = 'Which?,Where?,Rate 1 to 5,How much?\n"{""Id"":1}",{},{},{}\n'
    assert read_content(title + CLEAN.replace("\n", f"\n{rows}", 1), header_rows=3) == EXPECTED


def test_header_rows_option_joins_group_names(read_content):
    content = "store,Price,,Rating\n,min,max,Response\na,1,2,3\n"
    expected = {"store": ["a"], "price min": [1], "price max": [2], "rating": [3]}
    assert read_content(content, header_rows=2) == expected
