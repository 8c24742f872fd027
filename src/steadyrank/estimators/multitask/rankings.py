"""The tasks in order, with the ranks that each may truly have."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.types import Array
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.frames import build_frame
from steadyrank.estimators.inputs.checks import build_unknown_error, check_level
from steadyrank.estimators.multitask import results
from steadyrank.estimators.multitask.tables import Tables

# The expected rank is tabulated at this many values, so that the cost is linear in the tasks.
_GRID_SIZE = 400


class Rankings(Tables):
    def rank_tasks(
        self, term: str | None = None, level: float = 0.95, backend: str | None = None
    ) -> Any:
        """The tasks from the highest `estimate` down, with `rank`, `rank_lower` and `rank_upper`.

        The estimate is the effect of `term`, or without one the prediction at the average features.
        A task's true rank lies between the two ends with the probability `level`.
        """
        labels, columns = self._compute_ranks(term, level)
        keys = {self._get_column_name(self._roles.task, "task"): labels}
        return build_frame(keys, list(columns), list(columns.values()), backend)

    def _compute_ranks(self, term: str | None, level: float) -> tuple[Array, dict[str, Array]]:
        check_is_fitted(self)
        check_level(level)
        results.get_variances(self._solutions[0])
        if len(self._solutions) > 1 or not (term or self._scaling.intercept):
            raise ValueError("A ranking needs at most two classes, and an intercept or a term.")
        estimates, errors = self._estimate_tasks(term)
        if len(estimates) > 1 and np.ptp(estimates) <= 1e-9 * np.abs(estimates).max():
            raise ValueError(f"{term or 'The level'!r} is the same in all tasks, so it ranks none.")
        order = np.argsort(-estimates, kind="stable")
        estimates, errors = estimates[order], errors[order]
        ranks = 1 + np.searchsorted(-estimates, -estimates)
        lower, upper = _compute_rank_limits(estimates, errors + 1e-300, ndtri((1 + level) / 2))
        limits = {"rank_lower": np.minimum(lower, ranks), "rank_upper": np.maximum(upper, ranks)}
        return self.tasks_[order], {"estimate": estimates, "rank": ranks} | limits

    def _compute_ranking(
        self, term: str | None, group: int | None, level: float
    ) -> tuple[Array, Array, Array]:
        """Labels, their estimates and half of each interval, which is 0 if the method has none.

        Without a `term`, a task's estimate is its prediction at the average features. For counts
        and classes that is on the log scale.
        """
        check_level(level)
        if group is not None:
            model = self._list_models()[0]
            own, factor = model.groups[group], model.response.coef[0] if model.response else 1.0
            radius = ndtri((1 + level) / 2) * np.sqrt(own.variances[:, 0])
            return self.group_labels_[group], factor * own.means[:, 0], factor * radius
        estimates, errors = self._estimate_tasks(term)
        return self.tasks_, estimates, ndtri((1 + level) / 2) * errors

    def _compute_link_slopes(self, level: float) -> tuple[Array, Array | None]:
        """Return each task's slopes on the link's scale, and the half-widths of their intervals.

        Those are None for a method without intervals, and for more than two classes.
        """
        slopes, solution = self.coef_.reshape(len(self.tasks_), -1), self._solutions[0]
        if len(self._solutions) > 1 or solution.variances is None:
            return slopes, None
        if solution.response_coef is not None:
            coef = self._list_models()[0].summarize_linearly(solution.coef)
            slopes = self._scaling.report_slopes(coef, Contrasts(self.features_))
        errors = results.widen_errors(solution, solution.variances.standard_errors, slice(-1))
        return slopes, ndtri((1 + level) / 2) * errors[:, 1:]

    def _estimate_tasks(self, term: str | None) -> tuple[Array, Array]:
        solution, terms = self._solutions[0], self._list_terms().tolist()
        own, model, errors = solution.variances, solution.shared.model, 0.0 * self.intercept_
        if term is None and self._scaling.intercept:
            centre = np.eye(1, solution.coef.shape[1])[0]
            centre = model.curves.means if model and model.curves else centre
            estimates = solution.coef @ centre + self._scaling.offset
            if own is not None and model is not None and model.shape is not None:
                away = own.centres - centre
                distances = np.vecdot(away @ model.shape, away).clip(0)
                errors = np.sqrt(own.centre_variances + own.slope_variances * distances)
                errors = results.widen_errors(solution, errors, -1)
            if model and model.response:
                estimates, errors = np.exp(estimates), np.exp(estimates) * errors
        elif term in terms:
            estimates = np.column_stack([self.intercept_, self.coef_])[:, terms.index(term)]
            errors = (
                errors if own is None else self._compute_standard_errors()[0, :, terms.index(term)]
            )
        else:
            raise build_unknown_error("term", term, terms)
        return estimates, errors


def _compute_rank_limits(estimates: Array, errors: Array, z: float) -> Array:
    """Return both limits of each rank, if the tasks' true values are independent and normal.

    At a value v, the count of other tasks above it has a known mean and variance. A limit combines
    the change in that mean over z standard errors of v with z standard deviations of the count.
    """
    values = estimates + z * np.array([[1], [0], [-1]]) * errors
    grid = np.unique(np.quantile(values, np.linspace(0, 1, min(values.size, _GRID_SIZE))))
    probabilities = (ndtr((estimates - value) / errors) for value in grid)
    means, variances = np.array([(x.sum(), x @ (1 - x)) for x in probabilities]).T
    own = ndtr(z * np.array([[-1], [0], [1]]))
    counts = np.interp(values, grid, means) - own
    spreads = (np.interp(values, grid, variances) - own * (1 - own)).clip(0)
    radius = np.sqrt((counts[::2] - counts[1]) ** 2 + z**2 * (spreads[::2] + spreads[1]) / 2)
    limits = 1 + counts[1] + np.array([[-1], [1]]) * radius
    return np.rint(limits).clip(1, len(estimates)).astype(np.int64)
