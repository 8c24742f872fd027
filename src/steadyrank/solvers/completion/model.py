"""A fitted matrix: its cells, and the inlier probabilities of entries."""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.noise.kernels import single
from steadyrank.core.noise.quantiles import Quantiles
from steadyrank.core.types import Array
from steadyrank.solvers.completion.algebra import RUN, compute_dot_product
from steadyrank.solvers.completion.entries import Triples, normalize_weights, standardize_values
from steadyrank.solvers.completion.factors import (
    BIASES,
    create_zero_factors,
    evaluate_cells,
    pack_columns,
)
from steadyrank.solvers.completion.link import Link
from steadyrank.solvers.completion.variational.inlier_weights import (
    INLIER,
    OutlierDetector,
    Rule,
    weight_entries,
)
from steadyrank.solvers.completion.variational.posterior import Side, compute_fit_variance

CHUNK_ENTRIES = 2**18


@dataclass(frozen=True)
class Margin:
    """The rows or the columns, as in `posterior.Side`. The last line stands for any unseen one.

    `usual_count` is the geometric mean of the lines' numbers of entries. `coefficients` lead from
    a line's centred features to its prior mean, if the fit had features. `offset` is what
    those leave of the line of an average entry.
    """

    factors: Array
    variances: Array
    noise: Array
    trend: Array
    precision: Array
    usual_count: float
    coefficients: Array | None = None
    offset: Array | None = None

    @classmethod
    def from_side(cls, side: Side, position: int, counts: Array, biases: bool) -> Margin:
        """Return the fitted `side`, which is the rows at `position` 0 and the columns at 1."""
        unseen = pack_columns(
            create_zero_factors(1, position, biases, side.factors.dtype)[:, :BIASES],
            0 * side.factors[:1, BIASES:],
        )
        # A line that was never seen is most like those that were seen least.
        unseen[0, position] = side.trend[0] + side.trend[1] * side.popularity.min()
        return cls(
            np.vstack([side.factors, unseen]),
            np.vstack([side.variances, 1 / side.precision]).astype(np.float32),
            np.append(side.noise, np.median(side.noise)).astype(np.float32),
            side.trend,
            side.precision,
            float(np.exp(np.log(np.maximum(counts, 1)).mean())),
        )

    def take_lines(self, lines: Array) -> Margin:
        """Return the given lines, of which the last must stand for unseen ones."""
        parts = self.factors[lines], self.variances[lines], self.noise[lines]
        return Margin(
            *parts, self.trend, self.precision, self.usual_count, self.coefficients, self.offset
        )

    def swap_biases(self) -> Margin:
        """Return these rows as columns, or these columns as rows."""
        order = np.r_[1, 0, BIASES : len(self.precision)]
        return replace(
            self,
            factors=self.factors.take(order, axis=1),
            variances=self.variances.take(order, axis=1),
            precision=self.precision[order],
            coefficients=None if self.coefficients is None else self.coefficients[:, order],
            offset=None if self.offset is None else self.offset[order],
        )

    def build_lines(self, side: int, counts: Array, features: Array | None = None) -> Margin:
        """Return the priors of new lines with these numbers of entries, and then the
        unseen line.
        """
        lines = self.take_lines(np.full(len(counts) + 1, -1))
        popularity = np.log(np.where(counts > 0, counts / self.usual_count, 1)) / 2
        lines.factors[:-1, side] = self.trend[0] + self.trend[1] * popularity
        if features is not None and self.coefficients is not None:
            # A new label may become popular, and the more it does, the more its cells count.
            lines.factors[:-1][counts == 0] = self.offset
            lines.factors[:-1] += features @ self.coefficients
            lines.variances[:-1] = 1 / self.precision
        return lines

    def append_lines(self, more: Margin) -> Margin:
        """Return these lines, and then those of `more`."""
        names = "factors", "variances", "noise"
        parts = (np.concatenate([getattr(self, n)[:-1], getattr(more, n)]) for n in names)
        return replace(self, **dict(zip(names, parts, strict=True)))  # type: ignore[arg-type]

    def to_side(self) -> Side:
        factors, noise = (
            np.require(self.factors, np.float32, ["C", "W"]),
            _make_writeable(self.noise),
        )
        none = np.zeros((len(noise), 0), np.float32)
        rest = np.zeros_like(noise), _make_writeable(self.trend), _make_writeable(self.precision)
        return Side(factors, _make_writeable(self.variances), none, noise, *rest)


@dataclass(frozen=True)
class LowRankModel:
    """The cell (i, j) is the `link`'s mean at center + level + unit · uᵢ · vⱼ, within `bounds`.

    uᵢ and vⱼ are factors of the `rows` and the `columns`. The `detector` sees neither the `level`,
    which makes the totals add up, nor the bounds. `quantiles` are of the standardised residuals.
    """

    rows: Margin
    columns: Margin
    rank: int
    center: float
    unit: float
    link: Link
    detector: OutlierDetector
    mean_weight: float = 1.0
    level: float = 0.0
    bounds: tuple[float, float] = (-np.inf, np.inf)
    quantiles: Quantiles | None = None

    def predict_cells(self, rows: Array, columns: Array) -> Array:
        """Predict the given cells. The code -1 is an unseen row or column."""
        left, right = _make_writeable(self.rows.factors), _make_writeable(self.columns.factors)
        out = np.empty(len(rows))
        for first in range(0, len(rows), CHUNK_ENTRIES):
            part = slice(first, first + CHUNK_ENTRIES)
            codes = _wrap_codes(rows[part], len(left)), _wrap_codes(columns[part], len(right))
            out[part] = self.compute_means(evaluate_cells(left, right, *codes))
        return out

    def compute_means(self, products: Array) -> Array:
        """Return the cells whose factors have these products."""
        return np.clip(
            self.link.compute_mean(self.center + self.level + self.unit * products), *self.bounds
        )

    def standardize_entries(self, triples: Triples) -> Triples:
        """Entries in the user's units, as the solver takes them."""
        values = standardize_values(
            self.link.transform_values(triples.values), self.center, self.unit, np.float32
        )
        return triples._replace(
            values=values, weights=normalize_weights(triples.weights, self.mean_weight)
        )

    def restore_units(self, values: Array) -> Array:
        """Standardised values in the user's units."""
        return self.link.invert_values(self.center + self.unit * values.astype(np.float64))

    def compute_inliers(self, standardized: Triples) -> Array:
        """Return the probability that each entry is an inlier."""
        return _compute_inlier_probabilities(
            standardized, self.rows.to_side(), self.columns.to_side(), self.detector.rule
        )

    def flag_outliers(self, triples: Triples) -> Array:
        """Return which entries are outliers. Those of weight 0 are not."""
        rows, columns = self.rows.to_side(), self.columns.to_side()
        out = np.empty(len(triples.values), bool)
        for first in range(0, len(out), CHUNK_ENTRIES):
            part = slice(first, first + CHUNK_ENTRIES)
            some = triples.take_entries(part)
            inliers = _compute_inlier_probabilities(
                self.standardize_entries(some), rows, columns, self.detector.rule
            )
            out[part] = (inliers < 0.5) & (some.expand_weights() > 0)
        return out


def find_suspects(triples: Triples, model: LowRankModel) -> tuple[Array, Array]:
    """Return which entries are outliers, and their residuals."""
    flagged = model.flag_outliers(triples)
    rows, columns, values, _ = triples.take_entries(flagged)
    return flagged, values - model.predict_cells(rows, columns)


def _make_writeable(array: Array) -> Array:
    """Kernels would be compiled a second time for a read-only array."""
    return np.require(array, requirements=["C", "W"])


def _wrap_codes(codes: Array, count: int) -> Array:
    return np.where(codes < 0, count - 1, codes).astype(np.int32, copy=False)


@kernel
def _compute_inlier_probabilities(triples: Triples, rows: Side, columns: Side, rule: Rule) -> Array:
    inliers, inlier_weights = np.ones(len(triples.values), single), np.ones((4, RUN), single)
    residuals, variances = np.zeros(RUN, single), np.zeros(RUN, single)
    for first in range(0, len(inliers), RUN):
        values = triples.values[first : first + RUN]
        for e in range(len(values)):
            i, j = triples.rows[first + e], triples.columns[first + e]
            weight = triples.weights[first + e] if len(triples.weights) else single(1)
            residuals[e] = values[e] - compute_dot_product(rows.factors, i, columns.factors, j)
            variances[e] = rows.noise[i] * columns.noise[j] / weight
            variances[e] += compute_fit_variance(rows, i, columns, j)
        weight_entries(rule, len(values), values, residuals, variances, inlier_weights)
        for e in range(len(values)):
            inliers[first + e] = inlier_weights[INLIER, e]
    return inliers
