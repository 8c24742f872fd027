"""The elastic net's mix: the lasso, ridge regression, or half of each one's best penalty.

Sparse truths favour the lasso, and many correlated features, as in a spectrum, favour the ridge.
"""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.automatic.tuning import Choice, compute_lead_score
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.convex.penalty import Mix
from steadyrank.solvers.regression.folds import Folds

_RIDGE_RATIO, _RIDGE_STEPS, _MIN_EXCESS_ROWS = 0.25, 20, 50
# Zero coefficients are worth keeping, so the lasso wins a tie of this many standard errors.
_LEAD = 0.1
_MIN_RIDGE, _SIGNIFICANT_LEAD = 1e-10, 3.0


@dataclass(frozen=True)
class Candidate:
    """A penalty at α = 1, with its held-out residuals and their weighted mean square."""

    mix: Mix
    residuals: Array
    error: float


def find_better_mix(
    model: LassoModel, folds: Folds, weights: Array, lasso: Choice, residuals: Array
) -> Candidate | None:
    """Return a mix that beats the `residuals` of the lasso, if any does."""
    shares = weights * folds.covered / (weights @ folds.covered)

    def validate_mix(mix: Mix) -> Candidate:
        trials = model.replace_mix(mix).run_trials(
            folds, np.ones(1), np.inf, weights, weights, False
        )
        found = trials.compute_residuals(next(iter(trials))[0])
        return Candidate(mix, found, float(shares @ found**2))

    def measure_lead(candidate: Candidate) -> float:
        apart = float(shares @ (candidate.residuals - residuals) ** 2)
        return compute_lead_score(
            candidate.error, float(shares @ residuals**2), apart, folds.effective_rows
        )

    # What lies in the difference of nearly equal features, as of a year and its square, shows only
    # far below the end of the lasso's path.
    if model.complete and folds.distinct_rows > 2 * len(model.centre):
        unshrunk = validate_mix(Mix(0.0, _MIN_RIDGE))
        if measure_lead(unshrunk) > _SIGNIFICANT_LEAD:
            return unshrunk
    # The lasso suits features that are clearly separated from the rest. And with k features and
    # n rows, no shrinkage gains more than k/n of the squared error.
    if lasso.clear or folds.distinct_rows > _MIN_EXCESS_ROWS * len(model.centre):
        return None
    # Past a size, the ridge sees only the columns in or near the lasso, and merely sets a scale.
    whole = model.widen_working_set()
    # This penalty is best if the features explain half of the variance, in equal parts.
    ridge = validate_mix(Mix(0.0, model.total_variance / folds.distinct_rows))
    first = ridge.mix.l2
    for ratio in (_RIDGE_RATIO, 1 / _RIDGE_RATIO):
        last = ridge
        for step in range(1, _RIDGE_STEPS):
            before, last = last, validate_mix(Mix(0.0, first * ratio**step))
            ridge = min(ridge, last, key=attrgetter("error"))
            moved = float(shares @ (last.residuals - before.residuals) ** 2)
            if last.error > 1.1 * ridge.error or moved * folds.effective_rows < 0.01 * ridge.error:
                break
    half = validate_mix(Mix(lasso.shrunk_alpha / 2, ridge.mix.l2 / 2))
    best = ridge if whole and ridge.error < half.error else half
    return best if measure_lead(best) > _LEAD else None
