"""From a table with missing values and outlier cells to its `TableModel`."""

from dataclasses import dataclass, replace

import numpy as np

from steadyrank.core.iterate import Convergence, select_worst
from steadyrank.core.losses import HUBER_THRESHOLD
from steadyrank.core.types import Array
from steadyrank.solvers.imputation import factors
from steadyrank.solvers.imputation.categories import fit_classifier
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.dependence import fit_dependence
from steadyrank.solvers.imputation.factors import Factors
from steadyrank.solvers.imputation.group_constants import find_constant_columns
from steadyrank.solvers.imputation.marginals import (
    MASS,
    Marginals,
    build_linear_marginals,
    compute_moments,
)
from steadyrank.solvers.imputation.model import (
    EXACT,
    TableModel,
    Views,
    build_uncertainty_design,
    unflag_exact_cells,
)
from steadyrank.solvers.imputation.ranges import Ranges, find_ranges
from steadyrank.solvers.imputation.relations import find_relations
from steadyrank.solvers.imputation.ridge import fit_ridge
from steadyrank.solvers.imputation.scatter import fit_scatter
from steadyrank.solvers.imputation.screening import OWN_VALUES, fit_screen
from steadyrank.solvers.imputation.series import Series
from steadyrank.solvers.imputation.settings import Cells, Normal, Settings
from steadyrank.solvers.imputation.uncertainty import fit_uncertainty
from steadyrank.solvers.validation import ValidationCurve

# A table is learned from this many values of each column; more would not change the model.
# One with more than 400 columns makes do with fewer.
_MAX_VALUES, _MIN_VALUES, _MAX_CELLS = 10_000, 2000, 4_000_000
# A row with a value beyond this many standard deviations weighs as one at that distance.
_LEVERAGE = 4.0
# The views are learned again if `unflag_exact_cells` removed flags.
_ROUNDS = 2
# The share of missing values for which a table without any prepares.
_THINNING = 0.3
_INPUTS, _HINGES = 10, 32


@dataclass(frozen=True)
class Result:
    """`flags` are of the training cells. The other figures are of the scaled table.

    `alpha` is the penalty that keeps `rank` factors, and `scale` the typical column's noise. Only
    the convex estimator has a duality `gap` and a `validation` curve.
    """

    model: TableModel
    flags: Array
    rank: int
    spectrum: Array
    convergence: Convergence
    alpha: float
    delta: float
    scale: float
    gap: float = np.nan
    validation: ValidationCurve | None = None

    @property
    def rank_capped(self) -> bool:
        """Whether a search for the rank would have ended at its limit."""
        return isinstance(self.model.transformed, Factors) and self.rank >= factors.LARGEST_RANK


def sample_learning_rows(
    cells: Cells, seed: int, most: int = _MAX_VALUES, order: Array | None = None
) -> Array | slice:
    """Random rows among which each column has enough values, or all that it has.

    With `order`, they are the first in it.
    """
    count, width = len(cells.numbers), cells.numbers.shape[1] + cells.codes.shape[1]
    requested = min(max(_MAX_CELLS // width, _MIN_VALUES), most)
    if count <= requested:
        return slice(None)
    order = np.random.default_rng(seed).permutation(count) if order is None else order
    chosen = np.zeros(count, bool)
    chosen[order[:requested]] = True
    first = cells.take_rows(order[:requested])
    for seen in (
        *~np.isnan(cells.numbers.T[np.isnan(first.numbers).any(axis=0)]),
        *(cells.codes.T[(first.codes < 0).any(axis=0)] >= 0),
    ):
        chosen[order[seen[order]][:requested]] = True
    return np.flatnonzero(chosen)


def fit_table(
    cells: Cells,
    levels: list[int],
    settings: Settings,
    bounds: Array | None = None,
    series: Series | None = None,
) -> Result:
    """`levels` counts each category's levels. `bounds` has the numbers' lows and highs, as rows
    in which NaN leaves the choice to the data.
    """
    screen, inspection, weights, screened = fit_screen(cells, settings)
    flags, transformed = inspection.flags, screen.normal
    for _ in range(_ROUNDS):
        inlier_cells = cells.mask_numbers(flags)
        standard = _standardize_columns(inlier_cells.numbers, screen.marginals)
        terms, standard_terms = (
            screen.build_terms(inlier_cells),
            screen.build_terms(inlier_cells, standard),
        )
        transformed, first = settings.run_em(transformed, terms, weights)
        old, (means, new) = compute_moments(terms)[1], compute_moments(standard_terms)
        start = transformed.rescale_terms(means, (new + 1e-9) / (old + 1e-9))
        # On its own scale, a skewed column's largest row would decide every slope.
        leverages = np.fmax.reduce((standard_terms / _LEVERAGE) ** 2, axis=1, initial=1)
        linear, second = settings.run_em(start, standard_terms, weights / leverages)
        if np.array_equal(
            flags, flags := unflag_exact_cells(screen, standard, linear, cells, inspection.flags)
        ):
            break

    width = cells.numbers.shape[1]
    rank, noise, spectrum = compute_factor_structure(linear, len(terms))
    ranges = apply_bounds(find_ranges(inlier_cells.numbers), bounds)
    model = TableModel(
        screen, standard, transformed, linear, np.zeros((2, width)), noise[:width], ranges
    )
    model = replace(model, relations=find_relations(linear, inlier_cells.numbers, standard))
    if series is not None:
        pairs = (transformed, terms), (linear, standard_terms)
        dependences = tuple(fit_dependence(*pair, series) for pair in pairs)
        constant = find_constant_columns(cells, series.groups)
        model = replace(model, dependences=dependences, constant=constant, series=series)
    thinned = (
        _mask_complete_rows(inlier_cells, settings.seed)
        if isinstance(transformed, Chain)
        else inlier_cells
    )
    views, values = model.build_views(thinned), standard_terms[:, :width]
    model = replace(model, blend=_fit_blend_weights(views, values))
    if isinstance(transformed, Chain):
        model = _fit_ridges(model, transformed, views, values)
    model = fit_classifiers(model, thinned, cells.codes, levels).select_series(None)
    scale, loops = float(np.sqrt(np.median(noise))), select_worst([screened, first, second])
    alpha = settings.alpha or float(spectrum[min(rank, len(spectrum) - 1)]) / terms.size
    delta = settings.delta or HUBER_THRESHOLD * scale
    return Result(model, flags, rank, spectrum, loops, alpha, delta, scale)


def apply_bounds(ranges: Ranges, bounds: Array | None) -> Ranges:
    """Return a copy that applies the `bounds` that are not NaN."""
    if bounds is None:
        return ranges
    lows, highs = np.where(np.isnan(bounds), ranges[:2], bounds)
    return ranges._replace(lows=lows, highs=highs)


def fit_classifiers(
    model: TableModel, inputs: Cells, codes: Array, levels: list[int]
) -> TableModel:
    """Add a classifier for each column of `codes`, learned from the other `inputs` of its rows."""
    found = {}
    for c, rows, first, terms in model.build_category_inputs(
        model.screen.build_terms(inputs), codes >= 0
    ):
        found[c] = fit_classifier(first, terms, model.owners == c, codes[rows, c], levels[c])
    return replace(model, classifiers=[found[c] for c in range(len(levels))])


def compute_factor_structure(normal: Normal, rows: int) -> tuple[int, Array, Array]:
    """Return the number of factors, each term's variance without them, and the singular values.

    A full covariance is scaled by each term's variance given all others. Its factors are the
    components that then stand out from those of noise, which reach (1 + √(terms/rows))².
    """
    size = len(normal.mean)
    if isinstance(normal, Factors):
        values = np.linalg.svd(normal.loadings, compute_uv=False) * np.sqrt(rows)
        edge = np.sqrt(np.median(normal.noise)) * (np.sqrt(rows) + np.sqrt(size))
        return len(values), normal.noise, np.append(values, values.min(initial=edge))[:size]
    rests = 1 / np.diag(normal.precision)
    inverses, axes = np.linalg.eigh(normal.precision * np.sqrt(np.outer(rests, rests)))
    strong = inverses * (1 + np.sqrt(size / rows)) ** 2 < 1
    noise = rests * (1 - axes[:, strong] ** 2 @ (1 - inverses[strong]))
    return (
        int(strong.sum()),
        noise,
        np.sqrt(rows * np.linalg.svd(np.linalg.inv(normal.precision), compute_uv=False)),
    )


def _mask_complete_rows(cells: Cells, seed: int) -> Cells:
    """Half of the complete rows get another row's missing values, or random ones if no row has any.

    A ridge would extrapolate badly to a pattern of missing values that it had never seen beside a
    value.
    """
    missing, rng = (
        np.hstack([np.isnan(cells.numbers), cells.codes < 0]),
        np.random.default_rng(seed),
    )
    whole = ~missing.any(axis=1)
    patterns = missing[~whole] if missing.any() else rng.random(missing.shape) < _THINNING
    rows = np.flatnonzero(whole & (rng.random(len(missing)) < 0.5))
    missing[rows] = patterns[rng.integers(len(patterns), size=len(rows))]
    numbers, codes = np.hsplit(missing, [cells.numbers.shape[1]])
    return Cells(cells.mask_numbers(numbers).numbers, np.where(codes, -1, cells.codes))


def _standardize_columns(numbers: Array, marginals: Marginals) -> Marginals:
    """Return each column in its standard deviations, found without squaring the user's units."""
    scaled = build_linear_marginals(marginals.centres, marginals.units).transform_cells(numbers)
    means, deviations = compute_moments(scaled)
    units = marginals.units * np.where(deviations > 1e-12, deviations, 1)
    return build_linear_marginals(marginals.centres + marginals.units * means, units)


def _fit_blend_weights(views: Views, values: Array) -> Array:
    """Least squares of the linear view's misses, with a prior of one value on an even blend."""
    seen = ~np.isnan(values)
    misses = np.where(seen, values - views.means, 0)
    lead, spread = seen * views.lead, seen * np.sqrt(views.variances)
    sizes = np.vecdot(spread.T, spread.T) + 1e-300
    offsets = [np.vecdot(x.T, spread.T) / sizes for x in (misses, lead)]
    lead, prior = lead - offsets[1] * spread, sizes / np.maximum(seen.sum(axis=0), 1)
    shares = (np.vecdot(lead.T, misses.T) + prior / 2) / (np.vecdot(lead.T, lead.T) + prior)
    shares = shares.clip(0, 1)
    return np.array([shares, offsets[0] - shares * offsets[1]])


def _fit_ridges(model: TableModel, transformed: Chain, views: Views, values: Array) -> TableModel:
    """Each column's inputs are the terms with the largest plain and partial correlations."""
    covariance, relevance = (
        np.linalg.inv(transformed.precision),
        np.zeros(transformed.precision.shape),
    )
    for matrix in (transformed.precision, covariance):
        relevance += np.abs(matrix) / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    np.fill_diagonal(relevance, -1)
    blended, marginals, seen = model.blend_views(views), model.screen.marginals, ~np.isnan(values)
    atoms = model.standard.transform_cells(marginals.atoms[None, :, 0])[0]
    lows, highs = model.standard.transform_cells(np.array([model.ranges.lows, model.ranges.highs]))
    ridges, scatters, uncertainties = {}, {}, {}
    # A cell that an exact relation or its group gives away shows nothing of the noise.
    seen &= views.variances > np.minimum(EXACT**2, 0.01 * views.variances.max(axis=0))
    if model.constant is not None:
        seen &= ~model.constant[: len(atoms)]
    varied = (seen & (values != atoms)).any(axis=0) & (marginals.units > 0)
    for j in np.flatnonzero((seen.sum(axis=0) >= OWN_VALUES) & varied).tolist():
        rows = np.flatnonzero(seen[:, j])
        x, start, spread = values[rows, j], blended[rows, j], np.sqrt(views.variances[rows, j])
        chosen = np.argsort(-relevance[j].round(9), kind="stable")[:-1][:_INPUTS]
        targets = ((x - start) / spread)[:, None]
        inputs = Chain(transformed.mean[chosen], np.linalg.inv(covariance[np.ix_(chosen, chosen)]))
        first, terms = start[:, None], views.terms[rows]
        ridges[j], design, left_out = fit_ridge(first, terms, chosen, inputs, targets, _HINGES)
        expected = np.clip(start + spread * left_out[:, 0], lows[j], highs[j])
        atom = atoms[j] if marginals.masses[j] > MASS else None
        scatters[j] = fit_scatter(x, expected, spread, atom)
        residuals = targets - ridges[j].predict_outputs(design)
        # A model of the variance is steady, but misses the few rows that are far noisier.
        variances = scatters[j].compute_variance(expected, spread)
        variances = np.maximum(variances, (variances + (x - expected) ** 2) / 2) / spread**2
        design = build_uncertainty_design(design, start, views.lead[rows, j])
        uncertainties[j] = fit_uncertainty(design, residuals, variances)
    return replace(model, ridges=ridges, scatters=scatters, uncertainties=uncertainties)
