"""Which columns of a table can be filled, and their cells as the solver takes them."""

import re
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.categories import Categories
from steadyrank.estimators.design.features import MAX_CATEGORIES, Features
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.columns import drop_missing, mark_missing
from steadyrank.estimators.inputs.table import Table
from steadyrank.solvers.imputation.settings import Cells, as_cells

OWNER = "LowRankImputer"
EMPTY, DATES, VARIED = "has no values", "holds dates or times", "holds identifiers or free text"
GROUP, NESTED = "holds the groups", "holds lists or records"
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?")
# In a short table, this many levels may each have a single row, if any level repeats.
_FEW_LEVELS = 20
# A rarer level is never filled in, and so is not saved.
_MIN_LEVEL_ROWS = 3
# In a shorter table, one or two values are a large share of a column, and are used as they are.
_MIN_ROUNDED_TABLE_ROWS = 20
# Text that most rows lack is free text if its values have so many words on average.
_SENTENCE_WORDS = 2.5


def summarize_columns(table: Table, group: int | None = None) -> tuple[Features, list[str], Array]:
    """The columns to fill.

    For every column, why it is not filled if so, and its number of missing values.
    """
    reasons, missing_counts = [""] * table.shape[1], np.zeros(table.shape[1], np.int64)
    plain = [j for j, kind in enumerate(table.kinds) if kind == "numbers" and j != group]
    numbers, categories = table.read_numbers(plain, allow_missing=True), {}
    missing = np.isnan(numbers)
    missing_counts[plain] = missing.sum(axis=0)
    for k in np.flatnonzero((missing | (numbers == 0) | (numbers == 1)).all(axis=0)).tolist():
        if _is_boolean(table.get_column(plain[k]), missing[:, k]):
            counts = np.bincount(numbers[~missing[:, k], k].astype(np.int64), minlength=2)
            categories[plain[k]] = Categories(np.array([False, True]), counts)
    for j in (j for j, kind in enumerate(table.kinds) if kind != "numbers" or j == group):
        column, name = table.get_column(j), table.describe_column(j)
        missing = mark_missing(column)
        missing_counts[j] = missing.sum()
        if j == group:
            reasons[j] = GROUP
        elif table.kinds[j] == "dates":
            reasons[j] = DATES
        elif table.kinds[j] == "nested":
            reasons[j] = NESTED
        elif not missing.all():
            found = Categories.join_parts(
                [Categories.count_levels(drop_missing(column, missing), name)], name
            )
            reasons[j] = find_exclusion_reason(found.levels, found.counts, len(table))
            kept = found.counts >= _MIN_LEVEL_ROWS
            categories |= (
                {} if reasons[j] else {j: Categories(found.levels[kept], found.counts[kept])}
            )
    reasons = [
        EMPTY if n == len(table) else why for why, n in zip(reasons, missing_counts, strict=True)
    ]
    # An empty column of numbers stays in the model, whose results have NaN for it.
    positions = sorted({*plain, *categories})
    features = Features(table.shape[1], table.names, positions, dict(sorted(categories.items())))
    return features, reasons, missing_counts


def find_exclusion_reason(levels: Array, counts: Array, row_count: int) -> str:
    """Why text with these levels and `counts` must not be filled. Empty if it may be."""
    total = int(counts.sum())
    if len(levels) > min(MAX_CATEGORIES, max(_FEW_LEVELS, total // 2)) or len(levels) == total > 2:
        return VARIED
    if (
        2 * total < row_count
        and counts @ [len(str(x).split()) for x in levels] >= _SENTENCE_WORDS * total
    ):
        return VARIED
    if counts.max() < _MIN_LEVEL_ROWS:
        return f"has no value in {_MIN_LEVEL_ROWS} rows or more"
    return DATES if all(isinstance(x, str) and _DATE.fullmatch(x) for x in levels) else ""


def round_sparse_columns(cells: Cells, bounds: Array) -> Cells:
    """Return `cells` with one significant digit in each column that has only one or two numbers.

    The statistics of such a column, which a model file holds, would otherwise be its cells.
    Rounding keeps a number within the column's `bounds`, a row of lows and one of highs.
    """
    counts = np.count_nonzero(~np.isnan(cells.numbers), axis=0)
    is_sparse = (counts < _MIN_LEVEL_ROWS) & (len(cells.numbers) >= _MIN_ROUNDED_TABLE_ROWS)
    if not is_sparse.any():
        return cells
    numbers = cells.numbers.copy()
    for row, j in np.argwhere(is_sparse & ~np.isnan(numbers)):
        value, (low, high) = numbers[row, j], bounds[:, j]
        if not (value < low or value > high):
            numbers[row, j] = np.fmin(np.fmax(float(f"{value:.0e}"), low), high)
    return cells._replace(numbers=numbers)


def list_numeric_columns(features: Features) -> list[int]:
    """Return the positions of `Cells.numbers` in the table."""
    return [j for j in features.positions if j not in features.categories]


def read_cells(features: Features, table: Table, rare: Array) -> tuple[Cells, Array]:
    """The cells, and which of their codes are missing values. The other codes of -1 are new levels.

    `rare` counts the training cells of each column whose levels were too rare to keep.
    """
    indices = features.locate_columns(table, range(features.width), OWNER)
    numbers = table.read_numbers(
        [indices[j] for j in list_numeric_columns(features)], allow_missing=True
    )
    codes = np.full((len(table), len(features.categories)), -1, np.int32)
    missing_codes = np.zeros(codes.shape, bool)
    for c, (j, known) in enumerate(features.categories.items()):
        column, name = table.get_column(indices[j]), table.describe_column(indices[j])
        if known.levels.dtype == bool and table.kinds[indices[j]] == "numbers":
            column = table.read_numbers([indices[j]], allow_missing=True)[:, 0]
            missing_codes[:, c] = np.isnan(column)
            codes[:, c] = np.select([column == 0, column == 1], [0, 1], -1)
        else:
            missing_codes[:, c] = missing = mark_missing(column)
            if not missing.all():
                codes[~missing, c] = known.find_codes(drop_missing(column, missing), name)
        new = int(np.count_nonzero(codes[~missing_codes[:, c], c] < 0))
        labels.warn_unseen(new * (new > rare[j]), name, "only the other cells of such a row")
    return Cells(numbers, codes), missing_codes


def to_doubles(cells: Cells, rows: Array | slice) -> Cells:
    """Return rows as float64 for the solver. The whole table stays in its own type."""
    return as_cells(*cells.take_rows(rows))


def _is_boolean(column: Any, missing: Array) -> bool:
    first = int(missing.argmin())
    value = column.iloc[first] if hasattr(column, "iloc") else column[first]
    return isinstance(value, bool | np.bool_) and not missing[first]
