"""A submatrix that is small enough to draw, as observed and as completed by a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.jobs.facts import get_flags
from steadyrank.estimators.imputation.columns import list_numeric_columns, read_cells, to_doubles
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.table import Table, as_floats

MAX_SIZE = 50


@dataclass(frozen=True)
class Submatrix:
    """Centred values in `unit`; `before` is NaN where a cell was not observed."""

    before: Array
    after: Array
    flagged: Array
    columns: Array
    row_caption: str
    column_caption: str
    unit: str


def extract_submatrix(model: Any, X: Any, y: Any) -> Submatrix:
    """Return a submatrix of the training data `X` and `y` of an imputer or a completer."""
    table, flagged = Table(X), get_flags(model)
    if flagged is None or len(flagged) != len(table):
        raise ValueError("X must be the data that the model was fitted on, to match `outliers_`.")
    if get_job(model) == "impute":
        return _extract_from_table(model, table, flagged)
    if y is None:
        raise ValueError("A completer needs `y`, the observed values, as well as `X`.")
    return _extract_from_entries(model, table, as_floats(y, "y"), flagged)


def _extract_from_table(model: Any, table: Table, flagged: Array) -> Submatrix:
    """Return the first rows with standardised columns. Outliers are imputed like missing values."""
    features, head = model.features_, table.take_rows(slice(MAX_SIZE))
    numeric_columns = list_numeric_columns(features)
    if not numeric_columns:
        raise ValueError("X has no numeric column to draw.")
    cells = to_doubles(read_cells(features, head, model._count_rare_cells())[0], slice(None))
    before, flagged = cells.numbers, flagged[:MAX_SIZE, numeric_columns]
    fitted = model.model_.reconstruct_cells(model.model_.mask_outliers(cells)).numbers
    after = np.where(flagged | np.isnan(before), fitted, before)
    center, deviations = after.mean(axis=0), after.std(axis=0)
    before, after = (
        (x - center) / np.where(deviations > 0, deviations, 1) for x in (before, after)
    )
    order = np.argsort(numeric_columns)[:MAX_SIZE]
    return Submatrix(
        before[:, order],
        after[:, order],
        flagged[:, order],
        model.get_feature_names_out()[numeric_columns][order],
        f"the first {len(before)} rows",
        "columns" if before.shape[1] <= MAX_SIZE else f"the first {MAX_SIZE} columns",
        "standard deviations from the column's mean",
    )


def _extract_from_entries(model: Any, table: Table, values: Array, flagged: Array) -> Submatrix:
    """Return the rows and columns with the most entries, sorted by the first singular vectors."""
    names = list(getattr(model, "feature_names_in_", [0, 1]))
    selected_labels, cell_indices = [], []
    for axis, name in enumerate(names):
        position = table.find_column(name) if table.names and name in table.names else axis
        distinct, codes = labels.encode_labels(
            table.get_column(position), table.describe_column(position)
        )
        most_frequent = np.argsort(-np.bincount(codes), kind="stable")[:MAX_SIZE]
        index_by_code = np.full(len(distinct), -1)
        index_by_code[most_frequent] = np.arange(len(most_frequent))
        selected_labels.append(distinct[most_frequent])
        cell_indices.append(index_by_code[codes])
    shape = (len(selected_labels[0]), len(selected_labels[1]))
    is_selected = (cell_indices[0] >= 0) & (cell_indices[1] >= 0)
    cells = (cell_indices[0][is_selected], cell_indices[1][is_selected])
    before, outlier_mask = np.full(shape, np.nan), np.zeros(shape, bool)
    before[cells], outlier_mask[cells] = values[is_selected], flagged[is_selected]
    grid = {
        names[0]: np.repeat(selected_labels[0], shape[1]),
        names[1]: np.tile(selected_labels[1], shape[0]),
    }
    after = model.predict(grid).reshape(shape)
    center = np.median(after)
    left, _, right = np.linalg.svd(after - center, full_matrices=False)
    rows, columns = np.argsort(left[:, 0]), np.argsort(right[0])
    order = np.ix_(rows, columns)
    return Submatrix(
        before[order] - center,
        after[order] - center,
        outlier_mask[order],
        selected_labels[1][columns],
        f"the {shape[0]} fullest rows",
        f"the {shape[1]} fullest columns",
        "difference from the median",
    )
