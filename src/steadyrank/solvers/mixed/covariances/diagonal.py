"""Diagonal covariances. Columns of one component share a variance, which is a scaled identity.

The variances of one pool are alike but not equal: they have an inverse gamma hyperprior whose scale
is their harmonic mean. That makes Student's distribution of the coefficients' normal one, so most
variances stay near a common value and any may be far larger.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.linalg import factor_cholesky, solve_cholesky
from steadyrank.core.types import Array

# A component has no hyperprior, or is an intercept, or belongs to one of the two pools of slopes,
# or to a process in time, whose hyperprior is in `reml`.
UNPOOLED, INTERCEPT, COMMON_SLOPES, TASK_SLOPES, PROCESS = range(5)
# Student's degrees of freedom for each of those.
POOL_DOF = np.array([0.0, 0.0, 1.5, 2.0, 0.0])
# A step multiplies a variance by a factor in this range, where the quadratic model is accurate.
_MIN_FACTOR, _MAX_FACTOR = 0.03, 1e3
_MIN_DISPERSION_FACTOR = 0.2
_MAX_ACTIVE_SET_PASSES = 4


class Diagonal(NamedTuple):
    """Column j has the variance φ `variances[components[j]]`. Each component is in one of the
    `pools`, where its variance is compared with the others' in its own `units`.
    """

    components: Array
    variances: Array
    pools: Array
    units: Array

    @classmethod
    def create(cls, variances: Array, pools: Array | int, units: Array | float = 1.0) -> Diagonal:
        """Return a covariance with one component for each column."""
        count = len(variances)
        return cls(
            np.arange(count), variances.astype(float), np.full(count, pools), np.full(count, units)
        )

    @classmethod
    def create_shared(cls, count: int, variance: float) -> Diagonal:
        """Return a covariance with one unpooled component for `count` columns."""
        diagonal = cls.create(np.array([variance]), UNPOOLED)
        return diagonal._replace(components=np.zeros(count, np.int64))

    def expand_variances(self) -> Array:
        """Return each column's variance over φ."""
        return self.variances[self.components]

    def concatenate_columns(self, other: Diagonal) -> Diagonal:
        return Diagonal(
            np.append(self.components, other.components + len(self.variances)),
            np.append(self.variances, other.variances),
            np.append(self.pools, other.pools),
            np.append(self.units, other.units),
        )


class VarianceScores(NamedTuple):
    """For each column or component: Σ û²/variance, its expectation over φ, and the information.

    Twice the gradient of the log-likelihood in a log variance is `squares`/φ − `dof`, and twice
    Fisher's information is `information`.
    """

    squares: Array
    dof: Array
    information: Array

    def sum_components(self, diagonal: Diagonal) -> VarianceScores:
        """Return the scores of the components from those of the columns."""
        if len(diagonal.variances) == len(diagonal.components):
            return self
        members = 1.0 * (diagonal.components == np.arange(len(diagonal.variances))[:, None])
        return VarianceScores(
            members @ self.squares, members @ self.dof, members @ self.information @ members.T
        )


@kernel
def compute_scoring_step(
    variances: Array, pools: Array, gradient: Array, information: Array, coupling: Array
) -> tuple[Array, Array]:
    """Return Fisher's step in the log variances, and the gradient with the hyperpriors' part.

    `variances` are in their pools' units. The step is solved for in the variances times φ, where it
    is exact for balanced data. φ falls by the share `coupling[j]` of a rise in variance j.
    """
    size = len(variances)
    counts, totals, relative = np.zeros(len(POOL_DOF)), np.zeros(len(POOL_DOF)), np.empty(size)
    for j in range(size):
        counts[pools[j]] += 1
        totals[pools[j]] += 1 / variances[j]
    total_gradient, step, hessian = np.empty(size), np.empty(size), np.empty((size, size))
    for j in range(size):
        dof, count = POOL_DOF[pools[j]], counts[pools[j]]
        relative[j] = count / (totals[pools[j]] * variances[j])
        total_gradient[j] = gradient[j] + dof * (relative[j] - 1)
        for k in range(j + 1):
            own = (j == k) - relative[k] / count * (pools[k] == pools[j])
            hessian[j, k] = information[j, k] + dof * relative[j] * own
        hessian[j, j] += 1e-3 + 1e-9 * hessian[j, j]
    # A variance that the step would take below 0 is held at its bound, and the others solved again.
    held, work, bounded = np.zeros(size, np.bool_), np.empty((size, size)), np.empty(size)
    for _ in range(_MAX_ACTIVE_SET_PASSES):
        for j in range(size):
            step[j] = total_gradient[j] * (not held[j])
            for k in range(size):
                entry = hessian[max(j, k), min(j, k)]
                work[j, k] = j == k if held[j] or held[k] else entry
                step[j] += entry * (held[k] and not held[j])
        factor_cholesky(work)
        solve_cholesky(work, step)
        done = True
        for j in range(size):
            if not held[j]:
                bounded[j], held[j] = step[j], step[j] < -1
                done &= not held[j]
        if done:
            break
    dispersion_factor = 1.0
    for j in range(size):
        dispersion_factor -= coupling[j] * max(bounded[j], -1.0)
    for j in range(size):
        # The second branch keeps the factor positive where the linear step would pass 0.
        change = bounded[j] / max(dispersion_factor, _MIN_DISPERSION_FACTOR)
        transformed = max(1 + change, 0.1 / (1 + change**2))
        step[j] = np.log(min(max(transformed, _MIN_FACTOR), _MAX_FACTOR))
    return step, total_gradient
