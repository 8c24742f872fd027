"""The rows that a model flagged, for the summary and for `--suspects`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steadyrank.cli.files.notation import normalize_text
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.writer import Batch, write_arrays, write_sheet
from steadyrank.cli.jobs.run import Run
from steadyrank.cli.jobs.samples import Samples, take_rows
from steadyrank.core.types import Array
from steadyrank.estimators.display.jobs.facts import list_outlier_cells
from steadyrank.estimators.display.summary import Listing
from steadyrank.estimators.display.text import format_value

LISTED = 1000

type CellNotes = dict[int, list[tuple[str, str]]]


def list_flagged_rows(
    model: Any,
    samples: Samples,
    sheet: Sheet | None,
    run: Run,
    labels: Sequence[Any] = (),
    units: str = "rows",
) -> Listing:
    """The worst of the flagged rows, with their `labels`. All go to `--suspects`, if given."""
    destination = run.get_table_path("--suspects")
    flagged = np.flatnonzero(model.outliers_)
    X, observed = take_rows(samples.X, flagged), samples.y[flagged]
    predicted = model.predict(X) if len(flagged) else observed
    rows = samples.get_sheet_rows(flagged)
    columns = {"data_row": rows + 1, "observed": observed, "predicted": predicted}
    if destination and sheet:
        batch = _build_suspects_table(model, samples, sheet)
        write_sheet(sheet, destination, [batch], numeric=samples.numeric, only_rows=True)
    elif destination:
        write_arrays(columns, destination)
    if hasattr(model, "classes_"):
        worst = np.arange(len(flagged))[:LISTED]
    else:
        worst = np.argsort(-np.abs(observed - predicted), kind="stable")[:LISTED]
    roles = ("task",) if len(labels) == 1 else ("row", "column")
    named = {role: X[name] for role, name in zip(roles, labels, strict=False)}
    columns = {"data_row": rows + 1} | read_row_names(sheet, run, rows) | named | columns
    words = f"The flagged {units} are too far from the model to be noise, so it discounts them."
    if not hasattr(model, "classes_") and 0 < len(flagged) < len(samples.y):
        shift = describe_mean_shift(samples.y, model.outliers_, samples.weights)
        words += f" They move the mean {shift}."
    return Listing(
        "outliers",
        f"Flagged {units}",
        f"{words} Data rows count from 1, below the header.",
        {name: values[worst] for name, values in columns.items()},
        len(flagged),
    )


def list_flagged_cells(
    model: Any, samples: Samples, sheet: Sheet | None, run: Run
) -> Listing | None:
    """Return the feature cells that the model replaced, if there are any."""
    listing = list_outlier_cells(model)
    if listing is None:
        return None
    chosen, positions = model._repairs.cells[:LISTED].T
    rows, keys = samples.get_sheet_rows(chosen), list(samples.X)
    observed = np.array(
        [samples.X[keys[j]][i] for i, j in zip(chosen, positions, strict=True)], object
    )
    cells = {
        "feature": listing.columns["feature"][:LISTED],
        "observed": observed,
        "expected": listing.columns["expected"][:LISTED],
    }
    columns = {"data_row": rows + 1} | read_row_names(sheet, run, rows) | cells
    return replace(listing, columns=columns, total=listing.size)


def _build_suspects_table(model: Any, samples: Samples, sheet: Sheet) -> Batch:
    """The flagged rows. If any feature cell is flagged, also its row, and columns that name it."""
    notes = collect_cell_notes(model)
    chosen = np.union1d(np.flatnonzero(model.outliers_), np.array(list(notes), int))
    predicted = model.predict(take_rows(samples.X, chosen)) if len(chosen) else samples.y[chosen]
    rows = samples.get_sheet_rows(chosen)
    columns = {"data_row": rows + 1, "prediction": predicted} | format_cell_notes(notes, chosen)
    return Batch(sheet.row_count, rows, columns)


def collect_cell_notes(model: Any) -> CellNotes:
    """Return the name and the expected value of each flagged feature cell, by its row."""
    notes: CellNotes = {}
    if listing := list_outlier_cells(model):
        for row, name, expected in listing.list_rows():
            notes.setdefault(row, []).append((name, format_value(expected)))
    return notes


def format_cell_notes(notes: CellNotes, row_indices: Array) -> dict[str, Array]:
    """Return the columns that describe these rows' flagged cells, or none without `notes`."""
    return {
        name: np.array(["; ".join(x[k] for x in notes.get(i, ())) for i in row_indices], object)
        for k, name in enumerate(["suspect_feature", "expected"] if notes else [])
    }


def read_row_names(sheet: Sheet | None, run: Run, rows: Array) -> dict[str, Array]:
    """Return the column `id`, with what `--id` calls these rows. Without that option, nothing."""
    if sheet is None or run.results.id is None:
        return {}
    (cells,) = sheet.fetch_columns(
        f"coalesce({sheet.build_text_sql(sheet.find_column(run.results.id))}, '')"
    )
    return {"id": np.array([normalize_text(cell) for cell in cells[rows]], object)}


def describe_mean_shift(values: Array, flagged: Array, weights: Array | None = None) -> str:
    """Describe the mean without and with the `flagged` values: `from 10 to 12 (+20.0%)`."""
    inlier_mean = np.average(
        values[~flagged], weights=None if weights is None else weights[~flagged]
    )
    whole = np.average(values, weights=weights)
    share = (
        f" ({whole / inlier_mean - 1:+.1%})" if inlier_mean > 0 <= values[~flagged].min() else ""
    )
    return f"from {format_value(inlier_mean)} to {format_value(whole)}{share}"
