"""The table of every group of a multi-task model. `group_table.js` sorts, filters and pages it."""

import json
from html import escape
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.display.jobs.groups import LEVEL, Noun, get_noun
from steadyrank.estimators.display.jobs.multitask import describe_effect_scale
from steadyrank.estimators.display.text import escape_control, format_label, format_value
from steadyrank.report.scales import find_log_scale, find_percent_subject, format_percent

PAGE_ROWS = 100
# Columns of effects: at most this many, and fewer if the table would have more cells than this.
MAX_TERMS, _MIN_TERMS, _MAX_EFFECT_CELLS = 20, 3, 400_000
# A cell's flag is an index into these CSS classes.
_FLAG_CLASSES = "", "flagged", "flagged significant"


class Column(NamedTuple):
    """`flags` has an index into `_FLAG_CLASSES` for each cell. `filter_name` describes a flag."""

    name: str
    cells: list[str]
    flags: list[int] | None = None
    filter_name: str = ""


def find_varying_terms(model: Any) -> Array:
    """Return the indices of the terms whose coefficients differ between tasks, most variable first.

    With more than two classes, the indices run over the terms of each class in turn.
    """
    coef = model._compute_link_slopes(LEVEL)[0]
    deviations = coef.std(axis=0) * np.resize(model._compute_feature_sizes(), coef.shape[1])
    varying = np.flatnonzero(np.ptp(coef, axis=0) > 1e-9 * np.abs(coef).max(axis=0))
    return varying[np.argsort(-deviations[varying], kind="stable")]


def render_group_table(model: Any, group: int | None = None) -> str:
    """Return the table of the tasks, or of the labels of the further group with index `group`."""
    noun, labels = (
        get_noun(model, group),
        model.tasks_ if group is None else model.group_labels_[group],
    )
    if len(labels) < 2:
        return ""
    columns, note = (
        _list_task_columns(model) if group is None else _list_group_columns(model, group)
    )
    columns.insert(0, Column(noun.one, [escape_control(format_label(label)) for label in labels]))
    return _render_table(columns, noun, note)


def _list_task_columns(model: Any) -> tuple[list[Column], str]:
    """Return the columns after the labels, and the text that explains them."""
    scale, noun, notes = find_log_scale(model), get_noun(model), []
    columns = [Column("rows", [f"{size:,}" for size in model.task_sizes_.tolist()])]
    if model.coef_.ndim == 2 and model.fit_intercept:
        levels = model._compute_ranking(None, None, LEVEL)[1]
        levels = scale.convert_level(levels) if scale else levels
        columns.append(Column("level", _format_numbers(levels)))
        notes.append(
            f"The level is {scale.level_name if scale else describe_effect_scale(model)}"
            f"{' at the average features' * bool(model.coef_names_)}."
        )
    effect_columns, effect_note = _list_task_effects(model)
    columns += effect_columns
    if effect_columns or len(model.outlier_tasks_):
        flags = 2 * np.isin(model.tasks_, model.outlier_tasks_)
        scores = [f"{score:.2f}" for score in model.task_scores_.tolist()]
        columns.append(Column("outlier score", scores, flags.tolist(), f"Outlier {noun.many}"))
    return columns, " ".join([*notes, effect_note])


def _list_task_effects(model: Any) -> tuple[list[Column], str]:
    names, noun, subject = model.coef_names_, get_noun(model), find_percent_subject(model)
    if not names:
        return [], ""
    if model.coef_.ndim == 3:
        names = [f"{format_label(label)}: {name}" for label in model.classes_ for name in names]
    (slopes, half_widths), varying = model._compute_link_slopes(LEVEL), find_varying_terms(model)
    overall = (
        model._get_effects("link").estimates[1:] if model._has_effects else np.median(slopes, 0)
    )
    columns = []
    for j in np.sort(varying[: _get_term_limit(len(slopes))]):
        widths = np.inf if half_widths is None else half_widths[:, j]
        columns.append(_build_effect_column(names[j], slopes[:, j], widths, overall[j], subject))
    notes = [_describe_effects(model, noun, subject, half_widths is not None)] if columns else []
    if len(columns) < len(varying):
        notes.append(f"These are the {len(columns)} of {len(varying):,} effects that differ most.")
    elif len(columns) < len(names):
        notes.append(f"An effect that is the same in all {noun.many} has no column.")
    return columns, " ".join(notes)


def _list_group_columns(model: Any, group: int) -> tuple[list[Column], str]:
    scale, noun = find_log_scale(model), get_noun(model, group)
    levels, subject = (
        model._compute_ranking(None, group, LEVEL)[1],
        scale.subject if scale else None,
    )
    columns = [Column("level", _format_effects(levels, subject))]
    meaning = f"the change in {subject}" if subject else f"added to {describe_effect_scale(model)}"
    note = f"The level is {meaning}, against a typical {noun.one}."
    keys, values = model._compute_task_effects(LEVEL, group)
    terms = [term for term in dict.fromkeys(keys["term"]) if term in model.coef_names_]
    for term in terms[: _get_term_limit(len(levels))]:
        rows = keys["term"] == term
        estimate, deviation, upper = (values[x][rows] for x in ("estimate", "deviation", "upper"))
        overall = estimate[0] - deviation[0]
        columns.append(_build_effect_column(term, estimate, upper - estimate, overall, subject))
    return columns, f"{note} {_describe_effects(model, noun, subject, True)}" if terms else note


def _get_term_limit(row_count: int) -> int:
    return int(np.clip(_MAX_EFFECT_CELLS // row_count, _MIN_TERMS, MAX_TERMS))


def _build_effect_column(
    term: str, estimates: Array, half_widths: Array | float, overall: float, subject: str | None
) -> Column:
    is_opposite = np.sign(estimates) * np.sign(overall) < 0
    flags = is_opposite * (1 + (np.abs(estimates) > half_widths))
    name, cells = format_value(term, 60), _format_effects(estimates, subject)
    return Column(name, cells, flags.tolist(), f"Opposite sign: {name}")


def _describe_effects(model: Any, noun: Noun, subject: str | None, has_intervals: bool) -> str:
    if subject:
        meaning = f"the change in {subject} for one more unit of a feature"
    else:
        target = "a class's score" if model.coef_.ndim == 3 else describe_effect_scale(model)
        meaning = f"what one more unit of a feature adds to {target}"
    reference = "overall" if model._has_effects else "median"
    certainty = f", and bold if its {LEVEL:.0%} interval excludes 0" * has_intervals
    return (
        f"An effect is {meaning} in that {noun.one}. It is marked ◆ if its sign is opposite to "
        f"the {reference} effect's{certainty}."
    )


def _format_effects(values: Array, subject: str | None) -> list[str]:
    """Return percentages if `values` are log ratios of a `subject`, and else plain numbers."""
    return [format_percent(x) for x in values.tolist()] if subject else _format_numbers(values)


def _format_numbers(values: Array) -> list[str]:
    return [format_value(value) for value in values.tolist()]


def _render_table(columns: list[Column], noun: Noun, note: str) -> str:
    """The first page is also HTML, for viewers that run no script. All rows are JSON."""
    count = len(columns[0].cells)
    header = "".join(
        f'<th scope="col"><button type="button">{escape(x.name)}</button></th>' for x in columns
    )
    body = "".join(_render_row(columns, row) for row in range(min(count, PAGE_ROWS)))
    options = "".join(
        f'<option value="{k}">{escape(x.filter_name)} ({np.count_nonzero(x.flags):,})</option>'
        for k, x in enumerate(columns)
        if x.flags and any(x.flags)
    )
    select = (
        f'<select aria-label="Filter"><option value="">All {noun.many}</option>{options}</select>'
    )
    data = {
        "pageRows": PAGE_ROWS,
        "flagClasses": _FLAG_CLASSES,
        "columns": [{"cells": x.cells, "flags": x.flags} for x in columns],
    }
    # Without "<", no label can end the script element.
    payload = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    fallback = f"The first {PAGE_ROWS} of {count:,}. The others need JavaScript." * (
        count > PAGE_ROWS
    )
    return (
        f'<section class="groups"><h3>All {noun.format_count(count)}</h3><p>{escape(note)}</p>'
        f'<div class="controls" hidden><input type="search" placeholder="Search {noun.many}" '
        f'aria-label="Search {noun.many}">{select if options else ""}</div>'
        f'<div class="scroll" tabindex="0"><table><thead><tr>{header}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
        f'<div class="pager"><output>{fallback}</output>'
        '<button type="button" name="previous" hidden>Previous</button>'
        '<button type="button" name="next" hidden>Next</button></div>'
        f'<script type="application/json">{payload}</script></section>'
    )


def _render_row(columns: list[Column], row: int) -> str:
    cells = (
        f'<td class="{_FLAG_CLASSES[x.flags[row]]}">' if x.flags and x.flags[row] else "<td>"
        for x in columns
    )
    pairs = zip(cells, columns, strict=True)
    return f"<tr>{''.join(f'{tag}{escape(x.cells[row])}</td>' for tag, x in pairs)}</tr>"
