"""The rates of Sasai and Fujisawa, for the lasso, sensing and completion.

python benchmarks/adversarial_rates.py --figures docs/figures
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter
from sklearn.exceptions import ConvergenceWarning
from timing import Table

from steadyrank import MatrixCompleter, RobustLasso, TraceRegressor, datasets

METHODS = ("squared loss", "convex Huber", "default", "oracle")
# Each problem's generator, usual n, noise level, and the dual norm of unit noise's gradient.
PROBLEMS = {
    "lasso": (
        lambda seed, n, share: datasets.sparse(seed, n, 500, 5, share, "shift"),
        400,
        1.0,
        lambda n: np.sqrt(2 * np.log(500) / n),
    ),
    "sensing": (
        lambda seed, n, share: datasets.sensing(seed, 15, 2, n, share, "shift"),
        1000,
        1.0,
        lambda n: 2 * np.sqrt(15 / n),
    ),
    "completion": (
        lambda seed, n, share: datasets.completion(seed, (150, 150), 3, n, share, "shift"),
        10_000,
        0.5,
        lambda n: 2 / np.sqrt(150 * n),
    ),
}
AXES = {
    "n, over its usual value (5% outliers)": (0.5, 1, 2, 4, 8),
    "share of outliers": (0, 0.02, 0.05, 0.1, 0.2),
    "1 / degrees of freedom of the noise": (0, 0.2, 1 / 3, 0.5, 2 / 3, 1),
}


def simulate_problem(name, axis, value, seed):
    generate, n, noise, _ = PROBLEMS[name]
    if axis < 2:
        return generate(seed, int(n * value), 0.05) if axis == 0 else generate(seed, n, value)
    problem = generate(seed, n, 0)
    if not value:
        return problem
    # Student's noise is normal noise with a random scale; the oracle keeps the normal noise.
    rng = np.random.default_rng([seed, 1])
    extra = np.sqrt(np.maximum(1 / (value * rng.chisquare(1 / value, n)) - 1, 0))
    return replace(problem, y=problem.y + noise * extra * rng.standard_normal(n))


def compute_errors(name, axis, value, seed):
    problem, (_, _, noise, dual) = simulate_problem(name, axis, value, seed), PROBLEMS[name]
    kind = {"lasso": RobustLasso, "sensing": TraceRegressor, "completion": MatrixCompleter}[name]
    exact = {"lasso": {"standardize": False}, "completion": {"fit_biases": False, "n_jobs": 1}}.get(
        name, {}
    )

    def compute_error(model):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(problem.X, problem.y)
        return problem.error(model.coef_ if problem.probe is None else model.predict(problem.probe))

    def find_best_error(delta, factors):
        alphas = noise * dual(len(problem.y)) * np.array(factors)
        return min(
            compute_error(kind(a, delta=delta, debias=False, tol=1e-3, **exact)) for a in alphas
        )

    squared, convex = (
        find_best_error(np.inf, (0.7, 1.4, 3, 6, 20)),
        find_best_error(1.345 * noise, (0.35, 0.5, 0.7, 1)),
    )
    return squared, convex, compute_error(kind()), problem.oracle_error


def run_study(figures, seeds):
    figure = Figure(figsize=(12, 9.5), layout="constrained")
    table = Table(
        "Rates under adversarial outliers",
        f"The slope of log error against log n, and the error over the oracle's at the far end of "
        f"the other two axes; medians over {seeds} seeds.",
        ["problem", "figure", *METHODS],
    )
    for name, row in zip(PROBLEMS, figure.subplots(3, 3), strict=True):
        for axis, ((label, values), panel) in enumerate(zip(AXES.items(), row, strict=True)):
            jobs = (
                delayed(compute_errors)(name, axis, x, seed)
                for x in values
                for seed in range(seeds)
            )
            found = np.median(
                np.reshape(Parallel(n_jobs=-1)(jobs), (len(values), seeds, 4)), axis=1
            )
            for curve, method, style in zip(
                found.T, METHODS, ("o-", "s-", "v-", "k--"), strict=True
            ):
                panel.plot(values, curve, style, ms=4, lw=1.3, label=method)
            panel.set(title=name, xlabel=label, ylabel="error", yscale="log")
            if axis == 0:
                panel.set_xscale("log", base=2)
                panel.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
            cells = (
                found[-1] / found[-1, 3]
                if axis
                else np.polyfit(np.log(values), np.log(found), 1)[0]
            )
            what = ("slope in n", "20% outliers", "Cauchy tails")[axis]
            table.rows.append([name, what, *cells.round(2)])
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(figures / "adversarial-rates.png", dpi=90)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    parser.add_argument("--seeds", type=int, default=7)
    arguments = parser.parse_args()
    arguments.figures.mkdir(parents=True, exist_ok=True)
    print(run_study(arguments.figures, arguments.seeds))
