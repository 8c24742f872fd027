"""The shared subspace W of the tasks' covariance W Wᵀ + D, and its rank.

For T tasks with equal rows, the tasks' own estimates would have the covariance O = T P⁻¹ under the
model and O + O G O / T in the data, where P = Σ_t Z_tᵀ V_t⁻¹ Z_t and G = Σ_t a_t a_tᵀ/φ − P is
twice the gradient. The best W of each rank is then a generalised eigenproblem against N = O − W Wᵀ.
For unequal tasks this is a scoring step, whose fixed points still have G W = 0.

The objective charges a penalty for each parameter of W, which sets the rank.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsygvd

from steadyrank.core.linalg import invert_precision
from steadyrank.core.types import Array

# At Akaike's penalty of 1, the largest direction of normal noise just enters. Real noise has
# heavier tails, which count for less in a direction that is spread over more columns.
_PARAMETER_PENALTY, _TYPICAL_WIDTH = 1.5, 40


def compute_max_rank(width: int, task_count: int) -> int:
    """Return Ledermann's bound, beyond which W and D have more parameters than a covariance."""
    identified = int(width + 0.5 - np.sqrt(2 * width + 0.25) + 1e-9)
    return max(min(max(identified, 1), width - 1, task_count - 2), 0)


def compute_penalties(ranks: Array, width: int) -> Array:
    """Return the penalty on the log-likelihood. A single correlation involves no search."""
    parameters = np.minimum(ranks * width - ranks * (ranks - 1) / 2, width * (width - 1) / 2)
    each = 1 + (_PARAMETER_PENALTY - 1) * min(_TYPICAL_WIDTH / width, 1)
    return np.maximum(each * (parameters - 1) + 1, 0) + ranks / 2


class Spectrum(NamedTuple):
    """The `directions` of excess covariance, each with its excess λ − 1 over N, largest first."""

    values: Array
    directions: Array


def decompose_excess(
    loadings: Array, precision: Array, gradient: Array, task_count: int, step_size: float
) -> Spectrum | None:
    """Solve the eigenproblem, with the share `step_size` of G. Returns None if N is singular."""
    width = len(precision)
    ridge = 1e-7 * precision.diagonal() + 1e-12 * precision.diagonal().mean() + 1e-300
    observed, shared = task_count * invert_precision(precision, ridge)[0], loadings @ loadings.T
    excess = observed @ gradient @ observed * (step_size / task_count)
    residual = observed - shared
    residual.flat[:: width + 1] += 1e-9 * observed.diagonal()
    values, vectors, failed = dsygvd(shared + excess, residual)
    return None if failed else Spectrum(values[::-1], residual @ vectors[:, ::-1])


def select_rank(values: Array, counts: Array, current: int) -> int:
    """Return the rank, from `current` on, up to which each direction gains more than its penalty.

    `values` are the excesses outside W, and `counts` the effective numbers of tasks for the first
    few of them. The gain is that of probabilistic PCA, which lets the other directions shrink, as D
    will once W has taken its part. D has already absorbed one part in `width` of each direction.
    """
    width, spectrum = len(values), np.maximum(1 + values, 1e-3)
    relative = spectrum[: len(counts)] / spectrum.mean()
    remainder = np.maximum(width - relative, 1e-3) / (width - 1)
    gains = -counts / 2 * (np.log(relative) + (width - 1) * np.log(remainder)) * (relative > 1)
    penalties = compute_penalties(current + np.arange(len(counts) + 1), current + width)
    gains *= (1 + 1 / width) ** 2
    return current + int(np.argmin(np.append(gains > np.diff(penalties), False)))
