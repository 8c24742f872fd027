"""The likelihood of labels of which a share ε is an outlier, as a function of the classes' logits.

    p(label) = (1 − ε K/(K − 1)) softmax(logits)[label] + ε/(K − 1)

Logits have the shape (K, rows). Of two classes, the first has the logit 0.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.convex.losses import Logistic

# The factor on the logits lies between these: it only undoes shrinkage.
_SCALES = 1.0, 5.0


class Labels(NamedTuple):
    """Each row's class, and its weight. The weights add up to 1, and count as `row_count` rows."""

    codes: Array
    weights: Array
    row_count: float
    flip_rate: float = 0.0

    def build_loss(self, logits: Array, k: int) -> Logistic:
        """Return the loss as a function of class k's logit alone."""
        signs, floor = np.where(self.codes == k, 1.0, -1.0), self._get_floor(len(logits))
        if len(logits) == 2:
            return Logistic(signs, 0.0, floor)
        offsets = np.logaddexp.reduce(np.delete(logits, k, axis=0))
        shares = np.exp(np.where(signs > 0, 0, self._select_own_class(logits) - offsets).clip(-200))
        return Logistic(signs, -offsets, floor / shares)

    def compute_losses(self, logits: Array) -> Array:
        """Return each row's negative log-likelihood."""
        floor = self._get_floor(len(logits))
        return -np.log(
            (floor + self._select_own_class(compute_probabilities(logits)))
            / (1 + len(logits) * floor)
        )

    def compute_inliers(self, logits: Array) -> Array:
        """Return the probability that each label is the row's true class."""
        probabilities, rate = self._select_own_class(compute_probabilities(logits)), self.flip_rate
        return (
            (1 - rate)
            * probabilities
            / ((1 - rate) * probabilities + rate / (len(logits) - 1) * (1 - probabilities))
        )

    def calibrate_logits(self, logits: Array, prior_rows: float) -> tuple[float, Array]:
        """Return the factor and the classes' shifts that fit these held-out `logits` best.

        The factor's prior at 1 has the precision `prior_rows`.
        """
        size, floor = len(logits), self._get_floor(len(logits))
        means = logits @ self.weights
        centred, targets = logits - means[:, None], self.codes == np.arange(size)[:, None]
        scale, levels, prior = 1.0, means.copy(), prior_rows / self.row_count
        for _ in range(8):
            probabilities = compute_probabilities(scale * centred + levels[:, None])
            weights = self.weights * (own := self._select_own_class(probabilities)) / (floor + own)
            spread, misses = (
                centred - np.sum(probabilities * centred, axis=0),
                (targets - probabilities) * weights,
            )
            weighted, hessian = probabilities * weights, np.empty((size + 1, size + 1))
            hessian[1:, 1:] = np.diag(weighted.sum(axis=1) + 1e-9) - weighted @ probabilities.T
            hessian[0, 1:] = hessian[1:, 0] = np.vecdot(weighted, spread)
            hessian[0, 0] = np.vdot(weighted, spread**2) + prior
            gradient = np.append(np.vdot(misses, centred) - prior * (scale - 1), misses.sum(axis=1))
            step = np.linalg.solve(hessian, gradient)
            move = float(np.clip(scale + step[0].clip(-0.5 * scale, scale), *_SCALES)) - scale
            scale += move
            levels += np.linalg.solve(hessian[1:, 1:], gradient[1:] - hessian[1:, 0] * move).clip(
                -1, 1
            )
            if abs(move) < 0.02:
                break
        return scale, levels - scale * means

    def _get_floor(self, size: int) -> float:
        return self.flip_rate / (size - 1 - size * self.flip_rate)

    def _select_own_class(self, values: Array) -> Array:
        return values[self.codes, np.arange(len(self.codes))]


def compute_probabilities(logits: Array) -> Array:
    odds = np.exp((logits - logits.max(axis=0)).clip(-200))
    return odds / odds.sum(axis=0)
