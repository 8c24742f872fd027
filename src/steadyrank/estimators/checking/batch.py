"""All the checks of a batch."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.checking.faults import Tests
from steadyrank.estimators.checking.suspects import (
    Suspects,
    find_suspect_cells,
    find_suspect_responses,
)
from steadyrank.estimators.checking.training import summarize_training
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.inputs.columns import mark_missing
from steadyrank.solvers.profile import SIGNIFICANCE, Fault


class Findings(NamedTuple):
    """`faults` come with their column's position: -1 for the response, and None for the batch."""

    faults: list[tuple[int | None, Fault]]
    suspects: Suspects
    has_profile: bool


def check_batch(
    model: Any,
    X: dict[Any, Array],
    y: Array | None,
    groups: Mapping[int, Array],
    max_share: float | None,
) -> Findings:
    """X has the training table's columns, and `groups` the known labels of some of them.

    `max_share` is the share of rows that may be suspect. Without it, each column is held to its
    share of suspects in training.
    """
    training, columns = summarize_training(model), list(X.values())
    count, names = len(columns[0]), [f"column {name!r}" for name in X]
    features = getattr(model, "features_", None)
    categories, dates = (features.categories, features.dates) if features else ({}, [])
    # Dates move on by their nature.
    numbers = np.full((count, len(training.numeric)), np.nan)
    for k, j in enumerate(training.numeric):
        numbers[:, k] = np.nan if j in dates else columns[j]
    X = {k: np.where(np.isinf(x), np.nan, x) if x.dtype.kind == "f" else x for k, x in X.items()}
    missing_masks = [mark_missing(x) for x in X.values()]
    suspects = find_suspect_cells(model, training, X, numbers)
    indices = {int(j): k for k, j in enumerate(training.numeric)}
    used = [*(features.positions if features else []), *groups]
    tests = Tests(training, count, SIGNIFICANCE / (3 * len(used) + 1))

    def check_column(j: int) -> Iterator[Fault]:
        values, own = columns[j][~missing_masks[j]], suspects.positions == j
        if training.missing_counts is not None:
            yield from tests.check_rate(
                "missing values",
                "values are missing",
                count - len(values),
                training.missing_counts[j],
            )
        if j in indices:
            values = numbers[:, indices[j]].copy()
            # A few outlier cells are no change of the distribution, but a majority is.
            values[suspects.rows[own] if 2 * own.sum() < count else []] = np.nan
            yield from tests.check_numbers(indices[j], np.where(np.isinf(values), np.nan, values))
        elif j in groups and len(values):
            yield from tests.check_groups(groups[j], values, names[j])
        elif j in categories and len(values):
            yield from tests.check_category(j, categories[j], values, names[j])

    faults: list[tuple[int | None, Fault]] = [
        (j, x) for j in dict.fromkeys(used) for x in check_column(j)
    ]
    if y is not None:
        incomplete = get_job(model) in ("lasso", "multitask") and model._repairs.accepts_missing
        optional = model.features_.positions if incomplete else []
        missing = [mark_missing(y), *(x for j, x in enumerate(missing_masks) if j not in optional)]
        if len(rows := np.flatnonzero(~np.any(missing, axis=0))):
            found = find_suspect_responses(model, {k: x[rows] for k, x in X.items()}, y[rows])
            found = found._replace(rows=rows[found.rows], values=found.values.astype(object))
            suspects = Suspects(*map(np.concatenate, zip(suspects, found, strict=True)))
    faults += _check_suspect_shares(tests, suspects, max_share)
    order = np.lexsort([suspects.positions, suspects.rows])
    complete = training.profile is not None or not len(training.numeric)
    return Findings(faults, Suspects(*(x[order] for x in suspects)), complete)


def _check_suspect_shares(
    tests: Tests, suspects: Suspects, max_share: float | None
) -> list[tuple[int | None, Fault]]:
    if max_share is not None:
        share = len(np.unique(suspects.rows)) / tests.row_count
        reason = f"{share:.2%} of the rows are suspect, and --max-share is {max_share:g}."
        return [(None, Fault("wrong values", reason))] if share > max_share else []
    old = np.append(tests.training.outliers, tests.training.flagged_rows)
    return [
        (int(j), fault)
        for j, count in zip(*np.unique(suspects.positions, return_counts=True), strict=True)
        for fault in tests.check_rate("wrong values", "values look wrong", int(count), old[j])
    ]
