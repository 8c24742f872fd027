"""Both forms of the normal distribution, against the textbook's dense formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyrank.solvers.imputation.chain import Chain, build_independent_chain
from steadyrank.solvers.imputation.factors import Factors, compute_principal_factors
from steadyrank.solvers.imputation.settings import Settings


def build_both_forms(rng, size):
    mean, loadings = rng.normal(size=size), rng.normal(size=(size, 2))
    noise = 10 ** rng.uniform(-3, 0, size)
    covariance = loadings @ loadings.T + np.diag(noise)
    return covariance, (Factors(mean, loadings, noise), Chain(mean, np.linalg.inv(covariance)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 7), st.sampled_from([0, 0.3, 0.8]))
def test_each_cell_is_regressed_on_the_other_values_of_its_row(seed, size, share):
    rng = np.random.default_rng(seed)
    covariance, forms = build_both_forms(rng, size)
    rows = np.where(rng.random((4, size)) < share, np.nan, rng.normal(size=(4, size)))
    expected, mean = np.empty((2, *rows.shape)), forms[0].mean
    for i, j in np.ndindex(rows.shape):
        others = ~np.isnan(rows[i]) & (np.arange(size) != j)
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        expected[0, i, j] = mean[j] + slopes @ (rows[i] - mean)[others]
        expected[1, i, j] = covariance[j, j] - slopes @ covariance[others, j]
    for normal in forms:
        np.testing.assert_allclose(normal.condition_cells(rows), expected, rtol=1e-6, atol=1e-7)


def test_simulated_rows_have_the_covariance():
    covariance, forms = build_both_forms(rng := np.random.default_rng(0), 4)
    for normal in forms:
        np.testing.assert_allclose(
            np.cov(normal.simulate_rows(100_000, rng).T), covariance, atol=0.06
        )


@pytest.mark.parametrize("form", ["chain", "factors"])
def test_em_undoes_the_bias_of_gaps_that_depend_on_another_column(form):
    covariance, (truth, _) = build_both_forms(rng := np.random.default_rng(1), 6)
    rows = truth.simulate_rows(5000, rng)
    incomplete = np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    incomplete[:, 0], incomplete[rows[:, 0] > truth.mean[0], 1:3] = rows[:, 0], np.nan
    assert np.abs(np.nanmean(incomplete, axis=0) - truth.mean).max() > 0.3
    start = compute_principal_factors(np.nan_to_num(incomplete), np.ones(6), 2)
    start = build_independent_chain(incomplete) if form == "chain" else start
    normal, convergence = Settings(tol=1e-7).run_em(start, incomplete, np.ones(5000))
    assert convergence.converged
    np.testing.assert_allclose(normal.mean, rows.mean(axis=0), atol=0.06)
    np.testing.assert_allclose(np.cov(normal.simulate_rows(50_000, rng).T), covariance, atol=0.2)


def test_many_exact_relations_leave_the_chain_finite():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(130, 2)) @ rng.normal(size=(2, 40))
    incomplete = np.where(rng.random(rows.shape) < rng.choice([0, 0.2, 0.8], 40), np.nan, rows)
    normal, _ = Settings().run_em(build_independent_chain(incomplete), incomplete, np.ones(130))
    np.testing.assert_allclose(normal.condition_cells(incomplete)[0], rows, atol=1e-3)
