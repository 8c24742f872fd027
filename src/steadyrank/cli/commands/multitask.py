"""The options of `multitask` and `transfer`."""

from typing import Annotated

from typer import Option

from steadyrank.cli.commands.app import default_to_auto, register_command
from steadyrank.cli.options import (
    Cluster,
    Data,
    Drop,
    Estimates,
    Family,
    Link,
    Method,
    Model,
    NoRobust,
    Rank,
    Reading,
    Results,
    Target,
    Terms,
    Weights,
)


@register_command
def multitask(
    *,
    data: Data,
    terms: Terms,
    drop: Drop = None,
    draw: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="The number of each row's imputation. Fit each, and pool the effects.",
        ),
    ] = None,
    family: Annotated[
        Family | None,
        Option(
            help="The kind of target. [default: poisson with --exposure, binomial with --trials, "
            "classes for text or two values, else gaussian]"
        ),
    ] = None,
    method: Annotated[Method, Option(help="How tasks borrow from each other.")] = Method.auto,
    no_curves: Annotated[
        bool,
        Option("--no-curves", help="Fit a linear model: no curve, interaction or automatic link."),
    ] = False,
    link: Annotated[
        Link,
        Option(help="For a gaussian target: whether effects add (identity) or multiply (log)."),
    ] = Link.auto,
    rank: Rank = None,
    no_robust: NoRobust = False,
    estimates: Estimates,
    results: Results,
    cluster: Cluster,
    reading: Reading,
) -> None:
    """Estimate effects overall and in each group, and find the odd groups."""
    from steadyrank.cli.jobs.multitask import fit_model

    settings = {"method": method.value, "rank": default_to_auto(rank), "robust": not no_robust}
    settings |= {"curves": False if no_curves else "auto", "link": link.value}
    fit_model(
        data,
        terms,
        results.list_unused(drop),
        draw,
        family,
        settings,
        estimates,
        results,
        cluster,
        reading,
    )


@register_command
def transfer(
    *,
    source: Model,
    data: Data,
    target: Target,
    drop: Drop = None,
    weights: Weights = None,
    no_robust: NoRobust = False,
    estimates: Estimates,
    results: Results,
    reading: Reading,
) -> None:
    """Add new groups to a saved multi-task model."""
    from steadyrank.cli.jobs.multitask import add_rows

    unused = results.list_unused(drop)
    add_rows(False, source, data, target, weights, unused, no_robust, estimates, results, reading)
