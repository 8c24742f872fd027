"""A fitted model in words and tables, for a terminal, a notebook or a program."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from steadyrank.core.types import Array
from steadyrank.estimators.display.text import format_label, format_p_value, format_value

SCREEN_ROWS = 10
_CELL_WIDTH = 32


@dataclass(frozen=True)
class Fact:
    """One figure: its `key` in JSON, and its `label` for people."""

    key: str
    label: str
    value: Any

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return "yes" if self.value else "no"
        return f"{self.value:,}" if isinstance(self.value, int) else format_value(self.value, 60)


@dataclass(frozen=True)
class Listing:
    """A table, most important row first. It is the top of `total` rows, if that is given."""

    key: str
    title: str
    note: str
    columns: Mapping[str, Sequence[Any] | Array]
    total: int | None = None

    @property
    def size(self) -> int:
        return self.total or len(next(iter(self.columns.values())))

    def list_rows(self, limit: int | None = None) -> list[tuple[Any, ...]]:
        return list(zip(*(column[:limit] for column in self.columns.values()), strict=True))

    def format_text(self) -> str:
        rows = self._format_rows(SCREEN_ROWS)
        cells = [
            [format_value(value, _CELL_WIDTH) for value in row]
            for row in [self._format_header(), *rows]
        ]
        lines = [self.title, _align_table(cells, self._mark_right_aligned())]
        return "\n".join(lines + [f"  {rest}" for rest in self._describe_omitted(len(rows))])

    def format_html(self, limit: int = SCREEN_ROWS) -> str:
        def format_line(row: Sequence[Any], tag: str) -> str:
            sides = ("right" if right else "left" for right in self._mark_right_aligned())
            cells = (
                f'<{tag} style="text-align:{side}">{escape(format_value(value, 120))}</{tag}>'
                for value, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        rows = self._format_rows(limit)
        body = "".join(format_line(row, "td") for row in rows)
        rest = "".join(
            f"<p><small>{rest}</small></p>" for rest in self._describe_omitted(len(rows))
        )
        # Notebooks would typeset a label such as $x$; these classes tell MathJax not to.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{format_line(self._format_header(), 'th')}</thead>"
            f"<tbody>{body}</tbody></table>{rest}"
        )

    def _format_rows(self, limit: int) -> list[tuple[Any, ...]]:
        """Return `rows` with each p-value as text."""
        return [
            tuple(
                format_p_value(value) if name == "p_value" else value
                for name, value in zip(self.columns, row, strict=True)
            )
            for row in self.list_rows(limit)
        ]

    def _format_header(self) -> list[str]:
        return [name.replace("_", " ").replace("rmse", "RMSE") for name in self.columns]

    def _mark_right_aligned(self) -> list[bool]:
        return [
            k > 0 and all(isinstance(value, int | float | np.number) for value in column[:1])
            for k, column in enumerate(self.columns.values())
        ]

    def _describe_omitted(self, count: int) -> list[str]:
        return [f"and {self.size - count:,} more"] if self.size > count else []


@dataclass(frozen=True, repr=False)
class Summary:
    """What `model.summary()` returns. Print it, display it in a notebook, or call `to_dict`.

    `details` are further entries of `to_dict`, which the description gives in words.
    """

    estimator: str
    title: str
    description: str
    facts: tuple[Fact, ...]
    listings: tuple[Listing, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    def merge_items(self, facts: Sequence[Fact], listings: Sequence[Listing | None]) -> Summary:
        """Return a copy with more facts and tables. A table replaces one with the same key."""
        tables = tuple({x.key: x for x in (*self.listings, *filter(None, listings))}.values())
        return replace(self, facts=(*self.facts, *facts), listings=tables)

    def to_dict(self) -> dict[str, Any]:
        """Return the facts and the whole tables, as values that JSON can hold."""
        facts = {fact.key: _to_json_value(fact.value) for fact in self.facts}
        tables = {
            listing.key: [
                dict(zip(listing.columns, map(_to_json_value, row), strict=True))
                for row in listing.list_rows()
            ]
            for listing in self.listings
        }
        return {"estimator": self.estimator, **facts, **self.details, **tables}

    def __repr__(self) -> str:
        facts = _align_table([[fact.label, str(fact)] for fact in self.facts], [False, False])
        tables = (listing.format_text() for listing in self.listings if listing.list_rows(1))
        return "\n\n".join([f"{self.title}\n{textwrap.fill(self.description, 80)}", facts, *tables])

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th style="text-align:left">{fact.label}</th><td>{escape(str(fact))}</td></tr>'
            for fact in self.facts
        )
        tables = "".join(
            f"<h5>{x.title}</h5>{x.format_html()}" for x in self.listings if x.list_rows(1)
        )
        return (
            f"<div><h4>{self.title}</h4><p>{escape(self.description)}</p>"
            f"<table>{facts}</table>{tables}</div>"
        )


def _align_table(rows: list[list[str]], right: list[bool]) -> str:
    """An indented table of plain text. Cells are `Text`, so that brackets in them are no markup."""
    columns = (Column(justify="right" if each else "left", no_wrap=True) for each in right)
    table = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else format_label(value)
