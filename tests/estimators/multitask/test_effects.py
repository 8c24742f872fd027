"""Overall effects and each task's, against the textbook answers for balanced designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

import steadyrank
from steadyrank import MultiTaskClassifier, MultiTaskRegressor
from steadyrank.estimators.display.jobs.groups import derive_noun


def make_balanced_table(seed=0, tasks=12, rows=10, spread=0.7, correlation=0.0):
    """Every task has the same x, and its own `size`."""
    rng = np.random.default_rng(seed)
    task, x = np.arange(tasks).repeat(rows), np.tile(np.linspace(-2, 2, rows), tasks)
    size, level, slope = rng.normal(size=(3, tasks))
    slope = spread * (correlation * level + (1 - correlation**2) ** 0.5 * slope)
    y = (3 + level + 0.5 * size)[task] + (1 + slope[task]) * x + 0.5 * rng.normal(size=len(x))
    return pd.DataFrame({"task": task, "x": x, "size": size[task]}), y


def fit_reml(design, y, *bases):
    """Dense REML with a variance for each of `bases`: the estimates, their covariance, the sds."""

    def solve_model(logs):
        V = sum(
            np.exp(2 * s) * Z @ Z.T for s, Z in zip(logs, [*bases, np.eye(len(y))], strict=True)
        )
        whitened = np.linalg.solve(V, design)
        covariance = np.linalg.inv(design.T @ whitened)
        coef = covariance @ (y @ whitened)
        misses = y - design @ coef
        loss = np.linalg.slogdet(V)[1] - np.linalg.slogdet(covariance)[1]
        return loss + misses @ np.linalg.solve(V, misses), coef, covariance

    best = minimize(lambda logs: solve_model(logs)[0], np.zeros(len(bases) + 1)).x
    return *solve_model(best)[1:], np.exp(best)


def build_indicators(labels):
    return pd.get_dummies(labels).to_numpy(float)


def test_a_varying_slope_gets_students_test_on_the_tasks_own_slopes():
    X, y = make_balanced_table()
    row = MultiTaskRegressor("task").fit(X[["task", "x"]], y).effects_table(0.9).loc["x"]
    slopes = np.polyfit(X["x"][:10], y.reshape(12, 10).T, 1)[0]
    test = stats.ttest_1samp(slopes, 0)
    np.testing.assert_allclose(row[["lower", "upper"]], test.confidence_interval(0.9), atol=0.02)
    assert np.log(row["p_value"]) == pytest.approx(np.log(test.pvalue), rel=0.05)
    noise = 0.25 / np.sum(X["x"][:10] ** 2)
    assert row["between_sd"] == pytest.approx((slopes.var(ddof=1) - noise) ** 0.5, rel=0.1)


def test_a_feature_of_the_task_gets_the_regression_of_the_tasks_means():
    X, y = make_balanced_table(spread=0)
    model = MultiTaskRegressor("task", common="x").fit(X, y)
    row, line = (
        model.effects_table().loc["size"],
        stats.linregress(X["size"][::10], y.reshape(12, 10).mean(1)),
    )
    np.testing.assert_allclose(
        row[["estimate", "std_error", "p_value"]], [line.slope, line.stderr, line.pvalue], rtol=0.03
    )
    assert row["between_sd"] == 0
    assert np.ptp(model.coef_, axis=0).max() < 1e-12


def test_unbalanced_rows_and_a_category_agree_with_reml():
    rng, (X, y) = np.random.default_rng(1), make_balanced_table(spread=0)
    X["shift"] = rng.choice(["day", "late", "night"], len(y))
    y = y + (X["shift"] == "night")
    kept = rng.random(len(y)) < 0.3 + X["task"] / 15
    X, y = X[kept], y[kept].to_numpy()
    model = MultiTaskRegressor("task", common=["x", "shift"], curves=False, robust=False).fit(X, y)
    design = np.column_stack(
        [np.ones(len(y)), X[["x", "size"]], build_indicators(X["shift"])[:, 1:]]
    )
    coef, covariance, sds = fit_reml(design, y, build_indicators(X["task"]))
    table = model.effects_table()
    assert list(table.index) == ["intercept", "x", "size", "shift=late", "shift=night"]
    np.testing.assert_allclose(table["estimate"], coef, atol=0.003)
    modelled = model._get_effects().joint.strata[0]
    np.testing.assert_allclose(modelled.diagonal() ** 0.5, covariance.diagonal() ** 0.5, rtol=0.02)
    np.testing.assert_allclose(table["std_error"], covariance.diagonal() ** 0.5, rtol=0.1)
    np.testing.assert_allclose([table["between_sd"].iloc[0], model.scale_], sds, rtol=0.03)


def test_slopes_that_go_with_the_intercepts_move_the_effect_of_a_tasks_feature():
    """With a free covariance, the best estimate adjusts the tasks' means for their slopes."""
    X, y = make_balanced_table(3, tasks=40, correlation=0.3)
    y = y + 0.7 * X["x"] * X["size"]
    slopes, means = np.polyfit(X["x"][:10], y.to_numpy().reshape(40, 10).T, 1)
    plain = np.polyfit(X["size"][::10], means, 1)[0]
    adjusted = np.linalg.lstsq(np.column_stack([X["size"][::10], slopes, np.ones(40)]), means)[0][0]
    found = MultiTaskRegressor("task", rank=1).fit(X, y).effects_table()["estimate"]["size"]
    assert 0.3 < (found - plain) / (adjusted - plain) < 1.1


@pytest.mark.parametrize("nested", [False, True])
def test_further_groups_agree_with_reml(nested):
    rng, (X, y) = np.random.default_rng(2), make_balanced_table(spread=0)
    X["rater"] = X["task"] * 3 + rng.integers(3, size=120) if nested else rng.integers(8, size=120)
    X["age"] = rng.normal(size=36)[X["rater"]]
    y = y + rng.normal(size=36)[X["rater"]]
    model = MultiTaskRegressor("task", other_groups="rater", common=["x", "age"], robust=False)
    table = model.fit(X, y).effects_table()
    design = np.column_stack([np.ones(120), X[["x", "size", "age"]]])
    coef, covariance, sds = fit_reml(
        design, y, build_indicators(X["task"]), build_indicators(X["rater"])
    )
    errors = covariance.diagonal() ** 0.5
    assert np.abs((table["estimate"] - coef) / errors).max() < 0.1
    np.testing.assert_allclose(table["std_error"], errors, rtol=0.03)
    np.testing.assert_allclose([*model.group_sd_, model.scale_], sds[1:], rtol=0.03)
    if not nested:  # mainly the 8 raters identify their own feature
        radius = (table["upper"] - table["estimate"]) / table["std_error"]
        assert radius["age"] > stats.t.ppf(0.975, 12)


def test_two_crossed_columns_alone_give_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(15, 1)) + 2 * rng.normal(size=6) + 0.5 * rng.normal(size=(15, 6))
    X = {"plate": np.arange(90) // 6, "sample": np.arange(90) % 6}
    model = MultiTaskRegressor("plate", other_groups=["sample"]).fit(X, cells.ravel())
    plates, samples = cells.mean(1), cells.mean(0)
    noise = np.sum((cells - plates[:, None] - samples + cells.mean()) ** 2) / 70
    error = (plates.var(ddof=1) / 15 + samples.var(ddof=1) / 6 - noise / 90) ** 0.5
    np.testing.assert_allclose(model.effects_table().iloc[0, :2], [cells.mean(), error], rtol=0.02)
    shrunk = (samples - cells.mean()) * (1 - noise / 15 / samples.var(ddof=1))
    np.testing.assert_allclose(model.task_effects(group="sample")["deviation"], shrunk, atol=0.01)
    with pytest.raises(ValueError, match="'plate' is not one of other_groups"):
        model.task_effects(group="plate")


def test_each_tasks_intercept_is_the_best_linear_prediction():
    X, y = make_balanced_table(spread=0)
    table = MultiTaskRegressor("task").fit(X[["task"]], y := y - X["x"]).task_effects()
    cells = y.to_numpy().reshape(12, 10)
    means, noise = cells.mean(axis=1), cells.var(axis=1, ddof=1).mean() / 10
    kept = 1 - noise / means.var(ddof=1)
    np.testing.assert_allclose(table["deviation"], kept * (means - means.mean()), atol=0.02)
    radius = 1.96 * np.sqrt(noise * (kept + (1 - kept) / 12))
    np.testing.assert_allclose(table["upper"] - table["estimate"], radius, rtol=0.03)


def test_flagged_rows_count_as_absent():
    X, y = make_balanced_table(tasks=20)
    outliers = np.arange(200) % 23 == 0
    dirty = MultiTaskRegressor("task").fit(X, y + 80 * outliers).effects_table()
    clean = MultiTaskRegressor("task").fit(X[~outliers], y[~outliers]).effects_table()
    np.testing.assert_allclose(dirty[["lower", "upper"]], clean[["lower", "upper"]], atol=0.03)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_intervals_under_a_link_hold_the_truth(family):
    scores, covered, truth = [], [], [0, 0.5]
    for seed in range(100):
        rng, task = np.random.default_rng(seed), np.arange(400) % 20
        x = rng.normal(size=400)
        eta = 0.5 * rng.normal(size=20)[task] + (0.5 + 0.3 * rng.normal(size=20)[task]) * x
        y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))
        model = MultiTaskRegressor("task", family=family).fit({"task": task, "x": x}, y)
        table = model.effects_table()
        scores.append((table["estimate"] - truth) / table["std_error"])
        covered.append((table["lower"] < truth) & (table["upper"] > truth))
    # For 200 intervals, 0.92 is two standard errors below 0.95, and two above 0.87.
    assert np.mean(covered) >= 0.92
    assert np.abs(np.mean(scores, axis=0)).max() < 0.3
    assert 0.8 < np.std(scores) < 1.15


def test_effects_follow_the_units_and_survive_saving(tmp_path):
    X, y = make_balanced_table()
    model = MultiTaskRegressor("task").fit(X, y)
    other = MultiTaskRegressor("task").fit(X.assign(x=1e6 * X["x"]), 1e-3 * y).effects_table()
    units = 1e-9 * np.array([1, 1, 1, 1, 1e9, 1, 1e9])
    np.testing.assert_allclose(other.loc["x"], units * model.effects_table().loc["x"], rtol=1e-4)
    model.save(tmp_path / "m")
    loaded = steadyrank.load(tmp_path / "m")
    pd.testing.assert_frame_equal(loaded.effects_table(), model.effects_table())
    pd.testing.assert_frame_equal(loaded.task_effects(), model.task_effects())


def test_a_level_of_one_task_and_useless_columns_get_sound_rows():
    X, y = make_balanced_table()
    X = X.assign(rare=1.0 * ((X["task"] == 0) & (X["x"] > 0)), constant=4.0)
    with pytest.warns(UserWarning, match="No effect is estimated for 'constant'"):
        table = MultiTaskRegressor("task").fit(X, y).effects_table()
    assert -10 < table["lower"]["rare"] < 0 < table["upper"]["rare"] < 10
    assert table.loc["constant", "estimate":"p_value"].isna().all()


def test_models_without_effects_say_why():
    X, y = make_balanced_table()
    with pytest.raises(ValueError, match='method="auto"'):
        MultiTaskRegressor("task", method="pooled").fit(X, y).effects_table()
    model = MultiTaskClassifier("task").fit(X, np.digitize(y + 3 * np.sin(np.arange(120)), [2, 4]))
    with pytest.raises(ValueError, match="two classes"):
        model.effects_table()
    assert model.task_effects().index.names == ["task", "class", "term"]


def test_the_summary_opens_with_the_effects():
    X, y = make_balanced_table()
    summary = MultiTaskRegressor("County").fit(X.rename(columns={"task": "County"}), y).summary()
    for text in (str(summary), summary._repr_html_()):
        assert text.index("12 counties") < text.index("std error") < text.index("Method")
    assert summary.to_dict()["observed_mean"] == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("column", "many"),
    [
        ("store_id", "stores"),
        ("userId", "users"),
        ("class", "classes"),
        ("g", "g groups"),
        ("<b>", "groups"),
    ],
)
def test_groups_are_called_after_their_column(column, many):
    assert derive_noun(column).many == many
