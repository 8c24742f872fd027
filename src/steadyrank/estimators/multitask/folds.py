"""Cross-validation in which every task has rows on both sides: at random, or in time order."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from steadyrank.core.types import Array
from steadyrank.estimators.multitask.splits import split_last_periods, split_within_tasks


class WithinTaskKFold(BaseCrossValidator):
    """K folds that each hold an equal share of every task's rows.

    `task` is the name or position of the task column of X. With `shuffle=False` a task's folds
    are runs of its rows. A task with one row is always in the training part.
    """

    def __init__(
        self, n_splits: int = 5, *, task: Any, shuffle: bool = True, random_state: Any = 0
    ) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise ValueError(f"n_splits must be a whole number of at least 2, not {n_splits!r}.")
        self.n_splits = n_splits
        self.task = task
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of the training rows and of the test rows, for each fold."""
        return split_within_tasks(X, self.n_splits, self.task, self.shuffle, self.random_state)


class LastPeriodsSplit(BaseCrossValidator):
    """Forecasts from `n_splits` origins: each trains on the periods before it, and tests on the
    next.

    `time` is the name or position of the time column of X. A test part has `horizon` periods, by
    default 15% of them and at most 8. The test parts follow each other, up to the last period. With
    `task`, they leave out the tasks that have no earlier row.
    """

    def __init__(
        self, n_splits: int = 3, *, time: Any, task: Any = None, horizon: int | None = None
    ) -> None:
        for name, value in {
            "n_splits": n_splits,
            "horizon": 1 if horizon is None else horizon,
        }.items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
        self.n_splits = n_splits
        self.time = time
        self.task = task
        self.horizon = horizon

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of origins."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of the training rows and of the test rows, from the earliest origin on."""
        return split_last_periods(X, self.n_splits, self.time, self.task, self.horizon)
