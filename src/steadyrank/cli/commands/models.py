"""The options of `predict`, `update`, `check` and `show`."""

from typing import Annotated

from typer import Exit, Option

from steadyrank.cli.commands.app import register_command
from steadyrank.cli.commands.completion import ColumnFeatures, RowFeatures
from steadyrank.cli.options import (
    Checking,
    Cluster,
    Data,
    Drop,
    Estimates,
    Json,
    Model,
    NoRobust,
    Output,
    RawText,
    Reading,
    Results,
    Target,
    Unnamed,
    Weights,
)


@register_command
def predict(
    *,
    source: Model,
    data: Data,
    output: Output,
    drop: Unnamed = None,
    interval: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="LEVEL",
            help="Add a prediction interval, such as 0.9 (not for classes).",
        ),
    ] = None,
    json: Json = False,
    raw_text: RawText = False,
    cluster: Cluster,
    reading: Reading,
) -> None:
    """Write a table again, with a model's predictions."""
    from steadyrank.cli.jobs.prediction import write_predictions

    write_predictions(source, data, output, drop or [], interval, json, raw_text, cluster, reading)


@register_command
def update(
    *,
    source: Model,
    data: Data,
    target: Target,
    drop: Drop = None,
    weights: Weights = None,
    row_features: RowFeatures = None,
    column_features: ColumnFeatures = None,
    no_robust: NoRobust = False,
    estimates: Estimates,
    results: Results,
    reading: Reading,
) -> None:
    """Take new rows into a saved model of `multitask` or `complete`."""
    from steadyrank.cli.jobs import completion, multitask
    from steadyrank.estimators.display.describe import get_job
    from steadyrank.estimators.saving.storage import load

    unused, features = results.list_unused(drop), (row_features, column_features)
    if get_job(load(source)) == "complete":
        if no_robust or any(estimates.paths.values()):
            raise ValueError("--no-robust and the tables of estimates are for multi-task models.")
        return completion.add_entries(
            source, data, target, weights, features, unused, results, reading
        )
    if any(features):
        raise ValueError("--row-features and --column-features are for models of `complete`.")
    multitask.add_rows(
        True, source, data, target, weights, unused, no_robust, estimates, results, reading
    )


@register_command
def check(*, source: Model, data: Data, options: Checking, reading: Reading) -> None:
    """Check new rows against a model. The exit status is 3 if they fail."""
    from steadyrank.cli.jobs.check import check_file

    if not check_file(source, data, options, reading):
        raise Exit(3)


@register_command
def show(*, source: Model, json: Json = False) -> None:
    """Describe a saved model."""
    from steadyrank.cli.jobs.run import print_summary
    from steadyrank.estimators.saving.storage import load

    print_summary(load(source).summary(), json)
