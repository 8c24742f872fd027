"""Speed of the Huber lasso and of trace regression, beside their peers."""

import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV
from timing import Table, compute_ratio, import_peer, main, time_alternately

from steadyrank import RobustLasso, TraceRegressor, datasets, huber_lasso_path
from steadyrank.core.losses import compute_huber_loss
from steadyrank.solvers.regression.convex.line_search import find_huber_location

DELTA = 1.345
ACCURACY = 1e-6
PATHS = [(200, 1000, 50), (1000, 5000, 25), (20000, 500, 50)]


def make_path_problem(n, p, count):
    rng = np.random.default_rng(0)
    base = datasets.sparse(0, n, p, s=20, share=0)
    y = base.X @ base.truth + rng.standard_t(3, n)
    y, _ = datasets.corrupt(rng, y, y, 0.1, "gross")
    slopes = np.clip(y - find_huber_location(y, np.ones(n), DELTA), -DELTA, DELTA)
    largest = np.abs(slopes @ base.X).max() / n
    return base.X, y, largest * np.geomspace(1, 0.01, 50)[:count]


def solve_our_path(X, y, alphas, tol):
    path = huber_lasso_path(X, y, alphas, delta=DELTA, tol=tol)
    return path.coef, path.intercept


def solve_skglm_path(X, y, alphas, tol):
    from skglm.datafits import Huber
    from skglm.penalties import L1
    from skglm.solvers import AndersonCD

    solver = AndersonCD(tol=tol, fit_intercept=True, max_iter=200)
    coefs = solver.path(X, y, Huber(DELTA), L1(alphas[0]), alphas=alphas)[1].T
    return coefs[:, :-1], coefs[:, -1]


def solve_adelie_path(X, y, alphas, tol):
    import adelie

    class Huber(adelie.glm.glm_base, adelie.glm.GlmBase64):
        def __init__(self):
            adelie.glm.glm_base.__init__(self, y, None, adelie.glm.GlmBase64, np.float64)
            adelie.glm.GlmBase64.__init__(self, "huber", self.y, self.weights)

        def gradient(self, eta, grad):
            grad[...] = self.weights * np.clip(y - eta, -DELTA, DELTA)

        def hessian(self, eta, grad, hess):
            hess[...] = self.weights * DELTA / np.maximum(np.abs(y - eta), DELTA)

        def loss(self, eta):
            return self.weights @ compute_huber_loss(y - eta, DELTA)

        def loss_full(self):
            return 0.0

    state = adelie.grpnet(
        X, Huber(), lmda_path=alphas, tol=tol, irls_tol=tol, early_exit=False, progress_bar=False
    )
    return state.betas.toarray(), state.intercepts


def compute_path_objectives(X, y, alphas, coef, intercept):
    if len(coef) < len(alphas):
        return np.full(len(alphas), np.inf)
    losses = compute_huber_loss(y - coef @ X.T - intercept[:, None], DELTA).mean(axis=1)
    return losses + alphas * np.abs(coef).sum(axis=1)


def find_loosest_tolerance(solve, error, tolerances, timeout=30.0):
    """`solve` at the first tolerance that reaches the accuracy, or None; and its seconds."""
    for tol in tolerances:
        start = time.perf_counter()
        result = solve(tol)
        seconds = time.perf_counter() - start
        if error(result) <= ACCURACY:
            return partial(solve, tol), seconds
        if seconds > timeout:
            break
    return None, seconds


def measure_lasso_paths(paths=PATHS):
    table = Table(
        "Huber lasso path",
        "Seconds for penalties on a grid of 50 down to 1/100 of the largest: AR(0.5) design, 20 "
        "nonzeros, t(3) noise, 10% gross outliers, delta 1.345. Each solver runs at its loosest "
        "tolerance (in powers of ten) that gives a relative objective error of 1e-6 at every "
        'penalty. The peers get X in Fortran order. A peer marked "over" had not reached it '
        "by then. adelie is not run on the path that ends near interpolation.",
        ["Size", "Penalties", "steadyrank", "skglm", "Ratio", "adelie", "Ratio"],
    )
    solvers = [
        (solve_our_path, np.asarray, 10.0 ** -np.arange(2, 7)),
        (import_peer("skglm") and solve_skglm_path, np.asfortranarray, 10.0 ** -np.arange(4, 10)),
        (import_peer("adelie") and solve_adelie_path, np.asfortranarray, 10.0 ** -np.arange(7, 15)),
    ]
    for solve, layout, tolerances in solvers:
        X, y, alphas = make_path_problem(100, 300, 20)
        if solve:
            solve(layout(X), y, alphas, tolerances[0])  # compile
    for n, p, count in paths:
        X, y, alphas = make_path_problem(n, p, count)
        objectives = partial(compute_path_objectives, X, y, alphas)
        best = objectives(*solve_our_path(X, y, alphas, 1e-8))

        def compute_error(result, objectives=objectives, best=best):
            return (objectives(*result) / best - 1).max()

        # Close to interpolation, adelie takes many minutes or stops short.
        entered = solvers[:2] if p > n and count > 25 else solvers
        found = [
            find_loosest_tolerance(partial(solve, layout(X), y, alphas), compute_error, tolerances)
            if solve
            else (None, None)
            for solve, layout, tolerances in entered
        ]
        again = time_alternately(*(run if run and once < 5 else None for run, once in found))
        ours, *peers = (best or once for best, (_, once) in zip(again, found, strict=True))
        row = [f"{n} x {p}", count, round(ours, 3)]
        for (run, _), seconds in zip(found[1:], peers, strict=True):
            cells = [seconds and round(seconds, 3), compute_ratio(seconds, ours)]
            row += cells if run or not seconds else [f"over {cell:.3g}" for cell in cells]
        row += ["not run", ""] * (len(solvers) - len(entered))
        table.rows.append(row)
    return table


def measure_default_fits():
    table = Table(
        "The whole default fit",
        "Seconds for `RobustLasso().fit` and `LassoCV().fit` on `datasets.sparse`.",
        ["Size", "Nonzeros", "Outliers", "steadyrank", "LassoCV", "Ratio"],
    )
    for n, p, s, share in [
        (500, 2000, 10, 0.1),
        (500, 2000, 10, 0),
        (200, 500, 50, 0),
        (100, 20, 5, 0.1),
        (5000, 50, 10, 0.1),
        (100_000, 20, 5, 0.1),
        (20000, 500, 20, 0.1),
        (20000, 500, 500, 0.1),
    ]:
        problem = datasets.sparse(0, n, p, s, share)
        fits = [partial(model.fit, problem.X, problem.y) for model in (RobustLasso(), LassoCV())]
        fits[0]()
        ours, theirs = time_alternately(*fits)
        table.rows.append(
            [f"{n} x {p}", s, f"{share:.0%}", ours, theirs, compute_ratio(theirs, ours)]
        )
    return table


def run_fista(X, y, alpha, step, iterations):
    """Restarted FISTA with a fixed step: two passes over X and one SVD an iteration."""
    flat = X.reshape(len(X), -1)
    point = ahead = np.zeros(flat.shape[1] + 1)
    t = 1.0
    for _ in range(iterations):
        slopes = np.clip(y - flat @ ahead[1:] - ahead[0], -DELTA, DELTA) * (step / len(y))
        moved = (ahead[1:] + slopes @ flat).reshape(X.shape[1:])
        left, values, right = np.linalg.svd(moved, full_matrices=False)
        coef = (left * np.maximum(values - step * alpha, 0)) @ right
        new = np.append(ahead[0] + slopes.sum(), coef)
        if (ahead - new) @ (new - point) > 0:
            t = 1.0
        t, before = (1 + np.sqrt(1 + 4 * t * t)) / 2, t
        point, ahead = new, new + (before - 1) / t * (new - point)
    return point[1:].reshape(X.shape[1:]), point[0]


def measure_trace_fit():
    table = Table(
        "Trace regression, one penalty",
        "Seconds to a relative objective error of 1e-6. Restarted FISTA in NumPy is told the exact "
        "number of iterations, and the best of five steps in hindsight. steadyrank checks its "
        "input, flags the outliers, and stops on its own duality gap, at the loosest power of ten "
        "that is enough.",
        ["Size", "Samples", "alpha", "steadyrank", "FISTA", "Ratio"],
    )
    for d, n, alpha in [(40, 2400, 0.25), (40, 2400, 0.12), (100, 10_000, 0.2)]:
        problem = datasets.sensing(0, d=d, n=n)
        X, y = problem.X, problem.y

        def run_ours(tol, X=X, y=y, alpha=alpha):
            model = TraceRegressor(alpha, delta=DELTA, debias=False, tol=tol).fit(X, y)
            return model.coef_, model.intercept_

        def compute_objective(result, X=X, y=y, alpha=alpha):
            loss = compute_huber_loss(y - np.tensordot(X, result[0]) - result[1], DELTA).mean()
            return loss + alpha * np.linalg.norm(result[0], "nuc")

        best = compute_objective(run_ours(1e-9))

        def compute_error(result, best=best, objective=compute_objective):
            return objective(result) / best - 1

        tuned = next(
            partial(run_fista, X, y, alpha, step, iterations)
            for iterations in range(6, 200, 2)
            for step in (0.4, 0.5, 0.7, 1.0, 1.4)
            if compute_error(run_fista(X, y, alpha, step, iterations)) <= ACCURACY
        )
        times = time_alternately(
            find_loosest_tolerance(run_ours, compute_error, 10.0 ** -np.arange(2, 7))[0],
            tuned,
            repeats=9,
        )
        table.rows.append([f"{d} x {d}", n, alpha, *times, compute_ratio(times[1], times[0])])
    return table


def measure_trace_memory():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10_000, 100, 100))
    left, right = (np.linalg.qr(rng.standard_normal((100, 3)))[0] for _ in range(2))
    y = np.tensordot(X, 3 * left @ right.T) + rng.standard_normal(len(X))
    y, _ = datasets.corrupt(rng, y, y, 0.1, "gross")
    table = Table(
        "Trace regression, memory",
        "100 x 100 with 10,000 samples: X and the peak of what the fit allocates, over X's size.",
        ["Fit", "Peak over X"],
    )
    for name, model in [
        ("One penalty", TraceRegressor(0.2, delta=DELTA, debias=False)),
        ("Default", TraceRegressor()),
    ]:
        tracemalloc.start()
        model.fit(X, y)
        table.rows.append([name, 1 + tracemalloc.get_traced_memory()[1] / X.nbytes])
        tracemalloc.stop()
    return table


def run_benchmark(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the peers' own, about convergence
        return [
            measure_lasso_paths(),
            measure_default_fits(),
            measure_trace_fit(),
            measure_trace_memory(),
        ]


if __name__ == "__main__":
    main(run_benchmark)
