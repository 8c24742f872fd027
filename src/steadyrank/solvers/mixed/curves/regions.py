"""Ranges of a feature in which nearly every row is flagged, and on the same side.

Outliers fall independently of the features, so such a range is a bend that the model lacks. Its
rows could never show that while they have no weight. They count as inliers until the search for
curves has ended, and are then scored against the curved fit.
"""

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.curves.basis import Basis
from steadyrank.solvers.mixed.row_weights import LeftOut, RowWeights
from steadyrank.solvers.multitask.data import TaskBlock

# The ranges are even steps of a feature's warp.
REGION_COUNT = 64
# Even if a fifth of all rows are outliers, a range of this many rows has this share flagged on one
# side with a probability of about 1 in 100. A feature needs this many rows in such ranges.
_MIN_REGION_ROWS, _MIN_FLAGGED_SHARE, _MIN_ROWS = 4, 0.8, 16
# A bend spans at most this many of the responses' standard deviations. A sentinel lies further.
_MAX_DISTANCE = 10.0


def find_regions(
    data: Blocks[TaskBlock],
    weights: Blocks[RowWeights],
    columns: Array,
    left_out: Blocks[LeftOut],
    basis: Basis,
    spread: float,
) -> Array:
    """Return a mask of the linear columns' ranges. Only those of `columns` are examined."""
    regions = np.zeros((basis.linear_width, REGION_COUNT), bool)
    if len(columns) and weights.sum(_count_flags) >= _MIN_ROWS:
        counts = data.sum(_count_regions, weights, columns, left_out, basis, spread)
        rows = counts.sum(axis=2)
        crowded = counts[:, :, 1:].max(axis=2) > _MIN_FLAGGED_SHARE * rows
        supported = np.sum(rows * (crowded & (rows >= _MIN_REGION_ROWS)), axis=1) >= _MIN_ROWS
        regions[columns] = crowded & supported[:, None]
    return regions


def admit_rows(
    block: TaskBlock,
    weights: RowWeights,
    regions: Array,
    left_out: LeftOut,
    basis: Basis,
    spread: float,
) -> RowWeights:
    columns = np.flatnonzero(regions.any(axis=1))
    inside = regions[columns, _locate_rows(block, columns, basis)].any(axis=1)
    inside &= np.abs(block.y - left_out.mean) < _MAX_DISTANCE * spread
    return weights._replace(robust=np.where(inside, 1.0, weights.robust))


def _count_flags(weights: RowWeights) -> int:
    return int(np.count_nonzero(weights.inlier < 0.5))


def _locate_rows(block: TaskBlock, columns: Array, basis: Basis) -> Array:
    factors = np.zeros((len(columns), 2, 2), np.int64)
    factors[:, :, 0], factors[:, 0, 1] = columns[:, None], 1
    X = np.ascontiguousarray(block.X[:, : basis.linear_width])
    cosines = basis._replace(factors=factors, scales=np.ones(len(columns))).multiply_factors(X, X)
    return (np.arccos(cosines) * ((REGION_COUNT - 1e-6) / np.pi)).astype(np.int64)


def _count_regions(
    block: TaskBlock,
    weights: RowWeights,
    columns: Array,
    left_out: LeftOut,
    basis: Basis,
    spread: float,
) -> Array:
    """Count each range's inliers, its flagged rows below the fit, and those above."""
    residuals = block.y - left_out.mean
    flagged = (weights.inlier < 0.5) & (np.abs(residuals) < _MAX_DISTANCE * spread)
    cells = _locate_rows(block, columns, basis) + REGION_COUNT * np.arange(len(columns))
    keys = 3 * cells + (flagged * (1 + (residuals > 0)))[:, None]
    counts = np.bincount(keys.ravel(), minlength=3 * REGION_COUNT * len(columns))
    return counts.reshape(len(columns), REGION_COUNT, 3)
