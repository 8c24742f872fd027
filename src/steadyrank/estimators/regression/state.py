"""What a saved lasso or trace regression holds."""

from steadyrank.estimators.design.repair_state import REPAIRS
from steadyrank.estimators.means import MEANS
from steadyrank.estimators.saving.intervals import INTERVAL_SHAPES, read_intervals, write_intervals
from steadyrank.estimators.saving.parts import COLUMNS, FEATURES, NO_RESIDUALS, VALIDATION
from steadyrank.estimators.saving.state import Part, declare_attributes

_NUMBERS = "intercept", "alpha", "delta", "debias", "scale", "dual_gap", "n_iter"
_HUBER = (
    *COLUMNS,
    FEATURES,
    VALIDATION,
    NO_RESIDUALS,
    MEANS,
    REPAIRS,
    declare_attributes(outliers="rows"),
    declare_attributes(**dict.fromkeys(_NUMBERS, "number")),
)
CLASSIFIER = (
    *COLUMNS,
    FEATURES,
    VALIDATION,
    REPAIRS,
    declare_attributes(classes="_", outliers="rows", coef="logits slopes", intercept="logits"),
    declare_attributes(coef_names="slopes", feature_scales="slopes"),
    declare_attributes(
        **dict.fromkeys(["alpha", "l1_ratio", "flip_rate", "dual_gap", "n_iter"], "number")
    ),
)
LASSO = (
    *_HUBER,
    Part(
        ("_quantiles",),
        INTERVAL_SHAPES,
        lambda model: write_intervals(model._quantiles),
        lambda state: {"_quantiles": read_intervals(state)},
    ),
    declare_attributes(
        coef="slopes", coef_names="slopes", l1_ratio="number", feature_scales="slopes?"
    ),
)
TRACE = (*_HUBER, declare_attributes(coef="_ _", spectrum="_", rank="number", covariate_coef="_"))
