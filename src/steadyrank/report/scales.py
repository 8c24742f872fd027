"""The scales on which the report shows a multi-task model's effects and levels."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from steadyrank.core.types import Array
from steadyrank.estimators.display.jobs.multitask import describe_effect_scale
from steadyrank.estimators.display.text import format_value

# Bounds the exponent of a ratio, so that it does not overflow.
_MAX_LOG_RATIO = 700


class LogScale(NamedTuple):
    """Effects multiply `subject`. `convert_level` maps a linear predictor to `level_name`."""

    subject: str
    level_name: str
    convert_level: Callable[[Array], Array]


def find_log_scale(model: Any) -> LogScale | None:
    """Return the scale of `coef_` if it is logarithmic, as for counts and two classes."""
    if hasattr(model, "classes_"):
        label = repr(format_value(model.classes_[-1], 40))
        scale = LogScale(f"the odds of {label}", f"the probability of {label}", expit)
        return scale if model.coef_.ndim == 2 else None
    family = None if isinstance(model.family, Mapping) else model.family
    match getattr(family, "name", family):
        case "poisson":
            unit = " per unit of exposure" * (model._roles.exposure is not None)
            return LogScale("the expected count", f"the expected count{unit}", np.exp)
        case "binomial":
            return LogScale("the odds", "the probability", expit)
    return None


def find_percent_subject(model: Any) -> str | None:
    """Return what the overall effects on the link's scale multiply, or None if they add."""
    if getattr(model, "link_", None) == "log":
        return describe_effect_scale(model)
    scale = find_log_scale(model)
    return scale.subject if scale else None


def format_percent(log_ratio: float) -> str:
    """Return the change by the factor exp(`log_ratio`), such as "+5.13%", or "" for NaN."""
    if np.isnan(log_ratio):
        return ""
    percent = 100 * float(np.expm1(min(log_ratio, _MAX_LOG_RATIO)))
    if percent >= 1e9:
        return "+∞" if np.isinf(log_ratio) else "> +1,000,000,000%"
    if abs(percent) >= 99.95:
        return f"{percent:+,.0f}%"
    digits = np.format_float_positional(percent, 3, fractional=False, trim="-", sign=True)
    return f"{digits}%" if percent else "0%"
