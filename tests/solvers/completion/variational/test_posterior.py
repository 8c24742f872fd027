import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.core.noise.model import fit_noise
from steadyrank.core.noise.ties import find_ties
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.factors import pack_columns
from steadyrank.solvers.completion.layout import build_row_block
from steadyrank.solvers.completion.variational.inlier_weights import OutlierDetector
from steadyrank.solvers.completion.variational.posterior import Plan, Side, solve_lines

SOME = np.linspace(-1, 1, 50)
BELIEVER = OutlierDetector(fit_noise(SOME, 0 * SOME, find_ties(SOME)), 1.0, np.inf)


def build_side(factors, precision):
    table, ones = pack_columns(factors, dtype=np.float32), np.ones(len(factors), np.float32)
    padded = np.append(precision, np.full(table.shape[1] - len(precision), np.inf))
    none = np.zeros((len(table), 0), np.float32)
    return Side(table, 0 * table, none, ones, 0 * ones, np.zeros(2), padded)


@given(size=st.integers(1, 40), count=st.integers(1, 600), seed=st.integers(0, 100))
def test_a_line_that_believes_every_entry_gets_the_gaussian_posterior(size, count, seed):
    rng = np.random.default_rng(seed)
    V, y = rng.standard_normal((count, size)), rng.standard_normal(count).astype(np.float32)
    precision = rng.uniform(1, 3, size)
    w = rng.uniform(0.5, 2, count).astype(np.float32)
    triples = Triples(np.zeros(count, np.int32), np.arange(count, dtype=np.int32), y, w)
    found = solve_lines(
        build_row_block(triples, (1, count)),
        build_side(np.zeros((1, size)), precision),
        build_side(V, precision),
        BELIEVER.rule,
        Plan(0, size, False, 0, True),
    )
    covariance = np.linalg.inv(V.T * w @ V + np.diag(precision))
    width = found.factors.shape[1]
    np.testing.assert_allclose(found.factors[0, :size], covariance @ V.T @ (w * y), atol=2e-4)
    np.testing.assert_allclose(
        found.covariances.reshape(width, width)[:size, :size], covariance, atol=2e-4
    )
