"""`impute --group --time --draws`, and `multitask --draw`."""

import numpy as np
import pandas as pd
import pytest

import steadyrank as sr


@pytest.fixture
def table(directory):
    rng, shop = np.random.default_rng(0), np.arange(400) // 10
    table = pd.DataFrame({"shop": [f"{k:03}" for k in shop], "x": rng.normal(size=400).round(3)})
    table["y"] = (
        (table.x + 3 * rng.normal(size=40)[shop] + rng.normal(size=400))
        .round(3)
        .mask(rng.random(400) < 0.3)
    )
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(400) % 10, "D")
    table.to_csv("t.csv", index=False)
    return table


def test_groups_and_dates_fill_as_in_python(cli, table):
    cli("impute t.csv -o f.csv --group shop --time day --model m.npz --report r.html")
    cli("predict m.npz t.csv -o g.csv")
    cli("check m.npz t.csv")
    expected = sr.LowRankImputer(group="shop", time="day").fit_transform(table)
    for name in ("f.csv", "g.csv"):
        written = pd.read_csv(name, dtype={"shop": str})
        assert written.shop.equals(table.shop)
        np.testing.assert_allclose(written.y, expected.y, atol=1e-4)


def test_draws_are_pooled_and_never_fitted_as_one(cli, table):
    cli("impute t.csv -o d.csv --group shop --draws 4")
    line = "multitask d.csv --task shop --target y --drop day"
    for options in ("", "--drop draw"):
        assert "Give --draw draw" in cli(f"{line} {options}", 1).err
    assert "--model is for one model" in cli(f"{line} --draw draw --model m.npz", 1).err
    assert cli(f"{line} --draw draw --effects e.csv --json").json["n_draws"] == 4
    draws = pd.read_csv("d.csv", dtype={"shop": str}).groupby("draw")
    expected = sr.pool_effects(
        sr.MultiTaskRegressor("shop").fit(x[["shop", "x"]], x.y) for _, x in draws
    )
    np.testing.assert_allclose(pd.read_csv("e.csv", index_col="term"), expected, rtol=1e-5)
