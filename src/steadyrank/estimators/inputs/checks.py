"""Checks of responses, weights and settings, with messages that name the cause."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import column_or_1d

from steadyrank.core.types import Array
from steadyrank.estimators.inputs.containers import refuse_lazy
from steadyrank.estimators.inputs.table import as_floats, refuse_non_finite, refuse_reordered
from steadyrank.estimators.warn import warn_user

_MAX_LISTED = 40


def check_rows(values: Any, rows: int, name: str) -> None:
    """Refuse `values` unless they have one entry for each row of X."""
    if values is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    count = get_shape(values)[:1]
    if count != (rows,):
        raise ValueError(f"X has {rows} rows, but {name} has {count[0] if count else 'none'}.")


def get_shape(values: Any) -> tuple[int, ...]:
    if hasattr(values, "shape"):
        return values.shape
    # Before version 23, Arrow cannot turn every kind of column into an array.
    return (len(values),) if hasattr(values, "null_count") else np.asarray(values).shape


def as_vector(y: Any) -> Array:
    """y as an array with one axis, with scikit-learn's warning if it is a column."""
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        warn_user(
            "A column-vector y was passed when a 1d array was expected. Pass `y.ravel()`.",
            DataConversionWarning,
        )
    return column_or_1d(y)


def check_alignment(X: Any, y: Any, sample_weight: Any = None) -> None:
    """Refuse a y or weights whose index is X's in another order."""
    for name, values in (("X", X), ("y", y), ("sample_weight", sample_weight)):
        refuse_lazy(values, name)
    columns = X.values() if isinstance(X, dict) else [X]
    indexed = next((column for column in columns if hasattr(column, "iloc")), None)
    refuse_reordered({"X": indexed, "y": y, "sample_weight": sample_weight})


def check_response(y: Any, rows: int) -> Array:
    """Return a finite vector of float64, which may be the caller's own."""
    check_rows(y, rows, "y")
    name = f"y (column {y.name!r})" if getattr(y, "name", None) else "y"
    values = as_vector(as_floats(y, name))
    refuse_non_finite(values, name)
    return values


def check_weights(sample_weight: Any, rows: int) -> Array | None:
    """Finite, non-negative weights that are not all zero, or None."""
    if sample_weight is None:
        return None
    weights = check_weight_values(sample_weight, rows)
    if not weights.any():
        raise ValueError("sample_weight must hold at least one weight that is not zero.")
    return weights


def check_weight_values(sample_weight: Any, rows: int) -> Array:
    """Finite, non-negative weights for some of the rows."""
    weights = as_floats(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise ValueError(f"X has {rows} rows, but sample_weight has the shape {weights.shape}.")
    refuse_non_finite(weights, "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at position {weights.argmin()}.")
    return weights


def check_auto_or_number(
    value: Any, name: str, *, zero: bool = True, infinite: bool = False
) -> float | None:
    """None for "auto", else a positive number; `zero` and `infinite` allow those too."""
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < np.inf or (zero and number == 0) or (infinite and number == np.inf):
            return number
    least = "of at least 0" if zero else "above 0"
    raise ValueError(f'{name} must be "auto" or a number {least}, not {value!r}.')


def check_auto_or_rank(value: Any, largest: int) -> int | None:
    """None for "auto", else a whole number from 0 to `largest`."""
    if isinstance(value, str) and value == "auto":
        return None
    if (
        isinstance(value, int | np.integer)
        and not isinstance(value, bool)
        and 0 <= value <= largest
    ):
        return int(value)
    raise ValueError(f'rank must be "auto" or a whole number from 0 to {largest}, not {value!r}.')


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_stopping(tol: Any, max_iter: Any) -> None:
    """Refuse a tolerance or an iteration limit that is not positive."""
    if not isinstance(tol, numbers.Real) or not float(tol) > 0:
        raise ValueError(f"tol must be a number above 0, not {tol!r}.")
    if not isinstance(max_iter, int | np.integer) or max_iter < 1:
        raise ValueError(f"max_iter must be a whole number of at least 1, not {max_iter!r}.")


def check_flag(value: Any, name: str) -> bool:
    """Refuse a switch such as "no", which would count as true."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_level(level: Any) -> None:
    """Refuse a level of confidence that is no probability."""
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level!r}.")


def build_unknown_error(kind: str, given: Any, known: list[Any]) -> ValueError:
    """Return the error for a term or a level that is not among those `known`."""
    listed = ", ".join(map(repr, known[:_MAX_LISTED]))
    rest = f" and {len(known) - _MAX_LISTED:,} more" if len(known) > _MAX_LISTED else ""
    return ValueError(f"The {kind} {given!r} is unknown. The known ones are {listed}{rest}.")
