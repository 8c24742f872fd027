"""The training response's mean beside the model's, which shows what the flagged rows change."""

from typing import Any, NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.saving.state import Part, State

# With fewer flagged rows, the two observed means together would give their values away.
_MIN_ROWS_TO_SAVE = 3


class Means(NamedTuple):
    """Over all training rows, over those that are not `flagged`, and of the predictions for all."""

    observed: float | None
    inlier_mean: float | None
    predicted: float | None
    flagged: int | None

    @classmethod
    def from_sums(cls, sums: Array) -> Means:
        """Build from the total of `compute_mean_sums` over the blocks."""
        weight, observed, predicted, kept, inlier_mean, flagged = map(float, sums)
        return cls(observed / weight, inlier_mean / (kept or 1), predicted / weight, int(flagged))


def compute_mean_sums(y: Array, fitted: Array, flags: Array, weights: Array | None) -> Array:
    weights = np.ones(len(y)) if weights is None else weights
    kept = weights * ~flags
    with np.errstate(over="ignore", invalid="ignore"):  # outliers may be of any size
        sums = weights.sum(), weights @ y, weights @ fitted, kept.sum(), kept @ y
    return np.array([*sums, np.count_nonzero(flags * weights)])


_ENTRIES = "observed_mean", "believed_mean", "predicted_mean", "n_flagged"


def _write_means(model: Any) -> State:
    means = model._means
    if 0 < (means.flagged or 0) < _MIN_ROWS_TO_SAVE:
        means = means._replace(observed=None)
    return dict(zip(_ENTRIES, means, strict=True))


MEANS = Part(
    ("_means",),
    dict.fromkeys(_ENTRIES, "number?"),
    _write_means,
    lambda state: {"_means": Means(*(state[name] for name in _ENTRIES))},
)
