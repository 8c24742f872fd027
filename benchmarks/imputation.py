"""LowRankImputer: how often intervals pooled from its draws hold."""

import subprocess
import timeit

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from timing import Table, main

from steadyrank import LowRankImputer, MultiTaskRegressor, pool_effects

SAMPLES, ROWS, DRAWS = 500, 500, 10
GROUP_SAMPLES = 300
MICE = (
    "suppressMessages({library(mice); library(pan)}); d <- read.csv(file('stdin')); "
    "p <- make.predictorMatrix(d); p[, 'school'] <- -2; diag(p) <- 0; "
    f"cat(system.time(mice(d, m = {DRAWS}, method = c('', '2l.pan', '', '2l.pan'), "
    "predictorMatrix = p, printFlag = FALSE))[['elapsed']])"
)
SHAPES = {
    "normal": lambda z, rng: z,
    "lognormal": lambda z, rng: np.exp(0.7 * z),
    "mostly zero": lambda z, rng: np.maximum(z - [-9, 0.2, -9], 0),
    "counts": lambda z, rng: rng.poisson(np.exp(0.5 * z + [2, 0, 2])).astype(float),
}


def simulate_table(shape, rows, rng):
    z = rng.multivariate_normal(np.zeros(3), [[1, 0.6, 0.3], [0.6, 1, 0.3], [0.3, 0.3, 1]], rows)
    return shape(z, rng)


def run_analysis(table):
    """The second column's mean and its slope on the first, and their sandwich variances."""
    x, y = (table[:, j] - table[:, j].mean() for j in (0, 1))
    slope, leverages = x @ y / (x @ x), 1 / len(x) + x**2 / (x @ x)
    influences = x * (y - slope * x) / (1 - leverages) / (x @ x)
    return [table[:, 1].mean(), slope], [y.var(ddof=1) / len(y), influences @ influences]


def is_covered(shape, truth, seed):
    table = simulate_table(shape, ROWS, rng := np.random.default_rng([1, seed]))
    cause = stats.norm.ppf((stats.rankdata(table[:, 0]) - 0.5) / ROWS)
    estimates, variances = run_analysis(table)
    whole = np.abs(estimates - truth) < 1.96 * np.sqrt(variances)
    table[rng.random(ROWS) < 1 / (1 + np.exp(0.7 - cause)), 1] = np.nan
    draws = LowRankImputer().fit(table).sample(table, DRAWS, seed)
    estimates, variances = np.transpose([run_analysis(draw) for draw in draws], (1, 0, 2))
    between = (1 + 1 / DRAWS) * estimates.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    radius = stats.t.ppf(0.975, (DRAWS - 1) * (total / between) ** 2) * np.sqrt(total)
    return *(np.abs(estimates.mean(axis=0) - truth) < radius), *whole


def measure_coverage():
    table = Table(
        "Multiple imputation",
        f"The share of {SAMPLES} samples of {ROWS} rows in which a 95% interval, pooled from "
        f"{DRAWS} draws, holds the truth. A third of one column is missing, more often where "
        "another is large.",
        ["columns", "mean", "slope", "mean without gaps", "slope without gaps"],
    )
    for name, shape in SHAPES.items():
        truth = np.array(
            run_analysis(simulate_table(shape, 2_000_000, np.random.default_rng(0)))[0]
        )
        table.rows.append(
            [name, *np.mean([is_covered(shape, truth, s) for s in range(SAMPLES)], 0)]
        )
    return table


def simulate_schools(rng, school_count, size):
    """Return pupils whose y has the slope 0.5 on their own x, and 0.4 on their school's w."""
    school = np.arange(school_count * size) // size
    w, level, x = (
        rng.normal(size=school_count)[school],
        rng.normal(size=school_count)[school],
        rng.normal(size=len(school)),
    )
    y = 0.5 * x + 0.4 * w + 0.7 * level + rng.normal(size=len(x))
    return pd.DataFrame({"school": school, "x": x, "w": w, "y": y})


def cover_school_effects(school_count, size, column, seed):
    table = simulate_schools(rng := np.random.default_rng([2, seed]), school_count, size)
    cause = table.x + table.w if column == "y" else table.y - table.y.mean()
    table[column] = table[column].mask(rng.random(len(table)) < expit(0.7 * cause - 0.8))
    draws = LowRankImputer(group="school").fit(table).sample(table, DRAWS, seed)
    pooled = pool_effects(
        MultiTaskRegressor("school", curves=False).fit(x.drop(columns="y"), x.y) for x in draws
    )
    return [pooled.lower[x] < truth < pooled.upper[x] for x, truth in (("x", 0.5), ("w", 0.4))]


def measure_group_coverage():
    table = Table(
        "Multiple imputation with groups",
        f"The share of {GROUP_SAMPLES} samples in which the 95% interval of `pool_effects`, from "
        f"{DRAWS} draws with `group`, holds the truth. A third of one column is missing, more "
        "often where the others are large.",
        ["groups × rows", "missing", "within groups", "between groups"],
    )
    for design in ((30, 20, "y"), (100, 5, "y"), (30, 20, "x")):
        shares = np.mean([cover_school_effects(*design, s) for s in range(GROUP_SAMPLES)], axis=0)
        table.rows.append([f"{design[0]} × {design[1]}", design[2], *shares])
    return table


def measure_group_speed():
    table = Table(
        "Multiple imputation with groups: speed",
        f"Seconds for the fit and {DRAWS} draws, with 30% of two columns missing, beside "
        "`2l.pan` of mice with its defaults.",
        ["groups × rows", "steadyrank", "mice", "times as fast"],
    )
    for school_count, size in ((30, 20), (160, 45), (2000, 10)):
        pupils = simulate_schools(rng := np.random.default_rng(3), school_count, size)
        pupils = pupils.mask(rng.random(pupils.shape) < [0, 0.3, 0, 0.3])
        seconds = min(
            timeit.repeat(
                lambda x=pupils: LowRankImputer(group="school").fit(x).sample(x, DRAWS),
                number=1,
                repeat=3,
            )
        )
        peer = float(
            subprocess.run(
                ["Rscript", "-e", MICE],
                input=pupils.to_csv(index=False),
                capture_output=True,
                text=True,
                check=True,
            ).stdout
        )
        table.rows.append([f"{school_count} × {size}", seconds, peer, peer / seconds])
    return table


def run_benchmark(data):
    return [measure_coverage(), measure_group_coverage(), measure_group_speed()]


if __name__ == "__main__":
    main(run_benchmark)
