"""Prediction intervals: the quantiles of leave-one-out residuals, at each cell's own variance."""

import numpy as np

from steadyrank.core.noise.quantiles import Quantiles, fit_quantiles
from steadyrank.core.sampling import SAMPLE_SIZE, sample_share
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Entries, Lines
from steadyrank.solvers.completion.model import CHUNK_ENTRIES, LowRankModel
from steadyrank.solvers.completion.variational.refit import MIN_NOISE

# The leverages come from diagonal variances, which cannot resolve one that is nearer to 1.
_MAX_LEVERAGE = 0.8


def fit_intervals(entries: Entries, model: LowRankModel) -> Quantiles | None:
    """Return the quantiles of a sample of the inliers, or None if there is none."""
    parts = entries.blocks[0].map(_leave_out, model, -(-entries.size // SAMPLE_SIZE))
    values, fitted, spread = np.concatenate(parts, axis=1)
    return fit_quantiles(values, fitted, spread, MIN_NOISE, -np.inf) if len(values) else None


def predict_quantiles(model: LowRankModel, rows: Array, columns: Array, levels: Array) -> Array:
    """Return these quantiles of a new inlier of average weight in each cell."""
    if model.quantiles is None:
        raise ValueError("Intervals need a fit with debias=True, by version 0.3.0 or later.")
    out = np.empty((len(rows), len(levels)))
    for first in range(0, len(rows), CHUNK_ENTRIES):
        part = slice(first, first + CHUNK_ENTRIES)
        fitted, noise, row, column, both = _compute_moments(model, rows[part], columns[part])
        spread = np.sqrt(noise + row + column + both)
        found = model.quantiles.compute_quantiles(levels, fitted[:, None], spread[:, None])
        out[part] = np.clip(model.restore_units(found), *model.bounds)
    return out


def _compute_moments(model: LowRankModel, rows: Array, columns: Array) -> tuple[Array, ...]:
    """Return the cells' means and noise variances, and the variances that each side adds,
    and both.
    """
    left, right = model.rows.take_lines(rows), model.columns.take_lines(columns)
    return (
        np.vecdot(left.factors, right.factors),
        left.noise * right.noise,
        np.vecdot(left.variances, right.factors**2),
        np.vecdot(left.factors**2, right.variances),
        np.vecdot(left.variances, right.variances),
    )


def _leave_out(block: Lines, model: LowRankModel, stride: int) -> Array:
    triples = block.to_triples().take_entries(sample_share(len(block.values), stride))
    triples = triples.take_entries(model.compute_inliers(triples) >= 0.5)
    fitted, noise, row, column, _ = _compute_moments(model, triples.rows, triples.columns)
    noise = noise / triples.expand_weights()
    rest = np.prod([1 - np.minimum(x / noise, _MAX_LEVERAGE) for x in (row, column)], axis=0)
    left_out = triples.values - (triples.values - fitted) / rest
    return np.array([triples.values, left_out, np.sqrt(noise / rest)], np.float64)
