"""Which columns of a table are features, and the terms that each of them gives.

A number is one term, and so is a date. A text column has an indicator for every level, so that no
level is special to a solver. `contrasts` leads from these terms to the reported coefficients.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.types import Array
from steadyrank.estimators.design.categories import Categories
from steadyrank.estimators.design.dates import to_days
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.columns import drop_missing, mark_missing
from steadyrank.estimators.inputs.table import Table, describe_unknown_column

MAX_CATEGORIES = 1000
# A chunk has about this many numbers, but rows enough to be worth cutting from a wide frame.
_CHUNK_CELLS, _CHUNK_ROWS = 1_000_000, 512


class Rows(NamedTuple):
    """Rows with their text unexpanded: the numeric terms, and each text column's levels.

    The level -1 is a missing value or a new one, and counts as the mixture of all. `shifts` is a
    sparse matrix of what a row's other cells add to the terms of that mixture.
    """

    numbers: Array
    codes: list[Array]
    shifts: Any = None

    def take_rows(self, chosen: Array | slice) -> Rows:
        return Rows(
            self.numbers[chosen],
            [codes[chosen] for codes in self.codes],
            None if self.shifts is None else self.shifts[chosen],
        )


@dataclass(frozen=True)
class Features:
    """The training table had `width` columns, and those at `positions` are features.

    Of these, `categories` hold text and `dates` hold dates or times. With `baseline`, results are
    reported against each text column's first level.
    """

    width: int
    names: list[Any] | None
    positions: list[int]
    categories: dict[int, Categories] = field(default_factory=dict)
    dates: list[int] = field(default_factory=list)
    baseline: bool = True

    @classmethod
    def from_numeric_table(cls, width: int, names: list[Any] | None = None) -> Features:
        """Return the features of a table that may hold only numbers."""
        return cls(width, names, list(range(width)))

    @classmethod
    def summarize_columns(cls, table: Table, skip: Collection[int] = ()) -> Features:
        """Every column but those in `skip`, of a table or a partition.

        `join_summaries` finishes the work.
        """
        positions, kinds = [j for j in range(table.shape[1]) if j not in skip], table.kinds
        text, dates = ([j for j in positions if kinds[j] == kind] for kind in ("text", "dates"))
        categories = {}
        for j in text:
            column, missing = table.get_column(j), mark_missing(table.get_column(j))
            values = column if missing.all() else drop_missing(column, missing)
            categories[j] = replace(
                Categories.count_levels(values, table.describe_column(j)),
                order=table.get_level_order(j),
            )
        return cls(table.shape[1], table.names, positions, categories, dates)

    @classmethod
    def join_summaries(cls, parts: list[Features], baseline: bool) -> Features:
        """The features of a table, from the `summarize_columns` of each of its partitions."""
        first, categories = parts[0], {}
        for j in sorted({j for part in parts for j in part.categories}):
            name = f"column {(first.names or [])[j]!r}"
            if any(j not in part.categories for part in parts):
                raise ValueError(f"Some partitions have text in {name}, and others numbers.")
            categories[j] = Categories.join_parts([part.categories[j] for part in parts], name)
        return replace(first, categories=categories, baseline=baseline)

    def refuse_identifiers(self) -> None:
        """Refuse a text column that is too varied to be a feature, before it is expanded."""
        for j, column in self.categories.items():
            limit = min(MAX_CATEGORIES, max(20, int(column.counts.sum()) // 2))
            if len(column.levels) > limit:
                raise ValueError(
                    f"Column {(self.names or [])[j]!r} has {len(column.levels)} different text "
                    f"values; the limit is {limit} (half the rows, and {MAX_CATEGORIES} at most). "
                    "Drop it if it is an identifier, or convert it if it holds numbers."
                )

    @property
    def n_terms(self) -> int:
        return len(self.positions) + sum(len(c.levels) - 1 for c in self.categories.values())

    def list_term_columns(self) -> Array:
        """Return, for each term, the position of its column in the training table."""
        counts = np.ones(self.width, np.int64)
        counts[list(self.categories)] = [len(c.levels) for c in self.categories.values()]
        return np.repeat(np.array(self.positions, np.int64), counts[self.positions])

    def list_numeric_terms(self) -> Array:
        """Return the terms that are no indicators, in the order of `Rows.numbers`."""
        return np.flatnonzero(~np.isin(self.list_term_columns(), list(self.categories)))

    def list_level_terms(self) -> list[tuple[slice, Categories]]:
        """Return each text column's indicators and levels, in the order of `Rows.codes`."""
        starts = np.searchsorted(self.list_term_columns(), list(self.categories)).tolist()
        pairs = zip(starts, self.categories.values(), strict=True)
        return [(slice(start, start + len(column.levels)), column) for start, column in pairs]

    def get_name(self, position: int) -> str:
        """Return how results refer to a column of the training table."""
        return f"x{position}" if self.names is None else str(self.names[position])

    def find_feature(self, column: Any, setting: str) -> int:
        """Return the position of a feature that `setting` gives by its name or position."""
        names = self.names or [f"x{j}" for j in range(self.width)]
        if column in names:
            position = names.index(column)
        elif isinstance(column, int | np.integer) and -self.width <= column < self.width:
            position = int(column) % self.width
        else:
            raise ValueError(f"In {setting}: {describe_unknown_column(column, names)}")
        if position not in self.positions:
            raise ValueError(
                f"{setting} names the column {column!r}, which has another role and is no feature."
            )
        return position

    def locate_columns(self, table: Table, positions: Sequence[int], owner: str) -> list[int]:
        """Return where these training columns are in `table`: by name if both have names."""
        if self.names is not None and table.names is not None:
            indices = {name: j for j, name in enumerate(table.names)}
            for j in positions:
                if self.names[j] not in indices:
                    raise ValueError(describe_unknown_column(self.names[j], table.names))
            return [indices[self.names[j]] for j in positions]
        if table.shape[1] != self.width:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.width} "
                "features as input."
            )
        return list(positions)

    def read_rows(self, table: Table, owner: str, *, allow_missing: bool = False) -> Rows:
        """All of `table`, for the estimator called `owner`. The numbers may be a view of X."""
        numbers = self.read_numbers(table, slice(None), owner, allow_missing)
        return Rows(numbers, self.read_codes(table, owner, allow_missing))

    def iterate_chunks(
        self, table: Table, owner: str, width: int, allow_missing: bool
    ) -> Iterator[tuple[slice, Rows]]:
        """`read_rows`, a few rows at a time, for work that takes `width` numbers a row."""
        step = max(_CHUNK_CELLS // max(width, 1), _CHUNK_ROWS)
        codes = self.read_codes(table, owner, allow_missing)  # whole, so one warning counts all
        for rows in (slice(k, k + step) for k in range(0, len(table), step)):
            numbers = self.read_numbers(table, rows, owner, allow_missing)
            yield rows, Rows(numbers, [each[rows] for each in codes])

    def read_numbers(
        self, table: Table, rows: Array | slice, owner: str, allow_missing: bool
    ) -> Array:
        """Return `Rows.numbers` for these `rows`. An error gives a position in the whole table."""
        indices = self._map_columns(table, owner)
        if isinstance(rows, slice) and len(range(len(table))[rows]) == len(table):
            return self._read_numbers(table, indices, allow_missing)
        try:
            return self._read_numbers(table.take_rows(rows), indices, allow_missing)
        except ValueError:
            self._read_numbers(table, indices, allow_missing)
            raise

    def list_numeric_columns(self) -> Array:
        """Return the positions in the training table of the columns of `Rows.numbers`."""
        return np.array([j for j in self.positions if j not in self.categories], np.int64)

    def expand_rows(self, rows: Rows) -> Array:
        """Return a column for each term. Without text, it is `rows.numbers` itself."""
        if not self.categories:
            return rows.numbers
        matrix = np.zeros((len(rows.numbers), self.n_terms))
        matrix[:, self.list_numeric_terms()] = rows.numbers
        for (terms, column), codes in zip(self.list_level_terms(), rows.codes, strict=True):
            matrix[np.arange(len(codes)), terms.start + codes.clip(0)] = 1
            matrix[codes < 0, terms] = column.shares
        return matrix if rows.shifts is None else matrix + rows.shifts

    def expand_sparse(self, rows: Rows) -> sparse.csc_array:
        """`expand_rows` for the training rows, with one stored entry for each cell of the table."""
        count = len(rows.numbers)
        terms = [np.broadcast_to(self.list_numeric_terms(), rows.numbers.shape)]
        terms += [
            t.start + c.clip(0)
            for (t, _), c in zip(self.list_level_terms(), rows.codes, strict=True)
        ]
        values = np.column_stack([rows.numbers, *(codes >= 0 for codes in rows.codes)])
        starts = np.arange(count + 1) * values.shape[1]
        stored = values.ravel(), np.column_stack(terms).ravel(), starts
        matrix = sparse.csr_array(stored, shape=(count, self.n_terms))
        for (levels, column), codes in zip(self.list_level_terms(), rows.codes, strict=True):
            if (codes < 0).any():
                shares = np.zeros((1, self.n_terms))
                shares[0, levels] = column.shares
                matrix = matrix + sparse.csr_array((codes < 0)[:, None]) @ sparse.csr_array(shares)
        return (matrix if rows.shifts is None else matrix + rows.shifts).tocsc()

    def build_matrix(self, table: Table, owner: str, *, allow_missing: bool = False) -> Array:
        """`read_rows` and `expand_rows` in one."""
        return self.expand_rows(self.read_rows(table, owner, allow_missing=allow_missing))

    def _map_columns(self, table: Table, owner: str) -> dict[int, int]:
        return dict(
            zip(self.positions, self.locate_columns(table, self.positions, owner), strict=True)
        )

    def read_codes(self, table: Table, owner: str, allow_missing: bool) -> list[Array]:
        """Return `Rows.codes`, and warn of new levels."""
        found, indices = [], self._map_columns(table, owner)
        for j, column in self.categories.items():
            name, values = table.describe_column(indices[j]), table.get_column(indices[j])
            missing = mark_missing(values) if allow_missing else np.zeros(len(table), bool)
            found.append(codes := np.full(len(table), -1, np.int32))
            if not missing.all():
                codes[~missing] = column.find_codes(drop_missing(values, missing), name)
            new = int((codes < 0).sum() - missing.sum())
            labels.warn_unseen(new, name, "the average over its categories")
        return found

    def _read_numbers(self, table: Table, indices: dict[int, int], allow_missing: bool) -> Array:
        numeric = [j for j in self.positions if j not in self.categories]
        if not self.dates:
            return table.read_numbers([indices[j] for j in numeric], allow_missing=allow_missing)
        dated, values = np.isin(numeric, self.dates), np.empty((len(table), len(numeric)))
        plain = [indices[j] for j in numeric if j not in self.dates]
        values[:, ~dated] = table.read_numbers(plain, allow_missing=allow_missing)
        for k, j in zip(np.flatnonzero(dated), self.dates, strict=True):
            name = table.describe_column(indices[j])
            if (
                allow_missing
                and table.kinds[indices[j]] != "dates"
                and mark_missing(table.get_column(indices[j])).all()
            ):
                values[:, k] = np.nan
                continue
            if table.kinds[indices[j]] != "dates":
                raise ValueError(
                    f"In training {name} held dates or times, but here it holds "
                    f"{table.kinds[indices[j]]}. Convert it to the type that it had."
                )
            values[:, k] = to_days(table.get_column(indices[j]), name, allow_missing)
        return values
