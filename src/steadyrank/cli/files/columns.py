"""Converting a sheet's cells to columns of numbers, dates or labels. Ambiguity is an error."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadyrank.cli.files import dates, spelling
from steadyrank.cli.files.notation import (
    CLASS_MISSING_TOKENS,
    DOTTED_MONTH,
    NUMBER_MISSING_TOKENS,
    PADDING,
    is_formatted_number,
    normalize_text,
)
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import quote_literal
from steadyrank.cli.options import Labels
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array
from steadyrank.estimators.display.text import format_count, format_value
from steadyrank.estimators.inputs.labels import encode_labels


@dataclass(frozen=True)
class Column:
    """One value for each row of the sheet. `values` is undefined where `missing_mask` is true."""

    index: int
    values: Array
    missing_mask: Array

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind == "f"


def read_numbers(sheet: Sheet, indices: Sequence[int]) -> list[Column]:
    """Read the columns at `indices` as floats. Raise ValueError for a non-numeric cell."""
    if not indices:
        return []
    for j in (j for j in indices if sheet.get_column_type(j) in ("time", "duration")):
        raise ValueError(f"Column {sheet.names[j]!r} holds times or durations, not numbers.")
    values, invalid_mask = sheet.parse_numbers(indices)
    if invalid_mask.any():
        row, k = np.unravel_index(invalid_mask.argmax(), invalid_mask.shape)
        raise _build_number_error(sheet, int(row), indices[int(k)], may_be_text=False)
    missing_mask = ~np.isfinite(values)
    return [Column(j, values[:, k], missing_mask[:, k]) for k, j in enumerate(indices)]


def read_features(
    sheet: Sheet, indices: Sequence[int], spellings: dict[int, dict[str, str]] | None = None
) -> list[Column]:
    """Read each column as numbers, dates or categories, according to its contents.

    `spellings` maps each categorical column to its label replacements. Absent entries are added.
    """
    result, declared = read_numeric_columns(sheet, indices), find_text_columns(sheet)
    spellings = {} if spellings is None else spellings
    for j in (j for j in indices if j not in result):
        if j not in declared and contains_dates(sheet, j):
            result[j] = read_dates(sheet, j)
        else:
            spellings[j] = spellings[j] if j in spellings else find_spellings(sheet, j, None)
            result[j] = read_labels(sheet, j, as_text=True, spellings=spellings[j])
    return [result[j] for j in indices]


def read_dates(sheet: Sheet, index: int) -> Column:
    """Read a column of dates, times or durations. Raise ValueError for any other cell."""
    if sheet.get_column_type(index) in ("time", "duration"):
        microseconds = sheet.build_microseconds_sql(index)
        if sheet.notation.missing:
            times = (
                f"epoch_us(try_cast({quote_literal(x)} AS TIMESTAMPTZ))"
                for x in sheet.notation.missing
            )
            microseconds = f"if({microseconds} IN ({', '.join(times)}), NULL, {microseconds})"
        (ticks,) = sheet.fetch_columns(microseconds)
        values = np.ma.filled(ticks, 0).astype("datetime64[us]")
        return Column(index, values, np.ma.getmaskarray(ticks))
    texts, codes = _encode_cells(sheet, index)
    is_missing_text = np.array([_is_missing(sheet, text, NUMBER_MISSING_TOKENS) for text in texts])
    present = np.flatnonzero(~is_missing_text)

    def describe_cell(text_index: int) -> str:
        return sheet.describe_cell(int((codes == present[text_index]).argmax()), index)

    try:
        parsed = dates.parse_dates(sheet.connection, [texts[k] for k in present], sheet.reading)
    except dates.AmbiguousDateError as error:
        raise ValueError(f"{describe_cell(error.index)}, {error}.") from None
    if np.isnat(parsed).any():
        raise ValueError(
            f"{describe_cell(int(np.isnat(parsed).argmax()))}, which is not a date like the "
            "others. Correct it, or give --missing WORD if it marks a missing value. If the column "
            "holds categories, give --text COL."
        )
    values = np.zeros(len(texts), "datetime64[us]")
    values[present] = parsed
    return Column(index, values[codes], is_missing_text[codes])


def read_times(sheet: Sheet, index: int) -> Column:
    """Read a column as dates if it contains dates, and otherwise as numbers."""
    is_temporal = not read_numeric_columns(sheet, [index]) and contains_dates(sheet, index)
    return read_dates(sheet, index) if is_temporal else read_numbers(sheet, [index])[0]


def sample_distinct_numbers(sheet: Sheet, index: int) -> list[tuple[float]] | None:
    """Return up to three distinct numbers of a column, or None if it is not numeric."""
    if sheet.get_column_type(index) == "unknown":
        numeric = bool(read_numeric_columns(sheet, [index]))
    else:
        numeric = sheet.get_column_type(index) == "number" and index not in find_text_columns(sheet)
    if not numeric:
        return None
    numbers = f"SELECT {sheet.build_number_sql(index)} AS number FROM data"
    return sheet.run_query(
        f"SELECT DISTINCT number FROM ({numbers}) WHERE isfinite(number) LIMIT 3"
    )


def exceeds_float_precision(sheet: Sheet, column: Column) -> bool:
    """Return whether `column` has an integer literal of 2**53 or more, which a float rounds."""
    magnitudes = np.abs(np.where(column.missing_mask, 0, column.values))
    row = int(magnitudes.argmax())
    return (
        bool(magnitudes[row] >= 2**53) and sheet.read_cell(row, column.index).lstrip("-").isdigit()
    )


def read_numeric_columns(sheet: Sheet, indices: Sequence[int]) -> dict[int, Column]:
    """Return the numeric columns among `indices`. Raise ValueError for a partly numeric one."""
    declared = find_text_columns(sheet)
    indices = [
        j
        for j in indices
        if j not in declared and sheet.get_column_type(j) not in ("text", "time", "duration")
    ]
    indices = [j for j in indices if not _contains_dotted_months(sheet, j)]
    if not indices:
        return {}
    values, invalid_mask = sheet.parse_numbers(indices)
    missing_mask = ~np.isfinite(values)
    result, is_integer = {}, (missing_mask | (values == values.round())).all(axis=0)
    for k, j in enumerate(indices):
        column = values[:, k]
        if invalid_mask[:, k].any():
            _reject_mixed_column(sheet, j, invalid_mask[:, k], ~missing_mask[:, k])
        elif is_integer[k] and sheet.is_zero_padded(j):
            print_message(
                "note", f"Column {sheet.names[j]!r} has leading zeros, so it is read as text."
            )
        else:
            result[j] = Column(j, column, missing_mask[:, k])
    return result


def _contains_dotted_months(sheet: Sheet, index: int) -> bool:
    """Return whether a column has months such as 01.2023, which would also parse as numbers."""
    sample = (
        x
        for x in map(normalize_text, sheet.get_sample_cells(index))
        if not _is_missing(sheet, x, NUMBER_MISSING_TOKENS)
    )
    if not re.fullmatch(DOTTED_MONTH, next(sample, "")):
        return False
    texts = [
        x
        for x in _encode_cells(sheet, index)[0]
        if not _is_missing(sheet, x, NUMBER_MISSING_TOKENS)
    ]
    if not all(re.fullmatch(DOTTED_MONTH, text) for text in texts):
        return False
    if any(text.startswith("0") for text in texts):
        return True
    # An exchange rate can stay between 1.1900 and 1.2099.
    month_count = len({min(text.split("."), key=len) for text in texts})
    if sheet.notation.decimal_source == "option" or month_count < 2:
        return False
    if sheet.reading.dates:
        return True
    raise ValueError(
        f"Column {sheet.names[index]!r} has only values such as {texts[0]!r}, which could be "
        "months or numbers. Give --dates dmy for months, or --decimal . for numbers."
    )


def find_text_columns(sheet: Sheet) -> set[int]:
    """Return the indices of the columns that `--text` names."""
    return {sheet.find_column(name) for name in sheet.reading.text or ()}


def read_labels(
    sheet: Sheet,
    index: int,
    known: Array | None = None,
    *,
    as_text: bool = False,
    missing_tokens: Sequence[str] = ("",),
    strict: bool = False,
    spellings: Mapping[str, str] | None = None,
) -> Column:
    """Read normalized labels, converted to the type of the `known` labels if those are given.

    A label that cannot be converted becomes an unseen label, or raises ValueError if `strict`.
    `spellings` maps labels to their replacements.
    """
    texts, codes = _encode_cells(sheet, index)
    tokens = (
        (*missing_tokens, "nan") if sheet.get_column_type(index) == "number" else missing_tokens
    )
    is_missing_text = np.array([_is_missing(sheet, text, tokens) for text in texts])
    texts = [spellings.get(text, text) for text in texts] if spellings else texts
    texts = [
        text for text, is_missing in zip(texts, is_missing_text, strict=True) if not is_missing
    ]
    missing_mask = is_missing_text[codes]
    if not texts:
        return Column(index, np.full(len(missing_mask), "", object), missing_mask)
    codes = np.maximum(np.cumsum(~is_missing_text) - 1, 0)[codes]
    if known is not None:
        values = _match_known_labels(
            sheet, index, texts, np.where(missing_mask, -1, codes), known, strict
        )
    else:
        values = spelling.infer_labels(texts, "text" if as_text else sheet.get_column_type(index))
    return Column(index, values[codes], missing_mask)


def find_group_spellings(sheet: Sheet, index: int, known: Array | None = None) -> dict[str, str]:
    """Return the replacements for task, row or column labels, according to `--labels`.

    `Leith` and `leith` may be one shop but `aB3` and `Ab3` two customers, so there is no default.
    """
    result = find_spellings(sheet, index, known)
    if result and sheet.reading.labels is None:
        variant, canonical = min(result.items())
        raise ValueError(
            f"The labels {canonical!r} and {variant!r} of column {sheet.names[index]!r} may or may "
            "not be the same. Give --labels fold to make such pairs one, or --labels exact to keep "
            "them apart."
        )
    return result


def read_categories(sheet: Sheet, index: int, known: Array | None = None) -> Column:
    """Read a categorical feature, merging labels that are equal after `fold_label`."""
    return read_labels(
        sheet, index, known, as_text=True, spellings=find_spellings(sheet, index, known)
    )


def read_classes(
    sheet: Sheet, index: int, known: Array | None = None, spellings: dict[str, str] | None = None
) -> Column:
    """Read the labels of a target. NA is a missing value unless `--text` names the column."""
    declared = index in find_text_columns(sheet)
    tokens = ("",) if declared else CLASS_MISSING_TOKENS
    spellings = find_spellings(sheet, index, known) if spellings is None else spellings
    return read_labels(sheet, index, known, missing_tokens=tokens, strict=True, spellings=spellings)


def encode_missing_values(column: Column) -> Column:
    """Encode missing values as NaN, NaT or None. Only infinities stay in `missing_mask`."""
    if not column.missing_mask.any():
        return column
    if column.is_numeric:
        return replace(column, missing_mask=np.isinf(column.values))
    is_temporal = column.values.dtype.kind in "Mm"
    values = column.values.astype(column.values.dtype if is_temporal else object)
    values[column.missing_mask] = "NaT" if is_temporal else None
    return Column(column.index, values, np.zeros(len(values), bool))


def select_complete_rows(sheet: Sheet, columns: Iterable[Column]) -> Array | slice:
    """Return the rows with no missing value. Any other row is an error without --drop-missing."""
    incomplete_mask = np.zeros(sheet.row_count, bool)
    for column in columns:
        if column.missing_mask.all():
            name = sheet.names[column.index]
            raise ValueError(f"Column {name!r} of {sheet.title} has no values.")
        if column.missing_mask.any() and not sheet.reading.drop_missing:
            raise ValueError(
                f"{sheet.describe_cell(int(column.missing_mask.argmax()), column.index)} "
                f"({format_count(column.missing_mask.sum(), 'missing value')} in all). Give "
                "--drop-missing to pass over such rows, or fill them with `steadyrank impute`."
            )
        incomplete_mask |= column.missing_mask
    if not incomplete_mask.any():
        return slice(None)
    if incomplete_mask.all():
        raise ValueError(f"Every row of {sheet.title} has a missing value.")
    print_message(
        "note",
        f"Passed over {format_count(incomplete_mask.sum(), 'row')} with a missing value, of "
        f"{sheet.row_count:,}.",
    )
    return np.flatnonzero(~incomplete_mask)


def _encode_cells(sheet: Sheet, index: int) -> tuple[list[str], Array]:
    """Return a column's distinct cells, normalized, and each row's index into them."""
    (cells,) = sheet.fetch_columns(f"coalesce({sheet.build_text_sql(index)}, '')")
    written, codes = encode_labels(cells, sheet.names[index])
    return [normalize_text(text) for text in written], codes


def _is_missing(sheet: Sheet, text: str, tokens: Sequence[str]) -> bool:
    return text.lower() in tokens or sheet.notation.is_declared_missing(text)


def find_spellings(sheet: Sheet, index: int, known: Array | None) -> dict[str, str]:
    """Map each variant spelling of a label to its canonical spelling."""
    if (
        sheet.get_column_type(index) not in ("text", "unknown")
        or sheet.reading.labels == Labels.exact
    ):
        return {}
    counts: Counter[str] = Counter()
    for cell, count in sheet.run_query(
        f"SELECT {sheet.build_text_sql(index)}, count(*) FROM data GROUP BY 1"
    ):
        if not _is_missing(sheet, text := normalize_text(cell), ("",)):
            counts[text] += count
    known_texts = (
        []
        if known is None
        else [normalize_text(label) for label in known if isinstance(label, str)]
    )
    return spelling.map_to_canonical_spellings(counts, known_texts)


def contains_dates(sheet: Sheet, index: int) -> bool:
    """Return whether the column has a temporal type, or its first cells are mostly dates."""
    if sheet.get_column_type(index) in ("time", "duration"):
        return True
    first_rows = sheet.run_query(
        f"SELECT {sheet.build_text_sql(index)} FROM data WHERE {sheet.build_text_sql(index)} <> '' "
        "LIMIT 1000"
    )
    texts = [
        text
        for (cell,) in first_rows
        if not _is_missing(sheet, text := normalize_text(cell), NUMBER_MISSING_TOKENS)
    ]
    # Seasons such as 2010-11 look like months only up to 2011-12.
    if any(re.fullmatch(r"\d{4}[-/]\d\d", t) and not dates.is_date_text(t) for t in texts):
        return False
    return 2 * sum(map(dates.is_date_text, texts)) > len(texts)


def _match_known_labels(
    sheet: Sheet, index: int, texts: list[str], codes: Array, known: Array, strict: bool
) -> Array:
    result: list[Any] = spelling.match_labels(texts, known)
    unmatched_indices = [k for k, label in enumerate(result) if label is None]
    unseen_label = spelling.make_unseen_label(known)
    if unmatched_indices and (
        strict or unseen_label is None or len(unmatched_indices) == len(result)
    ):
        raise ValueError(
            f"{sheet.describe_cell(int((codes == unmatched_indices[0]).argmax()), index)}, but the "
            f"model's labels are of another type, such as {format_value(known[0])}."
        )
    result = [unseen_label if label is None else label for label in result]
    values = spelling.make_object_array(result)
    if known.dtype.kind == "i":
        return values.astype(np.int64) if max(abs(int(x)) for x in result) < 2**63 else values
    return values.astype("datetime64[us]") if known.dtype.kind == "M" else values


def _reject_mixed_column(sheet: Sheet, index: int, invalid_mask: Array, parsed: Array) -> None:
    """Raise ValueError if half of the cells are numbers or quantities such as `12 kg`."""
    if parsed.sum() < invalid_mask.sum():
        (cells,) = sheet.fetch_columns(sheet.build_text_sql(index))
        sample = cells[invalid_mask][:1000]
        share = np.mean([is_formatted_number(cell.strip(PADDING)) for cell in sample])
        if parsed.sum() + share * invalid_mask.sum() < (1 - share) * invalid_mask.sum():
            return
    raise _build_number_error(sheet, int(invalid_mask.argmax()), index, may_be_text=True)


def _build_number_error(sheet: Sheet, row: int, index: int, *, may_be_text: bool) -> ValueError:
    if re.fullmatch(r"[-+]?\d[\d.,'\s]*", sheet.read_cell(row, index)):
        hint = "Say what the marks mean with --decimal and --thousands"
    else:
        hint = "Correct it, or give --missing WORD if it marks a missing value"
    if row < 3 and sheet.get_column_type(index) == "unknown" and sheet.reading.header_rows is None:
        hint += ". If its row belongs to the header, give --header-rows N"
    if may_be_text:
        hint += ". If the column holds categories, give --text COL"
    return ValueError(f"{sheet.describe_cell(row, index)}, which is not a plain number. {hint}.")
