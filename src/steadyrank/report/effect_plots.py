"""A multi-task model's estimates with their intervals: the overall effects, and the groups."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from steadyrank.core.types import Array
from steadyrank.estimators.display.jobs.groups import LEVEL, get_noun
from steadyrank.estimators.display.jobs.multitask import describe_effect_scale
from steadyrank.estimators.display.text import format_value
from steadyrank.report import style
from steadyrank.report.scales import find_log_scale, find_percent_subject
from steadyrank.report.style import INLIER_COLOR, MUTED_COLOR, OUTLIER_COLOR, TEXT_COLOR

MAX_ROWS = 30


def effects(model: Any, ax: Axes | None = None, *, level: float = LEVEL) -> Axes:
    """Plot each feature's overall effect, its interval, and the range of the groups' effects.

    Each is for an increase by two standard deviations of its feature, or by 1 for a category or
    a 0/1 feature, so that they are comparable. Effects on a log scale are labelled in percent.
    """
    style.require_job(model, "effects", "multitask")
    subject, first_feature = find_percent_subject(model), int(model.fit_intercept)
    terms, table = model._compute_effects(level, "link")
    steps = np.append(1, model._compute_feature_sizes())[1 - first_feature :]
    rows = np.arange(first_feature * (len(terms) > 1), len(terms))
    rows = rows[~np.isnan(table["estimate"][rows])]
    rows = rows[np.argsort(-np.abs(table["estimate"] * steps)[rows], kind="stable")]
    title = "Overall effects"
    if len(rows) > MAX_ROWS:
        title, rows = f"The {MAX_ROWS} largest of {len(rows):,} effects", rows[:MAX_ROWS]
    estimate, lower, upper, between_sd = (
        (table[name] * steps)[rows] for name in ("estimate", "lower", "upper", "between_sd")
    )
    ax, y_positions = ax or style.create_axes(), np.arange(len(rows))
    if between_sd.any():
        legend_label = f"most {get_noun(model).many} (± 2 sd)"
        ax.barh(
            y_positions,
            4 * between_sd,
            0.55,
            estimate - 2 * between_sd,
            color=MUTED_COLOR,
            alpha=0.4,
            label=legend_label,
        )
    # Clip an infinite limit to beyond the largest finite one.
    magnitudes = np.abs([estimate, lower, upper])
    axis_limit = 1.2 * magnitudes[np.isfinite(magnitudes)].max(initial=0)
    limits = lower.clip(-axis_limit), upper.clip(max=axis_limit)
    _draw_intervals(ax, y_positions, estimate, *limits, INLIER_COLOR, f"{level:.0%} interval")
    ax.axvline(0, color=TEXT_COLOR, linewidth=0.6)
    names = [format_value(terms[j], 28) + _format_step(steps[j]) for j in rows]
    if subject and model.coef_names_:
        _format_interval_axes(ax, names, title, f"change in {subject}")
        style.set_percent_ticks(ax)
    else:
        _format_interval_axes(ax, names, title, f"added to {describe_effect_scale(model)}")
    return ax


def _format_step(step: float) -> str:
    return "" if step == 1 else f", per {format_value(float(f'{step:.3g}'))}"


def ranked_groups(
    model: Any,
    ax: Axes | None = None,
    *,
    term: str | None = None,
    group: Any = None,
    level: float = LEVEL,
) -> Axes:
    """Plot the tasks in descending order, with intervals if the method has them.

    They are ranked by the coefficient of `term`, or else by their level at the average features.
    With `group`, one of `other_groups`, the labels of that column are ranked.
    """
    style.require_job(model, "ranked_groups", "multitask")
    if model.coef_.ndim == 3:
        raise ValueError("plots.ranked_groups needs at most two classes.")
    group_index = model._find_group_number(group)
    if group_index is None or term is None:
        labels, estimate, half_widths = model._compute_ranking(term, group_index, level)
    else:
        labels, estimate, half_widths = _get_group_coefficients(model, group_index, term, level)
    scale, is_level = find_log_scale(model), group_index is None and term in (None, "intercept")
    convert = scale.convert_level if scale and is_level else np.asarray
    is_outlier = (
        np.isin(labels, model.outlier_tasks_)
        if group_index is None
        else np.zeros(len(labels), bool)
    )
    noun, order = get_noun(model, group_index), np.argsort(-estimate, kind="stable")
    names = [format_value(label, 28) for label in labels[_select_extremes(order)]]
    y_positions, omitted_count, order = (
        np.arange(len(names)),
        len(order) - len(names),
        _select_extremes(order),
    )
    if omitted_count:
        names.insert(MAX_ROWS // 2, f"({omitted_count:,} more)")
        y_positions += y_positions >= MAX_ROWS // 2
    ax = ax or style.create_axes()
    ax.axvline(
        np.median(convert(estimate)),
        color=TEXT_COLOR,
        linestyle="--",
        linewidth=0.8,
        label="median",
    )
    inlier_label = f"{level:.0%} interval" if half_widths.any() else "estimate"
    for selected, color, legend_label in (
        (~is_outlier[order], INLIER_COLOR, inlier_label),
        (is_outlier[order], OUTLIER_COLOR, "outlier"),
    ):
        if selected.any():
            center, width = estimate[order[selected]], half_widths[order[selected]]
            center, lower, upper = map(convert, (center, center - width, center + width))
            _draw_intervals(ax, y_positions[selected], center, lower, upper, color, legend_label)
    if is_level:
        xlabel = scale.level_name if scale else describe_effect_scale(model)
        xlabel += ", at the average features" * bool(model.coef_names_ and term is None)
    elif scale:
        xlabel = f"change in {scale.subject}" + " for one more unit" * (term is not None)
    else:
        xlabel = f"added to {describe_effect_scale(model)}" + " by one more unit" * (
            term is not None
        )
    _format_interval_axes(
        ax, names, f"{noun.title} by {'level' if term is None else format_value(term, 28)}", xlabel
    )
    if scale and not is_level:
        style.set_percent_ticks(ax)
    return ax


def _get_group_coefficients(
    model: Any, group: int, term: str, level: float
) -> tuple[Array, Array, Array]:
    """Return the labels of `group`, their coefficients of `term`, and interval half-widths."""
    keys, columns = model._compute_task_effects(level, group)
    selected = keys["term"] == term
    if not selected.any():
        raise ValueError(
            f"term must be one that varies by {model._get_group_name(group)!r}, that is one of "
            f"{list(dict.fromkeys(keys['term']))}, not {term!r}."
        )
    estimates = columns["estimate"][selected]
    return model.group_labels_[group], estimates, columns["upper"][selected] - estimates


def _select_extremes(order: Array) -> Array:
    half_count = MAX_ROWS // 2
    return order if len(order) <= MAX_ROWS else np.append(order[:half_count], order[-half_count:])


def _draw_intervals(
    ax: Axes, y_positions: Array, center: Array, lower: Array, upper: Array, color: str, label: str
) -> None:
    ax.hlines(y_positions, lower, upper, color=color, linewidth=1.6)
    ax.plot(center, y_positions, "o", color=color, markersize=4.5, label=label)


def _format_interval_axes(ax: Axes, names: list[str], title: str, xlabel: str) -> None:
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.use_sticky_edges = False
    ax.autoscale_view(scaley=False)
    style.format_axes(ax, title, xlabel, "")
    style.add_legend(ax)
