"""From the state of format version 2 to that of version 3.

Version 2 took levels that differ in letter case as one. A multi-task model held one variance for
every column, 0 where it was common to all tasks, and a second model with common slopes that was
averaged in. A Gaussian dispersion was twice the noise variance.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadyrank.core.families import BUILT_IN, Link
from steadyrank.core.types import Array
from steadyrank.estimators.saving.state import State

_INTERCEPT, _COMMON_SLOPES, _TASK_SLOPES = 1, 2, 3
_CONSTANT, _RAW_COUNT = -1, 1e15
# The mean of z²/(1 + z²) for a normal z.
_NORMAL_SCALE_SCORE = 0.344
_NOISE = tuple(
    f"noise_{x}" for x in ("resolution", "atoms", "knots", "centres", "scales", "inlier", "weight")
)
_REPLACED = (
    *("loadings", "drift_variances", "slope_share", "intercept_share", "log_noise_centre"),
    *("response_codes", "least_variance", "row_covariance", "new_task_covariance"),
    *(
        f"plain_{x}"
        for x in ("mean", "mean_covariance", "loadings", "drift_variances", "dispersion")
    ),
    *(f"group_{x}" for x in ("starts", "intercepts", "intercept_variances", "variances")),
)
_ADDED = (
    *(f"term_{x}" for x in ("columns", "components", "variances", "pools", "units", "loadings")),
    *("label_coef", "label_variances", "noise_score_mean", "noise_power", "noise_factor"),
    *("typical_count", "least_count"),
    *(
        "learned_tasks",
        "noise_variance",
        "mean_squares",
        "ceiling",
        "attenuation",
        "between_errors",
    ),
    *(f"noisy_{x}" for x in ("columns", "signs", "thresholds", "ratios")),
    *(
        f"{scale}_{x}"
        for scale in ("effect", "response")
        for x in ("covariance", "strata", "test_dof", "separation", "null_space")
    ),
    *(
        f"warp_{x}"
        for x in ("lows", "highs", "shifts", "log_means", "log_scales", "tables", "steps")
    ),
    *("warp_deviations", "added_factors", "added_scales", "bounds_features", "summary_jacobian"),
    *("design_means", "factor_means", "response_effects", "response_standard_errors"),
    *(
        "response_freedom",
        "response_between_sd",
        "response_summary",
        "response_coef",
        "response_factors",
    ),
    *(
        f"{owner}_{x}"
        for owner in ("path", "common")
        for x in ("last", "states", "covariances", "knots", "errors", "pending", "factors")
    ),
    *("common_variances", "task_duration", "repeats_periods", "season_lengths"),
    *("season_waves", "timescales", "time_column", "task_information", "within_correlation"),
)
# What a lasso or a multi-task model of version 2 holds of its features' missing values and outlier
# cells.
REPAIR_ENTRIES = (
    *("repaired_rows", "wrong_cells", "feature_gaps"),
    *(f"fill_{x}" for x in ("centres", "units", "indicators", "grouped")),
    *(f"fill_{x}" for x in ("mean", "precision", "loadings", "noise")),
)
_SIDE_FEATURES = (
    *("column_names", "feature_columns", "date_columns", "text_columns", "levels", "level_counts"),
    *("first_level_is_baseline", "levels_ignore_case", "n_features_in", "feature_coef"),
    *("term_limits", "term_means", "term_scales", "feature_offset"),
)
# In version 2, every method had these.
_MERGING = ("merges_copies", "merges_outcomes", "weight_factor")


def upgrade_state(estimator: str, old: State, settings: State) -> tuple[State, dict[str, Any]]:
    """Return the state, and the attributes that this file has but no later one does."""
    if "levels" in old:
        old = old | {"levels_ignore_case": True}
    old = old | _add_cell_rules(estimator, old)
    if estimator == "LowRankImputer":
        old |= dict.fromkeys(["role_group", "role_time", "group_constants", "exact_relations"]) | {
            "role_dated": False
        }
        old |= {"dependence_mean": [], "dependence_covariances": [], "dependence_step": np.empty(0)}
    if estimator == "TraceRegressor":
        old["covariate_coef"] = np.empty(0)
    if estimator == "MatrixCompleter":
        old["value_densities"] = None
        old |= {f"{side}_{name}": None for side in ("row", "column") for name in _SIDE_FEATURES}
    if estimator in ("RobustLasso", "MatrixCompleter"):
        intervals = "interval_knots", "interval_centres", "interval_scales", "residual_quantiles"
        old |= dict.fromkeys([*intervals, "lowest_response"])
    if not estimator.startswith("MultiTask"):
        return old, {}
    state = {name: x for name, x in old.items() if name not in _REPLACED} | dict.fromkeys(_ADDED)
    state |= {"time_origin": 0.0, "time_step": 1.0, "time_is_date": False}
    state["product_terms"] = np.zeros((0, 2), np.int64)
    state["group_columns"] = tuple((position,) for position in old["group_columns"])
    if old["mean"] is None:
        return state | dict.fromkeys(_MERGING), {}
    factor = 0.5 if _has_squared_loss(settings.get("family", "binomial")) else 1.0
    models = [
        _upgrade_model({n: x[k] for n, x in old.items() if _is_per_model(n, x)}, old, factor)
        for k in range(len(old["mean"]))
    ]
    state |= {name: [model[name] for model in models] for name in models[0]}
    return state | _upgrade_noise(old), {}


def _add_cell_rules(estimator: str, old: State) -> State:
    """Return the entries for a model that knows no sentinel, limit or profile."""
    added: State = dict.fromkeys(
        f"profile_{x}" for x in ("counts", "knots", "shares", "modes", "range")
    )
    rules = [f"rule_{x}" for x in ("limits", "sentinels", "masses")]
    if estimator == "MatrixCompleter":
        return {}
    if estimator == "LowRankImputer":
        return added | dict.fromkeys(rules, np.full((2, len(old["value_counts"])), np.nan))
    marginals = "centres", "units", "bends", "knees", "resolutions", "atoms", "masses"
    added |= dict.fromkeys(
        [
            *rules,
            "rule_columns",
            "rule_medians",
            "fill_shifts",
            *(f"fill_marginal_{x}" for x in marginals),
        ]
    )
    if estimator == "TraceRegressor":
        return added | dict.fromkeys(REPAIR_ENTRIES)
    if old.get("fill_centres") is None:
        return added
    width = (len(old["fill_centres"]) - len(old["fill_indicators"])) // (
        1 + bool(old["fill_grouped"])
    )
    return (
        added
        | dict.fromkeys(rules, np.full((2, width), np.nan))
        | {"fill_shifts": np.zeros((2, width))}
    )


def _is_per_model(name: str, value: Any) -> bool:
    return isinstance(value, list) and name in (
        *_REPLACED,
        *("mean", "mean_covariance", "typical_dispersion", "dispersion", "centre_variances"),
        *("slope_covariance", "effect_between_sd"),
    )


def _has_squared_loss(family: Any) -> bool:
    families = family.values() if isinstance(family, Mapping) else [family]
    return all(isinstance(BUILT_IN[x] if isinstance(x, str) else x, Link) for x in families)


def _upgrade_model(model: State, old: State, factor: float) -> State:
    """Variances over φ keep their product with it, which `factor` scales."""
    first, dispersion = int(old["has_intercept"]), factor * model["typical_dispersion"]
    width, drift, loadings = len(model["mean"]), model["drift_variances"], model["loadings"]
    shares = np.where(np.arange(width) < first, model["intercept_share"], model["slope_share"])
    plain = model.get("plain_mean", model["mean"])
    mean, varying = plain + shares * (model["mean"] - plain), np.flatnonzero(drift)
    pools = np.where(np.arange(width) < first, _INTERCEPT, _COMMON_SLOPES)
    common = mean**2 / dispersion + model["mean_covariance"].diagonal() / factor + 1e-100
    terms = [
        _build_term(np.arange(width), common, pools),
        _build_term(
            varying, drift[varying] / factor, np.where(varying < first, _INTERCEPT, _TASK_SLOPES)
        ),
    ]
    terms[1]["term_loadings"] = loadings[varying] / np.sqrt(factor)
    spreads = model.get("group_variances", np.empty(0)) / factor
    constant, intercept = np.array([0 if first else _CONSTANT]), np.array([_INTERCEPT])
    terms += [_build_term(constant, np.array([x]), intercept) for x in spreads]
    cuts = model.get("group_starts", [0])[1:]
    means, variances = (
        np.split(model.get(name, np.empty(0))[:, None], cuts)[:-1]
        for name in ("group_intercepts", "group_intercept_variances")
    )
    upgraded: State = {name: [term[name] for term in terms] for name in terms[0]} | {
        "label_coef": means,
        "label_variances": [model["typical_dispersion"] * x for x in variances],
        "mean": mean,
        "mean_covariance": model["mean_covariance"] / factor,
        "typical_dispersion": dispersion,
        "noise_variance": dispersion,
        "noise_score_mean": _NORMAL_SCALE_SCORE,
        # Its noise model is of raw residuals, which so large a floor leaves as they are.
        "typical_count": _RAW_COUNT,
        "least_count": _RAW_COUNT,
        "ceiling": np.inf,
        "attenuation": 1.0,
        "noise_power": 0.0,
        "noise_factor": 1.0,
        "learned_tasks": len(old["tasks"]),
        "mean_squares": np.ones(width),
        "slope_covariance": model.get("slope_covariance", model["mean_covariance"]),
    }
    if old["method"] == "hierarchical":
        upgraded["dispersion"] = factor * model["dispersion"]
        least = model.get("least_variance", 0.0)
        upgraded["centre_variances"] = np.maximum(model["centre_variances"], least)
        # Each task's rows are taken to have the usual spread, in uncorrelated features. The
        # variance at its centre gives their total precision.
        precision = dispersion / (upgraded["centre_variances"] + 1e-300)
        precision = precision.clip(0, old["task_sizes"]) if factor < 1 else precision
        upgraded["task_information"] = precision[:, None].repeat(width, axis=1)
        upgraded["task_information"][:, first:] *= 1 - first / old["task_sizes"][:, None]
        upgraded["within_correlation"] = np.eye(width)
    if "effect_between_sd" in model:
        between = np.zeros((1 + len(spreads), len(model["effect_between_sd"])))
        between[0], between[1:, 0] = model["effect_between_sd"], np.sqrt(dispersion * spreads)
        upgraded["effect_between_sd"] = between
    return upgraded


def _build_term(columns: Array, variances: Array, pools: Array) -> State:
    return {
        "term_columns": columns,
        "term_components": np.arange(len(columns)),
        "term_variances": variances,
        "term_pools": pools,
        "term_units": np.ones(len(columns)),
        "term_loadings": np.zeros((len(columns), 0)),
    }


def _upgrade_noise(old: State) -> State:
    """Keep the first class's noise model. That of the responses is the same at their own scale."""
    noise = {name: old[name][:1] * 2 for name in _NOISE}
    if old["noise_resolution"]:
        noise["noise_knots"][1] = np.array([old["response_centre"][0]])
        noise["noise_centres"][1] = np.zeros(1)
        noise["noise_scales"][1] = np.array([old["response_spread"][0]])
    return noise
