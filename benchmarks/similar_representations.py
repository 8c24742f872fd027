"""Figures 3 to 5 of Tian, Gu and Feng, and the same study for transfer and for other families.

python benchmarks/similar_representations.py --figures docs/figures
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from timing import Table

from steadyrank import MultiTaskRegressor, datasets, families, select_rank

DRIFTS = np.arange(9) / 10
METHODS = ("RL-MTL, r = 3", "RL-MTL, r by Algorithm 3", "shared representation", "separate fits")
# A monotone link whose slope stays between 1/2 and 3/2, as the paper's Assumption 9 asks.
WAVY = families.Link("wavy", lambda eta: eta + 0.5 * np.sin(eta), lambda eta: 1 + 0.5 * np.cos(eta))
TARGET_ROWS = 30


def simulate_problem(seed, h, outlier, size, family="gaussian", rows=100):
    """The paper's six tasks with θ multiplied by `size`, as (X, y, coefficients)."""
    coef = datasets.six_tasks(seed, h, outlier).coef.copy()
    coef[:6] *= size
    rng, tasks = np.random.default_rng([seed, 1]), np.repeat(np.arange(len(coef)), rows)
    X = rng.standard_normal((len(tasks), 20))
    eta = (X * coef[tasks]).sum(axis=1)
    if family == "binomial":
        y = 1.0 * (rng.random(len(eta)) < families.BINOMIAL.mean(eta))
    else:
        y = (WAVY.mean(eta) if family == WAVY else eta) + rng.standard_normal(len(eta))
    return np.column_stack([tasks, X]), y, coef


def fit_four_models(X, y, family, n_target=None):
    """With the paper's penalties, λ = √(r(p + log T)) and γ = ½√(p + log T)."""
    # A logistic gradient has about a fifth of the noise, so its penalties are scaled to match.
    size = np.sqrt(20 + np.log(X[-1, 0] + 1)) * (0.2 if family == "binomial" else 1)
    chosen = select_rank(X, y, task=0, family=family, n_target=n_target)
    plain = {
        "robust": False,
        "standardize": False,
        "fit_intercept": False,
        "n_jobs": 1,
        "tol": 1e-6,
    }

    def fit_method(method, rank):
        penalties = {"subspace_penalty": np.sqrt(rank) * size, "correction_penalty": size / 2}
        model = MultiTaskRegressor(0, method=method, family=family, rank=rank, **penalties, **plain)
        return model.fit(X, y)

    oracle = fit_method("rlmtl", 3)
    adaptive = oracle if chosen == 3 else fit_method("rlmtl", chosen)
    return [oracle, adaptive, fit_method("shared", 3), fit_method("separate", 3)], chosen


def compute_multitask_errors(seed, h, outlier, size, family="gaussian", rows=100):
    """For each method, the largest error among the six tasks, the last task's, and the rank."""
    X, y, coef = simulate_problem(seed, h, outlier, size, family, rows)
    models, chosen = fit_four_models(X, y, family)
    errors = [np.linalg.norm(model.coef_ - coef, axis=1) for model in models]
    return [[each[:6].max(), each[-1], chosen] for each in errors]


def compute_transfer_errors(seed, h, outlier, size):
    """The target has θ = (1, 1, 1), a representation that drifts like the others, and few rows."""
    X, y, coef = simulate_problem(seed, h, outlier, size)
    rng = np.random.default_rng([seed, 2])
    centre = np.linalg.qr(np.random.default_rng(seed).standard_normal((20, 3)))[0]
    truth = size * (centre + h * rng.choice([-1, 1]) * np.eye(20, 3)).sum(axis=1)
    target = np.column_stack(
        [np.full(TARGET_ROWS, len(coef)), rng.standard_normal((TARGET_ROWS, 20))]
    )
    response = target[:, 1:] @ truth + rng.standard_normal(TARGET_ROWS)
    models, chosen = fit_four_models(X, y, "gaussian", TARGET_ROWS)
    errors = [np.linalg.norm(m.transfer(target, response).coef_[-1] - truth) for m in models]
    return [[error, error, chosen] for error in errors]


def run_replications(errors, replications, *settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return [errors(seed, *settings) for seed in range(replications)]


def run_study(errors, replications, *settings):
    """With the shape (drifts, replications, methods, 3)."""
    jobs = (delayed(run_replications)(errors, replications, h, *settings) for h in DRIFTS)
    return np.array(Parallel(n_jobs=-1)(jobs))


def draw_panels(panels, columns, path):
    figure = Figure(figsize=(4 * columns, 3.4 * len(panels) // columns), layout="constrained")
    axes = figure.subplots(len(panels) // columns, columns, sharex=True, squeeze=False).ravel()
    for axis, (title, errors) in zip(axes, panels.items(), strict=True):
        for k, (method, marker) in enumerate(zip(METHODS, "osv^", strict=True)):
            mean, spread = errors[:, :, k].mean(axis=1), errors[:, :, k].std(axis=1)
            axis.errorbar(
                DRIFTS + 0.008 * (k - 1.5),
                mean,
                spread,
                marker=marker,
                ms=4,
                lw=1.2,
                elinewidth=0.6,
                label=method,
            )
        axis.set(title=title, xlabel="h", ylabel="error", ylim=(0, None))
        axis.title.set_size(10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


def build_summary(title, method, panels, ranks):
    columns = ["panel", *(f"{name}, h = 0 → 0.8" for name in METHODS)]
    table = Table(title, method, [*columns, "r = 3 beats separate", "Algorithm 3 gives 3 at h = 0"])
    for (name, errors), chosen in zip(panels.items(), ranks, strict=True):
        means = errors.mean(axis=1)
        cells = [f"{low:.2f} → {high:.2f}" for low, high in zip(means[0], means[-1], strict=True)]
        wins = f"{(means[:, 0] < means[:, 3]).sum()} of 9"
        table.rows.append([name, *cells, wins, f"{np.mean(chosen[0] == 3):.0%}"])
    return table


def run_paper(figures, replications):
    start, panels, ranks = time.perf_counter(), {}, []
    for size, name in ((1, "θ as printed"), (2, "θ doubled")):
        clean, dirty = (
            run_study(compute_multitask_errors, replications, outlier, size)
            for outlier in (False, True)
        )
        panels[f"Figure 3, no outlier task, {name}"] = clean[..., 0]
        panels[f"Figure 4, one outlier task, {name}"] = dirty[..., 0]
        panels[f"Figure 5, the outlier task, {name}"] = dirty[..., 1]
        ranks += [results[:, :, 0, 2] for results in (clean, dirty, dirty)]
    draw_panels(panels, 3, figures / "similar-representations.png")
    method = (
        f"Mean errors over {replications} replications. The whole study, with both sizes of θ, "
        f"took {time.perf_counter() - start:.0f} s."
    )
    return build_summary("The paper's study", method, panels, ranks)


def run_extensions(figures, replications):
    studies = {
        f"Transfer to a task of {TARGET_ROWS} rows": run_study(
            compute_transfer_errors, replications, True, 2
        ),
        "Logistic, 400 rows a task": run_study(
            compute_multitask_errors, replications, True, 1, "binomial", 400
        ),
        "Link η + ½ sin η": run_study(compute_multitask_errors, replications, True, 2, WAVY),
    }
    panels = {name: results[..., 0] for name, results in studies.items()}
    draw_panels(panels, 3, figures / "similar-representations-extended.png")
    method = (
        f"Mean errors over {replications} replications, with the outlier task. θ is doubled, "
        "except in the logistic model, whose penalties are a fifth as large, like its gradient's "
        "noise."
    )
    ranks = [results[:, :, 0, 2] for results in studies.values()]
    return build_summary("Beyond the paper's simulations", method, panels, ranks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    parser.add_argument("--replications", type=int, default=200)
    arguments = parser.parse_args()
    arguments.figures.mkdir(parents=True, exist_ok=True)
    for part in (run_paper, run_extensions):
        print(part(arguments.figures, arguments.replications), flush=True)
