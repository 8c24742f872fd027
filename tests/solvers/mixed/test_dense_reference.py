"""The factorized posterior and the REML scores, against dense normal distributions."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.linalg import block_diag

from steadyrank.core.blocks import LocalBlocks
from steadyrank.core.families import GAUSSIAN
from steadyrank.solvers.mixed import factorization, label_layout, reml
from steadyrank.solvers.mixed.covariances.diagonal import (
    COMMON_SLOPES,
    INTERCEPT,
    TASK_SLOPES,
    UNPOOLED,
    Diagonal,
)
from steadyrank.solvers.mixed.equation import Predictor, WorkingRows, solve_equation
from steadyrank.solvers.mixed.terms import CONSTANT, Prior, Term
from steadyrank.solvers.mixed.variances import TaskCovariances
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts

# Tasks with fewer rows than coefficients take the dual form, and the others the primal form.
SIZES, WIDTH, DISPERSION = np.array([1, 9, 2, 14, 3, 5, 4, 11, 1, 7, 6, 12]), 5, 1.7
FIXED_DISPERSION = reml.Limits(DISPERSION, DISPERSION, 1e14)
# Each further group's relation to the tasks, and its columns.
GROUPS = {
    "nested": [("nested", [0])],
    "containing": [("containing", [0])],
    "crossed": [("crossed", [0])],
    "constant": [("crossed", [CONSTANT, 2])],
    "nested_slopes": [("nested", [0, 1]), ("containing", [0, 3])],
    "all": [("crossed", [0, 1, 3]), ("nested", [0]), ("containing", [0, 2])],
}
CASES = [
    *({"rank": rank, "intercept": intercept} for rank in (0, 2) for intercept in (True, False)),
    {"task_columns": (0, 3)},
    {"task_columns": (0,), "rank": 0},
    {"task_columns": (), "rank": 0},
    *({"groups": name, "intercept": name != "constant"} for name in GROUPS),
]


@dataclass(frozen=True)
class Problem:
    """`scales` has each task's τ for its intercept and for its slopes."""

    block: TaskBlock
    prior: Prior
    scales: np.ndarray
    label_counts: np.ndarray


def make_problem(rank=1, intercept=True, task_columns=(0, 1, 2, 4), groups=None):
    """The last column is collinear, and the last two share a variance of the common term."""
    rng, indices = np.random.default_rng(0), np.arange(len(SIZES))
    tasks, count = indices.repeat(SIZES), SIZES.sum()
    X = rng.normal(size=(count, WIDTH))
    X[:, -1], X[:, :intercept] = X[:, 1], 1
    y, weights = rng.normal(1, 2, count), rng.uniform(0.3, 3, count)
    pools = np.where(np.arange(WIDTH - 1) < intercept, INTERCEPT, COMMON_SLOPES)
    common = Diagonal.create(rng.uniform(0.5, 3, WIDTH - 1), pools)
    common = common._replace(components=np.arange(WIDTH).clip(max=WIDTH - 2))
    columns = np.array(task_columns, np.int64)
    pools = np.where(columns < intercept, INTERCEPT, TASK_SLOPES)
    diagonal = Diagonal.create(rng.uniform(0.1, 1, len(columns)), pools)
    terms = [
        Term.create(np.arange(WIDTH), common),
        Term(columns, diagonal, rng.normal(size=(len(columns), rank))),
    ]
    labels = {
        "nested": 2 * tasks + rng.integers(2, size=count),
        "containing": tasks % 4,
        "crossed": rng.integers(5, size=count),
    }
    codes = []
    for relation, own in GROUPS.get(groups, ()):
        codes.append(np.unique(labels[relation], return_inverse=True)[1])
        diagonal = Diagonal.create(rng.uniform(0.1, 1, len(own)), UNPOOLED)
        terms.append(Term.create(np.array(own), diagonal))
    block = TaskBlock(
        X, y, weights, compute_starts(SIZES), indices, 0 * indices, (GAUSSIAN,), intercept
    )
    return Problem(
        replace(block, groups=np.column_stack(codes) if codes else None),
        Prior(tuple(terms), DISPERSION),
        rng.uniform(0.5, 4, (len(SIZES), 2)),
        np.array([x.max() + 1 for x in codes], np.int64),
    )


class DenseModel:
    """All coefficients in one vector: the common ones, each task's, and each label's.

    The rows are weighted, and the covariances are over φ.
    """

    def __init__(self, problem):
        block, prior = problem.block, problem.prior
        X, self.y = block.X * np.sqrt(block.weights)[:, None], block.y * np.sqrt(block.weights)
        term, variances = prior.task, prior.task.diagonal.expand_variances()
        designs = [X, block_diag(*(X[a:b, term.columns] for a, b in pairwise(block.starts)))]
        covariances = [np.diag(prior.common.diagonal.expand_variances())]
        for level, slope in problem.scales:
            scaled = np.where(term.diagonal.pools == INTERCEPT, level, slope) * variances
            covariances.append(term.loadings @ term.loadings.T + np.diag(scaled))
        padded = np.column_stack([X, np.sqrt(block.weights)])  # column −1 is `CONSTANT`
        for k, group in enumerate(prior.groups):
            for label in range(problem.label_counts[k]):
                designs.append(padded[:, group.columns] * (block.groups[:, [k]] == label))
                covariances.append(np.diag(group.diagonal.expand_variances()))
        self.design, self.prior = np.hstack(designs), block_diag(*covariances)
        self.marginal = self.design @ self.prior @ self.design.T + np.eye(len(X))
        gain = np.linalg.solve(self.marginal, self.design @ self.prior).T
        self.mean, self.covariance = gain @ self.y, self.prior - gain @ self.design @ self.prior
        self.residuals = self.y - self.design @ self.mean
        self.leverages = np.vecdot(self.design @ self.covariance, self.design)
        self.first_label = WIDTH + designs[1].shape[1]
        # The map from the vector to each task's coefficients μ + b_t.
        self.selectors = np.zeros((len(SIZES), WIDTH, len(self.mean)))
        self.selectors[:, :, :WIDTH] = np.eye(WIDTH)
        for t, own in enumerate(self.selectors):
            own[term.columns, WIDTH + t * len(variances) + np.arange(len(variances))] = 1

    def compute_log_likelihood(self):
        squares = self.y @ np.linalg.solve(self.marginal, self.y) / DISPERSION
        return -(squares + np.linalg.slogdet(self.marginal)[1]) / 2


def solve_problem(problem, block_count=1, start=None):
    parts = np.array_split(np.arange(len(SIZES)), block_count)
    data, labels = LocalBlocks(problem.block.take_tasks(x) for x in parts), None
    working = data.apply(lambda block: WorkingRows(None, block.y, block.weights))
    predictors = LocalBlocks(Predictor(None, None, problem.scales[x], None, None) for x in parts)
    if problem.prior.groups:
        components = label_layout.find_components(data, problem.label_counts)
        layout = label_layout.build_layout(problem.prior.groups, problem.label_counts, components)
        labels = layout, data.apply(label_layout.index_labels, layout)
    return solve_equation(data, working, predictors, problem.prior, labels, start)


def gather_field(solution, name):
    return np.concatenate([getattr(fit, name) for fit in solution.scores.fits.gather()])


def get_label_order(solution):
    return np.concatenate([x.ravel() for x in solution.labels.layout.positions])


def compute_label_means(solution):
    means = solution.labels.regression @ solution.common.build_weights()
    return means[get_label_order(solution)]


def differentiate_likelihood(perturb, step=1e-5):
    """Return twice the derivative at 0 of the dense log-likelihood of `perturb(x)`."""
    upper, lower = (DenseModel(perturb(x)).compute_log_likelihood() for x in (step, -step))
    return (upper - lower) / step


def replace_term(problem, index, **fields):
    term = problem.prior.terms[index]._replace(**fields)
    return replace(problem, prior=problem.prior.replace_term(index, term))


def compute_dense_gradient(problem):
    """Return twice the gradient in the log variances. The common intercept's is not learned."""

    def differentiate_component(index, component):
        diagonal = problem.prior.terms[index].diagonal
        unit = np.arange(len(diagonal.variances)) == component
        return differentiate_likelihood(
            lambda x: replace_term(
                problem,
                index,
                diagonal=diagonal._replace(variances=diagonal.variances * np.exp(x * unit)),
            )
        )

    gradient = np.array(
        [
            differentiate_component(index, component)
            for index, term in enumerate(problem.prior.terms)
            for component in range(len(term.diagonal.variances))
        ]
    )
    gradient[: problem.block.intercept] = 0
    return gradient


@pytest.fixture(params=CASES, ids=lambda case: "-".join(f"{k}={v}" for k, v in case.items()))
def problem(request):
    return make_problem(**request.param)


@pytest.mark.parametrize("block_count", [1, 3, len(SIZES)])
def test_posterior_equals_the_dense_posterior(problem, block_count):
    solution, dense = solve_problem(problem, block_count), DenseModel(problem)
    common = solution.common
    np.testing.assert_allclose(common.mean, dense.mean[:WIDTH], atol=1e-8)
    expected = dense.covariance[:WIDTH, :WIDTH]
    np.testing.assert_allclose(common.root @ common.root.T, expected, atol=1e-8)
    np.testing.assert_allclose(gather_field(solution, "residuals"), dense.residuals, atol=1e-8)
    np.testing.assert_allclose(gather_field(solution, "leverages"), dense.leverages, atol=1e-8)
    assert solution.scores.residual_dof == pytest.approx(np.sum(1 - dense.leverages))
    if problem.prior.groups:
        assert solution.labels.layout.exact
        expected = dense.mean[dense.first_label :]
        np.testing.assert_allclose(compute_label_means(solution), expected, atol=1e-8)
        expected = compute_conditional_label_variances(dense)
        np.testing.assert_allclose(solution.labels.diagonal[get_label_order(solution)], expected)


def compute_conditional_label_variances(dense):
    """Return the variances of the labels' coefficients given μ."""
    cross, common = dense.covariance[dense.first_label :, :WIDTH], dense.covariance[:WIDTH, :WIDTH]
    explained = np.vecdot(cross @ np.linalg.inv(common), cross)
    return dense.covariance.diagonal()[dense.first_label :] - explained


def test_leverages_give_the_residuals_of_leave_one_out_refits(problem):
    solution, dense = solve_problem(problem), DenseModel(problem)
    residuals, leverages = (gather_field(solution, x) for x in ("residuals", "leverages"))
    for row in range(0, len(dense.y), 3):
        others = np.arange(len(dense.y)) != row
        gain = np.linalg.solve(dense.marginal[others][:, others], dense.marginal[others, row])
        expected = dense.y[row] - gain @ dense.y[others]
        assert residuals[row] / (1 - leverages[row]) == pytest.approx(expected, abs=1e-6)
        expected = dense.marginal[row, row] - gain @ dense.marginal[others, row]
        assert 1 / (1 - leverages[row]) == pytest.approx(expected)


@pytest.mark.parametrize("case", [x for x in CASES if "groups" not in x], ids=str)
def test_compressed_rows_have_the_dense_residuals_and_leverages(case, monkeypatch):
    monkeypatch.setattr("steadyrank.solvers.mixed.factorization.MIN_ROWS_PER_COLUMN", 0)
    problem = make_problem(**case)
    solution, dense = solve_problem(problem), DenseModel(problem)
    compressed = solution.systems.gather()[0].compression is not None
    assert compressed == bool(len(problem.prior.task.columns))
    np.testing.assert_allclose(gather_field(solution, "residuals"), dense.residuals, atol=1e-7)
    np.testing.assert_allclose(gather_field(solution, "leverages"), dense.leverages, atol=1e-7)


@pytest.mark.parametrize("allow_dual", [True, False])
@pytest.mark.parametrize("case", [x for x in CASES if "groups" not in x], ids=str)
def test_task_posteriors_equal_the_dense_posterior(case, allow_dual):
    problem = make_problem(**case)
    solution, dense, term = solve_problem(problem), DenseModel(problem), problem.prior.task
    rows = solution.systems.gather()[0].rows
    system = factorization.build_system(
        rows, problem.block.starts, term, problem.scales, allow_dual, with_gains=True
    )
    assert system.factors.dual.any() == (allow_dual and len(term.columns) > 1)
    assert not system.factors.dual.all()
    actual = TaskCovariances(system, term.columns, term.loadings, rows, solution.common)
    coef = np.tile(solution.common.mean, (len(SIZES), 1))
    coef[:, term.columns] += actual.compute_deviations()
    np.testing.assert_allclose(coef, dense.selectors @ dense.mean, atol=1e-8)

    covariances = dense.selectors @ dense.covariance @ dense.selectors.mT
    contrasts = np.random.default_rng(1).normal(size=(len(SIZES), WIDTH))
    expected = np.vecdot(contrasts @ covariances, contrasts)
    np.testing.assert_allclose(actual.compute_contrast_variances(contrasts), expected, atol=1e-8)
    np.testing.assert_allclose(actual.compute_own_variances(contrasts), expected.diagonal())
    np.testing.assert_allclose(actual.sum_covariances(), covariances.sum(axis=0), atol=1e-7)


@pytest.mark.parametrize("block_count", [1, 3])
def test_variance_gradient_equals_finite_differences(problem, block_count):
    scores = solve_problem(problem, block_count).scores
    actual = reml.stack_scores(problem.prior, scores, FIXED_DISPERSION)[0]
    np.testing.assert_allclose(actual, compute_dense_gradient(problem), atol=1e-5)


def test_subspace_gradient_equals_finite_differences(problem):
    tasks, loadings = solve_problem(problem).scores.tasks, problem.prior.task.loadings
    direction = np.random.default_rng(1).normal(size=loadings.shape)
    expected = differentiate_likelihood(
        lambda x: replace_term(problem, 1, loadings=loadings + x * direction)
    )
    gradient = 2 * (tasks.scatter / DISPERSION - tasks.precision) @ loadings
    assert np.vdot(gradient, direction) == pytest.approx(expected, abs=1e-5)


def test_task_scale_gradient_equals_finite_differences(problem):
    scores = gather_field(solve_problem(problem), "scale_scores")
    direction = np.random.default_rng(1).normal(size=problem.scales.shape)
    expected = differentiate_likelihood(
        lambda x: replace(problem, scales=problem.scales * np.exp(x * direction))
    )
    gradient = scores[:, :, 0] / DISPERSION - scores[:, :, 1]
    assert np.vdot(gradient, direction) == pytest.approx(expected, abs=1e-5)


def test_information_is_independent_of_the_blocks(problem):
    limits = reml.Limits(1e-9, np.inf, 1e14)
    expected, actual = (
        reml.stack_scores(problem.prior, solve_problem(problem, count).scores, limits)
        for count in (1, 5)
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-8)


def test_nested_groups_have_one_cluster_for_each_component():
    for groups, expected in (("nested", len(SIZES)), ("containing", 4), ("crossed", 1)):
        layout = solve_problem(make_problem(groups=groups), 3).labels.layout
        assert len(layout.starts) - 1 == expected


@pytest.mark.parametrize("block_count", [1, 3])
@pytest.mark.parametrize("groups", GROUPS)
def test_conjugate_gradients_reach_the_dense_means(groups, block_count, monkeypatch):
    monkeypatch.setattr(label_layout, "MAX_CLUSTER_SIZE", 0)
    monkeypatch.setattr(factorization, "_CG_TOL", 1e-20)
    problem = make_problem(groups=groups)
    solution, dense = solve_problem(problem, block_count), DenseModel(problem)
    assert not solution.labels.layout.exact
    common = solution.common
    np.testing.assert_allclose(common.mean, dense.mean[:WIDTH], atol=1e-7)
    expected = dense.covariance[:WIDTH, :WIDTH]
    np.testing.assert_allclose(common.root @ common.root.T, expected, atol=1e-7)
    expected = dense.mean[dense.first_label :]
    np.testing.assert_allclose(compute_label_means(solution), expected, atol=1e-7)
    np.testing.assert_allclose(gather_field(solution, "residuals"), dense.residuals, atol=1e-7)


@pytest.mark.parametrize("groups", GROUPS)
def test_label_clusters_approximate_the_dense_variances(groups, monkeypatch):
    """A block-diagonal precision can only understate a variance."""
    monkeypatch.setattr(label_layout, "MAX_CLUSTER_SIZE", 0)
    problem = make_problem(groups=groups)
    solution, dense = solve_problem(problem), DenseModel(problem)
    errors = np.sqrt(dense.covariance.diagonal()[:WIDTH])
    np.testing.assert_array_less(np.abs(solution.common.mean - dense.mean[:WIDTH]), 0.02 * errors)
    np.testing.assert_allclose(gather_field(solution, "residuals"), dense.residuals, atol=0.05)
    actual = solution.labels.diagonal[get_label_order(solution)]
    ratios = actual / compute_conditional_label_variances(dense)
    assert ratios.max() < 1 + 1e-9
    assert ratios.mean() > 0.5
    leverages = gather_field(solution, "leverages")
    assert np.mean(np.abs(leverages - dense.leverages)) < 0.1
    assert leverages.max() < 1
