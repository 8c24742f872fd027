"""An imputer of format version 1, which is a factor model of its scaled columns.

Its factors were a row's bias, the constant 1 that carries a column's bias, and the components.
Constant and empty columns had none.
"""

import numpy as np

from steadyrank.estimators.saving.state import State

# The score at which a cell of a clean table turned from inlier to outlier.
_SCORES, _INLIER = np.array([-5.0, -4, 4, 5]), np.array([0.0, 1, 1, 0])


def upgrade_state(state: State, old: State) -> State:
    """`state` has the `old` attributes, without their underscores."""
    model, centres, units = state.pop("model"), state["centers"], state["scales"]
    rows, columns, varies, zeros = model.rows, model.columns, units > 0, np.zeros(len(units))
    count, free = int(varies.sum()), np.isfinite(rows.precision)
    factors = model.unit * columns.factors[:count].astype(float)
    mean, noise, steps = zeros.copy(), zeros + 1, zeros.copy()
    loadings = np.zeros((len(units), int(free.sum())))
    mean[varies] = model.center + factors[:, 0] * rows.trend[0] + factors[:, 1]
    loadings[varies] = factors[:, free] / np.sqrt(rows.precision[free].astype(float))
    noise[varies] = model.unit**2 * rows.noise[-1] * columns.noise[:count] + 1e-8
    steps[varies] = model.unit * np.sqrt(columns.slack[:count]) * units[varies]
    normal = {"mean": mean, "precision": None, "loadings": loadings, "noise": noise}
    ridge = "terms", "mean", "precision", "centres", "scales", "hinges", "coefficients", "limits"
    return {
        **state,
        **{f"{v}_{name}": x for v in ("screen", "bent", "straight") for name, x in normal.items()},
        **dict.fromkeys(["marginal_centres", "standard_centres"], centres),
        **dict.fromkeys(["marginal_units", "standard_units"], units),
        **dict.fromkeys(["marginal_bends", "marginal_masses", "range_origins"], zeros),
        "marginal_knees": zeros + 1,
        "marginal_resolutions": steps,
        "marginal_atoms": np.full((len(units), 2), np.nan),
        "range_lows": zeros - np.inf,
        "range_highs": zeros + np.inf,
        "range_steps": zeros,
        "value_counts": np.full(len(units), round(columns.usual_count)),
        "believed_residuals": np.where(varies, state["delta"] * np.where(varies, units, 1), np.inf),
        "unexplained_variances": noise,
        "indicators": np.zeros((0, 2), np.int64),
        "blend": np.zeros((2, len(units))),
        "noise_columns": np.array([-1]),
        "noise_nodes": _SCORES,
        "noise_resolution": [1.0],
        "noise_atoms": [(np.nan, np.nan)],
        "noise_knots": [np.zeros(1)],
        "noise_centres": [np.zeros(1)],
        "noise_scales": [np.ones(1)],
        "noise_inlier": [_INLIER],
        "noise_weight": [_INLIER],
        "ridge_columns": np.zeros(0, np.int64),
        **{f"{kind}_{name}": [] for kind in ("ridge", "classifier") for name in ridge},
        **{f"scatter_{name}": [] for name in ("atom", "chances", "scales", "quantiles")},
        **{f"{kind}_{x}": [] for kind in ("uncertainty", "classifier") for x in ("shifts", "root")},
        "classifier_powers": np.zeros(0),
        "unfilled_reasons": ["has no values" if np.isnan(x) else "" for x in centres],
        "gap_counts": None,
        "output_config": old.get("_sklearn_output_config"),
    }
