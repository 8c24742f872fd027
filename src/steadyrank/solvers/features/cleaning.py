"""From features with missing values and outlier cells to ones that a regression can take as true.

An outlier cell becomes a missing value, which keeps the rest of its row. A prediction has no
response to test cells against, so it gets `Rules`: the sentinels, and a limit on each side where
training had outliers.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.features.far_columns import (
    WIDE_COLUMNS,
    select_far_columns,
    take_dense_columns,
)
from steadyrank.solvers.features.filling import Filler, fit_filler, learn_from_response
from steadyrank.solvers.features.ordering import find_ordering
from steadyrank.solvers.features.outlier_cells import LEARNED_ROWS, MIN_ROWS, find_outlier_cells
from steadyrank.solvers.features.task_summaries import compute_task_means
from steadyrank.solvers.imputation.fitting import sample_learning_rows
from steadyrank.solvers.imputation.marginals import compute_extremes, compute_medians_and_scales
from steadyrank.solvers.imputation.rules import Rules, classify_masses, round_outwards
from steadyrank.solvers.imputation.settings import Cells, as_cells

# A limit lies at least this many times as far from the median as the furthest inlier.
_MARGIN = 1.2
# Among a few tasks, a skewed feature's largest value can lie this many of the others' ranges away.
_TASK_GAP = 10.0
# The far columns of a wide matrix are screened together, up to this many columns and cells.
_GROUP_COLUMNS, _GROUP_CELLS = 64, 2_000_000


class Cleaner(NamedTuple):
    """What later rows need. There is no `filler` without numbers."""

    rules: Rules
    filler: Filler | None

    def reorder_columns(self, number_order: Array, code_order: Array) -> Cleaner:
        return Cleaner(
            self.rules.take_columns(number_order),
            self.filler and self.filler.reorder_columns(number_order, code_order),
        )


class Cleaned(NamedTuple):
    """`outliers` marks the cells that were replaced. `levels` are those of `Filled`, and
    `precision` is each row's factor on its weight. Both are None if no row changed.
    """

    numbers: Array
    outliers: Array
    levels: Array | None
    precision: Array | None
    cleaner: Cleaner


def clean_cells(
    cells: Cells, y: Array, tasks: Array | None, robust: bool, known: Cleaner | None = None
) -> Cleaned:
    """`y` is roughly linear in the features. A cleaner that is `known` is not learned again."""
    ordering = find_ordering(cells, y, tasks)
    given = known and known.reorder_columns(ordering.numbers, ordering.codes)
    found = _clean_ordered(
        ordering.reorder_cells(cells), y[ordering.rows], ordering.tasks, robust, given
    )
    columns = np.argsort(ordering.numbers)
    cleaner = known or found.cleaner.reorder_columns(columns, np.argsort(ordering.codes))
    if found.precision is None or found.levels is None:
        return Cleaned(cells.numbers, found.outliers, None, None, cleaner)
    rows = np.empty_like(ordering.rows)
    rows[ordering.rows] = np.arange(len(rows))
    numbers, outliers = (x.take(rows, axis=0).take(columns, axis=1) for x in found[:2])
    return Cleaned(numbers, outliers, found.levels[rows], found.precision[rows], cleaner)


def detect_outliers(
    cells: Cells, y: Array, tasks: Array | None, rules: Rules | None = None
) -> tuple[Array, Rules]:
    """Return the mask of the outlier cells, and the rules, which are learned unless given."""
    numbers, width = cells.numbers, cells.numbers.shape[1]
    if width > WIDE_COLUMNS:
        return _detect_in_far_columns(cells, y, tasks, rules)
    known = rules is not None
    if rules is None:
        joint = Cells(np.column_stack([numbers, y]), cells.codes)
        candidates = (np.arange(width + 1) < width) & (len(y) >= MIN_ROWS)
        sample = joint.take_rows(sample_learning_rows(joint, 0, 2 * LEARNED_ROWS))
        rules = classify_masses(sample, candidates).take_columns(slice(width))
        if tasks is not None:
            _accept_task_values(rules, numbers, tasks)
    outliers = rules.mark_outliers(numbers)
    cells = cells.mask_numbers(outliers) if outliers.any() else cells
    scored = find_outlier_cells(cells, y, tasks, rules.mark_masses(numbers))
    if not known and len(columns := np.flatnonzero(scored.any(axis=0))):
        inliers = cells.mask_numbers(scored).numbers[:, columns]
        medians, scales = compute_medians_and_scales(inliers)
        scales = np.where(scales, scales, np.maximum(np.abs(medians), 1e-100))
        radius = round_outwards(
            _MARGIN * (compute_extremes(inliers) - medians) / scales + [[-1e-3], [1e-3]]
        )
        ends, limits = compute_extremes(cells.numbers[:, columns]), medians + scales * radius
        rules.limits[:, columns] = np.where(
            [ends[0] < limits[0], ends[1] > limits[1]], limits, rules.limits[:, columns]
        )
    return outliers | scored, rules


def screen_far_columns(
    X: Any, codes: Array, y: Array, tasks: Array | None, known: Rules | None, rows: Array | slice
) -> Iterator[tuple[Array, Cells, Array, Rules]]:
    """Screen these `rows` of a matrix whose whole screen would cost far more than the regression.

    Yield each group of its far columns: their indices, their cells, and `detect_outliers` of those.
    """
    columns, step = select_far_columns(X), int(np.clip(_GROUP_CELLS // len(y), 1, _GROUP_COLUMNS))
    for own in np.split(columns, range(step, len(columns), step)) if len(columns) else ():
        cells = as_cells(take_dense_columns(X, own)[rows], codes)
        yield own, cells, *detect_outliers(cells, y, tasks, known and known.take_columns(own))


def _detect_in_far_columns(
    cells: Cells, y: Array, tasks: Array | None, known: Rules | None
) -> tuple[Array, Rules]:
    rules = known or Rules.create(cells.numbers.shape[1])
    outliers = rules.mark_outliers(cells.numbers)
    for own, _, found, learned in screen_far_columns(*cells, y, tasks, known, slice(None)):
        outliers[:, own] = found
        if known is None:
            rules.set_columns(own, learned)
    return outliers, rules


def _accept_task_values(rules: Rules, numbers: Array, tasks: Array) -> None:
    """Make a mass of each sentinel that is only the far value of one or two whole tasks.

    Its rows are copies of one observation, so their number is no evidence against it.
    """
    for side, j in np.argwhere(~np.isnan(rules.sentinels)):
        value, column = rules.sentinels[side, j], numbers[:, j]
        owners = np.unique(tasks[column == value])
        inside = np.isin(tasks, owners)
        if len(owners) <= 2 and not (np.abs(column[inside] - value) > 0).any():
            others = column[~inside & ~np.isnan(column)]
            if np.abs(others - value).min() < _TASK_GAP * np.ptp(others):
                rules.sentinels[side, j], rules.masses[side, j] = np.nan, value


def _clean_ordered(
    cells: Cells, y: Array, tasks: Array | None, robust: bool, known: Cleaner | None
) -> Cleaned:
    """`clean_cells` for a table in its canonical order."""
    outliers, rules = np.zeros(cells.numbers.shape, bool), Rules.create(cells.numbers.shape[1])
    if not cells.numbers.size:
        return Cleaned(cells.numbers, outliers, None, None, Cleaner(rules, None))
    replaced = outliers
    if robust:
        outliers, rules = detect_outliers(cells, y, tasks, known and known.rules)
        replaced = outliers & ~rules.mark_sentinels(cells.numbers)
    cells = cells.mask_numbers(outliers) if outliers.any() else cells
    filler = (known and known.filler) or fit_filler(cells, tasks)
    if not np.isnan(cells.numbers.sum()) and not (cells.codes < 0).any():
        return Cleaned(cells.numbers, outliers, None, None, Cleaner(rules, filler))
    shifts, precision = learn_from_response(filler, cells, y, tasks, replaced)
    filler = filler if known else filler._replace(shifts=shifts)
    filled = filler.fill_cells(
        cells, None if tasks is None else compute_task_means(cells.numbers, tasks)
    )
    if tasks is not None and not known and filler.shifts.any():
        filler = filler.match_fitted_means(cells, filled.numbers, precision, tasks)
    return Cleaned(filled.numbers, outliers, filled.levels, precision, Cleaner(rules, filler))
