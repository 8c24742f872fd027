"""HTML for a summary's tables and for the sections of a page."""

from collections.abc import Iterable
from html import escape

from steadyrank.estimators.display.summary import SCREEN_ROWS, Listing

TABLE_ROWS = 100


def render_section(title: str, parts: Iterable[str]) -> str:
    """Return `parts` under a heading, or "" if all are empty."""
    content = "\n".join(filter(None, parts))
    return content and f"<h2>{escape(title)}</h2>{content}"


def render_listing(listing: Listing | None) -> str:
    if listing is None:
        return ""
    if not listing.list_rows(1):
        return f"<h3>{listing.title}</h3><p>None.</p>"
    count = f" ({listing.size:,})" if listing.size > SCREEN_ROWS else ""
    return (
        f"<h3>{listing.title}{count}</h3><p>{escape(listing.note)}</p>"
        f'<div class="scroll" tabindex="0">{listing.format_html(TABLE_ROWS)}</div>'
    )
