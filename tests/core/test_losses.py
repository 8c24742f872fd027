import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import huber

from steadyrank.core import families, losses
from steadyrank.core.scale import compute_median, compute_robust_scale

GRID = np.linspace(-3.05, 3.05, 62)


def compute_derivative(function, x):
    return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


def test_huber_loss_is_scipys():
    np.testing.assert_allclose(losses.compute_huber_loss(GRID, 1.3), huber(1.3, GRID))


@pytest.mark.parametrize("name", ["huber", "tukey"])
def test_weight_times_residual_is_the_derivative(name):
    loss, weight = (
        getattr(losses, f"compute_{name}_loss"),
        getattr(losses, f"compute_{name}_weight"),
    )
    expected = compute_derivative(lambda r: loss(r, 2.0), GRID)
    np.testing.assert_allclose(weight(GRID, 2.0) * GRID, expected, atol=1e-8)


@pytest.mark.parametrize("family", families.BUILT_IN.values(), ids=list(families.BUILT_IN))
def test_family_derivatives_match_finite_differences(family):
    y = np.full(len(GRID), 0.7)
    slope = compute_derivative(lambda eta: family.compute_loss(eta, y), GRID)
    np.testing.assert_allclose(family.compute_slope(GRID, y), slope, rtol=1e-6, atol=1e-8)
    curvature = compute_derivative(lambda eta: family.compute_slope(eta, family.mean(GRID)), GRID)
    np.testing.assert_allclose(family.compute_curvature(GRID), curvature, rtol=1e-6, atol=1e-8)


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4)), min_size=1))
def test_weighted_median_is_that_of_repeats(pairs):
    values, counts = np.array(pairs).T
    assert compute_median(values, counts) == np.median(values.repeat(counts))


def test_scale_is_the_normal_deviation_whatever_the_outliers_size():
    noise = np.random.default_rng(0).normal(0, 3, 20_000)
    noise[:100] = 1e12
    assert compute_robust_scale(noise) == pytest.approx(3, rel=0.03)
    assert compute_robust_scale(np.array([0, 0, 0, 1.0])) > 0


@pytest.mark.parametrize("family", families.BUILT_IN.values(), ids=list(families.BUILT_IN))
def test_a_pickled_family_names_only_functions_that_every_process_has(family):
    own = [x for x in vars(family).values() if callable(x) and not isinstance(x, np.ufunc)]
    assert {x.__module__ for x in own} <= {"numpy", "steadyrank.core.families"}
