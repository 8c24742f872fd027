"""The plain REML estimate of θ, and the degrees of freedom that its error leaves.

The hyperprior draws the slopes' variances towards each other, which suits prediction and not a
test. So inference takes scoring steps from θ without it, which are exact for balanced data. A
contrast's variance v then has Satterthwaite's degrees of freedom, 2 v² / var(v).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from steadyrank.core.jit import kernel
from steadyrank.core.linalg import SET, create_scratch, invert_precision, multiply_matrices
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import reml
from steadyrank.solvers.mixed.covariances.diagonal import INTERCEPT, POOL_DOF, TASK_SLOPES
from steadyrank.solvers.mixed.elimination import pad_columns
from steadyrank.solvers.mixed.equation import Solution
from steadyrank.solvers.mixed.factorization import System
from steadyrank.solvers.mixed.terms import Prior, Term

# A weak prior on the step, for variances that the data cannot tell from each other or from φ.
_STEP_RIDGE = 0.02
# A step leaves at least this share of a variance.
_MIN_FACTOR = 0.01
# As in lmerTest, a slope's variance at 0 costs no degrees of freedom. The cost fades in up to this
# share of a contrast's variance.
_FULL_COST_SHARE = 0.1


class Information(NamedTuple):
    """`reml.stack_scores` for the variances of the tasks and the further groups. φ has `dof`."""

    gradient: Array
    matrix: Array
    coupling: Array
    dof: float

    @classmethod
    def create(cls, prior: Prior, scores: reml.Scores, limits: reml.Limits) -> Information:
        dof = max(scores.row_count - scores.terms[0].dof.sum(), 1.0)
        gradient, matrix, _, coupling = reml.stack_scores(prior, scores, limits, dof)
        own = slice(len(prior.common.diagonal.variances), None)
        free = limits.min_dispersion < prior.dispersion < limits.max_dispersion
        matrix = np.ascontiguousarray(matrix[own, own])
        return cls(gradient[own], matrix, coupling[own], dof if free else np.inf)

    def invert_matrix(self) -> Array:
        """Return half the covariance of the log variances."""
        return invert_precision(self.matrix, 1e-4 * np.abs(self.matrix.diagonal()) + 1e-12)[0]


def step_variances(prior: Prior, information: Information, max_variance: float) -> Prior:
    """Return θ after one step. A variance that would pass 0 is held, and the others
    solved again.
    """
    matrix, gradient = information.matrix, information.gradient
    step = invert_precision(matrix, np.full(len(matrix), _STEP_RIDGE))[0] @ gradient
    if (held := step < -1).any():
        own = np.ascontiguousarray(matrix[~held][:, ~held])
        inverse = invert_precision(own, np.full(len(own), _STEP_RIDGE))[0]
        step[~held] = inverse @ (gradient + matrix @ held)[~held]
    factors = np.maximum(1 + step, _MIN_FACTOR)
    factors /= max(1 - information.coupling @ (factors - 1), 0.2)
    terms, first = [prior.common], 0
    for term in prior.terms[1:]:
        variances = term.diagonal.variances
        variances = variances * factors[first : (first := first + len(variances))]
        diagonal = term.diagonal._replace(variances=np.minimum(variances, max_variance))
        terms.append(term._replace(diagonal=diagonal))
    return replace(prior, terms=tuple(terms))


def compute_model_dof(
    solution: Solution,
    prior: Prior,
    information: Information,
    weights: Array,
    contrasts: Array,
    loadings: Array,
) -> tuple[Array, Array]:
    """Return each contrast's reciprocal degrees of freedom, and `JointEffects.strata` after the
    first.

    The rows of V⁻¹ A times `weights` are the influences on coordinates with the covariance φ I, in
    which the `contrasts` have unit length. `loadings` are those that correlate the tasks'
    coefficients.
    """
    size = weights.shape[1]
    images = pad_columns(weights @ contrasts.T)
    by_column, subspace, stratum = solution.systems.sum(_sum_task_parts, images, weights, loadings)
    parts, strata = [by_column], [stratum]
    if (labels := solution.labels) is not None:
        for term, positions in zip(prior.groups, labels.layout.positions, strict=True):
            scaled = (
                labels.regression[positions] / np.sqrt(term.diagonal.expand_variances())[:, None]
            )
            parts.append(np.sum((scaled @ images) ** 2, axis=0))
            strata.append((scaled[:, 0] @ weights).T @ (scaled[:, 0] @ weights))
    terms = prior.task, *prior.groups
    shares = np.vstack([_mark_members(x) @ part for x, part in zip(terms, parts, strict=True)])
    shares, inverse = shares[:, : len(contrasts)], information.invert_matrix()
    is_intercept = np.concatenate([x.diagonal.pools for x in prior.terms[1:]]) == INTERCEPT
    # A process shares the noise's degrees of freedom.
    process = information.coupling[len(shares) :, None].repeat(len(contrasts), axis=1)
    shares = np.vstack([shares, process])
    # φ follows θ, so a variance changes v only by its share beyond its degrees of freedom.
    slopes = shares - information.coupling[:, None]
    slopes[~is_intercept] *= np.minimum(shares[~is_intercept] / _FULL_COST_SHARE, 1)
    spread = np.sqrt(np.vecdot(slopes.T @ inverse, slopes.T).clip(0))
    # W and D model one covariance between the tasks, which has at least their number less 1.
    limit = np.sqrt(max(1 / max(solution.scores.tasks.task_count - 1, 1) - 1 / information.dof, 0))
    spread = np.maximum(spread, np.minimum(spread + subspace[: len(contrasts)] * limit, limit))
    present = [INTERCEPT in x.diagonal.pools for x in terms]
    centred = np.array(strata)[present] - information.coupling[is_intercept, None, None] * np.eye(
        size
    )
    values, vectors = np.linalg.eigh(inverse[is_intercept][:, is_intercept])
    independent = np.tensordot((vectors * np.sqrt(values.clip(0))).T, centred, 1)
    noise = np.eye(size)[None] / np.sqrt(information.dof)
    return spread**2 + 1 / information.dof, np.concatenate([independent, noise])


def compute_between_errors(prior: Prior, information: Information, contrasts: Array) -> Array:
    """Return what the error of θ adds to the tasks' own effects, as three rows.

    For each contrast they are its variance B between tasks in the fit, the excess of B's posterior
    mean over that, and Kackar and Harville's term 2 var(B)/B. The posterior is normal and above 0.
    """
    term, count = prior.task, len(prior.task.diagonal.variances)
    variances, pooled = term.diagonal.variances, term.diagonal.pools == TASK_SLOPES
    matrix = np.ascontiguousarray(information.matrix[:count, :count])
    ridge = POOL_DOF[TASK_SLOPES] * pooled * (1 - 1 / max(pooled.sum(), 1))
    inverse = invert_precision(matrix, ridge + 1e-4 * np.abs(matrix.diagonal()) + 1e-12)[0]
    parts = contrasts[:, term.columns] ** 2 @ _mark_members(term).T * variances
    used = term.compute_contrast_variances(contrasts)
    error = np.sqrt(2 * np.vecdot(parts @ inverse, parts).clip(0)) + 1e-300
    z = ((used + parts @ inverse @ information.gradient[:count]) / error).clip(-30, 1e6)
    mean = error * (z + np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi))
    harville = 2 * error * np.minimum(error / (mean + 1e-300), 1)
    return prior.dispersion * np.array([used, np.maximum(mean - used, 0), harville]) * (used > 0)


def _mark_members(term: Term) -> Array:
    return 1.0 * (term.diagonal.components == np.arange(len(term.diagonal.variances))[:, None])


def _sum_task_parts(
    system: System, images: Array, weights: Array, loadings: Array
) -> tuple[Array, Array, Array]:
    """The last is the intercepts' part of the whole covariance."""
    parts = _sum_squares(
        system.Z, system.solved @ images, system.starts, system.variances, loadings
    )
    if not system.first_slope:
        return *parts, np.zeros((weights.shape[1],) * 2)
    totals = np.add.reduceat(system.Z[:, :1] * system.solved, system.starts[:-1]) @ weights
    return *parts, totals.T * system.variances[:, 0] @ totals


@kernel
def _sum_squares(
    Z: Array, influence: Array, starts: Array, variances: Array, loadings: Array
) -> tuple[Array, Array]:
    """Return the sums over tasks of τD ∘ g² and of |Wᵀ g|², for g = Zᵀ `influence`."""
    (width, rank), count = loadings.shape, influence.shape[1]
    products, shared = create_scratch(width, count), create_scratch(rank, count)
    diagonal, subspace = np.zeros((width, count)), np.zeros(count)
    for t in range(len(variances)):
        low = starts[t]
        multiply_matrices(
            products, Z[low:].T, influence[low:], (width, starts[t + 1] - low, count), SET
        )
        multiply_matrices(shared, loadings.T, products, (rank, width, count), SET)
        for j in range(width):
            for k in range(count):
                diagonal[j, k] += variances[t, j] * products[j, k] ** 2
        for a in range(rank):
            for k in range(count):
                subspace[k] += shared[a, k] ** 2
    return diagonal, subspace
