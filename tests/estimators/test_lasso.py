import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV

from steadyrank import RobustLasso, datasets, huber_lasso_path
from steadyrank.estimators.inputs.labels import UnseenLabelWarning


def make_shops(rows=300):
    rng = np.random.default_rng(0)
    columns = {
        "price": rng.standard_normal(rows),
        "region": rng.choice(["east", "north", "west"], rows),
        "other": rng.standard_normal(rows),
    }
    y = 2 * columns["price"] + 5 * (columns["region"] == "west") + 0.1 * rng.standard_normal(rows)
    y[:20] = -999
    return columns, y


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_text_columns_and_matching_by_name(frame):
    columns, y = make_shops()
    model = RobustLasso().fit(frame(columns), y)
    assert model.coef_names_ == ["price", "region=north", "region=west", "other"]
    np.testing.assert_allclose(model.coef_, [2, 0, 5, 0], atol=0.05)
    west = {"other": np.zeros(1), "region": np.array(["west"]), "price": np.ones(1)}
    assert model.predict(frame(west)) == pytest.approx(7, abs=0.05)
    with pytest.warns(UnseenLabelWarning):
        model.predict(frame({**west, "region": np.array(["south"])}))


def test_bad_columns_are_named():
    columns, y = make_shops()
    with pytest.raises(ValueError, match=r"'id'.*identifier"):
        RobustLasso().fit({**columns, "id": np.arange(300).astype(str)}, y)
    columns["other"][7] = np.nan
    with pytest.raises(ValueError, match="NaN in column 'other'"):
        RobustLasso(debias=False).fit(columns, y)
    with pytest.raises(ValueError, match="NaN in column 1 at position 7"):
        RobustLasso().fit(sparse.csr_array(np.column_stack([y, columns["other"]])), y)


@pytest.mark.parametrize(
    "form", [sparse.csr_array, sparse.csc_matrix, np.float32, np.asfortranarray]
)
def test_every_form_of_x_gives_one_model(form):
    problem = datasets.sparse(0, n=300, p=200, s=5)
    X = np.where(problem.X > 0.5, problem.X, 0)
    X[:, 0] += 4096
    y = problem.y + (X - problem.X) @ problem.truth
    expected = RobustLasso().fit(X, y).predict(X)
    np.testing.assert_allclose(RobustLasso().fit(form(X), y).predict(form(X)), expected, atol=1e-3)


def test_each_feature_may_have_its_own_unit():
    problem, units = datasets.sparse(0, n=200, p=150, s=5), np.geomspace(1e-8, 1e8, 150)
    scaled = RobustLasso().fit(problem.X * units, problem.y)
    np.testing.assert_allclose(scaled.coef_ * units, RobustLasso().fit(problem.X, problem.y).coef_)


def test_duplicated_and_constant_features():
    problem = datasets.sparse(0, n=300, p=30, s=4)
    X = np.column_stack([problem.X, problem.X, np.full(300, 0.3), np.zeros(300)])
    coef = RobustLasso().fit(X, problem.y).coef_
    assert not coef[60:].any()
    assert np.abs(coef).max() < 2.5
    assert problem.error(coef[:30] + coef[30:60]) < 1.3 * problem.oracle_error


def test_a_small_group_with_a_large_effect_is_not_outliers():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((2000, 10)), np.arange(2000) < 8])
    model = RobustLasso().fit(X, X[:, 0] + 100 * X[:, -1] + rng.standard_normal(2000))
    assert model.coef_[-1] == pytest.approx(100, abs=1.5)


def test_few_possible_rows():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=400)
    y = rng.random(400) < 0.2 + 0.6 * x
    found = RobustLasso().fit(x[:, None], y).predict([[0], [1]])
    np.testing.assert_allclose(found, [y[x == 0].mean(), y[x == 1].mean()], atol=0.03)


@pytest.mark.parametrize("outliers", [0, 250])
def test_mostly_zero_counts_are_not_outliers(outliers):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 10))
    y = rng.poisson(np.exp(0.5 * X[:, 0] - 1.5))
    model = RobustLasso().fit(X, np.where(np.arange(1000) < outliers, 1e12, y))
    assert model.predict(X[outliers:]).mean() == pytest.approx(y[outliers:].mean(), rel=0.05)


def test_limits_on_the_number_of_columns(monkeypatch):
    X = sparse.random_array((600, 800), density=0.02, random_state=0)
    y = X @ np.random.default_rng(0).standard_normal(800)
    monkeypatch.setattr("steadyrank.solvers.regression.convex.lasso_folds._MAX_WIDTH", 100)
    with pytest.warns(ConvergenceWarning, match="too large to cross-validate"):
        RobustLasso().fit(X, y)
    monkeypatch.setattr("steadyrank.solvers.regression.convex.columns._MAX_WIDTH", 100)
    with pytest.raises(ValueError, match="Raise alpha"):
        RobustLasso(1e-4, delta=1, debias=False).fit(X, y)


@pytest.mark.parametrize(
    "sizes",
    [0.2 * (np.arange(80) < 20), 1 / np.arange(1, 81), np.arange(1, 81) ** -0.5, np.ones(80)],
)
def test_no_harm_on_clean_data(sizes):
    errors = np.zeros(2)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = datasets.sparse(seed, n=2200, p=80).X
        y = X @ (rng.permutation(sizes) * rng.choice([-1, 1], 80)) + rng.standard_normal(2200)
        fits = (model.fit(X[:200], y[:200]) for model in (RobustLasso(), LassoCV()))
        errors += [np.mean((fit.predict(X[200:]) - y[200:]) ** 2) for fit in fits]
    assert errors[0] < 1.05 * errors[1]


def test_path_refuses_bad_settings_and_warns_when_short():
    problem = datasets.sparse(0, n=50, p=80)
    with pytest.raises(ValueError, match="alphas"):
        huber_lasso_path(problem.X, problem.y, [0.1, -1], delta=1)
    with pytest.raises(ValueError, match="delta"):
        huber_lasso_path(problem.X, problem.y, [0.1], delta="auto")
    with pytest.warns(ConvergenceWarning, match="relative duality gap"):
        huber_lasso_path(problem.X, problem.y, [0.001], delta=1, max_iter=1)


def test_a_tall_dense_table_is_fitted_as_if_its_outliers_were_known():
    problem = datasets.sparse(0, 3000, 120, 120, 0.1)
    model = RobustLasso().fit(problem.X, problem.y)
    oracle = np.linalg.lstsq(problem.X[problem.clean], problem.y[problem.clean])[0]
    np.testing.assert_array_equal(model.outliers_, ~problem.clean)
    assert problem.error(model.coef_) < 1.05 * problem.error(oracle)
    assert RobustLasso(0.01, delta=1.0, tol=0.05).fit(problem.X, problem.y).dual_gap_ <= 0.05
