"""The state of one linear predictor between iterations, and its steps."""

import copy
from dataclasses import replace
from itertools import product
from operator import attrgetter

import numpy as np

from steadyrank.core.blocks import Blocks
from steadyrank.core.types import Array
from steadyrank.solvers.mixed import label_layout, reml, selection
from steadyrank.solvers.mixed.covariances.diagonal import PROCESS, TASK_SLOPES, UNPOOLED, Diagonal
from steadyrank.solvers.mixed.covariances.factor_analytic import compute_max_rank
from steadyrank.solvers.mixed.equation import (
    Predictor,
    Solution,
    Update,
    WorkingRows,
    build_working_rows,
    compute_row_variance,
    solve_equation,
    update_jumps,
    update_predictor,
)
from steadyrank.solvers.mixed.label_layout import LabelIndex, LabelLayout
from steadyrank.solvers.mixed.options import Options
from steadyrank.solvers.mixed.row_weights import LeftOut, RowWeights
from steadyrank.solvers.mixed.start import DataSummary
from steadyrank.solvers.mixed.terms import Prior, Term, take_group_columns
from steadyrank.solvers.multitask.data import TaskBlock

# With time, a step in θ of one standard error counts as this movement of η.
_STEP_WEIGHT = 0.1


class Equation:
    """`solution` is the posterior under `prior`. `components` are those of the further groups."""

    data: Blocks[TaskBlock]
    working: Blocks[WorkingRows]
    solution: Solution
    updates: Blocks[Update]
    shock_periods: Array | None = None

    def __init__(
        self,
        prior: Prior,
        predictors: Blocks[Predictor],
        summary: DataSummary,
        options: Options,
        components: Array | None,
    ) -> None:
        self.prior, self.predictors, self.limits = prior, predictors, summary.limits
        self._summary, self._options, self._components = summary, options, components
        self._variance_step = self._subspace_step = reml.StepSize()
        self._labels: tuple[LabelLayout, Blocks[LabelIndex]] | None = None
        self._regression: Array | None = None
        self._limit = 1.0
        self._process_logs: Array | float = 0.0

    def solve_posterior(self, data: Blocks[TaskBlock], weights: Blocks[RowWeights]) -> float:
        """Solve at the present θ and `weights`. Returns the movement of η, in standard errors."""
        prior, summary = self.prior, self._summary
        if self._components is not None and self._labels is None:
            counts = self._options.label_counts
            layout = label_layout.build_layout(prior.groups, counts, self._components)
            self._labels = layout, data.apply(label_layout.index_labels, layout)
        self.data, self.working = data, data.apply(build_working_rows, self.predictors, weights)
        self.solution = solution = solve_equation(
            data,
            self.working,
            self.predictors,
            prior,
            self._labels,
            self._regression,
            periods=self.shock_periods,
        )
        if (classes := self._summary.class_count) > 2:
            # Each equation takes the others as known, but K classes have only K − 1 differences.
            terms = [
                x._replace(dof=x.dof - np.minimum(x.information.sum(axis=1), x.dof) / classes)
                for x in solution.scores.terms
            ]
            self.solution = solution._replace(scores=solution.scores._replace(terms=terms))
        self._regression = None if solution.labels is None else solution.labels.regression
        dispersion = reml.profile_dispersion(prior, solution.scores, summary.limits)
        self.prior = replace(prior, dispersion=dispersion)
        arguments = weights, self.working, solution.scores.fits, self.prior
        kind = summary.marginal, summary.ties is None
        self.updates = data.apply(update_predictor, self.predictors, *arguments, *kind)
        if prior.process is not None and self._options.robust:
            self.updates = data.apply(update_jumps, self.updates, *arguments)
        self.predictors = self.updates.apply(_relax_predictor, self.predictors, self._limit)
        dof = solution.scores.row_count - solution.scores.residual_dof
        movement = np.sqrt(self.updates.sum(_sum_changes) / max(dof, 1e-3))
        if prior.process is not None:  # the fit barely feels variances that a forecast rests on
            movement = max(movement, _STEP_WEIGHT * self._measure_process_step())
        # While outliers still inflate φ, every movement looks small beside it.
        return float(max(movement, np.log(prior.dispersion / dispersion) / 2))

    def _measure_process_step(self) -> float:
        """Return how far the processes' variances moved since the last call, in standard errors."""
        information = reml.stack_scores(self.prior, self.solution.scores, self.limits)[1].diagonal()
        own = np.concatenate([x.diagonal.pools for x in self.prior.terms]) == PROCESS
        logs = np.log(np.concatenate([x.diagonal.variances for x in self.prior.terms])[own])
        before, self._process_logs = self._process_logs, logs
        return float(np.sqrt(np.abs(information[own]) @ (logs - before) ** 2))

    def predict_left_out(self, weights: Blocks[RowWeights]) -> Blocks[LeftOut]:
        """Return the left-out predictions under other `weights`, leaving the state as it is."""
        trial = copy.copy(self)
        trial.solve_posterior(self.data, weights)
        return trial.updates.apply(attrgetter("left_out"))

    def solve_rows(self, working: Blocks[WorkingRows], prior: Prior) -> Solution:
        """Return the posterior of other rows under another prior, with no row compressed."""
        arguments = self.predictors, prior, self._labels, self._regression
        return solve_equation(
            self.data, working, *arguments, may_compress=False, periods=self.shock_periods
        )

    def list_label_means(self) -> list[Array]:
        """Return each further group's coefficients, as (labels, columns of its term)."""
        if (labels := self.solution.labels) is None:
            return []
        means = labels.regression @ self.solution.common.build_weights()
        return [means[positions] for positions in labels.layout.positions]

    def predict_groups(self) -> Blocks[Array] | float:
        """Return what the further groups add to η."""
        if means := self.list_label_means():
            return self.data.apply(_predict_groups, self.prior.groups, means)
        return 0.0

    def compute_task_variances(self) -> Array:
        """Return the variance between tasks of each column's coefficient."""
        return (
            self.prior.dispersion * self.prior.task.compute_covariance(self.prior.width).diagonal()
        )

    def append_columns(self, index: int, columns: Array, diagonal: Diagonal) -> None:
        """Add `columns` to the term with this `index`."""
        term = self.prior.terms[index].append_columns(columns, diagonal)
        self.prior, self._regression = self.prior.replace_term(index, term), None
        if index > 1:
            self._labels = None

    def update_prior(self, with_subspace: bool, may_grow: bool, limit: float) -> None:
        """Take at most the share `limit` of a step in θ from the last solution. τ's next is as
        short.
        """
        self._limit = limit
        prior, summary, scores = self.prior, self._summary, self.solution.scores
        width, rank = len(prior.task.columns), self._options.rank
        ranks = range(compute_max_rank(width, summary.task_count) + 1)
        if not may_grow:
            ranks = range(prior.task.loadings.shape[1] + 1)
        if rank is not None:
            ranks = range(min(rank, width), min(rank, width) + 1)
        if with_subspace and ranks[-1]:
            prior, self._subspace_step = reml.update_subspace(
                prior, scores, ranks, self._subspace_step._replace(limit=limit)
            )
        counts = np.array([1, summary.task_count, *self._options.label_counts, 1])[
            : len(prior.terms)
        ]
        self.prior, self._variance_step = reml.update_variances(
            prior, scores, summary.limits, counts, self._variance_step._replace(limit=limit)
        )


def add_slopes(
    equations: list[Equation], units: Array, candidates: Array, categories: list[Array]
) -> None:
    """Add the slopes that start with no variance, where an equation's score asks for one.

    Those are the large `categories` by task, and the `candidates` by each further group.
    """
    fits = [(x.data, x.working, x.solution.scores.fits) for x in equations]
    first, additions = equations[0], []
    variances = units / len(units) * compute_row_variance(first.working)
    for columns in categories if len(first.prior.task.columns) else ():
        if any(selection.select_task_slopes(*each, columns) for each in fits):
            additions.append(
                (1, columns, Diagonal.create(variances[columns], TASK_SLOPES, units[columns]))
            )
    for group, means in enumerate(first.list_label_means() if len(candidates) else ()):
        selected = [selection.select_group_slopes(*x, group, len(means), candidates) for x in fits]
        if len(columns := np.unique(np.concatenate(selected))):
            additions.append(
                (2 + group, columns, Diagonal.create(variances[columns] / 3, UNPOOLED))
            )
    for equation, addition in product(equations, additions):
        equation.append_columns(*addition)


def share_variances(equations: list[Equation]) -> None:
    """Give all classes their mean variances. Only differences between classes are identified, so
    one class's own variance could fall to 0 while the others make up for it.
    """
    for index in range(len(equations[0].prior.terms) if len(equations) > 1 else 0):
        mean = np.mean([x.prior.terms[index].diagonal.variances for x in equations], axis=0)
        for equation in equations:
            term = equation.prior.terms[index]
            term = term._replace(diagonal=term.diagonal._replace(variances=mean))
            equation.prior = equation.prior.replace_term(index, term)


def _relax_predictor(update: Update, old: Predictor, share: float) -> Predictor:
    """Return the next predictor, with this `share` of its step in τ and in the variance.

    The jumps and the volatility stay as they are once the steps are shortened.
    """
    if share == 1:
        return update.predictor
    eta, variance, scales, *_ = update.predictor
    variance = old.variance + share * (variance - old.variance)
    scales = old.scales * (scales / old.scales) ** share
    return old._replace(eta=(eta + old.eta) / 2, variance=variance, scales=scales)


def _sum_changes(update: Update) -> float:
    return float(update.changes.sum())


def _predict_groups(block: TaskBlock, terms: tuple[Term, ...], means: list[Array]) -> Array:
    assert block.groups is not None
    parts = zip(terms, means, block.groups.T, strict=True)
    effects = [
        np.vecdot(take_group_columns(block.X, x.columns), own[codes]) for x, own, codes in parts
    ]
    return np.sum(effects, axis=0)
