"""The command `predict`."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import steadyrank
from steadyrank.cli.files.arrays import is_array_file, read_array
from steadyrank.cli.files.outputs import stage_outputs
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.writer import Batch, Destination, write_arrays, write_sheet
from steadyrank.cli.jobs import imputation
from steadyrank.cli.jobs.cluster import distribute_sheet
from steadyrank.cli.jobs.inputs import Layout
from steadyrank.cli.jobs.run import print_written, show_terminal_progress
from steadyrank.cli.jobs.samples import Samples, gather_samples
from steadyrank.cli.options import Cluster, Reading
from steadyrank.core.progress import track_stage
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.text import format_label
from steadyrank.estimators.inputs.labels import UnseenLabelWarning


def write_predictions(
    source: Path,
    data: Path,
    output: Path,
    drop: Sequence[str],
    interval: float | None,
    as_json: bool,
    raw_text: bool,
    cluster: Cluster,
    reading: Reading,
) -> None:
    with stage_outputs({"--output": output}, [source, data]) as draft, show_terminal_progress():
        model = steadyrank.load(source)
        destination = Destination(output, draft["--output"], raw_text)
        if interval is not None and (
            cluster.is_requested or not hasattr(model, "predict_interval")
        ):
            raise ValueError(
                "--interval is for multi-task and lasso regression and completion, off a cluster."
            )
        if cluster.is_requested and get_job(model) not in ("multitask", "complete"):
            raise ValueError("Only the models of `multitask` and `complete` run on a cluster.")
        if is_array_file(data) and get_job(model) == "trace":
            predictions = model.predict(read_array(data, "X"))
            write_arrays({"prediction": predictions}, destination)
            rows = len(predictions)
        else:
            with open_sheet(data, reading) as sheet:
                _write_sheet(model, sheet, destination, drop, interval, cluster)
                rows = sheet.row_count
    print_written(model, rows, output, as_json)


def _write_sheet(
    model: Any,
    sheet: Sheet,
    destination: Destination,
    drop: Sequence[str],
    interval: float | None,
    cluster: Cluster,
) -> None:
    layout = Layout.from_model(model)
    extract = partial(_read_samples, layout=layout, drop=drop)
    if get_job(model) == "impute":
        imputation.apply_model(model, sheet, destination, drop)
    elif cluster.is_requested:
        with distribute_sheet(sheet, extract, cluster) as data:
            write_sheet(
                sheet, destination, data.iterate_batches({"prediction": model.predict(data.X)})
            )
    else:
        samples = extract(sheet)
        with track_stage("predicting"):
            batch = Batch(
                sheet.row_count, samples.rows, _compute_predictions(model, samples.X, interval)
            )
        write_sheet(sheet, destination, [batch], numeric=samples.numeric)


def _read_samples(sheet: Sheet, layout: Layout, drop: Sequence[str]) -> Samples:
    return gather_samples(
        sheet, layout.read_columns(sheet, drop), names=layout.keys, optional=layout.optional
    )


def _compute_predictions(model: Any, X: Any, interval: float | None) -> dict[str, Any]:
    predicted = model.predict(X)
    if predicted.ndim == 2:
        if interval is not None:
            raise ValueError("--interval is not for a model that was fitted on a 2-D y.")
        return {
            f"prediction_{format_label(task)}": column
            for task, column in zip(model.output_tasks_, predicted.T, strict=True)
        }
    new = {"prediction": predicted}
    # `predict` has already warned of any new labels.
    with warnings.catch_warnings(action="ignore", category=UnseenLabelWarning):
        if hasattr(model, "classes_"):
            probabilities = model.predict_proba(X).T
            new |= {
                f"probability_{format_label(c)}": p
                for c, p in zip(model.classes_, probabilities, strict=True)
            }
        if interval is not None:
            new["lower"], new["upper"] = model.predict_interval(X, level=interval).T
    return new
