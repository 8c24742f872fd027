"""What a fit learns about the population of tasks, which also serves new tasks."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.noise.quantiles import Quantiles
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.curves.basis import LOG, expand_block
from steadyrank.solvers.mixed.curves.slopes import Curves
from steadyrank.solvers.mixed.duplicates import Merging
from steadyrank.solvers.mixed.inference.results import Effects
from steadyrank.solvers.mixed.row_weights import Noise
from steadyrank.solvers.mixed.start import Marginal
from steadyrank.solvers.mixed.terms import Prior, take_group_columns
from steadyrank.solvers.mixed.time.paths import CommonPath
from steadyrank.solvers.multitask.data import TaskBlock


class GroupPosterior(NamedTuple):
    """A further group's coefficients and their variances, as (labels, columns of its term)."""

    means: Array
    variances: Array


class ResponseSummary(NamedTuple):
    """For a Gaussian family under the log link: the linear summary of all training rows on the
    response's scale, and the `effects` there.
    """

    coef: Array
    effects: Effects


@dataclass(frozen=True)
class MixedModel:
    """One equation, from `task_count` tasks. μ has this `mean` and the covariance φ `covariance`.

    `level` is added to every intercept, so that the predictions add up to the responses.
    `noise_variance` is the inliers' mean squared noise. φ is less where heavy tails lose weight.
    Under a log link with curves, the mean grows only linearly in η beyond `ceiling`.
    Flipped labels may have divided the effects by up to `attenuation`. `between_errors` are those
    of `compute_between_errors`, for the reported coefficients and then the mean row. `shape` is C
    of `variances`, and `mean_squares` are those of the columns. `persistence` is the correlation of
    the features between two rows of a task, and `correlation` that of the columns within tasks.
    With time, `path` is the common process.
    """

    prior: Prior
    mean: Array
    covariance: Array
    groups: tuple[GroupPosterior, ...]
    noise: Noise
    marginal: Marginal
    merging: Merging
    task_count: int
    noise_variance: float
    mean_squares: Array
    persistence: float
    level: float = 0.0
    ceiling: float = np.inf
    attenuation: float = 1.0
    between_errors: Array | None = None
    shape: Array | None = None
    effects: Effects | None = None
    quantiles: Quantiles | None = None
    curves: Curves | None = None
    response: ResponseSummary | None = None
    path: CommonPath | None = None
    correlation: Array | None = None

    def prepare_block(self, block: TaskBlock) -> TaskBlock:
        """Return the block with this model's design and link."""
        block = expand_block(block, self.curves and self.curves.basis)
        return block if self.response is None else replace(block, families=(QUASI_POISSON,))

    def compute_spread(self, noise: Array, mean: Array, variance: Array, log_link: bool) -> Array:
        """Return a new residual's standard deviation, over the scale of `quantiles` at its `mean`.

        `noise` is its noise variance over a typical row's, and `variance` is that of η.
        """
        if self.path is not None:  # a noisy task's process is as much wider
            variance = variance * noise
        if not log_link:
            return np.sqrt(noise + variance / self.noise_variance)
        mean = mean.clip(0)
        relative = self.noise.compute_variances(mean, 0.0) * self.prior.dispersion
        return np.sqrt(noise + variance * mean / relative)

    def summarize_linearly(self, coef: Array) -> Array:
        """Return the linear summary of the design's coefficients, on the link's scale."""
        return (
            coef @ self.curves.jacobian.T if self.curves and len(self.curves.basis.scales) else coef
        )

    def expand_contrasts(self, contrasts: Array) -> Array:
        """Return `contrasts` of the linear summary as those of the design's coefficients."""
        return (
            contrasts @ self.curves.jacobian
            if self.curves and len(self.curves.basis.scales)
            else contrasts
        )

    def compute_new_task_covariance(self) -> Array:
        """Return the covariance of the coefficients of a task that has no rows."""
        own = self.prior.task.compute_covariance(len(self.mean))
        covariance = self.prior.dispersion * (own + self.covariance)
        columns, variances, shares = self.describe_task_means()
        covariance[0, 0] += self.mean[columns] ** 2 @ (variances * (1 - shares))
        return covariance

    def list_mean_columns(self) -> Array:
        """Return the design's columns that are a feature's mean in each task."""
        return self.curves.basis.list_mean_columns() if self.curves else np.zeros(0, np.int64)

    def list_process_columns(self) -> Array:
        """Return the design's columns of the common process. A finished model has none."""
        return self.curves.basis.list_process_columns() if self.curves else np.zeros(0, np.int64)

    def describe_process(self) -> tuple[Array, Array]:
        """Return the last state that each of those columns gives, and the columns."""
        assert self.curves is not None
        assert self.path is not None
        assert self.curves.basis.calendar is not None
        states = self.curves.basis.calendar.build_states(self.path.paths.last)[0]
        return states, self.list_process_columns()

    def list_slope_columns(self, first: int) -> Array:
        """Return the columns from `first` on whose coefficients a task keeps."""
        folded = np.append(self.list_mean_columns(), self.list_process_columns())
        return np.setdiff1d(np.arange(first, len(self.mean)), folded)

    def scale_slope_variances(self, totals: Array, first: int) -> Array:
        """Return s_t from each task's sum of the variances of those coefficients."""
        assert self.shape is not None
        return totals / (self.shape.diagonal()[self.list_slope_columns(first)].sum() + 1e-300)

    def predict_known_terms(self, block: TaskBlock) -> Array | float:
        """Return what the further groups and the common process add to the rows of new tasks."""
        known = 0.0 if block.groups is None else self.predict_groups(block.X, block.groups)[0]
        if self.path is None or block.times is None:
            return known
        return known + self.path.compute_values(block.times)

    def describe_task_means(self) -> tuple[Array, Array, Array]:
        """Return those columns, their variances, and the slope of each on a row's own feature."""
        if not len(columns := self.list_mean_columns()) or self.curves is None:
            return columns, np.zeros(0), np.zeros(0)
        basis = self.curves.basis
        features, orders = basis.factors[basis.is_mean, 0].T
        variances = (self.mean_squares[columns] - self.curves.means[columns] ** 2).clip(0)
        totals = np.where(orders == LOG, 1, basis.warps.deviations[features] ** 2)
        return columns, variances, np.minimum(variances / totals, 1)

    def shrink_task_means(self, coef: Array) -> Array:
        """Return a copy of `coef` for tasks whose means are estimated from each row alone."""
        coef = coef.copy()
        if self.curves is not None:
            columns, _, shares = self.describe_task_means()
            coef[..., 0] += coef[..., columns] * (1 - shares) @ self.curves.means[columns]
            coef[..., columns] *= shares
        return coef

    def predict_groups(self, X: Array, codes: Array) -> tuple[Array, Array]:
        """Return what the further groups add to η and to its variance. A new label has code −1."""
        means, variances = np.zeros((2, len(X)))
        for term, posterior, own in zip(self.prior.groups, self.groups, codes.T, strict=True):
            Z, seen = take_group_columns(X, term.columns), own[:, None] >= 0
            unseen = self.prior.dispersion * term.diagonal.expand_variances()
            means += np.vecdot(Z, posterior.means[own] * seen)
            variances += np.vecdot(Z**2, np.where(seen, posterior.variances[own], unseen))
        return means, variances
