"""The choice between the identity link and the log link, for a Gaussian family.

Under the log link the mean is exp(η), and the noise variance starts in proportion to it. That keeps
means and totals, and allows zeros. Both fits take their first iterations, and the one with the
smaller left-out error goes on.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import QUASI_POISSON
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.irls import State, run_irls
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.row_weights import LeftOut, RowWeights
from steadyrank.solvers.mixed.sampling import RowSample, gather_columns
from steadyrank.solvers.mixed.time.terms import Timeline
from steadyrank.solvers.multitask.data import TaskBlock

# By then each fit has its curves, and has classified the rows against them.
_TRIAL_ITERATIONS = 4
# The log link is tried if the responses' upper tail is this many times as long as the lower.
_MIN_SKEW = 1.2
_MIN_NOISE_GROWTH = 1.5


def convert_to_log_link(block: TaskBlock, zero: float) -> TaskBlock:
    return replace(block, y=block.y - zero, families=(QUASI_POISSON,))


def run_best_link(
    data: Blocks[TaskBlock], samples: Blocks[RowSample], options: Options, timeline: Timeline | None
) -> Iterator[tuple[State, float]]:
    """Yield the steps of `run_irls` under the link that `options` gives, or under the better."""
    links = _list_links(data, samples, options)
    views = [data.apply(convert_to_log_link, options.zero) if x == "log" else data for x in links]
    runs = [run_irls(x, samples, options, timeline) for x in views]
    if len(runs) > 1:
        for steps in islice(zip(*runs, strict=True), _TRIAL_ITERATIONS):
            yield steps[0]
        (identity, _), (log, _) = steps
        parts = identity.left_out, identity.weights, log.left_out, log.weights
        gain, variance = data.sum(_compare_errors, options.zero, *parts)
        # Where the noise grows with the fit, the log link is its better model and extrapolates more
        # tamely, so it needs only not to lose clearly.
        assert identity.noise.model is not None
        scales = identity.noise.model.trend.scales
        margin = -2 if scales[-2] > _MIN_NOISE_GROWTH * scales[1] else 1
        runs = [runs[int(gain > margin * np.sqrt(variance))]]
    yield from runs[0]


def _list_links(data: Blocks[TaskBlock], samples: Blocks[RowSample], options: Options) -> list[str]:
    if options.link == "identity":
        return ["identity"]
    y, has_offset = gather_columns(data.map(_sample_responses, samples))
    lower, middle, upper = np.quantile(y - options.zero, [0.05, 0.5, 0.95])
    if options.link == "log":
        if not (mean := np.mean((y - options.zero).clip(lower, max(upper, 1e-300)))) > 0:
            raise ValueError(
                f'link="log" needs a response with a positive mean, but y has {mean:g}.'
            )
        return ["log"]
    skewed = lower >= 0 and upper - middle > _MIN_SKEW * (1 + 1e-9) * (middle - lower)
    return ["identity", "log"] if skewed and not has_offset.any() else ["identity"]


def _sample_responses(block: TaskBlock, sample: RowSample) -> tuple[Array, Array]:
    return block.y[sample], np.array([block.offset is not None])


def _compare_errors(
    block: TaskBlock,
    zero: float,
    identity: LeftOut,
    identity_weights: RowWeights,
    log: LeftOut,
    log_weights: RowWeights,
) -> Array:
    """Return the log link's gain in absolute error and its variance, over the inliers of both.

    One extreme row would decide the squared error, and hold its test statistic near ±1.
    """
    weights = block.weights * np.minimum(identity_weights.inlier, log_weights.inlier)
    errors = [np.abs(block.y - x).clip(0, 1e60) for x in (identity.mean, log.mean + zero)]
    gains = weights * (errors[0] - errors[1])
    return np.array([gains.sum(), gains @ gains])
