"""The same solvers on a Dask cluster of two worker processes, on loopback."""

import os
import signal
from contextlib import contextmanager

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, datasets
from steadyrank.core.progress import set_listener
from steadyrank.estimators.multitask import feature_repair
from steadyrank.solvers.mixed import sampling

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    # Dask serves HTTP even without a dashboard, by default on every interface.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with Client(n_workers=2, threads_per_worker=1, **options) as found:
        yield found


@pytest.fixture(scope="module")
def table():
    problem = datasets.many_tasks(0, T=24, n=40, p=5, r=2, h=0.2, bad_tasks=0.1, bad_rows=0.03)
    frame = pd.DataFrame(problem.X, columns=list("abcde")).assign(y=problem.y)
    frame["store"] = [f"s{task:02}" for task in problem.tasks]
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    frame["day"] = np.where(frame.index < 100, "mon", np.where(frame.a > 1, "sat", "sun"))
    return frame[(frame.index < 320) | (frame.index >= 480)]


def spread_tasks(frame):
    """Every task in several partitions, of which one is empty."""
    return dd.from_pandas(frame, npartitions=1).repartition(divisions=[0, 160, 320, 480, 700, 959])


def draw_responses(frame, family):
    return {"gaussian": frame.y, "poisson": frame.y.abs().round(), "softplus": frame.y.abs()}[
        family
    ]


@pytest.mark.parametrize(
    ("method", "family"),
    [("auto", "gaussian"), ("auto", "poisson"), ("rlmtl", "gaussian"), ("rlmtl", "softplus")],
)
def test_the_cluster_gives_the_local_fit(client, table, method, family):
    frame = table.assign(y=draw_responses(table, family), w=1.0 * (table.index % 3))
    X, parts = frame.drop(columns=["y", "w"]), spread_tasks(frame)
    local = MultiTaskRegressor("store", method=method, family=family).fit(X, frame.y, frame.w)
    remote = MultiTaskRegressor("store", method=method, family=family)
    remote.fit(parts[list(X)], parts.y, parts.w)
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-6)
    np.testing.assert_allclose(
        remote.predict(parts).compute(), local.predict(X), rtol=1e-5, atol=1e-5
    )
    pd.testing.assert_series_equal(
        remote.outliers_.compute(), pd.Series(local.outliers_, X.index, name="outlier")
    )


def test_missing_and_wrong_features_give_the_local_fit(client, table, monkeypatch):
    monkeypatch.setattr(feature_repair, "CHUNK_CELLS", 5000)
    frame = table.assign(
        b=table.b.mask(table.index % 100 == 7, 500),
        c=table.c.mask(table.index % 9 == 0),
        day=table.day.mask(table.index < 170),
    )
    X, parts = frame.drop(columns="y"), spread_tasks(frame)
    local = MultiTaskRegressor("store").fit(X, frame.y)
    remote = MultiTaskRegressor("store").fit(parts[list(X)], parts.y)
    assert local.feature_outliers_[:, 1].sum() >= 7
    np.testing.assert_array_equal(remote.feature_outliers_, local.feature_outliers_)
    np.testing.assert_array_equal(remote.feature_gaps_, X.isna().sum())
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-6)
    np.testing.assert_allclose(remote.predict(parts).compute(), local.predict(X), atol=1e-5)


def test_text_classes_a_sampled_prior_and_transfer(client, table, monkeypatch):
    for name, value in (("SAMPLE_TASKS", 10), ("SAMPLE_TASKS_PER_COLUMN", 0), ("SAMPLE_ROWS", 0)):
        monkeypatch.setattr(sampling, name, value)
    frame = table.assign(y=np.where(table.y > 0, "yes", "no"))
    fits = []
    for data in (frame, spread_tasks(frame)):
        old, new = data[data.store < "s20"], data[data.store >= "s20"]
        model = MultiTaskClassifier("store").fit(old.drop(columns="y"), old.y)
        fits.append(model.transfer(new.drop(columns="y"), new.y))
    np.testing.assert_allclose(fits[1].coef_, fits[0].coef_, atol=1e-6)
    found = fits[1].predict_proba(spread_tasks(frame)).compute()
    np.testing.assert_allclose(found[["no", "yes"]], fits[0].predict_proba(frame), atol=1e-6)
    assert (
        fits[1].predict(spread_tasks(frame)).compute().tolist() == fits[0].predict(frame).tolist()
    )


def test_columns_of_parquet_files_stay_aligned(client, table, tmp_path):
    table.pipe(spread_tasks).to_parquet(tmp_path)
    parts, model = (
        dd.read_parquet(tmp_path),
        MultiTaskRegressor("store", method="separate", robust=False),
    )
    local = model.fit(table.drop(columns="y"), table.y).coef_
    np.testing.assert_allclose(model.fit(parts.drop(columns="y"), parts.y).coef_, local, atol=1e-6)


def test_bad_input_on_a_worker_comes_back_by_name(client, table):
    parts = spread_tasks(table.assign(c=table.c.where(table.index != 500, np.inf)))
    with pytest.raises(ValueError, match="infinity in column 'c'"):
        MultiTaskRegressor("store").fit(parts.drop(columns="y"), parts.y)
    with pytest.raises(ValueError, match="y must be a Dask series partitioned like X"):
        MultiTaskRegressor("store").fit(parts, table.y)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, table):
    steps = []

    @contextmanager
    def kill_at_step_3(name, total):
        def advance_step():
            steps.append(name)
            if len(steps) == 3:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        yield advance_step

    parts = spread_tasks(table)
    with set_listener(kill_at_step_3):
        remote = MultiTaskRegressor("store").fit(parts.drop(columns="y"), parts.y)
    local = MultiTaskRegressor("store").fit(table.drop(columns="y"), table.y)
    assert len(steps) > 3
    np.testing.assert_allclose(remote.coef_, local.coef_, atol=1e-6)


def test_a_trial_has_the_local_tests(client, table):
    site = table["store"].str[1:].astype(int) % 5
    day = pd.Categorical(table["day"], ["sun", "sat", "mon"])
    frame = table.assign(site=site, day=day, b=table["b"] + site, y=table["y"] + 2 * site)
    X, lazy = frame.drop(columns="y"), spread_tasks(frame)
    model = MultiTaskRegressor("store", other_groups=["site"], interactions=[("b", "day")])
    expected = model.fit(X, frame["y"]).effects_table(), model.compute_anova()
    model.fit(lazy[list(X)], lazy["y"])
    assert model.coef_names_[-2:] == ["b:day=sat", "b:day=mon"]
    pd.testing.assert_frame_equal(model.effects_table(), expected[0], rtol=1e-4)
    np.testing.assert_allclose(model.effects_table().estimate, expected[0].estimate, atol=1e-6)
    pd.testing.assert_frame_equal(model.compute_anova(), expected[1], rtol=1e-4)


def test_forecasts_and_updates_match_one_process(client, table):
    frame = table.assign(week=table.groupby("store").cumcount())
    frame["y"] += np.sin(frame.week / 5)
    past = frame.week < 25

    def run_forecast(convert):
        first, second = (convert(frame[rows]) for rows in (past, ~past))
        model = MultiTaskRegressor("store", time="week").fit(first.drop(columns="y"), first.y)
        model.partial_fit(second.drop(columns="y"), second.y)
        return model.predict_interval(frame.drop(columns="y").assign(week=frame.week + 20))

    np.testing.assert_allclose(
        run_forecast(lambda x: dd.from_pandas(x, 3)), run_forecast(lambda x: x), atol=1e-6
    )
