"""Accuracy of RobustLasso and TraceRegressor: against oracles, LassoCV and the paper's rates."""

import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Table, main

from steadyrank import RobustLasso, TraceRegressor, datasets

SEEDS = range(5)
KINDS = [(datasets.sparse, RobustLasso), (datasets.sensing, TraceRegressor)]


def compute_signal(problem):
    return np.tensordot(problem.X, problem.truth, problem.truth.ndim)


def compute_oracle_ratio(problems, model, respond=lambda problem, seed: problem.y):
    """The mean of the model's coefficient error over the oracle's."""
    ratios = [
        p.error(model.fit(p.X, respond(p, seed)).coef_) / p.oracle_error
        for seed, p in enumerate(problems)
    ]
    return round(float(np.mean(ratios)), 3)


def measure_attacks():
    table = Table(
        "Lasso and trace regression under attack",
        "Coefficient error over the oracle's, with default settings; mean of 5 seeds of "
        "`datasets.sparse` (500 x 2000) and `datasets.sensing` (2400 samples of 40 x 40).",
        ["Outliers", "RobustLasso", "TraceRegressor", "LassoCV"],
    )
    cases = [("gross", 0), *((attack, 0.1) for attack in datasets.ATTACKS), ("gross", 0.25)]
    for attack, share in cases:
        row = [f"{share:.0%} {attack}" if share else "none"]
        baseline = [(datasets.sparse, LassoCV)] if attack == "gross" and share < 0.2 else []
        for generate, model in KINDS + baseline:
            problems = (generate(seed, share=share, attack=attack) for seed in SEEDS)
            row.append(compute_oracle_ratio(problems, model()))
        table.rows.append(row if baseline else [*row, "not run"])
    return table


def measure_tails_and_sizes():
    table = Table(
        "Heavy tails and huge outliers",
        "The same problems and ratio. The oracle has normal noise and no outliers.",
        ["Noise", "RobustLasso", "TraceRegressor"],
    )

    def add_heavy_tails(dof):
        return lambda p, s: (
            compute_signal(p) + np.random.default_rng(9 + s).standard_t(dof, len(p.y))
        )

    def add_shifts(size):
        return lambda p, _: p.y + size * (np.arange(len(p.y)) % 10 == 0)

    for name, respond in [
        ("t, 1.5 degrees of freedom", add_heavy_tails(1.5)),
        ("Cauchy", add_heavy_tails(1)),
        ("normal, 10% shifted by 10", add_shifts(10)),
        ("normal, 10% shifted by 1e12", add_shifts(1e12)),
    ]:
        ratios = [
            compute_oracle_ratio((g(s, share=0) for s in SEEDS), model(), respond)
            for g, model in KINDS
        ]
        table.rows.append([name, *ratios])
    return table


def measure_clean_data():
    table = Table(
        "Clean data that are not sparse",
        "Mean squared error on 3000 new rows, over 10 seeds. AR(0.5) design, unit noise.",
        ["Coefficients", "Size", "RobustLasso", "LassoCV", "Ratio"],
    )
    for name, n, p, sizes in [
        ("20 of size 0.2", 200, 500, lambda k: 0.2 * (k <= 20)),
        ("1/k", 200, 500, lambda k: 1 / k),
        ("1/√k", 200, 500, lambda k: k**-0.5),
        ("all 0.3", 300, 100, lambda k: np.full(len(k), 0.3)),
        ("1/k", 3000, 50, lambda k: 1 / k),
    ]:
        errors = np.zeros(2)
        for seed in range(10):
            rng, X = np.random.default_rng(100 + seed), datasets.sparse(seed, n + 3000, p).X
            truth = rng.permutation(sizes(np.arange(1, p + 1))) * rng.choice([-1, 1], p)
            y = X @ truth + rng.standard_normal(len(X))
            fits = (model.fit(X[:n], y[:n]) for model in (RobustLasso(), LassoCV()))
            errors += [np.mean((fit.predict(X[n:]) - y[n:]) ** 2) / 10 for fit in fits]
        table.rows.append([name, f"{n} x {p}", *errors, errors[0] / errors[1]])
    return table


def measure_rates():
    table = Table(
        "The convex estimator's rate",
        "`TraceRegressor(alpha=1.5 √(d/n), delta=1.345, debias=False)` on d x d matrices of rank "
        "r with gross outliers; mean of 5 seeds. The rate is √(2rd/n).",
        ["d", "r", "n", "Outliers", "Error", "Error over rate"],
    )
    sizes = [(20, 2, 1000), (20, 2, 4000), (20, 2, 16000), (10, 2, 4000), (40, 2, 4000)]
    cases = [(*size, 0) for size in [*sizes, (20, 1, 4000), (20, 4, 4000)]]
    for d, r, n, share in cases + [(20, 2, 4000, share) for share in (0.05, 0.1, 0.2, 0.3)]:
        model = TraceRegressor(1.5 * np.sqrt(d / n), delta=1.345, debias=False)
        problems = (datasets.sensing(seed, d, r, n, share) for seed in SEEDS)
        error = float(np.mean([p.error(model.fit(p.X, p.y).coef_) for p in problems]))
        table.rows.append([d, r, n, f"{share:.0%}", error, error / np.sqrt(2 * r * d / n)])
    return table


def measure_real_data(data):
    table = Table(
        "Real data",
        "Errors of 5-fold cross-validation, over 2 shuffles. The baselines get flat X.",
        ["Data", "Model", "RMSE", "Median absolute error"],
    )
    cells = pd.read_csv(data / "nci60.csv.gz").drop(columns="cell_line")
    protein = cells.pop("KRT18_protein").to_numpy()
    eeg = np.load(data / "eeg_alcoholism.npz")
    flat = eeg["X"].reshape(len(eeg["y"]), -1)
    for name, X, y, label, model in [
        ("nci60", cells.to_numpy(), protein, "RobustLasso", RobustLasso()),
        ("nci60", cells.to_numpy(), protein, "LassoCV", LassoCV()),
        (
            "nci60",
            cells.to_numpy(),
            protein,
            "scaled LassoCV",
            make_pipeline(StandardScaler(), LassoCV()),
        ),
        ("eeg_alcoholism", eeg["X"], eeg["y"], "TraceRegressor", TraceRegressor()),
        ("eeg_alcoholism", flat, eeg["y"], "RidgeCV", RidgeCV(np.logspace(0, 7, 30))),
    ]:
        splits = (KFold(5, shuffle=True, random_state=seed) for seed in range(2))
        misses = np.abs([cross_val_predict(model, X, y, cv=split) - y for split in splits])
        table.rows.append([name, label, np.sqrt(np.mean(misses**2)), np.median(misses)])
    return table


def run_benchmark(data):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # LassoCV's, about convergence
        tables = [
            measure_attacks(),
            measure_tails_and_sizes(),
            measure_clean_data(),
            measure_rates(),
        ]
        return [*tables, measure_real_data(data)] if data else tables


if __name__ == "__main__":
    main(run_benchmark)
