"""The summary of `real_tables.py`: every job under every condition."""

import numpy as np
from real_tables import measure_case
from timing import Table, main

CONDITIONS = ["clean", "slip", "small", "units", "gross", "cells", "gaps"]
JOBS = {
    "regression": (
        "The better of `LassoCV` and `RidgeCV`",
        ["clean", "slip", "gross", "cells", "gaps"],
    ),
    "single": ("The same", ["clean"]),
    "grouped": ("The better of lme4 with and without slopes", CONDITIONS),
    "counts": ("The same", ["clean"]),
    "binary": ("The same", ["clean"]),
    "crossed": ("The same", ["clean"]),
    "forecast": ("The same, on the last periods", ["clean", "slip", "units", "gross"]),
    "complete": ("cmfrec, tuned", ["clean", "gross"]),
    "impute": ("`IterativeImputer`", ["clean", "slip"]),
    "mixed": ("Chained forests", ["clean"]),
}
FURTHER_PEERS = {
    "single": "mgcv, LightGBM",
    "grouped": "LightGBM, GPBoost's trees",
    **dict.fromkeys(("counts", "binary", "crossed"), "LightGBM"),
    "forecast": "The last value, AutoETS, LightGBM",
}


def format_ratios(ratios):
    return f"{np.exp(np.log(ratios).mean()):.3f} ({ratios.max():.3f})"


def run_benchmark(data):
    errors = Table(
        "Test error over the peer's",
        "The defaults on three splits of each table: the geometric mean over the tables, and the "
        "worst in brackets. The peer is trained on clean rows, and only our training rows are "
        "damaged. `slip` makes 3% of the responses (for `impute`, 2% of the cells) ten times too "
        "large, `small` as many ten times too small, `units` 4% a thousand times too large, "
        "and `gross` gives 5% noise of 20 standard deviations. Of the continuous features' "
        "cells, `cells` makes 1% ten times too large, and `gaps` removes 10%.",
        ["Job", "Tables", "Peer", *(f"`{name}`" for name in CONDITIONS)],
    )
    cost = Table(
        "What robustness costs on the clean tables",
        "The mean share of rows or cells that are flagged; the largest mean residual of a table, "
        "in standard deviations of its response; and the largest share of a table's test rows "
        "beyond either end of a 90% interval.",
        ["Job", "Flagged", "Bias", "One end missed"],
    )
    best = Table(
        "Test error over the best peer's",
        "On the clean tables, over the lowest error of any peer on each, chosen in hindsight. "
        "LightGBM had the groups as categories, and stopped early on 15% of the training rows. "
        "GPBoost's trees had random intercepts, and their number was chosen on 20% of the rows. "
        "mgcv's `bam` had a shrinkage spline of eight functions for up to 20 features. AutoETS "
        "saw each task's responses alone.",
        ["Job", "Further peers", "Error over the best", "Missed by 90% intervals"],
    )
    for job, (peer, conditions) in JOBS.items():
        found = {name: measure_case(job, name) for name in conditions}
        cells = {name: format_ratios(x.ratio) for name, x in found.items()}
        clean = found["clean"]
        errors.rows.append([f"`{job}`", len(clean), peer, *(cells.get(x, "") for x in CONDITIONS)])
        bias = f"{clean.bias.abs().max():.3f}" if "bias" in clean else ""
        missed = f"{clean[['below', 'above']].max(axis=None):.1%}" if "below" in clean else ""
        cost.rows.append([f"`{job}`", f"{clean.flagged.mean():.2%}", bias, missed])
        if job in FURTHER_PEERS:
            missed = f"{(clean.below + clean.above).mean():.1%}" if "below" in clean else ""
            best.rows.append(
                [f"`{job}`", FURTHER_PEERS[job], format_ratios(clean.best_ratio), missed]
            )
    return [errors, best, cost]


if __name__ == "__main__":
    main(run_benchmark)
