"""A summary of each numeric column in training, and the tests of a later batch against it.

A fault must be both significant and large enough to matter, since any big batch differs a little.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from steadyrank.core.sampling import sample_indices
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.marginals import compute_extremes, compute_quantiles
from steadyrank.solvers.imputation.rules import round_outwards

# The distribution is kept at this many knots, each the mean of a slice of a sample of these cells.
_KNOTS, _SAMPLE_CELLS, _MIN_ROWS, _MAX_ROWS = 19, 400_000, 100, 4000
# The probability that a clean batch fails, which is divided among its tests.
SIGNIFICANCE = 0.02
# A distribution has changed if some share of its values has moved by this much. A rate has risen if
# it has done so by this much.
MIN_DISTANCE, _MIN_RISE = 0.08, 0.02


class Profile(NamedTuple):
    """For each column: its `counts` of values, its `knots`, the `shares` of the values below each
    knot and up to it, the share of its commonest value in `modes`, and a `range` that holds all.
    """

    counts: Array
    knots: Array
    shares: Array
    modes: Array
    range: Array

    def take_columns(self, columns: Array) -> Profile:
        return Profile(*(x[columns] for x in self))

    def mark_far_cells(self, numbers: Array, margin: float = 1.0) -> Array:
        """Return which cells lie outside the range by over `margin` times its width."""
        low, high = self.range.T / 2
        return np.abs(numbers / 2 - (low + high) / 2) > (0.5 + margin) * (high - low)


class Fault(NamedTuple):
    kind: str
    reason: str


def build_profile(numbers: Array) -> Profile:
    """Summarise columns in which NaN is a missing value or an outlier."""
    size = int(np.clip(_SAMPLE_CELLS // max(numbers.shape[1], 1), _MIN_ROWS, _MAX_ROWS))
    ordered = np.sort(numbers[sample_indices(len(numbers), size)].T.astype(float))
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    levels = (np.arange(_KNOTS) + 1) / (_KNOTS + 1)
    # The mean of three quantiles is a value that many rows share, or none that any has.
    low, middle, high = (
        compute_quantiles(ordered, list(levels + x / (_KNOTS + 1))).T for x in (-0.3, 0, 0.3)
    )
    knots = middle + (low - middle) / 3 + (high - middle) / 3
    shares = np.zeros((len(ordered), 2, _KNOTS), np.float16)
    for j, count in enumerate(counts):
        shares[j] = _compute_shares(ordered[j, :count], knots[j])
    centres, spreads = knots[:, _KNOTS // 2], knots[:, -1] / 2 - knots[:, 0] / 2
    ends = (bounds := compute_extremes(numbers).astype(float)) / 2 - centres / 2
    spreads = np.where(spreads > 0, spreads, np.maximum(ends[1] - ends[0], 1e-300))
    with np.errstate(over="ignore"):
        radius = centres + 2 * spreads * round_outwards(ends / spreads) * (ends != 0)
    # A column keeps its sign.
    radius = np.where(
        [(bounds[0] >= 0) & (radius[0] < 0), (bounds[1] <= 0) & (radius[1] > 0)], 0, radius
    )
    modes = [
        _find_mode(x[:count])[1] / max(count, 1) for x, count in zip(ordered, counts, strict=True)
    ]
    return Profile(counts, knots, shares, np.array(modes, float), radius.T.copy())


def find_distribution_fault(
    profile: Profile, column: int, values: Array, level: float
) -> Fault | None:
    """Return what has happened to the `values` of a column, by tests at this `level`."""
    count, knots, shares, mode_share = (x[column] for x in profile[:4])
    values = np.sort(values[~np.isnan(values)])
    if not count or not len(values):
        return None
    mode, repeats = _find_mode(values)
    if repeats > 2 and has_risen(
        repeats, len(values), mode_share * count, count, level, MIN_DISTANCE
    ):
        words = f"{repeats / len(values):.0%} of the values are {mode:g}"
        return Fault(
            "stuck value", f"{words}. In training, no value had more than {mode_share:.0%}."
        )

    def measure_distance(changed: Array) -> float:
        return float(np.abs(_compute_shares(changed, knots) - shares).max())

    # Kolmogorov and Smirnov's limit.
    limit = max(np.sqrt(np.log(2 / level) / 2 * (1 / count + 1 / len(values))), MIN_DISTANCE)
    low, high = profile.range[column]
    outside = int(np.sum((values < low) | (values > high)))
    escaped = has_risen(outside, len(values), 1, count, level)
    if (distance := measure_distance(values)) <= limit and not escaped:
        return None
    batch, spread = (
        np.quantile(values, (np.arange(_KNOTS) + 1) / (_KNOTS + 1)),
        knots[-1] - knots[0],
    )
    shift, factor = float(np.mean(batch - knots)), float(batch @ knots / (knots @ knots + 1e-300))
    misfits = [
        np.abs(batch - knots - shift).mean(),
        np.abs(batch - factor * knots).mean() / max(factor, 1e-9) ** 0.5,
    ]
    if distance > limit and min(misfits) < 0.3 * np.abs(batch - knots).mean() and spread > 0:
        if misfits[1] < misfits[0]:
            return Fault(
                "changed unit", f"The values are about {factor:.3g} times those in training."
            )
        side = "above" if shift > 0 else "below"
        return Fault("shift", f"The values lie about {abs(shift):.3g} {side} those in training.")
    if escaped:
        words = f"{outside:,} of {len(values):,} values lie outside {low:.4g} to {high:.4g}"
        return Fault("out of range", f"{words}, which held all in training.")
    return Fault(
        "changed distribution",
        f"The median is {np.median(values):.4g}, and was {knots[_KNOTS // 2]:.4g}. At least "
        f"{distance:.0%} of the values have moved.",
    )


def has_risen(
    events: float,
    count: int,
    old_events: float,
    old_count: float,
    level: float,
    least: float = _MIN_RISE,
) -> bool:
    """Return whether a rate has risen by `least`, and significantly by the conditional Poisson
    test, of the events or, where they are the majority, of the others.
    """
    if not count or events / count - old_events / max(old_count, 1) < least:
        return False
    share = count / (count + old_count + 1e-9)
    more = betainc(events, old_events + 1, share)
    fewer = betainc(max(old_count - old_events, 1e-9), count - events + 1, 1 - share)
    return bool(min(more, fewer) < level / 2)


def _compute_shares(ordered: Array, knots: Array) -> Array:
    """A value that differs from a knot by rounding in a file counts as equal to it."""
    slack = 1e-6 * np.abs(knots / 2 - knots[len(knots) // 2] / 2) + 2e-7 * np.abs(knots)
    below, through = (
        np.searchsorted(ordered, knots - slack),
        np.searchsorted(ordered, knots + slack, "right"),
    )
    return np.array([below, through]) / max(len(ordered), 1)


def _find_mode(ordered: Array) -> tuple[float, int]:
    if not len(ordered):
        return np.nan, 0
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    longest = np.diff(starts).argmax()
    return float(ordered[starts[longest]]), int(starts[longest + 1] - starts[longest])
