"""Results in the user's own kind of table, with its names, index and types."""

from collections.abc import Mapping
from decimal import Decimal
from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.imputation.columns import OWNER, list_numeric_columns
from steadyrank.estimators.imputation.native_columns import (
    convert_column,
    convert_to_objects,
    replace_cells,
)
from steadyrank.estimators.inputs.columns import has_large_values
from steadyrank.estimators.inputs.containers import is_record_batch
from steadyrank.estimators.inputs.table import Table
from steadyrank.solvers.imputation.settings import Cells


def get_library(X: Any) -> str | None:
    """Return the module of a data frame, "dict" for a mapping of columns, and None for an array."""
    if is_record_batch(X):
        return "pyarrow"
    if nw.dependencies.is_into_dataframe(X):
        return str(nw.get_native_namespace(nw.from_native(X)).__name__)
    return "dict" if isinstance(X, Mapping) and not hasattr(X, "tocsr") else None


def is_numeric_table(features: Features) -> bool:
    """Return whether a float array can hold the table, with true and false as 1 and 0."""
    text = any(column.levels.dtype != bool for column in features.categories.values())
    return len(features.positions) == features.width and not text


def assemble_matrix(features: Features, numbers: Array, codes: Array | float) -> Array:
    """Return the columns in training order, with NaN in those that pass through."""
    if numbers.shape[1] == features.width:
        return numbers.take(np.argsort(features.positions), axis=1)
    matrix = np.full((len(numbers), features.width), np.nan, numbers.dtype)
    matrix[:, list_numeric_columns(features)], matrix[:, list(features.categories)] = numbers, codes
    return matrix


def label_matrix(matrix: Array, features: Features, X: Any, table: Table) -> Any:
    """Return a matrix with a value for each cell of X, as the same kind of table."""
    names, library = features.names or table.names, get_library(X)
    if library is None or names is None:
        return matrix
    if library == "pandas":
        return import_module("pandas").DataFrame(matrix, _get_index(X), names, copy=False)
    return _build_frame(dict(zip(names, matrix.T, strict=True)), library, X)


def complete_table(
    features: Features, cells: Cells, X: Any, table: Table, library: str | None
) -> Any:
    """X with these numbers, and these levels wherever a code is not -1.

    It is a table of `library`, or else an array. Columns that pass through keep their type.
    """
    indices = features.locate_columns(table, range(features.width), OWNER)
    if library is None and is_numeric_table(features):
        truths = table.read_numbers([indices[j] for j in features.categories], allow_missing=True)
        return assemble_matrix(
            features, cells.numbers, np.where(cells.codes < 0, truths, cells.codes)
        )
    names = features.names or table.names or [f"x{j}" for j in range(features.width)]
    numbers = dict(zip(list_numeric_columns(features), cells.numbers.T, strict=True))
    exact = {
        j: column
        for j, values in numbers.items()
        if (column := _keep_exact_type(table, indices[j], values, library)) is not None
    }
    if len(numbers) == features.width and not exact and library == get_library(X) != "dict":
        return label_matrix(assemble_matrix(features, cells.numbers, np.nan), features, X, table)
    columns, codes = numbers | exact, dict(zip(features.categories, cells.codes.T, strict=True))
    for j in (j for j in range(features.width) if j not in columns):
        columns[j] = table.get_native_column(indices[j])
        if j in codes and (rows := codes[j] >= 0).any():
            levels = features.categories[j].levels
            columns[j] = replace_cells(columns[j], rows, levels[codes[j][rows]])
    if library is not None:
        return _build_frame({name: columns[j] for j, name in enumerate(names)}, library, X)
    matrix = np.column_stack([convert_to_objects(columns[j]) for j in range(features.width)])
    return matrix.astype(float) if set(table.kinds) == {"numbers"} else matrix


def _keep_exact_type(table: Table, position: int, values: Array, library: str | None) -> Any:
    """Return `values` in the type of a column of integers or decimals, or None to use floats.

    The type is kept if no cell changes, or if floats would round the unchanged cells. New values
    are then rounded, and clipped to the column's range so that the type can hold them.
    """
    if (storage := table.get_storage(position)) == "float":
        return None
    given, column = (
        table.read_numbers([position], allow_missing=True)[:, 0],
        table.get_native_column(position),
    )
    changed = (values != given) & ~np.isnan(values)
    if not has_large_values(given):
        is_frame = library is not None and table.names is not None
        return column if is_frame and storage == "exact" and not changed.any() else None
    known = convert_to_objects(column)[~np.isnan(given)]
    low, high, convert = known.min(), known.max(), Decimal if isinstance(known[0], Decimal) else int
    new = [min(max(convert(round(x)), low), high) for x in values[changed].tolist()]
    return replace_cells(column, changed, np.array(new, object)) if new else column


def _get_index(X: Any) -> Any:
    return nw.to_native(X, pass_through=True).index if get_library(X) == "pandas" else None


def _build_frame(columns: dict[Any, Any], library: str, X: Any) -> Any:
    if library == "dict":
        return columns
    columns = {name: convert_column(column, library) for name, column in columns.items()}
    if library == "pandas":
        bare = {name: getattr(column, "array", column) for name, column in columns.items()}
        return import_module("pandas").DataFrame(bare, _get_index(X))
    columns = {str(name): column for name, column in columns.items()}
    frame = nw.from_dict(columns, backend=import_module(library)).to_native()
    is_batch = library == "pyarrow" and is_record_batch(X)
    return frame.combine_chunks().to_batches()[0] if is_batch else frame
