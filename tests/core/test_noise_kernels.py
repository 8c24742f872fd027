import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from steadyrank.core.noise.kernels import tabulate_noise, weight_run
from steadyrank.core.noise.model import fit_noise
from steadyrank.core.noise.ties import find_ties


@given(seed=st.integers(0, 100), zeros=st.booleans())
def test_a_kernel_gives_the_models_verdict(seed, zeros):
    rng = np.random.default_rng(seed)
    fitted, spread = np.exp(rng.normal(size=600)) - 1, rng.uniform(1, 2, 600)
    y = fitted + (1.2 + fitted) * spread * rng.standard_t(5, 600) / 5
    y[:40] += rng.normal(0, 200, 40)
    y[400:] *= not zeros
    y, residuals = y.astype(np.float32), (y - fitted).astype(np.float32)
    noise = fit_noise(y, fitted, find_ties(y), spread=spread)
    out = np.empty((3, 600), np.float32)
    weight_run(tabulate_noise(noise), 600, y, residuals, spread.astype(np.float32), out)
    np.testing.assert_allclose(
        out[0], noise.standardize_values(y, fitted, spread), rtol=1e-3, atol=1e-3
    )
    np.testing.assert_allclose(out[1:], noise.compute_weights(y, fitted, spread), atol=0.02)
