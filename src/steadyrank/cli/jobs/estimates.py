"""The files of `--effects`, `--coefficients`, `--curves-file` and `--ranking`."""

from typing import Any

import numpy as np

from steadyrank.cli.files.writer import write_arrays
from steadyrank.cli.jobs.run import Run
from steadyrank.cli.options import Estimates
from steadyrank.cli.terminal import print_message
from steadyrank.core.types import Array
from steadyrank.estimators.display.curves import (
    compute_curve,
    convert_to_dates,
    find_curve_features,
)
from steadyrank.estimators.display.jobs.groups import LEVEL
from steadyrank.estimators.display.text import format_label

_CURVE_COLUMNS = "feature", "value", "estimate", "lower", "upper"
_SECONDS_PER_DAY = 86_400


def check_estimates(estimates: Estimates, method: str) -> None:
    """Refuse, before the fit, a table that `method` cannot give."""
    needs = {
        "--effects": "standard errors",
        "--curves-file": "curves",
        "--ranking": "standard errors",
    }
    for option, content in needs.items():
        if estimates.paths[option] and method != "auto":
            raise ValueError(f"{option} needs --method auto: {method} has no {content}.")


def write_estimates(model: Any, run: Run) -> None:
    """Write the tables that were requested."""
    for message in model._list_caveats() if model._has_effects else ():
        print_message("warning", message)
    if destination := run.get_table_path("--ranking"):
        labels, columns = model._compute_ranks(None, LEVEL)
        write_arrays(
            {model._get_column_name(model.task_position_, "task"): labels} | columns, destination
        )
    if destination := run.get_table_path("--effects"):
        terms, columns = model._compute_effects(LEVEL)
        write_arrays({"term": terms} | columns, destination)
    if destination := run.get_table_path("--coefficients"):
        write_arrays(_build_coefficients_table(model), destination)
    if destination := run.get_table_path("--curves-file"):
        write_arrays(_build_curves_table(model), destination)


def _build_coefficients_table(model: Any) -> dict[str, Array]:
    """The tasks' rows, and then those of each further group, whose labels have their own column."""
    if model.method_ != "hierarchical":
        keys, estimates = model._compute_task_estimates()
        return keys | {"estimate": estimates}
    parts = [
        model._compute_task_effects(LEVEL, k) for k in (None, *range(len(model.group_labels_)))
    ]
    keys, values = parts[0]
    if len(parts) > 1:
        names = [*(next(iter(own)) for own, _ in parts), *list(keys)[1:]]
        keys = {
            name: np.concatenate([_format_keys(own, name) for own, _ in parts]) for name in names
        }
    return keys | {name: np.concatenate([own[name] for _, own in parts]) for name in values}


def _build_curves_table(model: Any) -> dict[str, Array]:
    """Return every feature's curve. With a date feature, `value` is text, with ISO 8601 dates."""
    features, parts = model.features_, []
    for position in find_curve_features(model):
        keys, columns = compute_curve(model, position, LEVEL)
        if position in features.dates:
            columns = _round_dates(columns, len(model._solutions))
        if features.dates:
            columns["value"] = np.array([format_label(value) for value in columns["value"]], object)
        parts.append(keys | columns)
    if not parts:
        print_message(
            "note", "The model has no numeric or date feature, so --curves-file has no rows."
        )
        return {name: np.empty(0) for name in _CURVE_COLUMNS}
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _round_dates(columns: dict[str, Array], curve_count: int) -> dict[str, Array]:
    """Return curves interpolated at whole days, or at whole seconds if their grid is finer."""
    curves = {name: column.reshape(curve_count, -1) for name, column in columns.items()}
    grid = curves["value"][0]
    days = np.round(grid)
    if not np.diff(days).all():
        days = np.round(grid * _SECONDS_PER_DAY) / _SECONDS_PER_DAY
    rounded = {
        name: np.concatenate([np.interp(days, grid, curve) for curve in values])
        for name, values in curves.items()
    }
    return rounded | {"value": np.tile(convert_to_dates(days), curve_count)}


def _format_keys(keys: dict[str, Array], name: str) -> Array:
    labels = keys.get(name, [""] * len(keys["term"]))
    return np.array([format_label(label) for label in labels], object)
