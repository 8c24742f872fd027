"""A multi-task model of format version 1."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtr, stdtrit

from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.saving.records import (
    NOISE_SHAPES,
)
from steadyrank.estimators.saving.state import State
from steadyrank.estimators.saving.version1 import variances
from steadyrank.estimators.saving.version1.covariance import compute_task_covariances
from steadyrank.estimators.saving.version2 import REPAIR_ENTRIES
from steadyrank.solvers.mixed.posterior import MIN_DISCLOSED_ROWS

# The entries of version 2 that a model of version 1 may lack.
_OPTIONAL = (
    *("mean", "mean_covariance", "loadings", "drift_variances", "typical_dispersion", "level"),
    *("slope_share", "intercept_share", "flip_rate", "log_noise_centre", "log_noise_variance"),
    *("response_centre", "response_spread", "response_codes", "feature_persistence"),
    *("interval_knots", "interval_centres", "interval_scales", "residual_quantiles"),
    *("lowest_response", "least_variance"),
    *("effects", "effect_standard_errors", "effect_freedom", "effect_between_sd"),
)
_DRIFT_GRID = 3.0 ** np.arange(-3, 13)
_PROBITS = np.linspace(-4, 4, 65)
_RESIDUAL_GRID = np.sinh(0.125 * np.arange(-95, 96))


class _Widen:
    """Version 1 had no term for a first level. It gets one whose factor and coefficients are 0."""

    def __init__(self, contrasts: Contrasts, intercept: bool) -> None:
        self._missing = np.flatnonzero(contrasts.reference)
        self._missing -= np.arange(len(self._missing))
        self._first = int(intercept)

    def pad_terms(self, array: Array, axis: int = -1) -> Array:
        return np.insert(array, self._missing, 0, axis)

    def pad_width(self, array: Array, axis: int = -1, value: float = 0) -> Array:
        return np.insert(array, self._missing + self._first, value, axis)

    def pad_square(self, matrix: Array) -> Array:
        return self.pad_width(self.pad_width(matrix), 0)


def upgrade_state(old: State, contrasts: Contrasts, family: Any) -> State:
    scaling = old["_scaling"]
    widen = _Widen(contrasts, scaling.intercept)
    models = [
        _upgrade_solution(
            solution, scaling, old["task_sizes_"], widen, getattr(family, "name", family)
        )
        for solution in old["_solutions"]
    ]
    return {
        **dict.fromkeys([*_OPTIONAL, *REPAIR_ENTRIES]),
        **{name: [] for name in NOISE_SHAPES},
        **{n: None if x is None else [model[n] for model in models] for n, x in models[0].items()},
        "term_centres": widen.pad_terms(scaling.centres),
        "term_factors": widen.pad_terms(scaling.factors),
        "response_offset": scaling.offset,
        "has_intercept": scaling.intercept,
        "output_task_codes": old["_columns"],
        "probit_grid": _PROBITS,
        "is_multinomial": False,
        "group_labels": [],
        "group_columns": (),
        "common_columns": (),
        **dict.fromkeys(("exposure_column", "trials_column", "offset_column")),
        "noise_nodes": _RESIDUAL_GRID,
    }


def _upgrade_solution(
    solution: Any, scaling: Any, sizes: Array, widen: _Widen, family: Any
) -> State:
    shared = solution.shared
    model, centre, fits = shared.model, shared.centre, solution.fits
    own, slopes, rows, new_task = _upgrade_variances(fits, model and model.prior, scaling, sizes)
    pooled = centre and centre.slopes
    return {
        "term_coef": widen.pad_width(solution.coef),
        "model_task_scores": solution.scores,
        "dispersion": solution.dispersion,
        "population_coef": widen.pad_width(shared.population),
        "usual_misfit": shared.usual_misfit,
        "standard_errors": own and own.standard_errors,
        "task_centres": own and widen.pad_width(own.centres),
        "centre_variances": own and own.centre_variances,
        "slope_variances": own and own.slope_variances,
        "slope_covariance": own and widen.pad_square(slopes),
        "row_covariance": own and widen.pad_square(rows),
        "new_task_covariance": own and widen.pad_square(new_task),
        "merges_copies": False,
        "merges_outcomes": False,
        "weight_factor": 1.0,
        **(_upgrade_hierarchy(model, widen) | _upgrade_noise(model, fits, family) if model else {}),
        "subspace": centre and _upgrade_subspace(centre.basis, widen),
        "subspace_penalties": centre and centre.penalties.subspace,
        "correction_penalties": centre and centre.penalties.correction,
        "ridge_penalties": centre and centre.penalties.ridge,
        "term_anchors": centre and widen.pad_width(solution.anchors),
        "objectives": solution.objective,
        "pooled_slopes": None if pooled is None else widen.pad_terms(pooled),
    }


def _upgrade_hierarchy(model: Any, widen: _Widen) -> State:
    """Variances were not over the dispersion, and τ had a mixture, of which D takes the median."""
    prior, structure, responses = model.prior, model.prior.structure, model.responses
    dispersion, logs = prior.noise.typical, np.log(_DRIFT_GRID)
    edges = np.append(logs, logs[-1] + np.log(3)) - np.log(3) / 2
    drift = prior.drift * np.exp(np.interp(0.5, np.append(0, np.cumsum(prior.shares)), edges))
    covariance = (
        structure.mean_covariance + structure.loading_scales.sum() * structure.loading_covariance
    )
    return {
        "mean": widen.pad_width(structure.M[:, 0]),
        "mean_covariance": widen.pad_square(covariance) / dispersion,
        "loadings": widen.pad_width(structure.M[:, 1:], 0) / np.sqrt(dispersion),
        "drift_variances": widen.pad_width(drift) / dispersion,
        "typical_dispersion": dispersion,
        "slope_share": 1.0,
        "intercept_share": 1.0,
        "flip_rate": model.screen.flip_rate if model.screen else 0.0,
        "log_noise_centre": 0.0,
        "log_noise_variance": 0.5 / prior.noise.strength,
        "response_centre": responses.centre,
        "response_spread": responses.spread,
        "response_codes": np.empty(0),
        "feature_persistence": 0.0,
        "level": 0.0,
    }


def _upgrade_noise(model: Any, fits: Any, family: Any) -> State:
    """The noise had one scale, or for counts the root of the mean, and Student's intervals."""
    scale, knots = np.sqrt(model.prior.noise.typical / 2), np.zeros(1)
    state: State = {}
    if family == "binomial":
        return state
    scales, inlier = (
        np.array([scale]),
        model.screen.trust if model.screen else np.ones(len(_RESIDUAL_GRID)),
    )
    if family == "poisson":
        knots = np.geomspace(1, 1e12, 40)
        scales = scale * np.sqrt(2 * knots)
        state = {
            "response_centre": np.exp(model.responses.centre),
            "response_spread": np.exp(model.responses.centre + model.responses.spread),
        }
    elif fits:
        state = {
            "interval_knots": knots,
            "interval_centres": knots,
            "interval_scales": scales,
            "residual_quantiles": stdtrit(np.median(fits.freedom), ndtr(_PROBITS)),
            "lowest_response": -np.inf,
            "least_variance": 0.0,
        }
    return state | {
        "noise_resolution": model.responses.grain,
        "noise_atoms": (np.nan, np.nan),
        "noise_knots": knots,
        "noise_centres": 0 * knots,
        "noise_scales": scales,
        "noise_inlier": inlier,
        "noise_weight": inlier,
    }


def _upgrade_subspace(basis: Array, widen: _Widen) -> Array:
    wide = widen.pad_terms(basis, 0)
    return np.eye(len(wide)) if basis.shape[1] == len(basis) else wide  # the whole space stays so


def _upgrade_variances(
    fits: Any, prior: Any, scaling: Any, sizes: Array
) -> tuple[Any, Any, Any, Any]:
    """Return the summary, C, S and a new task's covariance."""
    if fits is None:
        return None, None, None, None
    factors, first, width = fits.uncertainty, int(scaling.intercept), len(prior.drift)
    spread = _rebuild_spread(factors, prior.drift, sizes, first)
    rows = spread.deviations.T @ spread.deviations / (spread.precision.sum() or 1.0)
    origin = np.append([1] * first, -scaling.centres * scaling.factors)
    slopes = sparse.diags_array(scaling.factors, offsets=first, shape=(width - first, width))
    contrasts = sparse.vstack([sparse.csr_array([origin]), slopes], format="csr")
    draft = variances.build_draft(compute_task_covariances(factors, prior), spread, contrasts, rows)
    shared = variances.normalize_shape(draft.shape, rows)
    return (
        variances.finish_summary(draft, spread, shared),
        shared,
        rows,
        _compute_new_task_covariance(prior),
    )


def _rebuild_spread(factors: Any, drift: Array, sizes: Array, first: int) -> variances.Spread:
    """The rows are gone, but B gives rows R with the same Hessian RᵀR = (E − BᵀB)⁻¹ − E⁻¹.

    E is τD, and a task's rows of B are orthogonal under E⁻¹.
    """
    heads, lengths = factors.starts[:-1], np.diff(factors.starts)
    R = factors.B / np.repeat(factors.tau, lengths)[:, None] / drift
    R /= np.sqrt((1 - np.vecdot(R, factors.B)).clip(1e-15))[:, None]
    sums = np.add.reduceat(R * R[:, :1], heads)
    precision, large = sums[:, 0], (sizes >= MIN_DISCLOSED_ROWS) & (sums[:, 0] > 0)
    centres = np.zeros(sums.shape)
    if first:
        centres[large], centres[:, 0] = sums[large] / precision[large, None], 1
    deviations = np.ascontiguousarray(R - R[:, :1] * np.repeat(centres, lengths, axis=0))
    return variances.Spread(centres, deviations, factors.starts, (sizes - first) * large, precision)


def _compute_new_task_covariance(prior: Any) -> Array:
    """τ is at its mean, without the far tail."""
    structure, shares = prior.structure, prior.shares
    tau = shares @ np.minimum(_DRIFT_GRID, 9 * np.exp(shares @ np.log(_DRIFT_GRID)))
    loadings = structure.M[:, 1:]
    return (
        np.diag(tau * prior.drift)
        + loadings @ loadings.T
        + structure.mean_covariance
        + structure.loading_scales.sum() * structure.loading_covariance
    )
