"""The fit at one penalty, and each row's logits had it been left out.

Classes take turns, each as a logistic loss with an offset. Leaving row i out is one Newton step on
the coefficients that are not 0 (Rad and Maleki's approximation):

    η₋ᵢ = ηᵢ − wᵢ hᵢ slopeᵢ / (1 − wᵢ hᵢ curvatureᵢ)        hᵢ = xᵢᵀ H⁻¹ xᵢ
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.convex.newton import Newton
from steadyrank.solvers.regression.convex.penalty import Mix
from steadyrank.solvers.regression.logistic.likelihood import Labels
from steadyrank.solvers.regression.model import Fit

_MAX_SWEEPS = 300


class Solution(NamedTuple):
    """`fits` has the classes with logits of their own, and `solvers` are at those fits."""

    fits: list[Fit]
    logits: Array
    solvers: list[Newton]
    gap: float

    @property
    def size(self) -> int:
        return sum(fit.size for fit in self.fits)


def solve_classes(
    model: LassoModel, labels: Labels, size: int, penalty: Mix, start: Solution | None, tol: float
) -> Solution:
    """Minimise the mean loss of `size` classes plus the `penalty`."""
    model, first = model.replace_mix(penalty), int(size == 2)
    zero = Fit(np.zeros(len(model.centre)), 0.0, np.zeros(len(labels.codes)), 0)
    fits = list(start.fits) if start else [zero] * (size - first)
    logits = np.array([zero.fitted] * first + [fit.fitted for fit in fits])
    for _ in range(_MAX_SWEEPS):
        solvers: list[Newton] = []
        before = labels.weights @ labels.compute_losses(logits) if size > 2 else 0.0
        for k, fit in enumerate(fits):
            loss = labels.build_loss(logits, k + first)
            fits[k], solver = model.minimize_loss(loss, labels.weights, 1.0, fit, tol)
            logits[k + first], solvers = fits[k].fitted, [*solvers, solver]
        gap = max(fit.gap for fit in fits)
        if size > 2 and any(fit.iterations for fit in fits):
            gap = max(gap, abs(1 - labels.weights @ labels.compute_losses(logits) / before))
        if size == 2 or gap <= tol:
            break
    return Solution(fits, logits, solvers, gap)


def leave_rows_out(solution: Solution, labels: Labels) -> Array:
    """Return each row's logits from a fit without it."""
    logits = solution.logits.copy()
    for k, solver in enumerate(solution.solvers, len(logits) - len(solution.solvers)):
        loss, fitted = labels.build_loss(solution.logits, k), solution.logits[k]
        leverages = labels.weights * solver.compute_leverages(1.0)
        logits[k] -= (
            leverages
            * loss.compute_slopes(fitted)
            / (1 - leverages * loss.compute_curvatures(fitted)).clip(0.01)
        )
    return logits
