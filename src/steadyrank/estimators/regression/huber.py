"""What RobustLasso and TraceRegressor share: their settings and their fitted attributes."""

import numbers
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from steadyrank.core.types import Array
from steadyrank.estimators.base import Estimator, Regressor
from steadyrank.estimators.inputs.checks import check_auto_or_number, check_flag, check_stopping
from steadyrank.estimators.means import Means, compute_mean_sums
from steadyrank.solvers.regression.automatic.fitting import Result, Settings


class HuberRegression(Regressor, Estimator):
    """A penalised Huber regression that tunes and debiases itself."""

    alpha: float | str
    delta: float | str
    debias: bool
    fit_intercept: bool
    n_folds: int
    tol: float
    max_iter: int
    random_state: Any

    def _build_settings(self) -> Settings:
        check_stopping(self.tol, self.max_iter)
        if not isinstance(self.n_folds, numbers.Integral) or self.n_folds < 2:
            raise ValueError(
                f"n_folds must be a number of folds, at least 2, not {self.n_folds!r}."
            )
        return Settings(
            alpha=check_auto_or_number(self.alpha, "alpha"),
            delta=check_auto_or_number(self.delta, "delta", zero=False, infinite=True),
            debias=check_flag(self.debias, "debias"),
            fit_intercept=check_flag(self.fit_intercept, "fit_intercept"),
            tol=float(self.tol),
            folds=int(self.n_folds),
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )

    def _store_result(self, result: Result, y: Array, weights: Array | None) -> None:
        self.coef_, self.intercept_ = result.coef, result.intercept
        self.alpha_, self.delta_, self.debias_ = result.alpha, result.delta, result.share
        self.scale_, self.validation_ = result.scale, result.validation
        self.outliers_ = result.inlier < 0.5
        self.corruption_ = np.where(self.outliers_, y - result.fitted, 0.0)
        self._means = Means.from_sums(compute_mean_sums(y, result.fitted, self.outliers_, weights))
        self.dual_gap_, self.n_iter_ = result.convergence.reached, result.convergence.iterations
