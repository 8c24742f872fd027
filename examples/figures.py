"""Draw the manual's picture for each job: python examples/figures.py"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import steadyrank
from steadyrank import datasets, plots

ROOT = Path(__file__).parents[1]


def multitask(left, right):
    X = pd.read_csv(ROOT / "examples" / "stores.csv")
    y = X.pop("sales")
    model = steadyrank.MultiTaskRegressor("store").fit(X, y)
    plots.task_distances(model, ax=left)
    plots.residuals(model, X, y, ax=right)


def effects(left, right):
    X = pd.read_csv(ROOT / "examples" / "stores.csv")
    y = X.pop("sales")
    model = steadyrank.MultiTaskRegressor("store").fit(X, y)
    plots.effects(model, ax=left)
    plots.ranked_groups(model, ax=right, term="price")


def regression(model, problem, left, right):
    model.fit(problem.X, problem.y)
    plots.coefficients(model, ax=left)
    plots.residuals(model, problem.X, problem.y, ax=right)


def lasso(*axes):
    regression(steadyrank.RobustLasso(), datasets.sparse(0, n=300, p=1000, s=5), *axes)


def trace(*axes):
    regression(steadyrank.TraceRegressor(), datasets.sensing(0, d=15, r=2, n=800), *axes)


def complete(*axes):
    data = datasets.completion(0, shape=(300, 200), r=3, n=12_000)
    plots.before_after(steadyrank.MatrixCompleter().fit(data.X, data.y), data.X, data.y, ax=axes)


def impute(*axes):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((400, 2)) @ rng.standard_normal((2, 10)) + 5
    table = (table + 0.1 * rng.standard_normal(table.shape)) * np.logspace(-2, 4, 10)
    table[rng.random(table.shape) < 0.03] *= 10
    table[rng.random(table.shape) < 0.15] = np.nan
    plots.before_after(steadyrank.LowRankImputer().fit(table[:300]), table[:300], ax=axes)


if __name__ == "__main__":
    for draw in (multitask, effects, lasso, trace, complete, impute):
        figure = Figure(figsize=(11, 3.8), layout="constrained")
        draw(*figure.subplots(1, 2))
        figure.savefig(ROOT / "docs" / "figures" / f"{draw.__name__}.png", dpi=90)
