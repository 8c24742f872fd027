"""Plots of fitted models. Each draws on the Matplotlib axis `ax`, or a new one, and returns it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from steadyrank.core.types import Array
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.jobs.facts import get_flags
from steadyrank.estimators.display.jobs.groups import get_noun
from steadyrank.estimators.display.text import format_value
from steadyrank.estimators.multitask.sources import encode_classes
from steadyrank.report import cell_map, style
from steadyrank.report.curve_plots import curves
from steadyrank.report.effect_plots import effects, ranked_groups
from steadyrank.report.forecast_plots import forecasts
from steadyrank.report.style import INLIER_COLOR, MUTED_COLOR, OUTLIER_COLOR, TEXT_COLOR
from steadyrank.report.submatrix import extract_submatrix

__all__ = [
    "before_after",
    "coefficients",
    "curves",
    "effects",
    "forecasts",
    "ranked_groups",
    "residuals",
    "spectrum",
    "suspect_cells",
    "task_distances",
    "validation_curve",
]

_MAX_POINTS = 10_000
_MAX_HEAT_ROWS = 200
_format_tick = "{:g}".format


def task_distances(model: Any, ax: Axes | None = None) -> Axes:
    """Plot each task's distance from the shared structure, divided by the outlier threshold."""
    style.require_job(model, "task_distances", "multitask")
    ax = ax or style.create_axes()
    order = np.argsort(-model.task_scores_, kind="stable")
    scores, tasks = model.task_scores_[order], model.tasks_[order]
    is_outlier, x_positions = np.isin(tasks, model.outlier_tasks_), np.arange(len(tasks))
    has_few_tasks = len(tasks) <= style.MAX_TICKS
    for selected, color, name in (
        (~is_outlier, INLIER_COLOR, "ordinary"),
        (is_outlier, OUTLIER_COLOR, "outlier"),
    ):
        if not selected.any():
            continue
        label = f"{name} ({selected.sum():,})"
        if has_few_tasks:
            ax.bar(x_positions[selected], scores[selected], 0.7, color=color, label=label)
        else:
            ax.plot(
                x_positions[selected] + 1,
                scores[selected],
                "o",
                markersize=3.5,
                color=color,
                label=label,
                rasterized=True,
            )
    ax.axhline(1, color=TEXT_COLOR, linestyle="--", linewidth=0.8)
    if scores[0] > 10:
        ax.set_yscale("symlog", linthresh=1)
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
    ax.set_ylim(0, 1.15 * max(1, scores[np.isfinite(scores)].max(initial=0)))
    if len(tasks) > 300:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    else:
        style.set_tick_labels(ax.xaxis, tasks if has_few_tasks else None)
    style.format_axes(
        ax,
        f"How unusual each {get_noun(model).one} is",
        f"{get_noun(model).many}, most unusual first",
        "score (above 1: outlier)",
    )
    style.add_legend(ax)
    return ax


def coefficients(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the coefficients as a heat map by task or as a matrix, or for the lasso as bars."""
    job = style.require_job(model, "coefficients", "multitask", "lasso", "trace")
    ax = ax or style.create_axes()
    if job == "multitask":
        _draw_task_coefficients(model, ax)
    elif job == "lasso":
        _draw_largest_coefficients(model, ax)
    else:
        style.add_colorbar(
            style.draw_heat_map(ax, model.coef_, style.estimate_value_limit(model.coef_)),
            ax,
            "coefficient",
        )
        style.set_tick_labels(ax.xaxis, None)
        style.set_tick_labels(ax.yaxis, None)
        style.format_axes(ax, "Coefficient matrix", "column", "row", grid=False)
    return ax


def spectrum(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the singular values, with the first `rank_` in colour."""
    job = style.require_job(model, "spectrum", "multitask", "trace", "complete", "impute")
    ax = ax or style.create_axes()
    rank = model.rank_
    values = np.asarray(model.spectrum_)[: max(20, 2 * rank)]
    x_positions = np.arange(1, len(values) + 1)
    for subset, color, label in (
        (slice(rank), INLIER_COLOR, f"kept (rank {rank})"),
        (slice(rank, None), MUTED_COLOR, "left out"),
    ):
        if len(values[subset]):
            ax.bar(x_positions[subset], values[subset], 0.7, color=color, label=label)
    ax.set_xlim(0.3, max(len(values), 3) + 0.7)
    style.set_tick_labels(ax.xaxis, None)
    if job == "multitask":
        title = f"Patterns in how {get_noun(model).many} differ"
        style.format_axes(ax, title, "pattern", "strength (singular value)")
    else:
        style.format_axes(ax, "Spectrum", "component", "singular value")
    if len(values):
        style.add_legend(ax)
    return ax


def validation_curve(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the validation score at each parameter value, and mark the selected value."""
    get_job(model)
    curve = model.validation_
    if curve is None:
        raise ValueError("This model has no validation curve: none of its settings was searched.")
    ax = ax or style.create_axes()
    order = np.argsort(curve.values)
    values, scores = np.asarray(curve.values)[order], np.asarray(curve.scores)[order]
    ax.plot(values, scores, "o-", color=INLIER_COLOR, markersize=3.5, linewidth=1.4)
    ax.axvline(
        curve.chosen,
        color=OUTLIER_COLOR,
        linewidth=1.2,
        label=f"chosen: {format_value(curve.chosen)}",
    )
    # Widen a very short axis, which would exaggerate negligible differences.
    (low, high), min_margin = ax.get_ylim(), 0.02 * abs(scores.min())
    if high - low < 2 * min_margin:
        ax.set_ylim(low - min_margin, high + min_margin)
    if 0 < 10 * values[0] < values[-1]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
        ax.xaxis.set_minor_formatter(NullFormatter())
    style.format_axes(ax, "Validation", curve.parameter, "score (lower is better)")
    style.add_legend(ax)
    return ax


def residuals(model: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Plot residuals against predictions on the training data `X` and `y`, marking outliers.

    For a classifier, the plot shows the probability given to each row's own class instead.
    """
    style.require_job(model, "residuals", "multitask", "lasso", "trace", "complete")
    y, flagged = np.asarray(y), get_flags(model)
    if flagged is None or flagged.size != y.size:
        raise ValueError(
            "X and y must be the data that the model was fitted on, to match `outliers_`."
        )
    if hasattr(model, "classes_") and y.ndim > 1:
        raise ValueError("plots.residuals needs a classifier that was fitted on a 1-D y.")
    ax = ax or style.create_axes()
    if hasattr(model, "classes_"):
        own_probability = model.predict_proba(X)[
            np.arange(len(y)), encode_classes(y, model.classes_)
        ]
        _draw_scatter(ax, np.arange(1, len(y) + 1), own_probability, flagged)
        style.format_axes(ax, "Fit of each row", "row", "probability of its own class")
        return ax
    predicted = np.ravel(model.predict(X))
    errors, flagged = y.astype(float).ravel() - predicted, flagged.ravel()
    _draw_scatter(ax, predicted, errors, flagged)
    ax.axhline(0, color=TEXT_COLOR, linewidth=0.6)
    typical_error = style.estimate_value_limit(errors[~flagged])
    label = "observed − predicted"
    if np.nanmax(np.abs(errors)) > 40 * typical_error:
        linear_threshold = 10 ** np.round(np.log10(typical_error))
        label += f"\n(logarithmic past ±{linear_threshold:g})"
        ax.set_yscale("symlog", linthresh=linear_threshold)
        ax.autoscale_view()
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
    style.format_axes(ax, "Residuals", "prediction", label)
    return ax


def before_after(
    model: Any, X: Any, y: Any = None, ax: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """Plot a submatrix of the training data as observed and as completed, on two axes.

    Pass the training table to an imputer, and the training labels and values to a completer.
    """
    style.require_job(model, "before_after", "complete", "impute")
    subset = extract_submatrix(model, X, y)
    left, right = style.create_axes(2) if ax is None else ax
    limit = style.estimate_value_limit(subset.after)
    for axes, values, title in (
        (left, subset.before, "Observed"),
        (right, subset.after, "Filled in"),
    ):
        image = style.draw_heat_map(axes, values, limit)
        style.set_tick_labels(axes.xaxis, subset.columns, limit=16)
        axes.set_yticks([])
        style.format_axes(
            axes,
            title,
            subset.column_caption,
            subset.row_caption if axes is left else "",
            grid=False,
        )
    rows, columns = np.nonzero(subset.flagged)
    if len(rows):
        left.plot(
            columns, rows, "x", color="black", markersize=4, markeredgewidth=1, label="flagged"
        )
        style.add_legend(left)
    style.add_colorbar(image, right, subset.unit)
    return left, right


def suspect_cells(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Plot an imputer's `cell_scores` for the highest-scoring rows of the training table `X`."""
    style.require_job(model, "suspect_cells", "impute")
    ax = ax or style.create_axes()
    cell_map.draw_cell_scores(model, X, ax)
    return ax


def _draw_scatter(ax: Axes, x: Array, y: Array, flagged: Array) -> None:
    for selected, color, name in (
        (~flagged, INLIER_COLOR, "ordinary"),
        (flagged, OUTLIER_COLOR, "flagged"),
    ):
        rows = np.flatnonzero(selected & np.isfinite(y))
        label = f"{name} ({len(rows):,})"
        rows = rows[style.select_evenly_spaced(len(rows), _MAX_POINTS)]
        is_dense = len(rows) > 1000
        ax.plot(
            x[rows],
            y[rows],
            "o",
            color=color,
            label=label,
            markersize=2.5 if is_dense else 4,
            alpha=0.4 if is_dense else 0.75,
            markeredgewidth=0,
            rasterized=True,
        )
    style.add_legend(ax)


def _draw_task_coefficients(model: Any, ax: Axes) -> None:
    """Scale each column by its root mean square over inlier tasks, and draw outlier tasks first."""
    coef, names = model.coef_, model.coef_names_
    if not names:
        raise ValueError("This model has no features. plots.ranked_groups shows its intercepts.")
    if coef.ndim == 3:
        names = [f"{label}: {name}" for label in model.classes_ for name in names]
        coef = coef.reshape(len(coef), -1)
    is_outlier = np.isin(model.tasks_, model.outlier_tasks_)
    inlier_coef = coef if is_outlier.all() else coef[~is_outlier]
    rms = np.sqrt(np.mean(inlier_coef**2, axis=0))
    scaled = coef / np.where(rms > 0, rms, 1)
    # Sorting by the first principal component makes similar tasks adjacent.
    sample = (
        scaled[~is_outlier][:2000] - scaled[~is_outlier][:2000].mean(axis=0)
        if (~is_outlier).any()
        else scaled[:1]
    )
    direction = np.linalg.svd(sample, full_matrices=False)[2][0]
    order = np.lexsort([scaled @ direction, ~is_outlier])
    order = order[style.select_evenly_spaced(len(order), _MAX_HEAT_ROWS)]
    style.add_colorbar(
        style.draw_heat_map(ax, scaled[order], 2.5), ax, "coefficient / its feature's usual size"
    )
    if 0 < is_outlier[order].sum() < len(order):
        ax.axhline(is_outlier[order].sum() - 0.5, color="black", linewidth=1)
    style.set_tick_labels(ax.xaxis, names)
    style.set_tick_labels(ax.yaxis, model.tasks_[order], limit=24)
    rows = get_noun(model).many
    rows = rows if len(order) == len(coef) else f"{len(order)} of {len(coef):,} {rows}"
    columns = "" if len(names) <= style.MAX_TICKS else f"{len(names):,} features"
    rows += ", outliers above the line" if is_outlier[order].any() else ""
    style.format_axes(ax, "Coefficients", columns, rows, grid=False)


def _draw_largest_coefficients(model: Any, ax: Axes) -> None:
    # With several classes, use each feature's coefficient of the largest magnitude.
    has_scales = model.feature_scales_ is not None  # version 0.1.0 did not save them
    slopes = np.atleast_2d(model.coef_) * (model.feature_scales_ if has_scales else 1)
    coef = slopes[np.abs(slopes).argmax(axis=0), np.arange(slopes.shape[1])]
    nonzero_count = np.count_nonzero(coef)
    largest = np.argsort(-np.abs(coef), kind="stable")[: min(nonzero_count, 20)]
    ax.barh(range(len(largest)), coef[largest], 0.7, color=INLIER_COLOR)
    ax.axvline(0, color=TEXT_COLOR, linewidth=0.6)
    margin = 0.6 + max(0, 6 - len(largest)) / 2
    ax.set_ylim(len(largest) - 1 + margin, -margin)
    style.set_tick_labels(ax.yaxis, [model.coef_names_[j] for j in largest])
    title = (
        "Coefficients"
        if nonzero_count == len(largest)
        else f"The {len(largest)} largest of {nonzero_count:,} coefficients"
    )
    label = "coefficient" + " × its feature's standard deviation" * has_scales
    style.format_axes(ax, title, label if nonzero_count else "no feature was kept", "")
    ax.grid(False)
