"""A table of text cells: detecting its header, its footer and its number notation."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from steadyrank.cli.files.notation import (
    AMBIGUOUS_SEPARATOR,
    CURRENCY,
    NUMBER_MISSING_TOKENS,
    PADDING,
    Notation,
    extract_unit,
    infer_decimal_mark,
    is_formatted_number,
    normalize_text,
)
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import Connection, build_unnest_query, quote_literal
from steadyrank.cli.files.totals import drop_totals_row
from steadyrank.cli.options import Reading
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array
from steadyrank.estimators.display.text import format_count

_SAMPLE_CELLS = 50_000
_MAX_TITLE_ROWS = 30
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_SEPARATED_DIGITS = "^\\D{0,6}[\\d '’\u00a0\u202f]*[.,]\\d"
_HORIZONTAL_RULE = re.compile(r"[-–—=_: ]+")


class DelimitedSheet(Sheet):
    """Each row is one list, `cells`, so that a query stays short with 20,000 columns."""

    _units: dict[int, tuple[str, str]]

    def __init__(
        self, connection: Connection, title: str, reading: Reading, delimiter: str
    ) -> None:
        super().__init__(connection, title, reading)
        self.delimiter, self._units = delimiter, {}
        self._extract_header()
        marked = self.run_query(
            "SELECT cell FROM (SELECT unnest(cells) AS cell FROM data) "
            "WHERE CASE WHEN contains(cell, '.') OR contains(cell, ',') "
            f"THEN regexp_matches(cell, {quote_literal(_SEPARATED_DIGITS)}) END LIMIT "
            f"{_SAMPLE_CELLS // 5}"
        )
        self.notation = Notation.infer_notation(reading, (cell for (cell,) in marked), delimiter)
        self._drop_footer()
        limit = max(50, _SAMPLE_CELLS // len(self.names))
        self._sample = self.run_query(f"SELECT rowid, cells FROM data LIMIT {limit}")
        while reading.header_rows is None and len(self._sample) > 1 and self._starts_with_units():
            self.run_query(f"DELETE FROM data WHERE rowid = {self._sample.pop(0)[0]}")
            print_message(
                "note", f"Skipped a row of units or dashes below the header of {self.title}."
            )
        self._check_unnamed_columns()

    def build_value_sql(self, index: int) -> str:
        return f"cells[{index + 1}]"

    def build_row_sql(self) -> str:
        return "cells"

    def get_column_type(self, index: int) -> str:
        return "unknown"

    def parse_numbers(self, indices: Sequence[int]) -> tuple[Array, Array]:
        cells = build_unnest_query(indices, with_indices=False)
        result: Any = self.connection.execute(
            f"SELECT {self.notation.build_number_sql('cell', 'plain')} AS number, plain IS NULL AS "
            "formatted "
            f"FROM (SELECT cell, {self.notation.build_plain_sql('cell')} AS plain FROM ({cells}))"
        ).fetchnumpy()
        numbers, formatted = (result[key].reshape(self.row_count, len(indices)) for key in result)
        values, invalid_mask = np.ma.filled(numbers, np.nan), np.ma.getmaskarray(numbers)
        numeric: Any = ~invalid_mask.any(axis=0)
        self._reject_ambiguous_separators([j for k, j in enumerate(indices) if numeric[k]])
        for k in np.flatnonzero(numeric & (formatted & np.isfinite(values)).any(axis=0)).tolist():
            self._infer_unit(indices[k], np.flatnonzero(np.nan_to_num(values[:, k])))
        return values, invalid_mask

    def is_zero_padded(self, index: int) -> bool:
        cells = (normalize_text(row[index]) for _, row in self._sample)
        return any(cell.startswith("0") and cell[1:].isdigit() for cell in cells)

    def get_sample_cells(self, index: int) -> Iterable[str | None]:
        return (row[index] for _, row in self._sample)

    def get_unit(self, index: int) -> tuple[str, str]:
        return self._units.get(index, ("", ""))

    def _reject_ambiguous_separators(self, indices: list[int]) -> None:
        """Reject a column such as `987`, `1.269`, whose mark could be a thousands separator."""
        if self.notation.decimal_source == "option":
            return
        mark = self.notation.decimal
        ambiguous_indices = [
            j
            for j in indices
            if not any(
                mark in (row[j] or "") and infer_decimal_mark(row[j]) for _, row in self._sample
            )
        ]
        if ambiguous_indices:
            having = (
                f"FROM ({build_unnest_query(ambiguous_indices)}) WHERE contains(cell, '{mark}')"
            )
            ambiguous_indices = [j for (j,) in self.run_query(f"SELECT DISTINCT j {having}")]
        if not ambiguous_indices:
            return
        # Between commas a point is decimal by convention, so only an integer just short of a
        # thousand makes it ambiguous, or a currency that is not written with decimal points.
        integer_pattern = r"\D*[1-9]\d\d\D*" if self.delimiter == "," else r"\D*[1-9]\d*\D*"
        is_ambiguous_alone = "false"
        if self.notation.decimal_source == "default":
            has_currency = (
                f"regexp_matches(cell, {quote_literal(CURRENCY)}) "
                "AND cell NOT SIMILAR TO '.*[$£].*'"
            )
            is_ambiguous_alone = (
                f"bool_or({has_currency})" if self.delimiter in (",", "\x01") else "true"
            )
        marked = f"FILTER (regexp_matches(cell, '[{mark}]\\d'))"
        for j, cell in self.run_query(
            f"SELECT j, min(cell) {marked} FROM ({build_unnest_query(ambiguous_indices)}) GROUP BY "
            f"j HAVING bool_and(regexp_full_match(cell, {quote_literal(AMBIGUOUS_SEPARATOR)})) "
            f"{marked} AND ({is_ambiguous_alone} OR bool_or(regexp_full_match(cell, "
            f"{quote_literal(integer_pattern)}))) ORDER BY j"
        ):
            row = int((self.fetch_columns(self.build_text_sql(j))[0] == cell).argmax())
            raise ValueError(
                f"{self.describe_cell(row, j)}, which could be a fraction or a number of "
                f"thousands. Give --decimal {mark} or --thousands {mark} to say which."
            )

    def _infer_unit(self, index: int, rows: Array) -> None:
        """Record a column's currency or percent sign. Raise ValueError if `rows` have two."""
        cells = self.fetch_columns(self.build_text_sql(index))[0][rows].tolist()
        examples = {extract_unit(cell): cell for cell in dict.fromkeys(cells)}
        # A currency may appear on only one cell, but 0.12 beside 15% is ambiguous.
        if "%" not in examples:
            examples.pop("", None)
        if len(examples) > 1:
            first, second, *_ = examples.values()
            raise ValueError(
                f"{self.describe_cell(int(rows[cells.index(second)]), index)}, and also "
                f"{first.strip()!r}. Write the whole column in one unit."
            )
        for unit, cell in examples.items():
            is_prefix = not re.search(r"\d", cell.split(unit)[0]) if unit else False
            self._units[index] = (unit, "") if is_prefix else ("", unit)

    def _extract_header(self) -> None:
        """Set `names` from the first row that has too many cells to be a title, and delete it."""
        header_row_count = self.reading.header_rows or 1
        first_rows = self.run_query(
            f"SELECT rowid, cells FROM data LIMIT {_MAX_TITLE_ROWS + header_row_count - 1}"
        )
        if not first_rows:
            raise ValueError(f"{self.title} is empty.")
        cell_counts = [
            sum(bool(cell and cell.strip(PADDING)) for cell in cells) for _, cells in first_rows
        ]

        def is_title(k: int) -> bool:
            cells = first_rows[k][1]
            if not normalize_text(cells[0]) and cell_counts[k] == max(cell_counts) - 1:
                return False  # pandas and R leave the name of the first column empty
            if header_row_count > 1:
                # A single group name looks like a title, but then data would follow sooner.
                return cell_counts[k] == 1 and _has_only_names(
                    first_rows[k + 1 :][:header_row_count]
                )
            if k + 2 < len(first_rows) and _is_group_header(
                cells, first_rows[k + 1][1], first_rows[k + 2][1]
            ):
                return True
            short = None in cells[: max(cell_counts)] and cell_counts[k] <= 2
            return short or 2 * cell_counts[k] <= max(cell_counts)

        title_count = 0
        while (
            self.reading.skip is None
            and title_count < len(first_rows) - 1
            and is_title(title_count)
        ):
            title_count += 1
        header, (_, cells) = first_rows[title_count:][:header_row_count], first_rows[title_count]
        self.names = _build_column_names([row for _, row in header])
        self.run_query(f"DELETE FROM data WHERE rowid <= {header[-1][0]}")
        for _, row in header if len(cells) > 1 and not any(map(_is_number, self.names)) else ():
            # Concatenated files repeat their header.
            joined = quote_literal("\x1f".join(cell for cell in row if cell is not None))
            self.run_query(
                f"DELETE FROM data WHERE CASE WHEN cells[1] = {quote_literal(row[0])} "
                f"THEN array_to_string(cells, chr(31)) = {joined} END"
            )
        if title_count:
            print_message(
                "note",
                f"Skipped {format_count(title_count, 'row')} above the header of {self.title}.",
            )
        if len(cells) == 1 and not self.reading.delimiter and re.search("[,;\t]", cells[0]):
            raise ValueError(
                f"The rows of {self.title} do not split into columns. Look for a quote that is "
                "never closed, or give --delimiter."
            )
        fraction_count = sum(bool(_FRACTION.fullmatch(name)) for name in self.names)
        if self.reading.skip is None and 2 * fraction_count >= len(self.names):
            raise ValueError(
                f"The first row of {self.title} holds numbers, not column names. Add a header, "
                "or give --skip 0 if these are the names."
            )

    def _drop_footer(self) -> None:
        """Delete the footer. Raise ValueError for a row with fewer cells than the header."""
        footer = self.reading.skip_footer
        if footer:
            last = f"SELECT rowid FROM data ORDER BY rowid DESC LIMIT {footer}"
            self.run_query(f"DELETE FROM data WHERE rowid IN ({last})")
        self.run_query(
            "DELETE FROM data WHERE rowid = (SELECT max(rowid) FROM data) AND cells[1] = '```'"
        )
        width = max(j + 1 for j, name in enumerate(self.names) if name)
        short = self.run_query(
            f"SELECT rowid, cells FROM data WHERE cells[{width}] IS NULL LIMIT 1"
        )
        for row, cells in short:
            number = self._get_row_number(row)
            raise ValueError(
                f"Data row {number} of {self.title}, which starts with {cells[0][:40]!r}, has "
                f"{format_count(cells.index(None), 'cell')}; the header has {width}. The file "
                "may be cut short. If the row is a note below the table, give --skip-footer N."
            )
        if footer is None:
            drop_totals_row(self)

    def _starts_with_units(self) -> bool:
        """Return whether the first row has units or dashes above numbers, and no row label."""
        (_, first_rows), *below = self._sample
        cells = [normalize_text(cell) for cell in first_rows]
        if any(map(_is_number, cells)) or any(map(self.notation.is_declared_missing, cells)):
            return False
        unit_count, dash_count, caption_count = 0, 0, 0
        for j, cell in enumerate(cells):
            column = [
                text for _, row in below[:50] if not _is_missing(text := normalize_text(row[j]))
            ]
            if column and 2 * sum(map(_is_number, column)) > len(column):
                dash_count += bool(_HORIZONTAL_RULE.fullmatch(cell))
                unit_count += not _is_missing(cell) and not _HORIZONTAL_RULE.fullmatch(cell)
            elif cell and not _HORIZONTAL_RULE.fullmatch(cell):
                if re.search(r"\d", cell) or any(
                    normalize_text(row[j]) == cell for _, row in below
                ):
                    return False
                caption_count += 1
        # Beside a label, dashes or a single word are more likely to be missing values.
        return unit_count > 1 if caption_count else unit_count + dash_count > 0

    def _check_unnamed_columns(self) -> None:
        """Report unnamed columns, which are unused. One after a named column is an error."""
        unnamed = [j for j, name in enumerate(self.names) if not name]
        if not unnamed:
            return
        for j, row, cell in self.run_query(
            f"SELECT j, min(row), arg_min(cell, row) FROM ({build_unnest_query(unnamed)}) "
            f"WHERE trim(cell, {quote_literal(PADDING)}) <> '' GROUP BY j ORDER BY j"
        ):
            if any(self.names[:j]) and self.reading.skip is None:
                raise ValueError(
                    f"Column {j + 1} of {self.title} has no name, but holds {cell[:40]!r} in data "
                    f"row {self._get_row_number(row)}. Check that row for a stray separator, or "
                    "give --skip N, the number of lines above the header."
                )
            print_message("note", f"Column {j + 1} of {self.title} has no name, so it is not used.")

    def _get_row_number(self, rowid: int) -> int:
        return int(self.run_query(f"SELECT count(*) FROM data WHERE rowid <= {rowid}")[0][0])


def _build_column_names(header: list[list[str | None]]) -> list[str]:
    """Return the first row, extended by each later row where a name is empty or repeated."""
    first, *others = ([normalize_text(cell) for cell in row] for row in header)
    if not others:
        return first
    names: list[str] = []
    for j, name in enumerate(first):
        # A name that spans a group of columns is written only above the first of them.
        continues_group = j > 0 and not name and any(row[j] for row in others)
        names.append(names[-1] if continues_group else name)
    for row in others:
        counts = Counter(names)
        names = [
            name if name and counts[name] == 1 else f"{name} {cell}".strip()
            for name, cell in zip(names, row, strict=True)
        ]
    return names


def _has_only_names(rows: list[Any]) -> bool:
    return not any(_is_number(normalize_text(cell)) for _, cells in rows for cell in cells)


def _is_number(cell: str) -> bool:
    return is_formatted_number(cell) or bool(_NUMBER.fullmatch(cell))


def _is_missing(cell: str) -> bool:
    return cell.lower() in NUMBER_MISSING_TOKENS


def _is_group_header(
    cells: list[str | None], names: list[str | None], row: list[str | None]
) -> bool:
    """Return whether `cells` name column groups, above the column `names` and a data `row`."""
    above, middle, below = ([normalize_text(cell) for cell in each] for each in (cells, names, row))
    merged = any(name and not group for group, name in zip(above[1:], middle[1:], strict=True))
    named = all(name or not cell for name, cell in zip(middle, below, strict=True))
    return merged and named and not any(map(_is_number, middle)) and any(map(_is_number, below))
