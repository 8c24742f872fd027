"""Where the coefficients of the further groups lie in one vector u, and which of them are coupled.

Once the tasks are eliminated, two labels are coupled only if a chain of tasks connects them. A
*cluster* is a set of coefficients whose posterior covariance is computed jointly. It is a whole
connected component if that is small, which is exact and covers nested groups of any size. In a
large component, as with thousands of crossed labels, each label is a cluster.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.terms import Term
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts

# Inverting a cluster of this many coefficients takes about as long as a pass over 10,000 rows.
MAX_CLUSTER_SIZE = 300


class LabelLayout(NamedTuple):
    """`positions[g][l, j]` is the index in u of group g, label l and column j of its term.

    Cluster c is u[`starts[c]`:`starts[c + 1]`], and its square matrix starts at `matrix_starts[c]`
    in a flat array. `clusters` and `components` give each coefficient's cluster and its column
    among those of all groups, which are `columns` of the design matrix.
    """

    positions: list[Array]
    starts: Array
    matrix_starts: Array
    clusters: Array
    components: Array
    columns: Array
    exact: bool


class LabelIndex(NamedTuple):
    """For a block: each row's `positions` in u, and its `entries` in the sorted list of distinct
    positions of its task, which is `entry_positions[entry_starts[t]:entry_starts[t + 1]]`.
    """

    positions: Array
    entries: Array
    entry_positions: Array
    entry_starts: Array


def find_components(data: Blocks[TaskBlock], label_counts: Array) -> Array:
    """Return the connected component of each label, with the groups laid end to end."""
    offsets = compute_starts(label_counts)
    edges = np.hstack(data.map(_list_edges, offsets))
    return _label_components(edges, int(offsets[-1]))


def build_layout(terms: tuple[Term, ...], label_counts: Array, components: Array) -> LabelLayout:
    widths = np.array([len(term.columns) for term in terms])
    label_widths, label_count = widths.repeat(label_counts), len(components)
    small = np.bincount(components, label_widths)[components] <= MAX_CLUSTER_SIZE
    keys = np.where(small, components, label_count + np.arange(label_count))
    label_clusters = np.unique(keys, return_inverse=True)[1]
    order, first = np.argsort(label_clusters, kind="stable"), np.empty(label_count, np.int64)
    first[order] = compute_starts(label_widths[order])[:-1]
    by_group = np.split(first, np.cumsum(label_counts)[:-1])
    positions = [x[:, None] + np.arange(width) for x, width in zip(by_group, widths, strict=True)]
    sizes = np.bincount(label_clusters, label_widths).astype(np.int64)
    columns = np.empty(sizes.sum(), np.int64)
    for own, offset in zip(positions, compute_starts(widths), strict=False):
        columns[own] = offset + np.arange(own.shape[1])
    return LabelLayout(
        positions,
        compute_starts(sizes),
        compute_starts(sizes**2),
        np.arange(len(sizes)).repeat(sizes),
        columns,
        np.concatenate([term.columns for term in terms]),
        bool(small.all()),
    )


def index_labels(block: TaskBlock, layout: LabelLayout) -> LabelIndex:
    assert block.groups is not None
    positions = np.hstack([own[block.groups[:, g]] for g, own in enumerate(layout.positions)])
    size, tasks = len(layout.clusters), np.arange(len(block.tasks) + 1)
    keys, entries = np.unique(
        block.repeat_by_row(tasks[:-1])[:, None] * size + positions, return_inverse=True
    )
    return LabelIndex(positions, entries, keys % size, np.searchsorted(keys, tasks * size))


def _list_edges(block: TaskBlock, offsets: Array) -> Array:
    """Return an edge from each label of the block to one label of its component."""
    assert block.groups is not None
    labels = block.groups + offsets[:-1]
    anchors = block.repeat_by_row(labels[block.starts[:-1], 0]).repeat(labels.shape[1])
    components = _label_components(np.array([labels.ravel(), anchors]), int(offsets[-1]))
    used = np.unique(labels)
    return np.array([used, np.unique(components, return_index=True)[1][components[used]]])


def _label_components(edges: Array, count: int) -> Array:
    graph = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
