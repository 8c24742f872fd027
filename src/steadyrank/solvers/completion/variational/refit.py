"""The debiased fit: variational Bayes on the factors, with each entry weighted as an inlier."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.noise.model import fit_noise
from steadyrank.core.noise.ties import drop_grid_modes, find_ties
from steadyrank.core.sampling import SAMPLE_SIZE
from steadyrank.core.simd import SIMD_WIDTH, pad_count
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import HELD_OUT, Entries
from steadyrank.solvers.completion.factors import (
    BIASES,
    Pair,
    balance_factors,
    create_zero_factors,
    multiply_table,
    pack_columns,
    stack_tables,
)
from steadyrank.solvers.completion.residuals import compute_mean_change
from steadyrank.solvers.completion.variational.feature_prior import (
    FeaturePrior,
    start_prior,
    update_prior,
)
from steadyrank.solvers.completion.variational.inlier_weights import OutlierDetector, ScoredEntries
from steadyrank.solvers.completion.variational.posterior import SHORT, Plan, Side, solve_lines
from steadyrank.solvers.completion.variational.priors import (
    fit_line_noise,
    fit_trend,
    fit_variances,
)

# Single precision cannot tell a noise level below this share of the values' spread from zero.
MIN_NOISE = 3e-5
# A component is dropped once the data determine less than this share of it in every line.
FADED = 0.02
# Full covariances are kept for a side of short lines if they take no more than this: in all for
# up to a million entries, and otherwise for each entry.
COVARIANCE_BYTES, COVARIANCE_BYTES_PER_ENTRY = 2**26, 6
# Single precision holds the two sides' noise levels up to this ratio.
_MAX_IMBALANCE = 1e16
# In sweeps: how long a fit may fail to slow down, keeps its first priors, and has Cauchy's weights.
MAX_STALLED_SWEEPS, WARM_UP, _CAUCHY_SWEEPS = 6, 4, 3
# Once a fit moves less than this, a new sample would only add noise to the detector.
_MOVING = 4e-3
_FALLING = 0.9
# Lines keep this share of the variance that their features explain, or no entry could move them.
_UNEXPLAINED = 0.01
# Values are coarse if most are tied, or if their step is this share of their spread, as with 0 and
# 1. Their lines need so many entries to show a noise level of their own.
_COARSE, _COARSE_ENTRIES = 0.9, 300
CHANGE = "change per sweep"


class Stop(NamedTuple):
    """The `State.moved` at which a fit is at rest, and the most sweeps in all."""

    tol: float
    sweeps: int


@dataclass(frozen=True)
class State:
    """`values` are the singular values, and `scored` is the sample that fitted the `detector`.

    `moved` is the last sweep's mean squared change of the fitted values, over the noise variance.
    For `warm_up` more sweeps the components keep their priors, so that they find their signal
    before they are classified.
    """

    sides: tuple[Side, Side]
    detector: OutlierDetector
    values: Array
    scored: ScoredEntries | None = None
    moved: float = np.inf
    sweeps: int = 0
    warm_up: int = 0
    priors: tuple[FeaturePrior | None, ...] = (None, None)

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def factors(self) -> Pair:
        return self.sides[0].factors, self.sides[1].factors

    @property
    def scale(self) -> float:
        """The typical standard deviation of the noise."""
        return (
            _compute_typical_noise(self.sides[0].noise)
            * _compute_typical_noise(self.sides[1].noise)
        ) ** 0.5


def build_flat_state(entries: Entries, biases: bool, harmless: float) -> State:
    """The zero matrix, with all the spread as noise. `OutlierDetector` explains `harmless`."""
    sides = []
    for side, counts in enumerate(entries.counts):
        precision = np.full(SIMD_WIDTH, np.inf)
        precision[side] = 2 if biases else np.inf
        factors = create_zero_factors(len(counts), side, biases, np.float32)
        variances = np.zeros_like(factors) + (1 / precision).astype(np.float32)
        noise = np.ones(len(counts), np.float32)
        logs = np.log(np.maximum(counts, 1))
        known = ((logs - logs.mean()) / 2).astype(np.float32)
        sides.append(
            Side(factors, variances, _build_zero_lines(noise), noise, known, np.zeros(2), precision)
        )
    values = entries.sample
    ties = drop_grid_modes(find_ties(values), values)
    ties = ties._replace(resolution=max(ties.resolution, 10 * MIN_NOISE))
    detector = OutlierDetector(fit_noise(values, 0 * values, ties), 1.0, harmless, use_cauchy=True)
    priors = tuple(None if x is None else start_prior(x, SIMD_WIDTH) for x in entries.features)
    return State((sides[0], sides[1]), detector, np.zeros(0), warm_up=1 + WARM_UP, priors=priors)


def extend_state(state: State, new: Pair, variance: float) -> State:
    """`state` with further components, whose factors have this prior variance."""
    size, count = BIASES + state.rank, new[0].shape[1]
    sides = []
    for side, factors in zip(state.sides, new, strict=True):
        table = pack_columns(side.factors[:, :size], factors)
        precision = np.full(table.shape[1], np.inf)
        precision[:size], precision[size : size + count] = side.precision[:size], 1 / variance
        unknown = np.broadcast_to(0 if factors.any() else variance, factors.shape)
        variances = pack_columns(side.variances[:, :size], unknown)
        sides.append(
            side._replace(
                factors=table,
                variances=variances,
                covariances=_build_zero_lines(table),
                precision=precision,
            )
        )
    values = np.append(state.values, np.full(count, np.inf))
    widened = np.eye(state.factors[0].shape[1], pad_count(size + count), dtype=np.float32)
    widened[size:] = 0
    priors = tuple(prior and prior.transform_coordinates(widened) for prior in state.priors)
    return replace(state, sides=(sides[0], sides[1]), values=values, moved=np.inf, priors=priors)


def sweep_until_stable(entries: Entries, state: State, stop: Stop) -> State:
    """Sweep until the fit is at rest and no component is fading, or until it stops slowing down.

    That is enough to compare two fits. `finish_fit` finishes the one that is chosen.
    """

    def run_steps(state: State) -> Iterator[tuple[State, float]]:
        least, stalled = np.inf, 0
        while True:
            before, state = state, run_sweep(entries, state)
            change = state.moved * state.scale**2
            least, stalled = (change, 0) if change < 0.9 * least else (least, stalled + 1)
            fading = np.any(state.values < 0.95 * before.values[: state.rank])
            starting = before.warm_up > 0
            yield state, np.inf if starting or fading else state.moved
            if starting:
                least = np.inf
            elif stalled >= MAX_STALLED_SWEEPS * (1 + fading):
                return

    left = stop.sweeps - state.sweeps
    return (
        run_iterations(run_steps(state), CHANGE, stop.tol, left, "Fitting the factors")[0]
        if left > 0
        else state
    )


def finish_fit(entries: Entries, state: State, stop: Stop) -> tuple[State, Convergence]:
    """Finish a settled fit, and say how it ended.

    An entry whose inlier probability is near a half can go in and out of its line's fit for ever.
    Such a cycle leads nowhere, so the change per sweep is also taken net over several sweeps: a
    steady drift keeps its size in that measure, and a cycle shrinks by the square of their number.
    """

    def run_steps(state: State) -> Iterator[tuple[State, float]]:
        yield state, state.moved
        least, stalled = np.inf, 0
        while (
            stalled < MAX_STALLED_SWEEPS
            and (count := min(MAX_STALLED_SWEEPS, stop.sweeps - state.sweeps)) > 0
        ):
            before = state
            for _ in range(count):
                state = run_sweep(entries, state, learn=False)
            noise = state.sides[0].noise, state.sides[1].noise
            change = min(
                state.moved,
                compute_mean_change(entries, before.factors, state.factors, noise) / count**2,
            )
            progress = change < 0.9 * least or state.rank < before.rank
            least, stalled = (change, 0) if progress else (least, stalled + 1)
            yield state, change

    state, end = run_iterations(
        run_steps(state), CHANGE, stop.tol, stop.sweeps, "Finishing the factors"
    )
    return state, replace(end, iterations=state.sweeps, stalled=state.sweeps < stop.sweeps)


def keep_components(state: State, components: Array) -> State:
    """`state` with only the components for which `components` is true."""
    return _rotate_factors(state, BIASES + np.flatnonzero(components))


def run_sweep(entries: Entries, state: State, *, learn: bool = True) -> State:
    """Update the rows and then the columns, each with its prior and noise levels.

    With `learn`, the side with the shorter lines, whose left-out fits are exact, refits the
    detector.
    """
    learn = learn and (state.moved > _MOVING or state.warm_up > 0)
    # If even the longer lines have single entries, each of those shows in its own left-out fit.
    learn = learn and entries.size >= 2 * min(entries.shape)
    state = replace(state, moved=0.0)
    support, sampled_side = np.ones(state.rank), int(entries.shape[1] > entries.shape[0])
    for side in (0, 1):
        state, determined = _update_side(entries, state, side, side == sampled_side)
        if learn and side == sampled_side and state.scored:
            state = replace(state, detector=state.detector.refit_noise_model(state.scored))
        support *= determined
    # The rows' covariances have served the columns, and the next pass makes them anew.
    rows = state.sides[0]._replace(covariances=_build_zero_lines(state.sides[0].noise))
    state = replace(state, sides=(rows, state.sides[1]), sweeps=state.sweeps + 1)
    if state.warm_up:
        detector = replace(state.detector, use_cauchy=state.sweeps < _CAUCHY_SWEEPS)
        state = replace(state, detector=detector, warm_up=state.warm_up - 1)
    return keep_components(state, support > FADED)


def _update_side(entries: Entries, state: State, side: int, sample: bool) -> tuple[State, Array]:
    """One side's pass, and the largest share of each component that it determined in a line."""
    own, other, size = state.sides[side], state.sides[1 - side], BIASES + state.rank
    long = entries.counts[side] >= SHORT * size
    budget = (
        COVARIANCE_BYTES if entries.size <= 10**6 else COVARIANCE_BYTES_PER_ENTRY * entries.size
    )
    room = own.factors.nbytes * own.factors.shape[1] <= budget
    full = bool(room and state.rank and long.mean() < 0.5)
    stride = sample * -(-entries.size // SAMPLE_SIZE)
    plan = Plan(side, size, entries.hold_out, 1, full, stride)
    features, prior = entries.features[side], state.priors[side]
    if prior is not None:
        own = own._replace(means=features @ prior.coefficients)
    passes = entries.blocks[side].map(solve_lines, own, other, state.detector.rule, plan)
    fields = list(zip(*passes, strict=True))
    factors, variances, covariances, determined = (
        stack_tables(list(parts)) for parts in fields[:4]
    )
    squares, dof = (np.concatenate(parts) for parts in fields[4:6])

    unexplained = factors if prior is None else factors - own.means
    variance = fit_variances(unexplained, determined)
    if state.warm_up > 1:
        variance = np.maximum(variance, 1 / own.precision)
    else:
        # A component of noise fades slowly, so what a prior loses beyond a tenth counts twice.
        falling = np.isfinite(own.precision) & (variance < _FALLING / own.precision)
        variance[falling] *= variance[falling] * own.precision[falling] / _FALLING
    deviations = unexplained[:, side] - own.trend[0] - own.trend[1] * own.popularity
    bias_variance = fit_variances(deviations[:, None], determined[:, [side]])[0]
    # The overall mean is learned through the biases, so they never vanish altogether.
    variance[side] = max(bias_variance, 1e-4 * state.scale**2)
    most = np.max([p.most for p in passes], axis=0)
    if prior is not None:
        variance = np.maximum(variance, _UNEXPLAINED * np.mean(own.means**2, axis=0))
    precision = np.where(
        np.isfinite(own.precision), 1 / np.clip(variance, 1e-12, 1e12), np.inf
    ).astype(np.float64)
    trend = fit_trend(own.trend, deviations, determined[:, side], own.popularity)
    if prior is not None and features is not None:
        # The trend takes its step first, since it shares a part of the deviations with the
        # features.
        change = trend - own.trend
        step = determined[:, side] * (change[0] + change[1] * own.popularity)
        unexplained[:, side] = deviations - step
        unexplained[:, np.isinf(precision)] = 0
        prior, shares = update_prior(prior, features, unexplained, determined, 1 / precision)
        most = np.maximum(most, shares.max(axis=0))
        state = replace(
            state, priors=(state.priors[0], prior) if side else (prior, state.priors[1])
        )
    # With coarse values, a line that looks quiet has only missed the rare value, and weighting it
    # up would bias the fit towards the common one. In a young fit, a line that looks noisy may
    # only be far from its bias, and weighting it down would keep it there.
    ties = state.detector.noise.ties
    coarse = ties.resolution > _COARSE or ties.mark_tied(entries.sample).mean() > 0.5
    informative = long & (entries.counts[side] >= _COARSE_ENTRIES * coarse) & (state.warm_up <= 1)
    noise = fit_line_noise(squares, dof, own.noise, informative)
    # Short lines leave few degrees of freedom, so a long other side sets the level.
    if long.mean() < 0.5 < np.mean(entries.counts[1 - side] >= SHORT * size):
        noise *= _compute_typical_noise(own.noise) / _compute_typical_noise(noise)
    noise = np.maximum(noise, MIN_NOISE**2 / _compute_typical_noise(other.noise))
    # Only the product of the two sides' levels is identified, and a drift of both would overflow.
    imbalance = float(np.median(noise)) / float(np.median(other.noise))
    if not 1 / _MAX_IMBALANCE < imbalance < _MAX_IMBALANCE:
        factor = imbalance**0.5
        noise, other = noise / factor, other._replace(noise=other.noise * factor)

    new = Side(factors, variances, covariances, noise, own.popularity, trend, precision)
    state = replace(state, sides=(other, new) if side else (new, other))
    fitted = entries.size * (1 - HELD_OUT * entries.hold_out)
    state = replace(state, moved=state.moved + sum(p.moved.sum() for p in passes) / fitted)
    if sample:
        scored = ScoredEntries(*np.concatenate([p.scored for p in passes], axis=1))
        state = replace(state, scored=scored)
    return state, most[BIASES:size]


def _rotate_factors(state: State, kept: Array) -> State:
    """Turn the `kept` coordinates to the singular vectors, where a diagonal prior suits them."""
    values, maps = balance_factors(state.factors, kept)
    sides, priors = [], []
    for side, turn, prior in zip(state.sides, maps, state.priors, strict=True):
        whole = np.zeros((side.factors.shape[1], pad_count(BIASES + len(values))), np.float32)
        whole[:BIASES, :BIASES] = np.eye(BIASES)
        whole[kept, BIASES : BIASES + len(values)] = turn
        priors.append(prior and prior.transform_coordinates(whole))
        variance = (1 / side.precision) @ whole**2
        precision = np.where(variance > 0, 1 / np.maximum(variance, 1e-20), np.inf)
        sides.append(
            side._replace(
                factors=multiply_table(side.factors, whole),
                variances=multiply_table(side.variances, whole**2),
                covariances=_transform_covariances(side.covariances, whole),
                precision=precision,
            )
        )
    return replace(state, sides=(sides[0], sides[1]), values=values, priors=tuple(priors))


def _transform_covariances(covariances: Array, matrix: Array) -> Array:
    """matrixᵀ C matrix for each flattened C."""
    if not covariances.size:
        return covariances
    count, (width, new_width) = len(covariances), matrix.shape
    half = (covariances.reshape(-1, width) @ matrix).reshape(count, width, new_width)
    return (matrix.T @ half).reshape(count, -1)


def _build_zero_lines(lines: Array) -> Array:
    return np.zeros((len(lines), 0), np.float32)


def _compute_typical_noise(noise: Array) -> float:
    return float(np.exp(np.log(noise).mean()))
