"""The rows of each training and test part. Unlike `folds`, it is quick to import."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from steadyrank.core.types import Array
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.sources import encode_tasks
from steadyrank.estimators.multitask.times import read_times

_TEST_SHARE, _MAX_HORIZON = 0.15, 8


def split_within_tasks(
    X: Any, n_splits: int, task: Any, shuffle: bool, random_state: Any
) -> Iterator[tuple[Array, Array]]:
    """Yield the parts of `WithinTaskKFold`."""
    table = Table(X)
    codes = encode_tasks(table, None if task is None else table.find_column(task))[1]
    sizes, rows = np.bincount(codes), np.arange(len(codes))
    if shuffle:
        rows = check_random_state(random_state).permutation(rows)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rows, sizes = rows[sizes[codes[rows]] > 1], sizes[sizes > 1]
    if len(rows) < n_splits:
        raise ValueError(
            f"{n_splits} folds need more rows than the {len(rows)} that can be held out."
        )
    # Dealing the rows in turn balances the folds; sorting makes them runs within each task.
    dealt, owners = (
        np.arange(len(rows)) % n_splits,
        np.repeat(np.arange(len(sizes)), sizes),
    )
    folds = np.full(len(codes), -1)
    folds[rows] = np.sort(owners * n_splits + dealt) % n_splits
    for fold in range(n_splits):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def split_last_periods(
    X: Any, n_splits: int, time: Any, task: Any, horizon: int | None
) -> Iterator[tuple[Array, Array]]:
    """Yield the parts of `LastPeriodsSplit`."""
    table = Table(X)
    position = table.find_column(time)
    times = read_times(table, position, table.kinds[position] == "dates")
    tasks, codes = encode_tasks(table, None if task is None else table.find_column(task))
    periods, indices = np.unique(times, return_inverse=True)
    horizon = horizon or int(np.clip(round(_TEST_SHARE * len(periods)), 1, _MAX_HORIZON))
    if (first := len(periods) - n_splits * horizon) < 2:
        raise ValueError(
            f"{n_splits} test parts of {horizon} periods need at least "
            f"{n_splits * horizon + 2} periods, but the time has {len(periods)}."
        )
    for origin in range(first, len(periods), horizon):
        train = indices < origin
        seen = np.bincount(codes[train], minlength=len(tasks)) > 0
        yield (
            np.flatnonzero(train),
            np.flatnonzero(~train & (indices < origin + horizon) & seen[codes]),
        )
