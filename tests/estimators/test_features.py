"""Missing values and outlier cells among the features of the lasso and of the multi-task models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyrank import (
    ExtrapolationWarning,
    MultiTaskClassifier,
    MultiTaskRegressor,
    RobustLasso,
    load,
)

SLOPES = np.array([1.0, 1, 1, 0, 0])
kinds = pytest.mark.parametrize("grouped", [False, True])


def make_table(seed=0, rows=600):
    rng = np.random.default_rng(seed)
    X = 5 + rng.standard_normal((rows, 1)) + 0.6 * rng.standard_normal((rows, 5))
    return rng, X, X @ SLOPES + 0.5 * rng.standard_normal(rows)


def build_design(X, grouped):
    return np.column_stack([X, np.arange(len(X)) % 20]) if grouped else X


def fit_model(X, y, grouped, **options):
    model = MultiTaskRegressor(-1, **options) if grouped else RobustLasso(**options)
    return model.fit(build_design(X, grouped), y)


def get_slopes(model):
    return np.atleast_2d(model.coef_).mean(axis=0)


@kinds
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), factor=st.sampled_from([10, -5, 1e6, 1e200]))
def test_wrong_cells_are_named_and_do_not_steer(grouped, seed, factor):
    rng, X, y = make_table(seed)
    outliers = rng.random(X.shape) < 0.01
    model = fit_model(np.where(outliers, factor * X, X), y, grouped)
    found = model.feature_outliers_[:, :5]
    assert (found != outliers).sum() <= 2
    assert np.median(np.abs(model.feature_expectations_ - X[found])) < 1
    np.testing.assert_allclose(get_slopes(model), SLOPES, atol=0.15)


@kinds
def test_clean_features_are_left_alone_and_predict_rewrites_nothing(grouped):
    _, X, y = make_table()
    model, far = fit_model(X, y, grouped), X[:1] + 1000 * np.eye(5)[0]
    assert not model.feature_outliers_.any()
    with pytest.warns(ExtrapolationWarning, match="'x0' lies far outside .* in 1 row") as caught:
        change = model.predict(build_design(far, grouped)) - model.predict(
            build_design(X[:1], grouped)
        )
    assert len(caught) == 1
    assert model.flag_cells(build_design(far, grouped))[0, :5].tolist() == [True] + [False] * 4
    assert change[0] == pytest.approx(1000 * np.ravel(model.coef_)[0])


def test_a_cluster_of_bad_leverage_points_does_not_steer():
    rng, X, y = make_table(rows=120)
    X[:12], y[:12] = 25 + 0.3 * rng.standard_normal((12, 5)), -20
    np.testing.assert_allclose(RobustLasso().fit(X, y).coef_, SLOPES, atol=0.3)


@kinds
def test_large_honest_rows_and_zeros_are_kept(grouped):
    rng, X, _ = make_table()
    X = np.exp(1.3 * (X[:, :1] - 5)) * np.exp(0.2 * rng.standard_normal(X.shape))
    X[:5, 4] = 0
    model = fit_model(X, X @ SLOPES * rng.normal(1, 0.1, 600), grouped)
    assert not model.feature_outliers_.any()


def test_a_task_that_is_large_throughout_is_honest_and_a_slip_in_a_small_one_is_not():
    rng, task = np.random.default_rng(0), np.arange(300) // 10
    x = np.append(rng.uniform(1, 30, 29), 900)[task] * rng.normal(1, 0.03, 300)
    y = 2 * x + rng.standard_normal(300)
    x[3] *= 10
    model = MultiTaskRegressor(0).fit(np.column_stack([task, x]), y)
    assert np.argwhere(model.feature_outliers_).tolist() == [[3, 1]]


@kinds
def test_gaps_cost_little_and_leave_the_input_alone(grouped):
    rng, X, y = make_table(rows=1500)
    incomplete = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    incomplete.flags.writeable = False
    model = fit_model(incomplete, y, grouped)
    np.testing.assert_allclose(get_slopes(model), SLOPES, atol=0.12)
    np.testing.assert_array_equal(model.feature_gaps_[:5], np.isnan(incomplete).sum(axis=0))


@kinds
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_gap_in_a_new_row_gets_its_conditional_mean_in_any_units(grouped, unit, tmp_path):
    _, X, y = make_table(rows=3000)
    covariance, new = np.ones((5, 5)) + 0.36 * np.eye(5), X[:200].copy()
    new[:, 0] = 5 + (new[:, 1:] - 5) @ np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    model = fit_model(unit * X, y, grouped)
    expected = model.predict(build_design(unit * new, grouped))
    new[:, 0] = np.nan
    found = model.predict(build_design(unit * new, grouped))
    assert np.std(found - expected) < 0.1
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict(build_design(unit * new, grouped)), found
    )


def test_standard_errors_and_intervals_allow_for_gaps():
    rng, X, y = make_table(rows=4000)
    incomplete = build_design(np.where(rng.random(X.shape) < 0.25, np.nan, X), True)
    model = MultiTaskRegressor(-1).fit(incomplete[:2000], y[:2000])
    assert model.coef_se_.mean() > 1.2 * fit_model(X[:2000], y[:2000], True).coef_se_.mean()
    low, high = model.predict_interval(incomplete[2000:], level=0.9).T
    inside, whole = (
        (low < y[2000:]) & (y[2000:] < high),
        ~np.isnan(incomplete[2000:, :3]).any(axis=1),
    )
    assert [inside[whole].mean(), inside[~whole].mean()] == pytest.approx([0.9, 0.9], abs=0.04)


def test_a_gap_is_filled_from_its_task_also_in_transfer():
    rng, task = np.random.default_rng(0), np.arange(400) // 10
    x = rng.normal(0, 10, 40)[task] + rng.standard_normal(400)
    y, X = x + 0.3 * rng.standard_normal(400), np.column_stack([task, x])
    X[::7, 1] = np.nan
    model = MultiTaskRegressor(0).fit(X[:350], y[:350]).transfer(X[350:], y[350:])
    assert np.std(model.predict(X[::7]) - y[::7]) < 1.5
    assert model.feature_gaps_.tolist() == [0, np.isnan(X[350:]).sum()]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_gaps_in_categories_and_dates(convert):
    rng, X, y = make_table()
    kind, day = rng.choice(["a", "b"], 600), pd.date_range("2020-01-01", periods=600)
    frame = pd.DataFrame({"shop": np.arange(600) % 9, "x": X[:, 0], "kind": kind, "day": day})
    y = X[:, 0] + 3 * (kind == "b") + 0.3 * rng.standard_normal(600)
    frame.loc[::10, "kind"], frame.loc[5::20, "day"] = None, pd.NaT
    for model in (RobustLasso(), MultiTaskRegressor("shop")):
        model.fit(convert(frame), y)
        assert model.feature_gaps_.tolist() == [0, 0, 60, 30]
        assert get_slopes(model)[model.coef_names_.index("kind=b")] == pytest.approx(3, abs=0.15)
        assert np.isfinite(model.predict(convert(frame))).all()
    assert MultiTaskClassifier("shop").fit(convert(frame), y > 6.5).score(frame, y > 6.5) > 0.85


def test_rows_of_weight_0_have_no_say():
    _, X, y = make_table()
    X[:3, 0], X[3, 1], X[9, 2], weights = np.nan, 1e9, 500, np.arange(600) > 3
    model, without = RobustLasso().fit(X, y, weights), RobustLasso().fit(X[4:], y[4:])
    np.testing.assert_allclose(model.coef_, without.coef_, atol=1e-4)
    assert np.argwhere(model.feature_outliers_).tolist() == [[9, 2]]


def test_exact_fits_take_the_features_as_they_are():
    _, X, y = make_table()
    X[0, 0] = 500
    assert not fit_model(X, y, False, debias=False).feature_outliers_.any()
    assert not fit_model(X, y, True, robust=False).feature_outliers_.any()
    X[1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in column 1"):
        fit_model(X, y, False, debias=False)


@kinds
def test_the_file_keeps_the_flags_but_not_what_was_expected(grouped, tmp_path):
    _, X, y = make_table()
    X[7, 1] = 987_654_321
    fit_model(X, y, grouped).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert np.argwhere(model.feature_outliers_).tolist() == [[7, 1]]
    assert np.isnan(model.feature_expectations_).all()
    assert model.summary().to_dict()["n_feature_outliers"] == 1


def test_intervals_widen_for_a_missing_category():
    rng = np.random.default_rng(0)
    kind, task = rng.integers(5, size=2000), np.arange(2000) % 10
    y = kind + 0.3 * rng.standard_normal(2000)
    X = pd.DataFrame(
        {"task": task, "kind": np.where(rng.random(2000) < 0.2, None, kind.astype(str))}
    )
    low, high = MultiTaskRegressor("task").fit(X, y).predict_interval(X, level=0.9).T
    inside, missing = (low < y) & (y < high), X.kind.isna()
    assert [inside[missing].mean(), inside[~missing].mean()] == pytest.approx([0.9, 0.9], abs=0.1)
    assert np.mean((high - low)[missing]) > 3 * np.mean((high - low)[~missing])


@pytest.mark.parametrize("seed", range(3))
def test_a_fifth_of_a_column_that_is_spread_far_above_the_rest_is_no_cluster(seed):
    rng = np.random.default_rng(seed)
    share = np.where(rng.random(300) < 0.2, rng.lognormal(2, 0.9, 300), rng.uniform(0.1, 0.7, 300))
    X = np.column_stack([share, rng.standard_normal(300)])
    y = X[:, 1] + 2 * share * (share < 1) + 0.3 * rng.standard_normal(300)
    model, line = RobustLasso().fit(X, y), np.column_stack([np.ones(300), X])
    assert np.std(model.predict(X) - y) < 1.1 * np.std(line @ np.linalg.lstsq(line, y)[0] - y)


def test_an_honest_tail_in_one_column_does_not_clear_a_slip_in_another():
    rng, X, y = make_table(rows=2000)
    X[:100, 4] += rng.uniform(15, 20, 100)
    X[:3, 0] *= 100
    assert RobustLasso().fit(X, y).feature_outliers_[:3, 0].all()


def test_gaps_do_not_weigh_on_the_observed_mean():
    _, X, y = make_table()
    X[y > np.median(y), :3] = np.nan
    assert fit_model(X, y, True)._means.observed == pytest.approx(y.mean())


def test_bad_leverage_points_stay_flagged_once_their_cells_are_replaced():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(0, 3.4, (75, 3)), rng.uniform(-1, 1, 75)
    X[:10], y[:10] = X[:10] + np.array([10, 20, 28]), y[:10] + 25
    X[10:14] += [10, 24, 33]
    np.testing.assert_array_equal(RobustLasso().fit(X, y).outliers_, np.arange(75) < 10)


def test_under_a_log_link_a_sentinel_and_a_lone_cell_are_replaced():
    rng, X, _ = make_table(rows=1000)
    y = rng.poisson(np.exp(0.3 * X[:, 0] + 0.1 * X[:, 1]))
    X[:50, 0], X[60, 1] = 99, 500
    model = fit_model(X, y, True, family="poisson")
    assert np.argwhere(model.feature_outliers_).tolist() == [[i, 0] for i in range(50)] + [[60, 1]]
    assert model.predict(build_design(X[:50], True)).max() < y.max()
