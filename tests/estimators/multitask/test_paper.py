"""The paper's algorithms and baselines, against cvxpy, scikit-learn and optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from steadyrank import MultiTaskRegressor, datasets, families, select_rank

PLAIN = {"robust": False, "standardize": False, "fit_intercept": False}
MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}


def simulate_tasks(family, sizes=(60, 80, 100, 70, 90, 120), seed=0):
    rng = np.random.default_rng(seed)
    coef = rng.standard_normal((len(sizes), 2)) @ rng.standard_normal((2, 6)) * 0.25
    coef += 0.15 * rng.standard_normal(coef.shape)
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.standard_normal((len(tasks), 6))
    eta = (X * coef[tasks]).sum(axis=1)
    if family in ("binomial", "poisson"):
        y = rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    else:
        y = families.BUILT_IN[family].mean(eta) + rng.normal(
            0, 1 if family == "gaussian" else 0.1, len(X)
        )
    return np.column_stack([tasks, X]), y.astype(float)


def take_task_rows(X, y, task):
    return X[X[:, 0] == task, 1:], y[X[:, 0] == task]


def build_convex_loss(family, eta, y):
    if family == "gaussian":
        return cp.sum_squares(y - eta) / len(y)
    return cp.sum(
        (cp.logistic(eta) if family == "binomial" else cp.exp(eta)) - cp.multiply(y, eta)
    ) / len(y)


def solve_convex_step2(family, X, y, anchor, gamma, intercept=False):
    beta, b = cp.Variable(X.shape[1]), cp.Variable()
    loss = build_convex_loss(family, X @ beta + intercept * b, y)
    cp.Problem(cp.Minimize(loss + gamma / len(y) ** 0.5 * cp.norm(beta - anchor))).solve("CLARABEL")
    return beta.value


def build_rlmtl(family, **settings):
    settings = {**PLAIN, "subspace_penalty": 2.0, "correction_penalty": 0.8, "rank": 2, **settings}
    return MultiTaskRegressor(0, method="rlmtl", family=family, **settings)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("family", MEANS)
def test_step2_is_cvxpys_and_meets_its_optimality_condition(family, intercept):
    X, y = simulate_tasks(family)
    model = build_rlmtl(family, fit_intercept=intercept).fit(X, y)
    assert (np.abs(model.coef_ - model.anchor_coef_).max(axis=1) > 1e-3).any()
    for t, (beta, anchor) in enumerate(zip(model.coef_, model.anchor_coef_, strict=True)):
        Xt, yt = take_task_rows(X, y, t)
        np.testing.assert_allclose(
            beta, solve_convex_step2(family, Xt, yt, anchor, 0.8, intercept), atol=3e-4
        )
        gradient = Xt.T @ (MEANS[family](Xt @ beta + model.intercept_[t]) - yt) / len(yt)
        gradient *= 2 if family == "gaussian" else 1
        kappa, step = 0.8 / len(yt) ** 0.5, beta - anchor
        if np.linalg.norm(step) > 1e-12:
            assert np.linalg.norm(gradient + kappa * step / np.linalg.norm(step)) < 1e-6
        else:
            assert np.linalg.norm(gradient) <= kappa + 1e-6


@pytest.mark.parametrize(("family", "rows"), [("gaussian", 4), *((name, 40) for name in MEANS)])
def test_transfer_is_algorithm_2(family, rows):
    X, y = simulate_tasks(family, sizes=(60, 80, 100, 70, rows))
    old = build_rlmtl(family, correction_penalty=0.3).fit(X[:-rows], y[:-rows])
    new = old.transfer(X[-rows:], y[-rows:])
    (Xt, yt), theta = take_task_rows(X, y, 4), cp.Variable(2)
    cp.Problem(cp.Minimize(build_convex_loss(family, Xt @ old.basis_ @ theta, yt))).solve(
        "CLARABEL"
    )
    expected = solve_convex_step2(family, Xt, yt, old.basis_ @ theta.value, 0.3)
    np.testing.assert_allclose(new.coef_[4], expected, atol=5e-4)
    np.testing.assert_array_equal(new.coef_[:4], old.coef_)
    assert len(old.tasks_) == 4


# The lowest Step 1 objectives that the authors' code reached on seed 0.
@pytest.mark.parametrize(
    ("scenario", "rank", "penalty", "theirs"),
    [
        ("same", 5, 32.83657199, 0.920327),
        ("random_drift", 5, 32.83657199, 1.30852),
        ("unrelated", 5, 32.83657199, 2.776704),
        ("binomial", 3, 10.08642994, 0.460543),
    ],
)
def test_step1_ends_below_the_authors(scenario, rank, penalty, theirs):
    problem = datasets.many_tasks(0, **datasets.SCENARIOS[scenario])
    family = "binomial" if scenario == "binomial" else "gaussian"
    model = build_rlmtl(family, rank=rank, subspace_penalty=penalty)
    model.fit(np.column_stack([problem.tasks, problem.X]), problem.y)
    beta, centre = model.anchor_coef_, model.basis_
    eta = (problem.X * beta[problem.tasks]).sum(axis=1)
    loss = (
        np.logaddexp(0, eta) - problem.y * eta if family == "binomial" else (problem.y - eta) ** 2
    )
    sines = np.linalg.norm(beta - beta @ centre @ centre.T, axis=1) / np.linalg.norm(beta, axis=1)
    objective = loss.mean() + penalty / model.task_sizes_[0] ** 0.5 * sines.mean()
    assert objective == pytest.approx(model.objective_)
    assert objective <= theirs


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("gaussian", LinearRegression()),
        ("binomial", LogisticRegression(alpha=1e-12, tol=1e-10)),
        ("poisson", PoissonRegressor(alpha=0, tol=1e-10)),
    ],
)
def test_separate_and_pooled_are_scikit_learns(family, peer):
    X, y = simulate_tasks(family)
    separate = MultiTaskRegressor(0, method="separate", family=family, robust=False).fit(X, y)
    peer.fit(*take_task_rows(X, y, 2))
    np.testing.assert_allclose(separate.coef_[2], peer.coef_.ravel(), atol=1e-4)
    assert separate.intercept_[2] == pytest.approx(np.ravel(peer.intercept_)[0], abs=1e-4)
    pooled = MultiTaskRegressor(0, method="pooled", family=family, robust=False).fit(X, y)
    peer.fit(np.column_stack([X[:, 1:], X[:, :1] == np.arange(1, 6)]), y)
    np.testing.assert_allclose(pooled.coef_, np.tile(peer.coef_.ravel()[:6], (6, 1)), atol=1e-4)


def test_shared_on_a_common_design_is_reduced_rank_regression():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 6)) @ rng.standard_normal((6, 6))
    Y = X @ rng.standard_normal((6, 2)) @ rng.standard_normal((2, 8)) + rng.standard_normal((50, 8))
    model = MultiTaskRegressor(method="shared", rank=2, tol=1e-14, **PLAIN).fit(X, Y)
    U, s, Vt = np.linalg.svd(X @ np.linalg.lstsq(X, Y)[0], full_matrices=False)
    np.testing.assert_allclose(model.predict(X), U[:, :2] * s[:2] @ Vt[:2], atol=1e-5)


@pytest.mark.parametrize("link", ["exp", "sigmoid", "softplus", "tanh"])
def test_links_are_non_linear_least_squares(link):
    X, y = simulate_tasks(link)
    model = MultiTaskRegressor(0, method="separate", family=link, **PLAIN).fit(X, y)
    (Xt, yt), mean = take_task_rows(X, y, 1), families.BUILT_IN[link].mean
    expected = least_squares(lambda b: mean(Xt @ b) - yt, np.zeros(6), xtol=1e-14, ftol=1e-14).x
    np.testing.assert_allclose(model.coef_[1], expected, atol=1e-3)
    default = MultiTaskRegressor(0, family=link).fit(X, y)
    assert default.method_ == "rlmtl"
    assert np.std(default.predict(X) - y) < 0.13


def test_a_users_own_family_and_link_match_the_built_in_ones():
    own_glm = families.GLM("counts", mean=np.exp, cumulant=np.exp, variance=np.exp)
    own_link = families.Link("growth", mean=np.exp, derivative=np.exp)
    for name, own in (("poisson", own_glm), ("exp", own_link)):
        X, y = simulate_tasks(name)
        np.testing.assert_allclose(
            build_rlmtl(own).fit(X, y).coef_, build_rlmtl(name).fit(X, y).coef_, atol=1e-3
        )


def test_each_task_can_have_its_own_family():
    (X, counts), labels = simulate_tasks("poisson"), simulate_tasks("binomial")[1]
    y = np.where(X[:, 0] < 3, counts, labels)
    mixed = {t: "poisson" if t < 3 else "binomial" for t in range(6)}
    model = MultiTaskRegressor(0, method="separate", family=mixed, **PLAIN).fit(X, y)
    for t in (0, 5):
        alone = MultiTaskRegressor(method="separate", family=mixed[t], **PLAIN).fit(
            *take_task_rows(X, y, t)
        )
        np.testing.assert_allclose(
            model.predict(X)[X[:, 0] == t], alone.predict(take_task_rows(X, y, t)[0]), rtol=1e-4
        )
    assert MultiTaskRegressor(0, family=mixed).fit(X, y).predict(X)[X[:, 0] >= 3].max() < 1
    with pytest.raises(ValueError, match="no entry for the task 5"):
        MultiTaskRegressor(0, family=dict.fromkeys(range(5), "poisson")).fit(X, y)


def test_algorithm_3_finds_the_rank_and_a_small_target_raises_its_threshold():
    problem = datasets.many_tasks(0, T=40, n=200, p=10, r=3)
    X = np.column_stack([problem.tasks, problem.X])
    assert select_rank(X, problem.y, task=0) == 3
    assert select_rank(X, problem.y, task=0, n_target=100) == 3
    assert select_rank(X, problem.y, task=0, n_target=2) == 0


@pytest.mark.parametrize("method", ["rlmtl", "spectral", "shared"])
def test_automatic_settings_beat_separate_fits_with_fewer_rows_than_features(method):
    problem = datasets.many_tasks(2, T=60, n=15, p=20, r=2)
    X = np.column_stack([problem.tasks, problem.X])
    ours, alone = (
        MultiTaskRegressor(0, method=name, fit_intercept=False).fit(X, problem.y)
        for name in (method, "separate")
    )
    assert ours.rank_ == 2
    assert problem.error(ours.coef_) < 0.8 * problem.error(alone.coef_)
