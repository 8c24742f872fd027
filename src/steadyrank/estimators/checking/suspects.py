"""The cells and the responses of a batch that look like outliers, each with its reason."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.estimators.checking.training import Training
from steadyrank.estimators.design.repairs import ExtrapolationWarning
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.text import format_value
from steadyrank.estimators.inputs import labels
from steadyrank.solvers.completion.entries import Triples

# A response is an outlier beyond this multiple of the way to the ends of this interval, or where a
# model has none, beyond these robust standard deviations. A class is an outlier below this
# probability.
_LEVEL, _INTERVAL_FACTOR, _MAX_SCORE, _MIN_CHANCE = 0.99, 2.0, 8.0, 0.005


class Suspects(NamedTuple):
    """An entry for each cell. The position -1 is the response."""

    rows: Array
    positions: Array
    values: Array
    reasons: Array


def find_suspect_cells(
    model: Any, training: Training, X: dict[Any, Array], numbers: Array
) -> Suspects:
    """`numbers` has the numeric columns of X, in which an infinity has become a missing value."""
    marks, rules = {"is infinite": np.isinf(numbers)}, None
    if get_job(model) == "impute":
        rules = model.model_.rules
    elif get_job(model) != "complete":
        rules = model._repairs.get_rules(numbers.shape[1])
    if rules is not None:
        marks["stood for a missing value in training"] = rules.mark_sentinels(numbers)
        marks["lies beyond the column's limits"] = rules.mark_outliers(numbers)
    if get_job(model) == "impute":
        with warnings.catch_warnings(action="ignore", category=labels.UnseenLabelWarning):
            flags = model._compute_flags(model._read_table(X)[1])
        marks["disagrees with the rest of its row"] = flags
    elif training.profile is not None:
        marks["lies far outside the range in training"] = training.profile.mark_far_cells(numbers)
    rows, columns = np.nonzero(np.any(list(marks.values()), axis=0))
    first = np.argmax([mask[rows, columns] for mask in marks.values()], axis=0)
    reasons = np.array(list(marks), object)[first]
    return Suspects(rows, training.numeric[columns], numbers[rows, columns], reasons)


def find_suspect_responses(model: Any, X: Any, y: Array) -> Suspects:
    """X has only rows that the model can predict."""
    with warnings.catch_warnings():
        for category in (labels.UnseenLabelWarning, ExtrapolationWarning):
            warnings.simplefilter("ignore", category)
        predicted = model.predict(X)
        if predicted.ndim == 2:
            raise ValueError("--target is not for a model that was fitted on a 2-D y.")
        rows = np.flatnonzero(_mark_responses(model, X, y, predicted))
    reasons = np.array([f"the model predicts {format_value(x)}" for x in predicted[rows]], object)
    return Suspects(rows, np.full(len(rows), -1), y[rows], reasons)


def _mark_responses(model: Any, X: Any, y: Array, predicted: Array) -> Array:
    if hasattr(model, "classes_"):
        codes = labels.find_label_codes(model.classes_, y, "the target")
        return (codes < 0) | (model.predict_proba(X)[np.arange(len(y)), codes] < _MIN_CHANCE)
    if get_job(model) == "complete":
        known = model.row_labels_, model.column_labels_
        # An unseen label takes the line after the last.
        rows, columns = (
            (labels.find_label_codes(x, own, "X") % (len(x) + 1)).astype(np.int32)
            for x, own in zip(known, X.values(), strict=True)
        )
        return model.model_.flag_outliers(Triples(rows, columns, y))
    grouped = get_job(model) == "multitask" and model._solutions[0].variances is not None
    if grouped or getattr(model, "_quantiles", None) is not None:
        radius = _INTERVAL_FACTOR * (model.predict_interval(X, _LEVEL).T - predicted)
    else:
        scale = model.scale_ if hasattr(model, "scale_") else compute_robust_scale(y - predicted)
        radius = _MAX_SCORE * scale * np.array([-1, 1])
    return (y - predicted < radius[0].clip(max=0)) | (y - predicted > radius[1].clip(0))
