"""The noise model by itself, round the true mean."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.core.noise.flips import estimate_flip_rate
from steadyrank.core.noise.model import fit_noise
from steadyrank.core.noise.ties import find_ties


def compute_inlier_weights(y, fitted):
    return fit_noise(y, fitted, find_ties(y)).compute_weights(y, fitted)


def test_normal_noise_keeps_every_row_at_full_weight():
    rng = np.random.default_rng(0)
    fitted = rng.normal(size=3000)
    found = compute_inlier_weights(fitted + rng.normal(size=3000), fitted)
    assert found.inlier.min() == 1
    assert found.weight.std() < 0.01


@given(st.integers(0, 999), st.floats(-8, 8), st.floats(-1e4, 1e4))
def test_units_and_the_order_of_rows_make_no_difference(seed, exponent, shift):
    rng = np.random.default_rng(seed)
    fitted = np.exp(rng.normal(size=400))
    y = fitted * rng.gamma(2, 0.5, 400) + 60 * (rng.random(400) < 0.04)
    order, unit = rng.permutation(400), 10.0**exponent
    moved = compute_inlier_weights(unit * (y[order] + shift), unit * (fitted[order] + shift))
    np.testing.assert_allclose(
        moved, np.array(compute_inlier_weights(y, fitted))[:, order], atol=1e-6
    )


def test_whole_weights_count_as_repeated_rows():
    rng = np.random.default_rng(0)
    fitted, counts = rng.normal(size=200), rng.integers(3, size=200)
    y = fitted + rng.standard_t(2, 200)
    weighted = fit_noise(y, fitted, find_ties(y, counts), counts)
    repeated = fit_noise(y.repeat(counts), fitted.repeat(counts), find_ties(y.repeat(counts)))
    np.testing.assert_allclose(
        weighted.compute_weights(y, fitted), repeated.compute_weights(y, fitted), atol=1e-9
    )


def test_flipped_extremes_do_not_pass_for_noise_that_grows():
    rng = np.random.default_rng(0)
    fitted = 4 * rng.normal(size=1000)
    y = fitted + rng.normal(size=1000)
    flipped = np.abs(y) > np.quantile(np.abs(y), 0.9)
    assert np.mean(compute_inlier_weights(np.where(flipped, -y, y), fitted).flags == flipped) > 0.99


@pytest.mark.parametrize(("value", "share", "is_inlier"), [(0, 0.3, True), (-999, 0.1, False)])
def test_a_mass_of_zeros_is_an_inlier_and_a_sentinel_is_not(value, share, is_inlier):
    rng = np.random.default_rng(0)
    tied = rng.random(2000) < share
    y = np.where(tied, value, rng.normal(7, 1, 2000))
    np.testing.assert_array_equal(
        compute_inlier_weights(y, np.full(2000, 6.0)).flags, tied & (not is_inlier)
    )


def test_a_rare_answer_is_honest_when_codes_outnumber_it():
    y = np.repeat([0.0, 1, -999], [920, 30, 50])
    np.testing.assert_array_equal(compute_inlier_weights(y, np.full(1000, 0.03)).flags, y < 0)


def test_weights_that_fall_off_in_a_symmetric_tail_steady_the_centre():
    noise = np.random.default_rng(0).standard_t(1.5, (40, 500))
    centres = [np.average(y, weights=compute_inlier_weights(y, 0 * y).weight) for y in noise]
    assert np.std(centres) < np.std(noise.mean(axis=1)) / 3


def test_the_rate_of_flipped_labels_is_found():
    rng = np.random.default_rng(0)
    odds = 5 * rng.normal(size=5000)
    labels = (rng.logistic(size=5000) < odds) ^ (rng.random(5000) < 0.07)
    assert estimate_flip_rate(labels, np.where(labels, odds, -odds)) == pytest.approx(
        0.07, abs=0.015
    )
