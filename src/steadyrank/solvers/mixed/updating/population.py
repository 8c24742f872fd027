"""What the tasks share after an update: μ, the effects, and the common process."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from steadyrank.core.jit import require_floats
from steadyrank.core.linalg import compute_root, invert_precision
from steadyrank.core.types import Array
from steadyrank.solvers.mixed.factorization import CommonPosterior, solve_common
from steadyrank.solvers.mixed.inference.results import Effects
from steadyrank.solvers.mixed.model import MixedModel, ResponseSummary
from steadyrank.solvers.mixed.time.calendar import Calendar
from steadyrank.solvers.mixed.time.paths import extend_knots
from steadyrank.solvers.mixed.time.process import STATE_COUNT, advance_states

# The effects keep this share of the precision of μ's prior, which keeps collinear columns finite.
_PRIOR_SHARE = 1e-4


def build_innovations(model: MixedModel, periods: Array) -> Calendar | None:
    """Return the columns of the common process from the model's last period through `periods`."""
    if model.path is None:
        return None
    calendar, last = (
        Calendar(np.zeros((0, 3)), model.path.process.timescales),
        model.path.paths.last,
    )
    return calendar.add_process(np.append(last, periods[periods > last]), range(STATE_COUNT))


def build_prior_root(model: MixedModel, calendar: Calendar | None) -> Array:
    """Return a root of the covariance over φ of δμ, and then of the `calendar`'s coefficients."""
    root = compute_root(model.covariance)
    if calendar is None or model.path is None:
        return root
    units = np.append(1, calendar.timescales[1:]) * np.sqrt(model.prior.dispersion)
    initial = compute_root(model.path.paths.covariances[0]) / units[:, None]
    variances = model.path.process.variances[calendar.components[STATE_COUNT:]]
    return block_diag(root, initial, np.diag(np.sqrt(variances)))


def update_population(
    model: MixedModel, common: CommonPosterior, schur: Array, root: Array, contrasts: Array
) -> MixedModel:
    """Return the model with δμ. `schur` and the prior's `root` are for the columns of `common`."""
    width = len(model.mean)
    covariance = (common.root @ common.root.T)[:width, :width]
    new = replace(model, mean=model.mean + common.mean[:width], covariance=covariance)
    if model.effects is None:
        return new
    before, after = _solve_unshrunk(model, schur, root, contrasts.shape[1])
    contrasts = model.expand_contrasts(contrasts)
    change = contrasts @ (after.mean - before.mean)
    sizes = [np.linalg.norm(contrasts @ x.root, axis=1) + 1e-300 for x in (before, after)]
    ratios = np.minimum(sizes[1] / sizes[0], 1)
    new = replace(new, effects=_move_effects(model.effects, change, ratios))
    if (response := model.response) is None:
        return new
    # On the response's scale, a change is worth what a standard error is.
    units = np.nan_to_num(
        response.effects.standard_errors / (model.effects.standard_errors + 1e-300)
    )
    effects = _move_effects(response.effects, units * change, ratios)
    coef = response.coef.copy()
    coef[1:] += response.coef[0] * model.summarize_linearly(common.mean[:width])[1:]
    return replace(new, response=ResponseSummary(coef, effects))


def advance_common_path(
    model: MixedModel,
    common: CommonPosterior,
    calendar: Calendar | None,
    periods: Array,
    counts: Array,
) -> tuple[MixedModel, float]:
    """Return the model at the last of the `periods`, and what its intercept gained by that."""
    if model.path is None or calendar is None:
        return model, 0.0
    old, own = model.path.paths, slice(len(model.mean), None)
    periods, counts = (x[periods > old.last] for x in (periods, counts))
    last = np.append(old.last, periods)[-1:]
    loadings = calendar.build_states(last)[0]
    states = advance_states(old.states, last - old.last, calendar.timescales)
    states += loadings @ common.mean[own]
    gain = float(states[0, 0])
    values = model.path.compute_values(periods) + calendar.build_values(periods, common.mean[own])
    knots = extend_knots(old.knots, np.array([periods, values, counts]), np.array([0, len(counts)]))
    knots[:, 1] -= gain
    states[0, 0] = 0
    paths = old._replace(last=last, states=states, knots=knots)
    mean = model.mean + gain * np.eye(1, len(model.mean))[0]
    if (effects := model.effects) is not None:
        estimates = effects.estimates + gain * np.eye(1, len(effects.estimates))[0]
        effects = effects._replace(estimates=estimates)
    return replace(model, mean=mean, effects=effects, path=model.path._replace(paths=paths)), gain


def _solve_unshrunk(
    model: MixedModel, schur: Array, root: Array, linear_width: int
) -> tuple[CommonPosterior, CommonPosterior]:
    """Return δμ without the prior of the linear columns, before the new rows and with them."""
    width, size = len(model.mean), len(root)
    removed = (1 - _PRIOR_SHARE) / model.prior.common.diagonal.expand_variances()
    removed[linear_width:] = 0
    old = np.zeros((size + 1, size + 1))
    old[:width, :width] = invert_precision(require_floats(model.covariance), np.zeros(width))[
        0
    ] - np.diag(removed)
    old[:width, size] = removed * model.mean
    # The process's coefficients are taken in coordinates with a unit prior.
    change = block_diag(np.eye(width), root[width:, width:], 1)
    added, precisions = change.T @ schur[: size + 1, : size + 1] @ change, np.arange(size) >= width
    solved = (solve_common(x, 1.0 * precisions) for x in (old, old + added))
    before, after = (CommonPosterior(x.mean[:width], x.root[:width]) for x in solved)
    return before, after


def _move_effects(effects: Effects, change: Array, ratios: Array) -> Effects:
    """The standard errors shrink by the model's `ratios`, and keep the sandwich's correction."""
    if (joint := effects.joint) is not None:
        products = np.outer(ratios, ratios)
        joint = joint._replace(
            covariance=products * joint.covariance, strata=products * joint.strata
        )
    return effects._replace(
        estimates=effects.estimates + change,
        standard_errors=ratios * effects.standard_errors,
        joint=joint,
    )
