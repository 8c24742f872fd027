"""Choosing the penalty, the share of flipped labels and the scale of the logits on held-
out rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.progress import track_steps
from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.convex.penalty import Mix
from steadyrank.solvers.regression.folds import Splits
from steadyrank.solvers.regression.logistic.likelihood import Labels
from steadyrank.solvers.regression.logistic.path import Solution, leave_rows_out, solve_classes
from steadyrank.solvers.validation import ValidationCurve

# Each penalty is this share of the one before: for the lasso, under a limit on the features, and
# for the ridge, whose first is this multiple of the features' variance for each row.
_LASSO_STEP, _FINE_STEP, _RIDGE_STEP, _FIRST_RIDGE = 0.6, 0.9, 0.3, 3.0
_VALIDATION_TOL = 3e-3
# Time grows with the cube of the features in the model. So many may enter at once, and be in it.
_MAX_ENTERING, _MAX_SIZE = 1200, 4000
# Beside a ridge, the lasso keeps this share of its penalty.
_KEPT_L1 = 0.1
# In units of the total log-likelihood: a difference of scores that is more than chance, and the
# prior cost of any flips and of their rate. Many flips are more often a model that fits badly.
_SIGNIFICANT_LEAD, _FLIP_COST, _RATE_COST = 3.0, 1.0, 20.0
# The prior of the factor on the logits, and its growth with each coefficient, whose selection the
# held-out logits do not allow for.
_SCALE_PRIOR, _SIZE_PRIOR = 10.0, 0.5
# A path ends after this many penalties, or once the score has not improved at so many.
_MAX_STEPS, _MAX_STALLED_STEPS = 30, 2
_FLIP_RATES = 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3


@dataclass(frozen=True)
class Settings:
    """None leaves `alpha`, `l1_ratio` or `flip_rate` to the data.

    `fits_limit` says whether coefficients are few enough.
    """

    alpha: float | None
    l1_ratio: float | None
    flip_rate: float | None
    tol: float
    splits: Splits | None = None
    fits_limit: Callable[[Array], bool] | None = None


class Candidate(NamedTuple):
    """Its logits are `scale` times the solution's plus `shifts`. `held_out` are so already."""

    penalty: Mix
    solution: Solution
    labels: Labels
    scale: float
    shifts: Array
    held_out: Array
    score: float

    @property
    def size(self) -> int:
        return self.solution.size


class Result(NamedTuple):
    best: Candidate
    validation: ValidationCurve | None


def fit_classes(model: LassoModel, labels: Labels, size: int, settings: Settings) -> Result:
    """`size` counts the classes."""
    labels = labels._replace(flip_rate=settings.flip_rate or 0.0)
    if settings.alpha is not None:
        ratio = 1.0 if settings.l1_ratio is None else settings.l1_ratio
        penalty = Mix(settings.alpha * ratio, settings.alpha * (1 - ratio))
        solution = solve_classes(model, labels, size, penalty, None, settings.tol)
        return Result(
            Candidate(penalty, solution, labels, 1.0, np.zeros(size), solution.logits, np.nan), None
        )
    search = _Search(model, size, settings)
    path = search.follow_path(labels)
    best = min(path, key=attrgetter("score"))
    for _ in range(3 * (settings.flip_rate is None)):
        found = search.estimate_flip_rate(best)
        if found.flip_rate == best.labels.flip_rate:
            break
        again = search.follow_path(found, best)
        new = min(again, key=attrgetter("score"))
        if new.score + _compute_flip_cost(found) >= best.score + _compute_flip_cost(best.labels):
            break
        best, path = new, again
    values = np.array([sum(x.penalty) for x in path])
    curve = ValidationCurve("alpha", values, np.array([x.score for x in path]), sum(best.penalty))
    if settings.l1_ratio is None and settings.fits_limit is None:
        best = search.add_ridge(best)
    solution = solve_classes(model, best.labels, size, best.penalty, best.solution, settings.tol)
    return Result(best._replace(solution=solution) if search.is_allowed(solution) else best, curve)


class _Search:
    def __init__(self, model: LassoModel, size: int, settings: Settings) -> None:
        self._model, self._size, self._settings = model, size, settings
        self._fold_starts: dict[int, Solution] = {}

    def is_allowed(self, solution: Solution) -> bool:
        limit = self._settings.fits_limit
        return limit is None or limit(sum(np.abs(fit.coef) for fit in solution.fits))  # type: ignore[arg-type]

    def follow_path(self, labels: Labels, near: Candidate | None = None) -> list[Candidate]:
        """Return the candidates from the empty model, or from just above `near`, past the best."""
        ratio = 1.0 if self._settings.l1_ratio is None else self._settings.l1_ratio
        mix = Mix(ratio, 1 - ratio)
        targets = labels.codes == np.arange(self._size)[:, None]
        slopes = labels.weights * (targets - (targets @ labels.weights)[:, None])
        alpha = (
            sum(near.penalty)
            if near
            else 1.01 * float(self._model.replace_mix(mix).compute_dual_norm(slopes).max()) or 1.0
        )
        step = _LASSO_STEP if self._settings.fits_limit is None else _FINE_STEP
        penalties = (Mix(*(alpha * step**k * x for x in mix)) for k in range(_MAX_STEPS * 3))
        return list(self._solve_penalties(labels, penalties, near and near.solution)) or [near]  # type: ignore[list-item]

    def estimate_flip_rate(self, best: Candidate) -> Labels:
        """Return the labels with the rate that the held-out logits support, if clearly any."""
        found = best.labels, best.score + _compute_flip_cost(best.labels)
        shares = np.bincount(best.labels.codes, best.labels.weights)
        for rate in (
            x for x in _FLIP_RATES if x < 0.8 * shares[shares > 0].min() * (self._size - 1)
        ):
            labels = best.labels._replace(flip_rate=rate)
            score = _calibrate_logits(labels, best.held_out, best.size)[-1] + _compute_flip_cost(
                labels
            )
            if score > found[1] + 10 / labels.row_count:
                break
            found = min(found, (labels, score), key=lambda pair: pair[1])
        return found[0]

    def add_ridge(self, lasso: Candidate) -> Candidate:
        """Return a part of the penalty with the best ridge, unless the lasso is clearly better."""
        if not self._model.widen_working_set() and 4 * lasso.size > _MAX_ENTERING:
            return lasso
        labels, first = (
            lasso.labels,
            _FIRST_RIDGE * self._model.total_variance / lasso.labels.row_count,
        )
        penalties = (
            Mix(_KEPT_L1 * lasso.penalty.l1, first * _RIDGE_STEP**k) for k in range(_MAX_STEPS)
        )
        best = min(
            self._solve_penalties(labels, penalties, lasso.solution), key=attrgetter("score")
        )
        return best if best.score < lasso.score + _SIGNIFICANT_LEAD / labels.row_count else lasso

    def _solve_penalties(
        self, labels: Labels, penalties: Iterator[Mix], start: Solution | None
    ) -> Iterator[Candidate]:
        least, stalled = np.inf, 0
        for planned in track_steps(list(penalties), "Validating", open_ended=True):
            penalty = planned
            if start is not None:
                if start.size > _MAX_SIZE * len(start.fits):
                    return
                penalty = planned._replace(
                    l1=max(planned.l1, self._find_min_l1(labels, start, not planned.l2))
                )
            start = solve_classes(self._model, labels, self._size, penalty, start, _VALIDATION_TOL)
            if not self.is_allowed(start):
                return
            scale, shifts, held_out, score = _calibrate_logits(
                *self._hold_out_rows(labels, penalty, start), start.size
            )
            yield Candidate(
                penalty, start._replace(solvers=[]), labels, scale, shifts, held_out, score
            )
            gain = (least - score) * labels.row_count
            least, stalled = min(least, score), 0 if gain > 0.1 else stalled + 1
            if (
                stalled >= _MAX_STALLED_STEPS * (3 if self._settings.fits_limit else 1)
                or gain < -_SIGNIFICANT_LEAD
            ):
                return

    def _find_min_l1(self, labels: Labels, start: Solution, growing: bool) -> float:
        """Return the penalty at which `_MAX_ENTERING` features would enter, beyond the present ones
        if `growing`.
        """
        count = _MAX_ENTERING + growing * start.size // len(start.fits)
        if len(self._model.centre) <= count:
            return 0.0
        first = self._size - len(start.fits)
        slopes = [
            labels.build_loss(start.logits, k).compute_slopes(start.logits[k])
            for k in range(first, self._size)
        ]
        return float(
            np.sort(
                self._model.compute_correlations(labels.weights * np.array(slopes)).max(axis=0)
            )[-count]
        )

    def _hold_out_rows(
        self, labels: Labels, penalty: Mix, solution: Solution
    ) -> tuple[Labels, Array]:
        """Return the labels with weight only on the rows that are held out, and their logits."""
        if self._settings.splits is None:
            return labels, leave_rows_out(solution, labels)
        logits, weights = solution.logits.copy(), np.zeros(len(labels.codes))
        for k, (trained, held) in enumerate(self._settings.splits):
            own = labels.weights * np.bincount(trained, minlength=len(weights))
            self._fold_starts[k] = fold = solve_classes(
                self._model,
                labels._replace(weights=own / own.sum()),
                self._size,
                penalty,
                self._fold_starts.get(k),
                _VALIDATION_TOL,
            )
            logits[:, held], weights[held] = fold.logits[:, held], labels.weights[held]
        return labels._replace(weights=weights / weights.sum()), logits


def _compute_flip_cost(labels: Labels) -> float:
    """Return the negative log prior of the rate, for each row."""
    return (_FLIP_COST * (labels.flip_rate > 0) + _RATE_COST * labels.flip_rate) / labels.row_count


def _calibrate_logits(
    labels: Labels, logits: Array, size: int
) -> tuple[float, Array, Array, float]:
    """Return the scale and the shifts, and the logits and their mean loss with those."""
    scale, shifts = labels.calibrate_logits(logits, _SCALE_PRIOR + _SIZE_PRIOR * size)
    logits = scale * logits + shifts[:, None]
    return scale, shifts, logits, float(labels.weights @ labels.compute_losses(logits))
