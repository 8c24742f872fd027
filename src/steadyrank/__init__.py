"""Low-dimensional structure in data that is partly wrong, without tuning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names load on first use: scikit-learn takes a second to import, and `--help` must not.
_HOMES = {
    "ExtrapolationWarning": "estimators.design.repairs",
    "LastPeriodsSplit": "estimators.multitask.folds",
    "LowRankImputer": "estimators.imputation.imputer",
    "MatrixCompleter": "estimators.completion.completer",
    "MultiTaskClassifier": "estimators.multitask.classifier",
    "MultiTaskRegressor": "estimators.multitask.regressor",
    "RobustLasso": "estimators.regression.lasso",
    "RobustLassoClassifier": "estimators.regression.classifier",
    "TraceRegressor": "estimators.regression.trace",
    "UnseenLabelWarning": "estimators.inputs.labels",
    "WithinTaskKFold": "estimators.multitask.folds",
    "huber_lasso_path": "estimators.regression.lasso",
    "load": "estimators.saving.storage",
    "pool_effects": "estimators.multitask.pooling",
    "select_rank": "estimators.multitask.rank",
}
_MODULES = {
    "datasets": "datasets",
    "families": "core.families",
    "plots": "report.plots",
    "theory": "solvers.theory",
}
__all__ = [
    "ExtrapolationWarning",
    "LastPeriodsSplit",
    "LowRankImputer",
    "MatrixCompleter",
    "MultiTaskClassifier",
    "MultiTaskRegressor",
    "RobustLasso",
    "RobustLassoClassifier",
    "TraceRegressor",
    "UnseenLabelWarning",
    "WithinTaskKFold",
    "huber_lasso_path",
    "load",
    "pool_effects",
    "select_rank",
]

if TYPE_CHECKING:
    from steadyrank.estimators.completion.completer import MatrixCompleter
    from steadyrank.estimators.design.repairs import ExtrapolationWarning
    from steadyrank.estimators.imputation.imputer import LowRankImputer
    from steadyrank.estimators.inputs.labels import UnseenLabelWarning
    from steadyrank.estimators.multitask.classifier import MultiTaskClassifier
    from steadyrank.estimators.multitask.folds import LastPeriodsSplit, WithinTaskKFold
    from steadyrank.estimators.multitask.pooling import pool_effects
    from steadyrank.estimators.multitask.rank import select_rank
    from steadyrank.estimators.multitask.regressor import MultiTaskRegressor
    from steadyrank.estimators.regression.classifier import RobustLassoClassifier
    from steadyrank.estimators.regression.lasso import RobustLasso, huber_lasso_path
    from steadyrank.estimators.regression.trace import TraceRegressor
    from steadyrank.estimators.saving.storage import load


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"steadyrank.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"steadyrank.{_MODULES[name]}")
    raise AttributeError(f"module 'steadyrank' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "__version__"])
