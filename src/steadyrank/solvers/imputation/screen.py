"""Each cell beside what the rest of its row expects, and whether it is an outlier.

The terms are the numbers on their `Marginals` scales, and indicators of the categories' levels.
They are jointly normal. One outlier cell biases the expectations of the others, so the cell with
the largest score in a row is masked, and then the next. A row whose remaining cells still disagree
is noisy as a whole, and its scores shrink by that much.

The shared noise model classifies the large scores twice. A column's own scores show its inlier
tail. The scores of all columns together show whether the table has outliers at all, which a skewed
column cannot tell alone.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.noise.groups import shrink_level
from steadyrank.core.noise.model import NoiseModel
from steadyrank.core.noise.ties import Ties
from steadyrank.core.scale import compute_run_medians
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.factors import Factors
from steadyrank.solvers.imputation.indicators import build_indicators
from steadyrank.solvers.imputation.marginals import Marginals
from steadyrank.solvers.imputation.settings import Cells, Normal

# Only a cell with a larger score is masked, or can be an outlier. The start clips the terms there.
SUSPECT_SCORE = 2.75
# The prior of a row's noise level counts as this many cells.
_ROW_PRIOR = 10.0
# A change of a score by less than this is not worth computing.
_FELT = 0.2
# Scores are never taken to be finer than the normal distribution says.
SCORE_TIES = Ties(1.0, (np.nan, np.nan))


class Inspection(NamedTuple):
    """For each cell of the numbers, given the rest of its row.

    `expected` is its median and `spreads` its standard deviation, in the column's units. A missing
    value has the score NaN and the `inlier` probability 1.
    """

    expected: Array
    spreads: Array
    scores: Array
    inlier: Array

    @property
    def flags(self) -> Array:
        return self.inlier < 0.5


class MaskedScores(NamedTuple):
    """`means` and `scores` are on the terms' scale, and `expected` and `spreads` in the columns'
    units. `larger` is the larger score of the two scales, and `row_noise` a row's mean square.
    """

    means: Array
    scores: Array
    expected: Array
    spreads: Array
    larger: Array
    row_noise: Array


@dataclass(frozen=True)
class Screen:
    """`indicators` has a row (category, level) for each term after the numbers.

    `table_noise` classifies the scores of all columns, and `column_noise` those of some. A residual
    below `inlier_radii[j]` is an inlier. `counts` are the columns' numbers of values.
    """

    marginals: Marginals
    indicators: Array
    normal: Normal
    counts: Array
    inlier_radii: Array
    table_noise: NoiseModel | None = None
    column_noise: dict[int, NoiseModel] = field(default_factory=dict)

    def build_terms(self, cells: Cells, marginals: Marginals | None = None) -> Array:
        """Return the terms, with NaN for missing values."""
        return as_terms(cells, marginals or self.marginals, self.indicators)

    def inspect_rows(self, cells: Cells) -> Inspection:
        """Score any rows, each independently of the others."""
        return self.compute_inlier_weights(
            cells, self.mask_outlier_cells(cells, self.build_terms(cells))
        )

    def compute_inlier_weights(self, cells: Cells, masked: MaskedScores) -> Inspection:
        """Return the noise models' inlier probabilities for the large scores."""
        scores, inlier = masked.scores.copy(), np.ones(masked.scores.shape)
        suspect = (np.abs(scores) > SUSPECT_SCORE) & ~self.marginals.mark_tied(cells.numbers)
        suspect &= np.abs(cells.numbers / 2 - masked.expected / 2) > self.inlier_radii / 2
        if self.table_noise:
            some = masked.larger[suspect]
            inlier[suspect] = self.table_noise.compute_weights(some, np.zeros(len(some))).inlier
        for j, noise in self.column_noise.items():
            fitted, rows = masked.means[:, j], suspect[:, j]
            y = scores[:, j] + fitted
            scores[:, j] = noise.standardize_values(y, fitted)
            inlier[rows, j] = np.minimum(
                inlier[rows, j], noise.compute_weights(y[rows], fitted[rows]).inlier
            )
        return Inspection(masked.expected, masked.spreads, scores, inlier)

    def mask_outlier_cells(self, cells: Cells, terms: Array) -> MaskedScores:
        """Return the scores, after masking each row's worst cells one by one."""
        t, varies = np.ascontiguousarray(terms[:, : len(self.counts)]), self.marginals.units > 0
        movable = ~self.marginals.mark_tied(cells.numbers) & np.isfinite(self.inlier_radii)
        aside, (means, spreads) = np.zeros(t.shape, bool), self._condition_terms(terms)

        def mask_cells(rows: Array, chosen: Array) -> None:
            aside[rows], kept = chosen, terms[rows]
            kept[:, : t.shape[1]][chosen] = np.nan
            means[rows], spreads[rows] = self._condition_terms(kept)

        # At first half of a row stays, or there would be no estimate of its noise level.
        rows, coupling = (
            _find_marked_rows(np.abs(t - means) > SUSPECT_SCORE * spreads),
            self.normal.coupling,
        )
        most = np.zeros(len(t))
        most[rows] = np.ceil((~np.isnan(t[rows])).sum(axis=1) / 2)
        centres, deviations = self._condition_terms(np.full((1, terms.shape[1]), np.nan))
        while True:
            sizes = np.abs(t[rows] - means[rows]) / spreads[rows]
            sizes = np.where(movable[rows] & ~aside[rows] & (sizes > SUSPECT_SCORE), sizes, 0)
            spare = most[rows] - aside[rows].sum(axis=1)
            active = sizes.any(axis=1) & (spare > 0)
            if not active.any():
                break
            rows, sizes, spare = rows[active], sizes[active], spare[active]
            chosen = sizes > coupling * sizes.max(axis=1, keepdims=True)
            chosen[chosen.sum(axis=1) > spare] = False
            # Of cells that contradict each other, one that is odd in its column too goes first.
            outlier_score = np.maximum(np.abs(t[rows] - centres) / (SUSPECT_SCORE * deviations), 1)
            chosen[np.arange(len(rows)), np.nanargmax(sizes * outlier_score, axis=1)] = True
            aside[rows] |= chosen
            # In a wide row, a few cells of modest size move no other cell's expectation.
            rows = rows[coupling * np.linalg.norm(sizes * chosen, axis=1) > _FELT]
            mask_cells(rows, aside[rows])
        # Where that left a suspect cell in, two outlier cells may be masking each other.
        scores, widths, row_noise = _compute_scores((t - means) / spreads, aside, varies)
        suspects = np.zeros(t.shape, bool)
        for _ in range(2):
            suspects |= movable & (np.abs(scores) > SUSPECT_SCORE)
            rows = _find_marked_rows(suspects & ~aside)
            if len(rows):
                mask_cells(rows, suspects[rows])
                again = _compute_scores(
                    (t[rows] - means[rows]) / spreads[rows], aside[rows], varies
                )
                scores[rows], widths[rows], row_noise[rows] = again

        expected, slopes = self.marginals.invert_cells(means)
        spreads *= widths * slopes
        with np.errstate(all="ignore"):  # a constant column has no spread
            raw = np.clip((cells.numbers - expected) / spreads, -1e50, 1e50)
        larger = np.where(np.abs(raw) > np.abs(scores), raw, scores)
        return MaskedScores(means, scores, expected, spreads, larger, row_noise)

    def _condition_terms(self, terms: Array) -> tuple[Array, Array]:
        means, variances = (x[:, : len(self.counts)] for x in self.normal.condition_cells(terms))
        means = np.ascontiguousarray(means)
        return means, self.marginals.widen_deviations(means, variances * (1 + self.mean_leverage))

    @property
    def mean_leverage(self) -> Array:
        """For each column, the variance of a fitted value over that of the noise."""
        normal = self.normal
        slopes = normal.loadings.shape[1] if isinstance(normal, Factors) else len(normal.mean) - 1
        return np.minimum((1 + slopes) / np.maximum(self.counts, 1), 1)


def as_terms(cells: Cells, marginals: Marginals, indicators: Array) -> Array:
    """Return the numbers on these scales, and then the indicators, with NaN for missing values."""
    return np.hstack(
        [marginals.transform_cells(cells.numbers), build_indicators(cells.codes, indicators)]
    )


def _find_marked_rows(mask: Array) -> Array:
    """For a mask with few marks, this is far quicker than `any` along its short rows."""
    rows = np.flatnonzero(mask) // max(mask.shape[1], 1)
    return rows[np.diff(rows, prepend=-1) > 0]


@kernel
def _compute_scores(raw: Array, aside: Array, varies: Array) -> tuple[Array, Array, Array]:
    """The scores over the noise of their row's other cells, that noise, and the whole row's."""
    scores, others, noise = np.empty(raw.shape), np.empty(raw.shape), np.empty(len(raw))
    width, sizes = len(varies), np.empty(len(varies))
    for i in range(len(raw)):
        total, count, seen, left_out, most = 0.0, 0, 0, 0, 0.0
        for j in range(width):
            left_out += aside[i, j]
            if varies[j] and not np.isnan(raw[i, j]):
                sizes[seen], seen = abs(raw[i, j]), seen + 1
                if not aside[i, j]:
                    total, count = total + raw[i, j] ** 2, count + 1
        # The cells that stay were picked for agreeing, so a size that most cells reach counts too.
        if 4 * left_out > seen > 2:
            middle = compute_run_medians(sizes, np.ones(seen), np.array([0, seen]))[0]
            most = middle if seen > 3 else min(sizes[0], sizes[1], sizes[2])
        for j in range(width):
            counted = varies[j] and not np.isnan(raw[i, j]) and not aside[i, j]
            own = raw[i, j] ** 2 if counted else 0.0
            rest = shrink_level(total - own, count - counted, 1.0, _ROW_PRIOR)
            others[i, j] = max(np.sqrt(max(rest, 1.0)), most)
            scores[i, j] = raw[i, j] / others[i, j]
        noise[i] = max(shrink_level(total, count, 1.0, _ROW_PRIOR), most * most)
    return scores, others, noise
