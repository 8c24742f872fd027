"""Run the reference peers on the real tables, and print `reference/real_tables.csv` with their
scores.

python benchmarks/reference_scores.py [JOB ...] > real_tables.csv
"""

import sys
import warnings

import numpy as np
import pandas as pd
import peers
from real_tables import CATALOG, compute_filling_score, compute_score, list_splits, mask_cells


def compute_predictions(job, split):
    if job in ("regression", "single"):
        fits = {kind: peers.prepare_linear(split, kind) for kind in ("LassoCV", "RidgeCV")}
        return {kind: fit().predict(test) for kind, (fit, test) in fits.items()}
    if job == "complete":
        return {"cmfrec": peers.run_cmfrec(split)}
    kinds = {"lme4_intercepts": False, "lme4_slopes": True}
    return {kind: peers.run_lme4(split, job, slopes)[1] for kind, slopes in kinds.items()}


def compute_scores(job, source, formula):
    """Each peer's, on each split. It is NaN where lme4 fails."""
    if job in ("impute", "mixed"):
        name, fill = (
            ("IterativeImputer", peers.run_iterative_imputer)
            if job == "impute"
            else ("forest", peers.run_forests)
        )
        for truth, seen in mask_cells(job, source, formula):
            yield {name: compute_filling_score(job, truth, seen, fill(seen))}
        return
    for split in list_splits(job, source, formula):
        found = compute_predictions(job, split).items()
        yield {
            name: np.nan if x is None else compute_score(job, split.y_test, x) for name, x in found
        }


if __name__ == "__main__":
    catalog = pd.read_csv(CATALOG)
    for table in catalog[catalog.job.isin(sys.argv[1:] or catalog.job)].itertuples():
        with warnings.catch_warnings(action="ignore"):
            means = pd.DataFrame(compute_scores(table.job, table.source, table.formula)).mean(
                skipna=False
            )
        catalog.loc[table.Index, [*means.index, "reference"]] = [*means, means.min()]
    catalog["best"] = catalog.drop(columns=["job", "source", "formula", "best"]).min(axis=1)
    catalog.to_csv(sys.stdout, index=False, float_format="%.6g")
