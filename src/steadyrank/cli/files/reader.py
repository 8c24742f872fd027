"""Opening an input table in any supported format."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from steadyrank.cli.files import text, workbook
from steadyrank.cli.files.delimited import DelimitedSheet
from steadyrank.cli.files.parquet import ParquetSheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import open_connection
from steadyrank.cli.options import Reading
from steadyrank.core.progress import track_stage
from steadyrank.estimators.saving.atomic import create_temporary_directory

STREAM = Path("-")


@contextmanager
def open_sheet(
    path: Path, reading: Reading, check_width: Callable[[int], None] = lambda _: None
) -> Iterator[Sheet]:
    """Open `path`: text (gzipped or not), a workbook, or a Parquet file or directory.

    `check_width` is called with the column count, so that it can raise before the cells are read.
    """
    title = "standard input" if path == STREAM else path.absolute().name
    with (
        create_temporary_directory() as temporary_directory,
        open_connection(temporary_directory) as connection,
    ):
        sheet: Sheet
        with track_stage("reading"):
            source, plain = (
                make_seekable(path, temporary_directory),
                temporary_directory / "plain.csv",
            )
            magic_bytes = b"" if source.is_dir() else read_magic_bytes(source)
            is_workbook = magic_bytes in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
            if magic_bytes == b"\x93NUM":
                raise ValueError(f"{title} is an array, not a table. Save it as CSV or Parquet.")
            if reading.sheet is not None and not is_workbook:
                raise ValueError(f"--sheet is for workbooks, and {title} is none.")
            if source.is_dir() or (magic_bytes == b"PAR1" and not _starts_with_text_line(source)):
                if reading.header_rows is not None:
                    raise ValueError(f"--header-rows does not apply to the Parquet data {title}.")
                sheet = ParquetSheet(connection, source, title, reading)
                check_width(len(sheet.names))
            elif is_workbook:
                # Numeric cells are typed, so text cells must not affect the decimal mark.
                decimal = reading.decimal or ("," if reading.thousands == "." else ".")
                reading = replace(reading, decimal=decimal)
                metadata = workbook.export_sheet(source, plain, title, reading)
                text.load_cells(connection, plain, title, ",", check_width)
                sheet = workbook.WorkbookSheet(connection, title, reading, metadata)
            else:
                text.transcode_to_utf8(source, plain, title, reading)
                delimiter = text.load_cells(
                    connection, plain, title, reading.delimiter, check_width
                )
                sheet = DelimitedSheet(connection, title, reading, delimiter)
            plain.unlink(missing_ok=True)
            sheet.check_not_empty()
        yield sheet


def read_magic_bytes(path: Path) -> bytes:
    """Return the first four bytes, which identify a file's format."""
    with path.open("rb") as file:
        return file.read(4)


def _starts_with_text_line(path: Path) -> bool:
    """Tell a header that starts with PAR1 from Parquet, where binary data follows those bytes."""
    with path.open("rb") as file:
        line = file.readline(text.MAX_LINE_BYTES)
    return bool(re.match(rb"[^\x00\x02-\x08\x0e-\x1f\r\n]*[\r\n]", line))


def make_seekable(path: Path, temporary_directory: Path) -> Path:
    """Return `path`, or a copy in `temporary_directory` if it is a stream."""
    if path != STREAM and (path.is_file() or path.is_dir()):
        return path
    copy = temporary_directory / "stream"
    with copy.open("wb") as sink:
        if path == STREAM:
            shutil.copyfileobj(sys.stdin.buffer, sink)
        else:
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, sink)
    return copy
