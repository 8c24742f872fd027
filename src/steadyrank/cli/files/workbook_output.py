"""Writing a table as an .xlsx workbook. Text is always stored as a string, never as a formula."""

import datetime
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steadyrank.cli.files.notation import NUMBER_MISSING_TOKENS, Notation
from steadyrank.cli.files.sql import Connection, quote_literal
from steadyrank.estimators.saving.atomic import create_temporary_directory

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_BATCH_ROWS = 2048
_DATE = r"(19[0-9][1-9]|19[1-9]0|[2-9]\d{3})-\d\d-\d\d"  # Excel's calendar is wrong in 1900
_CLOCK = r":[0-5]\d:[0-5]\d(\.\d{1,3}0*)?"  # a cell resolves milliseconds
# A column gets the first type that represents all of its cells without loss. Otherwise it is text.
_TYPE_PATTERNS = {
    "number": r"-?(0|[1-9]\d{0,14})(DECIMAL(0|\d{0,19}[1-9]))?(e[-+]\d\d)?",
    "percent": r"-?(0|[1-9]\d{0,14})(DECIMAL\d{1,15})?%",
    "boolean": "true|false|True|False|TRUE|FALSE",
    "date": _DATE,
    "datetime": rf"{_DATE}( ([01]\d|2[0-3]){_CLOCK})?",
    "duration": rf"\d{{1,4}}{_CLOCK}",
}
# A cell keeps 15 digits, so a longer integer or an exact decimal would be rounded.
_TOO_MANY_DIGITS = r"-?\d{16,}|-?[1-9][\d.]{20,}"
_NUMBER_FORMATS = {
    "date": "yyyy-mm-dd",
    "datetime": "yyyy-mm-dd hh:mm:ss",
    "duration": "[h]:mm:ss",
    "percent": "0.0##%",
}


@dataclass(frozen=True)
class ColumnTypes:
    """The columns that are known to be `text` or `numeric`, by index. The others are inferred.

    `numeric` maps each index to the prefix and suffix of the column's unit, such as `$` or `%`.
    """

    notation: Notation
    text: Collection[int] = ()
    numeric: Mapping[int, tuple[str, str]] = field(default_factory=dict)


def check_sheet_size(name: Path, row_count: int, column_count: int) -> None:
    """Raise ValueError if the table and its header do not fit into one sheet."""
    limits = {"rows": (row_count, MAX_ROWS - 1), "columns": (column_count, MAX_COLUMNS)}
    for noun, (count, limit) in limits.items():
        if count > limit:
            raise ValueError(
                f"{name} would have {count:,} {noun}; the limit of a sheet is {limit:,}. "
                "Write a .csv or .parquet file."
            )


def write_workbook(
    connection: Connection, names: list[str], rows: str, types: ColumnTypes, path: Path
) -> None:
    """Write the SQL query `rows`, whose column `parts` lists each row's cells as text."""
    import xlsxwriter  # slow to import

    column_types = _infer_column_types(connection, names, rows, types)
    # The archive is built in memory, so that a failed write is an ordinary OSError.
    with create_temporary_directory() as directory, io.BytesIO() as archive:
        options = {"constant_memory": True, "tmpdir": str(directory), "use_zip64": True}
        book = xlsxwriter.Workbook(archive, options)
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        formats = []
        for j, (name, column_type) in enumerate(zip(names, column_types, strict=True)):
            number_format = _NUMBER_FORMATS.get(column_type, "General")
            if column_type == "number" and any(unit := types.numeric.get(j, ())):
                number_format = '"{}"General"{}"'.format(*unit).replace('""', "")
            formats.append(book.add_format({"num_format": number_format}))
            # A date that is wider than its column is displayed as ####.
            sheet.set_column(j, j, min(max(len(name), len(number_format), 9) + 2, 40))
            _write_text(sheet, 0, j, name)
        for i, (cells, numbers) in enumerate(_fetch_rows(connection, rows, types.notation), 1):
            for j, text in enumerate(cells):
                if not text:
                    continue
                if (value := _convert_cell(text, numbers[j], column_types[j])) is None:
                    _write_text(sheet, i, j, text)
                else:
                    sheet.write(i, j, value, formats[j])
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        path.write_bytes(archive.getvalue())


def _infer_column_types(
    connection: Connection, names: list[str], rows: str, types: ColumnTypes
) -> list[str]:
    decimal = re.escape(types.notation.decimal)
    patterns = [quote_literal(x.replace("DECIMAL", decimal)) for x in _TYPE_PATTERNS.values()]
    matches = ", ".join(f"bool_and(regexp_full_match(cell, {x}))" for x in patterns)
    cells = f"SELECT unnest(parts) AS cell, unnest(range(len(parts))) AS j FROM ({rows})"
    statistics = connection.execute(
        "SELECT j, max(length(cell)), "
        f"bool_or(regexp_full_match(cell, {quote_literal(_TOO_MANY_DIGITS)})), "
        f"[{matches}] FROM ({cells}) WHERE lower(cell) NOT IN "
        f"({', '.join(map(quote_literal, NUMBER_MISSING_TOKENS))}) GROUP BY j"
    ).fetchall()
    column_types = ["text"] * len(names)
    for j, length, has_too_many_digits, is_match in statistics:
        if length > MAX_CELL_LENGTH:
            raise ValueError(
                f"Column {names[j]!r} has a cell of {length:,} characters; the limit of a workbook "
                f"is {MAX_CELL_LENGTH:,}. Write a .csv or .parquet file."
            )
        if j in types.text or has_too_many_digits:
            continue
        candidates = [name for name, x in zip(_TYPE_PATTERNS, is_match, strict=True) if x]
        if j in types.numeric and "boolean" not in candidates:
            candidates = ["percent" if "%" in types.numeric[j] else "number"]
        column_types[j] = next(iter(candidates), "text")
    return column_types


def _fetch_rows(connection: Connection, rows: str, notation: Notation) -> Iterator[Any]:
    """Yield each row's cells as text and as numbers. A sentinel keeps its value."""
    number = replace(notation, missing=()).build_number_sql("cell")
    result = connection.execute(f"SELECT parts, [{number} FOR cell IN parts] FROM ({rows})")
    while batch := result.fetchmany(_BATCH_ROWS):
        yield from batch


def _convert_cell(text: str, number: float | None, column_type: str) -> Any:
    """Return the cell's value in `column_type`, or None if it must stay text, as NA and inf do."""
    if column_type == "text":
        return None
    if column_type in ("number", "percent", "boolean"):
        if number is None or not math.isfinite(number):
            return None
        return {"number": number, "percent": number / 100, "boolean": bool(number)}[column_type]
    try:
        if column_type != "duration":
            return datetime.datetime.fromisoformat(text)
        hours, minutes, seconds = map(float, text.split(":"))
    except ValueError:
        return None
    return (3600 * hours + 60 * minutes + seconds) / 86_400


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would copy such a string into the sheet as XML, without escaping it.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
