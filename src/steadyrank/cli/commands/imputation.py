"""The options of `impute`."""

from typing import Annotated

from typer import Option

from steadyrank.cli.commands.app import default_to_auto, register_command, resolve_delta
from steadyrank.cli.options import (
    Data,
    NoRobust,
    Output,
    Rank,
    Reading,
    Results,
)


@register_command
def impute(
    *,
    data: Data,
    output: Output,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column to pass through, such as an identifier. Repeatable."),
    ] = None,
    fill: Annotated[
        list[str] | None,
        Option(
            metavar="COL", help="A column to fill though it looks like an identifier. Repeatable."
        ),
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="The rows' groups, whose other rows inform each fill."),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="The numbers or dates that order each group's rows.")
    ] = None,
    repair: Annotated[
        bool, Option("--repair", help="Also replace the cells that look wrong.")
    ] = False,
    draws: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Write N copies with the missing values drawn at random, for pooling.",
        ),
    ] = None,
    rank: Rank = None,
    no_robust: NoRobust = False,
    results: Results,
    reading: Reading,
) -> None:
    """Fill the missing values in a table, and find its outlier cells."""
    from steadyrank.cli.jobs.imputation import fit_model

    if repair and no_robust:
        raise ValueError("--repair replaces flagged cells, and --no-robust flags none. Give one.")
    settings = {
        "group": group,
        "time": time,
        "rank": default_to_auto(rank),
        "repair": repair,
        "delta": resolve_delta(no_robust),
    }
    fit_model(
        data, output, results.list_unused(keep), fill or [], draws, settings, results, reading
    )
