"""The subprocess that converts one sheet of a workbook to CSV, with the values that it displays."""

import csv
import datetime
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from steadyrank.cli.files.workbook_formats import CellFormats, CellIndex, read_cell_formats

MAX_CELLS = 10_000_000
TOO_LARGE = f"is too large: the limit is {MAX_CELLS:,} cells. Save it as CSV or Parquet"
UNREADABLE = "is damaged, has a password, or is no workbook. Save it as CSV or Parquet"
# In place of a formula without a result, so that its row is not taken for an empty one.
FORMULA_PLACEHOLDER = "#FORMULA"
_FORMULA_ERROR = (
    "has a formula without a stored result in cell {}. Open the workbook in a spreadsheet program, "
    "recalculate it and save it"
)
_MERGE_ERROR = (
    "has cell {} merged with the column to its left, so its value is ambiguous. Unmerge it, or "
    "give --skip, --header-rows or --skip-footer if its row is not data"
)
_MEMORY_BYTES = 2_000_000_000
# More than a column can have in its title and header rows, so that one is in a data row if any is.
_MAX_REPORTED_CELLS = 100


def _convert_sheet(
    source: str, output: str, name: str | None, decimal: str, skip: int
) -> dict[str, Any]:
    """Write the sheet to `output`, and return either an "error" or the sheet's metadata."""
    import python_calamine as calamine

    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if not 0 <= soft < _MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        # Given a path, calamine would trust its suffix.
        with open(source, "rb") as file, calamine.load_workbook(file) as book:
            worksheet = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
            names = [x.name for x in book.sheets_metadata if (x.visible, x.typ) == worksheet]
            sheet = _select_sheet(book, names, name)
            metadata = _write_csv(
                sheet, read_cell_formats(source, sheet.name), output, decimal, skip
            )
            return metadata | {"name": sheet.name if len(names) > 1 and name is None else None}
    except calamine.CalamineError as error:
        return {"error": TOO_LARGE if "limit" in str(error) else UNREADABLE}
    except ValueError as error:
        return {"error": str(error)}


def _select_sheet(book: Any, visible: list[str], name: str | None) -> Any:
    """Return the sheet `name`, or else the only visible sheet that contains a table."""
    if name is not None:
        matches = [known for known in book.sheet_names if known.casefold() == name.casefold()]
        if not matches:
            raise ValueError(f"has no sheet {name!r}, only {_format_names(book.sheet_names)}")
        visible = matches[:1]
    table = column = None
    for each in visible:
        sheet = book.get_sheet_by_name(each)
        if sheet.end and (sheet.end[0] + 1) * sheet.width > MAX_CELLS:
            raise ValueError(TOO_LARGE)
        if min(sheet.height, sheet.width) < 2:  # notes, unless there is nothing else
            column = column or (sheet if sheet.height else None)
        elif table is None:
            table = sheet
        else:
            names = _format_names(visible)
            raise ValueError(f"has several sheets: {names}. Choose one with --sheet")
    if table is column is None:
        raise ValueError("is empty" if name is None else f"has nothing in sheet {name!r}")
    return table or column


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def _write_csv(
    sheet: Any, formats: CellFormats, output: str, decimal: str, skip: int
) -> dict[str, Any]:
    # calamine yields rows from the sheet's first, but columns from the first that has a value.
    first_column = sheet.start[1]
    invalid_cells: dict[int, list[tuple[int, str]]] = defaultdict(list)
    typed_columns: set[int] = set()
    with open(output, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        rows = islice(_iterate_rows(sheet, formats), skip, None)
        for record_index, (i, row, errors) in enumerate(rows):
            writer.writerow([_format_cell(cell, decimal) for cell in row])
            typed_columns.update([j for j, cell in enumerate(row) if type(cell) is not str])
            for j, error in errors.items():
                if len(invalid_cells[j]) < _MAX_REPORTED_CELLS:
                    reference = f"{_format_column_letters(first_column + j)}{i + 1}"
                    invalid_cells[j].append((record_index, error.format(reference)))
    return {
        "has_formats": formats.is_known,
        "string_columns": [j for j in range(sheet.width) if j not in typed_columns],
        "invalid_cells": [(i, j, error) for j, x in invalid_cells.items() for i, error in x],
    }


class _Percentage(float):
    """A fraction that the sheet displays as a percentage."""


def _iterate_rows(
    sheet: Any, formats: CellFormats
) -> Iterator[tuple[int, list[Any], dict[int, str]]]:
    """Yield each row's index, its cells, and an error message for each cell without a clear value.

    A range that is merged down a column repeats its value in each row.
    """
    first_column, width = sheet.start[1], sheet.width
    overrides: dict[int, dict[int, Any]] = defaultdict(dict)
    for (i, j), days in formats.duration_days.items():
        # A cell resolves milliseconds; the rest is the rounding error of a fraction of a day.
        overrides[i][j] = datetime.timedelta(milliseconds=round(days * 86_400_000))
    for i, j in formats.uncached_formulas:
        overrides[i][j] = FORMULA_PLACEHOLDER
        width = max(width, j + 1 - first_column)
    range_ends: dict[int, dict[int, CellIndex]] = defaultdict(dict)
    ranges = sheet.merged_cell_ranges if formats.merged_ranges is None else formats.merged_ranges
    for (i, j), end in ranges:
        range_ends[i][j] = end
    active_ranges: dict[int, tuple[CellIndex, Any]] = {}
    # Rows of nothing but formulas can lie below the last value.
    trailing_rows: list[tuple[int, list[Any]]] = [
        (i, []) for i in sorted(overrides) if i > sheet.end[0]
    ]
    rows = chain(enumerate(sheet.iter_rows()), trailing_rows)
    for i, row in rows:
        row += [""] * (width - len(row))
        errors = {}
        for j, percent_rows in formats.percent_rows.items():
            if i in percent_rows:
                row[j - first_column] = _Percentage(row[j - first_column])
        for j, value in overrides.pop(i, {}).items():
            if j >= first_column:
                row[j - first_column] = value
                if value is FORMULA_PLACEHOLDER:
                    errors[j - first_column] = _FORMULA_ERROR
        for j, end in range_ends.pop(i, {}).items():
            if 0 <= j - first_column < width and row[j - first_column] != "":
                active_ranges[j - first_column] = end, row[j - first_column]
        for j, ((last_row, last_column), value) in list(active_ranges.items()):
            row[j] = value
            for covered in range(j + 1, min(last_column - first_column + 1, width)):
                row[covered], errors[covered] = "", _MERGE_ERROR
            if i == last_row:
                del active_ranges[j]
        yield i, row, errors


def _format_cell(cell: Any, decimal: str) -> str:
    if type(cell) is _Percentage:
        # Shifting the digits is exact, whereas 0.07 * 100 is 7.000000000000001.
        return f"{Decimal(repr(cell)).scaleb(2).normalize():f}%".replace(".", decimal)
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell), datetime.timedelta(minutes=1))
        clock = f"{minutes // 60:02}:{minutes % 60:02}:{seconds.total_seconds():09.6f}"
        return "-" * (cell.days < 0) + clock.rstrip("0").rstrip(".")
    return str(cell)


def _format_column_letters(index: int) -> str:
    prefix = _format_column_letters(index // 26 - 1) if index >= 26 else ""
    return prefix + chr(ord("A") + index % 26)


if __name__ == "__main__":
    print(json.dumps(_convert_sheet(*json.load(sys.stdin))))
