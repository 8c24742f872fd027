"""What the model of the columns is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadyrank.core.iterate import Convergence, run_iterations
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.factors import Factors

type Normal = Chain | Factors

TOL = 4e-4
# Below this squared change, only the rotation of the factors still creeps, which moves no fit.
_ROUNDING = 1e-10


class Cells(NamedTuple):
    """A table: its numbers with NaN for missing values, and its categories as codes with -1 for
    missing values.
    """

    numbers: Array
    codes: Array

    def take_rows(self, rows: Array | slice) -> Cells:
        return Cells(self.numbers[rows], self.codes[rows])

    def mask_numbers(self, flags: Array) -> Cells:
        """Return a copy in which the marked numbers are missing."""
        return Cells(np.where(flags, np.nan, self.numbers), self.codes)


@dataclass(frozen=True)
class Settings:
    """None is a choice left to the solver. Giving `rank` or `alpha` asks for the low-rank form.

    `alpha` drops the factors that this penalty on the nuclear norm would. A residual below
    `delta` units of its column is always an inlier.
    """

    rank: int | None = None
    alpha: float | None = None
    delta: float = 0.0
    tol: float | None = None
    max_iter: int = 5000
    seed: int = 0

    def run_em(self, start: Normal, terms: Array, weights: Array) -> tuple[Normal, Convergence]:
        """Run EM on `terms`, in which NaN is a missing value."""

        def run_steps() -> Iterator[tuple[Normal, float]]:
            for normal, change in start.refine_parameters(terms, weights):
                yield normal, max(change, _ROUNDING)
                if not change > _ROUNDING:
                    return

        return run_iterations(run_steps(), "change per sweep", self.tol or TOL, self.max_iter)


# For a distribution that only has to score a cell, or to fill a feature.
ROUGH_TOL = Settings(tol=1e-2, max_iter=30)


def as_cells(numbers: Array, codes: Array | None = None) -> Cells:
    """Return the cells in the solver's dtypes."""
    codes = np.empty((len(numbers), 0), np.int32) if codes is None else codes
    return Cells(np.asarray(numbers, np.float64), codes)
