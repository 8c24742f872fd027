"""The posterior of all terms for given θ and row weights.

The tasks are eliminated inside their blocks. The further groups are eliminated next, by solving
S Y = Zᵀ V⁻¹ A, which leaves the rows A − Z Y. The Schur complement of the common coefficients is
then a sum over the blocks. Coefficients, leverages and the scores of θ all come from these factors.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dtrtri

from steadyrank.core.blocks import Blocks
from steadyrank.core.iterate import run_iterations
from steadyrank.core.linalg import create_scratch
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import elimination, label_kernels
from steadyrank.solvers.mixed.compression import (
    MIN_ROWS_PER_COLUMN,
    Compression,
    compress_rows,
    expand_fit,
)
from steadyrank.solvers.mixed.covariances.diagonal import INTERCEPT
from steadyrank.solvers.mixed.elimination import TaskFactors
from steadyrank.solvers.mixed.label_layout import LabelIndex, LabelLayout
from steadyrank.solvers.mixed.terms import Prior, Term
from steadyrank.solvers.mixed.time.kalman import (
    Dynamics,
    Filter,
    Whitened,
    build_filter,
    smooth_fit,
    whiten_rows,
)

# Conjugate gradients stop at this squared error, relative to the solution's prior energy. The Schur
# complement is second-order in that error.
_CG_TOL, _CG_MAX_ITER = 1e-4, 100


class System(NamedTuple):
    """A block's `rows` A and V⁻¹ A, and the same two for the tasks' columns Z.

    `variances[t]` is the diagonal of τ_t D, in which the slopes start at `first_slope`.
    With a `compression` or a `kalman` filter, the rows stand for the block's own. Those that are
    not `observed` hold what earlier rows have shown.
    """

    starts: Array
    rows: Array
    solved: Array
    Z: Array
    solved_Z: Array
    variances: Array
    first_slope: int
    factors: TaskFactors
    compression: Compression | None = None
    kalman: Filter | None = None
    whitened: Whitened | None = None
    observed: Array | slice = slice(None)


class LabelPosterior(NamedTuple):
    """Given μ, u has the mean `regression` @ (−μ, 1) and the covariance φ C, with this `diagonal`.

    `information` is about the log `variances`, which are those of the groups' columns.
    """

    layout: LabelLayout
    regression: Array
    covariance: Array
    diagonal: Array
    variances: Array
    information: Array


class CommonPosterior(NamedTuple):
    """μ has this `mean`, and the covariance φ `root` `root`ᵀ."""

    mean: Array
    root: Array

    def build_weights(self) -> Array:
        """Return (−μ, 1), padded. Its product with a row of A is that row's residual."""
        weights = create_scratch(1, len(self.mean) + 1)[0]
        weights[: len(self.mean)], weights[len(self.mean)] = -self.mean, 1
        return weights

    def pad_root(self) -> Array:
        """Return `root` as a matrix that multiplies the padded rows of A."""
        width, rank = self.root.shape
        padded = create_scratch(create_scratch(1, width + 1).shape[1], rank)
        padded[:width, :rank] = self.root
        return padded


class TaskScores(NamedTuple):
    """Sums over tasks. With a_t = Z_tᵀ e and P_t its covariance over φ: Σ a aᵀ, Σ P and Σ P_jj².

    `squares`, `dof` and `information` are those of `VarianceScores`, for the columns of D.
    `known_dof` is `dof` if the other terms were known.
    """

    task_count: int
    scatter: Array
    precision: Array
    squared_precision: Array
    squares: Array
    dof: Array
    information: Array
    known_dof: Array


class ProcessFit(NamedTuple):
    """The innovations' `residuals` and `leverages`, and each row's value of its task's `path`.

    `squares` and `dof` are those of `Smoothed`. The components' average information is
    `information` less the square of its part `explained` by μ.
    """

    residuals: Array
    leverages: Array
    path: Array
    squares: Array
    dof: Array
    information: Array
    explained: Array


class BlockFit(NamedTuple):
    """Each row's weighted residual e and leverage, each task's a_t and scores of τ, and sums."""

    residuals: Array
    leverages: Array
    gradients: Array
    scale_scores: Array
    scores: TaskScores
    process: ProcessFit | None = None


def build_system(
    rows: Array,
    starts: Array,
    term: Term,
    scales: Array,
    allow_dual: bool = True,
    with_gains: bool = False,
) -> System:
    """Eliminate the tasks' `term` from `rows`. `scales` holds each task's two factors τ."""
    is_slope = term.diagonal.pools[term.diagonal.components] != INTERCEPT
    variances = scales.take(is_slope.view(np.int8), axis=1) * term.diagonal.expand_variances()
    Z = elimination.take_columns(rows, term.columns)
    loadings = np.array(term.loadings, order="C")
    factors = elimination.factor_tasks(Z, starts, variances, loadings, allow_dual, with_gains)
    solved = elimination.solve_tasks(factors, starts, rows) if len(is_slope) else rows
    solved_Z = elimination.take_columns(solved, term.columns)
    first_slope = len(is_slope) - np.count_nonzero(is_slope)
    return System(starts, rows, solved, Z, solved_Z, variances, int(first_slope), factors)


def build_weighted_system(
    columns: tuple[Array, Array, Array],
    starts: Array,
    term: Term,
    scales: Array,
    allow_dual: bool,
    may_compress: bool,
    with_gains: bool = False,
    dynamics: Dynamics | None = None,
    earlier: tuple[Array, Array] | None = None,
) -> System:
    """`build_system` from X, the response and the roots of the weights, with tall tasks
    compressed. `earlier` has further rows A and their starts, which are outside the `dynamics`.
    """
    if dynamics is not None or earlier is not None:
        rows, kalman, whitened = elimination.build_weighted_rows(*columns), None, None
        observed: Array | slice = slice(None)
        if dynamics is not None:
            kalman = build_filter(dynamics, columns[2], starts)
            rows = (whitened := whiten_rows(kalman, rows)).rows
        if earlier is not None:
            observed = np.arange(len(rows)) + earlier[1][1:].repeat(np.diff(starts))
            rows = np.insert(rows, starts[:-1].repeat(np.diff(earlier[1])), earlier[0], axis=0)
            starts = starts + earlier[1]
        system = build_system(rows, starts, term, scales, False, with_gains)
        return system._replace(kalman=kalman, whitened=whitened, observed=observed)
    (row_count, width), task_count = columns[0].shape, len(scales)
    tall = row_count >= MIN_ROWS_PER_COLUMN * (width + 1) * task_count
    if not (tall and may_compress and len(term.columns)):
        rows = elimination.build_weighted_rows(*columns)
        return build_system(rows, starts, term, scales, allow_dual, with_gains)
    rows, inverses = compress_rows(*columns, starts)
    system = build_system(
        rows, (width + 1) * np.arange(task_count + 1), term, scales, False, with_gains
    )
    return system._replace(compression=Compression(*columns, starts, inverses))


def expand_rows(system: System, residuals: Array, whitened: Array) -> tuple[Array, Array]:
    """Return the residuals and leverages of the block's own rows, or of their innovations.

    `whitened` is V⁻¹ A times μ's covariance root.
    """
    if system.compression is None:
        leverages = system.factors.leverages + np.vecdot(whitened, whitened)
        return residuals[system.observed], leverages[system.observed]
    return expand_fit(system.compression, residuals, np.hstack([system.factors.basis, whitened]))


def compute_schur_complement(system: System) -> Array:
    return system.rows.T @ system.solved


def solve_common(schur: Array, precisions: Array) -> CommonPosterior:
    """Return μ's posterior from the Schur complement and the prior's `precisions`."""
    width = len(precisions)
    matrix, diagonal = (schur[:width, :width] + schur[:width, :width].T) / 2, np.arange(width)
    # Collinear columns leave only rounding error in some directions, of either sign.
    for jitter in 10.0 ** np.arange(-12, 3, 2):
        matrix[diagonal, diagonal] = (1 + jitter) * abs(schur.diagonal()[:width]) + precisions
        factor, failed = dpotrf(matrix)
        if not failed:
            break
    root = dtrtri(factor)[0]
    return CommonPosterior(root @ (schur[:width, width] @ root), root)


def eliminate_labels(
    systems: Blocks[System],
    indices: Blocks[LabelIndex],
    designs: Blocks[sparse.csr_array],
    layout: LabelLayout,
    prior: Prior,
    start: Array | None,
) -> tuple[Blocks[System], LabelPosterior]:
    """Return the systems of the rows A − Z Y, and the labels' posterior.

    `designs` has each block's Z, and `start` is an earlier Y.
    """
    clusters = layout.starts, layout.matrix_starts, layout.clusters
    variances = np.concatenate([term.diagonal.expand_variances() for term in prior.groups])
    precision, right = systems.sum(_sum_label_equations, indices, designs, clusters)
    covariance, diagonal, information = label_kernels.invert_clusters(
        clusters, precision, variances, layout.components
    )
    if start is None or layout.exact:
        start = label_kernels.multiply_clusters(clusters, covariance, right)
    posterior = LabelPosterior(layout, start, covariance, diagonal, variances, information)
    if not layout.exact:
        precondition = partial(label_kernels.multiply_clusters, clusters, covariance)
        equations = systems, designs, 1 / variances[layout.components, None], right
        posterior = posterior._replace(
            regression=solve_labels(*equations, precondition, start, _CG_TOL)
        )
    return systems.apply(subtract_labels, designs, posterior.regression), posterior


def compute_label_penalty(labels: LabelPosterior) -> Array:
    """Return Yᵀ D⁻¹ Y, the labels' part of the Schur complement."""
    return labels.regression.T / labels.variances[labels.layout.components] @ labels.regression


def fit_block(
    system: System,
    common: CommonPosterior,
    labels: LabelPosterior | None = None,
    index: LabelIndex | None = None,
    design: sparse.csr_array | None = None,
) -> BlockFit:
    """Substitute μ back into one block."""
    starts, variances = system.starts, system.variances
    residuals, whitened = system.solved @ common.build_weights(), system.solved @ common.pad_root()
    row_residuals, leverages = expand_rows(system, residuals, whitened)
    explained = elimination.project_runs(whitened, starts, system.Z)
    corrections = np.empty((0, 0, 0))
    if labels is not None and index is not None and design is not None:
        layout, basis = labels.layout, system.factors.basis
        added, corrections = label_kernels.propagate_covariance(
            index,
            (layout.starts, layout.matrix_starts, layout.clusters),
            labels.covariance,
            design.data.reshape(index.positions.shape),
            np.hstack([basis, system.solved_Z]),
            starts,
            basis.shape[1],
        )
        # Clusters of single labels count twice what several of them could explain.
        leverages += added if layout.exact else np.minimum(added, 0.95 * (1 - leverages))
    arguments = explained, residuals, starts, variances, corrections, system.first_slope
    gradients, diagonals, precision, information, known_dof, scale_scores = (
        elimination.sum_task_scores(system.Z, system.solved_Z, *arguments)
    )
    scores = TaskScores(
        len(gradients),
        gradients.T @ gradients,
        precision,
        np.einsum("tj,tj->j", diagonals, diagonals),
        np.einsum("tj,tj,tj->j", variances, gradients, gradients),
        np.einsum("tj,tj->j", variances, diagonals),
        information,
        known_dof,
    )
    fit = BlockFit(row_residuals, leverages, gradients, scale_scores, scores)
    return fit if system.kalman is None else _smooth_block(system, system.kalman, fit, whitened)


def whiten_columns(system: System, values: Array) -> Array:
    """Return further weighted columns of the block as the system's rows have them."""
    return values if system.kalman is None else whiten_rows(system.kalman, values).rows


def _smooth_block(system: System, kalman: Filter, fit: BlockFit, whitened: Array) -> BlockFit:
    """Return the `fit` of the innovations as that of the rows."""
    basis, whitened = system.factors.basis[system.observed], whitened[system.observed]
    smoothed = smooth_fit(kalman, np.column_stack([fit.residuals, basis, whitened]))
    paths = whiten_rows(kalman, smoothed.paths[:, :-1] * kalman.roots[:, None]).rows
    projected = elimination.project_runs(basis, kalman.starts, elimination.pad_columns(paths))
    process = ProcessFit(
        fit.residuals,
        fit.leverages,
        smoothed.paths.sum(axis=1),
        smoothed.squares,
        smoothed.dof,
        paths.T @ (paths - projected[:, : paths.shape[1]]),
        whitened.T @ paths,
    )
    return fit._replace(residuals=smoothed.residuals, leverages=smoothed.leverages, process=process)


def _sum_label_equations(
    system: System, index: LabelIndex, design: sparse.csr_array, clusters: label_kernels.Clusters
) -> tuple[Array, Array]:
    values = design.data.reshape(index.positions.shape)
    precision = label_kernels.sum_precision(index, clusters, values, system.factors.basis)
    return precision, design.T @ system.solved


def _multiply_label_precision(system: System, design: sparse.csr_array, matrix: Array) -> Array:
    return design.T @ elimination.solve_tasks(system.factors, system.starts, design @ matrix)


def subtract_labels(system: System, design: sparse.csr_array, regression: Array) -> System:
    rows = system.rows - design @ regression
    solved = elimination.solve_tasks(system.factors, system.starts, rows)
    return system._replace(rows=rows, solved=solved)


def solve_labels(
    systems: Blocks[System],
    designs: Blocks[sparse.csr_array],
    precisions: Array | float,
    right: Array,
    precondition: Callable[[Array], Array],
    start: Array,
    tol: float,
) -> Array:
    """Return Y by conjugate gradients, for every column at once. `precisions` are the prior's."""

    def multiply_precision(matrix: Array) -> Array:
        return systems.sum(_multiply_label_precision, designs, matrix) + precisions * matrix

    def run_steps(solution: Array) -> Iterator[tuple[Array, float]]:
        residual, direction, previous = (
            right - multiply_precision(solution),
            np.zeros(right.shape),
            np.inf,
        )
        while True:
            preconditioned = precondition(residual)
            error = np.einsum("ij,ij->j", residual, preconditioned)
            energy = np.einsum("ij,ij->j", solution, precisions * solution) + 1e-300
            yield solution, float(np.max(error / energy))
            direction = preconditioned + error / previous * direction
            image, previous = multiply_precision(direction), error + 1e-300
            lengths = error / (np.einsum("ij,ij->j", direction, image) + 1e-300)
            solution, residual = solution + lengths * direction, residual - lengths * image

    return run_iterations(run_steps(start), "", tol, _CG_MAX_ITER)[0]
