import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from steadyrank import MatrixCompleter, datasets, load


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    settings |= {"protocol": "tcp", "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("settings", [{}, {"alpha": 1e-3, "delta": 1, "debias": False}])
def test_a_cluster_gives_the_local_fit_whatever_the_partitions(client, tmp_path, settings):
    problem = datasets.completion(0, (200, 150), 2, 22_000, oracle=False)
    users = [f"u{i}" for i in problem.X[:, 0]]
    table = pd.DataFrame({"user": users, "item": problem.X[:, 1], "value": problem.y})
    table["weight"] = np.arange(len(table)) % 3 * (table.user != "u7")
    local = MatrixCompleter(**settings).fit(table[["user", "item"]], table.value, table.weight)

    table = table.sample(frac=1, random_state=0)
    parts = [
        dask.delayed(table.iloc[a:b]) for a, b in [(0, 50), (50, 50), (50, 9000), (9000, None)]
    ]
    frame = dd.from_delayed(parts, meta=table.iloc[:0])
    model = MatrixCompleter(**settings).fit(frame[["user", "item"]], frame.value, frame.weight)
    np.testing.assert_allclose(model.row_factors_, local.row_factors_, atol=1e-9)
    np.testing.assert_array_equal(model.outliers_.compute().sort_index(), local.outliers_)
    np.testing.assert_allclose(model.corruption_.compute().sort_index(), local.corruption_)
    table, frame = table[table.user != "u7"], frame[frame.user != "u7"]
    expected = local.predict(table)
    np.testing.assert_allclose(model.predict(frame).compute(), expected, atol=1e-9)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(table), expected, atol=1e-9)
