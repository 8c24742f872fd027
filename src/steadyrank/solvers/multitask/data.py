"""A block of whole tasks, and sums and medians over each task's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.calibration import LinkName
from steadyrank.core.families import BINOMIAL, GAUSSIAN, POISSON, QUASI_POISSON, Family
from steadyrank.core.jit import kernel
from steadyrank.core.linalg import multiply_rows
from steadyrank.core.scale import compute_run_medians
from steadyrank.core.types import Array

_BY_ROW = ("design", "y", "weights", "offset", "groups", "times")


@dataclass(frozen=True)
class TaskBlock:
    """Task number `tasks[t]` has the rows `starts[t]:starts[t + 1]` and `families[kinds[t]]`.

    Weights are positive precisions. With `intercept`, column 0 of X is all ones.
    `design` is X, or for a large table a function that makes it, which saves holding a copy.
    `offset` is added to η. `groups` has a column of codes for each further grouping. With more than
    two `classes`, y holds their codes. Rows with `times` are in their order within each task.
    """

    design: Array | Callable[[], Array]
    y: Array
    weights: Array
    starts: Array
    tasks: Array
    kinds: Array
    families: tuple[Family, ...]
    intercept: bool
    offset: Array | None = None
    groups: Array | None = None
    classes: int = 0
    times: Array | None = None

    @property
    def X(self) -> Array:
        return np.ascontiguousarray(self.design() if callable(self.design) else self.design)

    @property
    def quadratic(self) -> bool:
        """Whether the quadratic model of the loss is the loss itself."""
        return self.families == (GAUSSIAN,)

    @property
    def log_link(self) -> bool:
        return self.families in ((POISSON,), (QUASI_POISSON,))

    @property
    def link(self) -> LinkName:
        """The link of a block that is `usual`."""
        return "identity" if self.quadratic else "log" if self.log_link else "logit"

    @property
    def usual(self) -> bool:
        """Whether all tasks are Gaussian, all binomial or all under the log link."""
        return self.families in ((GAUSSIAN,), (BINOMIAL,)) or self.log_link

    def add_offset(self, eta: Array) -> Array:
        return eta if self.offset is None else eta + self.offset

    def materialize_design(self) -> TaskBlock:
        """Return the same block with X made once, for work that reads it many times."""
        return replace(self, design=self.X)

    @property
    def sizes(self) -> Array:
        """Each task's number of rows."""
        return self.starts[1:] - self.starts[:-1]

    def sum_by_task(self, values: Array) -> Array:
        """Return the sum of `values` over each task's rows."""
        return np.add.reduceat(values, self.starts[:-1])

    def compute_task_medians(self, values: Array) -> Array:
        """Return the weighted median of `values` in each task."""
        return compute_run_medians(values, self.weights, self.starts)

    def repeat_by_row(self, values: Array) -> Array:
        """Return one value for each task, repeated for each of its rows."""
        return values.repeat(self.sizes, axis=0)

    def mark_varying_columns(self) -> Array:
        """Return whether each column of X ever differs inside a task."""
        X = self.X
        changes = X[1:] != X[:-1]
        changes[self.starts[1:-1] - 1] = False
        return changes.any(axis=0)

    def compute_predictor(self, coef: Array) -> Array:
        """η for each row."""
        return compute_predictor(self.X, self.starts, np.ascontiguousarray(coef))

    def correlate_columns(self, values: Array) -> Array:
        """Xᵀ `values` for each task."""
        return correlate_columns(self.X, self.starts, values)

    def call_family(self, method: str, *columns: Array) -> Array:
        """Call a method of `Family` on columns with one value a row, each row under its own.

        Here η is without the offset.
        """
        if self.offset is None:
            return self._dispatch_by_family(method, *columns)
        if method == "compute_start":
            return self._dispatch_by_family(method, *columns) - self.offset
        return self._dispatch_by_family(method, columns[0] + self.offset, *columns[1:])

    def _dispatch_by_family(self, method: str, *columns: Array) -> Array:
        if len(self.families) == 1:
            return getattr(self.families[0], method)(*columns)
        result, kinds = np.empty(len(self.y)), self.repeat_by_row(self.kinds)
        for kind, family in enumerate(self.families):
            result[kinds == kind] = getattr(family, method)(*(c[kinds == kind] for c in columns))
        return result

    def take_tasks(self, chosen: Array) -> TaskBlock:
        """Return the tasks at these positions."""
        part = self.take_rows(*take_runs(self.starts, chosen))
        return replace(part, tasks=self.tasks[chosen], kinds=self.kinds[chosen])

    def take_rows(self, chosen: Array, starts: Array) -> TaskBlock:
        """Return the given rows, among which the tasks have these `starts`."""
        columns = {name: getattr(self, name) for name in _BY_ROW} | {"design": self.X}
        taken: dict[str, Any] = {
            name: None if x is None else x[chosen] for name, x in columns.items()
        }
        return replace(self, starts=starts, **taken)


def materialize_blocks(data: Blocks[TaskBlock]) -> Blocks[TaskBlock]:
    """`TaskBlock.materialize_design` for each block."""
    return data.apply(TaskBlock.materialize_design) if any(data.map(_is_deferred)) else data


def _is_deferred(block: TaskBlock) -> bool:
    return callable(block.design)


def count_label_changes(block: TaskBlock) -> Array:
    """Return, for each further group, the rows whose label is not that of their task's first."""
    assert block.groups is not None
    return np.count_nonzero(
        block.groups != block.repeat_by_row(block.groups[block.starts[:-1]]), axis=0
    )


def join_blocks(blocks: list[TaskBlock]) -> TaskBlock:
    """Return one block with the tasks of all."""
    names = [n for n in (*_BY_ROW, "tasks", "kinds") if getattr(blocks[0], n) is not None]
    stacked: dict[str, Any] = {n: np.concatenate([getattr(b, n) for b in blocks]) for n in names}
    return replace(blocks[0], starts=join_runs([b.starts for b in blocks]), **stacked)


def sort_by_task(parts: Sequence[tuple[Array, ...]]) -> list[Array]:
    """Join each block's arrays, of which the first holds the task numbers, and sort by those."""
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0])
    return [column[order] for column in columns]


def compute_starts(lengths: Array) -> Array:
    """Return where runs of these lengths start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def join_runs(starts: list[Array]) -> Array:
    """Return the starts of several lists of runs, laid end to end."""
    return compute_starts(np.concatenate([np.diff(each) for each in starts]))


def take_runs(starts: Array, chosen: Array) -> tuple[Array, Array]:
    """Return the rows of the chosen runs, and the starts of the runs among those rows."""
    lengths = np.diff(starts)[chosen]
    new = compute_starts(lengths)
    return np.arange(new[-1]) + np.repeat(starts[:-1][chosen] - new[:-1], lengths), new


@kernel
def compute_predictor(X: Array, starts: Array, coef: Array) -> Array:
    """Return each row of X times the coefficients of its run."""
    eta = np.empty(len(X))
    for t in range(len(coef)):
        for i in range(starts[t], starts[t + 1]):
            eta[np.uint64(i)] = multiply_rows(X, i, coef, t, X.shape[1])
    return eta


@kernel
def correlate_columns(X: Array, starts: Array, values: Array) -> Array:
    """Return the sum of each run's rows of X, weighted by `values`."""
    result = np.zeros((len(starts) - 1, X.shape[1]))
    for t in range(len(result)):
        for i in range(starts[t], starts[t + 1]):
            for j in range(X.shape[1]):
                result[t, j] += X[i, j] * values[i]
    return result
