"""The kernels' small linear algebra and medians, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.core.jit import kernel
from steadyrank.core.linalg import (
    ADD,
    SET,
    UPPER,
    copy_padded,
    invert_precision,
    multiply_matrices,
    multiply_rows,
)
from steadyrank.core.noise.trend import Trend
from steadyrank.core.scale import compute_median, compute_run_medians

SEEDS, SIZES = st.integers(0, 10**6), st.integers(1, 27)


@kernel
def compute_product(start, left, right, mode):
    out = copy_padded(start)
    multiply_matrices(out, left, copy_padded(right), (len(left), len(right), right.shape[1]), mode)
    return out[:, : right.shape[1]], multiply_rows(right, 0, start, len(start) - 1, right.shape[1])


@given(SEEDS, SIZES, SIZES, SIZES, st.sampled_from([SET, ADD, ADD | UPPER]))
def test_products_of_any_shape(seed, m, k, n, mode):
    rng = np.random.default_rng(seed)
    start, left, right = (rng.normal(size=shape) for shape in [(m, n), (m, k), (k, n)])
    found, dot = compute_product(start, left, right, mode)
    requested = np.triu if mode & UPPER else np.asarray
    expected = left @ right + start * (mode & ADD)
    np.testing.assert_allclose(requested(found), requested(expected), atol=1e-12)
    assert dot == pytest.approx(right[0] @ start[-1])


@given(SEEDS, SIZES)
def test_the_inverse_in_any_units(seed, size):
    rng = np.random.default_rng(seed)
    rows, units = rng.normal(size=(size + 3, size)), 10.0 ** rng.uniform(-30, 30, size)
    matrix, ridge = rows.T @ rows, rng.random(size)
    inverse, logarithm = invert_precision(matrix * np.outer(units, units), ridge * units**2)
    matrix += np.diag(ridge)
    np.testing.assert_allclose(inverse * np.outer(units, units), np.linalg.inv(matrix), atol=1e-8)
    assert logarithm == pytest.approx(np.linalg.slogdet(matrix)[1] + 2 * np.log(units).sum())


@given(SEEDS, st.integers(1, 300), st.integers(1, 1000))
def test_whole_weights_give_the_medians_of_repeated_values(seed, count, levels):
    rng = np.random.default_rng(seed)
    values, weights = 1.0 * rng.integers(levels, size=count), rng.integers(4, size=count)
    weights[0] += 1
    repeated = np.sort(values.repeat(weights))
    assert compute_median(values, weights) == np.median(repeated)
    lower = compute_run_medians(values, 1.0 * weights, np.array([0, count]))
    assert lower == [repeated[(len(repeated) - 1) // 2]]


@given(SEEDS, SIZES)
def test_a_trend_joins_its_knots_by_lines(seed, count):
    rng = np.random.default_rng(seed)
    trend = Trend(np.sort(rng.normal(size=count)), *rng.random((2, count)))
    fitted = np.append(rng.normal(0, 2, 50), [*trend.knots, -np.inf, np.inf])
    for found, values in zip(trend.evaluate_trend(fitted), trend[1:], strict=True):
        np.testing.assert_allclose(found, np.interp(fitted, trend.knots, values), atol=1e-12)
