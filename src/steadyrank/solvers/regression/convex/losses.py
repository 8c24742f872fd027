"""The losses that `Newton` minimises, as functions of each row's fitted value."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import rel_entr

from steadyrank.core.jit import kernel
from steadyrank.core.losses import compute_huber_loss, compute_huber_slope
from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.gap import compute_relative_gap
from steadyrank.solvers.regression.convex.line_search import find_huber_location, find_step_length

# A log-odds is kept within this, and moves by at most the second in a step of the intercept.
_MAX_LOGIT, _MAX_SHIFT = 200.0, 3.0


class Loss(Protocol):
    """`weights` are the rows', and `change` is a move of the `fitted` values."""

    def compute_values(self, fitted: Array) -> Array:
        """Return each row's loss, or any bounded stand-in of the same size for usual rows."""

    def compute_slopes(self, fitted: Array) -> Array:
        """Return each row's negative derivative."""

    def compute_curvatures(self, fitted: Array) -> Array:
        """Return each row's second derivative, or a stand-in that is not negative."""

    def find_shift(self, fitted: Array, weights: Array) -> float:
        """Return the best change of the intercept."""

    def find_length(self, fitted: Array, change: Array, weights: Array, penalty: float) -> float:
        """Return a length up to 1 that descends, where the whole step adds `penalty`."""

    def compute_gap(self, fitted: Array, weights: Array, *terms: float) -> float:
        """Return the relative duality gap.

        The `terms` are the last four of `compute_relative_gap`.
        """

    def list_departures(
        self, fitted: Array, change: Array, weights: Array
    ) -> tuple[Array, Array] | None:
        """Return the rows whose slopes leave the quadratic and by how much, or None for
        all rows.
        """


class Huber(NamedTuple):
    """huber_δ(y − fitted), which is a quadratic while the same rows stay within δ."""

    y: Array
    delta: float

    def compute_values(self, fitted: Array) -> Array:
        return compute_huber_loss(self.compute_slopes(fitted), self.delta)

    def compute_slopes(self, fitted: Array) -> Array:
        return compute_huber_slope(self.y - fitted, self.delta)

    def compute_curvatures(self, fitted: Array) -> Array:
        return np.abs(self.y - fitted) <= self.delta

    def find_shift(self, fitted: Array, weights: Array) -> float:
        return find_huber_location(self.y - fitted, weights, self.delta)

    def find_length(self, fitted: Array, change: Array, weights: Array, penalty: float) -> float:
        return find_step_length(self.y - fitted, change, weights, self.delta, penalty)

    def compute_gap(self, fitted: Array, weights: Array, *terms: float) -> float:
        return compute_relative_gap(self.y - fitted, weights, self.delta, *terms)

    def list_departures(self, fitted: Array, change: Array, weights: Array) -> tuple[Array, Array]:
        return _list_crossings(self.y - fitted, change, weights, self.delta)


class Logistic(NamedTuple):
    """−log(floor + σ(z)) for z = sign · (fitted + offset), up to a constant.

    A floor above 0 is the probability of a label that is flipped. The loss is then not convex, and
    the gap is that of its EM bound, which is 0 only at a stationary point.
    """

    signs: Array
    offsets: Array | float = 0.0
    floors: Array | float = 0.0

    def compute_values(self, fitted: Array) -> Array:
        return np.log((1 + self.floors) / (self.floors + self._compute_probabilities(fitted)[0]))

    def compute_slopes(self, fitted: Array) -> Array:
        _, misses, inliers = self._compute_probabilities(fitted)
        return self.signs * inliers * misses

    def compute_curvatures(self, fitted: Array) -> Array:
        hits, misses, inliers = self._compute_probabilities(fitted)
        return inliers * misses * np.maximum(hits - (1 - inliers) * misses, 0.1 * hits)

    def find_shift(self, fitted: Array, weights: Array) -> float:
        shift = 0.0
        for _ in range(50):
            hits, misses, inliers = self._compute_probabilities(fitted + shift)
            slopes = weights * inliers * misses
            step = float(slopes @ self.signs / (slopes @ hits + 1e-12))
            if abs(step) < 1e-10:
                break
            shift += min(max(step, -_MAX_SHIFT), _MAX_SHIFT) * (0.7 if abs(step) > 1 else 1)
        return shift

    def find_length(self, fitted: Array, change: Array, weights: Array, penalty: float) -> float:
        before, length = weights @ self.compute_values(fitted), 1.0
        while length > 1e-9 and (
            weights @ self.compute_values(fitted + length * change) + length * penalty
            > before + 1e-14
        ):
            length /= 2
        return length

    def compute_gap(self, fitted: Array, weights: Array, *terms: float) -> float:
        (penalty, alignment, shrink, floor), (hits, misses, inliers) = (
            terms,
            self._compute_probabilities(fitted),
        )
        gap = penalty - shrink * alignment
        if shrink < 1:
            divergences = rel_entr(shrink * misses, misses) + rel_entr(
                hits + (1 - shrink) * misses, hits
            )
            gap += (weights * inliers) @ divergences
        return max(gap, 0.0) / max(penalty - (weights * inliers) @ np.log(hits), floor)

    def list_departures(self, fitted: Array, change: Array, weights: Array) -> None:
        return None

    def _compute_probabilities(self, fitted: Array) -> tuple[Array, Array, Array]:
        """Return σ(z), σ(−z), and the probability that the label is not a flipped one."""
        # NumPy's exp is vectorised, and SciPy's expit is not.
        hits = 1 / (1 + np.exp(np.minimum(-self.signs * (fitted + self.offsets), _MAX_LOGIT)))
        return hits, 1 - hits, hits / (self.floors + hits)


@kernel
def _list_crossings(
    residuals: Array, change: Array, weights: Array, delta: float
) -> tuple[Array, Array]:
    """The rows that cross ±δ, and by how much each one's slope departs from the quadratic's."""
    rows, departures, count = np.empty(len(change), np.int64), np.empty(len(change)), 0
    for i in range(len(change)):
        after = residuals[i] - change[i]
        expected = after if abs(residuals[i]) <= delta else compute_huber_slope(residuals[i], delta)
        rows[count], departures[count] = (
            i,
            weights[i] * (compute_huber_slope(after, delta) - expected),
        )
        count += departures[count] != 0
    return rows[:count], departures[:count]
