"""The commands on tables with exposures, trials, weights and several grouping columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom

import steadyrank
from steadyrank import MultiTaskRegressor, RobustLasso, TraceRegressor, WithinTaskKFold

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version1"
CLINICS = "multitask clinics.csv --task clinic"
DOSE = f"{CLINICS} --feature dose"


@pytest.fixture
def clinics(directory):
    rng = np.random.default_rng(0)
    clinic, nurse = np.arange(360) % 12, rng.integers(9, size=360)
    dose, age, size = *rng.normal(size=(2, 360)).round(2), rng.integers(1, 40, 360)
    eta = 0.5 * rng.normal(size=12)[clinic] + 0.4 * dose
    table = pd.DataFrame(
        {
            "clinic": [f"c{k:02}" for k in clinic],
            "nurse": nurse,
            "dose": dose,
            "age": age,
            "size": size,
            "visits": rng.poisson(size * np.exp(eta)),
            "cured": rng.binomial(size, expit(eta)),
            "score": (eta + rng.normal(size=9)[nurse] + 0.3 * rng.normal(size=360)).round(3),
        }
    )
    table.to_csv("clinics.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("target", "options", "settings"),
    [
        ("visits", "--exposure size", {"family": "poisson", "exposure": "size"}),
        ("cured", "--trials SIZE --family binomial", {"family": "binomial", "trials": "size"}),
        ("score", "--offset size", {"offset": "size"}),
        ("score", "--other-group nurse --common age", {"other_groups": "nurse", "common": "age"}),
    ],
)
def test_each_role_gives_the_librarys_model(cli, clinics, target, options, settings):
    X = clinics[["clinic", "dose", *(x for key, x in settings.items() if key != "family")]]
    model = MultiTaskRegressor("clinic", **settings).fit(X, clinics[target])
    files = "--model m --effects e.csv --coefficients c.csv --suspects s.csv"
    found = cli(f"{DOSE} --target {target} {options} {files} --json").json
    effects = pd.read_csv("e.csv", index_col="term")
    np.testing.assert_allclose(effects, model.effects_table(), rtol=1e-6, atol=1e-12)
    assert found["effects"][1]["estimate"] == pytest.approx(effects.estimate["dose"])
    own = pd.read_csv("c.csv").dropna(subset="clinic")
    np.testing.assert_allclose(own["upper"], model.task_effects()["upper"], rtol=1e-6)
    assert len(found["held_out"]) == 3
    assert cli("show m --json").json["effects"] == found["effects"]

    cli("predict m clinics.csv --output out.csv --interval 0.9")
    out = pd.read_csv("out.csv")
    np.testing.assert_allclose(out["prediction"], model.predict(X), rtol=1e-6)
    np.testing.assert_allclose(out[["lower", "upper"]], model.predict_interval(X), rtol=1e-6)

    new = clinics[clinics["clinic"] == "c03"].assign(clinic="new")
    new.to_csv("new.csv", index=False)
    found = cli(f"transfer m new.csv --target {target} --compare --coefficients c.csv --json").json
    own = pd.read_csv("c.csv").query("clinic == 'new'")
    larger = model.transfer(new[X.columns], new[target])
    np.testing.assert_allclose(own["estimate"], larger.coef_table().loc["new"], rtol=1e-6)
    assert len(found["held_out"]) == 3


def test_baselines_get_the_trials_and_are_judged_by_the_binomial_deviance(cli, clinics):
    found = cli(f"{DOSE} --target cured --trials size --json").json["held_out"]
    X, y = clinics[["clinic", "dose", "size"]], clinics["cured"]
    train, test = next(WithinTaskKFold(task="clinic").split(X))
    pooled = MultiTaskRegressor(
        "clinic", family="binomial", trials="size", method="pooled", robust=False
    ).fit(X.iloc[train], y[train])
    y, n, mean = y[test], X["size"][test], pooled.predict(X.iloc[test])
    deviance = 2 * np.mean(binom.logpmf(y, n, y / n) - binom.logpmf(y, n, mean / n))
    assert found[2]["deviance"] == pytest.approx(deviance, rel=1e-5)


def test_a_table_of_groups_alone(cli, clinics):
    clinics[["clinic", "nurse", "score"]].to_csv("clinics.csv", index=False)
    line = f"{CLINICS} --other-group nurse --target score --coefficients c.csv --report r.html"
    found = cli(f"{line} --json").json
    assert found["effects"][0]["estimate"] == pytest.approx(clinics["score"].mean(), abs=0.2)
    ours, means = found["held_out"]
    assert ours["rmse"] < 0.7 * means["rmse"]
    nurses = pd.read_csv("c.csv").dropna(subset="nurse")
    assert np.corrcoef(nurses["deviation"], clinics.groupby("nurse")["score"].mean())[0, 1] > 0.95
    assert Path("r.html").read_text().count("Plot: ranked groups") == 2


def test_weights_reach_every_fit_and_the_held_out_error(cli, clinics):
    X, y, weights = clinics[["clinic", "dose"]], clinics["score"], clinics["size"]
    found = cli(f"{DOSE} --target score --weights size --model m --json").json
    model = MultiTaskRegressor("clinic")
    np.testing.assert_allclose(steadyrank.load("m").coef_, model.fit(X, y, weights).coef_)
    train, test = next(WithinTaskKFold(task="clinic").split(X))
    misses = y[test] - model.fit(X.iloc[train], y[train], weights[train]).predict(X.iloc[test])
    expected = np.average(misses**2, weights=weights[test]) ** 0.5
    assert found["held_out"][0]["rmse"] == pytest.approx(expected)

    features = "--feature age --feature dose"
    cli(f"lasso clinics.csv --target score {features} --weights size --compare --model m")
    lasso = RobustLasso().fit(clinics[["dose", "age"]], y, weights)
    np.testing.assert_allclose(steadyrank.load("m").coef_, lasso.coef_)


def test_weights_for_matrices(cli):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60, 3, 2)), rng.random(60)
    y = X[:, 0, 0] + 0.2 * rng.normal(size=60)
    np.savez("in.npz", X=X, y=y, w=weights)
    pd.DataFrame(X.reshape(60, 6)).add_prefix("x").assign(y=y, w=weights).to_parquet("in.parquet")
    expected = TraceRegressor().fit(X, y, weights).coef_
    for data in ("in.npz", "in.parquet --shape 3 2"):
        cli(f"trace {data} --weights w --model m")
        np.testing.assert_allclose(steadyrank.load("m").coef_, expected, atol=1e-8)


def test_the_summary_and_the_report_open_with_the_effects_in_the_users_words(cli, clinics):
    printed = cli(f"{DOSE} --target visits --exposure size --report r.html").out
    page = Path("r.html").read_text()
    assert printed.index("\n  dose") < printed.index("Method")
    assert page.index(">dose<") < page.index("Plot: effects") < page.index("What was fitted")
    assert "12 clinics" in printed
    assert "task" not in printed.replace("Multi-task", "")
    assert "log of the expected count" in " ".join(printed.split())


def test_a_text_target_may_be_called_binomial(cli, clinics):
    clinics.assign(ok=np.where(clinics["score"] > 0, "yes", "no")).to_csv("clinics.csv")
    found = cli(f"{DOSE} --target ok --family binomial --other-group nurse --json").json
    assert found["estimator"] == "MultiTaskClassifier"
    assert found["effects"][1]["lower"] > 0


def test_models_without_effects_still_print_and_report(cli, clinics):
    found = cli(
        f"{DOSE} --target score --method pooled --coefficients c.csv --report r.html --json"
    )
    assert "effects" not in found.json
    assert list(pd.read_csv("c.csv")) == ["clinic", "term", "estimate"]
    clinics.assign(grade=pd.qcut(clinics["visits"], 3, list("abc"))).to_csv("clinics.csv")
    cli(f"{DOSE} --target grade --coefficients c.csv --report r.html --no-compare")
    assert len(pd.read_csv("c.csv")) == 12 * 3 * 2
    assert "two classes" in cli(f"{DOSE} --target grade --effects e.csv", 1).err
    assert "effects" not in cli(f"show {FIXTURES / 'regressor.npz'} --json").json


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--target visits --exposure age", 1, "exposure in column 'age' must be positive"),
        ("--target visits --trials size", 1, "trials in column 'size'"),
        ("--target score --weights age", 1, "'age'"),
        ("--target visits --exposure size --offset size", 1, "both name the column 'size'"),
        ("--target score --other-group clinic", 1, "both name the column 'clinic'"),
        ("--target score --common score", 1, "both name the column 'score'"),
        ("--target score --drop dose", 1, "both name the column 'dose'"),
        ("--target visits --exposure size --family gaussian", 1, "needs --family poisson"),
        ("--target score --method pooled --effects e.csv", 1, "needs --method auto"),
        ("--target score --task nurse", 2, "--other-group (in Python, other_groups)"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, clinics, options, status, words):
    assert words in cli(f"{DOSE} {options} --coefficients c.csv", status).err
    assert not Path("c.csv").exists()
