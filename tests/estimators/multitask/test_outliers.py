"""Outliers in short tasks and in counts, discrete responses, and the row weights."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, load

METHODS = ("auto", "rlmtl", "spectral", "shared", "separate", "pooled")


def make_prices(sizes, seed=0, noise_sd=2.0):
    """Return X, the true means and y, for stores with these numbers of rows."""
    rng, stores = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    X = pd.DataFrame(rng.normal(size=(len(stores), 2)), columns=["a", "b"]).assign(store=stores)
    mean = (rng.normal(50, 6, len(sizes))[stores] + 3 * X.a - X.b).to_numpy()
    return X, mean, rng.normal(mean, noise_sd)


def fit_linear(X, y, sample_weight=None, **settings):
    return MultiTaskRegressor("store", curves=False, **settings).fit(X, y, sample_weight)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.mark.parametrize("factor", [0.01, 10, 1000])
def test_single_row_of_a_task_is_judged_against_the_other_tasks(factor):
    X, mean, y = make_prices([1] * 30 + [2, 3, 4] * 35)
    y[:5] *= factor
    model = fit_linear(X, y)
    assert model.outliers_[:5].all()
    assert model.outliers_[5:].mean() < 0.02
    np.testing.assert_allclose(model.predict(X)[:5], mean[:5], atol=20)
    assert compute_rmse(model.predict(X)[5:], mean[5:]) < 1.6


@pytest.mark.parametrize("factor", [10, 1000])
def test_outliers_may_be_the_majority_of_a_short_task(factor):
    X, mean, y = make_prices([3, 2] * 300)
    corrupted = np.random.default_rng(1).random(len(y)) < 0.04
    corrupted[[0, 1, 3, 4]] = True
    model = fit_linear(X, np.where(corrupted, factor * y, y))
    assert model.outliers_[corrupted].all()
    expected = compute_rmse(fit_linear(X, y).predict(X), mean)
    assert compute_rmse(model.predict(X), mean) < 1.2 * expected


def test_task_in_another_unit_leaves_the_overall_intercept():
    X, _, y = make_prices([25] * 40)
    expected = fit_linear(X, y).effects_table().loc["intercept"]
    model = fit_linear(X, np.where(X.store == 7, 100 * y, y))
    actual = model.effects_table().loc["intercept"]
    assert actual.estimate == pytest.approx(expected.estimate, abs=2 * expected.std_error)
    assert actual.std_error < 2 * expected.std_error
    assert 7 in model.outlier_tasks_


@pytest.mark.parametrize("factor", [0, 0.01, 0.1, 10])
def test_counts_are_flagged_on_both_sides(factor):
    X, mean, _ = make_prices([60] * 15)
    rng, rate = np.random.default_rng(1), np.exp(mean / 6.5)
    y = rng.poisson(rate * rng.gamma(100, 0.01, len(rate)))
    rows = [30, 400, 777]
    y[rows] = factor * y[rows]
    model = fit_linear(X, y, family="poisson")
    assert model.outliers_[rows].all()
    assert model.outliers_.sum() <= 8
    np.testing.assert_allclose(model.predict(X)[rows], rate[rows], rtol=0.08)


def test_equal_ratings_are_not_merged_as_duplicates():
    """The design is balanced, so the analysis of variance gives the REML solution."""
    rng, stores = np.random.default_rng(0), np.arange(15).repeat(800)
    X = pd.DataFrame({"store": stores, "x": np.resize([-1.0, 1.0], len(stores))})
    y = np.rint(rng.normal(3 + 0.25 * X.x + rng.normal(0, 0.4, 15)[stores])).clip(1, 5)
    model, means = fit_linear(X, y), y.reshape(15, -1).mean(axis=1)
    residual_sd = np.std(y - means[stores] - np.mean(X.x * y) * X.x)
    np.testing.assert_allclose(model.intercept_, means, atol=0.02)
    expected = np.sqrt(means.var(ddof=1) - residual_sd**2 / 800)
    assert model.get_variance_components().sd["store"] == pytest.approx(expected, rel=0.1)
    expected = residual_sd / np.sqrt(len(y))
    assert model.effects_table().std_error["x"] == pytest.approx(expected, rel=0.25)


def test_fractional_successes_are_refused():
    X, mean, _ = make_prices([20] * 5)
    with pytest.raises(ValueError, match="trials"):
        fit_linear(X.assign(n=40), mean / 100, family="binomial", trials="n")


def test_saved_model_does_not_disclose_a_single_row(tmp_path):
    """Exact shrinkage is linear in the response, so a regression would invert it."""
    X, _, y = make_prices([1] * 80 + [4] * 150, noise_sd=1.0)
    fit_linear(X[["store"]], y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    predicted = model.predict(X[["store"]][:80])
    residuals = y[:80] - np.polyval(np.polyfit(predicted, y[:80], 1), predicted)
    assert residuals.std() > 0.1 * model.scale_
    assert model.weights_ is None


@pytest.mark.parametrize("method", METHODS)
def test_weights_are_small_for_outliers_and_zero_for_omitted_rows(method):
    X, _, y = make_prices([30] * 10)
    order = np.random.default_rng(1).permutation(len(y))
    X, y, sample_weight = X.iloc[order], y[order], np.ones(len(y))
    y[:4] += 1000
    sample_weight[4:9] = 0
    weights = fit_linear(X, y, sample_weight, method=method).weights_
    assert weights.shape == y.shape
    assert 0 <= weights[:4].min() <= weights[:4].max() < 0.05
    np.testing.assert_array_equal(weights[4:9], 0)
    assert np.median(weights[9:]) == pytest.approx(1, abs=0.15)
    assert weights[9:].min() > weights[:4].max()


@pytest.mark.parametrize("method", METHODS)
def test_weights_are_one_without_robustness(method):
    X, _, y = make_prices([30] * 10)
    y[:4] += 30
    np.testing.assert_allclose(fit_linear(X, y, method=method, robust=False).weights_, 1)


def test_weights_have_the_shape_of_a_2d_response():
    X, _, y = make_prices([100])
    Y = y[:, None] + np.random.default_rng(1).normal(size=(100, 4))
    Y[3, 2], Y[5, 1] = 9999, np.nan
    model = MultiTaskRegressor(curves=False).fit(X[["a", "b"]], Y)
    assert model.weights_.shape == Y.shape
    assert model.weights_[3, 2] < 0.01
    assert model.weights_[5, 1] == 0
    assert np.count_nonzero(model.weights_ < 0.05) == 2


@pytest.mark.parametrize("class_count", [2, 3])
def test_weights_of_a_classifier_have_one_entry_for_each_row(class_count):
    X, _, y = make_prices([40] * 10)
    model = MultiTaskClassifier("store", curves=False).fit(X, pd.qcut(y, class_count, labels=False))
    assert model.weights_.shape == y.shape
    assert 0 <= model.weights_.min() <= model.weights_.max() <= 1


@pytest.mark.parametrize("method", ["auto", "separate"])
def test_weights_on_dask_equal_the_local_weights(method):
    X, _, y = make_prices([30] * 10)
    y[::50] *= 10
    table = X.assign(y=y, w=1.0 * (X.index % 7 > 0)).sample(frac=1, random_state=0)
    table = table.reset_index(drop=True)
    expected = fit_linear(table[list(X)], table.y, table.w, method=method).weights_
    parts = dd.from_pandas(table, npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        actual = fit_linear(parts[list(X)], parts.y, parts.w, method=method).weights_.compute()
    pd.testing.assert_series_equal(actual, pd.Series(expected, name="weight"), atol=1e-6)


def test_weights_after_transfer_are_those_of_the_new_rows():
    X, _, y = make_prices([20] * 12)
    y[-1] *= 10
    model = fit_linear(X[:200], y[:200])
    weights = model.transfer(X[200:], y[200:]).weights_
    assert (model.weights_.shape, weights.shape) == ((200,), (40,))
    assert weights[-1] < 0.01 < weights[:-1].min()
