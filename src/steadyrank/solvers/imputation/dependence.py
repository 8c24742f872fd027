"""A normal distribution of the terms in which the rows of a group depend on each other.

    t_i = μ + u(group, time) + N(0, W)      u(first time) ~ N(0, B)      u(t + Δ) − u(t) ~ N(0, Δ S)

Let P_i be W's inverse on the observed cells of row i, and û and V the posterior of its u. Then

    g_i = P_i (t_i − μ − û)        Q_i = P_i − P_i V P_i

are the row's part of the score and of the precision of all observed cells. They give each cell's
distribution given the whole rest of the table, and the updates of W, B and S.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.factors import find_patterns
from steadyrank.solvers.imputation.series import Series
from steadyrank.solvers.imputation.settings import Normal
from steadyrank.solvers.imputation.tridiagonal import solve_tridiagonal

# A row takes terms² numbers. So many are held at once, and learned from, with at least these rows.
_CHUNK_VALUES, _LEARNED_VALUES, _MIN_ROWS = 500_000, 1_000_000, 400
MAX_TERMS = 200
# The least variance in any direction, and the least time between periods, in typical steps.
_MIN_VARIANCE, _MIN_TIME_DELTA = 1e-7, 1e-3
# The updates stop at this mean squared change of a log variance. One changes it by at most this.
_TOLERANCE, _MAX_ITERATIONS, _MAX_FACTOR = 0.01, 20, 10.0


class _Posterior(NamedTuple):
    """`nodes` gives each row's (group, time), and `time_deltas` each node's time since the
    one before.
    """

    nodes: Array
    time_deltas: Array
    means: Array
    variances: Array
    crosses: Array
    precisions: Array
    scores: Array
    informations: Array


class Dependence(NamedTuple):
    """μ, then W, B and S as `covariances`, where Δ counts in units of `step`."""

    mean: Array
    covariances: Array
    step: float

    def condition_cells(
        self, terms: Array, series: Series, owners: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each cell's mean and variance given all other cells. NaN is a missing value.

        The means of a row's terms with the same one of `owners`, if not -1, leave all of them out.
        """
        means, variances, within = np.empty(terms.shape), np.empty(terms.shape), self.covariances[0]
        for rows in _split_rows(series, len(self.mean)):
            own, found = terms[rows], self._infer_posterior(terms[rows], series.take_rows(rows))
            seen, carry = ~np.isnan(own), np.eye(len(within)) - within @ found.precisions
            missing = np.vecdot(carry, within + carry @ found.variances[found.nodes])
            informations = np.diagonal(found.informations, axis1=1, axis2=2)
            variances[rows] = np.where(seen, 1 / informations.clip(1e-9), missing).clip(
                _MIN_VARIANCE / 10
            )
            residuals = found.scores * variances[rows]
            for owner in () if owners is None else np.unique(owners[owners >= 0]):
                block = np.flatnonzero(owners == owner)
                matrix = found.informations[:, block[:, None], block] + 1e-9 * np.eye(len(block))
                residuals[:, block] = np.linalg.solve(matrix, found.scores[:, block, None])[..., 0]
            filled = self.mean + found.means[found.nodes] + found.scores @ within
            means[rows] = np.where(seen, own - residuals, filled)
        return means, variances

    def simulate_rows(self, series: Series, rng: np.random.Generator) -> Array:
        """Return complete rows."""
        terms, roots = (
            np.empty((len(series.groups), len(self.mean))),
            np.linalg.cholesky(self.covariances),
        )
        for rows in _split_rows(series, len(self.mean)):
            time_deltas = series.take_rows(rows).compute_time_deltas() / self.step
            first = np.isinf(time_deltas)
            noise, levels, steps = rng.standard_normal((3, len(rows), len(self.mean))) @ roots.mT
            walks = np.cumsum(steps * np.sqrt(np.where(first, 0, time_deltas))[:, None], axis=0)
            starts = np.flatnonzero(first)[np.cumsum(first) - 1]
            terms[rows] = self.mean + noise + levels[starts] + walks - walks[starts]
        return terms

    def _infer_posterior(self, terms: Array, series: Series) -> _Posterior:
        """The rows are in order of group and time."""
        size, seen, time_deltas = len(self.mean), ~np.isnan(terms), series.compute_time_deltas()
        nodes, time_deltas = (
            np.cumsum(time_deltas > 0) - 1,
            (time_deltas[time_deltas > 0] / self.step).clip(_MIN_TIME_DELTA),
        )
        distinct, patterns = find_patterns(seen)
        masks = distinct[:, :, None] & distinct[:, None]
        precisions = (masks * np.linalg.inv(np.where(masks, self.covariances[0], np.eye(size))))[
            patterns
        ]
        sums = sparse.csr_array((np.ones(len(nodes)), (nodes, np.arange(len(nodes)))))
        centred, (between, drift) = (
            np.where(seen, terms - self.mean, 0),
            np.linalg.inv(self.covariances[1:]),
        )
        links = drift / np.append(time_deltas[1:], np.inf)[:, None, None]
        diagonal = (sums @ precisions.reshape(len(nodes), -1)).reshape(links.shape) + links
        diagonal[1:] += links[:-1]
        diagonal[np.isinf(time_deltas)] += between
        right = (sums @ np.matvec(precisions, centred))[..., None]
        means, variances, crosses = solve_tridiagonal(diagonal, -links, right)
        scores = np.matvec(precisions, centred - means[nodes, :, 0])
        informations = precisions - precisions @ variances[nodes] @ precisions
        return _Posterior(
            nodes, time_deltas, means[..., 0], variances, crosses, precisions, scores, informations
        )


def fit_dependence(normal: Normal, terms: Array, series: Series) -> Dependence:
    """Split the covariance Σ of `normal`, in which rows are independent, into W, B and S."""
    size, parts = terms.shape[1], _split_rows(series, terms.shape[1])
    if size > MAX_TERMS:
        raise ValueError(
            f"With group or time, a table may have {MAX_TERMS} numeric columns and common "
            f"levels in all, and X has {size}."
        )
    total = (
        np.linalg.inv(normal.precision)
        if isinstance(normal, Chain)
        else (normal.loadings @ normal.loadings.T + np.diag(normal.noise))
    )
    total = total + 10 * _MIN_VARIANCE * np.eye(size)
    parts = parts[:: max(len(terms) * size**2 // max(_LEARNED_VALUES, 3 * _MIN_ROWS * size**2), 1)]
    time_deltas = np.concatenate([series.take_rows(rows).compute_time_deltas() for rows in parts])
    time_deltas = time_deltas[(time_deltas > 0) & np.isfinite(time_deltas)]
    shares = np.array([0.3, 0.6, 0.05])[:, None, None]
    model = Dependence(
        normal.mean, shares * total, float(np.median(time_deltas)) if len(time_deltas) else 1.0
    )
    for _ in range(_MAX_ITERATIONS):
        sums = sum(
            np.array(list(_list_moments(model, terms[rows], series.take_rows(rows))))
            for rows in parts
        )
        count = 3 if len(time_deltas) else 2
        updates = [
            _update_covariance(x, total, *own)
            for x, own in zip(model.covariances[:count], np.asarray(sums), strict=False)
        ]
        model = model._replace(
            covariances=np.array([*(x[0] for x in updates), *model.covariances[count:]])
        )
        if max(x[1] for x in updates) < _TOLERANCE:
            break
    return model


def _split_rows(series: Series, size: int) -> list[Array]:
    return series.split_rows(max(_CHUNK_VALUES // size**2, _MIN_ROWS))


def _list_moments(model: Dependence, terms: Array, series: Series) -> Iterator[tuple[Array, Array]]:
    """Return, for W, B and S, the sum of squared posterior means and its expectation."""
    found, (within, between, drift) = model._infer_posterior(terms, series), model.covariances
    noise = found.scores @ within
    yield noise.T @ noise, within @ found.informations.sum(axis=0) @ within
    first = np.isinf(found.time_deltas)
    yield (
        found.means[first].T @ found.means[first],
        first.sum() * between - found.variances[first].sum(axis=0),
    )
    weights, steps = 1 / found.time_deltas[1:], np.diff(found.means, axis=0)
    crosses = np.tensordot(weights, found.crosses[:-1], 1)
    unknown = (
        np.tensordot(weights, found.variances[1:] + found.variances[:-1], 1) - crosses - crosses.T
    )
    yield (steps.T * weights) @ steps, (~first).sum() * drift - unknown


def _update_covariance(
    covariance: Array, total: Array, observed: Array, expected: Array
) -> tuple[Array, float]:
    """Return MacKay's update of a matrix, and the mean squared change of its log variances.

    The prior is a multiple of `total`, which has the table's exact relations.
    """
    size, root = len(total), np.linalg.cholesky(covariance)
    whiten = np.linalg.inv(root)
    prior, observed, expected = whiten @ np.array([total, observed, expected]) @ whiten.T
    weight = 1 + size / 8
    prior *= weight / np.exp(np.linalg.slogdet(prior)[1] / size)
    counts, axes = np.linalg.eigh(expected)
    scaling = axes / np.sqrt(counts.clip(0) + weight) @ axes.T
    factors, axes = np.linalg.eigh(scaling @ (observed + prior) @ scaling)
    factors = factors.clip(1 / _MAX_FACTOR, _MAX_FACTOR)
    variances, axes = np.linalg.eigh((root @ axes) * factors @ (root @ axes).T)
    updated = axes * variances.clip(_MIN_VARIANCE) @ axes.T
    return updated, float(
        np.mean(np.log(np.linalg.eigvalsh(whiten @ updated @ whiten.T).clip(1e-9)) ** 2)
    )
