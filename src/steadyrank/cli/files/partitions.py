"""The files of a partitioned Parquet dataset, and the columns encoded in its directory names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from steadyrank.cli.files.sql import quote_literal

_NULL_VALUES = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")
_KEY_TYPES = {"BIGINT": r"0|-?[1-9][0-9]{0,17}", "DATE": r"[0-9]{4}-[01][0-9]-[0-3][0-9]"}
# These formats keep deleted and superseded rows in their data files; only the log tells which.
_TABLE_FORMAT_MARKERS = {
    "_delta_log": "a Delta Lake",
    "metadata/*.metadata.json*": "an Iceberg",
    ".hoodie": "a Hudi",
}


def list_parquet_files(directory: Path) -> list[Path]:
    """Return the Parquet files under `directory`, with part.2 before part.10."""
    # A partition, or Iceberg's `data`, belongs to the table in the directory above it.
    ancestor = directory.resolve()
    while "=" in ancestor.name or ancestor.name == "data":
        _reject_table_format(ancestor := ancestor.parent)
    files = list(_walk_directory(directory, {}))
    if not files:
        raise ValueError(f"The directory {directory} holds no .parquet files.")
    return sorted(files, key=lambda file: (file.parent, len(file.name), file.name))


def parse_partition_keys(files: Sequence[Path]) -> dict[str, list[str]]:
    """Return, for each key such as `store` in store=7, its SQL value for each relative path."""
    pairs = [
        dict(_split_key_value(name) for name in file.parent.parts if "=" in name) for file in files
    ]
    keys = {}
    for key in dict.fromkeys(key for each in pairs for key in each):
        for file in (file for file, each in zip(files, pairs, strict=True) if key not in each):
            raise ValueError(f"The Parquet files differ: {file} is in no directory {key}=...")
        texts = [None if each[key] in _NULL_VALUES else each[key] for each in pairs]
        # One type for the whole table, so that month=08 and month=11 agree on every worker.
        matching_types = (
            sql_type
            for sql_type, pattern in _KEY_TYPES.items()
            if all(re.fullmatch(pattern, text) for text in filter(None, texts))
        )
        sql_type = next(matching_types, "VARCHAR")
        keys[key] = [f"{quote_literal(text) if text else 'NULL'}::{sql_type}" for text in texts]
    return keys


def _walk_directory(directory: Path, visited: dict[Path, Path]) -> Iterator[Path]:
    """Follow symbolic links. `visited` maps each resolved path to the path that first led there."""
    _mark_visited(directory, visited)
    _reject_table_format(directory)
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "_")):
            continue
        if not path.exists():
            raise ValueError(f"The symbolic link {path} is broken, so rows may be missing.")
        if path.is_dir():
            yield from _walk_directory(path, visited)
        elif path.suffix.lower() in (".parquet", ".pq") and path.is_file():
            _mark_visited(path, visited)
            yield path


def _mark_visited(path: Path, visited: dict[Path, Path]) -> None:
    if (first := visited.setdefault(path.resolve(), path)) != path:
        raise ValueError(
            f"{first} and {path} are linked, so their rows would be read twice. Remove the link."
        )


def _reject_table_format(directory: Path) -> None:
    for pattern, format_name in _TABLE_FORMAT_MARKERS.items():
        if any(directory.glob(pattern)):
            raise ValueError(
                f"{directory} is {format_name} table, whose files can contain deleted and "
                "outdated rows. Export its current rows as plain Parquet."
            )


def _split_key_value(name: str) -> tuple[str, str]:
    key, _, value = name.partition("=")
    return unquote(key), unquote(value)
