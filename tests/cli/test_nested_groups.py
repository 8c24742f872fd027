import numpy as np
import pandas as pd
import pytest

import steadyrank

FIT = "multitask casks.csv --task batch --target y --model m"


@pytest.fixture
def table(directory):
    rng = np.random.default_rng(0)
    sample, x = rng.integers(36, size=400), rng.normal(size=400)
    y = rng.normal(size=36)[sample] + x + rng.normal(0, 0.3, 400)
    casks = np.array(["a", "b", "c"])[sample % 3]
    table = pd.DataFrame({"batch": sample // 3, "cask": casks, "x": x, "y": y})
    table.to_csv("casks.csv", index=False)
    return table


@pytest.mark.filterwarnings("default:400 rows:steadyrank.UnseenLabelWarning")
def test_fit_predict_and_transfer(cli, table):
    outcome = cli(f"{FIT} --other-group Batch:cask --coefficients c.csv --report r.html")
    assert "batch:cask" in outcome.out
    assert "0:a" in pd.read_csv("c.csv")["batch:cask"].tolist()
    model = steadyrank.MultiTaskRegressor("batch", other_groups=[("batch", "cask")])
    expected = model.fit(table.drop(columns="y"), table.y).predict(table)
    cli("predict m casks.csv --output out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-6)
    table.assign(batch=table.batch + 100).to_csv("new.csv", index=False)
    assert "400 rows have a label" in cli("transfer m new.csv --target y --model larger").err
    assert len(steadyrank.load("larger").tasks_) == 24
    cli("predict larger casks.csv --output out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-6)


def test_a_column_with_the_whole_name_takes_precedence(cli, table):
    table.rename(columns={"cask": "batch:cask"}).to_csv("casks.csv", index=False)
    cli(f"{FIT} --other-group batch:cask --no-compare")
    assert steadyrank.load("m").group_labels_[0].tolist() == ["a", "b", "c"]


def test_bad_members_are_named(cli, table):
    assert "no column 'barrel'" in cli(f"{FIT} --other-group batch:barrel", 1).err
    assert "both name the column 'y'" in cli(f"{FIT} --other-group batch:y", 1).err
