"""The faults of a batch's whole columns. The tests share one probability of a false alarm."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.checking.training import Training
from steadyrank.estimators.design.categories import Categories, find_level_codes
from steadyrank.estimators.display.text import format_value
from steadyrank.solvers.profile import MIN_DISTANCE, Fault, find_distribution_fault, has_risen

# New tasks, rows and columns are usual, so only this share of them points to another spelling.
_NEW_GROUP_SHARE = 0.5


class Tests(NamedTuple):
    """Of a batch with `row_count` rows, each at this `level`."""

    training: Training
    row_count: int
    level: float

    def check_rate(self, kind: str, subject: str, count: int, old_count: float) -> Iterator[Fault]:
        """Yield a fault if the `count` of rows is a larger share than `old_count` was."""
        total = self.training.row_count
        if has_risen(count, self.row_count, old_count, total, self.level):
            share = f"{count:,} of {self.row_count:,} {subject} ({count / self.row_count:.1%})"
            yield Fault(kind, f"{share}, against {old_count / total:.1%} in training.")

    def check_numbers(self, index: int, values: Array) -> Iterator[Fault]:
        """`index` is the column's in the profile."""
        if (profile := self.training.profile) is not None and (
            fault := find_distribution_fault(profile, index, values, self.level)
        ):
            yield fault

    def check_category(
        self, position: int, known: Categories, values: Array, name: str
    ) -> Iterator[Fault]:
        codes, total = known.find_codes(values, name), int(known.counts.sum())
        # Levels of one row estimate the probability of a new one (Good and Turing).
        rare, new = int(np.sum(known.counts == 1)), values[codes < 0]
        rare += 0 if self.training.rare is None else self.training.rare[position]
        if has_risen(len(new), len(values), rare, total, self.level):
            yield _describe_new_labels(new, len(values))
            return
        counts = np.bincount(codes[codes >= 0], minlength=len(known.levels))
        k = int(np.argmax(counts / len(values) - known.shares))
        level = self.level / len(counts)
        if has_risen(counts[k], len(values), known.counts[k], total, level, MIN_DISTANCE):
            yield Fault(
                "stuck value" if counts[k] == len(values) else "shift",
                f"{counts[k] / len(values):.0%} of the values are "
                f"{format_value(known.levels[k])!r}, "
                f"against {known.shares[k]:.0%} in training.",
            )

    def check_groups(self, known: Array, values: Array, name: str) -> Iterator[Fault]:
        new, total = values[find_level_codes(known, values, name) < 0], self.training.row_count
        # At most each known label had a single row.
        if has_risen(
            len(new), len(values), min(len(known), total), total, self.level, _NEW_GROUP_SHARE
        ):
            yield _describe_new_labels(new, len(values))


def _describe_new_labels(new: Array, count: int) -> Fault:
    examples = ", ".join(
        repr(format_value(x)) for x in list(dict.fromkeys(new[:1000].tolist()))[:3]
    )
    words = f"{len(new):,} of {count:,} values were not seen in training, such as {examples}."
    return Fault("new levels", words)
