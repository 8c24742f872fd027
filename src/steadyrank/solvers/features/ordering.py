"""A canonical order of a table's rows, columns and tasks, which depends only on their content.

The repair samples rows by index and sweeps over columns in turn. In this order its result is the
same for any permutation of the input and any task labels. Rows are only compared, so an increasing
transformation of y or of a column does not change their order.
"""

from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.jit import inner, kernel, require_floats
from steadyrank.core.sampling import hash_integer
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.marginals import compute_extremes
from steadyrank.solvers.imputation.settings import Cells

# Sums of 2**33 such hashes are exact in float64, whatever their order.
_HASH_BITS = 20
# `hash_rows` bins a cell's position in its column's range by the exponent and 8 bits of the
# mantissa: relative bins keep the cells apart beside a huge one, and coarse ones are not crossed by
# rounding errors. The factor moves round positions such as 1/2 off the bins' edges.
_DROPPED_BITS, _MIN_POSITION, _POSITION_FACTOR = 44, 2.0**-30, 0.6180339887498949


class Ordering(NamedTuple):
    """Indices of the `rows`, and of the columns of `Cells.numbers` and `Cells.codes`.

    `tasks` has a new code, counted from 0, for each of the `rows`.
    """

    rows: Array
    numbers: Array
    codes: Array
    tasks: Array | None

    def reorder_cells(self, cells: Cells) -> Cells:
        """Return a copy of `cells` in this order."""
        return Cells(
            _take_cells(require_floats(cells.numbers), self.rows, self.numbers),
            cells.codes.take(self.rows, axis=0).take(self.codes, axis=1),
        )


def find_ordering(cells: Cells, y: Array, tasks: Array | None) -> Ordering:
    """Sort the columns by a checksum, and the rows by y, then their cells, then their task."""
    rows = np.argsort(y)
    is_new = np.append(True, y[rows[1:]] != y[rows[:-1]])
    row_hashes = np.empty(len(y))
    row_hashes[rows] = hash_integers(np.cumsum(is_new))
    level_sizes = [np.bincount(codes + 1)[codes + 1] for codes in cells.codes.T]
    numbers = require_floats(cells.numbers)
    number_order = np.argsort(
        _sum_positions(numbers, compute_extremes(numbers), row_hashes), kind="stable"
    )
    code_order = np.argsort([sizes @ row_hashes for sizes in level_sizes], kind="stable")
    if not is_new.all():
        keys = _take_cells(numbers, np.arange(len(y)), number_order)
        keys = np.hstack([keys, cells.codes[:, code_order]]) if len(code_order) else keys
        _sort_ties(rows, is_new, require_floats(keys))
    if tasks is not None:
        tasks = tasks.astype(np.int64)
        checksums = np.bincount(tasks[rows], 1 + hash_integers(np.cumsum(is_new)))
        ranks = np.argsort(np.argsort(checksums, kind="stable"))
        tasks = (ranks - np.count_nonzero(checksums == 0))[tasks]
        if not is_new.all():
            _sort_ties(rows, is_new, require_floats(tasks[:, None]))
    # The first row is the origin of several sums, so it has the median y and not an extreme one.
    rows = np.roll(rows, len(rows) // 2)
    return Ordering(rows, number_order, code_order, None if tasks is None else tasks[rows])


@kernel
def hash_integers(values: Array) -> Array:
    """Return a pseudorandom integer below 2**20 for each value."""
    hashes = np.empty(len(values), np.int64)
    for i in range(len(values)):
        hashes[i] = _hash_integer(values[i])
    return hashes


@kernel
def hash_rows(numbers: Array, limits: Array) -> Array:
    """Return each row's sum of its cells' hashes. `limits` are the columns' `compute_extremes`, in
    which the cells' units cancel.
    """
    sums, positions = np.zeros(len(numbers), np.int64), np.empty(numbers.shape[1])
    bits = positions.view(np.int64)
    for i in range(len(numbers)):
        for j in range(len(positions)):
            position = _scale_to_range(numbers[i, j], limits[0, j], limits[1, j])
            positions[j] = _POSITION_FACTOR * (position + _MIN_POSITION)
        for j in range(len(positions)):
            sums[i] += _hash_integer(bits[j] >> _DROPPED_BITS)
    return sums


@inner
def _hash_integer(value: int) -> Any:
    """Return the high bits of SplitMix64's output for this state."""
    mixed = hash_integer(np.uint64(value) + np.uint64(0x9E3779B97F4A7C15))
    return np.int64(mixed >> np.uint64(64 - _HASH_BITS))


@inner
def _scale_to_range(value: float, low: float, high: float) -> float:
    """Return the position in [0, 1], or 2 for NaN. It takes halves, as the range may overflow."""
    position = (value / 2 - low / 2) / (high / 2 - low / 2) if high > low else 0.0
    return 2.0 if np.isnan(value) else position


@kernel
def _sum_positions(numbers: Array, limits: Array, row_hashes: Array) -> Array:
    """Return a checksum of each column that is independent of its units and of the rows' order."""
    sums = np.zeros(numbers.shape[1])
    for i in range(len(numbers)):
        for j in range(len(sums)):
            sums[j] += row_hashes[i] * _scale_to_range(numbers[i, j], limits[0, j], limits[1, j])
    return sums


@kernel
def _take_cells(numbers: Array, rows: Array, columns: Array) -> Array:
    taken = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            taken[i, j] = numbers[rows[i], columns[j]]
    return taken


@inner
def _is_row_smaller(keys: Array, first: int, second: int) -> bool:
    """Compare two rows lexicographically, with NaN as the largest value."""
    for j in range(keys.shape[1]):
        left, right = keys[first, j], keys[second, j]
        if left != right and not (np.isnan(left) and np.isnan(right)):
            return left < right or np.isnan(right)
    return False


@kernel
def _sort_ties(rows: Array, is_new: Array, keys: Array) -> None:
    """Merge-sort each run of tied `rows` by their `keys`, in place. `is_new` marks the start of
    each run, and afterwards of each run whose keys are tied too.
    """
    merged, start = np.empty_like(rows), 0
    for stop in range(1, len(rows) + 1):
        if stop < len(rows) and not is_new[stop]:
            continue
        width = 1
        while width < stop - start:
            for low in range(start, stop, 2 * width):
                middle, high = min(low + width, stop), min(low + 2 * width, stop)
                left, right = low, middle
                for k in range(low, high):
                    if left == middle or (
                        right < high and _is_row_smaller(keys, rows[right], rows[left])
                    ):
                        merged[k], right = rows[right], right + 1
                    else:
                        merged[k], left = rows[left], left + 1
            for k in range(start, stop):
                rows[k] = merged[k]
            width *= 2
        for k in range(start + 1, stop):
            is_new[k] = _is_row_smaller(keys, rows[k - 1], rows[k])
        start = stop
