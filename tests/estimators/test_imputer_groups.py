"""Imputation with groups and time, its draws, and their pooling."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import block_diag

import steadyrank as sr
from steadyrank.solvers.imputation.chain import Chain
from steadyrank.solvers.imputation.dependence import Dependence, fit_dependence
from steadyrank.solvers.imputation.series import Series


def make_covariances(rng, size):
    roots = rng.normal(size=(3, size, size + 2))
    return roots @ roots.mT / size


def build_dense_covariance(covariances, series):
    within, between, drift = covariances
    same = series.groups[:, None] == series.groups
    starts = np.array([series.times[own].min() for own in same])
    shared = np.minimum.outer(series.times, series.times) - starts
    return (
        block_diag(*[within] * len(same)) + np.kron(same, between) + np.kron(same * shared, drift)
    )


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), count=st.integers(1, 14), periods=st.integers(1, 9))
def test_conditionals_equal_those_of_the_dense_distribution(seed, count, periods):
    rng = np.random.default_rng(seed)
    series = Series(rng.integers(3, size=count), rng.integers(periods, size=count) ** 1.3)
    model = Dependence(rng.normal(size=3), make_covariances(rng, 3), 1.0)
    terms = np.where(rng.random((count, 3)) < 0.3, np.nan, rng.normal(size=(count, 3)))
    dense = build_dense_covariance(model.covariances, series)
    expected = Chain(np.tile(model.mean, count), np.linalg.inv(dense)).condition_cells(
        terms.reshape(1, -1)
    )
    np.testing.assert_allclose(
        np.reshape(model.condition_cells(terms, series), (2, 1, -1)), expected, atol=1e-6
    )


def test_a_row_of_few_values_has_the_conditionals_of_the_covariance():
    rng = np.random.default_rng(0)
    covariance, row = make_covariances(rng, 40)[0], np.append(rng.normal(size=3), [np.nan] * 37)
    means, variances = Chain(np.zeros(40), np.linalg.inv(covariance)).condition_cells(row[None])
    for j, known in ((0, [1, 2]), (20, [0, 1, 2])):
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, j])
        assert means[0, j] == pytest.approx(slopes @ row[known])
        assert variances[0, j] == pytest.approx(covariance[j, j] - slopes @ covariance[known, j])


def test_the_covariances_of_simulated_rows_are_recovered():
    rng = np.random.default_rng(0)
    series = Series(np.arange(16_000) // 8, np.arange(16_000) % 8.0)
    truth = Dependence(np.zeros(2), make_covariances(rng, 2), 1.0)
    terms = truth.simulate_rows(series, rng)
    flat = Chain(np.zeros(2), np.linalg.inv(np.cov(terms.T)))
    terms[rng.random(terms.shape) < 0.2] = np.nan
    np.testing.assert_allclose(
        fit_dependence(flat, terms, series).covariances, truth.covariances, atol=0.15, rtol=0.15
    )


def make_pupils(seed=0):
    rng, school = np.random.default_rng(seed), np.arange(900) // 15
    truth = pd.DataFrame({"school": [f"s{k}" for k in school], "x": rng.normal(size=900)})
    truth["funds"], truth["kind"] = rng.normal(size=60)[school], rng.choice(list("abc"), 60)[school]
    truth["y"] = truth.x + 2 * rng.normal(size=60)[school] + rng.normal(size=900)
    missing = rng.random(truth.shape) < [0, 0.1, 0.3, 0.3, 0.4]
    missing[:15, 2:4] = True
    return truth, truth.mask(missing)


def test_groups_inform_fills_and_draws_keep_their_variance(tmp_path):
    truth, table = make_pupils()
    sr.LowRankImputer(group="school").fit(table).save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    filled, draws = model.transform(table), model.sample(table, 5, random_state=0)
    assert (filled.y - truth.y)[table.y.isna()].std() < 1.25
    spreads = [x.groupby("school").y.mean().std() for x in draws]
    assert np.mean(spreads) == pytest.approx(truth.groupby("school").y.mean().std(), rel=0.05)
    for each in (filled, *draws):
        assert (each.groupby("school")[["funds", "kind"]].nunique(dropna=False) == 1).all().all()
        pd.testing.assert_frame_equal(
            each[15:][["school", "funds", "kind"]], truth[15:][["school", "funds", "kind"]]
        )
    assert len({x.funds[0] for x in draws}) == 5


def test_neighbours_fill_whole_rows_at_uneven_dates():
    rng = np.random.default_rng(0)
    days = np.sort(rng.choice(900, 400, replace=False))
    truth = np.column_stack([np.sin(days / 30), np.cos(days / 50)]) + 0.03 * rng.normal(
        size=(400, 2)
    )
    table = pd.DataFrame(truth, columns=["a", "b"]).assign(day=np.datetime64("2020-01-01") + days)
    table.iloc[5::10, :2] = np.nan
    filled = sr.LowRankImputer(time="day").fit_transform(table.sample(frac=1, random_state=0))
    assert np.std((filled.sort_index()[["a", "b"]] - truth)[5::10].to_numpy()) < 0.045
    with pytest.raises(ValueError, match="'day'"):
        sr.LowRankImputer(time="day").fit(table.assign(day=table.day.mask(table.index == 3)))


@pytest.mark.parametrize("group", [None, "school"])
def test_the_order_of_rows_and_columns_does_not_matter(group):
    table = make_pupils()[1]
    model = sr.LowRankImputer(group=group)
    shuffled = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    pd.testing.assert_frame_equal(
        model.fit_transform(shuffled), model.fit_transform(table), check_like=True
    )


def test_draws_keep_a_total_and_a_copy_in_other_units():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(100 * rng.dirichlet([3, 1, 0.5], 600), columns=list("abc"))
    table["cm"] = rng.normal(170, 10, 600).round()
    table["inches"] = table.cm / 2.54
    table.iloc[:100, :3] = table.iloc[100:150, 1:3] = table.iloc[450:, 3:] = np.nan
    (drawn,) = sr.LowRankImputer().fit(table).sample(table, 1, random_state=0)
    np.testing.assert_allclose(drawn[list("abc")].sum(axis=1), 100, atol=0.05)
    np.testing.assert_allclose(2.54 * drawn.inches, drawn.cm, atol=0.01)
    assert drawn.min().min() >= 0
    assert drawn.cm[450:].std() == pytest.approx(10, rel=0.2)


def test_a_file_holds_no_rare_value_and_remarks_stay(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(301, 2)), columns=["a", "b"])
    table["rating"] = np.append(rng.integers(1010, 1014, 300), 1016)
    table["job"] = ["astronaut"] * 2 + rng.choice(["cook", "clerk"], 299).tolist()
    table["note"] = np.where(rng.random(301) < 0.2, "The scale was wet.", None)
    model = sr.LowRankImputer().fit(table)
    pd.testing.assert_frame_equal(model.transform(table), table)
    model.save(tmp_path / "model")
    assert not any(
        x in (tmp_path / "model").read_bytes()
        for x in (b"astronaut", b"wet", "astronaut".encode("utf-32-le"))
    )
    with np.load(tmp_path / "model") as arrays:
        stored = np.concatenate(
            [
                np.ravel(arrays[k])
                for k in arrays
                if k != "header.json" and arrays[k].dtype.kind == "f"
            ]
        )
    assert not np.isin([*table.a, *table.b, 1016], stored).any()


def test_pooling_follows_rubin_and_barnard():
    table = make_pupils()[1].drop(columns="kind")
    draws = sr.LowRankImputer(group="school").fit(table).sample(table, 6, random_state=0)
    models = [sr.MultiTaskRegressor("school").fit(x.drop(columns="y"), x.y) for x in draws]
    rows, pooled = (
        pd.DataFrame([m.effects_table().loc["x"] for m in models]),
        sr.pool_effects(models).loc["x"],
    )
    within, between, complete = (rows.std_error**2).mean(), rows.estimate.var(), rows.df.mean()
    ratio = 7 / 6 * between / within
    old, observed = (
        5 * (1 + 1 / ratio) ** 2,
        complete * (complete + 1) / (complete + 3) / (1 + ratio),
    )
    dof, error = old * observed / (old + observed), np.sqrt(within * (1 + ratio))
    assert pooled.df == pytest.approx(dof)
    assert pooled.missing_information == pytest.approx((ratio + 2 / (dof + 3)) / (1 + ratio))
    np.testing.assert_allclose(
        pooled[["lower", "upper"]], stats.t.interval(0.95, dof, rows.estimate.mean(), error)
    )
    with pytest.raises(ValueError, match="at least 2"):
        sr.pool_effects(models[:1])
    with pytest.raises(ValueError, match="funds"):
        sr.pool_effects(
            [models[0], sr.MultiTaskRegressor("school").fit(draws[0][["school", "x"]], draws[0].y)]
        )


@pytest.mark.parametrize("values", [[73_123.45], [73_123.45, 68_765.4]])
def test_a_file_does_not_hold_the_cells_of_a_nearly_empty_column(values, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3))
    X[:, 2] = values + [np.nan] * (200 - len(values))
    model = sr.LowRankImputer(repair=True).fit(X)
    model.save(tmp_path / "model.npz")
    saved = [np.ravel(x) for x in np.load(tmp_path / "model.npz").values()]
    numbers = np.concatenate([x for x in saved if x.dtype.kind == "f"])
    assert not (np.abs(numbers[:, None] - values) < 100).any()
    expected = values + [70_000] * (200 - len(values))
    np.testing.assert_allclose(model.transform(X)[:, 2], expected)
