"""Which columns of a sheet `impute` fills, and their cells as the imputer takes them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steadyrank.cli.files import columns
from steadyrank.cli.files.columns import Column
from steadyrank.cli.files.notation import CLASS_MISSING_TOKENS, normalize_text
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.jobs.identifiers import find_identifier_reason, has_identifier_name
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array
from steadyrank.estimators.imputation.columns import DATES, EMPTY, find_exclusion_reason
from steadyrank.estimators.inputs.labels import encode_labels

# How a file writes its missing values is read off this many of its columns of numbers.
_WITNESSES = 20


def choose_columns(
    sheet: Sheet, keep: Sequence[str], fill: Sequence[str]
) -> tuple[list[Column], list[tuple[str, int, str]]]:
    """The columns to fill.

    Of each other one, its name, its number of missing values and the reason.
    """
    requested = {sheet.find_column(name) for name in fill}
    positions = sorted(requested.union(sheet.list_other_columns(keep)))
    found = columns.read_numeric_columns(sheet, positions)
    numeric = {j: column for j, column in found.items() if not _is_boolean(sheet, column)}
    words, used = list_missing_words(sheet, list(numeric.values())), []
    left = {
        j: "is kept as asked"
        for name in keep
        for j in sheet.find_all_columns(name)
        if j not in requested
    }
    for j in positions:
        if j in numeric:
            column = numeric[j]
            mark = (
                None if j in requested else find_identifier_reason(sheet, column, numeric.values())
            )
            reason = (
                EMPTY if np.isnan(column.values).all() else _describe_identifier(sheet, j, mark)
            )
        elif j not in columns.find_text_columns(sheet) and columns.contains_dates(sheet, j):
            reason = DATES
        elif not _is_plain(sheet, j):
            reason = "holds neither numbers nor text"
        else:
            column = read_category(sheet, j, words)
            reason = _find_exclusion_reason(sheet, column, j in requested)
        if reason == EMPTY:
            print_message("note", f"Column {sheet.names[j]!r} has no values, so it stays empty.")
        if reason and j in requested and reason != EMPTY:
            raise ValueError(f"Column {sheet.names[j]!r} {reason}, so --fill cannot fill it.")
        if reason:
            left[j] = reason
        else:
            used.append(column)
    if not used:
        raise ValueError(f"{sheet.title} has no column of numbers or categories to fill.")
    missing = {
        j: (
            numeric.get(j) or columns.read_labels(sheet, j, as_text=True, missing_tokens=words)
        ).missing_mask
        for j in left
    }
    return used, [(sheet.names[j], int(missing[j].sum()), left[j]) for j in sorted(left)]


def read_category(
    sheet: Sheet, position: int, words: Sequence[str], known: Array | None = None
) -> Column:
    """A column of levels, in which `words` are missing values unless the user said that it
    is text.
    """
    column = columns.read_categories(sheet, position, known)
    if position in columns.find_text_columns(sheet) or column.values.dtype != object:
        return column
    levels, codes = encode_labels(column.values, sheet.names[position])
    absent = np.array([str(level).lower() in words for level in levels])
    return replace(column, missing_mask=column.missing_mask | absent[codes])


def list_missing_words(sheet: Sheet, numeric: Sequence[Column]) -> list[str]:
    """NA may be a country or a missing value.

    It is a missing value in a file whose numbers have such missing values.
    """
    incomplete = [column for column in numeric if column.missing_mask.any()][:_WITNESSES]
    seen = {
        normalize_text(sheet.read_cell(int(c.missing_mask.argmax()), c.index)).lower()
        for c in incomplete
    }
    return ["", *sorted(seen.intersection(CLASS_MISSING_TOKENS[1:]))]


def read_cells(sheet: Sheet, column: Column) -> Array:
    """Return the cells, with NaN or None for missing values."""
    if not column.is_numeric:
        return np.where(column.missing_mask, np.array(None), column.values.astype(object))
    if (infinite := np.isinf(column.values)).any():
        raise ValueError(
            f"{sheet.describe_cell(int(infinite.argmax()), column.index)}, which is infinite. "
            "Give --missing with that word to fill such cells."
        )
    return np.where(column.missing_mask, np.nan, column.values)


def _find_exclusion_reason(sheet: Sheet, column: Column, requested: bool) -> str:
    if column.missing_mask.all():
        return EMPTY
    name = sheet.names[column.index]
    levels, codes = encode_labels(column.values[~column.missing_mask], name)
    if reason := find_exclusion_reason(levels, np.bincount(codes), sheet.row_count):
        return reason
    named = not requested and has_identifier_name(name)
    return _describe_identifier(sheet, column.index, "has the name of one" if named else None)


def _describe_identifier(sheet: Sheet, position: int, mark: str | None) -> str:
    if mark is None:
        return ""
    print_message(
        "note",
        f"Column {sheet.names[position]!r} {mark}, so it is taken for an identifier and stays as "
        "it is. If it is none, name it with --fill.",
    )
    return "is taken for an identifier"


def _is_plain(sheet: Sheet, position: int) -> bool:
    """False for what only Parquet holds, such as lists and bytes."""
    ((kind,),) = sheet.run_query(
        f"SELECT typeof({sheet.build_value_sql(position)}) FROM data LIMIT 1"
    )
    return sheet.get_column_type(position) != "text" or kind == "VARCHAR"


def _is_boolean(sheet: Sheet, column: Column) -> bool:
    """Such a column is a category: 0.37 would be no way to fill it."""
    binary = np.isin(column.values[~column.missing_mask], (0, 1)).all()
    written = (
        bool(binary) and sheet.read_cell(int(column.missing_mask.argmin()), column.index).isalpha()
    )
    return sheet.get_column_type(column.index) == "boolean" or (
        written and not column.missing_mask.all()
    )
