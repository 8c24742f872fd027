"""The blocks of columns that may join the model. Each would have one variance."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.mixed.curves.basis import LINEAR, LOG, MAX_ORDER, MEAN, Basis

# A curve joins if it gains this much in log-likelihood, and each further band if it gains 1 more.
# The best of many interactions gains by chance, so their penalty grows with the log of their
# number.
_CURVE_PENALTY, _INTERACTION_PENALTY, _PENALTY_PER_LOG_PAIR = 0.7, 0.3, 0.7
# The orders of a curve come in bands. Each is a candidate once the one before is in the model.
_BANDS = range(1, 9), range(9, 25), range(25, 65), range(65, MAX_ORDER + 1)
# A curve's order k has the prior standard deviation k to the minus this power.
_DECAY = 1.5
# Interactions are between this many of the strongest features, with this many orders of each.
_MAX_INTERACTING, _SURFACE_ORDERS = 10, 3
# A search costs the square of its columns, so it takes at most these, and these for one
# interaction.
_MAX_INTERACTION_COLUMNS, _MAX_BLOCK_COLUMNS = 160, 40

type Key = tuple[str | int, ...]


class Candidate(NamedTuple):
    """`factors` and `scales` are as in `Basis`. The block joins if it gains more than `penalty`."""

    key: Key
    factors: Array
    scales: Array
    penalty: float


class Feature(NamedTuple):
    """A number or a category: its linear `columns`, and the highest order that its values allow."""

    columns: Array
    max_order: int


def get_slope_order(basis: Basis, column: int) -> int:
    """Return the factor that stands for a feature's slope. Under a log link that is a power law."""
    return LOG if basis.bounded and np.isfinite(basis.warps.shifts[column]) else LINEAR


def build_curve(feature: Feature, band: int) -> Candidate:
    (column,), orders = feature.columns, np.array(_BANDS[band])
    orders = orders[orders <= feature.max_order]
    factors = np.zeros((len(orders), 2, 2), np.int64)
    factors[:, :, 0], factors[:, 0, 1] = column, orders
    return Candidate(("curve", int(column), band), factors, orders**-_DECAY, _CURVE_PENALTY + band)


def build_logarithm(column: int) -> Candidate:
    return Candidate(
        ("log", column), np.array([[[column, LOG], [column, 0]]]), np.ones(1), _CURVE_PENALTY
    )


def build_task_mean(column: int, order: int) -> Candidate:
    return Candidate(
        ("mean", column, order), np.array([[[column, order], [column, MEAN]]]), np.ones(1), 0.0
    )


def list_curves(features: list[Feature], basis: Basis, keys: set[Key]) -> list[Candidate]:
    """Return each feature's next band, and its logarithm if it is skewed."""
    candidates = []
    for feature in features:
        column = int(feature.columns[0])
        band = next((k for k in range(len(_BANDS)) if ("curve", column, k) not in keys), None)
        if band is not None and _BANDS[band][0] <= feature.max_order:
            candidates.append(build_curve(feature, band))
        if np.isfinite(basis.warps.shifts[column]) and ("log", column) not in keys:
            candidates.append(build_logarithm(column))
    return candidates


def list_interactions(features: list[Feature], basis: Basis, keys: set[Key]) -> list[Candidate]:
    """Return the products of the first `features`' slopes, and surfaces for those in the model."""
    pairs = sorted(combinations(range(min(len(features), _MAX_INTERACTING)), 2), key=sum)
    candidates, total, penalty = (
        [],
        0,
        _INTERACTION_PENALTY + np.log(max(len(pairs), 1)) * _PENALTY_PER_LOG_PAIR,
    )
    for a, b in pairs:
        pair = sorted((features[a], features[b]), key=lambda feature: feature.columns[0])
        columns = tuple(int(feature.columns[0]) for feature in pair)
        curved = ("product", *columns) in keys
        key: Key = ("surface" if curved else "product", *columns)
        if key in keys or (curved and not any(feature.max_order for feature in pair)):
            continue
        factors = np.array(list(product(*(_list_factors(x, basis, curved) for x in pair))))
        if len(factors) <= min(_MAX_BLOCK_COLUMNS, _MAX_INTERACTION_COLUMNS - total):
            orders, steps = factors[:, :, 1], basis.warps.steps[factors[:, :, 0]]
            binary = steps == (basis.warps.highs - basis.warps.lows)[factors[:, :, 0]]
            scales = np.where(binary, 1 / steps, np.maximum(orders, 1) ** -_DECAY).prod(axis=1)
            candidates.append(Candidate(key, factors, scales, penalty))
            total += len(factors)
    return candidates


def _list_factors(feature: Feature, basis: Basis, curved: bool) -> list[tuple[int, int]]:
    if curved and feature.max_order:
        orders = range(1, min(_SURFACE_ORDERS, feature.max_order) + 1)
        return [(feature.columns[0], order) for order in orders]
    columns = feature.columns[-1:] if len(feature.columns) == 2 else feature.columns
    return [(column, get_slope_order(basis, column)) for column in columns]
