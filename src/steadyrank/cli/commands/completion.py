"""The options of `complete` and `top`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from steadyrank.cli.commands.app import default_to_auto, register_command, resolve_delta
from steadyrank.cli.options import (
    Alpha,
    Cluster,
    Data,
    Json,
    Model,
    NoRobust,
    Output,
    Rank,
    RawText,
    Reading,
    Results,
    Weights,
)

RowFeatures = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table with a line of features for each row label."),
]
ColumnFeatures = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table with a line of features for each column label."),
]


@register_command
def complete(
    *,
    data: Data,
    row: Annotated[str, Option(metavar="COL", help="The column of row labels, such as users.")],
    column: Annotated[
        str, Option(metavar="COL", help="The column of column labels, such as films.")
    ],
    value: Annotated[str, Option(metavar="COL", help="The column of values, such as ratings.")],
    weights: Weights = None,
    row_features: RowFeatures = None,
    column_features: ColumnFeatures = None,
    rank: Rank = None,
    alpha: Alpha = None,
    no_robust: NoRobust = False,
    results: Results,
    cluster: Cluster,
    reading: Reading,
) -> None:
    """Complete a matrix from (row, column, value) entries."""
    from steadyrank.cli.jobs.completion import fit_model

    settings = {
        "alpha": default_to_auto(alpha),
        "rank": default_to_auto(rank),
        "delta": resolve_delta(no_robust),
    }
    features = row_features, column_features
    fit_model(data, row, column, value, weights, features, settings, results, cluster, reading)


@register_command
def top(
    *,
    source: Model,
    output: Output,
    exclude: Annotated[
        Path | None,
        Option(metavar="DATA", help="A table of cells to leave out, such as the training data."),
    ] = None,
    count: Annotated[
        int, Option("--count", "-k", min=1, metavar="N", help="How many columns for each row.")
    ] = 10,
    json: Json = False,
    raw_text: RawText = False,
    reading: Reading,
) -> None:
    """List the best columns for each row of a completed matrix."""
    from steadyrank.cli.jobs.top import write_top_table

    write_top_table(source, exclude, output, count, json, raw_text, reading)
