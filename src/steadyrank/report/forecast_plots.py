"""Plots of selected tasks' histories and forecasts."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from steadyrank.core.types import Array
from steadyrank.estimators.display.curves import convert_to_dates
from steadyrank.estimators.display.jobs.facts import get_flags
from steadyrank.estimators.display.text import format_value
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.sources import encode_classes, read_class_column
from steadyrank.estimators.multitask.times import read_times
from steadyrank.report import style
from steadyrank.report.style import INLIER_COLOR, MUTED_COLOR, OUTLIER_COLOR

MAX_TASKS = 4
# The default horizon is this fraction of a task's periods, and at most this many steps.
_HORIZON_FRACTION, _MAX_HORIZON = 0.2, 28
_MAX_ROWS = 200
_LEVEL = 0.9


def forecasts(
    model: Any,
    X: Any,
    y: Any,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    tasks: Sequence[Any] | None = None,
    horizon: int | None = None,
) -> list[Axes]:
    """Plot each task's last rows and its forecast for `horizon` steps, with a 90% interval.

    `X` and `y` are the data of the last fit or update. Features keep their last values.
    The default `tasks` are four, from the lowest level to the highest. For a classifier, the
    forecast is the probability of its last class.
    """
    style.require_job(model, "forecasts", "multitask")
    if model._roles.time is None:
        raise ValueError("plots.forecasts needs a model that was fitted with `time`.")
    table, roles = Table(X), model._roles
    (time_index,) = model.features_.locate_columns(table, [roles.time], "plots.forecasts")
    times, codes = read_times(table, time_index, roles.dated), np.zeros(len(table), np.int64)
    if roles.task is not None:
        (index,) = model.features_.locate_columns(table, [roles.task], "plots.forecasts")
        codes = labels.find_label_codes(
            model.tasks_, table.get_column(index), table.describe_column(index)
        )
    if hasattr(model, "classes_"):
        y = encode_classes(read_class_column(y), model.classes_) == len(model.classes_) - 1
    y, flagged = np.asarray(y, float).ravel(), get_flags(model)
    flagged = flagged if flagged is not None and len(flagged) == len(y) else np.zeros(len(y), bool)
    selected = _select_tasks(model, codes, y, tasks)
    panels = (
        style.create_panels(len(selected)) if ax is None else list(np.ravel(np.array(ax, object)))
    )
    if len(panels) < len(selected):
        raise ValueError(
            f"ax must have an axis for each of {len(selected)} tasks, but has {len(panels)}."
        )
    for panel in panels[len(selected) :]:
        panel.set_visible(False)
    for panel, code in zip(panels, selected, strict=False):
        rows = np.flatnonzero(codes == code)
        rows = rows[np.argsort(times[rows], kind="stable")][-_MAX_ROWS:]
        step_count = horizon or int(
            np.clip(_HORIZON_FRACTION * len(np.unique(times[rows])), 2, _MAX_HORIZON)
        )
        future = times[rows[-1]] + model._scaling.time.step * np.arange(1, step_count + 1)
        past_times, future_times = (
            convert_to_dates(x) if roles.dated else x for x in (times[rows], future)
        )
        last_row = table.take_rows(np.full(step_count, rows[-1]))
        columns = {j: last_row.get_column(j) for j in range(last_row.shape[1])} | {
            time_index: future_times
        }
        _draw_forecast(
            panel,
            model,
            dict(zip(table.names or columns, columns.values(), strict=True)),
            future_times,
        )
        _draw_history(panel, past_times, y[rows], flagged[rows])
        style.format_axes(
            panel, "" if roles.task is None else format_value(model.tasks_[code], 40), "", ""
        )
        if roles.dated:
            panel.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7))
            panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return panels[: len(selected)]


def _select_tasks(model: Any, codes: Array, y: Array, tasks: Sequence[Any] | None) -> Array:
    observed_codes = np.unique(codes[codes >= 0])
    if tasks is None:
        levels = (
            np.bincount(codes + 1, y)[observed_codes + 1]
            / np.bincount(codes + 1)[observed_codes + 1]
        )
        return observed_codes[np.argsort(levels, kind="stable")][
            style.select_evenly_spaced(len(observed_codes), MAX_TASKS)
        ]
    selected = labels.find_label_codes(model.tasks_, np.array(tasks), "tasks")
    if (is_absent := ~np.isin(selected, observed_codes)).any():
        raise ValueError(
            f"X has no row of a task {tasks[int(is_absent.argmax())]!r} that the model knows."
        )
    return selected


def _draw_forecast(ax: Axes, model: Any, X: dict[Any, Any], times: Array) -> None:
    with warnings.catch_warnings(action="ignore", category=labels.UnseenLabelWarning):
        if hasattr(model, "classes_"):
            ax.plot(times, model.predict_proba(X)[:, -1], color=INLIER_COLOR)
            return
        ax.plot(times, model.predict(X), color=INLIER_COLOR)
        lower, upper = model.predict_interval(X, _LEVEL).T
    ax.fill_between(times, lower, upper, color=INLIER_COLOR, alpha=0.2, linewidth=0)


def _draw_history(ax: Axes, times: Array, y: Array, flagged: Array) -> None:
    """Draw inliers as a line, and outliers as crosses clipped to the limits of `ax`."""
    ax.plot(times[~flagged], y[~flagged], ".-", color=MUTED_COLOR, linewidth=0.7, markersize=3)
    ax.plot(
        times[flagged],
        y[flagged].clip(*ax.get_ylim()),
        "x",
        color=OUTLIER_COLOR,
        scaley=False,
        clip_on=False,
        in_layout=False,
    )
