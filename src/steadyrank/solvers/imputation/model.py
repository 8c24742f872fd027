"""A fitted table: the mean of each number and the likeliest level of each category.

A number's mean is a blend of two normal distributions' expectations, one on the `Marginals` scales
and one on the columns' own, plus what a `Ridge` finds that both miss. No cell takes part in its
own expectation, and an outlier cell in none.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.categories import Classifier, build_left_out_inputs
from steadyrank.solvers.imputation.dependence import Dependence
from steadyrank.solvers.imputation.marginals import Marginals
from steadyrank.solvers.imputation.ranges import Ranges
from steadyrank.solvers.imputation.relations import keep_relations
from steadyrank.solvers.imputation.ridge import Ridge
from steadyrank.solvers.imputation.rules import Rules
from steadyrank.solvers.imputation.scatter import Scatter
from steadyrank.solvers.imputation.screen import SUSPECT_SCORE, Screen
from steadyrank.solvers.imputation.series import Series
from steadyrank.solvers.imputation.settings import Cells, Normal
from steadyrank.solvers.imputation.uncertainty import Uncertainty

# Where the columns' own scales leave less than 1/this of the other's variance, the blend tends to
# them, so that a sum of skewed columns stays exact.
_SHARPER = 4.0
# In standard deviations of the linear view.
_REACH = 3.0
# A relation is exact if it leaves less than this share of a column's standard deviation.
EXACT = 0.02


class Views(NamedTuple):
    """For some rows: the `terms`, and each number's moments on the transformed and the linear
    scale.

    `lead` is the transformed view's mean less the linear view's, on the linear scale.
    """

    terms: Array
    transformed_means: Array
    transformed_variances: Array
    means: Array
    variances: Array
    lead: Array


@dataclass(frozen=True)
class TableModel:
    """`transformed` lies on the screen's scales, and `linear` on the `standard` ones.

    `blend` has each column's multiples of `Views.lead` and of its linear standard deviation.
    `noise` is the linear variance that no factor explains. Only some columns have a `Ridge`,
    and those have a `Scatter` and an `Uncertainty` too. With groups or time, each view has one of
    the `dependences`, and `constant` marks the columns that have one value in each group.
    `relations` has a column for each exact linear relation of the standardised numbers.
    """

    screen: Screen
    standard: Marginals
    transformed: Normal
    linear: Normal
    blend: Array
    noise: Array
    ranges: Ranges
    ridges: dict[int, Ridge] = field(default_factory=dict)
    scatters: dict[int, Scatter] = field(default_factory=dict)
    uncertainties: dict[int, Uncertainty] = field(default_factory=dict)
    classifiers: list[Classifier] = field(default_factory=list)
    rules: Rules | None = None
    dependences: tuple[Dependence, ...] = ()
    constant: Array | None = None
    relations: Array | None = None
    series: Series | None = None

    def select_series(self, series: Series | None) -> TableModel:
        """Return the model of the rows of this `series`, or with None of independent rows."""
        return replace(self, series=series)

    def flag_outliers(self, cells: Cells) -> Array:
        """Return which numbers are outliers."""
        rules = self.rules or Rules.create(cells.numbers.shape[1])
        known = rules.mark_outliers(cells.numbers)
        # A sentinel often fills a whole row, and is the same in its other far cells.
        own = cells.numbers[rows := np.flatnonzero(known.any(axis=1))]
        repeated = (
            own == own[np.arange(len(rows)), known[rows].argmax(axis=1), None]
            if len(rows)
            else False
        )
        known[rows] |= repeated & (
            np.abs(self.screen.marginals.transform_cells(own)) > 2 * SUSPECT_SCORE
        )
        cells = cells.mask_numbers(known) if known.any() else cells
        flags = unflag_exact_cells(
            self.screen, self.standard, self.linear, cells, self.screen.inspect_rows(cells).flags
        )
        return known | self.confirm_flags(cells, flags & ~rules.mark_masses(cells.numbers))

    def confirm_flags(self, cells: Cells, flags: Array) -> Array:
        """Return the `flags` that the whole model confirms, with the curves that the
        screen lacks.
        """
        rows, flags = np.flatnonzero(flags[:, list(self.ridges)].any(axis=1)), flags.copy()
        if len(rows):
            own = cells.take_rows(rows)
            views, values = (
                self.select_series(None).build_views(own.mask_numbers(flags[rows])),
                self.standard.transform_cells(own.numbers),
            )
            means = self.compute_means(views, flags[rows])
            # A curve is learned from few rows where it leaves the line most, and may be as far off.
            slack = np.abs(means - views.means)
            flags[rows] &= np.abs(values - means) > SUSPECT_SCORE * np.sqrt(views.variances) + slack
        return flags

    def mask_outliers(self, cells: Cells) -> Cells:
        """Return the cells with missing values in place of the outliers."""
        return cells.mask_numbers(self.flag_outliers(cells))

    def reconstruct_cells(self, inlier_cells: Cells, *, missing_only: bool = False) -> Cells:
        """Return each cell without its noise. With `missing_only`, the other cells mean nothing."""
        views, missing = self.build_views(inlier_cells), np.isnan(inlier_cells.numbers)
        means = self.compute_means(views, missing | (not missing_only))
        own = np.maximum(1 - self.noise / views.variances, 0)
        means += np.where(
            missing, 0, own * (self.standard.transform_cells(inlier_cells.numbers) - means)
        )
        codes = inlier_cells.codes.copy()
        for c, rows, first, terms in self.build_category_inputs(views.terms, codes < 0):
            codes[rows, c] = self.classifiers[c].predict_probabilities(first, terms).argmax(axis=1)
        numbers = self.ranges.clip_values(self.standard.invert_cells(means)[0])
        if missing_only:
            numbers = self.keep_relations(
                np.where(missing, numbers, inlier_cells.numbers), missing, snap=False
            )
        return Cells(numbers, codes)

    def keep_relations(self, numbers: Array, missing: Array, *, snap: bool) -> Array:
        if self.relations is None:
            return numbers
        mean = self.linear.mean[: numbers.shape[1]]
        return keep_relations(
            numbers, missing, self.relations, mean, self.standard, self.ranges, snap
        )

    def condition_cells(self, view: int, terms: Array) -> tuple[Array, Array]:
        """Return each cell's mean and variance given the others, in the transformed view 0 or the
        linear view 1.
        """
        if self.series is None:
            return (self.transformed, self.linear)[view].condition_cells(terms)
        return self.dependences[view].condition_cells(terms, self.series)

    def simulate_rows(self, count: int, rng: np.random.Generator) -> Array:
        """Return complete rows of the transformed view."""
        if self.series is None:
            return self.transformed.simulate_rows(count, rng)
        return self.dependences[0].simulate_rows(self.series, rng)

    def build_views(self, inlier_cells: Cells) -> Views:
        marginals, width = self.screen.marginals, inlier_cells.numbers.shape[1]
        terms, standard = (
            self.screen.build_terms(inlier_cells),
            self.screen.build_terms(inlier_cells, self.standard),
        )
        bent_means, bent_variances = (x[:, :width] for x in self.condition_cells(0, terms))
        means, variances = (x[:, :width] for x in self.condition_cells(1, standard))
        # A lognormal's mean. Beyond the variance 1 of an untied column, t is far from normal.
        capped = np.minimum(bent_variances, 1)
        in_units = marginals.invert_cells(bent_means + marginals.bends * capped / 2)[0]
        # An exponential overshoots, so it may add only as much as the linear view expects.
        radius = np.abs(means) + _REACH * np.sqrt(variances)
        lead = np.clip(
            np.nan_to_num(self.standard.transform_cells(in_units) - means), -radius, radius
        )
        lead *= np.minimum(_SHARPER * variances / capped, 1)
        return Views(terms, bent_means, bent_variances, means, variances, lead)

    def blend_views(self, views: Views) -> Array:
        """Return the blend of both views, on the standard scale."""
        return views.means + self.blend[0] * views.lead + self.blend[1] * np.sqrt(views.variances)

    def compute_means(self, views: Views, needed: Array) -> Array:
        """`blended`, with the ridges' corrections in the `needed` cells."""
        means = self.blend_views(views)
        for j, ridge in self.ridges.items():
            rows = np.flatnonzero(needed[:, j])
            correction = ridge.predict_outputs(
                ridge.build_design(means[rows, j, None], views.terms[rows])
            )[:, 0]
            means[rows, j] += np.sqrt(views.variances[rows, j]) * correction
        return means

    @property
    def owners(self) -> Array:
        """Each term's category, or -1 for a number."""
        return np.append(np.full(len(self.noise), -1), self.screen.indicators[:, 0])

    def build_category_inputs(
        self, terms: Array, needed: Array
    ) -> Iterator[tuple[int, Array, Array, Array]]:
        """See `build_left_out_inputs`."""
        owners, means = self.owners, None
        if self.series is not None and needed.any():
            means = self.dependences[0].condition_cells(terms, self.series, owners)[0]
        for c, rows, first, inputs in build_left_out_inputs(
            self.transformed, terms, owners, needed
        ):
            yield c, rows, first if means is None else means[rows][:, owners == c], inputs


def unflag_exact_cells(
    screen: Screen, standard: Marginals, linear: Normal, cells: Cells, flags: Array
) -> Array:
    """The screen's `flags`, less those of cells that keep an exact relation of the `linear` view.

    Columns that add up to a total do so only on their own scales.
    """
    rows, flags, width = np.flatnonzero(flags.any(axis=1)), flags.copy(), flags.shape[1]
    terms = screen.build_terms(cells.take_rows(rows), standard)
    means, variances = linear.condition_cells(terms)
    exact = (variances < EXACT**2) & ((terms - means) ** 2 < _REACH**2 * variances)
    flags[rows] &= ~exact[:, :width]
    return flags


def build_uncertainty_design(design: Array, blended: Array, lead: Array) -> Array:
    """Return a number's `Uncertainty` design: that of its ridge, and three unclipped columns."""
    return np.column_stack([design, blended, np.maximum(blended, 0), lead])
