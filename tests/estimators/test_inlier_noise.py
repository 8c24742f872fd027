"""Whatever the family of its noise, clean data keeps its mean, and gross errors are found."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyrank import MultiTaskRegressor, RobustLasso, TraceRegressor

ROWS = 1500
NOISES = {
    "lognormal": lambda rng, mean: mean + rng.lognormal(0, 1, ROWS),
    "gamma": lambda rng, mean: mean * rng.gamma(0.7, 1, ROWS),
    "Pareto": lambda rng, mean: mean + 3 * rng.pareto(3.5, ROWS),
    "half zeros": lambda rng, mean: mean * rng.exponential(1, ROWS) * (rng.random(ROWS) < 0.5),
    "mostly zeros": lambda rng, mean: mean * rng.exponential(1, ROWS) * (rng.random(ROWS) < 0.1),
    "negative binomial": lambda rng, mean: 1.0 * rng.negative_binomial(1, 1 / (1 + mean)),
    "rounded": lambda rng, mean: np.round(mean / 3 + rng.normal(0, 0.3, ROWS)),
    "growing spread": lambda rng, mean: mean + mean**2 / 9 * rng.standard_normal(ROWS),
}
MODELS = {
    "lasso": lambda X: (RobustLasso(), X),
    "trace": lambda X: (TraceRegressor(), X.reshape(-1, 2, 3)),
    "tasks": lambda X: (MultiTaskRegressor(0), np.column_stack([np.arange(ROWS) % 30, X])),
}


def table(seed, noise):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (ROWS, 6))
    return rng, X, NOISES[noise](rng, 3 + 1.5 * X[:, 0] + X[:, 1])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("noise", NOISES)
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_clean_data_keeps_its_mean(name, noise, seed):
    _, X, y = table(seed, noise)
    model, X = MODELS[name](X)
    assert abs(np.mean(model.fit(X, y).predict(X) - y)) < 0.03 * np.std(y)
    assert model.outliers_.mean() < 0.005


@pytest.mark.parametrize(
    ("noise", "seed"),
    [("Pareto", 3052), ("lognormal", 3056), ("lognormal", 3082), ("mostly zeros", 3077)],
)
def test_an_extreme_inlier_does_not_set_the_slopes_of_its_task(noise, seed):
    _, X, y = table(seed, noise)
    signal = 1.5 * X[:, 0] + X[:, 1]
    expected = np.polyval(np.polyfit(signal, y, 1), signal)
    model, X = MODELS["tasks"](X)
    assert np.std(model.fit(X, y).predict(X) - expected) < 0.2 * np.std(y)
    assert not model.outliers_.any()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("noise", NOISES)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_gross_errors_are_found(name, noise, seed):
    rng, X, y = table(seed, noise)
    model, X = MODELS[name](X)
    outliers = rng.random(ROWS) < 0.03
    model.fit(X, y + outliers * np.std(y) * rng.uniform(50, 100, ROWS))
    assert model.outliers_[outliers].mean() > 0.95
    assert model.outliers_[~outliers].mean() < 0.01
    assert abs(np.mean(model.predict(X) - y)) < 0.1 * np.std(y)


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_follows_another_relation_is_kept_and_gross_values_are_not(seed):
    rng = np.random.default_rng(seed)
    other, y = rng.lognormal(0, 0.2, 2000) * rng.lognormal(0, 0.4, (2, 2000))
    top = rng.random(2000) < 0.06
    y = np.where(top, y + rng.choice([-9, 0, 9], 2000), y) + other
    X, outliers = np.column_stack([other, top, rng.normal(size=2000)]), rng.random(2000) < 0.02
    flags = RobustLasso().fit(X, y + 300 * outliers).outliers_
    assert flags[~outliers].mean() < 0.005
    assert flags[outliers & ~top].all()


@pytest.mark.parametrize("model", [RobustLasso, MultiTaskRegressor])
@given(st.integers(0, 999))
def test_spikes_in_a_constant_reading_leave_it_constant(model, seed):
    x, y = np.arange(40.0)[:, None], np.full(40, 20.0)
    y[np.random.default_rng(seed).choice(40, 3, replace=False)] = 500, 900, -999
    np.testing.assert_allclose(model().fit(x, y).predict(x), 20, rtol=1e-3)


@pytest.mark.parametrize("model", [RobustLasso, MultiTaskRegressor])
def test_the_rounding_of_shares_that_add_up_to_one_is_not_flagged(model):
    shares = np.random.default_rng(0).dirichlet([4, 4, 4, 4], 300).round(4)
    shares[:3, 0] += 0.01
    flags = model().fit(shares[:, 1:], shares[:, 0]).outliers_
    assert np.flatnonzero(flags).tolist() == [0, 1, 2]
