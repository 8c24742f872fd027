"""A first fit that outlier responses cannot bias, for the noise model to start from.

Each round solves the convex problem at the penalty that just keeps noise out, then refits with
Tukey's weights. The smaller scale that results gives the next round its δ and α. The convex problem
sees every row, so rows that share a large effect, such as those of a rare category, are fitted.
"""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.losses import HUBER_THRESHOLD, compute_huber_slope, compute_tukey_weight
from steadyrank.core.noise.ties import Ties
from steadyrank.core.progress import track_steps
from steadyrank.core.types import Array
from steadyrank.solvers.regression.folds import Folds
from steadyrank.solvers.regression.model import Fit, Model

# In robust standard deviations: where a row's weight ends, and where it ends in the trimmed start,
# which keeps about three quarters of normal noise. Half of the way it is still 1.
WIDTH, _TRIMMED_WIDTH = 3.5, 1.5
_PRUNING = 0.3  # of the penalty, which is large here because the scale still is
_MIN_ROWS_TO_TRIM = 25  # among fewer rows, some three quarters fit well by chance
# A round must lower the scale to this share of the last. Each solves to this duality gap.
PROGRESS, _TOL = 0.9, 0.03
# In units of y's spread. Below it the convex problem is nearly a linear programme, and slow.
MIN_DELTA = 1e-3


@dataclass(frozen=True)
class InitialFit:
    """`scale` is that of the residuals, times `inflation` for the parameters that were fitted.

    `trimmed` says that the start from the middle of y won, as it does when outliers hide.
    """

    convex: Fit
    fit: Fit
    scale: float
    inflation: float
    trimmed: bool = False


def compute_initial_fit(
    model: Model, weights: Array, folds: Folds, ties: Ties, noise_penalty: float
) -> InitialFit:
    """`noise_penalty` is the smallest α that keeps noise of unit scale out of the fit."""

    def weight_rows(fit: Fit, radius: float) -> Array:
        return weights * compute_taper_weights(model.y - fit.fitted, radius)

    def estimate_scale(fit: Fit) -> float:
        return ties.estimate_scale(model.y, model.y - fit.fitted, weights)

    def run_round(last: InitialFit, rows: Array, width: float, level: float) -> InitialFit:
        """Fit once, with `level` times the noise's penalty."""
        delta = max(HUBER_THRESHOLD * last.scale, MIN_DELTA)
        slopes = compute_huber_slope(model.y - last.convex.fitted, delta)
        spread = float(np.sqrt(rows @ slopes**2)) / rows.sum()
        alpha = level * noise_penalty * max(spread, 0.1 * delta)
        fit = convex = model.solve_convex(rows, alpha, delta, last.convex, _TOL)
        before, scale = np.inf, estimate_scale(fit)
        while scale < PROGRESS**0.5 * before:
            fit = model.refit_unpenalized(
                weight_rows(fit, width * scale), _PRUNING * alpha, convex, fit
            )
            before, scale = scale, estimate_scale(fit)
        # Residuals understate the noise by the parameters fitted, and the search for them.
        spent = 2 * fit.size / folds.distinct_rows
        inflation = 1 / np.sqrt(1 - spent) if spent < 0.9 else np.inf
        return InitialFit(convex, fit, inflation * scale, inflation)

    def refit_within_width(last: InitialFit, width: float) -> Array:
        return weights * (weight_rows(last.fit, width * last.scale) > 0.4 * weights)

    def lower_penalty(best: InitialFit, *, all_rows: bool) -> InitialFit:
        before = np.inf
        while best.scale < PROGRESS * before:
            rows, before = weights if all_rows else refit_within_width(best, WIDTH), best.scale
            best = min(best, run_round(best, rows, WIDTH, 1.0), key=_get_scale)
        return best

    # With rows to spare, the outliers' bounded gradient hides no feature from the convex fit.
    scarce = folds.distinct_rows < 20 * model.centre.size

    def fit_trimmed_rows(best: InitialFit) -> InitialFit:
        """Fit the closest three quarters of the rows, and lower the penalty when that stalls."""
        level, last, first = 0.8, best, best.scale
        for _ in track_steps(range(12), "Finding outliers", open_ended=True):
            last = run_round(last, refit_within_width(last, _TRIMMED_WIDTH), _TRIMMED_WIDTH, level)
            if last.scale > PROGRESS**0.5 * best.scale:
                level *= 0.75
            best = min(best, last, key=_get_scale)
            found = best.scale < 0.35 * first  # outliers that hid within y's spread now stand clear
            if level < (0.3 if scarce else 0.7) or np.isinf(last.scale) or found:
                break
        return best

    zero = Fit(np.zeros(model.centre.shape), 0.0, np.zeros(len(weights)), 0)
    nothing = InitialFit(zero, zero, estimate_scale(zero), 1.0)
    best, hidden = lower_penalty(nothing, all_rows=True), False
    # Outlier responses at both extremes of y can cancel most of the signal, and yet lie within the
    # spread of y. Where little was explained, a start from the middle of y may get past them.
    if best.scale > 0.6 * nothing.scale and folds.distinct_rows >= _MIN_ROWS_TO_TRIM:
        trimmed = fit_trimmed_rows(nothing)
        if hidden := trimmed.scale < 0.75 * best.scale:
            best = trimmed
    if scarce and refit_within_width(best, WIDTH).sum() < 0.98:
        best = lower_penalty(best, all_rows=False)
    return replace(best, trimmed=hidden)


def compute_taper_weights(residuals: Array, radius: float) -> Array:
    """Return 1 up to half of `radius`, and then Tukey's weight."""
    return compute_tukey_weight(np.maximum(2 * np.abs(residuals) - radius, 0), radius)


def _get_scale(fit: InitialFit) -> float:
    return fit.scale
