"""What tuning and debiasing need from the lasso and from trace regression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.regression.folds import Folds


@dataclass(frozen=True)
class Fit:
    """`intercept` goes with the centred features, and `size` counts the free parameters."""

    coef: Array
    intercept: float
    fitted: Array
    size: int
    gap: float = np.inf
    iterations: int = 0


class Trials(Protocol):
    """Cross-validated candidates along a path. A candidate is an array, and arrays can be mixed."""

    # Whether the path ended because the model outgrew its memory.
    cut_short: bool

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """Yield each α's convex candidate and its refit. The path may end at interpolation."""

    def compute_error(self, candidate: Array) -> float:
        """Return the weighted mean square of the held-out residuals."""

    def compute_distance(self, first: Array, second: Array) -> float:
        """Return the weighted mean square difference of the held-out predictions."""

    def compute_residuals(self, candidate: Array) -> Array:
        """Return each row's residual from the fold that held it out."""


class RowTrials:
    """`Trials` in which a candidate is the held-out prediction of each row."""

    cut_short = False

    def __init__(self, path: Iterator[tuple[Array, Array]], y: Array, weights: Array) -> None:
        self._path, self._y, self._weights = path, y, weights / weights.sum()

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return self._path

    def compute_error(self, candidate: Array) -> float:
        return self.compute_distance(self._y, candidate)

    def compute_distance(self, first: Array, second: Array) -> float:
        difference = first - second
        return float((self._weights * difference) @ difference)

    def compute_residuals(self, candidate: Array) -> Array:
        return self._y - candidate


class Model(Protocol):
    """Minimises Σ wᵢ huber_δ(yᵢ − ⟨Xᵢ, B⟩ − b) / Σ wᵢ + α ‖B‖, for any weights, α and δ."""

    y: Array
    fit_intercept: bool
    centre: Array
    spread: Array

    def compute_row_keys(self, rng: np.random.Generator) -> Array:
        """Return a projection of each row that does not depend on the features' units."""

    def compute_dual_norm(self, row_values: Array) -> Array:
        """Return the penalty's dual norm of Σ vᵢ Xᵢ, for each v in the rows of `row_values`."""

    def solve_convex(
        self, weights: Array, alpha: float, delta: float, start: Fit | None, tol: float
    ) -> Fit:
        """Return the convex estimator, to a relative duality gap of `tol`."""

    def refit_unpenalized(
        self, weights: Array, alpha: float, convex: Fit, start: Fit | None
    ) -> Fit:
        """Least squares on the parts of `convex` that stand clear of `alpha`."""

    def blend_fits(self, convex: Fit, refit: Fit, share: float) -> Fit:
        """Undo this share of the shrinkage."""

    def run_trials(
        self,
        folds: Folds,
        alphas: Array,
        delta: float,
        weights: Array,
        robust_weights: Array,
        debias: bool,
    ) -> Trials:
        """`solve_convex(weights)` and, if `debias`, `refit(robust_weights)` on each fold; scored by
        `robust_weights`.
        """


def interpolate_fits(convex: Fit, refit: Fit, share: float) -> Fit:
    """Return the point this share of the way from `convex` to `refit`."""
    return Fit(
        (1 - share) * convex.coef + share * refit.coef,
        (1 - share) * convex.intercept + share * refit.intercept,
        (1 - share) * convex.fitted + share * refit.fitted,
        refit.size if share == 1 else convex.size,
    )
