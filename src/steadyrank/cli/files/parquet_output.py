"""Writing Parquet with Arrow. DuckDB could change a column's name, type or dictionary."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from steadyrank.cli.files.parquet import ParquetSheet
from steadyrank.cli.files.sql import Connection, quote_identifier, quote_literal
from steadyrank.core.types import Array
from steadyrank.estimators.saving.atomic import create_temporary_directory

_BATCH_ROWS = 131_072


def write_query(
    connection: Connection, names: Sequence[str], values: Sequence[str], source: str, path: Path
) -> None:
    """Write the SQL `values` from `source` under these `names`."""
    names = [name or f"column{k + 1}" for k, name in enumerate(names)]
    reader = pa.RecordBatchReader.from_stream(connection.sql(_build_select_sql(values, source)))
    tables = (pa.Table.from_batches([batch]) for batch in reader)
    tables_or_none = chain([reader.schema.empty_table()], tables)
    _write_tables((table.rename_columns(names) for table in tables_or_none), path)


def write_copy(
    sheet: ParquetSheet,
    added: Mapping[str, str],
    fill_values: Mapping[int, str],
    only_rows: bool,
    copies: int,
    source: str,
    path: Path,
) -> None:
    """Copy the sheet, with columns `added` and cells filled by SQL over the table `additions`.

    `source` is SQL for the rows of the copy.
    """
    leaves = _read_leaf_columns(sheet.files[0])
    times = [json.loads(leaf.logical_type.to_json()) for leaf in leaves]
    utc_flags = {x["isAdjustedToUTC"] for x in times if x["Type"] == "Time"}
    # Arrow has one setting for all timestamp columns, and one for all time columns.
    options = {
        "use_deprecated_int96_timestamps": any(x.physical_type == "INT96" for x in leaves)
        and not any(x.logical_type.type == "TIMESTAMP" for x in leaves),
        "write_time_adjusted_to_utc": utc_flags == {True},
    }
    pattern = "INTERVAL|VARIANT" + "|TIME WITH TIME ZONE" * (len(utc_flags) > 1)
    unsupported = [j for j, x in enumerate(sheet.types) if re.search(rf"\b({pattern})\b", x)]
    tables = _iterate_updated_tables(sheet, added, fill_values, only_rows, copies)
    if not unsupported:
        return _write_tables(tables, path, **options)
    with create_temporary_directory() as directory:
        _write_tables(tables, directory / "copy.parquet", **options)
        names = [*sheet.names, *added]
        _restore_columns(sheet, names, unsupported, source, directory / "copy.parquet", path)


def _restore_columns(
    sheet: ParquetSheet, names: list[str], indices: list[int], source: str, copy: Path, path: Path
) -> None:
    """Rewrite `copy` with DuckDB, taking the columns at `indices` from the SQL `source`.

    Arrow writes an INTERVAL as bytes and a VARIANT as a struct.
    """
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(
            f"Column {names[indices[0]]!r} is {sheet.types[indices[0]]}, which cannot be written "
            "beside columns whose names differ only in letter case. Rename those columns."
        )
    aliases = ", ".join(f"v{j}" for j in range(len(names)))
    values = ", ".join(
        f"{f'c{j}' if j in indices else f'v{j}'} AS {quote_identifier(name)}"
        for j, name in enumerate(names)
    )
    originals = f"SELECT {', '.join(f'c{j}' for j in indices)} FROM {source}"
    sheet.connection.execute(
        f"COPY (SELECT {values} FROM read_parquet({quote_literal(copy)}, hive_partitioning=false) "
        f"AS written({aliases}) POSITIONAL JOIN ({originals})) "
        f"TO {quote_literal(path)} (FORMAT parquet, USE_TMP_FILE false)"
    )


def _read_leaf_columns(file: Path) -> list[pq.ColumnSchema]:
    return list(pq.read_metadata(file).schema)


def _choose_int96_unit(files: Sequence[Path]) -> str:
    """Return "ns", or "us" if a timestamp such as Spark's 9999-12-31 overflows nanoseconds."""
    for file in files:
        paths = [x.path for x in _read_leaf_columns(file) if x.physical_type == "INT96"]
        if not paths:
            continue
        with (
            pq.ParquetFile(file, coerce_int96_timestamp_unit="us") as coarse,
            pq.ParquetFile(file) as fine,
        ):
            batches = (x.iter_batches(_BATCH_ROWS, columns=paths) for x in (coarse, fine))
            for microseconds, nanoseconds in zip(*batches, strict=True):
                try:
                    microseconds.cast(nanoseconds.schema)
                except pa.ArrowInvalid:
                    return "us"
    return "ns"


def _iterate_updated_tables(
    sheet: ParquetSheet,
    added: Mapping[str, str],
    fill_values: Mapping[int, str],
    only_rows: bool,
    copies: int,
) -> Iterator[pa.Table]:
    start = 0
    for table, keys in chain.from_iterable(map(_iterate_tables, [sheet] * copies)):
        new = keys | dict(added)
        source = f"additions WHERE rowid >= {start} AND rowid < {start + len(table)}"
        query = _build_select_sql(["present", *new.values(), *fill_values.values()], source)
        present, *columns = pa.table(sheet.connection.sql(query)).columns
        start += len(table)
        for name, column in zip(new, columns, strict=False):
            table = table.append_column(name, column)
        for j, column in zip(fill_values, columns[len(new) :], strict=True):
            table = table.set_column(j, table.field(j), _fill_column(table[j], column.to_numpy()))
        yield _take_rows(table, np.flatnonzero(present.to_numpy())) if only_rows else table


def _take_rows(table: pa.Table, rows: Array) -> pa.Table:
    """Select `rows` by slicing, since `filter` does not support string views."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    slices = [table.slice(run[0] if len(run) else 0, len(run)) for run in runs]
    return pa.concat_tables(slices).combine_chunks()


def _iterate_tables(sheet: ParquetSheet) -> Iterator[tuple[pa.Table, dict[str, str]]]:
    """Yield batches with one schema, each with the SQL values of its partition keys."""
    open_file = partial(pq.ParquetFile, coerce_int96_timestamp_unit=_choose_int96_unit(sheet.files))
    schemas = []
    for file in sheet.files:
        with open_file(file) as source:
            schemas.append(source.schema_arrow)
    schema = pa.schema(
        [_unify_field(field, schemas) for field in schemas[0]], metadata=schemas[0].metadata
    )
    for k, file in enumerate(sheet.files):
        with open_file(file) as source:
            for batch in source.iter_batches(_BATCH_ROWS):
                table = pa.Table.from_batches([batch])
                if table.column_names != schema.names:
                    table = table.select(schema.names)
                table = table.cast(schema)
                yield table, {name: values[k] for name, values in sheet.keys.items()}


def _unify_field(field: pa.Field, schemas: Sequence[pa.Schema]) -> pa.Field:
    """Widen a dictionary's index type, so that it can hold the categories of all files."""
    if pa.types.is_dictionary(field.type) and len(schemas) > 1:
        return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field


def _fill_column(column: pa.ChunkedArray, values: Array) -> pa.ChunkedArray:
    """Return `column` with each of the `values` that is not NaN or empty, cast to its type."""
    rows = np.flatnonzero(values != "" if values.dtype == object else ~np.isnan(values))
    if not len(rows):
        return column
    if column.type == pa.string_view():  # which `take` does not support
        return _fill_column(column.cast(pa.large_string()), values).cast(column.type)
    take_indices = np.arange(len(column))
    take_indices[rows] = len(column) + np.arange(len(rows))
    return pa.chunked_array([*column.chunks, _cast_to_nearest(values[rows], column.type)]).take(
        take_indices
    )


def _cast_to_nearest(values: Array, arrow_type: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(arrow_type):
        return _cast_to_nearest(values, arrow_type.value_type).dictionary_encode().cast(arrow_type)
    if values.dtype == object:
        return pa.array(values, pa.string()).cast(arrow_type)
    if pa.types.is_floating(arrow_type):
        return pa.array(values.astype(f"f{arrow_type.bit_width // 8}"))
    if pa.types.is_decimal(arrow_type):
        maximum = 10**arrow_type.precision - 1
        units = (
            max(-maximum, min(round(x * 10**arrow_type.scale), maximum)) for x in values.tolist()
        )
        return pa.array([Decimal(f"{x}e-{arrow_type.scale}") for x in units], arrow_type)
    if pa.types.is_integer(arrow_type):
        minimum = (
            -(2 ** (arrow_type.bit_width - 1)) if pa.types.is_signed_integer(arrow_type) else 0
        )
        maximum = minimum + 2**arrow_type.bit_width - 1
        return pa.array([max(minimum, min(round(x), maximum)) for x in values.tolist()], arrow_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _cast_to_nearest(values, pa.int64()).cast(arrow_type)
    return pa.array(values).cast(pa.string()).cast(arrow_type)


def _build_select_sql(values: Sequence[str], source: str) -> str:
    return f"SELECT {', '.join(f'{sql} AS v{k}' for k, sql in enumerate(values))} FROM {source}"


def _write_tables(tables: Iterable[pa.Table], path: Path, **options: bool) -> None:
    first = next(tables := iter(tables))
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, **options) as writer:
        for table in filter(len, chain([first], tables)):
            writer.write_table(table)
