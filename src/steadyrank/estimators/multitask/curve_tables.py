"""A multi-task model's curves and interactions, in the user's terms."""

from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.types import Array
from steadyrank.estimators.frames import build_frame
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import check_level
from steadyrank.estimators.multitask import results
from steadyrank.estimators.multitask.curve_settings import find_curve_column
from steadyrank.estimators.multitask.tables import Tables
from steadyrank.solvers.multitask.solution import TaskSolution

_POINTS = 100


class CurveTables(Tables):
    def get_curve(
        self, feature: Any, task: Any = None, level: float = 0.95, backend: str | None = None
    ) -> Any:
        """The prediction as one number or date varies, with the other features at their averages.

        The columns are `feature`, its `value`, the `estimate` for a typical task or for `task`, and
        the ends `lower` and `upper` of a pointwise band. A typical task's band is for the shape,
        and leaves out the error of the overall level. Counts and classes keep their log scales, and
        more than two classes have a curve each. A date's value is in days since 1970.
        """
        keys, columns = self._compute_curve(feature, task, level)
        values = np.column_stack(list(columns.values()))
        return build_frame(keys, list(columns), values, backend, index=False)

    @property
    def curved_features_(self) -> list[str]:
        """The features whose effect bends, for all tasks or for each in its own way."""
        return [names[0] for names in self._list_added_terms() if len(names) == 1]

    @property
    def interactions_(self) -> list[tuple[str, ...]]:
        """The pairs of features that interact."""
        return [names for names in self._list_added_terms() if len(names) == 2]

    def _list_added_terms(self) -> list[tuple[str, ...]]:
        check_is_fitted(self)
        models = self._list_models()
        owners = self.features_.list_term_columns()
        positions = owners[self._scaling.pairs].tolist()
        if models and (curves := models[0].curves) is not None:
            factors = curves.basis.factors[~curves.basis.is_mean & ~curves.basis.is_time]
            positions += owners[factors[:, :, 0] - 1].tolist()
        pairs = sorted({tuple(sorted(set(pair))) for pair in positions})
        return [tuple(map(self.features_.get_name, pair)) for pair in pairs]

    def _compute_curve(
        self, feature: Any, task: Any, level: float
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        check_is_fitted(self)
        check_level(level)
        results.get_variances(self._solutions[0])
        position, scaling = find_curve_column(self.features_, feature, "get_curve"), self._scaling
        term = int(np.searchsorted(self.features_.list_term_columns(), position))
        column, model, code = (
            term + scaling.intercept,
            self._list_models()[0],
            self._find_task(task),
        )
        if (curves := model.curves) is None:
            # A model without curves holds no range, so its line spans two standard deviations.
            grid = np.linspace(-2, 2, _POINTS) * np.sqrt(model.mean_squares[column])
            centre = np.eye(1, len(model.mean))[0] * scaling.intercept
            rows = centre + np.outer(grid, np.arange(len(centre)) == column)
        else:
            grid, centre = curves.basis.build_grid(column, _POINTS), curves.means
            rows = curves.build_rows(column, grid)
        bands = [_compute_band(each, code, rows, centre) for each in self._solutions]
        estimates, errors = np.concatenate(bands, axis=1)
        radius = ndtri((1 + level) / 2) * errors
        ends = scaling.offset + np.array([estimates, estimates - radius, estimates + radius])
        ends = np.exp(ends) if model.response else ends
        keys = {"feature": np.full(len(estimates), self.features_.get_name(position), object)}
        if len(bands) > 1:
            keys["class"] = self.classes_.repeat(len(grid))
        values = np.tile(
            scaling.centres[term] + grid / (scaling.factors[term] or np.inf), len(bands)
        )
        return keys, {"value": values} | dict(
            zip(("estimate", "lower", "upper"), ends, strict=True)
        )

    def _find_task(self, task: Any) -> int | None:
        if task is None:
            return None
        (code,) = labels.find_label_codes(self.tasks_, np.array([task]), "task")
        if code < 0:
            raise ValueError(
                f"task={task!r} is not one of the model's, such as {self.tasks_.tolist()[0]!r}."
            )
        return int(code)


def _compute_band(solution: TaskSolution, code: int | None, rows: Array, centre: Array) -> Array:
    """Return η at the `rows`, and its standard error. `centre` is the mean training row."""
    model, own = solution.shared.model, results.get_variances(solution)
    assert model is not None
    assert model.shape is not None
    if code is None:
        variances = np.vecdot((rows - centre) @ model.covariance, rows - centre)
        return np.array(
            [rows @ model.mean + model.level, np.sqrt(model.prior.dispersion * variances.clip(0))]
        )
    distances = np.vecdot((rows - own.centres[code]) @ model.shape, rows - own.centres[code])
    variances = own.centre_variances[code] + own.slope_variances[code] * distances.clip(0)
    return np.array([rows @ solution.coef[code], np.sqrt(variances)])
