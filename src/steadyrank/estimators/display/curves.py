"""The features that have a curve, and their values as dates, for output tables and plots."""

from typing import Any

import numpy as np

from steadyrank.core.types import Array

_MILLISECONDS_PER_DAY = 86_400_000


def find_curve_features(model: Any) -> dict[int, str]:
    """Return the name of each numeric or date feature, by its position in the training table."""
    features = model.features_
    return {
        position: model.features_.get_name(position)
        for position in features.positions
        if position not in features.categories
    }


def compute_curve(
    model: Any, position: int, level: float
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return a typical task's `get_curve` as arrays: the key columns and the numeric columns."""
    # An integer would be matched against integer column names before positions.
    names = model.features_.names
    return model._compute_curve(position if names is None else names[position], None, level)


def convert_to_dates(days: Array) -> Array:
    """Return days since 1970 as `datetime64[ms]`."""
    return np.round(days * _MILLISECONDS_PER_DAY).astype("datetime64[ms]")
