"""Seeded random designs: accuracy against independent fits, robustness, and invariances.

An error is the deviance of the fitted means from the true ones, summed over the rows. It is about
the fit's degrees of freedom. `ERROR_ALLOWANCE` covers its probability variation in a small design.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, kl_div, log_softmax, softmax

from steadyrank import MultiTaskClassifier, MultiTaskRegressor
from steadyrank.estimators.multitask import grouping
from steadyrank.solvers.mixed import fit, sampling

FAMILIES = ("gaussian", "discrete", "poisson", "binomial", "labels", "classes")
NUMERIC_CORRUPTIONS = ("times_10", "tenth", "times_1000", "gross_noise", "sentinel")
CORRUPTIONS = dict.fromkeys(FAMILIES[:3], NUMERIC_CORRUPTIONS) | dict.fromkeys(
    FAMILIES[3:], ("flipped",)
)
MIN_ROWS, MAX_ROWS, TRIALS, CORRUPTED_SHARE, ERROR_ALLOWANCE = 60, 6000, 20, 0.05, 10


@dataclass(frozen=True)
class Design:
    """`Z` is the features after a column of ones. Task t's coefficients have the standard
    deviations `sd`, and `mean` is the true mean of y, or the probabilities of its classes.
    """

    family: str
    tasks: np.ndarray
    Z: np.ndarray
    sd: np.ndarray
    mean: np.ndarray
    y: np.ndarray
    noise_variance: float

    def build_table(self):
        table = pd.DataFrame(self.Z[:, 1:]).add_prefix("x").assign(task=self.tasks)
        return table.assign(trials=TRIALS) if self.family == "binomial" else table


def draw_sizes(rng):
    """Return the rows of 2 to 2,000 tasks, each with 1 to 200."""
    while True:
        task_count, longest = np.rint(np.exp(rng.uniform(np.log([2, 2]), np.log([2000, 200]))))
        shortest = rng.choice([1, longest // 2, longest])
        sizes = rng.integers(shortest, longest + 1, int(task_count))
        if MIN_ROWS <= sizes.sum() <= MAX_ROWS:
            return sizes


@cache
def draw_design(family, seed, sizes=None):
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    sizes = draw_sizes(rng) if sizes is None else np.array(sizes)
    tasks, width = np.arange(len(sizes)).repeat(sizes), rng.integers(2, 5)
    Z = np.column_stack([np.ones(len(tasks)), rng.normal(size=(len(tasks), width - 1))])
    if rng.random() < 0.3:
        Z[:, 1] = rng.integers(-1, 2, len(tasks))
    sd = np.append(rng.choice([0.3, 1.0]), rng.choice([0.0, 0.3], width - 1))
    shape = width, rng.integers(3, 6) if family == "classes" else 1
    coef = rng.normal(0, 0.7, shape) + sd[:, None] * rng.normal(size=(len(sizes), *shape))
    eta, noise_variance = np.einsum("ij,ijk->ik", Z, coef[tasks]), 1.0
    match family:
        case "gaussian" | "discrete":
            mean, noise_variance = 10 + eta[:, 0], rng.choice([0.5, 1.0])
            y = rng.normal(mean, np.sqrt(noise_variance))
            y = np.rint(y) if family == "discrete" else y
        case "poisson":
            sd, mean = sd / 2, np.exp(rng.choice([0.5, 2, 4]) + eta[:, 0] / 2)
            y = 1.0 * rng.poisson(mean)
        case "binomial":
            mean = TRIALS * expit(eta[:, 0])
            y = 1.0 * rng.binomial(TRIALS, mean / TRIALS)
        case _:
            mean = softmax(np.column_stack([0 * eta, eta]) if family == "labels" else eta, axis=1)
            y = np.argmax(np.log(mean) + rng.gumbel(size=mean.shape), axis=1)
            y[: mean.shape[1]] = np.arange(mean.shape[1])  # every class occurs
    return Design(family, tasks, Z, sd, mean, y, noise_variance)


def corrupt_design(design, kind):
    rng, y = np.random.default_rng(len(design.y)), design.y.copy()
    rows = rng.choice(len(y), int(CORRUPTED_SHARE * len(y)), replace=False)
    match kind:
        case "times_10" | "times_1000":
            y[rows] *= int(kind.removeprefix("times_"))
        case "tenth":
            y[rows] = y[rows] / 10 if design.family == "gaussian" else np.rint(y[rows] / 10)
        case "gross_noise":
            y[rows] = np.abs(y[rows] + np.rint(20 * y.std() * rng.normal(size=len(rows))))
        case "sentinel":
            y[rows] = 9999
        case "flipped" if design.family == "binomial":
            y[rows] = TRIALS - y[rows]
        case "flipped":
            y[rows] = (y[rows] + rng.integers(1, y.max() + 1, len(rows))) % (y.max() + 1)
    return replace(design, y=y)


def build_model(family, **settings):
    if family in ("labels", "classes"):
        return MultiTaskClassifier("task", curves=False, **settings)
    if family in ("poisson", "binomial"):
        settings |= {"family": family, "trials": "trials" if family == "binomial" else None}
    return MultiTaskRegressor("task", curves=False, **settings)


def predict_means(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def fit_means(design):
    X = design.build_table()
    return predict_means(build_model(design.family).fit(X, design.y), X)


@cache
def fit_clean_means(family, seed):
    return fit_means(draw_design(family, seed))


def compute_deviance(design, expected, actual):
    if design.family in ("gaussian", "discrete"):
        return np.sum((actual - expected) ** 2) / design.noise_variance
    deviance = 2 * kl_div(expected, actual).sum()
    if design.family == "binomial":
        deviance += 2 * kl_div(TRIALS - expected, TRIALS - actual).sum()
    return deviance


def fit_reml(design):
    """Return the best linear unbiased predictions at the REML estimate of a diagonal covariance."""
    rows, width = np.column_stack([design.Z, design.y - design.y.mean()]), design.Z.shape[1]
    grams = np.zeros((design.tasks.max() + 1, width + 1, width + 1))
    np.add.at(grams, design.tasks, rows[:, :, None] * rows[:, None, :])

    def solve_model(variances):
        sd = np.sqrt(variances)
        right = sd[:, None] * grams[:, :width]
        precisions = np.eye(width) + right[:, :, :width] * sd
        solved = np.linalg.solve(precisions, right)
        schur = grams.sum(axis=0) - np.einsum("tji,tjk->ik", right, solved)
        common = np.linalg.solve(schur[:width, :width], schur[:width, width])
        weights = np.append(-common, 1)
        criterion = (len(rows) - width) * np.log(weights @ schur @ weights)
        criterion += np.linalg.slogdet(precisions)[1].sum()
        criterion += np.linalg.slogdet(schur[:width, :width])[1]
        return criterion, common + sd * (solved @ weights)

    best = minimize(lambda x: solve_model(x)[0], np.full(width, 0.1), bounds=[(0, 100)] * width)
    return design.y.mean() + np.vecdot(design.Z, solve_model(best.x)[1][design.tasks])


def fit_oracle(design):
    """Return the means at the posterior mode, given the true variances of the tasks."""
    class_count = design.mean.shape[1] if design.family == "classes" else 1
    shape = design.tasks.max() + 2, design.Z.shape[1], class_count
    starts = np.flatnonzero(np.diff(design.tasks, prepend=-1))
    trials = TRIALS if design.family == "binomial" else 1
    y = np.eye(class_count)[design.y] if class_count > 1 else design.y[:, None]

    def evaluate_model(parameters):
        parameters = parameters.reshape(shape)
        coef = parameters[0] + design.sd[:, None] * parameters[1:]
        eta = np.einsum("ij,ijk->ik", design.Z, coef[design.tasks])
        if class_count > 1:
            loss, mean = -y * log_softmax(eta, axis=1), softmax(eta, axis=1)
        elif design.family == "poisson":
            loss, mean = np.exp(eta) - y * eta, np.exp(eta)
        else:
            loss, mean = trials * np.logaddexp(0, eta) - y * eta, trials * expit(eta)
        sums = np.add.reduceat(design.Z[:, :, None] * (mean - y)[:, None, :], starts)
        gradient = np.concatenate([sums.sum(axis=0)[None], design.sd[:, None] * sums])
        penalty = np.concatenate([1e-2 * parameters[:1], parameters[1:]])
        return loss.sum() + np.vdot(penalty, parameters) / 2, (gradient + penalty).ravel(), mean

    start, options = np.zeros(np.prod(shape)), {"ftol": 1e-11}
    best = minimize(
        lambda x: evaluate_model(x)[:2], start, jac=True, method="L-BFGS-B", options=options
    )
    mean = evaluate_model(best.x)[2]
    return np.hstack([1 - mean, mean]) if design.family == "labels" else mean.squeeze()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("family", FAMILIES[:2])
def test_clean_gaussian_fit_is_close_to_reml(family, seed):
    design = draw_design(family, seed)
    expected, actual = fit_reml(design), fit_clean_means(family, seed)
    error = compute_deviance(design, design.mean, expected)
    assert compute_deviance(design, expected, actual) < 0.1 * error + ERROR_ALLOWANCE / 2


@pytest.mark.parametrize(
    ("family", "seed"), [*product(FAMILIES[2:], range(5)), ("poisson", 16), ("poisson", 36)]
)
def test_clean_fit_is_close_to_the_oracle(family, seed):
    design = draw_design(family, seed)
    expected = compute_deviance(design, design.mean, fit_oracle(design))
    actual = compute_deviance(design, design.mean, fit_clean_means(family, seed))
    assert actual < 1.25 * expected + ERROR_ALLOWANCE


# Draws beyond the first few, with a bad fit or no convergence in a search of 60 for each family.
# At a mean of 2 or 3, ten times a count forms a smooth tail, which passes for overdispersion.
AMBIGUOUS_DRAWS = [("poisson", "times_10", 1), ("poisson", "times_10", 2)]
HARD_DRAWS = [
    ("discrete", "times_10", 29),
    ("poisson", "sentinel", 46),
    ("poisson", "sentinel", 47),
    ("poisson", "times_1000", 46),
    ("poisson", "times_10", 57),
]


@pytest.mark.parametrize(
    ("family", "kind", "seed"),
    [
        x
        for family in FAMILIES
        for x in product([family], CORRUPTIONS[family], range(3))
        if x not in AMBIGUOUS_DRAWS
    ]
    + HARD_DRAWS,
)
def test_corrupted_fit_is_close_to_the_clean_fit(family, kind, seed):
    design = draw_design(family, seed)
    expected = compute_deviance(design, design.mean, fit_clean_means(family, seed))
    actual = compute_deviance(design, design.mean, fit_means(corrupt_design(design, kind)))
    assert actual < 2 * expected + ERROR_ALLOWANCE


def fit_variant(design, change, monkeypatch):
    """Return the means and outlier flags after a `change`, in the original order and units."""
    X, y, rng = design.build_table(), design.y, np.random.default_rng(0)
    model, order, scale, shift = build_model(design.family, n_jobs=1), np.arange(len(y)), 1, 0
    match change:
        case "row_order":
            order = rng.permutation(len(y))
        case "column_order":
            X = X[X.columns[::-1]]
        case "feature_units":
            X = X.assign(x0=1000 * X.x0 + 500)
        case "feature_sign":
            X = X.assign(x0=-X.x0)
        case "response_units":
            scale = 1e-3
        case "response_origin":
            shift = -10
        case "task_labels":
            X = X.assign(task=rng.permutation(design.tasks.max() + 1).astype(str)[design.tasks])
        case "class_labels":
            y = y.max() - y
        case "blocks" | "threads":
            monkeypatch.setattr(grouping, "BLOCK_CELLS", design.Z.size)
            model.set_params(n_jobs=2 if change == "threads" else 1)
    X, y = X.iloc[order], y[order] * scale + shift
    if change == "dask":
        parts = dd.from_pandas(X.assign(y=y), npartitions=3)
        with dask.config.set(scheduler="synchronous"):
            flags = model.fit(parts[list(X)], parts.y).outliers_.compute().to_numpy()
    else:
        flags = model.fit(X, y).outliers_
    means, inverse = (predict_means(model, X) - shift) / scale, np.argsort(order)
    if change == "class_labels":
        means = means[:, ::-1]
    return means[inverse], flags[inverse]


CHANGES = (
    *("row_order", "column_order", "feature_units", "feature_sign", "task_labels"),
    *("blocks", "threads", "dask"),
)
FAMILY_CHANGES = {
    "gaussian": ("response_units", "response_origin"),
    "discrete": ("response_units",),
    "labels": ("class_labels",),
    "classes": ("class_labels",),
}
# The rows of each task: few rows, over 10,000 rows, and enough tasks for a sample of them.
SIZES = {"small": (1, 2, 3, 8, 30) * 8, "many_rows": (150, 200) * 31, "sampled": (1, 3, 8) * 100}
INVARIANCE_CASES = [
    (family, size, change)
    for size, families in (
        ("small", FAMILIES),
        ("many_rows", ("gaussian", "poisson")),
        ("sampled", ("gaussian", "discrete", "labels")),
    )
    for family in families
    for change in (*CHANGES, *FAMILY_CHANGES.get(family, ()))
]


@pytest.mark.parametrize(("family", "size", "change"), INVARIANCE_CASES)
def test_fit_is_invariant(family, size, change, monkeypatch):
    design = corrupt_design(draw_design(family, 0, SIZES[size]), CORRUPTIONS[family][0])
    if size == "sampled":
        monkeypatch.setattr(sampling, "SAMPLE_TASKS", 100)
        monkeypatch.setattr(sampling, "SAMPLE_TASKS_PER_COLUMN", 0)
        monkeypatch.setattr(sampling, "SAMPLE_ROWS", 0)
    block_counts, sampled = [], []

    def record_sample(data, *arguments):
        sample = sampling.sample_tasks(data, *arguments)
        block_counts.append(len(data))
        sampled.append(sample is not None)
        return sample

    monkeypatch.setattr(fit, "sample_tasks", record_sample)
    expected, actual = (fit_variant(design, x, monkeypatch) for x in (None, change))
    assert sampled == [size == "sampled"] * 2
    assert (block_counts[1] > 1) == (change in ("blocks", "threads", "dask"))
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(actual[1], expected[1])
