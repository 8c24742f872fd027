"""Multi-task regression."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.families import BUILT_IN, GAUSSIAN, QUASI_POISSON, Family
from steadyrank.core.types import Array
from steadyrank.estimators.base import Regressor
from steadyrank.estimators.cluster import is_dask, map_rows
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import check_choice, check_level
from steadyrank.estimators.multitask import state
from steadyrank.estimators.multitask.base import MultiTaskEstimator
from steadyrank.estimators.multitask.intervals import compute_interval_ends


class MultiTaskRegressor(Regressor, MultiTaskEstimator):
    """A model for each task, which borrows from similar tasks and ignores what is an outlier.

    Parameters
    ----------
    task
        The name or position of the column of X that holds each row's task. With None, all rows
        are one task, or each column of a 2-D y is a task and NaN means unobserved.
    other_groups
        Further grouping columns, or tuples of columns for nested groups. Each label has an
        intercept, and slopes where a score test shows that they vary.
    common
        Features with one slope for all tasks. One that is constant inside every task always is.
    curves
        "auto" adds curves and interactions where the data support them. A list names the numeric
        or date columns that may bend, without interactions. False is the linear model, as are the
        papers' methods and `fit_intercept=False`.
    interactions
        Pairs of features whose products are estimated without shrinkage, and reported as
        "Time:Diet=2". Each feature's own effect is then at its partner's first level, or at 0.
    time
        A column of numbers or dates that orders each task's rows. A common level and each task's
        own then move in time, with trends and seasons, and `predict` forecasts later periods.
    link
        For a Gaussian family: "identity", "log", or "auto" for the one that predicts better. With
        `curves=False` or `interactions`, "auto" is "identity".
    exposure, trials, offset
        A column with each row's exposure (Poisson) or trials (binomial), for which y is a count
        and `predict` the expected count; or with a known term of the linear predictor.
    method
        "auto" is the hierarchical model, or "rlmtl" with a penalty given or with any family but
        "gaussian", "binomial" and "poisson". "rlmtl" is Algorithm 1 of Tian, Gu and Feng.
        "spectral" takes the subspace from an SVD, "shared" forces every task into it, "separate"
        fits each task alone, and "pooled" fits one set of slopes with an intercept for each task.
    family
        "gaussian", "poisson", "binomial"; a link: "exp", "sigmoid", "softplus", "tanh"; a
        `families.GLM` or `families.Link`; or a dict from each task to one of these.
    rank
        The dimension of the shared subspace.
    subspace_penalty, correction_penalty
        λ of Step 1 and γ of Step 2.
    robust
        Whether outlier responses lose their influence and are flagged in `outliers_`.
    fit_intercept
        Whether each task has an intercept.
    standardize
        Whether the fit sees each feature at unit size. Results are always in the user's units.
    tol, max_iter
        When to stop. The hierarchical fit stops when a round moves it by under `tol` standard
        errors (default 0.02), and Step 1 when it promises under `tol` of its objective (1e-8).
    n_jobs
        The number of threads, as in scikit-learn.
    verbose
        Whether to show progress bars.

    Attributes
    ----------
    tasks_, task_sizes_
        The sorted labels, which give the order of every per-task attribute, and their rows.
    coef_, intercept_, coef_names_
        The slopes, with the shape (tasks, features); the intercepts; and the features' names.
        With curves, interactions or a log link they are average slopes, and `predict` is not
        linear in them.
    curved_features_, interactions_, link_
        The features that bend, the pairs that interact, and the link that was used.
    seasons_
        With `time`, the lengths of the seasons: in days for dates, else in the column's units.
    basis_, rank_, spectrum_
        The shared subspace as (features, rank), and the singular values of the slopes.
    task_scores_, outlier_tasks_
        How far each task is from the shared structure, and the labels with a score above 1.
    outliers_, weights_
        The flag and the final weight of each training row. `weights_` is None after `load`.
    scale_
        A usual task's noise level. Under a log link or for counts, the root of its dispersion.
    group_labels_, group_sd_
        For each of `other_groups`: its sorted labels, and the spread of their intercepts.
    anchor_coef_, objective_, subspace_penalty_, correction_penalty_
        Step 1's slopes and objective, and the penalties used. Not under the hierarchical model.
    """

    _state = state.REGRESSOR

    def __init__(
        self,
        task: Any = None,
        *,
        other_groups: Any = (),
        common: Any = (),
        curves: Any = "auto",
        interactions: Any = (),
        time: Any = None,
        link: str = "auto",
        exposure: Any = None,
        trials: Any = None,
        offset: Any = None,
        method: str = "auto",
        family: Any = "gaussian",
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
        self.link = link
        self.exposure = exposure
        self.trials = trials
        self.offset = offset
        self.method = method
        self.family = family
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

    def predict(self, X: Any) -> Any:
        """Return the expected response. A task that was not seen gets the population's."""
        if is_dask(X):
            return map_rows(X, self._copy_for_workers().predict, "prediction", float)
        predictor = self._build_predictor(X)
        mean = self._compute_mean(
            predictor.compute_means(self._solutions, type(self).__name__)[0], predictor.codes
        )
        return mean if predictor.extras.trials is None else mean * predictor.extras.trials

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """The ends of an interval that holds a new, uncorrupted response with this probability.

        Each end is missed equally often. The shape is (rows, 2), or (rows, columns of y, 2).
        """
        check_level(level)
        if is_dask(X):
            interval = partial(self._copy_for_workers().predict_interval, level=level)
            return map_rows(X, interval, ["lower", "upper"], float)
        predictor, family = self._build_predictor(X), self._list_families(self.tasks_)[0][0]
        return compute_interval_ends(
            predictor, self._solutions[0], family, level, self._scaling.offset
        )

    @property
    def link_(self) -> str:
        """The link that was used: "identity" or "log" for a Gaussian family, else "canonical"."""
        check_is_fitted(self)
        if self._solutions[0].response_coef is not None:
            return "log"
        return "identity" if self._is_gaussian() else "canonical"

    def _is_gaussian(self) -> bool:
        given = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        return all(_resolve_family(each) == GAUSSIAN for each in given)

    def _compute_mean(self, eta: Array, codes: Array) -> Array:
        if self.link_ == "log":
            return QUASI_POISSON.mean(eta)
        families, kinds = self._list_families(self.tasks_)
        if len(families) == 1:
            return families[0].mean(eta)
        # A task that was not seen has the commonest family.
        kinds = np.append(kinds, np.bincount(kinds).argmax())[codes]
        for kind, family in enumerate(families):
            eta[..., kinds == kind] = family.mean(eta[..., kinds == kind])
        return eta

    def _list_families(self, tasks: Array) -> tuple[tuple[Family, ...], Array]:
        if not isinstance(self.family, Mapping):
            return (_resolve_family(self.family),), np.zeros(len(tasks), np.int8)
        known, codes = labels.encode_labels(list(self.family), "the keys of family")
        indices = labels.find_label_codes(known, tasks, "the task column")
        if indices.min() < 0:
            missing = tasks[indices < 0][:1].tolist()[0]
            raise ValueError(f"family has no entry for the task {missing!r}.")
        given = [_resolve_family(value) for value in self.family.values()]
        families = tuple(dict.fromkeys(given))
        kinds = np.array([families.index(family) for family in given])
        return families, kinds[np.argsort(codes)][indices]


def _resolve_family(value: Any) -> Family:
    if isinstance(value, Family):
        return value
    check_choice(value, "family", BUILT_IN)
    return BUILT_IN[value]
