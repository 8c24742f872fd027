"""A multi-task model's curves, with their bands and the partial residuals of the training rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from steadyrank.core.types import Array
from steadyrank.estimators.display.curves import (
    compute_curve,
    convert_to_dates,
    find_curve_features,
)
from steadyrank.estimators.display.jobs.facts import get_flags
from steadyrank.estimators.display.jobs.groups import LEVEL
from steadyrank.estimators.display.jobs.multitask import describe_effect_scale
from steadyrank.estimators.display.text import format_value
from steadyrank.estimators.inputs.columns import as_times
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask import results
from steadyrank.estimators.multitask.curve_settings import find_curve_column
from steadyrank.estimators.multitask.sources import encode_classes, read_class_column
from steadyrank.report import style
from steadyrank.report.style import INLIER_COLOR, MUTED_COLOR, OUTLIER_COLOR

MAX_PANELS = 12
_MAX_POINTS = 5_000
_MAX_LEGEND_CLASSES = 10
# A model does not record whether a date feature held durations, so values this small count as such.
_MAX_DURATION_DAYS = 365
_MIN_DENOMINATOR = 1e-300


class _Residuals(NamedTuple):
    """One row for each row of `table`. `values` and `flagged` have a column for each one of y.

    `numbers` has the numeric features, with NaN for a missing or flagged cell. With `is_ratio`,
    `values` multiply the curve, and otherwise they are added to it.
    """

    table: Table
    numbers: Array
    values: Array
    flagged: Array
    is_ratio: bool


def curves(
    model: Any,
    X: Any = None,
    y: Any = None,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    features: Any = None,
    level: float = LEVEL,
) -> list[Axes]:
    """Plot each numeric or date feature's curve and confidence band, on one axis each.

    `features` is a column or a list of columns. The default is up to 12, curved ones first.
    With the training data `X` and `y`, the partial residuals are drawn too, and flagged rows are
    marked. More than two classes have a curve each, and no residuals.
    """
    style.require_job(model, "curves", "multitask")
    results.get_variances(model._solutions[0])
    if (X is None) != (y is None):
        raise ValueError("plots.curves needs both X and y for partial residuals, or neither.")
    column_indices = _select_features(model, features)
    residuals = None if X is None or model.coef_.ndim == 3 else _compute_residuals(model, X, y)
    panels = (
        style.create_panels(len(column_indices))
        if ax is None
        else list(np.ravel(np.array(ax, object)))
    )
    if len(panels) != len(column_indices):
        raise ValueError(
            f"ax must have one axis for each of the {len(column_indices)} features, but has "
            f"{len(panels)}. Select the features with `features`."
        )
    for panel, column_index in zip(panels, column_indices, strict=True):
        _draw_curve(panel, model, column_index, level, residuals)
    return panels


def _select_features(model: Any, features: Any) -> list[int]:
    if features is None:
        names, curved = find_curve_features(model), model.curved_features_
        column_indices = sorted(names, key=lambda j: names[j] not in curved)[:MAX_PANELS]
    else:
        columns = [features] if np.isscalar(features) else features
        column_indices = [find_curve_column(model.features_, x, "features") for x in columns]
    if not column_indices:
        raise ValueError("plots.curves needs at least one numeric or date feature.")
    return column_indices


def _compute_residuals(model: Any, X: Any, y: Any) -> _Residuals:
    """Return residuals on the curve's scale: for counts and classes, the working residuals."""
    table, flagged, family = Table(X), get_flags(model), getattr(model, "family", "binomial")
    if flagged is None or len(flagged) != len(table) or flagged.size != np.size(y):
        raise ValueError(
            "X and y must be the data that the model was fitted on, to match `outliers_`."
        )
    if not hasattr(model, "classes_"):
        observed, mean = np.asarray(y, float), model.predict(X)
    elif flagged.ndim == 1:
        observed, mean = (
            encode_classes(read_class_column(y), model.classes_),
            model.predict_proba(X)[:, 1],
        )
    else:
        raise ValueError("plots.curves needs a classifier that was fitted on a 1-D y.")
    observed, mean, flagged = (x.reshape(len(table), -1) for x in (observed, mean, flagged))
    is_ratio = getattr(model, "link_", None) == "log"
    if is_ratio:
        values = observed / np.maximum(mean, _MIN_DENOMINATOR)
    elif model._is_gaussian():
        values = observed - mean
    else:
        variance = mean
        if getattr(family, "name", family) == "binomial":
            trials = (
                None if model._roles.trials is None else model._build_predictor(X).extras.trials
            )
            variance = mean * (
                1 - mean / (1 if trials is None else trials.clip(_MIN_DENOMINATOR)[:, None])
            )
        values = (observed - mean) / np.maximum(variance, _MIN_DENOMINATOR)
    numbers = np.array(
        model.features_.read_rows(table, type(model).__name__, allow_missing=True).numbers, float
    )
    numbers[model.feature_outliers_[:, list(find_curve_features(model))]] = np.nan
    return _Residuals(table, numbers, values, flagged, is_ratio)


def _draw_curve(
    ax: Axes, model: Any, column_index: int, level: float, residuals: _Residuals | None
) -> None:
    names, (keys, columns) = find_curve_features(model), compute_curve(model, column_index, level)
    labels = [f"{level:.0%} band"]
    if "class" in keys:
        labels = [format_value(label, 16) for label in model.classes_]
    grid, estimates, lower, upper = (x.reshape(len(labels), -1) for x in columns.values())
    is_date = _has_dates(model, column_index, grid, residuals)
    convert = convert_to_dates if is_date else np.asarray
    for k, label in enumerate(labels):
        color = INLIER_COLOR if len(labels) == 1 else f"C{k}"
        x = convert(grid[k])
        ax.fill_between(
            x, lower[k], upper[k], color=color, alpha=0.3, linewidth=0, label=label, zorder=3
        )
        ax.plot(x, estimates[k], color=color, linewidth=1.6, zorder=4)
    if residuals is not None:
        values = residuals.numbers[:, list(names).index(column_index)]
        fitted = _interpolate_curve(values, grid[0], estimates[0])[:, None]
        partial = fitted * residuals.values if residuals.is_ratio else fitted + residuals.values
        finite = np.isfinite(partial)
        x = convert(np.broadcast_to(values[:, None], partial.shape)[finite])
        _draw_residuals(ax, x, partial[finite], residuals.flagged[finite], np.append(lower, upper))
    name = format_value(names[column_index], 28)
    if is_date:
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    unit = ", in days" if column_index in model.features_.dates and not is_date else ""
    scale = "the score of each class" if "class" in keys else describe_effect_scale(model)
    style.format_axes(ax, name, name + unit, scale)
    if len(labels) <= _MAX_LEGEND_CLASSES:
        style.add_legend(ax, ax.collections if "class" in keys else None)


def _has_dates(model: Any, column_index: int, grid: Array, residuals: _Residuals | None) -> bool:
    """Return whether a feature holds dates, and not numbers, durations or times of day."""
    if column_index not in model.features_.dates:
        return False
    if residuals is not None:
        (index,) = model.features_.locate_columns(
            residuals.table, [column_index], type(model).__name__
        )
        if as_times(residuals.table.get_column(index)).dtype.kind != "M":
            return False
    return bool(np.abs(grid).max() > _MAX_DURATION_DAYS)


def _interpolate_curve(values: Array, grid: Array, estimates: Array) -> Array:
    """Return the curve at `values`. Beyond `grid` it continues with its slope between the ends."""
    slope = (estimates[-1] - estimates[0]) / (np.ptp(grid) or np.inf)
    return np.interp(values, grid, estimates) + slope * (values - values.clip(grid[0], grid[-1]))


def _draw_residuals(ax: Axes, x: Array, partial: Array, flagged: Array, band: Array) -> None:
    """Limit the axis to the band and most inliers, and draw other rows as triangles at its edge."""
    inliers = partial[~flagged] if (~flagged).any() else band
    visible = np.append(band, np.quantile(inliers, [0.005, 0.995]))
    margin = 0.2 * np.ptp(visible) or 1.0
    low, high = visible.min() - margin, visible.max() + margin
    for selected, color, name in (
        (~flagged, MUTED_COLOR, "rows"),
        (flagged, OUTLIER_COLOR, "flagged"),
    ):
        rows = np.flatnonzero(selected)
        label, rows = (
            f"{name} ({len(rows):,})",
            rows[style.select_evenly_spaced(len(rows), _MAX_POINTS)],
        )
        sides = (partial[rows] > high).astype(int) - (partial[rows] < low)
        for side in sorted(set(sides.tolist()), key=abs):
            ax.plot(
                x[rows[sides == side]],
                partial[rows[sides == side]].clip(low, high),
                "o^v"[side],
                color=color,
                markersize=5 if side else 2.5 if len(rows) > 1000 else 3.5,
                alpha=0.8,
                markeredgewidth=0,
                label=label,
                rasterized=True,
            )
            label = "_nolegend_"
