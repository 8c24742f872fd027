"""The best columns of each row, with an allowance for how little is known of some.

Of thousands of columns, those with the highest estimates are mostly the rarely seen ones that were
lucky. So columns are picked by their value less `CAUTION` standard deviations of it.
"""

import numbers
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

from steadyrank.core.blocks import LocalBlocks
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.model import LowRankModel

# About how far the luckiest of a thousand columns lies above its true value.
CAUTION = 3.0
_CHUNK_CELLS = 2**20


def find_top_cells(
    model: LowRankModel,
    rows: Array,
    k: int,
    skipped_indices: Array,
    skipped_columns: Array,
    pool: ThreadPoolExecutor | None = None,
) -> Triples:
    """Return up to k cells for each of `rows`, highest first.

    Cells to skip are given by their index in `rows` and their column, and ignored where one is -1.
    """
    if not isinstance(k, numbers.Integral) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1, not {k!r}.")
    right = model.columns.factors[:-1].astype(np.float64)
    variances, k = model.columns.variances[:-1].astype(np.float64), min(k, len(right))
    known = (skipped_indices >= 0) & (skipped_columns >= 0)
    cells = skipped_indices[known], skipped_columns[known]
    skipped = sparse.csr_array((np.ones(known.sum(), bool), cells), (len(rows), len(right)))

    def select_best(run: slice) -> tuple[Array, Array]:
        left = model.rows.factors[rows[run]].astype(np.float64)
        products = left @ right.T
        scores = products - CAUTION * np.sqrt(left**2 @ variances.T)
        scores[skipped[run].nonzero()] = -np.inf
        picked = np.sort(np.argpartition(scores, -k)[:, -k:])
        # Cells that a bound clips to one value still have an order.
        order = np.argsort(-np.take_along_axis(products, picked, 1), kind="stable")
        picked = np.take_along_axis(picked, order, 1)
        allowed = np.take_along_axis(scores, picked, 1) > -np.inf
        return np.repeat(rows[run], allowed.sum(axis=1)), picked[allowed]

    step = max(1, _CHUNK_CELLS // len(right))
    runs = LocalBlocks((slice(first, first + step) for first in range(0, len(rows), step)), pool)
    found, columns = map(np.concatenate, zip(*runs.map(select_best), strict=True))
    return Triples(found, columns, model.predict_cells(found, columns))
