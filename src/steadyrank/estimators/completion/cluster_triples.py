"""A Dask data frame as the completer's entries. Only the distinct labels reach the client."""

from typing import Any

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.estimators.cluster import Partition, as_series, list_partitions
from steadyrank.estimators.completion.triples import build_corruption, read_cells
from steadyrank.estimators.inputs import labels
from steadyrank.solvers.completion.entries import EQUAL, Triples


class ClusterTriples:
    """`LocalTriples` for entries that stay on the workers."""

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._given, self._parts = (X, y, sample_weight), list_partitions(X, y, sample_weight)
        found, descriptions = zip(*self._parts.map(_find_distinct), strict=True)
        self.names: list[Any] | None = list(X.columns)
        found = tuple(part for part in found if len(part[0]))
        if not found:
            raise ValueError("sample_weight must hold at least one weight that is not zero.")
        self.labels = [
            labels.unify_labels([part[s] for part in found], descriptions[0][s])[0] for s in (0, 1)
        ]
        self.blocks: Blocks[Triples] = self._parts.apply(_encode_partition, self.labels)

    def restore_outliers(self, suspects: Blocks[tuple[Array, Array]]) -> tuple[Any, Any]:
        """Return the flag and the corruption of each entry, as Dask series."""
        flags, sizes = suspects.apply(_get_flags), suspects.apply(_get_sizes)
        return (
            as_series(self._given, self._parts, flags, "outlier", bool),
            as_series(self._given, self._parts, sizes, "corruption", float),
        )


def _find_distinct(part: Partition) -> tuple[list[Array], tuple[str, str]]:
    cells = read_cells(part.X)
    return cells.encode_cells(_get_weights(part))[0], cells.descriptions


def _encode_partition(part: Partition, known: list[Array]) -> Triples:
    # Only a cell without weight can have a label that is not known.
    rows, columns = (codes.clip(0) for codes in read_cells(part.X).find_codes(known))
    return Triples(rows, columns, np.require(part.y, requirements=["C", "W"]), _get_weights(part))


def _get_weights(part: Partition) -> Array:
    return EQUAL if part.weights is None else part.weights


def _get_flags(suspects: tuple[Array, Array]) -> Array:
    return suspects[0]


def _get_sizes(suspects: tuple[Array, Array]) -> Array:
    return build_corruption(*suspects)
