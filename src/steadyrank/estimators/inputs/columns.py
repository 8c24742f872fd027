"""One column from NumPy, pandas, polars or Arrow: what it holds, with its missing values kept as
missing values.
"""

import datetime
import uuid
from importlib import import_module
from typing import Any, Literal

import narwhals as nw
import numpy as np

from steadyrank.core.types import Array

Kind = Literal["numbers", "text", "dates", "nested"]
# From this magnitude on, a float64 cannot tell neighbouring integers apart.
EXACT_INTEGER_LIMIT = 2**53
_TIMES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
_LEVELS = str, bytes, uuid.UUID
_NESTED = list, tuple, dict, np.ndarray


def unmask_array(values: Any) -> Any:
    """Return a masked array as a plain one, with NaN, NaT or None in the masked cells.

    A `StringDType` array becomes one of objects, in which its missing values can be recognised.
    """
    if isinstance(values, np.ndarray) and values.dtype.kind == "T":
        values = values.astype(object)
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not values.mask.any():
        return np.asarray(values)
    kind = values.dtype.kind
    plain = np.array(values, None if kind in "fMm" else float if kind in "iub" else object)
    plain[values.mask] = None
    return plain


def as_column(values: Any) -> Any:
    """Return a pandas series, a narwhals series or a NumPy array, whichever loses nothing."""
    pd, pa = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if isinstance(values, nw.Series):
        values = values.to_native()
    if pd and isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        if not isinstance(values.dtype, pd.ArrowDtype):
            return values if isinstance(values, pd.Series) else pd.Series(values)
        values = pa.array(values)  # pandas lacks operations on views and on extension types
    if is_arrow_column(values):
        values = _to_plain_arrow(
            pa, pa.chunked_array([values]) if isinstance(values, pa.Array) else values
        )
    if nw.dependencies.is_into_series(values):
        return nw.from_native(values, series_only=True)
    if isinstance(values, list | tuple):
        return convert_sequence(values)
    return np.asarray(unmask_array(values))


def is_arrow_column(values: Any) -> bool:
    pa = nw.dependencies.get_pyarrow()
    return pa is not None and isinstance(values, pa.Array | pa.ChunkedArray)


def convert_sequence(values: list[Any] | tuple[Any, ...]) -> Array:
    """Return an array, of objects where NumPy would turn numbers into text or round integers."""
    array = np.asarray(values)
    if array.dtype.kind == "f" and has_large_values(array):
        objects = np.array(values, object)
        return array if all(isinstance(x, float) for x in objects.flat) else objects
    return np.array(values, object) if array.dtype.kind == "U" else array


def has_large_values(floats: Array) -> bool:
    """Return whether one of `floats` may be a rounded integer."""
    return bool((np.abs(floats, dtype=float) >= EXACT_INTEGER_LIMIT).any())


def has_numpy_type(dtype: Any) -> bool:
    """Return whether a narwhals type is numeric, and NumPy has an equivalent."""
    return dtype.is_numeric() and not isinstance(dtype, nw.Int128 | nw.UInt128 | nw.Decimal)


def needs_objects(dtype: Any) -> bool:
    """Return whether a narwhals type's values leave their library intact only as Python objects."""
    return isinstance(dtype, nw.Int128 | nw.UInt128 | nw.Object | nw.Unknown)


def cast_string_views(frame: Any) -> Any:
    """`frame` with its Arrow string views as strings, which have more kernels."""
    if nw.dependencies.is_pandas_dataframe(frame):
        pd = nw.dependencies.get_pandas()
        for j, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, pd.ArrowDtype) and "_view" in str(dtype):
                frame, plain = frame.copy(deep=False), as_column(frame.iloc[:, j]).to_native()
                frame.isetitem(j, pd.arrays.ArrowExtensionArray(plain))
    if not nw.dependencies.is_pyarrow_table(frame):
        return frame
    pa = nw.dependencies.get_pyarrow()
    return pa.table([_to_plain_arrow(pa, column) for column in frame.columns], frame.column_names)


def decode_column(column: Any) -> Any:
    """Return the input for `labels.encode_labels`: a pandas or narwhals series, or an array."""
    if not isinstance(column, nw.Series):
        return column
    if isinstance(column.dtype, nw.Categorical | nw.Enum):
        native = column.to_native()
        if column.implementation.is_pyarrow():
            column = nw.from_native(native.cast(native.type.value_type), series_only=True)
        else:
            column = column.cast(nw.String)
    if column.dtype == nw.String:
        return column
    if isinstance(column.dtype, nw.Int128 | nw.UInt128) and not has_large_values(
        floats := column.cast(nw.Float64).to_numpy()
    ):
        return floats if column.null_count() else floats.astype(np.int64)
    if not (needs_objects(column.dtype) or column.dtype.is_nested()):
        array = column.to_numpy()  # integers with nulls become floats
        if not (column.dtype.is_integer() and array.dtype.kind == "f" and has_large_values(array)):
            return array
    return np.fromiter(column.to_list(), object, len(column))


def get_declared_levels(column: Any) -> list[Any] | None:
    """Return the categories of a pandas column, a polars Enum or an ordered Arrow dictionary.

    Other dictionaries list their values as the rows happen to come.
    """
    native = column.to_native() if isinstance(column, nw.Series) else column
    if getattr(getattr(native, "type", None), "ordered", False):
        return native.combine_chunks().dictionary.to_pylist()
    if isinstance(column, nw.Series) and column.implementation.is_polars():
        return list(column.dtype.categories) if isinstance(column.dtype, nw.Enum) else None
    categories = getattr(getattr(native, "dtype", None), "categories", None)
    return None if categories is None else list(categories)


def get_type_kind(dtype: Any) -> Kind | None:
    """Return the kind of a narwhals type, or None if it depends on the values."""
    if isinstance(dtype, nw.String | nw.Binary | nw.Categorical | nw.Enum):
        return "text"
    if isinstance(dtype, nw.Object | nw.Unknown):
        return None
    return "dates" if dtype.is_temporal() else "nested" if dtype.is_nested() else "numbers"


def get_column_kind(column: Any) -> Kind:
    """Return the kind of a column from `as_column`."""
    if not isinstance(column, np.ndarray) and column.dtype != object:
        series = nw.from_native(column, series_only=True)
        if kind := get_type_kind(series.dtype):
            return kind
    array = np.asarray(decode_column(column))
    if array.dtype != object:
        return (
            "text"
            if array.dtype.kind in "UST"
            else "dates"
            if array.dtype.kind in "Mm"
            else "numbers"
        )
    types = set(map(type, array))
    if any(issubclass(each, _LEVELS) or each.__name__ == "Interval" for each in types):
        return "text"
    if any(issubclass(each, _NESTED) for each in types):
        return "nested"
    timed = (issubclass(each, _TIMES) or each.__name__ == "Period" for each in types)
    return "dates" if any(timed) else "numbers"


def as_times(values: Any) -> Array:
    """Moments as datetime64 in UTC, and durations as timedelta64. Anything else stays objects."""
    if getattr(values.dtype, "tz", None):
        values = values.dt.tz_convert(None)
    array = np.asarray(values)
    if array.dtype != object:
        return array
    items = [None if is_missing(item) else _to_plain_time(item) for item in array]
    types = set(map(type, items)) - {type(None)}
    if types not in ({np.datetime64}, {np.timedelta64}):
        return np.fromiter(items, object, len(items))
    return np.array(items, types.pop())


def is_missing(item: Any) -> bool:
    """Return whether this is None, NaN, NaT, pandas' NA or an infinity."""
    return (
        item is None
        or type(item).__name__ == "NAType"
        or (not isinstance(item, np.ndarray) and bool(item != item))
        or (isinstance(item, float | np.floating) and bool(np.isinf(item)))
    )


def _to_plain_time(item: Any) -> Any:
    item = getattr(item, "start_time", item)  # of a pandas Period
    if getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0):
        return item.asm8
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date):
        return np.datetime64(item, "us")
    return np.timedelta64(item, "us") if isinstance(item, datetime.timedelta) else item


def _to_plain_arrow(pa: Any, column: Any) -> Any:
    if pa.types.is_run_end_encoded(column.type):
        column = import_module("pyarrow.compute").run_end_decode(column)
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    if column.type in plain:
        return column.cast(plain[column.type])
    if pa.types.is_dictionary(column.type) and column.type.value_type in plain:
        return column.cast(pa.dictionary(column.type.index_type, plain[column.type.value_type]))
    return column


def mark_missing(column: Any) -> Array:
    """Return the mask of missing values in a non-numeric column of a `Table`."""
    if isinstance(column, nw.Series):
        return column.is_null().to_numpy()
    if hasattr(column, "isna"):
        return column.isna().to_numpy()
    if column.dtype == object:
        return np.fromiter(map(is_missing, column), bool, len(column))
    if column.dtype.kind in "Mm":
        return np.isnat(as_times(column))
    return column != column


def drop_missing(column: Any, missing: Array) -> Any:
    """Return the column without its missing values."""
    if not missing.any():
        return column
    return column.drop_nulls() if isinstance(column, nw.Series) else column[~missing]
