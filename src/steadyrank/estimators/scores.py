"""Accuracy for classes of any type, and scores of Dask frames from sums over their partitions."""

import copy
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from steadyrank.estimators.cluster import Partition, list_partitions
from steadyrank.estimators.design.categories import find_level_codes
from steadyrank.estimators.inputs.checks import as_vector, get_shape
from steadyrank.estimators.inputs.columns import as_column, decode_column, unmask_array


class _Sums(NamedTuple):
    """A partition's total weight, its mean of y, and its weighted sums of squares."""

    weight: float
    mean: float
    squared_deviations: float
    squared_errors: float


def compute_accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Return the weighted share of rows whose class `model` predicts."""
    predicted = model.predict(X)
    y = decode_column(as_column(y)) if len(get_shape(y)) == 1 else unmask_array(y)
    if model.classes_.dtype.kind not in "biuf" and predicted.ndim == 1:
        y = y if len(get_shape(y)) == 1 else as_vector(y)
        y, predicted = (find_level_codes(model.classes_, labels, "y") for labels in (y, predicted))
    elif predicted.ndim == 1 and not isinstance(y, nw.Series):
        # scikit-learn refuses numbers that are objects, and rounds pandas' nullable integers.
        y = np.asarray(y)
        y = y.tolist() if y.dtype == object else y
    from sklearn.metrics import accuracy_score  # slow to import

    return float(accuracy_score(y, predicted, sample_weight=unmask_array(sample_weight)))


def compute_dask_accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    parts = list_partitions(X, y, sample_weight, numeric=False)
    accuracies, weights = np.array(parts.map(_score_partition, _copy_for_workers(model))).T
    _check_total_weight(weights.sum())
    return float(np.average(accuracies, weights=weights))


def compute_dask_r2(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Return R². For a constant y it is 1 if the predictions are exact, and else 0."""
    sums = list_partitions(X, y, sample_weight).map(_sum_squares, _copy_for_workers(model))
    weights, means, deviations, errors = np.array(sums).T
    _check_total_weight(weights.sum())
    total = deviations.sum() + weights @ (means - np.average(means, weights=weights)) ** 2
    return float(1 - errors.sum() / total) if total else float(not errors.any())


def _copy_for_workers(model: Any) -> Any:
    """Return a copy without the attributes that are Dask collections."""
    portable = copy.copy(model)
    lazy = [name for name, value in vars(model).items() if hasattr(value, "__dask_graph__")]
    vars(portable).update(dict.fromkeys(lazy))
    return portable


def _check_total_weight(weight: float) -> None:
    if not weight:
        raise ValueError("sample_weight must hold at least one weight that is not zero.")


def _score_partition(part: Partition, model: Any) -> tuple[float, float]:
    weight = float(len(part.X) if part.weights is None else part.weights.sum())
    return compute_accuracy(model, part.X, part.y, part.weights) if weight else 0.0, weight


def _sum_squares(part: Partition, model: Any) -> _Sums:
    weights = np.ones(len(part.y)) if part.weights is None else part.weights
    mean = np.average(part.y, weights=weights) if weights.any() else 0.0
    errors = part.y - model.predict(part.X)
    return _Sums(weights.sum(), mean, weights @ (part.y - mean) ** 2, weights @ errors**2)
