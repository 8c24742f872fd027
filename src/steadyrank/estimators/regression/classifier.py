"""Sparse classification with some flipped labels."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight

from steadyrank.core.blocks import single_threaded_blas
from steadyrank.core.iterate import Convergence
from steadyrank.core.types import Array
from steadyrank.estimators.base import Classifier, Estimator
from steadyrank.estimators.inputs.checks import (
    check_alignment,
    check_auto_or_number,
    check_flag,
    check_stopping,
    check_weights,
)
from steadyrank.estimators.multitask.sources import (
    count_classes,
    encode_classes,
    join_classes,
    read_class_column,
)
from steadyrank.estimators.regression import state
from steadyrank.estimators.regression.selection import SelectsFeatures
from steadyrank.estimators.regression.terms import read_problem
from steadyrank.solvers.regression.automatic.fitting import GAP_TOL
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.logistic.fitting import Settings, fit_classes
from steadyrank.solvers.regression.logistic.likelihood import Labels, compute_probabilities

MAX_CLASSES = 100
# A prediction allows for this share of the flipped labels, some of which are the model's own
# errors.
_KEPT_FLIPS = 0.25
_GROUP_FOLDS = 5


class RobustLassoClassifier(SelectsFeatures, Classifier, Estimator):
    """A logistic or multinomial elastic net that allows for flipped labels, and needs no tuning.

    With a given `alpha`, `standardize=False` and `robust=False` it minimises

        (1/n) Σ −log softmax(xᵢᵀβ + b)[yᵢ] + α ρ ‖β‖₁ + α (1 − ρ) ‖β‖²/2

    Parameters
    ----------
    alpha
        The penalty. "auto" chooses it, the share of flipped labels and a factor that calibrates
        the probabilities, all by leaving out one row at a time.
    l1_ratio
        ρ. "auto" chooses it too, and is 1 if `alpha` or `max_features` is given.
    robust
        Allow for flipped labels, and replace feature cells that are clear outliers.
    class_weight
        None, "balanced", or a mapping from class to weight.
    max_features, cv, fit_intercept, standardize, tol, max_iter, verbose
        As in `RobustLasso`.

    Attributes
    ----------
    classes_
        The classes, sorted.
    coef_, intercept_
        A row for each class, or for two classes one: the log-odds of the second.
    outliers_
        Whether each training label is more likely flipped than not.
    flip_rate_
        The estimated share of flipped labels.
    coef_names_, feature_scales_, alpha_, l1_ratio_, validation_, dual_gap_, n_iter_
        As in `RobustLasso`.
    """

    _state = state.CLASSIFIER

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        l1_ratio: float | str = "auto",
        robust: bool = True,
        class_weight: Any = None,
        max_features: int | None = None,
        cv: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        tol: float = 1e-6,
        max_iter: int = 500,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.robust = robust
        self.class_weight = class_weight
        self.max_features = max_features
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to an array, a sparse matrix, or a data frame that may have text columns.

        `groups` labels rows that must be held out together.
        """
        with self._guard_fit():
            check_stopping(self.tol, self.max_iter)
            check_alignment(X, y, sample_weight)
            robust, intercept = (
                check_flag(getattr(self, x), x) for x in ("robust", "fit_intercept")
            )
            codes, weights = self._read_classes(y, sample_weight)
            # A class's rank by size stands in for a response, so that its name does not matter.
            ranks = np.argsort(np.argsort(np.bincount(codes), kind="stable"))[codes].astype(float)
            problem = read_problem(X, ranks, weights, intercept, type(self).__name__, True, robust)
            weights = (
                np.ones(len(codes)) if problem.solver_weights is None else problem.solver_weights
            )
            weights, limit = weights / weights.sum(), self._build_limit(problem)
            settings = Settings(
                check_auto_or_number(self.alpha, "alpha"),
                self._check_l1_ratio(),
                None if robust else 0.0,
                float(self.tol),
                self._list_splits(codes, groups, _GROUP_FOLDS),
                limit,
            )
            model = LassoModel(
                problem.matrix,
                ranks,
                weights,
                fit_intercept=intercept,
                standardize=check_flag(self.standardize, "standardize"),
                max_iter=self.max_iter,
                distinct=limit is not None,
            )
            labels, size = (
                Labels(codes, weights, float(1 / (weights @ weights))),
                len(self.classes_),
            )
            with single_threaded_blas:
                best, self.validation_ = fit_classes(model, labels, size, settings)
            fits, shifts = best.solution.fits, intercept * (best.shifts - best.shifts[0])
            coef = best.scale * np.array([fit.coef for fit in fits])
            levels = (
                best.scale * np.array([fit.intercept for fit in fits]) + shifts[size - len(fits) :]
            )
            self.intercept_ = (
                levels - coef @ model.centre + self._store_terms(problem, coef, model.spread)
            )
            self._store_columns(self.features_.width, self.features_.names)
            self.alpha_, self.flip_rate_ = sum(best.penalty), best.labels.flip_rate
            self.l1_ratio_ = best.penalty.l1 / self.alpha_ if self.alpha_ else 1.0
            self.outliers_ = (best.labels.compute_inliers(best.held_out) < 0.5) & (weights > 0)
            self.dual_gap_, self.n_iter_ = (
                best.solution.gap,
                max(1, *(fit.iterations for fit in fits)),
            )
            if limit is None:
                self._warn_if_short(Convergence(GAP_TOL, self.dual_gap_, self.tol, self.n_iter_))
        return self

    def decision_function(self, X: Any) -> Array:
        """Return each class's logit, or for two classes the log-odds of the second."""
        logits = self._compute_linear_predictor(X)
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> Array:
        """Return the probability that each of `classes_` is a row's true class."""
        logits, size = self._compute_linear_predictor(X).T, len(self.classes_)
        probabilities = compute_probabilities(
            np.vstack([0 * logits, logits]) if size == 2 else logits
        ).T
        # n rows cannot show that a label is an outlier less often than once in about 2n.
        least = 0.0 if self.validation_ is None else 0.5 / (len(self.outliers_) + size)
        floor = max(_KEPT_FLIPS * self.flip_rate_, least) / (size - 1)
        return floor + (1 - size * floor) * probabilities

    def predict(self, X: Any) -> Array:
        """Return the most likely class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _read_classes(self, y: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        """Store the classes. Return each row's, and its weight."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not len(column := read_class_column(y)):
            raise ValueError("y has no rows.")
        self.classes_ = join_classes([count_classes(column)])
        codes, size = encode_classes(column, self.classes_), len(self.classes_)
        weights = check_weights(sample_weight, len(codes))
        if (
            present := int(np.count_nonzero(np.bincount(codes, weights)))
        ) < 2 or size > MAX_CLASSES:
            raise ValueError(
                f"y must have 2 to {MAX_CLASSES} classes, "
                f"but has {present} class{'es' * (present != 1)}."
            )
        if self.class_weight is not None:
            factors = compute_class_weight(
                self.class_weight,
                classes=self.classes_,
                y=self.classes_[codes],
                sample_weight=weights,
            )
            weights = factors[codes] * (1 if weights is None else weights)
        return codes, weights

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
