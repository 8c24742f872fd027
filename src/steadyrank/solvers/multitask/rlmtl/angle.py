"""Step 1 for each task, given the centre Ā:  min over β of  f(β) + κ · sin∠(β, Ā).

In the task's eigenbasis, with s the sine, P⊥ = I − ĀĀᵀ and v = P⊥β / t, a stationary point has

    Λβ − h + v − (κ s/‖β‖²) β = 0,    ‖v‖ ‖β‖ = κ

The last term on the left lags one step behind. For a given t the rest is linear and of size
rank × rank, and t = 0 is the fit inside the subspace. Newton's method finds t.
That iteration is no descent method, and can cycle in a badly conditioned task. BFGS takes those.
"""

import numpy as np
import scipy  # loads its subpackages on first use

from steadyrank.core.jit import kernel
from steadyrank.core.linalg import factor_cholesky, solve_cholesky
from steadyrank.core.types import Array

# A kernel cannot call `core.iterate`, so it returns the measure for its caller to check.
ANGLE_TOL, ANGLE_STEPS = 1e-8, 300


def fit_near_subspace(
    eigenvalues: Array, own: Array, bases: Array, kappa: Array
) -> tuple[Array, Array, Array]:
    """Each task's best β, its objective above the least loss, and its relative distance from done.

    `own[t]` minimises the loss alone, and the rows of `bases[t]` span Ā.
    """
    best, values, changes = _fit_tasks_near_subspace(eigenvalues, own, bases, kappa)
    for t in np.flatnonzero(changes > ANGLE_TOL):
        best[t], values[t], changes[t] = _run_bfgs(
            eigenvalues[t], own[t], bases[t], kappa[t], best[t]
        )
    return best, values, changes


def _run_bfgs(
    weights: Array, own: Array, A: Array, kappa: float, start: Array
) -> tuple[Array, float, float]:
    """Run BFGS where the loss's Hessian is I. Also return the predicted relative decrease."""
    scales = np.sqrt(kappa / np.where(weights > 0, weights, weights.max()))

    def compute_objective(z: Array) -> tuple[float, Array]:
        beta = scales * z
        outside, length = beta - A.T @ (A @ beta), np.linalg.norm(beta)
        sine, slope = np.linalg.norm(outside) / length, weights * (beta - own) / kappa
        turn = (outside / max(sine, 1e-300) - sine * beta) / length**2
        return float(0.5 * slope @ (beta - own) + sine), scales * (slope + turn)

    found = scipy.optimize.minimize(
        compute_objective, start / scales, jac=True, method="BFGS", options={"gtol": 1e-9}
    )
    predicted_decrease = 0.5 * found.jac @ found.hess_inv @ found.jac / found.fun
    return scales * found.x, kappa * found.fun, float(predicted_decrease)


@kernel
def _fit_tasks_near_subspace(
    eigenvalues: Array, own: Array, bases: Array, kappa: Array
) -> tuple[Array, Array, Array]:
    """The problem is not convex, so the fit inside the subspace is compared with the one reached
    from `own`.
    """
    tasks, rank, width = bases.shape
    best, values, changes = np.empty((tasks, width)), np.empty(tasks), np.zeros(tasks)
    beta, lower, work, z = (
        np.empty(width),
        np.empty((rank, rank)),
        np.empty((5, width)),
        np.empty(rank),
    )
    for t in range(tasks):
        A, weights, target, penalty = bases[t], eigenvalues[t], own[t], kappa[t]
        for j in range(width):
            work[0, j] = weights[j] * target[j]
        gradient_norm = _solve_ridge_system(0.0, A, weights, work, lower, z, best[t])[0]
        values[t] = _compute_excess_loss(weights, target, best[t])
        if penalty == np.inf or values[t] == 0.0:
            continue
        sine = _compute_length_and_sine(A, target, z)[1]
        stable = gradient_norm * _compute_length_and_sine(A, best[t], z)[0] <= penalty
        if stable and 2.0 * values[t] <= penalty * sine:
            continue
        for start in range(2):
            for j in range(width):
                beta[j] = best[t, j] if start else target[j]
            change = 0.0
            if penalty > 0.0:
                change = _find_stationary_point(A, weights, target, penalty, beta, work, lower, z)
            value = (
                _compute_excess_loss(weights, target, beta)
                + penalty * _compute_length_and_sine(A, beta, z)[1]
            )
            if value < values[t]:
                values[t], changes[t] = value, change
                for j in range(width):
                    best[t, j] = beta[j]
                break
            if stable:
                break
    return best, values, changes


@kernel
def _find_stationary_point(
    A: Array,
    weights: Array,
    own: Array,
    kappa: float,
    beta: Array,
    work: Array,
    lower: Array,
    z: Array,
) -> float:
    """Move `beta` to the stationary point that it leads to. Returns its last relative change."""
    length, sine = _compute_length_and_sine(A, beta, z)
    t = sine * length * length / kappa
    lagged = work[4]
    for j in range(len(beta)):
        lagged[j] = kappa * sine / (length * length) * beta[j]
    for step in range(ANGLE_STEPS):
        for j in range(len(beta)):
            work[0, j] = weights[j] * own[j] + lagged[j]
        gradient_norm, decline = _solve_ridge_system(t, A, weights, work, lower, z, beta)
        length, sine = _compute_length_and_sine(A, beta, z)
        if length == 0.0 or decline <= 0.0:
            return 0.0
        # 1/‖v‖ is nearly linear in t.
        new = max(t + (gradient_norm * length / kappa - 1.0) * gradient_norm**2 / decline, 0.0)
        # Full steps can cycle. The change is still measured on the full step.
        damping, squares = min(1.0, np.sqrt(10.0 / (step + 1))), 0.0
        for j in range(len(beta)):
            residual = kappa * sine / (length * length) * beta[j] - lagged[j]
            lagged[j] += damping * residual
            squares += residual * residual
        change = max(
            np.sqrt(squares / _compute_dot_product(work[0], work[0])),
            abs(new - t) * gradient_norm / length,
        )
        if change <= ANGLE_TOL:
            break
        t += damping * (new - t)
    return change


@kernel
def _solve_ridge_system(
    t: float, A: Array, weights: Array, work: Array, lower: Array, z: Array, beta: Array
) -> tuple[float, float]:
    """Solve (Λ + P⊥/t) β = `work[0]`. Returns ‖v‖ and −½ d‖v‖²/dt."""
    rank, width = A.shape
    linear_term, shrinkage, v, scaled = work[0], work[1], work[2], work[3]
    for j in range(width):
        shrinkage[j] = 1.0 / (1.0 + weights[j] * t)
    for a in range(rank):
        total = 0.0
        for j in range(width):
            scaled[j] = A[a, j] * shrinkage[j] * weights[j]
            total += A[a, j] * shrinkage[j] * linear_term[j]
        z[a] = total
        for b in range(a + 1):
            lower[a, b] = _compute_dot_product(scaled, A[b])
    factor_cholesky(lower)
    solve_cholesky(lower, z)
    beta.fill(0.0)
    for a in range(rank):
        for j in range(width):
            beta[j] += z[a] * A[a, j]
    for j in range(width):
        v[j] = shrinkage[j] * (linear_term[j] - weights[j] * beta[j])
        beta[j] += t * v[j]
        scaled[j] = weights[j] * shrinkage[j] * v[j]
    decline = _compute_dot_product(scaled, v)
    for a in range(rank):
        value = _compute_dot_product(scaled, A[a])
        for b in range(a):
            value -= lower[a, b] * z[b]
        z[a] = value / lower[a, a]
        decline -= z[a] * z[a]
    return np.sqrt(_compute_dot_product(v, v)), decline


@kernel
def _compute_length_and_sine(A: Array, beta: Array, z: Array) -> tuple[float, float]:
    """The angle at β = 0 is taken to be 0: the origin lies in every subspace."""
    for a in range(len(A)):
        z[a] = _compute_dot_product(A[a], beta)
    outside = 0.0
    for j in range(len(beta)):
        rest = beta[j]
        for a in range(len(A)):
            rest -= z[a] * A[a, j]
        outside += rest * rest
    length = np.sqrt(_compute_dot_product(beta, beta))
    return length, np.sqrt(outside) / length if length > 0.0 else 0.0


@kernel
def _compute_excess_loss(weights: Array, own: Array, beta: Array) -> float:
    total = 0.0
    for j in range(len(beta)):
        total += 0.5 * weights[j] * (beta[j] - own[j]) ** 2
    return total


@kernel
def _compute_dot_product(left: Array, right: Array) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total
