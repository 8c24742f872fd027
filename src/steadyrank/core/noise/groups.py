"""The noise level of a group of values, such as a task or a row, as a random effect."""

from typing import Any

import numpy as np

from steadyrank.core.jit import formula
from steadyrank.core.types import Array


def estimate_level_variance(scores: Array, information: Array) -> float:
    """Return the variance between the groups' true log levels, less one standard error.

    Each group has the score and the Fisher `information` of its log level, at the common one.
    """
    squares = information @ information + 1e-300
    return max(float(scores @ scores - information.sum() - np.sqrt(2 * squares)) / squares, 0.0)


@formula
def shrink_level(total: Any, count: Any, prior: Any, prior_count: Any) -> Any:
    """Return the posterior mean of a level from the `total` of `count` observations of it."""
    return (total + prior_count * prior) / (count + prior_count)
