"""Calibration of the overall effects: `python benchmarks/effects.py [--draws N] [DESIGN ...]`.

Every design has four features. Two vary inside tasks and two between them, and one of each pair has
no effect.
"""

import argparse
import multiprocessing
import shutil
import subprocess
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit
from timing import Table, compute_ratio

from steadyrank import MultiTaskRegressor

EFFECTS = {"within": 0.5, "within_zero": 0.0, "between": 0.5, "between_zero": 0.0}
TRIALS, LMER_DRAWS = 20, 100


@dataclass(frozen=True)
class Design:
    """`rows` is the mean for each task. `slopes` is the standard deviation of the tasks' slopes; at
    0 the features are declared `common`, unless the model is left `undeclared`.
    """

    tasks: int
    rows: int
    family: str = "gaussian"
    slopes: float = 0.3
    undeclared: bool = False
    unbalanced: bool = False
    groups: str = ""
    noise: str = "normal"
    confounded: bool = False
    outliers: bool = False

    @property
    def common(self):
        return [] if self.slopes or self.undeclared else list(EFFECTS)

    @property
    def lmer_formula(self):
        """The right model in lmerTest, or None if it has none."""
        if self.family != "gaussian" or self.noise != "normal" or self.outliers or self.confounded:
            return None
        own = "(1 + within + within_zero || {})" if self.slopes else "(1 | {})"
        groupings = ["task", "group"] if self.groups else ["task"]
        return " + ".join(["y ~ 1", *EFFECTS, *map(own.format, groupings)])


DESIGNS = {
    "4 tasks": Design(4, 30),
    "4 tasks, common slopes": Design(4, 30, slopes=0),
    "8 tasks": Design(8, 30),
    "8 tasks, common slopes": Design(8, 10, slopes=0),
    "8 tasks, unbalanced, outliers": Design(8, 30, unbalanced=True, outliers=True),
    "15 tasks, equal slopes": Design(15, 10, slopes=0, undeclared=True),
    "15 tasks, small slopes": Design(15, 20, slopes=0.12),
    "30 tasks": Design(30, 20),
    "30 tasks, unbalanced": Design(30, 12, unbalanced=True),
    "30 tasks, outliers": Design(30, 20, outliers=True),
    "100 tasks of 3 rows": Design(100, 3, slopes=0, undeclared=True),
    "500 tasks, unbalanced, outliers": Design(500, 5, unbalanced=True, outliers=True),
    "50 tasks, confounded": Design(50, 6, confounded=True),
    "crossed": Design(30, 16, groups="crossed"),
    "crossed, common slopes": Design(20, 12, slopes=0, groups="crossed"),
    "crossed, outliers": Design(30, 16, groups="crossed", outliers=True),
    "nested in tasks": Design(12, 24, slopes=0, groups="inner"),
    "tasks nested in 15 groups": Design(90, 6, groups="outer"),
    "tasks nested in 15 groups, serial": Design(90, 8, slopes=0, groups="outer", noise="serial"),
    "8 tasks, serial": Design(8, 30, slopes=0, undeclared=True, noise="serial"),
    "20 tasks, serial, common slopes": Design(20, 20, slopes=0, noise="serial"),
    "50 tasks, serial, outliers": Design(50, 20, slopes=0, noise="serial", outliers=True),
    "10 tasks, skewed": Design(10, 20, noise="skewed"),
    "100 tasks, skewed, outliers": Design(100, 8, noise="skewed", outliers=True),
    "30 tasks, heavy tails": Design(30, 10, slopes=0, noise="heavy"),
    "6 tasks, a noisy arm": Design(6, 60, slopes=0, noise="arm"),
    "30 tasks, a noisy arm, outliers": Design(30, 20, noise="arm", outliers=True),
    "30 tasks, noise grows with a feature": Design(30, 15, slopes=0, noise="growing"),
    "40 tasks, unequal noise": Design(40, 10, slopes=0, unbalanced=True, noise="by task"),
    "8 tasks, counts": Design(8, 30, "poisson"),
    "30 tasks, counts, outliers": Design(30, 20, "poisson", outliers=True),
    "100 tasks, overdispersed counts": Design(100, 8, "poisson", noise="skewed"),
    "crossed counts": Design(20, 12, "poisson", slopes=0, groups="crossed"),
    "8 tasks, trials": Design(8, 20, "binomial"),
    "200 tasks, trials, outliers": Design(200, 6, "binomial", outliers=True),
    "8 tasks, binary": Design(8, 40, "binary"),
    "60 tasks, binary, unbalanced": Design(60, 15, "binary", unbalanced=True),
    "30 tasks, binary, flips": Design(30, 20, "binary", outliers=True),
    "500 tasks, binary, flips": Design(500, 10, "binary", outliers=True),
}


def draw_series(rng, task):
    """Return a standard normal series with the autocorrelation 0.8 inside each task."""
    shocks = rng.normal(size=(task.max() + 1, np.bincount(task).max()))
    shocks[:, 1:] *= 0.6
    steps = np.arange(len(task)) - np.searchsorted(task, task)
    return lfilter([1], [1, -0.8], shocks)[task, steps]


def draw_noise(rng, kind, task, features):
    normal, count = rng.normal(size=len(task)), len(task)
    if kind == "serial":
        return draw_series(rng, task)
    if kind == "skewed":
        return (np.exp(0.8 * normal) - np.exp(0.32)) / 1.3
    if kind == "heavy":
        return rng.standard_t(3, count) / np.sqrt(3)
    scales = {
        "normal": 1.0,
        "arm": 1 + 3 * (features[:, 1] > 0.5),
        "growing": 0.3 + np.abs(features[:, 1]),
        "by task": np.exp(0.6 * features[:, 3]),
    }
    return normal * scales[kind]


def simulate_problem(design, seed):
    """Return X and y."""
    rng, tasks = np.random.default_rng(seed), design.tasks
    sizes = np.full(tasks, design.rows)
    if design.unbalanced:
        sizes = 1 + rng.poisson((design.rows - 1) * rng.lognormal(-0.32, 0.8, tasks))
    task, levels = np.repeat(np.arange(tasks), sizes), rng.normal(size=tasks)
    count, steps = len(task), np.arange(len(task)) - np.searchsorted(task, task)
    features = np.hstack([rng.normal(size=(count, 2)), rng.normal(size=(tasks, 2))[task]])
    if design.noise == "serial":
        features[:, :2] = np.column_stack([draw_series(rng, task) for _ in range(2)])
    if design.noise == "arm":
        features[:, 1] = rng.random(count) < 0.15
    if design.confounded:
        features[:, :2] += 0.7 * levels[task, None]
    slopes = np.pad(design.slopes * rng.normal(size=(tasks, 2)), ((0, 0), (0, 2)))[task]
    eta, X = 0.5 * levels[task], pd.DataFrame(features, columns=list(EFFECTS)).assign(task=task)
    if design.groups:
        X["group"] = {"crossed": steps, "inner": 4 * task + steps % 4, "outer": task // 6}[
            design.groups
        ]
        own = rng.normal(size=(X.group.max() + 1, 3))[X.group]
        eta, slopes[:, :2] = eta + 0.5 * own[:, 0], slopes[:, :2] + design.slopes * own[:, 1:]
    eta += np.vecdot(features, slopes + list(EFFECTS.values()))
    if design.family == "gaussian":
        y = eta + draw_noise(rng, design.noise, task, features)
        outliers = y + 20 * y.std() * rng.normal(size=count)
    elif design.family == "poisson":
        y = rng.poisson(
            np.exp(1 + eta) * (rng.gamma(2, 0.5, count) if design.noise == "skewed" else 1)
        )
        outliers = y + np.abs(20 * y.std() * rng.normal(size=count)).round()
    elif design.family == "binomial":
        X["trials"], y = TRIALS, rng.binomial(TRIALS, expit(eta))
        outliers = np.where(eta > 0, 0, TRIALS)
    else:
        y = rng.binomial(1, expit(eta))
        outliers = 1 - y
    return X, np.where(rng.random(count) < 0.05 * design.outliers, outliers, y)


def compute_limits(design, seed):
    """Return the lower and the upper 95% limit of each effect."""
    model = MultiTaskRegressor(
        "task",
        other_groups=["group"] if design.groups else (),
        common=design.common,
        family="binomial" if design.family == "binary" else design.family,
        trials="trials" if design.family == "binomial" else None,
        n_jobs=1,
    )
    with warnings.catch_warnings(action="ignore"):
        table = model.fit(*simulate_problem(design, seed)).effects_table()
    return table.loc[list(EFFECTS), ["lower", "upper"]].to_numpy().T


def compute_lmer_widths(design, draws):
    """Return the width of lmerTest's interval for each draw and effect, or None without R."""
    if not shutil.which("Rscript"):
        return None
    tables = (simulate_problem(design, seed) for seed in range(draws))
    table = pd.concat(X.assign(y=y, draw=seed) for seed, (X, y) in enumerate(tables))
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "draws.csv"), index=False)
        command = ["Rscript", Path(__file__).with_name("widths.R"), path, design.lmer_formula]
        result = subprocess.run(command, capture_output=True, text=True)
    return None if result.returncode else np.array(result.stdout.split(), float).reshape(draws, -1)


def measure_case(name, draws):
    design, truth = DESIGNS[name], np.array(list(EFFECTS.values()))
    lower, upper = np.stack([compute_limits(design, seed) for seed in range(draws)], axis=1)
    covered, widths = 100 * np.mean((lower <= truth) & (truth <= upper), axis=0), ["", ""]
    if design.lmer_formula:
        theirs, widths = compute_lmer_widths(design, min(draws, LMER_DRAWS)), [None, None]
        if theirs is not None:
            logs = np.log((upper - lower)[: len(theirs)] / theirs).mean(axis=0)
            widths = [compute_ratio(np.exp(x.mean()), 1) for x in np.split(logs, 2)]
    return [name, *(100 - covered[1::2]), *covered[::2], *widths]


def summarize_designs(table):
    columns = [
        [x for x in column if isinstance(x, float)] for column in zip(*table.rows, strict=True)
    ]
    statistics = {"lowest": min, "median": np.median, "highest": max}
    return Table(
        "Overall effects: calibration",
        table.method,
        [f"of {len(table.rows)} designs", *table.columns[1:]],
        [[name, *(f(x) if x else None for x in columns[1:])] for name, f in statistics.items()],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("designs", nargs="*", help="words in the names of the designs to run")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--data", help="not used")
    arguments = parser.parse_args()
    names = [x for x in DESIGNS if any(word in x for word in arguments.designs or [""])]
    table = Table(
        "Overall effects: each design",
        f"Default fits, with {arguments.draws:,} draws of each design: the percent of true zeros "
        "that are rejected at 5%, and of 95% intervals that hold a true effect of 0.5, for a "
        "feature that varies within tasks and one that varies between them. Where lmerTest has the "
        f"right model, the width is the geometric mean of ours over its, on {LMER_DRAWS} draws. "
        "Outliers are 5% of the responses, with noise of 20 standard deviations; of 20 trials, the "
        "less likely of none and all. As many labels are flipped. `benchmarks/effects.py` has the "
        "other details.",
        [
            *("design", "rejected, within", "rejected, between", "covered, within"),
            *("covered, between", "width, within", "width, between"),
        ],
    )
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        table.rows = list(pool.map(measure_case, names, repeat(arguments.draws)))
    print(table, summarize_designs(table), sep="\n")
