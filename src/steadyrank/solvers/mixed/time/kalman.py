"""Each task's process, eliminated by Kalman's filter at a cost that is linear in its rows.

With the process, a task's weighted rows A have the covariance V₀ = I + √w K √w = L Lᵀ. The filter's
standardised innovations are L⁻¹ A, on which `elimination` runs as on independent rows. The smoother
applies L⁻ᵀ, which gives the rows' own residuals and leverages, and the scores of the variances.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import inner, kernel
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.time.process import (
    CROSS,
    DECAY,
    MOVEMENT,
    STATE_COUNT,
    VALUE,
    Process,
    tabulate_transitions,
)

# `Whitened.recent` is a mean over this many rows, so that it discloses none of them.
_RECENT_ROWS = 3


class Dynamics(NamedTuple):
    """Each row's time delta and the variance of its jump, and the `process`, all over φ.

    Each task's variances are multiplied by one of `factors`. `initial` has each task's covariance
    of the state before its first time delta, or is empty for 0.
    """

    time_deltas: Array
    jumps: Array
    process: Process
    factors: Array
    initial: Array = np.zeros((0, STATE_COUNT, STATE_COUNT))


class Filter(NamedTuple):
    """`steps` is `tabulate_transitions` times the variances. An innovation has the standard
    deviation 1/`scales`, and moves the state by `gains` times itself. `covariances` are those of
    each task's last state, given the other terms.
    """

    starts: Array
    roots: Array
    steps: Array
    jumps: Array
    initial: Array
    gains: Array
    scales: Array
    covariances: Array


class Whitened(NamedTuple):
    """L⁻¹ of some `rows`, the last `states` that each column leads to in each task, and the mean
    filtered value over the task's last rows.
    """

    rows: Array
    states: Array
    recent: Array


class Smoothed(NamedTuple):
    """The rows' `residuals` and `leverages`, and the posterior mean of each component's path, with
    that of the jumps and the initial state last. `squares` and `dof` are as in `VarianceScores`, in
    the same order.
    """

    residuals: Array
    leverages: Array
    paths: Array
    squares: Array
    dof: Array


@kernel
def build_filter(dynamics: Dynamics, roots: Array, starts: Array) -> Filter:
    """`roots` are those of the rows' weights."""
    steps, size = (
        tabulate_transitions(dynamics.time_deltas, dynamics.process.timescales),
        STATE_COUNT,
    )
    gains, scales = np.empty((len(roots), size)), np.empty(len(roots))
    covariances = np.zeros((len(starts) - 1, size, size))
    for t in range(len(starts) - 1):
        P = covariances[t]
        for a in range(size if len(dynamics.initial) else 0):
            for b in range(size):
                P[a, b] = dynamics.initial[t, a, b]
        for i in range(starts[t], starts[t + 1]):
            step = steps[i]
            _advance_states(P, step)
            _advance_states(P.T, step)
            P[0, 0] += dynamics.jumps[i]
            for c in range(size):
                for k in range(VALUE, MOVEMENT + 1):
                    step[c, k] *= dynamics.factors[t] * dynamics.process.variances[c]
                P[0, 0] += step[c, VALUE]
                P[0, c] += step[c, CROSS]
                P[c, 0] += step[c, CROSS]
                P[c, c] += step[c, MOVEMENT]
            variance = 1 + roots[i] ** 2 * max(P[0, 0], 0.0)
            scales[i] = 1 / np.sqrt(variance)
            for a in range(size):
                gains[i, a] = P[0, a] * roots[i] / variance
            for a in range(size):
                P[a, 0] = P[0, a] = P[0, a] / variance
                for b in range(1, a + 1):
                    P[a, b] = P[b, a] = P[a, b] - gains[i, a] * gains[i, b] * variance
    return Filter(
        starts, roots, steps, dynamics.jumps, dynamics.initial, gains, scales, covariances
    )


@kernel
def whiten_rows(kalman: Filter, rows: Array) -> Whitened:
    starts, width = kalman.starts, rows.shape[1]
    result, recent = np.empty(rows.shape), np.zeros((len(starts) - 1, width))
    states = np.zeros((len(starts) - 1, STATE_COUNT, width))
    for t in range(len(starts) - 1):
        state, count = states[t], min(_RECENT_ROWS, starts[t + 1] - starts[t])
        for i in range(np.uint64(starts[t]), np.uint64(starts[t + 1])):
            _advance_states(state, kalman.steps[i])
            root, scale = kalman.roots[i], kalman.scales[i]
            for j in range(np.uint64(width)):
                result[i, j] = (rows[i, j] - root * state[0, j]) * scale
            for c in range(STATE_COUNT):
                gain = kalman.gains[i, c] / scale
                for j in range(np.uint64(width)):
                    state[c, j] += gain * result[i, j]
            for j in range(width if np.int64(i) + count >= starts[t + 1] else 0):
                recent[t, j] += state[0, j] / count
    return Whitened(result, states, recent)


@kernel
def smooth_fit(kalman: Filter, columns: Array) -> Smoothed:
    """Column 0 of `columns` has the innovations' residuals, and the others a root of their hat
    matrix. r is the adjoint of the state for each column, and N its covariance under V₀.
    """
    (count, width), size, starts = columns.shape, STATE_COUNT, kalman.starts
    residuals, leverages, paths = np.empty(count), np.empty(count), np.zeros((count, size + 1))
    squares, dof = np.zeros(size + 1), np.zeros(size + 1)
    r, N, image = np.empty((size, width)), np.empty((size, size)), np.empty(size)
    adjoints, solved, state = np.empty((count, size)), np.empty(width), np.empty(size)
    carried = np.empty((size, 1))
    for t in range(len(starts) - 1):
        r[:], N[:], state[:] = 0, 0, 0
        for i in range(starts[t + 1] - 1, starts[t] - 1, -1):
            step, gain, root, scale = (
                kalman.steps[i],
                kalman.gains[i],
                kalman.roots[i],
                kalman.scales[i],
            )
            for j in range(np.uint64(width)):
                solved[j] = scale * columns[np.uint64(i), j]
            kept = scale**2
            for a in range(size):
                image[a] = 0
                for b in range(size):
                    image[a] += N[a, b] * gain[b]
                kept += gain[a] * image[a]
                for j in range(np.uint64(width)):
                    solved[j] -= gain[a] * r[a, j]
            for j in range(np.uint64(width)):
                r[0, j] += root * solved[j]
            total, values = 0.0, 0.0
            for j in range(np.uint64(1), np.uint64(width)):
                total += solved[j] ** 2
                values += r[0, j] ** 2
            residuals[i], leverages[i] = solved[0], 1 - kept + total
            for a in range(size):
                N[0, a] -= root * image[a]
                N[a, 0] -= root * image[a]
            N[0, 0] += root**2 * kept
            squares[size] += kalman.jumps[i] * r[0, 0] ** 2
            for c in range(size):
                cross, movements, adjoints[i, c] = 0.0, 0.0, r[c, 0]
                for j in range(np.uint64(1), np.uint64(width)):
                    cross += r[0, j] * r[c, j]
                    movements += r[c, j] ** 2
                squares[c] += _compute_weighted_trace(
                    step, c, r[0, 0] ** 2, r[0, 0] * r[c, 0], r[c, 0] ** 2
                )
                dof[c] += _compute_weighted_trace(
                    step, c, N[0, 0] - values, N[0, c] - cross, N[c, c] - movements
                )
            _propagate_adjoints(r, step)
            _propagate_adjoints(N, step)
            _propagate_adjoints(N.T, step)
        carried[:] = 0
        for a in range(size if len(kalman.initial) else 0):
            for b in range(size):
                carried[a, 0] += kalman.initial[t, a, b] * r[b, 0]
        for i in range(starts[t], starts[t + 1]):
            step, previous = kalman.steps[i], max(i - 1, starts[t])
            _advance_states(carried, step)
            carried[0, 0] += kalman.jumps[i] * adjoints[i, 0]
            paths[i, size] = carried[0, 0]
            for c in range(size):
                moved = step[c, VALUE] * adjoints[i, 0] + step[c, CROSS] * adjoints[i, c]
                paths[i, c] = paths[previous, c] + (1 - step[c, DECAY]) * state[c] + moved
                state[c] = step[c, DECAY] * state[c] + step[c, CROSS] * adjoints[i, 0]
                state[c] += step[c, MOVEMENT] * adjoints[i, c]
    return Smoothed(residuals, leverages, paths, squares, dof)


@inner
def _compute_weighted_trace(
    step: Array, c: int, value: float, cross: float, movement: float
) -> float:
    """Return the trace of component c's covariance times a symmetric matrix of these entries."""
    return step[c, VALUE] * value + 2 * step[c, CROSS] * cross + step[c, MOVEMENT] * movement


@inner
def _advance_states(states: Array, step: Array) -> None:
    """Multiply `states` by the transition matrix."""
    for c in range(1, STATE_COUNT):
        decay = step[c, DECAY]
        for j in range(np.uint64(states.shape[1])):
            states[0, j] += (1 - decay) * states[c, j]
            states[c, j] *= decay


@inner
def _propagate_adjoints(adjoints: Array, step: Array) -> None:
    """Multiply `adjoints` by the transposed transition matrix."""
    for c in range(1, STATE_COUNT):
        decay = step[c, DECAY]
        for j in range(np.uint64(adjoints.shape[1])):
            adjoints[c, j] = (1 - decay) * adjoints[0, j] + decay * adjoints[c, j]
