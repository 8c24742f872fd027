"""The correlations between a task's coefficients, of which the estimate uses only a share.

Among few tasks, a probability correlation near 1 lets the slopes pass for covariates of the
intercepts, and the effects between tasks look far too certain. So the working model moves most of W
Wᵀ to its diagonal. The covariance of the estimate then gets back what was left out.
"""

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.elimination import pad_columns, project_runs
from steadyrank.solvers.mixed.factorization import System
from steadyrank.solvers.mixed.terms import Term

# With this many tasks, the working model keeps half of each correlation. The share is a quartic.
_HALF_TASKS = 50


def remove_subspace(term: Term) -> tuple[Term, Array]:
    """Return a diagonal term with the same variances, and W in its standard deviations."""
    own = term.diagonal.variances + _average_components(term, np.sum(term.loadings**2, axis=1))
    diagonal = term.diagonal._replace(variances=own)
    relative = term.loadings / np.sqrt(diagonal.expand_variances())[:, None]
    return Term.create(term.columns, diagonal), relative


def restore_subspace(term: Term, relative: Array, share: float) -> Term:
    """Return a diagonal `term` with this `share` of the correlations that `relative` gives."""
    loadings = relative * np.sqrt(share * term.diagonal.expand_variances())[:, None]
    own = term.diagonal.variances - _average_components(term, np.sum(loadings**2, axis=1))
    variances = np.maximum(own, 1e-6 * term.diagonal.variances)
    return Term(term.columns, term.diagonal._replace(variances=variances), loadings)


def compute_working_share(task_count: int) -> float:
    return 1 / (1 + (_HALF_TASKS / task_count) ** 4)


def sum_correlation_part(system: System, weights: Array, loadings: Array) -> Array:
    """Return what the entries of W Wᵀ off its diagonal add to the covariance of some
    coordinates.
    """
    solved, Z = system.solved @ pad_columns(weights), system.Z[:, : len(loadings)]
    shared, own = (
        project_runs(pad_columns(x), system.starts, solved)
        for x in (Z @ loadings, Z * np.linalg.norm(loadings, axis=1))
    )
    size = weights.shape[1]
    return (solved.T @ (shared - own))[:size, :size]


def _average_components(term: Term, values: Array) -> Array:
    components = term.diagonal.components
    return np.bincount(components, values) / np.bincount(components)
