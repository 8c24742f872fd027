"""`lasso` for classes, with groups, a limit on the features and intervals."""

import numpy as np
import pandas as pd
import pytest

import steadyrank as sr


@pytest.fixture
def table(directory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 5)).round(3), columns=list("abcde"))
    table["score"] = (2 * table.a + table.b + 0.5 * table.c + 0.5 * rng.normal(size=300)).round(3)
    return table.assign(site=np.arange(300) // 10)


@pytest.mark.parametrize("names", [["no", "yes"], [0, 1], ["low", "mid", "top"]])
def test_classes_get_the_classifier(cli, table, names):
    y = np.array(names)[np.digitize(table.score, [-1, 1][: len(names) - 1])]
    table.assign(score=y).to_csv("t.csv", index=False)
    summary = cli(
        "lasso t.csv --target score --group site --model m.npz "
        "--report r.html --suspects s.csv --json"
    ).json
    assert summary["estimator"] == "RobustLassoClassifier"
    assert summary["held_out"][0]["log_loss"] < summary["held_out"][-1]["log_loss"]
    cli("predict m.npz t.csv -o p.csv")
    cli("check m.npz t.csv --target score")
    expected = sr.RobustLassoClassifier().fit(X := table[list("abcde")], y, groups=table.site)
    np.testing.assert_allclose(
        pd.read_csv("p.csv").filter(like="probability"), expected.predict_proba(X), atol=1e-4
    )


def test_max_features_and_intervals(cli, table):
    table.to_csv("t.csv", index=False)
    summary = cli("lasso t.csv --target score --max-features 2 --model m.npz --json").json
    assert [x["feature"] for x in summary["coefficients"]] == ["a", "b"]
    cli("predict m.npz t.csv -o p.csv --interval 0.8")
    assert pd.read_csv("p.csv").eval("lower < score < upper").mean() == pytest.approx(0.8, abs=0.05)


def test_trace_covariates(cli, table):
    table.to_csv("t.csv", index=False)
    cli("trace t.csv --target score --drop site --covariate a --shape 2 2 --model m.npz")
    cli("predict m.npz t.csv -o p.csv")
    assert pd.read_csv("p.csv").eval("score - prediction").std() < 0.55
