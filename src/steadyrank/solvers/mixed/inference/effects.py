"""The population's effects: generalised least squares for μ, free of the prior that shrinks it.

A row counts by its inlier probability alone. The fit also discounts heavy tails and noisy tasks,
which would move an effect from the mean under skewed noise, and whose weights a covariance could
not take as given.
"""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.linalg import clip_eigenvalues
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import reml
from steadyrank.solvers.mixed.equation import WorkingRows, reweight_rows
from steadyrank.solvers.mixed.factorization import BlockFit, CommonPosterior, solve_common
from steadyrank.solvers.mixed.inference import (
    aliasing,
    correlations,
    sandwich,
    satterthwaite,
    separation,
)
from steadyrank.solvers.mixed.inference.results import (
    Effects,
    JointEffects,
    Request,
    compute_strata_part,
)
from steadyrank.solvers.mixed.inference.satterthwaite import Information
from steadyrank.solvers.mixed.irls import State
from steadyrank.solvers.mixed.row_weights import RowWeights, compute_inlier_weights
from steadyrank.solvers.mixed.terms import Prior
from steadyrank.solvers.multitask.data import TaskBlock

# θ takes a further step while that would gain this much log-likelihood for each variance.
_MIN_GAIN, _MAX_STEPS = 0.02, 3
# A task mean's prior is flat at this multiple of its variance.
_FLAT_FACTOR = 1e4


class Inference:
    """The unpenalised solution for the first equation of a `state`, from which effects follow.

    If the state holds a sample of the tasks, `whole` has all their rows and their Schur complement.
    """

    def __init__(
        self, state: State, request: Request, whole: tuple[Blocks[TaskBlock], Array] | None
    ) -> None:
        self._state, self._request, self._whole = state, request, whole
        equation, width = state.equations[0], request.contrasts.shape[1]
        data, slopes = equation.data, equation.solution.common.mean[:width]
        # What a sample shows of aliasing or separation may not hold for all rows.
        self._aliased, self._reduction = aliasing.find_aliases(data, request)
        if whole and self._aliased[request.columns >= 0].any():
            self._aliased, self._reduction = aliasing.find_aliases(whole[0], request)
        working = data.apply(
            _weight_inliers, equation.working, state.weights, state.noise.model is None
        )
        self._separation = np.zeros((0, len(request.columns)))
        if state.summary.intercept and not data.map(attrgetter("quadratic"))[0]:
            found = separation.find_separation(data, slopes)
            if whole and len(found.directions):
                found = separation.find_separation(whole[0], slopes)
            moves = found.directions @ (self._reduction @ request.contrasts).T
            self._separation = moves * (
                np.abs(moves) > 1e-9 * np.abs(request.contrasts).max(axis=1)
            )
            eta = equation.predictors.apply(attrgetter("eta"))
            working = separation.replace_separated_rows(data, working, eta, found)
        # A probe that is one coefficient needs no contrast of its own.
        compound = np.count_nonzero(request.probes, axis=1) > 1
        self._probes, last = request.probes[compound], len(request.columns) - 1
        own = np.abs(request.probes).argmax(axis=1)
        self._probe_indices = np.where(compound, last + np.cumsum(compound), own)
        self._working = working
        self._solve_unpenalized()

    @property
    def mean(self) -> Array:
        """The estimate of μ."""
        return self._common.mean

    def estimate_effects(self, contrasts: Array) -> Effects:
        """Row j of `contrasts` gives reported coefficient j from all columns of the design."""
        request, prior, known = self._request, self._prior, ~self._aliased
        between = [
            prior.dispersion * x.compute_contrast_variances(contrasts)
            for x in (self._task, *prior.groups)
        ]
        estimates, contrasts = (
            self.reduce_estimates(contrasts @ self.mean),
            self._reduction @ contrasts,
        )
        covariance, strata, dof, sandwich_dof = self._estimate_covariance(contrasts)
        tests = np.bincount(request.tests)
        test_dof = [
            tests / np.bincount(request.tests, x[self._probe_indices]) for x in (dof, sandwich_dof)
        ]
        own = np.maximum(dof[: len(known)], compute_strata_part(strata, np.eye(len(known))))
        constant = ~request.contrasts.any(axis=1)
        null_space = (np.eye(len(known)) - self._reduction).T[~known & ~constant]
        joint = JointEffects(covariance, strata, np.array(test_dof), self._separation, null_space)
        errors, missing = np.sqrt(covariance.diagonal().clip(0)), np.where(known, 1, np.nan)
        return Effects(estimates, errors * missing, missing / own, np.sqrt(between), joint)

    def reduce_estimates(self, estimates: Array) -> Array:
        """Return reported `estimates` with the aliased ones as NaN, and their part in the
        others.
        """
        return np.where(self._aliased, np.nan, self._reduction @ estimates)

    def _solve_unpenalized(self) -> None:
        equation, limits = self._state.equations[0], self._state.summary.limits
        prior, width = equation.prior, self._request.contrasts.shape[1]
        information = Information.create(prior, equation.solution.scores, limits)
        stepped = satterthwaite.step_variances(prior, information, limits.max_variance)
        diagonal_term, relative = correlations.remove_subspace(stepped.task)
        stepped = stepped.replace_term(1, diagonal_term)
        # φ follows the new weights, and the terms keep their variances.
        before, after = equation.working.sum(
            _sum_squares, self._working, equation.solution.scores.fits
        )
        if np.isfinite(information.dof):
            stepped = stepped.scale_variances((before + 1e-300) / (after + 1e-300))
        # Curves keep their penalty. A faint ridge keeps collinear columns and separable classes
        # finite.
        diagonal = prior.common.diagonal
        ceilings = np.maximum(limits.max_variance, equation.solution.common.mean[:width] ** 2)
        precisions = 1e-10 * np.abs(equation.solution.schur.diagonal()[:width]) + 1 / ceilings
        variances = np.append(1 / precisions, stepped.common.diagonal.variances[width:])
        if (basis := self._state.basis) is not None:
            variances[diagonal.components[basis.list_mean_columns()]] *= _FLAT_FACTOR
        common = prior.common._replace(diagonal=diagonal._replace(variances=variances))
        for _ in range(_MAX_STEPS):
            prior = stepped.replace_term(0, common)
            solution = equation.solve_rows(self._working, prior)
            flat = float(solution.scores.terms[0].dof[:width].sum())
            prior = replace(
                prior, dispersion=reml.profile_dispersion(prior, solution.scores, limits, flat)
            )
            information = Information.create(prior, solution.scores, limits)
            stepped = satterthwaite.step_variances(prior, information, limits.max_variance)
            if _compute_gain(prior, stepped, information) < _MIN_GAIN:
                break
        self._task = correlations.restore_subspace(prior.task, relative, 1.0)
        self._share = correlations.compute_working_share(self._state.summary.task_count)
        if relative.size:
            term = correlations.restore_subspace(prior.task, relative, self._share)
            prior = prior.replace_term(1, term)
            solution = equation.solve_rows(self._working, prior)
            information = Information.create(prior, solution.scores, limits)
        self._prior, self._solution, self._information = prior, solution, information
        self._common = solution.common
        if self._whole is not None:
            self._common = self._solve_like(self._whole[1])

    def _solve_like(self, schur: Array) -> CommonPosterior:
        return solve_common(schur, 1 / self._prior.common.diagonal.expand_variances())

    def _estimate_covariance(self, contrasts: Array) -> tuple[Array, ...]:
        """Return the covariance and the strata, and two reciprocal degrees of freedom for the
        coefficients and then the compound probes: in all, and of the sandwich.
        """
        state, solution, prior, probes = self._state, self._solution, self._prior, self._probes
        equation, known = state.equations[0], ~self._aliased
        if not known.any():
            size, floor = len(known), np.full(len(known) + len(probes), 1e-9)
            return np.zeros((size, size)), np.zeros((2, size, size)), floor, floor
        root, basis = _factor_covariance(contrasts @ solution.common.root, known)
        weights = solution.common.pad_root()[:, : len(basis)] @ basis
        units = sandwich.normalize_rows(np.vstack([root, probes @ root]))
        loadings = np.array(self._task.loadings, order="C")
        model_dof, strata = satterthwaite.compute_model_dof(
            solution, prior, self._information, weights, units, loadings
        )
        examined = np.isin(np.arange(len(units)), self._probe_indices if len(known) > 1 else 0)
        examined &= units.any(axis=1)
        modelled, dof, sandwich_dof = np.eye(basis.shape[1]), model_dof, 0 * model_dof
        if loadings.size:
            removed = np.sqrt(1 - self._share) * loadings
            modelled += solution.systems.sum(correlations.sum_correlation_part, weights, removed)
            # A correlation between tasks has no more degrees of freedom than their number less 1.
            shares = np.minimum(3 * np.abs(1 - np.vecdot(units @ modelled, units)), 1)
            dof = model_dof = np.maximum(model_dof, shares / max(state.summary.task_count - 1, 1))
        covariance = modelled
        if examined.any():
            arguments = (
                solution,
                prior,
                modelled,
                weights,
                units,
                examined,
                state.summary.ties is not None,
            )
            correction = sandwich.correct_covariance(equation.data, self._working, *arguments)
            change = correction.covariance
            # Rows without events have equal residuals, which show no variance.
            change = clip_eigenvalues(change) if len(self._separation) else change
            covariance = covariance + change
            sandwich_dof = correction.weights**2 * correction.reciprocal_dof
            dof = model_dof + np.maximum(sandwich_dof - correction.weights**2 * model_dof, 0)
        if solution.shocks is not None:
            covariance = covariance + solution.shocks.compute_serial_part(solution.common, weights)
        if self._whole is not None:
            sample = self._solve_like(equation.solution.schur)
            before, after = (
                _factor_covariance(contrasts @ x.root, known)[0] for x in (sample, self._common)
            )
            root = after @ np.linalg.solve(before[known], root[known])
        factor = 1.0
        if state.noise.flip_rate:
            complete, missing = equation.data.sum(
                _sum_label_information, self._working, state.weights
            )
            factor = complete / max(complete - missing, complete / 4)
        root = root * np.sqrt(factor * prior.dispersion)
        strata = root @ np.concatenate([np.eye(len(modelled))[None], strata]) @ root.T
        return root @ covariance @ root.T, strata, dof.clip(1e-9, 1), sandwich_dof + 1e-9


def _factor_covariance(factors: Array, known: Array) -> tuple[Array, Array]:
    """Return L and an orthonormal Q with `factors` = L Qᵀ. Only the `known` rows are not 0.

    L is the symmetric root of the correlations, so it does not depend on the rows' order or units.
    """
    scales = np.linalg.norm(factors[known], axis=1, keepdims=True) + 1e-300
    left, values, right = np.linalg.svd(factors[known] / scales, full_matrices=False)
    root = np.zeros((len(known), len(left)))
    root[known] = scales * left * values.clip(1e-15) @ left.T
    return root, (left @ right).T


def _compute_gain(prior: Prior, stepped: Prior, information: Information) -> float:
    pairs = zip(prior.terms[1:], stepped.terms[1:], strict=True)
    step = np.concatenate(
        [new.diagonal.variances / old.diagonal.variances - 1 for old, new in pairs]
    )
    return float(step @ information.gradient) / (4 * max(len(step), 1))


def _weight_inliers(
    block: TaskBlock, working: WorkingRows, weights: RowWeights, has_labels: bool
) -> WorkingRows:
    if has_labels:
        return working
    inliers = weights._replace(robust=compute_inlier_weights(weights), noise=np.ones(len(block.y)))
    return reweight_rows(working.expansion, inliers)


def _sum_squares(old: WorkingRows, new: WorkingRows, fit: BlockFit) -> Array:
    squares = fit.residuals**2
    return np.array([squares.sum(), squares @ (new.precision / old.precision)])


def _sum_label_information(block: TaskBlock, working: WorkingRows, weights: RowWeights) -> Array:
    """Return the information if it were known which labels are flipped, and Louis's
    missing part.
    """
    residuals = (block.y - working.expansion.mean).clip(-1, 1)
    missing = block.weights * weights.inlier * (1 - weights.inlier) * residuals**2
    return np.array([working.precision.sum(), missing.sum()])
