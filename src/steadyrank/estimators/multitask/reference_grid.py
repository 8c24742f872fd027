"""The rows at which marginal means are taken."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.dates import to_days
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.inputs.checks import build_unknown_error
from steadyrank.estimators.multitask.scaling import TaskScaling

MAX_MEANS = 2000


def build_reference_grid(
    features: Features, scaling: TaskScaling, column: Any, at: Mapping[Any, Any]
) -> tuple[dict[str, Array], Array]:
    """Return the values of `column`, or of a list of columns, and a row of terms for each mean."""
    columns = column if isinstance(column, list | tuple) else [column]
    positions = list(dict.fromkeys(_find_feature(features, x) for x in columns))
    given = {_find_feature(features, name): values for name, values in at.items()}
    if not scaling.intercept or not positions:
        raise ValueError("Marginal means need a model with an intercept, and at least one column.")
    owners, base, options = features.list_term_columns(), scaling.centres.copy(), {}
    for position in sorted({*features.categories, *given, *positions}):
        options[position] = _list_values(features, position, given.get(position))
        base[owners == position] = options[position][1].mean(axis=0)
    sizes = [len(options[position][0]) for position in positions]
    if (count := np.prod(sizes, dtype=float)) > MAX_MEANS:
        raise ValueError(f"{columns!r} has {count:,.0f} combinations; the limit is {MAX_MEANS:,}.")
    cells, keys = np.array(list(product(*map(range, sizes)))), {}
    terms = np.tile(base, (len(cells), 1))
    for position, indices in zip(positions, cells.T, strict=True):
        labels, rows = options[position]
        keys[features.get_name(position)], terms[:, owners == position] = (
            labels[indices],
            rows[indices],
        )
    return keys, terms


def _find_feature(features: Features, column: Any) -> int:
    try:
        return features.find_feature(column, "column")
    except ValueError:
        raise build_unknown_error(
            "feature", column, list(map(features.get_name, features.positions))
        ) from None


def _list_values(features: Features, position: int, given: Any) -> tuple[Array, Array]:
    """Return the values that are `given`, or all levels, and their rows of the feature's terms."""
    name = features.get_name(position)
    values = list(given) if np.ndim(given) else [given]
    if position in features.categories:
        levels = features.categories[position].levels
        known = levels.tolist()
        for value in (x for x in values if given is not None and x not in known):
            raise build_unknown_error(f"level of {name}", value, known)
        indices = range(len(known)) if given is None else [known.index(x) for x in values]
        return levels[indices], np.eye(len(known))[indices]
    if given is None:
        raise ValueError(
            f"{name!r} is no category, so give its values, as in at={{{name!r}: [1, 2]}}."
        )
    try:
        dated = position in features.dates
        labels = np.array(
            values, "datetime64[us]" if dated and isinstance(values[0], str) else object
        )
        numbers = to_days(labels, name, False) if dated else labels.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"In at, {given!r} is not a value of {name!r}: {error}") from None
    if not (len(numbers) and np.isfinite(numbers).all()):
        raise ValueError(f"In at, {name!r} needs finite values, not {given!r}.")
    return labels, numbers[:, None]
