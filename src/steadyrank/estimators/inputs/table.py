"""One view of the user's X, whether an array, a data frame or a dict of columns."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import narwhals as nw
import numpy as np
from sklearn.utils import check_array

from steadyrank.core.types import Array
from steadyrank.estimators.inputs.columns import (
    Kind,
    as_column,
    cast_string_views,
    convert_sequence,
    decode_column,
    get_column_kind,
    get_declared_levels,
    get_type_kind,
    has_numpy_type,
    is_arrow_column,
    unmask_array,
)
from steadyrank.estimators.inputs.containers import convert_container


class Table:
    """Columns by position, with `names` if X has them. X is never copied whole or changed."""

    def __init__(self, X: Any) -> None:
        self._data: Any
        self.names: list[Any] | None = None
        X = convert_container(X)
        self._source = X
        if isinstance(X, Mapping) and not hasattr(X, "tocsr"):
            self._data, self.names = [as_column(column) for column in X.values()], list(X)
            lengths = {len(column) for column in self._data}
            if len(lengths) != 1:
                raise ValueError(f"The columns of X must have one length; found {sorted(lengths)}.")
            self.shape = (lengths.pop(), len(X))
            refuse_reordered({f"column {name!r}": column for name, column in X.items()})
        elif nw.dependencies.is_into_dataframe(X):
            repeated = [
                name for name, n in Counter(map(str, _list_column_names(X))).items() if n > 1
            ]
            if repeated:
                raise ValueError(f"X has more than one column named {repeated[0]!r}.")
            self._data = nw.from_native(cast_string_views(X), eager_only=True)
            self.names, self.shape = self._data.columns, self._data.shape
        else:
            if isinstance(X, list | tuple) and any(np.ndim(part) > 1 for part in X[:1]):
                raise ValueError(
                    "X is a list of matrices. Stack them into one long table, with a row for each "
                    "observation and a column that says which task it belongs to. Name that "
                    "column in `task`, and join the responses in the same order."
                )
            if isinstance(X, list | tuple):
                X = convert_sequence(X)
            self._data = check_array(
                unmask_array(X), dtype=None, ensure_all_finite=False, input_name="X"
            )
            self.shape = self._data.shape
        if not self.shape[0]:
            raise ValueError("X has no rows.")

    def __len__(self) -> int:
        return self.shape[0]

    def describe_column(self, position: int) -> str:
        """Return how messages refer to a column."""
        return f"column {position if self.names is None else self.names[position]!r}"

    def find_column(self, column: Any) -> int:
        """Return the position of a column that is given by name or by position."""
        if self.names is not None and column in self.names:
            return self.names.index(column)
        if isinstance(column, int | np.integer):
            if -self.shape[1] <= column < self.shape[1]:
                return int(column) % self.shape[1]
            raise ValueError(f"X has {self.shape[1]} columns, so there is no column {column}.")
        if self.names is None:
            raise ValueError(f"X has no column names, so give the position of {column!r}.")
        raise ValueError(describe_unknown_column(column, self.names))

    def take_rows(self, rows: Array | slice) -> Table:
        """Return a table of these rows."""
        if isinstance(self._data, list):
            parts = (c.iloc[rows] if hasattr(c, "iloc") else c[rows] for c in self._data)
            return Table(dict(zip(self.names or [], parts, strict=True)))
        part = self._data[rows]
        return Table(part if self.names is None else part.to_native())

    def get_column(self, position: int) -> Any:
        """Return a column in its own type, for `labels.encode_labels`."""
        if isinstance(self._data, list):
            return decode_column(self._data[position])
        if self.names is None:
            return self._data[:, position]
        if nw.dependencies.is_pandas_dataframe(native := self._data.to_native()):
            return decode_column(as_column(native[self.names[position]]))
        return decode_column(as_column(self._data.get_column(self.names[position])))

    def get_native_column(self, position: int) -> Any:
        """Return a column as its own library stores it, or as an array if it has no library."""
        if self.names is None:
            return self._data[:, position]
        column = self._source[self.names[position]]
        if not isinstance(self._data, list) or is_arrow_column(column):
            return column
        return nw.to_native(self._data[position], pass_through=True)

    def get_storage(self, position: int) -> Literal["float", "exact", "object"]:
        """Return how a column of numbers is stored. "exact" is an integer or a decimal type."""
        if self.names is not None and not isinstance(self._data, list):
            dtype = self._dtypes[position]
        elif isinstance(column := self.get_native_column(position), np.ndarray):
            kind = column.dtype.kind
            return "object" if kind == "O" else "exact" if kind in "iu" else "float"
        else:
            dtype = nw.from_native(as_column(column), series_only=True).dtype
        if dtype.is_integer() or dtype.is_decimal():
            return "exact"
        return "object" if isinstance(dtype, nw.Object | nw.Unknown) else "float"

    def get_level_order(self, position: int) -> list[Any] | None:
        """Return the levels of a categorical type in their declared order, if it has one."""
        if self.names is None:
            return None
        return get_declared_levels(as_column(self.get_native_column(position)))

    @cached_property
    def kinds(self) -> list[Kind]:
        """What each column holds. In an array without names, text must stand for numbers."""
        if isinstance(self._data, list):
            return [get_column_kind(column) for column in self._data]
        if self.names is not None:
            known = map(get_type_kind, self._dtypes)
            return [kind or get_column_kind(self.get_column(j)) for j, kind in enumerate(known)]
        if self._data.dtype.kind not in "OMm":
            return ["numbers"] * self.shape[1]
        return [
            "dates" if get_column_kind(column) == "dates" else "numbers" for column in self._data.T
        ]

    def read_numbers(self, positions: Sequence[int], *, allow_missing: bool = False) -> Array:
        """Return these columns as finite floats, with NaN if `allow_missing`. It may be a view."""
        positions = list(positions)
        if not positions:
            return np.empty((len(self), 0))
        values = self._read_numeric_block(positions)
        if values is None:
            values = np.column_stack(
                [as_floats(self.get_column(j), self.describe_column(j)) for j in positions]
            )
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if bad.any():
            j = int(bad.any(axis=0).argmax())
            refuse_non_finite(
                values[:, j], self.describe_column(positions[j]), allow_missing=allow_missing
            )
        return values

    @cached_property
    def _dtypes(self) -> list[Any]:
        """A frame's types. narwhals is asked once a type, and not about a column of objects,
        which it would judge by the first few.
        """
        native = self._data.to_native()
        if not hasattr(native, "dtypes"):
            return list(self._data.schema.values())
        dtypes = list(native.dtypes)
        examples = {dtype: j for j, dtype in enumerate(dtypes)}
        known = {
            dtype: self._data.get_column(self._data.columns[j]).dtype
            for dtype, j in examples.items()
        }
        return [nw.Object() if dtype is np.dtype(object) else known[dtype] for dtype in dtypes]

    def _read_numeric_block(self, positions: list[int]) -> Array | None:
        """The columns in one step, if all are plain numbers."""
        if isinstance(self._data, list):
            return None
        run = positions == list(range(positions[0], positions[-1] + 1))
        if self.names is not None and not all(has_numpy_type(self._dtypes[j]) for j in positions):
            return None
        block = self._data
        if not run or len(positions) < self.shape[1]:
            block = block[:, slice(positions[0], positions[-1] + 1) if run else positions]
        block = block if self.names is None else block.to_numpy()
        return block if block.dtype.kind in "fiub" else None


def describe_unknown_column(name: Any, names: Sequence[Any]) -> str:
    """Return the message for a column that is not there, with the closest name that is."""
    by_spelling = {str(known).casefold(): known for known in names}
    close = difflib.get_close_matches(str(name).casefold(), by_spelling, 1)
    if close:
        return f"There is no column {name!r}. Did you mean {by_spelling[close[0]]!r}?"
    shown = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    return f"There is no column {name!r}. The columns are {shown}."


def as_floats(values: Any, name: str) -> Array:
    """Return `values` as float64 with NaN for missing ones, or raise an error about `name`."""
    if nw.dependencies.is_polars_series(nw.to_native(values, pass_through=True)):
        values = decode_column(as_column(values))
    array = np.asarray(unmask_array(values))
    if array.dtype.kind in "Mm":
        raise ValueError(f"{name} must hold numbers, but holds dates or durations.")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if array.dtype == object and hasattr(values, "isna"):
        array = np.where(values.isna(), np.nan, array)
    try:
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from None


def refuse_non_finite(values: Array, name: str, *, allow_missing: bool = False) -> None:
    """Raise an error that names the first infinity, or the first NaN unless `allow_missing`."""
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        what = "NaN" if np.isnan(values[first]) else "infinity"
        raise ValueError(
            f"Found {what} in {name} at position {first[0]} ({bad.sum()} such values in all)."
        )


def refuse_reordered(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas objects with the same index in different orders. Rows are matched by position,
    and a user of pandas may well expect them to be matched by label.
    """
    indexed = {name: x.index for name, x in arguments.items() if hasattr(x, "iloc")}
    if not indexed:
        return
    first, index = next(iter(indexed.items()))
    for name, other in indexed.items():
        if len(other) == len(index) and not other.equals(index) and other.isin(index).all():
            raise ValueError(
                f"The index of {name} holds the labels of {first} in another order. To match rows "
                "by label, reorder one with `.loc[other.index]`; to match them by position, pass "
                "its `.to_numpy()`."
            )


def _list_column_names(frame: Any) -> list[Any]:
    names = getattr(frame, "column_names" if hasattr(frame, "num_rows") else "columns")
    return names.tolist() if hasattr(names, "tolist") else names
