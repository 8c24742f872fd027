"""Unpenalised covariates Z beside a penalised model.

The penalised features have their projection on Z taken out, so the two parts hardly depend on each
other, and fitting each to the other's residuals settles in a few turns.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.automatic.fitting import Result, Settings, fit_robust_model
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.model import Model

# A tuned fit has settled once the covariates' part moves by this share of the noise.
_MAX_ALTERNATIONS, _TOL, _MAX_STEPS = 50, 0.1, 500


def project_out(X: Array, Z: Array, weights: Array | None, centred: bool) -> tuple[Array, Array]:
    """Return X − Z A, and A, by weighted least squares."""
    roots = np.sqrt(np.ones(len(Z)) if weights is None else weights)[:, None]
    own = roots * (Z - centred * np.average(Z, axis=0, weights=weights))
    scales = np.linalg.norm(own, axis=0) + 1e-300
    slopes = (np.linalg.pinv(own / scales, rtol=1e-10) * roots.T / scales[:, None]) @ X
    return X - Z @ slopes, slopes


def fit_with_covariates(
    build: Callable[[Array, Array], Model],
    Z: Array,
    y: Array,
    weights: Array | None,
    settings: Settings,
) -> tuple[Result, Array]:
    """Return the fit of the penalised part, whose fitted values include Z's, and Z's slopes."""
    linear = partial(
        LassoModel, Z, fit_intercept=settings.fit_intercept, standardize=True, max_iter=_MAX_STEPS
    )
    plain = replace(settings, alpha=0.0, debias=False, tol=1e-12)
    tuned = settings.debias or settings.alpha is None or settings.delta is None
    slopes = fit_robust_model(linear, y, weights, plain).coef
    for _ in range(_MAX_ALTERNATIONS):
        result = fit_robust_model(build, y - (part := Z @ slopes), weights, settings)
        # A debiased fit weighs the rows by its noise model, and a convex one by Huber's loss.
        own = replace(plain, delta=np.inf if settings.debias else result.delta)
        robust_weights = (1 if weights is None else weights) * (
            result.inlier if settings.debias else np.ones(len(y))
        )
        step = fit_robust_model(linear, y - part - result.fitted, robust_weights, own)
        slopes, change = slopes + step.coef, step.fitted
        if np.median(np.abs(change)) <= (_TOL if tuned else settings.tol) * result.scale:
            break
    return replace(
        result, intercept=result.intercept + step.intercept, fitted=result.fitted + part + change
    ), slopes
