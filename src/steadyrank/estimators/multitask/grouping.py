"""From rows in any order to blocks of whole tasks, and from per-row results back again."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from steadyrank.core.blocks import Blocks, LocalBlocks
from steadyrank.core.families import Family
from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features, Rows
from steadyrank.estimators.design.repairs import Repairs
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.roles import Extras, Roles, check_successes
from steadyrank.estimators.multitask.table_rows import OWNER, Patch, TableRows
from steadyrank.estimators.multitask.times import order_by_time
from steadyrank.solvers.features.cleaning import Cleaner
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts

# A block holds about this many numbers, so that its temporary arrays stay small.
BLOCK_CELLS = 1_500_000
# A larger table is read again when it is needed, in place of being copied.
HELD_CELLS = 50_000_000
# Below this many multiplications a pass, a second thread costs more than it saves.
_THREADED_WORK = 20_000_000
# With time, a row counts as this much wider. The common process has about 40 columns, and the
# filter is bound by memory unless its several copies of a block stay in the processor's cache.
_TIME_WIDTH = 300


@dataclass(frozen=True)
class Layout:
    """How rows become a `TaskBlock`: the features, and task t's family `families[kinds[t]]`.

    `group_labels` are the sorted labels of each further group. With `allow_missing`, missing
    features are filled, by `cleaner` if there is one, and if `robust` outlier cells are too.
    """

    features: Features
    families: tuple[Family, ...]
    kinds: Array
    intercept: bool
    roles: Roles
    group_labels: list[Array]
    classes: Array | None
    allow_missing: bool = False
    robust: bool = False
    cleaner: Cleaner | None = None

    @property
    def width(self) -> int:
        return self.features.n_terms + self.intercept

    def fits_in_memory(self, row_count: int) -> bool:
        """Return whether so many rows are few enough to be copied."""
        return row_count * self.width <= HELD_CELLS

    def read_rows(self, table: Table, allow_missing: bool = False) -> Rows:
        return self.features.read_rows(table, OWNER, allow_missing=allow_missing)

    def build_matrix(self, rows: Rows) -> Array:
        """Return a fresh array of the features, after a column of ones if there is an intercept."""
        values = self.features.expand_rows(rows)
        X = np.empty((len(values), values.shape[1] + self.intercept))
        X[:, : self.intercept], X[:, int(self.intercept) :] = 1, values
        return X

    def read_extras(self, table: Table, y: Array) -> Extras:
        """Read the columns that have a role, for rows with the responses `y`."""
        extras = self.roles.read_extras(table, self.features, self.group_labels, OWNER)
        if extras.trials is not None and self.roles.trials is not None:
            (index,) = self.features.locate_columns(table, [self.roles.trials], OWNER)
            check_successes(y, extras.trials, table.describe_column(index))
        return extras

    def build_block(
        self, X: Any, y: Array, weights: Array, codes: Array, extras: Extras
    ) -> TaskBlock:
        """Build a block from rows sorted by task code. Successes become a proportion."""
        if extras.trials is not None:
            trials = np.where(extras.trials > 0, extras.trials, 1e-9)
            y, weights = y / trials, weights * trials
        heads = np.flatnonzero(np.diff(codes, prepend=-1))
        starts, tasks = np.append(heads, len(codes)), codes[heads].astype(np.int64)
        by_task, classes = (
            (starts, tasks, self.kinds[tasks]),
            0 if self.classes is None else len(self.classes),
        )
        return TaskBlock(
            X,
            y,
            weights,
            *by_task,
            self.families,
            self.intercept,
            extras.offset,
            extras.groups,
            classes,
            extras.times,
        )


@dataclass(frozen=True)
class Grouped:
    """Blocks in the user's units, and the inverse of their row permutation.

    `restore(values, name)` takes an array for each block and returns the values in X's order, with
    the same dtype and 0 for rows that were left out. On Dask it is a lazy series called `name`.
    `precision` is the factor on each row's weight that comes from its missing values, and not from
    the user.
    """

    data: Blocks[TaskBlock]
    restore: Callable[[Blocks[Array], str], Any]
    precision: Blocks[Array] | float = 1.0
    repairs: Repairs = field(default_factory=Repairs)


def assign_blocks(sizes: Array, width: int, cells: int, least: int) -> Array:
    """Each task's block: runs of tasks with about `cells` numbers, and `least` runs if possible."""
    load = compute_starts(sizes * width + np.minimum(sizes, width) * width + 1500)
    count = max(least, int(load[-1] // cells))
    count += -count % least
    middles = (load[:-1] + load[1:]) / 2
    return np.unique((middles * count / load[-1]).astype(np.int64), return_inverse=True)[1]


def group_observations(
    source: TableRows,
    patch: Patch | None,
    extras: Extras,
    rows: Array | None,
    codes: Array,
    y: Array,
    weights: Array | None,
    layout: Layout,
    pool: ThreadPoolExecutor | None,
) -> Grouped:
    """Group observations, where observation i is row `rows[i]` of the table, or else row i.

    One with the code -1 is left out. The features are those of `source` with the `patch`.
    """
    precision = None
    if patch is not None:
        precision = patch.expand_precision(len(source.table))[slice(None) if rows is None else rows]
        weights = precision if weights is None else precision * weights
    order: Array | None
    if extras.times is not None:
        order = order_by_time(codes, extras.times if rows is None else extras.times[rows], y)
    else:
        order = None if (codes[1:] >= codes[:-1]).all() else _compute_stable_order(codes)
    sizes = np.bincount(codes + 1)
    skipped, sizes, width = int(sizes[0]), sizes[1:], layout.width
    width += _TIME_WIDTH * (extras.times is not None)
    work = int(sizes.sum()) * width**2 + 10 * int((np.minimum(sizes, width) ** 2).sum()) * width
    task_blocks = assign_blocks(sizes, width, BLOCK_CELLS, 2 if work > _THREADED_WORK else 1)
    edges = skipped + compute_starts(np.bincount(task_blocks, sizes))
    spans = [slice(int(a), int(b)) for a, b in pairwise(edges)]

    def build_design(chosen: Array | slice) -> Array:
        chosen = chosen if rows is None else rows[chosen]
        own = source.take_rows(chosen).read_rows()
        if patch is not None:
            indices = np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen
            own = patch.apply_changes(own, indices)
        return layout.build_matrix(own)

    def build_span(span: slice) -> TaskBlock:
        chosen = span if order is None else order[span]
        X = (
            build_design(chosen)
            if layout.fits_in_memory(len(codes))
            else partial(build_design, chosen)
        )
        counts = np.ones(span.stop - span.start) if weights is None else np.array(weights[chosen])
        return layout.build_block(
            X,
            np.array(y[chosen], float),
            counts,
            codes[chosen],
            extras.take_rows(chosen if rows is None else rows[chosen]),
        )

    count = len(codes)

    def restore_order(values: Blocks[Array], name: str) -> Array:
        arrays = values.gather()
        result = np.zeros(count, arrays[0].dtype)
        for span, array in zip(spans, arrays, strict=True):
            result[span if order is None else order[span]] = array
        return result

    data = LocalBlocks(spans, pool).apply(build_span)
    if precision is None:
        return Grouped(data, restore_order)
    return Grouped(
        data, restore_order, LocalBlocks(precision[x if order is None else order[x]] for x in spans)
    )


def split_by_code(codes: Array, count: int) -> list[Array]:
    """Return the indices of each code from 0 to `count` − 1, in order. The code -1 is left out."""
    ends = np.cumsum(np.bincount(codes + 1, minlength=count + 1))
    return np.split(_compute_stable_order(codes), ends[:-1])[1:]


def _compute_stable_order(codes: Array) -> Array:
    """NumPy sorts 16-bit keys in linear time, so the codes are sorted a half at a time."""
    keys = codes + 1
    order = np.argsort(keys.astype(np.uint16), kind="stable")
    if keys.max() >> 16:
        order = order[np.argsort((keys >> 16).astype(np.uint16)[order], kind="stable")]
    return order
