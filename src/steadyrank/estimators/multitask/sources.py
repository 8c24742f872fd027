"""The training data of a multi-task fit, in memory or on a cluster, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from steadyrank.core.blocks import Blocks, LocalBlocks
from steadyrank.core.types import Array
from steadyrank.estimators.design.categories import Categories, find_level_codes
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.design.repairs import Repairs
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import (
    as_vector,
    check_alignment,
    check_response,
    check_rows,
    check_weights,
    get_shape,
)
from steadyrank.estimators.inputs.columns import as_column, decode_column, unmask_array
from steadyrank.estimators.inputs.table import Table, as_floats, refuse_non_finite
from steadyrank.estimators.multitask.feature_repair import (
    Observations,
    linearize_response,
    repair_partitions,
)
from steadyrank.estimators.multitask.grouping import Grouped, Layout, group_observations
from steadyrank.estimators.multitask.roles import Extras, Roles
from steadyrank.estimators.multitask.table_rows import Patch, TableRows, join_patches

# From a table: the roles by their positions in the training table, and the task's in this one.
FindRoles = Callable[[Table], tuple[Roles, int | None]]


class Source(ABC):
    """`tasks` are the sorted labels of the tasks with any weight, and `sizes` their rows.

    `classes` is None for a regression. `columns` is the number of columns of a 2-D y, else 0.
    """

    tasks: Array
    sizes: Array
    classes: Array | None
    columns: int
    column_codes: Array
    roles: Roles
    local: bool

    @abstractmethod
    def build_features(self, baseline: bool) -> Features:
        """Every column without a role."""

    @abstractmethod
    def find_group_labels(self) -> list[Array]:
        """Return the sorted labels of each further group."""

    @abstractmethod
    def group_rows(self, layout: Layout, pool: ThreadPoolExecutor | None) -> Grouped:
        """The blocks. Weights have a mean of 1, and a classifier's y is its class's position."""


class LocalSource(Source):
    """Arrays or data frames."""

    local = True

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, roles: FindRoles, classify: bool
    ) -> None:
        self._table = table = Table(X)
        check_rows(y, len(table), "y")
        check_alignment(X, y, sample_weight)
        self._weights = check_weights(sample_weight, len(table))
        self._rows: Array | None = None
        self.roles, self._task = roles(table)
        shape = get_shape(y)
        self.columns = shape[1] if len(shape) == 2 and self._task is None else 0
        if self.columns == 1 and classify:
            self.columns = 0
        if self.columns and self.roles.others:
            raise ValueError(
                "With a 2-D y, every column of X is a feature. For other_groups, exposure, "
                "trials, offset or time, give a long table and `task`."
            )
        if self.columns:
            self._read_columns(y)
        else:
            if len(shape) == 2 and shape[1] > 1:
                raise ValueError("With `task`, y must have one column; without, each is a task.")
            self._y = read_class_column(y) if classify else check_response(y, len(table))
            self.tasks, self._codes = encode_tasks(table, self._task)
        self.classes = join_classes([count_classes(self._y)]) if classify else None
        self.tasks, self._codes, self.sizes = drop_weightless_rows(
            self.tasks, self._codes, self._weights
        )

    def build_features(self, baseline: bool) -> Features:
        return Features.join_summaries(
            [Features.summarize_columns(self._table, self.roles.others)], baseline
        )

    def find_group_labels(self) -> list[Array]:
        return self.roles.find_group_labels(self._table)

    def group_rows(self, layout: Layout, pool: ThreadPoolExecutor | None) -> Grouped:
        y = self._y if layout.classes is None else encode_classes(self._y, layout.classes)
        weights = self._weights
        if weights is not None:
            weights = weights / weights.max()
            weights /= weights[weights > 0].mean()
        extras = layout.read_extras(self._table, y)
        source = TableRows.create(
            self._table,
            layout.features,
            layout.allow_missing,
            layout.fits_in_memory(len(self._table)),
        )
        patch, repairs = self._repair_features(source, layout, y, extras, pool)
        grouped = group_observations(
            source, patch, extras, self._rows, self._codes, y, weights, layout, pool
        )
        grouped = replace(grouped, repairs=repairs)
        if not self.columns:
            return grouped

        def restore_order(values: Blocks[Array], name: str) -> Array:
            observed = grouped.restore(values, name)
            result = np.zeros((len(self._table), self.columns), observed.dtype)
            result[self._rows, self._task_indices] = observed
            return result

        return replace(grouped, restore=restore_order)

    def _repair_features(
        self,
        rows: TableRows,
        layout: Layout,
        y: Array,
        extras: Extras,
        pool: ThreadPoolExecutor | None,
    ) -> tuple[Patch | None, Repairs]:
        count = len(self._table)
        if not layout.allow_missing:
            return None, Repairs(count)
        modal_class = 0 if layout.classes is None else int(np.bincount(y).argmax())
        y, tasks, sizes = (
            linearize_response(y, layout, extras, modal_class),
            self._codes,
            self.sizes,
        )
        if self._rows is not None:  # a row of X has a response in each of several tasks
            observed = np.bincount(self._rows, tasks >= 0, count)
            y = np.bincount(self._rows, y, count) / np.maximum(observed, 1)
            tasks, sizes = np.where(observed, 0, -1), np.array([np.count_nonzero(observed)])
        parts = LocalBlocks([Observations(rows, y, tasks)], pool)
        patches, repairs = repair_partitions(parts, sizes, layout, self._task is not None)
        return join_patches(patches.gather()[0]), repairs

    def _read_columns(self, y: Any) -> None:
        """Each column of y is a task, and NaN means unobserved."""
        table = Table(y)
        values = table.read_numbers(range(self.columns), allow_missing=True)
        self._task_indices, self._rows = np.nonzero(~np.isnan(values.T))
        self._y = as_floats(values[self._rows, self._task_indices], "y")
        names = np.arange(self.columns) if table.names is None else table.names
        self.tasks, self.column_codes = labels.encode_labels(names, "the columns of y")
        self._codes = self.column_codes[self._task_indices]
        if self._weights is not None:
            self._weights = self._weights[self._rows]
        observed = np.bincount(self._task_indices, self._weights, self.columns)
        if not observed.all():
            raise ValueError(
                f"In y, {table.describe_column(int(observed.argmin()))} has no values."
            )


def encode_tasks(table: Table, position: int | None) -> tuple[Array, Array]:
    """Return the tasks' labels and each row's code. Without a task column, all rows are task 0."""
    if position is None:
        return np.zeros(1, np.int64), np.zeros(len(table), np.int32)
    return labels.encode_labels(table.get_column(position), table.describe_column(position))


def drop_weightless_rows(
    tasks: Array, codes: Array, weights: Array | None
) -> tuple[Array, Array, Array]:
    """Rows of weight 0 get the code -1, and tasks without other rows vanish. Also the sizes."""
    if weights is None or weights.all():
        return tasks, codes, np.bincount(codes, minlength=len(tasks))
    sizes = np.bincount(codes[weights > 0], minlength=len(tasks))
    renumbered = np.cumsum(sizes > 0, dtype=np.int32) - 1
    return tasks[sizes > 0], np.where(weights > 0, renumbered[codes], -1), sizes[sizes > 0]


def read_class_column(y: Any) -> Any:
    """Return a classifier's y as one column, in a type that `labels.encode_labels` reads."""
    column = decode_column(as_column(y)) if len(getattr(y, "shape", ())) < 2 else unmask_array(y)
    return column if len(column.shape) == 1 else as_vector(column)


def count_classes(y: Any) -> Categories:
    """The spellings in some of y, in its own type where it is an array of numbers or text."""
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "f":
        refuse_non_finite(np.asarray(y), "y")
        check_classification_targets(np.unique(y)[:3])
    found = Categories.count_levels(y, "y", fractions=False)
    plain = isinstance(dtype, np.dtype) and dtype.kind in "fiuU"
    return Categories(found.levels.astype(dtype), found.counts) if plain else found


def join_classes(parts: list[Categories]) -> Array:
    """Return the sorted classes."""
    return Categories.join_parts(parts, "y").levels


def encode_classes(y: Any, classes: Array) -> Array:
    """Return each label's position among `classes`."""
    codes = find_level_codes(classes, y, "y")
    if codes.min() < 0:
        raise ValueError(f"y holds the class {np.asarray(y)[codes.argmin()]!r}, which is new.")
    return codes
