"""Multi-task classification."""

from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from steadyrank.core.families import BINOMIAL, Family
from steadyrank.core.types import Array
from steadyrank.estimators.base import Classifier
from steadyrank.estimators.cluster import is_dask, map_rows
from steadyrank.estimators.multitask import state
from steadyrank.estimators.multitask.base import MultiTaskEstimator
from steadyrank.estimators.multitask.sources import read_class_column


class MultiTaskClassifier(Classifier, MultiTaskEstimator):
    """A logistic model for each task, which borrows from similar tasks and ignores flipped labels.

    The parameters and attributes are those of `MultiTaskRegressor`, without `family`, `link`,
    `exposure`, `trials` and `offset`, and with `classes_`. Curves and effects are on the log-odds.
    With more than two classes, `coef_` has the shape (tasks, classes, features), and the default
    model is multinomial; the other methods fit each class against the rest. The columns of a 2-D y
    hold classes as numbers.
    """

    _classifies = True
    _state = state.CLASSIFIER

    def __init__(
        self,
        task: Any = None,
        *,
        other_groups: Any = (),
        common: Any = (),
        curves: Any = "auto",
        interactions: Any = (),
        time: Any = None,
        method: str = "auto",
        rank: Any = "auto",
        subspace_penalty: Any = "auto",
        correction_penalty: Any = "auto",
        robust: bool = True,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float | None = None,
        max_iter: int = 500,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.task = task
        self.other_groups = other_groups
        self.common = common
        self.curves = curves
        self.interactions = interactions
        self.time = time
        self.method = method
        self.rank = rank
        self.subspace_penalty = subspace_penalty
        self.correction_penalty = correction_penalty
        self.robust = robust
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """As in `MultiTaskRegressor`. The first rows must hold all `classes`, if those
        are given.
        """
        if classes is not None:
            expected = set(np.unique(classes).tolist())
            known = self.classes_ if hasattr(self, "classes_") else np.unique(read_class_column(y))
            if expected != set(known.tolist()):
                raise ValueError(
                    f"classes is {sorted(expected)}, but the first rows hold {known.tolist()}. "
                    "They must hold every class."
                )
        return super().partial_fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of the second class, or with more than two, a score for each."""
        eta = self._build_predictor(X).compute_means(self._solutions, type(self).__name__)
        return eta[0] if len(eta) == 1 else np.moveaxis(eta, 0, -1)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of `classes_`, along the last axis."""
        if is_dask(X):
            return map_rows(
                X, self._copy_for_workers().predict_proba, self.classes_.tolist(), float
            )
        eta = self.decision_function(X)
        if len(self.classes_) == 2:
            return np.stack([expit(-eta), expit(eta)], axis=-1)
        return softmax(eta if self._multinomial else log_expit(eta), axis=-1)

    def predict(self, X: Any) -> Any:
        """Return the most likely class. A task that was not seen gets the population's."""
        if is_dask(X):
            dtype = object if self.classes_.dtype.kind == "U" else self.classes_.dtype
            return map_rows(X, self._copy_for_workers().predict, "prediction", dtype)
        eta = self.decision_function(X)
        return self.classes_[(eta > 0).astype(int) if len(self.classes_) == 2 else eta.argmax(-1)]

    def _list_families(self, tasks: Array) -> tuple[tuple[Family, ...], Array]:
        return (BINOMIAL,), np.zeros(len(tasks), np.int8)
