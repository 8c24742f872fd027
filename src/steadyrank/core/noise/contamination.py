"""The densities of the outliers' and the inliers' own values.

A residual cannot expose an outlier where the prediction is itself uncertain, as in a row with one
entry. The outliers that were found elsewhere show how likely such a value is to be another.
"""

from typing import Any

import numpy as np
import scipy  # loads its subpackages on first use

from steadyrank.core.jit import inner
from steadyrank.core.noise.mixtures import NODES, SIDE_NODES, STEP
from steadyrank.core.types import Array


def fit_densities(values: Array, outlier_probabilities: Array) -> Array:
    """Return the densities of outliers and of inliers at `NODES`, which integrate to their shares.

    They are kernel estimates in asinh of the standardised `values`, with Silverman's bandwidth.
    """
    densities = np.zeros((2, len(NODES)))
    if outlier_probabilities.sum() < 1:
        return densities
    steps = (np.arcsinh(values) / STEP).clip(1 - SIDE_NODES, SIDE_NODES - 1)
    nodes = np.rint(steps).astype(int) + SIDE_NODES - 1
    # Outliers lie on both sides, so the spread of their sizes is what a kernel must resolve.
    parts = (np.abs(steps), outlier_probabilities), (steps, 1 - outlier_probabilities)
    for density, (positions, weights) in zip(densities, parts, strict=True):
        count = max(weights.sum(), 1)
        spread = np.sqrt(weights @ (positions - weights @ positions / count) ** 2 / count)
        masses = np.bincount(nodes, weights, len(NODES))
        density[:] = scipy.ndimage.gaussian_filter1d(
            masses, max(spread * count**-0.2, 0.5), mode="nearest"
        )
    return densities / (len(values) * STEP * np.hypot(1, NODES))


@inner
def compute_student_density(z: Any, variance: Any) -> Any:
    """Return the density of an inlier's residual z √variance, as Student's t with 4 degrees of
    freedom. Its tails allow for a noise level that few values cannot show.
    """
    return 0.375 / np.sqrt(variance * (1 + z * z / 4) ** 5)
