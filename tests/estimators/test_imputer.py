import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadyrank import LowRankImputer, load

UNITS = np.logspace(-8, 8, 12)


def make_table(seed=0, rows=500, bad=0.03):
    """A table of rank 2 with noise 0.1: the truth, what is seen, and where it is an outlier."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 3, 12)
    truth = rng.standard_normal((rows, 2)) @ [np.cos(angles), np.sin(angles)] + np.arange(12)
    draws = rng.random(truth.shape)
    outliers = draws > 1 - bad
    seen = (
        truth + 0.1 * rng.standard_normal(truth.shape) + outliers * rng.uniform(3, 30, truth.shape)
    )
    return truth, np.where(draws < 0.15, np.nan, seen), outliers


def compute_error(found, truth, cells):
    return np.sqrt(np.mean((found - truth)[cells] ** 2))


@parametrize_with_checks([LowRankImputer()])
def test_scikit_learn(estimator, check):
    check(estimator)


def test_fills_gaps_in_any_units_and_leaves_the_rest():
    truth, seen, outliers = make_table()
    missing, X = np.isnan(seen), seen * UNITS
    X.flags.writeable = False
    imputer = LowRankImputer()
    filled = imputer.fit_transform(X)
    np.testing.assert_array_equal(filled[~missing], X[~missing])
    assert compute_error(filled / UNITS, truth, missing) < 0.08
    np.testing.assert_allclose(filled / UNITS, LowRankImputer().fit_transform(seen), atol=1e-2)
    assert imputer.outliers_[outliers].mean() > 0.98
    assert imputer.outliers_[~outliers].mean() < 0.005


def test_repairs_only_the_flagged_cells():
    truth, seen, outliers = make_table()
    imputer = LowRankImputer(repair=True).fit(seen)
    repaired, changed = imputer.transform(seen), imputer.outliers_ | np.isnan(seen)
    np.testing.assert_array_equal(repaired, np.where(changed, imputer.reconstruct(seen), seen))
    assert compute_error(repaired, truth, outliers) < 0.1


def test_new_rows_after_saving(tmp_path):
    LowRankImputer().fit(make_table()[1]).save(tmp_path / "model")
    truth, seen, _ = make_table(seed=1)
    imputer = load(tmp_path / "model")
    filled = imputer.transform(seen)
    assert compute_error(filled, truth, np.isnan(seen)) < 0.08
    np.testing.assert_allclose(imputer.transform(seen[7:9]), filled[7:9])


def test_a_long_table_is_learned_from_a_sample_that_covers_rare_columns():
    truth, seen, _ = make_table(rows=15_000)
    seen[300:, 5] = np.nan
    assert compute_error(LowRankImputer(1e-6).fit_transform(seen), truth, np.isnan(seen)) < 0.09


def test_columns_that_peak_together_are_structure():
    truth, seen, _ = make_table(rows=1000, bad=0)
    peaks = np.outer(np.arange(1000) % 12 == 0, np.arange(12) < 5) * 6.0
    peaks *= np.random.default_rng(0).uniform(0.6, 1.2, (1000, 1))
    filled = LowRankImputer().fit_transform(seen + peaks)
    assert compute_error(filled, truth + peaks, np.isnan(seen) & (peaks > 0)) < 0.5


def test_a_rare_indicator_is_not_repaired_away():
    seen = np.column_stack([make_table()[1], np.arange(500) % 25 == 0])
    np.testing.assert_array_equal(
        LowRankImputer(repair=True).fit_transform(seen)[:, -1], seen[:, -1]
    )


def test_empty_constant_and_repeated_columns_and_an_empty_row():
    truth, seen, _ = make_table()
    X = np.column_stack([seen, np.full(500, np.nan), np.full(500, 7.0), *[truth[:, 0]] * 2])
    X[0] = np.nan
    with pytest.warns(UserWarning, match="no value in column 12"):
        filled = LowRankImputer().fit_transform(X)
    assert np.isnan(filled[:, 12]).all()
    assert np.isfinite(np.delete(filled, 12, axis=1)).all()
    assert (filled[:, 13] == 7).all()
    np.testing.assert_allclose(filled[0, :12], truth.mean(axis=0), atol=0.3)
    assert np.median(np.abs(filled[:, :12] - truth)[np.isnan(seen)]) < 0.08


@pytest.mark.parametrize("X", [[[1.0], [np.nan], [3.0]], [[2.0, 2.0], [np.nan, 2.0]]])
def test_tiny_tables_get_the_middle_value(X):
    assert LowRankImputer().fit_transform(X)[1, 0] == pytest.approx(2, abs=0.1)


def test_frames_keep_their_index_and_are_matched_by_name():
    frame = pd.DataFrame(make_table()[1], index=range(5, 505), columns=list("abcdefghijkl"))
    imputer = LowRankImputer().set_output(transform="pandas").fit(frame)
    filled = imputer.transform(frame)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    pd.testing.assert_frame_equal(imputer.transform(frame.iloc[:, ::-1]), filled)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"b": ["x", "y", "z"]}), "column 'b' holds identifiers"),
        (pd.DataFrame({"a": [1.0, np.inf]}), "infinity in column 'a'"),
        (np.full((2, 2), np.nan), "Every cell"),
    ],
)
def test_bad_input(X, message):
    with pytest.raises(ValueError, match=message):
        LowRankImputer().fit(X)


def test_a_row_that_is_large_as_a_whole_is_not_taken_for_bad_cells():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 12))
    table += 0.1 * rng.standard_normal(table.shape)
    large = 8 * table[:50]
    repaired = LowRankImputer(repair=True).fit(table).transform(large)
    assert np.mean(repaired != large) < 0.06


def mask_cells(truth, share=0.15, seed=0):
    missing = np.random.default_rng(seed).random(truth.shape) < share
    return np.where(missing, np.nan, truth), missing


@pytest.mark.parametrize("seed", range(3))
def test_a_second_regime_is_no_fault(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(600, 2)) @ rng.normal(size=(2, 10)) + 0.3 * rng.normal(size=(600, 10))
    truth[rng.random(600) < 0.1] += 30
    seen, missing = mask_cells(truth)
    assert compute_error(LowRankImputer().fit_transform(seen), truth, missing) < 0.5


def test_a_total_of_skewed_columns_stays_exact():
    parts = np.exp(0.6 * np.random.default_rng(0).normal(size=(500, 4)))
    truth = np.column_stack([parts, parts.sum(axis=1)])
    seen, missing = mask_cells(truth, 0.1)
    alone = missing & (missing.sum(axis=1, keepdims=True) == 1)
    assert np.median(np.abs(LowRankImputer().fit_transform(seen) - truth)[alone]) < 1e-3


def test_a_curved_relation_is_followed():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 600)
    seen = np.column_stack([x, x**2 + 0.1 * rng.normal(size=600)])
    seen[:100, 1] = np.nan
    assert compute_error(LowRankImputer().fit_transform(seen)[:, 1], x**2, slice(100)) < 0.1


def test_an_exact_relation_is_found_in_ten_rows():
    truth = np.column_stack([np.arange(10.0), 1.8 * np.arange(10) + 32])
    seen = truth.copy()
    seen[[2, 9], [0, 1]] = np.nan
    np.testing.assert_allclose(LowRankImputer().fit_transform(seen), truth, atol=0.01)


def test_a_column_with_ten_values_is_filled_well():
    truth, seen, _ = make_table(bad=0)
    seen[np.flatnonzero(~np.isnan(seen[:, 5]))[10:], 5] = np.nan
    assert (
        compute_error(LowRankImputer().fit_transform(seen)[:, 5], truth[:, 5], slice(None)) < 0.15
    )


def test_the_convex_estimator_is_certified_and_beats_the_mean():
    truth, seen, _ = make_table(rows=150, bad=0)
    imputer = LowRankImputer(debias=False).fit(seen)
    assert imputer.dual_gap_ <= 1e-6
    assert compute_error(imputer.transform(seen), truth, np.isnan(seen)) < 0.15


def test_an_infinite_delta_flags_nothing_and_a_finite_one_spares_small_residuals():
    _, seen, outliers = make_table()
    assert not LowRankImputer(delta=np.inf).fit(seen).outliers_.any()
    assert 0.3 < LowRankImputer(delta=15).fit(seen).outliers_[outliers].mean() < 0.7


def test_bounds():
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame(
        {"x": x, "amount": np.maximum(x, 0), "stars": np.clip(3 + x, 1, 5).round()}
    )
    new = pd.DataFrame({"x": [-4.0, 4.0], "amount": np.nan, "stars": np.nan})

    def fill_table(bounds):
        return LowRankImputer(bounds=bounds, delta=np.inf).fit(frame).transform(new)[:, 1:]

    assert fill_table("auto")[0, 0] >= 0
    assert fill_table("auto")[:, 1].tolist() == [1, 5]
    assert fill_table(None)[1, 1] > 5
    assert fill_table({"amount": (0.5, 2)}).tolist() == [[0.5, 1], [2, 5]]
    assert fill_table((2, None)).min() == 2
    with pytest.raises(ValueError, match="Did you mean 'amount'"):
        fill_table({"amuont": (0, 1)})


def test_scores_of_new_rows_are_standard_and_single_out_a_wrong_cell():
    imputer = LowRankImputer().fit(pd.DataFrame(make_table()[1]))
    _, seen, _ = make_table(seed=1, bad=0)
    seen[0] = np.arange(12) - 3 * (np.arange(12) == 4)
    scores = imputer.cell_scores(pd.DataFrame(seen, index=range(7, 507)))
    np.testing.assert_array_equal(scores.isna(), np.isnan(seen))
    assert scores.loc[7, 4] < -15 < -2 < scores.loc[7].drop(4).min()
    assert 0.85 < np.nanstd(scores[1:]) < 1.1


def test_a_saved_file_holds_no_flagged_value_and_no_row(tmp_path):
    _, seen, _ = make_table(rows=61)
    imputer = LowRankImputer().fit(seen)
    imputer.save(tmp_path / "model")
    with np.load(tmp_path / "model") as arrays:
        stored = np.concatenate([arrays[n].ravel() for n in arrays if n != "header.json"])
    found = np.isin(seen, stored)
    assert imputer.outliers_.any()
    assert not found[imputer.outliers_].any()
    assert found.sum(axis=0).max() <= 2  # a column's median is one of its values
