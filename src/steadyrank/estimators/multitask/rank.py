"""The paper's choice of the rank."""

from typing import Any

from steadyrank.estimators.multitask.regressor import MultiTaskRegressor
from steadyrank.solvers.multitask.rlmtl.spectral import select_rank_by_threshold


def select_rank(
    X: Any,
    y: Any,
    *,
    task: Any,
    t1: float = 1,
    t2: float = 0.05,
    radius: float = 5,
    max_rank: float | None = None,
    n_target: int | None = None,
    family: Any = "gaussian",
    fit_intercept: bool = False,
) -> int:
    """Algorithm 3 of Tian, Gu and Feng, whose constants assume unit noise and unit features.

    It counts the singular values of the tasks' own fits, capped in length at `radius` and divided
    by √T, that reach t1 · √((p + log T)/n) + t2 · radius · max_rank^(−3/4); n is the mean number
    of rows. For transfer to a task with `n_target` rows, the root is at least √(p/n_target).
    `max_rank` is a guess at an upper bound: by default √T, or √(T n/n_target).

    For a choice that does not depend on units, fit with `rank="auto"` and read `rank_`.
    """
    sizes = {"radius": radius, "max_rank": max_rank, "n_target": n_target}
    for name, value in {**sizes, "t1": t1, "t2": t2}.items():
        if value is not None and not (value > 0 if name in sizes else value >= 0):
            raise ValueError(f"{name} must be positive, not {value!r}.")
    own = MultiTaskRegressor(
        task,
        method="separate",
        family=family,
        robust=False,
        fit_intercept=fit_intercept,
        standardize=False,
    ).fit(X, y)
    rows = float(own.task_sizes_.mean())
    return select_rank_by_threshold(
        own.coef_, rows, t1=t1, t2=t2, radius=radius, max_rank=max_rank, target_rows=n_target
    )
