"""Effects where the plain mixed model misleads, against sandwiches and exact tests."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import steadyrank
from steadyrank import MultiTaskClassifier, MultiTaskRegressor


def compute_sandwich(design, y, clusters):
    """Return the least-squares estimates and their CR2 standard errors."""
    inverse = np.linalg.inv(design.T @ design)
    coef, scores = inverse @ design.T @ y, []
    for label in np.unique(clusters):
        rows = design[clusters == label]
        values, vectors = np.linalg.eigh(np.eye(len(rows)) - rows @ inverse @ rows.T)
        residuals = y[clusters == label] - rows @ coef
        scores.append(rows.T @ (vectors / np.sqrt(values) @ vectors.T @ residuals))
    return coef, np.linalg.norm(scores @ inverse, axis=0)


def test_unequal_noise_gets_the_hc2_standard_error():
    rng = np.random.default_rng(0)
    arm = 1.0 * (np.arange(800) < 80)
    y = rng.normal(size=800) * (1 + 5 * arm)
    model = MultiTaskRegressor().fit({"arm": arm}, y)
    coef, errors = compute_sandwich(np.column_stack([np.ones(800), arm]), y, np.arange(800))
    assert not model.outliers_.any()
    np.testing.assert_allclose(model.effects_table()["estimate"], coef, atol=0.02)
    np.testing.assert_allclose(model.effects_table()["std_error"], errors, rtol=0.03)
    assert model.effects_table()["df"]["arm"] == pytest.approx(80, rel=0.3)  # Welch's


@pytest.mark.parametrize("outer", [False, True])
def test_dependence_inside_the_outermost_grouping_gets_the_cr2_standard_error(outer):
    rng, rows = np.random.default_rng(1), np.arange(1920)
    school, x = rows // 48, np.tile(np.linspace(-1, 1, 8), 240)
    X = pd.DataFrame({"task": rows // 8 if outer else school, "school": school, "x": x})
    y = rng.normal(size=40)[school] * x + rng.normal(size=240)[rows // 8] + rng.normal(size=1920)
    model = MultiTaskRegressor("task", other_groups=["school"] * outer, common="x", curves=False)
    row = model.fit(X if outer else X[["task", "x"]], y).effects_table().loc["x"]
    coef, errors = compute_sandwich(np.column_stack([np.ones(1920), x]), y, school)
    np.testing.assert_allclose(row[["estimate", "std_error"]], [coef[1], errors[1]], atol=0.006)
    assert row["df"] == pytest.approx(39, rel=0.1)


def make_confounded(seed=0, tasks=80):
    rng, task = np.random.default_rng(seed), np.arange(5 * tasks) // 5
    levels = rng.normal(size=tasks)[task]
    x = levels + rng.normal(size=len(task))
    return pd.DataFrame({"task": task, "x": x}), 2 * levels - x + rng.normal(size=len(task))


@pytest.mark.parametrize("curves", [False, "auto"])
def test_a_confounded_feature_has_its_effect_within_tasks(curves, tmp_path):
    X, y = make_confounded()
    model = MultiTaskRegressor("task", common="x", curves=curves).fit(X, y)
    centred = X["x"] - X.groupby("task")["x"].transform("mean")
    expected = centred @ y / (centred @ centred)
    assert model.effects_table()["estimate"]["x"] == pytest.approx(expected, abs=0.01)
    np.testing.assert_allclose(model.coef_, expected, atol=0.02)
    assert model.curved_features_ == model.interactions_ == []
    np.testing.assert_allclose(
        model.predict(X), model.intercept_[X["task"]] + model.coef_[0] * X["x"]
    )

    model.save(tmp_path / "model")
    model, (new, new_y) = steadyrank.load(tmp_path / "model"), make_confounded(1, 400)
    new["task"] += 80
    with pytest.warns(steadyrank.UnseenLabelWarning):
        predicted, limits = model.predict(new), model.predict_interval(new)
    # Over new tasks, y does not depend on x at all.
    assert np.mean((predicted - new_y) ** 2) < 1.1 * new_y.var()
    assert 0.85 < np.mean((limits[:, 0] < new_y) & (new_y < limits[:, 1])) < 0.95
    seen = new.index % 5 > 0
    errors = model.transfer(new[seen], new_y[seen]).predict(new[~seen]) - new_y[~seen]
    assert np.mean(errors**2) < 1.4


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("empty", ["a", "c"])
def test_a_level_without_events_has_one_exact_limit(family, empty):
    rng, level = np.random.default_rng(0), np.array(["a", "b", "c"])[np.arange(1200) % 3]
    y = 1 * (rng.random(1200) < 0.05) * (level != empty)
    model = MultiTaskRegressor(family=family).fit({"level": level}, y)
    with pytest.warns(UserWarning, match="separated.*'level=c'"):
        table, means = model.effects_table(), model.compute_marginal_means("level")
    row = table.loc["level=c"]
    assert (row["lower"] == -np.inf, row["upper"] == np.inf) == (empty == "c", empty == "a")
    assert row["p_value"] < 0.01
    assert np.isfinite(means["lower"]).tolist() == [x != empty for x in "abc"]
    # No event in 400 rows allows a rate of up to 3.69/400.
    assert np.exp(means["upper"][empty]) == pytest.approx(3.69 / 400, rel=0.35)


def test_a_rare_level_without_events_is_no_evidence():
    rng = np.random.default_rng(0)
    rare, y = 1.0 * (np.arange(1000) < 3), 1 * (rng.random(1000) < 0.05) * (np.arange(1000) >= 3)
    with pytest.warns(UserWarning, match="separated"):
        row = MultiTaskClassifier().fit({"rare": rare}, y).effects_table().loc["rare"]
    assert row["estimate"] < 0 < row["upper"]
    assert row["p_value"] > 0.5


def test_complete_separation_by_two_features_is_reported():
    X = np.random.default_rng(0).normal(size=(60, 2))
    X = X[np.abs(X @ [1, -1]) > 0.3]
    with pytest.warns(UserWarning, match="separated"):
        table = MultiTaskClassifier().fit(X, X @ [1, -1] > 0).effects_table()
    assert (table["upper"]["x0"], table["lower"]["x1"]) == (np.inf, -np.inf)


def test_an_aliased_column_is_left_out_as_in_r():
    rng, task = np.random.default_rng(0), np.arange(300) // 5
    X = pd.DataFrame({"task": task, "a": rng.normal(size=300), "b": rng.normal(9, 3, 60)[task]})
    y = X["a"] + X["b"] + rng.normal(size=60)[task] + rng.normal(size=300)
    model = MultiTaskRegressor("task", common=["a", "c"], curves=False).fit(
        X.assign(c=X["a"] - 2 * X["b"] + 5), y
    )
    with pytest.warns(UserWarning, match="No effect is estimated for 'c'"):
        actual, anova = model.effects_table(), model.compute_anova()
    expected = MultiTaskRegressor("task", common="a", curves=False).fit(X, y).effects_table()
    np.testing.assert_allclose(actual.iloc[:3, :4], expected.iloc[:, :4], atol=2e-3, rtol=0.01)
    assert actual.loc["c", :"p_value"].isna().all()
    assert anova["df_numerator"].tolist() == [1, 1, 0]


def test_the_mean_of_an_empty_cell_is_not_estimated():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(["p", "q"], (200, 2)), columns=["a", "b"]).query(
        "a == 'p' or b == 'q'"
    )
    y = rng.normal(size=len(X))
    model = MultiTaskRegressor(interactions=[("a", "b")]).fit(X, y)
    with pytest.warns(UserWarning, match="a=q:b=q"):
        means = model.compute_marginal_means(["a", "b"])["estimate"]
    expected = X.assign(y=y).groupby(["a", "b"])["y"].mean().reindex(means.index)
    np.testing.assert_allclose(means, expected, atol=1e-3)


@pytest.mark.parametrize("rate", [0.0, 0.05])
def test_limits_allow_for_flipped_labels(rate):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000)
    y = (rng.random(len(x)) < expit(0.8 * x)) ^ (rng.random(len(x)) < rate)
    row = MultiTaskClassifier(curves=False).fit({"x": x}, y).effects_table().loc["x"]
    assert 0.65 < row["lower"] < 0.8 < row["upper"] < 1.0


@pytest.mark.parametrize("slope", [0.0, 0.07])
def test_zeros_are_faults_only_if_they_fall_at_random(slope):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": rng.integers(40, size=4000), "treated": rng.integers(2, size=4000)})
    y = rng.normal(100, 5, 4000) * (rng.random(4000) > 0.04 + slope * X["treated"])
    model = MultiTaskRegressor("task").fit(X, y)
    assert model.outliers_[y == 0].mean() == (slope == 0)
    assert model.effects_table()["estimate"]["treated"] == pytest.approx(-100 * slope, abs=1.5)


def test_tasks_intervals_and_ranks_hold_the_truth():
    slopes_held, ranks_held = [], []
    for seed in range(30):
        rng, task = np.random.default_rng(seed), np.arange(480) // 12
        x, (levels, slopes) = rng.normal(size=480), rng.normal(0, [[0.5], [0.15]], (2, 40))
        y = levels[task] + slopes[task] * x + rng.normal(size=480)
        model = MultiTaskRegressor("task").fit({"task": task, "x": x}, y)
        own, ranks = model.task_effects().xs("x", level="term"), model.rank_tasks().sort_index()
        expected = 1 + np.argsort(np.argsort(-levels))
        slopes_held.append((own["lower"] < slopes) & (slopes < own["upper"]))
        ranks_held.append((ranks["rank_lower"] <= expected) & (expected <= ranks["rank_upper"]))
    assert 0.92 < np.mean(slopes_held) < 0.99
    assert 0.93 < np.mean(ranks_held) < 0.99


@given(
    seed=st.integers(0, 99), family=st.sampled_from(["gaussian", "poisson"]), nested=st.booleans()
)
def test_joint_tests_ignore_the_order_of_levels_rows_and_columns(seed, family, nested):
    rng, task = np.random.default_rng(seed), np.arange(360) % 30
    codes = rng.integers(3, size=(2, 360))
    X = pd.DataFrame({"task": task, "site": task % 6, "x": rng.normal(size=360)})
    eta = 0.3 * (codes[0] + codes[1] + X["x"] + rng.normal(size=30)[task])
    y = (
        rng.poisson(np.exp(eta))
        if family == "poisson"
        else eta + rng.normal(size=360) * (1 + codes[0])
    )
    model = MultiTaskRegressor(
        "task", other_groups=["site"] * nested, interactions=[("a", "b")], family=family
    )
    tables = []
    for levels, step in (([0, 1, 2], 1), ([2, 0, 1], -1)):
        table = X.assign(a=pd.Categorical(codes[0], levels), b=pd.Categorical(codes[1], levels))
        tables.append(model.fit(table.iloc[::step, ::step], np.asarray(y)[::step]).compute_anova())
    np.testing.assert_allclose(*(x.sort_index() for x in tables), rtol=2e-3, atol=1e-5)


def test_marginal_means_follow_a_curve_and_a_log_link():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(0, 6, 3000), "arm": rng.choice(["a", "b"], 3000)})
    y = np.exp(np.sin(X["x"]) + 0.5 * (X["arm"] == "b")) * rng.gamma(25, 0.04, 3000)
    model = MultiTaskRegressor(link="log").fit(X, y)
    means = model.compute_marginal_means("arm", {"x": 1.5})
    expected = np.exp(np.sin(1.5) + np.array([0, 0.5]))
    np.testing.assert_array_less(np.abs(means["estimate"] - expected), 3 * means["std_error"])
    np.testing.assert_array_less(means["std_error"], 0.02 * expected)
    pair = model.compute_marginal_means("arm", {"x": 1.5}, pairwise=True).iloc[0]
    assert pair["estimate"] == pytest.approx(means["estimate"]["a"] - means["estimate"]["b"])
