"""Detecting a row of totals at the end of a text table, by its label or by its values."""

import re
from collections.abc import Sequence

import numpy as np

from steadyrank.cli.files.notation import normalize_text
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import build_unnest_query, quote_literal
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array

_LABEL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt(summe|ergebnis)?|insgesamt|totale|totaal|totalt|somme"
    r"|total g[eé]n[eé]ral|total geral|suma|soma|summa|razem|celkem|toplam|yhteensä|összesen"
    r"|итого|всего|合計|合计|总计|總計|합계) ?:?",
    re.IGNORECASE,
)
# Displayed values are rounded, and their sum may be too.
_RELATIVE_TOLERANCE = 1e-3
# With fewer terms, a value can equal the sum of those above it by chance, as in 1, 2, 3.
_MIN_TERM_COUNT = 5
# A sum is at least this multiple of its largest term, unless its terms cancel.
_MIN_EXCESS = 1.5
# One column of sums beside four of averages is still a row of totals.
_MIN_SUM_SHARE = 0.2
_SAMPLE_ROW_COUNT = 20


def drop_totals_row(sheet: Sheet) -> None:
    """Delete the last row if its label and its values show totals. Raise if only one does."""
    for rowid, cells in sheet.run_query(
        "SELECT rowid, cells FROM data ORDER BY rowid DESC LIMIT 1"
    ):
        keywords = [j for j, cell in enumerate(cells) if _LABEL.fullmatch(normalize_text(cell))]
        label = _find_unique_cell(sheet, cells, keywords)
        if label is None:
            if not _has_significant_sums(sheet, rowid):
                return
            words = [j for j, cell in enumerate(cells) if re.search(r"[^\W\d]{2}", cell or "")]
            label = _find_unique_cell(sheet, cells, words)
        if label is None or not _is_mostly_sums(sheet, rowid, len(cells)):
            evidence = "has sums of the rows above it" if label is None else f"says {label!r}"
            raise ValueError(
                f"The last row of {sheet.title} {evidence}. Give --skip-footer 1 if it is a row "
                "of totals, or --skip-footer 0 if it is data."
            )
        sheet.run_query(f"DELETE FROM data WHERE rowid = {rowid}")
        print_message("note", f"Skipped the row of totals at the end of {sheet.title}.")


def _find_unique_cell(sheet: Sheet, cells: list[str], indices: list[int]) -> str | None:
    """Return the first of the `cells` at `indices` that occurs only once in its column."""
    for j in indices:
        query = (
            f"SELECT count(*) FROM data "
            f"WHERE {sheet.build_value_sql(j)} = {quote_literal(cells[j])}"
        )
        if sheet.run_query(query) == [(1,)]:
            return cells[j]
    return None


def _has_significant_sums(sheet: Sheet, rowid: int) -> bool:
    """Return whether enough numbers in the last row are sums that chance cannot explain."""
    # Such a sum exceeds the first values of its column, which spares most columns a full pass.
    first_rows = f"rowid = {rowid} OR rowid IN (SELECT rowid FROM data LIMIT {_SAMPLE_ROW_COUNT})"
    indices, totals, _, maxima, _ = _summarize_columns(
        sheet, rowid, range(len(sheet.names)), first_rows
    )
    candidates = indices[np.abs(totals) > _MIN_EXCESS * maxima].astype(int).tolist()
    min_count = max(1, _MIN_SUM_SHARE * len(indices))
    if len(candidates) < min_count:
        return False
    _, totals, sums, maxima, term_counts = _summarize_columns(sheet, rowid, candidates)
    is_significant = (np.abs(totals) > _MIN_EXCESS * maxima) & (term_counts >= _MIN_TERM_COUNT)
    is_sum = np.isclose(totals, sums, rtol=_RELATIVE_TOLERANCE)
    return bool((is_sum & is_significant).sum() >= min_count)


def _is_mostly_sums(sheet: Sheet, rowid: int, column_count: int) -> bool:
    """Return whether at least half of the numbers in the last row are sums of those above."""
    _, totals, sums, _, term_counts = _summarize_columns(sheet, rowid, range(column_count))
    is_sum = np.isclose(totals, sums, rtol=_RELATIVE_TOLERANCE)[term_counts > 1]
    return bool(len(is_sum) and is_sum.mean() >= 0.5)


def _summarize_columns(
    sheet: Sheet, rowid: int, indices: Sequence[int], row_filter: str = "true"
) -> Array:
    """Summarize the columns that have a nonzero number in row `rowid`.

    The result's five rows are the column's index, that number, and the sum, the largest magnitude
    and the count of the nonzero numbers above it.
    """
    cells = f"{build_unnest_query(indices)} WHERE {row_filter}"
    numbers = f"SELECT row, j, {sheet.notation.build_number_sql('cell')} AS x FROM ({cells})"
    above = f"FILTER (row < {rowid})"
    statistics = sheet.run_query(
        f"SELECT j, sum(x) FILTER (row = {rowid}) AS total, coalesce(sum(x) {above}, 0), "
        f"coalesce(max(abs(x)) {above}, 0), count(*) {above} FROM ({numbers}) "
        "WHERE isfinite(x) AND x <> 0 GROUP BY j HAVING total IS NOT NULL"
    )
    return np.array(statistics, float).reshape(-1, 5).T
