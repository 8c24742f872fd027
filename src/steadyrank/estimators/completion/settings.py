"""From the completer's parameters to the solver's settings."""

import numbers
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from steadyrank.estimators.inputs.bounds import check_bounds
from steadyrank.estimators.inputs.checks import (
    check_auto_or_number,
    check_auto_or_rank,
    check_choice,
    check_flag,
    check_stopping,
)
from steadyrank.solvers.completion.result import Settings

# A sweep costs rank² for each entry and rank³ for each row and column.
RANK_LIMIT = 500


def read_settings(model: Any, shape: tuple[int, int]) -> Settings:
    """Return the checked settings of `model` for a matrix of this shape."""
    tol = check_auto_or_number(model.tol, "tol", zero=False)
    check_stopping(tol or 1, model.max_iter)
    check_choice(model.link, "link", ("auto", "identity"))
    limit, bounds = _check_limit(model.max_abs), check_bounds(model.bounds)
    if bounds and (bounds[0] > limit or bounds[1] < -limit):
        raise ValueError(f"No value within bounds={model.bounds!r} meets max_abs={limit:g}.")
    return Settings(
        alpha=check_auto_or_number(model.alpha, "alpha", zero=False),
        delta=check_auto_or_number(model.delta, "delta", zero=False, infinite=True),
        rank=check_auto_or_rank(model.rank, min(*shape, RANK_LIMIT)),
        max_abs=limit,
        debias=check_flag(model.debias, "debias"),
        biases=check_flag(model.fit_biases, "fit_biases"),
        tol=tol,
        max_sweeps=int(model.max_iter),
        seed=int(check_random_state(model.random_state).randint(2**31 - 1)),
        bounds=bounds,
        bend=model.link == "auto",
    )


def _check_limit(max_abs: Any) -> float:
    if max_abs is None:
        return np.inf
    if not isinstance(max_abs, numbers.Real) or not float(max_abs) > 0:
        raise ValueError(f"max_abs must be None or a number above 0, not {max_abs!r}.")
    return float(max_abs)
