"""Variance components, further groups with slopes and classes, and transfer to new tasks."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, UnseenLabelWarning, load

METHODS = ("auto", "rlmtl", "spectral", "shared", "separate", "pooled")
LABEL_COUNT = 40


def make_crossed(slope_sd, seed=0, row_count=2400):
    """Return X, the true means, y, and each item's deviations in the intercept and in `a`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    X["user"], X["item"] = rng.integers(30, size=row_count), rng.permutation(X.index) % LABEL_COUNT
    items = rng.normal(size=(LABEL_COUNT, 2)) * [0.8, slope_sd]
    mean = rng.normal(size=30)[X.user] + items[X.item, 0] + (1 + items[X.item, 1]) * X.a - X.b
    return X, mean.to_numpy(), rng.normal(mean, 0.5), items


def fit_crossed(X, y, estimator=MultiTaskRegressor, **settings):
    return estimator("user", other_groups=["item"], curves=False, **settings).fit(X, y)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


def draw_classes(eta, seed=0):
    return np.argmax(eta + np.random.default_rng(seed).gumbel(size=eta.shape), axis=1)


def test_variance_components_name_each_term_and_recover_its_spread():
    X, _, y, items = make_crossed(0.6)
    components = fit_crossed(X, y, common=["b"]).get_variance_components()
    assert (components.index.name, list(components)) == ("component", ["sd"])
    assert list(components.index) == ["user", "user:a", "item", "item:a", "residual"]
    expected = [*items.std(axis=0, ddof=1), 0.5]
    np.testing.assert_allclose(components.sd[["item", "item:a", "residual"]], expected, rtol=0.06)
    assert components.sd["user:a"] < 0.06


def test_variance_components_follow_the_units():
    X, _, y, _ = make_crossed(0.6)
    expected = fit_crossed(X, y).get_variance_components().sd
    actual = fit_crossed(X.assign(a=X.a / 100), 7 * y).get_variance_components().sd
    factors = np.where(expected.index.str.endswith(":a"), 700, 7)
    pd.testing.assert_series_equal(actual, factors * expected, rtol=1e-5)


@pytest.mark.parametrize(("slope_sd", "min_count", "max_count"), [(0, 0, 4), (0.2, 10, 10)])
def test_further_group_has_slopes_only_where_they_vary(slope_sd, min_count, max_count):
    """Akaike's criterion admits a variance that is 0 in a minority of samples, and then small."""
    selected = []
    for seed in range(10):
        X, mean, y, _ = make_crossed(slope_sd, seed)
        model = fit_crossed(X, y)
        components = model.get_variance_components().sd
        selected.append(["item:a" in components, "item:b" in components])
        assert components.get("item:a", 0) == pytest.approx(slope_sd, abs=0.07)
        assert components.get("item:b", 0) < 0.07
        assert compute_rmse(model.predict(X), mean) < 0.13
    varying_count, constant_count = np.sum(selected, axis=0)
    assert min_count <= varying_count <= max_count
    assert constant_count <= 4


def test_effects_of_a_further_group_recover_its_slopes():
    X, _, y, items = make_crossed(0.6)
    table = fit_crossed(X, y).task_effects(group="item")
    assert table.index.names == ["item", "term"]
    assert list(table.index) == [(k, x) for k in range(LABEL_COUNT) for x in ("intercept", "a")]
    assert compute_rmse(table.deviation, (items - items.mean(axis=0)).ravel()) < 0.09
    slopes, expected = table.xs("a", level="term"), 1 + items[:, 1]
    assert np.mean((slopes.lower < expected) & (expected < slopes.upper)) >= 0.85
    assert (slopes.upper - slopes.lower).max() < 0.6


@pytest.mark.parametrize("group", [None, "item"])
def test_estimates_are_the_overall_effects_plus_the_deviations(group):
    X, _, y, _ = make_crossed(0.6)
    model = fit_crossed(X.assign(a=5 + 3 * X.a), y)
    table = model.task_effects(group=group)
    expected = model.effects_table().estimate[table.index.get_level_values("term")]
    np.testing.assert_allclose(table.estimate - table.deviation, expected, atol=1e-9)


def test_predictions_are_the_task_coefficients_plus_the_group_deviations():
    X, _, y, _ = make_crossed(0.6)
    X = X.assign(a=5 + 3 * X.a)
    model = fit_crossed(X, y)
    items = model.task_effects(group="item").deviation.unstack().loc[X.item].to_dict("list")
    expected = model.intercept_[X.user] + np.vecdot(model.coef_[X.user], X[["a", "b"]].to_numpy())
    expected += items["intercept"] + X.a * items["a"]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-8)


def test_further_group_without_a_task_intercept():
    X, _, _, items = make_crossed(0.6)
    mean = items[X.item, 0] + (1 + items[X.item, 1]) * X.a - X.b
    model = fit_crossed(X, np.random.default_rng(1).normal(mean, 0.5), fit_intercept=False)
    np.testing.assert_array_equal(model.intercept_, 0)
    assert compute_rmse(model.predict(X), mean) < 0.12
    components = model.get_variance_components().sd
    assert "user" not in components
    np.testing.assert_allclose(components[["item", "item:a"]], items.std(axis=0), rtol=0.1)
    intercepts = model.task_effects(group="item").xs("intercept", level="term")
    assert compute_rmse(intercepts.estimate, items[:, 0]) < 0.1


@pytest.mark.parametrize("class_count", [3, 5])
def test_further_group_with_many_classes(class_count):
    X, rng = make_crossed(0, row_count=4000)[0], np.random.default_rng(1)
    items = rng.normal(size=(LABEL_COUNT, class_count))
    eta = items[X.item]
    eta += X[["a", "b"]].to_numpy() @ rng.normal(0, 0.7, (2, class_count))
    y = draw_classes(eta)
    model = fit_crossed(X[:2500], y[:2500], MultiTaskClassifier)
    expected = log_loss(y[2500:], softmax(eta[2500:], axis=1))
    assert log_loss(y[2500:], model.predict_proba(X[2500:])) < expected + 0.05
    assert len(model.task_effects(group="item").xs("intercept", level="term")) == items.size
    assert model.get_variance_components().sd["item"] == pytest.approx(items.std(), rel=0.2)


@pytest.mark.parametrize("kind", ["slopes", "no_intercept", "classes"])
def test_further_groups_survive_saving(kind, tmp_path):
    X, _, y, _ = make_crossed(0.6, row_count=1000)
    if kind == "classes":
        model = fit_crossed(X, pd.qcut(y, 3, labels=False), MultiTaskClassifier)
    else:
        model = fit_crossed(X, y, fit_intercept=kind == "slopes")
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    for method in ["predict_proba"] if kind == "classes" else ["predict", "predict_interval"]:
        np.testing.assert_allclose(getattr(loaded, method)(X), getattr(model, method)(X))
    assert "item:a" in model.get_variance_components().index
    pd.testing.assert_frame_equal(loaded.get_variance_components(), model.get_variance_components())
    pd.testing.assert_frame_equal(*(x.task_effects(group="item") for x in (loaded, model)))


def test_further_groups_on_dask_give_the_local_fit():
    X, _, y, _ = make_crossed(0.6, row_count=1000)
    parts = dd.from_pandas(X.assign(y=y), npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        actual = fit_crossed(parts[list(X)], parts.y).predict(X)
    np.testing.assert_allclose(actual, fit_crossed(X, y).predict(X), atol=1e-6)


def test_poisson_slopes_are_independent_of_the_response_unit():
    X, mean, _, _ = make_crossed(0, row_count=900)
    rng = np.random.default_rng(1)
    y = rng.exponential(np.exp(mean)) * rng.binomial(1, 0.85, len(mean))
    slopes = [
        fit_crossed(X, unit * y, family="poisson").effects_table().estimate["a"]
        for unit in (1e-3, 1, 1e3)
    ]
    assert np.ptp(slopes) < 0.02
    assert slopes[1] == pytest.approx(1, abs=0.15)


def test_twelve_classes_are_close_to_the_true_probabilities():
    X, rng = make_crossed(0, row_count=3000)[0].drop(columns="item"), np.random.default_rng(1)
    score = X.a + 0.5 * X.b + rng.normal(0, 0.7, 30)[X.user]
    levels = np.linspace(-1.5, 1.5, 12)
    eta = np.outer(score, levels) - levels**2 / 2
    y = draw_classes(eta)
    model = MultiTaskClassifier("user", curves=False).fit(X[:1800], y[:1800])
    expected = log_loss(y[1800:], softmax(eta[1800:], axis=1))
    assert log_loss(y[1800:], model.predict_proba(X[1800:])) < expected + 0.1 < np.log(12)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_intervals_without_features_cover_new_rows(family):
    rng, X = np.random.default_rng(0), pd.DataFrame({"user": np.arange(12).repeat(50)})
    y, new = rng.poisson(rng.uniform(20, 40, 12)[X.user], (2, len(X)))
    model = MultiTaskRegressor("user", family=family, curves=False).fit(X, y)
    lower, upper = model.predict_interval(X, level=0.8).T
    assert np.mean((lower <= new) & (new <= upper)) == pytest.approx(0.81, abs=0.06)


def make_tasks(coef, row_count, rng, first_task=0):
    """Return X, with the task in column 0, and η. Each row of `coef` starts with an intercept."""
    tasks = np.arange(len(coef)).repeat(row_count)
    features = rng.normal(size=(len(tasks), coef.shape[1] - 1))
    eta = coef[tasks, 0] + np.vecdot(coef[tasks, 1:], features)
    return np.column_stack([first_task + tasks, features]), eta


@pytest.mark.parametrize(("task_sd", "row_count"), [(0.1, 6), (0.1, 40), (1.0, 6), (1.0, 40)])
@pytest.mark.parametrize("method", METHODS)
def test_transfer_is_no_worse_than_the_task_alone_or_the_population(method, task_sd, row_count):
    """Under "pooled" and "shared", the true slopes obey the method's restriction."""
    rng = np.random.default_rng(0)
    coef = [2, 1, -1, 0.5] + task_sd * rng.normal(size=(60, 4))
    if method == "pooled":
        coef[:, 1:] = coef[0, 1:]
    if method == "shared":
        coef[:, 1:] = np.outer(coef[:, 1], [1, -1, 0.5])
    X, eta = make_tasks(coef[:20], 40, rng)
    model = MultiTaskRegressor(0, method=method, curves=False).fit(X, rng.normal(eta))
    (X, eta), (X_test, expected) = (make_tasks(coef[20:], n, rng, 20) for n in (row_count, 50))
    y = rng.normal(eta)
    alone = [
        LinearRegression().fit(X[X[:, 0] == t, 1:], y[X[:, 0] == t]).predict(own[:, 1:])
        for t, own in enumerate(np.split(X_test, 40), 20)
    ]
    with pytest.warns(UnseenLabelWarning):
        population = model.predict(X_test)
    actual = compute_rmse(model.transfer(X, y).predict(X_test), expected)
    assert actual < 1.05 * compute_rmse(np.concatenate(alone), expected)
    assert actual < 1.05 * compute_rmse(population, expected)


@pytest.mark.parametrize("method", ["auto", "spectral", "separate"])
def test_transfer_to_unrelated_classes_is_no_worse_than_the_task_alone(method):
    """Eight old tasks say little about the new ones, whose slopes are in other directions."""
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(38, 13))
    coef[:, 0], coef[:8, 7:] = 0, 0
    X, eta = make_tasks(coef[:8], 60, rng)
    model = MultiTaskClassifier(0, method=method, curves=False).fit(X, rng.logistic(eta) > 0)
    (X, eta), (X_test, expected) = (make_tasks(coef[8:], n, rng, 8) for n in (24, 200))
    y = rng.logistic(eta) > 0
    alone = [
        LogisticRegression().fit(X[X[:, 0] == t, 1:], y[X[:, 0] == t]).predict(own[:, 1:])
        for t, own in enumerate(np.split(X_test, 30), 8)
    ]
    actual = model.transfer(X, y).score(X_test, expected > 0)
    assert actual > np.mean(np.concatenate(alone) == (expected > 0)) - 0.02
