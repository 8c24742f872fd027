"""The constraint low ≤ B ≤ high on every cell, by an augmented Lagrangian on those that break it.

Each such cell adds ρ/2 · dist(B + μ/ρ, [low, high])² to the objective, where μ is its multiplier.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Entries, Lines
from steadyrank.solvers.completion.factors import Pair, evaluate_cells

# The most cells that the constraint may hold in place; the driver keeps their multipliers.
MAX_CELLS = 5_000_000
_CHUNK_CELLS = 2**20


@dataclass(frozen=True)
class Bounds:
    """`cells` are flat positions in a matrix of this `shape`, in order. `rho` is ρ."""

    shape: tuple[int, int]
    low: float = -np.inf
    high: float = np.inf
    rho: float = 10.0
    cells: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    multipliers: Array = field(default_factory=lambda: np.zeros(0))

    def compute_gradient(self, factors: Pair) -> Array:
        """Return the gradient of the added terms, which is the next estimate of the multipliers."""
        rows, columns = (codes.astype(np.int32) for codes in np.divmod(self.cells, self.shape[1]))
        shifted = evaluate_cells(*factors, rows, columns) + self.multipliers / self.rho
        return self.rho * (shifted - np.clip(shifted, self.low, self.high))

    def compute_penalty(self, factors: Pair) -> float:
        return float(np.sum(self.compute_gradient(factors) ** 2)) / (2 * self.rho)

    def compute_support(self) -> float:
        """The largest ⟨μ, B⟩ within the bounds: the multipliers' term in the dual objective."""
        return float(self.multipliers @ np.where(self.multipliers > 0, self.high, self.low))

    def build_matrix(self) -> sparse.coo_array:
        """Return the multipliers in their cells."""
        return sparse.coo_array(
            (self.multipliers, np.divmod(self.cells, self.shape[1])), self.shape
        )

    def build_shift_lines(self, side: int) -> Lines:
        """Return the shifts μ/ρ, as one block of rows or of columns."""
        codes = np.divmod(self.cells, self.shape[1])
        order = np.argsort(codes[side], kind="stable")
        starts = np.searchsorted(2 * codes[side][order], np.arange(2 * self.shape[side] + 1))
        others = codes[1 - side][order].astype(np.int32)
        return Lines(0, starts, others, self.multipliers[order] / self.rho)

    def update_multipliers(self, entries: Entries, factors: Pair) -> tuple[Bounds, float]:
        """New multipliers and cells, and the number by which the fit must be divided to comply."""
        if self.high == np.inf:
            return self, 1.0
        found = entries.blocks[0].map(_find_violations, factors, self.low, self.high)
        gradient = self.compute_gradient(factors)
        held = self.cells[gradient != 0]
        if len(held) > MAX_CELLS:
            raise ValueError(
                f"max_abs holds more than {MAX_CELLS:,} cells in place, which is the limit. "
                "Raise it, or use debias=True, which clips."
            )
        cells = np.union1d(held, np.concatenate([new for new, _ in found]))
        multipliers = np.zeros(len(cells))
        multipliers[np.searchsorted(cells, held)] = gradient[gradient != 0]
        return replace(self, cells=cells, multipliers=multipliers), max(most for _, most in found)


def _find_violations(block: Lines, factors: Pair, low: float, high: float) -> tuple[Array, float]:
    """The block's worst cells outside the bounds, and the largest ratio of a cell to its bound."""
    left, right = factors
    stop, step = block.first + len(block.starts) // 2, max(1, _CHUNK_CELLS // len(right))
    most = max(len(block.values), 10_000)
    cells, ratios = np.zeros(0, np.int64), np.zeros(0)
    for first in range(block.first, stop, step):
        values = (left[first : min(first + step, stop)] @ right.T).ravel()
        outside = np.flatnonzero((values > high) | (values < low))
        cells = np.append(cells, outside + first * len(right))
        ratios = np.append(ratios, np.maximum(values[outside] / high, values[outside] / low))
        if len(cells) > most:
            worst = np.argpartition(-ratios, most)[:most]
            cells, ratios = cells[worst], ratios[worst]
    return cells, float(ratios.max(initial=1.0))
