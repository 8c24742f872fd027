"""The summary of a completer."""

from typing import Any

import numpy as np

from steadyrank.estimators.display.jobs.facts import get_flags, list_huber_facts, list_known_facts
from steadyrank.estimators.display.summary import Fact, Summary
from steadyrank.estimators.display.text import format_count

_SCALES = {"identity": "", "root": " on a square-root scale", "log": " on a log scale"}


def describe_complete(model: Any) -> Summary:
    rows, columns, entries = len(model.row_labels_), len(model.column_labels_), get_flags(model)
    robust = model.delta_ < np.inf
    treatment = (
        "Wrong entries cannot pull it far." if robust else "Every entry counts as an inlier."
    )
    low, high = (end if np.isfinite(end) else None for end in model.bounds_)
    return Summary(
        type(model).__name__,
        "Matrix completion",
        f"A matrix of {format_count(rows, 'row')} and {format_count(columns, 'column')}, with "
        "every cell "
        f"predicted from {format_count(model.rank_, 'hidden factor')}{_SCALES[model.link_]}. "
        + treatment,
        list_known_facts(
            Fact("n_rows", "Rows", rows),
            Fact("n_columns", "Columns", columns),
            Fact("n_entries", "Entries", None if entries is None else len(entries)),
            Fact("rank", "Rank", int(model.rank_)),
            Fact("link", "Scale of the fit", None if model.link_ == "identity" else model.link_),
            Fact("lowest", "Lower bound", low),
            Fact("highest", "Upper bound", high),
            *list_huber_facts(model, "Entries"),
        ),
    )
