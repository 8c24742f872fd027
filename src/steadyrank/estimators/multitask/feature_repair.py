"""The repair of features as one function of the data, in one process and on Dask.

A large table is shuffled into chunks, each of which is a sample of the whole and is repaired on its
own. A row's chunk comes from hashes of its own and its task's content, so it does not depend on the
partitions, on the order of rows and columns, on units or on task labels. Only the cells that
changed go back to their partitions, and in one process a chunk is read only while it is repaired.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import BINOMIAL, POISSON
from steadyrank.core.jit import require_floats
from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Rows
from steadyrank.estimators.design.repairs import Repairs, count_missing, repair_features
from steadyrank.estimators.multitask.grouping import Layout, split_by_code
from steadyrank.estimators.multitask.roles import Extras
from steadyrank.estimators.multitask.table_rows import Patch, TableRows
from steadyrank.solvers.features.ordering import hash_integers, hash_rows
from steadyrank.solvers.imputation.marginals import compute_extremes
from steadyrank.solvers.imputation.rules import join_rules

# The repair makes about 15 temporary copies of a chunk, which must fit on a worker.
CHUNK_CELLS = 3_000_000
# A task is divided among chunks only if each gets this many rows for the task's medians and means.
MIN_TASK_ROWS = 256
# From this many chunks on, the first is repaired alone, and may show that the others need nothing.
# A light tail passes the range of one chunk by less than this share of its width.
_MIN_SAMPLED_CHUNKS, _RANGE_MARGIN = 5, 0.25


class Observations(NamedTuple):
    """`y` is roughly linear in the features. A row with the task code -1 is left out."""

    rows: Rows | TableRows
    y: Array
    tasks: Array


class _Piece(NamedTuple):
    """The rows of one partition in one chunk."""

    observations: Observations
    row_indices: Array


class _RepairedChunk(NamedTuple):
    patches: list[Patch]
    repairs: Repairs


def linearize_response(y: Array, layout: Layout, extras: Extras, modal_class: int) -> Array:
    """Return the response on a scale on which it is roughly linear in the features."""
    if layout.classes is not None:
        return 1.0 * (y == modal_class)
    if layout.families == (BINOMIAL,):
        return y if extras.trials is None else y / np.maximum(extras.trials, 1e-9)
    y = np.log(np.abs(y) + 0.5) if layout.families == (POISSON,) else y
    return y if extras.offset is None else y - extras.offset


def repair_partitions(
    parts: Blocks[Observations], task_sizes: Array, layout: Layout, has_tasks: bool
) -> tuple[Blocks[list[Patch]], Repairs]:
    """Return each partition's patches, and a record that counts rows through all partitions."""
    grouped = has_tasks and (len(task_sizes) > 1 or layout.cleaner is not None)
    row_counts, missing_counts = zip(*parts.map(_count_rows, layout), strict=True)
    offsets = np.cumsum([0, *row_counts])
    # The repair's terms also include y and its task's median.
    chunk_count = -(-int(task_sizes.sum()) * (layout.width + 2) // CHUNK_CELLS)
    missing_by_column, assignment, counts = np.sum(missing_counts, axis=0), None, [chunk_count]
    if chunk_count > 1:
        limits = compute_extremes(np.vstack(parts.map(_find_limits)))
        assignment = _assign_chunks(parts, limits, task_sizes, chunk_count)
        if chunk_count >= _MIN_SAMPLED_CHUNKS and not missing_by_column.any():
            counts = [1, chunk_count]
    for count in counts:
        chunks = parts.regroup(_split_partition, count, assignment, count)
        repaired = chunks.apply(_repair_chunk, layout, grouped, offsets)
        records = repaired.map(_get_repairs)
        if count < chunk_count and _shows_clean_table(records[0], limits[:, :-1]):
            break
    cells = np.concatenate([record.cells for record in records])
    expected = np.concatenate([record.expected for record in records])
    order = np.lexsort(cells.T[::-1])
    largest = max(records, key=lambda record: record.rows or 0)
    cleaner, profile = largest.cleaner, largest.profile
    if cleaner is not None and layout.cleaner is None:
        rules = join_rules([x.cleaner.rules for x in records if x.cleaner])
        cleaner = cleaner._replace(rules=rules)
    if profile is not None:
        ranges = np.array([x.profile.range for x in records if x.profile])
        ends = np.fmin.reduce(ranges[:, :, 0]), np.fmax.reduce(ranges[:, :, 1])
        profile = profile._replace(range=np.column_stack(ends))
    repairs = Repairs(
        int(offsets[-1]), cells[order], expected[order], missing_by_column, cleaner, profile
    )
    return repaired.regroup(_get_patches, len(parts)), repairs


def _iterate_rows(rows: Rows | TableRows) -> Iterator[tuple[slice, Rows]]:
    """Yield the rows in parts, which bounds the copy of a float32, strided or deferred table."""
    count, width = rows.shape if isinstance(rows, TableRows) else rows.numbers.shape
    step = max(CHUNK_CELLS // max(width, 1), 1)
    for span in (slice(k, k + step) for k in range(0, count, step)):
        yield span, _read_rows(rows.take_rows(span))


def _read_rows(rows: Rows | TableRows) -> Rows:
    return rows.read_rows() if isinstance(rows, TableRows) else rows


def _count_rows(part: Observations, layout: Layout) -> tuple[int, Array]:
    counts = (count_missing(layout.features, rows) for _, rows in _iterate_rows(part.rows))
    return len(part.y), sum(counts, np.zeros(layout.features.width, int))


def _shows_clean_table(sample: Repairs, limits: Array) -> bool:
    """Return whether a chunk has no outlier, and the table's `limits` are near its range."""
    if len(sample.cells) or sample.profile is None:
        return False
    return not sample.profile.mark_far_cells(limits, _RANGE_MARGIN).any()


def _assign_chunks(
    parts: Blocks[Observations], limits: Array, task_sizes: Array, chunk_count: int
) -> Blocks[Array]:
    """Return each row's chunk, or -1 for a row that is left out.

    `limits` has the least and the largest value of each numeric column and of y.
    """
    hashes = parts.apply(_hash_observations, limits)
    checksums = parts.sum(_sum_hashes, hashes, len(task_sizes))
    spans = np.clip(task_sizes // MIN_TASK_ROWS, 1, chunk_count)
    return parts.apply(_find_chunks, hashes, checksums % chunk_count, spans, chunk_count)


def _find_limits(part: Observations) -> Array:
    limits = []
    for span, rows in _iterate_rows(part.rows):
        kept = slice(None) if (part.tasks[span] >= 0).all() else part.tasks[span] >= 0
        if len(y := part.y[span][kept]):
            ends = compute_extremes(rows.numbers[kept]), [y.min(), y.max()]
            limits.append(np.column_stack(ends))
        else:
            limits.append(np.full((2, rows.numbers.shape[1] + 1), np.nan))
    return np.vstack(limits)


def _hash_observations(part: Observations, limits: Array) -> Array:
    """Return a hash of each row's cells and y, which is symmetric in the columns."""
    total = hash_rows(require_floats(part.y[:, None]), require_floats(limits[:, -1:]))
    for span, rows in _iterate_rows(part.rows):
        total[span] += hash_rows(require_floats(rows.numbers), require_floats(limits[:, :-1]))
        for codes in rows.codes:
            total[span] += hash_integers(codes.astype(np.int64))
    return hash_integers(total)


def _sum_hashes(part: Observations, hashes: Array, task_count: int) -> Array:
    return np.bincount(part.tasks + 1, hashes, task_count + 1)[1:].astype(np.int64)


def _find_chunks(
    part: Observations, hashes: Array, starts: Array, spans: Array, chunk_count: int
) -> Array:
    """Task t's rows go to `spans[t]` consecutive chunks from `starts[t]`, modulo `chunk_count`."""
    chunks = (starts[part.tasks] + hashes % spans[part.tasks]) % chunk_count
    return np.where(part.tasks >= 0, chunks, -1).astype(np.int32)


def _split_partition(part: Observations, chunks: Array | None, chunk_count: int) -> list[_Piece]:
    """Return the pieces of the first `chunk_count` chunks."""
    if chunks is None:
        kept = np.flatnonzero(part.tasks >= 0)
        return [_Piece(part, kept) if len(kept) == len(part.y) else _take_piece(part, kept)]
    return [_take_piece(part, rows) for rows in split_by_code(chunks, chunk_count)[:chunk_count]]


def _take_piece(part: Observations, indices: Array) -> _Piece:
    return _Piece(
        Observations(part.rows.take_rows(indices), part.y[indices], part.tasks[indices]), indices
    )


def _join_observations(parts: list[Observations]) -> tuple[Rows, Array, Array]:
    rows = [_read_rows(part.rows) for part in parts]
    if len(parts) == 1:
        return rows[0], parts[0].y, parts[0].tasks
    codes = [np.concatenate(column) for column in zip(*(x.codes for x in rows), strict=True)]
    return (
        Rows(np.concatenate([x.numbers for x in rows]), codes),
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.tasks for part in parts]),
    )


def _repair_chunk(
    pieces: list[_Piece], layout: Layout, grouped: bool, offsets: Array
) -> _RepairedChunk:
    """`offsets` has the index of each partition's first row in the whole table."""
    rows, y, tasks = _join_observations([piece.observations for piece in pieces])
    indices = np.concatenate([piece.row_indices + offsets[k] for k, piece in enumerate(pieces)])
    repaired, precision, repairs = rows, None, Repairs(0)
    if len(y):
        settings = layout.robust, layout.cleaner
        repaired, precision, repairs = repair_features(
            layout.features, rows, y, tasks if grouped else None, None, *settings
        )
    whole = Patch.create(indices, rows, repaired, precision, layout.features.n_terms)
    bounds = np.searchsorted(whole.row_indices, offsets)
    patches = [whole.take_rows(slice(*bounds[k : k + 2])) for k in range(len(pieces))]
    patches = [x._replace(row_indices=x.row_indices - offsets[k]) for k, x in enumerate(patches)]
    cells = np.column_stack([indices[repairs.cells[:, 0]], repairs.cells[:, 1]])
    return _RepairedChunk(patches, replace(repairs, cells=cells))


def _get_repairs(chunk: _RepairedChunk) -> Repairs:
    return chunk.repairs


def _get_patches(chunk: _RepairedChunk) -> list[Patch]:
    return chunk.patches
