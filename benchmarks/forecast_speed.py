"""Fits with `time` beside statsforecast's AutoETS, their growth, and the cost of an update."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
from timing import Table, compute_ratio, import_peer, main, time_alternately

import steadyrank


def simulate_panel(task_count, period_count, season=1):
    rng = np.random.default_rng(1)
    task, period = np.divmod(np.arange(task_count * period_count), period_count)
    shape = task_count, period_count
    levels = rng.normal(100, 10, (task_count, 1)) + rng.normal(size=shape).cumsum(axis=1)
    y = levels + rng.normal(0, 0.5, period_count).cumsum() + rng.normal(size=shape)
    return pd.DataFrame({"task": task, "period": period}), y.ravel() + 3 * rng.normal(size=season)[
        period % season
    ]


def fit_model(X, y):
    return steadyrank.MultiTaskRegressor("task", time="period").fit(X, y)


def compare_with_ets(season):
    X, y = simulate_panel(1000, 108, season)
    past, errors, models = X.period < 100, {}, import_peer("statsforecast.models")

    def run_ours():
        errors["ours"] = fit_model(X[past], y[past]).predict(X[~past]) - y[~past]

    def run_ets():
        series = y.reshape(1000, -1)
        forecasts = [
            models.AutoETS(season_length=season).forecast(x[:100], 8)["mean"] for x in series
        ]
        errors["ets"] = np.ravel(forecasts) - y[~past]

    ours, theirs = time_alternately(run_ours, models and run_ets, repeats=3)
    rmse = [
        float(np.sqrt(np.mean(errors[k] ** 2))) if k in errors else None for k in ("ours", "ets")
    ]
    return [season, ours, theirs, compute_ratio(theirs, ours), *rmse]


def measure_growth(task_count, period_count):
    X, y = simulate_panel(task_count, period_count)
    old = X.period < 0.99 * period_count
    tracemalloc.start()
    model = fit_model(X[old], y[old])
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    new = X[~old], y[~old]
    refit, update = time_alternately(
        lambda: fit_model(X, y), lambda: copy.copy(model).partial_fit(*new), repeats=2
    )
    return [task_count, period_count, refit, peak, update, compute_ratio(update, refit)]


def run_benchmark(data):
    measure_growth(5, 100)  # compiles
    return [
        Table(
            "Forecasts beside AutoETS",
            "1,000 random walks of 100 periods with a common walk, noise and a season, forecast "
            "for 8 periods. AutoETS fits the series one after another, and is told the season.",
            ["Season", "Ours, s", "AutoETS, s", "Times as fast", "Our RMSE", "Its RMSE"],
            [compare_with_ets(season) for season in (1, 7)],
        ),
        Table(
            "Growth with the periods, and updates",
            "The same without a season. The update takes the last 1% of the periods.",
            ["Tasks", "Periods", "Fit, s", "Peak memory, MB", "Update, s", "Update over fit"],
            [measure_growth(*x) for x in ((1000, 100), (20, 100), (20, 1000), (20, 10_000))],
        ),
    ]


if __name__ == "__main__":
    main(run_benchmark)
