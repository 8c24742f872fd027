"""One entry for every multi-task method, and one for transfer to new tasks."""

from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import BINOMIAL
from steadyrank.core.iterate import Convergence, select_worst
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.fit import Fitted, fit_model, transfer_model
from steadyrank.solvers.mixed.model import MixedModel
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.multitask.data import TaskBlock, materialize_blocks, sort_by_task
from steadyrank.solvers.multitask.rlmtl import fit as rlmtl
from steadyrank.solvers.multitask.rlmtl import tuning
from steadyrank.solvers.multitask.rlmtl.step1 import Penalties
from steadyrank.solvers.multitask.scores import compute_expected_misfit, compute_task_scores
from steadyrank.solvers.multitask.solution import (
    Shared,
    TaskSolution,
    build_centred_solution,
    compute_population,
    gather_mixed_solution,
)

# The default `tol` of the mixed model and of Step 1; see `Equation.solve_posterior` and
# `find_centre`.
MIXED_TOL, STEP1_TOL = 0.02, 1e-8
# Keeps the fits of separable classes finite, for features of unit size.
_SEPARATION_RIDGE = 1e-4


@dataclass(frozen=True)
class Settings:
    """None stands for "auto". `tol` is Step 1's; the mixed model's is among its `options`."""

    method: str
    options: Options
    subspace_penalty: float | None
    correction_penalty: float | None
    tol: float | None


class Solved(NamedTuple):
    """One solution for each class if there are more than two, else one.

    `weights` has each row's inlier probability and its final weight, as two rows.
    """

    solutions: list[TaskSolution]
    weights: Blocks[Array]
    convergence: Convergence


def solve_tasks(data: Blocks[TaskBlock], settings: Settings) -> Solved:
    if settings.method != "hierarchical":
        return _join_solutions(
            [_solve_centred(each, settings) for each in _split_classes(materialize_blocks(data))]
        )
    fitted = fit_model(data, settings.options)
    return _gather_solutions(fitted, list_shared(data, fitted.models))


def list_shared(data: Blocks[TaskBlock], models: list[MixedModel]) -> list[Shared]:
    """Return each equation's mixed model with its population."""
    kind = data.map(_get_kind)[0]
    populations = [compute_population(x, *kind) if len(models) == 1 else x.mean for x in models]
    return [Shared(x, None, y) for x, y in zip(models, populations, strict=True)]


def transfer_tasks(
    data: Blocks[TaskBlock], shared: list[Shared], joint: bool, settings: Settings
) -> Solved:
    """Fit new tasks, leaving what is shared as it is. Without `joint`, each class stands alone.

    Algorithm 2 has no prior inside the subspace or for the intercept, so a short task can do worse
    than the population's fit. Unless its penalty is given, the mixed model's posterior replaces it.
    """
    if not joint and len(shared) > 1:
        pairs = zip(_split_classes(data), shared, strict=True)
        return _join_solutions([transfer_tasks(each, [one], True, settings) for each, one in pairs])
    first, loops, weights, posterior = shared[0], [], data.apply(_build_unit_weights), None
    if first.model:
        fitted = transfer_model(data, [x.model for x in shared if x.model], settings.options)
        if not first.centre:
            return _gather_solutions(fitted, shared)
        (data, weights), loops = _reweight_rows(fitted), [fitted.convergence]
        posterior = gather_mixed_solution(fitted.results[0], first)
    assert first.centre is not None
    fits, convergence = rlmtl.transfer_rlmtl(materialize_blocks(data), first.centre)
    if posterior and settings.correction_penalty is None:
        fits = fits._replace(coef=_constrain_coefficients(posterior, first.centre))
    return Solved(
        [build_centred_solution(first, fits)], weights, select_worst([convergence, *loops])
    )


def _constrain_coefficients(posterior: TaskSolution, centre: rlmtl.Centre) -> Array:
    """Return the nearest slopes that the method allows, with the same fit at each task's centre."""
    assert posterior.variances is not None
    coef, basis = posterior.coef.copy(), centre.basis
    first = coef.shape[1] - len(basis)
    if centre.slopes is not None:
        coef[:, first:] = centre.slopes
    elif centre.penalties.correction == np.inf:
        coef[:, first:] = coef[:, first:] @ basis @ basis.T
    coef[:, 0] += first * np.vecdot(posterior.coef - coef, posterior.variances.centres)
    return coef


def _solve_centred(data: Blocks[TaskBlock], settings: Settings) -> Solved:
    """RL-MTL or one of its baselines. The mixed model gives the weights and what is "auto"."""
    (intercept, ridge), options, method = _get_layout(data), settings.options, settings.method
    rank, loops, weights = options.rank, [], data.apply(_build_unit_weights)
    given = {"subspace": settings.subspace_penalty, "correction": settings.correction_penalty}
    needed = {"rlmtl": ["subspace", "correction"], "spectral": ["correction"]}.get(method, [])
    tuned = any(given[name] is None for name in needed)
    ranked = rank is None and method in ("rlmtl", "spectral", "shared")
    penalties, shared = Penalties(np.inf, np.inf, ridge), Shared(None, None, np.zeros(0))
    if tuned or ranked or options.robust:
        fitted = fit_model(
            data,
            replace(
                options,
                rank=None,
                categories=(),
                curves=None,
                link="identity",
                task_means=False,
                with_effects=False,
                max_iter=max(200, options.max_iter),
            ),
        )
        loops, model = [fitted.convergence], fitted.models[0]
        if ranked:
            rank = tuning.choose_rank(model, intercept)
        if tuned:
            parts = fitted.data.map(tuning.describe_tasks, fitted.results[0], fitted.weights)
            _, coef, dispersion, counts, curvatures = sort_by_task(parts)
            penalties = tuning.choose_penalties(
                model, coef, dispersion, counts, curvatures, rank or 0, intercept
            )
        shared = replace(shared, model=replace(model, correlation=None))
        if options.robust:
            data, weights = _reweight_rows(fitted)
    penalties = replace(penalties, **{name: x for name, x in given.items() if x is not None})
    tol = settings.tol or STEP1_TOL
    centre, result, convergence = rlmtl.fit_rlmtl(
        data, method, rank or 0, penalties, tol, options.max_iter
    )
    usual = compute_expected_misfit(
        result.misfit, result.dimensions, result.residual_loss, result.freedom
    )
    usual += 1e-12 * float(np.median(result.misfit + result.residual_loss)) + 1e-300
    usable = compute_task_scores(result.misfit / usual, result.dimensions) <= 1
    mean = np.average(result.coef, axis=0, weights=result.counts * (usable + 1e-300))
    shared = replace(shared, centre=centre, population=mean, usual_misfit=usual)
    return Solved(
        [build_centred_solution(shared, result)], weights, select_worst([convergence, *loops])
    )


def _gather_solutions(fitted: Fitted, shared: list[Shared]) -> Solved:
    solutions = list(map(gather_mixed_solution, fitted.results, shared, strict=True))
    return Solved(solutions, fitted.weights.apply(take_rows, fitted.indices), fitted.convergence)


def _join_solutions(parts: list[Solved]) -> Solved:
    weights = parts[0].weights
    for part in parts[1:]:
        weights = weights.apply(np.minimum, part.weights)
    return Solved(
        [part.solutions[0] for part in parts],
        weights,
        select_worst(part.convergence for part in parts),
    )


def _split_classes(data: Blocks[TaskBlock]) -> list[Blocks[TaskBlock]]:
    """Return each class against the rest, if there are more than two."""
    count = data.map(attrgetter("classes"))[0]
    return [data.apply(_select_class, k) for k in range(count)] if count > 2 else [data]


def _select_class(block: TaskBlock, code: int) -> TaskBlock:
    return replace(block, y=(block.y == code).astype(float), classes=2)


def _get_kind(block: TaskBlock) -> tuple[bool, bool, bool]:
    return block.intercept, block.families == (BINOMIAL,), block.quadratic


def take_rows(weights: Array, indices: Array | slice) -> Array:
    return weights[:, indices]


def _build_unit_weights(block: TaskBlock) -> Array:
    return np.broadcast_to(1.0, (2, len(block.y)))


def _reweight_rows(fitted: Fitted) -> tuple[Blocks[TaskBlock], Blocks[Array]]:
    """Return the data and `Solved.weights` with each row weighted by its inlier probability."""
    inliers = fitted.weights.apply(itemgetter([0, 0]))
    return fitted.data.apply(_reweight_block, inliers), inliers.apply(take_rows, fitted.indices)


def _reweight_block(block: TaskBlock, inliers: Array) -> TaskBlock:
    """Outliers get no weight, unless their task would have none left."""
    weights = block.weights * (inliers[0] + block.repeat_by_row(block.sum_by_task(inliers[0]) == 0))
    # Their responses go too, since even a weight of 0 cannot cancel an overflow.
    return replace(block, weights=weights, y=np.where(weights > 0, block.y, 0.0))


def _get_layout(data: Blocks[TaskBlock]) -> tuple[bool, float]:
    """Return whether there is an intercept, and the least ridge."""
    intercept, squares, cells = data.sum(_sum_squares)
    return bool(intercept), _SEPARATION_RIDGE * squares / cells


def _sum_squares(block: TaskBlock) -> tuple[int, float, float]:
    slopes = block.X[:, int(block.intercept) :]
    squares = 0.0 if block.quadratic else np.einsum("i,ij,ij->", block.weights, slopes, slopes)
    return int(block.intercept), float(squares), float(block.weights.sum()) * slopes.shape[1]
