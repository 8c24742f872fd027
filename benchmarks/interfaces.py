"""Every public feature through every interface, at tiny, wide, tall and very unequal shapes."""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from timing import Table, main, time_alternately

import steadyrank
from steadyrank import datasets

RNG = np.random.default_rng(0)


def make_grouped(sizes, features):
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    coef = RNG.standard_normal((len(sizes), 2)) @ RNG.standard_normal((2, features)) / features**0.5
    X = RNG.standard_normal((len(tasks), features))
    y = np.einsum("ij,ij->i", X, coef[tasks]) + RNG.standard_normal(len(X))
    order = RNG.permutation(len(y))
    return np.column_stack([tasks, X])[order], datasets.corrupt(RNG, y, y, 0.03, "gross")[0][order]


def make_classes(*shape):
    X, y = make_grouped(*shape)
    return X, (y > 0).astype(int)


def make_sparse(n, p):
    problem = datasets.sparse(0, n, p, s=3)
    return problem.X, problem.y


def make_matrices(n, rows, columns):
    X = RNG.standard_normal((n, rows * columns))
    y = X @ np.kron(RNG.standard_normal(rows), RNG.standard_normal(columns)) * 3 / X.shape[1] ** 0.5
    y += RNG.standard_normal(n)
    return X, datasets.corrupt(RNG, y, y, 0.05, "gross")[0]


def make_triples(n, rows, columns, skew=1):
    cells = (RNG.random((n, 2)) ** skew * [rows, columns]).astype(int)
    left, right = RNG.standard_normal((rows, 3)), RNG.standard_normal((columns, 3))
    y = np.einsum("ij,ij->i", left[cells[:, 0]], right[cells[:, 1]]) + RNG.normal(0, 0.5, n)
    return cells, datasets.corrupt(RNG, y, y, 0.05, "gross")[0]


def make_incomplete(rows, columns):
    X = RNG.standard_normal((rows, 2)) @ RNG.standard_normal((2, columns))
    X += RNG.normal(0, 0.3, X.shape)
    return np.where(RNG.random(X.shape) < 0.15, np.nan, X), None


def list_cases():
    """The name, the estimator, the data, the label columns and the command's arguments."""
    unequal = [60_000, 9000, *RNG.integers(1, 6, 4000)]
    tasks = ["multitask", "--task", "c0", "--target", "y"]
    regressor, classifier = steadyrank.MultiTaskRegressor(0), steadyrank.MultiTaskClassifier(0)
    for name, *shape in [
        ("tiny", [8] * 4, 2),
        ("wide", [25] * 20, 300),
        ("tall", [50_000] * 8, 6),
        ("unequal", unequal, 12),
    ]:
        yield f"multi-task, {name}", regressor, make_grouped(*shape), 1, tasks
    yield "classifier, unequal", classifier, make_classes(unequal, 12), 1, tasks
    for name, *shape in [("tiny", 25, 4), ("wide", 80, 15_000), ("tall", 300_000, 12)]:
        yield (
            f"lasso, {name}",
            steadyrank.RobustLasso(),
            make_sparse(*shape),
            0,
            ["lasso", "--target", "y"],
        )
    for name, n, *shape in [("tiny", 40, 3, 3), ("wide", 600, 4, 300), ("tall", 60_000, 5, 6)]:
        command = ["trace", "--target", "y", "--shape", *map(str, shape)]
        yield (
            f"trace, {name}",
            steadyrank.TraceRegressor(shape=tuple(shape)),
            make_matrices(n, *shape),
            0,
            command,
        )
    command = ["complete", "--row", "c0", "--column", "c1", "--value", "y"]
    for name, *shape in [
        ("tiny", 60, 10, 8),
        ("wide", 400_000, 60, 30_000),
        ("unequal", 500_000, 30_000, 4000, 4),
    ]:
        yield f"completer, {name}", steadyrank.MatrixCompleter(), make_triples(*shape), 2, command
    for name, *shape in [("tiny", 15, 4), ("wide", 60, 4000), ("tall", 100_000, 10)]:
        yield (
            f"imputer, {name}",
            steadyrank.LowRankImputer(),
            make_incomplete(*shape),
            0,
            ["impute", "--output", "out.csv"],
        )


def time_best(function, *args):
    return time_alternately(partial(function, *args), repeats=3, budget=2.0)[0]


def run_python(directory, *arguments):
    return time_alternately(
        partial(
            subprocess.run,
            [sys.executable, *arguments],
            cwd=directory,
            check=True,
            capture_output=True,
        ),
        repeats=1,
    )[0]


FIRST_CALL = """
import pickle
model, X, y, *keywords = pickle.load(open("job.pickle", "rb"))
model.fit(X, y, **dict(*keywords))
"""


def measure_case(model, X, y, labels, command, directory):
    frame = pd.DataFrame(X).add_prefix("c").astype({f"c{j}": int for j in range(labels)})
    text = frame.assign(**{f"c{j}": "id" + frame[f"c{j}"].astype(str) for j in range(labels)})
    single = X.astype(np.float32)
    pd.to_pickle((model, X, y), directory / "job.pickle")
    model.fit(single, y)  # compile
    fits = [time_best(model.fit, data, y) for data in (X, frame, pl.from_pandas(frame), single)]
    fits.append(time_best(model.fit, text, y) if labels else "")
    (text if y is None else text.assign(y=y)).to_csv(
        directory / "data.csv", index=False, float_format="%.6g"
    )
    job = ["-m", "steadyrank", command[0], "data.csv", *command[1:], "--model", "model.npz"]
    fits += [
        run_python(directory, "-c", FIRST_CALL),
        run_python(directory, *job),
        run_python(directory, *job, "--report", "report.html"),
    ]
    model.fit(text, y)
    apply = model.transform if y is None else model.predict
    uses = [time_best(apply, data) for data in (text, pl.from_pandas(text))]
    new = text.assign(c0="new" + text.c0) if labels else None
    extend = getattr(model, "transfer", getattr(model, "fold_in", None))
    uses.append(time_best(extend, new, y) if extend else "")
    uses.append(
        time_best(model.predict_interval, text) if hasattr(model, "predict_interval") else ""
    )
    uses += [
        time_best(model.save, directory / "saved.npz"),
        time_best(steadyrank.load, directory / "saved.npz"),
    ]
    uses.append(
        run_python(
            directory, "-m", "steadyrank", "predict", "model.npz", "data.csv", "--output", "out.csv"
        )
    )
    return fits, uses


def run_benchmark(data, only=""):
    fitting = Table(
        "Every interface: fitting",
        "Seconds for a default fit. The last three columns are whole processes, with imports and "
        "compiled kernels on disk; the commands read a CSV file, and `multitask` and `--report` "
        "also fit on a split for the held-out comparison.",
        [
            "job",
            "X",
            "NumPy",
            "pandas",
            "polars",
            "float32",
            "text labels",
            "first call",
            "command",
            "with report",
        ],
    )
    using = Table(
        "Every interface: using a model",
        "Seconds, on as many rows as in training, with text labels. A command is a whole process.",
        [
            "job",
            "predict or transform",
            "on polars",
            "transfer or fold-in",
            "intervals",
            "save",
            "load",
            "command",
        ],
    )
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name, model, (X, y), labels, command in list_cases():
            if only in name:
                fits, uses = measure_case(model, X, y, labels, command, Path(directory))
                fitting.rows.append([name, "{:,} × {:,}".format(*X.shape), *fits])
                using.rows.append([name, *uses])
    return [fitting, using]


if __name__ == "__main__":
    main(run_benchmark)
