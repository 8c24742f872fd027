"""What a straight line misses of one column: a ridge regression on random hinges of its inputs.

    f(z) = b₀ + bᵀz + Σ_k c_k max(w_kᵀz + a_k, 0)

Each w_k joins one to three inputs. The penalties are averaged by their exact leave-one-out error,
so where there is nothing to find, f is a constant.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import Chain

# Inputs are standardised and clipped to this, so that no hinge is followed far beyond the data.
_REACH = 3.0
_PENALTIES = 10 ** np.arange(-1, 5.1, 0.5)
_ROWS_PER_HINGE = 3
# The penalty is chosen on this many of the outputs, those that vary most.
_TUNED_OUTPUTS = 8


class Ridge(NamedTuple):
    """`terms` are the inputs, after those that the caller puts first.

    Their missing values are filled by their own normal distribution, with this `mean` and
    `precision`. Predictions stay within the `limits` that they had in training.
    """

    terms: Array
    mean: Array
    precision: Array
    centres: Array
    scales: Array
    hinges: Array
    coefficients: Array
    limits: Array

    def predict_outputs(self, design: Array) -> Array:
        """Return a column for each output."""
        return np.clip(_build_features(design, self.hinges) @ self.coefficients, *self.limits)

    def build_design(self, first: Array, terms: Array) -> Array:
        """Return the columns (1, z)."""
        return self._standardize_inputs(self._build_inputs(first, terms))

    def _build_inputs(self, first: Array, terms: Array) -> Array:
        terms = terms[:, self.terms]
        missing = np.isnan(terms)
        if missing.any():
            terms[missing] = Chain(self.mean, self.precision).condition_cells(terms)[0][missing]
        return np.hstack([first, terms])

    def _standardize_inputs(self, inputs: Array) -> Array:
        z = np.clip((inputs - self.centres) / self.scales, -_REACH, _REACH)
        return np.hstack([np.ones((len(z), 1)), z])


def fit_ridge(
    first: Array, terms: Array, chosen: Array, normal: Chain, targets: Array, hinges: int
) -> tuple[Ridge, Array, Array]:
    """Return the regression of `targets`, its design, and its leave-one-out predictions.

    The inputs are `first` and the `chosen` terms, the most useful first, which follow `normal`.
    """
    count, none = len(targets), np.empty((0, 0))
    directions = _draw_hinges(
        first.shape[1] + len(chosen), min(hinges, count // _ROWS_PER_HINGE)
    ).copy()
    ridge = Ridge(chosen, *normal, none, none, directions, none, none)
    inputs = ridge._build_inputs(first, terms)
    ridge = ridge._replace(centres=inputs.mean(axis=0), scales=inputs.std(axis=0) + 1e-9)
    linear = ridge._standardize_inputs(inputs)
    features = _build_features(linear, directions)[:, 1:]
    middle, level = features.mean(axis=0), targets.mean(axis=0)
    features, centred = features - middle, targets - level

    squares, axes = np.linalg.eigh(features.T @ features)
    rotated, inverses = features @ axes, 1 / (squares[:, None] + _PENALTIES)
    products = rotated.T @ centred
    rests = np.maximum(1 - 1 / count - rotated**2 @ inverses, 1e-9)
    losses = np.full(len(_PENALTIES), 1e-300)
    for k in np.argsort(-centred.var(axis=0), kind="stable")[:_TUNED_OUTPUTS]:
        misses = (centred[:, [k]] - rotated @ (inverses * products[:, [k]])) / rests
        losses += np.vecdot(misses.T, misses.T)
    probabilities = (losses.min() / losses) ** (count / 2)
    probabilities /= probabilities.sum()
    shrunk = (inverses @ probabilities)[:, None] * products
    fitted = level + rotated @ shrunk
    misses = (targets - fitted) / (rests @ probabilities)[:, None]

    slopes = axes @ shrunk
    coefficients = np.vstack([level - middle @ slopes, slopes])
    limits = np.array([fitted.min(axis=0), fitted.max(axis=0)])
    return ridge._replace(coefficients=coefficients, limits=limits), linear, targets - misses


def _build_features(linear: Array, hinges: Array) -> Array:
    return np.hstack([linear, np.maximum(linear @ hinges, 0)])


@lru_cache(64)
def _draw_hinges(inputs: int, count: int) -> Array:
    """Return a column (a, w) for each hinge. Earlier inputs are picked more often."""
    rng = np.random.default_rng(0)
    keys = rng.exponential(size=(count, inputs)) * np.sqrt(1 + np.arange(inputs))
    picked = keys.argsort(axis=1).argsort(axis=1) <= np.arange(count)[:, None] % 3
    weights = picked * rng.standard_normal(picked.shape)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return np.vstack([0.8 * rng.standard_normal(count), weights.T])
