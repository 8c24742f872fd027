"""From a sheet to the X and y of an estimator."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from steadyrank.cli.files.columns import (
    Column,
    encode_missing_values,
    exceeds_float_precision,
    read_numbers,
    select_complete_rows,
)
from steadyrank.cli.files.sheet import Sheet
from steadyrank.core.types import Array


@dataclass(frozen=True)
class Samples:
    """The `rows` of a sheet that the model can take. The `numeric` columns were read as numbers."""

    X: Any
    y: Any
    rows: Array | slice
    numeric: frozenset[int]
    weights: Array | None = None
    orders: dict[str, list[str]] = field(default_factory=dict)

    def build_typed_inputs(self) -> Any:
        """Return X with an ordered categorical type for each column that has its levels in
        `orders`.
        """
        X = dict(self.X)
        for name, levels in self.orders.items():
            import pyarrow as pa  # slow to import

            indices = {level: k for k, level in enumerate(levels)}
            codes = pa.array(list(map(indices.get, X[name])), pa.int32())
            X[name] = pa.DictionaryArray.from_arrays(codes, levels, ordered=True)
        return X

    def get_sheet_rows(self, chosen: Array) -> Array:
        """Return the sheet's row indices of the `chosen` samples."""
        return chosen if isinstance(self.rows, slice) else self.rows[chosen]


# On a cluster each worker calls this on its own part of the table, so it must pickle.
type Extract = Callable[[Sheet], Samples]


def gather_samples(
    sheet: Sheet,
    inputs: Sequence[Column],
    target: Column | None = None,
    names: Iterable[Any] | None = None,
    weights: str | None = None,
    optional: Collection[int] = (),
    partitioned: bool = False,
) -> Samples:
    """X is a dict of the `inputs`, under `names` or else under the sheet's own.

    The model takes missing values in the inputs at `optional`, unless the user asked to pass over
    their rows. A column that it is to learn from must have some value, unless the sheet is only one
    part of a `partitioned` table.
    """
    inputs, optional = list(inputs), () if sheet.reading.drop_missing else optional
    for j in (
        j for j in optional if target is None or partitioned or not inputs[j].missing_mask.all()
    ):
        inputs[j] = encode_missing_values(inputs[j])
    weighting = None if weights is None else _read_weights(sheet, weights)
    used = [*inputs, *filter(None, [target, weighting])]
    rows = select_complete_rows(sheet, used)
    names = (sheet.names[column.index] for column in inputs) if names is None else names
    return Samples(
        {name: column.values[rows] for name, column in zip(names, inputs, strict=True)},
        target.values[rows] if target else None,
        rows,
        frozenset(
            column.index
            for column in used
            if column.is_numeric and not exceeds_float_precision(sheet, column)
        ),
        weighting.values[rows] if weighting else None,
    )


def find_role_indices(sheet: Sheet, **options: str | Sequence[str] | None) -> list[int]:
    """Return the positions of the columns that the options name. No two may be the same."""
    roles: dict[int, str] = {}
    for key, names in options.items():
        option = f"--{key.replace('_', '-')}"
        for name in [names] if isinstance(names, str) else names or ():
            for index in sheet.find_all_columns(name):
                if (other := roles.setdefault(index, option)) != option:
                    raise ValueError(f"{other} and {option} both name the column {name!r}.")
    return list(roles)


def list_feature_positions(sheet: Sheet, named: Sequence[str], unused: Sequence[str]) -> list[int]:
    """The `named` columns in the sheet's order, or if there are none, all but the `unused`."""
    return (
        sorted({sheet.find_column(name) for name in named})
        if named
        else sheet.list_other_columns(unused)
    )


def take_rows(X: Any, rows: Array) -> Any:
    """Return the given rows of an array or of a dict of columns."""
    return {name: column[rows] for name, column in X.items()} if isinstance(X, dict) else X[rows]


def _read_weights(sheet: Sheet, name: str) -> Column:
    (column,) = read_numbers(sheet, [sheet.find_column(name)])
    if (negative := ~column.missing_mask & (column.values < 0)).any():
        cell = sheet.describe_cell(int(negative.argmax()), column.index)
        raise ValueError(f"{cell}, but a weight cannot be negative.")
    return column
