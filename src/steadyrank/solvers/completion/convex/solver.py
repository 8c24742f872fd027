"""The paper's convex estimator: alternating ridge passes, with the rank set by the gradient."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.progress import track_steps
from steadyrank.core.simd import SIMD_WIDTH
from steadyrank.core.types import Array
from steadyrank.solvers.completion.convex.bounds import Bounds
from steadyrank.solvers.completion.convex.gap import BIAS_RIDGE, Problem
from steadyrank.solvers.completion.convex.ridge import solve_ridge_lines
from steadyrank.solvers.completion.factors import (
    BIASES,
    Pair,
    balance_factors,
    create_zero_factors,
    pack_columns,
    stack_tables,
)
from steadyrank.solvers.completion.residuals import SCORE_CUTOFF, compute_held_out_residuals
from steadyrank.solvers.completion.spectrum import Multiply, find_top_singular_vectors
from steadyrank.solvers.validation import ValidationCurve, compute_bounded_score

# Sweeps between two extrapolations, each followed by a look at the gap.
ROUND = 4
PATH_STEP, PATH_LENGTH, PATH_TOL = 0.75, 24, 1e-2
_HALVINGS = 24


@dataclass(frozen=True)
class Solution:
    """Balanced `factors` with these singular `values`.

    `beyond` and `directions` are the gradient's top singular values and vectors outside the
    factors' span. The fit meets the bounds once it is divided by `divisor`.
    """

    factors: Pair
    values: Array
    bounds: Bounds
    beyond: Array
    directions: Pair
    divisor: float = 1.0
    gap: float = np.inf
    sweeps: int = 0


def build_zero_solution(problem: Problem, bounds: Bounds) -> Solution:
    shape = problem.entries.shape
    rows, columns = (create_zero_factors(shape[s], s, problem.biases, np.float64) for s in (0, 1))
    return Solution(
        (rows, columns), np.zeros(0), bounds, np.zeros(0), (rows[:, :0], columns[:, :0])
    )


def solve_convex(
    problem: Problem,
    solution: Solution,
    max_rank: int,
    tol: float,
    max_sweeps: int,
    rng: np.random.Generator,
) -> tuple[Solution, Convergence]:
    """Improve `solution` until the relative duality gap is at most `tol`.

    If `max_rank` keeps out a component, the gap cannot close, and the test is on the decrease.
    """
    first = solution.sweeps

    def run_steps(solution: Solution) -> Iterator[tuple[tuple[Solution, str], float]]:
        objective = np.inf
        while True:
            solution = _run_round(
                problem, solution, min(ROUND, first + max_sweeps - solution.sweeps)
            )
            before, objective = objective, problem.compute_objective(solution.factors)
            solution, gradient = _check_optimality(problem, solution, tol, rng)
            if len(solution.values) == max_rank and solution.beyond[0] > problem.penalty:
                change = max(abs(before - objective) / (objective or 1), solution.divisor - 1)
                yield (solution, "relative decrease"), min(change, solution.gap)
            else:
                yield (solution, "relative duality gap"), solution.gap
            solution = _take_proximal_step(problem, solution, gradient, max_rank)

    rounds = -(-max_sweeps // ROUND)
    (solution, measure), end = run_iterations(
        run_steps(solution), "", tol, rounds, "Solving the convex problem"
    )
    return solution, replace(end, measure=measure, iterations=solution.sweeps - first)


def choose_penalty(
    problem: Problem, bounds: Bounds, max_rank: int, affordable: int, rng: np.random.Generator
) -> tuple[Solution, ValidationCurve]:
    """Lower the penalty, from one that gives rank 0, while the held-out score improves.

    It falls no further than to where the rank would pass `affordable`.
    """
    problem = replace(problem, penalty=1.0, entries=replace(problem.entries, hold_out=True))
    solution = best = solve_convex(
        problem, build_zero_solution(problem, bounds), 0, PATH_TOL, 2 * ROUND, rng
    )[0]
    penalties = [float(solution.beyond[0]) or 1.0]
    scores: list[float] = []
    for _ in track_steps(range(PATH_LENGTH), "Choosing alpha", open_ended=True):
        step = replace(problem, penalty=penalties[-1])
        solution = solve_convex(step, solution, max_rank, PATH_TOL, 8 * ROUND, rng)[0]
        found = compute_held_out_residuals(problem.entries, solution.factors)
        scores.append(float(compute_bounded_score(found, SCORE_CUTOFF)))
        if scores[-1] < (1 - 1e-3) * min(scores[:-1], default=np.inf):
            best, chosen = solution, step.penalty
        elif len(scores) > 2:
            break
        # A component enters when the penalty falls below the gradient along it.
        room = max(affordable - len(solution.values), 0)
        least = (
            solution.beyond[room] if room < len(solution.beyond) and affordable < max_rank else 0.0
        )
        if least > 0.98 * step.penalty:
            break
        penalties.append(max(PATH_STEP * step.penalty, float(least)))
    tried = np.array(penalties[: len(scores)])
    return best, ValidationCurve("alpha", tried, np.array(scores), chosen)


def _run_round(problem: Problem, solution: Solution, sweeps: int) -> Solution:
    """Run some sweeps, extrapolate (Anderson) if the objective falls, and balance the factors."""
    bounds, size = solution.bounds, BIASES + len(solution.values)
    limits = (bounds.low, bounds.high, bounds.rho)
    shifts, ridges = (
        [bounds.build_shift_lines(side) for side in (0, 1)],
        np.full((2, size), problem.penalty),
    )
    ridges[:, :BIASES] = np.where(np.eye(2) * problem.biases, BIAS_RIDGE, np.inf)
    history = []
    tables = list(solution.factors)
    for _ in range(sweeps):
        for s in (0, 1):
            settings = ridges[s], problem.delta, problem.entries.hold_out, shifts[s], limits
            blocks = problem.entries.blocks[s]
            tables[s] = stack_tables(
                blocks.map(solve_ridge_lines, tables[s], tables[1 - s], *settings)
            )
        history.append(np.vstack([table[:, :size] for table in tables]))
    factors = tables[0], tables[1]
    if sweeps > 2:
        rows, columns = np.split(_extrapolate_iterates(np.array(history)), [len(tables[0])])
        candidates = factors, (pack_columns(rows), pack_columns(columns))
        factors = min(
            candidates, key=lambda f: problem.compute_objective(f) + bounds.compute_penalty(f)
        )
    values, maps = balance_factors(factors, np.arange(BIASES, size))
    parts = [table[:, BIASES:size] @ turn for table, turn in zip(factors, maps, strict=True)]
    factors = _replace_components(factors, parts)
    return replace(solution, factors=factors, values=values, sweeps=solution.sweeps + sweeps)


def _extrapolate_iterates(history: Array) -> Array:
    """Return the affine combination of the iterates whose steps cancel best."""
    steps = np.diff(history, axis=0).reshape(len(history) - 1, -1)
    gram = steps @ steps.T
    gram += (1e-12 * np.trace(gram) + 1e-300) * np.eye(len(gram))
    weights = np.linalg.solve(gram / np.trace(gram), np.ones(len(gram)))
    # Written as a step from the last iterate, so that fixed coordinates stay exactly as they are.
    return history[-1] + np.tensordot(weights / weights.sum(), history[1:] - history[-1], 1)


def _check_optimality(
    problem: Problem, solution: Solution, tol: float, rng: np.random.Generator
) -> tuple[Solution, Multiply]:
    """Update the multipliers, and find the gradient's spectrum and the gap."""
    bounds, divisor = solution.bounds.update_multipliers(problem.entries, solution.factors)
    gradient = problem.build_gradient(solution.factors, bounds)
    bases = _get_singular_vectors(solution)

    def multiply_outside(side: int, basis: Array) -> Array:
        image = gradient(side, basis - bases[1 - side] @ (bases[1 - side].T @ basis))
        return image - bases[side] @ (bases[side].T @ image)

    known = solution.directions[1][:, solution.beyond > 0][:, : SIMD_WIDTH - 2]
    width = max(SIMD_WIDTH, len(solution.values) // 2)
    right = np.hstack([known, rng.standard_normal((len(known), width - known.shape[1]))])
    # The estimate of the norm is from below, so a gap that looks small enough is looked at again.
    for steps in (8, 30):
        beyond, (left, right) = find_top_singular_vectors(multiply_outside, right, steps)
        norm = find_top_singular_vectors(gradient, np.hstack([bases[1], right]), 2)[0][0]
        gap = problem.compute_gap(solution.factors, gradient, max(norm, beyond[0]), bounds, divisor)
        if gap > tol or problem.entries.hold_out:
            break
    found = Solution(solution.factors, solution.values, bounds, beyond, (left, right), divisor, gap)
    return replace(found, sweeps=solution.sweeps), gradient


def _take_proximal_step(
    problem: Problem, solution: Solution, gradient: Multiply, max_rank: int
) -> Solution:
    """Take a proximal gradient step in the span of the factors and of the gradient's top vectors.

    It adds and removes components, and turns the small ones, which the ridge passes barely move.
    """
    bases = [
        np.hstack(pair)
        for pair in zip(_get_singular_vectors(solution), solution.directions, strict=True)
    ]
    slopes, bounds = bases[0].T @ gradient(0, bases[1]), solution.bounds
    core = np.diag(np.pad(solution.values, (0, len(slopes) - len(solution.values))))
    ceiling = (
        problem.compute_objective(solution.factors) + bounds.compute_penalty(solution.factors)
    ) * (1 + 1e-14)
    # The loss's curvature along a matrix that is spread over all cells is the density of entries.
    for step in 0.5 ** np.arange(_HALVINGS) / problem.entries.density:
        left, values, right = np.linalg.svd(core + step * slopes)
        values = (values - step * problem.penalty)[:max_rank]
        values = values[values > 1e-9 * step * problem.penalty]
        turns = left[:, : len(values)], right[: len(values)].T
        parts = [basis @ (turn * np.sqrt(values)) for basis, turn in zip(bases, turns, strict=True)]
        factors = _replace_components(solution.factors, parts)
        if problem.compute_objective(factors) + bounds.compute_penalty(factors) <= ceiling:
            return replace(solution, factors=factors, values=values)
    return solution


def _get_singular_vectors(solution: Solution) -> list[Array]:
    size = BIASES + len(solution.values)
    return [table[:, BIASES:size] / np.sqrt(solution.values) for table in solution.factors]


def _replace_components(factors: Pair, parts: list[Array]) -> Pair:
    return pack_columns(factors[0][:, :BIASES], parts[0]), pack_columns(
        factors[1][:, :BIASES], parts[1]
    )
