"""What repeated values say about a response: how coarse it is, and a mass of equal values."""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import formula, kernel
from steadyrank.core.scale import (
    compute_robust_scale,
    compute_weighted_median,
    compute_weighted_scale,
)
from steadyrank.core.types import Array

# A value is repeated if it holds more than this many rows.
_REPEATED = 2.5
# Noise is taken to be at least this many steps of a count or a rating, which would otherwise pass
# for clusters, and this share of the responses' spread, which leaves room for a solver's rounding.
_STEPS, _ROUNDING = 1.2, 1e-6
# A last digit counts as a step if the spread has at least this many of them. This many small gaps
# between values must be whole numbers of steps, each of which has a chance of 1 in 50.
_FINE_STEPS, _MIN_WHOLE_GAPS = 100.0, 6
# A mass may lie one standard deviation from the other values for each percent of the rows that it
# holds. Zeros among amounts do; a code such as -999 does not.
_REACH = 100.0
# A reading is a constant with spikes if it leaves one value this rarely, and in both directions.
_SPIKES, _BOTH_WAYS = 0.1, 0.3


class Ties(NamedTuple):
    """No noise is taken to be finer than `resolution`.

    `atoms` are the two commonest values, each if it is an inlier mass and else NaN: the zeros of
    spending, say, and the value at which a survey caps it.
    """

    resolution: float
    atoms: tuple[float, float]

    def mark_tied(self, y: Array) -> Array:
        return (y == self.atoms[0]) | (y == self.atoms[1])

    def discount_atoms(self, y: Array, weights: Array) -> Array:
        """The `weights` for learning the noise, which a fit to the atoms alone would hide."""
        tied = self.mark_tied(y)
        mass, rest = float(weights @ tied), float(weights @ ~tied)
        if not mass or not rest:
            return weights
        return np.where(tied, weights * compute_atom_weight(mass, rest), weights)

    def estimate_scale(self, y: Array, residuals: Array, weights: Array) -> float:
        """Return the robust scale of the residuals."""
        weights = self.discount_atoms(y, weights)
        kept = weights > 0
        equal = weights[kept].min() == weights.max()
        return max(
            compute_robust_scale(residuals[kept], None if equal else weights[kept]), self.resolution
        )


def compute_atom_weight(mass: Array | float, rest: Array | float) -> Array:
    """Return the weight of each of `mass` tied rows, when the noise is learned from `rest` others.

    Where the atoms are the majority, outliers may outnumber the other inliers. The atoms
    then keep a third of the weight, which puts the median on the inlier side.
    """
    return np.where(mass > rest, rest / np.maximum(mass, 1e-300) / 2, 0)


def find_ties(y: Array, weights: Array | None = None) -> Ties:
    """Find the ties of responses that each count as `weights` rows."""
    if weights is None:
        values, weights = np.sort(y), np.ones(len(y))
    else:
        order = np.argsort(y)
        values, weights = y[order], weights[order].astype(float)
    resolution, first, second = _find_sorted_ties(values.astype(float, copy=False), weights)
    return Ties(resolution, (first, second))


def drop_grid_modes(ties: Ties, y: Array) -> Ties:
    """Return `ties` without the atoms that hold fewer values than their neighbours on a grid.

    Such a rating is only the top of the density, and leaving it out would split the rest in two.
    """
    reach = 1.5 * ties.resolution / _STEPS
    first, second = (
        atom if 2 * np.sum(y == atom) > np.sum(np.abs(y - atom) < reach) else np.nan
        for atom in ties.atoms
    )
    return ties._replace(atoms=(first, second))


@kernel
def _find_sorted_ties(ordered: Array, weights: Array) -> tuple[float, float, float]:
    values, rows, count = np.empty(len(ordered)), np.zeros(len(ordered)), 0
    for i in range(len(ordered)):
        if weights[i] > 0:
            count += count == 0 or ordered[i] != values[count - 1]
            values[count - 1] = ordered[i]
            rows[count - 1] += weights[i]
    values, rows = values[:count], rows[:count]
    if count <= 2:
        # Of two values neither is an outlier, however rare: that is a binary response.
        return values[-1] - values[0] or _ROUNDING * abs(values[0]) or 1.0, values[0], values[-1]
    coarse, shares = _estimate_step(values, rows), rows / rows.sum()
    ranks = np.floor(1e12 * shares + 0.5)
    first = ranks.argmax()
    ranks[first] = -1
    second, others = ranks.argmax(), rows.copy()
    others[first] = 0
    centre = compute_weighted_median(values, others)
    spread = max(compute_weighted_scale(values - centre, others), coarse)
    step = coarse or _find_decimal_step(values, spread / _FINE_STEPS)
    inliers = (rows > _REPEATED) & (np.abs(values - centre) <= _REACH * shares * spread)
    if shares[first] > 0.5:
        below = others[:first].sum() / others.sum()
        spikes = not coarse and shares[first] > 1 - _SPIKES and min(below, 1 - below) > _BOTH_WAYS
        inliers[first] = not spikes
    inliers[second] &= shares[first] + shares[second] < 0.5
    return (
        max(
            _STEPS * step or _ROUNDING * spread, 1e-14 * abs(compute_weighted_median(values, rows))
        ),
        values[first] if inliers[first] else np.nan,
        values[second] if inliers[second] else np.nan,
    )


@formula
def _estimate_step(values: Array, rows: Array) -> float:
    """The typical distance from a repeated value to the nearest, if they hold most of the rows."""
    spacings, masses, count, last = np.full(len(values), np.inf), np.zeros(len(values)), 0, 0.0
    for i in range(len(values)):
        if rows[i] > _REPEATED:
            if count:
                spacings[count] = values[i] - last
                spacings[count - 1] = min(spacings[count - 1], spacings[count])
            masses[count], count, last = rows[i], count + 1, values[i]
    common = count > 1 and masses.sum() > 0.5 * rows.sum()
    return compute_weighted_median(spacings[:count], masses[:count]) if common else 0.0


@formula
def _find_decimal_step(values: Array, limit: float) -> float:
    """Return the least gap between sorted `values` that were rounded to it, or else 0.

    Under an exact relation, such as shares that add up to 1, that rounding is all the noise.
    """
    step, count = limit, 0
    for i in range(1, len(values)):
        step = min(step, values[i] - values[i - 1])
    for i in range(1, len(values) if step < limit else 0):
        multiple = (values[i] - values[i - 1]) / step
        if multiple < _FINE_STEPS:
            if abs(multiple - np.floor(multiple + 0.5)) > 0.01:
                return 0.0
            count += 1
    return step if count >= _MIN_WHOLE_GAPS else 0.0
