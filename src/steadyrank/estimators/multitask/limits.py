"""Input that the multi-task solvers refuse, before any long work."""

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import BINOMIAL, POISSON
from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.multitask.grouping import Layout
from steadyrank.estimators.multitask.sources import Source
from steadyrank.estimators.multitask.times import TimeScale
from steadyrank.solvers.mixed.time.terms import count_periods
from steadyrank.solvers.multitask.data import TaskBlock, count_label_changes, sort_by_task
from steadyrank.solvers.multitask.solution import TaskSolution

MAX_FEATURES = 2000
MAX_CLASSES = 100
# What one process is asked to hold: the encoded rows, or a Hessian for each task.
MAX_CELLS = 2_000_000_000
MAX_HESSIAN_CELLS = 500_000_000


def refuse_oversize(source: Source, layout: Layout, method: str) -> None:
    """Refuse shapes that would exhaust time or memory."""
    layout.features.refuse_identifiers()
    features, tasks = len(Contrasts(layout.features)), len(source.tasks)
    if not features and (method != "hierarchical" or not layout.intercept):
        raise ValueError(
            'X has no features, which leaves nothing to fit but with method="auto" and an '
            "intercept."
        )
    if features > MAX_FEATURES:
        raise ValueError(
            f"X has {features:,} features after encoding; the limit is {MAX_FEATURES:,}. "
            "Drop or combine some, or select them first with RobustLasso."
        )
    cells = int(source.sizes.sum()) * features
    if source.local and cells > MAX_CELLS:
        raise ValueError(
            f"The tasks' rows times the features come to {cells:,} numbers; the limit in one "
            f"process is {MAX_CELLS:,}. Pass a Dask data frame instead."
        )
    if source.local and method != "hierarchical" and tasks * features**2 > MAX_HESSIAN_CELLS:
        raise ValueError(
            f'method="{method}" holds tasks × features² = {tasks * features**2:,} numbers; the '
            f'limit is {MAX_HESSIAN_CELLS:,}. Use method="auto", which does not.'
        )


def refuse_roles(layout: Layout, method: str, product_count: int) -> None:
    """Refuse a role that the family or the method has no use for."""
    roles = layout.roles
    if roles.exposure is not None and layout.families != (POISSON,):
        raise ValueError('exposure needs family="poisson". For any other, there is offset.')
    if roles.trials is not None and layout.families != (BINOMIAL,):
        raise ValueError('trials needs family="binomial".')
    if roles.time is not None and not layout.intercept:
        raise ValueError("time needs fit_intercept=True, since it is the levels that move.")
    used = {
        "other_groups": roles.groups,
        "common": roles.common and method != "pooled",
        "interactions": product_count,
        "time": roles.time is not None,
    }
    for setting in (name for name, given in used.items() if given and method != "hierarchical"):
        raise ValueError(
            f'{setting} needs method="auto" with "auto" penalties and a Gaussian, binomial or '
            "Poisson family."
        )


def refuse_classes(classes: Array | None) -> None:
    """Refuse too few or too many classes."""
    if classes is not None and len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least 2 are needed.")
    if classes is not None and len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES}.")


def refuse_responses(data: Blocks[TaskBlock], tasks: Array) -> None:
    """Refuse a response that its task's family cannot produce."""
    for found in data.map(_find_impossible_response):
        if found:
            task, value, family = found
            raise ValueError(
                f"y is {value:g} in the task {tasks[[task]].tolist()[0]!r}, which the {family} "
                "family does not allow."
            )


def refuse_crossed_groups(data: Blocks[TaskBlock], names: list[str]) -> None:
    """Refuse further groups that a task's process could not be filtered apart from."""
    for name, changes in zip(names, data.sum(count_label_changes), strict=True):
        if changes:
            raise ValueError(
                f"With time, each of other_groups must be constant inside a task, but {name!r} is "
                "not. Give it as a feature, or make each combination a task."
            )


def refuse_one_period(data: Blocks[TaskBlock]) -> None:
    if len(count_periods(data)[0]) < 2:
        raise ValueError("time has one value in all rows, which cannot show how the levels move.")


def refuse_earlier_rows(
    data: Blocks[TaskBlock],
    solution: TaskSolution,
    codes: Array,
    tasks: Array,
    scale: TimeScale,
    dated: bool,
) -> None:
    """Refuse rows of a known task before its last period, or in it unless periods repeat.

    `codes` are the old indices of the `tasks` in `data`, or −1.
    """
    assert solution.paths is not None
    assert solution.shared.model is not None
    assert solution.shared.model.path is not None
    first, last = sort_by_task(data.map(_list_first_times))[1], solution.paths.last[codes]
    early = (codes >= 0) & (first < last if solution.shared.model.path.repeated else first <= last)
    if early.any():
        k = early.argmax()
        new, old = (scale.format_time(x[k], dated) for x in (first, last))
        raise ValueError(
            f"The task {tasks[[k]].tolist()[0]!r} has a new row at {new}, but the model has it up "
            f"to {old} ({early.sum()} such tasks in all). The model keeps only each task's last "
            "state, so give later rows, or fit again."
        )


def _list_first_times(block: TaskBlock) -> tuple[Array, Array]:
    assert block.times is not None
    return block.tasks, block.times[block.starts[:-1]]


def _find_impossible_response(block: TaskBlock) -> tuple[int, float, str] | None:
    for kind, family in enumerate(block.families):
        if family in (BINOMIAL, POISSON):
            bad = (block.y < 0) | ((block.y > 1) & (family == BINOMIAL))
            bad &= block.repeat_by_row(block.kinds) == kind
            if bad.any():
                row = int(np.argmax(bad))
                return int(block.repeat_by_row(block.tasks)[row]), float(block.y[row]), family.name
    return None
