"""Prediction intervals, in the shape of each family's noise."""

import numpy as np

from steadyrank.core.families import BINOMIAL, QUASI_POISSON, Family
from steadyrank.core.types import Array
from steadyrank.estimators.multitask import results
from steadyrank.estimators.multitask.prediction import Predictor
from steadyrank.solvers.multitask.solution import TaskSolution


def compute_interval_ends(
    predictor: Predictor, solution: TaskSolution, family: Family, level: float, offset: float
) -> Array:
    """Return both ends along a last axis. The solver saw the responses less `offset`."""
    results.get_variances(solution)
    shared, tails = solution.shared, np.array([1 - level, 1 + level]) / 2
    assert shared.model is not None
    eta, variance = (
        x[..., None] for x in predictor.compute_moments(solution, "MultiTaskRegressor")
    )
    usual, codes = shared.model.noise_variance, predictor.codes
    dispersion = np.where(codes < 0, usual, solution.dispersion[codes])[:, None]
    if quantiles := shared.model.quantiles:
        logged = shared.model.response is not None
        mean = QUASI_POISSON.mean(eta) if logged else eta - offset
        spread = shared.model.compute_spread(dispersion / usual, mean, variance, logged)
        steps: Array | float = 1.0
        if solution.paths is not None and predictor.extras.times is not None:
            steps = np.maximum(predictor.extras.times - solution.paths.last[codes], 1)[:, None]
            steps[codes < 0] = np.inf
        return offset + quantiles.compute_quantiles(tails, mean, spread, steps)
    from scipy.stats import betabinom, nbinom  # slow to import

    # Each count has the variance of its family's noise and of its uncertain mean.
    mean, trials = family.mean(eta), predictor.extras.trials
    if family != BINOMIAL:
        excess = np.maximum(dispersion - 1 + mean * np.expm1(variance.clip(max=20)), 1e-9)
        return nbinom.ppf(tails, mean / excess + 1e-300, 1 / (1 + excess))
    if trials is None:
        return (tails > 1 - mean).astype(float)
    mean, counts = mean.clip(1e-12, 1 - 1e-12), np.ceil(trials)[:, None]
    correlation = (dispersion - 1) / np.maximum(counts - 1, 1) + variance * mean * (1 - mean)
    size = 1 / correlation.clip(1e-6, 0.99) - 1
    return betabinom.ppf(tails, counts.astype(np.int64), size * mean, size * (1 - mean))
