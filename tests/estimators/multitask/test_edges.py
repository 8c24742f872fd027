"""Units, degenerate data, bad input and scikit-learn's conventions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, WithinTaskKFold, datasets
from steadyrank.estimators.inputs.labels import UnseenLabelWarning
from steadyrank.estimators.multitask import grouping

METHODS = ["auto", "rlmtl", "spectral", "shared", "separate", "pooled"]
PROBLEM = datasets.many_tasks(0, T=12, n=30, p=5, r=2, h=0.2, bad_rows=0.03)
X, y = np.column_stack([PROBLEM.tasks, PROBLEM.X]), PROBLEM.y
FRAME = pd.DataFrame(PROBLEM.X, columns=list("abcde")).assign(
    store=[f"s{t:02}" for t in PROBLEM.tasks]
)


@parametrize_with_checks([MultiTaskRegressor(), MultiTaskClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=5)
@given(st.lists(st.integers(-8, 8), min_size=6, max_size=6))
def test_other_units_give_the_same_model(method, powers):
    *units, unit = 10.0 ** np.array(powers)
    model = MultiTaskRegressor(0, method=method).fit(X, y)
    moved = np.column_stack([X[:, 0], (X[:, 1:] + 1000) * units])
    other = MultiTaskRegressor(0, method=method).fit(moved, (y - 1e4) * unit)
    np.testing.assert_allclose(other.coef_ * units / unit, model.coef_, atol=1e-4)
    np.testing.assert_allclose(other.predict(moved) / unit + 1e4, model.predict(X), atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_row_order_blocks_and_threads_make_no_difference(method, monkeypatch):
    model = MultiTaskRegressor(0, method=method, n_jobs=None).fit(X, y)
    monkeypatch.setattr(grouping, "BLOCK_CELLS", 1000)
    monkeypatch.setattr(grouping, "HELD_CELLS", 0)
    order = np.random.default_rng(0).permutation(len(y))
    other = MultiTaskRegressor(0, method=method, n_jobs=2).fit(X[order], y[order])
    np.testing.assert_allclose(other.coef_, model.coef_, atol=1e-7)
    np.testing.assert_array_equal(other.outliers_, model.outliers_[order])


@pytest.mark.parametrize("method", METHODS)
def test_whole_weights_repeat_rows_and_others_are_relative(method):
    counts = np.random.default_rng(0).integers(0, 4, len(y)) * (X[:, 0] != 3)
    model = MultiTaskRegressor(0, method=method)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).coef_
    np.testing.assert_allclose(model.fit(X, y, counts).coef_, repeated, atol=1e-6)
    small = model.fit(X, y, counts * 1e-6).coef_
    np.testing.assert_allclose(model.fit(X, y, counts * 5000).coef_, small, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", ["constant", "zero", "exact", "collinear", "one row", "flat task"])
def test_degenerate_data_is_fitted(method, case):
    exact = X[:, 1:] @ np.arange(5.0) + X[:, 0]
    data, response = {
        "constant": (X, np.full(len(X), 7.1)),
        "zero": (X, np.zeros(len(X))),
        "exact": (X, exact),
        "collinear": (np.column_stack([X, X[:, 1], np.full(len(X), 0.1), 0 * y]), exact),
        "one row": (X[29:], exact[29:]),
        "flat task": (X, np.where(X[:, 0] == 0, 2.0, exact)),
    }[case]
    model = MultiTaskRegressor(0, method=method).fit(data, response)
    assert np.isfinite(model.coef_).all()
    assert np.median(np.abs(model.predict(data) - response)) < (
        0.5 if case == "flat task" else 1e-3
    )


@pytest.mark.parametrize("method", METHODS)
def test_separable_classes_and_a_task_with_one_class(method):
    classes = (X[:, 1] > 0) | (X[:, 0] == 0)
    model = MultiTaskClassifier(0, method=method).fit(X, classes)
    assert np.abs(model.coef_).max() < 1e3
    assert model.score(X, classes) > 0.93


@pytest.mark.parametrize("convert", [lambda f: f, pl.from_pandas, lambda f: dict(f.items())])
def test_frames_match_arrays_and_are_left_alone(convert):
    before, response = FRAME.copy(), y.copy()
    model = MultiTaskRegressor("store").fit(convert(FRAME), response)
    np.testing.assert_allclose(model.coef_, MultiTaskRegressor(0).fit(X, y).coef_, atol=1e-10)
    np.testing.assert_allclose(
        model.predict(FRAME[FRAME.columns[::-1]]), model.predict(convert(FRAME))
    )
    pd.testing.assert_frame_equal(FRAME, before)
    np.testing.assert_array_equal(response, y)


def test_an_object_array_can_hold_text_labels():
    model = MultiTaskRegressor(-1).fit(FRAME.to_numpy(), y)
    np.testing.assert_allclose(model.coef_, MultiTaskRegressor(0).fit(X, y).coef_, atol=1e-10)


def test_columns_of_y_are_tasks_and_nan_is_unobserved():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((60, 3))
    Y = features @ rng.standard_normal((3, 4)) + 0.1 * rng.standard_normal((60, 4))
    wide = pd.DataFrame(np.where(rng.random(Y.shape) < 0.3, np.nan, Y), columns=list("dacb"))
    wide.iloc[5, 2] = 99
    model = MultiTaskRegressor().fit(features, wide.iloc[:, :3]).transfer(features, wide[["b"]])
    assert model.tasks_.tolist() == list("abcd")
    assert np.abs(model.predict(features) - Y).max() < 0.5
    assert model.predict_interval(features).shape == (60, 4, 2)
    assert np.argwhere(MultiTaskRegressor().fit(features, wide).outliers_).tolist() == [[5, 2]]


def test_an_unseen_task_gets_the_population_and_one_warning():
    model = MultiTaskRegressor("store").fit(FRAME, FRAME.a + 5)
    with pytest.warns(UnseenLabelWarning, match="3 rows have a label in column 'store'") as caught:
        predicted = model.predict(FRAME[:3].assign(store=["x", "y", "x"]))
    assert len(caught) == 1
    np.testing.assert_allclose(predicted, FRAME.a[:3] + 5, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "rlmtl"])
def test_stopping_early_warns_with_both_values(method):
    with pytest.warns(ConvergenceWarning, match=r"of \S+; 1e-12 was requested"):
        MultiTaskRegressor(0, method=method, max_iter=2, tol=1e-12).fit(X, y)


@pytest.mark.parametrize(
    ("changes", "data", "message"),
    [
        ({"task": "stor"}, FRAME, "Did you mean 'store'"),
        ({}, FRAME.assign(store=FRAME.store.where(FRAME.index != 40)), "'store'.*position 40"),
        ({}, FRAME.assign(c=np.inf), "infinity in column 'c'"),
        ({}, FRAME.assign(id=FRAME.index.astype(str)), "'id' has 360 different text values"),
        ({}, FRAME[:10], "X has 10 rows, but y has 360"),
        ({"task": 0}, np.pad(X, ((0, 0), (0, 2000))), "2,005 features.*limit is 2,000"),
        ({"family": "poisson"}, FRAME, "in the task 's00', which the poisson"),
        ({"family": "gamma"}, FRAME, "family must be one of"),
        ({"method": "best"}, FRAME, "method must be one of"),
        ({"rank": 6}, FRAME, "from 0 to 5"),
        ({"correction_penalty": -1}, FRAME, "correction_penalty must be"),
    ],
)
def test_bad_input_is_named_and_the_old_fit_stays(changes, data, message):
    model = MultiTaskRegressor("store").fit(FRAME, y)
    coef = model.coef_
    with pytest.raises(ValueError, match=message):
        model.set_params(**changes).fit(data, y)
    assert model.coef_ is coef


def test_labels_of_another_type_or_after_a_scaler_are_errors():
    model = MultiTaskRegressor("store").fit(FRAME.assign(store=PROBLEM.tasks), y)
    with pytest.raises(ValueError, match="were numbers in training"):
        model.predict(FRAME.assign(store="7"))
    with pytest.raises(ValueError, match="scaler"):
        make_pipeline(StandardScaler(), MultiTaskRegressor(0)).fit(X, y)


def test_model_selection_scores_with_the_task_column():
    response, folds = (
        datasets.many_tasks(0, T=12, n=30, p=5, r=2, h=0.2).y,
        WithinTaskKFold(3, task="store"),
    )
    scaler = make_column_transformer(
        (StandardScaler(), list("abcde")), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), MultiTaskRegressor("store"))
    by_hand = [
        r2_score(
            response[test], MultiTaskRegressor(0).fit(X[train], response[train]).predict(X[test])
        )
        for train, test in folds.split(FRAME)
    ]
    np.testing.assert_allclose(
        cross_val_score(pipeline, FRAME, response, cv=folds, scoring="r2"), by_hand
    )
    search = GridSearchCV(MultiTaskRegressor("store"), {"method": ["pooled", "auto"]}, cv=folds)
    assert search.fit(FRAME, response).best_score_ == pytest.approx(np.mean(by_hand))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.booleans())
def test_folds_share_out_every_task(sizes, shuffle):
    tasks = np.repeat(np.arange(len(sizes) + 1), [*sizes, 5])
    tested = np.zeros(len(tasks), int)
    for train, test in WithinTaskKFold(3, task=0, shuffle=shuffle).split(tasks[:, None]):
        tested[test] += 1
        assert set(tasks[train]) == set(tasks)
        assert (
            np.bincount(tasks[test], minlength=len(sizes) + 1) <= -(-np.bincount(tasks) // 3)
        ).all()
    np.testing.assert_array_equal(tested, np.bincount(tasks)[tasks] > 1)
