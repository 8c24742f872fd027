"""A completer of format version 1."""

from typing import Any

import numpy as np
from scipy.special import expit

from steadyrank.estimators.saving.state import State

# The odds of an outlier value were a histogram, in which these bins are within 2.4 of the centre.
_USUAL_BINS = slice(40, 88)
_NODES = np.linspace(-10, 10, 201)


def upgrade_state(state: State) -> State:
    """`state` has the old attributes, without their underscores."""
    model = state.pop("model")
    size = 2 + model.rank
    for side, margin in (("row", model.rows), ("column", model.columns)):
        state |= {
            f"{side}_factors": margin.factors[:, :size],
            f"{side}_factor_variances": margin.variances[:, :size],
            f"{side}_noise_variances": margin.noise,
            f"{side}_bias_trend": margin.trend,
            f"{side}_prior_precisions": margin.precision[:size],
            f"{side}_usual_count": margin.usual_count,
        }
    return (
        state
        | _upgrade_noise(model)
        | {
            "centre": model.center,
            "unit": model.unit,
            "level": 0.0,
            "lowest": -model.limit,
            "highest": model.limit,
            "mean_weight": 1.0,
            "link": "identity",
            "link_knee": 1.0,
            "link_terms": np.array([0.0, 0.0, 1.0, 0.0]),
        }
    )


def _upgrade_noise(model: Any) -> State:
    """Normal noise against outliers of one density: the histogram's mean near the centre."""
    variance = float(model.rows.noise[-1] * model.columns.noise[-1])
    slack = float(model.columns.slack[-1])
    odds = float(model.odds[_USUAL_BINS].mean()) / model.leniency
    excess = np.maximum(_NODES**2 - min(slack / variance, 1e3), 0)
    inlier = expit(-excess / 2 - np.log(odds * np.sqrt(2 * np.pi * variance) + 1e-300))
    return {
        "usual_variance": variance,
        "harmless_residual": slack**0.5 if odds else np.inf,
        "contested_reach": np.inf,
        "wary": False,
        "noise_resolution": [0.0],
        "noise_atoms": [(np.nan, np.nan)],
        "noise_knots": [np.array([-1.0, 1.0])],
        "noise_centres": [np.zeros(2)],
        "noise_scales": [np.full(2, variance**0.5)],
        "noise_nodes": _NODES,
        "noise_inlier": [inlier],
        "noise_weight": [inlier],
    }
