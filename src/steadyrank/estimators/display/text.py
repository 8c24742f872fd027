"""Showing numbers and users' labels to people."""

import unicodedata
from typing import Any

import numpy as np

# These would move the cursor, recolour a terminal or reverse the text that follows.
_INVISIBLE = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_MARKS = {*map(chr, range(0x202A, 0x202F)), *map(chr, range(0x2066, 0x206A))}


def escape_control(text: str) -> str:
    """`text` with its control characters spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _INVISIBLE or c in _DIRECTION_MARKS else c
        for c in text
    )


def format_label(label: Any) -> str:
    """Return a label as text. A date has no time of day unless it needs one. A tuple is `a:b`."""
    if isinstance(label, tuple):
        return ":".join(map(format_label, label))
    return str(np.datetime_as_string(label, "auto") if isinstance(label, np.datetime64) else label)


def format_value(value: Any, width: int | None = None) -> str:
    """A number to four digits, or a label as printable text of at most `width` characters."""
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    text = escape_control(format_label(value))
    return text if width is None or len(text) <= width else text[: width - 3] + "..."


def format_p_value(p_value: float) -> str:
    """Return three decimals, or "< 0.001": smaller values are not accurate."""
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return text such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
