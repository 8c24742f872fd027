"""Both convex solvers against cvxpy, and against a duality gap computed here."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from steadyrank import RobustLasso, TraceRegressor, datasets, huber_lasso_path


def draw_problem(seed, n, shape, correlation=0.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, *shape)) + rng.standard_normal(shape)
    X += correlation * rng.standard_normal((n, *[1] * len(shape)))
    truth = rng.standard_normal(shape) * (rng.random(shape) < 0.4)
    y = np.tensordot(X, truth, len(shape)) + rng.standard_t(2, n) + 3
    y[: n // 8] += 40
    return X, y, rng.uniform(0.2, 3, n)


def build_norms(coef):
    return (1, np.inf) if coef.ndim == 1 else ("nuc", 2)


def compute_objective(X, y, w, alpha, delta, coef, intercept):
    size = np.abs(y - np.tensordot(X, coef, coef.ndim) - intercept)
    near = np.minimum(size, delta)
    return np.average(near * (size - near / 2), weights=w) + alpha * np.linalg.norm(
        coef, build_norms(coef)[0]
    )


def solve_optimum(X, y, w, alpha, delta, fit_intercept):
    coef, intercept = cp.Variable(X.shape[1:]), cp.Variable() if fit_intercept else 0
    residuals = y - X.reshape(len(X), -1) @ cp.vec(coef, order="C") - intercept
    penalty = cp.norm1(coef) if X.ndim == 2 else cp.normNuc(coef)
    loss = (w / w.sum()) @ cp.huber(residuals, delta) / 2
    return cp.Problem(cp.Minimize(loss + alpha * penalty)).solve(solver="CLARABEL")


def compute_relative_gap(X, y, alpha, delta, coef, intercept):
    u = np.clip(y - np.tensordot(X, coef, coef.ndim) - intercept, -delta, delta)
    assert abs(u.mean()) < 1e-9 * delta
    u *= min(1, alpha / np.linalg.norm(np.tensordot(u, X, 1) / len(y), build_norms(coef)[1]))
    return 1 - np.mean(u * y - u * u / 2) / compute_objective(
        X, y, None, alpha, delta, coef, intercept
    )


def build_convex_model(X, alpha, delta, **options):
    if X.ndim == 2:
        return RobustLasso(alpha, delta=delta, debias=False, standardize=False, **options)
    return TraceRegressor(alpha, delta=delta, debias=False, **options)


@pytest.mark.parametrize("shapes", [[(1,), (7,), (60,), (150,)], [(3, 5), (6, 2), (1, 4), (7, 7)]])
@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([8, 30, 70]),
    which=st.integers(0, 3),
    alpha=st.sampled_from([0.01, 0.1, 1.0]),
    delta=st.sampled_from([0.1, 1.345, 50.0]),
    correlation=st.sampled_from([0.0, 3.0]),
    fit_intercept=st.booleans(),
)
def test_objective_matches_cvxpy(shapes, seed, n, which, alpha, delta, correlation, fit_intercept):
    X, y, w = draw_problem(seed, n, shapes[which], correlation)
    model = build_convex_model(X, alpha, delta, fit_intercept=fit_intercept).fit(X, y, w)
    reached = compute_objective(X, y, w, alpha, delta, model.coef_, model.intercept_)
    assert reached == pytest.approx(solve_optimum(X, y, w, alpha, delta, fit_intercept), rel=1e-6)


@pytest.mark.parametrize("shape", [(300,), (6, 9)])
@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-8])
def test_reported_gap_bounds_the_recomputed_one(shape, tol):
    X, y, _ = draw_problem(0, 90, shape)
    model = build_convex_model(X, 0.1, 1.0, tol=tol).fit(X, y)
    gap = compute_relative_gap(X, y, 0.1, 1.0, model.coef_, model.intercept_)
    assert -1e-12 <= gap <= model.dual_gap_ + 1e-9
    assert model.dual_gap_ <= tol


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 2000])
def test_single_precision_passes_do_not_limit_the_trace_gap(dtype, offset):
    problem = datasets.sensing(0, d=15, r=2, n=700)
    X = (problem.X + offset).astype(dtype)
    model = build_convex_model(X, 0.15, 1.345, tol=1e-8).fit(X, problem.y)
    centred, intercept = X.astype(float) - offset, model.intercept_ + offset * model.coef_.sum()
    assert compute_relative_gap(centred, problem.y, 0.15, 1.345, model.coef_, intercept) < 2e-8


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, np.float32, sparse.csr_matrix, sparse.coo_array]
)
@pytest.mark.parametrize(("n", "p"), [(60, 400), (400, 150)])
def test_every_point_of_a_path_is_optimal(form, n, p):
    X, y, _ = draw_problem(1, n, (p,))
    X = np.where(np.abs(X) > 0.7, X, 0).astype(np.float32).astype(float)
    alphas = np.random.default_rng(0).permutation(np.geomspace(1, 0.002, 25))
    path = huber_lasso_path(form(X), y, alphas, delta=1.0, tol=1e-7)
    for alpha, coef, intercept in zip(alphas, path.coef, path.intercept, strict=True):
        assert compute_relative_gap(X, y, alpha, 1.0, coef, intercept) < 2e-7


@pytest.mark.parametrize("shape", [(40,), (4, 5)])
def test_size_of_outliers_does_not_move_the_convex_fit(shape):
    X, y, _ = draw_problem(2, 100, shape)
    fits = [
        build_convex_model(X, 0.1, 1.0).fit(X, y + size * (np.arange(100) < 12)).coef_
        for size in (1e2, 1e12, 1e300)
    ]
    np.testing.assert_allclose(fits[1:], [fits[0]] * 2, atol=1e-4)


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_no_penalty_and_no_threshold_is_least_squares(shape):
    X, y, _ = draw_problem(3, 50, shape)
    model = build_convex_model(X, 0, np.inf).fit(X, y)
    expected = np.linalg.lstsq(np.column_stack([X.reshape(50, -1), np.ones(50)]), y)[0]
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), expected, rtol=1e-6)


def test_standardize_penalises_in_units_of_spread():
    X, y, _ = draw_problem(4, 50, (8,))
    X *= np.geomspace(0.01, 100, 8)
    found = RobustLasso(0.1, delta=1.0, debias=False).fit(X, y).coef_ * X.std(axis=0)
    np.testing.assert_allclose(
        found, build_convex_model(X, 0.1, 1.0).fit(X / X.std(axis=0), y).coef_, atol=1e-6
    )
