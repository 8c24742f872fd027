"""The observed entries, laid out twice: in blocks of whole rows and in blocks of whole columns.

A "line" is a row or a column, whichever the block is made of.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.jit import inner
from steadyrank.core.sampling import sample_share
from steadyrank.core.types import Array
from steadyrank.solvers.completion.link import Link

SAMPLE_SIZE = 20_000
# Standardised values stay below this, so that their squares fit in single precision.
MAX_SINGLE = 1e12
HELD_OUT = 0.1
# The weights of entries that all weigh the same take no memory.
EQUAL = np.zeros(0, np.float32)


class Triples(NamedTuple):
    """Entries in any order: int32 codes of rows and columns, values, and weights or `EQUAL`."""

    rows: Array
    columns: Array
    values: Array
    weights: Array = EQUAL

    def take_entries(self, which: Array | slice) -> Triples:
        weights = self.weights[which] if len(self.weights) else EQUAL
        return Triples(self.rows[which], self.columns[which], self.values[which], weights)

    def drop_weightless(self) -> Triples:
        """Return the entries whose weight is not 0."""
        return self if self.weights.all() else self.take_entries(self.weights > 0)

    def expand_weights(self) -> Array:
        return self.weights if len(self.weights) else np.ones(len(self.values), np.float32)


class Lines(NamedTuple):
    """The entries of consecutive lines, from line `first` on.

    Line i has its training entries from starts[2i] and its held-out ones from starts[2i + 1].
    `others` holds each entry's position along the line. `weights` have a mean of 1 in all.
    """

    first: int
    starts: Array
    others: Array
    values: Array
    weights: Array = EQUAL

    def to_triples(self) -> Triples:
        """Return the entries, with the lines as rows."""
        lengths = np.diff(self.starts[::2])
        lines = np.arange(self.first, self.first + len(lengths), dtype=np.int32)
        return Triples(np.repeat(lines, lengths), self.others, self.values, self.weights)

    def select_entries(self, kept: Array) -> Lines:
        """Return the same lines with only the entries for which `kept` is true."""
        starts = np.append(0, np.cumsum(kept))[self.starts]
        weights = self.weights[kept] if len(self.weights) else self.weights
        return Lines(self.first, starts, self.others[kept], self.values[kept], weights)

    def mark_held_out(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1) % 2 == 1, np.diff(self.starts))


@dataclass(frozen=True)
class Entries:
    """`blocks` and `counts` are for rows, then columns. Values are (g(y) − center) / unit.

    g is the `link`, and weights are over `mean_weight`. With `hold_out`, a fit sees no value of the
    held-out cells. `features` are each side's, on their principal axes, or None.
    """

    blocks: tuple[Blocks[Lines], Blocks[Lines]]
    counts: tuple[Array, Array]
    center: float
    unit: float
    sample: Array
    link: Link
    mean_weight: float
    hold_out: bool = False
    features: tuple[Array | None, Array | None] = (None, None)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.counts[0]), len(self.counts[1])

    @property
    def size(self) -> int:
        return int(self.counts[0].sum())

    @property
    def density(self) -> float:
        """Entries for each cell."""
        return self.size / (self.shape[0] * self.shape[1])

    def astype(self, dtype: Any) -> Entries:
        """Return the same entries in another precision."""
        rows, columns = (b.apply(standardize_block, 0.0, 1.0, dtype) for b in self.blocks)
        return replace(self, blocks=(rows, columns))


def normalize_weights(weights: Array, mean_weight: float) -> Array:
    """Return the weights over their mean, within what single precision can divide by."""
    return np.clip(weights / mean_weight, 1 / MAX_SINGLE, MAX_SINGLE).astype(np.float32)


def standardize_values(values: Array, center: float, unit: float, dtype: Any) -> Array:
    """(values − center) / unit in this precision."""
    radius = unit * (MAX_SINGLE if dtype == np.float32 else 1e150)
    return (np.clip(values - center, -radius, radius) / unit).astype(dtype, copy=False)


def sample_values(block: Lines, stride: int) -> Array:
    """About one value in `stride`."""
    return block.values[sample_share(len(block.values), stride)]


def sample_held_out_indices(block: Lines, stride: int) -> Array:
    """Return the indices of one held-out entry in `stride`."""
    indices = np.flatnonzero(block.mark_held_out())
    return indices[sample_share(len(indices), stride)]


def standardize_block(block: Lines, center: float, unit: float, dtype: Any) -> Lines:
    return block._replace(values=standardize_values(block.values, center, unit, dtype))


@inner
def get_span(block: Lines, line: int, hold_out: bool) -> tuple[int, int]:
    """Return the first entry of a line, and the number of them that are to be fitted."""
    start = block.starts[2 * line]
    return start, block.starts[2 * line + 2 - hold_out] - start
