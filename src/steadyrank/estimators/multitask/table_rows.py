"""The features of a table that is read where it lies, and the changes that their repair made."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features, Rows
from steadyrank.estimators.inputs.table import Table

OWNER = "the multi-task model"


class TableRows(NamedTuple):
    """The `indices` of some rows of a `table`, or None for all, whose numbers are read on demand.

    `codes` are those of `Rows` for the whole table, so that one warning counts all new levels.
    The whole table's `numbers` are held too, unless it is too large to copy.
    """

    table: Table
    features: Features
    allow_missing: bool
    codes: list[Array]
    numbers: Array | None
    indices: Array | slice | None = None

    @classmethod
    def create(cls, table: Table, features: Features, allow_missing: bool, held: bool) -> TableRows:
        numbers = features.read_numbers(table, slice(None), OWNER, allow_missing) if held else None
        codes = features.read_codes(table, OWNER, allow_missing)
        return cls(table, features, allow_missing, codes, numbers)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        indices = slice(None) if self.indices is None else self.indices
        rows = range(len(self.table))[indices] if isinstance(indices, slice) else indices
        return len(rows), len(self.features.positions)

    def take_rows(self, chosen: Array | slice) -> TableRows:
        assert not isinstance(self.indices, slice)
        return self._replace(indices=chosen if self.indices is None else self.indices[chosen])

    def read_rows(self) -> Rows:
        chosen = slice(None) if self.indices is None else self.indices
        if self.numbers is not None:
            numbers = self.numbers[chosen]
        elif not self.shape[0]:
            numbers = np.empty((0, len(self.features.list_numeric_columns())))
        else:
            numbers = self.features.read_numbers(self.table, chosen, OWNER, self.allow_missing)
        return Rows(numbers, [codes[chosen] for codes in self.codes])


class Patch(NamedTuple):
    """What changed in the rows with the sorted `row_indices`: their new `numbers`, stored only
    where they differ, the factors on their weights, and their `Rows.shifts`.
    """

    row_indices: Array
    numbers: Any
    precision: Array
    shifts: Any

    @classmethod
    def create(
        cls, indices: Array, rows: Rows, repaired: Rows, precision: Array | None, term_count: int
    ) -> Patch:
        """Compare the `rows` at `indices` with the `repaired` ones, unless `precision` is None."""
        if precision is None:
            widths = rows.numbers.shape[1], term_count
            numbers, shifts = (sparse.csr_array((0, width)) for width in widths)
            return cls(indices[:0], numbers, np.empty(0), shifts)
        cells = np.nonzero(repaired.numbers != rows.numbers)
        numbers = sparse.csr_array((repaired.numbers[cells], cells), rows.numbers.shape, float)
        shifts = repaired.shifts
        shifts = sparse.csr_array((len(indices), term_count)) if shifts is None else shifts
        changed = (precision != 1) | (np.diff(numbers.indptr) + np.diff(shifts.indptr) > 0)
        return cls(indices, numbers, precision, shifts).take_rows(np.flatnonzero(changed))

    def take_rows(self, chosen: Array | slice) -> Patch:
        return Patch(*(field[chosen] for field in self))

    def expand_precision(self, row_count: int) -> Array:
        """Return the factor on the weight of every row."""
        precision = np.ones(row_count)
        precision[self.row_indices] = self.precision
        return precision

    def apply_changes(self, rows: Rows, indices: Array) -> Rows:
        """Return the `rows`, which have these `indices` in the table, as they were repaired."""
        positions = np.searchsorted(self.row_indices, indices).clip(0, len(self.row_indices) - 1)
        changed = np.flatnonzero(self.row_indices[positions] == indices)
        own, numbers = self.take_rows(positions[changed]), rows.numbers.astype(float)
        cells = own.numbers.tocoo()
        numbers[changed[cells.row], cells.col] = cells.data
        if not own.shifts.nnz:
            return Rows(numbers, rows.codes)
        selection = sparse.eye_array(len(numbers), format="csc")[:, changed]
        return Rows(numbers, rows.codes, (selection @ own.shifts).tocsr())


def join_patches(patches: list[Patch]) -> Patch | None:
    """Return one patch for the rows of all, or None if no row changed."""
    if not (patches := [patch for patch in patches if len(patch.row_indices)]):
        return None
    if len(patches) == 1:
        return patches[0]
    indices, numbers, precision, shifts = zip(*patches, strict=True)
    joined = Patch(
        np.concatenate(indices),
        sparse.vstack(numbers, "csr"),
        np.concatenate(precision),
        sparse.vstack(shifts, "csr"),
    )
    return joined.take_rows(np.argsort(joined.row_indices))
