"""The forecasts that need no model: each task's last value, and its value one season ago."""

from functools import partial
from typing import Any

import numpy as np

from steadyrank.cli.jobs.held_out import Rival
from steadyrank.cli.jobs.samples import Samples
from steadyrank.core.types import Array
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.times import read_times

# A class that a task did not last have, or a count after a 0, keeps this share of the overall rate.
_HEDGE = 0.2


def list_forecasts(model: Any, samples: Samples) -> dict[str, Rival]:
    """The seasonal forecast takes the model's shortest season."""
    forecast = partial(_repeat_values, model, np.unique(samples.y))
    forecasts: dict[str, Rival] = {"last value": partial(forecast, 0.0)}
    if len(model.seasons_):
        forecasts["seasonal naive"] = partial(forecast, float(model.seasons_[0]))
    return forecasts


def _repeat_values(
    model: Any,
    classes: Array,
    season: float,
    X: Any,
    y: Array,
    new: Any,
    sample_weight: Array | None = None,
) -> Array:
    """Return the mean response of the task's period that lies nearest to whole seasons before each
    new row. Counts are taken per unit of their exposure or trials.
    """
    (codes, times, sizes), (new_codes, new_times, new_sizes) = (
        _read_roles(model, x) for x in (X, new)
    )
    weights = np.ones(len(y)) if sample_weight is None else sample_weight + 1e-100
    values = 1.0 * (y[:, None] == classes) if hasattr(model, "classes_") else y[:, None]
    origin, stride = times.min(), 4 * (np.ptp(np.append(times, new_times)) + season)
    keys, cells = np.unique(codes * stride + times - origin, return_inverse=True)
    totals = np.bincount(cells, weights * sizes) + 1e-100
    means = np.column_stack([np.bincount(cells, weights * x) / totals for x in values.T])
    last = np.full(len(model.tasks_), -np.inf)
    np.maximum.at(last, codes, times)
    targets = last[new_codes]
    if season:
        slack = model._scaling.time.step / 2
        targets = new_times - season * np.ceil((new_times - targets - slack) / season)
    found = means[
        np.searchsorted((keys[1:] + keys[:-1]) / 2, new_codes * stride + targets - origin)
    ]
    if hasattr(model, "classes_") or model.family != "gaussian":
        overall = weights @ values / (weights @ sizes)
        extreme = (found == 0).any(axis=1) | (
            (found == 1).any(axis=1) & (getattr(model, "family", "") == "binomial")
        )
        found += _HEDGE * extreme[:, None] * (overall - found)
    return found if hasattr(model, "classes_") else found[:, 0] * new_sizes


def _read_roles(model: Any, X: Any) -> tuple[Array, Array, Array]:
    """Return each row's task code, time and size."""
    table, roles = Table(X), model._roles
    size = roles.trials if roles.exposure is None else roles.exposure
    return (
        labels.find_label_codes(model.tasks_, table.get_column(roles.task), "the task column"),
        read_times(table, roles.time, roles.dated),
        np.ones(len(table)) if size is None else table.read_numbers([size])[:, 0],
    )
