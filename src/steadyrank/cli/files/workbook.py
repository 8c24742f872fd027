"""Excel and OpenDocument workbooks. One sheet becomes a CSV file, which is read like any other.

calamine holds a sheet as a dense grid, so a tiny file with one distant cell can request gigabytes,
and it aborts if the allocation fails. It therefore runs in a subprocess with a memory limit.
"""

import json
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steadyrank.cli.files import workbook_export
from steadyrank.cli.files.delimited import DelimitedSheet
from steadyrank.cli.files.sql import Connection
from steadyrank.cli.files.workbook_export import FORMULA_PLACEHOLDER, TOO_LARGE, UNREADABLE
from steadyrank.cli.options import Reading
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array

MAX_UNPACKED_BYTES = 600_000_000


@dataclass(frozen=True)
class SheetMetadata:
    """What the CSV export of a sheet cannot express. `name` is set if there are other sheets.

    Each of the `invalid_cells` is a row index and a column index in the export, and a message.
    """

    name: str | None
    has_formats: bool
    string_columns: list[int]
    invalid_cells: list[tuple[int, int, str]]


class WorkbookSheet(DelimitedSheet):
    """An invalid cell is an error only if it is in a data row, and once its column is used."""

    def __init__(
        self, connection: Connection, title: str, reading: Reading, metadata: SheetMetadata
    ) -> None:
        self._errors: dict[int, str] = {}
        super().__init__(connection, title, reading, ",")
        self.string_columns = metadata.string_columns
        if metadata.name:
            print_message(
                "note", f"Read sheet {metadata.name!r} of {title}; --sheet chooses another."
            )
        if not metadata.has_formats:
            print_message(
                "note",
                f"The number formats of {title} cannot be read, so a cell that shows 30% is 0.3. "
                "Save it as .xlsx if it has percentages or durations.",
            )
        if FORMULA_PLACEHOLDER in self.names:
            raise ValueError(f"{title} has a formula without a stored result in its header.")
        if metadata.invalid_cells:
            rows = sorted({i for i, _, _ in metadata.invalid_cells})
            data_rows = {
                i for (i,) in self.run_query(f"SELECT rowid FROM data WHERE rowid IN {rows}")
            }
            self._errors = {j: x for i, j, x in reversed(metadata.invalid_cells) if i in data_rows}

    def build_value_sql(self, index: int) -> str:
        self._check_columns([index])
        return super().build_value_sql(index)

    def build_row_sql(self) -> str:
        self._check_columns(list(self._errors))
        return super().build_row_sql()

    def parse_numbers(self, indices: Sequence[int]) -> tuple[Array, Array]:
        self._check_columns(indices)
        return super().parse_numbers(indices)

    def _check_columns(self, indices: Sequence[int]) -> None:
        for j in (j for j in indices if j in self._errors):
            raise ValueError(f"{self.title} {self._errors[j]}.")


def export_sheet(source: Path, output: Path, title: str, reading: Reading) -> SheetMetadata:
    """Write the sheet that `reading` selects to `output` as CSV."""
    size = source.stat().st_size
    if zipfile.is_zipfile(source):
        try:
            with zipfile.ZipFile(source) as archive:
                size = sum(member.file_size for member in archive.infolist())
        except zipfile.BadZipFile:
            raise ValueError(f"{title} {UNREADABLE}.") from None
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{title} unpacks to {size / 1e6:,.0f} MB; the limit is "
            f"{MAX_UNPACKED_BYTES / 1e6:,.0f} MB. Save the sheet as CSV or Parquet."
        )
    arguments = [str(source), str(output), reading.sheet, reading.decimal, reading.skip or 0]
    process = subprocess.run(
        [sys.executable, "-P", "-m", workbook_export.__name__],
        input=json.dumps(arguments).encode(),
        capture_output=True,
    )
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip()
        if "memory allocation" in cause or "MemoryError" in cause:
            raise ValueError(f"{title} {TOO_LARGE}.")
        raise ValueError(f"{title} could not be read. {cause.rpartition(chr(10))[2]}")
    result = json.loads(process.stdout)
    if "error" in result:
        raise ValueError(f"{title} {result['error']}.")
    return SheetMetadata(**result)
