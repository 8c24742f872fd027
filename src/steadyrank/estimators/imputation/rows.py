"""The groups and times of a table's rows, and the rows that are learned from, in a
canonical order.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.imputation.columns import OWNER, list_numeric_columns, to_doubles
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.columns import drop_missing, mark_missing
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.times import read_times
from steadyrank.solvers.features.ordering import find_ordering, hash_integers, hash_rows
from steadyrank.solvers.imputation.fitting import sample_learning_rows
from steadyrank.solvers.imputation.marginals import compute_extremes
from steadyrank.solvers.imputation.series import Series
from steadyrank.solvers.imputation.settings import Cells

# Rows are hashed so many at a time. A sample of grouped rows is drawn in runs of this length.
_HASHED_ROWS, _RUN_ROWS = 16_384, 200


class Roles(NamedTuple):
    """The positions of the `group` and the `time` column, and whether that holds dates."""

    group: int | None = None
    time: int | None = None
    dated: bool = False

    @property
    def links_rows(self) -> bool:
        return self.group is not None or self.time is not None

    def read_series(self, features: Features, table: Table) -> Series | None:
        """A row without a group is a group of its own."""
        if not self.links_rows:
            return None
        positions = features.locate_columns(table, range(features.width), OWNER)
        groups, times = np.zeros(len(table), np.int64), np.zeros(len(table))
        if self.group is not None:
            column = table.get_column(j := positions[self.group])
            missing = mark_missing(column)
            if not missing.all():
                groups[~missing] = labels.encode_labels(
                    drop_missing(column, missing), table.describe_column(j)
                )[1]
            groups[missing] = groups.max() + 1 + np.arange(missing.sum())
        if self.time is not None:
            times = read_times(table, positions[self.time], self.dated)
        return Series(groups, times)


class Sample(NamedTuple):
    """The `cells` and the `series` of some `rows`, with the columns in the order of `features`."""

    features: Features
    rows: Array
    cells: Cells
    series: Series | None


def draw_sample(features: Features, cells: Cells, series: Series | None, seed: int) -> Sample:
    """The result depends on the content of the rows and columns, and not on their order."""
    count, limits, rng = (
        len(cells.numbers),
        compute_extremes(cells.numbers).astype(float),
        np.random.default_rng(seed),
    )
    parts = (cells.numbers[k : k + _HASHED_ROWS] for k in range(0, count, _HASHED_ROWS))
    keys = np.concatenate([hash_rows(np.ascontiguousarray(x, float), limits) for x in parts])
    for codes in cells.codes.T:
        keys += hash_integers(np.bincount(codes + 1)[codes + 1])
    if series is None:
        order = np.argsort(keys, kind="stable")[rng.permutation(count)]
    else:
        ranks = np.argsort(np.argsort(np.bincount(series.groups, keys), kind="stable"))
        series = series._replace(groups=ranks[series.groups])
        order = np.lexsort((keys, series.times, series.groups))
        keys[order] = np.arange(count)
        runs = rng.permutation(count // _RUN_ROWS + 1)[np.arange(count) // _RUN_ROWS]
        order = order[np.argsort(runs, kind="stable")]
    rows = np.arange(count)[sample_learning_rows(cells, seed, order=order)]
    ordering = find_ordering(some := to_doubles(cells, rows), keys[rows].astype(float), None)
    numbers = np.array(list_numeric_columns(features), np.int64)[ordering.numbers].tolist()
    categories = [list(features.categories.items())[c] for c in ordering.codes]
    features = replace(
        features, positions=numbers + [j for j, _ in categories], categories=dict(categories)
    )
    rows = rows[ordering.rows]
    return Sample(features, rows, ordering.reorder_cells(some), series and series.take_rows(rows))
