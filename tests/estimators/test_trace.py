import tracemalloc

import numpy as np
import pandas as pd
import pytest

from steadyrank import TraceRegressor, datasets


def make_factors(n=600):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((n, 6)) + 0.5, rng.standard_normal((n, 9))
    truth = rng.standard_normal((6, 2)) @ rng.standard_normal((2, 9))
    y = np.einsum("ij,jk,ik->i", left, truth, right) + 0.3 * rng.standard_normal(n)
    y[: n // 10] += 50
    return left, right, y, truth


def test_matrices_flat_rows_and_factors_give_one_model():
    left, right, y, truth = make_factors()
    X = left[:, :, None] * right[:, None, :]
    frame = pd.DataFrame(X.reshape(len(X), -1)).add_prefix("cell")
    expected = TraceRegressor().fit(X, y)
    assert expected.rank_ == 2
    assert np.linalg.norm(expected.coef_ - truth) < 0.02 * np.linalg.norm(truth)
    for form in (frame, frame.to_numpy(), (left, right)):
        model = TraceRegressor(shape=(6, 9)).fit(form, y)
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
        np.testing.assert_allclose(expected.predict(form), model.predict(X), atol=1e-6)
    named = TraceRegressor(shape=(6, 9)).fit(frame, y)
    np.testing.assert_allclose(named.predict(frame[frame.columns[::-1]]), named.predict(X))


@pytest.mark.parametrize("debias", [True, False])
@pytest.mark.parametrize("rank", [0, 1, 2, 4])
def test_a_given_rank_is_not_exceeded(rank, debias):
    left, right, y, _ = make_factors()
    model = TraceRegressor(rank=rank, debias=debias).fit((left, right), y)
    assert min(rank, 2) <= model.rank_ == np.linalg.matrix_rank(model.coef_) <= rank


def test_singular_values_of_very_different_sizes():
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((600, 8, 8)), np.diag([1e4, 30, 1, 0, 0, 0, 0, 0])
    model = TraceRegressor().fit(X, np.tensordot(X, truth) + rng.standard_normal(600))
    assert model.rank_ == 3
    assert np.linalg.norm(model.coef_ - truth) < 0.4


def compute_convex_error(d=12, r=2, n=600, share=0.0):
    alpha = 1.5 * np.sqrt(d / n)
    problems = [datasets.sensing(seed, d, r, n, share, "gross") for seed in range(3)]
    model = TraceRegressor(alpha, delta=1.345, debias=False, tol=1e-3)
    return np.mean([p.error(model.fit(p.X, p.y).coef_) for p in problems])


def test_convex_error_follows_the_papers_rate():
    sizes = [(8, 1, 500), (8, 1, 4000), (16, 1, 1000), (16, 3, 3000), (12, 2, 6000)]
    constants = [compute_convex_error(d, r, n) / np.sqrt(2 * r * d / n) for d, r, n in sizes]
    assert max(constants) < 1.4 * min(constants)


def test_convex_error_grows_about_linearly_with_the_outliers():
    clean, few, many = (compute_convex_error(n=1500, share=share) for share in (0, 0.1, 0.2))
    assert 0 < many - clean < 2.8 * (few - clean)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_memory_stays_near_the_size_of_x(dtype):
    problem = datasets.sensing(0, d=40, r=1, n=1500)
    X = problem.X.astype(dtype)
    model = TraceRegressor(0.3, delta=1.345, debias=False).fit(X, problem.y)  # compiles
    tracemalloc.start()
    model.fit(X, problem.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * X.nbytes


def test_wrong_shapes_are_explained():
    left, right, y, _ = make_factors(40)
    X = left[:, :, None] * right[:, None, :]
    with pytest.raises(ValueError, match=r"6 columns, but shape=\(2, 2\) needs 4"):
        TraceRegressor(shape=(2, 2)).fit(left, y)
    with pytest.raises(ValueError, match="two positive whole numbers"):
        TraceRegressor(shape=6).fit(left, y)
    with pytest.raises(ValueError, match="a row for each sample"):
        TraceRegressor().fit((left, right[:-1]), y)
    with pytest.raises(ValueError, match=r"\(samples, d1, d2\)"):
        TraceRegressor().fit(X[..., None], y)
    with pytest.raises(ValueError, match="rank"):
        TraceRegressor(rank=7).fit(X, y)
    with pytest.raises(ValueError, match=r"shape \(9, 6\).*expecting \(6, 9\)"):
        TraceRegressor(1.0).fit(X, y).predict(X.mT)
