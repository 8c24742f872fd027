"""Step 2:  min over β of  f_t(β) + γ/√n_t · ‖β − anchor_t‖.

With e = −∇f at the anchor, the anchor stands if ‖e‖ ≤ κ = γ/√n_t. Otherwise, in the eigenbasis,
β − anchor = t e/(1 + Λt), where t solves ‖e/(1 + Λt)‖ = κ.
"""

from collections.abc import Iterator

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.types import Array
from steadyrank.solvers.multitask.rlmtl.models import Models

_MEASURE, _TOL, _STEPS = "relative excess of a gradient in Step 2", 1e-13, 100


def correct_slopes(models: Models, anchors: Array, penalty: float) -> tuple[Array, Convergence]:
    """Return each task's slopes after Step 2, under its quadratic model."""
    linear_term = models.linear_term - models.eigenvalues * models.to_eigenbasis(anchors)
    if penalty == 0:
        return anchors + models.from_eigenbasis(
            models._replace(linear_term=linear_term).solve_unpenalized()
        ), Convergence(_MEASURE, 0.0, _TOL, 1)
    kappa = penalty / np.sqrt(models.counts)
    moving = np.linalg.norm(linear_term, axis=1) > kappa
    step, eigenvalues = np.zeros(linear_term.shape), models.eigenvalues[moving]
    linear_term, kappa = linear_term[moving], kappa[moving, None]

    def run_steps() -> Iterator[tuple[Array, float]]:
        # The reciprocal of the norm is concave in t, so Newton's method climbs to the root from 0.
        t = np.zeros(kappa.shape)
        while True:
            shrinkage = 1 / (1 + eigenvalues * t)
            squares = (linear_term * shrinkage) ** 2
            total = squares.sum(axis=1, keepdims=True)
            excess = np.sqrt(total) / kappa - 1
            yield t * shrinkage, excess.max(initial=0)
            t += excess * total / (squares * eigenvalues * shrinkage).sum(axis=1, keepdims=True)

    lengths, convergence = run_iterations(run_steps(), _MEASURE, _TOL, _STEPS)
    step[moving] = lengths * linear_term
    return anchors + models.from_eigenbasis(step), convergence
