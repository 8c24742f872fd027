"""RobustLassoClassifier, and the selection that both lassos share."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logsumexp, softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import steadyrank as sr
from steadyrank.solvers.regression.convex.lasso import LassoModel
from steadyrank.solvers.regression.convex.penalty import Mix
from steadyrank.solvers.regression.logistic.likelihood import Labels
from steadyrank.solvers.regression.logistic.path import leave_rows_out, solve_classes

lassos = pytest.mark.parametrize("kind", [sr.RobustLasso, sr.RobustLassoClassifier])


def make_classes(count=300, width=12, size=2, strength=1.5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width))
    probabilities = softmax(strength * X[:, :size], axis=1)
    return X, (probabilities.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1), probabilities


@parametrize_with_checks(
    [sr.RobustLassoClassifier()],
    expected_failed_checks=lambda _: dict.fromkeys(
        [
            "check_sample_weight_equivalence_on_dense_data",
            "check_sample_weight_equivalence_on_sparse_data",
        ],
        "A row of weight 2 is left out whole, and a repeated row one copy at a time.",
    ),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("size", "ratio", "width"), [(2, 1.0, 130), (2, 0.4, 12), (3, 1.0, 12), (4, 0.5, 12)]
)
def test_the_objective_equals_cvxpys(size, ratio, width, form):
    X, y, _ = make_classes(90, width, size)
    weights = np.random.default_rng(1).uniform(0.5, 2, 90)
    model = sr.RobustLassoClassifier(
        0.03, l1_ratio=ratio, robust=False, standardize=False, tol=1e-10
    )
    model.fit(form(X), y, weights)
    coef, intercept = cp.Variable(model.coef_.shape), cp.Variable((1, len(model.coef_)))
    logits = X @ coef.T + np.ones((90, 1)) @ intercept
    logits = cp.hstack([np.zeros((90, 1)), logits]) if size == 2 else logits
    losses = cp.log_sum_exp(logits, axis=1) - cp.sum(cp.multiply(np.eye(size)[y], logits), axis=1)
    objective = weights @ losses / weights.sum() + 0.03 * (
        ratio * cp.sum(cp.abs(coef)) + (1 - ratio) / 2 * cp.sum_squares(coef)
    )
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL, canon_backend="SCIPY")
    coef.value, intercept.value = model.coef_, model.intercept_[None]
    assert objective.value == pytest.approx(optimum, rel=1e-6)


def test_left_out_logits_are_those_of_refits():
    X, y, _ = make_classes(150, 8)
    weights, penalty = np.full(150, 1 / 150), Mix(0.0, 0.02)
    model = LassoModel(X, y, weights, fit_intercept=True, standardize=False, max_iter=100)
    solution = solve_classes(model, labels := Labels(y, weights, 150), 2, penalty, None, 1e-12)
    found = leave_rows_out(solution, labels)
    for i in range(5):
        own = labels._replace(weights=weights * (np.arange(150) != i))
        exact = solve_classes(model, own, 2, penalty, None, 1e-12).logits[1, i]
        assert found[1, i] - solution.logits[1, i] == pytest.approx(
            exact - solution.logits[1, i], abs=0.01
        )


@pytest.mark.parametrize("size", [2, 3])
def test_flipped_labels_are_found_and_probabilities_stay_calibrated(size, tmp_path):
    X, y, probabilities = make_classes(6000, 30, size, 4)
    rng, names = np.random.default_rng(1), np.array(list("abc"))
    flipped = rng.random(2000) < 0.08
    given = (y[:2000] + flipped * rng.integers(1, size, 2000)) % size
    sr.RobustLassoClassifier().fit(X[:2000], names[given]).save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    assert 0.05 <= model.flip_rate_ <= 0.1
    assert model.outliers_[flipped].mean() > 0.5 > 20 * model.outliers_[~flipped].mean()
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 1.12 * log_loss(
        y[2000:], probabilities[2000:]
    )
    assert model.summary().to_dict()["n_classes"] == size


def test_balanced_classes_have_even_odds_and_separable_ones_a_finite_fit():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    model = sr.RobustLassoClassifier(class_weight="balanced").fit(X, np.arange(1000) < 100)
    assert model.predict_proba(X).mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.03)
    model = sr.RobustLassoClassifier().fit(X, X[:, 0] > 0)
    assert np.isfinite(logsumexp(model.decision_function(X)))
    assert model.score(X, X[:, 0] > 0) > 0.99


def make_frame(kind):
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(400, 10)))
        .add_prefix("x")
        .assign(c=rng.choice(list("uvw"), 400))
    )
    signal = X.iloc[:, :10].to_numpy() @ (2 / np.arange(1, 11)) + 3 * (X.c == "w").to_numpy()
    return X, signal + rng.normal(size=400) if kind is sr.RobustLasso else rng.random(400) < expit(
        signal
    )


def compute_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@lassos
def test_the_order_of_rows_and_columns_does_not_matter_and_records_are_read(kind):
    (X, y), order = make_frame(kind), np.random.default_rng(1).permutation(400)
    other = kind().fit(X.iloc[order, ::-1].to_dict("records"), y[order])
    np.testing.assert_allclose(
        compute_scores(other, X.to_dict("records")), compute_scores(kind().fit(X, y), X), atol=1e-3
    )


@lassos
def test_max_features_counts_columns_and_takes_one_copy(kind):
    X, y = make_frame(kind)
    model = kind(max_features=3).fit(X := X.assign(copy=-2 * X.x0), y)
    assert X.columns[model.feature_importances_ > 0].tolist() == ["x0", "x1", "c"]
    with pytest.raises(ValueError, match="max_features"):
        kind(0.1, max_features=3).fit(X, y)


@lassos
def test_groups_keep_near_copies_out_of_the_held_out_score(kind):
    rng, groups = np.random.default_rng(0), np.arange(400) // 8
    X, y = (
        rng.normal(size=(50, 60))[groups] + 0.05 * rng.normal(size=(400, 60)),
        rng.normal(size=50)[groups],
    )
    y = y + 0.1 * rng.normal(size=400) if kind is sr.RobustLasso else y > 0
    leaky, grouped = (compute_scores(kind().fit(X, y, groups=x), X).std() for x in (None, groups))
    assert grouped < 0.5 * leaky


@lassos
def test_folds_in_time_order_fit_as_well(kind):
    X, y = make_frame(kind)
    ordered, plain = (compute_scores(kind(cv=cv).fit(X, y), X) for cv in (TimeSeriesSplit(4), None))
    assert np.std(ordered - plain) < 0.25 * plain.std()


def test_intervals_cover_skewed_noise_after_load(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 20))
    y = X[:, 0] + rng.gamma(2, 0.5, 6000)
    sr.RobustLasso().fit(X[:1000], np.where(np.arange(1000) < 30, 500, y[:1000])).save(
        tmp_path / "model"
    )
    low, high = sr.load(tmp_path / "model").predict_interval(X[1000:], 0.9).T
    assert [np.mean(y[1000:] < low), np.mean(y[1000:] > high)] == pytest.approx(
        [0.05, 0.05], abs=0.02
    )


def test_a_year_with_its_square_and_a_total_of_shares():
    rng = np.random.default_rng(0)
    year, total = rng.uniform(1990, 2020, 400), rng.dirichlet([2, 2, 2], 400).sum(axis=1)
    X, mean = np.column_stack([year, year**2, total]), 0.03 * (year - 2005) ** 2
    model = sr.RobustLasso().fit(X, mean + rng.normal(size=400))
    assert np.std(model.predict(X) - mean) < 0.2
    assert model.coef_[2] == 0


def test_trace_covariates_are_unpenalised():
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(200, 16)), rng.normal(size=(200, 2)) + 3
    X[:, 0] += Z[:, 0]
    y = X[:, 0] + X[:, 5] + Z @ [5, -2] + 0.3 * rng.normal(size=200) + 40 * (np.arange(200) < 10)
    table = pd.DataFrame(X).add_prefix("m").assign(age=Z[:, 0], dose=Z[:, 1])
    settings = {"shape": (4, 4), "covariates": ["age", "dose"]}
    assert sr.TraceRegressor(**settings).fit(table, y).covariate_coef_ == pytest.approx(
        [5, -2], abs=0.1
    )
    model = sr.TraceRegressor(0.1, delta=0.5, debias=False, **settings).fit(table, y)
    coef, slopes, level = cp.Variable((4, 4)), cp.Variable(2), cp.Variable()
    fitted = X @ cp.vec(coef, order="C") + Z @ slopes + level
    cp.Problem(cp.Minimize(cp.sum(cp.huber(y - fitted, 0.5)) / 400 + 0.1 * cp.normNuc(coef))).solve(
        cp.CLARABEL
    )
    np.testing.assert_allclose(model.predict(table.iloc[:, ::-1]), fitted.value, atol=5e-3)


@pytest.mark.parametrize(
    "model",
    [sr.MultiTaskRegressor("a"), sr.MatrixCompleter(), sr.TraceRegressor(), sr.LowRankImputer()],
)
def test_every_estimator_takes_records(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(12, size=(100, 2)), columns=["a", "b"])
    y, records = X.sum(axis=1) + rng.normal(size=100), X.to_dict("records")
    method = "transform" if hasattr(model, "transform") else "predict"
    expected = getattr(model.fit(X, y), method)(X)
    np.testing.assert_allclose(getattr(model.fit(records, y), method)(records), expected)
