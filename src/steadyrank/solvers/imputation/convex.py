"""The convex estimator of the scaled table, read as a normal distribution for new rows.

At its optimum U D Vᵀ, each row is a ridge regression on the loadings V √D with the penalty
λ = alpha · entries. That is a factor model with W = V √(D ψ/λ) and the noise ψ.
"""

from dataclasses import replace

import numpy as np

from steadyrank.core.blocks import LocalBlocks
from steadyrank.core.scale import compute_robust_scale
from steadyrank.core.types import Array
from steadyrank.solvers.completion import result as completion
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.fitting import complete_matrix
from steadyrank.solvers.imputation.chain import MIN_NOISE
from steadyrank.solvers.imputation.factors import Factors
from steadyrank.solvers.imputation.fitting import Result, apply_bounds, fit_classifiers
from steadyrank.solvers.imputation.indicators import find_indicators
from steadyrank.solvers.imputation.marginals import (
    build_linear_marginals,
    compute_medians_and_scales,
    fit_marginals,
)
from steadyrank.solvers.imputation.model import TableModel
from steadyrank.solvers.imputation.ranges import find_ranges
from steadyrank.solvers.imputation.screen import as_terms
from steadyrank.solvers.imputation.screening import build_initial_screen, learn_noise
from steadyrank.solvers.imputation.settings import Cells, Settings


def fit_convex(
    cells: Cells, levels: list[int], settings: Settings, bounds: Array | None = None
) -> Result:
    """Huber's loss with a penalty on the nuclear norm. The arguments are those of `fit_table`."""
    centres, units = compute_medians_and_scales(cells.numbers)
    marginals = fit_marginals(cells.numbers)._replace(centres=centres, units=units, bends=0 * units)
    indicators = find_indicators(cells.codes)
    terms = as_terms(cells, marginals, indicators)
    rows, columns = (x.astype(np.int32) for x in np.indices(terms.shape).reshape(2, -1))
    seen = ~np.isnan(terms.ravel())
    entries = Triples(rows[seen], columns[seen], terms.ravel()[seen])
    requested = completion.Settings(
        alpha=settings.alpha,
        delta=settings.delta or None,
        rank=settings.rank,
        debias=False,
        tol=settings.tol,
        max_sweeps=settings.max_iter,
        seed=settings.seed,
    )
    found = complete_matrix(LocalBlocks([entries]), terms.shape, requested)
    fitted = found.model.predict_cells(rows, columns).reshape(terms.shape)

    mean, noise = (
        fitted.mean(axis=0),
        compute_robust_scale(entries.values - fitted.ravel()[seen]) ** 2,
    )
    noise = max(noise, MIN_NOISE)
    _, values, axes = np.linalg.svd(fitted - mean, full_matrices=False)
    kept = values > 1e-6 * max(values[0], 1)
    loadings = axes[kept].T * np.sqrt(values[kept] * noise / (found.alpha * seen.sum()))
    normal = Factors(mean, loadings, np.full(len(mean), noise))
    screen = build_initial_screen(cells, marginals, indicators, normal, settings.delta)
    screen, inspection = learn_noise(screen, cells)
    ranges = apply_bounds(find_ranges(cells.mask_numbers(inspection.flags).numbers), bounds)
    blend, unexplained = np.zeros((2, len(units))), normal.noise[: len(units)]
    standard = build_linear_marginals(centres, units)
    model = TableModel(screen, standard, normal, normal, blend, unexplained, ranges)
    flags = model.flag_outliers(cells)
    model = fit_classifiers(model, cells.mask_numbers(flags), cells.codes, levels)
    figures = found.spectrum, found.convergence, found.alpha, found.delta, found.scale
    result = Result(model, flags, found.model.rank, *figures)
    return replace(result, gap=found.gap, validation=found.validation)
