"""The multi-task default on seeded problems with a known truth, and on real grouped tables."""

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error
from timing import Table, compute_geometric_mean, main

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, datasets

# The best of the four methods in the authors' code (ytstat/RL-MTL-TL), told the rank.
AUTHORS = {
    "same": 0.478,
    "bad_tasks": 0.484,
    "aligned_drift": 1.043,
    "random_drift": 0.743,
    "unrelated": 1.347,
    "few_rows": 1.018,
    "binomial": 0.837,
    "bad_rows": 25.3,
}
# Each table's family, and the test score of lme4's y ~ x + (1 + x || task), clean and corrupted.
GROUPED = {
    "computer": ("gaussian", 1.90425, 2.77176),
    "landmine": ("binomial", 0.198932, None),
    "murders": ("poisson", 2.36311, None),
    "oj": ("gaussian", 0.569523, 0.860771),
    "parkinsons": ("gaussian", 1.53042, 8.299),
    "school": ("gaussian", 10.0808, 11.2899),
    "star": ("gaussian", 29.98, 33.9859),
}
SCORES = {
    "gaussian": root_mean_squared_error,
    "binomial": log_loss,
    "poisson": mean_poisson_deviance,
}


def build_design(problem):
    return np.column_stack([problem.tasks, problem.X])


def fit_model(problem, **settings):
    kind = MultiTaskClassifier if set(problem.y[:50]) <= {0, 1} else MultiTaskRegressor
    return kind(0, fit_intercept=False, **settings).fit(build_design(problem), problem.y)


def compute_error(problem, **settings):
    return problem.error(fit_model(problem, **settings).coef_)


def compute_separate_error(problem):
    return compute_error(problem, method="separate", robust=False)


def make_scenario(name, seed, **changes):
    return datasets.many_tasks(seed, **{**datasets.SCENARIOS[name], **changes})


def read_grouped(data, name):
    frame = pd.read_csv(data / f"{name}.csv.gz")
    return [part.drop(columns="split") for _, part in frame.groupby(frame.split == "test")]


def measure_scenarios():
    table = Table(
        "Multi-task: simulated tasks",
        "The largest coefficient error among the inlier tasks of `datasets.many_tasks`, without "
        "intercepts, as a mean over seeds. The authors' figures are for seeds 0 to 2, and their "
        "code was told the rank. Coverage is that of 90% prediction intervals on new rows.",
        ["scenario", "authors' best", "default", "seeds 3 to 12", "separate fits", "coverage"],
    )
    for name, theirs in AUTHORS.items():
        errors = [compute_error(make_scenario(name, seed)) for seed in range(13)]
        alone = np.mean([compute_separate_error(make_scenario(name, seed)) for seed in range(3)])
        covered = (
            ""
            if name == "binomial"
            else np.mean([measure_coverage(make_scenario(name, s)) for s in range(3)])
        )
        table.rows.append([name, theirs, np.mean(errors[:3]), np.mean(errors[3:]), alone, covered])
    return table


def measure_coverage(problem):
    rng = np.random.default_rng(1)
    X = rng.standard_normal(problem.X.shape)
    y = (X * problem.coef[problem.tasks]).sum(axis=1) + rng.standard_normal(len(X))
    low, high = fit_model(problem).predict_interval(np.column_stack([problem.tasks, X])).T
    return np.mean((low < y) & (y < high))


def measure_flags():
    table = Table(
        "Multi-task: flags",
        "Totals over seeds 0 to 9 of each scenario.",
        ["scenario", "bad tasks", "found", "false", "bad rows", "found", "false"],
    )
    for name in ("same", "bad_tasks", "bad_rows"):
        counts = np.zeros(6, int)
        for seed in range(10):
            problem = make_scenario(name, seed)
            model, outliers = (
                fit_model(problem),
                problem.y != make_scenario(name, seed, bad_rows=0).y,
            )
            pairs = (~problem.inlier, model.task_scores_ > 1), (outliers, model.outliers_)
            counts += [x.sum() for bad, seen in pairs for x in (bad, bad & seen, ~bad & seen)]
        table.rows.append([name, *counts])
    return table


def measure_safety():
    drifts = np.arange(0, 0.81, 0.1)
    table = Table(
        "Multi-task: never worse than separate fits",
        "The mean error over 50 seeds of `datasets.six_tasks`, divided by that of separate fits.",
        ["h", *(f"{h:.1f}" for h in drifts)],
    )
    for outlier in (False, True):
        ratios = []
        for h in drifts:
            problems = [datasets.six_tasks(seed, h, outlier) for seed in range(50)]
            ratios.append(
                round(
                    sum(map(compute_error, problems)) / sum(map(compute_separate_error, problems)),
                    3,
                )
            )
        table.rows.append(["with the outlier task" if outlier else "without", *ratios])
    few = [make_scenario("few_rows", seed) for seed in range(20)]
    worst = max(
        compute_error(problem, method="rlmtl") / compute_separate_error(problem) for problem in few
    )
    table.method += f' On `few_rows`, `method="rlmtl"` has at most {worst:.2f} on each of 20 seeds.'
    return table


def measure_real_tables(data):
    table = Table(
        "Multi-task: real tables",
        "The test score (RMSE, log loss or Poisson deviance), divided by that of lme4's "
        "`y ~ x + (1 + x || task)` on clean data. In the last two columns, 5% of the training "
        "responses are grossly wrong.",
        ["data", "default", "default, corrupted", "lme4, corrupted"],
    )
    for name, (family, lme4, lme4_corrupted) in GROUPED.items():
        train, test = read_grouped(data, name)
        y, row = train.pop("y").to_numpy(float), [name]
        corrupted = datasets.corrupt(np.random.default_rng(0), y, y, 0.05, "gross")[0]
        for response in (y, corrupted) if lme4_corrupted else (y,):
            model = MultiTaskRegressor("task", family=family).fit(train, response)
            row.append(SCORES[family](test.y, model.predict(test)) / lme4)
        table.rows.append([*row, lme4_corrupted / lme4] if lme4_corrupted else [*row, "", ""])
    table.rows.append(
        ["geometric mean", compute_geometric_mean([row[1] for row in table.rows]), "", ""]
    )
    return table


def run_benchmark(data):
    return [
        measure_scenarios(),
        measure_flags(),
        measure_safety(),
        *([measure_real_tables(data)] if data else []),
    ]


if __name__ == "__main__":
    main(run_benchmark)
