"""The command `complete`, and `update` of its models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import steadyrank
from steadyrank.cli.files import columns
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.jobs import held_out
from steadyrank.cli.jobs.cluster import fit_spread
from steadyrank.cli.jobs.inputs import Layout
from steadyrank.cli.jobs.run import start_run
from steadyrank.cli.jobs.samples import Samples, find_role_indices, gather_samples
from steadyrank.cli.jobs.suspects import list_flagged_rows
from steadyrank.cli.options import Cluster, Reading, Results
from steadyrank.core.types import Array
from steadyrank.estimators.completion.growth import SIDES
from steadyrank.estimators.inputs import labels

# A row's or a column's average is shrunk to the overall one by a prior worth this many entries.
_DAMPING = 5
type FeatureFiles = tuple[Path | None, Path | None]


def fit_model(
    data: Path,
    row: str,
    column: str,
    value: str,
    weights: str | None,
    features: FeatureFiles,
    settings: dict[str, Any],
    results: Results,
    cluster: Cluster,
    reading: Reading,
) -> None:
    with (
        start_run(results, data, *filter(None, features)) as run,
        open_sheet(data, reading) as sheet,
    ):
        positions = find_role_indices(sheet, row=row, column=column, value=value, weights=weights)
        if results.id:
            sheet.find_column(results.id)  # an unknown name fails before the fit
        model = steadyrank.MatrixCompleter(**settings)
        spellings = {j: columns.find_group_spellings(sheet, j) for j in positions[:2]}
        extract = partial(_read_samples, value=positions[2], spellings=spellings, weights=weights)
        subject = f"{value} by {row} and {column} in {sheet.title}"
        if cluster.is_requested:
            if any(features):
                raise ValueError("--row-features and --column-features do not run on a cluster.")
            return fit_spread(model, sheet, extract, cluster, run, subject)
        samples = extract(sheet)
        X, y = samples.X, samples.y
        known = [labels.encode_labels(X[name], name)[0] for name in X]
        tables = _read_features(features, list(X), known, reading)
        model.fit(X, y, samples.weights, **tables)
        predictors: dict[str, held_out.Rival] = {
            "this model": lambda X, y, _, **given: clone(model).fit(X, y, **given, **tables),
            "row and column averages": _predict_averages,
            "the mean value": held_out.predict_mean_response,
        }
        split = partial(held_out.split_randomly, len(y))
        compare = partial(held_out.compare_predictors, weights=samples.weights)
        run.finish_command(
            model,
            subject,
            list_flagged_rows(model, samples, sheet, run, list(X), "entries"),
            comparison=compare(predictors, X, y, model.outliers_, split, "entries")
            if results.compares
            else None,
            X=X,
            y=y,
        )


def add_entries(
    source: Path,
    data: Path,
    value: str,
    weights: str | None,
    features: FeatureFiles,
    unused: Sequence[str],
    results: Results,
    reading: Reading,
) -> None:
    """Update the saved completer with the entries of `data`."""
    with (
        start_run(results, source, data, *filter(None, features)) as run,
        open_sheet(data, reading) as sheet,
    ):
        model = steadyrank.load(source)
        if results.id:
            sheet.find_column(results.id)  # an unknown name fails before the fit
        layout = Layout.from_model(model)
        (values,) = columns.read_numbers(
            sheet, find_role_indices(sheet, target=value, weights=weights)[:1]
        )
        sides = layout.read_columns(sheet, [*unused, value, *filter(None, [weights])])
        samples = gather_samples(sheet, sides, values, layout.keys, weights)
        names = [sheet.names[side.index] for side in sides]
        tables = _read_features(features, names, list(layout.labels.values()), reading)
        model.partial_fit(samples.X, samples.y, samples.weights, **tables)
        suspects = list_flagged_rows(model, samples, sheet, run, names, "entries")
        run.finish_command(
            model, f"New entries in {sheet.title}", suspects, X=samples.X, y=samples.y
        )


def _read_features(
    paths: FeatureFiles, names: list[str], known: list[Array], reading: Reading
) -> dict[str, Any]:
    """Return the keyword arguments of `fit_model`. Labels are read as the `known` ones were."""
    tables = {}
    for side, path, name, seen in zip(SIDES, paths, names, known, strict=True):
        if path is not None:
            # --text names columns of the entries' table.
            with open_sheet(path, replace(reading, text=None)) as sheet:
                position = sheet.find_column(name)
                spellings = columns.find_group_spellings(sheet, position, seen)
                keys = columns.read_labels(sheet, position, seen, spellings=spellings)
                inputs = [keys, *columns.read_features(sheet, sheet.list_other_columns([name]))]
                tables[f"{side}_features"] = gather_samples(
                    sheet, inputs, optional=range(1, len(inputs))
                ).X
    return tables


def _read_samples(
    sheet: Sheet, value: int, spellings: dict[int, dict[str, str]], weights: str | None
) -> Samples:
    (values,) = columns.read_numbers(sheet, [value])
    sides = [columns.read_labels(sheet, j, spellings=spellings[j]) for j in spellings]
    return gather_samples(sheet, sides, values, weights=weights)


def _predict_averages(
    X: dict[str, Array], y: Array, new: dict[str, Array], sample_weight: Array | None = None
) -> Array:
    """Return the overall mean, plus the row's mean offset, plus the column's."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight / sample_weight.mean()
    predicted = np.array(np.average(y, weights=weights))
    rest = y - predicted
    for name in X:
        known, codes = labels.encode_labels(X[name], name)
        offsets = np.bincount(codes, weights * rest) / (np.bincount(codes, weights) + _DAMPING)
        rest = rest - offsets[codes]
        predicted = (
            predicted + np.append(offsets, 0)[labels.find_label_codes(known, new[name], name)]
        )
    return predicted
