"""Seeded problems with a known truth.

An oracle is told what no estimator is told: which rows are corrupt, and the true support or
rank. Its error is the limit that the accuracy targets are stated against.
The published figures hold for these generators exactly as written, so their draws must not change.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadyrank.core.types import Array

ATTACKS = ("gross", "shift", "flip", "decoy")

# Arguments of many_tasks for each benchmark scenario.
SCENARIOS: dict[str, dict[str, Any]] = {
    "same": {},
    "bad_tasks": {"bad_tasks": 0.1},
    "aligned_drift": {"h": 0.6},
    "random_drift": {"h": 0.2, "drift": "random", "bad_tasks": 0.1},
    "unrelated": {"h": 1.5, "drift": "random"},
    "bad_rows": {"bad_rows": 0.05, "bad_tasks": 0.1},
    "few_rows": {"T": 100, "n": 30},
    "binomial": {"n": 200, "p": 30, "r": 3, "family": "binomial"},
}


@dataclass(frozen=True)
class Tasks:
    X: Array  # (rows, features)
    y: Array
    tasks: Array  # (rows,), values 0..T-1
    coef: Array  # (T, features)
    inlier: Array  # (T,), False for an outlier task

    def error(self, coef: Array) -> float:
        """Return the largest coefficient error among the inlier tasks."""
        return float(np.linalg.norm(coef - self.coef, axis=1)[self.inlier].max())


@dataclass(frozen=True)
class Regression:
    X: Array  # (rows, features), (rows, d1, d2), or (rows, 2) row and column numbers
    y: Array
    truth: Array  # coefficients; for completion, the true values at `probe`
    clean: Array  # (rows,), False where y was corrupted
    oracle_error: float
    probe: Array | None = None  # completion only: (k, 2) cells to be predicted

    def error(self, estimate: Array) -> float:
        """Euclidean coefficient error; for completion, the RMSE over the probe cells."""
        distance = float(np.linalg.norm(estimate - self.truth))
        return distance if self.probe is None else distance / len(self.probe) ** 0.5


def corrupt(
    rng: np.random.Generator, y: Array, decoy: Array, share: float, attack: str
) -> tuple[Array, Array]:
    """Replace a share of y. `flip` and `decoy` choose their values after seeing the data."""
    count = int(share * len(y))
    hit = np.argsort(-np.abs(y))[:count] if attack == "flip" else rng.permutation(len(y))[:count]
    spread = y.std()
    replacement = {
        "gross": y[hit] + rng.choice([-1, 1], count) * rng.uniform(5, 20, count) * spread,
        "shift": y[hit] + 5 * spread,
        "flip": -y[hit],
        "decoy": decoy[hit],
    }[attack]
    y, clean = y.copy(), np.ones(len(y), bool)
    y[hit], clean[hit] = replacement, False
    return y, clean


def _observe_tasks(
    rng: np.random.Generator,
    coef: Array,
    inlier: Array,
    n: int,
    outlier_spread: float = 1.0,
    family: str = "gaussian",
    bad_rows: float = 0.0,
) -> Tasks:
    count, p = coef.shape
    X = rng.standard_normal((count, n, p))
    X[~inlier] *= outlier_spread
    eta = np.einsum("tnp,tp->tn", X, coef).ravel()
    if family == "binomial":
        y = (rng.logistic(size=eta.size) < eta).astype(float)
    else:
        y = eta + rng.standard_normal(eta.size)
    if bad_rows:
        y, _ = corrupt(rng, y, -y, bad_rows, "gross")
    return Tasks(X.reshape(-1, p), y, np.repeat(np.arange(count), n), coef, inlier)


def six_tasks(seed: int, h: float = 0.0, outlier: bool = False) -> Tasks:
    """Section 6 of Tian, Gu and Feng, as its text states it: T=6 (+1), n=100, p=20, r=3."""
    rng = np.random.default_rng(seed)
    theta = np.array([[1, 0.5, 0], [1, -1, 1], [1.5, 1.5, 0], [1, 1, 0], [1, 0, 1], [-1, -1, -1]])
    centre = np.linalg.qr(rng.standard_normal((20, 3)))[0]
    coef = np.array([(centre + h * rng.choice([-1, 1]) * np.eye(20, 3)) @ t for t in theta])
    if outlier:
        coef = np.vstack([coef, rng.uniform(-1, 1, 20)])
    return _observe_tasks(rng, coef, np.arange(len(coef)) < 6, 100)


def many_tasks(
    seed: int,
    T: int = 50,
    n: int = 100,
    p: int = 50,
    r: int = 5,
    h: float = 0.0,
    drift: str = "aligned",
    bad_tasks: float = 0.0,
    bad_rows: float = 0.0,
    family: str = "gaussian",
) -> Tasks:
    """Tasks near one subspace. Each drifts by h along a common direction, or at `random`."""
    rng = np.random.default_rng(seed)
    centre = np.linalg.qr(rng.standard_normal((p, r)))[0]
    theta = rng.uniform(-2, 2, (T, r))
    if drift == "aligned":
        offset = rng.uniform(-h, h, T)[:, None, None] * np.eye(p, r)
    else:
        offset = h * rng.standard_normal((T, p, r)) / np.sqrt(p)
    coef = np.einsum("tpr,tr->tp", centre + offset, theta)
    inlier = np.arange(T) >= int(bad_tasks * T)
    coef[~inlier] = rng.uniform(-3, 3, ((~inlier).sum(), p))
    return _observe_tasks(rng, coef, inlier, n, 2.0, family, bad_rows)


def sparse(
    seed: int, n: int = 500, p: int = 2000, s: int = 10, share: float = 0.1, attack: str = "gross"
) -> Regression:
    """AR(0.5) design, s coefficients of size 1 to 2, unit noise. Oracle: true support."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    truth, support = np.zeros(p), rng.permutation(p)[:s]
    truth[support] = rng.choice([-1, 1], s) * rng.uniform(1, 2, s)
    noise = rng.standard_normal(n)
    y, clean = corrupt(rng, X @ truth + noise, X @ rng.permutation(truth) + noise, share, attack)
    oracle = np.linalg.lstsq(X[clean][:, support], y[clean])[0]
    return Regression(X, y, truth, clean, float(np.linalg.norm(oracle - truth[support])))


def sensing(
    seed: int, d: int = 40, r: int = 3, n: int = 2400, share: float = 0.1, attack: str = "gross"
) -> Regression:
    """Gaussian d x d covariates, singular values 3, unit noise. Oracle: true tangent space."""
    rng = np.random.default_rng(seed)
    U, V = (np.linalg.qr(rng.standard_normal((d, d)))[0] for _ in range(2))
    truth, other = 3 * U[:, :r] @ V[:, :r].T, 3 * U[:, -r:] @ V[:, -r:].T
    X, noise = rng.standard_normal((n, d, d)), rng.standard_normal(n)
    y, clean = corrupt(
        rng, np.tensordot(X, truth) + noise, np.tensordot(X, other) + noise, share, attack
    )
    tangent = np.minimum.outer(np.arange(d), np.arange(d)) < r
    miss = np.linalg.lstsq((U.T @ X[clean] @ V)[:, tangent], noise[clean])[0]
    return Regression(X, y, truth, clean, float(np.linalg.norm(miss)))


def completion(
    seed: int,
    shape: tuple[int, int] = (2000, 2000),
    r: int = 10,
    n: int = 200_000,
    share: float = 0.1,
    attack: str = "gross",
    oracle: bool = True,
) -> Regression:
    """Unit-variance cells, drawn with replacement, noise 0.5. Oracle: ridge ALS from the truth."""
    rng = np.random.default_rng(seed)
    U, V = (rng.standard_normal((d, r)) * r**-0.25 for d in shape)

    def draw_cells(count: int) -> Array:
        return np.column_stack([rng.integers(d, size=count) for d in shape])

    def compute_values(left: Array, right: Array, cells: Array) -> Any:
        return sum(left[cells[:, 0], k] * right[cells[:, 1], k] for k in range(r))

    cells, probe, noise = draw_cells(n), draw_cells(100_000), 0.5 * rng.standard_normal(n)
    y, clean = corrupt(
        rng,
        compute_values(U, V, cells) + noise,
        compute_values(U[::-1], V, cells) + noise,
        share,
        attack,
    )
    truth, error = compute_values(U, V, probe), np.nan
    if oracle:
        left, right = _run_ridge_als([U, V], cells[clean], y[clean], ridge=0.25 * r**0.5)
        error = float(np.sqrt(np.mean((compute_values(left, right, probe) - truth) ** 2)))
    return Regression(cells, y, truth, clean, error, probe)


def _run_ridge_als(
    factors: list[Array], cells: Array, y: Array, ridge: float, sweeps: int = 8
) -> list[Array]:
    members = [
        np.split(np.argsort(ids), np.cumsum(np.bincount(ids, minlength=len(factor)))[:-1])
        for ids, factor in zip(cells.T, factors, strict=True)
    ]
    penalty = ridge * np.eye(factors[0].shape[1])
    for side in [0, 1] * sweeps:
        blocks = ((factors[1 - side][cells[m, 1 - side]], y[m]) for m in members[side])
        factors[side] = np.array([np.linalg.solve(F.T @ F + penalty, F.T @ t) for F, t in blocks])
    return factors
