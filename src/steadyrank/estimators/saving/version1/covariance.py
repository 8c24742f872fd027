"""Each task's posterior covariance in the hierarchical model, from its factors.

With E = τD the drift's prior covariance, K = W cov(θ) Wᵀ + cov(μ) + reach · cov(W) that of the
prior mean, and P = I − BᵀB E⁻¹,

    Σ = E − BᵀB + P K Pᵀ
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.saving.version1.variances import split_batches


def compute_task_covariances(factors: Any, prior: Any) -> Iterator[Array]:
    """Σ for each task of `factors`, a batch at a time. B has no more rows than the task, and the
    products are arranged so that each costs those rows times the square of the width.
    """
    structure, width = prior.structure, len(prior.drift)
    loadings, lengths, diagonal = structure.M[:, 1:], np.diff(factors.starts), np.arange(width)
    for tasks in split_batches(len(lengths), width):
        filled = np.arange(lengths[tasks].max()) < lengths[tasks, None]
        B = np.zeros((*filled.shape, width))
        B[filled] = factors.B[factors.starts[tasks.start] : factors.starts[tasks.stop]]
        E = factors.tau[tasks, None] * prior.drift
        K = loadings @ factors.theta_covariance[tasks] @ loadings.T + structure.mean_covariance
        K += factors.reach[tasks, None, None] * structure.loading_covariance
        G = B / E[:, None]
        A = G @ K
        half = B.mT @ ((A @ G.mT @ B - B) / 2 - A)
        K += half + half.mT
        K[:, diagonal, diagonal] += E
        yield K
