"""The held-out comparison of a multi-task model with simpler fits, or with naive forecasts."""

import copy
from typing import Any

import numpy as np
from sklearn.base import clone

from steadyrank.cli.jobs import held_out, naive
from steadyrank.cli.jobs.samples import Samples
from steadyrank.core.types import Array
from steadyrank.estimators.display.jobs.groups import get_noun
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.multitask.roles import SIZES
from steadyrank.estimators.multitask.splits import split_last_periods, split_within_tasks

# The comparison makes three fits, so on a large table it takes this many rows, or this share.
_SAMPLE_ROWS, _SAMPLE_SHARE = 10_000, 0.1
# With fewer tasks than this, their variances would be learned much worse than from all.
_MIN_TASKS = 50


def extend_model(
    old: Any, updating: bool, X: Any, y: Array, sample_weight: Array | None = None
) -> Any:
    """Return a copy of the `old` model with these rows."""
    method = copy.copy(old).partial_fit if updating else old.transfer
    return method(X, y, sample_weight)


def compare_with_baselines(
    model: Any, samples: Samples, old: Any = None, updating: bool = False
) -> held_out.Comparison | None:
    """`old` is the model before `extend_model`, of which `samples` are the new rows."""
    roles, keys, names = model._roles, list(samples.X), {"separate": "separate fits"}
    if not model.coef_names_:
        names = {"separate": f"each {get_noun(model).one}'s own mean"}
    elif old is None:
        names["pooled"] = "one pooled fit"
    predictors: dict[str, held_out.Rival] = {"this model": held_out.build_refit_predictor(model)}
    for method, name in names.items():
        if method != model.method or old is not None or len(names) == 1:
            predictors[name] = _build_baseline(model, method, samples)
    task, units = keys[roles.task], "rows"
    parts = split_within_tasks(samples.X, 5, task, True, 0)
    if roles.time is not None:
        predictors = {
            "this model": predictors["this model"],
            **naive.list_forecasts(model, samples),
        }
        parts = split_last_periods(samples.X, 1, keys[roles.time], task, None)
        units = "rows of the last periods"
    if old is not None:
        predictors["this model"] = lambda X, y, _, **weights: extend_model(
            old, updating, X, y, **weights
        )
        predictors["the model before"] = lambda *_, **__: old
    trials = None
    if getattr(model, "family", None) == "binomial":
        trials = np.ones(len(samples.y)) if roles.trials is None else samples.X[keys[roles.trials]]
    sampled = _sample_rows(samples.X[task], thin=roles.time is None)
    units += "" if sampled.all() else " in a sample"

    def split_rows() -> tuple[Array, Array]:
        train, test = next(parts)
        return train[sampled[train]], test[sampled[test]]

    return held_out.compare_predictors(
        predictors,
        samples.X,
        samples.y,
        model.outliers_,
        split_rows,
        units,
        measure=held_out.select_measure(model),
        weights=samples.weights,
        trials=trials,
    )


def _sample_rows(tasks: Array, thin: bool) -> Array:
    """Return a mask of whole tasks. With `thin`, tasks that are too large also lose rows."""
    codes, rng = labels.encode_labels(tasks, "the task column")[1], np.random.default_rng(0)
    sizes, limit = np.bincount(codes), max(_SAMPLE_ROWS, _SAMPLE_SHARE * len(codes))
    order = rng.permutation(len(sizes))
    count = max(_MIN_TASKS, np.searchsorted(np.cumsum(sizes[order]), limit) + 1)
    sampled = np.isin(codes, order[:count])
    return sampled & (rng.random(len(codes)) < limit / sampled.sum()) if thin else sampled


def _build_baseline(model: Any, method: str, samples: Samples) -> held_out.Rival:
    """Return a linear predictor with the model's exposure, trials and offset, and no
    other group.
    """
    roles, keys = model._roles, list(samples.X)
    kept = [j for j in range(len(keys)) if j not in roles.group_columns]
    indices = {role: getattr(roles, role) for role in ("task", *SIZES)}
    plain = clone(model).set_params(
        **{role: f"x{j}" for role, j in indices.items() if j is not None},
        other_groups=(),
        common=(),
        curves=False,
        interactions=(),
        method=method,
        rank="auto",
        robust=False,
    )
    if hasattr(plain, "link"):
        plain.set_params(link="auto")

    def fit_and_predict(X: Any, y: Array, new: Any, **weights: Array) -> Any:
        X, new = ({f"x{j}": table[keys[j]] for j in kept} for table in (X, new))
        if not model.coef_names_:  # these methods need a feature, and ignore a constant one
            X, new = (x | {"constant": np.zeros(len(x[plain.task]))} for x in (X, new))
        plain.fit(X, y, **weights)
        if hasattr(plain, "classes_"):
            return held_out.predict_probabilities(plain, new, np.unique(samples.y))
        return plain.predict(new)

    return fit_and_predict
