"""Rows that repeat one observation, merged into one row with their total weight.

Copies, as in a bootstrap sample, would otherwise make a task look free of noise. And the successes
and failures that a table lists apart, each with its count as a weight, are one proportion.
"""

import math
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.families import BINOMIAL
from steadyrank.core.noise.copies import detect_copies
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.sampling import gather_columns, sample_responses
from steadyrank.solvers.multitask.data import TaskBlock


class Merging(NamedTuple):
    """Whether to merge the equal rows of a task, or all with equal features; and a factor on the
    weights that keeps their mean.
    """

    copies: bool = False
    outcomes: bool = False
    factor: float = 1.0


def choose_merging(data: Blocks[TaskBlock]) -> Merging:
    """Equal rows are copies if y is continuous, or if equal features always have equal y."""
    if not data.sum(_has_equal_features):
        return Merging()
    rows, repeated, equal, fractional, weight, square = data.sum(_count_duplicates)
    copies = False
    if equal:
        distinct = data.apply(merge_rows, Merging(copies=True)).apply(itemgetter(0))
        (y,) = gather_columns(distinct.map(sample_responses, rows - equal))
        copies = detect_copies(y, repeated, equal, partial(data.sum, _count_copies))
    unequal = copies or rows * square > weight**2 * (1 + 1e-12)
    families, classes = data.map(attrgetter("families", "classes"))[0]
    outcomes = bool(unequal and families == (BINOMIAL,) and classes <= 2 and not fractional)
    return Merging(copies, outcomes, (rows - equal) / rows if copies else 1.0)


def merge_rows(block: TaskBlock, merging: Merging) -> tuple[TaskBlock, Array | slice]:
    """Return the merged block, and the index in it of each original row."""
    if not merging.copies and not merging.outcomes:
        return block, slice(None)
    block = block.materialize_design()
    order, same_features, same_response = _sort_rows(block)
    repeats = np.append(False, same_features & (same_response | merging.outcomes))
    indices = np.empty(len(order), np.int64)
    indices[order] = np.cumsum(~repeats) - 1
    starts = np.append(indices[order[block.starts[:-1]]], indices.max() + 1)
    merged, weights = block.take_rows(order[~repeats], starts), np.bincount(indices, block.weights)
    y = np.bincount(indices, block.weights * block.y) / weights if merging.outcomes else merged.y
    return replace(merged, y=y, weights=weights * merging.factor), indices


def _hash_features(block: TaskBlock) -> Array:
    """Return a number for each row that only rows with equal features share."""
    keys = np.zeros(len(block.y))
    for seed, column in enumerate(
        x for x in (block.X, block.offset, block.groups, block.times) if x is not None
    ):
        column = column.reshape(len(keys), -1)
        # Unlike BLAS, einsum rounds every row in the same way.
        factors = np.sqrt(np.arange(column.shape[1]) + np.pi + seed / math.e) % 1 + 1
        keys += np.einsum("ij,j->i", column, factors)
    return keys


def _has_equal_features(block: TaskBlock) -> bool:
    keys = np.sort(_hash_features(block) + block.repeat_by_row(np.pi * block.tasks))
    return bool((keys[1:] == keys[:-1]).any())


def _sort_rows(block: TaskBlock) -> tuple[Array, Array, Array]:
    """Return an order in which equal rows are adjacent, and what each shares with the previous."""
    keys, tasks = _hash_features(block), block.repeat_by_row(np.arange(len(block.tasks)))
    order = np.lexsort((block.y, keys, *([] if block.times is None else [block.times]), tasks))
    keys, y = keys[order], block.y[order]
    return order, (keys[1:] == keys[:-1]) & (tasks[1:] == tasks[:-1]), y[1:] == y[:-1]


def _count_copies(block: TaskBlock, excluded: Array) -> int:
    order, same_features, same_response = _sort_rows(block)
    return int(np.sum(same_features & same_response & ~np.isin(block.y[order[1:]], excluded)))


def _count_duplicates(block: TaskBlock) -> Array:
    """Count the rows, those with another's features, those with its response too, and fractional
    responses. Then sum the weights and their squares.
    """
    _, repeated, equal = _sort_rows(block)
    counts = len(block.y), repeated.sum(), (repeated & equal).sum(), np.count_nonzero(block.y % 1)
    return np.array([*counts, block.weights.sum(), block.weights @ block.weights])
