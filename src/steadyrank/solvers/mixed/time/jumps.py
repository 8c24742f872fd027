"""Lasting jumps of a task's level, which are the heavy tail of its random walk.

A jump and a run of outliers explain the same rows, and each keeps the other from being found. So
a jump is classified before any row is discounted. It is attested where three periods in a row all
lie far to one side of the three before, and then has the variance of that distance.
"""

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.scale import MEDIAN_ABS_NORMAL, compute_run_medians
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.time.process import FIRST
from steadyrank.solvers.multitask.data import TaskBlock

# Independent outliers seldom fill this many periods in a row, and on one side. Among hundreds of
# tasks some do, so a level that no other response comes near needs more.
ATTESTING_PERIODS, _EXTREME_PERIODS = 3, 5
# In standard deviations of a change between two periods.
_MIN_JUMP = 3.5


def compute_value_keys(y: Array) -> Array:
    """Return a hash from 1 to 251, which shows that responses are equal and not what they are."""
    return 1.0 + np.ascontiguousarray(y, np.float32).view(np.uint32) % 251


def list_period_starts(time_deltas: Array, starts: Array) -> Array:
    """Return where the rows of each task and period start, and where the last end."""
    heads = time_deltas != 0
    heads[starts[:-1]] = True
    return np.append(np.flatnonzero(heads), len(time_deltas))


def find_jumps(
    block: TaskBlock,
    time_deltas: Array,
    deviations: Array,
    variances: Array,
    plausible: Array,
    pending: Array | None = None,
) -> Array:
    """Return the variance of each row's jump, in the squared units of `deviations`.

    Those are the rows less all terms but the task's process, and a change in them has these
    `variances`. A sentinel attests nothing: equal values need to be `plausible` among all
    responses. `pending` is as in `Paths`, for tasks that go on from a forecast, which has the
    deviation 0.
    """
    heads = list_period_starts(time_deltas, block.starts)
    first, starts = heads[:-1], np.searchsorted(heads, block.starts)
    medians, responses = (
        compute_run_medians(x, block.weights, heads) for x in (deviations, block.y)
    )
    keys = compute_value_keys(responses) * (np.maximum.reduceat(plausible, first) < 0.5)
    pending = np.zeros((len(block.tasks), 2)) if pending is None else pending
    continued = time_deltas[block.starts[:-1]] != FIRST
    distances, jumps = (
        _measure_jumps(medians, keys, starts, continued, pending),
        np.zeros(len(time_deltas)),
    )
    # Jumps that took every step of a steep trend would leave the process no variance to exceed.
    changes = np.abs(np.diff(medians, prepend=0.0))
    usual = (
        compute_run_medians(changes, 1e-9 + (time_deltas[first] != FIRST), starts)
        / MEDIAN_ABS_NORMAL
    )
    usual = (usual * (np.diff(starts) > 2 * ATTESTING_PERIODS)).repeat(np.diff(starts))
    limits = _MIN_JUMP**2 * np.maximum(variances[first], usual**2)
    jumps[first] = np.maximum(distances**2 - limits, 0)
    return jumps


def count_pending(
    block: TaskBlock,
    time_deltas: Array,
    residuals: Array,
    inlier: Array,
    before: Array | None = None,
) -> Array:
    """Return `Paths.pending` after these rows, from what it was `before` them."""
    heads = list_period_starts(time_deltas, block.starts)
    sides = np.sign(np.add.reduceat(residuals, heads[:-1]))
    sides *= np.maximum.reduceat(inlier, heads[:-1]) < 0.5
    starts = np.searchsorted(heads, block.starts)
    last, periods = starts[1:] - 1, np.diff(starts)
    lags = np.arange(_EXTREME_PERIODS - 1)[:, None]
    same = (lags < periods) & (sides[(last - lags).clip(0)] == sides[last])
    counts = sides[last] * same.cumprod(axis=0).sum(axis=0)
    if before is not None:
        counts += before[:, 0] * (np.abs(counts) == periods) * (before[:, 0] * counts > 0)
    keys = compute_value_keys(compute_run_medians(block.y, block.weights, heads)[last]) * (
        counts != 0
    )
    return np.column_stack([counts.clip(1 - _EXTREME_PERIODS, _EXTREME_PERIODS - 1), keys])


@kernel
def _measure_jumps(
    values: Array, keys: Array, starts: Array, continued: Array, pending: Array
) -> Array:
    """Return the least distance between the periods from each on and those before it."""
    distances = np.zeros(len(values))
    for t in range(len(starts) - 1):
        low, high = starts[t], starts[t + 1]
        for i in range(low if continued[t] else low + 1, high):
            before = max(i - ATTESTING_PERIODS, low)
            for side in (-1.0, 1.0):
                earlier = max(side * pending[t, 0], 0.0) if i == low else 0.0
                end = i + max(
                    (_EXTREME_PERIODS if keys[i] else ATTESTING_PERIODS) - int(earlier), 1
                )
                if end > high or (i - low < ATTESTING_PERIODS and not continued[t]):
                    continue
                nearest, furthest = np.inf, 0.0 if i - low < ATTESTING_PERIODS else -np.inf
                sentinels = keys[i] > 0 and (not earlier or keys[i] == pending[t, 1])
                for k in range(i, end):
                    nearest = min(nearest, side * values[k])
                    sentinels &= keys[k] == keys[i]
                for k in range(before, i):
                    furthest = max(furthest, side * values[k])
                sentinels |= before + 1 < i and keys[i - 1] > 0 and keys[i - 1] == keys[before]
                if nearest > furthest and not sentinels:
                    distances[i] = nearest - furthest
    return distances
