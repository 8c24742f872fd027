"""Exact linear relations among the numbers, such as parts of a total, kept in fills and draws.

With the relations Nᵀz = 0 and a diagonal D that is 0 on the given cells, z moves by −D N (NᵀDN)⁺
Nᵀz.
"""

import numpy as np
from scipy.linalg import qr

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.marginals import Marginals
from steadyrank.solvers.imputation.ranges import Ranges
from steadyrank.solvers.imputation.settings import Normal

# A relation is exact below this variance of standardised columns, which allows for their rounding.
_MAX_VARIANCE = 5e-5
# A column is part of a relation from this share of its squared norm on.
_MIN_SHARE = 1e-3
# A cell that a bound stops passes the rest on to the others, so many times.
_ROUNDS = 4


def find_relations(normal: Normal, numbers: Array, standard: Marginals) -> Array:
    """Return an orthonormal N, without the relations that the rows of `numbers` do not attest.

    Any k rows lie on a plane in k columns, so EM finds such a plane wherever few rows are complete.
    """
    width = numbers.shape[1]
    if not isinstance(normal, Chain) or not width:
        return np.zeros((width, 0))
    covariance = np.linalg.inv(normal.precision)[:width, :width]
    variances, axes = np.linalg.eigh(covariance + np.diag(~(standard.units > 0)))
    if not (basis := axes[:, variances < _MAX_VARIANCE]).size:
        return basis
    # In echelon form, separate relations have separate columns.
    pivots = qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
    echelon = basis @ np.linalg.inv(basis[pivots])
    echelon /= np.linalg.norm(echelon, axis=0)
    members = echelon**2 > _MIN_SHARE
    complete = np.isnan(numbers) @ members == 0
    errors = np.nan_to_num(standard.transform_cells(numbers) - normal.mean[:width]) @ echelon
    exact = np.sum(complete & (errors**2 < 4 * _MAX_VARIANCE), axis=0)
    attested = exact > np.maximum(width + members.sum(axis=0), 0.9 * complete.sum(axis=0))
    return np.linalg.qr(echelon[:, attested])[0]


def keep_relations(
    numbers: Array,
    missing: Array,
    relations: Array,
    mean: Array,
    standard: Marginals,
    ranges: Ranges,
    snap: bool,
) -> Array:
    """Return `numbers` with their `missing` moved onto the relations through `mean`. With `snap`
    they stay on their steps.
    """
    varies = standard.units > 0
    involved = (np.sum(relations**2, axis=1) > _MIN_SHARE) & varies
    if not len(rows := np.flatnonzero((missing & involved).any(axis=1))):
        return numbers
    own, free = numbers[rows], missing[rows] & involved
    stepped = np.flatnonzero(snap & (ranges.steps > 0) & free.any(axis=0))
    for turn in range(_ROUNDS + len(stepped)):
        if turn >= _ROUNDS:
            j = stepped[turn - _ROUNDS]
            own[:, j], free[:, j] = (
                np.where(free[:, j], ranges.snap_values(own)[:, j], own[:, j]),
                False,
            )
        # A cell moves in proportion to its distance from a bound, as a share does.
        room = np.minimum(own - ranges.lows, ranges.highs - own) / np.where(
            varies, standard.units, 1
        )
        weighted = np.where(free, room.clip(1e-3, 2), 0)[..., None] * relations
        errors = np.nan_to_num(standard.transform_cells(own) - mean) @ relations
        # The ridge keeps a cell that is hardly part of a relation from making up for its rounding.
        ridges = _MIN_SHARE * np.abs(weighted).max(axis=(1, 2), keepdims=True) + 1e-12
        gram = relations.T @ weighted + ridges * np.eye(relations.shape[1])
        moves = (weighted @ np.linalg.solve(gram, errors[..., None]))[..., 0]
        own = np.where(free, ranges.clip_values(own - moves * standard.units), own)
    numbers[rows] = own
    return numbers
