"""Which cells are outliers, and what was expected of them."""

import numpy as np
import pytest

from steadyrank.solvers.imputation.marginals import fit_marginals
from steadyrank.solvers.imputation.screening import fit_screen
from steadyrank.solvers.imputation.settings import Settings, as_cells


def make_related_table(rows, columns, noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, np.pi, columns)
    signal = rng.normal(size=(rows, 2)) @ [np.cos(angles), np.sin(angles)]
    return signal + noise * rng.normal(size=signal.shape), rng


def inspect_table(table):
    return fit_screen(as_cells(table), Settings()).inspection


def test_a_lognormal_column_gets_its_logarithm():
    z = np.random.default_rng(0).normal(size=(20_000, 1))
    for column, sign in ((7 + np.exp(z), 1), (-np.exp(z), -1)):
        t = fit_marginals(column).transform_cells(column)
        np.testing.assert_allclose(t[np.abs(z) < 1.5], sign * z[np.abs(z) < 1.5], atol=0.1)


def test_the_scales_have_an_inverse_and_a_slope_everywhere():
    z = np.random.default_rng(0).normal(size=500)
    marginals = fit_marginals(
        np.column_stack([z, np.exp(z), -np.exp(2 * z), np.maximum(z, 0) ** 2])
    )
    t = np.tile(np.linspace(-9, 9, 50)[:, None], 4)
    np.testing.assert_allclose(
        marginals.transform_cells(marginals.invert_cells(t)[0]), t, atol=1e-8
    )
    differences = (marginals.invert_cells(t + 1e-6)[0] - marginals.invert_cells(t - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(marginals.invert_cells(t)[1], differences, rtol=1e-4)


@pytest.mark.parametrize("shape", [(600, 8), (60, 800)])
@pytest.mark.parametrize("share", [0.02, 0.15])
def test_wrong_cells_are_found_with_their_right_values(shape, share):
    truth, rng = make_related_table(*shape)
    outliers = rng.random(shape) < share
    found = inspect_table(np.where(outliers, 10, 1) * (truth + 5))
    assert found.flags[outliers].mean() > 0.97
    assert found.flags[~outliers].mean() < 0.005
    errors = ((found.expected - truth - 5) / found.spreads)[outliers]
    assert 0.5 < np.median(np.abs(errors)) < 0.8


@pytest.mark.parametrize(
    "shape",
    [np.exp, lambda z: np.maximum(z - 1, 0) ** 2, lambda z: np.floor(np.exp(z)), np.sign, np.sinh],
    ids=["skewed", "mostly zero", "counts", "two values", "heavy tails"],
)
def test_honest_columns_of_any_shape_are_believed(shape):
    assert inspect_table(shape(make_related_table(800, 6, noise=0.6)[0])).flags.mean() < 0.002


def test_a_row_that_is_large_in_every_column_is_no_typo():
    rng = np.random.default_rng(0)
    sizes = np.append(np.exp(rng.normal(size=399)), 300)
    table = sizes[:, None] * np.exp(0.2 * rng.normal(size=(400, 6)))
    table[:8, 0] *= 100
    flags = inspect_table(table).flags
    assert flags[:8, 0].all()
    assert not flags[-1].any()


def test_two_wrong_cells_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    table = 10 + rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 5))
    table[0, :2] *= 10
    assert inspect_table(table).flags[0].tolist() == [True, True, False, False, False]
