"""Learning a `Screen` from rows of which some cells are outliers.

EM starts on terms that are clipped, so that no cell can dominate it. Each round then classifies the
cells, and goes on with the true values of the inliers and with missing values for the others.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.iterate import Convergence
from steadyrank.core.noise.model import NoiseModel, fit_noise
from steadyrank.core.noise.tails import fit_tails
from steadyrank.core.noise.trend import Trend
from steadyrank.core.sampling import sample_indices
from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import build_independent_chain
from steadyrank.solvers.imputation.factors import Factors, compute_principal_factors
from steadyrank.solvers.imputation.indicators import find_indicators
from steadyrank.solvers.imputation.marginals import Marginals, fit_marginals
from steadyrank.solvers.imputation.screen import (
    SCORE_TIES,
    SUSPECT_SCORE,
    Inspection,
    MaskedScores,
    Screen,
    as_terms,
)
from steadyrank.solvers.imputation.settings import ROUGH_TOL, Cells, Normal, Settings

# A row whose noise variance is more than this many times the usual loses weight in proportion.
_NOISY_ROW = 4.0
_ROUNDS = 2
# While the distribution is learned, a cell must be this likely to be an inlier to take part.
_TRUSTED = 0.95
# The full covariance needs this many rows for each term, unless the columns are few.
_MAX_TERMS, _ROWS_PER_TERM, _FEW_COLUMNS = 200, 3, 12
# Columns with fewer values, and all those of a wider table, get no noise model of their own.
OWN_VALUES, _OWN_COLUMNS = 50, 64
# Nor does a column whose scores all stay below this, as those of normal noise would.
_NORMAL_REACH = 4.0


class Screened(NamedTuple):
    """A `Screen`, what it makes of the training cells, and each training row's weight."""

    screen: Screen
    inspection: Inspection
    weights: Array
    convergence: Convergence


def fit_screen(cells: Cells, settings: Settings) -> Screened:
    """Learn how the columns go together, from rows of which some cells are outliers."""
    screen, masked, weights, convergence = fit_distribution(cells, settings, _ROUNDS)
    return Screened(*learn_noise(screen, cells, masked), weights, convergence)


def fit_distribution(
    cells: Cells, settings: Settings, round_count: int
) -> tuple[Screen, MaskedScores | None, Array, Convergence]:
    """Return a screen without noise models, its scores if they are up to date, the rows' weights,
    and EM's convergence.
    """
    marginals, indicators = fit_marginals(cells.numbers), find_indicators(cells.codes)
    terms, width = as_terms(cells, marginals, indicators), cells.numbers.shape[1]
    weights, kept, robust = np.ones(len(terms)), terms.copy(), settings.delta < np.inf
    if robust:
        untied = ~marginals.mark_tied(cells.numbers)
        np.clip(kept[:, :width], -SUSPECT_SCORE, SUSPECT_SCORE, out=kept[:, :width], where=untied)
    full = needs_full_covariance(cells, terms, settings)
    normal: Normal = (
        build_independent_chain(terms) if full else _restart_factors(None, kept, settings)
    )
    normal, convergence = settings.run_em(normal, kept, weights)
    if robust and _release_clipping(terms, kept, normal):
        normal = settings.run_em(normal, kept, weights)[0]
    screen = build_initial_screen(cells, marginals, indicators, normal, settings.delta)
    outliers = np.zeros(0, bool)
    for turn in range(round_count if robust else 1):
        if robust:
            masked = screen.mask_outlier_cells(cells, terms)
            inlier = (
                fit_table_noise(screen, cells, masked).compute_inlier_weights(cells, masked).inlier
            )
            if np.array_equal(outliers, outliers := inlier < _TRUSTED):
                return screen, masked, weights, convergence
            kept[:, :width] = np.where(outliers, np.nan, terms[:, :width])
            weights = _NOISY_ROW / np.maximum(masked.row_noise, _NOISY_ROW)
        # Missing values and outlier cells hid the weaker factors from the start.
        if turn == 0 and isinstance(normal, Factors):
            normal = _restart_factors(normal, kept, settings)
        normal, convergence = settings.run_em(normal, kept, weights)
        screen = replace(screen, normal=normal)
    return screen, None, weights, convergence


def fit_clipped_normal(cells: Cells, marginals: Marginals) -> tuple[Array, Normal]:
    """Return the terms clipped so that no cell can dominate, and their rough distribution."""
    terms = as_terms(cells, marginals, find_indicators(cells.codes)).clip(
        -SUSPECT_SCORE, SUSPECT_SCORE
    )
    start = (
        build_independent_chain(terms)
        if needs_full_covariance(cells, terms, ROUGH_TOL)
        else _restart_factors(None, terms, ROUGH_TOL)
    )
    return terms, ROUGH_TOL.run_em(start, terms, np.ones(len(terms)))[0]


def build_initial_screen(
    cells: Cells, marginals: Marginals, indicators: Array, normal: Normal, delta: float
) -> Screen:
    """Return a screen that has yet to `learn_noise`."""
    counts, units = (~np.isnan(cells.numbers)).sum(axis=0), marginals.units
    inlier_cells = np.multiply(delta, units, out=np.full(len(units), np.inf), where=units > 0)
    return Screen(marginals, indicators, normal, counts, inlier_cells)


def learn_noise(
    screen: Screen, cells: Cells, masked: MaskedScores | None = None
) -> tuple[Screen, Inspection]:
    """Return the screen with models of its scores on these rows, and their inlier probabilities."""
    masked = masked or screen.mask_outlier_cells(cells, screen.build_terms(cells))
    screen = fit_column_noise(fit_table_noise(screen, cells, masked), cells, masked)
    return screen, screen.compute_inlier_weights(cells, masked)


def fit_column_noise(
    screen: Screen, cells: Cells, masked: MaskedScores, column_mask: Array | bool = True
) -> Screen:
    """Return the screen with a noise model for each column in `column_mask` that needs one."""
    noise, large = (
        {},
        _mark_candidate_cells(screen, cells) & (np.abs(masked.scores) > _NORMAL_REACH),
    )
    own = large.any(axis=0) & (screen.counts >= OWN_VALUES) & column_mask
    for j in np.flatnonzero(own & (len(own) <= _OWN_COLUMNS)).tolist():
        seen = ~np.isnan(cells.numbers[:, j])
        scores, fitted = masked.scores[seen, j], masked.means[seen, j]
        weights = screen.marginals.get_ties(j).discount_atoms(
            cells.numbers[seen, j], np.ones(len(scores))
        )
        noise[j] = fit_noise(scores + fitted, fitted, SCORE_TIES, weights)
    return replace(screen, column_noise=noise)


def fit_table_noise(screen: Screen, cells: Cells, masked: MaskedScores) -> Screen:
    """Return the screen with one noise model for the scores of all columns."""
    scores = masked.larger[_mark_candidate_cells(screen, cells)]
    if not len(scores):
        return screen
    scores = scores[sample_indices(len(scores))]
    scale = max(compute_robust_scale(scores), SCORE_TIES.resolution)
    flat = Trend(np.zeros(1), np.zeros(1), np.array([scale]))
    tails = fit_tails(scores / scale, np.ones(len(scores)))
    return replace(screen, table_noise=NoiseModel(SCORE_TIES, flat, tails))


def _mark_candidate_cells(screen: Screen, cells: Cells) -> Array:
    """Return the mask of the cells that could be outliers."""
    untied = ~np.isnan(cells.numbers) & ~screen.marginals.mark_tied(cells.numbers)
    return untied & np.isfinite(screen.inlier_radii)


def _release_clipping(terms: Array, clipped: Array, normal: Normal) -> bool:
    """Undo the clip in columns whose extremes are mostly predictable from the rest of their rows.

    They are a second regime or a shared tail. Return whether there were any.
    """
    extreme = np.abs(terms) > np.abs(clipped)
    rows = np.flatnonzero(extreme.any(axis=1))
    predictable = np.zeros(terms.shape, bool)
    predictable[rows] = extreme[rows] & (
        normal.condition_cells(clipped[rows])[0] * clipped[rows] > SUSPECT_SCORE**2 / 2
    )
    counts = predictable.sum(axis=0)
    columns = np.flatnonzero((2 * counts > extreme.sum(axis=0)) & (counts > 2))
    for j in columns:
        values = terms[predictable[:, j], j]
        radius = SUSPECT_SCORE * np.median(np.abs(values))
        clipped[predictable[:, j], j] = values.clip(-radius, radius)
    return len(columns) > 0


def needs_full_covariance(cells: Cells, terms: Array, settings: Settings) -> bool:
    """Return whether to learn a full covariance."""
    rows, size = terms.shape
    few = cells.numbers.shape[1] + cells.codes.shape[1] <= _FEW_COLUMNS
    requested = settings.rank is not None or settings.alpha is not None
    return not requested and size <= _MAX_TERMS and (few or rows >= _ROWS_PER_TERM * size)


def _restart_factors(old: Factors | None, terms: Array, settings: Settings) -> Factors:
    """Principal factors of the terms, with their missing values filled by the `old` model if
    there is one.
    """
    missing = np.isnan(terms)
    means = (
        old.condition_cells(terms)[0]
        if old
        else np.nansum(terms, 0) / np.maximum((~missing).sum(0), 1)
    )
    # A column that is nearly free of noise would make the others' factors look like noise.
    noise = np.maximum(old.noise, np.median(old.noise) / 10) if old else np.ones(terms.shape[1])
    least = (settings.alpha or 0) * terms.size
    return compute_principal_factors(np.where(missing, means, terms), noise, settings.rank, least)
