"""Curves, interactions and the log link, against the functions that made the data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import steadyrank
from steadyrank import ExtrapolationWarning, MultiTaskClassifier, MultiTaskRegressor


def make_table(seed=0, rows=2000, tasks=20):
    """Return X, each row's level, and the generator."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (rows, 2)), columns=["x", "z"])
    X["task"] = np.arange(rows) % tasks
    return X, rng.normal(0, 0.5, tasks)[X["task"]], rng


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((np.asarray(actual) - np.asarray(expected)) ** 2))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "classes"])
def test_a_bend_is_found_and_a_line_stays_straight(family):
    X, levels, rng = make_table(rows=4000)
    eta = levels + np.sin(2 * X["x"]) + 0.3 * X["z"]
    if family == "classes":
        model = MultiTaskClassifier("task").fit(X, rng.random(len(X)) < expit(eta))
    else:
        y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
        model = MultiTaskRegressor("task", family=family).fit(X, y)
    curve = model.get_curve("x")
    assert model.curved_features_ == ["x"]
    assert np.std(curve["estimate"] - np.sin(2 * curve["value"])) < (
        0.12 if family == "classes" else 0.06
    )


def test_a_linear_table_costs_nothing():
    ratios = []
    for seed in range(10):
        X, levels, rng = make_table(seed, 600)
        mean = levels + X["x"] - X["z"]
        y = rng.normal(mean)
        fits = [MultiTaskRegressor("task", curves=x).fit(X, y) for x in ("auto", False)]
        ratios.append(np.divide(*(compute_rmse(x.predict(X), mean) for x in fits)))
    assert np.mean(ratios) < 1.03


def test_an_interaction_is_found_unless_curves_names_columns():
    X, levels, rng = make_table()
    y = rng.normal(levels + X["x"] * X["z"] + X["z"] ** 2)
    assert MultiTaskRegressor("task").fit(X, y).interactions_ == [("x", "z")]
    model = MultiTaskRegressor("task", curves=["x"]).fit(X, y)
    assert model.interactions_ == []
    assert "z" not in model.curved_features_


def test_each_task_gets_its_own_curve_also_in_transfer(tmp_path):
    X, _, rng = make_table(rows=2400, tasks=24)
    mean = rng.normal(size=24)[X["task"]] * np.cos(2 * X["x"])
    y, old = rng.normal(mean, 0.3), X["task"] < 20
    MultiTaskRegressor("task").fit(X[old], y[old]).save(tmp_path / "model")
    model = steadyrank.load(tmp_path / "model").transfer(X[~old], y[~old])
    assert compute_rmse(model.predict(X), mean) < 0.11
    assert compute_rmse(model.predict(X[~old]), mean[~old]) < 0.13


def test_a_step_is_not_flagged_and_outliers_do_not_bend_it():
    X, levels, rng = make_table()
    mean, outliers = levels + 8 * (X["x"] > 1.5), rng.random(len(X)) < 0.05
    model = MultiTaskRegressor("task").fit(X, rng.normal(mean) + 60 * outliers)
    away = np.abs(X["x"] - 1.5) > 0.1
    np.testing.assert_array_equal(model.outliers_[away], outliers[away])
    assert compute_rmse(model.predict(X[away]), mean[away]) < 0.4


def test_a_log_link_keeps_means_totals_and_units():
    X, levels, rng = make_table()
    mean = 100 * np.exp(levels + 0.7 * X["x"])
    y = mean * rng.gamma(10, 0.1, len(X))
    model = MultiTaskRegressor("task").fit(X, y)
    assert model.link_ == "log"
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-3)
    assert model.effects_table(scale="link")["estimate"]["x"] == pytest.approx(0.7, abs=0.03)
    assert model.effects_table()["estimate"]["x"] == pytest.approx(0.7 * mean.mean(), rel=0.05)
    assert model.coef_[:, 0].mean() == pytest.approx(0.7 * mean.mean(), rel=0.05)


def test_one_large_inlier_does_not_set_the_slopes_under_a_log_link():
    X, _, rng = make_table(tasks=6)
    y = np.exp(0.3 * X["x"] + 1.5 * rng.normal(size=len(X)))
    clean = MultiTaskRegressor("task", link="log").fit(X, y).predict(X)
    y[y.nlargest(3).index] *= 10
    actual = MultiTaskRegressor("task", link="log").fit(X, y).predict(X)
    assert actual.max() < 3 * clean.max()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_extrapolation_is_at_most_a_power_law(family):
    X, levels, rng = make_table()
    y = rng.poisson(np.exp(1 + levels + 0.8 * X["x"]))
    with pytest.warns(ExtrapolationWarning, match="'x' lies far outside"):
        far = MultiTaskRegressor("task", family=family).fit(X, y).predict(X.assign(x=40.0))
    assert 0 < far.min() < far.max() < 40 * y.max()


@pytest.mark.parametrize("class_count", [4, 24])
def test_many_classes_converge_with_curves(class_count):
    X, _, rng = make_table(rows=1000)
    eta = np.column_stack([X["x"], X["z"], np.sin(2 * X["x"])]) @ rng.normal(size=(3, class_count))
    model = MultiTaskClassifier("task").fit(X, np.argmax(eta + rng.gumbel(size=eta.shape), axis=1))
    assert model.n_iter_ < 25
    assert model.curved_features_ == ["x"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"curves": ["kind"]}, "'kind', which holds text"),
        ({"curves": ["task"]}, "another role"),
        ({"curves": ["w"]}, "In curves"),
        ({"link": "log"}, "positive mean"),
        ({"link": "sqrt"}, "link"),
        ({"curves": ["x"], "method": "pooled"}, 'needs method="auto"'),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    X, levels, _ = make_table(rows=100)
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor("task", **settings).fit(X.assign(kind="a"), levels - 5)


@pytest.mark.parametrize("seed", range(3))
def test_a_curve_stays_in_range_between_codes_that_determine_the_response(seed):
    rng = np.random.default_rng(seed)
    codes = np.sort(rng.choice(48, 40, replace=False))
    levels, rows = np.sin(codes / 6) + rng.normal(0, 0.5, 40), rng.choice(40, 500)
    model = MultiTaskRegressor().fit(1.0 * codes[rows, None], levels[rows])
    assert np.abs(model.predict(np.arange(48.0)[:, None])).max() < 2 * np.abs(levels).max()
