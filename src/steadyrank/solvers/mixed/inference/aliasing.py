"""Reported coefficients whose columns the earlier ones determine. As in R, they are left out."""

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.jit import kernel
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.inference.results import Request
from steadyrank.solvers.multitask.data import TaskBlock

# A column is aliased if the earlier ones leave less than this share of its squared norm.
_TOLERANCE = 1e-10
# An entry of a null vector is 0 below this share of the entries that it was computed from.
_ROUNDING = 1e-9


def find_aliases(data: Blocks[TaskBlock], request: Request) -> tuple[Array, Array]:
    """Return which reported coefficients are aliased, and the matrix that takes any solution to the
    one in which those are 0.
    """
    columns, contrasts = request.columns, request.contrasts
    gram = data.sum(_sum_gram, contrasts.shape[1])[np.ix_(columns, columns)]
    gram *= np.outer(columns >= 0, columns >= 0)
    aliased, reduction = _mark_dependent(gram.copy()), np.eye(len(columns))
    if (moved := aliased & (gram.diagonal() > 0)).any():
        null = np.eye(len(columns))[:, moved]
        null[~aliased] = -np.linalg.solve(gram[~aliased][:, ~aliased], gram[~aliased][:, moved])
        null[np.abs(null) < _ROUNDING * np.abs(null).max(axis=0)] = 0
        reported = contrasts[:, columns] @ null
        reported[np.abs(reported) < _ROUNDING * np.abs(contrasts[:, columns]) @ np.abs(null)] = 0
        reduction[:, moved] -= reported @ np.linalg.pinv(reported[moved])
    reduction[aliased] = 0
    return aliased, reduction


def _sum_gram(block: TaskBlock, width: int) -> Array:
    X = block.X[:, :width]
    return X.T @ X


@kernel
def _mark_dependent(gram: Array) -> Array:
    """Overwrite `gram` by Gaussian elimination in the order of its columns."""
    size, dependent, norms = len(gram), np.zeros(len(gram), np.bool_), np.empty(len(gram))
    for j in range(size):
        norms[j] = gram[j, j]
    for j in range(size):
        dependent[j] = not gram[j, j] > _TOLERANCE * norms[j]
        for a in range(j + 1, 0 if dependent[j] else size):
            factor = gram[j, a] / gram[j, j]
            for b in range(np.uint64(a), np.uint64(size)):
                gram[a, b] -= factor * gram[j, b]
    return dependent
