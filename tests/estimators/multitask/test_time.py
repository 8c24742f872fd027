"""Forecasts with `time`, and new rows through `partial_fit`."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import steadyrank as sr
from steadyrank import plots


def simulate_tasks(task_count=15, period_count=50, seed=0, step=0.3):
    """Return X and the mean: a common walk, a walk for each task, and a slope that varies."""
    rng = np.random.default_rng(seed)
    task, period = np.divmod(np.arange(task_count * period_count), period_count)
    X = pd.DataFrame({"task": task, "period": period, "x": rng.normal(size=len(task))})
    walks = step * rng.normal(size=(task_count, period_count)) + step / 2 * rng.normal(
        size=period_count
    )
    levels = rng.normal(size=(task_count, 1)) + walks.cumsum(axis=1)
    return X, levels.ravel() + rng.normal(1, 0.3, task_count)[task] * X.x.to_numpy(), rng


def fit_model(X, y, **settings):
    return sr.MultiTaskRegressor("task", time="period", **settings).fit(X, y)


def compute_rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


@pytest.fixture(scope="module")
def panel():
    X, mean, rng = simulate_tasks()
    y, past = mean + 0.3 * rng.normal(size=len(mean)), (X.period < 44).to_numpy()
    return X, y, past, fit_model(X[past], y[past])


def test_forecasts_reach_the_error_of_the_true_model_and_intervals_cover():
    errors, covered = [], []
    for seed in range(5):
        X, mean, rng = simulate_tasks(30, 40, seed)
        y, past = mean + 0.3 * rng.normal(size=len(mean)), X.period < 36
        model = fit_model(X[past], y[past])
        lower, upper = model.predict_interval(X[~past]).T
        errors.append(compute_rmse(model.predict(X[~past]), y[~past]))
        covered.append(np.mean((lower < y[~past]) & (y[~past] < upper)))
        assert (np.diff((upper - lower).reshape(30, 4).mean(axis=0)) > 0).all()
    # The steady filter has the variance 0.062 · 0.09, and the horizons average 2.5 steps.
    assert np.mean(errors) < 1.1 * np.sqrt(0.62 * 0.09 + 2.5 * 1.25 * 0.09 + 0.09)
    assert 0.86 < np.mean(covered) < 0.96


def test_the_fit_ignores_order_and_units(panel):
    X, y, past, model = panel
    order = np.random.default_rng(0).permutation(np.flatnonzero(past))
    other = X.assign(period=3600.0 * X.period + 1e9)[["x", "period", "task"]]
    again = fit_model(other.iloc[order], 1e8 * y[order])
    np.testing.assert_allclose(again.predict(other) / 1e8, model.predict(X), atol=1e-4)


@pytest.mark.parametrize(("count", "expected"), [(1, 0), (2, 0), (3, 5), (6, 5)])
def test_a_jump_is_followed_from_three_periods_on(panel, count, expected):
    X, y, past, model = panel
    task = y[X.period == 43].argmin()
    shifted = y + 5 * ((X.task == task) & (X.period >= 44 - count))
    future = X[~past & (X.task == task)]
    change = fit_model(X[past], shifted[past]).predict(future) - model.predict(future)
    np.testing.assert_allclose(change, expected, atol=1.2)


@pytest.mark.parametrize("values", [[-999] * 6, [1000, 1100, 1050]], ids=["sentinel", "unit"])
def test_a_last_run_of_wrong_values_is_no_jump(panel, values):
    X, y, past, model = panel
    y, future = y.copy(), X[~past & (X.task == 0)]
    y[44 - len(values) : 44] = values
    fitted = fit_model(X[past], y[past])
    assert fitted.outliers_[44 - len(values) : 44].all()
    np.testing.assert_allclose(fitted.predict(future), model.predict(future), atol=2.5)


@pytest.mark.parametrize("task_count", [1, 8])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_a_straight_line_goes_on(task_count, noise):
    X, _, rng = simulate_tasks(task_count, 40)
    X, y = X.drop(columns="x"), X.period * (2 + X.task / 4)
    past = X.period < 34
    model = fit_model(X[past], (y + noise * rng.normal(size=len(y)))[past])
    np.testing.assert_allclose(model.predict(X[~past]), y[~past], atol=0.1)
    assert not model.outliers_.any()


@pytest.mark.parametrize(
    ("times", "length", "expected"),
    [
        (pd.date_range("2024-01-01", periods=72, tz="Europe/Paris"), 7, 7),
        (pd.date_range("2015-01-01", periods=72, freq="MS"), 12, 365.25),
        (2000 + np.arange(72) / 4, 4, 1),
        (pd.date_range("2024-01-01", periods=72, freq="W"), 5, 35),
    ],
    ids=["days", "months", "quarters", "five weeks"],
)
def test_seasons_are_found_and_forecast(times, length, expected):
    X, mean, rng = simulate_tasks(8, 72, step=0.05)
    y, past = mean + 3 * (X.period % length == 1) + 0.2 * rng.normal(size=len(X)), X.period < 60
    X["period"] = times[X.period]
    model = fit_model(X[past], y[past])
    assert model.seasons_ == pytest.approx([expected])
    assert compute_rmse(model.predict(X[~past]), y[~past]) < 0.45


def test_random_walks_have_no_season(panel):
    assert not len(panel[3].seasons_)


def test_a_feature_that_all_tasks_share_is_not_too_well_known():
    scores = []
    for seed in range(12):
        X, mean, rng = simulate_tasks(12, 70, seed)
        X["weather"], shocks = rng.normal(size=(2, 70))[:, X.period]
        effect = fit_model(X, mean + shocks + 0.3 * rng.normal(size=len(X))).effects_table()
        scores.append(effect.estimate.weather / effect.std_error.weather)
    assert np.sqrt(np.mean(np.square(scores))) < 1.6


@pytest.mark.parametrize("time", ["period", None])
@pytest.mark.parametrize("kind", ["gaussian", "log", "poisson", "binary", "three classes"])
def test_updates_predict_as_well_as_a_refit(kind, time, tmp_path):
    X, mean, rng = simulate_tasks(30, 40, step=0.12 if time else 0)
    noise = rng.normal(size=len(X))
    y = {
        "gaussian": mean + 0.5 * noise,
        "log": np.exp(mean / 3 + 0.2 * noise),
        "poisson": rng.poisson(np.exp(mean / 3 + 2)),
        "binary": rng.random(len(X)) < expit(mean),
        "three classes": np.digitize(mean + noise, [-1, 1]),
    }[kind]
    period, X = X.period, X if time else X.drop(columns="period")
    model = sr.MultiTaskClassifier("task", time=time)
    seen = y
    if kind in ("gaussian", "log", "poisson"):
        settings = {"log": {"link": "log"}, "poisson": {"family": "poisson"}}.get(kind, {})
        model = sr.MultiTaskRegressor("task", time=time, **settings)
        seen = np.where(rng.random(len(y)) < 0.02, 30 * y + 100, y)

    def compute_loss(fitted):
        rows, expected = X[period >= 35], y[period >= 35]
        if hasattr(fitted, "classes_"):
            return log_loss(expected, fitted.predict_proba(rows))
        return compute_rmse(fitted.predict(rows), expected)

    early = (period < 20) & (X.task > 2)
    model.fit(X[early], seen[early]).save(tmp_path / "model")
    at_once = sr.load(tmp_path / "model").partial_fit(
        X[~early & (period < 35)], seen[~early & (period < 35)]
    )
    for rows in (~early & (period < 20), *(period == k for k in range(20, 35))):
        model.partial_fit(X[rows], seen[rows])
    refit = copy.copy(model).fit(X[period < 35], seen[period < 35])
    for updated in (at_once, model):
        assert compute_loss(updated) < 1.05 * compute_loss(refit)
        np.testing.assert_array_equal(updated.task_sizes_, refit.task_sizes_)
        if kind != "three classes":
            actual, expected = (x.effects_table(scale="link").loc["x"] for x in (updated, refit))
            assert actual.estimate == pytest.approx(expected.estimate, abs=expected.std_error)
            assert actual.std_error == pytest.approx(expected.std_error, rel=0.3)


def test_an_update_keeps_common_slopes_equal_and_moves_them():
    X, mean, rng = simulate_tasks(step=0)
    X["z"] = rng.normal(size=len(X))
    y, early = mean + X.z + rng.normal(size=len(X)), X.pop("period") < 6
    model = sr.MultiTaskRegressor("task", common="z", curves=False).fit(X[early], y[early])
    before, later = model.effects_table().std_error.z, ~early & (X.task < 10)
    model.partial_fit(X[later], y[later])
    assert np.ptp(model.coef_[:, 1]) < 1e-12
    assert model.coef_[0, 1] == pytest.approx(1, abs=0.1)
    assert model.effects_table().std_error.z < 0.6 * before


def test_single_rows_follow_a_jump_but_no_outlier_or_sentinel(panel):
    X, y, _, model = panel
    model, low = copy.copy(model), np.argsort(y[X.period == 43])[:3]
    seen = y + 5 * (X.task == low[0]) + 50 * (X.task == low[1]) * (X.period == 46)
    seen = seen.where(X.task != low[2], -999)
    for period in range(44, 50):
        model.partial_fit(X[X.period == period], seen[X.period == period])
    errors = model.predict(X[X.period == 49]) - y[X.period == 49]
    np.testing.assert_allclose(errors[low[:2]], [5, 0], atol=0.8)
    assert abs(errors[low[2]]) < 3


def test_a_saved_model_predicts_the_same_and_holds_no_row(tmp_path):
    X, y, _ = simulate_tasks(6, 400)
    model = fit_model(X, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        sr.load(tmp_path / "model").predict_interval(X), model.predict_interval(X)
    )
    with np.load(tmp_path / "model") as arrays:
        counts = arrays["path_knots"][:, 2]
        assert counts[counts > 0].min() >= 3
        last = X.x[X.period == 399].to_numpy()
        assert np.abs(arrays["task_centres"][:, 1] - last).mean() > 0.2


def test_transfer_forecasts_new_tasks(panel):
    X, y, past, model = panel
    old, new = past & (X.task > 2), past & (X.task <= 2)
    future = X[~past & (X.task <= 2)]
    extended = fit_model(X[old], y[old]).transfer(X[new], y[new])
    np.testing.assert_allclose(extended.predict(future), model.predict(future), atol=0.4)


def test_nested_groups_and_repeated_periods(panel):
    X, y, past, model = panel
    X = X.assign(region=X.task // 3, period=X.period // 2)
    fitted = fit_model(X[past], y[past], other_groups="region")
    fitted.partial_fit(X[X.period == 21], y[X.period == 21])
    assert compute_rmse(fitted.predict(X[~past]), y[~past]) < 1.1 * compute_rmse(
        model.predict(panel[0][~past]), y[~past]
    )


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda t: t.where(t > 0), {}, "NaN in column 'period'"),
        (lambda t: pd.to_datetime(t.where(t > 0), unit="D"), {}, "NaN in column 'period'"),
        (lambda t: "week " + t.astype(str), {}, "'period' must be numbers or dates"),
        (lambda t: 202001 + t // 12 * 100 + t % 12, {}, "dates written as digits"),
        (lambda t: 0 * t, {}, "one value in all rows"),
        (lambda t: t, {"method": "pooled"}, 'time needs method="auto"'),
        (lambda t: t, {"fit_intercept": False}, "needs fit_intercept"),
        (lambda t: t, {"other_groups": "shift"}, "constant inside a task, but 'shift'"),
    ],
)
def test_bad_times_are_refused(panel, change, settings, message):
    X, y = panel[0].assign(shift=panel[0].period % 3), panel[1]
    with pytest.raises(ValueError, match=message):
        fit_model(X.assign(period=change(X.period)), y, **settings)


def test_earlier_rows_are_refused_and_change_nothing(panel):
    X, y, _, model = panel
    model, before = copy.copy(model), model.predict(X)
    with pytest.raises(ValueError, match="new row at 43, but the model has it up to 43"):
        model.partial_fit(X[X.period >= 43], y[X.period >= 43])
    np.testing.assert_array_equal(model.predict(X), before)


def test_the_splitter_tests_on_later_periods_of_known_tasks(panel):
    X = panel[0][(panel[0].task > 0) | (panel[0].period >= 46)].sample(frac=1, random_state=0)
    splits = list(sr.LastPeriodsSplit(2, time="period", task="task", horizon=4).split(X))
    assert [X.period.iloc[train].max() for train, _ in splits] == [41, 45]
    assert [sorted(set(X.period.iloc[test])) for _, test in splits] == [
        [42, 43, 44, 45],
        [46, 47, 48, 49],
    ]
    assert X.task.iloc[splits[1][1]].min() == 1
    with pytest.raises(ValueError, match="at least 62 periods"):
        next(sr.LastPeriodsSplit(6, time="period", horizon=10).split(X))


def test_the_plot_draws_the_models_forecast(panel):
    from matplotlib.figure import Figure

    X, y, past, model = panel
    (ax,) = plots.forecasts(model, X[past], y[past], Figure().subplots(), tasks=[3], horizon=2)
    rows = pd.DataFrame({"task": 3, "period": [44, 45], "x": X.x[3 * 50 + 43]})
    np.testing.assert_allclose(ax.lines[0].get_ydata(), model.predict(rows))


@pytest.mark.parametrize("settings", [{"link": "log"}, {"family": "poisson"}])
def test_a_forecast_under_a_log_link_is_the_mean(settings):
    rng, step = np.random.default_rng(0), 0.15
    levels = 5 + np.cumsum(rng.normal(0, step, (150, 30)), axis=1)
    X = pd.DataFrame({"task": np.arange(150).repeat(30), "day": np.tile(np.arange(30), 150)})
    model = sr.MultiTaskRegressor("task", time="day", **settings)
    model.fit(X, rng.poisson(np.exp(levels)).ravel())
    predicted = model.predict(pd.DataFrame({"task": np.arange(150), "day": 29 + 30}))
    log_ratios = np.log(predicted) - levels[:, -1]
    assert log_ratios.mean() == pytest.approx(30 * step**2 / 2, abs=0.15)
