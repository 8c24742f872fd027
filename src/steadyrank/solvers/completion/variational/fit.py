"""The default estimator: choose a fit, finish it, and describe it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from steadyrank.core.losses import HUBER_THRESHOLD
from steadyrank.core.simd import SIMD_WIDTH
from steadyrank.core.types import Array
from steadyrank.solvers.completion.convex.bounds import Bounds
from steadyrank.solvers.completion.convex.gap import Problem
from steadyrank.solvers.completion.entries import Entries
from steadyrank.solvers.completion.factors import BIASES
from steadyrank.solvers.completion.link import IDENTITY, Link
from steadyrank.solvers.completion.result import Result, Settings, as_model, compute_spectrum
from steadyrank.solvers.completion.spectrum import find_top_singular_vectors
from steadyrank.solvers.completion.variational.refit import (
    MIN_NOISE,
    State,
    Stop,
    finish_fit,
    keep_components,
    sweep_until_stable,
)
from steadyrank.solvers.completion.variational.search import LARGEST_RANK
from steadyrank.solvers.completion.variational.selection import select_fit

REFIT_TOL = 4e-4


def fit_variational(
    lay_out: Callable[[Link], Entries], settings: Settings
) -> tuple[Result, Entries]:
    """Return the fit, and the entries on its scale."""
    stop = Stop(REFIT_TOL if settings.tol is None else settings.tol, settings.max_sweeps)
    entries, state, curve = select_fit(lay_out, settings, stop)
    size, rng = entries.size, np.random.default_rng(settings.seed)
    # On a root or log scale, sizes are reported as they are in y's units at the centre.
    ends = entries.link.invert_values(entries.center + np.array([0, entries.unit * state.scale]))
    unit = entries.unit if entries.link == IDENTITY else float(ends[1] - ends[0]) / state.scale
    if settings.alpha is not None:
        admitted = _compute_removal_penalties(entries, state) > settings.alpha * size / unit
        if not admitted.all():
            state = sweep_until_stable(entries, keep_components(state, admitted), stop)
    state, convergence = finish_fit(entries, state, stop)

    delta = HUBER_THRESHOLD * state.scale if settings.delta is None else settings.delta / unit
    problem, bounds = Problem(entries, 0.0, delta, settings.biases), Bounds(entries.shape)
    gradient = problem.build_gradient(state.factors, bounds)
    start = rng.standard_normal((entries.shape[1], SIMD_WIDTH), np.float32)
    beyond = find_top_singular_vectors(gradient, start, 3)[0]
    alpha = settings.alpha or float(beyond[0] or MIN_NOISE) * unit / size
    problem = replace(problem, penalty=alpha * size / unit)
    gap = problem.compute_gap(state.factors, gradient, beyond[0], bounds)

    values = compute_spectrum(entries, state.values, beyond) * (unit / entries.unit)
    model = as_model(entries, settings, state)
    capped = settings.rank is None and state.rank == LARGEST_RANK < min(entries.shape)
    numbers = alpha, delta * unit, state.scale * unit
    return Result(model, *numbers, values, gap, convergence, curve, capped), entries


def _compute_removal_penalties(entries: Entries, state: State) -> Array:
    """The gradient along each component if it were left out: the penalty that would remove it."""
    size = BIASES + state.rank
    rows, columns = (entries.counts[s] @ state.factors[s][:, BIASES:size] ** 2 for s in (0, 1))
    return rows * columns / (entries.size * state.values)
