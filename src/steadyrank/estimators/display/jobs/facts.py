"""Facts that several kinds of model have."""

from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.display.summary import Fact, Listing
from steadyrank.estimators.display.text import format_count, format_value


def get_flags(model: Any) -> Array | None:
    """`outliers_`, unless the flags stayed on a cluster."""
    return model.outliers_ if isinstance(model.outliers_, np.ndarray) else None


def describe_treatment(model: Any) -> str:
    if model.delta_ == np.inf:
        return "fitted with every response as an inlier."
    return "fitted so that wrong responses cannot pull it far." + describe_moved_mean(model)


def describe_moved_mean(model: Any) -> str:
    observed, inlier_mean, _, flagged = model._means
    if not flagged or observed is None:
        return ""
    return (
        f" Leaving out the {format_count(flagged, 'flagged response')} moves the mean from "
        f"{format_value(observed)} to {format_value(inlier_mean)}."
    )


def list_mean_facts(model: Any) -> list[Fact]:
    observed, inlier_mean, predicted, flagged = model._means
    return [
        Fact("observed_mean", "Mean observed", observed),
        Fact("believed_mean", "Mean without the flagged", inlier_mean if flagged else None),
        Fact("predicted_mean", "Mean predicted", predicted),
    ]


def list_huber_facts(model: Any, units: str) -> list[Fact]:
    return [
        Fact("scale", "Noise level", model.scale_),
        build_flagged_fact(model, units),
        Fact("alpha", "Penalty (alpha)", model.alpha_),
        Fact("delta", "Threshold (delta)", model.delta_),
        # After the refit, the missing value is that of a starting point, and certifies nothing.
        Fact("dual_gap", "Duality gap", None if model.debias else model.dual_gap_),
    ]


def build_flagged_fact(model: Any, units: str) -> Fact:
    found = get_flags(model)
    return Fact("n_outliers", f"{units} flagged", None if found is None else int(found.sum()))


def list_feature_facts(model: Any) -> list[Fact]:
    return [
        Fact("n_feature_gaps", "Missing feature values", int(model.feature_gaps_.sum()) or None),
        Fact("n_feature_outliers", "Feature cells flagged", len(model._repairs.cells) or None),
    ]


def list_outlier_cells(model: Any) -> Listing | None:
    repairs = getattr(model, "_repairs", None)
    if repairs is None or not len(repairs.cells):
        return None
    (rows, positions), features = repairs.cells.T, model.features_
    names = [f"x{j}" if features.names is None else str(features.names[j]) for j in positions]
    expected: Any = repairs.expected
    if np.isin(positions, features.dates).any():
        pairs = zip(positions, expected, strict=True)
        expected = [f"day {x:.0f}" if j in features.dates else x for j, x in pairs]
    return Listing(
        "feature_outliers",
        "Flagged feature cells",
        "Each is far from its column, and the rest of its row does not bear it out. The fit took "
        "it as missing, and used the expected value.",
        {"position": rows, "feature": names, "expected": expected},
    )


def list_known_facts(*facts: Fact) -> tuple[Fact, ...]:
    return tuple(fact for fact in facts if fact.value is not None)
