"""A table's model together with its `Rules`, under either solver."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from steadyrank.core.types import Array
from steadyrank.solvers.imputation.fitting import Result, sample_learning_rows
from steadyrank.solvers.imputation.marginals import compute_extremes
from steadyrank.solvers.imputation.rules import classify_masses, round_outwards
from steadyrank.solvers.imputation.settings import Cells, Settings

# The screen takes a row whose cells are all far for a noisy one. So a cell is also an outlier
# beyond this multiple of the furthest inlier's score in its column, and beyond this score.
_MARGIN, _MIN_SCORE = 3.0, 20.0
_LEARNED_ROWS = 2000


def fit_with_rules(
    solve: Callable[[Cells, list[int], Settings, Array], Result],
    cells: Cells,
    levels: list[int],
    settings: Settings,
    bounds: Array,
) -> Result:
    """The other arguments are those of `fit_table`. Cells outside the `bounds` are outliers."""
    if settings.delta == np.inf or not cells.numbers.size:
        return solve(cells, levels, settings, bounds)
    rules = classify_masses(
        cells.take_rows(sample_learning_rows(cells, settings.seed, _LEARNED_ROWS))
    )
    rules = rules._replace(limits=np.where(np.isfinite(bounds), bounds, rules.limits))
    known = rules.mark_outliers(cells.numbers)
    cells = cells.mask_numbers(known) if known.any() else cells
    result = solve(cells, levels, settings, bounds)
    flags = result.model.confirm_flags(cells, result.flags & ~rules.mark_masses(cells.numbers))
    marginals = result.model.screen.marginals
    scores = np.abs(marginals.transform_cells(compute_extremes(cells.mask_numbers(flags).numbers)))
    radius = np.fmax(round_outwards(_MARGIN * scores + settings.delta), _MIN_SCORE) * [[-1], [1]]
    far = np.where(marginals.units > 0, marginals.invert_cells(radius)[0], np.nan)
    rules = rules._replace(limits=np.where(np.isnan(rules.limits), far, rules.limits))
    return replace(result, model=replace(result.model, rules=rules), flags=known | flags)
