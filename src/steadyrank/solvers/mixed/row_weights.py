"""Each row's weight: its noise variance, and the probability that it is an inlier.

    var(y) = φ · v(mean) · (s(mean) · s_t)²

v is the family's variance. s is the trend of the noise model, and s_t the task's noise level, whose
logarithm is a random effect. A row is classified by its residual from the fit without it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import BINOMIAL, QUASI_POISSON
from steadyrank.core.noise.flips import compute_label_inliers, estimate_flip_rate
from steadyrank.core.noise.groups import estimate_level_variance, shrink_level
from steadyrank.core.noise.model import NoiseModel, fit_noise
from steadyrank.core.noise.ties import Ties
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.level_noise import Levels, LevelScales, fit_level_scales
from steadyrank.solvers.mixed.sampling import RowSample, gather_columns
from steadyrank.solvers.multitask.data import TaskBlock

# Normal noise seldom passes this many standard deviations, so a clean fit barely feels the warm-up.
_DISCOUNT_THRESHOLD = 2.5
# The influence of an inlier is bounded at this many standard deviations, under the identity and the
# log link. One large response would otherwise pass for variance between the tasks, and set its
# task's slopes. The bound moves only the level, which `fit_model` sets from the totals.
_HUBER_THRESHOLD, _LOG_HUBER_THRESHOLD = 4.0, 3.0
# A left-out proportion is a linear extrapolation, so it is kept this far from 0 and 1.
_MIN_PROPORTION = 0.02
# An outlier harms the fit at least this many times as much as an inlier helps it.
_CAUTION = 5.0
# For a normal z, z²/(1 + z²) has this derivative in log scale, and this variance.
_SCORE_SLOPE, _SCORE_VARIANCE = 0.31, 0.08


class RowWeights(NamedTuple):
    """For each row: its `inlier` probability, its `robust` weight, and its `noise` variance over a
    typical row's. `last_move` is the last change of log `robust`, and `damping` the share of the
    next that is taken. `plausible` is its inlier probability among all responses.

    For each task: `log_noise`, which is log s_t, and `free_levels`, whether it
    has rows enough to attest a level far from the other tasks'.
    """

    inlier: Array
    robust: Array
    noise: Array
    last_move: Array
    damping: Array
    plausible: Array
    log_noise: Array
    free_levels: Array

    @classmethod
    def create(cls, robust: Array, plausible: Array, free_levels: Array) -> RowWeights:
        ones = np.ones(len(robust))
        return cls(
            ones,
            robust,
            ones,
            np.zeros(len(robust)),
            ones,
            plausible,
            np.zeros(len(free_levels)),
            free_levels,
        )


class LeftOut(NamedTuple):
    """Each row's prediction from the other rows: its `mean` response, or for a label the log-odds
    of its own class, and the `variance` of η.

    `spread` is the residual's standard deviation over that of a typical row's noise, and `size` is
    the residual in standard deviations of the noise. `leverage` is the row's influence on its own
    fit. With time, a row is `expected` if it lies within the standard deviation of its prediction.
    """

    mean: Array
    variance: Array
    spread: Array
    size: Array
    leverage: Array
    expected: Array | None = None


@dataclass(frozen=True)
class Noise:
    """Either a `model` of the residuals, or for labels their `flip_rate`.

    log s_t has the variance `task_variance`, and rows have the mean scale score `score_mean`.
    `level_scales` widen the scale at which some rows are classified.
    """

    model: NoiseModel | None = None
    flip_rate: float = 0.0
    score_mean: float = 0.0
    task_variance: float = 0.0
    power: float = 0.0
    factor: float = 1.0
    level_scales: LevelScales | None = None

    def compute_variances(self, mean: Array, log_noise: Array | float) -> Array:
        """Return each row's variance over its family's.

        No row gains weight from a small variance: under skewed noise, that often just reflects a
        low mean.
        """
        assert self.model is not None
        trend = self.model.trend
        ratios = np.maximum(
            trend.evaluate_trend(mean)[1] / trend.scales.min() * np.exp(log_noise), 1
        )
        return self.factor * ratios ** (2 * self.power)


def discount_residuals(z: Array) -> Array:
    """Return weights under which no residual counts for more than one of `_DISCOUNT_THRESHOLD`."""
    return (_DISCOUNT_THRESHOLD / np.abs(z).clip(_DISCOUNT_THRESHOLD, 1e60)) ** 2


def compute_inlier_weights(weights: RowWeights) -> Array:
    """Return the robust weights without the discounts for inlier tails."""
    inlier = weights.inlier
    return np.maximum(inlier / (inlier + _CAUTION * (1 - inlier)), np.minimum(weights.robust, 1))


def learn_noise(
    data: Blocks[TaskBlock],
    samples: Blocks[RowSample],
    weights: Blocks[RowWeights],
    left_out: Blocks[LeftOut],
    previous: Noise,
    ties: Ties | None,
    levels: tuple[Levels, Array],
    warming_up: bool,
) -> Noise:
    """Without `ties`, the responses are labels. `levels` are those of `find_levels`."""
    y, mean, spread = gather_columns(data.map(_sample_residuals, samples, weights, left_out, ties))
    if ties is None:
        return Noise(flip_rate=estimate_flip_rate(y, mean))
    scales = None
    if previous.model is not None:
        scales = fit_level_scales(
            *levels, previous.model.standardize_values(y, mean, spread), ~ties.mark_tied(y)
        )
    if scales is not None:
        (factors,) = gather_columns(data.map(_sample_factors, samples, scales))
        spread = spread * factors
    model = fit_noise(y, mean, ties, spread=spread)
    if warming_up:
        return Noise(model, level_scales=scales)
    previous = replace(previous, model=model, level_scales=scales)
    totals, counts, logs = gather_columns(data.map(_list_scale_scores, weights, left_out, previous))
    score_mean = totals.sum() / max(counts.sum(), 1e-300)
    information = counts * _SCORE_SLOPE**2 / _SCORE_VARIANCE
    scores = information * logs + (totals - counts * score_mean) * _SCORE_SLOPE / _SCORE_VARIANCE
    variance = estimate_level_variance(scores, information)
    return replace(previous, score_mean=score_mean, task_variance=variance)


def update_weights(
    block: TaskBlock,
    weights: RowWeights,
    left_out: LeftOut,
    noise: Noise,
    robust: bool,
    warming_up: bool,
    with_variances: bool,
    earlier: tuple[Array, Array] | tuple[float, float] = (0.0, 0.0),
) -> RowWeights:
    """While `warming_up`, every large residual loses weight. The noise variances follow the fit
    only `with_variances`: the two could otherwise chase each other. `earlier` has each task's
    number of earlier rows, and the log s_t that they gave.
    """
    inlier = target = np.ones(len(block.y))
    log_noise, variances = weights.log_noise, weights.noise
    if (model := noise.model) is not None:
        if not warming_up:
            totals, counts, _ = _list_scale_scores(block, weights, left_out, noise)
            gain = noise.task_variance * _SCORE_SLOPE / _SCORE_VARIANCE
            kept, before = gain * _SCORE_SLOPE * counts, 1 + gain * _SCORE_SLOPE * earlier[0]
            pull = kept * log_noise + gain * (totals - counts * noise.score_mean)
            log_noise = shrink_level(pull, kept, earlier[1], before)
        if noise.power and with_variances:
            variances = compute_noise_variances(block, log_noise, left_out, noise)
        if robust:
            spread = _compute_spread(block, log_noise, left_out, model.ties)
            spread *= _compute_level_factors(block, noise)
            inlier, target = model.compute_weights(block.y, left_out.mean, spread)
            if left_out.expected is not None:
                # A smooth series is interpolated far better than its process can tell, and a scale
                # from that would flag its ends.
                inlier, target = (np.maximum(x, left_out.expected) for x in (inlier, target))
            if block.log_link:
                # Skewed noise has no symmetric tail to discount, and the further a doubtful count
                # is from its mean, the more harm it does.
                target = inlier / (inlier + (1 - inlier) * np.maximum(left_out.size, _CAUTION))
            if block.families == (QUASI_POISSON,):
                target *= _LOG_HUBER_THRESHOLD / np.maximum(left_out.size, _LOG_HUBER_THRESHOLD)
            elif block.quadratic:
                # A row must lie in the tail of its own scale too, or noisy rows would lose weight.
                z = np.abs(model.standardize_values(block.y, left_out.mean, spread))
                size = np.minimum(z, left_out.size / left_out.spread)
                target *= _HUBER_THRESHOLD / np.maximum(size, _HUBER_THRESHOLD)
            if warming_up:
                target *= discount_residuals(
                    model.standardize_values(block.y, left_out.mean, spread)
                )
            # An outlier counts as noise of its own size. That keeps the rows in order of merit
            # where all of a task's look like outliers.
            target = np.maximum(target, 1 / (1 + left_out.size**2))
    elif robust and noise.flip_rate:
        inlier = compute_label_inliers(left_out.mean, noise.flip_rate, block.classes)
        target = np.maximum(inlier, 1e-9)
    # Two rows of a short task can each look like outliers while the other is an inlier. So a weight
    # that turns back takes shorter steps, as in bisection.
    move = np.log(target / weights.robust)
    turned = move * weights.last_move < -1e-4
    damping = np.where(turned, weights.damping / 2, np.minimum(1.3 * weights.damping, 1))
    target = weights.robust * np.exp(damping * move)
    return RowWeights(
        inlier,
        target,
        variances,
        move * (not warming_up),
        damping,
        weights.plausible,
        log_noise,
        weights.free_levels,
    )


def predict_movements(left_out: LeftOut, before: RowWeights, after: RowWeights) -> Array:
    """Return the squared movement of the fit, in noise variances, from each row's new weight."""
    ratios = after.robust / before.robust * before.noise / after.noise
    leverage = left_out.leverage
    moved = ratios * leverage / (1 + (ratios - 1) * leverage)
    steps = (moved - leverage) * left_out.size.clip(0, 1e60)
    return (
        np.maximum(before.robust, after.robust) * steps**2 / (np.maximum(leverage, moved) + 1e-300)
    )


def compute_noise_variances(
    block: TaskBlock, log_noise: Array, left_out: LeftOut, noise: Noise
) -> Array:
    return noise.compute_variances(left_out.mean, block.repeat_by_row(log_noise))


def _compute_spread(block: TaskBlock, log_noise: Array, left_out: LeftOut, ties: Ties) -> Array:
    """Return the standard deviation of each residual, over the noise model's scale."""
    spread = left_out.spread * block.repeat_by_row(np.exp(np.maximum(log_noise, 0)))
    if block.log_link:
        # A count cannot fall far below its mean, so that side is measured by their ratio.
        offset = ties.resolution + left_out.mean / 100
        if block.families == (QUASI_POISSON,):  # additive noise may take such a response to 0
            offset += np.abs(left_out.mean - block.y.clip(-1e60, 1e60)) / (left_out.size + 1e-100)
        shortfall = ((left_out.mean - block.y) / (left_out.mean + offset)).clip(1e-6, 0.99)
        spread *= -shortfall / np.log1p(-shortfall)
    elif block.families == (BINOMIAL,):
        # A proportion is measured by its deviance, which is near normal also at either end.
        y, mean = block.y, left_out.mean.clip(_MIN_PROPORTION, 1 - _MIN_PROPORTION)
        deviance = 2 * (rel_entr(y, mean) + rel_entr(1 - y, 1 - mean))
        spread *= 2 * np.sqrt(((y - mean) ** 2 + 1e-12 * mean * (1 - mean)) / (deviance + 1e-12))
    return spread / np.sqrt(block.weights)


def _sample_residuals(
    block: TaskBlock, sample: RowSample, weights: RowWeights, left_out: LeftOut, ties: Ties | None
) -> tuple[Array, ...]:
    spread = _compute_spread(block, weights.log_noise, left_out, ties) if ties else left_out.spread
    return block.y[sample], left_out.mean[sample], spread[sample]


def _sample_factors(block: TaskBlock, sample: RowSample, scales: LevelScales) -> tuple[Array]:
    return (scales.compute_factors(block)[sample],)


def _compute_level_factors(block: TaskBlock, noise: Noise) -> Array | float:
    return 1.0 if noise.level_scales is None else noise.level_scales.compute_factors(block)


def _list_scale_scores(
    block: TaskBlock, weights: RowWeights, left_out: LeftOut, noise: Noise
) -> tuple[Array, Array, Array]:
    """Return each task's sum of bounded scores of log s_t, its degrees of freedom, and log s_t."""
    spread = (
        left_out.spread * block.repeat_by_row(np.exp(weights.log_noise)) / np.sqrt(block.weights)
    )
    model, spread = noise.model, spread * _compute_level_factors(block, noise)
    assert model is not None
    z = model.standardize_values(block.y, left_out.mean, spread).clip(-1e9, 1e9)
    counts = weights.inlier * (1 - left_out.leverage) * ~model.ties.mark_tied(block.y)
    return (
        block.sum_by_task(counts * z**2 / (1 + z**2)),
        block.sum_by_task(counts),
        weights.log_noise,
    )
