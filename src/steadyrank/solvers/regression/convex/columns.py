"""The lasso's view of X: every column for screening, and a working set for solving."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dgemm
from scipy.linalg.lapack import dtrtri

from steadyrank.core.blocks import single_threaded_blas
from steadyrank.core.jit import kernel
from steadyrank.core.types import Array

_FIRST_WIDTH = 48
_TALL = 20  # rows for each column
# A Gram matrix is summed over runs of this many values, or else of this many rows.
_RUN_CELLS, _RUN_ROWS = 2**15, 1024
_MAX_WIDTH = 15_000  # a Gram matrix of this width takes 1.8 GB


def compute_moments(X: Any, weights: Array, centred: bool) -> tuple[Array, Array]:
    """Each column's weighted mean (0 unless `centred`) and mean square, without a copy of X."""
    if sparse.issparse(X):
        mean, square = weights @ X, weights @ X.astype(np.float64, copy=False).power(2)
    elif weights.min() == weights.max():
        mean = weights @ X if X.dtype == np.float64 else X.mean(axis=0, dtype=np.float64)
        square = np.einsum("ij,ij->j", X, X, dtype=np.float64) * weights[0]
    else:
        mean, square = np.einsum("i,ij->j", weights, X), np.einsum("i,ij,ij->j", weights, X, X)
    if not np.isfinite(square).all():
        raise ValueError("X holds values above 1e150, whose squares overflow. Rescale it.")
    return mean * centred, square


class Columns:
    """X, and `block`: a column for the intercept, then the `chosen` columns at unit scale.

    On the block's scale, the penalty on a coefficient is α times its entry of `penalties`.
    """

    def __init__(
        self, X: Any, weights: Array, fit_intercept: bool, standardize: bool, distinct: bool = False
    ) -> None:
        """With `distinct`, only the first of several proportional columns is used."""
        self.sparse = sparse.issparse(X)
        X = sparse.csc_array(X, dtype=np.float64) if self.sparse else X
        self.centre, square = compute_moments(X, weights, fit_intercept)
        self._mean = self.centre
        variance = square - self.centre**2
        # Products with a column far from zero lose its variation, so X is then centred for good.
        far = np.flatnonzero(variance <= (1e-6 if X.dtype == np.float64 else 1e-3) * square)
        constant = np.zeros(X.shape[1], bool)
        if len(far):
            part = X[:, far][weights > 0]
            high, low = _to_dense(part.max(axis=0)).ravel(), _to_dense(part.min(axis=0)).ravel()
            # Shares that add up to 1 do so only to within rounding.
            constant[far] = high - low <= 8 * np.finfo(X.dtype).eps * np.abs(high)
            if not constant[far].all():
                shift = np.zeros(X.shape[1], X.dtype)
                shift[far] = self.centre[far]
                ones = np.ones((X.shape[0], 1))
                X = X - (
                    sparse.csc_array(ones) @ sparse.csc_array([shift]) if self.sparse else shift
                )
                self._mean, square = compute_moments(X, weights, fit_intercept)
                self.centre, variance = shift + self._mean, square - self._mean**2
        self.usable = ~constant & (variance > 0)
        self.spread = np.sqrt(np.where(self.usable, variance, 1.0))
        if distinct:
            probes = weights * np.random.default_rng(0).standard_normal((2, len(weights)))
            prints = (probes @ X - probes.sum(axis=1, keepdims=True) * self._mean) / self.spread
            prints = (np.abs(prints) * self.usable / np.linalg.norm(weights)).round(
                9 if X.dtype == np.float64 else 4
            )
            self.usable &= np.isin(
                np.arange(X.shape[1]), np.unique(prints, axis=1, return_index=True)[1]
            )
        self._unit = self.usable / self.spread if standardize else self.usable * 1.0
        self._X, self.stored = X, X.size
        # Sums in single precision cannot tell a column just inside the penalty from one outside.
        self._margin = 1e-7 if X.dtype == np.float64 else 1e-3
        self.chosen = np.empty(0, np.intp)
        self.penalties = np.zeros(1)
        first = np.full((X.shape[0], 1), float(fit_intercept))
        self.block: Any = sparse.csr_array(first) if self.sparse else first
        self._room = first  # the dense block, and spare columns to grow into
        self._outside = self.usable.copy()
        if self.usable.sum() <= 2 * _FIRST_WIDTH:
            self._add_columns(np.flatnonzero(self.usable))

    @property
    def complete(self) -> bool:
        return not self._outside.any()

    @property
    def costly_gram(self) -> bool:
        """Whether a Gram matrix costs many passes, and the rows are enough to share its shape."""
        rows, width = self.block.shape
        return not self.sparse and 2 * _FIRST_WIDTH < width < rows / _TALL

    def project_rows(self, row_values: Array) -> Array:
        """Return the standardised X times its products with `row_values`, up to a constant."""
        products = row_values.astype(self._X.dtype) @ self._X - row_values.sum() * self._mean
        return self._X @ (products * self.usable / self.spread**2).astype(self._X.dtype)

    def compute_correlations(self, row_values: Array) -> Array:
        """|Xᵀv| in units of α, for each v in the rows of `row_values`: one pass over X."""
        size = np.abs(row_values).max(axis=-1, keepdims=True) + 1e-300
        product = (row_values / size).astype(self._X.dtype, copy=False) @ self._X * size
        return np.abs(product - row_values.sum(axis=-1, keepdims=True) * self._mean) * self._unit

    def compute_outside_correlations(self, row_values: Array) -> Array:
        """`correlations` for the columns that are not in the block, and 0 for the others."""
        if self.complete:
            return np.zeros((*row_values.shape[:-1], len(self.usable)))
        return self.compute_correlations(row_values) * self._outside

    def find_min_penalty(self, correlations: Array) -> float:
        """Return the smallest penalty whose violators would fit into one modest widening."""
        count = max(_FIRST_WIDTH - len(self.chosen), 2 * self._get_min_growth())
        return (
            float(-np.partition(-correlations, count)[count]) if count < len(correlations) else 0.0
        )

    def admit_violators(self, correlations: Array, alpha: float, spare: float = 0.0) -> bool:
        """Widen the block if any column outside it has a correlation above `alpha`.

        It grows by at least the share `spare`, but not without limit: most early violators are
        only correlated with a column that matters.
        """
        requested = np.count_nonzero((correlations > alpha * (1 - self._margin)) & self._outside)
        if not requested:
            return False
        width, outside = len(self.chosen), np.flatnonzero(self._outside)
        most = 2 * width + _FIRST_WIDTH + self.block.shape[0] // 50
        count = max(min(requested, most), self._get_min_growth(), int(spare * width))
        if 2 * count < len(outside):
            outside = np.sort(outside[np.argpartition(-correlations[outside], count)[:count]])
        self._add_columns(outside)
        return True

    def admit_all_columns(self) -> None:
        if not self.complete:
            self._add_columns(np.flatnonzero(self._outside))

    def _get_min_growth(self) -> int:
        """With many rows it is widening that costs, and with few it is a wide Gram matrix."""
        return 12 + min(len(self.chosen), self.block.shape[0] // 800)

    def _add_columns(self, new: Array) -> None:
        limit = max(_MAX_WIDTH, int(2 * self.stored**0.5))
        if len(self.chosen) + len(new) > limit:
            raise ValueError(
                f"More than {limit} features are in or near the model, which is the limit for an "
                "X of this size. Raise alpha."
            )
        if self.sparse:
            part = self._X[:, new] @ sparse.diags_array(1 / self.spread[new], shape=(len(new),) * 2)
            self.block = sparse.hstack([self.block, part], format="csr")
        else:
            rows, start = self.block.shape
            width = start + len(new)
            if width > self._room.shape[1]:
                # With rows to spare, most columns may well be needed, and a copy costs the most.
                requested = max(width + 2 * start, rows // _TALL if start > 1 else 0)
                self._room = np.empty((rows, min(requested, len(self.usable) + 1)))
                self._room[:, :start] = self.block
            self.block = self._room[:, :width]
            _standardize_columns(
                self._X, new, self._mean[new], 1 / self.spread[new], self._room, start
            )
        self.chosen = np.concatenate([self.chosen, new])
        self.penalties = np.concatenate([self.penalties, 1 / (self._unit * self.spread)[new]])
        self._outside[new] = False

    def pad_coefficients(self, coef: Array) -> Array:
        """Coefficients of an earlier, narrower block, for the present one."""
        missing = len(self.penalties) - coef.shape[-1]
        return np.hstack([coef, np.zeros((*coef.shape[:-1], missing))]) if missing else coef

    def from_block(self, on_block: Array) -> tuple[Array, float]:
        """Return the coefficients in X's units, and the intercept for centred features."""
        coef = np.zeros(len(self.usable))
        coef[self.chosen] = self.pad_coefficients(on_block)[1:] / self.spread[self.chosen]
        return coef, float(on_block[0] + self.sparse * (self._mean @ coef))

    def to_block(self, coef: Array, intercept: float) -> Array:
        """Return the inverse of `from_block`."""
        first = intercept - self.sparse * (self._mean @ coef)
        return np.concatenate([[first], (coef * self.spread)[self.chosen]])

    def compute_gram(self, rows: Array, weights: Array, known: Array | None = None) -> Array:
        """Σ wᵢ xᵢ xᵢᵀ over these rows of the block. `known` is that of an earlier block."""
        width = self.block.shape[1]
        start = 0 if known is None or 3 * len(known) < 2 * width else len(known)
        total: Any = None
        step = max(len(rows), 1) if self.sparse else max(_RUN_CELLS // width, _RUN_ROWS)
        buffer = np.empty((0 if self.sparse else min(step, len(rows)), width))
        for piece in (slice(first, first + step) for first in range(0, max(len(rows), 1), step)):
            roots = np.sqrt(weights[piece])
            if self.sparse:
                part = sparse.diags_array(roots) @ self.block[rows[piece]]
            else:
                part = _scale_rows(self._room, rows[piece], roots, buffer[: len(roots)])
            product = _to_dense((part[:, start:] if start else part).T @ part)
            total = product if total is None else np.add(total, product, out=total)
        if not start:
            return np.ascontiguousarray(total)
        whole = np.empty((width, width))
        whole[:start, :start], whole[start:], whole[:start, start:] = known, total, total.T[:start]
        return whole

    def compute_leverages(self, active: Array, hessian: Array) -> Array:
        """Return xᵀH⁻¹x for each row's `active` columns of the block."""
        with single_threaded_blas:
            root = dtrtri(np.linalg.cholesky(hessian), lower=1)[0]
        if not self.sparse:
            images = self.block[:, active] @ root.T
            return np.vecdot(images, images)
        part = self.block[:, active]
        return _sum_sparse_forms(
            part.indptr.astype(np.int64), part.indices.astype(np.int64), part.data, root.T @ root
        )

    def add_to_gram(self, gram: Array, rows: Array, weights: Array) -> None:
        """Add these rows to `gram` in place, with weights of either sign."""
        if self.sparse or len(rows) > 200:
            # A symmetric product has half the arithmetic, but costs extra passes over `gram`.
            for sign in (1, -1):
                if (chosen := sign * weights > 0).any():
                    gram += sign * self.compute_gram(rows[chosen], sign * weights[chosen])
            return
        if len(rows):
            part = self.block[rows].T
            with single_threaded_blas:  # or SciPy's threads and NumPy's spin against each other
                dgemm(1.0, part, part * weights, 1.0, gram.T, trans_b=True, overwrite_c=True)


class Gram:
    """The block's Gram matrix, kept up to date through the rows whose weight changes."""

    def __init__(self, columns: Columns, rows: Array | None = None) -> None:
        """Cover the given `rows`, or all rows."""
        self._columns, self._rows = columns, rows
        self._weights = np.zeros(columns.block.shape[0] if rows is None else len(rows))
        self._matrix = np.zeros((0, 0))

    def copy_if_empty(self, other: Gram) -> None:
        """Copy `other`, if nothing has been computed here yet."""
        if not len(self._matrix):
            self._weights, self._matrix = other._weights, other._matrix.copy()

    def set_matrix(self, weights: Array, matrix: Array) -> None:
        """Take over a matrix for these weights that was computed elsewhere."""
        self._weights, self._matrix = weights if self._rows is None else weights[self._rows], matrix

    def update_matrix(self, weights: Array) -> Array:
        """Return the matrix for these weights. The next call overwrites it."""
        weights = weights if self._rows is None else weights[self._rows]
        columns, change = self._columns, weights - self._weights
        if np.count_nonzero(change) >= np.count_nonzero(weights) or not len(self._matrix):
            self._matrix = columns.compute_gram(*self._find_nonzero(weights))
        else:
            if len(self._matrix) < columns.block.shape[1]:
                self._matrix = columns.compute_gram(
                    *self._find_nonzero(self._weights), self._matrix
                )
            columns.add_to_gram(self._matrix, *self._find_nonzero(change))
        self._weights = weights
        return self._matrix

    def _find_nonzero(self, values: Array) -> tuple[Array, Array]:
        indices = np.flatnonzero(values != 0)
        return indices if self._rows is None else self._rows[indices], values[indices]


@kernel
def _standardize_columns(
    X: Array, columns: Array, means: Array, factors: Array, out: Array, start: int
) -> None:
    for i in range(len(X)):
        row, own = X[i], out[i, start:]
        for k in range(len(columns)):
            own[k] = (row[np.uint64(columns[k])] - means[k]) * factors[k]


@kernel
def _sum_sparse_forms(starts: Array, indices: Array, values: Array, matrix: Array) -> Array:
    forms = np.zeros(len(starts) - 1)
    for i in range(len(forms)):
        for a in range(starts[i], starts[i + 1]):
            for b in range(starts[i], starts[i + 1]):
                forms[i] += values[a] * values[b] * matrix[indices[a], indices[b]]
    return forms


@kernel
def _scale_rows(matrix: Array, rows: Array, factors: Array, out: Array) -> Array:
    for k in range(len(rows)):
        i = np.uint64(rows[k])
        for j in range(out.shape[1]):
            out[k, j] = factors[k] * matrix[i, j]
    return out


def _to_dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
