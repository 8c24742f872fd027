"""The probability that a feature cell is an outlier. Only a far one can dominate a fit, and is
classified.

    posterior odds = the odds from its score × p(y | the cell is missing) / p(y | the cell as it is)

The score is that of the imputer's screen, given the rest of the row and its task, or else that in
its own column, as for a cluster whose cells agree with each other. The noise model turns a score
into odds. The response is predicted from the same screen, learned without the suspect cells.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from steadyrank.core.noise.contamination import compute_student_density
from steadyrank.core.noise.tails import fit_tails, look_up
from steadyrank.core.sampling import sample_indices
from steadyrank.core.scale import MEDIAN_ABS_NORMAL, compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.features.task_summaries import compute_task_medians
from steadyrank.solvers.imputation.fitting import sample_learning_rows
from steadyrank.solvers.imputation.marginals import (
    Marginals,
    compute_medians_and_scales,
    fit_marginals,
)
from steadyrank.solvers.imputation.screen import SUSPECT_SCORE, Screen
from steadyrank.solvers.imputation.screening import (
    fit_column_noise,
    fit_distribution,
    fit_table_noise,
)
from steadyrank.solvers.imputation.settings import ROUGH_TOL, Cells

# A cell is far beyond this many of its column's standard deviations, or of those within tasks.
_FAR = 3.5
# The distributions are learned from this many rows, and need these. Fewer than the
# last give rough spreads.
LEARNED_ROWS, MIN_ROWS, _SHORT_ROWS = 500, 15, 100
# The response is asked about a cell from these odds on. Real tails are often heavier than the
# noise model allows, so the features alone never give more than the second.
_MIN_ODDS, _MAX_ODDS = 0.25, 4.0
# Nor more than the square of the score over these: given the row, and in the column alone.
_EVEN_ROW_SCORE, _EVEN_COLUMN_SCORE = 6.0, 10.0
# A cell that the rest of its row explains is an outlier only on the evidence of the response.
_MAX_COLUMN_ODDS = 0.7
# A relation may bend, so a far inlier moves the response by one of these multiples of what the
# slope gives, with these probabilities, and to within this share.
_MULTIPLES, _MULTIPLE_PROBABILITIES, _MULTIPLE_SPREAD = (
    np.array([0.15, 0.4, 1, 2.5]),
    np.array([1, 2, 6, 1]) / 10,
    0.35,
)
# The probability that the relation is linear instead, all the way out to the cell.
_LINEAR_PROBABILITY = 0.3
# The probability that the response is an outlier too, in a row with one outlier cell and with
# several. Then the prior weight of a row in which only some of the far cells are outliers.
_RESPONSE_RATE, _ROW_RATE, _MIXED_WEIGHT = 0.03, 0.5, 0.15
# The log-odds of a column's far cells share an offset with this variance.
_COLUMN_VARIANCE = 2.0


def find_outlier_cells(cells: Cells, y: Array, tasks: Array | None, exempt: Array) -> Array:
    """Return the mask of the numbers that are outliers. Those that are `exempt` never are."""
    numbers, found = cells.numbers, np.zeros(cells.numbers.shape, bool)
    if len(numbers) < MIN_ROWS or not numbers.size:
        return found
    scores, far, medians = _score_columns(numbers, y, tasks)
    # Normal columns reach this far, with room for the error of their spreads.
    normal_limit = np.sqrt(2 * np.log(numbers.size)) - 0.5 * (len(numbers) < _SHORT_ROWS)
    if not (np.abs(scores[far := far & ~exempt]) > normal_limit).any():
        return found
    # Only the rows with a far cell, and those that the distribution is learned from, go on.
    is_learned = np.zeros(len(y), bool)
    is_learned[sample_learning_rows(cells, 0, LEARNED_ROWS)] = True
    used = np.flatnonzero(is_learned | far.any(axis=1))
    context = [] if tasks is None else [medians[tasks[used]]]
    joint = Cells(np.column_stack([numbers[used], y[used], *context]), cells.codes[used])
    learned, rows = np.flatnonzero(is_learned[used]), np.flatnonzero(far[used].any(axis=1))
    screen, inlier, row_scores = _score_in_rows(
        joint.take_rows(learned), joint.take_rows(rows), far[used[rows]]
    )
    by_column = _score_in_columns(scores, exempt, used[rows], far[used[rows]])
    odds = np.maximum(
        _compute_odds(inlier, row_scores, _EVEN_ROW_SCORE),
        _compute_odds(by_column, scores[used[rows]], _EVEN_COLUMN_SCORE).clip(0, _MAX_COLUMN_ODDS),
    )
    suspects = np.zeros(joint.numbers.shape, bool)
    suspects[rows, : len(far.T)] = odds > _MIN_ODDS
    if not (kept := suspects[rows].any(axis=1)).any():
        return found
    rows, odds = rows[kept], odds[kept]
    # A relation may be linear on the transformed scales or in the columns' own units.
    linear = replace(screen, marginals=screen.marginals._replace(bends=0 * screen.marginals.bends))
    arguments = joint, suspects, learned, rows, len(far.T)
    factors = np.minimum(*(_compute_response_evidence(x, *arguments) for x in (screen, linear)))
    indices, columns = np.nonzero(odds > _MIN_ODDS)
    posterior = _pool_by_column(np.log(odds[indices, columns]), factors[indices, columns], columns)
    found[used[rows[indices]], columns] = posterior > 0.5
    return found


def _score_columns(numbers: Array, y: Array, tasks: Array | None) -> tuple[Array, Array, Array]:
    """Return each cell's score on its column's transformed scale, which cells are far, and the
    tasks' medians.
    """
    marginals = fit_marginals(some := numbers[sample_indices(len(numbers), 4 * LEARNED_ROWS)])
    # In a short column, a cluster of a few low values moves the decile that gives the unit.
    if len(some) < _SHORT_ROWS and len(
        left := np.flatnonzero((marginals.bends < 0) & (marginals.masses < 0.5))
    ):
        marginals.units[left] = compute_medians_and_scales(some[:, left])[1]
    marginals = marginals._replace(bends=marginals.bends.clip(0))
    scores, medians = marginals.transform_cells(numbers), np.empty((0, 0))
    if tasks is None:
        far = _mark_far_cells(marginals, numbers, scores)
    else:
        medians = compute_task_medians(np.column_stack([numbers, y]), tasks)
        own = marginals.transform_cells(medians[:, :-1])[tasks]
        sizes = np.abs(np.subtract(scores, own, out=own))
        usual = [
            compute_robust_scale(x[x > 0]) if (x > 0).any() else 1.0
            for x in sizes[sample_indices(len(sizes))].T
        ]
        spreads = np.fmax(usual, compute_task_medians(sizes, tasks) / MEDIAN_ABS_NORMAL)[tasks]
        own /= np.fmax(spreads, marginals.widen_deviations(scores, np.zeros(scores.shape)), spreads)
        far = np.abs(own, out=sizes) > _FAR
        # A task without a median is compared with the whole column.
        rows = np.flatnonzero(np.isnan(medians[:, :-1]).any(axis=1)[tasks])
        alone = np.isnan(own[rows])
        far[rows] |= alone & _mark_far_cells(marginals, numbers[rows], scores[rows])
        own[rows], scores = np.where(alone, scores[rows], own[rows]), own
    return scores, far & ~marginals.mark_tied(numbers) & (marginals.units > 0), medians


def _mark_far_cells(marginals: Marginals, numbers: Array, scores: Array) -> Array:
    """Return which cells are far in their column's own units, or on its transformed scale."""
    distances = np.abs(numbers / 2 - marginals.centres / 2)
    return (distances > _FAR / 2 * marginals.units) | (np.abs(scores) > _FAR)


def _compute_odds(inlier: Array, scores: Array, even_score: float) -> Array:
    limits = np.minimum((np.nan_to_num(scores).clip(-1e9, 1e9) / even_score) ** 2, _MAX_ODDS)
    return np.minimum((1 - inlier) / (inlier + 1e-9), limits)


def _score_in_rows(training: Cells, cells: Cells, far: Array) -> tuple[Screen, Array, Array]:
    """Return the screen, and the inlier probabilities and scores of the `far` cells, in the first
    columns.
    """
    screen, width = fit_distribution(training, ROUGH_TOL, round_count=1)[0], far.shape[1]
    masked = screen.mask_outlier_cells(cells, screen.build_terms(cells))
    if not (far := far & (np.abs(masked.scores[:, :width]) > SUSPECT_SCORE)).any():
        return screen, np.ones(far.shape), np.zeros(far.shape)
    learned = screen.mask_outlier_cells(training, screen.build_terms(training))
    screen = fit_table_noise(screen, training, learned)
    undecided = (far & ~screen.compute_inlier_weights(cells, masked).flags[:, :width]).any(axis=0)
    undecided = np.pad(undecided, (0, cells.numbers.shape[1] - width))
    screen = fit_column_noise(screen, training, learned, undecided)
    return (
        screen,
        np.where(far, screen.compute_inlier_weights(cells, masked).inlier[:, :width], 1),
        masked.larger[:, :width],
    )


def _score_in_columns(scores: Array, exempt: Array, rows: Array, far: Array) -> Array:
    """Return the inlier probabilities of the `far` cells of `rows`, by their columns' tails."""
    inlier, far = np.ones(far.shape), far & (np.abs(scores[rows]) > _FAR)
    for j in np.flatnonzero(far.any(axis=0)):
        own = scores[(np.abs(scores[:, j]) > 0) & ~exempt[:, j], j]
        tails = fit_tails(own, np.ones(len(own)))
        inlier[far[:, j], j] = look_up(tails, scores[rows[far[:, j]], j])[0]
    return inlier


def _compute_response_evidence(
    screen: Screen, joint: Cells, suspects: Array, learned: Array, rows: Array, width: int
) -> Array:
    """Return log p(y | missing) − log p(y | as it is) for the cells of `rows`. y is
    column `width`.
    """
    training = screen.build_terms(joint.mask_numbers(suspects).take_rows(learned))
    training[suspects[learned].any(axis=1), width] = np.nan
    training[:, width] = training[:, width].clip(-_FAR, _FAR)
    normal = ROUGH_TOL.run_em(screen.normal, training, np.ones(len(training)))[0]
    terms, suspects = screen.build_terms(joint.take_rows(rows)), suspects[rows, :width]
    hidden = terms.copy()
    hidden[:, :width][suspects] = hidden[:, width] = np.nan
    means, variances = normal.condition_cells(hidden)
    columns = np.flatnonzero(suspects.any(axis=0))
    probes = np.tile(normal.mean, (len(columns) + 1, 1))
    probes[np.arange(1, len(probes)), columns] += 1
    expected, partial = normal.condition_cells(probes)
    slopes, noise = np.zeros(width), partial[0, width]
    slopes[columns] = expected[1:, width] - expected[0, width]
    shifts = np.where(suspects, terms[:, :width] - means[:, :width], 0)
    moves, errors = shifts * slopes, shifts**2 * noise / (len(training) * partial[0, :width])
    residuals, several = (
        terms[:, width : width + 1] - means[:, width : width + 1],
        suspects.sum(axis=1) > 1,
    )
    spread, given = (
        variances[:, width : width + 1],
        normal.condition_cells(terms)[1][:, width : width + 1],
    )

    def compute_density(move: Array, error: Array) -> Array:
        transformed = _MULTIPLES * move[..., None]
        sizes = (
            spread[..., None]
            + _MULTIPLES**2 * error[..., None]
            + (_MULTIPLE_SPREAD * transformed) ** 2
        )
        rough = (
            _compute_inlier_density(residuals[..., None] - transformed, sizes)
            @ _MULTIPLE_PROBABILITIES
        )
        return (1 - _LINEAR_PROBABILITY) * rough + _LINEAR_PROBABILITY * _compute_inlier_density(
            residuals - move, given + error
        )

    # An outlier response has any sign, and any size over a factor of e⁵.
    rates = np.where(several, _ROW_RATE, _RESPONSE_RATE)[:, None]
    none = (1 - rates) * _compute_inlier_density(residuals, spread)
    none += rates / (10 * np.sqrt(residuals**2 + 9 * spread))
    total_move, total_error = moves.sum(axis=1, keepdims=True), errors.sum(axis=1, keepdims=True)
    mixed = _MIXED_WEIGHT * several[:, None]
    missing = none + mixed * compute_density(total_move - moves, (total_error - errors).clip(0))
    present = compute_density(total_move, total_error) + mixed * compute_density(moves, errors)
    return np.log(missing + 1e-300) - np.log(present + 1e-300)


def _compute_inlier_density(residuals: Array, variances: Array) -> Array:
    return compute_student_density((residuals / np.sqrt(variances)).clip(-1e20, 1e20), variances)


def _pool_by_column(log_odds: Array, evidence: Array, columns: Array) -> Array:
    """Return the posterior. What the responses say of a column's other cells moves each one's
    prior.
    """
    offsets, precisions = (
        np.zeros(columns.max() + 1),
        np.bincount(columns) / 4 + 1 / _COLUMN_VARIANCE,
    )
    for _ in range(20):
        prior = log_odds + offsets[columns]
        gradient = np.bincount(columns, expit(prior + evidence) - expit(prior))
        offsets += (gradient - offsets / _COLUMN_VARIANCE) / precisions
    return expit(log_odds + offsets[columns] + evidence)
