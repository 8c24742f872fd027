"""The columns of X that are no features: the task, further groups, time, and what sets a row's
size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.design.features import Features
from steadyrank.estimators.inputs import labels, tuple_labels
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.multitask.times import read_times

SIZES = ("exposure", "trials", "offset")
# Allows for the rounding of a float32 proportion that was multiplied by its trials.
_COUNT_TOLERANCE = 1e-6


class Extras(NamedTuple):
    """For each row: what is added to η, its trials, its label's code in each further group,
    and its time.
    """

    offset: Array | None = None
    trials: Array | None = None
    groups: Array | None = None
    times: Array | None = None

    def take_rows(self, rows: Array | slice) -> Extras:
        return Extras(*(None if column is None else column[rows] for column in self))

    @classmethod
    def join_parts(cls, parts: list[Extras]) -> Extras:
        columns = zip(*parts, strict=True)
        return cls(*(None if each[0] is None else np.concatenate(each) for each in columns))


@dataclass(frozen=True)
class Roles:
    """Positions in the training table. `common` alone are features.

    Each entry of `groups` has one position, or several for a nested group. With `dated`, the time
    column holds dates.
    """

    task: int | None = None
    groups: tuple[tuple[int, ...], ...] = ()
    exposure: int | None = None
    trials: int | None = None
    offset: int | None = None
    common: tuple[int, ...] = ()
    time: int | None = None
    dated: bool = False

    @classmethod
    def find_columns(cls, table: Table, settings: dict[str, Any]) -> Roles:
        """Resolve an estimator's settings, which give columns by name or by position."""
        task = settings["task"]
        if isinstance(task, list | set | np.ndarray) or (
            isinstance(task, tuple) and task not in (table.names or ())
        ):
            raise ValueError(f"task is one column, not {task!r}. Name the others in other_groups.")
        taken: dict[int, str] = {}

        def claim_column(column: Any, role: str) -> int:
            position = table.find_column(column)
            if position in taken:
                twice = (
                    f"twice in {role}"
                    if taken[position] == role
                    else f"as both {taken[position]} and {role}"
                )
                raise ValueError(
                    f"The {table.describe_column(position)} is given {twice}. "
                    "A column has one role."
                )
            taken[position] = role
            return position

        def find_column(role: str) -> int | None:
            return None if settings.get(role) is None else claim_column(settings[role], role)

        def list_columns(columns: Any) -> list[Any]:
            if columns is None:
                return []
            is_name = isinstance(columns, tuple) and columns in (table.names or ())
            single = is_name or isinstance(columns, str | int | np.integer)
            return [columns] if single else list(columns)

        def list_members(entry: Any) -> list[Any]:
            return list_columns(entry) if isinstance(entry, tuple | list) else [entry]

        task_position = find_column("task")
        entries = [list_members(entry) for entry in list_columns(settings["other_groups"])]
        groups = tuple(tuple(map(table.find_column, members)) for members in entries)
        for members, positions in zip(entries, groups, strict=True):
            if len(members) == 1:
                claim_column(members[0], "other_groups")
            elif len(set(positions)) < max(len(positions), 2):
                raise ValueError(
                    f"A nested group in other_groups needs distinct columns, not {tuple(members)}."
                )
            elif sum(set(positions) == set(other) for other in groups) > 1:
                raise ValueError(f"The group {tuple(members)} is given twice in other_groups.")
        # A member of a nested group may also be the task, or a member of another group.
        taken |= {j: "other_groups" for positions in groups for j in positions if j not in taken}
        return cls(
            task_position,
            groups,
            find_column("exposure"),
            find_column("trials"),
            find_column("offset"),
            tuple(claim_column(column, "common") for column in list_columns(settings["common"])),
            time := find_column("time"),
            time is not None and table.kinds[time] == "dates",
        )

    @property
    def group_columns(self) -> list[int]:
        """The distinct columns of the further groups, without the task."""
        return [j for j in dict.fromkeys(sum(self.groups, ())) if j != self.task]

    @property
    def others(self) -> list[int]:
        """Every column that is not a feature."""
        positions = (
            self.task,
            *self.group_columns,
            self.exposure,
            self.trials,
            self.offset,
            self.time,
        )
        return [j for j in positions if j is not None]

    def get_group_names(self, names: Sequence[Any] | None) -> list[str]:
        """Return each further group's name, such as "batch:cask", from the columns' `names`."""
        return [
            ":".join(f"x{j}" if names is None else str(names[j]) for j in positions)
            for positions in self.groups
        ]

    def find_group_labels(self, table: Table) -> list[Array]:
        """Return each further group's sorted labels in the training table, or in a partition."""
        return [tuple_labels.find_labels(*_get_columns(table, each)) for each in self.groups]

    def read_extras(
        self, table: Table, features: Features, known: list[Array], owner: str
    ) -> Extras:
        """Read any table with these columns. `known` are the labels of each further group."""
        offset = trials = groups = times = None

        def read_numbers(position: int) -> tuple[Array, str]:
            (index,) = features.locate_columns(table, [position], owner)
            return table.read_numbers([index])[:, 0].astype(float), table.describe_column(index)

        if self.offset is not None:
            offset = read_numbers(self.offset)[0]
        if self.exposure is not None:
            exposure, name = read_numbers(self.exposure)
            _refuse_values(exposure <= 0, exposure, f"The exposure in {name} must be positive")
            offset = np.log(exposure) + (0 if offset is None else offset)
        if self.trials is not None:
            trials, name = read_numbers(self.trials)
            _refuse_values(trials < 0, trials, f"The trials in {name} cannot be negative")
        if self.groups:
            groups = np.empty((len(table), len(known)), np.int64)
            for k, positions in enumerate(self.groups):
                columns, names = _get_columns(
                    table, features.locate_columns(table, positions, owner)
                )
                groups[:, k] = tuple_labels.find_codes(known[k], columns, names)
                unseen_count = int((groups[:, k] < 0).sum())
                labels.warn_unseen(unseen_count, " and ".join(names), "an intercept of 0")
        if self.time is not None:
            times = read_times(
                table, features.locate_columns(table, [self.time], owner)[0], self.dated
            )
        return Extras(offset, trials, groups, times)


def _get_columns(table: Table, positions: Sequence[int]) -> tuple[list[Any], list[str]]:
    """Return the columns at `positions`, and their descriptions for error messages."""
    return [table.get_column(j) for j in positions], [table.describe_column(j) for j in positions]


def check_successes(y: Array, trials: Array, name: str) -> None:
    """Refuse a y that is not a count of successes in the trials of the column called `name`."""
    _refuse_values(
        (y > trials) | (y < 0),
        y,
        f"y counts successes, so it must lie between 0 and the trials in {name}",
    )
    _refuse_values(
        ~np.isclose(y, np.round(y), rtol=_COUNT_TOLERANCE, atol=_COUNT_TOLERANCE),
        y,
        f"y counts successes, so it must be an integer (multiply a proportion by the trials in "
        f"{name})",
    )


def _refuse_values(bad: Array, values: Array, rule: str) -> None:
    if bad.any():
        first = int(bad.argmax())
        raise ValueError(
            f"{rule}, but is {values[first]:g} at position {first} ({bad.sum()} such rows in all)."
        )
