import copy
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from steadyrank import MatrixCompleter, datasets, load
from steadyrank.estimators.inputs.labels import UnseenLabelWarning
from steadyrank.solvers.completion.variational import fit, search


@pytest.fixture(scope="module")
def problem():
    return datasets.completion(0, shape=(150, 100), r=3, n=6000)


@pytest.fixture(scope="module")
def model(problem):
    return MatrixCompleter().fit(problem.X, problem.y)


@pytest.mark.parametrize(
    ("attack", "share", "limit"),
    [
        ("gross", 0, 1.05),
        ("gross", 0.1, 1.1),
        ("gross", 0.3, 1.1),
        ("shift", 0.1, 1.1),
        ("shift", 0.25, 1.1),
        ("decoy", 0.1, 1.2),
        ("flip", 0.1, 1.4),
        ("flip", 0.2, 1.6),
    ],
)
def test_is_near_the_oracle(attack, share, limit):
    problem = datasets.completion(3, (600, 400), 4, 30_000, share, attack)
    model = MatrixCompleter().fit(problem.X, problem.y)
    assert problem.error(model.predict(problem.probe)) < limit * problem.oracle_error
    assert model.rank_ == 4
    # Flipping removes the largest values, and with them much of the largest noise.
    assert model.scale_ == pytest.approx(0.5, rel=0.2 if attack == "flip" else 0.1)


def test_finds_a_rank_beyond_the_first_components():
    problem = datasets.completion(0, (250, 250), 20, 45_000)
    model = MatrixCompleter().fit(problem.X, problem.y)
    assert model.rank_ == 20
    assert problem.error(model.predict(problem.probe)) < 1.1 * problem.oracle_error


def test_a_few_rows_and_columns_may_hold_most_entries():
    rng = np.random.default_rng(0)
    U, V = rng.standard_normal((2, 400, 3)) * 3**-0.25
    probabilities = 1 / np.arange(1, 401)
    X = rng.choice(400, (30_000, 2), p=probabilities / probabilities.sum())
    y = (U @ V.T)[*X.T] + 0.5 * rng.standard_normal(len(X))
    dirty, clean = datasets.corrupt(rng, y, y, 0.1, "gross")
    left, right = datasets._run_ridge_als([U, V], X[clean], y[clean], 0.25 * 3**0.5)
    fitted = MatrixCompleter().fit(X, dirty).predict(np.argwhere(np.ones((400, 400))))
    oracle = np.linalg.norm(left @ right.T - U @ V.T)
    assert np.linalg.norm(fitted - (U @ V.T).ravel()) < 1.1 * oracle


def test_flags_the_wrong_entries_and_measures_them(problem, model):
    assert model.outliers_[~problem.clean].mean() > 0.99
    assert model.outliers_[problem.clean].mean() < 0.003
    residuals = problem.y - model.predict(problem.X)
    np.testing.assert_allclose(model.corruption_, residuals * model.outliers_)


@pytest.mark.parametrize("rank", ["auto", 0, 5])
def test_the_attributes_rebuild_the_predictions(problem, rank):
    model = MatrixCompleter(rank=rank).fit(problem.X, problem.y)
    whole = model.row_factors_ @ model.column_factors_.T + model.intercept_
    whole += model.row_biases_[:, None] + model.column_biases_
    np.testing.assert_allclose(model.predict(problem.X), whole[*problem.X.T], atol=1e-5)
    assert model.row_factors_.shape == (150, 3 if rank == "auto" else rank)
    assert len(model.spectrum_) > model.rank_
    assert np.all(np.diff(model.spectrum_) <= 0)


def test_alpha_removes_components_and_max_abs_bounds_cells(problem, model):
    assert MatrixCompleter(model.alpha_).fit(problem.X, problem.y).rank_ == 3
    assert MatrixCompleter(100 * model.alpha_).fit(problem.X, problem.y).rank_ == 0
    bounded = MatrixCompleter(max_abs=1).fit(problem.X, problem.y)
    assert np.abs(bounded.predict(problem.probe)).max() == 1


@pytest.mark.parametrize(("unit", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e8), (1e-100, 0)])
def test_other_units_give_the_same_model(problem, model, unit, shift):
    other = MatrixCompleter().fit(problem.X, problem.y * unit + shift)
    predictions = (other.predict(problem.X) - shift) / unit
    np.testing.assert_allclose(predictions, model.predict(problem.X), atol=1e-3)
    assert other.alpha_ / unit == pytest.approx(model.alpha_, rel=1e-3)


def test_the_size_of_a_wrong_value_does_not_matter(problem):
    y = np.where(problem.clean, problem.y, np.sign(problem.y) * 1e300)
    model = MatrixCompleter().fit(problem.X, y)
    assert problem.error(model.predict(problem.probe)) < 1.1 * problem.oracle_error


def test_order_and_threads_do_not_matter_and_the_input_is_unchanged():
    problem = datasets.completion(0, (500, 400), 3, 70_000, oracle=False)
    problem.X.flags.writeable = problem.y.flags.writeable = False
    one = MatrixCompleter(1e-5, n_jobs=1).fit(problem.X, problem.y)
    two = MatrixCompleter(1e-5, n_jobs=2).fit(problem.X[::-1], problem.y[::-1])
    np.testing.assert_array_equal(one.predict(problem.probe), two.predict(problem.probe))
    np.testing.assert_array_equal(one.outliers_, two.outliers_[::-1])


def test_noise_free_entries_are_recovered(problem):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((150, 3)) @ rng.standard_normal((3, 100))
    model = MatrixCompleter().fit(problem.X, truth[*problem.X.T] + 9 * ~problem.clean)
    assert np.abs(model.predict(problem.probe) - truth[*problem.probe.T]).mean() < 1e-3
    assert np.mean(model.outliers_ == ~problem.clean) > 0.998


@pytest.mark.parametrize("debias", [True, False])
@pytest.mark.parametrize("value", [0.0, -3e7])
def test_constant_values_are_refused(problem, debias, value):
    with pytest.raises(ValueError, match="same value"):
        MatrixCompleter(debias=debias).fit(problem.X, np.full(6000, value))


@pytest.mark.parametrize("kind", ["binary", "counts", "skewed"])
def test_honest_tails_are_not_trimmed(problem, kind):
    rng = np.random.default_rng(0)
    signal = np.outer(rng.random(150), rng.random(100))[*problem.X.T]
    y = {
        "binary": rng.random(6000) < 0.5 * signal,
        "counts": rng.poisson(2 * signal),
        "skewed": signal + rng.exponential(size=6000),
    }[kind]
    model = MatrixCompleter().fit(problem.X, y)
    assert abs(model.predict(problem.X).mean() - y.mean()) < 0.1 * y.std()


def test_a_row_far_larger_than_the_rest_is_fitted(problem):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((150, 2)) @ rng.standard_normal((2, 100))
    truth[0] *= 20
    truth[1] += 50
    model = MatrixCompleter().fit(problem.X, truth[*problem.X.T] + rng.normal(0, 0.1, 6000))
    cells = np.argwhere(np.ones((2, 100)))
    assert np.std(model.predict(cells) - truth[*cells.T]) < 1


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(-9, 9)), min_size=1),
    st.booleans(),
    st.booleans(),
)
def test_tiny_matrices_give_sensible_predictions(triples, debias, biases):
    X, y = np.array(triples)[:, :2], np.array(triples)[:, 2]
    assume(np.ptp(y) > 0)
    model = MatrixCompleter(debias=debias, fit_biases=biases).fit(X, y)
    cells = [(i, j) for i in model.row_labels_ for j in model.column_labels_]
    assert np.abs(model.predict(cells)).max() <= 3 * np.abs(y).max()


def test_unconnected_blocks_and_rows_with_one_entry(problem):
    isolated = np.column_stack([np.arange(1000, 1050), np.arange(50)])
    X = np.vstack([problem.X, problem.X + 200, isolated])
    model = MatrixCompleter().fit(X, np.concatenate([problem.y, problem.y, np.ones(50)]))
    assert problem.error(model.predict(problem.probe + 200)) < 1.2 * problem.oracle_error
    assert np.abs(model.predict([[0, 250], [1000, 70], [1001, 250]])).max() < 6


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_labels_of_any_type_and_columns_by_name(problem, model, frame):
    users = np.array([f"{i:03}" for i in problem.X[:, 0]])
    items = problem.X[:, 1] + 2**60
    named = MatrixCompleter().fit(frame({"user": users, "item": items}), problem.y)
    swapped = frame({"item": items, "note": users, "user": users})
    np.testing.assert_array_equal(named.predict(swapped), model.predict(problem.X))
    with pytest.raises(ValueError, match="were text in training"):
        named.predict(frame({"user": problem.X[:, 0], "item": items}))


def test_a_stored_zero_is_an_observation(problem):
    y = np.where(problem.X[:, 0] == 0, 0, problem.y + 5)
    matrix = sparse.coo_array((y, tuple(problem.X.T)))
    model = MatrixCompleter().fit(matrix)
    np.testing.assert_array_equal(
        model.predict(matrix), MatrixCompleter().fit(problem.X, y).predict(problem.X)
    )
    assert abs(model.predict([[0, 3]])[0]) < 1


def test_unseen_labels_get_the_population_and_one_warning(problem):
    model = MatrixCompleter().fit(problem.X, problem.y + 10 + 3 * (problem.X[:, 1] % 2))
    with pytest.warns(UnseenLabelWarning, match="3 rows") as caught:
        found = model.predict([[999, 0], [999, 1], [999, 999], [0, 0]])
    assert len(caught) == 1
    np.testing.assert_allclose(found[:3], [10, 13, 11.5], atol=0.6)


@pytest.mark.parametrize("debias", [True, False])
def test_folded_in_rows_are_as_good_as_fitted_ones(problem, debias):
    new = problem.X[:, 0] % 10 == 0
    settings = {"debias": debias, "tol": 1e-3}
    old = MatrixCompleter(**settings).fit(problem.X[~new], problem.y[~new])
    before = old.predict(problem.X[~new])
    joined = old.fold_in(problem.X[new], problem.y[new])
    np.testing.assert_array_equal(joined.predict(problem.X[~new]), before)
    assert (len(old.row_labels_), len(joined.row_labels_)) == (135, 150)
    requested = problem.probe[:, 0] % 10 == 0
    errors = [
        np.std(m.predict(problem.probe[requested]) - problem.truth[requested])
        for m in (joined, MatrixCompleter(**settings).fit(problem.X, problem.y))
    ]
    assert errors[0] < 1.15 * errors[1]
    with pytest.raises(ValueError, match="new rows only"):
        joined.fold_in(problem.X, problem.y)


def test_top_columns(model):
    row = model.predict([(7, j) for j in range(100)])
    order = np.argsort(-row)
    found, values = model.top_columns(7, 3, exclude=[order[0], 12345])
    np.testing.assert_array_equal(found, order[1:4])
    np.testing.assert_array_equal(values, row[order[1:4]])
    assert len(model.top_columns(7, 1000)[0]) == 100


def test_a_saved_model_predicts_and_folds_in(tmp_path, model):
    model.save(tmp_path / "model")
    found = [
        m.fold_in([[500, 1], [500, 2]], [1.0, -1.0]).predict([[500, 3], [0, 0]])
        for m in (model, load(tmp_path / "model"))
    ]
    np.testing.assert_array_equal(*found)


def test_grid_search(problem):
    X, y = problem.X[problem.clean], problem.y[problem.clean]
    search = GridSearchCV(MatrixCompleter(), {"rank": [1, 3], "alpha": [1e-4, 1.0]}, cv=3)
    assert search.fit(X, y).best_params_ == {"rank": 3, "alpha": 1e-4}


def test_memory_is_at_most_sixty_bytes_an_entry_whatever_the_labels(model):
    problem = datasets.completion(0, (5000, 2000), 3, 600_000, oracle=False)
    X = problem.X * 10**12
    tracemalloc.start()
    MatrixCompleter(1e-6, rank=3, n_jobs=1).fit(X, problem.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 600_000


def test_an_early_stop_warns(problem):
    with pytest.warns(ConvergenceWarning, match="change per sweep"):
        MatrixCompleter(max_iter=2).fit(problem.X, problem.y)


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({}, [[0, 1, 2]], [1], "two columns"),
        ({}, [[0, 1]], None, "y is None"),
        ({}, [[0, 1]], [1, 2], "1 rows"),
        ({}, [[0, 1]], [np.nan], "NaN in y"),
        ({}, [[0.5, 1]], [1], "fractional"),
        ({}, [[np.nan, 1]], [1], "missing"),
        ({}, sparse.eye_array(2), [1, 1], "y must be None"),
        ({}, sparse.csr_array((2, 2)), None, "at least one stored"),
        ({"rank": 2}, [[0, 1]], [1], "rank must"),
        ({"alpha": 0}, [[0, 1]], [1], "alpha must"),
        ({"max_abs": -1}, [[0, 1]], [1], "max_abs must"),
        ({"bounds": (2, 3), "max_abs": 1}, [[0, 1]], [1], "No value within"),
        ({"bounds": "none"}, [[0, 1]], [1], "bounds must"),
        ({"link": "cube"}, [[0, 1]], [1], "link must"),
        ({}, [[0, 1, 2.5]], None, "two columns"),
        ({}, [[np.nan, np.nan]], None, "Every cell"),
        ({}, [[np.nan, np.inf]], None, "infinity"),
        ({"debias": "no"}, [[0, 1]], [1], "debias must"),
    ],
)
def test_bad_input(settings, X, y, message):
    with pytest.raises(ValueError, match=message):
        MatrixCompleter(**settings).fit(X, y)


def test_a_tolerance_below_rounding_stalls(problem):
    with pytest.warns(ConvergenceWarning, match="stalled.*change per sweep.*would not help"):
        MatrixCompleter(1e-6, tol=1e-30).fit(problem.X, problem.y)


def test_the_limit_of_the_rank_search_is_reported(problem, monkeypatch):
    for module in (search, fit):
        monkeypatch.setattr(module, "LARGEST_RANK", 2)
    with pytest.warns(ConvergenceWarning, match="rank stopped at its limit of 2"):
        MatrixCompleter().fit(problem.X, problem.y)


def test_fold_in_reports_its_cap_and_treats_each_row_alone(problem, model):
    X = problem.X + np.array([1000, 0])
    with pytest.warns(ConvergenceWarning, match="stopped after 1 iterations"):
        copy.copy(model).set_params(max_iter=1).fold_in(X, problem.y)
    one = X[:, 0] == 1005
    together, alone = model.fold_in(X, problem.y), model.fold_in(X[one], problem.y[one])
    np.testing.assert_allclose(together.predict(X[one]), alone.predict(X[one]), atol=1e-6)
