"""Empirical Bayes: the priors and noise levels that a pass over one side implies."""

import numpy as np
from scipy.special import digamma

from steadyrank.core.noise.groups import estimate_level_variance, shrink_level
from steadyrank.core.types import Array

# No line's noise variance falls below this share of the noisier lines': factors can fit a few
# lines exactly, and their estimates would then sink without end.
_MIN_SHARE = 0.02


def fit_variances(deviations: Array, determined: Array) -> Array:
    """Return the prior variance of each coordinate, by MacKay's fixed-point step.

    It is the sum of squares over the number of lines' worth of the coordinate that the data
    determine. For a component of noise it shrinks at every step.
    """
    counts = np.ones(len(determined), determined.dtype) @ determined
    return np.einsum("ik,ik->k", deviations, deviations) / (counts + 1e-6)


def fit_trend(trend: Array, deviations: Array, determined: Array, popularity: Array) -> Array:
    """Return a Newton step on the biases' prior mean, trend[0] + trend[1] · popularity.

    Lines that are observed often tend to differ from the rest, as well-known films do. The slope
    is shrunk as if by four lines without it.
    """
    design = np.stack([np.ones(len(popularity)), popularity])
    ridge = np.array([1e-6, 4.0])
    curvature = (design * determined) @ design.T + np.diag(ridge)
    return trend + np.linalg.solve(curvature, design @ deviations - ridge * trend)


def fit_line_noise(squares: Array, dof: Array, noise: Array, long: Array) -> Array:
    """Return each line's noise variance, shrunk to the common one as far as the lines are alike.

    Only `long` lines get their own: the residuals of the others say more about their factors than
    about their noise. The spread of the true log variances is that of the estimates, less what
    sampling explains.
    """
    squares = squares + 1e-30
    common = (squares.sum() + noise.mean()) / (dof.sum() + 1)
    usable = long & (dof > 2)
    if usable.sum() < 2:
        return np.full_like(noise, common)
    half = dof[usable] / 2
    logs = np.log(squares[usable] / 2) - digamma(half)
    information = half - 0.5
    middle = np.average(logs, weights=1 / (1 / information + 0.1))
    spread = max(estimate_level_variance(information * (logs - middle), information), 1e-4)
    # A few lines of nonsense must not raise the level of all.
    common = min(common, np.exp(middle + spread / 2), 20 * np.exp(np.median(logs)))
    own = shrink_level(squares, dof, common, 2 / spread)
    least = _MIN_SHARE * np.quantile(own[usable], 0.8)
    return np.where(usable, np.maximum(own, least), common).astype(np.float32)
