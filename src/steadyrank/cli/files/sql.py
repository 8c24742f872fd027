"""DuckDB connections, and the quoting through which all user text enters a query."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection


def open_connection(temporary_directory: Path) -> Connection:
    """Open an in-memory database that spills to `temporary_directory` and loads no extension."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(temporary_directory / "spill"),
        }
    )
    connection.execute("SET enable_progress_bar = false")
    # The defaults come from the machine's time zone and locale.
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    return connection


def quote_literal(text: object) -> str:
    """Return `text` as an SQL string literal."""
    quoted = "'" + str(text).replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in quoted else quoted


def quote_identifier(name: str) -> str:
    """Return `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def build_text_list_sql(values: Iterable[str]) -> str:
    """Return SQL for a list of the SQL `values`, cast to text."""
    return "[" + ", ".join(f"({value})::VARCHAR" for value in values) + "]"


def build_unnest_query(indices: Sequence[int], *, with_indices: bool = True) -> str:
    """Return a query for each `cell` of these columns, row by row, with its `row` and index `j`."""
    cells = f"unnest(list_select(cells, {[j + 1 for j in indices]})) AS cell"
    location = f", rowid AS row, unnest({list(indices)}) AS j" if with_indices else ""
    return f"SELECT {cells}{location} FROM data"


def summarize_error(error: Exception) -> str:
    """Return DuckDB's message without its suggestions, which name DuckDB's own options."""
    lines = str(error).split("\nPossible")[0].split("\n\n")[0].splitlines()
    return " ".join(line[:160] for line in lines[:3]).split("Error: ", 1)[-1]
