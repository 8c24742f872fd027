"""An order of the rows and the columns that depends on the entries alone.

The held-out split and the starting directions are drawn by a line's code. So lines are sorted by
hashes of their entries, and the side with fewer lines is the solver's rows. The labels' names and
order, and which side the caller calls rows, then do not matter.
"""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.jit import formula, kernel
from steadyrank.core.sampling import hash_integer
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.model import LowRankModel

# After two rounds, a line's hash covers its neighbours' neighbours.
_ROUNDS = 2


@dataclass(frozen=True)
class Ordering:
    """`codes` lead from the caller's lines to the solver's, whose numbers of entries are
    `counts`.
    """

    codes: tuple[Array, Array]
    transposed: bool
    counts: tuple[Array, Array]
    total_weight: float

    def orient_pair[T](self, rows: T, columns: T) -> tuple[T, T]:
        """Swap the two if the solver's rows are the caller's columns."""
        return (columns, rows) if self.transposed else (rows, columns)

    def recode_entries(self, triples: Triples) -> Triples:
        """Return the caller's entries with the solver's codes."""
        codes = self.orient_pair(
            self.codes[0].take(triples.rows), self.codes[1].take(triples.columns)
        )
        return Triples(*codes, triples.values, triples.weights)

    def restore_codes(self, model: LowRankModel) -> LowRankModel:
        """Return the solver's model with the caller's codes."""
        margins = self.orient_pair(model.rows, model.columns)
        rows, columns = (
            (margin.swap_biases() if self.transposed else margin).take_lines(np.append(codes, -1))
            for margin, codes in zip(margins, self.codes, strict=True)
        )
        return replace(model, rows=rows, columns=columns)


def find_ordering(source: Blocks[Triples], shape: tuple[int, int]) -> Ordering:
    """Sort each side by count, by the hash of the observed cells, and by that of their values."""
    *counts, total_weight = source.sum(_count_weighted, shape)
    ends = np.concatenate(source.map(_find_range))
    low, high = float(ends.min()), float(ends.max())
    if low == high:
        raise ValueError(
            f"Every entry has the same value, {low:g}, so nothing tells the cells apart. For "
            "clicks or purchases, add cells that were not chosen with the value 0, or use counts."
        )
    hashes = tuple(np.repeat(count.astype(np.uint64), 2).reshape(-1, 2) for count in counts)
    for _ in range(_ROUNDS):
        hashes = source.sum(_hash_block, hashes, low, high)
    orders = [np.lexsort((*hashes[s].T[::-1], counts[s])) for s in (0, 1)]
    keys = [(shape[s], *hashes[s].sum(axis=0).tolist()) for s in (0, 1)]
    rows, columns = (np.argsort(order).astype(np.int32) for order in orders)
    sorted_counts = counts[0][orders[0]], counts[1][orders[1]]
    ordering = Ordering((rows, columns), keys[0] > keys[1], sorted_counts, total_weight)
    return replace(ordering, counts=ordering.orient_pair(*sorted_counts))


def count_entries(triples: Triples, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the number of entries in each row and in each column."""
    rows, columns = (np.bincount(triples[side], minlength=shape[side]) for side in (0, 1))
    return rows, columns


@formula
def _round_bits(x: float) -> np.uint64:
    """The offset keeps the boundaries between results away from round numbers."""
    return np.uint64((np.float32(x).view(np.uint32) + 0x5A5A) >> 16)


def _count_weighted(triples: Triples, shape: tuple[int, int]) -> tuple[Array, Array, float]:
    triples = triples.drop_weightless()
    total = float(triples.weights.sum(dtype=np.float64)) or len(triples.values)
    return *count_entries(triples, shape), total


def _find_range(triples: Triples) -> Array:
    values = triples.drop_weightless().values
    return np.array([values.min(), values.max()] if len(values) else [])


def _hash_block(
    triples: Triples, hashes: tuple[Array, Array], low: float, high: float
) -> tuple[Array, Array]:
    rows, columns, values, _ = triples.drop_weightless()
    values = np.require(values, float, ["C", "W"])
    return _sum_hashes(rows, columns, values, *hashes, low / 2, high / 2)


@kernel
def _sum_hashes(
    rows: Array, columns: Array, values: Array, left: Array, right: Array, low: float, high: float
) -> tuple[Array, Array]:
    """`low` and `high` are half the range's ends. Integer sums are exact in any order."""
    new_left, new_right = np.zeros_like(left), np.zeros_like(right)
    factor = 1 / max(high - low, 1e-300)
    for e in range(len(values)):
        i, j = np.uint64(rows[e]), np.uint64(columns[e])
        # Seven bits of the distances to both ends are the same in any units of the values.
        below = _round_bits((values[e] / 2 - low) * factor)
        above = _round_bits((high - values[e] / 2) * factor)
        value = below * above + below + above
        new_left[i, 0] += hash_integer(right[j, 0])
        new_left[i, 1] += hash_integer(right[j, 1] + (value << np.uint64(32)))
        new_right[j, 0] += hash_integer(left[i, 0])
        new_right[j, 1] += hash_integer(left[i, 1] + (value << np.uint64(32)))
    return new_left, new_right
