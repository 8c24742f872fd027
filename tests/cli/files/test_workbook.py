import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt

from steadyrank.cli.files import columns, workbook
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.options import Reading

pytestmark = pytest.mark.usefixtures("directory")
TABLE = [["store", "x"], ["007", 1.269], ['Café, "B"\nEast', 987], [7, 0.1 + 0.2]]
EXPECTED = [["007", 'Café, "B"\nEast', "7"], [1.269, 987, pytest.approx(0.3, rel=1e-15)]]


def save_workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")


def read_workbook(name="book.xlsx", **options):
    with open_sheet(Path(name), Reading(**options)) as sheet:
        result = [
            columns.read_labels(sheet, sheet.find_column("store")),
            *columns.read_numbers(sheet, [sheet.find_column("x")]),
        ]
        return [column.values.tolist() for column in result]


def test_sheet_selection_ignores_notes_titles_and_margins():
    rows = [[], [None, "Report"], [], *([None, *row] for row in TABLE)]
    save_workbook(
        Notes=[["Made in May"], ["by us"]], Empty=[], Data=rows, Old=TABLE[:2], hidden=["Old"]
    )
    assert read_workbook() == read_workbook(skip=3) == EXPECTED
    Path("book.xlsx").rename("no suffix")
    assert read_workbook("no suffix") == EXPECTED


def test_one_of_several_tables_must_be_chosen():
    save_workbook(May=TABLE[:2], June=TABLE)
    with pytest.raises(ValueError, match=r"'May', 'June'.*--sheet"):
        read_workbook()
    with pytest.raises(ValueError, match="no sheet 'July', only 'May', 'June'"):
        read_workbook(sheet="July")
    assert read_workbook(sheet="june") == EXPECTED


def test_a_workbook_gives_the_fit_of_its_csv_file(cli):
    pd.read_csv("assay.csv").to_excel("assay.xlsx", index=False)
    line = "--target potency --alpha 0.1 --json"
    assert cli(f"lasso assay.xlsx {line}").json == cli(f"lasso assay.csv {line}").json


@pytest.mark.parametrize("cell", ["XFD1048576", "CA1000000", "K1000000"])
def test_distant_cell_exceeds_the_cell_limit(cell):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active[cell] = 1
    book.save("book.xlsx")
    with pytest.raises(ValueError, match="the limit is 10,000,000 cells"):
        read_workbook()


def test_uncompressed_size_limit(monkeypatch):
    save_workbook(Data=TABLE)
    with zipfile.ZipFile("book.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("filler", bytes(3_000_000))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 2_000_000)
    with pytest.raises(ValueError, match="unpacks to 3 MB; the limit is 2 MB"):
        read_workbook()


def read_cells(name="book.xlsx", **options):
    with open_sheet(Path(name), Reading(**options)) as sheet:
        return [
            sheet.names,
            *(row for (row,) in sheet.run_query(f"SELECT {sheet.build_row_sql()} FROM data")),
        ]


# Number format, stored value, and the text that is read.
FORMATTED_CELLS = [
    ("0%", 0.07, "7%"),
    ("[Red]0.0%", 3.0, "300%"),
    ('0" %"', 7.0, "7"),
    ("h:mm", 1.5, "36:00:00"),
    ("[h]:mm:ss", 70.25, "1686:00:00"),
    ("mm:ss.0", 90.5 / 86_400, "00:01:30.5"),
    ("h:mm AM/PM", 0.75, "18:00:00"),
    ("h:mm", 45_000.5, "2023-03-15 12:00:00"),
    ('0.0 "hours"', 1.5, "1.5"),
]


@pytest.mark.parametrize("name", ["book.xlsx", "book.xls"])
def test_percentages_durations_and_merged_rows_are_read_as_displayed(name):
    if name == "book.xlsx":
        book = xlsxwriter.Workbook(name)
        sheet = book.add_worksheet()
        sheet.merge_range(3, 2, 2 + len(FORMATTED_CELLS), 2, "north")
    else:
        book = xlwt.Workbook()
        sheet = book.add_sheet("Data")
        sheet.write_merge(3, 2 + len(FORMATTED_CELLS), 2, 2, "north")
    sheet.write(2, 2, "region")
    sheet.write(2, 3, "x")
    for row, (code, value, _) in enumerate(FORMATTED_CELLS, 3):
        is_xlsx = name == "book.xlsx"
        style = book.add_format({"num_format": code}) if is_xlsx else xlwt.easyxf("", code)
        sheet.write(row, 3, value, style)
    book.close() if name == "book.xlsx" else book.save(name)
    assert read_cells(name) == [["region", "x"], *(["north", x] for _, _, x in FORMATTED_CELLS)]


def test_opendocument_formats_are_read_as_displayed():
    def format_text(text, attributes=""):
        start = f'<table:table-cell office:value-type="string" {attributes}>'
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    percentage = 'office:value-type="percentage" office:value="0.3"'
    duration = '<table:table-cell office:value-type="time" office:time-value="PT{}H30M00S"/>'
    rows = [
        "".join(map(format_text, ["region", "a", "b", "wait"])),
        format_text("north", 'table:number-rows-spanned="2"')
        + f'<table:table-cell {percentage} table:number-columns-repeated="2"/>'
        + duration.format(36),
        f'<table:covered-table-cell/><table:table-cell table:number-columns-repeated="2"/>'
        f"{duration.format('02')}",
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content><table:table table:name="Data">'
            f"{body}</table:table></office:document-content>",
        )
    assert read_cells("book.ods")[1:] == [
        ["north", "30%", "30%", "36:30:00"],
        ["north", "", "", "02:30:00"],
    ]


def test_cells_merged_across_columns_are_rejected_only_in_data_rows():
    save_workbook(Data=[["Report"], ["store", "x", "z"], ["a", 1, 2], ["b", 3]])
    book = openpyxl.load_workbook("book.xlsx")
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("B4:C4")
    book.save("book.xlsx")
    assert read_workbook() == [["a", "b"], [1, 3]]
    with pytest.raises(ValueError, match="cell C4 merged with the column to its left"):
        read_cells()


def test_formula_without_a_result_is_rejected_once_its_column_is_used():
    save_workbook(Data=[["store", "x", "z"], ["a", 1, 2], ["b", 3, "=B3*2"]])
    assert read_workbook() == [["a", "b"], [1, 3]]
    with pytest.raises(ValueError, match="formula without a stored result in cell C3"):
        read_cells()


def test_last_row_of_formulas_is_not_dropped():
    save_workbook(Data=[["store", "x"], ["a", 1], ["=A2", "=B2*2"]])
    with pytest.raises(ValueError, match="formula without a stored result in cell A3"):
        read_workbook()


@pytest.mark.parametrize("result", [None, 6])
def test_placeholder_zeros_are_not_formula_results(result):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["store", "x"])
        sheet.write_column(1, 0, ["a", "b"])
        sheet.write_formula("B2", "=1-1")
        sheet.write_formula("B3", "=2*3", None, result or 0)
    if result:
        assert read_workbook()[1] == [0, 6]
    else:
        with pytest.raises(ValueError, match="formula without a stored result in cell B2"):
            read_workbook()
