"""`steadyrank check`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadyrank as sr


def make_batch(seed, count=600):
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(20, size=count), rng.normal(50, 8, count)
    table = pd.DataFrame({"shop": shop, "size": size, "price": size / 5 + rng.normal(size=count)})
    table["kind"] = rng.choice(["a", "b", "c"], count)
    table["day"] = pd.Timestamp(2020 + 3 * seed, 1, 1) + pd.to_timedelta(np.arange(count), "D")
    return table.assign(sales=shop / 5 + 2 * size - table.price + rng.normal(size=count))


MODELS = {
    "multitask": sr.MultiTaskRegressor("shop"),
    "lasso": sr.RobustLasso(),
    "impute": sr.LowRankImputer(),
}
FAULTS = {
    "changed unit": ("size", lambda x: 2.54 * x),
    "shift": ("price", lambda x: x - 3),
    "stuck value": ("size", lambda x: x.mask(x.index > 300, 51.5)),
    "new levels": ("kind", lambda x: x.mask(x.index < 90, "<d>")),
    "missing values": ("price", lambda x: x.mask(x.index < 90)),
    "wrong values": ("price", lambda x: x.mask(x.index < 30, -999)),
}


@pytest.fixture(params=MODELS)
def job(request, directory):
    table = make_batch(0)
    MODELS[request.param].fit(table.drop(columns="sales"), table.sales).save("m.npz")
    return request.param


def test_a_clean_batch_passes_and_each_fault_is_named(cli, job):
    make_batch(1).to_csv("new.csv", index=False)
    assert cli("check m.npz new.csv --json").json["passed"] is True
    for kind, (column, damage) in FAULTS.items():
        batch = make_batch(1)
        batch.assign(**{column: damage(batch[column])}).to_csv("new.csv", index=False)
        faults = cli("check m.npz new.csv --json", 3).json["faults"]
        assert (column, kind) in [(x["column"], x["fault"]) for x in faults]


def test_suspects_report_and_max_share(cli, job):
    batch = make_batch(1)
    batch.loc[4, "size"] = 5000
    batch.loc[9, "price"] = np.inf
    batch.to_csv("new.csv", index=False)
    cli("check m.npz new.csv --suspects s.csv")
    suspects = pd.read_csv("s.csv").set_index("data_row")
    assert suspects.loc[[5, 10], "column"].tolist() == ["size", "price"]
    assert suspects.loc[10, "reason"] == "is infinite"
    batch.assign(kind="<b>").to_csv("new.csv", index=False)
    assert "--max-share is 0" in " ".join(
        cli("check m.npz new.csv --max-share 0 --report r.html", 3).out.split()
    )
    page = Path("r.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


def test_wrong_responses_are_listed(cli, job):
    batch = make_batch(1)
    batch.loc[:49, "sales"] *= 10
    batch.to_csv("new.csv", index=False)
    if job == "impute":
        assert "--target is not for" in cli("check m.npz new.csv --target sales", 1).err
    else:
        found = cli("check m.npz new.csv --target sales --json", 3).json
        assert [x["data_row"] for x in found["suspects"]] == list(range(1, 51))


def test_classes_ratings_and_matrices(cli):
    old, new = make_batch(0), make_batch(1)
    sr.MultiTaskClassifier("shop").fit(
        old[["shop", "size"]], np.where(old.sales > 92, "hi", "lo")
    ).save("m.npz")
    new.assign(sales=np.where(new.sales > 92, "lo", "hi")).to_csv("new.csv", index=False)
    cli("check m.npz new.csv")
    cli("check m.npz new.csv --target sales", 3)

    rng = np.random.default_rng(0)
    ratings = pd.DataFrame(np.indices((60, 40)).reshape(2, -1).T, columns=["user", "film"])
    ratings["stars"] = ratings.user / 20 + ratings.film / 20 + 0.1 * rng.normal(size=2400)
    sr.MatrixCompleter().fit(ratings[["user", "film"]][::3], ratings.stars[::3]).save("m.npz")
    ratings.assign(stars=ratings.stars.mask(ratings.index == 7, 50)).to_csv("new.csv", index=False)
    assert [
        x["data_row"] for x in cli("check m.npz new.csv --target stars --json").json["suspects"]
    ] == [8]
    ratings.assign(user=ratings.user + 1000).to_csv("new.csv", index=False)
    assert "user: new levels" in cli("check m.npz new.csv", 3).out

    X = rng.normal(size=(2, 300, 3, 3))
    sr.TraceRegressor().fit(X[0], X[0, :, 0, 0] + rng.normal(size=300)).save("m.npz")
    np.savez("new.npz", X=X[1], y=X[1, :, 0, 0])
    cli("check m.npz new.npz --target y")
    np.savez("new.npz", X=X[1] + 2 * np.eye(3))
    assert [x["column"] for x in cli("check m.npz new.npz --json", 3).json["faults"]] == [
        "x0",
        "x4",
        "x8",
    ]
