"""Writing tables: a sheet's original cells, with new columns appended."""

import errno
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import duckdb
import numpy as np

from steadyrank.cli.files.columns import find_text_columns
from steadyrank.cli.files.notation import Notation
from steadyrank.cli.files.parquet import ParquetSheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import Connection, build_text_list_sql, open_connection, quote_literal
from steadyrank.cli.files.workbook_output import ColumnTypes, check_sheet_size, write_workbook
from steadyrank.cli.options import Reading
from steadyrank.cli.terminal import print_message
from steadyrank.core.progress import track_stage
from steadyrank.core.types import Array
from steadyrank.estimators.display.text import format_label
from steadyrank.estimators.inputs.labels import encode_labels
from steadyrank.estimators.saving.atomic import create_temporary_directory

# A spreadsheet evaluates a cell that starts like this, unless all of it is a number or a lone dash.
_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"\s*[-+]+([\d.,' \x{a0}\x{202f}\p{Sc}]*([eE][-+]?\d+)?%?|(?i:inf|infinity|nan))\s*"
_TYPES = {"f": "DOUBLE", "i": "BIGINT", "u": "UBIGINT", "b": "BOOLEAN", "O": "VARCHAR"}


@dataclass(frozen=True)
class Destination:
    """A table is written to `temporary_path`, in the format that the suffix of `name` implies."""

    name: Path
    temporary_path: Path
    raw_text: bool

    @property
    def suffixes(self) -> list[str]:
        return [suffix.lower() for suffix in self.name.suffixes[-2:]] or [""]

    @property
    def is_parquet(self) -> bool:
        return self.suffixes[-1] in (".parquet", ".pq")

    @property
    def is_workbook(self) -> bool:
        return self.suffixes[-1] == ".xlsx"

    def check_size(self, row_count: int, column_count: int) -> None:
        """Raise ValueError if the format cannot hold a table of this size."""
        if self.is_workbook:
            check_sheet_size(self.name, row_count, column_count)


@dataclass(frozen=True)
class Batch:
    """New columns for the next `count` rows of a sheet, with values for `rows` among those."""

    count: int
    rows: Array | slice
    columns: Mapping[str, Array]


def write_sheet(
    sheet: Sheet,
    destination: Destination,
    batches: Iterable[Batch],
    *,
    numeric: Collection[int] = (),
    only_rows: bool = False,
    fill: Collection[str] = (),
    copies: int = 1,
) -> None:
    """Write the sheet with new columns. Rows without values are left out with `only_rows`.

    The new columns named in `fill` go into the sheet's own, wherever they are not NaN or empty.
    The `numeric` columns of a text file become numbers in Parquet or a workbook. With several
    `copies`, the sheet's rows are repeated, and the batches must cover them all.
    """
    destination.check_size(0 if only_rows else copies * sheet.row_count, len(sheet.names))
    new = _store_batches(sheet.connection, batches)
    decimal = "." if destination.is_parquet else sheet.notation.decimal
    fill_values = {sheet.find_column(name): sql for name, sql, _ in new if name in fill}
    texts = {sheet.find_column(name) for name, _, kind in new if name in fill and kind == "VARCHAR"}
    added = {
        _make_unique_name(name, sheet.names): "CASE WHEN present THEN "
        f"{_build_decimal_mark_sql(sql, decimal) if kind == 'DOUBLE' and decimal != '.' else sql} "
        "END"
        for name, sql, kind in new
        if name not in fill
    }
    names, path = [*sheet.names, *added], destination.temporary_path
    data = "data" if copies == 1 else f"({' UNION ALL '.join(['FROM data'] * copies)})"
    source = f"{data} POSITIONAL JOIN additions" + (" WHERE present" if only_rows else "")

    def build_cell_sql(j: int) -> str:
        return _build_filled_text_sql(sheet, j, fill_values.get(j), j in texts)

    with track_stage("writing"), _translate_write_errors(destination):
        if not destination.is_parquet:
            row = f"list_concat({sheet.build_row_sql()}, {build_text_list_sql(added.values())})"
            if fill:
                row = build_text_list_sql(
                    [*map(build_cell_sql, range(len(sheet.names))), *added.values()]
                )
            if destination.is_workbook:
                ((row_count,),) = sheet.run_query(f"SELECT count(*) FROM {source}")
                destination.check_size(row_count, len(names))
                added_types = [sql_type for name, _, sql_type in new if name not in fill]
                types = _list_column_types(sheet, numeric, added_types)
                rows = f"SELECT {row} AS parts FROM {source}"
                write_workbook(sheet.connection, names, rows, types, path)
            else:
                delimiter = sheet.delimiter or ","
                _write_delimited(sheet.connection, names, row, source, destination, delimiter)
        elif isinstance(sheet, ParquetSheet):
            _import_parquet_output().write_copy(
                sheet, added, fill_values, only_rows, copies, source, path
            )
        else:
            values = [
                f"coalesce({fill_values.get(j, 'NULL')}, numbers[{j + 1}])"
                if j in numeric
                else build_cell_sql(j)
                for j in range(len(sheet.names))
            ]
            numbers = (
                f"[nullif({sheet.notation.build_number_sql('cell')}, 'NaN') "
                f"FOR cell IN {sheet.build_row_sql()}]"
            )
            source = f"(SELECT *, {numbers} AS numbers FROM {source})"
            _import_parquet_output().write_query(
                sheet.connection, names, [*values, *added.values()], source, path
            )
    sheet.connection.execute("DROP TABLE additions")


def _list_column_types(
    sheet: Sheet, numeric: Collection[int], added_types: list[str]
) -> ColumnTypes:
    """Collect what the file, the options and the model say about each output column's type."""
    indices = range(len(sheet.names))
    units = {
        j: sheet.get_unit(j)
        for j in indices
        if j in numeric or sheet.get_column_type(j) == "number"
    }
    text = {j for j in indices if sheet.get_column_type(j) == "text"} | set(sheet.string_columns)
    text = (text - set(units)) | find_text_columns(sheet)
    for j, sql_type in enumerate(added_types, len(sheet.names)):
        if sql_type == "VARCHAR":
            text.add(j)
        elif sql_type == "DOUBLE":
            units[j] = "", ""
    return ColumnTypes(sheet.notation, text, units)


@contextmanager
def _translate_write_errors(destination: Destination) -> Iterator[None]:
    """Report a failed write as an OSError that names the output, not its temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(destination.temporary_path)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(destination.name)) from None
    except duckdb.Error as error:
        # DuckDB has the operating system's message only as text, at times nested in JSON.
        for code in errno.errorcode:
            if re.search(rf'": {re.escape(os.strerror(code))}("|$)', str(error)):
                raise OSError(code, os.strerror(code), str(destination.name)) from None
        raise


def _import_parquet_output() -> ModuleType:
    """Import Arrow lazily: it is slow to import, and text output does not need it."""
    from steadyrank.cli.files import parquet_output

    return parquet_output


def _build_filled_text_sql(sheet: Sheet, index: int, fill_value: str | None, is_text: bool) -> str:
    """Return SQL for a column as text, with `fill_value` in the notation of its other cells."""
    if fill_value is None:
        return sheet.build_text_sql(index)
    if is_text:
        return f"coalesce(nullif({fill_value}, ''), {sheet.build_text_sql(index)})"
    before, after = map(quote_literal, sheet.get_unit(index))
    number = _build_decimal_mark_sql(
        rf"regexp_replace({fill_value}::VARCHAR, '\.0$', '')", sheet.notation.decimal
    )
    return f"coalesce({before} || {number} || {after}, {sheet.build_text_sql(index)})"


def _store_batches(connection: Connection, batches: Iterable[Batch]) -> list[tuple[str, str, str]]:
    """Create the table `additions`, and return each column's name, SQL and type."""
    new: list[tuple[str, str, str]] = []
    for batch in batches:
        arrays = {"present": np.zeros(batch.count, bool)}
        arrays["present"][batch.rows] = True
        for k, values in enumerate(map(_convert_array, batch.columns.values())):
            arrays[f"new{k}"] = np.full(
                batch.count, "" if values.dtype == object else 0, values.dtype
            )
            arrays[f"new{k}"][batch.rows] = values
        if not new:
            new = [
                (name, f"new{k}", _TYPES[arrays[f"new{k}"].dtype.kind])
                for k, name in enumerate(batch.columns)
            ]
            schema = ", ".join(f"{sql} {kind}" for _, sql, kind in new)
            connection.execute(f"CREATE TABLE additions (present BOOLEAN, {schema})")
        connection.register("batch", arrays)
        connection.execute("INSERT INTO additions FROM batch")
        connection.unregister("batch")
    return new


def write_arrays(arrays: Mapping[str, Array], destination: Destination) -> None:
    """Write a table whose columns are `arrays`."""
    destination.check_size(len(next(iter(arrays.values()))), len(arrays))
    plain = {f"c{k}": _convert_array(values) for k, values in enumerate(arrays.values())}
    with (
        create_temporary_directory() as temporary_directory,
        open_connection(temporary_directory) as connection,
        track_stage("writing"),
        _translate_write_errors(destination),
    ):
        connection.register("arrays", plain)
        if destination.is_parquet:
            _import_parquet_output().write_query(
                connection, list(arrays), list(plain), "arrays", destination.temporary_path
            )
        elif destination.is_workbook:
            kinds = [values.dtype.kind for values in arrays.values()]
            types = ColumnTypes(
                Notation.infer_notation(Reading()),
                text={j for j, kind in enumerate(kinds) if kind in "OUST"},
                numeric={j: ("", "") for j, kind in enumerate(kinds) if kind == "f"},
            )
            rows = f"SELECT {build_text_list_sql(plain)} AS parts FROM arrays"
            write_workbook(connection, list(arrays), rows, types, destination.temporary_path)
        else:
            _write_delimited(
                connection, list(arrays), build_text_list_sql(plain), "arrays", destination, ","
            )


def _write_delimited(
    connection: Connection,
    names: list[str],
    row: str,
    source: str,
    destination: Destination,
    delimiter: str,
) -> None:
    """Write the SQL list `row` as a line.

    One expression serves all cells: with one for each column, DuckDB takes many minutes to plan
    a table of 20,000 columns.
    """
    if ".tsv" in destination.suffixes:
        delimiter = "\t"
    elif ".csv" in destination.suffixes and delimiter == "\t":
        delimiter = ","
    cell = "coalesce(cell, '')"
    if not destination.raw_text:
        formula = (
            f"regexp_matches(cell, {quote_literal(_FORMULA)}) "
            f"AND NOT regexp_full_match(cell, {quote_literal(_NUMBER)})"
        )
        cell = f"CASE WHEN {formula} THEN '''' || cell ELSE {cell} END"
    special = " OR ".join(
        f"contains(cell, {quote_literal(mark)})" for mark in (delimiter, *'"\n\r')
    )
    cell = f"""CASE WHEN {special} THEN '"' || replace({cell}, '"', '""') || '"' ELSE {cell} END"""
    header = f"[{', '.join(map(quote_literal, names))}]"
    rows = f"SELECT {header} AS parts UNION ALL SELECT {row} FROM {source}"
    line = f"array_to_string([{cell} FOR cell IN parts], {quote_literal(delimiter)})"
    compression = "gzip" if destination.suffixes[-1] == ".gz" else "none"
    options = f"FORMAT csv, HEADER false, QUOTE '', ESCAPE '', COMPRESSION {compression}"
    target = f"{quote_literal(destination.temporary_path)} ({options}, USE_TMP_FILE false)"
    connection.execute(f"COPY (SELECT {line} FROM ({rows})) TO {target}")


def _build_decimal_mark_sql(sql: str, mark: str) -> str:
    return f"replace({sql}::VARCHAR, '.', {quote_literal(mark)})"


def _convert_array(values: Array) -> Array:
    """Return numbers and booleans unchanged, and any other labels as text."""
    if values.dtype.kind in "fiub":
        return np.ascontiguousarray(values)
    distinct, codes = encode_labels(values, "the output")
    return np.array([format_label(label) for label in distinct], object)[codes]


def _make_unique_name(name: str, existing_names: list[str]) -> str:
    spellings = {known.casefold() for known in existing_names}
    candidates = [name, *(f"{name}_{k}" for k in range(2, len(existing_names) + 2))]
    unique_name = next(
        candidate for candidate in candidates if candidate.casefold() not in spellings
    )
    if unique_name != name:
        print_message(
            "note", f"The input has a column {name!r}, so the new one is {unique_name!r}."
        )
    return unique_name
