"""The convex estimator, with `alpha` and `delta` chosen where they are not given."""

from dataclasses import replace

import numpy as np

from steadyrank.core.losses import HUBER_THRESHOLD
from steadyrank.core.noise.model import fit_noise
from steadyrank.core.sampling import SAMPLE_SIZE, sample_share
from steadyrank.core.types import Array
from steadyrank.solvers.completion.convex.bounds import Bounds
from steadyrank.solvers.completion.convex.gap import BIAS_RIDGE, Problem
from steadyrank.solvers.completion.convex.solver import (
    Solution,
    build_zero_solution,
    choose_penalty,
    solve_convex,
)
from steadyrank.solvers.completion.entries import HELD_OUT, Entries, Lines
from steadyrank.solvers.completion.factors import BIASES, Pair, evaluate_cells, pack_columns
from steadyrank.solvers.completion.residuals import compute_residual_scale
from steadyrank.solvers.completion.result import Result, Settings, as_model, compute_spectrum
from steadyrank.solvers.completion.variational.fit import REFIT_TOL
from steadyrank.solvers.completion.variational.inlier_weights import OutlierDetector
from steadyrank.solvers.completion.variational.refit import (
    MIN_NOISE,
    State,
    Stop,
    build_flat_state,
)
from steadyrank.solvers.completion.variational.search import fit_rank, start_fit
from steadyrank.solvers.validation import ValidationCurve

CONVEX_TOL = 1e-6
# Below the noise's top singular value the rank soars, and a sweep costs rank² for each entry. The
# automatic penalty may let it reach this cost, or pass the default fit's rank by `_SPARE`.
_SWEEP_COST, _SPARE = 4e7, 4


def fit_convex(entries: Entries, settings: Settings) -> Result:
    unit, size, rng = entries.unit, entries.size, np.random.default_rng(settings.seed)
    if settings.delta is None or settings.alpha is None:
        single, stop = entries.astype(np.float32), Stop(REFIT_TOL, Settings.max_sweeps)
        pilot = fit_rank(single, start_fit(single, settings)[0], settings, stop)
    if settings.delta is None:
        # Without noise, a threshold near zero would only slow the reweighting down.
        delta = max(HUBER_THRESHOLD * pilot.scale, 0.01)
    else:
        delta = settings.delta / unit
    low, high = ((sign * settings.max_abs - entries.center) / unit for sign in (-1, 1))
    bounds = Bounds(entries.shape, low, high)
    problem = Problem(entries, 0.0, delta, settings.biases)
    max_rank = min(entries.shape) if settings.rank is None else settings.rank
    if settings.alpha is None:
        affordable = max(int((_SWEEP_COST / size) ** 0.5), pilot.rank + _SPARE)
        solution, curve = choose_penalty(problem, bounds, max_rank, affordable, rng)
        # The best penalty follows the noise's top singular value, which grows as √entries.
        to_alpha = unit / (size * (1 - HELD_OUT) ** 0.5)
        alpha = curve.chosen * to_alpha
        validation = ValidationCurve("alpha", curve.values * to_alpha, curve.scores * unit, alpha)
    else:
        solution, alpha, validation = build_zero_solution(problem, bounds), settings.alpha, None
    problem = replace(problem, penalty=alpha * size / unit)
    tol = CONVEX_TOL if settings.tol is None else settings.tol
    solution, convergence = solve_convex(problem, solution, max_rank, tol, settings.max_sweeps, rng)

    scale = max(compute_residual_scale(entries, solution.factors), MIN_NOISE)
    state = _as_state(problem, solution, scale)
    model = as_model(entries, settings, state)
    values = compute_spectrum(entries, state.values, solution.beyond)
    return Result(
        model, alpha, delta * unit, scale * unit, values, solution.gap, convergence, validation
    )


def _as_state(problem: Problem, solution: Solution, scale: float) -> State:
    """Return a convex fit, with its penalties read as priors, for flags and new rows."""
    factors, values, divisor = solution.factors, solution.values, solution.divisor
    entries = problem.entries
    flat, size = build_flat_state(entries, problem.biases, problem.delta), BIASES + len(values)
    sides = []
    for s, side in enumerate(flat.sides):
        table, precision = pack_columns(factors[s]), np.full(factors[s].shape[1], np.inf)
        table[:, s] /= divisor
        table[:, BIASES:] /= divisor**0.5
        precision[BIASES:size] = problem.penalty / scale**2
        precision[s] = BIAS_RIDGE / scale**2 if problem.biases else np.inf
        variances = np.zeros(table.shape, np.float32)
        variances[:, s] = problem.biases * scale**2 / (entries.counts[s] + BIAS_RIDGE)
        sides.append(
            side._replace(
                factors=table,
                variances=variances,
                noise=side.noise * scale,
                precision=precision,
            )
        )
    parts = entries.blocks[0].map(_sample_fitted, factors, -(-entries.size // SAMPLE_SIZE))
    seen, fitted = np.concatenate(parts, axis=1)
    # A residual's variance is the usual one, where weights and biases add nothing.
    detector = OutlierDetector(
        fit_noise(seen, fitted, flat.detector.noise.ties), scale**2, problem.delta
    )
    return State((sides[0], sides[1]), detector, values / divisor)


def _sample_fitted(block: Lines, factors: Pair, stride: int) -> Array:
    rows, columns, values, _ = block.to_triples().take_entries(
        sample_share(len(block.values), stride)
    )
    return np.array([values.astype(np.float32), evaluate_cells(*factors, rows, columns)])
