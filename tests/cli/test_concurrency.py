"""Fitting, saving and loading side by side."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor

import steadyrank
from steadyrank import datasets


def test_threads_and_joblib_workers_give_the_serial_result(tmp_path):
    def read_predictions(name):
        tasks = datasets.many_tasks(0, T=8, n=30, p=4, r=1)
        ratings = datasets.completion(0, (30, 30), r=1, n=500, oracle=False)
        cases = [
            (steadyrank.MultiTaskRegressor(0), np.column_stack([tasks.tasks, tasks.X]), tasks.y),
            (steadyrank.RobustLasso(), tasks.X, tasks.y),
            (steadyrank.MatrixCompleter(), ratings.X, ratings.y),
        ]
        found = []
        for model, X, y in cases:
            model.set_params(verbose=True).fit(X, y).save(tmp_path / str(name))
            found.append(steadyrank.load(tmp_path / str(name)).predict(X))
        return np.concatenate(found)

    expected = read_predictions("serial")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(read_predictions, range(3)))
    results += Parallel(2)(delayed(read_predictions)(name) for name in "ab")
    get_reusable_executor().shutdown()
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-9)
