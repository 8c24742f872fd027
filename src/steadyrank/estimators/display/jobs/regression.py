"""The summary of a lasso or a trace regression."""

from typing import Any

import numpy as np

from steadyrank.estimators.display.jobs.facts import (
    build_flagged_fact,
    describe_treatment,
    list_feature_facts,
    list_huber_facts,
    list_known_facts,
    list_mean_facts,
    list_outlier_cells,
)
from steadyrank.estimators.display.summary import Fact, Listing, Summary
from steadyrank.estimators.display.text import format_count


def describe_lasso(model: Any) -> Summary:
    if hasattr(model, "classes_"):
        return _describe_classifier(model)
    kept = np.flatnonzero(model.coef_)
    # A model from 0.1.0 does not know its features' scales.
    known = model.feature_scales_ is not None
    effects = model.coef_ * (model.feature_scales_ if known else 1)
    kept = kept[np.argsort(-np.abs(effects[kept]), kind="stable")]
    columns = {"feature": [model.coef_names_[j] for j in kept], "coefficient": model.coef_[kept]}
    return Summary(
        type(model).__name__,
        "Robust lasso",
        f"A linear model that uses {len(kept):,} of {format_count(len(model.coef_), 'feature')}, "
        + describe_treatment(model),
        list_known_facts(
            Fact("n_rows", "Rows", len(model.outliers_)),
            Fact("n_features", "Features", len(model.coef_)),
            Fact("n_selected", "Features kept", len(kept)),
            Fact("intercept", "Intercept", float(model.intercept_)),
            *list_mean_facts(model),
            *list_feature_facts(model),
            *list_huber_facts(model, "Rows"),
            Fact(
                "l1_ratio",
                "Share of lasso (l1_ratio)",
                None if model.l1_ratio_ == 1 else model.l1_ratio_,
            ),
        ),
        (
            Listing(
                "coefficients",
                "Coefficients",
                "The change in the prediction when a feature rises by one of its own units (the "
                "coefficient), or by one standard deviation (the effect).",
                columns | ({"effect": effects[kept]} if known else {}),
            ),
            *filter(None, [list_outlier_cells(model)]),
        ),
    )


def _describe_classifier(model: Any) -> Summary:
    effects, used = model.coef_ * model.feature_scales_, int(model.coef_.any(axis=0).sum())
    classes, terms = np.nonzero(effects)
    order = np.argsort(-np.abs(effects[classes, terms]), kind="stable")
    classes, terms = classes[order], terms[order]
    columns = {
        "feature": [model.coef_names_[j] for j in terms],
        "class": model.classes_[-len(effects) :][classes],
        "coefficient": model.coef_[classes, terms],
        "effect": effects[classes, terms],
    }
    words = "allows for flipped labels" if model.robust else "believes every label"
    return Summary(
        type(model).__name__,
        "Robust lasso for classes",
        f"A logistic model that uses {used:,} of "
        f"{format_count(len(model.coef_names_), 'feature')}, and {words}.",
        list_known_facts(
            Fact("n_rows", "Rows", len(model.outliers_)),
            Fact("n_classes", "Classes", len(model.classes_)),
            Fact("n_features", "Features", len(model.coef_names_)),
            Fact("n_selected", "Features kept", used),
            *list_feature_facts(model),
            build_flagged_fact(model, "Rows"),
            Fact("flip_rate", "Share of flipped labels", float(model.flip_rate_)),
            Fact("alpha", "Penalty (alpha)", float(model.alpha_)),
            Fact("l1_ratio", "Share of lasso (l1_ratio)", float(model.l1_ratio_)),
        ),
        (
            Listing(
                "coefficients",
                "Coefficients",
                "The change in the class's log-odds when a feature rises by one of its own units "
                "(the coefficient), or by one standard deviation (the effect).",
                columns,
            ),
            *filter(None, [list_outlier_cells(model)]),
        ),
    )


def describe_trace(model: Any) -> Summary:
    shape = "{} x {}".format(*model.coef_.shape)
    return Summary(
        type(model).__name__,
        "Trace regression",
        f"A linear model on {shape} matrices whose coefficients have rank {model.rank_}, "
        + describe_treatment(model),
        list_known_facts(
            Fact("n_rows", "Samples", len(model.outliers_)),
            Fact("shape", "Matrix shape", shape),
            Fact("rank", "Rank", int(model.rank_)),
            Fact("intercept", "Intercept", float(model.intercept_)),
            *list_mean_facts(model),
            *list_huber_facts(model, "Samples"),
        ),
    )
