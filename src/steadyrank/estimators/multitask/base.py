"""What the multi-task regressor and classifier share: fit, transfer, update and the linear
predictor.
"""

import copy
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from steadyrank.core.blocks import Blocks, create_thread_pool
from steadyrank.core.families import BINOMIAL, GAUSSIAN, POISSON, Family
from steadyrank.core.progress import track_stage
from steadyrank.core.types import Array
from steadyrank.estimators.base import Estimator
from steadyrank.estimators.cluster import is_dask
from steadyrank.estimators.design.contrasts import Contrasts
from steadyrank.estimators.design.repairs import RepairsFeatures
from steadyrank.estimators.inputs import labels
from steadyrank.estimators.inputs.checks import (
    check_auto_or_number,
    check_auto_or_rank,
    check_choice,
    check_flag,
    check_stopping,
)
from steadyrank.estimators.inputs.table import Table
from steadyrank.estimators.means import Means, compute_mean_sums
from steadyrank.estimators.multitask import interactions, limits, results
from steadyrank.estimators.multitask.curve_settings import choose_curves
from steadyrank.estimators.multitask.curve_tables import CurveTables
from steadyrank.estimators.multitask.distributed import ClusterSource
from steadyrank.estimators.multitask.effect_tests import EffectTests
from steadyrank.estimators.multitask.grouping import Grouped, Layout
from steadyrank.estimators.multitask.prediction import Predictor
from steadyrank.estimators.multitask.rankings import Rankings
from steadyrank.estimators.multitask.roles import Roles
from steadyrank.estimators.multitask.scaling import TaskScaling, rescale_block
from steadyrank.estimators.multitask.sources import FindRoles, LocalSource, Source
from steadyrank.estimators.multitask.times import SEASONS
from steadyrank.solvers.mixed.inference.results import Request
from steadyrank.solvers.mixed.link import convert_to_log_link
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.updating.update import update_solutions
from steadyrank.solvers.multitask import methods
from steadyrank.solvers.multitask.data import TaskBlock
from steadyrank.solvers.multitask.solution import (
    TaskSolution,
    forecast_paths,
    merge_solutions,
    take_tasks,
)

METHODS = ("auto", "rlmtl", "spectral", "shared", "separate", "pooled")


class MultiTaskEstimator(CurveTables, EffectTests, Rankings, RepairsFeatures, Estimator):
    """A classifier with more than two classes holds one solution for each; all others hold one."""

    task: Any
    method: str
    rank: Any
    subspace_penalty: Any
    correction_penalty: Any
    curves: Any
    interactions: Any
    time: Any
    robust: bool
    fit_intercept: bool
    standardize: bool
    tol: float | None
    max_iter: int
    n_jobs: int | None

    _classifies = False

    @abstractmethod
    def _list_families(self, tasks: Array) -> tuple[tuple[Family, ...], Array]:
        """Return the distinct families, and each task's position among them."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each task.

        Weights are relative precisions: only their ratios count. Rows of weight 0 are left out.
        """
        with self._guard_fit(), create_thread_pool(self.n_jobs) as pool:
            with track_stage("Grouping the rows by task"):
                source = self._build_source(X, y, sample_weight, self._find_roles)
                self.features_ = source.build_features(
                    check_flag(self.fit_intercept, "fit_intercept")
                )
                self._roles, self.group_labels_ = source.roles, source.find_group_labels()
                layout = self._build_layout(source, source.classes)
                self.method_ = self._resolve_method(layout)
                limits.refuse_classes(source.classes)
                pairs = interactions.find_pairs(self.features_, self.interactions)
                limits.refuse_roles(layout, self.method_, len(pairs))
                layout = replace(
                    layout, allow_missing=True, robust=check_flag(self.robust, "robust")
                )
                grouped = self._group_rows(source, layout, pool)
                self._repairs = grouped.repairs
                scaling = TaskScaling.from_blocks(
                    grouped.data, check_flag(self.standardize, "standardize")
                )
                self._scaling = replace(scaling, pairs=pairs)
                settings = self._build_settings()
                if self._roles.time is not None:
                    limits.refuse_one_period(grouped.data)
                data, restore = grouped.data.apply(rescale_block, self._scaling), grouped.restore
                precision = grouped.precision
                del grouped
            if source.classes is not None:
                self.classes_ = source.classes
            solved = methods.solve_tasks(data, settings)
            if (model := solved.solutions[0].shared.model) and model.response:
                data = data.apply(convert_to_log_link, -self._scaling.offset)
                self._scaling = replace(self._scaling, offset=0.0)
            self._store_rows(data, precision, solved, restore)
            del data
            self._multinomial = self.method_ == "hierarchical" and len(solved.solutions) > 1
            self._columns = source.column_codes if source.columns else None
            self.n_iter_ = solved.convergence.iterations
            self._store_solutions(source.tasks, source.sizes, solved.solutions)
            self._warn_if_short(solved.convergence)
        return self

    def transfer(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A new fitted model: the old tasks unchanged, plus the new ones in X.

        Its `outliers_` has one flag for each row of this X.
        """
        check_is_fitted(self)
        if self.task_position_ is None and self._columns is None:
            raise ValueError("transfer needs a model that was fitted with `task` or with a 2-D y.")
        model = copy.copy(self)
        with model._guard_fit(), create_thread_pool(self.n_jobs) as pool:
            source = self._build_source(X, y, sample_weight, self._get_known_roles)
            tasks, old_indices, indices = model._join_tasks(source, renumber=True)
            if (known := np.isin(indices, old_indices)).any():
                raise ValueError(
                    f"The task {tasks[indices[known][:1]].tolist()[0]!r} is already in the model "
                    f"({known.sum()} such tasks in all). transfer adds new tasks; partial_fit also "
                    "takes new rows of known ones."
                )
            grouped, order = (
                model._group_new_rows(source, pool),
                np.argsort(np.append(old_indices, indices)),
            )
            data, shared = grouped.data, [x.shared for x in self._solutions]
            solved = methods.transfer_tasks(data, shared, self._multinomial, self._build_settings())
            model._store_rows(data, grouped.precision, solved, grouped.restore)
            merged = [
                merge_solutions(pair, order)
                for pair in zip(self._solutions, solved.solutions, strict=True)
            ]
            model._store_solutions(tasks, np.append(self.task_sizes_, source.sizes)[order], merged)
            self._warn_if_short(solved.convergence)
        return model

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take in new rows of known and new tasks, without the old rows. Unfitted, this is `fit`.

        The coefficients, the effects and the levels in time move on. The variances, the curves and
        the further groups stay as they were learned. `outliers_` is for the rows of this X.
        """
        if not hasattr(self, "tasks_"):
            return self.fit(X, y, sample_weight)
        if self.method_ != "hierarchical":
            raise ValueError(f'partial_fit needs method="auto", not {self.method_!r}. Fit again.')
        with self._guard_fit(), create_thread_pool(self.n_jobs) as pool:
            source = self._build_source(X, y, sample_weight, self._get_known_roles)
            tasks, old_indices, indices = self._join_tasks(source, renumber=False)
            codes, sizes = np.full(len(tasks), -1), np.bincount(indices, source.sizes, len(tasks))
            codes[old_indices] = np.arange(len(old_indices))
            sizes[old_indices] += self.task_sizes_
            grouped, codes = self._group_new_rows(source, pool), codes[indices]
            if self._roles.time is not None:
                arguments = self._solutions[0], codes, source.tasks, self._scaling.time
                limits.refuse_earlier_rows(grouped.data, *arguments, self._roles.dated)
            solved = update_solutions(
                grouped.data, self._solutions, self.task_sizes_, codes, self._build_options()
            )
            order = np.argsort(np.append(old_indices, indices[codes < 0]))
            own = [take_tasks(solved.solutions[0], order[indices])]
            self._store_rows(
                grouped.data, grouped.precision, solved._replace(solutions=own), grouped.restore
            )
            self._store_solutions(
                tasks, sizes.astype(np.int64), [take_tasks(x, order) for x in solved.solutions]
            )
            self.n_iter_ = solved.convergence.iterations
            self._warn_if_short(solved.convergence)
        return self

    @property
    def task_position_(self) -> int | None:
        """The position of the task column in the training table."""
        return self._roles.task

    @property
    def output_tasks_(self) -> Array:
        """After a fit to a 2-D y: the task of each column of `predict`, which follows y's order."""
        check_is_fitted(self)
        if self._columns is None:
            raise AttributeError("output_tasks_ exists only after a fit to a 2-D y.")
        return self.tasks_[self._columns]

    @property
    def coef_se_(self) -> Array:
        """The standard error of each entry of `coef_`, under `method="auto"`."""
        check_is_fitted(self)
        return results.stack_classes(self._compute_standard_errors()[:, :, 1:])

    @property
    def intercept_se_(self) -> Array:
        """The standard error of each entry of `intercept_`, under `method="auto"`."""
        check_is_fitted(self)
        return results.stack_classes(self._compute_standard_errors()[:, :, 0])

    def _build_source(self, X: Any, y: Any, sample_weight: Any, roles: FindRoles) -> Source:
        kind = ClusterSource if is_dask(X) else LocalSource
        return kind(X, y, sample_weight, roles, self._classifies)

    def _find_roles(self, table: Table) -> tuple[Roles, int | None]:
        roles = Roles.find_columns(table, self.get_params(deep=False))
        return roles, roles.task

    def _get_known_roles(self, table: Table) -> tuple[Roles, int | None]:
        task = [] if self._roles.task is None else [self._roles.task]
        return self._roles, next(
            iter(self.features_.locate_columns(table, task, type(self).__name__)), None
        )

    def _build_layout(self, source: Source, classes: Array | None) -> Layout:
        features, families = self.features_, self._list_families(source.tasks)
        return Layout(
            features, *families, features.baseline, self._roles, self.group_labels_, classes
        )

    def _group_rows(
        self, source: Source, layout: Layout, pool: ThreadPoolExecutor | None
    ) -> Grouped:
        limits.refuse_oversize(source, layout, self.method_)
        grouped = source.group_rows(layout, pool)
        if not self._classifies:
            limits.refuse_responses(grouped.data, source.tasks)
        if self._roles.time is not None and self._roles.groups:
            names = self._roles.get_group_names(self.features_.names)
            limits.refuse_crossed_groups(grouped.data, names)
        return grouped

    def _store_rows(
        self, data: Blocks[TaskBlock], precision: Any, solved: methods.Solved, restore: Any
    ) -> None:
        flags, solution = solved.weights.apply(_flag_outliers), solved.solutions[0]
        self.outliers_ = restore(flags, "outlier")
        self.weights_ = restore(solved.weights.apply(_get_final_weights, precision), "weight")
        self._means = Means(None, None, None, None)
        if not self._classifies:
            arguments = solution, self._scaling.offset
            self._means = Means.from_sums(
                data.sum(_compute_mean_sums, flags, precision, *arguments)
            )

    def _copy_for_workers(self) -> Self:
        """A copy for the workers, without the flags that refer to the cluster."""
        check_is_fitted(self)
        model = copy.copy(self)
        model.outliers_ = model.weights_ = None
        return model

    def _is_gaussian(self) -> bool:
        return False

    def _resolve_penalties(self) -> tuple[float | None, float | None]:
        return (
            check_auto_or_number(self.subspace_penalty, "subspace_penalty", infinite=True),
            check_auto_or_number(self.correction_penalty, "correction_penalty", infinite=True),
        )

    def _resolve_method(self, layout: Layout) -> str:
        check_choice(self.method, "method", METHODS)
        if self.method != "auto":
            return self.method
        standard = layout.families in ((GAUSSIAN,), (BINOMIAL,), (POISSON,))
        return "hierarchical" if standard and self._resolve_penalties() == (None, None) else "rlmtl"

    def _build_settings(self) -> methods.Settings:
        return methods.Settings(
            self.method_, self._build_options(), *self._resolve_penalties(), self.tol
        )

    def _build_options(self) -> Options:
        check_stopping(1.0 if self.tol is None else self.tol, self.max_iter)
        contrasts, scaling = Contrasts(self.features_), self._scaling
        common = np.isin(self.features_.list_term_columns(), self._roles.common)
        first, pairs = int(scaling.intercept), scaling.pairs
        tol = self.tol if self.method_ == "hierarchical" else None
        return Options(
            np.pad(common, (first, len(pairs)), constant_values=(False, True)),
            np.array([len(each) for each in self.group_labels_], np.int64),
            self._build_request(contrasts),
            -scaling.offset,
            check_auto_or_rank(self.rank, len(contrasts)),
            check_flag(self.robust, "robust"),
            tol or methods.MIXED_TOL,
            self.max_iter,
            tuple(
                slice(x.start + first, x.stop + first) for x, _ in self.features_.list_level_terms()
            ),
            *choose_curves(self, self.features_, first, len(pairs)),
            np.pad(
                np.isin(np.arange(len(common)), pairs),
                (first, len(pairs)),
                constant_values=(False, True),
            ),
            len(pairs),
            task_means=bool(first),
            season_lengths=tuple(
                x / scaling.time.step for x in SEASONS.values() if self._roles.dated
            ),
        )

    def _build_request(self, contrasts: Contrasts) -> Request:
        scaling, first = self._scaling, int(self._scaling.intercept)
        products = interactions.list_reported_products(contrasts, scaling.pairs)[0]
        columns = first + np.concatenate([[-1], contrasts.kept, len(scaling.factors) + products])
        tests = interactions.list_tests(self.features_, scaling.pairs)
        probes = np.vstack(
            [np.empty((0, len(columns))), *(x.centring @ x.hypothesis for x in tests)]
        )
        numbers = np.arange(len(tests)).repeat([len(x.centring) for x in tests])
        return Request(scaling.build_reporting_matrix(contrasts), columns, probes, numbers)

    def _join_tasks(self, source: Source, renumber: bool) -> tuple[Array, Array, Array]:
        """Return all labels, and the indices among them of the old tasks and of the source's.

        The columns of a 2-D y follow. With `renumber`, unnamed ones go on from the old ones.
        """
        new = source.tasks
        if (self._columns is not None) != bool(source.columns):
            shape = "one column" if self._columns is None else "a column for each task"
            raise ValueError(
                f"This model was fitted to a y with {shape}, so new rows need that too."
            )
        unnamed = source.columns and new.dtype.kind == self.tasks_.dtype.kind == "i" and new[0] == 0
        if renumber and unnamed:
            new = new + self.tasks_[-1] + 1
        tasks, (old_indices, indices) = labels.unify_labels([self.tasks_, new], "the task column")
        if self._columns is not None:
            added = indices[source.column_codes]
            self._columns = np.append(
                old_indices[self._columns], added[~np.isin(added, old_indices)]
            )
        return tasks, old_indices, indices

    def _group_new_rows(self, source: Source, pool: ThreadPoolExecutor | None) -> Grouped:
        """Return the rows in the solvers' units, with features repaired as in training."""
        layout, known = self._build_layout(source, getattr(self, "classes_", None)), self._repairs
        layout = replace(
            layout, allow_missing=known.accepts_missing, robust=self.robust, cleaner=known.cleaner
        )
        grouped = self._group_rows(source, layout, pool)
        self._repairs = replace(grouped.repairs, cleaner=known.cleaner, profile=known.profile)
        return replace(grouped, data=grouped.data.apply(rescale_block, self._scaling))

    def _store_solutions(self, tasks: Array, sizes: Array, solutions: list[TaskSolution]) -> None:
        scaling, contrasts = self._scaling, Contrasts(self.features_)
        self._solutions, self.tasks_, self.task_sizes_ = solutions, tasks, sizes
        self._store_columns(self.features_.width, self.features_.names)
        self.coef_names_ = interactions.list_names(contrasts, scaling.pairs)
        for name in (
            "anchor_coef_",
            "objective_",
            "subspace_penalty_",
            "correction_penalty_",
        ):
            self.__dict__.pop(name, None)
        coef = np.array([results.summarize_coefficients(solution) for solution in solutions])
        self.intercept_, self.coef_ = map(
            results.stack_classes, scaling.report_coefficients(coef, contrasts)
        )
        self.basis_ = results.compute_basis(solutions, scaling, contrasts)
        self.rank_ = self.basis_.shape[1]
        self.task_scores_ = np.max([solution.scores for solution in solutions], axis=0)
        self.outlier_tasks_ = tasks[self.task_scores_ > 1]
        self.spectrum_, self.validation_ = (
            results.compute_spectrum(solutions, scaling)[: len(contrasts)],
            None,
        )
        self.scale_ = results.compute_noise_level(solutions, self._list_families(tasks)[0])
        centre = solutions[0].shared.centre
        if centre is not None:
            anchors = np.array([solution.anchors for solution in solutions])
            self.anchor_coef_ = results.stack_classes(
                scaling.report_coefficients(anchors, contrasts)[1]
            )
            self.objective_ = sum(solution.objective or 0.0 for solution in solutions)
            self.subspace_penalty_ = centre.penalties.subspace
            self.correction_penalty_ = centre.penalties.correction

    def _build_predictor(self, X: Any) -> Predictor:
        check_is_fitted(self)
        table, crossed = Table(X), self._columns is not None
        codes = np.zeros(len(table), np.int32) if self._columns is None else self._columns
        if self.task_position_ is not None:
            index = self.features_.locate_columns(
                table, [self.task_position_], type(self).__name__
            )[0]
            codes = labels.find_label_codes(
                self.tasks_, table.get_column(index), table.describe_column(index)
            )
            labels.warn_unseen(int((codes < 0).sum()), table.describe_column(index))
        extras = self._roles.read_extras(
            table, self.features_, self.group_labels_, type(self).__name__
        )
        model = self._solutions[0].shared.model
        arguments = (
            table,
            codes,
            crossed,
            extras,
            self._repairs,
            None if model is None else model.curves,
            extras.times is not None and self._list_families(self.tasks_)[0] == (POISSON,),
        )
        return Predictor(self.features_, self._scaling, *arguments)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not self._classifies
        tags.input_tags.allow_nan = True
        return tags


def _flag_outliers(weights: Array) -> Array:
    return weights[0] < 0.5


def _get_final_weights(weights: Array, precision: Array | float) -> Array:
    return weights[1] * precision


def _compute_mean_sums(
    block: TaskBlock,
    flags: Array,
    precision: Any,
    solution: TaskSolution,
    offset: float,
) -> Array:
    model = solution.shared.model
    block = block if model is None else model.prepare_block(block.materialize_design())
    eta = block.compute_predictor(solution.coef[block.tasks])
    if model is not None and block.groups is not None:
        eta += model.predict_groups(block.X, block.groups)[0]
    if block.times is not None:
        eta += forecast_paths(solution, block.repeat_by_row(block.tasks), block.times)[0]
    fitted = block.call_family("mean", eta)
    return compute_mean_sums(block.y + offset, fitted + offset, flags, block.weights / precision)
