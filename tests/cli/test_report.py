import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import steadyrank

MARKUP_LABELS = ["<script>alert(1)</script>", "$x^$", "=1+1", "[red]\x1b[2J", "店'\""]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.scripts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self.scripts += [dict(attributes).get("type")] * (tag == "script")

    def handle_data(self, data):
        self.text += data * (self.lasttag != "script")

    def extract_image_text(self):
        images = (base64.b64decode(source.split(",")[1]) for source in self.sources)
        return "".join("".join(ElementTree.fromstring(svg).itertext()) for svg in images)


@pytest.mark.parametrize(
    "command",
    [
        "multitask stores.csv --task store --target sales",
        "lasso assay.csv --target potency",
        "trace scans.npz",
        "complete ratings.csv --row viewer --column film --value rating",
        "impute sensors.csv --output out.csv",
    ],
)
def test_each_report_is_self_contained_and_has_the_summary_values(cli, command):
    summary = cli(f"{command} --report r.html --json").json
    page = Page(Path("r.html").read_text())
    assert len(page.sources) >= 2
    assert all(source.startswith("data:image/svg+xml") for source in page.sources)
    assert f"{summary['held_out'][0]['believed_rmse']:.4g}" in page.text
    assert f"flagged{summary['n_outliers']}" in page.text


def test_the_users_matplotlib_settings_change_nothing(cli):
    command = "lasso assay.csv --target potency --no-compare --report"
    cli(f"{command} plain.html")
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False, "font.size": 30}):
        cli(f"{command} styled.html")
        assert matplotlib.rcParams["font.size"] == 30
    assert Path("styled.html").read_text() == Path("plain.html").read_text()


@pytest.mark.filterwarnings("default:The report's plot")
def test_the_model_is_saved_when_a_plot_raises(cli, monkeypatch):
    monkeypatch.setattr("steadyrank.report.plots.residuals", lambda *_, ax: 1 / 0)
    result = cli("lasso assay.csv --target potency --no-compare --report r.html --model m")
    assert "residuals could not be drawn" in result.err
    assert "residuals could not be drawn" in Path("r.html").read_text()
    assert steadyrank.load("m").coef_.any()


def test_labels_are_escaped_in_every_output(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"<b>": np.tile(MARKUP_LABELS, 40), "$y^$": rng.normal(size=200)})
    table["<i>"] = table["$y^$"] + rng.normal(size=200) + 100 * (np.arange(200) < 5)
    table.to_csv("<u>.csv", index=False)
    result = cli(
        "multitask <u>.csv --task <b> --target <i> --report r.html --model m --suspects s.csv"
    )
    page = Page(Path("r.html").read_text())
    assert not page.tags & {"b", "i", "u"}
    assert page.scripts == ["application/json", None]  # the rows of the table, and its code
    for label in (label.replace("\x1b", "\\x1b") for label in MARKUP_LABELS):
        assert label in result.out
        assert label in page.text
        assert label[:19] in page.extract_image_text()
    assert "\x1b" not in result.out + result.err
    assert "\n'=1+1," in Path("s.csv").read_text()
    assert steadyrank.load("m").tasks_.tolist() == sorted(MARKUP_LABELS)


@pytest.mark.parametrize(
    "table",
    ["t,x,y\na,1,2\n", "t,x,y\n" + "a,1,5\nb,2,5\nb,3,5\n" * 4],
    ids=["one row", "constant target"],
)
def test_a_degenerate_fit_has_a_report(cli, table):
    Path("in.csv").write_text(table)
    cli("multitask in.csv --task t --target y --report r.html")
    assert "What was fitted" in Page(Path("r.html").read_text()).text
