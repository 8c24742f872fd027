"""The completer on values that are skewed, tied, bounded or weighted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit

from steadyrank import MatrixCompleter, load
from steadyrank.core.blocks import LocalBlocks
from steadyrank.solvers.completion.entries import Triples
from steadyrank.solvers.completion.layout import arrange_entries
from steadyrank.solvers.completion.ordering import find_ordering
from steadyrank.solvers.completion.result import Settings
from steadyrank.solvers.completion.variational.refit import Stop
from steadyrank.solvers.completion.variational.search import fit_rank, start_fit

SHAPE, N = (200, 60), 5000
TRAIN, TEST = slice(4000), slice(4000, None)


def draw_problem(seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack(np.divmod(rng.choice(200 * 60, N, replace=False), 60))
    signal = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 60)) / 2**0.5
    return rng, X, signal[*X.T]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def firms():
    """Rows whose sizes span four orders of magnitude, with noise in proportion."""
    rng, X, signal = draw_problem()
    mean = np.exp(1.6 * rng.normal(size=200)[X[:, 0]] + 0.3 * signal)
    y = mean * np.exp(0.1 * rng.normal(size=N) - 0.005)
    return X, y, mean, MatrixCompleter().fit(X[TRAIN], y[TRAIN])


def test_large_rows_are_believed_and_fitted_on_a_log_scale(firms):
    X, y, mean, model = firms
    assert (model.link_, model.validation_.chosen, model.bounds_) == ("log", 0, (0, np.inf))
    assert model.outliers_.mean() < 0.002
    assert model.predict(X[TRAIN]).sum() == pytest.approx(y[TRAIN].sum(), rel=0.005)
    plain = MatrixCompleter(link="identity").fit(X[TRAIN], y[TRAIN])
    ours, raw = (compute_rms(m.predict(X[TEST]) - mean[TEST]) for m in (model, plain))
    assert (plain.link_, ours < 0.8 * raw) == ("identity", True)


def test_gross_errors_among_large_rows_cost_little(firms):
    X, y, mean, clean = firms
    rng = np.random.default_rng(1)
    outliers = rng.random(4000) < 0.05
    model = MatrixCompleter().fit(X[TRAIN], y[TRAIN] + outliers * rng.normal(0, 20 * y.std(), 4000))
    ours, best = (compute_rms(m.predict(X[TEST]) - mean[TEST]) for m in (model, clean))
    assert ours < best + 0.1 * y.std()
    assert model.outliers_[outliers].mean() > 0.95
    assert model.predict(X).min() >= 0


def test_a_bent_scale_follows_the_units_and_survives_saving(firms, tmp_path):
    X, y, _, model = firms
    other = MatrixCompleter().fit(X[TRAIN], y[TRAIN] * 2.0**-20)
    np.testing.assert_allclose(other.predict(X) * 2**20, model.predict(X), rtol=1e-4)
    assert other.scale_ * 2**20 == pytest.approx(model.scale_, rel=1e-4)
    model.save(tmp_path / "model")
    largest = X[:, 0] == X[y.argmax(), 0]
    twin, values = X[largest] + [1000, 0], y[largest]
    found = [m.fold_in(twin, values).predict(twin) for m in (model, load(tmp_path / "model"))]
    np.testing.assert_array_equal(*found)
    assert compute_rms(found[0] / values - 1) < 0.15


def test_predictions_from_a_bent_scale_are_means():
    rng, X, _ = draw_problem()
    mean = np.exp(rng.normal(size=200)[X[:, 0]] + rng.normal(size=60)[X[:, 1]])
    model = MatrixCompleter().fit(X, mean * np.exp(0.7 * rng.normal(size=N) - 0.245))
    assert model.link_ != "identity"
    predicted = model.predict(X)
    for half in (predicted < np.median(predicted), predicted >= np.median(predicted)):
        assert predicted[half].mean() == pytest.approx(mean[half].mean(), rel=0.1)


def test_spending_that_is_mostly_zero_keeps_its_mean():
    rng, X, signal = draw_problem()
    y = np.exp(0.3 * signal + rng.normal(size=N)) * (rng.random(N) < 0.3)
    predicted = MatrixCompleter().fit(X, y).predict(X)
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.05)
    assert predicted.min() >= 0


@pytest.mark.parametrize("seed", [0, 1])
def test_rare_ones_are_no_worse_than_the_mean(seed):
    rng, X, signal = draw_problem(seed)
    y = 1.0 * (rng.random(N) < expit(signal - 4))
    predicted = MatrixCompleter().fit(X[TRAIN], y[TRAIN]).predict(X[TEST])
    assert compute_rms(predicted - y[TEST]) < 1.01 * compute_rms(y[TRAIN].mean() - y[TEST])


def test_no_held_out_value_reaches_a_candidate():
    rng, X, signal = draw_problem()
    source = LocalBlocks([Triples(*X.T.astype(np.int32), signal + rng.normal(0, 0.3, N))])
    entries = replace(
        arrange_entries(source, find_ordering(source, SHAPE), np.float32, center_limit=9, seed=0),
        hold_out=True,
    )

    def corrupt_block(block):
        return block._replace(values=np.where(block.mark_held_out(), np.float32(3), block.values))

    corrupted = replace(
        entries, blocks=tuple(blocks.apply(corrupt_block) for blocks in entries.blocks)
    )
    fits = [
        fit_rank(each, start_fit(each, Settings())[0], Settings(), Stop(4e-4, 99))
        for each in (entries, corrupted)
    ]
    np.testing.assert_array_equal(fits[0].factors[0], fits[1].factors[0])


@pytest.mark.parametrize("delta", ["auto", np.inf])
@pytest.mark.parametrize("columns", [1, 4])
def test_a_few_high_columns_are_fitted(delta, columns):
    rng, X, signal = draw_problem()
    y = signal + 100 * (X[:, 1] < columns) + rng.normal(0, 0.3, N)
    assert compute_rms(MatrixCompleter(delta=delta).fit(X, y).predict(X) - y) < 0.35


@pytest.mark.parametrize("debias", [True, False])
def test_least_squares_flags_nothing(debias):
    _, X, y = draw_problem()
    y[:5] = 1e4
    model = MatrixCompleter(delta=np.inf, debias=debias, tol=1e-3).fit(X, y)
    assert not model.outliers_.any()
    assert not debias or model.predict(X).sum() == pytest.approx(y.sum())


def test_bounds():
    rng, X, signal = draw_problem()
    stars = np.clip(np.round(2 * (3.5 + 1.5 * signal + rng.normal(0, 0.3, N))) / 2, 1, 5)
    stars[0] = 50
    for setting, expected in [("auto", (1, 5)), ((2, 4), (2, 4)), ((None, 4), (-np.inf, 4))]:
        model = MatrixCompleter(bounds=setting).fit(X, stars)
        assert model.bounds_ == expected
        assert expected[0] <= model.predict(X).min() < model.predict(X).max() == expected[1]
    assert MatrixCompleter(bounds=None).fit(X, stars).predict(X).max() > 5
    assert MatrixCompleter().fit(X, signal).bounds_ == (-np.inf, np.inf)
    assert MatrixCompleter().fit(X, np.abs(signal)).bounds_ == (0, np.inf)


def test_weights_are_relative_precisions():
    rng, X, signal = draw_problem()
    weights = np.where(rng.random(N) < 0.5, 100.0, 1)
    y = signal + rng.normal(size=N) / weights**0.5
    model, scaled = (MatrixCompleter().fit(X, y, w) for w in (weights, weights * 2.0**-40))
    assert compute_rms(model.predict(X) - signal) < 0.5 * compute_rms(
        MatrixCompleter().fit(X, y).predict(X) - signal
    )
    assert model.outliers_.mean() < 0.002
    np.testing.assert_array_equal(model.predict(X), scaled.predict(X))
    new, precise = [[900, j] for j in (0, 0, 1)], [1e3, 1, 100]
    assert model.fold_in(new, [1, 0, 0], precise).predict([[900, 0]]) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("debias", [True, False])
def test_an_entry_without_weight_is_absent(debias):
    rng, X, signal = draw_problem()
    y, kept = signal + rng.normal(0, 0.5, N), (X[:, 0] != 3) & (rng.random(N) < 0.9)
    model = MatrixCompleter(debias=debias, tol=1e-3)
    expected = model.fit(X[kept], y[kept]).predict(X[kept])
    model.fit(X, np.where(kept, y, 1e9), kept)
    np.testing.assert_allclose(model.predict(X[kept]), expected, atol=1e-3)
    assert 3 not in model.row_labels_
    assert not model.outliers_[~kept].any()


@pytest.mark.parametrize("kind", ["array", "pandas", "polars"])
def test_a_dense_matrix_with_gaps_is_its_entries(kind):
    rng, X, signal = draw_problem()
    y, weights = signal + rng.normal(0, 0.3, N), rng.uniform(1, 2, N)
    y[7] = 40
    dense, dense_weights = np.full((2, *SHAPE), np.nan)
    dense[*X.T], dense_weights[*X.T] = y, weights
    names = [f"c{j:02}" for j in range(60)]
    given = {
        "array": dense,
        "pandas": pd.DataFrame(dense, [f"r{i:03}" for i in range(200)], names),
        "polars": pl.DataFrame(dense, names),
    }[kind]
    model = MatrixCompleter().fit(given, sample_weight=dense_weights)
    expected = MatrixCompleter().fit(X, y, weights).predict(X)
    np.testing.assert_array_equal(model.predict(given)[*X.T], expected)
    assert dense[~np.isnan(dense)][model.outliers_].max() == 40
    assert len(model.top_table(60, exclude=given)) == 200 * 60 - N
    if kind == "pandas":
        assert model.predict([["r005", "c07"]]) == model.predict(given)[5, 7]


def test_the_top_table_has_every_rows_top_columns(firms):
    X, _, _, model = firms
    table = model.top_table(4, exclude=np.vstack([X, [[999, 0], [0, 999]]]))
    assert list(table.columns) == ["row", "column", "prediction"]
    assert table["row"].tolist() == np.repeat(np.arange(200), 4).tolist()
    for row in (0, 77, 199):
        columns, predictions = model.top_columns(row, 4, exclude=X[X[:, 0] == row, 1])
        assert table["column"][table["row"] == row].tolist() == columns.tolist()
        assert table["prediction"][table["row"] == row].tolist() == sorted(predictions)[::-1]
    seen = sparse.coo_array((np.zeros(N), tuple(X.T)))
    assert model.top_table(4, seen, "polars")["column"].to_list() == table["column"].tolist()
    assert len(model.top_table(1000)) == 200 * 60


@pytest.mark.parametrize("debias", [True, False])
def test_a_column_with_one_lucky_entry_is_not_recommended(debias):
    rng, X, signal = draw_problem()
    y = 0.3 * signal + rng.normal(0, 0.5, 60)[X[:, 1]] + rng.normal(0, 0.7, N)
    rare = np.column_stack([rng.integers(200, size=600), 100 + np.arange(600)])
    model = MatrixCompleter(debias=debias, tol=1e-3)
    model.fit(np.vstack([X, rare]), np.append(y, rng.normal(0, 0.9, 600)))
    assert (model.top_table(10)["column"] >= 100).mean() < 0.02


def test_a_saved_model_does_not_show_where_a_lone_wrong_value_lies(tmp_path):
    rng, X, signal = draw_problem()
    y, files = signal + rng.normal(0, 0.3, N), []
    for value in (3e5, 8e5):
        y[0] = value
        MatrixCompleter().fit(X, y).save(tmp_path / "model")
        with np.load(tmp_path / "model") as file:
            files.append({name: abs(file[name] * 1) for name in file if "header" not in name})
    for name, array in files[0].items():
        np.testing.assert_allclose(array, files[1][name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("layout", ["diagonal", "one row"])
def test_a_long_tail_is_believed_where_there_is_no_pattern(layout):
    indices = np.arange(1200)
    X = np.column_stack([indices, indices] if layout == "diagonal" else [0 * indices, indices % 40])
    y = np.random.default_rng(0).lognormal(size=1200)
    model = MatrixCompleter().fit(X, y)
    assert model.outliers_.mean() < 0.01
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


def test_lines_of_zeros_do_not_pass_for_free_of_noise():
    rng, X, _ = draw_problem()
    y = rng.lognormal(size=N) * (rng.random(N) < 0.01)
    assert MatrixCompleter(link="identity").fit(X, y).scale_ > 0.3 * y.std()
