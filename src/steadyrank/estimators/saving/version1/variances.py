"""Each task's posterior covariance Σ_t, reduced to the summary of `solvers.mixed.variances`.

With d_i a task's n rows less their mean c_t, each times the root of its precision,

    s_t = k / (1 − k/(n − 1)) / Σ d_iᵀ C d_i,        k = Σ d_iᵀ Σ_t d_i

A task whose rows are too few or all equal has s_t = tr(Σ_t S) instead, for the covariance S of
typical rows and with tr(CS) = 1.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.variances import TaskVariances

# A task that fits its rows exactly would otherwise get an infinite variance.
_MAX_LEVERAGE = 0.9
_BATCH_CELLS = 2**17


class Spread(NamedTuple):
    """Task t's c_t, its d_i in the rows `starts[t]:starts[t + 1]`, its n − 1 and its precision.

    `freedom` is 0 for a task of too few rows.
    """

    centres: Array
    deviations: Array
    starts: Array
    freedom: Array
    precision: Array


class Draft(NamedTuple):
    """Before C is known: the summary with s_t = tr(Σ_t S), each k, and the sum of Σ_t / s_t."""

    variances: TaskVariances
    fitted: Array
    shape: Array


def build_draft(covariances: Iterable[Array], spread: Spread, contrasts: Any, rows: Array) -> Draft:
    """Summarise the tasks' Σ_t in order, a batch at a time."""
    parts, fitted, shape, done, dense = [], [], np.zeros(rows.shape), 0, contrasts.toarray()
    for batch in covariances:
        count, width, _ = batch.shape
        centres, starts = spread.centres[done : done + count], spread.starts[done:][: count + 1]
        images = (contrasts @ batch.reshape(-1, width).T).reshape(-1, count, width)
        errors = np.sqrt(np.einsum("qtp,qp->tq", images, dense).clip(0))
        at_centres = np.vecdot((batch @ centres[:, :, None])[:, :, 0], centres).clip(0)
        scales = (batch.reshape(count, -1) @ rows.ravel()).clip(0)
        shape += np.tensordot(np.divide(1, scales, np.zeros(count), where=scales > 0), batch, 1)
        parts.append(TaskVariances(errors, centres, at_centres, scales))
        fitted.append(_sum_quadratic_forms(spread.deviations, starts, batch).clip(0))
        done += count
    return Draft(
        TaskVariances(*map(np.concatenate, zip(*parts, strict=True))), np.concatenate(fitted), shape
    )


def finish_summary(found: Draft, spread: Spread, slopes: Array) -> TaskVariances:
    """Return the summary, given C."""
    squares = np.vecdot(spread.deviations @ slopes, spread.deviations)
    shared = np.add.reduceat(squares, spread.starts[:-1])
    own = (spread.freedom > 0) & (shared > 1e-12 * spread.precision)
    scales, fitted = found.variances.slope_variances.copy(), found.fitted[own]
    leverage = np.minimum(fitted / spread.freedom[own], _MAX_LEVERAGE)
    scales[own] = fitted / (1 - leverage) / shared[own]
    return found.variances._replace(slope_variances=scales)


def normalize_shape(shape: Array, rows: Array) -> Array:
    """C, from the sum of the drafts' shapes."""
    return shape / (np.vdot(shape, rows) or 1.0)


def split_batches(tasks: int, width: int) -> Iterator[slice]:
    """Runs of tasks whose covariances fit in the cache together."""
    step = max(1, _BATCH_CELLS // width**2)
    return (slice(first, min(first + step, tasks)) for first in range(0, tasks, step))


def _sum_quadratic_forms(rows: Array, starts: Array, matrices: Array) -> Array:
    """Return Σ xᵀ `matrices[t]` x over the rows of each run t."""
    runs = np.split(rows[: starts[-1]], starts[:-1])[1:]
    return np.array([np.vdot(own @ x, own) for own, x in zip(runs, matrices, strict=True)])
