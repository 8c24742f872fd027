"""The linear summary of a curved model: average slopes, and the intercept that goes with them.

A slope is a central difference over a quarter of a standard deviation each way, or over one step of
a discrete feature, inside the training range. For an indicator that is the difference of its two
values. The intercept makes the summary right at the mean of the rows.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.curves.basis import Basis
from steadyrank.solvers.mixed.sampling import RowSample
from steadyrank.solvers.multitask.data import TaskBlock

_HALF_WIDTH = 0.25


class Curves(NamedTuple):
    """`jacobian` maps the design's coefficients to their linear summary, on the link's scale.

    `means` are those of the design's columns. `factor_means[m, k]` is the mean of added column m
    without its factor k.
    """

    basis: Basis
    jacobian: Array
    means: Array
    factor_means: Array

    def build_rows(self, column: int, values: Array) -> Array:
        """Return the mean design row with one linear `column` set to each of `values`."""
        basis, width = self.basis, self.basis.linear_width
        X = np.zeros((len(values), width))
        X[:, column] = values
        rows = np.tile(self.means, (len(values), 1))
        rows[:, column] = values
        for side in range(2):
            own = (basis.factors[:, side, 0] == column) & (basis.factors[:, side, 1] != 0)
            own &= ~basis.is_mean
            factors = _isolate_factor(basis, side).multiply_factors(X, X)
            rows[:, width:][:, own] = (factors * self.factor_means[:, side])[:, own]
        return rows


class ResponseSlopes(NamedTuple):
    """Under a log link, each task's linear summary on the response's scale, and the factors that
    bring the link's standard errors to it. The rest are sums over rows: of the summary, and of its
    gradient in the design's coefficients.
    """

    coef: Array
    factors: Array
    total: Array
    gradient: Array
    weight: float


def sum_design(
    block: TaskBlock, sample: RowSample, basis: Basis
) -> tuple[Array, Array, Array, float]:
    """Return the sums over a sample from which `build_curves` takes its means."""
    design, weights = block.X[sample], block.weights[sample]
    X = np.ascontiguousarray(design[:, : basis.linear_width])
    values, derivatives = _differentiate_factors(basis, X)
    slopes = np.array([weights @ (derivatives[k] * values[1 - k]) for k in range(2)])
    factors = np.array([weights @ values[1 - k] for k in range(2)])
    return weights @ design, slopes * basis.scales, factors * basis.scales, float(weights.sum())


def build_curves(
    basis: Basis, design: Array, slopes: Array, factors: Array, weight: float
) -> Curves:
    means = design / weight
    jacobian = _scatter_slopes(basis, np.ones(basis.linear_width), slopes / weight)
    jacobian[0] = means - means[1 : basis.linear_width] @ jacobian[1:]
    return Curves(basis, jacobian, means, np.ascontiguousarray(factors.T / weight))


def compute_response_slopes(
    block: TaskBlock,
    coef: Array,
    mean: Array,
    weights: Array,
    curves: Curves,
    categories: tuple[slice, ...],
) -> ResponseSlopes:
    """Average over each task's own rows, whose predictions are `mean`."""
    basis, width, design = curves.basis, curves.basis.linear_width, block.X
    X, warps = np.ascontiguousarray(design[:, :width]), basis.warps
    values, derivatives = _differentiate_factors(basis, X)
    parts = [basis.scales * derivatives[k] * values[1 - k] for k in range(2)]
    own = block.repeat_by_row(coef)
    slopes = own[:, :width] + sum(
        parts[k] * own[:, width:] @ _mark_owners(basis, k) for k in range(2)
    )
    # An indicator's effect is a difference of two means, from the row without its own level.
    binary = warps.steps == warps.highs - warps.lows
    removed = slopes * (X - warps.lows)
    for category in categories:
        removed[:, category] = removed[:, category].sum(axis=1, keepdims=True)
    differences = np.exp(-removed[:, binary].clip(-30, 30)) * np.expm1(
        (slopes * warps.steps)[:, binary].clip(-30, 30)
    )
    slopes[:, binary] = differences / warps.steps[binary]
    slopes[:, 0], masses = 1, weights * mean
    counts = block.sum_by_task(weights)[:, None]
    summary, centres = (
        block.sum_by_task(x) / counts for x in (slopes * masses[:, None], X * weights[:, None])
    )
    total, levels = counts[:, 0] @ summary, summary[:, :1].copy()
    gradient = _scatter_slopes(
        basis, np.full(width, masses.sum()), np.array([masses @ x for x in parts])
    )
    gradient[0] = 0
    gradient += (slopes * masses[:, None]).T @ design
    summary[:, 0] -= np.vecdot(summary[:, 1:], centres[:, 1:])
    # On a logarithm, one more unit is worth less where the feature is large.
    rates = 1 / (
        1 + (X.clip(warps.lows) - warps.lows + _HALF_WIDTH / 2 * warps.deviations) / warps.shifts
    )
    factors = (
        block.sum_by_task(rates * masses[:, None]) / counts / (weights @ rates / weights.sum())
    )
    return ResponseSlopes(
        summary,
        np.where(np.isfinite(warps.shifts), factors, levels),
        total,
        gradient,
        float(weights.sum()),
    )


def _isolate_factor(basis: Basis, side: int) -> Basis:
    """Return the basis of one factor of each column alone, without its scale."""
    factors = basis.factors[:, [side, side]].copy()
    factors[:, 1, 1] = 0
    return basis._replace(factors=factors, scales=np.ones(len(factors)))


def _differentiate_factors(basis: Basis, X: Array) -> tuple[list[Array], list[Array]]:
    """Return the values and the slopes of each added column's first and second factor."""
    warps, count = basis.warps, len(basis.scales)
    radius, X = (
        np.maximum(warps.steps, _HALF_WIDTH * warps.deviations),
        X.clip(warps.lows, warps.highs),
    )
    lower, upper = np.maximum(X - radius, warps.lows), np.minimum(X + radius, warps.highs)
    both = _isolate_factor(basis, 0).append_columns(*_isolate_factor(basis, 1)[1:3])
    values, below, above = (both.multiply_factors(x, x) for x in (X, lower, upper))
    slopes = (above - below) / np.maximum(upper - lower, 1e-300)[:, both.factors[:, 0, 0]]
    slopes[:, np.tile(basis.is_mean, 2)] = 0
    return [values[:, :count], values[:, count:]], [slopes[:, :count], slopes[:, count:]]


def _mark_owners(basis: Basis, side: int) -> Array:
    """Return the matrix that adds up the added columns by the linear column of one factor."""
    return 1.0 * (basis.factors[:, side, :1] == np.arange(basis.linear_width))


def _scatter_slopes(basis: Basis, linear: Array, added: Array) -> Array:
    """Return a row for each linear column, with the slopes of the design's columns in it."""
    parts = sum(_mark_owners(basis, k).T * added[k] for k in range(2))
    return np.hstack([np.diag(linear), parts])
