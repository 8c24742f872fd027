import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from steadyrank import datasets
from steadyrank.core.families import GAUSSIAN
from steadyrank.solvers.multitask.data import TaskBlock, compute_starts
from steadyrank.solvers.multitask.rlmtl.angle import fit_near_subspace
from steadyrank.solvers.multitask.rlmtl.models import expand_losses
from steadyrank.solvers.multitask.rlmtl.step1 import Penalties, compute_anchors

SEEDS = st.integers(0, 10**6)


def make_orthonormal(matrix):
    return np.linalg.qr(matrix)[0]


def compute_sine(beta, centre):
    return np.linalg.norm(beta - centre @ centre.T @ beta) / np.linalg.norm(beta)


@given(SEEDS)
def test_the_sine_is_the_least_spectral_distance_between_projectors(seed):
    rng = np.random.default_rng(seed)
    centre, beta = make_orthonormal(rng.standard_normal((7, 3))), rng.standard_normal(7)

    def compute_distance(others):
        own = make_orthonormal(np.column_stack([beta, others]))
        return np.linalg.norm(own @ own.T - centre @ centre.T, 2)

    rest = centre @ np.linalg.svd((centre.T @ beta)[None])[2][1:].T
    assert compute_distance(rest) == pytest.approx(compute_sine(beta, centre))
    for size in (0.01, 0.3, 10):
        assert (
            compute_distance(rest + size * rng.standard_normal((7, 2)))
            >= compute_sine(beta, centre) - 1e-12
        )


@given(SEEDS, st.floats(0.05, 20))
def test_no_general_optimiser_beats_the_inner_solution(seed, kappa):
    rng = np.random.default_rng(seed)
    centre = make_orthonormal(rng.standard_normal((5, 2)))
    stiffness, own = rng.uniform(0.3, 4, 5), rng.standard_normal(5)

    def compute_objective(beta):
        return 0.5 * stiffness @ (beta - own) ** 2 + kappa * compute_sine(beta, centre)

    beta, value, _ = fit_near_subspace(
        stiffness[None], own[None], centre.T[None].copy(), np.array([kappa])
    )
    assert value[0] == pytest.approx(compute_objective(beta[0]))
    starts = [own, centre @ centre.T @ own + 0.01, beta[0] + 0.01]
    assert value[0] <= min(minimize(compute_objective, start).fun for start in starts) + 1e-7


@given(SEEDS)
def test_badly_conditioned_tasks_end_at_a_local_minimum(seed):
    rng = np.random.default_rng(seed)
    centre = make_orthonormal(rng.standard_normal((4, 1)))
    eigenvalues = 10 ** rng.uniform(-4, 1, (30, 4))
    own = rng.standard_normal((30, 4)) / np.sqrt(eigenvalues)
    found = fit_near_subspace(eigenvalues, own, np.tile(centre.T, (30, 1, 1)), np.full(30, 2.0))
    for weights, target, beta, value, _ in zip(eigenvalues, own, *found, strict=True):
        for near in beta * (1 + 1e-4 * rng.standard_normal((10, 4))):
            assert (
                value
                <= 0.5 * weights @ (near - target) ** 2 + 2 * compute_sine(near, centre) + 1e-7
            )


def test_gradient_for_the_centre_matches_finite_differences():
    problem = datasets.many_tasks(0, T=8, n=30, p=6, r=2, h=0.4, drift="random")
    ones, starts = np.ones(240), compute_starts(np.full(8, 30))
    block = TaskBlock(
        problem.X, problem.y, ones, starts, np.arange(8), np.zeros(8, int), (GAUSSIAN,), False
    )
    models, penalties = expand_losses(block), Penalties(8.0, 1.0, 0.0)
    centre = np.linalg.svd(problem.coef)[2][:2].T
    direction = np.random.default_rng(0).standard_normal((6, 2))
    up, down = (
        compute_anchors(models, make_orthonormal(centre + step * direction), penalties)[1].value
        for step in (1e-5, -1e-5)
    )
    gradient = compute_anchors(models, centre, penalties)[1].gradient
    assert np.vdot(gradient, direction) == pytest.approx((up - down) / 2e-5, rel=1e-5)
