"""The prior mean of a line's bias and factors, as a ridge regression on its features.

    u_a ~ N(F b_a, τ_a I),    b_a ~ N(0, τ_a / λ_a I)        for each coordinate a

A line whose entries determine the share d of a coordinate informs b_a with the weight d. Each λ_a
is learned by MacKay's step, so features that explain nothing lose their coefficients.
"""

from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array

# A sweep costs this for each line and coordinate. Further axes have the least variance.
MAX_AXES = 256
# λ stays within this factor of the largest information, so that it can still come back.
_RIDGE_RANGE = 1e4


class FeaturePrior(NamedTuple):
    """`coefficients` has a column b_a for each coordinate, and `ridges` are the λ_a."""

    coefficients: Array
    ridges: Array

    def transform_coordinates(self, matrix: Array) -> FeaturePrior:
        """Return the prior of the coordinates `factors @ matrix`. New ones get a typical ridge."""
        shares = matrix.astype(np.float64) ** 2
        logs = np.log(self.ridges) @ shares + 1e-20 * np.log(len(self.coefficients))
        return FeaturePrior(self.coefficients @ matrix, np.exp(logs / (shares.sum(axis=0) + 1e-20)))


def start_prior(features: Array, width: int) -> FeaturePrior:
    """Return zero coefficients that are expected to explain about as much as they leave."""
    count = features.shape[1]
    return FeaturePrior(np.zeros((count, width), np.float32), np.full(width, float(count)))


def find_axes(features: Array, counts: Array) -> Array:
    """Return the principal axes of centred `features`, on which the regression is nearly
    diagonal.
    """
    weights = counts / (counts + np.median(counts))
    variances, axes = np.linalg.eigh((features.T * weights) @ features)
    kept = np.flatnonzero(variances >= 1e-10 * variances[-1])
    return axes[:, kept[-MAX_AXES:]]


def update_prior(
    prior: FeaturePrior, features: Array, deviations: Array, determined: Array, variances: Array
) -> tuple[FeaturePrior, Array]:
    """Return the prior after one step, and the share of each coefficient that the data determine.

    `deviations` are the factors less their prior means, and `variances` are the τ_a.
    """
    coefficients, ridges = prior
    information = (features**2).T @ determined
    gradient = features.T @ deviations - ridges * coefficients
    direction = (gradient / (information + ridges)).astype(np.float32)
    curvature = np.einsum("ia,ia->a", (features @ direction) ** 2, determined, dtype=np.float64)
    curvature += ridges * np.sum(direction**2, axis=0) + 1e-30
    coefficients = coefficients + direction * np.sum(direction * gradient, axis=0) / curvature
    shares = information / (information + ridges)
    largest = information.max(axis=0)
    ridges = variances * shares.sum(axis=0) / (np.sum(coefficients**2, axis=0) + 1e-30)
    ridges = np.where(largest > 0, ridges.clip(1e-3, _RIDGE_RANGE * largest + 1e-3), prior.ridges)
    return FeaturePrior(coefficients.astype(np.float32), ridges), shares
