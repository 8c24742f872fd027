"""What every steadyrank estimator has in common."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.iterate import Convergence
from steadyrank.core.progress import track_stage
from steadyrank.estimators import scores
from steadyrank.estimators.cluster import is_dask
from steadyrank.estimators.display.describe import describe_model
from steadyrank.estimators.display.progress import show_progress
from steadyrank.estimators.display.summary import Summary
from steadyrank.estimators.inputs.checks import check_alignment
from steadyrank.estimators.inputs.table import as_floats
from steadyrank.estimators.saving import storage
from steadyrank.estimators.saving.state import Part
from steadyrank.estimators.warn import warn_if_unconverged


class Estimator(BaseEstimator):
    """Subclasses have a `verbose` parameter, and do their work inside `_guard_fit`."""

    verbose: bool
    # All that a fit leaves on the estimator, and so all that a model file holds.
    _state: ClassVar[tuple[Part, ...]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly `path`, atomically. `steadyrank.load` reads it."""
        storage.save_estimator(self, path)

    def summary(self) -> Summary:
        """The fitted model in words and tables. Print it, or let a notebook display it."""
        return describe_model(self)

    @contextmanager
    def _guard_fit(self) -> Iterator[None]:
        """Surround a fit: a failed one leaves the estimator as it was."""
        before = dict(self.__dict__)
        try:
            with (
                show_progress(type(self).__name__) if self.verbose else nullcontext(),
                track_stage("fitting"),
            ):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _store_columns(self, count: int, names: list[Any] | None) -> None:
        self.n_features_in_ = count
        self.__dict__.pop("feature_names_in_", None)
        if names is not None and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _warn_if_short(self, convergence: Convergence) -> None:
        warn_if_unconverged(convergence, type(self).__name__)


class Regressor(RegressorMixin):
    """scikit-learn's regressor, with the same check on the order of rows as `fit` has."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions for X."""
        check_is_fitted(self)
        if is_dask(X):
            return scores.compute_dask_r2(self, X, y, sample_weight)
        check_alignment(X, y, sample_weight)
        weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
        return super().score(X, as_floats(y, "y"), weights)


class Classifier(ClassifierMixin):
    """scikit-learn's classifier, whose `score` takes every type of class that `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        check_is_fitted(self)
        if is_dask(X):
            return scores.compute_dask_accuracy(self, X, y, sample_weight)
        check_alignment(X, y, sample_weight)
        return scores.compute_accuracy(self, X, y, sample_weight)
