"""From entries and settings to a fitted matrix, by the variational or the convex estimator."""

from dataclasses import replace
from functools import partial

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.completion.calibration import find_natural_bounds, match_total
from steadyrank.solvers.completion.convex.fit import fit_convex
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.intervals import fit_intervals
from steadyrank.solvers.completion.layout import arrange_entries
from steadyrank.solvers.completion.ordering import find_ordering
from steadyrank.solvers.completion.result import Result, Settings
from steadyrank.solvers.completion.variational.feature_prior import find_axes
from steadyrank.solvers.completion.variational.fit import fit_variational


def complete_matrix(
    source: Blocks[Triples],
    shape: tuple[int, int],
    settings: Settings,
    features: tuple[Array | None, Array | None] = (None, None),
) -> Result:
    """Fit a low-rank matrix of this `shape` to the entries of `source`.

    `features` has for each side None, or a centred row for each line.
    """
    ordering = find_ordering(source, shape)
    ordered = ordering.orient_pair(
        *(
            x if x is None else x[np.argsort(c)]
            for x, c in zip(features, ordering.codes, strict=True)
        )
    )
    axes = [
        x if x is None else find_axes(x, c) for x, c in zip(ordered, ordering.counts, strict=True)
    ]
    left, right = (
        x if x is None else (x @ a).astype(np.float32) for x, a in zip(ordered, axes, strict=True)
    )
    # Without biases the centre is 0. It lies inside a bound, so that shrinking meets the bound.
    center_limit = 0.9 * settings.max_abs if settings.biases else 0.0
    lay_out = partial(
        arrange_entries, source, ordering, center_limit=center_limit, seed=settings.seed
    )
    if settings.debias:
        result, entries = fit_variational(
            lambda link: replace(lay_out(np.float32, link=link), features=(left, right)), settings
        )
    else:
        result = fit_convex(lay_out(np.float64), settings)
    rows, columns = (
        margin if a is None else replace(margin, coefficients=a @ margin.coefficients)
        for margin, a in zip((result.model.rows, result.model.columns), axes, strict=True)
    )
    model = replace(result.model, rows=rows, columns=columns)
    if settings.debias:
        model = replace(model, quantiles=fit_intervals(entries, model))
    if settings.bounds is None:
        model = replace(model, bounds=find_natural_bounds(source, ordering.restore_codes(model)))
    if settings.debias and settings.biases:
        model = match_total(entries, model)
    # The user's own limits only clip: what they cut off is not made up for elsewhere.
    low, high = np.clip(settings.bounds or model.bounds, -settings.max_abs, settings.max_abs)
    return replace(
        result, model=replace(ordering.restore_codes(model), bounds=(float(low), float(high)))
    )
