"""The whole fit, for either penalty: start, then validate and weigh the rows in turn, and solve."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.losses import HUBER_THRESHOLD, compute_huber_slope
from steadyrank.core.noise.model import InlierWeights
from steadyrank.core.types import Array
from steadyrank.solvers.regression.automatic.initial_fit import (
    MIN_DELTA,
    PROGRESS,
    WIDTH,
    compute_initial_fit,
    compute_taper_weights,
)
from steadyrank.solvers.regression.automatic.mixing import find_better_mix
from steadyrank.solvers.regression.automatic.outlier_detection import OutlierDetector
from steadyrank.solvers.regression.automatic.tuning import Choice, build_penalty_grid, validate_path
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.convex.line_search import find_huber_location
from steadyrank.solvers.regression.convex.penalty import LASSO, Mix
from steadyrank.solvers.regression.folds import Folds, Splits, make_folds
from steadyrank.solvers.regression.model import Fit, Model
from steadyrank.solvers.regression.response import Response
from steadyrank.solvers.validation import ValidationCurve

GAP_TOL = "relative duality gap"
# Validation is repeated while it changes this share of the weight. Whichever round is the last,
# the final fit is solved with that round's inlier weights, so the limit affects no tolerance.
_WEIGHT_TOL, _MAX_ROUNDS = 0.02, 8


@dataclass(frozen=True)
class Settings:
    """None for `alpha`, `delta` or `l1_ratio` leaves it to the data.

    `splits` replace the random folds. `fits_limit` says whether coefficients are few enough.
    """

    alpha: float | None
    delta: float | None
    debias: bool
    fit_intercept: bool
    tol: float
    folds: int
    seed: int
    l1_ratio: float | None = 1.0
    splits: Splits | None = None
    fits_limit: Callable[[Array], bool] | None = None


@dataclass(frozen=True)
class Result:
    """In the user's units. `convergence` is that of the last convex problem.

    `spread` is the standard deviation of each feature.

    `cut_short` says that validation ran out of room while its score was still falling.
    """

    coef: Array
    intercept: float
    spread: Array
    alpha: float
    l1_ratio: float
    delta: float
    share: float
    scale: float
    fitted: Array
    held_out: Array
    inlier: Array
    validation: ValidationCurve | None
    convergence: Convergence
    cut_short: bool


@dataclass(frozen=True)
class _Round:
    """`fit` undoes `share` of the shrinkage in `convex`, and `inlier_weights` fit its residuals."""

    fit: Fit
    convex: Fit
    alpha: float
    delta: float
    share: float
    inlier_weights: InlierWeights
    held_out: Array
    curve: ValidationCurve | None = None
    cut_short: bool = False
    choice: Choice | None = None
    mix: Mix | None = None


def fit_robust_model(
    build: Callable[[Array, Array], Model], y: Array, weights: Array | None, settings: Settings
) -> Result:
    """Fit the model that `build` makes from the rescaled y and weights."""
    response = Response.create(y, weights, settings.fit_intercept)
    weights, unit, ratio = response.weights, response.unit, settings.l1_ratio
    model, mix = build(response.values, weights), LASSO
    if isinstance(model, LassoModel) and ratio is not None:
        # The squared norm grows with y's units once more than the ℓ1 norm does.
        model = model.replace_mix(mix := Mix(ratio, (1 - ratio) * unit))
    alpha, delta = (None if x is None else x / unit for x in (settings.alpha, settings.delta))
    if alpha is not None and delta is not None and not settings.debias:
        detector = OutlierDetector(model, weights, int(np.count_nonzero(weights)), delta < np.inf)
        convex = model.solve_convex(weights, alpha, delta, None, settings.tol)
        fit = model.blend_fits(convex, convex, 0.0)
        inlier_weights = detector.compute_weights(fit.fitted, fit.fitted)
        found = _Round(fit, convex, alpha, delta, 0.0, inlier_weights, fit.fitted)
    else:
        rng = np.random.default_rng(settings.seed)
        folds = make_folds(model.compute_row_keys(rng), model.y, weights, settings.folds, rng)
        detector = OutlierDetector(model, weights, folds.distinct_rows, delta != np.inf)
        found = _tune_penalty(
            model, weights, folds, detector, replace(settings, alpha=alpha, delta=delta)
        )

    l1, l2 = found.mix or (found.alpha * mix.l1, found.alpha * mix.l2)
    alpha, curve = unit * l1 + l2, found.curve
    if curve is not None:
        curve = ValidationCurve(
            "alpha", unit * curve.values, unit * curve.scores, unit * curve.chosen
        )
    return Result(
        *response.restore_coefficients(found.fit, model.centre),
        spread=model.spread,
        alpha=alpha if settings.alpha is None else settings.alpha,
        l1_ratio=unit * l1 / alpha if found.mix else 1.0 if ratio is None else ratio,
        delta=unit * found.delta if settings.delta is None else settings.delta,
        share=found.share,
        scale=unit * detector.estimate_scale(found.held_out, found.inlier_weights),
        fitted=response.shift + unit * found.fit.fitted,
        held_out=response.shift + unit * found.held_out,
        inlier=found.inlier_weights.inlier,
        validation=curve,
        cut_short=found.cut_short,
        convergence=Convergence(
            GAP_TOL, found.convex.gap, settings.tol, max(found.convex.iterations, 1)
        ),
    )


def _tune_penalty(
    model: Model, weights: Array, folds: Folds, detector: OutlierDetector, settings: Settings
) -> _Round:
    noise_penalty = float(model.compute_dual_norm(weights * folds.noise).mean())
    # With everything left to the data, the noise model's weights do the work of δ.
    own_folds, folds = folds, folds.follow_splits(settings.splits)
    weighted = settings.debias and settings.alpha is None and settings.delta in (None, np.inf)

    def run_rounds(
        fit: Fit | None, inlier_weights: InlierWeights, scale: float, warming_up: bool
    ) -> Iterator[tuple[_Round, float]]:
        convex, last_scale = None, np.inf
        while True:
            robust_weights = (
                weights if settings.delta == np.inf else weights * inlier_weights.weight
            )
            delta = settings.delta or max(HUBER_THRESHOLD * scale, MIN_DELTA)
            rows, threshold = (robust_weights, np.inf) if weighted else (weights, delta)
            alphas = _list_penalties(model, rows, threshold, settings.alpha)
            alpha, share, cut_short = float(alphas[0]), 0.0, False
            choice = curve = held_out = None
            if (settings.debias or settings.alpha is None) and _can_validate(folds, robust_weights):
                trials = model.run_trials(
                    folds, alphas, threshold, rows, robust_weights, settings.debias
                )
                choice, curve = validate_path(trials, alphas, folds.effective_rows, noise_penalty)
                alpha, share = choice.alpha, choice.share
                cut_short = trials.cut_short and curve.scores[-1] == curve.scores.min()
                held_out = model.y - trials.compute_residuals(choice.candidate)
            tol = max(settings.tol, 1e-3) if weighted else settings.tol
            convex = model.solve_convex(rows, alpha, threshold, fit if weighted else convex, tol)
            fit = _debias_fit(model, robust_weights, alpha, convex, share)
            held_out = (
                fit.fitted if held_out is None else np.where(folds.covered, held_out, fit.fitted)
            )
            inlier_weights = detector.compute_weights(fit.fitted, held_out)
            change = float(np.abs(weights * inlier_weights.weight - robust_weights).sum())
            if warming_up:
                # Outliers that hid may stand clear only once validation has sharpened the fit.
                spread = detector.ties.estimate_scale(model.y, model.y - held_out, weights)
                warming_up, last_scale = (
                    spread < PROGRESS * last_scale and held_out is not fit.fitted,
                    spread,
                )
            if warming_up:
                near = compute_taper_weights(model.y - fit.fitted, WIDTH * last_scale)
                inlier_weights, change = (
                    inlier_weights._replace(weight=np.minimum(inlier_weights.weight, near)),
                    1.0,
                )
            curve = curve if settings.alpha is None else None
            state = _Round(
                fit, convex, alpha, delta, share, inlier_weights, held_out, curve, cut_short, choice
            )
            yield state, 0.0 if held_out is fit.fitted or cut_short else change
            scale = detector.estimate_scale(held_out, inlier_weights)

    if settings.delta == np.inf:
        steps = run_rounds(None, detector.build_unit_weights(), 1.0, False)
    else:
        with (
            model.relax_tolerance(own_folds, weights)
            if isinstance(model, LassoModel)
            else nullcontext()
        ):
            start = compute_initial_fit(model, weights, own_folds, detector.ties, noise_penalty)
        inlier_weights = detector.compute_weights(
            start.fit.fitted, start.fit.fitted, start.inflation
        )
        scale = start.inflation * detector.estimate_scale(start.fit.fitted, inlier_weights)
        steps = run_rounds(start.fit, inlier_weights, scale, start.trimmed and weighted)
    last = run_iterations(steps, "share of the weight moved", _WEIGHT_TOL, _MAX_ROUNDS)[0]
    if settings.fits_limit:
        last = _limit_features(model, weights, folds, settings, last, weighted)
    if not settings.debias:
        return last

    robust_weights, alpha, convex = weights * last.inlier_weights.weight, last.alpha, last.convex
    may_mix = settings.l1_ratio is None and weighted and settings.fits_limit is None
    if isinstance(model, LassoModel) and may_mix and last.choice:
        mixed = find_better_mix(model, folds, robust_weights, last.choice, model.y - last.held_out)
        if mixed:
            model, alpha = model.replace_mix(mixed.mix), 1.0
            last = replace(
                last,
                share=0.0,
                mix=mixed.mix,
                held_out=np.where(folds.covered, model.y - mixed.residuals, last.held_out),
            )
    if weighted:
        scale = detector.estimate_scale(last.held_out, last.inlier_weights)
        last = replace(last, delta=settings.delta or max(HUBER_THRESHOLD * scale, MIN_DELTA))
        convex = model.solve_convex(robust_weights, alpha, np.inf, convex, settings.tol)
    fit = _debias_fit(model, robust_weights, alpha, convex, last.share)
    if weighted and model.fit_intercept:
        level = float(
            np.average(model.y - fit.fitted, weights=weights * last.inlier_weights.inlier)
        )
        fit = replace(fit, intercept=fit.intercept + level, fitted=fit.fitted + level)
    return replace(last, fit=fit, convex=convex)


def _limit_features(
    model: Model, weights: Array, folds: Folds, settings: Settings, last: _Round, weighted: bool
) -> _Round:
    """Return the round at the end of the part of the path on which the features are few enough."""
    assert settings.fits_limit is not None
    robust_weights = weights * last.inlier_weights.weight
    rows, delta = (robust_weights, np.inf) if weighted else (weights, last.delta)
    alpha = _list_penalties(model, rows, delta, None)[0]
    convex, ratio = model.solve_convex(rows, alpha, delta, None, settings.tol), 0.8
    while ratio < 0.999 and alpha > last.alpha:
        trial = model.solve_convex(
            rows, lower := max(alpha * ratio, last.alpha), delta, convex, settings.tol
        )
        if settings.fits_limit(trial.coef):
            alpha, convex = lower, trial
        else:
            ratio **= 0.5
    share, held_out = 0.0, convex.fitted
    if _can_validate(folds, robust_weights):
        trials = model.run_trials(
            folds, np.array([alpha]), delta, rows, robust_weights, settings.debias
        )
        choice = validate_path(trials, np.array([alpha]), folds.effective_rows, 1.0)[0]
        share, held_out = (
            choice.share,
            np.where(folds.covered, model.y - trials.compute_residuals(choice.candidate), held_out),
        )
    fit, curve = (
        _debias_fit(model, robust_weights, alpha, convex, share),
        last.curve and replace(last.curve, chosen=alpha),
    )
    return replace(
        last, fit=fit, convex=convex, alpha=alpha, share=share, held_out=held_out, curve=curve
    )


def _debias_fit(model: Model, weights: Array, alpha: float, convex: Fit, share: float) -> Fit:
    return model.blend_fits(
        convex, model.refit_unpenalized(weights, alpha, convex, None) if share else convex, share
    )


def _list_penalties(model: Model, weights: Array, delta: float, alpha: float | None) -> Array:
    if alpha is not None:
        return np.array([alpha])
    location = find_huber_location(model.y, weights, delta) if model.fit_intercept else 0.0
    slopes = weights * compute_huber_slope(model.y - location, delta) / weights.sum()
    # Where there is nothing to explain, any penalty gives the same fit.
    return build_penalty_grid(float(model.compute_dual_norm(slopes)) or 1.0)


def _can_validate(folds: Folds, robust_weights: Array) -> bool:
    return sum(bool(robust_weights[rows].any()) for rows in folds.held) > 1
