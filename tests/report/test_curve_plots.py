import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.special import expit

from steadyrank import MultiTaskClassifier, MultiTaskRegressor, plots
from steadyrank.report.page import render_report

NAME = "$x^$<b>"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    site, x, days = np.arange(800) % 10, rng.uniform(0, 6, 800), rng.integers(730, size=800)
    X = pd.DataFrame({"site": site, "day": np.datetime64("2021-01-01") + days, NAME: x})
    signal = np.sin(x) + days / 730 + 0.3 * rng.normal(size=10)[site]
    y = signal + 0.1 * rng.normal(size=800)
    y[:8] += 50
    return X, y, signal, MultiTaskRegressor("site").fit(X, y)


def draw_curve(model, X=None, y=None, feature=NAME):
    figure = Figure(layout="constrained")
    (ax,) = plots.curves(model, X, y, figure.subplots(), features=feature)
    figure.savefig(io.BytesIO(), format="png")
    return ax


def get_points(ax):
    return np.vstack([line.get_xydata() for line in ax.lines[1:]])


def test_partial_residuals_follow_the_true_curve_and_mark_flagged_rows(data):
    X, y, _, model = data
    ax = draw_curve(model, X, y)
    curve, inliers, flagged = ax.lines
    np.testing.assert_allclose(curve.get_ydata(), model.get_curve(NAME).estimate)
    x, partial = inliers.get_data()
    assert np.std(partial - np.sin(x)) == pytest.approx(0.1, rel=0.15)
    np.testing.assert_allclose(flagged.get_xdata(), X[NAME][:8])
    assert ax.get_ylim()[1] < 5
    assert ax.get_xlabel() == NAME


def test_default_panels_start_with_the_curved_feature_and_have_a_date_axis(data):
    pyplot.switch_backend("agg")
    first, second = plots.curves(data[3])
    pyplot.close(first.figure)
    assert (first.get_xlabel(), second.get_xlabel()) == (NAME, "day")
    assert second.lines[0].get_xdata()[0] == data[0].day.min()


def test_durations_are_drawn_in_days_and_missing_values_are_skipped(data):
    X, y = data[0].assign(day=data[0].day - data[0].day.min()), data[1]
    X.loc[10:19, "day"] = pd.NaT
    ax = draw_curve(MultiTaskRegressor("site").fit(X, y), X, y, "day")
    assert ax.get_xlabel() == "day, in days"
    assert len(get_points(ax)) == 790


@pytest.mark.parametrize("kind", ["log", "poisson", "trials", "classes", "linear"])
def test_partial_residuals_are_on_the_scale_of_the_curve(data, kind):
    (X, _, signal, _), rng = data, np.random.default_rng(1)
    y, model = {
        "log": (np.exp(signal) * rng.gamma(50, 0.02, 800), MultiTaskRegressor("site", link="log")),
        "poisson": (rng.poisson(20 * np.exp(signal)), MultiTaskRegressor("site", family="poisson")),
        "trials": (
            rng.binomial(40, expit(signal)),
            MultiTaskRegressor("site", family="binomial", trials="n"),
        ),
        "classes": (rng.random(800) < expit(signal), MultiTaskClassifier("site")),
        "linear": (signal + rng.normal(size=800), MultiTaskRegressor("site", curves=False)),
    }[kind]
    X = X.assign(n=40) if kind == "trials" else X
    ax = draw_curve(model.fit(X, y), X, y)
    x, partial = get_points(ax).T
    residuals = partial - np.interp(x, *ax.lines[0].get_data())
    assert abs(residuals.mean()) < 3 * residuals.std() / np.sqrt(800)
    assert np.corrcoef(partial, np.sin(x))[0, 1] > (0.2 if kind in ("classes", "linear") else 0.8)


def test_class_labels_stay_text(data):
    X, _, signal, _ = data
    labels = ["$y^$", "_b", "c"]
    y = pd.qcut(signal + np.random.default_rng(1).normal(size=800), 3, labels)
    ax = draw_curve(MultiTaskClassifier("site").fit(X, y), X, y)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels


def test_report_escapes_feature_names(data):
    X, y, _, model = data
    page = render_report(model, model.summary(), "subject", X, y)
    assert "Plot: curves" in page
    assert NAME not in page


def test_invalid_arguments_are_named(data):
    X, y, _, model = data
    with pytest.raises(ValueError, match="both X and y"):
        plots.curves(model, X)
    with pytest.raises(ValueError, match="was fitted on"):
        plots.curves(model, X[:5], y[:5])
    with pytest.raises(ValueError, match="each of the 2 features"):
        plots.curves(model, ax=Figure().subplots())
    with pytest.raises(ValueError, match='method="auto"'):
        plots.curves(MultiTaskRegressor("site", method="pooled").fit(X, y))


def test_other_groups_are_ranked_by_their_slopes():
    rng = np.random.default_rng(0)
    X = {"site": np.arange(600) % 10, "nurse": rng.integers(5, size=600), "x": rng.normal(size=600)}
    y = np.array([1, 4, 0, 3, 2])[X["nurse"]] * X["x"] + 0.3 * rng.normal(size=600)
    model = MultiTaskRegressor("site", other_groups=["nurse"]).fit(X, y)
    ax = plots.ranked_groups(model, Figure().subplots(), group="nurse", term="x")
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list("13402")
    with pytest.raises(ValueError, match="varies by 'nurse'"):
        plots.ranked_groups(model, group="nurse", term="z")
