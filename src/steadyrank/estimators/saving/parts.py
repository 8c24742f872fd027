"""The parts of the declared state that several estimators have."""

from typing import Any

import numpy as np

from steadyrank.estimators.design.categories import Categories
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.saving.records import PROFILE_SHAPES, read_optional, write_optional
from steadyrank.estimators.saving.state import (
    Part,
    State,
    declare_attributes,
    declare_optional,
    has_entries,
)
from steadyrank.solvers.profile import Profile
from steadyrank.solvers.validation import ValidationCurve

COLUMNS = declare_attributes(n_features_in="number"), declare_optional(feature_names_in="columns")


def _write_features(model: Any) -> State:
    features = model.features_
    return {
        "column_names": features.names,
        "feature_columns": np.array(features.positions, np.int64),
        "date_columns": np.array(features.dates, np.int64),
        "text_columns": np.array(list(features.categories), np.int64),
        "levels": [column.levels for column in features.categories.values()],
        "level_counts": [column.counts for column in features.categories.values()],
        "first_level_is_baseline": features.baseline,
        "levels_ignore_case": any(column.ignores_case for column in features.categories.values()),
    }


def read_features(state: State) -> Features:
    """Return the `features_` that a state describes."""
    columns = (
        Categories(levels, counts, ignores_case=state.get("levels_ignore_case", True))
        for levels, counts in zip(state["levels"], state["level_counts"], strict=True)
    )
    return Features(
        state["n_features_in"],
        state["column_names"],
        state["feature_columns"].tolist(),
        dict(zip(state["text_columns"].tolist(), columns, strict=True)),
        state["date_columns"].tolist(),
        state["first_level_is_baseline"],
    )


FEATURES = Part(
    ("features_",),
    {
        "column_names": "columns?",
        "feature_columns": "features",
        "date_columns": "_",
        "text_columns": "text_columns",
        "levels": "text_columns _",
        "level_counts": "text_columns _",
        "first_level_is_baseline": "number",
        "levels_ignore_case": "number",
    },
    _write_features,
    lambda state: {"features_": read_features(state)},
)

_CURVE = {"parameter": "any?", "values": "trials?", "scores": "trials?", "chosen": "number?"}


def _read_curve(state: State) -> dict[str, Any]:
    names = [f"validation_{name}" for name in _CURVE]
    curve = ValidationCurve(*(state[name] for name in names)) if has_entries(state, names) else None
    return {"validation_": curve}


VALIDATION = Part(
    ("validation_",),
    {f"validation_{name}": shape for name, shape in _CURVE.items()},
    lambda model: {f"validation_{n}": getattr(model.validation_, n, None) for n in _CURVE},
    _read_curve,
)

# A flagged row's residual and prediction give its value away, so `corruption_` is never written.
NO_RESIDUALS = Part(
    ("corruption_",),
    {},
    lambda model: {},
    lambda state: {
        "corruption_": None if state["outliers"] is None else np.where(state["outliers"], np.nan, 0)
    },
)
PROFILE = Part(
    ("_profile",),
    PROFILE_SHAPES,
    lambda model: write_optional("profile", Profile, model._profile),
    lambda state: {"_profile": read_optional(state, "profile", Profile)},
)
