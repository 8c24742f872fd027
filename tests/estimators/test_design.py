"""From columns to terms: categories, their contrasts, and dates."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import steadyrank as sr
from steadyrank.estimators.regression import terms

LEAST_SQUARES = {"alpha": 0, "delta": np.inf, "debias": False}
MODELS = {
    "lasso": sr.RobustLasso(),
    "lasso, raw": sr.RobustLasso(standardize=False),
    "lasso, no intercept": sr.RobustLasso(fit_intercept=False),
    "lasso, no penalty": sr.RobustLasso(alpha=0),
    "hierarchical": sr.MultiTaskRegressor("task"),
    "hierarchical, raw": sr.MultiTaskRegressor("task", standardize=False),
    "hierarchical, no intercept": sr.MultiTaskRegressor("task", fit_intercept=False),
    **{
        method: sr.MultiTaskRegressor("task", method=method)
        for method in ("rlmtl", "spectral", "shared", "separate", "pooled")
    },
}


def make_table(rows=400, levels=5, seed=0):
    rng = np.random.default_rng(seed)
    task, level, flag = rng.integers([8, levels, 2], size=(rows, 3)).T
    x = rng.normal(size=rows)
    y = task + (1 + task / 8) * x + 3 * (level == 0) - flag + rng.normal(size=rows)
    kinds = np.char.add("m", np.char.zfill(level.astype(str), 3))
    frame = {"task": task, "kind": kinds, "x": x, "flag": np.where(flag, "yes", "no")}
    return pd.DataFrame(frame), y


@pytest.mark.parametrize("name", MODELS)
def test_predictions_do_not_depend_on_the_names_of_levels(name):
    X, y = make_table()
    renamed = X.replace({"m000": "z", "yes": "aye"})
    models = [clone(MODELS[name]).fit(frame, y) for frame in (X, renamed)]
    np.testing.assert_allclose(models[0].predict(X), models[1].predict(renamed), atol=2e-3)
    if name.startswith("hierarchical"):
        intervals = models[0].predict_interval(X), models[1].predict_interval(renamed)
        np.testing.assert_allclose(*intervals, atol=2e-3)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("rows", [400, 60_000])
def test_without_a_penalty_the_contrasts_are_those_of_least_squares(standardize, rows):
    X, y = make_table(rows)
    features = X.drop(columns="task")
    dummies = pd.get_dummies(features, prefix_sep="=", drop_first=True)
    lasso = sr.RobustLasso(**LEAST_SQUARES, standardize=standardize).fit(features, y)
    exact = LinearRegression().fit(dummies[lasso.coef_names_], y)
    np.testing.assert_allclose(lasso.coef_, exact.coef_, atol=1e-6)
    assert lasso.intercept_ == pytest.approx(exact.intercept_, abs=1e-6)
    own = sr.MultiTaskRegressor("task", method="separate", robust=False, standardize=standardize)
    exact.fit(dummies[lasso.coef_names_][X.task == 3], y[X.task == 3])
    np.testing.assert_allclose(own.fit(X, y).coef_[3], exact.coef_, atol=1e-6)
    assert own.intercept_[3] == pytest.approx(exact.intercept_, abs=1e-6)


def test_standard_errors_are_those_of_the_contrasts():
    X, y = make_table(20_000)
    X, y = X[X.task == 0].drop(columns="task"), y[X.task == 0]
    model = sr.MultiTaskRegressor(robust=False).fit(X, y)
    dummies = pd.get_dummies(X, prefix_sep="=", drop_first=True, dtype=float)[model.coef_names_]
    design = np.column_stack([np.ones(len(X)), dummies])
    classical = model.scale_ * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    np.testing.assert_allclose(np.append(model.intercept_se_, model.coef_se_), classical, rtol=0.1)


@pytest.mark.parametrize("name", ["lasso", "hierarchical", "hierarchical, no intercept", "rlmtl"])
def test_the_reported_coefficients_give_the_predictions(name):
    X, y = make_table()
    model = clone(MODELS[name]).set_params(**{} if name == "lasso" else {"curves": False}).fit(X, y)
    dummies = pd.get_dummies(X, prefix_sep="=", dtype=float)[model.coef_names_].to_numpy()
    own = slice(None) if name == "lasso" else X.task
    expected = np.vecdot(dummies, model.coef_[own]) + np.atleast_1d(model.intercept_)[own]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9)
    assert ("kind=m000" in model.coef_names_) == (not model.fit_intercept)


def test_sparse_indicators_give_the_same_lasso(monkeypatch):
    X, y = make_table(1000, levels=50)
    dense = sr.RobustLasso().fit(X, y).predict(X)
    monkeypatch.setattr(terms, "_DENSE_CELLS", 0)
    np.testing.assert_allclose(sr.RobustLasso().fit(X, y).predict(X), dense, atol=1e-3)


@pytest.mark.parametrize("name", ["lasso", "hierarchical"])
def test_predicting_does_not_expand_text(name):
    X, y = make_table(600, levels=100)
    model, many = clone(MODELS[name]).fit(X, y), X.iloc[np.arange(100_000) % 600]
    tracemalloc.start()
    model.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 8 * 100 * len(many)


@pytest.mark.parametrize("name", ["lasso", "hierarchical"])
def test_levels_are_taken_as_written(name):
    X, y = make_table()
    cased = X.assign(kind=np.array(["AA", "Aa", "aa"])[X.index % 3])
    renamed = X.assign(kind=np.array(["a", "b", "c"])[X.index % 3])
    actual, expected = (clone(MODELS[name]).fit(x, y + X.index % 3) for x in (cased, renamed))
    np.testing.assert_allclose(actual.predict(cased), expected.predict(renamed))
    with pytest.warns(sr.UnseenLabelWarning):
        actual.predict(cased.assign(kind="aA"))


def test_classes_are_taken_as_written():
    X, y = make_table()
    model = sr.MultiTaskClassifier("task").fit(X, np.where(y > 4, "A", "a"))
    assert model.classes_.tolist() == ["A", "a"]


LEVELS = ["placebo", "unused", "low", "high"]
ORDERED = {
    "pandas": lambda x: pd.DataFrame({"dose": pd.Categorical(x, LEVELS)}),
    "dict": lambda x: {"dose": pd.Categorical(x, LEVELS)},
    "polars": lambda x: pl.DataFrame({"dose": pl.Series(x, dtype=pl.Enum(LEVELS))}),
    "Arrow": lambda x: pa.table({"dose": pd.Categorical(x, LEVELS, ordered=True)}),
}


@pytest.mark.parametrize("form", ORDERED)
@pytest.mark.parametrize("estimator", [sr.RobustLasso, sr.MultiTaskRegressor])
def test_a_categorical_type_keeps_its_order(form, estimator, tmp_path):
    codes = np.arange(90) % 3
    doses, y = np.array(["placebo", "low", "high"])[codes], codes + 0.01 * np.sin(np.arange(90))
    estimator().fit(ORDERED[form](doses.tolist()), y).save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    assert model.coef_names_ == ["dose=low", "dose=high"]
    np.testing.assert_allclose(model.coef_.ravel(), [1, 2], atol=0.03)
    np.testing.assert_allclose(model.predict({"dose": doses}), codes, atol=0.03)


DAYS = np.datetime64("2024-01-01") + np.arange(90)
DATES = {
    "pandas": lambda: pd.DataFrame({"day": DAYS}),
    "zoned": lambda: pd.DataFrame({"day": pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")}),
    "periods": lambda: pd.DataFrame({"day": pd.to_datetime(DAYS).to_period("D")}),
    "objects": lambda: pd.DataFrame({"day": DAYS.tolist()}),
    "pandas on Arrow": lambda: pa.table({"day": DAYS}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame({"day": DAYS}),
    "polars, zoned": lambda: pl.from_pandas(DATES["zoned"]()),
    "Arrow": lambda: pa.table({"day": DAYS}),
    "Arrow, seconds": lambda: pa.table({"day": DAYS.astype("M8[s]")}),
    "dict": lambda: {"day": DAYS.astype("M8[ns]")},
    "array": lambda: DAYS[:, None],
}


@pytest.mark.parametrize("form", DATES)
def test_a_date_is_a_trend_in_days(form):
    y = 0.5 * DAYS.astype(float) + 7 + 1e-3 * np.resize([1, -2, 1], 90)  # noise without a trend
    lasso = sr.RobustLasso(**LEAST_SQUARES).fit(DATES[form](), y)
    np.testing.assert_allclose([*lasso.coef_, lasso.intercept_], [0.5, 7], rtol=1e-6)
    noon = {"day": np.array(["2025-01-01T12"], "M8[h]")}
    for model in (lasso, sr.MultiTaskRegressor().fit(DATES[form](), y)):
        with pytest.warns(sr.ExtrapolationWarning):
            np.testing.assert_allclose(model.predict(noon), 0.5 * 20089.5 + 7, atol=1e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize("hours", [datetime.time, lambda h: datetime.timedelta(hours=h)])
def test_times_and_durations_are_in_days(frame, hours):
    X = frame({"when": [hours(h) for h in range(24)]})
    model = sr.RobustLasso(**LEAST_SQUARES).fit(X, np.arange(24.0))
    np.testing.assert_allclose(model.coef_, [24])


def test_a_date_that_is_missing_or_of_another_type_is_refused():
    model = sr.RobustLasso(debias=False).fit({"day": DAYS}, np.arange(90.0))
    with pytest.raises(ValueError, match="column 'day' at position 1"):
        model.predict({"day": np.array(["2024-01-01", "NaT"], "M8[D]")})
    for other in ([1.0], ["2024-01-01"]):
        with pytest.raises(ValueError, match="'day' held dates"):
            model.predict({"day": other})
