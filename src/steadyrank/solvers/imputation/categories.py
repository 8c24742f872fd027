"""The probability of each level of a category, given the rest of the row.

A `Ridge` regresses the levels' indicators on what the normal distribution expects of them, and on
the other terms. Its fitted values f become probabilities in proportion to max(f, ε)^γ, with the γ
of the best leave-one-out likelihood.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.chain import build_independent_chain
from steadyrank.solvers.imputation.ridge import Ridge, fit_ridge
from steadyrank.solvers.imputation.settings import Normal
from steadyrank.solvers.imputation.uncertainty import Uncertainty, fit_uncertainty

_INPUTS, _HINGES = 30, 200
_POWERS = 1.25 ** np.arange(9)
# ε is this share of an even probability.
_MIN_PROBABILITY = 0.02
# Beyond this many categories, several are hidden at once, so that time stays linear in them.
_PASSES = 24


class Classifier(NamedTuple):
    """`power` is γ."""

    ridge: Ridge
    uncertainty: Uncertainty
    power: float

    def predict_probabilities(
        self, first: Array, terms: Array, drawn: Array | None = None
    ) -> Array:
        """Return a column for each level. `drawn` is a draw of the `uncertainty`."""
        design = self.ridge.build_design(first, terms)
        fitted = self.ridge.predict_outputs(design)
        return _compute_probabilities(
            fitted if drawn is None else fitted + design @ drawn, self.power
        )


def build_left_out_inputs(
    normal: Normal, terms: Array, owners: Array, needed: Array
) -> Iterator[tuple[int, Array, Array, Array]]:
    """Each category, its `needed` rows, and their own and all terms, filled without the category.

    `owners` has each term's category, or -1.
    """
    for start in range(min(needed.shape[1], _PASSES)):
        group = np.arange(start, needed.shape[1], _PASSES)
        rows = np.flatnonzero(needed[:, group].any(axis=1))
        if len(rows):
            hidden = np.where(np.isin(owners, group), np.nan, terms[rows])
            filled = np.where(np.isnan(hidden), normal.condition_cells(hidden)[0], hidden)
            for c in group.tolist():
                some = filled[needed[rows, c]]
                yield c, rows[needed[rows, c]], some[:, owners == c], some


def fit_classifier(first: Array, terms: Array, own: Array, codes: Array, levels: int) -> Classifier:
    """Fit to the rows that have a level. `own` marks the category's own terms."""
    centred = (x - x.mean(axis=0) for x in (first, terms))
    expected, inputs = (x / (np.linalg.norm(x, axis=0) + 1e-9) for x in centred)
    relevance = np.where(own, -1, np.abs(expected.T @ inputs).max(axis=0, initial=0).round(9))
    chosen = np.argsort(-relevance, kind="stable")[: min(_INPUTS, int((~own).sum()))]
    rows, targets = np.arange(len(codes)), np.eye(levels)[codes]
    filled = build_independent_chain(terms[:, chosen])  # these terms have no missing values
    ridge, design, left_out = fit_ridge(first, terms, chosen, filled, targets, _HINGES)
    likelihoods = [
        np.log(_compute_probabilities(left_out, power)[rows, codes]).sum() for power in _POWERS
    ]
    variances = np.mean((targets - left_out) ** 2, axis=1)
    uncertainty = fit_uncertainty(design, targets - ridge.predict_outputs(design), variances)
    return Classifier(ridge, uncertainty, float(_POWERS[np.argmax(likelihoods)]))


def _compute_probabilities(fitted: Array, power: float) -> Array:
    odds = np.maximum(fitted, _MIN_PROBABILITY / fitted.shape[1]) ** power
    return odds / odds.sum(axis=1, keepdims=True)
