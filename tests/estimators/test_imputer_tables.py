"""Mixed tables, and multiple imputations."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from steadyrank import LowRankImputer, UnseenLabelWarning, load

ROWS = np.arange(400)


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    x, plan = rng.normal(size=400), rng.integers(3, size=400)
    columns = {
        "x": x,
        "band": pd.Categorical(np.where(np.abs(x) < 0.7, "middle", "outer")),
        "high": pd.array(x > 0.3, "boolean"),
        "plan": np.array(["basic", "plus", "top"])[plan],
        "fee": np.array([10, 50, 20])[plan] + rng.normal(size=400),
        "code": 2**60 + ROWS,
        "name": [f"n{k}" for k in ROWS],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS % 9, "D"),
        "written": [f"2024-01-0{1 + k % 9}" for k in ROWS],
    }
    return pd.DataFrame(columns, index=ROWS + 5)


@pytest.fixture(scope="module")
def incomplete(truth):
    return truth.apply(lambda c: c if c.name in ("x", "code") else c.mask(len(c.name) == ROWS % 10))


@pytest.fixture(scope="module")
def imputer(incomplete):
    return LowRankImputer().fit(incomplete)


def test_categories_are_filled_and_fill_others_and_the_rest_passes_through(
    truth, incomplete, imputer
):
    filled = imputer.transform(incomplete)
    pd.testing.assert_frame_equal(filled.mask(incomplete.isna()), incomplete)
    for name in ("band", "high", "plan"):
        assert (filled[name] == truth[name])[incomplete[name].isna()].mean() > 0.85
    assert (filled["fee"] - truth["fee"]).abs().max() < 4
    left = {
        row["column"]: (row["gaps"], row["reason"])
        for row in imputer.summary().to_dict()["unfilled"]
    }
    assert filled.isna().sum().loc[lambda n: n > 0].to_dict() == dict.fromkeys(left, 40)
    assert left["name"] == (40, "holds identifiers or free text")
    assert left["day"] == left["written"] == (40, "holds dates or times")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "Arrow"])
def test_each_library_gets_its_own_table_with_the_same_cells(incomplete, imputer, convert):
    X = convert(incomplete.reset_index(drop=True))
    filled = LowRankImputer().fit_transform(X)
    assert type(filled) is type(X) is type(imputer.cell_scores(X)) is type(imputer.sample(X, 1)[0])
    for name in ("band", "high", "plan", "fee", "code"):
        assert nw.from_native(filled)[name].to_list() == pytest.approx(
            imputer.transform(incomplete)[name].tolist()
        )


def test_a_mixed_model_survives_saving(incomplete, imputer, tmp_path):
    imputer.save(tmp_path / "model")
    again = load(tmp_path / "model")
    pd.testing.assert_frame_equal(again.transform(incomplete), imputer.transform(incomplete))
    pd.testing.assert_frame_equal(
        again.sample(incomplete, 2, 0)[1], imputer.sample(incomplete, 2, 0)[1]
    )
    assert again.summary().to_dict() == imputer.summary().to_dict()


def test_a_new_level_stays_and_a_known_one_informs_its_row(truth, imputer):
    new = truth[:3].assign(plan=["gold", "plus", None], fee=[np.nan, np.nan, 10], band=np.nan)
    with pytest.warns(UnseenLabelWarning, match="1 row has a label in column 'plan'"):
        filled = imputer.transform(new)
    assert filled["plan"].tolist() == ["gold", "plus", "basic"]
    assert filled["fee"].iloc[1] == pytest.approx(50, abs=2)
    assert filled["band"].notna().all()


def test_draws_change_only_gaps_and_follow_their_seed(incomplete, imputer):
    first, second = imputer.sample(incomplete, 2, random_state=0)
    pd.testing.assert_frame_equal(first.mask(incomplete.isna()), incomplete)
    pd.testing.assert_frame_equal(imputer.sample(incomplete, 1, random_state=0)[0], first)
    assert ((first["fee"] != second["fee"]) == incomplete["fee"].isna()).all()
    with pytest.raises(ValueError, match="n_draws must be a whole number"):
        imputer.sample(incomplete, 0)


def test_draws_look_like_the_values_that_they_stand_for():
    rng = np.random.default_rng(0)
    z = rng.multivariate_normal(np.zeros(5), 0.5 + 0.5 * np.eye(5), 4000).T
    truth = pd.DataFrame({"a": z[0], "b": z[1], "size": np.exp(z[2] / 2)})
    truth["spent"], truth["visits"] = np.maximum(z[3], 0) ** 2, rng.poisson(np.exp(z[4] / 2))
    truth["kind"] = np.where(z[0] + rng.normal(size=4000) > 1, "rare", "usual")
    incomplete = truth.copy()
    incomplete.loc[:1999, "b":] = None
    drawn, truth = LowRankImputer().fit(incomplete).sample(incomplete, 1, 0)[0][:2000], truth[:2000]
    assert drawn["size"].min() > 0
    assert (drawn["visits"] % 1 == 0).all()
    for table in (drawn, truth):
        table["spent"], table["kind"] = table["spent"] == 0, table["kind"] == "rare"
    np.testing.assert_allclose(drawn.mean(), truth.mean(), atol=0.08)
    np.testing.assert_allclose(drawn.std(), truth.std(), rtol=0.12)
    np.testing.assert_allclose(drawn.corr(), truth.corr(), atol=0.12)


@pytest.mark.parametrize("rows", [40, 150])
def test_pooled_intervals_cover_the_mean_though_most_values_are_missing(rows):
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], rows)
        X[rng.random(rows) < stats.norm.cdf(0.4 + X[:, 0] / 2), 1] = np.nan
        draws = np.array(LowRankImputer().fit(X).sample(X, 10, seed))[:, :, 1]
        between = 1.1 * draws.mean(axis=1).var(ddof=1)
        total = draws.var(axis=1, ddof=1).mean() / rows + between
        covered.append(
            abs(draws.mean()) < stats.t.ppf(0.975, 9 * (total / between) ** 2) * total**0.5
        )
    assert np.mean(covered) > 0.87


def test_few_complete_rows_do_not_pass_for_an_exact_relation():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 24)) + 0.1 * rng.normal(size=(600, 24))
    truth[:, 0] = truth[:, 1] + truth[:, 2]
    hidden = rng.random(truth.shape) < 0.35
    hidden[25:, -6:] = True
    filled = LowRankImputer().fit_transform(np.where(hidden, np.nan, truth))
    np.testing.assert_allclose(filled[:, 0], filled[:, 1] + filled[:, 2], atol=0.01)
    assert np.sqrt(np.mean((filled - truth)[:, :-6][hidden[:, :-6]] ** 2)) < 0.14
