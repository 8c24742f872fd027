"""Telling a column of identifiers from one of quantities, so that `impute` never invents one."""

import re
from collections.abc import Iterable

import numpy as np
import scipy  # loads its subpackages on first use

from steadyrank.cli.files.columns import Column, exceeds_float_precision
from steadyrank.cli.files.sheet import Sheet
from steadyrank.core.types import Array

_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key|code|nr|zip(code)?|postcode|phone|sku|ean|isbn)|id[\W_].*"
    r"|(user|item|movie|product|customer|patient|order|row)id"
    r"|(account|customer|invoice|order|patient|phone|serial)[\W_]?(no\.?|number))"
    r"|.*[a-z](ID|Id)"
)
# With fewer values, a quantity could show any of the patterns below by chance.
_ENOUGH = 10


def has_identifier_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def find_identifier_reason(sheet: Sheet, column: Column, table: Iterable[Column]) -> str | None:
    """Return why `column` of `table` is an identifier, or None if it is a quantity."""
    rows = np.flatnonzero(~column.missing_mask)
    values = column.values[rows]
    if not len(values):
        return None
    if len(values) >= _ENOUGH:
        steps = np.diff(values) / np.diff(rows)
        if steps[0] >= 1 and (steps == steps[0]).all():
            return "counts up in even steps"
    if (values != values.round()).any() or values.min() < 0:
        return None
    if has_identifier_name(sheet.names[column.index]):
        return "has whole numbers and the name of one"
    if exceeds_float_precision(sheet, column):
        return "has more digits than a measurement"
    if len(values) < _ENOUGH or len(np.unique(values)) < len(values):
        return None
    # Quantities that were this crowded would repeat: the probability that none does is about e^-10.
    if np.ptp(values) < len(values) ** 2 / 20 and len(values) > 2 * _ENOUGH:
        return "has serial numbers, each once"
    others = (other.values[rows] for other in table if other is not column)
    if 1e5 <= np.median(values) < 2**64 and not any(_is_correlated(values, x) for x in others):
        return "has long numbers, each once, that follow no other column"
    return None


def _is_correlated(values: Array, other: Array) -> bool:
    """Return whether the rank correlation is more than three standard errors from zero."""
    both = np.isfinite(other)
    count = int(both.sum())
    if count < 3 or not np.ptp(other[both]):
        return False
    correlation = np.corrcoef(
        scipy.stats.rankdata(values[both]), scipy.stats.rankdata(other[both])
    )[0, 1]
    return bool(correlation**2 * (count - 2) > 9 * (1 - correlation**2))
