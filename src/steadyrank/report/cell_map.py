"""The heat map of an imputer's cell scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from steadyrank.estimators.imputation.columns import list_numeric_columns, read_cells, to_doubles
from steadyrank.estimators.inputs.table import Table
from steadyrank.report import style

_MAX_ROWS, _MAX_COLUMNS = 24, 30
# Only this many rows, those with the most outliers, are scored.
_CANDIDATE_ROWS = 2000
_SCORE_LIMIT = 6.0


def draw_cell_scores(model: Any, X: Any, ax: Axes) -> None:
    """Draw the rows and columns of `X` with the highest scores, in their original order."""
    table, numeric = Table(X), list_numeric_columns(model.features_)
    if len(table) != len(model.outliers_):
        raise ValueError("X must be the data that the model was fitted on, to match `outliers_`.")
    if not numeric:
        raise ValueError("X has no numeric column, so no cell has a score.")
    rows = np.sort(np.argsort(-model.outliers_.sum(axis=1), kind="stable")[:_CANDIDATE_ROWS])
    cells = to_doubles(
        read_cells(model.features_, table.take_rows(rows), model._count_rare_cells())[0],
        slice(None),
    )
    scores, flagged = (
        model.model_.screen.inspect_rows(cells).scores,
        model.outliers_[rows][:, numeric],
    )
    # arctan is below 2, so every outlier has a higher priority than every inlier.
    priorities = np.arctan(np.nan_to_num(np.abs(scores))) + 2 * flagged
    top_rows = np.sort(np.argsort(-priorities.max(axis=1), kind="stable")[:_MAX_ROWS])
    columns = np.argsort(-priorities[top_rows].max(axis=0), kind="stable")[:_MAX_COLUMNS]
    columns = columns[np.argsort(np.take(numeric, columns))]
    selection = np.ix_(top_rows, columns)
    image = style.draw_heat_map(ax, scores[selection], _SCORE_LIMIT)
    outlier_indices = np.nonzero(flagged[selection])
    if len(outlier_indices[0]):
        label = f"flagged ({len(outlier_indices[0]):,} of {model.outliers_.sum():,})"
        ax.plot(
            *outlier_indices[::-1],
            "x",
            color="black",
            markersize=5,
            markeredgewidth=1.2,
            label=label,
        )
        style.add_legend(ax)
    style.add_colorbar(image, ax, "score, in standard deviations")
    style.set_tick_labels(ax.xaxis, model.get_feature_names_out()[numeric][columns])
    style.set_tick_labels(ax.yaxis, [str(row + 1) for row in rows[top_rows]])
    style.format_axes(
        ax, "Suspect cells", "", f"the {len(top_rows)} most suspect data rows", grid=False
    )
