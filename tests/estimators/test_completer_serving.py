"""Invariance, copies, short rows, side features, updates and intervals of the completer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyrank import MatrixCompleter, load


def draw_entries(seed=0, shape=(200, 60), share=0.25):
    """Return observed cells and values, and the other cells and their true values."""
    rng = np.random.default_rng(seed)
    truth = 3 + rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) / 1.5
    cells = rng.permutation(np.argwhere(np.isfinite(truth)))
    X, new = np.split(cells, [int(share * len(cells))])
    return X, truth[*X.T] + 0.3 * rng.normal(size=len(X)), new, truth[*new.T]


def compute_rmse(predicted, expected):
    return np.sqrt(np.mean((predicted - expected) ** 2))


@settings(max_examples=6)
@given(seed=st.integers(0, 99), shape=st.sampled_from([(200, 60), (40, 40)]), full=st.booleans())
def test_names_order_and_side_of_labels_do_not_matter(seed, shape, full):
    X, y, _, _ = draw_entries(seed, shape, 1 if full else 0.4)
    y[::30] += 20
    rng = np.random.default_rng(seed)
    renamed = np.column_stack([rng.permutation(n)[X[:, s]] for s, n in enumerate(shape)])[:, ::-1]
    model, other = MatrixCompleter().fit(X, y), MatrixCompleter().fit(renamed, y)
    np.testing.assert_allclose(other.predict(renamed), model.predict(X), atol=1e-5)
    np.testing.assert_array_equal(other.outliers_, model.outliers_)


@pytest.mark.parametrize(("rounded", "share"), [(False, 1), (False, 0.4), (True, 1)])
def test_copies_of_entries_add_nothing(rounded, share):
    X, y, new, truth = draw_entries()
    y = y.round() if rounded else y
    rows = np.append(np.arange(len(y)), np.arange(int(share * len(y))))
    once, twice = MatrixCompleter().fit(X, y), MatrixCompleter().fit(X[rows], y[rows])
    assert compute_rmse(twice.predict(new), truth) < 1.02 * compute_rmse(once.predict(new), truth)
    assert twice.scale_ == pytest.approx(once.scale_, rel=0.03)


def test_separate_observations_that_agree_are_all_counted():
    rng = np.random.default_rng(0)
    X = rng.integers(6, size=(20_000, 2))
    y = 1.0 * (rng.random(len(X)) < 0.05 + 0.05 * X[:, 0])
    np.testing.assert_allclose(
        MatrixCompleter().fit(X, y).predict(X), 0.05 + 0.05 * X[:, 0], atol=0.03
    )


@pytest.mark.parametrize("seed", range(4))
def test_evenly_used_ratings_are_not_flagged(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers((1200, 500), size=(12_000, 2))
    latent = 0.25 * rng.normal(size=1200)[X[:, 0]] + 0.45 * rng.normal(size=500)[X[:, 1]]
    y = 1.0 + np.digitize(latent + 0.87 * rng.normal(size=len(X)), [-1.1, -0.5, 0.15, 0.8])
    assert not MatrixCompleter().fit(X, y).outliers_.any()


def test_outliers_in_short_rows_are_judged_by_the_other_rows():
    rng = np.random.default_rng(0)
    X = np.argwhere(rng.random((1500, 6)) < 0.5)
    y = rng.normal(size=1500)[X[:, 0]] + 0.1 * rng.normal(size=len(X))
    y += rng.normal(0, 20, len(X)) * (rng.random(len(X)) < 0.05)
    # In each of these rows two outliers agree roughly, and outnumber the inlier.
    extra = np.array([(row, column) for row in range(2000, 2010) for column in range(3)])
    values = np.tile([0.5, 25, 26], 10)
    model = MatrixCompleter().fit(np.vstack([X, extra]), np.append(y, values))
    np.testing.assert_array_equal(model.outliers_[-30:], values > 1)
    np.testing.assert_allclose(model.predict(extra), 0.5, atol=0.2)


@pytest.fixture(scope="module")
def described():
    """Entries whose columns' biases and factors follow features, and 20 columns without any."""
    rng = np.random.default_rng(0)
    films = pd.DataFrame({"film": np.arange(200), "length": rng.normal(100, 20, 200)})
    films["genre"], films["noise"] = rng.choice(list("abc"), 200), rng.normal(size=200)
    factors = np.column_stack([(films["length"] - 100) / 20, 2.0 * (films["genre"] == "a")])
    factors += 0.1 * rng.normal(size=factors.shape)
    truth = rng.normal(size=(100, 2)) @ factors.T + factors[:, 0]
    cells = pd.DataFrame(np.argwhere(np.isfinite(truth)), columns=["viewer", "film"])
    cold = cells["film"] >= 180
    seen = ~cold & (rng.random(len(cells)) < 0.2)
    y = truth.ravel()[seen] + 0.3 * rng.normal(size=seen.sum())
    return cells[seen], y, films, cells[cold], truth.ravel()[cold]


def test_features_predict_labels_without_entries(described, tmp_path):
    X, y, films, cold, truth = described
    model = MatrixCompleter().fit(X, y, column_features=films)
    assert compute_rmse(model.predict(cold), truth) < 0.2 * truth.std()
    lower, upper = model.predict_interval(cold).T
    observed = truth + np.random.default_rng(1).normal(0, 0.3, len(truth))
    assert np.mean((lower < observed) & (observed < upper)) == pytest.approx(0.9, abs=0.05)
    for table in (films.set_index("film")[::-1], pl.from_pandas(films), dict(films)):
        other = MatrixCompleter().fit(X[["film", "viewer"]], y, row_features=table)
        np.testing.assert_allclose(other.predict(cold), model.predict(cold), atol=1e-3)
    # A loaded model takes the features of a later film.
    model.save(tmp_path / "model.npz")
    twin = films[-1:].assign(film=500)
    loaded = load(tmp_path / "model.npz").partial_fit(X[:1], y[:1], column_features=twin)
    last = cold[cold["film"] == 199]
    np.testing.assert_allclose(
        loaded.predict(last.assign(film=500)), loaded.predict(last), atol=1e-5
    )


def test_useless_missing_and_wrong_features_do_no_harm(described):
    X, y, new, truth = draw_entries()
    features = np.random.default_rng(1).normal(size=(150, 20))
    features[::7, 3], features[5, 0] = np.nan, 1e12
    plain, other = MatrixCompleter().fit(X, y), MatrixCompleter().fit(X, y, row_features=features)
    assert compute_rmse(other.predict(new), truth) < 1.03 * compute_rmse(plain.predict(new), truth)


def test_bad_features_are_refused(described):
    X, y, films, _, _ = described
    for table, message in [
        (pd.concat([films, films]), "several for 0"),
        (films.assign(film=films["film"] + 1000), "No label in column_features"),
        (films[["film"]], "no feature"),
    ]:
        with pytest.raises(ValueError, match=message):
            MatrixCompleter().fit(X, y, column_features=table)
    with pytest.raises(ValueError, match="debias=True"):
        MatrixCompleter(debias=False).fit(X, y, column_features=films)
    with pytest.raises(ValueError, match="without column_features"):
        MatrixCompleter().fit(X, y).partial_fit(X, y, column_features=films)


@pytest.mark.parametrize("batches", [1, 5])
def test_an_update_is_near_a_refit(batches):
    X, y, new, truth = draw_entries(1, (300, 100))
    y[::25] += 15
    old = (np.arange(len(y)) < 0.6 * len(y)) & (X[:, 0] > 10) & (X[:, 1] > 5)
    model = MatrixCompleter().partial_fit(X[old], y[old])
    for rows in np.array_split(np.flatnonzero(~old), batches):
        model.partial_fit(X[rows], y[rows])
    assert np.mean(model.outliers_ != (rows % 25 == 0)) < 0.005
    refit = MatrixCompleter().fit(X, y)
    assert compute_rmse(model.predict(new), truth) < 1.15 * compute_rmse(refit.predict(new), truth)


def test_huge_new_values_leave_a_known_row_alone():
    X, y, new, _ = draw_entries()
    model = MatrixCompleter().fit(X, y)
    before = model.predict(new)
    assert model.partial_fit([[0, 1], [0, 2]], [1e6, 2e6]).outliers_.all()
    np.testing.assert_allclose(model.predict(new), before, atol=0.01)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_new_inliers(level):
    X, y, new, truth = draw_entries(2)
    y[::30] *= 10
    model = MatrixCompleter().fit(X, y)
    lower, upper = model.predict_interval(new, level).T
    observed = truth + np.random.default_rng(3).normal(0, 0.3, len(truth))
    assert np.mean((lower < observed) & (observed < upper)) == pytest.approx(level, abs=0.025)
