"""The report: one web page that needs no other file and no network."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from importlib.resources import files
from typing import Any

from steadyrank import __version__
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.summary import Listing, Summary
from steadyrank.estimators.display.text import format_value
from steadyrank.report.figures import render_figure
from steadyrank.report.markup import render_listing, render_section
from steadyrank.report.multitask_sections import render_estimates
from steadyrank.report.scales import format_percent

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render_report(model: Any, summary: Summary, subject: str, X: Any = None, y: Any = None) -> str:
    """Return the HTML for `model`. `subject` is its heading, and `X` and `y` its training data."""
    listings = {listing.key: listing for listing in summary.listings}
    held_out, coefficients = listings.pop("held_out", None), listings.pop("coefficients", None)
    sections = [
        *(render_estimates(model, listings, X, y) if get_job(model) == "multitask" else []),
        render_section("What was fitted", [_render_facts(summary)]),
        render_section("How well it predicts", [render_listing(held_out)]),
        render_section("What looks wrong", _render_outliers(model, listings, X, y)),
        render_section("Inside the model", _render_parameters(model, coefficients, X, y)),
    ]
    return _render_page(summary, subject, sections)


def render_check(summary: Summary, subject: str) -> str:
    """Return the HTML for the `summary` of `steadyrank check`."""
    return _render_page(
        summary, subject, [_render_facts(summary), *map(render_listing, summary.listings)]
    )


def _render_facts(summary: Summary) -> str:
    facts = "".join(
        f"<div><dt>{fact.label}</dt><dd>{escape(str(fact))}</dd></div>" for fact in summary.facts
    )
    return f"<p>{escape(summary.description)}</p><dl>{facts}</dl>"


def _render_page(summary: Summary, subject: str, parts: list[str]) -> str:
    header = f"<header><p>{summary.title}</p><h1>{escape(format_value(subject))}</h1></header>"
    style, policy, script = _read_resource("page.css"), _POLICY, ""
    if any('<section class="groups">' in part for part in parts):
        # The policy names the one script that may run by its hash.
        code = _read_resource("group_table.js")
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy, script = f"{_POLICY}; script-src 'sha256-{digest}'", f"<script>{code}</script>"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{summary.title}: "
        f"{escape(format_value(subject))}</title><style>{style}</style></head>\n"
        + "\n".join(["<body><main>", header, *filter(None, parts)])
        + f"\n<footer>Made by steadyrank {__version__}</footer></main>{script}</body></html>\n"
    )


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _render_outliers(model: Any, listings: dict[str, Listing], X: Any, y: Any) -> Iterator[str]:
    job = get_job(model)
    if job == "multitask":
        yield render_listing(listings.pop("outlier_tasks"))
        yield render_figure("task_distances", model)
    yield from map(render_listing, listings.values())
    if X is not None and job == "impute":
        yield render_figure("suspect_cells", model, X)
    elif X is not None:
        yield render_figure("residuals", model, X, y)


def _add_odds_changes(model: Any, coefficients: Listing) -> Listing:
    """Return the table of a lasso for two classes with each coefficient as a percentage too."""
    if len(getattr(model, "classes_", ())) != 2:
        return coefficients
    changes = [format_percent(value) for value in coefficients.columns["coefficient"]]
    return replace(coefficients, columns={**coefficients.columns, "odds_per_unit": changes})


def _render_parameters(model: Any, coefficients: Listing | None, X: Any, y: Any) -> Iterator[str]:
    job = get_job(model)
    if job == "multitask" and not model.coef_names_:
        return
    if job not in ("complete", "impute"):
        yield render_figure("coefficients", model)
        yield render_listing(coefficients and _add_odds_changes(model, coefficients))
    elif X is not None:
        yield render_figure("before_after", model, X, y)
    yield render_figure("spectrum", model)
    yield render_figure("validation_curve", model)
