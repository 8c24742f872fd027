import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from steadyrank import MatrixCompleter, datasets
from steadyrank.core.losses import compute_huber_loss

SHAPE = (12, 9)
EVERY_CELL = np.argwhere(np.ones(SHAPE))


def make_entries(seed):
    """160 draws from 108 cells, so many repeat and some are missing."""
    rng = np.random.default_rng(seed)
    truth = rng.standard_normal((12, 2)) @ rng.standard_normal((2, 9))
    X = np.column_stack([rng.permutation(160) % d for d in SHAPE])
    y = truth[*X.T] + 0.3 * rng.standard_normal(160)
    y[:12] += 15
    return X, y


def compute_mean_huber(residuals, delta):
    if delta == np.inf:
        return cp.sum_squares(residuals) / (2 * residuals.size)
    return cp.sum(cp.huber(residuals, delta)) / (2 * residuals.size)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("alpha", "delta", "max_abs"),
    [
        (0.01, 0.5, None),
        (0.002, 0.2, None),
        (0.03, np.inf, None),
        (1.0, 0.5, None),
        (0.01, 0.5, 1.0),
        (0.004, 1.0, 0.3),
    ],
)
def test_reaches_the_optimum_of_cvxpy(seed, alpha, delta, max_abs):
    X, y = make_entries(seed)
    B = cp.Variable(SHAPE)
    objective = compute_mean_huber(y - B[X[:, 0], X[:, 1]], delta) + alpha * cp.normNuc(B)
    bound = [cp.abs(B) <= max_abs] if max_abs else []
    best = cp.Problem(cp.Minimize(objective), bound).solve(cp.CLARABEL)

    model = MatrixCompleter(alpha, delta=delta, max_abs=max_abs, debias=False, fit_biases=False)
    fitted = model.fit(X, y).row_factors_ @ model.column_factors_.T
    reached = compute_huber_loss(y - fitted[*X.T], delta).mean() + alpha * np.linalg.norm(
        fitted, "nuc"
    )
    assert reached == pytest.approx(best, rel=1e-6)
    assert (reached - best) / reached - 1e-8 <= model.dual_gap_ <= 1e-6
    np.testing.assert_allclose(model.predict(EVERY_CELL), fitted.ravel(), atol=1e-10)
    if max_abs:
        assert 0.999 * max_abs < np.abs(fitted).max() <= max_abs * (1 + 1e-12)


@pytest.mark.parametrize("max_abs", [None, 1.5])
def test_biases_are_ridged_inside_the_same_problem(max_abs):
    X, y = make_entries(2)
    model = MatrixCompleter(0.01, delta=0.5, max_abs=max_abs, debias=False).fit(X, y)
    B, a, b = cp.Variable(SHAPE), cp.Variable((12, 1)), cp.Variable((1, 9))
    whole = model.intercept_ + B + a @ np.ones((1, 9)) + np.ones((12, 1)) @ b
    ridge = 5 * (cp.sum_squares(a) + cp.sum_squares(b)) / (2 * len(y))
    objective = compute_mean_huber(y - whole[X[:, 0], X[:, 1]], 0.5) + 0.01 * cp.normNuc(B) + ridge
    bound = [cp.abs(whole) <= max_abs] if max_abs else []
    best = cp.Problem(cp.Minimize(objective), bound).solve(cp.CLARABEL)
    B.value = model.row_factors_ @ model.column_factors_.T
    a.value, b.value = model.row_biases_[:, None], model.column_biases_[None]
    assert objective.value == pytest.approx(best, rel=1e-6)


def test_weights_multiply_the_loss():
    X, y = make_entries(3)
    weights, B = np.arange(160) % 7, cp.Variable(SHAPE)
    loss = weights @ cp.huber(y - B[X[:, 0], X[:, 1]], 0.5) / (2 * weights.sum())
    objective = loss + 0.01 * cp.normNuc(B)
    model = MatrixCompleter(0.01, delta=0.5, debias=False, fit_biases=False).fit(X, y, weights)
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    B.value = model.row_factors_ @ model.column_factors_.T
    assert objective.value == pytest.approx(best, rel=1e-6)


def test_optimality_conditions_hold_at_a_rank_beyond_one_vector_of_lanes():
    problem = datasets.completion(0, shape=(120, 100), r=3, n=5000, oracle=False)
    model = MatrixCompleter(5e-4, delta=0.7, debias=False, fit_biases=False)
    model.fit(problem.X, problem.y)
    gradient = np.zeros((120, 100))
    slopes = np.clip(problem.y - model.predict(problem.X), -0.7, 0.7)
    np.add.at(gradient, tuple(problem.X.T), slopes / 5000)
    assert model.rank_ > 16
    assert np.linalg.norm(gradient, 2) <= 5e-4 * (1 + 1e-4)
    np.testing.assert_allclose(
        gradient @ model.column_factors_ / 5e-4, model.row_factors_, atol=1e-3
    )


def test_an_early_stop_warns_and_its_gap_bounds_the_excess():
    X, y = make_entries(0)
    settings = {"delta": 0.5, "debias": False, "fit_biases": False}

    def compute_objective(model):
        nuclear = np.linalg.norm(model.row_factors_ @ model.column_factors_.T, "nuc")
        return compute_huber_loss(y - model.predict(X), 0.5).mean() + 0.005 * nuclear

    with pytest.warns(ConvergenceWarning, match="relative duality gap"):
        early = MatrixCompleter(0.005, max_iter=9, **settings).fit(X, y)
    best = compute_objective(MatrixCompleter(0.005, **settings).fit(X, y))
    assert 1e-6 < 1 - best / compute_objective(early) <= early.dual_gap_


def test_a_rank_below_the_optimum_is_kept_and_shows_in_the_gap():
    model = MatrixCompleter(0.002, delta=0.5, rank=1, debias=False).fit(*make_entries(0))
    assert model.rank_ == 1
    assert model.dual_gap_ > 1e-3


def test_chooses_a_penalty_that_is_near_the_best_one():
    problem = datasets.completion(1, shape=(100, 80), r=2, n=3000, oracle=False)
    chosen = MatrixCompleter(debias=False, tol=1e-3).fit(problem.X, problem.y)
    others = [
        MatrixCompleter(chosen.alpha_ * factor, delta=chosen.delta_, debias=False, tol=1e-3)
        for factor in (0.5, 2)
    ]
    errors = [problem.error(m.fit(problem.X, problem.y).predict(problem.probe)) for m in others]
    assert problem.error(chosen.predict(problem.probe)) < min(errors)
    assert chosen.delta_ == pytest.approx(1.345 * 0.5, rel=0.1)
