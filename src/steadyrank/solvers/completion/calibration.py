"""What makes a fit's predictions possible and its totals right: the bounds, and the level."""

from dataclasses import replace

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.calibration import compute_level_shift
from steadyrank.core.sampling import sample_share
from steadyrank.core.types import Array
from steadyrank.solvers.completion.entries import Entries, Lines, Triples
from steadyrank.solvers.completion.model import LowRankModel

# A scale of ratings has at most so many levels, as 0 to 100 has.
_MAX_LEVELS = 101
# Newton's steps on the level. One is exact unless it moves predictions across a bound.
_STEPS = 3


def find_natural_bounds(source: Blocks[Triples], model: LowRankModel) -> tuple[float, float]:
    """Return the ends of a scale of ratings, or else 0 below if no inlier is negative.

    Ratings fill most of an even grid, and come back to its top, which counts only just reach.
    """
    found = source.map(_find_lowest_levels, model)
    levels, codes = np.unique(np.concatenate([part[0] for part in found]), return_inverse=True)
    counts = np.bincount(codes, np.concatenate([part[1] for part in found]))
    if 1 < len(levels) <= _MAX_LEVELS and counts[-1] > 1:
        spacings = np.diff(levels)
        if 2 * np.median(spacings) > spacings.mean() and counts.mean() > 2:
            return float(levels[0]), float(levels[-1])
    return (0.0 if levels.min(initial=0) == 0 else -np.inf), np.inf


def match_total(entries: Entries, model: LowRankModel, stride: int = 1) -> LowRankModel:
    """`model`, moved so that its predictions for one inlier in `stride` have their total."""
    inliers = entries.blocks[0].apply(_compute_inlier_weights, model, entries.hold_out, stride)
    for _ in range(_STEPS):
        missing, free, free_total, clipped = entries.blocks[0].sum(
            _sum_totals, inliers, model, stride
        )
        if model.link.name == "identity":
            shift = compute_level_shift(missing, 0.0, free, "identity")
            model = replace(model, level=model.level + float(shift))
        else:
            shift = compute_level_shift(missing + free_total, free_total, free_total, "log")
            model = replace(model, link=model.link.scale_terms(float(np.exp(shift))))
        if not clipped:
            break
    return model


def _find_lowest_levels(triples: Triples, model: LowRankModel) -> tuple[Array, Array]:
    def mark_inliers(some: Triples) -> Array:
        return some.values[~model.flag_outliers(some)]

    triples = triples.drop_weightless()
    values = mark_inliers(triples.take_entries(slice(10 * _MAX_LEVELS)))
    if len(np.unique(values)) <= _MAX_LEVELS:
        values = mark_inliers(triples)
    elif values.min() >= 0:  # they are no ratings, so only their sign is in question
        values = np.append(values, mark_inliers(triples.take_entries(triples.values < 0)))
    levels, counts = np.unique(values, return_counts=True)
    return levels[: _MAX_LEVELS + 1], counts[: _MAX_LEVELS + 1]


def _compute_inlier_weights(
    block: Lines, model: LowRankModel, hold_out: bool, stride: int
) -> Array:
    indices = sample_share(len(block.values), stride)
    triples = block.to_triples().take_entries(indices)
    weights = model.compute_inliers(triples) * triples.expand_weights()
    return weights * ~block.mark_held_out()[indices] if hold_out else weights


def _sum_totals(block: Lines, weights: Array, model: LowRankModel, stride: int) -> Array:
    rows, columns, values, _ = block.to_triples().take_entries(
        sample_share(len(block.values), stride)
    )
    predicted, weights = model.predict_cells(rows, columns), weights.astype(np.float64)
    free = (model.bounds[0] < predicted) & (predicted < model.bounds[1])
    missing = weights @ np.where(weights > 0, model.restore_units(values) - predicted, 0)
    return np.array([missing, weights @ free, weights @ (predicted * free), np.sum(~free)])
