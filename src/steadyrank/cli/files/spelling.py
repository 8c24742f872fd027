"""Converting label text to the type of a model's labels."""

import datetime
import decimal
import re
import unicodedata
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from steadyrank.cli.files.notation import normalize_text
from steadyrank.core.types import Array

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")


def make_object_array(items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def infer_labels(texts: list[str], kind: str) -> Array:
    """Return labels for a new model. Text becomes integers only if the conversion is lossless."""
    if kind == "time":
        return np.array([_parse_datetime(text) for text in texts], "datetime64[us]")
    if kind == "boolean":
        return np.array([_parse_boolean(text) for text in texts])
    if kind == "number":
        texts = [text.removesuffix(".0") for text in texts]
    if kind != "text" and all(map(_PLAIN_INTEGER.fullmatch, texts)):
        integers = make_object_array([int(text) for text in texts])
        return integers.astype(np.int64) if max(map(abs, integers), default=0) < 2**63 else integers
    return make_object_array(texts)


def match_labels(texts: list[str], known: Array) -> list[Any]:
    """Convert each text to the type of the `known` labels, or to None if that fails."""
    # The model may have been fitted in Python, on labels that the reader would have normalized.
    labels_by_text = {normalize_text(str(label)): label for label in known}
    labels_by_text |= {label: label for label in known if isinstance(label, str)}
    typed = {_normalize_typed_text(x): x for x in known if isinstance(x, str)}
    typed.pop(None, None)
    convert = _select_converter(known[0])

    def match_label(text: str) -> Any:
        if text in labels_by_text:
            return labels_by_text[text]
        if (normalized := _normalize_typed_text(text)) in typed:
            return typed[normalized]
        try:
            return convert(text) if convert else None
        except ArithmeticError, KeyError, ValueError:
            return None

    return [match_label(text) for text in texts]


def make_unseen_label(known: Array) -> Any:
    """Return a label of the same type that is not in `known`, or None if there is none."""
    if isinstance(known[-1], int | np.integer):
        return int(known.max()) + 1
    return known.max() + np.timedelta64(1, "D") if known.dtype.kind == "M" else None


def fold_label(text: str) -> str:
    """Normalize a label's letter case and character width, and strip trailing periods."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return text.casefold().rstrip(".") or text


def map_to_canonical_spellings(
    counts: Mapping[str, int], known: Collection[str] = ()
) -> dict[str, str]:
    """Map texts that are equal after `fold_label` to the `known` or else the most frequent one."""
    ranked = [*known, *sorted(counts, key=lambda text: (-counts[text], text))]
    canonical_texts = {fold_label(text): text for text in reversed(ranked)}
    exact = set(known)
    return {
        text: canonical_text
        for text in counts
        if text not in exact and (canonical_text := canonical_texts[fold_label(text)]) != text
    }


def _normalize_typed_text(text: str) -> str | None:
    """Return a date or a timestamp in one spelling, whichever file format it was read from."""
    match = re.fullmatch(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d:\d\d)(\+00(?::00)?)?)?", text)
    return match and f"{match[1]} {match[2] or '00:00:00'}{'Z' if match[3] else ''}"


def _select_converter(example: Any) -> Callable[[str], Any] | None:
    converters: list[tuple[Any, Callable[[str], Any]]] = [
        (str, str),
        (bool | np.bool_, _parse_boolean),
        (int | np.integer, _parse_integer),
        (float, float),
        (np.datetime64, _parse_datetime),
        (decimal.Decimal, decimal.Decimal),
        (uuid.UUID, uuid.UUID),
        (datetime.time, datetime.time.fromisoformat),
        (bytes, str.encode),
    ]
    return next((convert for kind, convert in converters if isinstance(example, kind)), None)


def _parse_boolean(text: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[text.lower()]


def _parse_integer(text: str) -> int:
    """Parse 7, or 7.0 from a column with missing values. Raise ValueError for 007."""
    text = re.sub(r"\.0+$", "", text)
    if not _PLAIN_INTEGER.fullmatch(text):
        raise ValueError(text)
    return int(text)


def _parse_datetime(text: str) -> np.datetime64:
    timestamp = datetime.datetime.fromisoformat(text)
    if timestamp.tzinfo:
        timestamp = timestamp.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(timestamp, "us")
