"""Each task's mean loss as a quadratic in its own eigenbasis, and Newton's method on top of it.

    f(β) ≈ ½ Σ_j Λ_j (v_jᵀβ)² − Σ_j h_j v_jᵀβ + constant

The intercept is not penalised, so it is eliminated: it is `offset − means·β`.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.iterate import Convergence, run_iterations, select_worst
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock, take_runs
from steadyrank.solvers.multitask.quadratic import (
    advance_predictor,
    compute_task_grams,
    linearize_loss,
)

# Newton's method stops when no η moves further than this.
NEWTON_TOL, NEWTON_STEPS = 3e-7, 200
NEWTON_MOVE = "last change of a linear predictor"
# Until one of a task's η has moved this far, its old Hessian is good enough.
_MAX_STALE_MOVE = 0.5


class Models(NamedTuple):
    """The columns of `V[t]` are the v_j of task t; `eigenvalues` is Λ and `linear_term` is h."""

    V: Array
    eigenvalues: Array
    linear_term: Array
    means: Array
    offset: Array
    corner: Array  # the second derivative with respect to the intercept
    counts: Array
    eta: Array  # where the gradient is exact
    hessian_eta: Array  # and where the Hessian is
    curvature: Array
    moved: float

    def to_eigenbasis(self, slopes: Array) -> Array:
        """Return each task's slopes in its eigenbasis."""
        return (slopes[:, None, :] @ self.V)[:, 0]

    def from_eigenbasis(self, rotated: Array) -> Array:
        """Return the inverse of `to_eigenbasis`."""
        return (self.V @ rotated[:, :, None])[:, :, 0]

    def solve_unpenalized(self, ridge: Array | float = 0.0) -> Array:
        """Return each task's own best fit of least norm, in its eigenbasis."""
        eigenvalues = self.eigenvalues + ridge
        return np.divide(
            self.linear_term, eigenvalues, np.zeros(eigenvalues.shape), where=eigenvalues > 0
        )


# From the quadratic models to their best slopes, and how any loop that found those ended.
Solve = Callable[[Models], tuple[Array, Convergence | None]]


def expand_losses(block: TaskBlock, eta: Array | None = None, last: Models | None = None) -> Models:
    """Return the models at `eta`, or at the family's start."""
    eta = block.call_family("compute_start", block.y) if eta is None else eta
    models = _compute_hessians(block, eta) if last is None else _refresh_hessians(block, eta, last)
    row_terms = block.weights * (
        models.curvature * eta - block.call_family("compute_slope", eta, block.y)
    )
    linear, first = (
        block.correlate_columns(row_terms) / models.counts[:, None],
        int(block.intercept),
    )
    linear_term = models.to_eigenbasis(linear[:, first:] - models.means * linear[:, :1]) * (
        models.eigenvalues > 0
    )
    moved = np.inf if last is None else float(np.abs(eta - last.eta).max())
    return models._replace(
        linear_term=linear_term, offset=first * linear[:, 0] / models.corner, eta=eta, moved=moved
    )


def _compute_hessians(block: TaskBlock, eta: Array) -> Models:
    """Models whose linear terms are yet to be filled in."""
    counts, first = block.sum_by_task(block.weights), int(block.intercept)
    curvature = linearize_loss(block, eta).curvature
    products = compute_task_grams(
        block.X, block.starts, block.weights * curvature / block.repeat_by_row(counts), eta
    )
    hessian, corner = products[:, first:-1, first:-1], np.ones(len(counts))
    size, means = np.einsum("tjj->t", hessian)[:, None], np.zeros(hessian.shape[:2])
    if block.intercept:
        corner = products[:, 0, 0] + _compute_intercept_ridge(block, counts)
        means = products[:, 0, 1:-1] / corner[:, None]
        hessian -= products[:, 1:-1, :1] * means[:, None, :]
    eigenvalues, V = np.linalg.eigh(hessian)
    eigenvalues[eigenvalues <= 1e-14 * size] = 0
    return Models(
        V, eigenvalues, eigenvalues, means, corner, corner, counts, eta, eta, curvature, 0.0
    )


def _refresh_hessians(block: TaskBlock, eta: Array, last: Models) -> Models:
    """`last`, with new Hessians for the tasks that have moved far."""
    distances = np.maximum.reduceat(np.abs(eta - last.hessian_eta), block.starts[:-1])
    tasks = np.flatnonzero(distances > _MAX_STALE_MOVE)
    if len(tasks) in (0, len(distances)):
        return _compute_hessians(block, eta) if len(tasks) else last
    rows = take_runs(block.starts, tasks)[0]
    fresh, changes = _compute_hessians(block.take_tasks(tasks), eta[rows]), {}
    for name in ("V", "eigenvalues", "means", "corner", "hessian_eta", "curvature"):
        changes[name] = getattr(last, name).copy()
        changes[name][rows if name in ("hessian_eta", "curvature") else tasks] = getattr(
            fresh, name
        )
    return last._replace(**changes)


def compute_coefficients(block: TaskBlock, models: Models, slopes: Array) -> Array:
    """Return the slopes, after the best intercept for them if the block has one."""
    if not block.intercept:
        return slopes
    return np.column_stack([models.offset - np.einsum("tj,tj->t", models.means, slopes), slopes])


def advance_models(block: TaskBlock, models: Models, slopes: Array) -> Models:
    """Return the models at these slopes, or as far towards them as is safe."""
    if block.quadratic:
        return models._replace(moved=0.0)
    target = block.compute_predictor(compute_coefficients(block, models, slopes))
    return expand_losses(block, advance_predictor(block, models.eta, target), models)


def get_max_step(models: Blocks[Models]) -> float:
    """Return how far any η moved in the last `advance_models`."""
    return max(models.map(attrgetter("moved")))


def minimize_loss(
    block: TaskBlock, models: Models, solve: Solve, rounds: int = NEWTON_STEPS
) -> tuple[Array, Models, Convergence]:
    """Newton's method, in which `solve` gives the best slopes under the quadratic models."""

    def run_steps(
        models: Models,
    ) -> Iterator[tuple[tuple[Array, Models, Convergence | None], float]]:
        while True:
            slopes, inner = solve(models)
            models = advance_models(block, models, slopes)
            yield (slopes, models, inner), models.moved

    (slopes, models, inner), outer = run_iterations(
        run_steps(models), NEWTON_MOVE, NEWTON_TOL, rounds
    )
    return slopes, models, select_worst(filter(None, [outer, inner]))


def sum_pooled_quadratic(models: Models) -> tuple[Array, Array]:
    """Return the Hessian and the linear term of Σ n_t f_t."""
    roots = np.sqrt(models.eigenvalues * models.counts[:, None])
    stacked = (models.V.transpose(0, 2, 1) * roots[:, :, None]).reshape(-1, roots.shape[1])
    return stacked.T @ stacked, models.counts @ models.from_eigenbasis(models.linear_term)


def compute_mean_losses(block: TaskBlock, coef: Array) -> Array:
    """f_t for each task."""
    losses = block.call_family("compute_loss", block.compute_predictor(coef), block.y)
    return block.sum_by_task(block.weights * losses) / block.sum_by_task(block.weights)


def _compute_intercept_ridge(block: TaskBlock, counts: Array) -> Array | float:
    """A weak prior on the intercept of a task with one class, which would run off to infinity."""
    if block.quadratic:
        return 0.0
    heads = block.starts[:-1]
    constant = np.maximum.reduceat(block.y, heads) == np.minimum.reduceat(block.y, heads)
    bounded = np.array([family.dispersion_range[0] > 0 for family in block.families])[block.kinds]
    return (constant & bounded & (block.y[heads] <= 1)) * 0.1 / counts
