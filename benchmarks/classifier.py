"""RobustLassoClassifier beside glmnet's cross-validated lasso."""

import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
from scipy import io, sparse
from scipy.special import softmax
from sklearn.metrics import log_loss
from timing import Table, main

from steadyrank import RobustLassoClassifier

# Rows, features, the share of cells that are stored, features that matter, and classes.
DESIGNS = (
    (500, 20, 1, 5, 2),
    (5000, 200, 1, 20, 2),
    (200, 2000, 1, 10, 2),
    (2000, 50, 1, 10, 4),
    (100_000, 20_000, 0.002, 200, 2),
)
GLMNET = """suppressMessages(library(glmnet)); setwd(commandArgs(TRUE)[1]); set.seed(1)
X <- as(Matrix::readMM("X.mtx"), "CsparseMatrix"); y <- scan("y.txt", quiet = TRUE)
k <- seq_along(y)
if (length(X@x) > length(X) / 2) X <- as.matrix(X)
family <- if (max(y) > 1) "multinomial" else "binomial"; known <- X[k, ]
cat(system.time(fit <- cv.glmnet(known, y, family = family, nfolds = 5))[["elapsed"]])
p <- drop(predict(fit, X[-k, ], s = "lambda.min", type = "response"))
write.table(p, "p.txt", row.names = FALSE, col.names = FALSE)"""


def compare_on_design(count, width, density, used, size):
    rng, shape = np.random.default_rng(0), (count + min(4 * count, 20_000), width)
    X = sparse.random_array(
        shape, density=density, rng=rng, format="csr", data_sampler=rng.standard_normal
    )
    X = X.toarray() if density == 1 else X
    probabilities = softmax(
        X[:, :used] @ rng.normal(size=(used, size)) * 1.5 / np.sqrt(used * density), axis=1
    )
    y = (probabilities.cumsum(axis=1) < rng.random((len(probabilities), 1))).sum(axis=1)
    model = RobustLassoClassifier()
    seconds = min(timeit.repeat(lambda: model.fit(X[:count], y[:count]), number=1, repeat=2))
    with tempfile.TemporaryDirectory() as directory:
        io.mmwrite(Path(directory, "X.mtx"), sparse.coo_array(X))
        np.savetxt(Path(directory, "y.txt"), y[:count])
        peer = float(
            subprocess.run(
                ["Rscript", "-e", GLMNET.replace("\n", "; "), directory],
                capture_output=True,
                check=True,
            ).stdout
        )
        predicted = np.loadtxt(Path(directory, "p.txt"))
    ratio = log_loss(y[count:], model.predict_proba(X[count:])) / log_loss(y[count:], predicted)
    name = f"{count:,} × {width:,}{', sparse' * (density < 1)}, {size} classes"
    return [name, ratio, seconds, peer, peer / seconds]


def run_benchmark(data):
    table = Table(
        "The lasso for classes",
        "The default fit beside the lasso of `cv.glmnet` with five folds, on simulated "
        "normal features of which few matter.",
        ["design", "log loss over glmnet's", "seconds", "glmnet", "times as fast"],
    )
    table.rows.extend(compare_on_design(*design) for design in DESIGNS)
    return [table]


if __name__ == "__main__":
    main(run_benchmark)
