"""Algorithms 1 and 2 and the baselines, each as a choice of centre and of two penalties.

method      centre                                  λ      γ
rlmtl       Step 1                                  given  given
spectral    an SVD of the tasks' own fits           ∞      given
shared      Step 1                                  ∞      ∞
separate    the whole space                         ∞      ∞
pooled      none: one set of slopes for all tasks
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.iterate import Convergence, run_iterations, select_worst
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.data import TaskBlock, sort_by_task
from steadyrank.solvers.multitask.rlmtl import spectral
from steadyrank.solvers.multitask.rlmtl.angle import ANGLE_STEPS, ANGLE_TOL
from steadyrank.solvers.multitask.rlmtl.models import (
    NEWTON_MOVE,
    NEWTON_STEPS,
    NEWTON_TOL,
    Models,
    advance_models,
    compute_coefficients,
    compute_mean_losses,
    expand_losses,
    get_max_step,
    minimize_loss,
    sum_pooled_quadratic,
)
from steadyrank.solvers.multitask.rlmtl.step1 import Penalties, compute_anchors, find_centre
from steadyrank.solvers.multitask.rlmtl.step2 import correct_slopes


@dataclass(frozen=True)
class Centre:
    """All that is needed to fit a new task. `slopes` is set for "pooled" alone."""

    basis: Array
    penalties: Penalties
    slopes: Array | None = None


class Fits(NamedTuple):
    """One entry a task.

    `misfit` and `residual_loss` are dispersions times the freedom beside them.
    """

    tasks: Array
    coef: Array
    anchors: Array
    counts: Array
    objective: Array  # of Step 1
    misfit: Array  # the loss that the subspace costs
    dimensions: Array
    residual_loss: Array  # the loss that the task's own fit leaves
    freedom: Array


def fit_rlmtl(
    data: Blocks[TaskBlock], method: str, rank: int, penalties: Penalties, tol: float, max_iter: int
) -> tuple[Centre, Fits, Convergence]:
    """Find the centre, and fit every task with it."""
    models, loops = data.apply(expand_losses), []
    if method == "pooled":
        (slopes, models), convergence = run_iterations(
            _run_pooled_steps(data, models, penalties.ridge), NEWTON_MOVE, NEWTON_TOL, NEWTON_STEPS
        )
        loops.append(convergence)
        basis = spectral.compute_top_directions(slopes[None], 1)
        centre = Centre(basis, Penalties(np.inf, np.inf, penalties.ridge), slopes)
    elif method == "separate":
        centre = Centre(
            np.eye(data.map(_count_features)[0]), Penalties(np.inf, np.inf, penalties.ridge)
        )
    else:
        # Step 1 only needs a start, and the spectral method the fits themselves.
        own = data.apply(
            _compute_own_fits, models, penalties.ridge, NEWTON_STEPS if method == "spectral" else 2
        )
        _, slopes, counts = sort_by_task(own.map(itemgetter(0, 1, 2)))
        models = own.apply(itemgetter(3))
        if method == "spectral":
            loops += own.map(itemgetter(4))
            basis, penalties = (
                spectral.compute_capped_basis(slopes, rank),
                replace(penalties, subspace=np.inf),
            )
        else:
            if method == "shared":
                penalties = replace(penalties, subspace=np.inf, correction=np.inf)
            basis = spectral.compute_reweighted_basis(slopes, counts, rank)
            if 0 < rank < len(basis):
                basis, models, convergence = find_centre(
                    data, models, basis, penalties, tol, max_iter
                )
                loops.append(convergence)
        centre = Centre(basis, penalties)
    fits, convergence = _fit_all_blocks(data, models, centre)
    return centre, fits, select_worst([*loops, convergence])


def transfer_rlmtl(data: Blocks[TaskBlock], centre: Centre) -> tuple[Fits, Convergence]:
    """Algorithm 2: a fit inside the subspace, then Step 2."""
    centre = replace(centre, penalties=replace(centre.penalties, subspace=np.inf))
    return _fit_all_blocks(data, data.apply(expand_losses), centre)


def _fit_all_blocks(
    data: Blocks[TaskBlock], models: Blocks[Models], centre: Centre
) -> tuple[Fits, Convergence]:
    parts, loops = zip(*data.map(_fit_tasks, models, centre), strict=True)
    return Fits(*sort_by_task(parts)), select_worst(
        sorted(loops, key=lambda loop: -loop.iterations)
    )


def _fit_tasks(block: TaskBlock, models: Models, centre: Centre) -> tuple[Fits, Convergence]:
    basis, penalties = centre.basis, centre.penalties
    step1 = partial(_compute_anchors, centre=centre)
    slopes, models, convergence = minimize_loss(block, models, step1)
    anchored = compute_coefficients(block, models, slopes)
    objective = compute_mean_losses(block, anchored)
    if 0 < penalties.subspace < np.inf:
        outside = np.linalg.norm(slopes - slopes @ basis @ basis.T, axis=1)
        sines = outside / np.maximum(np.linalg.norm(slopes, axis=1), 1e-300)
        objective += penalties.subspace / np.sqrt(models.counts) * sines
    coef = anchored
    if penalties.correction < np.inf:
        step2 = partial(correct_slopes, anchors=slopes, penalty=penalties.correction)
        slopes, models, corrected = minimize_loss(block, models, step2)
        coef, convergence = (
            compute_coefficients(block, models, slopes),
            select_worst([convergence, corrected]),
        )
    inside = step1(models, centre=replace(centre, penalties=Penalties(np.inf, np.inf, 0.0)))[0]
    own, ranks = models.solve_unpenalized(), (models.eigenvalues > 0).sum(axis=1)
    misfit = models.counts * (models.eigenvalues * (models.to_eigenbasis(inside) - own) ** 2).sum(
        axis=1
    )
    response = (
        models.eta - block.call_family("compute_slope", models.eta, block.y) / models.curvature
    )
    residual = response - block.compute_predictor(
        compute_coefficients(block, models, models.from_eigenbasis(own))
    )
    fits = Fits(
        block.tasks,
        coef,
        anchored,
        models.counts,
        objective,
        misfit,
        (ranks - basis.shape[1] * (centre.slopes is None)).clip(0),
        block.sum_by_task(block.weights * models.curvature * residual**2),
        models.counts - ranks - block.intercept,
    )
    return fits, convergence


def _compute_anchors(models: Models, centre: Centre) -> tuple[Array, Convergence | None]:
    if centre.slopes is not None:
        return np.tile(centre.slopes, (len(models.counts), 1)), None
    if centre.basis.shape[1] == len(centre.basis):
        return _compute_own_slopes(models, centre.penalties.ridge)
    slopes, _, change = compute_anchors(models, centre.basis, centre.penalties)
    return slopes, Convergence(
        "relative change left in a task's anchor", change, ANGLE_TOL, ANGLE_STEPS
    )


def _compute_own_slopes(models: Models, ridge: float) -> tuple[Array, None]:
    return models.from_eigenbasis(models.solve_unpenalized(ridge / models.counts[:, None])), None


def _compute_own_fits(
    block: TaskBlock, models: Models, ridge: float, rounds: int
) -> tuple[Array, Array, Array, Models, Convergence]:
    slopes, models, convergence = minimize_loss(
        block, models, partial(_compute_own_slopes, ridge=ridge), rounds
    )
    return block.tasks, slopes, models.counts, models, convergence


def _count_features(block: TaskBlock) -> int:
    return block.X.shape[1] - block.intercept


def _run_pooled_steps(
    data: Blocks[TaskBlock], models: Blocks[Models], ridge: float
) -> Iterator[tuple[tuple[Array, Blocks[Models]], float]]:
    while True:
        hessian, linear = models.sum(sum_pooled_quadratic)
        slopes = np.linalg.lstsq(hessian + ridge * np.eye(len(linear)), linear, rcond=1e-14)[0]
        models = data.apply(_apply_pooled_slopes, models, slopes)
        yield (slopes, models), get_max_step(models)


def _apply_pooled_slopes(block: TaskBlock, models: Models, slopes: Array) -> Models:
    return advance_models(block, models, np.tile(slopes, (len(block.tasks), 1)))
