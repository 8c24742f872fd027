"""How one column's inliers scatter about their expectation e, from which missing values are drawn.

    x = atom                                     with the probability π(e)
    x = m + scale(m) · spread · Q(u)             otherwise, where m = atom + (e − atom)/(1 − π(e))

so that the mean is e. u is uniform, and Q is the quantile function of the leave-one-out residuals.
Near a bound, the noise shrinks, which keeps the mean where clipping alone would move it.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array

# Q and π are means over slices of the sorted values, and so spell out none of them.
_SLICES, _SLICE_VALUES = 100, 5
_GROUPS, _GROUP_VALUES = 10, 40
# The last knots of the scale stand this many times further out, to carry its growth. The noise
# grows no faster than the expectation, or a spurious slope between close knots would explode.
_FAR = 100.0
_MAX_TIED_SHARE = 0.98
# An expectation may owe as much to chance as a regression on this many terms of noise.
_PROBABILITY_TERMS = 8.0
# A draw keeps this share of its mean's distance from a bound, and a mean this share of its noise.
_MARGIN = 0.05
# The noise shrinks until a bound clips no more than this share of it.
_CLIPPED = 0.08


class Scatter(NamedTuple):
    """`chances` and `scales` each have their grid in the first row."""

    atom: Array
    chances: Array
    scales: Array
    quantiles: Array

    def draw_values(
        self, expected: Array, spread: Array, u: Array, low: float, high: float
    ) -> Array:
        """Return a value between `low` and `high` for each uniform `u`."""
        probability, middle = _remove_atom(self.atom, self.chances, expected)
        # The atom takes the end of u on its own side, so that u orders the values.
        rest = (u - probability * (middle >= self.atom)) / (1 - probability)
        scale = np.interp(middle, *self.scales) * spread
        middle = np.clip(middle, low + _MARGIN * scale, high - _MARGIN * scale)
        below, above = (1 - _MARGIN) * np.maximum([middle - low, high - middle], 0)
        ends = (
            np.abs(_interpolate_quantile(self.quantiles, np.array([_CLIPPED, 1 - _CLIPPED]))) + 1e-9
        )
        scale = np.minimum(scale, np.minimum(below / ends[0], above / ends[1]))
        noise = np.clip(scale * _interpolate_quantile(self.quantiles, rest), -below, above)
        return np.where((rest < 0) | (rest > 1), self.atom, middle + noise)

    def compute_variance(self, expected: Array, spread: Array) -> Array:
        """Return the variance of a value about its expectation."""
        probability, middle = _remove_atom(self.atom, self.chances, expected)
        noise = (np.interp(middle, *self.scales) * spread) ** 2 * np.mean(self.quantiles**2)
        return (1 - probability) * (noise + probability * (middle - self.atom) ** 2)


def fit_scatter(values: Array, expected: Array, spread: Array, atom: float | None) -> Scatter:
    """Fit to values and their leave-one-out expectations. `atom` is a mass among them."""
    tied, index = values == atom, np.array([atom or 0.0])
    # Expectations that vary only by chance sort the rows by their own noise, and show no curve.
    share = max(1 - _PROBABILITY_TERMS * values.var() / (len(values) * expected.var() + 1e-300), 0)
    probabilities = _fit_curve(expected, tied, share)
    middle = _remove_atom(index, probabilities, expected)[1][~tied]
    residuals = (values[~tied] - middle) / spread[~tied]
    # Means, since the medians of counts jump between a whole step and nothing.
    scales = _fit_curve(middle, np.abs(residuals) + 0.01 * np.abs(residuals).mean() + 1e-12, share)
    far = scales[:, [0, -1]] - scales[:, [scales.shape[1] // 2]]
    far = scales[:, [0, -1]] + _FAR * np.array(
        [far[0], far[1].clip(0, np.abs(far[0]) / np.median(spread))]
    )
    scales = np.column_stack([far[:, 0], scales, far[:, 1]])
    scores = np.sort(residuals / np.interp(middle, *scales))
    quantiles = _compute_slice_means(scores, min(_SLICES, len(scores) // _SLICE_VALUES))
    # Slices and straight lines between them lose some of the variance. Put it back.
    drawn = _interpolate_quantile(quantiles, (np.arange(1000) + 0.5) / 1000)
    quantiles = (quantiles - drawn.mean()) * (scores.std() / (drawn.std() or 1.0))
    return Scatter(index, probabilities, scales, quantiles)


def _fit_curve(x: Array, y: Array, share: float) -> Array:
    """The means of x and of y, in groups of similar x. y keeps this `share` of its variation."""
    y = y.mean() + share * (y - y.mean())
    order, groups = np.argsort(x, kind="stable"), min(_GROUPS, len(x) // _GROUP_VALUES)
    return np.array([_compute_slice_means(values[order], groups) for values in (x, y)])


def _remove_atom(atom: Array, probabilities: Array, expected: Array) -> tuple[Array, Array]:
    probability = np.minimum(np.interp(expected, *probabilities), _MAX_TIED_SHARE)
    return probability, atom + (expected - atom) / (1 - probability)


def _interpolate_quantile(quantiles: Array, u: Array) -> Array:
    return np.interp(u * len(quantiles) - 0.5, np.arange(len(quantiles)), quantiles)


def _compute_slice_means(values: Array, count: int) -> Array:
    edges = np.arange(max(count, 1) + 1) * len(values) // max(count, 1)
    return np.add.reduceat(values.astype(float), edges[:-1]) / np.diff(edges)
