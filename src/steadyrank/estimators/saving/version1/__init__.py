"""From the state of format version 1 to that of version 2.

Version 1 held an estimator's `__dict__`, with records of solver classes, which the codec reads as
namespaces. It left its grids to the code, so they are written out here.
"""

from typing import Any

import numpy as np

from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.means import MEANS
from steadyrank.estimators.saving.parts import read_features
from steadyrank.estimators.saving.state import State
from steadyrank.estimators.saving.version1 import completer, imputer, multitask
from steadyrank.estimators.saving.version2 import REPAIR_ENTRIES


def upgrade_state(estimator: str, old: State, settings: State) -> tuple[State, dict[str, Any]]:
    """Return the state, and the attributes that this file has but no later one does."""
    state = {name[:-1]: value for name, value in old.items() if name.endswith("_")}
    state.setdefault("feature_names_in", None)
    curve = state.pop("validation")
    for name in ("parameter", "values", "scores", "chosen"):
        state[f"validation_{name}"] = getattr(curve, name, None)
    if estimator != "MatrixCompleter":
        state |= _upgrade_features(state.pop("features"))
    if estimator == "MatrixCompleter":
        state = completer.upgrade_state(state)
    if estimator == "LowRankImputer":
        state = imputer.upgrade_state(state, old)
    if estimator not in ("MatrixCompleter", "LowRankImputer"):
        state |= dict.fromkeys(MEANS.shapes)
    if estimator == "RobustLasso":
        state |= {"l1_ratio": 1.0, "feature_scales": None, **dict.fromkeys(REPAIR_ENTRIES)}
    if estimator.startswith("MultiTask"):
        for name in ("anchor_coef", "objective", "subspace_penalty", "correction_penalty"):
            state.setdefault(name, None)
        state |= multitask.upgrade_state(
            old, Contrasts(read_features(state)), settings.get("family", "binomial")
        )
    return state, {"corruption_": state.pop("corruption")} if "corruption" in state else {}


def _upgrade_features(features: Any) -> State:
    text = sorted(features.categories)
    return {
        "column_names": features.names,
        "feature_columns": np.array(features.positions, np.int64),
        "date_columns": np.zeros(0, np.int64),
        "text_columns": np.array(text, np.int64),
        "levels": [features.categories[j].levels for j in text],
        "level_counts": [features.categories[j].counts for j in text],
        "first_level_is_baseline": features.baseline,
    }
