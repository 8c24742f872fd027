"""Columns of NumPy, pandas, polars and Arrow, edited and converted without loss of their type."""

from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.frames import convert_objects
from steadyrank.estimators.inputs.columns import (
    as_column,
    as_times,
    get_declared_levels,
    is_arrow_column,
    mark_missing,
    needs_objects,
)


def convert_to_objects(column: Any) -> Array:
    """Return a new array of Python objects, with None for each missing value."""
    column = as_column(column)
    if isinstance(column, nw.Series):
        return np.fromiter(column.to_list(), object, len(column))
    # `astype` would turn nanoseconds into integers.
    is_listed = not isinstance(column, np.ndarray) or column.dtype.kind in "Mm"
    values = np.fromiter(column, object, len(column)) if is_listed else column.astype(object)
    values[mark_missing(column)] = None
    return values


def replace_cells(column: Any, rows: Array, new_values: Array) -> Any:
    """Return `column` with `new_values` in the mask `rows`, in its own type if that can hold them.

    A column without any value may have a float or a null type, which does not describe its content.
    """
    values = convert_to_objects(column)
    if new_values.dtype.kind in "Mm":
        new_values = _match_time_levels(new_values, column, values)
    values[rows] = new_values.astype(object)
    if isinstance(column, np.ndarray):
        if new_values.dtype == bool:
            return values.astype(bool)
        return values.astype(column.dtype) if column.dtype.kind in "iuT" else values
    if is_arrow_column(column):
        return _build_arrow_column(values, column)
    if nw.dependencies.is_polars_series(column):
        return _build_polars_series(values, column)
    return _build_pandas_series(values, column)


def convert_column(column: Any, library: str) -> Any:
    """Return `column` in a form that a data frame of `library` takes, with every digit and zone."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind not in "OT":
            return column
    elif _get_library(column) == library:
        return column
    elif not _holds_objects(series := nw.from_native(as_column(column), series_only=True)):
        return _convert_arrow(series.to_arrow(), library)
    values = convert_to_objects(column)
    return values if library == "pandas" else convert_objects(values, library)


def _match_time_levels(times: Array, column: Any, values: Array) -> Array:
    """Return NumPy `times` as the equal levels of a categorical `column`, which keep their zone."""
    levels = get_declared_levels(as_column(column)) or list({*values} - {None})
    known = dict(zip(as_times(np.fromiter(levels, object)), levels, strict=True))
    return np.fromiter((known.get(time, time.item()) for time in times), object)


def _get_library(column: Any) -> str:
    return type(column).__module__.split(".")[0]


def _holds_objects(series: Any) -> bool:
    """narwhals infers the type of a pandas column of objects from its first values."""
    native = series.to_native()
    is_pandas = nw.dependencies.is_pandas_series(native)
    return needs_objects(series.dtype) or (is_pandas and native.dtype == object)


def _convert_arrow(array: Any, library: str) -> Any:
    if library != "pandas":
        return import_module("polars").Series(array) if library == "polars" else array
    pandas, pa = import_module("pandas"), import_module("pyarrow")
    if pa.types.is_integer(array.type) and array.null_count:  # NumPy would need floats
        return pandas.arrays.ArrowExtensionArray(array)
    return array.to_pandas(date_as_object=False)


def _build_arrow_column(values: Array, template: Any) -> Any:
    pa, dtype = import_module("pyarrow"), template.type
    if pa.types.is_dictionary(dtype):
        chunks = template.chunks if isinstance(template, pa.ChunkedArray) else [template]
        levels = [level for chunk in chunks for level in chunk.dictionary.to_pylist()]
        levels = [level for level in dict.fromkeys([*levels, *values]) if level is not None]
        codes = {level: code for code, level in enumerate(levels)}
        indices = pa.array([codes.get(value) for value in values], dtype.index_type)
        dictionary = pa.array(levels, dtype.value_type)
        return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=dtype.ordered)
    is_untyped = pa.types.is_null(dtype) or pa.types.is_floating(dtype)
    return pa.array(values.tolist(), None if is_untyped else dtype)


def _build_polars_series(values: Array, template: Any) -> Any:
    pl, dtype = import_module("polars"), template.dtype
    lacks_level = isinstance(dtype, pl.Enum) and not set(values) <= {*dtype.categories, None}
    is_untyped = dtype == pl.Null or dtype.is_float() or lacks_level
    return pl.Series(template.name, values.tolist(), None if is_untyped else dtype)


def _build_pandas_series(values: Array, template: Any) -> Any:
    pandas, dtype = import_module("pandas"), template.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        array = _build_arrow_column(values, import_module("pyarrow").array(template))
        return pandas.Series(pandas.arrays.ArrowExtensionArray(array), template.index)
    if isinstance(dtype, pandas.CategoricalDtype):
        new = [x for x in dict.fromkeys(values) if x is not None and x not in dtype.categories]
        dtype = template.cat.add_categories(new).dtype
    return pandas.Series(values, template.index, None if dtype.kind == "f" else dtype)
