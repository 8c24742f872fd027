"""Step 1:  min over Ā of  Σ_t (n_t/N) g_t(Ā),  g_t(Ā) = min over β of f_t(β) + λ/√n_t · sin∠(β, Ā).

Among the subspaces that contain β, the nearest to Ā is at the distance sin∠(β, Ā), so this is
the paper's Step 1 with each A_t eliminated. Alternating between β and Ā would stall, since most
tasks sit exactly in the subspace; instead L-BFGS moves Ā, with the gradient
(I − ĀĀᵀ)(∇f βᵀ − β ∇fᵀ) Ā at each task's best β.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads its subpackages on first use

from steadyrank.core.blocks import Blocks
from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.rlmtl.angle import fit_near_subspace
from steadyrank.solvers.multitask.rlmtl.models import (
    Models,
    advance_models,
    get_max_step,
    sum_pooled_quadratic,
)

_MEASURE = "relative promised decrease"
# Once no linear predictor moves further than this, the quadratic models stand for the losses.
_STEP_TOL = 1e-4
_State = tuple[Array, Blocks[Models]]


@dataclass(frozen=True)
class Penalties:
    """λ and γ. `ridge` adds ridge/n_t · ‖β‖²/2 to Step 1, which the angle alone does not bound."""

    subspace: float
    correction: float
    ridge: float


class Sums(NamedTuple):
    """Over the tasks, each weighted by its rows."""

    rows: float
    value: float
    gradient: Array
    usage: Array  # Σ θθᵀ, by how firmly each task is held


def compute_anchors(
    models: Models, basis: Array, penalties: Penalties
) -> tuple[Array, Sums, float]:
    """Each task's best slopes for this centre, their `Sums`, and the largest last change of one."""
    counts, ridge = models.counts, penalties.ridge / models.counts[:, None]
    if 0 < penalties.subspace < np.inf:
        # Along a direction that the rows do not identify, the angle would gain from β → ∞.
        usual = models.eigenvalues.mean(axis=1, keepdims=True) / counts[:, None]
        ridge = np.where(models.eigenvalues > 0, ridge, np.maximum(ridge, usual))
    eigenvalues, own = models.eigenvalues + ridge, models.solve_unpenalized(ridge)
    kappa = penalties.subspace / np.sqrt(counts)
    rotated, values, changes = fit_near_subspace(eigenvalues, own, basis.T @ models.V, kappa)
    slopes, gradients = (
        models.from_eigenbasis(rotated),
        models.from_eigenbasis(eigenvalues * (rotated - own)),
    )
    theta, weighted = slopes @ basis, gradients * counts[:, None]
    gradient = weighted.T @ theta - slopes.T @ (weighted @ basis)
    gradient_norm, outside = (
        np.linalg.norm(x, axis=1) for x in (gradients, slopes - theta @ basis.T)
    )
    gradient_norm += 1e-300
    weights = counts * gradient_norm / (gradient_norm + outside * eigenvalues.mean(axis=1))
    usage = (theta.T * weights) @ theta
    gradient -= basis @ (basis.T @ gradient)
    return slopes, Sums(counts.sum(), float(counts @ values), gradient, usage), float(changes.max())


def find_centre(
    data: Blocks[TaskBlock],
    models: Blocks[Models],
    basis: Array,
    penalties: Penalties,
    tol: float,
    max_iter: int,
) -> tuple[Array, Blocks[Models], Convergence]:
    """Stop when a further step promises less than `tol` of the objective above its least."""
    hessian, size = models.sum(_compute_pooled_hessian)
    informed = _build_range_projector(hessian)
    if basis.shape[1] >= round(np.trace(informed)):
        return basis, models, Convergence(_MEASURE, 0.0, tol, 1)
    evaluations = 0

    def run_steps(basis: Array, models: Blocks[Models]) -> Iterator[tuple[_State, float]]:
        nonlocal evaluations
        moved, stalled = np.inf, 0
        while stalled < 2 and evaluations < max_iter:
            chart = _Chart(models, basis, penalties, hessian, informed, 1e-16 * size)
            # While the quadratic models still move, there is no point in solving them exactly.
            exact = moved <= _STEP_TOL or not evaluations
            goal = tol if exact else max(tol, 1e-2 * min(chart.promise, 1e-2))
            if chart.promise > goal:
                basis = chart.minimize_objective(goal, max_iter - evaluations)
            evaluations += chart.evaluations
            models = data.apply(_advance_models, models, basis, penalties)
            moved = get_max_step(models)
            stalled = stalled + 1 if moved <= _STEP_TOL and not chart.improved else 0
            yield (basis, models), max(chart.promise, moved**2)

    (basis, models), end = run_iterations(
        run_steps(basis, models), _MEASURE, tol, max_iter, "Finding the shared subspace"
    )
    return basis, models, replace(end, iterations=evaluations, stalled=evaluations < max_iter)


class _Chart:
    """Coordinates Z round a centre, Ā = orth(Ā₀ + C Z K), in which the Hessian is near I."""

    def __init__(
        self,
        models: Blocks[Models],
        basis: Array,
        penalties: Penalties,
        hessian: Array,
        informed: Array,
        floor: float,
    ) -> None:
        self._models, self._origin, self._penalties = models, basis, penalties
        self._first = models.sum(_compute_sums, basis, penalties)
        outside = informed - informed @ basis @ basis.T @ informed
        self._left = outside @ _compute_inverse_root(outside @ hessian @ outside / self._first.rows)
        self._right = _compute_inverse_root(self._first.usage)
        self._scale = self._first.value + floor + 1e-300
        self._gradient = self._left.T @ self._first.gradient @ self._right
        self.promise = 0.5 * float(np.vdot(self._gradient, self._gradient)) / self._scale
        self.evaluations, self.improved = 1, False

    def minimize_objective(self, goal: float, budget: int) -> Array:
        # L-BFGS takes a first step of length 1, so that is made the length of Newton's step.
        unit = float(np.linalg.norm(self._gradient))
        best: list[Any] = [self._first.value, self._origin]
        seen = [(np.zeros(self._origin.size), self._first.value, self._gradient.ravel())]

        def evaluate_objective(z: Array) -> tuple[float, Array]:
            if not z.any():
                return 0.0, self._gradient.ravel() / unit
            shift = self._left @ z.reshape(self._origin.shape) @ self._right
            basis, triangle = np.linalg.qr(self._origin + unit * shift)
            total = self._models.sum(_compute_sums, basis, self._penalties)
            gradient = self._left.T @ total.gradient @ np.linalg.inv(triangle).T @ self._right
            self.evaluations += 1
            seen.append((unit * z, total.value, gradient.ravel()))
            if total.value < best[0]:
                best[:] = total.value, basis
                self.promise = 0.5 * float(np.vdot(gradient, gradient)) / self._scale
            return (total.value - self._first.value) / unit**2, gradient.ravel() / unit

        def check_stopping(_: Array) -> None:
            if self.promise <= goal:
                raise StopIteration

        options = {"maxfun": min(budget, 40), "ftol": 0, "gtol": 0, "maxcor": 20, "maxls": 10}
        start = np.zeros(self._origin.size)
        scipy.optimize.minimize(
            evaluate_objective,
            start,
            jac=True,
            method="L-BFGS-B",
            callback=check_stopping,
            options=options,
        )
        self.improved = best[0] < self._first.value - 1e-12 * self._scale
        if self.promise > goal:
            bundle = (np.array(column) for column in zip(*seen, strict=True))
            self.promise = min(self.promise, _predict_bundle_decrease(*bundle) / self._scale)
        return best[1]


def _predict_bundle_decrease(points: Array, values: Array, gradients: Array) -> float:
    """The decrease that a step from the best point promises, given the gradients at all points.

    At a kink, where a task is about to leave the subspace, no one gradient vanishes, but a mixture
    of those on its sides does. As in a bundle method, the promise is ½‖Σ w g‖² + Σ w e for weights
    that sum to 1, where e is how far each point's tangent misses the best value.
    """
    best = values.argmin()
    errors = np.abs(values[best] - values - np.vecdot(gradients, points[best] - points))
    unit = float(np.linalg.norm(gradients[best]))
    found = []
    # Any weights give a bound. These have the shortest mixture among the most accurate tangents.
    for count in range(1, len(values) + 1):
        near = np.argsort(errors)[:count]
        system = np.vstack([gradients[near].T / unit, np.ones(count)])
        weights = scipy.optimize.nnls(
            system, np.eye(1, len(system), len(system) - 1)[0], maxiter=50 * count
        )[0]
        weights /= weights.sum()
        found.append(0.5 * np.sum((weights @ gradients[near]) ** 2) + weights @ errors[near])
    return float(min(found))


def _build_range_projector(hessian: Array) -> Array:
    """Return the projector on the directions that some task's rows identify.

    The others, such as the sum of a column's indicators, change no prediction. The centre must not
    turn into them, where it could shrink every angle at no cost.
    """
    sizes = np.sqrt(np.diag(hessian))
    sizes[sizes <= 1e-14 * sizes.max()] = sizes.max() or 1.0
    values, vectors = np.linalg.eigh(hessian / np.outer(sizes, sizes))
    null = np.linalg.qr(vectors[:, values < 1e-10] / sizes[:, None])[0]
    return np.eye(len(hessian)) - null @ null.T


def _compute_inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(values.clip(0) + 1e-3 * values.mean() + 1e-300) @ vectors.T


def _compute_sums(models: Models, basis: Array, penalties: Penalties) -> Sums:
    return compute_anchors(models, basis, penalties)[1]


def _advance_models(block: TaskBlock, models: Models, basis: Array, penalties: Penalties) -> Models:
    if block.quadratic:
        return models._replace(moved=0.0)
    return advance_models(block, models, compute_anchors(models, basis, penalties)[0])


def _compute_pooled_hessian(models: Models) -> tuple[Array, float]:
    """Σ n_t ∇²f_t, and the loss that the tasks' own fits save."""
    return sum_pooled_quadratic(models)[0], float(
        models.counts @ (models.solve_unpenalized() * models.linear_term).sum(axis=1)
    )
