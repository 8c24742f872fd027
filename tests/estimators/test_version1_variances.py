"""The summary of each task's covariance that the upgrade from format version 1 computes."""

import numpy as np
import pytest
from scipy import sparse

from steadyrank.estimators.saving.version1 import variances
from steadyrank.solvers.multitask.data import compute_starts

SIZES, WIDTH = np.array([6, 1, 9, 4, 12]), 3


def make_covariances(rng, count):
    roots = rng.normal(size=(count, WIDTH, WIDTH))
    return roots @ roots.mT


def summarize_covariances(covariances, rng, batch_count):
    """Return the summary, its C, and the inputs. Task 1 has too few rows for a scale of its own."""
    centres, deviations = rng.normal(size=(5, WIDTH)), rng.normal(0, 0.1, (SIZES.sum(), WIDTH))
    spread = variances.Spread(centres, deviations, compute_starts(SIZES), SIZES - 1, 1.0 * SIZES)
    contrasts, rows = rng.normal(size=(4, WIDTH)), make_covariances(rng, 1)[0]
    batches = np.array_split(covariances, batch_count)
    draft = variances.build_draft(batches, spread, sparse.csr_array(contrasts), rows)
    shape = variances.normalize_shape(draft.shape, rows)
    return variances.finish_summary(draft, spread, shape), shape, spread, contrasts, rows


@pytest.mark.parametrize("batch_count", [1, 3])
def test_standard_errors_and_centre_variances_are_exact(batch_count):
    rng = np.random.default_rng(0)
    covariances = make_covariances(rng, 5)
    actual, shape, spread, contrasts, rows = summarize_covariances(covariances, rng, batch_count)
    expected = np.vecdot(contrasts @ covariances, contrasts)
    np.testing.assert_allclose(actual.standard_errors**2, expected)
    expected = np.einsum("ti,tij,tj->t", spread.centres, covariances, spread.centres)
    np.testing.assert_allclose(actual.centre_variances, expected)
    assert np.trace(shape @ rows) == pytest.approx(1)


@pytest.mark.parametrize("batch_count", [1, 3])
def test_proportional_covariances_of_low_leverage_are_recovered(batch_count):
    rng = np.random.default_rng(1)
    covariances = rng.uniform(1e-6, 1e-5, (5, 1, 1)) * make_covariances(rng, 1)
    actual, shape, *_ = summarize_covariances(covariances, rng, batch_count)
    np.testing.assert_allclose(actual.slope_variances[:, None, None] * shape, covariances, 1e-4)
