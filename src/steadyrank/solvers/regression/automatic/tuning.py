"""Cross-validation of the penalty, and of how much of its shrinkage to undo.

The score is the held-out squared error under the noise model's weights. Outlier responses have
none, and on clean data it is the usual score.
"""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.progress import track_steps
from steadyrank.core.types import Array
from steadyrank.solvers.regression.model import Trials
from steadyrank.solvers.validation import ValidationCurve

_RATIO = 0.84
_STEPS = 90
_MAX_STALLED_STEPS = 3
_DEEP = 0.08  # of the penalty that keeps noise out
_WEAK_LEAD, _SIGNIFICANT_LEAD = 1.5, 2.0  # standard errors


@dataclass(frozen=True)
class Choice:
    """A candidate that undoes `share` of the shrinkage, and was the same over `run` penalties.

    `shrunk_alpha` is the best penalty if no shrinkage is undone.
    """

    error: float
    alpha: float
    share: float
    candidate: Array
    run: int = 1
    shrunk_alpha: float = 0.0

    @property
    def clear(self) -> bool:
        """Whether the selected features are clearly separated from the others."""
        return self.run > _MAX_STALLED_STEPS


def build_penalty_grid(largest: float) -> Array:
    """Descending penalties, from just above the `largest` that leaves any coefficient."""
    return largest * _RATIO ** np.arange(-1, _STEPS)


def validate_path(
    trials: Trials, alphas: Array, rows: float, noise_penalty: float
) -> tuple[Choice, ValidationCurve]:
    """Follow `alphas` down until the held-out error has clearly turned, or has nothing to gain.

    `rows` is the effective number of rows, and `noise_penalty` the α that keeps unit noise out.
    """
    search: _Search | None = None
    errors = []
    steps = track_steps(alphas, "Validating", open_ended=True)
    for alpha, (convex, refit) in zip(steps, trials, strict=False):
        plain, mixed, unshrunk = _list_candidates(trials, float(alpha), convex, refit)
        errors.append(mixed.error)
        if search is None:
            search = _Search(trials, rows, plain, mixed, unshrunk)
            continue
        search.add_candidates(plain, mixed, unshrunk)
        if search.is_finished(mixed, noise_penalty):
            break
    assert search is not None
    choice = replace(search.select_best(), shrunk_alpha=search.shrunk_alpha)
    return choice, ValidationCurve("alpha", alphas[: len(errors)], np.sqrt(errors), choice.alpha)


def _list_candidates(trials: Trials, alpha: float, convex: Array, refit: Array) -> list[Choice]:
    """Return the candidates that undo none, the best share, and all of the shrinkage."""
    plain, unshrunk, apart = (
        trials.compute_error(convex),
        trials.compute_error(refit),
        trials.compute_distance(convex, refit),
    )
    # The error is a parabola in the share.
    share = min(max(0.5 + (plain - unshrunk) / (2 * apart), 0.0), 1.0) if apart else 0.0
    least = max(plain + share * (unshrunk - plain) - share * (1 - share) * apart, 0.0)
    return [
        Choice(plain, alpha, 0.0, convex),
        Choice(least, alpha, share, convex + share * (refit - convex)),
        Choice(unshrunk, alpha, float(apart > 0), refit),
    ]


class _Search:
    """The best candidate of each kind so far."""

    def __init__(
        self, trials: Trials, rows: float, plain: Choice, mixed: Choice, unshrunk: Choice
    ) -> None:
        self._trials, self._rows = trials, rows
        self._plain, self._mixed, self._unshrunk = plain, mixed, unshrunk
        self._rounding = 1e-13 * plain.error + 1e-30
        self._empty = plain.error
        self._idle = self._plain_idle = 0
        self._plain_gain = 0.0
        self._previous = self._latest = plain

    @property
    def shrunk_alpha(self) -> float:
        return self._plain.alpha

    def add_candidates(self, plain: Choice, mixed: Choice, unshrunk: Choice) -> None:
        self._previous, self._latest = self._latest, plain
        margin = 1 - 0.1 / self._rows
        self._idle = 0 if mixed.error < margin * self._mixed.error else self._idle + 1
        self._plain_idle = 0 if plain.error < margin * self._plain.error else self._plain_idle + 1
        self._plain_gain = max(self._plain.error - plain.error, 0.0)
        self._plain = plain if plain.error < self._plain.error else self._plain
        self._mixed = mixed if mixed.error < self._mixed.error else self._mixed
        # Where a run of penalties gives one refit, its middle is the safest. A larger model must
        # win clearly, since among many one is always lucky.
        held = self._unshrunk
        if abs(unshrunk.error - held.error) <= 1e-8 * held.error + self._rounding:
            self._unshrunk = replace(unshrunk, alpha=held.alpha * _RATIO**0.5, run=held.run + 1)
        elif unshrunk.error < held.error and self._measure_lead(unshrunk, held) > _SIGNIFICANT_LEAD:
            self._unshrunk = unshrunk

    def is_finished(self, latest: Choice, noise_penalty: float) -> bool:
        best, run = self._mixed.error, self._count_run_length()
        if best <= self._rounding:
            return (
                self._idle >= _MAX_STALLED_STEPS
                or run > _MAX_STALLED_STEPS
                or self._plain.error <= self._rounding
            )
        depth = latest.alpha / (noise_penalty * np.sqrt(best) + 1e-300)
        if self._idle < _MAX_STALLED_STEPS - 1 or depth > 0.55:
            return False
        # The bias of shrinkage goes as α², which bounds what the plain fit has left to gain.
        reachable = self._plain.error - self._plain_gain * _RATIO**2 / (1 - _RATIO**2)
        beaten = reachable > best or (run > _MAX_STALLED_STEPS and self._idle >= _MAX_STALLED_STEPS)
        if beaten and self._measure_lead(self._mixed, self._plain) > _SIGNIFICANT_LEAD:
            return True
        if self._plain_idle < _MAX_STALLED_STEPS - 1:
            return False
        if self._measure_lead(self._mixed, latest) > 2 * _SIGNIFICANT_LEAD:
            return True
        # A signal spread over many or nearly collinear features, as in a spectrum, starts to pay
        # only far below the noise's penalty. So the path goes on while the fit still changes.
        moved = self._trials.compute_distance(self._latest.candidate, self._previous.candidate)
        still = moved * self._rows < 1e-3 * best
        return depth < _DEEP and (still or latest.error > 1.1 * best or depth < _DEEP**3)

    def select_best(self) -> Choice:
        """Prefer shrinkage, unless a run of equal refits separates signal from noise."""
        plain, mixed, unshrunk = self._plain, self._mixed, self._unshrunk
        needed = max(_WEAK_LEAD - 0.5 * max(self._count_run_length() - 2, 0), -0.5)
        if unshrunk.share and self._measure_lead(unshrunk, plain) > needed:
            return mixed if self._measure_lead(mixed, unshrunk) > _SIGNIFICANT_LEAD else unshrunk
        return mixed if self._measure_lead(mixed, plain) > _WEAK_LEAD else plain

    def _count_run_length(self) -> int:
        explains = self._unshrunk.error < 0.99 * self._empty
        return self._unshrunk.run if explains else 0

    def _measure_lead(self, first: Choice, second: Choice) -> float:
        if abs(second.error - first.error) <= self._rounding:
            return 0.0
        apart = self._trials.compute_distance(first.candidate, second.candidate)
        return compute_lead_score(first.error, second.error, apart, self._rows)


def compute_lead_score(error: float, competitor: float, apart: float, rows: float) -> float:
    """The lead of one mean squared error over another, of predictions that far `apart` squared."""
    return (competitor - error) / (
        float(np.sqrt(4 * min(error, competitor) * apart / rows)) + 1e-300
    )
