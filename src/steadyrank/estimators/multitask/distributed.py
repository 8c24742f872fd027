"""A Dask data frame as the source of a multi-task fit: after the shuffles, the rows stay put."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.estimators.cluster import Partition, as_series, list_partitions
from steadyrank.estimators.design.categories import Categories
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.design.repairs import Repairs
from steadyrank.estimators.inputs import labels, tuple_labels
from steadyrank.estimators.inputs.columns import mark_missing
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.feature_repair import (
    Observations,
    linearize_response,
    repair_partitions,
)
from steadyrank.estimators.multitask.grouping import Grouped, Layout, assign_blocks, split_by_code
from steadyrank.estimators.multitask.roles import Extras, Roles
from steadyrank.estimators.multitask.sources import (
    FindRoles,
    Source,
    count_classes,
    drop_weightless_rows,
    encode_classes,
    encode_tasks,
    join_classes,
)
from steadyrank.estimators.multitask.table_rows import Patch, join_patches
from steadyrank.estimators.multitask.times import order_by_time
from steadyrank.solvers.multitask.data import TaskBlock

# Larger than on threads, since each call costs a trip through the scheduler.
BLOCK_CELLS = 4_000_000
_MIN_BLOCKS = 4


class _Piece(NamedTuple):
    X: Array
    y: Array
    weights: Array
    codes: Array
    precision: Array
    extras: Extras
    indices: Array  # in the partition


class ClusterSource(Source):
    """The client sees each partition's labels and counts, never its rows."""

    local, columns = False, 0

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, roles: FindRoles, classify: bool
    ) -> None:
        self.roles, self._task = roles(Table(X._meta_nonempty))
        self._given = X, y, sample_weight
        self._parts = list_partitions(X, y, sample_weight, numeric=not classify)
        totals, found, sizes, classes = zip(
            *self._parts.map(_summarize_partition, self._task, classify), strict=True
        )
        if not any(map(len, found)):
            raise ValueError("sample_weight must hold at least one weight that is not zero.")
        self.tasks, codes = labels.unify_labels(
            [each for each in found if len(each)], "the task column"
        )
        self.sizes = np.bincount(np.concatenate(codes), np.concatenate(sizes)).astype(np.int64)
        self._mean_weight = sum(totals) / self.sizes.sum()
        self.classes = join_classes(list(classes)) if classify else None

    def build_features(self, baseline: bool) -> Features:
        parts, empty_columns = zip(*self._parts.map(_summarize_features, self.roles), strict=True)
        known = {j: column.levels for part in parts for j, column in part.categories.items()}
        unused = {j: Categories(x, np.zeros(len(x), np.int64)) for j, x in known.items()}
        parts = tuple(
            replace(part, categories=part.categories | {j: unused[j] for j in empty if j in known})
            for part, empty in zip(parts, empty_columns, strict=True)
        )
        return Features.join_summaries(list(parts), baseline)

    def find_group_labels(self) -> list[Array]:
        if not self.roles.groups:
            return []
        table = Table(self._given[0]._meta_nonempty)
        by_group = zip(*self._parts.map(_find_group_labels, self.roles), strict=True)
        return [
            tuple_labels.merge_labels(list(parts), [table.describe_column(j) for j in positions])
            for parts, positions in zip(by_group, self.roles.groups, strict=True)
        ]

    def group_rows(self, layout: Layout, pool: ThreadPoolExecutor | None) -> Grouped:
        task_blocks = assign_blocks(self.sizes, layout.width, BLOCK_CELLS, _MIN_BLOCKS)
        parts, (patches, repairs) = self._parts, self._repair_features(layout)
        arguments = layout, self._task, self.tasks, task_blocks, self._mean_weight, patches
        pieces = parts.regroup(_split_partition, int(task_blocks[-1]) + 1, *arguments)
        origins = pieces.apply(_list_origins)

        def restore_order(values: Blocks[Array], name: str) -> Any:
            returned = values.regroup(_split_by_partition, len(parts), origins)
            arrays = parts.apply(_scatter_values, returned)
            return as_series(self._given, parts, arrays, name, values.map(np.result_type)[0])

        precision = 1.0 if patches is None else pieces.apply(_assemble_precision)
        return Grouped(pieces.apply(_assemble_block, layout), restore_order, precision, repairs)

    def _repair_features(self, layout: Layout) -> tuple[Blocks[list[Patch]] | None, Repairs]:
        if not layout.allow_missing:
            return None, Repairs(sum(self._parts.map(_count_rows)))
        modal_class = 0
        if layout.classes is not None:
            modal_class = int(self._parts.sum(_count_class_codes, layout.classes).argmax())
        parts = self._parts.apply(_read_observations, layout, self._task, self.tasks, modal_class)
        return repair_partitions(parts, self.sizes, layout, self._task is not None)


def _summarize_partition(
    part: Partition, position: int | None, classify: bool
) -> tuple[float, Array, Array, Any]:
    table = Table(part.X)
    tasks, _, sizes = drop_weightless_rows(*encode_tasks(table, position), part.weights)
    total = len(table) if part.weights is None else float(part.weights.sum())
    return total, tasks, sizes, count_classes(part.y) if classify else None


def _summarize_features(part: Partition, roles: Roles) -> tuple[Features, list[int]]:
    """Also return the features with no value in this partition, whose kind is therefore unknown."""
    table, others = Table(part.X), roles.others
    positions = [j for j in range(table.shape[1]) if j not in others]
    empty = [j for j in positions if mark_missing(part.X.iloc[:, j]).all()]
    features = Features.summarize_columns(
        table, others + [j for j in empty if table.kinds[j] == "text"]
    )
    return replace(features, positions=positions), empty


def _count_rows(part: Partition) -> int:
    return len(part.X)


def _count_class_codes(part: Partition, classes: Array) -> Array:
    return np.bincount(encode_classes(part.y, classes), minlength=len(classes))


def _find_group_labels(part: Partition, roles: Roles) -> list[Array]:
    return roles.find_group_labels(Table(part.X))


def _encode_rows(
    part: Partition, layout: Layout, position: int | None, tasks: Array
) -> tuple[Table, Array, Array]:
    """Return the table, y as floats, and each row's task code, which is -1 for weight 0."""
    table = Table(part.X)
    found, codes = encode_tasks(table, position)
    codes = labels.find_label_codes(tasks, found, "the task column")[codes]
    y = part.y if layout.classes is None else encode_classes(part.y, layout.classes).astype(float)
    return table, y, codes if part.weights is None else np.where(part.weights > 0, codes, -1)


def _read_observations(
    part: Partition, layout: Layout, position: int | None, tasks: Array, modal_class: int
) -> Observations:
    table, y, codes = _encode_rows(part, layout, position, tasks)
    y = linearize_response(y, layout, layout.read_extras(table, y), modal_class)
    return Observations(layout.read_rows(table, allow_missing=True), y, codes)


def _split_partition(
    part: Partition,
    layout: Layout,
    position: int | None,
    tasks: Array,
    task_blocks: Array,
    mean_weight: float,
    patches: list[Patch] | None,
) -> list[_Piece]:
    table, y, codes = _encode_rows(part, layout, position, tasks)
    extras = layout.read_extras(table, y)
    repaired, precision = layout.read_rows(table, patches is not None), np.ones(len(table))
    if (patch := join_patches(patches or [])) is not None:
        repaired = patch.apply_changes(repaired, np.arange(len(table)))
        precision = patch.expand_precision(len(table))
    weights = precision if part.weights is None else precision * (part.weights / mean_weight)
    X, home = layout.build_matrix(repaired), np.where(codes >= 0, task_blocks[codes], -1)
    return [
        _Piece(
            X[rows],
            y[rows],
            weights[rows],
            codes[rows],
            precision[rows],
            extras.take_rows(rows),
            rows,
        )
        for rows in split_by_code(home, int(task_blocks[-1]) + 1)
    ]


def _order_pieces(pieces: list[_Piece]) -> Array:
    codes = np.concatenate([piece.codes for piece in pieces])
    if (times := Extras.join_parts([piece.extras for piece in pieces]).times) is None:
        return np.argsort(codes, kind="stable")
    return order_by_time(codes, times, np.concatenate([piece.y for piece in pieces]))


def _assemble_block(pieces: list[_Piece], layout: Layout) -> TaskBlock:
    order = _order_pieces(pieces)
    X, y, weights, codes = (np.concatenate([piece[k] for piece in pieces])[order] for k in range(4))
    return layout.build_block(
        X, y, weights, codes, Extras.join_parts([p.extras for p in pieces]).take_rows(order)
    )


def _assemble_precision(pieces: list[_Piece]) -> Array:
    return np.concatenate([piece.precision for piece in pieces])[_order_pieces(pieces)]


def _list_origins(pieces: list[_Piece]) -> tuple[Array, list[Array]]:
    return _order_pieces(pieces), [piece.indices for piece in pieces]


def _split_by_partition(
    values: Array, origins: tuple[Array, list[Array]]
) -> list[tuple[Array, Array]]:
    """Return, for each partition, the row indices of its nonzero values and those values."""
    order, row_indices = origins
    unsorted = np.empty_like(values)
    unsorted[order] = values
    runs = np.split(unsorted, np.cumsum([len(each) for each in row_indices[:-1]]).astype(int))
    return [(each[run != 0], run[run != 0]) for each, run in zip(row_indices, runs, strict=True)]


def _scatter_values(part: Partition, pieces: list[tuple[Array, Array]]) -> Array:
    row_indices, values = map(np.concatenate, zip(*pieces, strict=True))
    result = np.zeros(len(part.X), values.dtype)
    result[row_indices] = values
    return result
