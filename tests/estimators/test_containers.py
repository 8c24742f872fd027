"""Containers with names are matched by name, lazy ones are refused, and Dask frames are scored."""

import datetime
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold

import steadyrank as sr
from steadyrank.estimators.cluster import keep_object_columns

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": np.arange(120) % 5, "b": RNG.integers(8, size=120)})
Y = 3 * FRAME.a + FRAME.b + RNG.normal(size=120)
MODELS = {
    "lasso": sr.RobustLasso(0.01),
    "lasso classifier": sr.RobustLassoClassifier(0.01),
    "trace": sr.TraceRegressor(shape=(2, 1)),
    "regressor": sr.MultiTaskRegressor(0),
    "classifier": sr.MultiTaskClassifier(0),
    "completer": sr.MatrixCompleter(),
    "imputer": sr.LowRankImputer(),
}
LAZY_FRAMES = {
    "collect": lambda: pl.from_pandas(FRAME).lazy(),
    "to_arrow_table": lambda: duckdb.connect().from_df(FRAME),
    "read_all": lambda: pa.table(FRAME).to_reader(),
    "to_table": lambda: pyarrow.dataset.dataset(pa.table(FRAME)),
}


def get_response(name):
    return Y.gt(9).map({True: "high", False: "low"}) if "classifier" in name else Y


@pytest.fixture(scope="module")
def models():
    return {name: clone(model).fit(FRAME, get_response(name)) for name, model in MODELS.items()}


@pytest.mark.parametrize("name", MODELS)
def test_columns_are_matched_by_name(models, name):
    apply = models[name].transform if name == "imputer" else models[name].predict
    swapped = FRAME[["b", "a"]]
    for X in (pa.record_batch(swapped), swapped.to_records(index=False), nw.from_native(swapped)):
        np.testing.assert_array_equal(apply(X), apply(FRAME))


@pytest.mark.parametrize("method", LAZY_FRAMES)
@pytest.mark.parametrize("name", MODELS)
def test_a_lazy_frame_is_refused_with_the_method_that_collects_it(models, name, method):
    apply = models[name].transform if name == "imputer" else models[name].predict
    for call in (apply, lambda X: clone(MODELS[name]).fit(X, get_response(name))):
        with pytest.raises(ValueError, match=rf"X is lazy.*Collect it.*\.{method}\(\)"):
            call(LAZY_FRAMES[method]())
    assert len(apply(getattr(LAZY_FRAMES[method](), method)())) == 120


@pytest.mark.parametrize("name", ["lasso", "lasso classifier", "trace", "imputer"])
def test_an_estimator_without_a_distributed_solver_refuses_dask(name):
    with pytest.raises(ValueError, match=r"\.compute\(\)"):
        clone(MODELS[name]).fit(dd.from_pandas(FRAME, 2), dd.from_pandas(get_response(name), 2))


@pytest.mark.parametrize("name", ["regressor", "classifier", "completer"])
def test_the_score_on_dask_is_that_of_all_rows(models, name):
    frame = FRAME.assign(y=get_response(name), weight=np.arange(120) // 50 * 1.5)
    lazy, predicted = dd.from_pandas(frame, 3), models[name].predict(FRAME)
    metric = accuracy_score if name == "classifier" else r2_score
    X = lazy[["a", "b"]]
    assert models[name].score(X, lazy.y) == pytest.approx(metric(frame.y, predicted))
    expected = metric(frame.y, predicted, sample_weight=frame.weight)
    assert models[name].score(X, lazy.y, lazy.weight) == pytest.approx(expected)


def test_objects_on_dask_keep_their_type_or_give_a_warning():
    frame = pd.DataFrame(
        {
            "shop": [2**70 + code for code in FRAME.a.tolist()],
            "day": [datetime.date(2024, 1, 1 + day) for day in FRAME.b],
            "price": [Decimal(int(x)) / 10 for x in RNG.integers(9, size=120)],
        }
    )
    y, model = Y + 500 * (np.arange(120) == 5), sr.MultiTaskRegressor("shop", curves=False)
    with keep_object_columns():
        X = dd.from_pandas(frame, 2)
    model.fit(X, dd.from_pandas(y, 2))
    assert (model.tasks_[0], model.coef_names_) == (2**70, ["day", "price"])
    assert np.flatnonzero(model.outliers_.compute()).tolist() == [5]
    with pytest.warns(UserWarning, match="column 'shop' to text.*convert-string"):
        model.fit(dd.from_pandas(frame, 2)[["shop"]], dd.from_pandas(y, 2))


@pytest.mark.parametrize("collection", [pd.Index, pd.Series, pl.Series, set, pd.Categorical])
def test_a_collection_as_a_setting_is_saved_as_a_list(collection, tmp_path):
    X = FRAME.assign(c=np.arange(120) % 3)
    columns = {"common": ["b"], "curves": ["b"], "other_groups": ["c"]}
    model = sr.MultiTaskRegressor("a", **{key: collection(x) for key, x in columns.items()})
    model.fit(X, Y).save(tmp_path / "model")
    loaded = sr.load(tmp_path / "model")
    assert {key: loaded.get_params()[key] for key in columns} == columns
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_model_with_a_splitter_is_saved_without_it(tmp_path):
    model = sr.RobustLasso(cv=KFold(3)).fit(FRAME, Y)
    model.save(tmp_path / "model")
    loaded = sr.load(tmp_path / "model")
    assert loaded.cv is None
    np.testing.assert_array_equal(loaded.predict(FRAME), model.predict(FRAME))
