"""Multiple imputations: missing values drawn with their noise, under parameters that are drawn too.

A row is simulated from the normal distribution and given the same missing values. Its standardised
errors there have just the dependence that the row's missing values should have, and each column's
`Scatter` gives them their shape. A column without one is drawn from the normal view that its blend
prefers. Categories are drawn one after another, given the drawn numbers.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.model import TableModel, build_uncertainty_design
from steadyrank.solvers.imputation.settings import Cells

# A row with more missing values in its categories than this draws several at once.
_SWEEPS = 8


class Parameters(NamedTuple):
    """What all rows of one imputation share: the errors of the fitted parameters.

    `excess` multiplies each column's noise. `lines` are standard normal deviates for its level and
    its slope on the expectation, and `ridges` and `classifiers` are draws of their `Uncertainty`.
    """

    excess: Array
    lines: Array
    ridges: dict[int, Array]
    classifiers: list[Array]


def draw_parameters(model: TableModel, rng: np.random.Generator) -> Parameters:
    dof = np.maximum(model.screen.counts - 2, 3)
    return Parameters(
        np.sqrt(dof / rng.chisquare(dof)),
        rng.standard_normal((2, len(dof))),
        {
            j: uncertainty.draw_coefficients(rng)[:, 0]
            for j, uncertainty in model.uncertainties.items()
        },
        [classifier.uncertainty.draw_coefficients(rng) for classifier in model.classifiers],
    )


def draw_missing_values(
    model: TableModel, inlier_cells: Cells, parameters: Parameters, rng: np.random.Generator
) -> Cells:
    """Return the rows with their missing values drawn."""
    drawn = Cells(_draw_numbers(model, inlier_cells, parameters, rng), inlier_cells.codes.copy())
    missing = drawn.codes < 0
    # Each sweep draws the next missing value of every row.
    turns = np.cumsum(missing, axis=1) * missing
    last = min(int(turns.max(initial=0)), _SWEEPS)
    for turn in range(1, last + 1):
        needed = missing & ((turns - 1) % last == turn - 1)
        for c, rows, first, terms in model.build_category_inputs(
            model.screen.build_terms(drawn), needed
        ):
            probabilities = model.classifiers[c].predict_probabilities(
                first, terms, parameters.classifiers[c]
            )
            below = np.cumsum(probabilities[:, :-1], axis=1) < rng.random((len(rows), 1))
            drawn.codes[rows, c] = below.sum(axis=1)
    return drawn


def _draw_numbers(
    model: TableModel, inlier_cells: Cells, parameters: Parameters, rng: np.random.Generator
) -> Array:
    views, missing, screen = (
        model.build_views(inlier_cells),
        np.isnan(inlier_cells.numbers),
        model.screen,
    )
    simulated = model.simulate_rows(len(missing), rng)
    errors = (
        simulated - model.condition_cells(0, np.where(np.isnan(views.terms), np.nan, simulated))[0]
    )
    deviates = errors[:, : missing.shape[1]] / np.sqrt(views.transformed_variances)

    level, slope = parameters.lines / np.sqrt(np.maximum(screen.counts, 1))
    # The expectation in its own standard deviations.
    totals = model.linear.condition_cells(np.nan * views.terms[:1])[1][:, : missing.shape[1]]
    leverages = views.means / np.sqrt(np.maximum(totals - views.variances, 0.01 * totals))
    moves = parameters.excess * (
        deviates * np.sqrt(1 + screen.mean_leverage) + level + slope * leverages
    )
    spreads = np.sqrt(views.variances)
    transformed = screen.marginals.invert_cells(
        views.transformed_means + np.sqrt(views.transformed_variances) * moves
    )[0]
    standard = views.means + spreads * moves
    means, blended = model.compute_means(views, missing), model.blend_views(views)
    lows, highs = model.standard.transform_cells(np.array([model.ranges.lows, model.ranges.highs]))
    # Of two values, the random rounding below is all the noise.
    binary = model.ranges.highs - model.ranges.lows == model.ranges.steps
    standard[:, binary] = (means + spreads * level)[:, binary]
    for j, ridge in model.ridges.items():
        rows = np.flatnonzero(missing[:, j])
        design = ridge.build_design(blended[rows, j, None], views.terms[rows])
        design, spread = (
            build_uncertainty_design(design, blended[rows, j], views.lead[rows, j]),
            spreads[rows, j],
        )
        standard[rows, j] = expected = means[rows, j] + spread * (design @ parameters.ridges[j])
        if not binary[j]:
            spread, u = spread * parameters.excess[j], ndtr(deviates[rows, j])
            standard[rows, j] = model.scatters[j].draw_values(
                expected, spread, u, lows[j], highs[j]
            )
    prefer_bent = (model.blend[0] > 0.5) & ~binary
    prefer_bent[list(model.ridges)] = False
    numbers = np.where(prefer_bent, transformed, model.standard.invert_cells(standard)[0])
    # An atom comes back from the standard scale with a rounding error.
    atoms = screen.marginals.atoms[:, 0]
    numbers = np.where(np.abs(numbers - atoms) < 1e-12 * model.standard.units, atoms, numbers)
    numbers = np.where(
        missing, model.ranges.snap_values(numbers, rng.random(missing.shape)), inlier_cells.numbers
    )
    return model.keep_relations(numbers, missing, snap=True)
