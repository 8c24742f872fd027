"""`NoiseModel.compute_weights` for use inside kernels: in single precision, and without a search
or a log.
"""

from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.jit import inner
from steadyrank.core.noise.model import NoiseModel
from steadyrank.core.noise.tails import look_up
from steadyrank.core.types import Array

# Inside a kernel, a plain constant would turn a whole loop into double precision.
single: Any = np.float32
# The tails are sampled at so many even steps of z / (`_KNEE` + |z|) on each side.
_STEPS, _KNEE = 512, 8.0
_TABLE_SIZE = np.clip(np.arange(-_STEPS, _STEPS + 2) / _STEPS, 1e-9 - 1, 1 - 1e-9)
SAMPLED = _KNEE * _TABLE_SIZE / (1 - np.abs(_TABLE_SIZE))


class Lookup(NamedTuple):
    """`centre` and `scale` are the trend at 0, and each of the `segments` adds a ramp to both.

    A segment is its two ends, the point of it that is nearest to 0, and the two slopes. `tails` has
    the inlier probability and the weight at each step.
    """

    centre: float
    scale: float
    atoms: tuple[float, float]
    segments: Array
    tails: Array


def tabulate_noise(noise: NoiseModel) -> Lookup:
    """Tabulate for values and fitted values near 0, as standardised ones do."""
    trend = noise.trend
    centre, scale = trend.evaluate_trend(np.zeros(()))
    low, high = trend.knots[:-1], trend.knots[1:]
    slopes = np.diff([trend.centres, trend.scales]) / np.where(high > low, high - low, np.inf)
    segments = np.column_stack([low, high, np.clip(0, low, high), *slopes])[slopes.any(axis=0)]
    return Lookup(
        single(centre),
        single(scale),
        (single(noise.ties.atoms[0]), single(noise.ties.atoms[1])),
        np.ascontiguousarray(segments, single),
        np.column_stack(look_up(noise.tails, SAMPLED)).astype(single),
    )


@inner
def locate_step(z: float) -> float:
    """Return the fractional index of z in `SAMPLED`."""
    return (z / (single(_KNEE) + abs(z)) + single(1)) * single(_STEPS)


@inner
def weight_run(
    lookup: Lookup, count: int, y: Array, residuals: Array, spread: Array, out: Array
) -> None:
    """Set the three rows of `out` to z, the inlier probability and the weight of `count` values."""
    for e in range(count):
        out[0, e], out[1, e] = residuals[e] - lookup.centre, lookup.scale
    segments, tails = lookup.segments, lookup.tails
    for k in range(len(segments)):
        low, high, anchor = segments[k, 0], segments[k, 1], segments[k, 2]
        centre_slope, scale_slope = segments[k, 3], segments[k, 4]
        for e in range(count):
            ramp = min(max(y[e] - residuals[e], low), high) - anchor
            out[0, e] -= centre_slope * ramp
            out[1, e] += scale_slope * ramp
    for e in range(count):
        z = out[0, e] / max(out[1, e] * spread[e], single(1e-20))
        out[0, e], out[1, e] = z, locate_step(z)
    for e in range(count):
        step = min(np.uint32(out[1, e]), np.uint32(2 * _STEPS))
        share, after = out[1, e] - single(step), step + np.uint32(1)
        inlier = tails[step, 0] + share * (tails[after, 0] - tails[step, 0])
        weight = tails[step, 1] + share * (tails[after, 1] - tails[step, 1])
        tied = (y[e] == lookup.atoms[0]) | (y[e] == lookup.atoms[1])
        out[1, e], out[2, e] = single(1) if tied else inlier, single(1) if tied else weight
