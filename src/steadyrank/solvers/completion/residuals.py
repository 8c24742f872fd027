"""Residuals of a fit, reduced block by block to the few numbers that the solvers need."""

import numpy as np

from steadyrank.core.jit import kernel
from steadyrank.core.losses import compute_huber_loss, compute_huber_slope
from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.completion.algebra import compute_dot_product
from steadyrank.solvers.completion.entries import (
    SAMPLE_SIZE,
    Entries,
    Lines,
    get_span,
    sample_held_out_indices,
    sample_values,
)
from steadyrank.solvers.completion.factors import Pair

# A held-out residual counts for no more than this many robust standard deviations of the values.
SCORE_CUTOFF = 3.0


@kernel
def compute_residuals(block: Lines, own: Array, other: Array, hold_out: bool) -> Array:
    """Return the residual of each entry of `block`; with `hold_out`, 0 for the held-out ones."""
    out = np.zeros(len(block.values), own.dtype)
    for line in range(len(block.starts) // 2):
        start, count = get_span(block, line, hold_out)
        for e in range(np.uint64(start), np.uint64(start + count)):
            out[e] = block.values[e] - compute_dot_product(
                own, block.first + line, other, block.others[e]
            )
    return out


def scale_residuals(
    block: Lines, own: Array, other: Array, own_noise: Array, other_noise: Array, hold_out: bool
) -> Array:
    """Return each residual over its standard deviation."""
    lengths = np.diff(block.starts[::2])
    variances = np.repeat(own_noise[block.first : block.first + len(lengths)], lengths)
    precisions = weight_terms(block, 1 / (variances * other_noise.take(block.others)))
    return compute_residuals(block, own, other, hold_out) * np.sqrt(precisions)


def weight_terms(block: Lines, terms: Array) -> Array:
    """Return each entry's term times its weight."""
    return terms * block.weights if len(block.weights) else terms


def compute_huber_sums(entries: Entries, factors: Pair, delta: float) -> Array:
    """The weighted Σ huber(r), Σ θ·y and Σ θ², where θ is the loss's slope at the residual r."""
    return entries.blocks[0].sum(_sum_huber_block, factors, delta, entries.hold_out)


def compute_held_out_residuals(entries: Entries, factors: Pair) -> Array:
    """Return a sample of the held-out entries' residuals, at the same indices for any fit."""
    stride = max(1, entries.size // (20 * SAMPLE_SIZE))
    found = np.concatenate(entries.blocks[0].map(_sample_held_out, factors, stride))
    return found.astype(np.float64) if len(found) else np.zeros(1)


def compute_residual_scale(entries: Entries, factors: Pair) -> float:
    """Return the robust standard deviation of a sample of the residuals."""
    stride = max(1, entries.size // SAMPLE_SIZE)
    return compute_robust_scale(
        np.concatenate(entries.blocks[0].map(_sample_residuals, factors, stride))
    )


def compute_mean_change(entries: Entries, before: Pair, after: Pair, noise: Pair) -> float:
    """The mean squared difference between two fits at the entries, over the noise variance."""
    return entries.blocks[0].sum(_sum_squared_change, before, after, noise) / entries.size


def _sum_squared_change(block: Lines, before: Pair, after: Pair, noise: Pair) -> float:
    difference = scale_residuals(block, *before, *noise, False) - scale_residuals(
        block, *after, *noise, False
    )
    return float(np.square(difference).sum(dtype=np.float64))


def _sum_huber_block(block: Lines, factors: Pair, delta: float, hold_out: bool) -> Array:
    found = compute_residuals(block, *factors, hold_out)
    slopes = compute_huber_slope(found, delta)
    terms = compute_huber_loss(found, delta), slopes * block.values, slopes * slopes
    return np.array([weight_terms(block, term).sum(dtype=np.float64) for term in terms])


def _sample_held_out(block: Lines, factors: Pair, stride: int) -> Array:
    return _rescale_by_weight(block, factors)[sample_held_out_indices(block, stride)]


def _sample_residuals(block: Lines, factors: Pair, stride: int) -> Array:
    return sample_values(block._replace(values=_rescale_by_weight(block, factors)), stride)


def _rescale_by_weight(block: Lines, factors: Pair) -> Array:
    """Return the residuals as those of entries of average weight."""
    return weight_terms(
        block._replace(weights=np.sqrt(block.weights)), compute_residuals(block, *factors, False)
    )
