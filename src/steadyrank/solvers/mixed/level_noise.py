"""Levels of a feature whose rows are noisier than the others, such as one arm of a trial.

Their rows are classified at that level's own scale. Otherwise its inlier tails would be flagged,
and its mean would drift to whichever side kept more rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from steadyrank.core.blocks import Blocks
from steadyrank.core.scale import compute_median
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.sampling import RowSample, gather_columns
from steadyrank.solvers.multitask.data import TaskBlock

_SIGNIFICANCE = 0.01
# A level that is noisier by less than this factor has hardly more rows flagged.
_MIN_RATIO = 1.25


class Levels(NamedTuple):
    """Level k has the rows with `signs[k]` · x > `thresholds[k]` in the column `columns[k]`."""

    columns: Array
    signs: Array
    thresholds: Array

    def mark_rows(self, X: Array) -> Array:
        return X[:, self.columns] * self.signs > self.thresholds

    def take_levels(self, indices: Array) -> Levels:
        return Levels(*(x[indices] for x in self))


class LevelScales(NamedTuple):
    """The noise of each of the `levels`, over that of all rows."""

    levels: Levels
    ratios: Array

    def compute_factors(self, block: TaskBlock) -> Array:
        """Return the largest ratio among each row's levels, or 1."""
        return np.max(self.levels.mark_rows(block.X) * self.ratios, axis=1, initial=1)


def find_levels(data: Blocks[TaskBlock], samples: Blocks[RowSample]) -> tuple[Levels, Array]:
    """Return both values of each column that has two, and which sampled rows have each."""
    (X,) = gather_columns(data.map(_sample_design, samples))
    low, high = X.min(axis=0), X.max(axis=0)
    columns = np.flatnonzero(((low == X) | (high == X)).all(axis=0) & (low < high))
    signs = np.array([1.0, -1.0]).repeat(len(columns))
    levels = Levels(np.tile(columns, 2), signs, signs * np.tile((low + high)[columns] / 2, 2))
    return levels, levels.mark_rows(X)


def fit_level_scales(levels: Levels, members: Array, z: Array, used: Array) -> LevelScales | None:
    """Return the levels in which a sign test finds larger residuals `z`, among the `used` rows."""
    sizes, members = np.abs(z[used]), members[used]
    if not members.size:
        return None
    usual, counts = compute_median(sizes), np.count_nonzero(members, axis=0)
    above = sizes > usual * (1 + 1e-9)
    excess = np.count_nonzero(members[above], axis=0) - counts * above.mean()
    errors = np.sqrt(counts * (1 - counts / len(sizes))) / 2
    found = np.flatnonzero(excess > -ndtri(_SIGNIFICANCE / len(counts)) * errors + 1e-9)
    ratios = np.array([compute_median(sizes[members[:, k]]) for k in found]) / (usual + 1e-300)
    kept = ratios > _MIN_RATIO
    return LevelScales(levels.take_levels(found[kept]), ratios[kept]) if kept.any() else None


def _sample_design(block: TaskBlock, sample: RowSample) -> tuple[Array]:
    return (block.X[sample],)
