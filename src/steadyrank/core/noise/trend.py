"""The centre and the scale of the residuals, as functions of the fitted value.

Both are medians in groups of similar fitted values, joined by straight lines. They are shrunk to a
constant by James and Stein's rule, so noise that is the same everywhere costs nothing.

Outliers can be the majority in a group, as when the largest responses were flipped in sign.
Two facts about inlier data keep them from setting its trend: the response rises steadily with the
fit, and its noise grows only as it does.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.jit import formula, kernel, require_floats
from steadyrank.core.scale import MEDIAN_ABS_NORMAL, compute_run_medians
from steadyrank.core.types import Array

# Groups are narrower towards the ends, where a straight line and a constant scale fail first.
_CUTS = (1 + np.tanh(np.linspace(-2.7, 2.7, 19))) / 2
_MIN_ROWS = 15
# A group spans at least this share of the noise. Finer differences between left-out fits mostly
# reveal which value was left out.
_MIN_WIDTH = 0.02
# n times the variance of a normal sample's median, and of the log of its median deviation.
_MEDIAN_VARIANCE, _LOG_SCALE_VARIANCE = np.pi / 2, 1.36
# The response rises at most this many times as fast as the fit, and the scale as the response.
_STEEPEST_RESPONSE, _STEEPEST_SCALE = 4.0, 1.5
# The last knots stand this many times further out than the others, to carry the scale's growth.
_FAR = 1e6


class Trend(NamedTuple):
    """The residuals' `centres` and `scales` at the ascending fitted values `knots`."""

    knots: Array
    centres: Array
    scales: Array

    def evaluate_trend(self, fitted: Array) -> tuple[Array, Array]:
        """Return the centre and the scale at each fitted value."""
        found = _interpolate_knots(*self, require_floats(fitted).ravel())
        return found[0].reshape(fitted.shape), found[1].reshape(fitted.shape)

    def standardize_values(self, y: Array, fitted: Array, spread: Array | float) -> Array:
        """z for each value."""
        centre, scale = self.evaluate_trend(fitted)
        with np.errstate(over="ignore"):  # a response near the largest float is simply far off
            return (y - fitted - centre) / (scale * spread)


def fit_trend(
    y: Array, fitted: Array, spread: Array, weights: Array, floor: float, quietest: float
) -> Trend:
    """The scale is that of (y − fitted − centre) / `spread`. Each value counts as `weights` rows.

    It is at least `floor`, and at least the share `quietest` of the scale of all rows.
    """
    order = np.argsort(fitted)
    y, fitted, spread, weights = (require_floats(x[order]) for x in (y, fitted, spread, weights))
    return Trend(*_fit_sorted(y - fitted, fitted, spread, weights, float(floor), quietest))


@kernel
def _fit_sorted(
    residuals: Array, fitted: Array, spread: Array, weights: Array, floor: float, quietest: float
) -> tuple[Array, Array, Array]:
    """Fit the trend to rows that are sorted by `fitted`."""
    whole = np.array([0, len(fitted)])
    level = compute_run_medians(residuals, weights, whole)[0]
    slack = compute_run_medians(np.abs(residuals - level), weights, whole)[0] / MEDIAN_ABS_NORMAL
    slack = max(slack, floor)
    starts, rows, middle = _split_groups(fitted, weights, _MIN_WIDTH * slack)
    knots, centres = (
        compute_run_medians(fitted, weights, starts),
        compute_run_medians(residuals, weights, starts),
    )
    count = len(knots)
    centres[middle] = min(max(centres[middle], level - slack), level + slack)
    responses = knots + centres
    for step in range(1, count):
        inner, outer = _list_neighbor_pairs(step, middle, count)
        radius = _STEEPEST_RESPONSE * (knots[outer] - knots[inner]) + (outer - inner) * slack
        low, high = responses[inner] + min(radius, 0), responses[inner] + max(radius, 0)
        responses[outer] = min(max(responses[outer], low), high)
    centres = responses - knots
    sizes = np.abs(residuals - _interpolate_knots(knots, centres, centres, fitted)[0])
    sizes = sizes / (MEDIAN_ABS_NORMAL * spread)
    usual = max(compute_run_medians(sizes, weights, whole)[0], floor)
    scales = np.maximum(compute_run_medians(sizes, weights, starts), floor)

    kept = _compute_kept_share((centres - level) / (scales * np.sqrt(_MEDIAN_VARIANCE / rows)))
    centres = level + kept * (centres - level)
    logs, errors = np.log(scales / usual), np.sqrt(_LOG_SCALE_VARIANCE / rows)
    # A scale that few rows attest errs on the wide side.
    scales = usual * np.exp(_compute_kept_share(logs / errors) * (logs + errors))
    scales = np.maximum(scales, max(floor, quietest * usual))
    for step in range(1, count):
        inner, outer = _list_neighbor_pairs(step, middle, count)
        rise = _STEEPEST_SCALE * abs(responses[outer] - responses[inner])
        scales[outer] = min(scales[outer], scales[inner] * np.exp(errors[outer]) + rise)

    result = np.empty((3, count + 2))
    for k in range(count + 2):
        own = min(max(k - 1, 0), count - 1)
        far, distance = _FAR * (own != k - 1), knots[own] - knots[middle]
        steepest = _STEEPEST_SCALE * _STEEPEST_RESPONSE * abs(distance)
        result[0, k], result[1, k] = knots[own] + far * distance, centres[own]
        result[2, k] = scales[own] + far * min(max(scales[own] - scales[middle], 0), steepest)
    return result[0], result[1], result[2]


@formula
def _list_neighbor_pairs(step: int, middle: int, count: int) -> tuple[int, int]:
    """A group's inner neighbour and the group, from the middle up and then from the middle down."""
    if middle + step < count:
        return middle + step - 1, middle + step
    return count - step, count - step - 1


@formula
def _split_groups(fitted: Array, weights: Array, narrowest: float) -> tuple[Array, Array, int]:
    """Return each group's first row and weight, and the group of the middle row.

    Equal fitted values stay together.
    """
    before, cuts = np.zeros(len(fitted) + 1), np.empty(len(_CUTS))
    for i in range(len(fitted)):
        before[i + 1] = before[i] + weights[i]
    total, row = before[-1], 0
    for k in range(len(cuts)):
        while before[row + 1] < _CUTS[k] * total * (1 - 1e-9):
            row += 1
        cuts[k] = fitted[row]
    starts, count, row = np.zeros(len(cuts) + 2, np.int64), 0, 0
    for cut in cuts:
        while row < len(fitted) and fitted[row] <= cut + 1e-9 * (abs(cuts[0]) + abs(cuts[-1])):
            row += 1
        last = starts[count]
        if (
            min(before[row] - before[last], total - before[row]) >= _MIN_ROWS * (1 - 1e-9)
            and min(fitted[row] - fitted[last], fitted[-1] - fitted[row - 1]) >= narrowest
        ):
            count += 1
            starts[count] = row
    starts[count + 1], rows, middle = len(fitted), np.empty(count + 1), 0
    for k in range(count + 1):
        rows[k] = before[starts[k + 1]] - before[starts[k]]
        middle += before[starts[k + 1]] < total * (0.5 - 1e-9)
    return starts[: count + 2], rows, middle


@formula
def _compute_kept_share(scores: Array) -> float:
    """Return the share of the groups' differences that is not sampling noise, taken cautiously."""
    if len(scores) == 1:
        return 0.0
    return max(1 - 2 * (len(scores) - 1) / ((scores * scores).sum() + 1e-300), 0.0)


@kernel
def _interpolate_knots(knots: Array, centres: Array, scales: Array, fitted: Array) -> Array:
    """`np.interp` of both, with one search and no branch."""
    result, indices = np.empty((2, len(fitted))), np.zeros(len(fitted), np.uint32)
    slopes = np.zeros((2, len(knots)))
    for k in range(len(knots) - 1):
        width = knots[k + 1] - knots[k]
        if width > 0:
            slopes[0, k] = (centres[k + 1] - centres[k]) / width
            slopes[1, k] = (scales[k + 1] - scales[k]) / width
        edge = knots[k + 1]
        for i in range(len(fitted)):
            indices[i] += np.uint32(fitted[i] >= edge)
    for i in range(len(fitted)):
        at = indices[i]
        past = min(max(fitted[i], knots[0]), knots[-1]) - knots[at]
        result[0, i] = centres[at] + slopes[0, at] * past
        result[1, i] = scales[at] + slopes[1, at] * past
    return result
