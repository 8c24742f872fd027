"""The summary of an imputer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadyrank.estimators.display.jobs.facts import build_flagged_fact, list_known_facts
from steadyrank.estimators.display.summary import Fact, Listing, Summary
from steadyrank.estimators.display.text import format_count


def describe_impute(model: Any) -> Summary:
    rows, names = len(model.outliers_), model.get_feature_names_out()
    counts, filled = model.outliers_.sum(axis=0), model._reasons.count("")
    worst = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    # A model of version 0.1.0 has no count of its missing values, and leaves only empty columns
    # unfilled.
    missing_counts = (
        np.full(len(names), rows) if model._missing_counts is None else model._missing_counts
    )
    treatment = (
        "Every cell counts as an inlier."
        if model.delta_ == np.inf
        else "Outlier cells are not used."
    )
    return Summary(
        type(model).__name__,
        "Imputation",
        f"Missing values in {format_count(filled, 'column')} are filled from the rest of their "
        f"row. {treatment}",
        list_known_facts(
            Fact("n_rows", "Rows", rows),
            Fact("n_columns", "Columns", len(names)),
            Fact("n_categories", "Of them categories", len(model.features_.categories) or None),
            Fact("rank", "Rank", int(model.rank_)),
            build_flagged_fact(model, "Cells"),
        ),
        (
            Listing(
                "outliers_by_column",
                "Flagged cells by column",
                "A column with many flagged cells may have a faulty source, or mixed units.",
                {"column": names[worst], "flagged": counts[worst]},
            ),
            list_unfilled_columns(
                list(zip(names, missing_counts.tolist(), model._reasons, strict=True))
            ),
        ),
    )


def list_unfilled_columns(columns: Sequence[tuple[str, int, str]]) -> Listing:
    """Build the table from each column's name, number of missing values, and reason for not filling
    them if there is one.
    """
    left = [column for column in columns if column[1] and column[2]]
    return Listing(
        "unfilled",
        "Missing values that remain",
        "These columns pass through as they are.",
        {key: [row[k] for row in left] for k, key in enumerate(["column", "gaps", "reason"])},
    )
