"""The columns that real tables have, and the results that users ask for, small and large."""

import copy
import tempfile
import warnings
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from interfaces import FIRST_CALL, run_python, time_best
from timing import Table, main

from steadyrank import (
    LowRankImputer,
    MatrixCompleter,
    MultiTaskClassifier,
    MultiTaskRegressor,
    RobustLasso,
    RobustLassoClassifier,
)

SIZES = 900, 45_000
GROUPED, LASSO = "multitask --task store --target y", "lasso --target y"


def simulate_sales(rows, levels=0, missing=0.0, entry_errors=0.0):
    """Stores of 30 rows with skewed features, and their log-scale response."""
    rng = np.random.default_rng(rows)
    store, features = rng.integers(rows // 30, size=rows), rng.lognormal(0, 0.5, (rows, 5))
    own = rng.normal(0, 0.3, (rows // 30, 2))[store]
    eta = features @ [0.4, -0.4, 0.2, 0, 0] + own[:, 0] + own[:, 1] * (features[:, 0] - 1) / 2
    features *= rng.choice(
        [1, 10, np.nan], features.shape, p=[1 - missing - entry_errors, entry_errors, missing]
    )
    X = pd.DataFrame(features, columns=list("abcde")).assign(store=[f"s{k}" for k in store])
    if levels:
        brand = rng.integers(levels, size=rows)
        X["brand"], eta = [f"b{k}" for k in brand], eta + rng.normal(0, 0.3, levels)[brand]
    return X, eta, eta + rng.normal(0, 0.5, rows), rng


def list_cases(rows):
    """The name, the estimator, X, y, the command, a call on the model, and `fit`'s keywords."""
    grouped, effects = MultiTaskRegressor("store"), methodcaller("effects_table")
    for name, levels in {"few": rows // 3000 + 2, "many": rows // 300 + 20}.items():
        X, _, y, _ = simulate_sales(rows, levels)
        flat = X.drop(columns="store")
        yield (
            f"lasso, {name} levels",
            RobustLasso(),
            flat,
            y,
            LASSO,
            methodcaller("flag_cells", flat),
        )
        yield f"multi-task, {name} levels", grouped, X, y, GROUPED, effects
    crossed = MultiTaskRegressor("store", other_groups=["brand"])
    yield "crossed groups", crossed, X, y, f"{GROUPED} --other-group brand", effects
    X, _, y, _ = simulate_sales(rows, missing=0.1, entry_errors=0.01)
    yield "lasso, missing and wrong cells", RobustLasso(), X.drop(columns="store"), y, LASSO, None
    yield (
        "multi-task, missing and wrong cells",
        grouped,
        X,
        y,
        GROUPED,
        methodcaller("task_effects"),
    )
    X, eta, y, rng = simulate_sales(rows)
    X["days"] = rng.integers(1, 30, rows)
    model = MultiTaskRegressor("store", family="poisson", exposure="days")
    counts, command = rng.poisson(X.days * np.exp(eta) / 5), "--family poisson --exposure days"
    yield "counts with exposure", model, X, counts, f"{GROUPED} {command}", effects
    classes = np.array(["low", "middle", "high"])[np.digitize(y, [-0.2, 0.6])]
    yield "three classes", MultiTaskClassifier("store"), X, classes, GROUPED, None
    yield (
        "lasso, three classes",
        RobustLassoClassifier(),
        X.drop(columns="store"),
        classes,
        LASSO,
        None,
    )
    X, _, y, _ = simulate_sales(rows, 3)
    curved = y + np.sin(3 * X["d"]) + 0.3 * X["a"] * X["e"]
    yield "curves", grouped, X, curved, GROUPED, methodcaller("get_curve", "d")
    trial = MultiTaskRegressor("store", interactions=[("a", "brand")])
    yield "trial", trial, X, y, f"{GROUPED} --interact a:brand", methodcaller("compute_anova")
    X = X.assign(week=X.groupby("store").cumcount())
    walks = y + pd.Series(rng.normal(0, 0.2, rows)).groupby(X["store"]).cumsum()
    later = X.drop_duplicates("store", keep="last").eval("week = week + 1")
    update = partial(update_copy, later, walks[later.index])
    model = MultiTaskRegressor("store", time="week")
    yield "forecast", model, X, walks, f"{GROUPED} --time week", update
    X, _, y, _ = simulate_sales(rows, 6)
    stores, X = X["store"], X.drop(columns="store").assign(f=y)
    X = X.mask(rng.random(X.shape) < 0.1)
    model, command = LowRankImputer(group="store"), "impute --group store --output out.csv"
    yield (
        "imputer with groups",
        model,
        X.assign(store=stores),
        None,
        command,
        methodcaller("sample", X.assign(store=stores), 5),
    )
    draws = methodcaller("sample", X, 5)
    yield "imputer with text", LowRankImputer(), X, None, "impute --output out.csv", draws
    X, _, y, _ = simulate_sales(rows, rows // 60)
    command, top = "complete --row store --column brand --value y", methodcaller("top_table")
    yield "skewed completion", MatrixCompleter(), X[["store", "brand"]], np.exp(y), command, top
    about = X.assign(y=y).groupby("brand", as_index=False)[["a", "b", "c"]].mean()
    X, command = X[["store", "brand"]], f"{command} --column-features column_features.csv"
    update = partial(update_copy, X[::10], y[::10])
    yield (
        "completion with features",
        MatrixCompleter(),
        X,
        y,
        command,
        update,
        {"column_features": about},
    )


def update_copy(X, y, model):
    return copy.copy(model).partial_fit(X, y)


def measure_case(directory, model, X, y, command, call, keywords=()):
    pd.to_pickle((model, X, y, keywords := dict(keywords)), directory / "job.pickle")
    for name, table in keywords.items():
        table.to_csv(directory / f"{name}.csv", index=False)
    (X if y is None else X.assign(y=y)).to_csv(directory / "data.csv", index=False)
    name, *options = command.split()
    return [
        *(time_best(partial(model.fit, **keywords), frame, y) for frame in (pl.from_pandas(X), X)),
        run_python(directory, "-c", FIRST_CALL),
        run_python(directory, "-m", "steadyrank", name, "data.csv", *options),
        time_best(model.transform if y is None else model.predict, X),
        time_best(call, model) if call else "",
    ]


def run_benchmark(data):
    table = Table(
        "Kinds of table",
        f"Seconds for a default fit, as above, to {SIZES[0]:,} / {SIZES[1]:,} rows in stores of "
        "30, with five skewed features. The result is `effects_table`, `task_effects`, "
        "`flag_cells`, `get_curve`, `compute_anova`, `partial_fit`, five draws or `top_table`, as "
        "suits the job.",
        ["job", "polars", "pandas", "first call", "command", "predict", "result"],
    )
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for sized in zip(*map(list_cases, SIZES), strict=True):
            times = zip(*(measure_case(Path(directory), *case[1:]) for case in sized), strict=True)
            cells = [" / ".join(f"{x:.2g}" for x in pair if x) for pair in times]
            table.rows.append([sized[0][0], *cells])
    return [table]


if __name__ == "__main__":
    main(run_benchmark)
