"""The command `check`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import steadyrank
from steadyrank.cli.files import columns
from steadyrank.cli.files.arrays import is_array_file, read_array
from steadyrank.cli.files.outputs import stage_outputs
from steadyrank.cli.files.reader import STREAM, open_sheet
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.writer import Destination, write_arrays
from steadyrank.cli.jobs import imputation
from steadyrank.cli.jobs.inputs import Layout
from steadyrank.cli.jobs.run import print_summary, show_terminal_progress
from steadyrank.cli.jobs.suspects import LISTED
from steadyrank.cli.options import Checking, Reading
from steadyrank.core.types import Array
from steadyrank.estimators.checking.batch import Findings, check_batch
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.summary import Fact, Listing, Summary
from steadyrank.estimators.display.text import format_count, format_label
from steadyrank.report.page import render_check


def check_file(source: Path, data: Path, options: Checking, reading: Reading) -> bool:
    """Return whether the batch passes."""
    paths = {"--suspects": options.suspects, "--report": options.report}
    with stage_outputs(paths, [source, data]) as draft, ExitStack() as progress:
        progress.enter_context(show_terminal_progress())
        model = steadyrank.load(source)
        layout = Layout.from_model(model)
        if options.target is not None and get_job(model) == "impute":
            raise ValueError("--target is not for an imputer, which checks all of its columns.")
        if is_array_file(data) and get_job(model) == "trace":
            X, y = _read_matrices(data, layout, options.target)
        else:
            with open_sheet(data, reading) as sheet:
                X, y = _read_sheet(model, layout, sheet, options.drop or [], options.target)
        groups = {j: layout.labels[j] for j in layout.groups}
        findings = check_batch(model, X, y, groups, options.max_share)
        names = np.array(
            [*(layout.names or (f"x{j}" for j in layout.keys)), options.target], object
        )
        rows, positions, values, reasons = findings.suspects
        table = {
            "data_row": rows + 1,
            "column": names[positions],
            "value": values,
            "reason": reasons,
        }
        if options.suspects:
            texts = {
                k: np.array(list(map(format_label, table[k])), object) for k in ("column", "value")
            }
            write_arrays(
                table | texts, Destination(options.suspects, draft["--suspects"], options.raw_text)
            )
        summary = _summarize_findings(model, findings, names, table, len(next(iter(X.values()))))
        if options.report:
            draft["--report"].write_text(render_check(summary, data.name), encoding="utf-8")
        # On a screen the reasons stand as sentences, which a table would cut short.
        brief = summary if options.json else replace(summary, listings=summary.listings[1:])
        lines = [
            f"{name}: {kind}. {reason}" for name, kind, reason in summary.listings[0].list_rows()
        ]
        progress.close()
        print_summary(brief, options.json, aside=STREAM in paths.values(), notes=lines)
    return not findings.faults


def _read_matrices(data: Path, layout: Layout, target: str | None) -> tuple[dict[Any, Array], Any]:
    X = read_array(data, "X").astype(float)
    if not len(X) or X[0].size != layout.width:
        raise ValueError(
            f"X has the shape {X.shape}, but the model's matrices have {layout.width} cells."
        )
    y = None if target is None else read_array(data, target).astype(float)
    if y is not None and y.shape != (len(X),):
        raise ValueError(f"{target!r} has the shape {y.shape}, but X has {len(X)} matrices.")
    return dict(zip(layout.keys, X.reshape(len(X), -1).T, strict=True)), y


def _read_sheet(
    model: Any, layout: Layout, sheet: Sheet, drop: Sequence[str], target: str | None
) -> tuple[dict[Any, Array], Array | None]:
    if get_job(model) == "impute":
        return imputation.read_inputs(model, sheet, drop)[0], None
    inputs = layout.read_columns(sheet, [*drop, *filter(None, [target])])
    X = {
        k: columns.encode_missing_values(x).values for k, x in zip(layout.keys, inputs, strict=True)
    }
    if target is None:
        return X, None
    if hasattr(model, "classes_"):
        return X, columns.encode_missing_values(
            columns.read_classes(sheet, sheet.find_column(target), model.classes_)
        ).values
    return X, columns.read_numbers(sheet, [sheet.find_column(target)])[0].values


def _summarize_findings(
    model: Any, findings: Findings, names: Array, table: dict[str, Array], row_count: int
) -> Summary:
    faults, count = findings.faults, len(table["value"])
    listed = {
        "column": ["all columns" if j is None else names[j] for j, _ in faults],
        "fault": [x.kind for _, x in faults],
        "reason": [x.reason for _, x in faults],
    }
    words = f"It has {format_count(len(faults), 'fault')}." if faults else "No column has a fault."
    if not findings.has_profile:
        words += (
            " The model holds no distributions of its columns, so a changed unit, "
            "a stuck value or a shift cannot be found."
        )
    facts = (
        Fact("passed", "Passed", not faults),
        Fact("n_rows", "Rows", row_count),
        Fact("n_suspect_rows", "Rows with a suspect value", len(np.unique(table["data_row"]))),
        Fact("n_suspects", "Suspect values", count),
    )
    note = "Data rows count from 1, below the header."
    listings = (
        Listing("faults", "Faults", "Each is too large to be chance.", listed),
        Listing(
            "suspects", "Suspect values", note, {k: x[:LISTED] for k, x in table.items()}, count
        ),
    )
    title = f"The batch {'fails' if faults else 'passes'}"
    return Summary(type(model).__name__, title, words, facts, listings)
