"""Folds that depend on what the rows hold, not on their order or their units.

Identical rows stay together, so that a weight of 2 equals a repeated row and no copy of a
held-out row is trained on.
"""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.types import Array

_NOISE_DRAWS = 6

type Splits = list[tuple[Array, Array]]


@dataclass(frozen=True)
class Folds:
    """Each fold's `held` rows, and draws of unit `noise` that follow the rows in the same way.

    `distinct_rows` counts repeated rows once; `effective_rows` also allows for unequal weights.
    A fold trains on all other rows, unless it has its own `trained` rows.
    """

    held: list[Array]
    noise: Array
    distinct_rows: int
    effective_rows: float
    trained: list[Array] | None = None

    @property
    def covered(self) -> Array:
        """Whether any fold holds each row out."""
        return np.bincount(np.concatenate(self.held), minlength=self.noise.shape[1]) > 0

    def follow_splits(self, splits: Splits | None) -> Folds:
        """Return these folds with the user's training and held-out rows, if given."""
        if splits is None:
            return self
        trained, held = map(list, zip(*splits, strict=True))
        count = self.noise.shape[1]
        plain = np.array_equal(np.sort(np.concatenate(held)), np.arange(count))
        plain &= all(len(np.setdiff1d(a, b)) + len(b) == count for a, b in splits)
        return replace(self, held=held, trained=None if plain else trained)

    def build_training_weights(self, weights: Array) -> Array:
        """Return, for each fold, `weights` with zeros on its held-out rows."""
        if self.trained is not None:
            return weights * np.array(
                [np.bincount(x, minlength=len(weights)) for x in self.trained]
            )
        training = np.tile(weights, (len(self.held), 1))
        for fold, rows in zip(training, self.held, strict=True):
            fold[rows] = 0
        return training

    def gather_held_out(self, predictions: Array) -> Array:
        """Return each row's prediction from the fold that holds it out."""
        result = np.zeros(predictions.shape[1])
        for fold, rows in zip(predictions, self.held, strict=True):
            result[rows] = fold[rows]
        return result


def make_folds(
    keys: Array, y: Array, weights: Array, count: int, rng: np.random.Generator
) -> Folds:
    """Deal the weighted rows into at most `count` folds. Equal features have equal `keys`."""
    rows = np.flatnonzero(weights > 0)
    rows = rows[np.argsort(keys[rows])]
    rounding = 100 * np.finfo(keys.dtype).eps * np.abs(keys[rows]).max()
    new = np.diff(keys[rows], prepend=-np.inf) > rounding
    if not new.all():
        rows = rows[np.lexsort((y[rows], np.cumsum(new)))]
        new |= np.diff(y[rows], prepend=-np.inf) != 0
    # With few possible rows, as for categories and a binary y, repeats are separate observations.
    groups = np.cumsum(new) - 1 if 4 * new.sum() > len(rows) else np.arange(len(rows))
    distinct = int(groups[-1]) + 1
    indices = np.full(len(y), distinct)  # rows without weight form one more group
    indices[rows] = groups
    # Each run of neighbours is dealt to all folds, which makes the folds alike.
    deals = rng.permuted(
        np.tile(np.arange(min(count, distinct)), (distinct // count + 1, 1)), axis=1
    )
    fold = np.append(deals.ravel()[:distinct], -1)[indices]
    signs = np.zeros((_NOISE_DRAWS, distinct + 1), np.int8)
    signs[:, :-1] = 2 * rng.integers(2, size=(_NOISE_DRAWS, distinct), dtype=np.int8) - 1
    mass = np.bincount(groups, weights[rows])
    held = [np.flatnonzero(fold == k) for k in range(min(count, distinct))]
    return Folds(
        held, signs.take(indices, axis=1), distinct, float(mass.sum() ** 2 / (mass @ mass))
    )
