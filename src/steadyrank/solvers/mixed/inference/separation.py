"""Directions in which the likelihood of counts or labels rises without bound.

Each column is examined alone, and so is the fitted linear part of η. Where a level has no event,
the quadratic expansion is invalid. Its rows are replaced by pseudo-observations that
put the estimate at half an event, as Firth's penalty does, and the finite 95% limit at the exact
one.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.equation import WorkingRows
from steadyrank.solvers.multitask.data import TaskBlock

# A Poisson count with this mean is 0 with a probability of 2.5%.
_LIMIT_EVENTS = -np.log(0.025)


class Separation(NamedTuple):
    """Each row of `directions` has coefficients for the linear columns. Along it, η changes only
    towards the responses. `is_level` marks those that move one value of an indicator.
    """

    directions: Array
    is_level: Array


def find_separation(data: Blocks[TaskBlock], slopes: Array) -> Separation:
    """The design starts with an intercept, and the fit has these `slopes` in its linear columns."""
    parts = data.map(_compute_ranges, slopes)
    extremes: Array = np.max([part[0] for part in parts], axis=0)
    candidates, is_level = np.vstack([np.eye(len(slopes)), slopes]), []
    directions: list[Array] = []
    for side, sign in enumerate((1, -1)):
        # Failures lie up to `top` in this sign of the column, and events from `bottom` on.
        top, bottom = extremes[0, side], -extremes[1, 1 - side]
        low, high = -1 * extremes[:, 1 - side].max(axis=0), extremes[:, side].max(axis=0)
        found = (top <= bottom) & (low < high) & np.isfinite(top + bottom)
        for j in np.flatnonzero(found[:-1] if found[:-1].any() or directions else found):
            values = np.unique(np.concatenate([part[1][:, j] for part in parts]))
            for threshold in sorted({top[j], bottom[j]}) if len(values) == 2 else [top[j]]:
                direction = sign * candidates[j] - threshold * candidates[0]
                directions.append(direction / (high[j] - low[j]))
                is_level.append(len(values) == 2)
    return Separation(np.reshape(directions, (-1, len(slopes))), np.array(is_level, bool))


def replace_separated_rows(
    data: Blocks[TaskBlock], working: Blocks[WorkingRows], eta: Blocks[Array], found: Separation
) -> Blocks[WorkingRows]:
    """Return `working` with pseudo-observations for the rows of each level without events."""
    for direction in found.directions[found.is_level]:
        fitted, signed_rows, events, other_rows = data.sum(_sum_level, eta, direction)
        if rows := abs(signed_rows):
            events = events if signed_rows < 0 else other_rows - events
            # A level that is too rare to expect an event keeps an estimate below the others'.
            target = min(0.5, (events + 0.5) / (other_rows + 1) * rows / 2)
            precision = (ndtri(0.975) / np.log(_LIMIT_EVENTS / target)) ** 2
            arguments = direction, np.log(target / fitted), precision / fitted
            working = data.apply(_replace_rows, working, eta, *arguments)
    return working


def _compute_ranges(block: TaskBlock, slopes: Array) -> tuple[Array, Array]:
    """Return the maxima of x and −x among failures and among events, and three values of each x
    that are distinct if it has more than two. Every count is a failure of one more.
    """
    X = block.X[:, : len(slopes)]
    X = np.column_stack([X, X @ slopes])
    sides = (X if block.log_link else X[block.y < 1]), X[block.y > 0]
    extremes = [[x.max(axis=0, initial=-np.inf), -x.min(axis=0, initial=np.inf)] for x in sides]
    low, high = X.min(axis=0), X.max(axis=0)
    return np.array(extremes), np.array([low, np.where(high > X, X, low).max(axis=0), high])


def _compute_rates(block: TaskBlock, eta: Array, direction: Array) -> tuple[Array, Array]:
    """Return the direction's change in each row's η, and the row's fitted events if it has one."""
    moves = np.rint(block.X[:, : len(direction)] @ direction)
    exponents = (-moves * block.add_offset(eta)).clip(-200, 200)
    return moves, block.weights * np.exp(exponents) * (moves != 0)


def _sum_level(block: TaskBlock, eta: Array, direction: Array) -> Array:
    moves, rates = _compute_rates(block, eta, direction)
    others = block.weights * (moves == 0)
    return np.array([rates.sum(), block.weights @ moves, others @ block.y, others.sum()])


def _replace_rows(
    block: TaskBlock,
    working: WorkingRows,
    eta: Array,
    direction: Array,
    shift: float,
    factor: float,
) -> WorkingRows:
    moves, rates = _compute_rates(block, eta, direction)
    return working._replace(
        response=np.where(moves, eta - moves * shift, working.response),
        precision=np.where(moves, factor * rates + 1e-100, working.precision),
    )
