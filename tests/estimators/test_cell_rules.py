"""Sentinels and limits: `predict` treats a value as `fit` did, on every backend."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import steadyrank as sr


def make_shops(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"shop": np.arange(1000) % 50, "x": rng.normal(40, 3, 1000)})
    return rng, X, 5 * rng.normal(size=50)[X.shop] + 2 * X.x.to_numpy() + rng.normal(size=1000)


@pytest.mark.parametrize(("sentinel", "count"), [(-999, 4), (-999, 31), (0, 60), (9999, 300)])
def test_a_sentinel_is_a_missing_value_in_predict_and_after_load(sentinel, count, tmp_path):
    _, X, y = make_shops()
    coded, missing = (X.assign(x=X.x.mask(X.index < count, x)) for x in (sentinel, np.nan))
    model = sr.MultiTaskRegressor("shop").fit(coded, y)
    model.save(tmp_path / "model")
    assert model.effects_table().estimate["x"] == pytest.approx(2, rel=0.05)
    for each in (model, sr.load(tmp_path / "model")):
        np.testing.assert_allclose(each.predict(coded), model.predict(missing))
        np.testing.assert_array_equal(each.flag_cells(coded)[:, 1], X.index < count)


def test_zeros_at_the_end_of_a_column_are_no_sentinel():
    rng = np.random.default_rng(0)
    size = np.exp(rng.normal(5, 0.5, 2000))
    X = np.column_stack([size, size * rng.uniform(0.1, 1, 2000), rng.normal(size=2000)])
    X[:80, 1] = 0
    assert not sr.LowRankImputer().fit(X).outliers_[:80, 1].any()
    assert not sr.RobustLasso().fit(X, X.sum(axis=1) + rng.normal(size=2000)).flag_cells(X).any()


@pytest.mark.parametrize("backend", ["sparse", "trace"])
def test_one_wrong_cell_erases_no_effect(backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6, 6))
    y = X[:, 0, 0] + X[:, 1, 1] + 0.3 * rng.normal(size=400)
    X[7, 0, 0] = 1e5
    X = sparse.csr_array(X.reshape(400, -1)) if backend == "sparse" else X
    model = (sr.RobustLasso() if backend == "sparse" else sr.TraceRegressor()).fit(X, y)
    assert model.coef_.flat[0] == pytest.approx(1, abs=0.1)
    assert np.argwhere(model.feature_outliers_.toarray()).tolist() == [[7, 0]]
    assert np.abs(model.predict(X)).max() < 10


def test_a_missing_category_gives_no_effect_to_a_related_feature():
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=20_000)
    names = np.where(rng.random(20_000) < 0.3, None, np.array(list("abc"))[level])
    X = pd.DataFrame({"x": level + rng.normal(size=20_000), "kind": names})
    model = sr.MultiTaskRegressor().fit(X, 3 * level + rng.normal(size=20_000))
    assert abs(model.effects_table().estimate["x"]) < 0.04


def test_totals_add_up_when_small_values_are_missing():
    rng, X, y = make_shops()
    X["x"] += (levels := 4 * rng.normal(size=50)[X.shop])
    y, X = y + 2 * levels, X.assign(x=X.x.mask(X.x < 38))
    predicted = sr.MultiTaskRegressor("shop").fit(X, y).predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=0.005)


def test_cells_outside_given_bounds_are_flagged():
    X = np.random.default_rng(0).uniform(0, 10, (300, 3))
    model, batch = sr.LowRankImputer(bounds={0: (0, None)}).fit(X), X[:5].copy()
    batch[2, :2] = -0.5
    assert np.argwhere(model.flag_cells(batch)).tolist() == [[2, 0]]


def test_a_lone_value_far_from_a_constant_is_flagged_but_a_rare_indicator_is_not():
    X = np.random.default_rng(0).normal(size=(200, 4))
    X[:, 2:] = 7, 0
    X[5, 2:] = -999, 1
    assert np.argwhere(sr.LowRankImputer().fit(X).outliers_).tolist() == [[5, 2]]


@pytest.mark.parametrize(
    "values", [[0.1, 0.2, -1, 1.5], [1, 1.2, 1.5, 2, 2.3, 11], [3, 4, 5, 6, -999]]
)
def test_a_far_value_of_a_whole_task_is_a_sentinel_only_if_no_tail_reaches_it(values):
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(len(values)), 30)
    X = np.column_stack([tasks, rng.normal(size=len(tasks)), np.array(values)[tasks]])
    y = X[:, 1] + rng.normal(size=len(values))[tasks] + rng.normal(size=len(tasks))
    flags = sr.MultiTaskRegressor(0).fit(X, y).flag_cells(X)
    np.testing.assert_array_equal(flags[:, 2], X[:, 2] == -999)


def test_a_very_wide_table_is_screened_in_linear_memory():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 6000))
    y = 3 * X[:, 0] + 0.3 * rng.normal(size=60)
    X[5, 0], X[7, 3] = 500, np.nan
    sr.RobustLasso().fit(X[:, :600], y)  # compile
    tracemalloc.start()
    model = sr.RobustLasso().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.flag_cells(X)[5, 0]
    assert model.coef_[0] == pytest.approx(3, abs=0.2)
    assert peak < 40 * X.nbytes
