"""What is known of a cell from its value alone, in training and ever after.

A value that many rows share at one end of a column is a point mass. It belongs either to the
inliers, as the zeros of houses without a basement do, or to the contamination, as a sentinel. Its
rows are classified together, against a distribution that was learned without them.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.marginals import (
    compute_extremes,
    compute_quantiles,
    fit_marginals,
)
from steadyrank.solvers.imputation.screening import fit_clipped_normal
from steadyrank.solvers.imputation.settings import Cells

# A mass has at least these rows, and this many times those of the column's mean value.
_MIN_ROWS, _MIN_EXCESS = 3, 3.0
# Among fewer distinct values, only one this many times the others' range away is examined.
_MIN_VALUES, _MIN_SEPARATION = 12, 3.0
# By chance, k values span under 1/g of the way to the next with a probability near g^(1 − k), as
# when a feature has one value for each of four groups. The missing value must beat these odds.
_GAP_ODDS = 80.0
# A sentinel's typical score is above this, and this multiple of nearly all other cells' scores.
_MIN_SCORE, _MIN_RATIO = 6.0, 3.0
# The other columns attest a mass if they expect its rows this share of the way there, by these
# standard errors, unless they also make it this many times as unlikely as its column alone does.
_MIN_SHIFT, _MIN_Z, _MAX_CONTRADICTION = 0.02, 4.0, 3.0
# A sentinel lies further from the other values than they range, or this share of that if its rows
# contradict it. A large mass is more often a regime, so the distance grows by this factor of its
# share.
_CONTRADICTED_DISTANCE, _SHARE_COST = 0.15, 8.0
# In a constant column, a lone value is an outlier beyond this multiple of the constant.
_CONSTANT_REACH = 5.0


class Rules(NamedTuple):
    """Each has a row for the lower ends of the columns and one for the upper, with NaN for none.

    A value beyond the `limits` or among the `sentinels` is an outlier, and one of the `masses` is
    not.
    """

    limits: Array
    sentinels: Array
    masses: Array

    @classmethod
    def create(cls, width: int) -> Rules:
        return cls(*np.full((3, 2, width), np.nan))

    def take_columns(self, columns: Array | slice) -> Rules:
        return Rules(*(x[:, columns] for x in self))

    def set_columns(self, columns: Array | slice, source: Rules) -> None:
        """Overwrite the rules of these `columns` with those of `source`."""
        for target, values in zip(self, source, strict=True):
            target[:, columns] = values

    def list_columns(self) -> Array:
        """Return the columns in which a value can be an outlier."""
        return np.flatnonzero(~np.isnan([*self.limits, *self.sentinels]).all(axis=0))

    def mark_outliers(self, numbers: Array) -> Array:
        outliers = np.zeros(numbers.shape, bool)
        if len(columns := self.list_columns()):
            own, (limits, sentinels, _) = numbers[:, columns], self.take_columns(columns)
            outliers[:, columns] = (
                (own < limits[0]) | (own > limits[1]) | _mark_values(own, sentinels)
            )
        return outliers

    def mark_sentinels(self, numbers: Array) -> Array:
        return _mark_values(numbers, self.sentinels)

    def mark_masses(self, numbers: Array) -> Array:
        return _mark_values(numbers, self.masses)


def join_rules(parts: list[Rules]) -> Rules:
    """Return the widest limits of several samples of one table, and the values that any
    has found.
    """
    lower, upper = np.array(parts).transpose(2, 0, 1, 3)
    return Rules(*np.stack([np.fmin.reduce(lower), np.fmax.reduce(upper)], axis=1))


def classify_masses(cells: Cells, candidates: Array | bool = True) -> Rules:
    """Return the sentinels and the masses of the columns that are `candidates`."""
    numbers, rules = cells.numbers, Rules.create(cells.numbers.shape[1])
    ends = np.where(candidates, _find_end_masses(numbers), np.nan)
    rules.limits[:] = np.where(candidates, _limit_constant_columns(numbers), np.nan)
    if np.isnan(ends).all():
        return rules
    hidden = cells.mask_numbers(_mark_values(numbers, ends))
    marginals = fit_marginals(hidden.numbers)
    terms, normal = fit_clipped_normal(hidden, marginals)
    means, variances = (x[:, : len(ends.T)] for x in normal.condition_cells(terms))
    spreads = marginals.widen_deviations(np.ascontiguousarray(means), variances)
    t, positions = marginals.transform_cells(hidden.numbers), marginals.transform_cells(ends)
    for side, j in np.argwhere(~np.isnan(ends)):
        rows, others, position = (
            numbers[:, j] == ends[side, j],
            ~np.isnan(t[:, j]),
            positions[side, j],
        )
        score = np.median(np.abs(position - means[rows, j]) / spreads[rows, j])
        usual = np.quantile(np.abs(t[others, j] - means[others, j]) / spreads[others, j], 0.99)
        shift = (means[rows, j].mean() - means[others, j].mean()) * np.sign(position)
        error = means[others, j].std() / np.sqrt(rows.sum())
        attested = shift > max(_MIN_SHIFT * abs(position), _MIN_Z * error)
        low, high = np.quantile(numbers[others, j] / 2, [0.01, 0.99])
        distance = max(low - ends[side, j] / 2, ends[side, j] / 2 - high)
        distance /= 1 + _SHARE_COST * rows.mean()
        contradicted = score > _MAX_CONTRADICTION * abs(position)
        apart = distance > (high - low) * (_CONTRADICTED_DISTANCE if contradicted else 1)
        if not apart:
            rules.masses[side, j] = ends[side, j]
        elif score > max(_MIN_SCORE, _MIN_RATIO * usual) and (contradicted or not attested):
            rules.sentinels[side, j] = ends[side, j]
    return rules


def round_outwards(distances: Array) -> Array:
    """Return the next power of √2 above each size, so that a saved limit is no row's value."""
    return np.copysign(
        2 ** (np.floor(2 * np.log2(np.abs(distances) + 1e-9) + 1.001) / 2), distances
    )


def _mark_values(numbers: Array, ends: Array) -> Array:
    """The ends are compared in the numbers' own type, which may have rounded them."""
    ends = ends.astype(numbers.dtype) if numbers.dtype == np.float32 else ends
    return (numbers == ends[0]) | (numbers == ends[1])


def _limit_constant_columns(numbers: Array) -> Array:
    """Return limits where all but a row or two hold one value. Only its size gives a scale."""
    ends, counts = (
        compute_extremes(numbers).astype(float),
        np.count_nonzero(~np.isnan(numbers), axis=0),
    )
    others = counts - np.count_nonzero(numbers == ends[:, None], axis=1)
    values = np.where((others < _MIN_ROWS) & (counts > _MIN_VALUES) & (ends != 0), ends, np.nan)[
        ::-1
    ]
    with np.errstate(over="ignore"):
        limits = values + _CONSTANT_REACH * np.abs(values) * [[-1], [1]]
    return np.where([ends[0] < limits[0], ends[1] > limits[1]], limits, np.nan)


def _find_end_masses(numbers: Array) -> Array:
    ends, counts = compute_extremes(numbers), np.count_nonzero(~np.isnan(numbers), axis=0)
    sizes = np.count_nonzero(numbers == ends[:, None], axis=1)
    found = (sizes >= _MIN_ROWS) & (2 * sizes < counts)
    if len(columns := np.flatnonzero(found.any(axis=0))):
        own = numbers[:, columns]
        inner = np.sort(np.where(_mark_values(own, ends[:, columns]), np.nan, own).T)
        distinct, radius = (
            1 + (np.diff(inner) > 0).sum(axis=1),
            compute_quantiles(inner, [0, 1]) / 2,
        )
        typical = np.count_nonzero(~np.isnan(inner), axis=1) / distinct
        gap = np.maximum(_MIN_SEPARATION, _GAP_ODDS ** (1 / np.maximum(distinct - 1, 1)))
        apart = np.abs(ends[:, columns] / 2 - radius) > gap * np.diff(radius, axis=0)
        dense = (distinct >= _MIN_VALUES) & (sizes[:, columns] >= _MIN_EXCESS * typical)
        found[:, columns] &= dense | (apart & (distinct > 1))
    return np.where(found, ends, np.nan)
