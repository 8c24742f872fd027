"""Labels of tasks, rows, columns and categories: kept as written, and turned into codes."""

import datetime
import numbers
from typing import Any

import narwhals as nw
import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.inputs.columns import as_times, is_missing, unmask_array
from steadyrank.estimators.warn import warn_user


class UnseenLabelWarning(UserWarning):
    """Some labels were not in the training data."""


def encode_labels(values: Any, name: str, *, fractions: bool = False) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and each value's position among them.

    `name` says in messages where the values come from. Fractional numbers are refused unless
    `fractions` is set, since they are what a scaler makes of a label column.
    """
    try:
        distinct, codes = _factorize_values(values, name)
    except TypeError as error:
        raise ValueError(f"The labels in {name} must be hashable scalars: {error}") from None
    distinct = _to_canonical(distinct, name, fractions)
    order = np.argsort(distinct, kind="stable")
    if np.array_equal(order, np.arange(len(order))):
        return distinct, codes
    return distinct[order], np.argsort(order).astype(np.int32)[codes]


def find_label_codes(known: Array, values: Any, name: str, *, fractions: bool = False) -> Array:
    """Return each value's position in the sorted labels `known`, or -1."""
    distinct, codes = encode_labels(values, name, fractions=fractions)
    return find_label_indices(known, distinct, name)[codes] if len(distinct) else codes


def find_label_indices(known: Array, distinct: Array, name: str) -> Array:
    """`find_label_codes` for labels that `encode_labels` gave."""
    known, distinct = make_comparable(known, distinct, name)
    found = np.minimum(np.searchsorted(known, distinct), len(known) - 1)
    return np.where(known[found] == distinct, found, -1).astype(np.int32)


def unify_labels(
    parts: list[Array], name: str, *, fractions: bool = False
) -> tuple[Array, list[Array]]:
    """Return the sorted labels of all the parts, and where each part's labels are among them."""
    for part in parts[1:]:
        make_comparable(parts[0], part, name)
    if len({part.dtype.kind for part in parts}) > 1:
        parts = [part.astype(object) for part in parts]
    distinct, codes = encode_labels(np.concatenate(parts), name, fractions=fractions)
    return distinct, np.split(codes, np.cumsum([len(part) for part in parts[:-1]]))


def make_comparable(known: Array, new: Array, name: str) -> tuple[Array, Array]:
    """Return both sets of labels in one type, or an error if they are different kinds of thing."""
    if _describe_kind(known[0]) != _describe_kind(new[0]):
        raise ValueError(
            f"The labels in {name} were {_describe_kind(known[0])} in training, such as "
            f"{known[:1].tolist()[0]!r}, but are {_describe_kind(new[0])} here, such as "
            f"{new[:1].tolist()[0]!r}. Convert them to one type."
        )
    if known.dtype.kind != new.dtype.kind:
        return known.astype(object), new.astype(object)
    return known, new


def warn_unseen(count: int, name: str, fallback: str = "the population's prediction") -> None:
    """One warning for all the `count` rows whose label in `name` is new."""
    if count:
        rows = "1 row has" if count == 1 else f"{count} rows have"
        message = f"{rows} a label in {name} that was not seen in training; using {fallback}."
        warn_user(message, UnseenLabelWarning)


def _factorize_values(values: Any, name: str) -> tuple[Array, Array]:
    """The distinct values in any order, and codes. Only whole numbers and dates are sorted."""
    if getattr(getattr(values, "dtype", None), "kind", "") == "O" and hasattr(values, "factorize"):
        codes, distinct = values.factorize()  # pandas knows its own text and missing values best
        _refuse_missing(codes < 0, name)
        return np.asarray(distinct, dtype=object), codes.astype(np.int32)
    if isinstance(values, nw.Series):  # and so do polars and Arrow
        _refuse_missing(values.is_null().to_numpy(), name)
        texts = values.unique().to_list()
        codes = values.replace_strict(texts, list(range(len(texts))), return_dtype=nw.Int32)
        return _to_object_array(texts), codes.to_numpy()
    if getattr(getattr(values, "dtype", None), "tz", None):
        values = as_times(values)
    values = (
        _to_object_array(values)
        if isinstance(values, list | tuple)
        else np.asarray(unmask_array(values))
    )
    if values.dtype.kind in "OUST":
        items = values.tolist()
        index = {item: code for code, item in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(index.__getitem__, items), np.int32, len(items))
        _refuse_missing(np.array([is_missing(item) for item in index], bool)[codes], name)
        return _to_object_array(list(index)), codes
    if values.dtype.kind in "fMm":
        _refuse_missing(~np.isfinite(values), name)
    if values.dtype.kind in "iuf" and len(values):
        low, high = values.min(), values.max()
        # Labels that fill their range need no sort.
        if int(high) - int(low) < 4 * len(values) and abs(int(high)) < 2**31 > abs(int(low)):
            offsets = values.astype(np.int32)
            if values.dtype.kind != "f" or np.array_equal(offsets, values):
                offsets -= int(low)
                present = np.zeros(int(high) - int(low) + 1, bool)
                present[offsets] = True
                codes = (np.cumsum(present, dtype=np.int32) - 1)[offsets]
                return np.flatnonzero(present) + int(low), codes
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values).astype(np.int32)


def _to_object_array(items: Any) -> Array:
    return np.fromiter(items, object, len(items))


def _refuse_missing(missing: Array, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"The label in {name} is missing (NaN, inf or None) in {missing.sum()} rows, "
            f"first at position {missing.argmax()}."
        )


def _describe_kind(label: Any) -> str:
    if isinstance(label, str):
        return "text"
    if isinstance(label, bool | np.bool_):
        return "true or false"
    if isinstance(label, datetime.date | np.datetime64):
        return "dates"
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return "durations"
    return "numbers" if isinstance(label, numbers.Real) else f"of type {type(label).__name__}"


def _to_canonical(distinct: Array, name: str, fractions: bool) -> Array:
    """Return one array type for each kind of label, whichever library it came from."""
    if distinct.dtype == object and len(distinct):
        kinds = sorted({_describe_kind(x) for x in {type(x): x for x in distinct}.values()})
        if len(kinds) > 1:
            raise ValueError(f"The labels in {name} mix {' and '.join(kinds)}. Use one type.")
        if kinds in (["dates"], ["durations"]):
            return as_times(distinct)
        if kinds == ["true or false"]:
            return distinct.astype(bool)
        if kinds != ["numbers"]:
            return distinct
        if all(x == int(x) for x in distinct):
            whole = _to_object_array([int(x) for x in distinct])
            return whole.astype(np.int64) if max(map(abs, whole)) < 2**63 else whole
        distinct = distinct.astype(float)
    if distinct.dtype.kind == "f":
        fractional = distinct != np.round(distinct)
        if not fractional.any():
            return _to_canonical(distinct.astype(object), name, fractions)
        if not fractions:
            raise ValueError(
                f"The labels in {name} are fractional, such as {distinct[fractional][0]:.6g}. "
                "If a scaler changed them, keep this column out of it; if they are meant, "
                "convert them to text."
            )
    if distinct.dtype.kind in "iu":
        return distinct.astype(np.int64 if distinct.max(initial=0) < 2**63 else object)
    return distinct
