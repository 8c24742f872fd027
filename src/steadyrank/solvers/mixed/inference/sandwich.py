"""The covariance of the effects, corrected by the residuals of independent units.

The units are rows, then tasks, then the labels of each further group that contains whole tasks. In
coordinates in which the model gives the units' part of the covariance as I, unit g has the share
m_g of it and the score s_g. With S = Σ m_g², Σ s_g s_gᵀ has the expectation I − S, and

    V = K^−½ (Σ s_g s_gᵀ + a S²) K^−½,        K = I − S + a S².

For a = 0 that is unbiased, as CR2 and HC2 are, and for G equal units it has G − 1 degrees of
freedom. With few units that would waste power wherever the model is right. So a, the weight of the
model, follows the odds that the scores have the model's variance. It matters only where G² < a.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import elimination
from steadyrank.solvers.mixed.equation import Solution, WorkingRows
from steadyrank.solvers.mixed.factorization import BlockFit, System, whiten_columns
from steadyrank.solvers.mixed.terms import Prior, take_group_columns
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts, count_label_changes

# If the model is an outlier, some variance is one of these multiples of the model's.
_RATIOS = np.array([0.4, 1.6, 2.5, 4.0, 10.0, 30.0])
# At even odds, the model and the scores of 20 equal units have equal weight. The odds are kept
# within this range.
_MODEL_WEIGHT, _MIN_ODDS, _MAX_ODDS = 400.0, 1e-3, 10.0
# A row's excess kurtosis is the reciprocal of its precision for counts and labels, up to this.
_MAX_KURTOSIS = 100.0
_MAX_LEVERAGE = 0.999
# The smaller units leave at least this share of the model's variance in any direction.
_MIN_VARIANCE = 0.1


class Influences(NamedTuple):
    """For each row: its influence w on the coordinates, V w for the covariance V of its unit, and
    its residual over √φ, and half that residual's excess kurtosis. Unit g has the rows
    `starts[g]:starts[g + 1]`.
    """

    solved: Array
    rows: Array
    residuals: Array
    excess: Array
    starts: Array


class Correction(NamedTuple):
    """What is added to the `covariance`, and each contrast's reciprocal degrees of freedom in the
    sandwich. `weights` is the share of its variance that comes from there.
    """

    covariance: Array
    reciprocal_dof: Array
    weights: Array


class Sums(NamedTuple):
    """Σ s sᵀ, S and what kurtosis adds to it, in the units' own coordinates, and each 1/dof."""

    scores: Array
    concentration: Array
    excess: Array
    reciprocal_dof: Array


def correct_covariance(
    data: Blocks[TaskBlock],
    working: Blocks[WorkingRows],
    solution: Solution,
    prior: Prior,
    modelled: Array,
    weights: Array,
    contrasts: Array,
    probes: Array,
    with_rows: bool,
) -> Correction:
    """`weights` and `contrasts` are as in `compute_model_dof`. The evidence against the model comes
    from the contrasts that `probes` marks. Labels have no noise to correct `with_rows`. The
    correction is to the covariance that the model gives, which is `modelled`.
    """
    fits, start = solution.scores.fits, modelled - np.eye(len(modelled))
    result = Correction(0 * start, np.zeros(len(contrasts)), np.zeros(len(contrasts)))
    base = data.apply(
        _compute_influences, working, solution.systems, fits, weights, prior.dispersion
    )
    if with_rows:
        root, inverse = _compute_roots(base.sum(_sum_noise_part))
        sums = base.sum(_sum_rows, fits, inverse, normalize_rows(contrasts @ root))
        result = _moderate_correction(result, sums, root, inverse, contrasts, probes, False)
    result = result._replace(covariance=result.covariance + start)
    residual_dof = solution.scores.residual_dof
    if prior.process is not None:
        residual_dof += solution.scores.terms[-1].dof.sum()
    for group, inside in _list_groupings(data, solution):
        units = base
        if inside:
            assert solution.labels is not None
            effects = solution.labels.regression @ weights
            parts = [
                (g, prior.groups[g].columns, effects[solution.labels.layout.positions[g]])
                for g in inside
            ]
            units = data.apply(_add_label_rows, working, solution.systems, base, parts)
        if group is not None:
            units = data.regroup(_split_units, len(data), units, group, len(data)).apply(
                _join_units
            )
        root, inverse = _compute_roots(units.sum(_sum_unit_part))
        sums = units.sum(_sum_units, inverse, normalize_rows(contrasts @ root))
        # The crossed labels and the curves have absorbed their degrees of freedom of the residuals,
        # of which dependent rows have fewer.
        common, _, *terms = solution.scores.terms[: 2 + len(prior.groups)]
        curves = max(common.dof.sum() - len(root), 0) * max(np.trace(sums.scores) / len(root), 1)
        absorbed = curves + sum(x.dof.sum() for g, x in enumerate(terms) if g not in inside)
        factor = 1 + absorbed / max(residual_dof, absorbed + 1e-9)
        sums = sums._replace(scores=factor * sums.scores)
        result = _moderate_correction(result, sums, root, inverse, contrasts, probes, True)
    return result._replace(covariance=result.covariance - start)


def _moderate_correction(
    last: Correction,
    sums: Sums,
    root: Array,
    inverse: Array,
    contrasts: Array,
    probes: Array,
    deflated: bool,
) -> Correction:
    """Return the correction after these units. The model is the one that `last` has corrected.

    The scores are `deflated` by S, unless each has been divided by its own leverage.
    """
    size, images = len(root), contrasts @ root
    directions, shares = normalize_rows(images), np.vecdot(images, images)
    model_root, model_inverse = _compute_roots(
        np.eye(size) + inverse @ last.covariance @ inverse, _MIN_VARIANCE
    )
    values, vectors = np.linalg.eigh(sums.concentration)
    scores = vectors.T @ model_inverse @ sums.scores @ model_inverse @ vectors
    kept = np.maximum(1 - deflated * values, 1e-9)
    coordinates = normalize_rows(directions @ model_root) @ vectors
    scaled = coordinates[probes] / np.sqrt(np.maximum(kept, 0.1))
    ratios = np.vecdot(scaled @ scores, scaled)[:, None]
    dof = 1 / (sums.reciprocal_dof[probes, None] + 1e-12)
    evidence = dof / 2 * (ratios * (1 - 1 / _RATIOS) - np.log(_RATIOS))
    odds = np.exp(min(np.log(evidence.size) - logsumexp(evidence), np.log(_MAX_ODDS)))
    prior = (
        _MODEL_WEIGHT
        * max(odds, _MIN_ODDS)
        * (values + np.vecdot(vectors.T @ sums.excess, vectors.T)) ** 2
    )
    scales = (kept + prior) ** -0.5
    basis = root @ model_root @ vectors
    moderated = (scores + np.diag(prior)) * np.outer(scales, scales)
    weights = shares * (coordinates**2 @ (kept * scales**2))
    remaining = last.weights * (1 - weights)
    total = weights + remaining
    spread = weights**2 * sums.reciprocal_dof + remaining**2 * last.reciprocal_dof
    return Correction(
        basis @ moderated @ basis.T - root @ root, spread / (total**2 + 1e-300), total
    )


def _compute_roots(matrix: Array, floor: float = 1e-10) -> tuple[Array, Array]:
    """Return the symmetric square root and its inverse."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    roots = np.sqrt(values.clip(floor))
    return vectors * roots @ vectors.T, vectors / roots @ vectors.T


def normalize_rows(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)


def _compute_influences(
    block: TaskBlock,
    working: WorkingRows,
    system: System,
    fit: BlockFit,
    weights: Array,
    dispersion: float,
) -> Influences:
    residuals, excess = (fit.process or fit).residuals / np.sqrt(dispersion), np.zeros(len(block.y))
    if not block.quadratic and block.families != (QUASI_POISSON,):
        excess = np.minimum(1 / working.expansion.precision, _MAX_KURTOSIS) / 2
    return Influences(
        system.solved @ weights, system.rows @ weights, residuals, excess, system.starts
    )


def _sum_noise_part(units: Influences) -> Array:
    return units.solved.T @ units.solved


def _sum_unit_part(units: Influences) -> Array:
    return units.solved.T @ units.rows


def _sum_kurtosis(solved: Array, excess: Array, directions: Array) -> tuple[Array, Array]:
    """Return Σ excess |w|² w wᵀ, and each direction's Σ excess w⁴."""
    if not excess.any():
        return np.zeros((solved.shape[1],) * 2), np.zeros(len(directions))
    shares = (solved @ directions.T) ** 2
    return solved.T * (excess * np.vecdot(solved, solved)) @ solved, excess @ shares**2


def _sum_rows(units: Influences, fit: BlockFit, inverse: Array, directions: Array) -> Sums:
    """A row that fits itself keeps the model's variance."""
    kept, solved = 1 - (fit.process or fit).leverages, units.solved @ inverse
    squares = np.where(kept > 1 - _MAX_LEVERAGE, units.residuals**2 / kept.clip(1e-9), 1)
    concentration, dof = _sum_kurtosis(solved, 1 / kept.clip(0.1, 1) + units.excess, directions)
    return Sums(solved.T * squares @ solved, concentration, 0 * concentration, dof)


def _sum_units(units: Influences, inverse: Array, directions: Array) -> Sums:
    """A contrast has 1/dof = Σ q²/(1 − h), for a unit's share q of it and leverage h on it."""
    size, starts = len(inverse), units.starts
    if len(starts) < 2:
        return Sums(zeros := np.zeros((size, size)), zeros, zeros, np.zeros(len(directions)))
    solved, rows = (x @ elimination.pad_columns(inverse) for x in units[:2])
    scores = np.add.reduceat(rows * units.residuals[:, None], starts[:-1])[:, :size]
    projected = elimination.project_runs(rows, starts, solved)[:, :size]
    images = solved[:, :size] @ directions.T
    shares, squares = (
        np.add.reduceat(images * (x @ directions.T), starts[:-1])
        for x in (rows[:, :size], projected)
    )
    leverages = (squares / (np.abs(shares) + 1e-100)).clip(0, 0.5)
    concentration = solved[:, :size].T @ projected
    excess, dof = _sum_kurtosis(solved[:, :size], units.excess, directions)
    dof += np.sum(shares**2 / (1 - leverages), axis=0)
    return Sums(scores.T @ scores, concentration, excess, dof)


def _list_groupings(
    data: Blocks[TaskBlock], solution: Solution
) -> list[tuple[int | None, list[int]]]:
    """Return the tasks (None) and each further group that contains whole tasks, the outermost last,
    each with the further groups whose labels lie inside its own.
    """
    tasks = solution.scores.tasks.task_count
    if solution.labels is None:
        return [(None, [])] if 1 < tasks < solution.scores.row_count else []
    counts = [len(x) for x in solution.labels.layout.positions]
    containing = np.flatnonzero(data.sum(count_label_changes) == 0)
    outer = [int(g) for g in sorted(containing, key=lambda g: -counts[g]) if 1 < counts[g] < tasks]
    groupings = []
    for group in [*[None] * (tasks > 1), *outer]:
        ranges = data.map(_compute_unit_ranges, group, counts)
        extremes = [np.max([part[g] for part in ranges], axis=0) for g in range(len(counts))]
        groupings.append((group, [g for g, x in enumerate(extremes) if (x[0] <= -x[1]).all()]))
    return groupings


def _compute_unit_ranges(block: TaskBlock, group: int | None, counts: list[int]) -> list[Array]:
    """Return, for each further group's labels, the largest unit and minus the smallest."""
    assert block.groups is not None
    units = block.repeat_by_row(block.tasks) if group is None else block.groups[:, group]
    ranges = [np.full((2, count), -np.inf) for count in counts]
    for extremes, codes in zip(ranges, block.groups.T, strict=True):
        np.maximum.at(extremes[0], codes, 1.0 * units)
        np.maximum.at(extremes[1], codes, -1.0 * units)
    return ranges


def _add_label_rows(
    block: TaskBlock,
    working: WorkingRows,
    system: System,
    units: Influences,
    parts: list[tuple[int, Array, Array]],
) -> Influences:
    """Add each group's part of V w, from its index, its columns, and its labels' coefficients."""
    assert block.groups is not None
    rows, roots = units.rows.copy(), np.sqrt(working.precision)[:, None]
    for group, columns, effects in parts:
        for j, values in enumerate(
            whiten_columns(system, roots * take_group_columns(block.X, columns)).T
        ):
            rows += values[:, None] * effects[block.groups[:, group], j]
    return units._replace(rows=rows)


def _split_units(block: TaskBlock, units: Influences, group: int, count: int) -> list[list[Array]]:
    assert block.groups is not None
    codes = block.groups[:, group]
    return [[x[codes % count == k] for x in (*units[:4], codes)] for k in range(count)]


def _join_units(pieces: list[list[Array]]) -> Influences:
    solved, rows, residuals, excess, codes = map(np.concatenate, zip(*pieces, strict=True))
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    return Influences(
        solved[order],
        rows[order],
        residuals[order],
        excess[order],
        compute_starts(sizes[sizes > 0]),
    )
