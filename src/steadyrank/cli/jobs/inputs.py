"""Reading a sheet into the X that a fitted model expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from steadyrank.cli.files import columns
from steadyrank.cli.files.columns import Column
from steadyrank.cli.files.sheet import Sheet
from steadyrank.core.types import Array
from steadyrank.estimators.display.describe import get_job
from steadyrank.estimators.display.text import format_count
from steadyrank.estimators.inputs.labels import encode_labels
from steadyrank.estimators.inputs.tuple_labels import split_labels


@dataclass(frozen=True)
class Layout:
    """The training table's columns: their `names` if it had any, and the `labels` in some.

    The labels at `groups` are of tasks, rows or columns; any others are categories. The model takes
    missing values in the columns at `optional`.
    """

    width: int
    names: list[Any] | None
    labels: dict[int, Array]
    groups: Sequence[int]
    dates: Sequence[int] = ()
    optional: Sequence[int] = ()

    @classmethod
    def from_model(cls, model: Any) -> Layout:
        job = get_job(model)
        if job == "complete":
            names = getattr(model, "feature_names_in_", None)
            names = None if names is None else list(names)
            return cls(2, names, {0: model.row_labels_, 1: model.column_labels_}, (0, 1))
        features = model.features_
        labels = {j: column.levels for j, column in features.categories.items()}
        groups, dates = [], list(features.dates)
        if job == "multitask" and model.task_position_ is not None:
            labels[model.task_position_] = model.tasks_
            groups.append(model.task_position_)
        if job == "multitask":
            for positions, known in zip(model._roles.groups, model.group_labels_, strict=True):
                for j, members in zip(positions, split_labels(known, len(positions)), strict=True):
                    labels.setdefault(j, encode_labels(members, f"column {j}")[0])
            groups += model._roles.group_columns
            dates += [model._roles.time] * model._roles.dated
        optional = (
            features.positions
            if job in ("lasso", "multitask") and model._repairs.accepts_missing
            else ()
        )
        return cls(features.width, features.names, labels, groups, dates, optional)

    @property
    def keys(self) -> Sequence[Any]:
        """What to call the columns of X."""
        return range(self.width) if self.names is None else self.names

    def find_indices(self, sheet: Sheet, drop: Sequence[str]) -> list[int]:
        """Return the columns' indices in `sheet`: by name, or else in order."""
        if self.names is not None:
            return [sheet.find_column(str(name)) for name in self.names]
        if len(indices := sheet.list_other_columns(drop)) != self.width:
            raise ValueError(
                f"The model was fitted on {format_count(self.width, 'column')} without names, and "
                f"{sheet.title} has {len(indices)}. Keep their order, and --drop any others."
            )
        return indices

    def read_columns(
        self, sheet: Sheet, drop: Sequence[str], *, strict: int | None = None
    ) -> list[Column]:
        """Return the columns at their `indices`. New labels at `strict` must have the old type."""
        indices = self.find_indices(sheet, drop)
        plain = [p for j, p in enumerate(indices) if j not in self.labels and j not in self.dates]
        numeric = iter(columns.read_numbers(sheet, plain))

        def read_column(j: int, index: int) -> Column:
            if j in self.groups:
                known = self.labels[j]
                spellings = columns.find_group_spellings(sheet, index, known)
                return columns.read_labels(
                    sheet, index, known, strict=j == strict, spellings=spellings
                )
            if j in self.labels:
                return columns.read_categories(sheet, index, self.labels[j])
            return columns.read_dates(sheet, index) if j in self.dates else next(numeric)

        return [read_column(j, index) for j, index in enumerate(indices)]
