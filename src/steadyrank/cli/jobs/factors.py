"""The options `--interact` and `--reference`."""

from collections.abc import Sequence
from dataclasses import replace

from steadyrank.cli.files import columns, spelling
from steadyrank.cli.files.notation import normalize_text
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.jobs.samples import Samples
from steadyrank.estimators.inputs.checks import build_unknown_error
from steadyrank.estimators.inputs.labels import encode_labels


def parse_interactions(sheet: Sheet, options: Sequence[str]) -> list[tuple[str, str]]:
    """Return the two columns of each `A:B`."""
    pairs = []
    for option in options:
        first, second = _split_option(sheet, option, ":", "--interact needs A:B")
        pairs.append((sheet.names[first], sheet.names[sheet.find_column(second)]))
    return pairs


def parse_references(sheet: Sheet, options: Sequence[str]) -> dict[int, str]:
    """Return the level of each `COL=LEVEL`, by the column's position."""
    return dict(_split_option(sheet, x, "=", "--reference needs COL=LEVEL") for x in options)


def order_levels(sheet: Sheet, position: int, reference: str) -> list[str]:
    """Return a category's levels, the `reference` first."""
    column = columns.read_categories(sheet, position)
    levels = encode_labels(column.values[~column.missing_mask], sheet.names[position])[0].tolist()
    level = spelling.map_to_canonical_spellings({normalize_text(reference): 0}, levels).get(
        normalize_text(reference), normalize_text(reference)
    )
    if level not in levels:
        raise build_unknown_error(f"level of {sheet.names[position]}", reference, levels)
    return [level, *(x for x in levels if x != level)]


def attach_orders(sheet: Sheet, samples: Samples, orders: dict[int, list[str]]) -> Samples:
    """Return the samples with the `orders` of levels, which are by position in the sheet."""
    named = {sheet.names[position]: levels for position, levels in orders.items()}
    for name in (x for x in named if x not in samples.X or samples.X[x].dtype != object):
        raise ValueError(
            f"--reference names {name!r}, which is no feature of categories. If it holds codes, "
            f"give --text {name}."
        )
    return replace(samples, orders=named)


def _split_option(sheet: Sheet, option: str, separator: str, usage: str) -> tuple[int, str]:
    """Return the column before a separator, and the text after it. A name may hold separators."""
    cuts = [k for k, character in enumerate(option) if character == separator]
    if not cuts:
        raise ValueError(f"{usage}, not {option!r}.")
    cut = next((k for k in cuts if option[:k] in sheet.names), cuts[0])
    return sheet.find_column(option[:cut]), option[cut + 1 :]
