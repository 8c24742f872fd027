"""The command `impute`, and `predict` with its models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import steadyrank
from steadyrank.cli.files import columns
from steadyrank.cli.files.columns import Column
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.writer import Batch, Destination, write_arrays, write_sheet
from steadyrank.cli.jobs import fillable, held_out
from steadyrank.cli.jobs.draws import DRAW_NAMES
from steadyrank.cli.jobs.inputs import Layout
from steadyrank.cli.jobs.run import Run, start_run
from steadyrank.cli.jobs.samples import find_role_indices
from steadyrank.cli.jobs.suspects import LISTED, describe_mean_shift, read_row_names
from steadyrank.cli.options import Reading, Results
from steadyrank.core.types import Array
from steadyrank.estimators.display.jobs.imputation import list_unfilled_columns
from steadyrank.estimators.display.summary import Fact, Listing
from steadyrank.estimators.display.text import format_label, format_value
from steadyrank.estimators.imputation.columns import list_numeric_columns

Columns = dict[Any, Array]


def fit_model(
    data: Path,
    output: Path,
    keep: Sequence[str],
    fill: Sequence[str],
    draws: int | None,
    settings: dict[str, Any],
    results: Results,
    reading: Reading,
) -> None:
    with start_run(results, data, output=output) as run, open_sheet(data, reading) as sheet:
        roles = {
            x: sheet.names[sheet.find_column(settings[x])] for x in ("group", "time") if settings[x]
        }
        find_role_indices(sheet, **roles, fill=fill)
        destination = run.get_table_path("--output")
        assert destination
        destination.check_size(sheet.row_count * (draws or 1), len(sheet.names) + bool(draws))
        used, left = fillable.choose_columns(sheet, [*keep, *roles.values()], fill)
        X = {sheet.names[column.index]: fillable.read_cells(sheet, column) for column in used}
        columns_by_name = dict(zip(X, used, strict=True))
        for role, name in roles.items():
            column = _read_role(sheet, sheet.find_column(name), role == "time")
            X[name], columns_by_name[name] = columns.encode_missing_values(column).values, column
        settings = settings | roles
        model = steadyrank.LowRankImputer(**settings).fit(X)
        # Each draw is written before the next is made.
        tables = (model.sample(X, 1, k)[0] for k in range(draws)) if draws else [model.transform(X)]
        _write_tables(model, sheet, destination, columns_by_name, tables, draws)
        count = sum(int(column.missing_mask.sum()) for column in used)
        run.finish_command(
            model,
            sheet.title,
            list_unfilled_columns(left),
            _list_flagged_cells(model, X, sheet, run),
            comparison=_compare_fills(model, X) if results.compares else None,
            facts=[
                Fact("n_filled", "Missing values filled", count),
                *[Fact("n_draws", "Draws", draws)] * bool(draws),
            ],
            X=X,
        )


def apply_model(model: Any, sheet: Sheet, destination: Destination, drop: Sequence[str]) -> None:
    """Fill a sheet with a saved imputer."""
    X, used = read_inputs(model, sheet, drop)
    X |= {
        key: fillable.read_cells(sheet, column) for key, column in used.items() if column.is_numeric
    }
    filled = model.set_output(transform="default").transform(X)
    _write_tables(model, sheet, destination, used, [filled], None)


def read_inputs(model: Any, sheet: Sheet, drop: Sequence[str]) -> tuple[Columns, dict[Any, Column]]:
    """Return X for a saved imputer, and the columns that it uses."""
    layout, features = Layout.from_model(model), model.features_
    indices, numeric = layout.find_indices(sheet, drop), list_numeric_columns(features)
    found = dict(
        zip(numeric, columns.read_numbers(sheet, [indices[j] for j in numeric]), strict=True)
    )
    words = fillable.list_missing_words(sheet, list(found.values()))
    for j, known in features.categories.items():
        found[j] = fillable.read_category(sheet, indices[j], words, known.levels)
    for role, j in enumerate(model._roles[:2]):
        found |= {} if j is None else {j: _read_role(sheet, indices[j], role == 1)}
    used = {layout.keys[j]: column for j, column in found.items()}
    # The sheet's own cells are written back, so a column that passes through need not be read.
    X = dict.fromkeys(layout.keys, np.zeros(sheet.row_count))
    X |= {key: columns.encode_missing_values(column).values for key, column in used.items()}
    return X, used


def _read_role(sheet: Sheet, position: int, is_time: bool) -> Column:
    if is_time:
        return columns.read_times(sheet, position)
    return columns.read_labels(
        sheet, position, as_text=True, spellings=columns.find_group_spellings(sheet, position)
    )


def _write_tables(
    model: Any,
    sheet: Sheet,
    destination: Destination,
    used: dict[Any, Column],
    tables: Iterable[Any],
    draws: int | None,
) -> None:
    """Write the sheet for each table, changing only the cells that differ."""
    keys, numeric = Layout.from_model(model).keys, list_numeric_columns(model.features_)
    counter = DRAW_NAMES[DRAW_NAMES[0] in sheet.names]

    def build_batch(number: int, table: Any) -> Batch:
        table, new = _as_columns(table, keys), {}
        numbers = np.array([table[keys[j]] for j in numeric], float).reshape(-1, sheet.row_count).T
        nearest = model.model_.ranges.snap_values(numbers)
        for k, column in enumerate(used[keys[j]] for j in numeric):
            same = (numbers[:, k] == column.values) & ~column.missing_mask
            new[sheet.names[column.index]] = np.where(same, np.nan, nearest[:, k])
        for j, known in model.features_.categories.items():
            column, texts = used[keys[j]], np.full(sheet.row_count, "", object)
            levels = table[keys[j]][column.missing_mask].astype(known.levels.dtype)
            texts[column.missing_mask] = [format_label(level) for level in levels]
            new[sheet.names[column.index]] = texts
        return Batch(
            sheet.row_count,
            slice(None),
            new | ({counter: np.full(sheet.row_count, number)} if draws else {}),
        )

    write_sheet(
        sheet,
        destination,
        (build_batch(number, table) for number, table in enumerate(tables, 1)),
        numeric={used[keys[j]].index for j in numeric},
        fill={sheet.names[used[keys[j]].index] for j in model.features_.positions},
        copies=draws or 1,
    )


def _as_columns(table: Any, keys: Iterable[Any]) -> Columns:
    """The imputer gives an array for a table of numbers."""
    return dict(zip(keys, table.values() if isinstance(table, dict) else table.T, strict=True))


def _stack_numbers(model: Any, table: Columns) -> Array:
    """Return the columns of numbers side by side, with NaN in place of the others."""
    matrix = np.full((len(next(iter(table.values()))), len(table)), np.nan)
    listed = list(table.values())
    for j in list_numeric_columns(model.features_):
        matrix[:, j] = listed[j]
    return matrix


def _list_flagged_cells(model: Any, X: Columns, sheet: Sheet, run: Run) -> Listing:
    rows, indices = np.nonzero(model.outliers_)
    touched, within = np.unique(rows, return_inverse=True)
    observed = expected = scores = np.empty(0)
    if len(rows):
        some = {name: values[touched] for name, values in X.items()}
        observed, expected, scores = (
            _stack_numbers(model, _as_columns(table, X))[within, indices]
            for table in (some, model.reconstruct(some), model.cell_scores(some))
        )
    table = {
        "data_row": rows + 1,
        **read_row_names(sheet, run, rows),
        "column": np.array(list(X), object)[indices],
        "observed": observed,
        "predicted": expected,
        "score": scores,
    }
    worst = np.argsort(-np.abs(scores), kind="stable")
    if destination := run.get_table_path("--suspects"):
        write_arrays({name: values[worst] for name, values in table.items()}, destination)
    action = "were replaced" if model.repair else "stay as written unless you give --repair"
    words = f"The flagged cells disagree with the rest of their row, and {action}."
    if len(rows):
        shifts = np.bincount(indices, (observed - expected) / _get_spreads(model)[indices])
        name, values = list(X.items())[j := int(np.abs(shifts).argmax())]
        seen = ~np.isnan(values)
        if not model.outliers_[seen, j].all():
            shift = describe_mean_shift(values[seen], model.outliers_[seen, j])
            words += f" They weigh most in {format_value(name)!r}, whose mean they move {shift}."
    return Listing(
        "outliers",
        "Flagged cells",
        f"{words} Data rows count from 1, below the header.",
        {name: values[worst[:LISTED]] for name, values in table.items()},
        len(rows),
    )


def _get_spreads(model: Any) -> Array:
    return np.where(model.scales_ > 0, model.scales_, 1)


def _compare_fills(model: Any, X: Columns) -> held_out.Comparison | None:
    """Hide some observed numbers, and score them in units that let the columns count alike."""
    numbers, numeric = _stack_numbers(model, X), set(list_numeric_columns(model.features_))
    scaled, observed = (
        (numbers - model.centers_) / _get_spreads(model),
        np.flatnonzero(~np.isnan(numbers)),
    )

    def fill_hidden(known: Array, values: Array, new: Array) -> Array:
        masked = numbers.copy()
        masked.flat[new] = np.nan
        table = {name: masked[:, j] if j in numeric else X[name] for j, name in enumerate(X)}
        filled = _stack_numbers(model, _as_columns(clone(model).fit_transform(table), X))
        return ((filled - model.centers_) / _get_spreads(model)).flat[new]

    def fill_column_means(known: Array, values: Array, new: Array) -> Array:
        counts = np.maximum(np.bincount(known % len(X), minlength=len(X)), 1)
        return (np.bincount(known % len(X), values, len(X)) / counts)[new % len(X)]

    found = held_out.compare_predictors(
        {"this model": fill_hidden, "each column's mean": fill_column_means},
        observed,
        scaled.flat[observed],
        model.outliers_.flat[observed],
        lambda: held_out.split_randomly(len(observed)),
        "cells",
        totals=False,
    )
    if found is None:
        return None
    note = f"{found.listing.note} The unit is each column's spread."
    return replace(found, listing=replace(found.listing, note=note))
