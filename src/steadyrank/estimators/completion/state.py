"""What a saved completer holds.

Each side has one line more than it has labels, which stands for any line that was not seen. Its
factors are the two coordinates of the biases and then the components, without the solver's padding.
The noise model is in standardised units on the scale of the link.
"""

import re
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from steadyrank.core.noise.mixtures import NODES
from steadyrank.estimators.completion.growth import SIDES
from steadyrank.estimators.completion.side_features import Encoder
from steadyrank.estimators.inputs.checks import check_choice
from steadyrank.estimators.saving.intervals import INTERVAL_SHAPES, read_intervals, write_intervals
from steadyrank.estimators.saving.parts import (
    COLUMNS,
    FEATURES,
    NO_RESIDUALS,
    VALIDATION,
    read_features,
)
from steadyrank.estimators.saving.records import (
    NOISE_SHAPES,
    add_prefix,
    mark_optional,
    read_noise,
    write_noise,
)
from steadyrank.estimators.saving.state import Part, State, declare_attributes, has_entries
from steadyrank.solvers.completion.factors import BIASES, pack_columns
from steadyrank.solvers.completion.link import POWERS, Link
from steadyrank.solvers.completion.model import LowRankModel, Margin
from steadyrank.solvers.completion.variational.inlier_weights import OutlierDetector

_SIDE = {
    "factors": "{side}_lines coordinates",
    "factor_variances": "{side}_lines coordinates",
    "noise_variances": "{side}_lines",
    "bias_trend": "two",
    "prior_precisions": "coordinates",
    "usual_count": "number",
    "feature_coef": "{side}_terms coordinates?",
    "feature_offset": "coordinates?",
}
_SHAPES = {
    **{f"{s}_{n}": shape.format(side=s) for s in ("row", "column") for n, shape in _SIDE.items()},
    **dict.fromkeys(["centre", "unit", "level", "lowest", "highest", "mean_weight"], "number"),
    "link": "any",
    "link_knee": "number",
    "link_terms": "_",
    **dict.fromkeys(["usual_variance", "harmless_residual"], "number"),
    **dict.fromkeys(["contested_reach", "wary"], "number"),
    "value_densities": "two noise_nodes?",
    **NOISE_SHAPES,
    **INTERVAL_SHAPES,
}


def _write_completer(estimator: Any) -> State:
    model = estimator.model_
    size = BIASES + model.rank
    state = {
        "centre": model.center,
        "unit": model.unit,
        "level": model.level,
        "lowest": model.bounds[0],
        "highest": model.bounds[1],
        "mean_weight": model.mean_weight,
        "link": model.link.name,
        "link_knee": model.link.knee,
        "link_terms": np.array(model.link.terms),
        "usual_variance": model.detector.usual_variance,
        "harmless_residual": model.detector.harmless,
        "contested_reach": model.detector.radius,
        "wary": model.detector.use_cauchy,
        "value_densities": model.detector.densities,
        **write_intervals(model.quantiles),
        **write_noise([model.detector.noise]),
    }
    for side, margin in (("row", model.rows), ("column", model.columns)):
        state |= {
            f"{side}_factors": margin.factors[:, :size],
            f"{side}_factor_variances": margin.variances[:, :size],
            f"{side}_noise_variances": margin.noise,
            f"{side}_bias_trend": margin.trend,
            f"{side}_prior_precisions": margin.precision[:size],
            f"{side}_usual_count": margin.usual_count,
            f"{side}_feature_offset": None if margin.offset is None else margin.offset[:size],
            f"{side}_feature_coef": None
            if margin.coefficients is None
            else margin.coefficients[:, :size],
        }
    return state


def _read_margin(state: State, side: str) -> Margin:
    factors, precision = pack_columns(state[f"{side}_factors"]), state[f"{side}_prior_precisions"]
    return Margin(
        factors,
        pack_columns(state[f"{side}_factor_variances"]),
        state[f"{side}_noise_variances"],
        state[f"{side}_bias_trend"],
        np.append(precision, np.full(factors.shape[1] - len(precision), np.inf)),
        state[f"{side}_usual_count"],
        None
        if (coefficients := state[f"{side}_feature_coef"]) is None
        else pack_columns(coefficients),
        None
        if (offset := state[f"{side}_feature_offset"]) is None
        else pack_columns(offset[None])[0],
    )


def _read_detector(state: State) -> OutlierDetector:
    names = "usual_variance", "harmless_residual", "contested_reach", "wary"
    detector = OutlierDetector(read_noise(state, 1)[0], *(state[name] for name in names))
    if state["value_densities"] is None:
        return detector
    densities = [np.interp(NODES, state["noise_nodes"], x) for x in state["value_densities"]]
    return replace(detector, densities=np.array(densities))


def _read_completer(state: State) -> dict[str, Any]:
    check_choice(state["link"], "its link", POWERS)
    if len(terms := tuple(state["link_terms"].tolist())) != len(Link.terms):
        raise ValueError(f"its 'link_terms' are not {len(Link.terms)} numbers")
    model = LowRankModel(
        _read_margin(state, "row"),
        _read_margin(state, "column"),
        state["row_factors"].shape[1] - BIASES,
        state["centre"],
        state["unit"],
        Link(state["link"], state["link_knee"], terms),
        _read_detector(state),
        state["mean_weight"],
        state["level"],
        (state["lowest"], state["highest"]),
        read_intervals(state),
    )
    return {"model_": model}


# A side's features are saved as an estimator's are, with the side before each name and axis.
_ENCODER = {
    **FEATURES.shapes,
    "n_features_in": "number",
    "term_limits": "pair terms",
    "term_means": "terms",
    "term_scales": "terms",
}
ENCODER_SHAPES = mark_optional(
    {
        f"{side}_{name}": re.sub(r"\b(?!number)(?=[a-z])", f"{side}_", shape)
        for side in SIDES
        for name, shape in _ENCODER.items()
    }
)


def _write_encoders(model: Any) -> State:
    state: State = dict.fromkeys(ENCODER_SHAPES)
    for side, encoder in zip(SIDES, model._encoders, strict=True):
        if encoder is not None:
            own = FEATURES.write(SimpleNamespace(features_=encoder.features))
            values = *own.values(), encoder.features.width, *encoder[1:]
            state |= add_prefix(side, dict(zip(_ENCODER, values, strict=True)))
    return state


def _read_encoder(state: State, side: str) -> Encoder | None:
    required = [
        f"{side}_{name}"
        for name in (*_ENCODER, "feature_coef", "feature_offset")
        if name != "column_names"
    ]
    if not has_entries(state, required):
        return None
    own = {name: state[f"{side}_{name}"] for name in _ENCODER}
    return Encoder(read_features(own), own["term_limits"], own["term_means"], own["term_scales"])


_NUMBERS = "rank", "alpha", "delta", "scale", "dual_gap", "n_iter"
COMPLETER = (
    *COLUMNS,
    VALIDATION,
    Part(("model_",), _SHAPES, _write_completer, _read_completer),
    Part(
        ("_encoders",),
        ENCODER_SHAPES,
        _write_encoders,
        lambda state: {"_encoders": [_read_encoder(state, side) for side in SIDES]},
    ),
    declare_attributes(spectrum="_"),
    declare_attributes(**dict.fromkeys(_NUMBERS, "number")),
    NO_RESIDUALS,
    declare_attributes(row_labels="_", column_labels="_", outliers="_?"),
)
