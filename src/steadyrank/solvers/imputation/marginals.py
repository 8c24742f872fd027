"""Each column on its own: a scale on which it is roughly normal, and its repeated values.

    t = log(1 + λ s)/λ        s = (x − centre)/unit

This shifted logarithm makes the outer deciles symmetric, at ±1.28. Where 1 + λ s falls below
`knee` it goes on as a straight line, so every x has a t. Unlike normal scores, it keeps a wild
value far out, carries a large row beyond the training range, and stores no table of values.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import inner, kernel, require_floats
from steadyrank.core.noise.tails import fit_tails, look_up
from steadyrank.core.noise.ties import Ties, find_ties
from steadyrank.core.scale import MEDIAN_ABS_NORMAL, compute_robust_scale
from steadyrank.core.types import Array

_DECILE = 1.2815515655446004
# n times the variance of λ in a normal sample, and the standard errors that are put down to
# probability.
_BEND_VARIANCE, _SIGNIFICANCE = 3.7, 2.0
# A decile lies this many interquartile ranges beyond its quartile in a lognormal with σ = 3.
# One that is further out is taken to rest on outliers.
_DECILE_REACH = 5.0
# This share of values, so many robust standard deviations from the median, begins to move a decile.
_FAR_SHARE, _FAR_OUT = 0.04, 6.0
_MAX_BEND, _FAR = 2.5, 1e15
# The knee, as a share of 1 + λ s at the decile on the short side.
_KNEE = 0.4
# Steps between values that are finer than this many units are not worth bending.
_FINE = 1e-3
# A value that holds this share of a column is a mass, and is left out of the deciles.
MASS = 0.1


class Marginals(NamedTuple):
    """One entry for each column. A constant column has the unit 0, and an empty one no centre.

    `resolutions` and `atoms` are those of `Ties`, and `masses` the share of the first atom.
    """

    centres: Array
    units: Array
    bends: Array
    knees: Array
    resolutions: Array
    atoms: Array
    masses: Array

    def transform_cells(self, numbers: Array) -> Array:
        """t for each cell."""
        return _transform_numbers(self, require_floats(numbers))

    def invert_cells(self, t: Array) -> tuple[Array, Array]:
        """x and dx/dt for each cell."""
        return _invert_terms(self, require_floats(t))

    def mark_tied(self, numbers: Array) -> Array:
        """Return which cells hold an atom, and so are inliers."""
        return (numbers == self.atoms[:, 0]) | (numbers == self.atoms[:, 1])

    def get_ties(self, column: int) -> Ties:
        return Ties(self.resolutions[column], tuple(self.atoms[column]))

    def widen_deviations(self, t: Array, variances: Array) -> Array:
        """Return the standard deviation at each t, with that which would only show the ties added.

        Where one value is the majority, any other is about as far from it as the typical one.
        """
        return _compute_widened(self, require_floats(t), variances)


@inner
def _transform_value(m: Marginals, j: int, x: float) -> float:
    s = np.minimum(np.maximum((x - m.centres[j]) / (m.units[j] or 1.0), -_FAR), _FAR)
    s, bend, knee = s * (m.units[j] != 0), m.bends[j], m.knees[j]
    if not bend or np.isnan(s):
        return s
    inner = 1 + bend * s
    return (np.log(max(inner, knee)) + min(inner / knee - 1, 0.0)) / bend


@inner
def _compute_growth(m: Marginals, j: int, t: float) -> float:
    """ds/dt."""
    return np.maximum(np.exp(np.minimum(m.bends[j] * t, 200)), m.knees[j]) if m.bends[j] else 1.0


@kernel
def _transform_numbers(m: Marginals, numbers: Array) -> Array:
    t = np.empty(numbers.shape)
    for i in range(len(t)):
        for j in range(numbers.shape[1]):
            t[i, j] = _transform_value(m, j, numbers[i, j])
    return t


@kernel
def _invert_terms(m: Marginals, t: Array) -> tuple[Array, Array]:
    numbers, slopes, kinks = np.empty(t.shape), np.empty(t.shape), np.log(m.knees)
    for i in range(len(t)):
        for j in range(t.shape[1]):
            s, growth, bend = t[i, j], _compute_growth(m, j, t[i, j]), m.bends[j]
            if bend:
                s = (growth - 1 + m.knees[j] * np.minimum(bend * s - kinks[j], 0)) / bend
            numbers[i, j], slopes[i, j] = m.centres[j] + m.units[j] * s, m.units[j] * growth
    return numbers, slopes


@kernel
def _compute_widened(m: Marginals, t: Array, variances: Array) -> Array:
    result, steps, apart = np.empty(t.shape), np.zeros(t.shape[1]), np.zeros(t.shape[1])
    for j in range(t.shape[1]):
        steps[j] = m.resolutions[j] / 2 / m.units[j] if m.units[j] > 0 else 0.0
        apart[j] = (
            np.hypot(_transform_value(m, j, m.atoms[j, 0]), 1) / 2 if m.masses[j] > 0.5 else 0.0
        )
    for i in range(len(t)):
        for j in range(t.shape[1]):
            step = steps[j] / _compute_growth(m, j, t[i, j]) if steps[j] > _FINE else steps[j]
            result[i, j] = np.sqrt(variances[i, j] + max(step, apart[j]) ** 2)
    return result


def build_linear_marginals(centres: Array, units: Array) -> Marginals:
    """Columns that are only centred and scaled."""
    zeros, atoms = np.zeros(len(units)), np.full((len(units), 2), np.nan)
    return Marginals(centres, units, zeros, zeros + 1, zeros, atoms, zeros)


def fit_marginals(numbers: Array) -> Marginals:
    """Fit each column's scale. NaN marks a missing value."""
    ordered, counts = np.sort(numbers.T), (~np.isnan(numbers)).sum(axis=0)
    resolutions, atoms = np.zeros(len(counts)), np.full((len(counts), 2), np.nan)
    repeats = (ordered[:, 2:] == ordered[:, :-2]).any(axis=1) | (counts <= 4)
    for j in np.flatnonzero(repeats & (counts > 0)):
        resolutions[j], atoms[j] = find_ties(ordered[j, : counts[j]])
    tied = ordered == atoms[:, :1]
    masses = tied.sum(axis=1) / np.maximum(counts, 1)
    ranges = np.diff(compute_quantiles(ordered, [0, 1]), axis=0)[0]

    massive = (masses > MASS) & (masses < 1)
    ordered[massive] = np.sort(np.where(tied[massive], np.nan, ordered[massive]))
    _drop_far_clusters(ordered, resolutions)
    low, lower, upper, high = compute_quantiles(ordered, [0.1, 0.25, 0.75, 0.9])
    centres = blur_medians(ordered)
    radius = _DECILE_REACH * (upper - lower + resolutions)
    below = centres - np.maximum(low, lower - radius) + resolutions / 2
    above = np.minimum(high, upper + radius) - centres + resolutions / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        bends = np.nan_to_num(np.log(above / below) / _DECILE).clip(-_MAX_BEND, _MAX_BEND)
        probability = _SIGNIFICANCE**2 * _BEND_VARIANCE / (~np.isnan(ordered)).sum(axis=1)
        bends *= np.maximum(1 - probability / bends**2, 0)
        widths = np.where(bends == 0, _DECILE, np.sinh(bends * _DECILE) / bends)
    units = (above + below) / (2 * widths)
    units = np.where(ranges > 0, np.where(units > 0, units, ranges), 0)
    knees = _KNEE * np.exp(-_DECILE * np.abs(bends))
    return Marginals(centres, units, bends, knees, resolutions, atoms, masses)


def _drop_far_clusters(ordered: Array, resolutions: Array) -> None:
    """Where far values are many enough to move a decile, keep only those of an inlier tail."""
    (centres,), seen = compute_quantiles(ordered, [0.5]), ~np.isnan(ordered)
    sizes = np.abs(ordered / 2 - centres[:, None] / 2)
    widths = 2 * compute_quantiles(np.sort(sizes), [0.5])[0] / MEDIAN_ABS_NORMAL + resolutions
    far = sizes > _FAR_OUT / 2 * widths[:, None]
    for j in np.flatnonzero((far.sum(axis=1) > _FAR_SHARE * seen.sum(axis=1)) & (widths > 0)):
        values = ordered[j, seen[j]]
        with np.errstate(over="ignore"):
            scores = (values - centres[j]) / widths[j]
        inlier = look_up(fit_tails(scores, np.ones(len(scores))), scores)[0]
        ordered[j, seen[j]] = np.sort(np.where(inlier < 0.5, np.nan, values))


def compute_medians_and_scales(numbers: Array) -> tuple[Array, Array]:
    """Return each column's median and robust standard deviation. An empty column has NaN and 0."""
    (medians,) = compute_quantiles(np.sort(numbers.T), [0.5])
    (scales,) = compute_quantiles(np.sort(np.abs(numbers - medians).T), [0.5]) / MEDIAN_ABS_NORMAL
    for j in np.flatnonzero(scales == 0):
        scales[j] = compute_robust_scale(numbers[~np.isnan(numbers[:, j]), j] - medians[j])
    return medians, np.nan_to_num(scales)


def blur_medians(ordered: Array) -> Array:
    """Return the median of each sorted row, moved a little unless three values or more share it.

    A saved model then holds no single row's value.
    """
    (medians,), rows = compute_quantiles(ordered, [0.5]), np.arange(len(ordered))
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    low, high = (ordered[rows, (counts // 2 + k).clip(0, (counts - 1).clip(0))] for k in (-2, 2))
    nearer = np.where(medians / 2 - low / 2 < 0.999 * (high / 2 - medians / 2), low, high)
    rare = np.isin(np.count_nonzero(ordered == medians[:, None], axis=1), (1, 2))
    return np.where(rare, medians + (nearer / 2 - medians / 2) / np.pi, medians)


def compute_quantiles(ordered: Array, levels: list[float]) -> Array:
    """Return a row for each level, of sorted rows that end in NaN. It is NaN for an empty row."""
    indices = np.outer(levels, np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0))
    rows = np.arange(len(ordered))
    low, high = (ordered[rows, f(indices).astype(int)] for f in (np.floor, np.ceil))
    return low + (indices % 1) * (high - low)


def compute_moments(terms: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, apart from its missing values."""
    return _accumulate_moments(require_floats(terms))


@kernel
def _accumulate_moments(terms: Array) -> tuple[Array, Array]:
    width = terms.shape[1]
    counts, means, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    for i in range(len(terms)):
        for j in range(width):
            seen = not np.isnan(terms[i, j])
            counts[j], means[j] = counts[j] + seen, means[j] + (terms[i, j] if seen else 0.0)
    counts = np.maximum(counts, 1)
    means = means / counts
    for i in range(len(terms)):
        for j in range(width):
            squares[j] += 0.0 if np.isnan(terms[i, j]) else (terms[i, j] - means[j]) ** 2
    return means, np.sqrt(squares / counts)


def compute_extremes(numbers: Array) -> Array:
    """Return each column's least and largest value, as two rows. An empty column has NaN."""
    count, width = numbers.shape
    # NumPy is slow to reduce short rows, so they are laid side by side first.
    side = max(min(count, 2048 // max(width, 1)), 1) if numbers.flags.c_contiguous else 1
    whole = count - count % side
    wide = numbers[:whole].reshape(whole // side, side * width)
    parts = (
        (f, np.vstack([f.reduce(wide).reshape(side, width), numbers[whole:]]))
        for f in (np.fmin, np.fmax)
    )
    return np.array([f.reduce(part) for f, part in parts])
