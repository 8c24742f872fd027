"""Every form of input is read rightly, and left as it was."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.pipeline import make_pipeline

import steadyrank as sr

RNG = np.random.default_rng(0)
VALUES = np.column_stack([RNG.integers(6, size=(120, 2)), RNG.normal(size=(120, 2))])
Y, WEIGHTS = VALUES @ [1, 0.5, 2, 0] + RNG.normal(size=120), RNG.uniform(0.5, 2, 120)
NAMES = ["a", "b", "c", "d"]
FORMS = {
    "array": np.array,
    "Fortran float32": lambda x: np.array(x, np.float32, order="F"),
    "masked": lambda x: np.ma.array(x, mask=False, copy=True),
    "lists": np.ndarray.tolist,
    "dict": lambda x: dict(zip(NAMES, x.T.copy(), strict=False)),
    "pandas": lambda x: pd.DataFrame(FORMS["dict"](x)),
    "polars": lambda x: pl.DataFrame(FORMS["dict"](x)),
    "Arrow": lambda x: pa.table(FORMS["dict"](x)),
}
MODELS = {
    "lasso": sr.RobustLasso(),
    "trace": sr.TraceRegressor(shape=(2, 2)),
    "regressor": sr.MultiTaskRegressor(0),
    "rlmtl": sr.MultiTaskRegressor(0, method="rlmtl"),
    "classifier": sr.MultiTaskClassifier(0),
    "completer": sr.MatrixCompleter(),
    "imputer": sr.LowRankImputer(),
}


def build_arguments(name):
    if name == "imputer":
        return [np.where(np.arange(480).reshape(120, 4) % 13, VALUES, np.nan)]
    if name == "completer":
        return [VALUES[:, :2], Y.copy()]
    return [VALUES, Y > 4 if name == "classifier" else Y.copy(), WEIGHTS.copy()]


def get_contents(X):
    return repr(X.rows()) if isinstance(X, pl.DataFrame) else pickle.dumps(X)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_the_arguments_are_left_alone(name, form):
    X, *others = build_arguments(name)
    given = [FORMS[form](X), *others]
    before = list(map(get_contents, given))
    model = clone(MODELS[name]).fit(*given)
    (model.transform if name == "imputer" else model.predict)(given[0])
    assert list(map(get_contents, given)) == before


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("kind", [sparse.csc_array, sparse.csr_array, sparse.csc_matrix])
def test_a_sparse_matrix_with_unsorted_and_repeated_entries_is_left_alone(kind, dtype):
    rng = np.random.default_rng(0)
    stored = rng.integers(1, 5, 400).astype(dtype), rng.integers(40, size=400), np.arange(41) * 10
    X = kind(stored, shape=(40, 40))
    before, dense = [array.copy() for array in (X.data, X.indices, X.indptr)], X.toarray()
    y = 3.0 * dense[:, 0] + rng.normal(size=40)
    convex = sr.RobustLasso(0.1, delta=1, debias=False, tol=1e-10)
    found = convex.fit(X, y).predict(X)
    sr.huber_lasso_path(X, y, [0.1], delta=1)
    sr.MatrixCompleter(rank=1).fit(X).predict(X)
    np.testing.assert_equal([X.data, X.indices, X.indptr], before)
    np.testing.assert_allclose(found, convex.fit(dense, y).predict(dense), atol=1e-3)


def test_the_padding_of_sparse_blocks_is_refused():
    with pytest.raises(ValueError, match="BSR"):
        sr.MatrixCompleter().fit(sparse.eye_array(6).tobsr((2, 2)))


def test_a_masked_cell_is_a_gap():
    (incomplete,) = build_arguments("imputer")
    masked = np.ma.masked_equal(np.nan_to_num(incomplete, nan=-9999), -9999)
    expected = sr.LowRankImputer().fit_transform(incomplete)
    for X in (masked, dict(zip(NAMES, masked.T, strict=True))):
        np.testing.assert_array_equal(sr.LowRankImputer().fit_transform(X), expected)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "imputer"])
def test_a_masked_cell_is_refused_where_a_gap_is(name):
    for k, values in enumerate(given := build_arguments(name)):
        masked = np.ma.array(values)
        masked[3] = np.ma.masked
        if (name, k) == ("lasso", 0):
            assert clone(MODELS[name]).fit(masked, *given[1:]).feature_gaps_.min() == 1
            continue
        with pytest.raises(ValueError, match="position 3"):
            clone(MODELS[name]).fit(*given[:k], masked, *given[k + 1 :])


@pytest.mark.parametrize("name", [name for name in MODELS if name != "imputer"])
def test_a_series_in_another_order_is_refused(name):
    X, *others = build_arguments(name)
    X, others = pd.DataFrame(X), [pd.Series(values) for values in others]
    model = clone(MODELS[name]).fit(X, *(each.set_axis(X.index + 500) for each in others))
    for k, series in enumerate(others):
        for call in (model.fit, model.score):
            with pytest.raises(ValueError, match=r"index.*another order.*loc.*to_numpy"):
                call(X, *others[:k], series[::-1], *others[k + 1 :])


TEXT = {
    "view": lambda x: pa.array(x, pa.string_view()),
    "dictionary": lambda x: pa.array(x).dictionary_encode(),
    "dictionary of views": lambda x: pa.table(pl.DataFrame({"x": x}).cast(pl.Categorical))[0],
    "polars categorical": lambda x: pl.Series(x, dtype=pl.Categorical),
    "pandas categorical": pd.Categorical,
    "list": list,
}


@pytest.mark.parametrize("kind", TEXT)
def test_text_in_any_storage(kind):
    def list_forms(shops):
        columns = {"shop": TEXT[kind](shops), "kind": TEXT[kind](["p", "q"] * 60), "x": Y}
        frame = {"polars": pl.DataFrame, "pandas": pd.DataFrame}.get(kind.split()[0], pa.table)
        return columns, frame(columns)

    for X in list_forms(["a", "b", "c"] * 40):
        model = sr.MultiTaskRegressor("shop").fit(X, VALUES[:, 2])
        assert (model.tasks_.tolist(), model.coef_names_) == (["a", "b", "c"], ["kind=q", "x"])
    for X in list_forms(["a", "b", None] * 40):
        with pytest.raises(ValueError, match="'shop' is missing"):
            sr.MultiTaskRegressor("shop").fit(X, Y)
    with pytest.raises(ValueError, match="y is missing"):
        sr.MultiTaskClassifier().fit(VALUES, TEXT[kind](["a", "b", None] * 40))


def test_a_column_of_objects_is_judged_by_all_its_values():
    X = pd.DataFrame({"x": Y, "late": pd.Series([None] * 105 + list(2 * Y[105:]), dtype=object)})
    expected = sr.LowRankImputer().fit_transform(X.astype(float))
    np.testing.assert_array_equal(sr.LowRankImputer().fit_transform(X), expected)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("dtype", ["M8[s]", "M8[M]", "M8[D]", "M8[ns]", "m8[s]", "m8[D]"])
def test_tasks_that_are_dates_at_any_resolution_make_a_table(backend, dtype):
    X = {"task": VALUES[:, 0].astype(int).astype(dtype), "x": VALUES[:, 2]}
    assert len(sr.MultiTaskRegressor("task").fit(X, Y).coef_table(backend=backend)) == 6


def test_moments_a_nanosecond_apart_are_different_tasks():
    moments = pd.to_datetime(17 * 10**17 + np.arange(120) % 6, utc=True)
    for tasks in (moments, moments.astype(object)):
        X = pd.DataFrame({"task": tasks, "x": VALUES[:, 2]})
        assert len(np.unique(sr.MultiTaskRegressor("task").fit(X, Y).tasks_)) == 6


def test_a_matrix_for_each_task_is_refused_with_the_remedy():
    for cut in (60, 50):
        with pytest.raises(ValueError, match="long table"):
            sr.MultiTaskRegressor().fit(np.split(VALUES, [cut]), np.split(Y, [cut]))


@pytest.mark.parametrize("source", ["repeated index", "text index", "parquet"])
def test_dask_flags_select_the_flagged_rows(source, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(900, 12))).add_prefix("x")
    data = data.assign(
        shop=np.arange(900) % 6, film=np.arange(900) % 11, bad=np.arange(900) % 41 < 1
    )
    data["y"] = data.shop + rng.normal(size=900) + 500 * data.bad
    if source == "parquet":
        dd.from_pandas(data, npartitions=9).to_parquet(tmp_path)
        frame = dd.read_parquet(tmp_path)
    else:
        data.index = np.arange(900) % 100 if source == "repeated index" else data.shop.astype(str)
        frame = dd.from_pandas(data, npartitions=9, sort=False)
    for model, columns in (
        (sr.MultiTaskRegressor(0), ["shop", "x0"]),
        (sr.MatrixCompleter(), ["shop", "film"]),
    ):
        flags = model.fit(frame[columns], frame.y).outliers_.compute().to_numpy()
        assert flags[data.bad].all()
        assert flags.mean() < 0.05
        np.testing.assert_array_equal(frame[model.outliers_].y.compute(), data.y[flags])


def test_dask_flags_when_x_and_y_come_from_different_sources(tmp_path):
    data = pd.DataFrame(np.tile(VALUES, 4)).add_prefix("x")
    y = pd.Series(Y + 500 * (np.arange(120) % 41 == 0))
    dd.from_pandas(data, npartitions=6).to_parquet(tmp_path)
    X = dd.read_parquet(tmp_path)[["x0", "x2"]]
    model = sr.MultiTaskRegressor("x0").fit(X, dd.from_pandas(y, npartitions=6))
    assert np.flatnonzero(model.outliers_.compute()).tolist() == [0, 41, 82]


def test_warnings_point_at_the_callers_line():
    X = pd.DataFrame({"task": VALUES[:, 0], "kind": ["p", "q"] * 60, "x": VALUES[:, 2]})
    model = make_pipeline(sr.MultiTaskRegressor("task").fit(X, Y))
    calls = [
        (sr.UnseenLabelWarning, lambda: model.score(X.assign(task=9), Y)),
        (sr.UnseenLabelWarning, lambda: model[0].predict_interval(X.assign(kind="r"))),
        (ConvergenceWarning, lambda: sr.MultiTaskRegressor("task", max_iter=2).fit(X, Y)),
        (DataConversionWarning, lambda: sr.RobustLasso().fit(X, Y[:, None])),
        (UserWarning, lambda: sr.LowRankImputer().fit_transform(VALUES * [1, 1, 1, np.nan])),
    ]
    for category, call in calls:
        with pytest.warns(category) as caught:
            call()
        assert {warning.filename for warning in caught} == {__file__}
