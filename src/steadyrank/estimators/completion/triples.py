"""From what the completer is given, two columns of labels or a matrix, to codes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.blocks import Blocks, LocalBlocks
from steadyrank.core.types import Array
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import check_alignment, check_response, check_weights
from steadyrank.estimators.inputs.table import Table, as_floats
from steadyrank.solvers.completion.entries import EQUAL, Triples

_BLOCK_ENTRIES = 2**20
_AXES = "the rows of X", "the columns of X"


class Cells(NamedTuple):
    """The row and the column labels of some cells, and what messages call the two.

    For a dense matrix the `labels` are those of its axes, and `indices` say where the cells are.
    """

    labels: tuple[Any, Any]
    descriptions: tuple[str, str]
    names: list[Any] | None
    indices: tuple[Array, ...] | None = None

    def encode_cells(self, weights: Array = EQUAL) -> tuple[list[Array], list[Array]]:
        """The sorted labels of each side that have a cell of some weight, and the cells' codes."""
        sides = []
        for s in (0, 1):
            known, codes = labels.encode_labels(self.labels[s], self.descriptions[s])
            codes = self._expand_codes(s, codes)
            if self.indices or not weights.all():
                used = np.bincount(codes, weights if len(weights) else None, len(known)) > 0
                # A cell without weight takes no part, so any code will do for it.
                known, codes = known[used], (np.cumsum(used) - 1).clip(0).astype(np.int32)[codes]
            sides.append((known, codes))
        return [known for known, _ in sides], [codes for _, codes in sides]

    def find_codes(self, known: list[Array]) -> list[Array]:
        """Return the codes among the `known` labels of each side, or -1."""
        found = (
            labels.find_label_codes(known[s], self.labels[s], self.descriptions[s]) for s in (0, 1)
        )
        return [self._expand_codes(s, codes) for s, codes in enumerate(found)]

    def _expand_codes(self, side: int, codes: Array) -> Array:
        return codes[self.indices[side]] if self.indices else codes


def read_cells(X: Any, names: Array | None = None) -> Cells:
    """The cells that X lists. If both have names, the columns are found by the training `names`."""
    if sparse.issparse(X):
        if X.ndim != 2 or not X.nnz:
            raise ValueError("A sparse X must be a matrix with at least one stored entry.")
        return Cells(_read_stored_entries(X).coords, _AXES, None)
    table = Table(X)
    if names is not None and table.names is not None:
        first, second = (table.find_column(name) for name in names)
    elif table.shape[1] == 2:
        first, second = 0, 1
    else:
        raise ValueError(
            f"X must have two columns, a row label and a column label; it has {table.shape[1]}. "
            "To fit a dense matrix with NaN for its missing cells, pass no y."
        )
    descriptions = table.describe_column(first), table.describe_column(second)
    return Cells((table.get_column(first), table.get_column(second)), descriptions, table.names)


def read_matrix(X: Any) -> tuple[Cells, Array]:
    """Return the cells of a dense matrix that are not NaN, row by row, and the matrix."""
    table = Table(X)
    values = table.read_numbers(range(table.shape[1]), allow_missing=True)
    rows = X.index if hasattr(X, "iloc") else np.arange(len(table))
    columns = np.arange(table.shape[1]) if table.names is None else table.names
    return Cells((rows, columns), _AXES, None, np.nonzero(~np.isnan(values))), values


def is_matrix(X: Any, names: Array | None) -> bool:
    """Return whether X, which comes without y, is a dense matrix and no list of cells.

    Labels have no missing values. Without any, two or three columns are more likely a list.
    """
    if sparse.issparse(X):
        return False
    table = Table(X)
    if names is not None and table.names is not None and set(names) <= set(table.names):
        return False
    if table.shape[1] > 3:
        return True
    if set(table.kinds) != {"numbers"} or np.asarray(table.get_column(0)).dtype.kind in "OUS":
        return False
    return bool(np.isnan(table.read_numbers(range(table.shape[1]), allow_missing=True)).any())


def read_entries(
    X: Any, y: Any, sample_weight: Any, names: Array | None = None
) -> tuple[Cells, Array, Array]:
    """Return the cells, their values, which a matrix holds itself, and their weights or `EQUAL`."""
    if sparse.issparse(X):
        if y is not None:
            raise ValueError("A sparse X holds the values itself, so y must be None.")
        X = _read_stored_entries(X)
        y = X.data
    check_alignment(X, y, sample_weight)
    if y is None and is_matrix(X, names):
        cells, matrix = read_matrix(X)
        values = matrix[cells.indices].astype(np.float64)
        if not len(values):
            raise ValueError("Every cell of X is missing, so there is nothing to learn from.")
        if np.shape(sample_weight) == matrix.shape:
            sample_weight = as_floats(sample_weight, "sample_weight")[cells.indices]
    else:
        cells = read_cells(X, names)
        values = check_response(y, len(cells.labels[0]))
    weights = check_weights(sample_weight, len(values))
    return cells, values, EQUAL if weights is None else weights


class LocalTriples:
    """The entries of X and y as `blocks` of codes, with the sorted `labels` of each side."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, pool: ThreadPoolExecutor | None) -> None:
        cells, values, weights = read_entries(X, y, sample_weight)
        self.names = cells.names
        self.labels, codes = cells.encode_cells(weights)
        self.blocks: Blocks[Triples] = LocalBlocks(
            _split_blocks(Triples(codes[0], codes[1], values, weights)), pool
        )

    def restore_outliers(self, suspects: Blocks[tuple[Array, Array]]) -> tuple[Any, Any]:
        """Return the flag and the corruption of each entry."""
        flags, sizes = (np.concatenate(part) for part in zip(*suspects.gather(), strict=True))
        return flags, build_corruption(flags, sizes)


def build_corruption(flags: Array, sizes: Array) -> Array:
    """Return the `sizes` of the flagged entries at their indices, and 0 elsewhere."""
    out = np.zeros(len(flags))
    out[flags] = sizes
    return out


def _split_blocks(triples: Triples) -> list[Triples]:
    """Consecutive runs of `triples`, without a copy."""
    count = max(-(-len(triples.values) // _BLOCK_ENTRIES), min(4, len(triples.values) >> 15))
    parts = (np.array_split(array, count) for array in triples)
    return [Triples(*part) for part in zip(*parts, strict=True)]


def _read_stored_entries(X: Any) -> Any:
    """Return the entries of a sparse matrix, in which a stored zero is an observed zero."""
    padded = X.format == "dia" or (X.format == "bsr" and X.blocksize != (1, 1))
    if padded and np.count_nonzero(X.tocoo().data) < X.nnz:
        raise ValueError(
            f"X is in {X.format.upper()} format, whose padding cannot be told from observed "
            "zeros. Build it in COO or CSR format from the observed entries."
        )
    return X.tocoo()
