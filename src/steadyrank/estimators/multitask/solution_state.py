"""The solvers' results as entries of a saved multi-task model.

A classifier with more than two classes has one of `models` for each, and all others have one.
`linear` counts the intercept, if there is one, and the features. `width` also counts the columns
that are `added` for curves and interactions. Entries on those axes are in the solvers' units.
`groupings` are the common term, the tasks' term and each further group's.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from steadyrank.core.jit import require_floats
from steadyrank.core.noise.model import NoiseModel
from steadyrank.core.noise.quantiles import PROBITS, Quantiles
from steadyrank.core.noise.trend import Trend
from steadyrank.core.types import Array
from steadyrank.estimators.saving.records import NOISE_SHAPES, read_noise, write_noise
from steadyrank.estimators.saving.state import Part, State, has_entries
from steadyrank.solvers.mixed.covariances.diagonal import POOL_DOF, Diagonal
from steadyrank.solvers.mixed.curves.basis import MAX_ORDER, MEAN, Basis, Warps
from steadyrank.solvers.mixed.curves.slopes import Curves
from steadyrank.solvers.mixed.duplicates import Merging
from steadyrank.solvers.mixed.inference.results import Effects, JointEffects
from steadyrank.solvers.mixed.level_noise import Levels, LevelScales
from steadyrank.solvers.mixed.model import GroupPosterior, MixedModel, ResponseSummary
from steadyrank.solvers.mixed.row_weights import Noise
from steadyrank.solvers.mixed.start import Marginal
from steadyrank.solvers.mixed.terms import CONSTANT, Prior, Term
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.mixed.time.paths import CommonPath, Paths
from steadyrank.solvers.mixed.time.process import STATE_COUNT, Process
from steadyrank.solvers.mixed.variances import TaskVariances
from steadyrank.solvers.multitask.rlmtl.fit import Centre
from steadyrank.solvers.multitask.rlmtl.step1 import Penalties
from steadyrank.solvers.multitask.solution import Shared, TaskSolution

# Each entry's attribute path in a `TaskSolution`, and its shape after the axis of models. The
# entries of one table are there together or not at all, and are in the order of their classes'
# fields. A `*` in a path stands for every item of a tuple.
type _Entries = dict[str, tuple[str, str]]
_TASKS: _Entries = {
    "term_coef": ("coef", "tasks width"),
    "model_task_scores": ("scores", "tasks"),
    "dispersion": ("dispersion", "tasks"),
    "population_coef": ("shared.population", "width"),
    "usual_misfit": ("shared.usual_misfit", ""),
}
_VARIANCES: _Entries = {
    "standard_errors": ("variances.standard_errors", "tasks estimates"),
    "task_centres": ("variances.centres", "tasks width"),
    "centre_variances": ("variances.centre_variances", "tasks"),
    "slope_variances": ("variances.slope_variances", "tasks"),
}
_TERMS: _Entries = {
    "term_columns": ("shared.model.prior.terms.*.columns", "groupings _"),
    "term_components": ("shared.model.prior.terms.*.diagonal.components", "groupings _"),
    "term_variances": ("shared.model.prior.terms.*.diagonal.variances", "groupings _"),
    "term_pools": ("shared.model.prior.terms.*.diagonal.pools", "groupings _"),
    "term_units": ("shared.model.prior.terms.*.diagonal.units", "groupings _"),
    "term_loadings": ("shared.model.prior.terms.*.loadings", "groupings _ _"),
    "label_coef": ("shared.model.groups.*.means", "groups _ _"),
    "label_variances": ("shared.model.groups.*.variances", "groups _ _"),
}
_MODEL: _Entries = {
    "typical_dispersion": ("shared.model.prior.dispersion", ""),
    "mean": ("shared.model.mean", "width"),
    "mean_covariance": ("shared.model.covariance", "width width"),
    "flip_rate": ("shared.model.noise.flip_rate", ""),
    "noise_score_mean": ("shared.model.noise.score_mean", ""),
    "log_noise_variance": ("shared.model.noise.task_variance", ""),
    "noise_power": ("shared.model.noise.power", ""),
    "noise_factor": ("shared.model.noise.factor", ""),
    "response_centre": ("shared.model.marginal.centre", ""),
    "response_spread": ("shared.model.marginal.spread", ""),
    "typical_count": ("shared.model.marginal.typical_count", ""),
    "least_count": ("shared.model.marginal.least_count", ""),
    "merges_copies": ("shared.model.merging.copies", ""),
    "merges_outcomes": ("shared.model.merging.outcomes", ""),
    "weight_factor": ("shared.model.merging.factor", ""),
    "learned_tasks": ("shared.model.task_count", ""),
    "noise_variance": ("shared.model.noise_variance", ""),
    "mean_squares": ("shared.model.mean_squares", "width"),
    "feature_persistence": ("shared.model.persistence", ""),
    "level": ("shared.model.level", ""),
    "ceiling": ("shared.model.ceiling", ""),
    "attenuation": ("shared.model.attenuation", ""),
}
_LEVELS: _Entries = {
    "noisy_columns": ("shared.model.noise.level_scales.levels.columns", "noisy"),
    "noisy_signs": ("shared.model.noise.level_scales.levels.signs", "noisy"),
    "noisy_thresholds": ("shared.model.noise.level_scales.levels.thresholds", "noisy"),
    "noisy_ratios": ("shared.model.noise.level_scales.ratios", "noisy"),
}
_SHAPE: _Entries = {"slope_covariance": ("shared.model.shape", "width width")}
_INTERVALS: _Entries = {
    "interval_knots": ("shared.model.quantiles.trend.knots", "_"),
    "interval_centres": ("shared.model.quantiles.trend.centres", "_"),
    "interval_scales": ("shared.model.quantiles.trend.scales", "_"),
    "residual_quantiles": ("shared.model.quantiles.table", "probits"),
    "lowest_response": ("shared.model.quantiles.lowest", ""),
}
_EFFECTS: _Entries = {
    "effects": ("shared.model.effects.estimates", "estimates"),
    "effect_standard_errors": ("shared.model.effects.standard_errors", "estimates"),
    "effect_freedom": ("shared.model.effects.dof", "estimates"),
    "effect_between_sd": ("shared.model.effects.between_sd", "_ estimates"),
}
_JOINT_SHAPES = (
    "estimates estimates",
    "_ estimates estimates",
    "pair _",
    "_ estimates",
    "_ estimates",
)
_JOINT, _RESPONSE_JOINT = (
    {
        f"{prefix}_{name}": (f"shared.model.{path}.joint.{name}", shape)
        for name, shape in zip(JointEffects._fields, _JOINT_SHAPES, strict=True)
    }
    for prefix, path in (("effect", "effects"), ("response", "response.effects"))
)
_BETWEEN: _Entries = {"between_errors": ("shared.model.between_errors", "_ _")}
_WARPS: _Entries = {
    f"warp_{name}": (
        f"shared.model.curves.basis.warps.{name}",
        "linear _" if name == "tables" else "linear",
    )
    for name in Warps._fields
}
_CURVES: _Entries = {
    "added_factors": ("shared.model.curves.basis.factors", "added pair pair"),
    "added_scales": ("shared.model.curves.basis.scales", "added"),
    "bounds_features": ("shared.model.curves.basis.bounded", ""),
    "summary_jacobian": ("shared.model.curves.jacobian", "linear width"),
    "design_means": ("shared.model.curves.means", "width"),
    "factor_means": ("shared.model.curves.factor_means", "added pair"),
}
_RESPONSE: _Entries = {
    "response_effects": ("shared.model.response.effects.estimates", "estimates"),
    "response_standard_errors": ("shared.model.response.effects.standard_errors", "estimates"),
    "response_freedom": ("shared.model.response.effects.dof", "estimates"),
    "response_between_sd": ("shared.model.response.effects.between_sd", "_ estimates"),
    "response_summary": ("shared.model.response.coef", "linear"),
    "response_coef": ("response_coef", "tasks linear"),
    "response_factors": ("response_factors", "tasks linear"),
}
_INFORMATION: _Entries = {
    "task_information": ("information", "tasks width"),
    "within_correlation": ("shared.model.correlation", "width width"),
}
_PATH_SHAPES = "", "states", "states states", "triple _", "", "pair", ""
_PATHS, _COMMON_PATHS = (
    {
        f"{prefix}_{name}": (f"{path}.{name}", f"{axis} {shape}".strip())
        for name, shape in zip(Paths._fields, _PATH_SHAPES, strict=True)
    }
    for prefix, path, axis in (
        ("path", "paths", "tasks"),
        ("common", "shared.model.path.paths", "one"),
    )
)
_TIME: _Entries = {
    "common_variances": ("shared.model.path.process.variances", "states"),
    "timescales": ("shared.model.prior.timescales", "states"),
    "task_duration": ("shared.model.path.duration", ""),
    "repeats_periods": ("shared.model.path.repeated", ""),
    "season_lengths": ("shared.model.path.lengths", "_"),
    "season_waves": ("shared.model.curves.basis.calendar.waves", "_ triple"),
}
_SUBSPACE: _Entries = {
    "subspace": ("shared.centre.basis", "terms _"),
    "subspace_penalties": ("shared.centre.penalties.subspace", ""),
    "correction_penalties": ("shared.centre.penalties.correction", ""),
    "ridge_penalties": ("shared.centre.penalties.ridge", ""),
    "term_anchors": ("anchors", "tasks width"),
    "objectives": ("objective", ""),
}
_POOLED: _Entries = {"pooled_slopes": ("shared.centre.slopes", "terms")}
_OPTIONAL = _VARIANCES | _TERMS | _MODEL | _SHAPE | _INTERVALS | _EFFECTS | _SUBSPACE | _POOLED
_OPTIONAL |= _WARPS | _CURVES | _RESPONSE | _JOINT | _RESPONSE_JOINT | _BETWEEN | _LEVELS
_OPTIONAL |= _INFORMATION | _PATHS | _COMMON_PATHS | _TIME
# The noise models are those of the residuals and of the responses, as far as they exist.
_NOISE_PATHS = "shared.model.noise.model", "shared.model.marginal.model"


def _write_solutions(model: Any) -> State:
    noise = [_get_value(model._solutions[0], path) for path in _NOISE_PATHS]
    state: State = {
        "probit_grid": PROBITS,
        **write_noise([x for x in noise if x]),
        "is_multinomial": model._multinomial,
    }
    for name, (path, _) in (_TASKS | _OPTIONAL).items():
        values = [_get_value(solution, path) for solution in model._solutions]
        state[name] = None if values[0] is None else values
    return state


def _get_value(value: Any, path: str) -> Any:
    if value is None or not path:
        return value
    name, _, rest = path.partition(".")
    if name == "*":
        return [_get_value(item, rest) for item in value]
    return _get_value(getattr(value, name), rest)


def _list_entries(state: State, table: _Entries, k: int) -> list[Any]:
    return [state[name][k] for name in table] if has_entries(state, table) else []


def _read_term(width: int, columns: Array, *values: Array) -> Term:
    components, variances, pools, units, loadings = values
    if not (
        len(columns) == len(components) == len(loadings)
        and len(variances) == len(pools) == len(units)
        and np.isin(columns, np.arange(CONSTANT, width)).all()
        and np.isin(components, np.arange(len(variances))).all()
        and np.isin(pools, np.arange(len(POOL_DOF))).all()
    ):
        raise ValueError("its 'term_columns' do not match the terms' variances")
    return Term(columns, Diagonal(components, variances, pools, units), loadings)


def _read_model(state: State, k: int, noise: list[NoiseModel]) -> MixedModel | None:
    if not has_entries(state, _TERMS | _MODEL):
        return None
    *fields, label_coef, label_variances = _list_entries(state, _TERMS, k)
    dispersion, mean, covariance, *values = _list_entries(state, _MODEL, k)
    terms = tuple(_read_term(len(mean), *each) for each in zip(*fields, strict=True))
    groups = tuple(map(GroupPosterior, label_coef, label_variances, strict=True))
    prior = Prior(
        terms,
        dispersion,
        require_floats(found[1]) if (found := _list_entries(state, _TIME, k)) else None,
    )
    for term, labels, group in zip(prior.groups, state["group_labels"], groups, strict=True):
        if not group.means.shape == group.variances.shape == (len(labels), len(term.columns)):
            raise ValueError("its 'label_coef' does not have the shape (labels columns)")
    residual_noise, marginal_noise, *_ = *noise, None, None
    quantiles = None
    if found := _list_entries(state, _INTERVALS, k):
        table = np.interp(PROBITS, state["probit_grid"], found[3])
        quantiles = Quantiles(Trend(*found[:3]), table, *found[4:])
    response = None
    if found := _list_entries(state, _RESPONSE, k):
        response = ResponseSummary(
            found[4], _read_effects(found, _list_entries(state, _RESPONSE_JOINT, k))
        )
    scales = None
    if found := _list_entries(state, _LEVELS, k):
        if not np.isin(found[0], range(len(mean))).all():
            raise ValueError("its 'noisy_columns' are not columns of its design")
        scales = LevelScales(Levels(*found[:3]), found[3])
    noises = (
        replace(Noise(residual_noise, *values[:5]), level_scales=scales),
        Marginal(values[5], values[6], values[7], values[8], marginal_noise),
    )
    model = MixedModel(
        prior,
        mean,
        covariance,
        groups,
        *noises,
        Merging(*values[9:12]),
        *values[12:],
    )
    return replace(
        model,
        shape=next(iter(_list_entries(state, _SHAPE, k)), None),
        between_errors=next(iter(_list_entries(state, _BETWEEN, k)), None),
        effects=_read_effects(found, _list_entries(state, _JOINT, k))
        if (found := _list_entries(state, _EFFECTS, k))
        else None,
        quantiles=quantiles,
        curves=_read_curves(state, k),
        response=response,
        path=_read_common_path(state, k, prior),
        correlation=found[1] if (found := _list_entries(state, _INFORMATION, k)) else None,
    )


def _read_common_path(state: State, k: int, prior: Prior) -> CommonPath | None:
    timed = has_entries(state, _PATHS | _COMMON_PATHS | _TIME)
    if timed != (state["time_column"] is not None):
        raise ValueError("its 'time_column' does not match its terms")
    if prior.process is None:
        return None
    paths = Paths(*_list_entries(state, _COMMON_PATHS, k))
    # A kernel takes these lengths as given.
    if not (
        paths.states.shape == (1, STATE_COUNT) == (1, len(prior.process.variances))
        and paths.knots.shape[1] == 3
        and paths.pending.shape[1] == 2
    ):
        raise ValueError("its 'common_states' are not those of one process")
    variances, timescales, *others, _ = _list_entries(state, _TIME, k)
    return CommonPath(paths, Process(variances, timescales), *others)


def _read_effects(entries: list[Array], joint: list[Array]) -> Effects:
    estimates, errors, dof, between_sd = entries[:4]
    return Effects(estimates, errors, dof, between_sd, JointEffects(*joint) if joint else None)


def _read_curves(state: State, k: int) -> Curves | None:
    if not has_entries(state, _WARPS | _CURVES):
        return None
    warps = Warps(*map(require_floats, _list_entries(state, _WARPS, k)))
    factors, scales, bounded, jacobian, means, factor_means = _list_entries(state, _CURVES, k)
    # A kernel uses these as indices, and does not check them.
    if not (
        factors.shape[1] == 2
        and np.isin(factors[:, :, 0], np.arange(len(warps.lows))).all()
        and np.isin(factors[:, :, 1], np.arange(MEAN, MAX_ORDER + 1)).all()
        and warps.tables.shape[1] > 1
        and np.isfinite([warps.lows, warps.highs]).all()
        and (warps.shifts > 0).all()
        and len(warps.lows) + len(scales) == len(means)
    ):
        raise ValueError("its 'added_factors' do not match its linear columns")
    basis = Basis(warps, np.array(factors, np.int64), require_floats(scales), bounded)
    if found := _list_entries(state, _TIME, k):
        basis = basis._replace(calendar=Calendar(found[-1]))
    if basis.is_time.sum() != (basis.calendar.width if basis.calendar else 0):
        raise ValueError("its 'season_waves' do not match its columns")
    return Curves(basis, jacobian, means, factor_means)


def _read_solution(state: State, k: int, noise: list[NoiseModel]) -> TaskSolution:
    model, centre, anchors, objective = _read_model(state, k, noise), None, None, None
    if found := _list_entries(state, _SUBSPACE, k):
        centre = Centre(found[0], Penalties(*found[1:4]), *_list_entries(state, _POOLED, k))
        anchors, objective = found[4:]
    variances = TaskVariances(*found) if (found := _list_entries(state, _VARIANCES, k)) else None
    mixed = model and variances and model.shape is not None
    if not (mixed if state["method"] == "hierarchical" else centre):
        raise ValueError(f"it lacks the state of the method {state['method']!r}")
    coef, scores, dispersion, population, misfit = _list_entries(state, _TASKS, k)
    shared = Shared(model, centre, population, misfit)
    response = _list_entries(state, _RESPONSE, k)[5:]
    return replace(
        TaskSolution(shared, coef, scores, dispersion, variances, anchors, objective, *response),
        information=next(iter(_list_entries(state, _INFORMATION, k)), None),
        paths=Paths(*found) if (found := _list_entries(state, _PATHS, k)) else None,
    )


def _read_solutions(state: State) -> dict[str, Any]:
    noise = read_noise(state, len(state["noise_resolution"]))
    solutions = [_read_solution(state, k, noise) for k in range(len(state["term_coef"]))]
    return {"_solutions": solutions, "_multinomial": state["is_multinomial"]}


SOLUTIONS = Part(
    ("_solutions", "_multinomial"),
    {
        **{name: f"models {shape or 'number'}" for name, (_, shape) in _TASKS.items()},
        **{name: f"models {shape or 'number'}?" for name, (_, shape) in _OPTIONAL.items()},
        "probit_grid": "probits",
        "is_multinomial": "number",
        **NOISE_SHAPES,
    },
    _write_solutions,
    _read_solutions,
)
