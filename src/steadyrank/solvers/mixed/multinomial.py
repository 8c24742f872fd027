"""More than two classes, as one binary equation for each.

Under the multinomial model, class k has the log-odds η_k − log Σ_{j≠k} exp η_j. With the other
classes held, it is a logistic regression with that offset, so the classes take turns. Running sums
from both ends keep a sweep linear in the number of classes.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.equation import Predictor, Update
from steadyrank.solvers.mixed.row_weights import LeftOut
from steadyrank.solvers.multitask.data import TaskBlock


def order_classes(data: Blocks[TaskBlock], count: int) -> list[int]:
    """Return the equations from the commonest class on, an order that ignores their names."""
    return np.argsort(-data.sum(_count_classes), kind="stable").tolist() if count > 1 else [0]


def sweep_classes(
    data: list[Blocks[TaskBlock]],
    get_predictors: Callable[[int], Blocks[Predictor]],
    order: list[int],
) -> Iterator[tuple[int, Blocks[TaskBlock]]]:
    """Yield each equation's index and its view of the data, given the others' latest predictors."""
    if len(data) == 1:
        yield 0, data[0]
        return
    later: list[Blocks[Array] | float] = [-np.inf]
    for k in order[:0:-1]:
        later.append(data[k].apply(_add_class, get_predictors(k), later[-1]))
    earlier: Blocks[Array] | float = -np.inf
    for k in order:
        yield k, data[k].apply(_select_class, k, earlier, later.pop())
        earlier = data[k].apply(_add_class, get_predictors(k), earlier)


def select_own_class(block: TaskBlock, *updates: Update) -> LeftOut:
    """Return each row's prediction in the equation of its own class."""
    if len(updates) == 1:
        return updates[0].left_out
    log_odds = np.empty(len(block.y))
    for k, update in enumerate(updates):
        np.copyto(log_odds, update.left_out.mean, where=block.y == k)
    return updates[0].left_out._replace(mean=log_odds)


def average_classes(block: TaskBlock, *predictors: Predictor) -> Array:
    """Return the classes' mean η. The likelihood ignores it, so turns remove it only slowly, but
    under shared variances it is 0 at the optimum.
    """
    return sum(each.eta for each in predictors) / np.full(len(block.y), len(predictors))


def subtract_mean(predictor: Predictor, mean: Array) -> Predictor:
    return predictor._replace(eta=predictor.eta - mean)


def _count_classes(block: TaskBlock) -> Array:
    return np.bincount(block.y.astype(np.int64), block.weights, block.classes)


def _add_class(block: TaskBlock, predictor: Predictor, total: Array | float) -> Array:
    return np.logaddexp(total, block.add_offset(predictor.eta))


def _select_class(block: TaskBlock, k: int, earlier: Array, later: Array) -> TaskBlock:
    offset = block.add_offset(-np.logaddexp(earlier, later))
    return replace(block, y=(block.y == k).astype(float), offset=offset)
