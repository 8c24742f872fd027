"""What any fitted model knows of its training columns."""

from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.display.describe import get_job
from steadyrank.solvers.profile import Profile


class Training(NamedTuple):
    """`numeric` has the positions of the `profile`'s columns. `missing_counts` and `outliers` count
    each column's cells, and `flagged_rows` the outlier responses. `rare` counts the cells whose
    levels an imputer did not keep. Older model files lack what is None.
    """

    row_count: int
    numeric: Array
    profile: Profile | None
    missing_counts: Array | None
    outliers: Array
    flagged_rows: int
    rare: Array | None = None


def summarize_training(model: Any) -> Training:
    job, none = get_job(model), np.zeros(model.n_features_in_, np.int64)
    if job == "impute":
        flags, numeric = model.outliers_, model.features_.list_numeric_columns()
        return Training(
            len(flags),
            numeric,
            model._profile,
            model._missing_counts,
            flags.sum(axis=0),
            0,
            model._count_rare_cells(),
        )
    if job == "complete":
        flags = model.outliers_
        if flags is None:  # fitted on a cluster
            flags = np.zeros(int(model.model_.rows.usual_count * len(model.row_labels_)), bool)
        return Training(flags.size, none[:0], None, none, none, int(flags.sum()))
    repairs = model._repairs
    count = int(model.task_sizes_.sum()) if job == "multitask" else len(model.outliers_)
    outliers = np.bincount(repairs.cells[:, 1], minlength=len(none))
    missing_counts, numeric = (
        none if repairs.missing_counts is None else repairs.missing_counts,
        model.features_.list_numeric_columns(),
    )
    flagged = model._means.flagged if job == "multitask" else int(model.outliers_.sum())
    # After `partial_fit`, the counts of cells are those of the last rows alone.
    factor = count / (repairs.rows or count)
    own = factor * missing_counts, factor * outliers, flagged or 0
    return Training(count, numeric, repairs.profile, *own)
