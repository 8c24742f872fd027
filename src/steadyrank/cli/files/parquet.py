"""Parquet files and directories, which are read in place, a few columns at a time."""

import base64
import glob
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from steadyrank.cli.files.notation import Notation
from steadyrank.cli.files.partitions import list_parquet_files, parse_partition_keys
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import Connection, quote_literal, summarize_error
from steadyrank.cli.options import Reading
from steadyrank.core.types import Array

_FILE = "__steadyrank_file__"
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Part:
    """Rows `start` to `stop` of one file, which begin at `first_row` of the whole table.

    `keys` has the SQL value of each partition key.
    """

    file: Path
    keys: dict[str, str]
    start: int
    stop: int
    first_row: int


@dataclass(frozen=True)
class _Field:
    """A column's type, and its `alias` in DuckDB, which cannot tell `t` from `T`.

    Parquet stores an Arrow duration as an integer count of `duration_unit`.
    """

    type: str
    alias: str
    duration_unit: str | None

    def describe_type(self) -> str:
        return f"duration[{self.duration_unit}]" if self.duration_unit else self.type


# A column's name, and the number of earlier columns with that name.
type _FieldKey = tuple[str, int]


class ParquetSheet(Sheet):
    """`data` is a view with the columns c0, c1 and so on.

    `keys` has, for each partition key, its SQL value in each of the `files`.
    """

    def __init__(
        self, connection: Connection, source: Path | Part, title: str, reading: Reading
    ) -> None:
        super().__init__(connection, title, reading)
        if isinstance(source, Part):
            self.first_row, self.files = source.first_row, [source.file]
            fields = self._read_fields(source.file)
            self.keys = {name: [value] for name, value in source.keys.items()}
            window = f"LIMIT {source.stop - source.start} OFFSET {source.start}"
        else:
            source = source.absolute()
            self.files, window = list_parquet_files(source) if source.is_dir() else [source], ""
            fields = self._read_common_fields()
            keys = parse_partition_keys([file.relative_to(source) for file in self.files])
            self.keys = {name: values for name, values in keys.items() if (name, 0) not in fields}
        self.names = [*(name for name, _ in fields), *self.keys]
        self._duration_units = {
            j: field.duration_unit for j, field in enumerate(fields.values()) if field.duration_unit
        }
        file_index = f"list_position([{', '.join(map(quote_literal, self.files))}], {_FILE})"
        key_columns = "".join(
            f", [{', '.join(values)}][{file_index}]" for values in self.keys.values()
        )
        scan = _build_scan_sql(self.files, f", filename='{_FILE}'")
        aliases = ", ".join(f"c{j}" for j in range(len(self.names)))
        self.run_query(
            f"CREATE VIEW data({aliases}) AS SELECT * EXCLUDE ({_FILE}){key_columns} FROM {scan} "
            f"{window}"
        )
        self.types = [kind for _, kind, *_ in self.run_query("DESCRIBE data")]
        self.notation, levels = Notation.infer_notation(reading), self._read_index_levels()
        self.index_columns = {j for j, name in enumerate(self.names) if name in levels}

    def split_parts(self, max_row_count: int) -> list[Part]:
        """Split the table, in order, into parts of at most `max_row_count` rows."""
        parts, row_offset = [], 0
        for k, file in enumerate(self.files):
            ((count,),) = self.run_query(f"SELECT count(*) FROM {_build_scan_sql([file])}")
            keys = {name: values[k] for name, values in self.keys.items()}
            parts += [
                Part(file, keys, start, min(start + max_row_count, count), row_offset + start)
                for start in range(0, count, max_row_count)
            ]
            row_offset += count
        return parts

    def build_value_sql(self, index: int) -> str:
        if unit := self._duration_units.get(index):
            microseconds = f"c{index}::HUGEINT * 1000000 // {_TICKS_PER_SECOND[unit]}"
            return f"to_microseconds(try_cast({microseconds} AS BIGINT))"
        return f"c{index}"

    def build_text_sql(self, index: int) -> str:
        if not (unit := self._duration_units.get(index)):
            return super().build_text_sql(index)
        # An INTERVAL would drop nanoseconds, and overflows sooner than a count of seconds.
        ticks, rate = f"abs(c{index}::HUGEINT)", _TICKS_PER_SECOND[unit]
        clock = (
            f"printf('%02d:%02d:%02d.%09d', {ticks} // {3600 * rate}, {ticks} // {60 * rate} % 60, "
            f"{ticks} // {rate} % 60, {ticks} % {rate} * {10**9 // rate})"
        )
        return f"if(c{index} < 0, '-', '') || rtrim(rtrim({clock}, '0'), '.')"

    def get_column_type(self, index: int) -> str:
        return (
            "duration" if index in self._duration_units else _classify_sql_type(self.types[index])
        )

    def build_microseconds_sql(self, index: int) -> str:
        if self.types[index].endswith("_NS"):
            return f"epoch_ns({self.build_value_sql(index)}) // 1000"
        return super().build_microseconds_sql(index)

    def parse_numbers(self, indices: Sequence[int]) -> tuple[Array, Array]:
        columns = self.fetch_columns(*map(self.build_number_sql, indices))
        return (
            np.column_stack([np.ma.filled(column, np.nan) for column in columns]),
            np.column_stack([np.ma.getmaskarray(column) for column in columns]),
        )

    def is_zero_padded(self, index: int) -> bool:
        return False

    def _read_index_levels(self) -> list[Any]:
        query = (
            f"SELECT value FROM parquet_kv_metadata({_quote_path(self.files[0])}) "
            "WHERE key = 'pandas'"
        )
        try:
            return list(json.loads(self.run_query(query)[0][0])["index_columns"])
        except LookupError, TypeError, ValueError:
            return []

    def _read_fields(self, file: Path) -> dict[_FieldKey, _Field]:
        try:
            described = self.run_query(f"DESCRIBE FROM {_build_scan_sql([file])}")
            _, *nodes = self.run_query(
                f"SELECT name, num_children FROM parquet_schema({_quote_path(file)})"
            )
        except duckdb.Error as error:
            raise ValueError(
                f"{file} is not a whole Parquet file: {summarize_error(error)}"
            ) from None
        names, nested = [], 0
        for name, children in nodes:  # a tree, depth first
            if not nested:
                names.append(name)
            nested = max(nested - 1, 0) + (children or 0)
        has_integers = any(sql_type == "BIGINT" for _, sql_type, *_ in described)
        units = self._read_duration_units(file) if has_integers else {}
        fields, counts = {}, Counter[str]()
        for j, (name, (alias, sql_type, *_)) in enumerate(zip(names, described, strict=True)):
            fields[name, counts[name]] = _Field(sql_type, alias, units.get(j))
            counts[name] += 1
        return fields

    def _read_duration_units(self, file: Path) -> dict[int, str]:
        """Return the unit of each duration column. Only the embedded Arrow schema records it."""
        metadata = f"parquet_kv_metadata({_quote_path(file)})"
        for (encoded,) in self.run_query(
            f"SELECT value FROM {metadata} WHERE key = 'ARROW:schema'"
        ):
            import pyarrow as pa  # slow to import

            types = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))).types
            types = [x.value_type if pa.types.is_dictionary(x) else x for x in types]
            return {j: x.unit for j, x in enumerate(types) if pa.types.is_duration(x)}
        return {}

    def _read_common_fields(self) -> dict[_FieldKey, _Field]:
        """Return the fields that all files must share. DuckDB would drop or cast differing ones."""
        first = self._read_fields(self.files[0])
        for file in self.files[1:]:
            other = self._read_fields(file)
            for key in first | other:
                expected, actual = (
                    x[key].describe_type() if key in x else "absent" for x in (first, other)
                )
                if expected == actual and first[key].alias != other[key].alias:
                    actual = "at another index"
                if expected != actual:
                    raise ValueError(
                        f"The Parquet files differ: column {key[0]!r} is {expected} in "
                        f"{self.files[0].name} and {actual} in {file.name}."
                    )
        return first


def _quote_path(file: Path) -> str:
    return quote_literal(glob.escape(str(file)))


def _build_scan_sql(files: Sequence[Path], options: str = "") -> str:
    # DuckDB's own partitioning would also take keys from the directories above the input.
    return f"read_parquet([{', '.join(map(_quote_path, files))}], hive_partitioning=false{options})"


def _classify_sql_type(sql_type: str) -> str:
    if sql_type == "BOOLEAN":
        return "boolean"
    if re.fullmatch(r"DATE|TIMESTAMP[\w ]*", sql_type):
        return "time"
    if sql_type in ("INTERVAL", "TIME", "TIME_NS", "TIME WITH TIME ZONE"):
        return "duration"
    if re.fullmatch(r"\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]*\)", sql_type):
        return "number"
    return "text"
