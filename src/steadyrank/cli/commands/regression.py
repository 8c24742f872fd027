"""The options of `lasso` and `trace`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from steadyrank.cli.commands.app import default_to_auto, register_command, resolve_delta
from steadyrank.cli.options import (
    Alpha,
    Data,
    Drop,
    Feature,
    NoRobust,
    Rank,
    Reading,
    Results,
    Target,
    Weights,
)


@register_command
def lasso(
    *,
    data: Data,
    target: Target,
    feature: Feature = None,
    drop: Drop = None,
    weights: Weights = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Labels of rows that are held out together.")
    ] = None,
    classes: Annotated[
        bool | None,
        Option(
            "--classes/--numbers",
            help="The kind of target. [default: classes for text or two values]",
        ),
    ] = None,
    max_features: Annotated[
        int | None, Option(min=1, metavar="N", help="The most columns to use.")
    ] = None,
    alpha: Alpha = None,
    no_robust: NoRobust = False,
    results: Results,
    reading: Reading,
) -> None:
    """Find the few features that matter, despite wrong rows."""
    from steadyrank.cli.jobs.regression import fit_lasso

    settings = {
        "alpha": default_to_auto(alpha),
        "delta": resolve_delta(no_robust),
        "max_features": max_features,
    }
    fit_lasso(
        data,
        target,
        feature or [],
        weights,
        group,
        classes,
        results.list_unused(drop),
        settings,
        results,
        reading,
    )


@register_command
def trace(
    *,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A .npz file with X and y, a .npy file of X, or a table with one matrix a row.",
        ),
    ],
    target: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The responses: an array of the .npz file, a .npy file, or a column.",
        ),
    ] = "y",
    shape: Annotated[
        tuple[int, int] | None,
        Option(metavar="ROWS COLS", help="The shape of a matrix that is given flat, row by row."),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        Option(
            metavar="COL", help="A column of a table that is no part of the matrix. Repeatable."
        ),
    ] = None,
    drop: Drop = None,
    weights: Annotated[
        str | None,
        Option(metavar="NAME", help="The samples' weights, given in the same way as --target."),
    ] = None,
    rank: Rank = None,
    alpha: Alpha = None,
    no_robust: NoRobust = False,
    results: Results,
    reading: Reading,
) -> None:
    """Predict a number from a matrix, despite wrong samples."""
    from steadyrank.cli.jobs.regression import fit_trace

    settings = {
        "covariates": covariate or [],
        "alpha": default_to_auto(alpha),
        "rank": default_to_auto(rank),
        "shape": shape,
        "delta": resolve_delta(no_robust),
    }
    fit_trace(data, target, weights, results.list_unused(drop), settings, results, reading)
