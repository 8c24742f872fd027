"""The defaults beside the peers on the real tables, in one run."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import peers
from real_tables import (
    CATALOG,
    Split,
    build_estimator,
    compute_filling_score,
    compute_score,
    list_splits,
    load_table,
    mask_cells,
)
from timing import Table, compute_geometric_mean, compute_ratio, import_peer, main, time_alternately

from steadyrank import LowRankImputer


def list_tables(job):
    return pd.read_csv(CATALOG).query("job == @job")[["source", "formula"]].to_numpy()


def compare_fits(job, split, fit=None, predict=None, **settings):
    """Our seconds, the peer's, and our error over its. Without `fit`, the peer is lme4 or mgcv."""
    ours = partial(build_estimator(job, split.groups).set_params(**settings).fit, split.X, split.y)
    error = compute_score(job, split.y_test, ours().predict(split.X_test))
    seconds, theirs = time_alternately(ours, fit, repeats=3, budget=2.0)
    if fit is not None:
        predicted = predict(fit())
    elif job == "single":
        theirs, predicted = peers.run_mgcv(split, repeats=2)
    else:
        theirs, predicted = peers.run_lme4(split, job, slopes=True, repeats=2)
    return seconds, theirs, theirs and error / compute_score(job, split.y_test, predicted)


def compare_with_lasso(split):
    fit, test = peers.prepare_linear(split, "LassoCV")
    return compare_fits("regression", split, fit, lambda model: model.predict(test))


def compare_with_imputer(truth, seen):
    ours = partial(LowRankImputer().set_output(transform="pandas").fit_transform, seen)
    fills = ours, partial(peers.run_iterative_imputer, seen)
    errors = [compute_filling_score("impute", truth, seen, fill()) for fill in fills]
    return *time_alternately(*fills, repeats=2), errors[0] / errors[1]


def measure_lecturers():
    X, y, groups = load_table("lme4/InstEval", "y ~ service | d s")
    seconds = time_alternately(partial(build_estimator("crossed", groups).fit, X, y), repeats=2)[0]
    return (
        seconds,
        peers.run_lme4(Split(X, y, X[:0], y[:0], groups), "crossed", slopes=False)[0],
        None,
    )


def format_row(job, name, found):
    if not found or None in (seconds := [x[1] for x in found]):
        return [job, name, *[None] * 5]
    ours, errors = [x[0] for x in found], [x[2] for x in found]
    ratios = np.divide(seconds, ours)
    means = (compute_ratio(compute_geometric_mean(x), 1) for x in (ours, seconds, list(ratios)))
    return [
        job,
        name,
        *means,
        compute_ratio(ratios.min(), 1),
        compute_ratio(compute_geometric_mean(errors), 1) or "",
    ]


def run_benchmark(data):
    table = Table(
        "Time beside the peers",
        "Geometric means over the tables, on the first split of each. Ours is a whole default fit "
        "from a pandas frame. The peers get scaled features, ready made. lme4 and GPBoost have "
        "uncorrelated slopes for up to 12 of them, GPBoost with Cholesky's method and lme4 without "
        "its derivative checks. mgcv's `bam` has `discrete=TRUE`. "
        "For `InstEval`, lme4 fits `y ~ service + (1 | s) + (1 | d)`.",
        [
            *("Job", "Peer", "Seconds", "Peer's seconds", "Times faster"),
            *("On our worst table", "Error over the peer's"),
        ],
    )
    first = {
        job: [next(list_splits(job, *each)) for each in list_tables(job)]
        for job in ("grouped", "crossed", "single", "regression")
    }
    with warnings.catch_warnings(action="ignore"):
        grouped = first["grouped"] if import_peer("gpboost") else []
        found = [
            compare_fits("grouped", x, *peers.prepare_gpboost(x), curves=False) for x in grouped
        ]
        table.rows.append(format_row("`grouped`, `curves=False`", "GPBoost", found))
        found = [compare_fits("grouped", x, curves=False) for x in first["grouped"]]
        table.rows.append(format_row("`grouped`, `curves=False`", "lme4", found))
        for job, name in (("grouped", "lme4"), ("crossed", "lme4"), ("single", "mgcv")):
            table.rows.append(
                format_row(f"`{job}`", name, [compare_fits(job, x) for x in first[job]])
            )
        table.rows.append(
            format_row("All 73,421 rows of `InstEval`", "lme4", [measure_lecturers()])
        )
        found = [compare_with_lasso(split) for split in first["regression"]]
        table.rows.append(format_row("`regression`", "`LassoCV`", found))
        found = [
            compare_with_imputer(*next(mask_cells("impute", *each)))
            for each in list_tables("impute")
        ]
        table.rows.append(format_row("`impute`", "`IterativeImputer`", found))
    return [table]


if __name__ == "__main__":
    main(run_benchmark)
