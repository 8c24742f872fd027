"""Between the user's units and the solvers', in which features are centred and of unit size."""

from dataclasses import dataclass, field, replace

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.scale import compute_median
from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.multitask.interactions import list_reported_products
from steadyrank.estimators.multitask.times import TimeScale
from steadyrank.solvers.multitask.data import TaskBlock


@dataclass(frozen=True)
class TaskScaling:
    """A solver sees (x − `centres`) · `factors`, after a 1 with `intercept`, and y − `offset`.

    After those terms it sees the product of each of their `pairs`.
    """

    centres: Array
    factors: Array
    offset: float
    intercept: bool
    pairs: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    time: TimeScale = field(default_factory=TimeScale)

    @classmethod
    def from_blocks(cls, data: Blocks[TaskBlock], standardize: bool) -> TaskScaling:
        """Learn from blocks in the user's units. A constant feature gets the factor 0."""
        parts = data.map(_sum_moments)
        intercept = parts[0][0]
        weights, means, squares = (np.array([part[k] for part in parts]) for k in (1, 2, 3))
        centres = np.average(means, axis=0, weights=weights)
        variances = np.average(squares + (means - centres) ** 2, axis=0, weights=weights)
        sizes = np.sqrt(variances + (0 if intercept else centres**2))
        varies = sizes > 1e-14 * np.abs(centres)
        factors = np.divide(1, sizes, np.zeros(len(sizes)), where=varies) if standardize else varies
        offset = compute_median(*np.concatenate([part[4] for part in parts], axis=1)) * intercept
        time = TimeScale.from_blocks(data) if parts[0][5] else TimeScale()
        return cls(centres * intercept, factors.astype(float), offset, intercept, time=time)

    def scale_features(self, matrix: Array) -> Array:
        """Features as a solver sees them."""
        scaled = (matrix - self.centres) * self.factors
        return self.append_products(
            np.column_stack([np.ones(len(scaled)), scaled]) if self.intercept else scaled
        )

    def append_products(self, X: Array) -> Array:
        columns = self.pairs.T + self.intercept
        return np.hstack([X, X[:, columns[0]] * X[:, columns[1]]]) if len(self.pairs) else X

    def unscale_slopes(self, coef: Array) -> Array:
        """A solver's coefficients as the terms' slopes in the user's units, at the centres."""
        return coef[..., int(self.intercept) : self.intercept + len(self.factors)] * self.factors

    def report_coefficients(self, coef: Array, contrasts: Contrasts) -> tuple[Array, Array]:
        """Return a solver's coefficients as the reported intercepts and slopes."""
        return coef @ self._build_origin_row(contrasts) + self.offset, self.report_slopes(
            coef, contrasts
        )

    def build_reporting_matrix(self, contrasts: Contrasts) -> Array:
        """Return the linear part of `report_coefficients`, with the intercept in the first row."""
        width = self.intercept + len(self.factors) + len(self.pairs)
        slopes = self.report_slopes(np.eye(width), contrasts)
        return np.vstack([self._build_origin_row(contrasts), slopes.T])

    def report_slopes(self, coef: Array, contrasts: Contrasts) -> Array:
        """Return the reported slopes and interactions. A slope is at the origin of its partners."""
        slopes, pairs = self.unscale_slopes(coef), self.pairs
        if not len(pairs):
            return contrasts.report_slopes(slopes)
        products = coef[..., -len(pairs) :] * self.factors[pairs].prod(axis=1)
        shifts = np.zeros((len(pairs), len(self.factors)))
        distances = (contrasts.reference - self.centres)[pairs[:, ::-1]]
        shifts[np.arange(len(pairs))[:, None], pairs] = distances
        matrix, reported = contrasts.matrix, list_reported_products(contrasts, pairs)[1]
        first, second = (matrix[reported[:, k]][:, pairs[:, k]].toarray() for k in range(2))
        parts = contrasts.report_slopes(slopes + products @ shifts), products @ (first * second).T
        return np.concatenate(parts, axis=-1)

    def _build_origin_row(self, contrasts: Contrasts) -> Array:
        """The row whose prediction is the intercept: each number at 0, each text at its first."""
        return self.scale_features(contrasts.reference[None])[0]


def rescale_block(block: TaskBlock, scaling: TaskScaling) -> TaskBlock:
    """Return the block in the solvers' units."""
    make = block.design

    def build_design() -> Array:
        X = (make() if callable(make) else make) - np.append([0] * block.intercept, scaling.centres)
        X *= np.append([1] * block.intercept, scaling.factors)
        return scaling.append_products(X)

    return replace(
        block,
        design=build_design if callable(make) else build_design(),
        y=block.y - scaling.offset,
        times=None if block.times is None else scaling.time.convert_times(block.times),
    )


def _sum_moments(block: TaskBlock) -> tuple[bool, float, Array, Array, Array, bool]:
    total, first = float(block.weights.sum()), int(block.intercept)
    # Deviations from the first row lose no digits to a large common shift.
    X = block.X
    deviations = X - X[0]
    means = block.weights @ deviations / total
    squares = (block.weights @ np.square(deviations, out=deviations) / total - means**2).clip(0)
    counts = block.sum_by_task(block.weights)
    medians = (
        block.compute_task_medians(block.y) if block.quadratic and first else np.zeros(len(counts))
    )
    means += X[0]
    levels, timed = np.array([medians, counts]), block.times is not None
    return block.intercept, total, means[first:], squares[first:], levels, timed
