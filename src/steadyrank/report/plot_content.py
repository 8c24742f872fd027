"""Whether a plot of the report would show anything."""

from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.jobs.groups import LEVEL
from steadyrank.estimators.imputation.columns import list_numeric_columns


def has_content(name: str, model: Any, data: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Return False if the plot `name` would be empty or constant. `data` is its X and y, if any."""
    job = get_job(model)
    match name:
        case "effects":
            estimates = model._get_effects().estimates[1:]
            return bool(np.nan_to_num(estimates).any())
        case "ranked_groups":
            group = model._find_group_number(options.get("group"))
            return _has_variation(model._compute_ranking(options.get("term"), group, LEVEL)[1])
        case "task_distances":
            return len(model.outlier_tasks_) > 0 or _has_variation(model.coef_)
        case "coefficients":
            return _has_variation(model.coef_) if job == "multitask" else bool(model.coef_.any())
        case "spectrum":
            if job == "lasso" or (
                job == "multitask" and not (model.rank_ and _has_variation(model.coef_))
            ):
                return False
            return np.size(model.spectrum_) > 1 and bool(np.any(model.spectrum_))
        case "validation_curve":
            curve = model.validation_
            return curve is not None and len(curve.values) > 2 and _has_variation(curve.scores)
        case "residuals":
            return hasattr(model, "classes_") or _has_variation(np.ravel(data[1]).astype(float))
        case "suspect_cells":
            return bool(model.outliers_.any())
        case "before_after" if job == "impute":
            columns = list_numeric_columns(model.features_)
            return bool(model._missing_counts[columns].any() or model.outliers_.any())
    return True


def _has_variation(values: Array) -> bool:
    """Return whether `values` differ along the first axis by more than rounding."""
    values = np.asarray(values, float)
    is_close = np.isclose(values, values[:1], rtol=1e-9, atol=0, equal_nan=True)
    return not is_close.all()
