"""Which of a few conflicting entries of a line to start from.

Leave-one-out weights keep whichever entries are fitted already, so two outliers can exclude a
single inlier for ever. Each entry k is therefore tried as the line's one certain inlier:

    log f(y_k) + Σ_{e ≠ k} log( t(y_e | y_k) + g(y_e) )

f and g are the densities of the inliers' and the outliers' values in all lines.
"""

import numpy as np

from steadyrank.core.jit import inner
from steadyrank.core.noise.contamination import compute_student_density
from steadyrank.core.types import Array
from steadyrank.solvers.completion.variational.inlier_weights import (
    INLIER,
    WEIGHT,
    Rule,
    Z,
    get_density,
)

# With more entries, outliers that agree with each other are hardly ever a majority.
MAX_ENTRIES = 8
_TINY = 1e-12


@inner
def restart_line(
    rule: Rule,
    values: Array,
    prior: Array,
    other: Array,
    picks: Array,
    noise: Array,
    inlier_weights: Array,
    expected: Array,
) -> bool:
    """Reset `inlier_weights` and `expected` if the best start is an excluded entry.

    Return False if no entry can be a start, since no inlier has such a value.
    `prior` has the line's prior means and precisions, and `other[picks]` the entries' factors.
    """
    count, best, best_score = len(values), 0, -np.inf
    for k in range(count):
        score = np.log(get_density(rule, values[k], 1) + _TINY)
        for e in range(count):
            if e != k:
                z, variance = _condition_on_entry(values, prior, other, picks, noise, e, k)
                score += np.log(
                    compute_student_density(z, variance) + get_density(rule, values[e], 0) + _TINY
                )
        if score > best_score:
            best, best_score = k, score
    if not get_density(rule, values[best], 1):
        return False
    for e in range(count if inlier_weights[INLIER, best] < 0.5 else 0):
        z, variance = _condition_on_entry(values, prior, other, picks, noise, e, best)
        inlier = compute_student_density(z, variance)
        inlier /= inlier + get_density(rule, values[e], 0) + _TINY
        inlier_weights[INLIER, e] = inlier_weights[WEIGHT, e] = 1 if e == best else inlier
        inlier_weights[Z, e], expected[e] = z, variance
    return True


@inner
def _condition_on_entry(
    values: Array, prior: Array, other: Array, picks: Array, noise: Array, e: int, k: int
) -> tuple[float, float]:
    """Return the standardised residual of entry e given entry k alone, and its variance."""
    residual, given = np.float64(values[e]), np.float64(values[k])
    variance, given_variance, covariance = np.float64(noise[e]), np.float64(noise[k]), 0.0
    for a in range(prior.shape[1]):
        v, w = np.float64(other[picks[e], a]), np.float64(other[picks[k], a])
        residual -= prior[0, a] * v
        given -= prior[0, a] * w
        variance += v * v / prior[1, a]
        given_variance += w * w / prior[1, a]
        covariance += v * w / prior[1, a]
    variance = max(variance - covariance**2 / given_variance, np.float64(noise[e]))
    return (residual - covariance / given_variance * given) / np.sqrt(variance), variance
