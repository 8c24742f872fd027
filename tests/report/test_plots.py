import io
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import steadyrank
from steadyrank import plots
from steadyrank.report.page import render_report

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def stores():
    X = (
        pd.read_csv(EXAMPLES / "stores.csv")
        .replace({"Marlow": "$x^$"})
        .rename(columns={"price": "$_$"})
    )
    y = X.pop("sales")
    return steadyrank.MultiTaskRegressor("store").fit(X, y), X, y


def draw_plot(plot, *arguments, panel_count=1):
    figure = Figure(layout="constrained")
    ax = plot(*arguments, ax=figure.subplots(1, panel_count))
    figure.savefig(io.BytesIO(), format="png")
    return ax


def get_tick_labels(ticks):
    return [tick.get_text() for tick in ticks]


def test_the_outlier_task_is_first_and_its_label_is_not_parsed(stores):
    model = stores[0]
    ax = draw_plot(plots.task_distances, model)
    assert get_tick_labels(ax.get_xticklabels())[0] == "$x^$"
    assert sorted(bar.get_height() for bar in ax.patches) == sorted(model.task_scores_)
    ax = draw_plot(plots.coefficients, model)
    assert (get_tick_labels(ax.get_yticklabels())[0], get_tick_labels(ax.get_xticklabels())[0]) == (
        "$x^$",
        "$_$",
    )
    outlier_coef = model.coef_[model.tasks_ == "$x^$"][0]
    np.testing.assert_array_equal(np.sign(ax.images[0].get_array()[0]), np.sign(outlier_coef))


def test_residuals_mark_the_flagged_rows(stores):
    model, X, y = stores
    flagged = draw_plot(plots.residuals, model, X, y).lines[1]
    np.testing.assert_allclose(flagged.get_ydata(), (y - model.predict(X))[model.outliers_])
    with pytest.raises(ValueError, match="fitted on"):
        draw_plot(plots.residuals, model, X[:5], y[:5])


def test_the_spectrum_marks_the_rank_on_a_new_axis(stores):
    model = steadyrank.MultiTaskRegressor("store", rank=2).fit(*stores[1:])
    pyplot.switch_backend("agg")
    ax = plots.spectrum(model)
    assert [bar.get_height() for bar in ax.containers[0]] == list(model.spectrum_[: model.rank_])
    pyplot.close(ax.figure)


def test_the_validation_curve_marks_the_selected_value():
    X = pd.read_csv(EXAMPLES / "assay.csv")
    y = X.pop("potency")
    model = steadyrank.RobustLasso().fit(X, y)
    assert (
        draw_plot(plots.validation_curve, model).lines[1].get_xdata()[0] == model.validation_.chosen
    )
    assert get_tick_labels(draw_plot(plots.coefficients, model).get_yticklabels())[0] == "gene_5"
    with pytest.raises(TypeError, match="does not apply to a RobustLasso"):
        plots.spectrum(model)


def test_before_after_shows_missing_and_imputed_cells():
    X = pd.read_csv(EXAMPLES / "sensors.csv").drop(columns="date")
    axes = draw_plot(plots.before_after, steadyrank.LowRankImputer().fit(X), X, panel_count=2)
    before, after = (ax.images[0].get_array() for ax in axes)
    np.testing.assert_array_equal(before.mask, X[:50].isna())
    assert not after.mask.any()


def test_suspect_cells_marks_each_outlier():
    X = pd.read_csv(EXAMPLES / "sensors.csv")
    model = steadyrank.LowRankImputer().fit(X)
    ax = draw_plot(plots.suspect_cells, model, X)
    rows, columns = get_tick_labels(ax.get_yticklabels()), get_tick_labels(ax.get_xticklabels())
    marked_cells = {(int(rows[int(y)]) - 1, columns[int(x)]) for x, y in ax.lines[0].get_xydata()}
    assert marked_cells == {(i, X.columns[j]) for i, j in np.argwhere(model.outliers_)}


def test_before_after_shows_observed_and_completed_entries():
    X = pd.read_csv(EXAMPLES / "ratings.csv")
    y = X.pop("rating")
    axes = draw_plot(
        plots.before_after, steadyrank.MatrixCompleter().fit(X, y), X, y, panel_count=2
    )
    before, after = (ax.images[0].get_array() for ax in axes)
    assert 0.3 < before.mask.mean() < 0.7
    assert np.ma.median(np.abs(before - after)) < 0.3


def test_effects_are_drawn_with_the_tables_intervals(stores):
    table, ax = (
        stores[0].effects_table(0.8),
        draw_plot(partial(plots.effects, level=0.8), stores[0]),
    )
    names = get_tick_labels(ax.get_yticklabels())
    segments = dict(zip(names, ax.collections[0].get_segments(), strict=True))
    for name, term in (("$_$, per 1.14", "$_$"), ("footfall, per 1,340", "footfall")):
        expected = 2 * stores[1][term].std(ddof=0) * table.loc[term, "lower":"upper"]
        np.testing.assert_allclose(segments[name][:, 0], expected)


def test_effects_are_ordered_by_their_size_in_standard_deviations():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)) * [1.5, 1.7], columns=["large", "small"])
    X = X.assign(task=np.arange(400) % 8, flag=rng.random(400) < 0.1)
    y = 2 * X["large"] + X["small"] + 2 * X["flag"] + rng.normal(size=400)
    model = steadyrank.MultiTaskRegressor("task").fit(X, y)
    ax = draw_plot(plots.effects, model)
    assert [x.split(",")[0] for x in get_tick_labels(ax.get_yticklabels())] == [
        "large",
        "small",
        "flag",
    ]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [6, 3.4, 2], rtol=0.15)
    lasso = steadyrank.RobustLasso().fit(X[["large", "small"]] * [100, 1], y)
    assert get_tick_labels(draw_plot(plots.coefficients, lasso).get_yticklabels()) == [
        "large",
        "small",
    ]


def test_groups_are_ranked_with_their_labels(stores):
    model, X, _ = stores
    mean_rows = pd.DataFrame({"store": model.tasks_, **X.drop(columns="store").mean()})
    expected = model.tasks_[np.argsort(-model.predict(mean_rows))]
    assert get_tick_labels(draw_plot(plots.ranked_groups, model).get_yticklabels()) == list(
        expected
    )
    ax = draw_plot(partial(plots.ranked_groups, term="$_$"), model)
    expected = model.coef_table()["$_$"].sort_values(ascending=False)
    assert get_tick_labels(ax.get_yticklabels()) == list(expected.index)


def test_a_long_ranking_shows_the_highest_and_lowest_groups():
    task = np.arange(300) % 100
    model = steadyrank.MultiTaskRegressor("id").fit({"id": task}, task + 0.1 * np.sin(range(300)))
    names = get_tick_labels(draw_plot(plots.ranked_groups, model).get_yticklabels())
    assert (names[0], names[15], names[-1]) == ("99", "(70 more)", "0")


@pytest.mark.parametrize("name", ["regressor", "three_classes", "no_intercept", "rlmtl", "outputs"])
def test_a_model_of_format_version_1_has_a_report(name):
    model = steadyrank.load(Path(__file__).parents[1] / "fixtures" / "version1" / f"{name}.npz")
    assert "Plot: coefficients" in render_report(model, model.summary(), name)
