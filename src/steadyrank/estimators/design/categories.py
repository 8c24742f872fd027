"""The levels of a text column or of a classifier's y, taken as written."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.inputs import labels


@dataclass(frozen=True)
class Categories:
    """The levels, and the number of training rows with each.

    They are sorted, unless the column's type has an `order`, which `join_parts` applies. A model
    saved by version 0.2.0 or earlier `ignores_case` in new rows.
    """

    levels: Array
    counts: Array
    order: list[Any] | None = None
    ignores_case: bool = False

    @classmethod
    def count_levels(cls, values: Any, name: str, *, fractions: bool = True) -> Categories:
        """Return the levels in some of the rows."""
        spellings, codes = labels.encode_labels(values, name, fractions=fractions)
        return cls(spellings, np.bincount(codes))

    @classmethod
    def join_parts(cls, parts: list[Categories], name: str) -> Categories:
        """Return the levels in all the parts."""
        levels, counts = parts[0].levels, parts[0].counts
        if len(parts) > 1:
            levels, indices = labels.unify_labels(
                [part.levels for part in parts], name, fractions=True
            )
            counts = np.bincount(np.concatenate(indices), np.concatenate([p.counts for p in parts]))
        if (order := parts[0].order) and all(part.order in (order, None) for part in parts):
            ranks = find_level_codes(levels, order, name)
            if np.count_nonzero(ranks >= 0) == len(levels):
                levels, counts = levels[ranks[ranks >= 0]], counts[ranks[ranks >= 0]]
        return cls(levels, counts.astype(np.int64))

    @property
    def shares(self) -> Array:
        """The share of the rows at each level. A new level counts as this mixture."""
        return self.counts / self.counts.sum()

    def find_codes(self, values: Any, name: str) -> Array:
        """Return each value's position among the levels, or -1."""
        return find_level_codes(self.levels, values, name, self.ignores_case)


def find_level_codes(levels: Array, values: Any, name: str, ignore_case: bool = False) -> Array:
    """Return each value's position among the `levels`, or -1."""
    (spellings, codes), order = (
        labels.encode_labels(values, name, fractions=True),
        np.argsort(levels),
    )
    indices = np.append(order, -1).astype(np.int32)[
        labels.find_label_indices(levels[order], spellings, name)
    ]
    if ignore_case and isinstance(levels[0], str) and (indices < 0).any():
        folded = {level.casefold(): k for k, level in enumerate(levels)}
        indices[indices < 0] = [folded.get(text.casefold(), -1) for text in spellings[indices < 0]]
    return indices[codes]
