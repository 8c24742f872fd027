from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadyrank

FIT = "multitask t.csv --task site --model m"


@pytest.fixture
def table(directory):
    rng, row_indices = np.random.default_rng(0), np.arange(900)
    site, nurse = row_indices % 12, rng.integers(15, size=900)
    x, z, days = rng.uniform(0, 6, 900), rng.normal(size=900), rng.integers(730, size=900)
    noise = rng.normal(size=12)[site] + rng.normal(0, 0.3, 900)
    sloped = (1 + rng.normal(size=15))[nurse] * z + rng.normal(size=15)[nurse] + noise
    table = pd.DataFrame({"site": site, "nurse": nurse, "x": x, "z": z}).assign(
        day=np.datetime64("2021-01-01") + days,
        wave=2 * np.sin(x) + z + noise,
        product=2 * (x - 3) * z + noise,
        size=np.exp(1 + 0.3 * x + 0.5 * z + 0.3 * noise),
        sloped=sloped,
        grade=pd.qcut(sloped + 2 * np.sin(x) + rng.logistic(size=900), 3, list("abc")),
    )
    table.to_csv("t.csv", index=False)
    return table


def test_curves_file_matches_get_curve_and_survives_transfer(cli, table):
    options = "--target wave --feature x --feature z --curves-file c.csv --report r.html"
    printed = " ".join(cli(f"{FIT} {options}").out.split())
    assert "The effect of x bends, so it is given as an average slope." in printed
    assert "linear model" not in printed
    assert Path("r.html").read_text().count("Plot: curves") == 1
    model = steadyrank.load("m")
    expected = pd.concat([model.get_curve("x"), model.get_curve("z")], ignore_index=True)
    pd.testing.assert_frame_equal(pd.read_csv("c.csv"), expected)
    curve = expected.query("feature == 'x'")
    assert curve.value[curve.estimate.idxmax()] == pytest.approx(np.pi / 2, abs=0.3)
    table[:60].assign(site=99).to_csv("new.csv", index=False)
    cli("transfer m new.csv --target wave --curves-file c.parquet --report r.html")
    pd.testing.assert_frame_equal(pd.read_parquet("c.parquet"), expected)
    assert Path("r.html").read_text().count("Plot: curves") == 1


def test_curves_file_has_dates(cli, table):
    cli(f"{FIT} --target wave --feature x --feature day --curves-file c.csv --no-compare")
    curves = pd.read_csv("c.csv").set_index("feature").value
    days = pd.to_datetime(curves["day"], format="%Y-%m-%d")
    assert (days.min(), days.max()) == (table.day.min(), table.day.max())
    assert curves["x"].astype(float).max() == pytest.approx(table.x.max())


@pytest.mark.parametrize("name", ["c.csv", "c.parquet"])
def test_curves_file_without_numeric_features_has_no_rows(cli, table, name):
    outcome = cli(f"{FIT} --target wave --feature grade --curves-file {name} --no-compare")
    assert "no numeric or date feature" in outcome.err
    assert (pd.read_csv if name == "c.csv" else pd.read_parquet)(name).shape == (0, 5)


def test_no_curves_gives_a_linear_model(cli, table):
    outcome = cli(f"{FIT} --target wave --feature x --no-curves --curves-file c.csv --no-compare")
    assert "one linear model for each" in outcome.out
    np.testing.assert_allclose(np.diff(pd.read_csv("c.csv").estimate, 2), 0, atol=1e-9)


def test_summary_names_interactions(cli, table):
    printed = cli(f"{FIT} --target product --feature x --feature z --no-compare").out
    assert "Features interact: x with z." in " ".join(printed.split())
    assert cli("show m --json").json["interactions"] == [["x", "z"]]


@pytest.mark.parametrize(
    ("option", "link"), [("", "log"), ("--link log --no-curves", "log"), ("--link identity", None)]
)
def test_link_is_reported_and_compared_with_linear_baselines(cli, table, option, link):
    options = "--feature x --feature z --other-group site:nurse --coefficients c.csv"
    summary = cli(f"{FIT} --target size {options} {option} --report r.html --json").json
    assert summary.get("link") == link
    assert ("The link is log" in Path("r.html").read_text()) == (link == "log")
    model, *baselines = summary["held_out"]
    assert len(baselines) == 2
    assert model["rmse"] < min(baseline["rmse"] for baseline in baselines)


def test_slopes_of_other_groups_are_listed(cli, table):
    options = "--feature z --other-group nurse --coefficients c.csv --report r.html --json"
    intercepts, slopes = cli(f"{FIT} --target sloped {options}").json["other_groups"]
    assert (intercepts["column"], intercepts["labels"]) == ("nurse", 15)
    assert (intercepts["term"], slopes["term"]) == ("intercept", "z")
    assert slopes["sd"] == pytest.approx(1, abs=0.4)
    nurses = pd.read_csv("c.csv").dropna(subset="nurse")
    assert nurses.term.value_counts().to_dict() == {"intercept": 15, "z": 15}


def test_tables_of_three_classes_name_the_class(cli, table):
    files = "--coefficients c.csv --curves-file curves.csv --report r.html"
    cli(f"{FIT} --target grade --feature x --feature z --other-group nurse {files}")
    coefficients = pd.read_csv("c.csv")
    assert list(coefficients)[:4] == ["site", "nurse", "class", "term"]
    assert not coefficients.duplicated(["site", "nurse", "class", "term"]).any()
    assert pd.read_csv("curves.csv").groupby(["feature", "class"]).ngroups == 6
    page = Path("r.html").read_text()
    assert page.index("Plot: curves") < page.index("Other groups") < page.index("What was fitted")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target wave --method pooled --curves-file c.csv", "--curves-file needs --method auto"),
        ("--target size --method pooled --link log", "--link log needs --method auto"),
        ("--target grade --link log", "needs --family gaussian, not classes"),
        ("--target size --family poisson --link identity", "needs --family gaussian, not poisson"),
    ],
)
def test_unsupported_options_are_refused(cli, table, options, message):
    assert message in cli(f"{FIT} --feature x {options}", 1).err


def test_transfer_refuses_curves_file_for_a_linear_method(cli, table):
    cli(f"{FIT} --target wave --feature x --method pooled --no-compare")
    error = cli("transfer m t.csv --target wave --curves-file c.csv", 1).err
    assert "pooled has no curves" in error
