"""A normal distribution with a low-rank covariance, whose cost is linear in the columns.

    t = mean + W f + N(0, diag ψ)        f ~ N(0, I)        W_jk ~ N(0, 1/α_k)

A row's factors have the covariance C = (I + Σ w_j w_jᵀ/ψ_j)⁻¹, over its values j. With
h_j = w_jᵀ C w_j/ψ_j, leaving value j out divides its residual and ψ_j by 1 − h_j.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from steadyrank.core.jit import kernel
from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import MIN_NOISE

# A pass costs rank² for each cell.
LARGEST_RANK = 60
# Each column's noise is shrunk to the typical column's, which counts as this many values.
_PRIOR_VALUES = 1.0


class Factors(NamedTuple):
    """`loadings` are W, and `noise` is ψ."""

    mean: Array
    loadings: Array
    noise: Array

    @property
    def coupling(self) -> float:
        """The largest score that an outlier cell can give another, as a share of its own."""
        leverages = (np.linalg.qr(self.loadings / np.sqrt(self.noise)[:, None])[0] ** 2).sum(axis=1)
        return min(1.0, 2 * float(leverages.max()))

    def condition_cells(self, terms: Array) -> tuple[Array, Array]:
        """Each cell's mean and variance given the other cells of its row.

        NaN is a missing value.
        """
        centred = np.subtract(terms, self.mean, order="C")
        seen = ~np.isnan(centred)
        centred[~seen] = 0
        factors, covariances, patterns = self._compute_posterior(centred, seen)
        variances = (_flatten_matrices(covariances) @ _compute_outer_products(self.loadings).T)[
            patterns
        ]
        fitted = factors @ self.loadings.T
        _leave_cells_out(centred, seen, self.mean.copy(), self.noise.copy(), fitted, variances)
        return fitted, variances

    def simulate_rows(self, count: int, rng: np.random.Generator) -> Array:
        """Complete rows."""
        shared = rng.standard_normal((count, self.loadings.shape[1])) @ self.loadings.T
        return self.mean + shared + np.sqrt(self.noise) * rng.standard_normal(shared.shape)

    def rescale_terms(self, mean: Array, ratios: Array) -> Factors:
        """Return a copy with another mean, and the standard deviations multiplied by `ratios`."""
        return Factors(mean, self.loadings * ratios[:, None], self.noise * ratios**2)

    def refine_parameters(self, terms: Array, weights: Array) -> Iterator[tuple[Factors, float]]:
        """EM from here, with the mean squared change of the fit over the noise variance."""
        model, seen, rank = self, ~np.isnan(terms), self.loadings.shape[1]
        values, shares = np.where(seen, terms, 0), seen * weights[:, None]
        weighted, counts = shares * values, shares.sum(axis=0)
        squares, before = np.vecdot(weighted.T, values.T), np.zeros(terms.shape)
        while True:
            factors, covariances, patterns = model._compute_posterior(
                seen * (values - model.mean), seen
            )
            design = np.column_stack([np.ones(len(factors)), factors])
            moments = design[:, :, None] * design[:, None]
            moments[:, 1:, 1:] += covariances[patterns]
            grams = (shares.T @ _flatten_matrices(moments)).reshape(len(counts), rank + 1, rank + 1)
            priors = np.append(1e-9, 1 / (np.mean(model.loadings**2, axis=0) + MIN_NOISE))
            grams += np.multiply.outer(model.noise, np.diag(priors))
            products = weighted.T @ design
            fits = np.linalg.solve(grams, products[:, :, None])[:, :, 0]
            rests = np.maximum(squares - np.vecdot(fits, products), 0)
            usual = np.median(rests / np.maximum(counts - 1, 0.5))
            noise = (rests + _PRIOR_VALUES * usual) / (np.maximum(counts - 1, 0) + _PRIOR_VALUES)
            noise = np.maximum(noise, MIN_NOISE)
            # Parameter expansion: the factors' own mean and covariance move into the loadings.
            overall = np.average(moments, axis=0, weights=weights)
            expanded = fits @ np.linalg.cholesky(overall)
            model = Factors(expanded[:, 0].copy(), expanded[:, 1:].copy(), noise)
            fitted = design @ fits.T
            change = np.vecdot(shares.T, ((fitted - before) ** 2).T) @ (1 / noise) / counts.sum()
            before = fitted
            yield model, float(change)

    def _compute_posterior(self, centred: Array, seen: Array) -> tuple[Array, Array, Array]:
        """Return the factors, their covariance for each pattern of cells, and each row's
        pattern.
        """
        rank, (missing, patterns) = self.loadings.shape[1], find_patterns(~seen)
        parts = _compute_outer_products(self.loadings) / self.noise[:, None]
        # A sparse product is about twenty times as slow for each entry.
        if missing.sum() < 0.03 * missing.size:
            grams = parts.sum(axis=0) - sparse.csr_array(missing, dtype=float) @ parts
        else:
            grams = ~missing @ parts
        covariances = np.linalg.inv(grams.reshape(len(missing), rank, rank) + np.eye(rank))
        products = centred @ (self.loadings / self.noise[:, None])
        return np.matvec(covariances[patterns], products), covariances, patterns


def find_patterns(mask: Array) -> tuple[Array, Array]:
    """Return the distinct rows of a boolean matrix, and each row's index among them."""
    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    _, examples, patterns = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
    return mask[examples], patterns


def compute_principal_factors(
    filled: Array, noise: Array, rank: int | None, least: float = 0.0
) -> Factors:
    """Return a start, from the principal components of complete rows in units of their `noise`.

    Without a `rank`, those count that pass Gavish and Donoho's threshold for an unknown noise
    level. None counts whose singular value in the units of `filled` is below `least`.
    """
    mean = filled.mean(axis=0)
    centred = filled - mean
    scaled = centred / np.sqrt(noise)
    tall = len(scaled) > scaled.shape[1]
    squares, axes = np.linalg.eigh(scaled.T @ scaled if tall else scaled @ scaled.T)
    values, axes = np.sqrt(np.maximum(squares[::-1], 0)), axes[:, ::-1]
    if rank is None:
        threshold = np.polyval([0.56, -0.95, 1.82, 1.43], min(scaled.shape) / max(scaled.shape))
        rank = min(int((values > threshold * np.median(values)).sum()), LARGEST_RANK)
    rank = min(rank, int((values > 1e-6 * values.max(initial=0)).sum()))
    scores = scaled @ axes[:, :rank] / values[:rank] if tall else axes[:, :rank]
    loadings = centred.T @ scores
    loadings = loadings[:, np.linalg.norm(loadings, axis=0) > least] / np.sqrt(len(filled))
    variances = np.mean(centred**2, axis=0)
    noise = np.maximum(variances - (loadings**2).sum(axis=1), 1e-3 * variances + MIN_NOISE)
    return Factors(mean, loadings, noise)


@kernel
def _leave_cells_out(
    centred: Array, seen: Array, mean: Array, noise: Array, fitted: Array, variances: Array
) -> None:
    """Overwrite the `fitted` values and their variances with each cell's moments without it."""
    for i in range(len(centred)):
        for j in range(len(mean)):
            undo = 1 / max(1 - seen[i, j] * variances[i, j] / noise[j], 1e-12)
            fitted[i, j] = mean[j] + centred[i, j] - undo * (centred[i, j] - fitted[i, j])
            variances[i, j] = noise[j] + undo * variances[i, j]


def _compute_outer_products(rows: Array) -> Array:
    return _flatten_matrices(rows[:, :, None] * rows[:, None])


def _flatten_matrices(matrices: Array) -> Array:
    return matrices.reshape(len(matrices), matrices.shape[1] ** 2)
