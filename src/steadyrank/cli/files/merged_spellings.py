"""Rejecting merged spellings of a category when the response differs between them."""

import numpy as np

from steadyrank.cli.files import columns
from steadyrank.cli.files.columns import Column
from steadyrank.cli.files.sheet import Sheet
from steadyrank.core.types import Array

# A typo exceeds this many standard errors with a probability of about 1 in 10,000.
_MAX_SCORE = 3.9


def reject_distinct_spellings(
    sheet: Sheet, spellings: dict[int, dict[str, str]], response: Column
) -> None:
    """Compare each spelling with the canonical one by a rank test, unless `--labels` is given."""
    if sheet.reading.labels is not None:
        return
    for index, merged in ((j, x) for j, x in spellings.items() if x):
        observed_mask, column = (
            ~response.missing_mask,
            columns.read_labels(sheet, index, as_text=True),
        )
        observed_mask &= ~column.missing_mask
        texts, codes = np.unique(column.values[observed_mask].astype(str), return_inverse=True)
        order = np.argsort(codes, kind="stable")
        groups = dict(
            zip(
                texts,
                np.split(response.values[observed_mask][order], np.cumsum(np.bincount(codes))),
                strict=False,
            )
        )
        for variant, canonical in sorted(merged.items()):
            if (
                variant in groups
                and canonical in groups
                and _compute_score(groups[variant], groups[canonical]) > _MAX_SCORE
            ):
                raise ValueError(
                    f"The levels {canonical!r} and {variant!r} of column {sheet.names[index]!r} "
                    f"look like one, but {sheet.names[response.index]!r} clearly differs. "
                    "Give --labels exact to keep such levels apart, or --labels fold to merge them."
                )


def _compute_score(first: Array, second: Array) -> float:
    """Return Wilcoxon's statistic for numbers. For classes, it is the largest of any one class."""
    _, codes, counts = np.unique(np.append(first, second), return_inverse=True, return_counts=True)
    difference: Array | float
    variance: Array | float
    if first.dtype.kind == "f":
        values = (np.cumsum(counts) - counts / 2)[codes]
        difference, variance = values[: len(first)].mean() - values.mean(), values.var()
    else:
        shares = counts / len(codes)
        difference = np.bincount(codes[: len(first)], minlength=len(counts)) / len(first) - shares
        # The normal approximation fails for a rare class, so its share is floored at 1 in 5.
        variance = np.maximum(shares * (1 - shares), 0.16)
    variance = variance * len(second) / (len(first) * (len(codes) - 1))
    return float(np.max(np.abs(difference) / np.sqrt(variance + 1e-300)))
