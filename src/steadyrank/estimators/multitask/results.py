"""The solvers' results in the user's terms: the basis, the spectrum, standard errors, tables."""

import numpy as np

from steadyrank.core.families import Family, Link
from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.multitask.scaling import TaskScaling
from steadyrank.solvers.mixed.variances import TaskVariances
from steadyrank.solvers.multitask.solution import TaskSolution


class NoUncertaintyError(ValueError, AttributeError):
    """Standard errors or intervals were asked of a method that has none."""


def compute_basis(
    solutions: list[TaskSolution], scaling: TaskScaling, contrasts: Contrasts
) -> Array:
    """Return an orthonormal basis of the shared subspace in the user's units, as columns."""
    columns = []
    for shared in (solution.shared for solution in solutions):
        if shared.centre:
            columns.append(contrasts.report_slopes(shared.centre.basis.T * scaling.factors).T)
        elif shared.model:
            loadings = shared.model.prior.task.embed_loadings(len(shared.model.mean))
            columns.append(
                scaling.report_slopes(shared.model.summarize_linearly(loadings.T), contrasts).T
            )
    stacked = np.hstack(columns)
    if len(solutions) == 1:
        return np.linalg.qr(stacked)[0]
    return np.linalg.svd(stacked, full_matrices=False)[0][:, : max(c.shape[1] for c in columns)]


def compute_spectrum(solutions: list[TaskSolution], scaling: TaskScaling) -> Array:
    """Return the singular values, over √tasks, of the standardised slopes of the usual tasks.

    Under the hierarchical method, which has a mean, these are the slopes less that mean.
    """
    rows = []
    for solution in solutions:
        coef = solution.coef[solution.scores <= max(1, solution.scores.min())]
        model = solution.shared.model
        centred = (
            model.summarize_linearly(coef - model.mean) if model and solution.variances else coef
        )
        rows.append(centred[:, int(scaling.intercept) :])
    slopes = np.vstack(rows)
    product = slopes.T @ slopes if len(slopes) > slopes.shape[1] else slopes @ slopes.T
    return np.sqrt(np.linalg.eigvalsh(product)[::-1].clip(0) / len(slopes))


def compute_noise_level(solutions: list[TaskSolution], families: tuple[Family, ...]) -> float:
    """A usual task's noise: a standard deviation, or for a GLM the root of its dispersion."""
    squared_loss = solutions[0].shared.centre and all(isinstance(x, Link) for x in families)
    variance, model = np.median(solutions[0].dispersion), solutions[0].shared.model
    if model is not None and model.response is not None:  # at the mean response
        variance *= model.response.coef[0]
    return float(np.sqrt(variance / (2 if squared_loss else 1)))


def summarize_coefficients(solution: TaskSolution) -> Array:
    """Return each task's linear summary, in a Gaussian response's own units."""
    model = solution.shared.model
    if solution.response_coef is not None:
        return solution.response_coef
    return solution.coef if model is None else model.summarize_linearly(solution.coef)


def compute_standard_errors(solutions: list[TaskSolution], contrasts: Array) -> Array:
    """Return the shape (solutions, tasks, 1 + features), the intercept's first.

    Under a Gaussian log link they are on the response's scale, to first order.
    """
    errors, solution = np.array([get_variances(x).standard_errors for x in solutions]), solutions[0]
    errors[0] = widen_errors(solution, errors[0], slice(-1))
    if (factors := solution.response_factors) is None:
        return errors
    errors[0] *= factors[:, contrasts.argmax(axis=1)]
    centres = get_variances(solution).centres[:, : contrasts.shape[1]]
    distances = np.linalg.lstsq(contrasts[1:].T, (centres - contrasts[0]).T)[0].T
    level = factors[:, 0] ** 2 * get_variances(solution).centre_variances
    errors[0, :, 0] = np.sqrt(level + np.vecdot(distances**2, errors[0, :, 1:] ** 2))
    return errors


def widen_errors(solution: TaskSolution, errors: Array, columns: slice | int) -> Array:
    """Return tasks' standard `errors` with the error of θ, from these `columns` of
    `between_errors`.

    That matters as far as a task's estimate rests on the prior, which is its share of the variance.
    """
    model = solution.shared.model
    if model is None or model.between_errors is None:
        return errors
    used, excess, harville = model.between_errors[:, columns]
    shares = errors**2 / np.maximum(used, errors**2 + 1e-300)
    return np.sqrt(errors**2 + shares**2 * (excess + (1 - shares) * harville))


def stack_classes(stacked: Array) -> Array:
    """Reorder (classes, tasks, ...) to (tasks, classes, ...), or to (tasks, ...) for one."""
    return stacked[0] if len(stacked) == 1 else np.swapaxes(stacked, 0, 1)


def summarize_typical_task(solution: TaskSolution) -> Array:
    """Return the linear summary of a typical task, under the hierarchical method."""
    model = solution.shared.model
    assert model is not None
    if model.response is not None:
        return model.response.coef
    return model.summarize_linearly(model.mean + model.level * (np.arange(len(model.mean)) == 0))


def get_variances(solution: TaskSolution) -> TaskVariances:
    """Return the summary of the tasks' posteriors, or an error if the method has none."""
    if solution.variances is None:
        raise NoUncertaintyError(
            'Standard errors and intervals need method="auto" with "auto" penalties and a '
            "Gaussian, binomial or Poisson family."
        )
    return solution.variances
