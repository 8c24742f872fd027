"""The commands `lasso` and `trace`."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import steadyrank
from steadyrank.cli.files import columns
from steadyrank.cli.files.arrays import is_array_file, read_array
from steadyrank.cli.files.merged_spellings import reject_distinct_spellings
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.jobs import held_out
from steadyrank.cli.jobs.run import Run, start_run
from steadyrank.cli.jobs.samples import (
    Samples,
    find_role_indices,
    gather_samples,
    list_feature_positions,
)
from steadyrank.cli.jobs.suspects import list_flagged_cells, list_flagged_rows
from steadyrank.cli.options import Reading, Results
from steadyrank.core.types import Array
from steadyrank.estimators.inputs.labels import encode_labels


def fit_lasso(
    data: Path,
    target: str,
    features: Sequence[str],
    weights: str | None,
    group: str | None,
    classes: bool | None,
    drop: Sequence[str],
    settings: dict[str, Any],
    results: Results,
    reading: Reading,
) -> None:
    """Without `classes`, the target has classes if it is text or has two values."""
    with start_run(results, data) as run, open_sheet(data, reading) as sheet:
        position = find_role_indices(sheet, target=target, group=group, feature=features)[0]
        if classes is None:
            values = columns.sample_distinct_numbers(sheet, position)
            classes = len(values) == 2 if values is not None else _has_classes(sheet, position)
        response = (
            columns.read_classes(sheet, position)
            if classes
            else columns.read_numbers(sheet, [position])[0]
        )
        drop = [*drop, *filter(None, [group])]
        spellings: dict[int, dict[str, str]] = {}
        inputs = columns.read_features(
            sheet, _list_features(sheet, target, features, weights, drop), spellings
        )
        reject_distinct_spellings(sheet, spellings, response)
        samples = gather_samples(
            sheet, inputs, response, weights=weights, optional=range(len(inputs))
        )
        model: Any = steadyrank.RobustLasso(**settings)
        if classes:
            robust = settings.pop("delta") != np.inf
            model = steadyrank.RobustLassoClassifier(robust=robust, **settings)
        groups = None
        if group is not None:
            column = columns.read_labels(
                sheet,
                j := sheet.find_column(group),
                spellings=columns.find_group_spellings(sheet, j),
            )
            if column.missing_mask[samples.rows].any():
                raise ValueError(
                    f"{sheet.describe_cell(int(column.missing_mask.argmax()), j)}, but it needs a "
                    "group."
                )
            groups = encode_labels(column.values[samples.rows], group)[1]
        _fit_and_report(model, samples, sheet, run, f"{target} in {sheet.title}", "rows", groups)


def _has_classes(sheet: Sheet, position: int) -> bool:
    """Return whether a text column repeats its values, as one of misspelt numbers does not."""
    return 2 * len(set(columns.read_labels(sheet, position, as_text=True).values)) <= max(
        sheet.row_count, 4
    )


def fit_trace(
    data: Path,
    target: str,
    weights: str | None,
    drop: Sequence[str],
    settings: dict[str, Any],
    results: Results,
    reading: Reading,
) -> None:
    arrays = is_array_file(data)
    sources = {
        name: Path(name) if arrays and name.lower().endswith(".npy") else data
        for name in filter(None, [target, weights])
    }
    with (
        start_run(results, data, *sources.values()) as run,
        nullcontext() if arrays else open_sheet(data, reading) as sheet,
    ):
        if sheet is None:
            if results.id:
                raise ValueError(f"--id names a column of a table, but {data} holds arrays.")
            if data in sources.values() and data.suffix.lower() != ".npz":
                what = (
                    "responses with --target"
                    if sources[target] == data
                    else "weights with --weights"
                )
                raise ValueError(f"{data} holds only X. Give the {what} FILE.npy.")
            X = read_array(data, "X")
            vectors = {name: read_array(path, name).ravel() for name, path in sources.items()}
            weighting = vectors[weights] if weights else None
            samples = Samples(X, vectors[target], slice(None), frozenset(), weighting)
            flat = X.ndim == 2
        else:
            settings["covariates"] = [
                sheet.names[sheet.find_column(x)] for x in settings["covariates"]
            ]
            response, *cells = columns.read_numbers(
                sheet,
                [sheet.find_column(target), *_list_features(sheet, target, (), weights, drop)],
            )
            samples, flat = gather_samples(sheet, cells, response, weights=weights), True
        if flat and settings["shape"] is None:
            raise ValueError("Each sample is one flat row, so give --shape ROWS COLS.")
        subject = f"{target} in {sheet.title if sheet else data.name}"
        _fit_and_report(
            steadyrank.TraceRegressor(**settings), samples, sheet, run, subject, "samples"
        )


def _list_features(
    sheet: Sheet, target: str, named: Sequence[str], weights: str | None, drop: Sequence[str]
) -> list[int]:
    find_role_indices(sheet, target=target, weights=weights, feature=named)
    find_role_indices(sheet, feature=named, drop=drop)
    positions = list_feature_positions(sheet, named, [target, *filter(None, [weights]), *drop])
    if not positions:
        raise ValueError(f"{sheet.title} has no column left to predict {target!r} from.")
    return positions


def _fit_and_report(
    model: Any,
    samples: Samples,
    sheet: Sheet | None,
    run: Run,
    subject: str,
    units: str,
    groups: Array | None = None,
) -> None:
    X, y = samples.X, samples.y
    model.fit(X, y, samples.weights, **({} if groups is None else {"groups": groups}))
    predictors = {"this model": held_out.build_refit_predictor(model)}
    if hasattr(model, "classes_"):
        predictors |= (
            {"the same, not robust": held_out.build_refit_predictor(model, robust=False)}
            if model.robust
            else {}
        )
        predictors["the classes' shares"] = lambda _, known, __, sample_weight=None: np.average(
            known[:, None] == np.unique(y), axis=0, weights=sample_weight
        )
    else:
        predictors |= (
            {"the same, not robust": held_out.build_refit_predictor(model, delta=np.inf)}
            if model.delta != np.inf
            else {}
        )
        predictors["the mean response"] = held_out.predict_mean_response

    def split_rows() -> tuple[Array, Array]:
        if groups is None:
            return held_out.split_randomly(len(y))
        held = np.isin(groups, held_out.split_randomly(groups.max() + 1)[1])
        return np.flatnonzero(~held), np.flatnonzero(held)

    run.finish_command(
        model,
        subject,
        list_flagged_rows(model, samples, sheet, run, units=units),
        list_flagged_cells(model, samples, sheet, run),
        comparison=held_out.compare_predictors(
            predictors,
            X,
            y,
            model.outliers_,
            split_rows,
            units,
            measure=held_out.select_measure(model),
            weights=samples.weights,
        )
        if run.results.compares
        else None,
        X=X,
        y=y,
    )
