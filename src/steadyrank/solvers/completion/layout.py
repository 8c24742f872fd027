"""From entries in any order to blocks of whole rows and blocks of whole columns.

The cuts, the order inside a block and the held-out split depend only on the set of entries, so
every sum is rounded the same way whatever the order of the input, its partitions and the number of
threads.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks, LocalBlocks
from steadyrank.core.jit import kernel
from steadyrank.core.noise.copies import detect_copies
from steadyrank.core.sampling import hash_integer
from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import (
    HELD_OUT,
    SAMPLE_SIZE,
    Entries,
    Lines,
    Triples,
    normalize_weights,
    sample_values,
    standardize_block,
    standardize_values,
)
from steadyrank.solvers.completion.link import IDENTITY, Link
from steadyrank.solvers.completion.ordering import Ordering, count_entries


def arrange_entries(
    source: Blocks[Triples],
    ordering: Ordering,
    dtype: Any,
    *,
    center_limit: float,
    seed: int,
    link: Link = IDENTITY,
) -> Entries:
    """Lay out `source`, centred at its median but at no more than ±`center_limit`."""
    counts, total = ordering.counts, ordering.total_weight
    shape, size = (len(counts[0]), len(counts[1])), int(counts[0].sum())
    row_cuts, column_cuts = (_find_cuts(count, size) for count in counts)
    # Single precision hides the order in which the weights were added.
    fraction, exponent = np.frexp(total / size)
    mean_weight = float(np.ldexp(float(np.float32(fraction)), exponent))
    pieces = source.regroup(
        _prepare_pieces, len(row_cuts) - 1, ordering, row_cuts, link, mean_weight
    )
    rows = pieces.apply(_sort_rows, shape[1], seed)
    del pieces
    if (distinct := _drop_copies(rows, size)) is not rows:
        rows, counts = distinct, distinct.sum(_count_block, shape)
        size = int(counts[0].sum())
    del distinct
    some = np.concatenate(rows.map(sample_values, max(1, size // SAMPLE_SIZE)))
    center = float(np.clip(np.median(some), -center_limit, center_limit))
    unit = compute_robust_scale(some - center) or abs(center) or 1.0
    rows = rows.apply(standardize_block, center, unit, dtype)
    columns = rows.regroup(_transpose_block, len(column_cuts) - 1, column_cuts).apply(
        _sort_columns, seed
    )
    some = standardize_values(some, center, unit, dtype).astype(np.float64)
    return Entries((rows, columns), (counts[0], counts[1]), center, unit, some, link, mean_weight)


def build_row_block(triples: Triples, shape: tuple[int, int]) -> Lines:
    """Return one block with all the rows of `triples`."""
    block = _sort_rows([_Piece(0, shape[0], *triples)], shape[1], 0)
    return _drop_copies(LocalBlocks([block]), len(block.values)).gather()[0]


def _drop_copies(rows: Blocks[Lines], size: int) -> Blocks[Lines]:
    """Keep one of each entry's copies, which would otherwise make its line look free of noise."""
    repeated, equal = rows.sum(_count_repeats)
    if not equal:
        return rows
    distinct = rows.apply(_select_distinct)
    values = np.concatenate(distinct.map(sample_values, max(1, (size - equal) // SAMPLE_SIZE)))
    copies = detect_copies(values, repeated, equal, partial(rows.sum, _count_copies))
    return distinct if copies else rows


def _find_repeats(block: Lines) -> tuple[Array, Array]:
    """Return the indices of the entries that the next repeats in its cell, and in its value too."""
    following = np.flatnonzero(block.others[1:] == block.others[:-1]) + 1
    following = following[block.starts[np.searchsorted(block.starts, following)] != following]
    return following - 1, following[block.values[following] == block.values[following - 1]] - 1


def _count_repeats(block: Lines) -> tuple[int, int]:
    repeated, equal = _find_repeats(block)
    return len(repeated), len(equal)


def _count_copies(block: Lines, excluded: Array) -> int:
    return int(np.sum(~np.isin(block.values[_find_repeats(block)[1]], excluded)))


def _select_distinct(block: Lines) -> Lines:
    kept = np.ones(len(block.values), bool)
    kept[_find_repeats(block)[1]] = False
    return block.select_entries(kept)


def _count_block(block: Lines, shape: tuple[int, int]) -> tuple[Array, Array]:
    return count_entries(block.to_triples(), shape)


class _Piece(NamedTuple):
    first: int
    stop: int
    lines: Array
    others: Array
    values: Array
    weights: Array


def _find_cuts(counts: Array, size: int) -> Array:
    """Return the blocks' boundaries. More entries get more blocks and larger ones."""
    blocks = 2 ** max(0, round(np.log2(size**0.5 / 100)))
    # Solving for a line costs about as much as twenty of its entries.
    work = np.cumsum(counts + 20)
    inner = np.searchsorted(work, work[-1] * np.arange(1, blocks) / blocks)
    return np.unique([0, *inner, len(counts)])


def _prepare_pieces(
    triples: Triples, ordering: Ordering, cuts: Array, link: Link, mean_weight: float
) -> list[_Piece]:
    rows, columns, values, weights = ordering.recode_entries(triples.drop_weightless())
    return _split_pieces(
        Triples(
            rows, columns, link.transform_values(values), normalize_weights(weights, mean_weight)
        ),
        cuts,
    )


def _split_pieces(triples: Triples, cuts: Array) -> list[_Piece]:
    task_blocks = np.repeat(np.arange(len(cuts) - 1, dtype=np.int32), np.diff(cuts))
    starts, *arrays = _sort_by_key(task_blocks[triples.rows], len(cuts) - 1, *triples)
    return [
        _Piece(int(cuts[k]), int(cuts[k + 1]), *(a[starts[k] : starts[k + 1]] for a in arrays))
        for k in range(len(cuts) - 1)
    ]


def _transpose_block(block: Lines, cuts: Array) -> list[_Piece]:
    rows, columns, values, weights = block.to_triples()
    return _split_pieces(Triples(columns, rows, values, weights), cuts)


def _join_pieces(pieces: list[_Piece]) -> list[Array]:
    return [np.concatenate([piece[field] for piece in pieces]) for field in (2, 3, 4, 5)]


def _sort_rows(pieces: list[_Piece], width: int, seed: int) -> Lines:
    arrays = _join_pieces(pieces)
    _, *arrays = _sort_by_key(arrays[1], width, *arrays)
    block = _group_by_line(pieces[0], arrays, _mark_held_out(arrays[0], arrays[1], seed))
    # Repeated observations of a cell go in order of value, and then of weight.
    repeats = _find_repeats(block)[0]
    follows = np.zeros(len(block.values) + 1, bool)
    follows[repeats + 1] = True
    indices = np.flatnonzero(follows[:-1] | follows[1:])
    keys = [array for array in (block.weights, block.values) if len(array)]
    order = np.lexsort((*(key[indices] for key in keys), np.cumsum(~follows[indices])))
    for key in keys:
        key[indices] = key[indices[order]]
    return block


def _sort_columns(pieces: list[_Piece], seed: int) -> Lines:
    arrays = _join_pieces(pieces)
    return _group_by_line(pieces[0], arrays, _mark_held_out(arrays[1], arrays[0], seed))


def _group_by_line(span: _Piece, arrays: list[Array], held_out: Array) -> Lines:
    keys = 2 * (arrays[0] - np.int32(span.first)) + held_out
    starts, _, *rest = _sort_by_key(keys, 2 * (span.stop - span.first), *arrays)
    return Lines(span.first, starts, *rest)


@kernel
def _mark_held_out(rows: Array, columns: Array, seed: int) -> Array:
    """1 for the share `HELD_OUT` of the cells, by the SplitMix64 hash of their codes."""
    chosen = np.empty(len(rows), np.int32)
    for e in range(len(rows)):
        x = hash_integer(np.uint64((np.int64(rows[e]) << 32) + columns[e]) ^ np.uint64(seed))
        chosen[e] = x < np.uint64(HELD_OUT * 2.0**64)
    return chosen


@kernel
def _sort_by_key(
    keys: Array, count: int, lines: Array, others: Array, values: Array, weights: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """A stable counting sort by `keys`: where each key starts, and the four arrays in order."""
    starts = np.zeros(count + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(count):
        starts[key + 2] += starts[key + 1]
    new_lines, new_others = np.empty_like(lines), np.empty_like(others)
    new_values, new_weights = np.empty_like(values), np.empty_like(weights)
    for e in range(len(keys)):
        index = starts[keys[e] + 1]
        starts[keys[e] + 1] += 1
        new_lines[index], new_others[index], new_values[index] = lines[e], others[e], values[e]
        if len(weights):
            new_weights[index] = weights[e]
    return starts[:-1], new_lines, new_others, new_values, new_weights
