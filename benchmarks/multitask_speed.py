"""Multi-task fits beside a loop of scikit-learn models."""

from functools import partial

import numpy as np
from multitask_accuracy import build_design, make_scenario
from sklearn.linear_model import LinearRegression, LogisticRegression
from timing import Table, compute_geometric_mean, compute_ratio, main, time_alternately

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, datasets

# The lowest Step 1 objective of the authors' code (ytstat/RL-MTL-TL) on seeds 0, 1 and 2.
AUTHORS = {
    "same": (0.920327, 0.918365, 0.938585),
    "bad_tasks": (1.184786, 1.172838, 1.211558),
    "aligned_drift": (1.202584, 1.237673, 1.358788),
    "random_drift": (1.30852, 1.298283, 1.317336),
    "unrelated": (2.776704, 2.83004, 2.827741),
    "bad_rows": (290.372314, 296.418466, 283.569052),
    "binomial": (0.460543, 0.472551, 0.470463),
}


def fit_each_task(problem, kind=LinearRegression):
    tasks = len(problem.coef)
    for X, y in zip(np.split(problem.X, tasks), np.split(problem.y, tasks), strict=True):
        kind(fit_intercept=False).fit(X, y)


def measure_rlmtl():
    table = Table(
        "RL-MTL: exactness and time",
        "The authors' rank and penalties, on seeds 0 to 2. The objective is Step 1's, less the "
        "lowest that the authors' code reached, on the seed where that is highest. The loop fits "
        "`LinearRegression` or `LogisticRegression` to each task.",
        ["scenario", "objective − authors'", "seconds", "loop, seconds", "ratio", "worst ratio"],
    )
    for name, objectives in AUTHORS.items():
        binary, found = name == "binomial", []
        rank, size = (3, 30 + np.log(50)) if binary else (5, 4 * (50 + np.log(50)))
        model = (MultiTaskClassifier if binary else MultiTaskRegressor)(
            0,
            method="rlmtl",
            rank=rank,
            subspace_penalty=np.sqrt(rank * size),
            correction_penalty=np.sqrt(size),
            robust=False,
            standardize=False,
            fit_intercept=False,
        )
        for seed, theirs in enumerate(objectives):
            problem = make_scenario(name, seed)
            ours = partial(model.fit, build_design(problem), problem.y)
            other = partial(
                fit_each_task, problem, LogisticRegression if binary else LinearRegression
            )
            found.append([ours().objective_ - theirs, *time_alternately(ours, other, repeats=9)])
        missing, seconds, loops = np.array(found).T
        ratios = seconds / loops
        table.rows.append(
            [
                name,
                missing.max(),
                seconds.mean(),
                loops.mean(),
                compute_geometric_mean(ratios),
                ratios.max(),
            ]
        )
    table.rows.append(
        ["geometric mean", "", "", "", compute_geometric_mean([row[4] for row in table.rows]), ""]
    )
    return table


def measure_growth():
    table = Table(
        "The default on simulated tasks",
        "One default fit of `datasets.many_tasks` with rank 3, beside the loop.",
        ["tasks", "rows each", "features", "seconds", "loop, seconds", "times faster"],
    )
    for T, n, p in [
        (100, 100, 20),
        (300, 100, 20),
        (1000, 100, 20),
        (100, 1000, 20),
        (100, 100, 200),
        (100, 10_000, 20),
        (5000, 2, 20),
        (30, 170, 561),
    ]:
        problem = datasets.many_tasks(0, T=T, n=n, p=p, r=3, h=0.2, drift="random")
        ours = partial(MultiTaskRegressor(0).fit, build_design(problem), problem.y)
        seconds, theirs = time_alternately(ours, partial(fit_each_task, problem), budget=5.0)
        table.rows.append([T, n, p, seconds, theirs, compute_ratio(theirs, seconds)])
    return table


def time_classes():
    table = Table(
        "Many classes",
        "One default fit of 3,000 rows in 30 tasks, with six features and normal coefficients.",
        ["classes", "seconds", "milliseconds for each class"],
    )
    for count in (3, 6, 12, 24):
        rng = np.random.default_rng(count)
        tasks, X = rng.integers(30, size=3000), rng.normal(size=(3000, 6))
        eta = X @ rng.normal(size=(6, count)) + rng.normal(0, 0.5, (30, count))[tasks]
        y = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
        (seconds,) = time_alternately(partial(MultiTaskClassifier(0).fit, np.c_[tasks, X], y))
        table.rows.append([count, seconds, compute_ratio(1000 * seconds, count)])
    return table


def run_benchmark(data):
    return [measure_rlmtl(), measure_growth(), time_classes()]


if __name__ == "__main__":
    main(run_benchmark)
