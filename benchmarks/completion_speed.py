"""Time and memory of MatrixCompleter.

The case of 100 million entries needs 10 GB and some minutes, so it runs only if the environment
variable STEADYRANK_LARGE is set.
"""

import os
import resource
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
from completion_accuracy import RIDGE, fit_cmfrec
from timing import Table, compute_ratio, import_peer, main, time_alternately

from steadyrank import MatrixCompleter, datasets

SIZES = {200_000: (2000, 2000), 2_000_000: (20_000, 5000)}


def compare_with_cmfrec(cmfrec):
    table = Table(
        "Completion against cmfrec",
        "Clean entries, rank 10; seconds, the best of five. cmfrec is told the rank and the "
        'penalty; "given" is `MatrixCompleter(alpha, rank=10)`, and "self-tuned" has no settings.',
        ["entries", "threads", "cmfrec", "given", "self-tuned", "cmfrec / given"],
    )
    table.columns += ["cmfrec / self-tuned", "RMSE cmfrec", "RMSE given", "RMSE self-tuned"]
    for count, shape in SIZES.items():
        problem = datasets.completion(0, shape, n=count, share=0, oracle=False)
        for threads in (1, 2):
            given = MatrixCompleter(RIDGE / count, rank=10, n_jobs=threads)
            models = given, MatrixCompleter(n_jobs=threads)
            fits = [partial(model.fit, problem.X, problem.y) for model in models]
            other = cmfrec and partial(fit_cmfrec, cmfrec, problem, threads)
            errors = [other and problem.error(other().predict(*problem.probe.T))]
            errors += [problem.error(fit().predict(problem.probe)) for fit in fits]
            times = time_alternately(other, *fits)
            ratios = compute_ratio(times[0], times[1]), compute_ratio(times[0], times[2])
            table.rows.append([count, threads, *times, *ratios, *errors])
    return table


def make_large_problem(shape, count, share):
    """As `datasets.completion` with gross outliers, but drawn in runs to save memory."""
    rng = np.random.default_rng(0)
    U, V = (rng.standard_normal((d, 10)) * 10**-0.25 for d in shape)

    def draw_cells(size):
        cells = rng.integers(shape, size=(size, 2))
        return cells, np.einsum("ik,ik->i", U[cells[:, 0]], V[cells[:, 1]])

    X, y, step = np.empty((count, 2), np.int64), np.empty(count), 1_000_000
    for first in range(0, count, step):
        X[first : first + step], values = draw_cells(step)
        values += 0.5 * rng.standard_normal(step)
        y[first : first + step] = datasets.corrupt(rng, values, values, share, "gross")[0]
    probe, truth = draw_cells(100_000)
    return datasets.Regression(X, y, truth, np.empty(0, bool), np.nan, probe)


def time_fit(model, problem):
    start = time.perf_counter()
    model.fit(problem.X, problem.y)
    return time.perf_counter() - start


def measure_growth():
    table = Table(
        "Growth of completion",
        "Default settings, rank 10, 5% gross outliers. Memory is the peak of a further fit's "
        "allocations, beyond the input.",
        ["entries", "shape", "1 thread, s", "2 threads, s", "MB", "bytes an entry", "RMSE"],
    )
    for count, shape in ((2_000_000, (20_000, 5000)), (20_000_000, (200_000, 50_000))):
        problem = make_large_problem(shape, count, 0.05)
        times = [time_fit(MatrixCompleter(n_jobs=threads), problem) for threads in (1, 2)]
        tracemalloc.start()
        model = MatrixCompleter().fit(problem.X, problem.y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        error = problem.error(model.predict(problem.probe))
        table.rows.append(
            [count, "{} x {}".format(*shape), *times, peak / 1e6, peak / count, error]
        )
    return table


def measure_largest():
    table = Table(
        "Completion of 100 million entries",
        "480,000 x 18,000, rank 10, default settings. Memory is the peak of the whole process.",
        ["outliers", "seconds", "GB", "rank", "RMSE"],
    )
    problem, model = make_large_problem((480_000, 18_000), 100_000_000, 0.05), MatrixCompleter()
    seconds = time_fit(model, problem)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    error = problem.error(model.predict(problem.probe))
    table.rows.append(["5%", seconds, peak / 1e9, model.rank_, error])
    return table


def run_benchmark(data):
    tables = [compare_with_cmfrec(import_peer("cmfrec")), measure_growth()]
    return tables + ([measure_largest()] if os.environ.get("STEADYRANK_LARGE") else [])


if __name__ == "__main__":
    main(run_benchmark)
