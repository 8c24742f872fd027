"""Ten million rows on threads, and tables larger than memory on Dask."""

import multiprocessing
import pickle
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from timing import Table, compute_ratio, import_peer, main

from steadyrank import MatrixCompleter, MultiTaskRegressor, datasets
from steadyrank.core.progress import set_listener
from steadyrank.estimators.cluster import ClusterBlocks

ROWS, FEATURES = 100, 20
NAMES = ["task", *(f"x{j}" for j in range(FEATURES))]


def simulate_problem(first, tasks):
    """Rank 3 with drift, and 2% outlier responses, built in place so as not to set the peak."""
    rng, basis = (
        np.random.default_rng(first),
        np.random.default_rng(0).standard_normal((3, FEATURES)),
    )
    coef = 0.3 * rng.standard_normal((tasks, 3)) @ basis + rng.normal(0, 0.05, (tasks, FEATURES))
    X = rng.standard_normal((tasks, ROWS, FEATURES + 1))
    X[:, :, 0] = first + np.arange(tasks)[:, None]
    y = np.einsum("tnp,tp->tn", X[:, :, 1:], coef).ravel() + rng.standard_normal(tasks * ROWS)
    y[rng.integers(len(y), size=len(y) // 50)] += 30
    return X.reshape(len(y), -1), y, coef


def measure_seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def measure_peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def run_in_subprocess(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def fit_each_task(X, y):
    for start in range(0, len(y), ROWS):
        LinearRegression().fit(X[start : start + ROWS, 1:], y[start : start + ROWS])


def measure_in_memory(tasks):
    MultiTaskRegressor(0).fit(*simulate_problem(0, 3000)[:2])
    X, y, coef = simulate_problem(0, tasks)
    model = MultiTaskRegressor(0, n_jobs=2)
    two = measure_seconds(model.fit, X, y)
    peak, error = measure_peak_bytes() / (X.nbytes + y.nbytes), np.std(model.coef_ - coef)
    del model
    one = measure_seconds(MultiTaskRegressor(0, n_jobs=1).fit, X, y)
    return [
        tasks,
        two,
        one,
        compute_ratio(one, two),
        measure_seconds(fit_each_task, X, y),
        peak,
        error,
    ]


def measure_threads():
    return Table(
        "Multi-task: many tasks in memory",
        "A default fit of tasks with 100 rows and 20 features, of which 2% of the responses are "
        "wrong. The loop fits `LinearRegression` to each task. The peak is that of the whole "
        "process, with the input and the interpreter. The error is each coefficient's RMS error.",
        ["tasks", "2 threads, s", "1 thread, s", "speed-up", "loop, s", "peak over input", "error"],
        [run_in_subprocess(measure_in_memory, tasks) for tasks in (10_000, 100_000)],
    )


@contextmanager
def start_cluster(workers, memory, directory):
    from distributed import Client

    with Client(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(directory),
        silence_logs=50,
    ) as client:
        client.run(warm_up)
        yield client


def warm_up():
    MultiTaskRegressor(0, n_jobs=1).fit(*simulate_problem(0, 50)[:2])
    small = datasets.completion(0, (100, 100), 2, 3000, oracle=False)
    MatrixCompleter(n_jobs=1).fit(small.X, small.y)


@contextmanager
def count_traffic():
    """Yields the pickled bytes that have gone out and come back, after each iteration."""
    moved, apply, gather = {"out": 0, "back": 0}, ClusterBlocks.apply, ClusterBlocks.gather

    def measure_size(value):
        buffers = []
        head = pickle.dumps(value, 5, buffer_callback=buffers.append)
        return len(head) + sum(buffer.raw().nbytes for buffer in buffers)

    def count_apply(self, function, *args):
        moved["out"] += measure_size([arg for arg in args if not isinstance(arg, ClusterBlocks)])
        return apply(self, function, *args)

    def count_gather(self):
        results = gather(self)
        moved["back"] += measure_size(results)
        return results

    totals = []

    @contextmanager
    def record_stage(name, total):
        iterating = name in ("Learning what the tasks share", "Fitting the factors")
        yield lambda: iterating and totals.append(list(moved.values()))

    ClusterBlocks.apply, ClusterBlocks.gather = count_apply, count_gather
    try:
        with set_listener(record_stage):
            yield totals
    finally:
        ClusterBlocks.apply, ClusterBlocks.gather = apply, gather


def measure_on_cluster(make_model, path, workers, memory="auto"):
    """Seconds, the peak of the client in GB, iterations, and megabytes out and back."""
    import dask.dataframe as dd

    with start_cluster(workers, memory, path.parent):
        frame, model = dd.read_parquet(path), make_model()
        with count_traffic() as totals:
            taken = measure_seconds(model.fit, frame.drop(columns="y"), frame.y)
        return (
            taken,
            measure_peak_bytes() / 1e9,
            model.n_iter_,
            *np.median(np.diff(totals, axis=0), axis=0) / 1e6,
        )


def write_tasks(path, tasks):
    path.mkdir()
    for first in range(0, tasks, 2000):
        X, y, _ = simulate_problem(first, 2000)
        frame = pd.DataFrame(X, columns=NAMES).astype({"task": int}).assign(y=y)
        frame.to_parquet(path / f"{first:09}.parquet", compression=None)


def write_entries(path, shape, count):
    path.mkdir()
    problem = datasets.completion(0, shape, 10, count, 0.05, oracle=False)
    frame = pd.DataFrame(problem.X, columns=["row", "column"]).assign(y=problem.y)
    for first in range(0, count, 2_000_000):
        frame[first : first + 2_000_000].to_parquet(path / f"{first:09}.parquet")


def measure_workers():
    table = Table(
        "On a Dask cluster",
        "Default fits from Parquet files, on local worker processes of one thread each, with the "
        "reading and the shuffle. Traffic is the pickled size of all that the client sends and "
        "receives in a median iteration; a call's arguments are counted once.",
        ["job", "workers", "seconds", "client's peak, GB", "iterations", "MB out", "MB back"],
    )
    if not import_peer("distributed"):
        table.rows.append(["Dask", None, *[""] * 5])
        return table
    multitask = partial(MultiTaskRegressor, "task")
    with tempfile.TemporaryDirectory() as directory:
        tasks, large, entries = (Path(directory, name) for name in ("tasks", "large", "entries"))
        write_tasks(tasks, 100_000)
        run_in_subprocess(write_entries, entries, (100_000, 10_000), 20_000_000)
        jobs = [
            *(("100,000 tasks, 1.8 GB", multitask, tasks, n) for n in (1, 2)),
            *(
                ("20 million entries of 100,000 × 10,000", MatrixCompleter, entries, n)
                for n in (1, 2)
            ),
        ]
        for name, make_model, path, count in jobs:
            table.rows.append(
                [name, count, *run_in_subprocess(measure_on_cluster, make_model, path, count)]
            )
        write_tasks(large, 200_000)
        found = run_in_subprocess(measure_on_cluster, multitask, large, 2, "1.5GB")
        table.rows.append(["200,000 tasks, 3.6 GB, on workers limited to 1.5 GB each", 2, *found])
    return table


def run_benchmark(data):
    return [measure_threads(), measure_workers()]


if __name__ == "__main__":
    main(run_benchmark)
