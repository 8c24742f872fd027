"""The convex problem and its duality gap.

    primal   Σ huber(y − B − a − b) + λ‖B‖_* + β/2 · (‖a‖² + ‖b‖²),      low ≤ B + a + b ≤ high
    dual     Σ (θy − θ²/2) − support(μ) − (‖G1‖² + ‖Gᵀ1‖²)/(2β),         |θ| ≤ δ,  ‖G‖₂ ≤ λ

G is the sparse matrix of the slopes θ less the multipliers μ. Any fit gives a dual point: take its
slopes, and scale them down until the top singular value of G is λ.
"""

from dataclasses import dataclass

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.completion.convex.bounds import Bounds
from steadyrank.solvers.completion.entries import Entries
from steadyrank.solvers.completion.factors import BIASES, Pair
from steadyrank.solvers.completion.residuals import compute_huber_sums
from steadyrank.solvers.completion.spectrum import Multiply, build_slope_matrix

# β: each bias is shrunk as if its line had this many more entries at the centre.
BIAS_RIDGE = 5.0


@dataclass(frozen=True)
class Problem:
    """`penalty` is λ, which is α times the number of entries fitted, in the units of `entries`."""

    entries: Entries
    penalty: float
    delta: float
    biases: bool

    def compute_objective(self, factors: Pair, divisor: float = 1.0) -> float:
        """The primal objective of the fit over `divisor`; an upper bound unless it is balanced."""
        shrunk = factors[0] / divisor if divisor != 1 else factors[0]
        loss = compute_huber_sums(self.entries, (shrunk, factors[1]), self.delta)[0]
        return float(loss) + self.compute_penalties(factors, divisor)

    def compute_penalties(self, factors: Pair, divisor: float = 1.0) -> float:
        squares = [np.einsum("ik,ik->k", table, table) for table in factors]
        nuclear = sum(float(side[BIASES:].sum()) for side in squares) / (2 * divisor)
        biases = float(squares[0][0] + squares[1][1]) / (2 * divisor**2)
        return self.penalty * nuclear + BIAS_RIDGE * biases

    def build_gradient(self, factors: Pair, bounds: Bounds) -> Multiply:
        """Products with G."""
        slopes = build_slope_matrix(self.entries, factors, self.delta)
        if not len(bounds.cells):
            return slopes
        multipliers = bounds.build_matrix()
        return lambda side, basis: (
            slopes(side, basis) - (multipliers.T if side else multipliers) @ basis
        )

    def compute_gap(
        self, factors: Pair, gradient: Multiply, norm: float, bounds: Bounds, divisor: float = 1.0
    ) -> float:
        """Return the duality gap over the objective, given ‖G‖₂ as `norm`."""
        loss, linear, squares = compute_huber_sums(self.entries, factors, self.delta)
        primal = (
            loss + self.compute_penalties(factors)
            if divisor == 1
            else self.compute_objective(factors, divisor)
        )
        linear -= bounds.compute_support()
        for side in (0, 1) if self.biases else ():
            totals: Array = gradient(side, np.ones((self.entries.shape[1 - side], 1)))
            squares += float(np.sum(totals**2)) / BIAS_RIDGE
        feasible = min(1.0, self.penalty / norm) if norm else 1.0
        scale = np.clip(linear / squares, 0, feasible) if squares else 0.0
        dual = scale * linear - scale**2 * squares / 2
        return float(max(primal - dual, 0) / primal) if primal else 0.0
