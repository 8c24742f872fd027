"""The lasso's mix with ridge regression, and what else real tables need of it."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet, RidgeCV

from steadyrank import RobustLasso, datasets

EXACT = {"debias": False, "standardize": False, "tol": 1e-10}


def make_table(seed, rows=60, features=12):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 2, (rows, features)) + rng.standard_normal((rows, 1))
    return X, 30 * (X[:, :3].sum(axis=1) + rng.standard_t(2, rows))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.floats(0.05, 1), st.sampled_from([12, 90]))
def test_squared_loss_gives_scikit_learns_elastic_net(seed, ratio, features):
    X, y = make_table(seed, features=features)
    ours = RobustLasso(3.0, delta=np.inf, l1_ratio=ratio, **EXACT).fit(X, y)
    theirs = ElasticNet(3.0, l1_ratio=ratio, tol=1e-12, max_iter=10**6).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert not ours.outliers_.any()


@pytest.mark.parametrize("ratio", [0, 0.5])
def test_hubers_loss_reaches_the_optimum_of_cvxpy(ratio):
    (X, y), coef, intercept = make_table(0), cp.Variable(12), cp.Variable()
    penalty = ratio * cp.norm1(coef) + (1 - ratio) / 2 * cp.sum_squares(coef)
    objective = cp.sum(cp.huber(y - X @ coef - intercept, 40)) / 120 + 2 * penalty
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    model = RobustLasso(2.0, delta=40, l1_ratio=ratio, **EXACT).fit(X, y)
    coef.value, intercept.value = model.coef_, model.intercept_
    assert objective.value == pytest.approx(best, rel=1e-7)


def test_a_spectrum_is_fitted_as_well_as_by_ridge_regression():
    rng, bands = np.random.default_rng(0), np.linspace(0, 1, 120)
    amounts = rng.standard_normal((1150, 8)) * 0.5 ** np.arange(8)
    peaks = np.exp(-(((bands - rng.random((8, 1))) / 0.1) ** 2))
    X = amounts @ peaks + 0.3 * rng.standard_normal((1150, 120))
    y = amounts[:, :4] @ [1, -2, 4, 8] + 0.1 * rng.standard_normal(1150)
    ours, ridge = RobustLasso(), RidgeCV(np.logspace(-4, 3, 30))
    errors = [np.std(m.fit(X[:150], y[:150]).predict(X[150:]) - y[150:]) for m in (ours, ridge)]
    assert ours.l1_ratio_ < 1
    assert errors[0] < 1.05 * errors[1]


def test_a_sparse_truth_keeps_the_lasso():
    problem = datasets.sparse(0, n=200, p=300, s=5)
    model = RobustLasso().fit(problem.X, problem.y)
    assert model.l1_ratio_ == 1
    np.testing.assert_array_equal(model.coef_ != 0, problem.truth != 0)


def test_a_rare_indicator_keeps_its_large_effect():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(600) < 8, rng.standard_normal((600, 4))])
    model = RobustLasso().fit(X, 50 * X[:, 0] + X[:, 1] + rng.standard_normal(600))
    assert model.coef_[0] == pytest.approx(50, abs=1)
    assert not model.outliers_.any()
