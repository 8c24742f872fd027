"""One joint step in θ, by Fisher's scoring on the restricted likelihood of the weighted rows.

The objective is the log marginal likelihood with every coefficient integrated out and φ profiled,
plus the hyperpriors of `covariances`, less the penalty for the rank of W.
"""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.linalg import clip_eigenvalues, invert_precision
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.covariances import factor_analytic
from steadyrank.solvers.mixed.covariances.diagonal import (
    INTERCEPT,
    POOL_DOF,
    PROCESS,
    VarianceScores,
    compute_scoring_step,
)
from steadyrank.solvers.mixed.factorization import (
    BlockFit,
    CommonPosterior,
    LabelPosterior,
    TaskScores,
)
from steadyrank.solvers.mixed.terms import Prior

# A variance keeps this many degrees of freedom, so that a later step can still see it.
_MIN_DOF = 0.02
# The terms leave this share of the rows to the noise. Otherwise slopes that can fit every row would
# pass for all of it, and no row could be told from its own fit.
_MIN_RESIDUAL_SHARE = 0.05
# The hyperprior of a process fades where a component has more degrees of freedom than these.
_PROCESS_DOF = 8.0
_MIN_STEP_SIZE, _MAX_STEP_GROWTH = 0.05, 1.5


class Limits(NamedTuple):
    """The range of φ, and the largest variance over φ."""

    min_dispersion: float
    max_dispersion: float
    max_variance: float


class Scores(NamedTuple):
    """The scores of each term's components, the tasks' sums, and Σ e² over `row_count` rows."""

    terms: list[VarianceScores]
    tasks: TaskScores
    fits: Blocks[BlockFit]
    residual_squares: float
    residual_dof: float
    row_count: int


class StepSize(NamedTuple):
    """The share of the scoring step to take, the `last` step, and the objective's slope along it.

    The information is approximate, and the row weights move too. So the share follows the secant
    rule, from the slopes before and after the last step. It is at most `limit`.
    """

    share: float = 1.0
    last: Array = np.empty(0)
    slope: float = 0.0
    limit: float = 1.0

    def adapt_share(self, gradient: Array) -> float:
        """Return the next share."""
        if self.last.shape != gradient.shape or not self.slope > 0:
            return min(self.share, self.limit)
        remaining = float(np.vdot(gradient, self.last)) / (self.slope + 1e-3)
        return min(
            max(self.share / max(1 - remaining, 1 / _MAX_STEP_GROWTH), _MIN_STEP_SIZE), self.limit
        )


def collect_scores(
    prior: Prior, common: CommonPosterior, tasks: TaskScores, labels: LabelPosterior | None
) -> list[VarianceScores]:
    """Return the scores of each term's components, except for the process."""
    roots = prior.common.diagonal.expand_variances() ** -0.5
    scaled = roots[:, None] * common.root
    smoother = np.eye(len(roots)) - scaled @ scaled.T
    # The sum over tasks omits the covariances that the other terms bring between them. This factor
    # restores them exactly for balanced data.
    factors = np.sqrt(((tasks.known_dof + 1e-100) / (tasks.dof + 1e-100)).clip(1, 9))
    by_column = [
        VarianceScores((roots * common.mean) ** 2, smoother.diagonal(), smoother**2),
        VarianceScores(tasks.squares, tasks.dof, factors[:, None] * tasks.information * factors),
    ]
    if labels is not None:
        columns, first = labels.layout.components, 0
        means, spread = labels.regression @ common.build_weights(), common.pad_root()
        shared = np.sum((labels.regression @ spread) ** 2, axis=1)
        squares = np.bincount(columns, means**2) / labels.variances
        own_dof = np.bincount(columns, 1 - labels.diagonal / labels.variances[columns])
        dof = np.maximum(own_dof - np.bincount(columns, shared) / labels.variances, 1e-3 * own_dof)
        information = labels.information * np.sqrt(np.outer(dof / own_dof, dof / own_dof))
        for term in prior.groups:
            own = slice(first, first := first + len(term.columns))
            by_column.append(VarianceScores(squares[own], dof[own], information[own, own]))
    terms = prior.common, prior.task, *prior.groups
    return [x.sum_components(term.diagonal) for x, term in zip(by_column, terms, strict=True)]


def sum_term_squares(prior: Prior, terms: list[VarianceScores], tasks: TaskScores) -> float:
    """Return the coefficients' squares, each over its prior variance."""
    loadings = prior.task.loadings
    shared = float(np.vdot(loadings, tasks.scatter @ loadings))
    return shared + sum(float(each.squares.sum()) for each in terms)


def collect_process_scores(
    fits: Blocks[BlockFit], other_squares: float, row_count: int
) -> tuple[VarianceScores, float]:
    """Return the scores of the tasks' process, and the squares of its jumps.

    Its information is the average of the observed and the expected one, which needs no trace.
    """
    names = "squares", "dof", "information", "explained"
    squares, dof, information, explained = fits.sum(attrgetter(*(f"process.{x}" for x in names)))
    dispersion = (other_squares + squares.sum()) / row_count + 1e-300
    own, dof = squares[:-1] / dispersion, dof[:-1].clip(1e-12)
    information = (information - explained.T @ explained) / dispersion
    # `stack_scores` takes φ's part by the expected squares, where this needs the observed ones.
    information -= np.outer(own, own) / (row_count + 1)
    information = clip_eigenvalues(information) + np.outer(dof, dof) / (row_count + 1)
    return VarianceScores(squares[:-1], dof, information), float(squares[-1])


def profile_dispersion(
    prior: Prior, scores: Scores, limits: Limits, flat_count: float | None = None
) -> float:
    """`flat_count` common coefficients have a flat prior. By default, those pooled as
    intercepts.
    """
    squares = scores.residual_squares + sum_term_squares(prior, scores.terms, scores.tasks)
    if flat_count is None:
        flat_count = float(scores.terms[0].dof @ (prior.common.diagonal.pools == INTERCEPT))
    estimate = squares / max(scores.row_count - flat_count, 1)
    return float(np.clip(estimate, limits.min_dispersion, limits.max_dispersion))


def stack_scores(
    prior: Prior, scores: Scores, limits: Limits, row_count: float | None = None
) -> tuple[Array, ...]:
    """Return twice the gradient and the information of all log variances, their dof, and minus the
    derivative of log φ in each.

    Where φ is free it rests on `row_count` rows and follows the variances, which takes from their
    information.
    """
    dof = np.concatenate([each.dof for each in scores.terms])
    gradient = np.concatenate([each.squares for each in scores.terms]) / prior.dispersion - dof
    information, first = np.zeros((len(dof), len(dof))), 0
    for each in scores.terms:
        own = slice(first, first := first + len(each.dof))
        information[own, own] = each.information
    flat = np.flatnonzero(prior.common.diagonal.pools == INTERCEPT)  # these are not learned
    dof[flat] = gradient[flat] = information[flat] = information[:, flat] = 0
    free = limits.min_dispersion < prior.dispersion < limits.max_dispersion
    coupling = free * dof / (row_count or scores.row_count + 1)
    for own in _slice_terms(prior):
        information[own, own] -= dof[own, None] * coupling[own]
    # A few periods seldom tell the components of a process apart, and a variance of 0 would deny a
    # forecast's error. So each has a flat prior on its standard deviation, until it is well known.
    pools = np.concatenate([term.diagonal.pools for term in prior.terms])
    pulls = (pools == PROCESS) * (dof > 1e-9) * _PROCESS_DOF / (dof + _PROCESS_DOF)
    return gradient + pulls, information + np.diag(pulls), dof, coupling


def count_parameters(prior: Prior, scores: Scores) -> float:
    """Return the effective number of parameters in θ.

    A variance counts as far as the rows, and not its hyperprior or its bound at 0, determine it.
    """
    information = np.concatenate([each.information.diagonal() for each in scores.terms]).clip(0)
    pools = np.concatenate([term.diagonal.pools for term in prior.terms])
    shares = information / (information + np.maximum(POOL_DOF[pools], 1))
    width, rank = prior.task.loadings.shape
    return float(shares.sum() + rank * width - rank * (rank - 1) / 2)


def update_variances(
    prior: Prior, scores: Scores, limits: Limits, label_counts: Array, step_size: StepSize
) -> tuple[Prior, StepSize]:
    """Return the prior after one step in V, D and each D_g. `label_counts` has one a term."""
    variances = np.concatenate([term.diagonal.variances for term in prior.terms])
    pools = np.concatenate([term.diagonal.pools for term in prior.terms])
    gradient, information, dof, coupling = stack_scores(prior, scores, limits)
    units = np.concatenate([term.diagonal.units for term in prior.terms])
    step, gradient = compute_scoring_step(variances / units, pools, gradient, information, coupling)
    slices = _slice_terms(prior)
    # The variance of intercepts stays at half its standard error or above. At 0 it would claim that
    # they are known to be equal. Where they are, this costs half a degree of freedom.
    counts = label_counts.repeat([own.stop - own.start for own in slices])
    floors = np.where(pools == INTERCEPT, np.sqrt(counts / 2), _MIN_DOF)
    step = np.maximum(step, np.minimum(np.log(floors / np.maximum(dof, 1e-300)), 0))
    # The residual dof fall at most in proportion as the variances rise.
    spare = max(scores.residual_dof / (_MIN_RESIDUAL_SHARE * scores.row_count), 0.1)
    if spare < 2:
        step -= max(step @ coupling / (coupling.sum() + 1e-300) - np.log(spare), 0)
    step = np.minimum(step, np.log(limits.max_variance / variances))
    step[slices[0]] *= pools[slices[0]] != INTERCEPT
    share = step_size.adapt_share(gradient)
    step *= share
    variances = variances * np.exp(step)
    terms = (
        term._replace(diagonal=term.diagonal._replace(variances=variances[own]))
        for term, own in zip(prior.terms, slices, strict=True)
    )
    return replace(prior, terms=tuple(terms)), StepSize(share, step, float(gradient @ step))


def update_subspace(
    prior: Prior, scores: Scores, ranks: range, step: StepSize
) -> tuple[Prior, StepSize]:
    """Return the prior after one step in W, whose rank may grow within `ranks`.

    W answers only to the part of the gradient that a step in D could not remove.
    """
    term, precision, task_count = prior.task, scores.tasks.precision, scores.tasks.task_count
    loadings, rank = term.loadings, term.loadings.shape[1]
    effective = np.mean(precision.diagonal() ** 2 / (scores.tasks.squared_precision + 1e-300))
    gradient = scores.tasks.scatter / prior.dispersion - precision
    squared = precision**2
    moved = invert_precision(squared, 1e-6 * squared.diagonal() + 1e-300)[0] @ gradient.diagonal()
    moved = np.maximum(moved, -term.diagonal.expand_variances() / max(effective, 1))
    gradient -= precision * moved @ precision
    share = step.adapt_share(gradient) if rank else 1.0
    spectrum = factor_analytic.decompose_excess(loadings, precision, gradient, task_count, share)
    if spectrum is None:
        return prior, step
    values, directions, target = spectrum.values.copy(), spectrum.directions, rank
    if rank < ranks[-1]:
        values[rank:] /= share
        # A direction's excess rests on few tasks if its scores have heavy tails.
        second, fourth = scores.fits.sum(_sum_moments, directions[:, rank : ranks[-1]])
        counts = np.minimum(3 * second**2 / (fourth + 1e-300), effective)
        target = max(factor_analytic.select_rank(values[rank:], counts, rank), ranks[0])
        values[rank:target] *= counts[: target - rank] / task_count
        share = min(share, effective / task_count) if target > rank else share
    loadings = directions[:, :target] * np.sqrt(np.maximum(values[:target], 1e-3))
    change = loadings @ loadings.T - term.loadings @ term.loadings.T
    step = StepSize(share, change, float(np.vdot(gradient, change)))
    return prior.replace_term(1, term._replace(loadings=loadings)), step


def _sum_moments(fit: BlockFit, directions: Array) -> tuple[Array, Array]:
    squares = (fit.gradients @ directions) ** 2
    return squares.sum(axis=0), np.einsum("tk,tk->k", squares, squares)


def _slice_terms(prior: Prior) -> list[slice]:
    slices, first = [], 0
    for term in prior.terms:
        slices.append(slice(first, first := first + len(term.diagonal.variances)))
    return slices
