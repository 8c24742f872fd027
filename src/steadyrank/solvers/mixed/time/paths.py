"""What a model keeps of a process: its last state for forecasts, and a coarse history.

A smoothed value for every period would give the training responses back. So the history has means
over runs of rows, and is interpolated between them. All values are relative to the last one.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import kernel, require_floats
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.time.process import Process, build_loadings
from steadyrank.solvers.multitask.data import compute_starts

# A history has this many knots in all, within these limits for a task. A knot needs these rows.
_KNOTS, _MIN_KNOTS, _MAX_KNOTS, _MIN_KNOT_ROWS = 8192, 24, 512, 3


class Paths(NamedTuple):
    """One entry for each task. At the time `last`, its process has these `states`, of which the
    value is 0. With the error of the other terms at the task's centre, they have `covariances`.

    `knots[t]` has three rows: times, values, and the rows behind each, which are 0 for padding. The
    path has the mean squared distance `errors` from that history. `pending` has the number of last
    periods that are outliers on one side, with its sign, and the key of their last response.
    `factors` are those of `Dynamics`.
    """

    last: Array
    states: Array
    covariances: Array
    knots: Array
    errors: Array
    pending: Array
    factors: Array

    def compute_values(self, codes: Array, times: Array, timescales: Array) -> Array:
        """Return the value for each row, whose task has one of `codes`."""
        time_deltas = times - self.last[codes]
        values = np.vecdot(build_loadings(time_deltas.clip(0), timescales), self.states[codes])
        if (past := time_deltas < 0).any():
            values[past] = _interpolate_history(
                require_floats(self.knots),
                require_floats(self.last),
                codes[past].astype(np.int64),
                times[past],
            )
        return values

    def compute_variances(self, codes: Array, times: Array, process: Process) -> Array:
        """Return the variance of those values beyond that of the last."""
        time_deltas = times - self.last[codes]
        loadings, covariances = (
            build_loadings(time_deltas.clip(0), process.timescales),
            self.covariances[codes],
        )
        ahead = np.einsum("ia,iab,ib->i", loadings, covariances, loadings) - covariances[:, 0, 0]
        ahead += self.factors[codes] * process.compute_added_variances(time_deltas.clip(0))
        return np.where(time_deltas < 0, self.errors[codes], ahead)


class CommonPath(NamedTuple):
    """The process that all tasks share, as the `paths` of one task, and as a `process` over φ. A
    mean task lasts for `duration`, and may have `repeated` periods. The seasons have these
    `lengths`.
    """

    paths: Paths
    process: Process
    duration: float
    repeated: bool
    lengths: Array

    def set_shared_errors(self, root: Array) -> CommonPath:
        """Return the path with the covariance of the error that all tasks' states have in
        common.
        """
        return self._replace(paths=self.paths._replace(covariances=(root @ root.T)[None]))

    def compute_values(self, times: Array) -> Array:
        return self.paths.compute_values(
            np.zeros(len(times), np.int64), times, self.process.timescales
        )


def count_knots(task_count: int) -> int:
    return int(np.clip(_KNOTS // task_count, _MIN_KNOTS, _MAX_KNOTS))


def merge_knots(points: Array, starts: Array, knot_count: int) -> Array:
    """Return `Paths.knots` from each task's run of `points`, which have the same three rows."""
    times, values, counts = points
    sizes, totals = np.diff(starts), np.add.reduceat(counts, starts[:-1])
    before = np.cumsum(counts) - counts / 2 - compute_starts(totals)[:-1].repeat(sizes)
    used = np.clip(totals // _MIN_KNOT_ROWS, 1, knot_count).repeat(sizes)
    cells = np.minimum(before * used // totals.repeat(sizes), used - 1).astype(np.int64)
    cells += np.arange(len(sizes)).repeat(sizes) * knot_count
    sums = [np.bincount(cells, counts * x, len(sizes) * knot_count) for x in (times, values, 1)]
    knots = np.stack([x.reshape(-1, knot_count) for x in sums], axis=1)
    knots[:, :2] /= np.maximum(knots[:, 2:], 1)
    return knots


def extend_knots(knots: Array, points: Array, starts: Array) -> Array:
    """Return the `knots` of some tasks with their later `points`."""
    count, width, sizes = len(knots), knots.shape[2], np.diff(starts)
    joined = np.insert(
        np.hstack(list(knots)), width * (1 + np.arange(count)).repeat(sizes), points, 1
    )
    return merge_knots(joined, compute_starts(sizes + width), width)


@kernel
def _interpolate_history(knots: Array, last: Array, codes: Array, times: Array) -> Array:
    """The history is constant before its first knot, and ends at the value 0."""
    result = np.empty(len(times))
    for i in range(len(times)):
        own, before, after, value = knots[codes[i]], -1, last[codes[i]], 0.0
        for k in range(own.shape[1]):
            if own[2, k] and own[0, k] > times[i]:
                after, value = own[0, k], own[1, k]
                break
            before = k if own[2, k] else before
        share = (after - times[i]) / (after - own[0, before]) if before >= 0 else 0.0
        result[i] = value + share * (own[1, before] - value)
    return result
