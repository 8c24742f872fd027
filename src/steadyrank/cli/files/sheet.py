"""The interface of an open table, independent of its file format."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from steadyrank.cli.files.notation import Notation, normalize_text
from steadyrank.cli.files.sql import Connection, build_text_list_sql
from steadyrank.cli.options import Reading
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array
from steadyrank.estimators.inputs.table import describe_unknown_column

# What pandas and Dask call an index without a name, in Parquet and in a CSV file saved twice.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?")


class Sheet(ABC):
    """The rows are the relation `data` in `connection`, in file order."""

    delimiter: str | None = None
    first_row = 0
    names: list[str]
    notation: Notation
    index_columns: Collection[int] = ()  # the columns that hold the index of a pandas frame
    string_columns: Collection[int] = ()  # a workbook's columns that store all cells as strings

    def __init__(self, connection: Connection, title: str, reading: Reading) -> None:
        self.connection, self.title, self.reading = connection, title, reading

    @abstractmethod
    def build_value_sql(self, index: int) -> str:
        """Return SQL for a column in its stored type."""

    @abstractmethod
    def get_column_type(self, index: int) -> str:
        """Return the type that the file declares for a column.

        It is "number", "boolean", "time", "duration", "text" or "unknown". A time of day is a
        duration since midnight.
        """

    @abstractmethod
    def parse_numbers(self, indices: Sequence[int]) -> tuple[Array, Array]:
        """Return the columns as floats with NaN for missing values, and a mask of non-numbers."""

    def get_sample_cells(self, index: int) -> Iterable[str | None]:
        """Return the first cells of a column whose kind is "unknown", without a query."""
        return ()

    def get_unit(self, index: int) -> tuple[str, str]:
        """Return the prefix and suffix of a parsed column's numbers, such as `$` or `%`."""
        return "", ""

    def build_text_sql(self, index: int) -> str:
        """Return SQL for a column as text."""
        return f"{self.build_value_sql(index)}::VARCHAR"

    def build_row_sql(self) -> str:
        """Return SQL for all cells of a row, as a list of text."""
        return build_text_list_sql(map(self.build_text_sql, range(len(self.names))))

    def build_number_sql(self, index: int) -> str:
        """Return SQL for a column as floats: NaN for a missing value, and NULL for a non-number."""
        if self.get_column_type(index) not in ("number", "boolean"):
            return self.notation.build_number_sql(self.build_text_sql(index))
        number = f"coalesce({self.build_value_sql(index)}::DOUBLE, 'NaN'::DOUBLE)"
        return self.notation.mask_sentinels(number)

    def build_microseconds_sql(self, index: int) -> str:
        """Return SQL for a "time" or "duration" column, in microseconds since the epoch."""
        return f"epoch_us({self.build_value_sql(index)})"

    @abstractmethod
    def is_zero_padded(self, index: int) -> bool:
        """Return whether a column contains codes with leading zeros, such as 007."""

    @cached_property
    def row_count(self) -> int:
        return int(self.run_query("SELECT count(*) FROM data")[0][0])

    def run_query(self, sql: str) -> list[Any]:
        return self.connection.execute(sql).fetchall()

    def fetch_columns(self, *columns: str) -> list[Array]:
        """Evaluate SQL expressions on each row, as arrays that are masked where they are NULL."""
        named = ", ".join(f"{column} AS v{k}" for k, column in enumerate(columns))
        result = self.connection.execute(f"SELECT {named} FROM data").fetchnumpy()
        return [np.asanyarray(values) for values in result.values()]

    def read_cell(self, row: int, index: int) -> str:
        """Return the text of one cell."""
        sql = f"SELECT {self.build_text_sql(index)} FROM data LIMIT 1 OFFSET {row}"
        return str(self.run_query(sql)[0][0] or "").strip()

    def describe_cell(self, row: int, index: int) -> str:
        """Describe a cell for an error message. Data rows are numbered from 1."""
        cell = self.read_cell(row, index)
        content = f"has {cell[:60]!r}" if cell else "is empty"
        return f"Column {self.names[index]!r} {content} in data row {self.first_row + row + 1}"

    def find_column(self, name: str) -> int:
        """Return the index of the column `name`. Case and spacing only break ties."""
        index, *duplicates = self.find_all_columns(name)
        if duplicates:
            raise self._build_duplicate_error(self.names[index])
        return index

    def find_all_columns(self, name: str) -> list[int]:
        """Return the index of the column `name`, and of every other column with the same name."""
        candidates = self._indices_by_name.get(_normalize_name(name), [])
        exact = [j for j in candidates if self.names[j] == name] or [
            j for j in candidates if normalize_text(self.names[j]) == normalize_text(name)
        ]
        exact = exact or [
            j for j in candidates if self.names[j].casefold() == normalize_text(name).casefold()
        ]
        if len({self.names[j] for j in exact or candidates}) != 1:
            raise ValueError(
                describe_unknown_column(name, [known for known in self.names if known])
            )
        return exact or candidates

    def list_other_columns(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the columns that are not in `names`, unnamed, or a pandas index."""
        excluded = {j for name in names for j in self.find_all_columns(name)}
        remaining = [
            j
            for j, name in enumerate(self.names)
            if name and j not in excluded and not _UNNAMED_INDEX.fullmatch(name)
        ]
        for name, count in Counter(self.names[j] for j in remaining).items():
            if count > 1:
                raise self._build_duplicate_error(name)
        for j in (j for j in remaining if j in self.index_columns and not self.first_row):
            print_message(
                "note", f"Column {self.names[j]!r} is the frame's index, so it is no feature."
            )
        return [j for j in remaining if j not in self.index_columns]

    def check_not_empty(self) -> None:
        """Raise ValueError if the table has no data rows."""
        if not self.row_count:
            raise ValueError(f"{self.title} has no rows of data.")

    def _build_duplicate_error(self, name: str) -> ValueError:
        return ValueError(
            f"{self.title} has more than one column named {name!r}. Rename them, or leave them "
            "out with --drop (for `impute`, --keep)."
        )

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for j, name in enumerate(self.names):
            indices[_normalize_name(name)].append(j)
        return indices


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", normalize_text(name).casefold())
