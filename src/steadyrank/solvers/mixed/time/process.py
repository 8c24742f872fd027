"""A process in continuous time, as a sum of components that each have one variance.

    level       a random walk
    transient   a deviation that decays (AR(1))
    trends      the integral of a slope that decays

State 0 is the process's value v. State c is the movement m_c that component c still has ahead, so
after a time Δ the value is expected at v + Σ m_c (1 − ρ_c), with ρ_c = exp(−Δ / timescale). Time is
counted in typical time deltas between a task's periods.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import kernel, require_floats
from steadyrank.core.types import Array

NAMES = "level", "transient", "trend", "drift"
STATE_COUNT, TRANSIENT, FIRST_TREND = len(NAMES), 1, 2
# The data cannot show that a slope outlasts them, so the drift's timescale is a share of a task's
# duration where that is longer.
_TIMESCALES, _DRIFT_SHARE = np.array([np.inf, 4.0, 1.5, 8.0]), 0.4
# The time delta before a task's first row. The level starts at 0, and the others at their steady
# state.
FIRST = -1.0
# The last axis of `tabulate_transitions`: ρ, and the covariance that a unit variance adds to (v,
# m_c).
DECAY, VALUE, CROSS, MOVEMENT = range(4)


class Process(NamedTuple):
    """Each component's variance and timescale. A trend's variance is that of its slope."""

    variances: Array
    timescales: Array

    def compute_added_variances(self, time_deltas: Array) -> Array:
        """Return the variance of the value after each of `time_deltas`, given the state before."""
        return (
            tabulate_transitions(require_floats(time_deltas), require_floats(self.timescales))[
                :, :, VALUE
            ]
            @ self.variances
        )


def choose_timescales(duration: float) -> Array:
    return np.append(_TIMESCALES[:-1], max(_TIMESCALES[-1], _DRIFT_SHARE * duration))


@kernel
def tabulate_transitions(time_deltas: Array, timescales: Array) -> Array:
    """Return the shape (time deltas, components, 4)."""
    table = np.zeros((len(time_deltas), STATE_COUNT, 4))
    for i in range(len(time_deltas)):
        if i and time_deltas[i] == time_deltas[i - 1]:
            for c in range(STATE_COUNT):
                for k in range(4):
                    table[i, c, k] = table[i - 1, c, k]
            continue
        table[i, 0, DECAY], table[i, 0, VALUE] = 1, max(time_deltas[i], 0.0)
        for c in range(1, STATE_COUNT):
            elapsed, own = time_deltas[i] / timescales[c], table[i, c]
            lost = -np.expm1(-elapsed) if elapsed >= 0 else 1.0
            own[DECAY], renewed = 1 - lost, lost * (2 - lost)
            if c < FIRST_TREND:
                own[VALUE], own[CROSS], own[MOVEMENT] = renewed, -renewed, renewed
                continue
            size = timescales[c] ** 2
            own[MOVEMENT] = size * renewed
            if elapsed > 0:
                own[VALUE] = size * max(2 * (elapsed - lost) - lost**2, 0.0)
                own[CROSS] = size * lost**2
    return table


def build_loadings(time_deltas: Array, timescales: Array) -> Array:
    """Return the states' weights in the expected value after each of `time_deltas`."""
    loadings = -np.expm1(-time_deltas[..., None] / timescales)
    loadings[..., 0] = 1
    return loadings


def advance_states(states: Array, time_deltas: Array, timescales: Array) -> Array:
    """Return the expected states after one of `time_deltas` each."""
    moved = states * np.exp(-time_deltas[:, None] / timescales)
    moved[:, 0] = np.vecdot(build_loadings(time_deltas, timescales), states)
    return moved


def compute_time_deltas(times: Array, starts: Array) -> Array:
    """Return the time since the previous row, for rows in order of task and time."""
    time_deltas = np.diff(times, prepend=0.0)
    time_deltas[starts[:-1]] = FIRST
    return time_deltas
