"""Decoding a text file and splitting it into a table of cells."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import chardet
import duckdb

from steadyrank.cli.files.notation import PADDING
from steadyrank.cli.files.sql import Connection, quote_literal, summarize_error
from steadyrank.cli.options import Reading
from steadyrank.cli.terminal import print_message

MAX_LINE_BYTES = 4_000_000
MAX_COLUMNS = 100_000
# A table of numbers has too few accented letters to distinguish further code pages.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# In a tie the first wins: decimal commas can make a file look as if commas split it.
_DELIMITERS = "\x01\t;,|"
_SAMPLE_BYTES, _SAMPLE_LINES = 1 << 20, 40
# DuckDB drops the rest of a file after a quote that never closes. This sentinel row detects that.
_END_SENTINEL = "\x02end"
# By default an empty cell would be NULL, which is reserved for the cells that a short row lacks.
_NULL = "\x03"


def transcode_to_utf8(source: Path, plain: Path, title: str, reading: Reading) -> None:
    """Copy `source`, gzipped or not, to `plain` as UTF-8 with LF line ends, applying `--skip`."""
    content = _read_decompressed(source, title)
    encoding = reading.encoding or _detect_encoding(content)
    if encoding is None:
        raise ValueError(f"{title} does not look like text. If it is, give its --encoding.")
    try:
        with (
            io.TextIOWrapper(io.BytesIO(content), encoding) as text,
            plain.open("w", encoding="utf-8", newline="") as sink,
        ):
            for line in islice(text, reading.skip or 0, (reading.skip or 0) + 1):
                sink.write(line.removeprefix("\ufeff"))
            sink.writelines(iter(lambda: text.read(1 << 20), ""))
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding.") from None
    except UnicodeError:
        raise ValueError(
            f"{title} is not {encoding} text. Give its --encoding, such as cp1250 or cp932."
        ) from None
    if not reading.encoding and not encoding.lower().startswith(("ascii", "utf-8")):
        print_message(
            "note", f"Read {title} as {encoding}. If its letters look wrong, give --encoding."
        )


def load_cells(
    connection: Connection,
    plain: Path,
    title: str,
    requested_delimiter: str | None,
    check_width: Callable[[int], None],
) -> str:
    """Create the table `data` from the file `plain`, and return the delimiter.

    An empty cell is '', and a cell that a short row lacks is NULL.
    """
    with plain.open(encoding="utf-8") as file:
        sample = list(islice(file, _SAMPLE_LINES)) + file.readlines(_SAMPLE_BYTES)
        lines = len(sample) + sum(part.count("\n") for part in iter(lambda: file.read(1 << 20), ""))
    delimiter, width = _detect_dialect(
        sample, requested_delimiter and _unescape_delimiter(requested_delimiter)
    )
    if width > MAX_COLUMNS:
        raise ValueError(f"{title} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    check_width(width)
    # Short rows are padded, so a few long ones could use far more memory than the file's size.
    if width * lines > 10_000_000 + 4 * plain.stat().st_size:
        raise ValueError(f"{title} has a row of {width:,} cells, but most have far fewer.")
    with plain.open("a", encoding="utf-8", newline="") as sink:
        sink.write(f"\n{_END_SENTINEL}\n")
    columns = ", ".join(f"c{j}: 'VARCHAR'" for j in range(width))
    try:
        connection.execute(
            "CREATE TABLE data AS SELECT list_value(*COLUMNS(*)) AS cells "
            f"FROM read_csv({quote_literal(plain)}, auto_detect=false, header=false, "
            f"delim={quote_literal(delimiter)}, quote='\"', escape='\"', comment='', "
            f"nullstr={quote_literal(_NULL)}, "
            "null_padding=true, parallel=false, hive_partitioning=false, "
            # A byte of the file can have become three of UTF-8.
            f"max_line_size={3 * MAX_LINE_BYTES}, buffer_size={8 * MAX_LINE_BYTES}, "
            f"columns={{{columns}}})"
        )
    except duckdb.InvalidInputException as error:
        reason = summarize_error(error).replace(str(plain), title)
        raise ValueError(
            f"{title} cannot be split into cells. {reason.rstrip('.')}. Check the quotes, "
            "or give --delimiter."
        ) from None
    result = connection.execute("SELECT count(*), arg_max_null(cells[1], rowid) FROM data")
    ((count, last),) = result.fetchall()
    if last != _END_SENTINEL:
        raise ValueError(f"{title} has a quote near line {count} that is never closed.")
    connection.execute(
        f"DELETE FROM data WHERE rowid = {count - 1} OR CASE WHEN cells[1] >= '!' THEN false "
        f"ELSE trim(array_to_string(cells, ''), {quote_literal(PADDING)}) = '' END"
    )
    return delimiter


def _detect_encoding(content: bytes) -> str | None:
    # chardet takes control characters for binary data, but \x01 is Hive's delimiter.
    content = content.replace(b"\x01", b"\t")
    return chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content))["encoding"]


def _unescape_delimiter(option: str) -> str:
    r"""Accept `tab`, and escapes such as \t, \x01, \001 and \u0001, typed as text."""
    if re.fullmatch(r"\\(t|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|u00[0-9a-fA-F]{2})", option):
        return option.encode().decode("unicode_escape")
    return "\t" if option == "tab" else option


def _read_decompressed(source: Path, title: str) -> bytes:
    """Return the decompressed bytes. Raise ValueError as soon as a line exceeds the limit."""
    content, line = io.BytesIO(), 0
    with source.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            while part := stream.read(1 << 20):
                first = re.search(b"[\n\r]", part)
                line += first.start() if first else len(part)
                if line > MAX_LINE_BYTES:
                    raise ValueError(
                        f"{title} has a line of more than {MAX_LINE_BYTES:,} bytes, the limit."
                    )
                if first:
                    line = len(part) - 1 - max(part.rfind(b"\n"), part.rfind(b"\r"))
                content.write(part)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{title} is cut short or damaged: {error}.") from None
    if not content.tell():
        raise ValueError(f"{title} is empty.")
    return content.getvalue()


def _detect_dialect(sample: list[str], requested_delimiter: str | None) -> tuple[str, int]:
    """Return the delimiter that gives the most rows one width, and the maximum width.

    DuckDB's sniffer is not used: it picks the comma in a file of decimal commas.
    """
    csv.field_size_limit(2**31 - 1)
    if (
        requested_delimiter and len(requested_delimiter) > 1
    ):  # the csv module takes only one character
        return requested_delimiter, _detect_dialect(
            [line.replace(requested_delimiter, "\x1f") for line in sample], "\x1f"
        )[1]
    widths = {
        mark: Counter(map(len, csv.reader(sample, delimiter=mark, skipinitialspace=mark != " ")))
        for mark in requested_delimiter or _DELIMITERS
    }
    agreement = {
        mark: max((rows for width, rows in counts.items() if width > 1), default=0)
        for mark, counts in widths.items()
    }
    best = max(agreement, key=lambda mark: agreement[mark] or 0.5 * (mark == ","))
    return best, max([1, *widths[best]])
