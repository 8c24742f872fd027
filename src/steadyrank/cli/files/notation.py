"""The notation of numbers and missing values in a file."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steadyrank.cli.files.sql import quote_literal
from steadyrank.cli.options import Reading

# Missing-value tokens, in any letter case. Those for classes exclude ordinary words.
CLASS_MISSING_TOKENS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n")
NUMBER_MISSING_TOKENS = (
    *CLASS_MISSING_TOKENS,
    *("n.a.", "#na", "none", "nil", "missing", "nat", "-", "--", "–", "—", "?", "."),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
)
PADDING = " \t\u00a0\u202f\0"

# These two patterns mean the same to Python and to DuckDB.
CURRENCY = "(?:[A-Z]{0,2}[$¢£¤¥₠-₿฿￥￡＄]|CHF|EUR|GBP|USD|kr|zł|Kč)"
# One mark with three digits after it, which could be a decimal mark or separate thousands.
AMBIGUOUS_SEPARATOR = r"[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*"
DOTTED_MONTH = r"(0?[1-9]|1[0-2])\.(19|20)\d\d|(19|20)\d\d\.(0[1-9]|1[0-2])"

_TYPOGRAPHIC, _PLAIN = "−–０１２３４５６７８９．，％’\u00a0\u202f\u2009", "--0123456789.,%'   "
# A fast prefilter that keeps words, codes and dates from the slow pattern.
_NUMBER_PREFILTER = (
    rf"(?:{CURRENCY}|[^\pL\pN/:])*(?:\pN[^\pL/:-]*(?:[eE].?\d+)?(?:{CURRENCY}|[^\pL\pN])*)?"
)
_UNIT = re.compile(f"{CURRENCY}|[%％]")
_NON_NUMERIC = re.compile(rf"{_UNIT.pattern}|[eE][-+]?\d+$|[-+−()'’\s]")
_DECIMAL_PATTERNS = {
    mark: re.compile(rf"\d*[{mark}]\d+|[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
_ESCAPED_FORMULA = re.compile(r"'\s*[-+=@]")
_FORMATTED_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s?[-−]?(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)?(\s?[%$€£¥]|\s[^\W\d]{1,4})?[-)]?"
)


def normalize_text(cell: str | None) -> str:
    """Strip padding from a label or a name, and normalize it to NFC.

    This also removes the apostrophe that escapes a spreadsheet formula.
    """
    text = unicodedata.normalize("NFC", (cell or "").strip(PADDING)).replace("\u00a0", " ")
    return text[1:].lstrip() if _ESCAPED_FORMULA.match(text) else text


def is_formatted_number(text: str) -> bool:
    """Return whether `text` is a formatted quantity, such as `1,200`, `(3.5)`, `$4` or `12 kg`."""
    return bool(_FORMATTED_NUMBER.fullmatch(text))


def extract_unit(cell: str) -> str:
    """Return the currency or percent sign in `cell`, or ''."""
    match = _UNIT.search(cell)
    return unicodedata.normalize("NFKC", match[0]) if match else ""


def infer_decimal_mark(cell: str) -> str | None:
    """Return the decimal mark if `cell` determines it, as `0.5`, `1,200.5` and `1,200,000` do."""
    digits = _NON_NUMERIC.sub("", cell)
    if re.fullmatch(AMBIGUOUS_SEPARATOR, digits) or re.fullmatch(DOTTED_MONTH, digits):
        return None
    return next(
        (mark for mark, pattern in _DECIMAL_PATTERNS.items() if pattern.fullmatch(digits)), None
    )


@dataclass(frozen=True)
class Notation:
    """The decimal mark, the `thousands` separators, and the `missing` tokens of `--missing`.

    `decimal_source` is what determined the decimal mark: "option", "cells" or "default".
    """

    decimal: str
    thousands: str
    missing: tuple[str, ...]
    decimal_source: str

    @classmethod
    def infer_notation(
        cls, reading: Reading, sample: Iterable[str] = (), delimiter: str | None = None
    ) -> Notation:
        """Build a notation from the options, or else from the unambiguous cells of `sample`."""
        decimal, thousands, decimal_source = reading.decimal, reading.thousands, "option"
        if decimal is None and thousands in (".", ","):
            decimal = "," if thousands == "." else "."
        if decimal is None:
            marks = set(
                filter(None, map(infer_decimal_mark, set(sample) - set(reading.missing or ())))
            )
            decimal, decimal_source = (
                (marks.pop(), "cells") if len(marks) == 1 else (".", "default")
            )
        if decimal not in (".", ","):
            raise ValueError(f"--decimal must be . or , and not {decimal!r}.")
        if thousands not in (None, ".", ",", " ", "'") or thousands == decimal:
            raise ValueError(
                "--thousands must be . or , or ' or a space, and not the decimal mark."
            )
        if thousands is None:
            # Where commas separate the cells, the convention is to write decimal points.
            is_certain = decimal_source != "default" or delimiter == ","
            thousands = "' " + (".,".replace(decimal, "") if is_certain else "")
        return cls(decimal, thousands, tuple(reading.missing or ()), decimal_source)

    def build_number_sql(self, cell: str, plain: str | None = None) -> str:
        """Return SQL that parses `cell`: NaN for a missing value, and NULL for a non-number.

        `plain` is SQL for the result of `build_plain_sql(cell)`, if the query already has it.
        """
        trimmed = f"trim({cell}, {quote_literal(PADDING)})"
        # The writer escapes -R$4 with an apostrophe.
        normalized = (
            f"translate(replace({trimmed}, '''-', '-'), "
            f"{quote_literal(_TYPOGRAPHIC)}, {quote_literal(_PLAIN)})"
        )
        fallback = (
            f"CASE WHEN {cell} IS NULL OR lower({trimmed}) IN "
            f"{_build_tuple_sql(NUMBER_MISSING_TOKENS)} THEN 'NaN'::DOUBLE "
            f"WHEN lower({trimmed}) = 'true' THEN 1 WHEN lower({trimmed}) = 'false' THEN 0 "
            f"WHEN regexp_full_match({cell}, {quote_literal(_NUMBER_PREFILTER)}) "
            f"THEN coalesce({self.build_plain_sql(normalized)}, "
            f"{self._build_formatted_sql(normalized)}) END"
        )
        number = f"coalesce({plain or self.build_plain_sql(cell)}, {fallback})"
        if not self.missing:
            return number
        number = self.mask_sentinels(number)
        return (
            f"CASE WHEN {trimmed} IN {_build_tuple_sql(self.missing)} "
            f"THEN 'NaN'::DOUBLE ELSE {number} END"
        )

    @cached_property
    def sentinels(self) -> set[float]:
        """The values of those `missing` tokens that are numbers, also rounded to 32 bits."""
        values = set()
        for token in self.missing:
            if re.fullmatch(AMBIGUOUS_SEPARATOR, token) and self.decimal not in token:
                token = re.sub("[.,]", "", token)
            if (value := _parse_plain_number(token)) is not None:
                with np.errstate(over="ignore"):
                    single = float(np.float32(value))
                # Rounding must not turn 999999999 into the ordinary value 1e9.
                is_rounded_integer = value.is_integer() and abs(value) < 2**53
                values |= {value} if is_rounded_integer or math.isinf(single) else {value, single}
        return values

    def mask_sentinels(self, number: str) -> str:
        """Return SQL for the DOUBLE `number`, with NaN in place of each of the `sentinels`."""
        if not self.sentinels:
            return number
        values = ", ".join(f"'{x!r}'::DOUBLE" for x in sorted(self.sentinels))
        return f"CASE WHEN {number} IN ({values}) THEN 'NaN'::DOUBLE ELSE {number} END"

    def is_declared_missing(self, text: str) -> bool:
        """Return whether `text` is a `missing` token, or another spelling of its value."""
        return text in self.missing or (
            bool(self.sentinels) and _parse_plain_number(text) in self.sentinels
        )

    def build_plain_sql(self, text: str) -> str:
        """Return SQL that parses an unformatted number, and gives NULL for any other `text`."""
        # DuckDB would read the code 1_2 as twelve.
        is_invalid = f"contains({text}, '_')"
        if self.decimal == ",":
            is_invalid, text = (
                f"{is_invalid} OR contains({text}, '.')",
                f"replace({text}, ',', '.')",
            )
        return f"CASE WHEN NOT ({is_invalid}) THEN try_cast({text} AS DOUBLE) END"

    def _build_formatted_sql(self, text: str) -> str:
        """Return SQL that parses a formatted number: `1,200.5`, `12%`, `($3.50)` or `3.5-`."""
        # Groups of two before the last are Indian: 12,34,567.
        groups = (rf"[1-9]\d{{0,2}}(?:[{m}]\d{{3}})+" for m in self.thousands)
        indian = [r"[1-9]\d?(?:,\d\d)+,\d{3}"] if "," in self.thousands else []
        integer_part = "|".join([*groups, *indian, r"\d+"])
        magnitude = rf"(?:(?:{integer_part})(?:[{self.decimal}]\d*)?|[{self.decimal}]\d+)"
        unit = f"(?:{CURRENCY}|%)"
        signed = rf"(?:[-+]? ?{magnitude}|\( *{magnitude} *\)|{magnitude} ?-)"
        amount = f"(?:{unit} *{magnitude}|{magnitude} *{unit})"
        number = (
            rf"(?:{unit} *)?{signed}|{signed} *{unit}|[-+] ?{amount}|\( *{amount} *\)|{amount} ?-"
        )
        digits = f"regexp_replace({text}, '[^0-9{self.decimal}]', '', 'g')"
        # The accounting format shows zero as a dash beside the currency sign.
        zero = f"{CURRENCY} *-|- *{CURRENCY}"
        return (
            f"CASE WHEN regexp_full_match({text}, {quote_literal(number)}) "
            f"THEN try_cast(replace({digits}, ',', '.') AS DOUBLE) "
            f"* CASE WHEN regexp_matches({text}, '[-(]') THEN -1 ELSE 1 END "
            f"WHEN regexp_full_match({text}, {quote_literal(zero)}) THEN 0 END"
        )


def _parse_plain_number(text: str) -> float | None:
    """Return None for anything but a number, including a code with leading zeros such as 007."""
    pattern = r"[-+]?((0|[1-9]\d*)([.,]\d*)?(e[-+]?\d+)?|inf(inity)?)"
    return float(text.replace(",", ".")) if re.fullmatch(pattern, text, re.IGNORECASE) else None


def _build_tuple_sql(tokens: Iterable[str]) -> str:
    return f"({', '.join(map(quote_literal, tokens))})"
