"""When a task counts as an outlier."""

import numpy as np
from scipy.special import chdtri

from steadyrank.core.types import Array

# An outlier task would be this unlikely even if it had this many times the usual drift variance.
FALSE_POSITIVE_RATE = 1e-4
TOLERATED_DRIFT = 4.0


def compute_task_scores(distance: Array, dimensions: Array) -> Array:
    """Convert χ² statistics and their degrees of freedom to scores that exceed 1 for outliers."""
    distinct, indices = np.unique(np.maximum(dimensions, 1), return_inverse=True)
    return np.sqrt(np.maximum(distance, 0) / chdtri(distinct, FALSE_POSITIVE_RATE)[indices])


def compute_expected_misfit(
    misfit: Array, dimensions: Array, residual_loss: Array, dof: Array
) -> float:
    """Return the misfit per dimension that noise and the tolerated drift would give a task."""
    noise = np.median(residual_loss[dof > 0] / dof[dof > 0]) if (dof > 0).any() else 0.0
    usual = (
        np.median(misfit[dimensions > 0] / dimensions[dimensions > 0]) if dimensions.any() else 0
    )
    return float(noise + TOLERATED_DRIFT * max(usual - noise, 0.0))
