"""Which job a fitted model does, and its summary."""

from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from steadyrank.estimators.display.jobs.completion import describe_complete
from steadyrank.estimators.display.jobs.imputation import describe_impute
from steadyrank.estimators.display.jobs.multitask import describe_multitask
from steadyrank.estimators.display.jobs.regression import describe_lasso, describe_trace
from steadyrank.estimators.display.summary import Summary


def get_job(model: Any) -> str:
    """Return which of "multitask", "lasso", "trace", "complete" and "impute" a fitted
    model does.
    """
    check_is_fitted(model)
    for kind in type(model).__mro__:
        if kind.__name__ in _JOBS:
            return _JOBS[kind.__name__][0]
    raise TypeError(f"Expected a steadyrank estimator, not {type(model).__name__}.")


def describe_model(model: Any) -> Summary:
    """Return the summary of a fitted model."""
    return dict(_JOBS.values())[get_job(model)](model)


_JOBS: dict[str, tuple[str, Callable[[Any], Summary]]] = {
    "MultiTaskRegressor": ("multitask", describe_multitask),
    "MultiTaskClassifier": ("multitask", describe_multitask),
    "RobustLasso": ("lasso", describe_lasso),
    "RobustLassoClassifier": ("lasso", describe_lasso),
    "TraceRegressor": ("trace", describe_trace),
    "MatrixCompleter": ("complete", describe_complete),
    "LowRankImputer": ("impute", describe_impute),
}
