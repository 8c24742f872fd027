"""The report's table of groups, its percentages, and the plots that it leaves out."""

import base64
import hashlib
import json
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from steadyrank import LowRankImputer, MultiTaskRegressor, RobustLasso, plots
from steadyrank.report import figures
from steadyrank.report.page import render_report
from steadyrank.report.scales import format_percent

TASK_COUNT = 120
LABELS = ["</script><!--<b>", *(f"store {k:03}" for k in range(1, TASK_COUNT))]


@pytest.fixture(autouse=True)
def skip_drawing(monkeypatch):
    """These tests read the page's text. `test_plots.py` checks the images."""
    monkeypatch.setattr(figures, "_draw_images", lambda *_: ("", ""))


def render_model(model, *data):
    return render_report(model, model.summary(), "subject", *data)


def list_plots(page):
    return re.findall(r'alt="Plot: (.*?)"', page)


def read_group_table(page):
    """Return the columns of the first table by their headers."""
    section = page.split('<section class="groups">')[1]
    headers = re.findall(r'<button type="button">(.*?)</button>', section)
    data = json.loads(re.search(r'"application/json">(.*?)</script>', section)[1])
    return dict(zip(headers, data["columns"], strict=True))


def parse_percentages(cells):
    return np.array([float(cell.removesuffix("%")) for cell in cells])


@pytest.fixture(scope="module", params=["counts", "log link"])
def pricing(request):
    """A price rise changes sales by about −10%, but by +10% in the first three stores."""
    rng, task = np.random.default_rng(0), np.arange(40 * TASK_COUNT) % TASK_COUNT
    slopes = np.log(np.where(np.arange(TASK_COUNT) < 3, 1.1, rng.normal(0.9, 0.01, TASK_COUNT)))
    X = pd.DataFrame({"store": np.array(LABELS)[task], "price": rng.normal(0, 2, len(task))})
    y = rng.poisson(np.exp(rng.normal(7, 0.5, TASK_COUNT)[task] + slopes[task] * X["price"]))
    settings = {"family": "poisson"} if request.param == "counts" else {"link": "log"}
    model = MultiTaskRegressor("store", curves=False, **settings).fit(X, y)
    return model, 100 * np.expm1(slopes)


def test_the_table_has_every_group_and_marks_opposite_signs(pricing):
    model, expected = pricing
    table = read_group_table(page := render_model(model))
    assert table["store"]["cells"] == LABELS
    assert set(table["rows"]["cells"]) == {"40"}
    np.testing.assert_allclose(parse_percentages(table["price"]["cells"]), expected, atol=1.5)
    assert table["price"]["flags"] == [2] * 3 + [0] * (TASK_COUNT - 3)
    assert "Opposite sign: price (3)" in page
    levels = [float(cell.replace(",", "")) for cell in table["level"]["cells"]]
    predictions = model.predict({"store": LABELS, "price": np.zeros(TASK_COUNT)})
    np.testing.assert_allclose(levels, predictions, rtol=0.02)


def test_labels_stay_text_and_only_the_pages_own_script_may_run(pricing):
    page = render_model(pricing[0])
    assert "<!--" not in page
    assert "<b>" not in page
    assert f"<td>{LABELS[0]}</td>" in unescape(page)
    (code,) = re.findall(r"<script>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    assert re.search(r'script-src (.*?)"', page)[1] == f"'sha256-{digest}'"


def test_overall_effects_on_a_log_scale_are_percentages(pricing):
    model = pricing[0]
    row = re.search(r">price</td>(.*?)</tr>", render_model(model))[1]
    *changes, p_value, _ = map(unescape, re.findall(r">([^<]*)</td>", row))
    log_ratios = model.effects_table(scale="link").loc["price", ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(parse_percentages(changes), 100 * np.expm1(log_ratios), atol=0.05)
    assert parse_percentages(changes)[0] == pytest.approx(-10, abs=0.7)
    assert p_value == "< 0.001"
    assert 0 <= model.summary().to_dict()["effects"][1]["p_value"] < 0.001
    ax = plots.effects(model, Figure().subplots())
    ticks = parse_percentages([label.get_text() for label in ax.get_xticklabels()])
    assert len(ticks) >= 3
    np.testing.assert_allclose(np.log1p(ticks / 100), ax.get_xticks(), atol=1e-3)


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [(1, "0%"), (0.5, "-50%"), (1.000123, "+0.0123%"), (13, "+1,200%"), (np.inf, "+∞")],
)
def test_a_ratio_is_formatted_as_a_percentage(ratio, expected):
    assert format_percent(np.log(ratio)) == expected


def test_plots_without_content_are_left_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(200) % 5, "x": rng.normal(size=200)})
    y = X["task"] + X["x"] + rng.normal(size=200)
    common_slope = MultiTaskRegressor("task", common="x").fit(X, y)
    assert list_plots(render_model(common_slope, X, y)) == ["effects", "ranked groups", "residuals"]
    one_task = render_model(MultiTaskRegressor().fit(X, y), X, y)
    assert list_plots(one_task) == ["effects", "residuals"]
    assert "differ</h2>" not in one_task
    assert "<script" not in one_task
    assert list_plots(render_model(RobustLasso(1e6).fit(X, y), X, y)) == ["residuals"]
    assert list_plots(render_model(LowRankImputer().fit(X), X)) == ["spectrum"]
