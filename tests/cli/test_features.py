"""The commands on tables whose features have missing values and outlier cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

COMMANDS = ["lasso shops.csv --drop shop", "multitask shops.csv --task shop"]


@pytest.fixture
def shops(directory):
    rng = np.random.default_rng(0)
    price, kind = rng.normal(5, 1, 200).round(2), rng.choice(["new", "old"], 200)
    sales = (3 * price + 2 * (kind == "old") + rng.normal(0, 0.3, 200)).round(2)
    table = pd.DataFrame({"shop": np.arange(200) % 8, "price": price, "kind": kind, "sales": sales})
    table.loc[[3, 4], "price"], table.loc[5, "kind"], table.loc[9, "price"] = np.nan, None, 510
    table.to_csv("shops.csv", index=False)
    return table


@pytest.mark.parametrize("command", COMMANDS)
def test_gaps_are_counted_and_the_wrong_cell_is_named(cli, shops, command):
    files = "--suspects odd.csv --report page.html --model model.npz"
    summary = cli(f"{command} --target sales --json {files}").json
    (cell,) = summary["feature_outliers"]
    assert (summary["n_rows"], summary["n_feature_gaps"]) == (200, 3)
    assert (cell["data_row"], cell["feature"], cell["observed"]) == (10, "price", 510)
    assert cell["expected"] == pytest.approx(5, abs=0.7)
    assert pd.read_csv("odd.csv").set_index("data_row").suspect_feature[10] == "price"
    assert "Flagged feature cells" in Path("page.html").read_text("utf-8")
    cli("predict model.npz shops.csv --output all.csv")
    assert pd.read_csv("all.csv").prediction.notna().all()
    cli("predict model.npz shops.csv --output some.csv --drop-missing")
    assert pd.read_csv("some.csv").prediction.isna().sum() == 3


@pytest.mark.parametrize("command", COMMANDS)
def test_drop_missing_still_drops_and_a_gap_in_the_target_is_still_an_error(cli, shops, command):
    assert cli(f"{command} --target sales --json --drop-missing").json["n_rows"] == 197
    shops.assign(sales=shops.sales.mask(shops.index == 0)).to_csv("shops.csv", index=False)
    assert "--drop-missing" in cli(f"{command} --target sales", status=1).err
