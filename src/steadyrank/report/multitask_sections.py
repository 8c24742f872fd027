"""The sections that open a multi-task report: forecasts, effects, curves and groups."""

from collections.abc import Iterator
from typing import Any

from steadyrank.estimators.display.curves import find_curve_features
from steadyrank.estimators.display.jobs.groups import LEVEL, GroupListing, get_noun
from steadyrank.estimators.display.summary import Listing
from steadyrank.report.figures import render_figure
from steadyrank.report.group_table import find_varying_terms, render_group_table
from steadyrank.report.markup import render_listing, render_section
from steadyrank.report.scales import find_percent_subject, format_percent

# The groups are ranked by this many of the features whose effects differ most.
_RANKED_FEATURES = 2


def render_estimates(model: Any, listings: dict[str, Listing], X: Any, y: Any) -> list[str]:
    """Return the sections, and remove the tables that they show from `listings`."""
    has_forecasts = X is not None and model._roles.time is not None
    return [
        render_section(
            "What comes next", [render_figure("forecasts", model, X, y)] if has_forecasts else []
        ),
        render_section("What the effects are", _render_effects(model, listings)),
        render_section("How the effects bend", _render_curves(model, X, y)),
        render_section(f"How the {get_noun(model).many} differ", _render_groups(model, listings)),
    ]


def _render_effects(model: Any, listings: dict[str, Listing]) -> Iterator[str]:
    if "effects" not in listings:
        return
    table = render_listing(listings.pop("effects"))
    if model.coef_names_ and (subject := find_percent_subject(model)):
        yield render_listing(_build_percent_listing(model, subject))
        scale = (
            "in the response's units"
            if getattr(model, "link_", "") == "log"
            else "on the log scale"
        )
        table = f"<details><summary>The same effects {scale}</summary>{table}</details>"
    yield table
    yield render_figure("effects", model, row_count=len(model.coef_names_))
    yield render_listing(listings.pop("joint_tests", None))


def _build_percent_listing(model: Any, subject: str) -> Listing:
    """Return the overall effects as percentages, without the intercept, which is no ratio."""
    (terms, table), noun = model._compute_effects(LEVEL, "link"), get_noun(model)
    rows = slice(int(model.fit_intercept), None)
    estimates, deviations = table["estimate"][rows], 2 * table["between_sd"][rows]
    columns = {"change": estimates, "lower": table["lower"][rows], "upper": table["upper"][rows]}
    ranges = [
        f"{format_percent(x - d)} to {format_percent(x + d)}" if d > 0 else ""
        for x, d in zip(estimates, deviations, strict=True)
    ]
    has_averages = model.curved_features_ or model.interactions_
    return _PercentListing(
        "percent_effects",
        f"Overall effects, with {LEVEL:.0%} intervals",
        f"The change in {subject} for one more unit of a feature in a typical {noun.one}, other "
        "things being equal. A category is set against its column's first."
        + " An effect that varies with the features is averaged over the rows."
        * bool(has_averages),
        {"term": terms[rows]}
        | {name: [format_percent(x) for x in values] for name, values in columns.items()}
        | {"p_value": table["p_value"][rows]}
        | ({f"most {noun.many}": ranges} if any(ranges) else {}),
        noun=noun,
    )


class _PercentListing(GroupListing):
    def _mark_right_aligned(self) -> list[bool]:
        return [index > 0 for index in range(len(self.columns))]


def _render_curves(model: Any, X: Any, y: Any) -> Iterator[str]:
    """Yield a plot for each curved feature."""
    curved, names = model.curved_features_, model.features_.names
    for j, name in find_curve_features(model).items():
        if name in curved:
            yield render_figure("curves", model, X, y, features=[j if names is None else names[j]])


def _render_groups(model: Any, listings: dict[str, Listing]) -> Iterator[str]:
    count, has_rankings = len(model.tasks_), model.coef_.ndim == 2
    yield render_group_table(model)
    if has_rankings and model.fit_intercept:
        yield render_figure("ranked_groups", model, row_count=count)
    for j in find_varying_terms(model)[:_RANKED_FEATURES] if has_rankings else []:
        yield render_figure("ranked_groups", model, row_count=count, term=model.coef_names_[j])
    yield render_listing(listings.pop("other_groups", None))
    for group, labels in enumerate(model.group_labels_ if has_rankings else []):
        yield render_group_table(model, group)
        positions = model._roles.groups[group]
        yield render_figure("ranked_groups", model, row_count=len(labels), group=positions)
