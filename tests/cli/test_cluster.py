import socket
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import steadyrank
from steadyrank.cli.jobs import cluster

STORES = "multitask parts --task store --target sales"


def split_table(name):
    return write_parts(pd.read_csv(name))


def write_parts(table):
    """The table as a directory of Parquet files, one of them empty."""
    Path("parts").mkdir()
    for k, rows in enumerate([slice(250), slice(0), slice(250, None)]):
        table[rows].to_parquet(f"parts/part.{k}.parquet", index=False)
    return table


@pytest.fixture
def scheduler():
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, scheduler_kwargs=quiet, **settings
    ) as local:
        yield f"--scheduler {local.scheduler_address}"


def test_local_workers_give_the_local_fit(cli):
    split_table("stores.csv")
    cli(f"{STORES} --rank 1 --model here --suspects here.csv --no-compare")
    cli(f"{STORES} --rank 1 --model there --suspects there.csv --report r.html --workers 2")
    np.testing.assert_allclose(
        steadyrank.load("there").coef_, steadyrank.load("here").coef_, rtol=1e-5
    )
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"))
    assert "Marlow" in cli("show there").out


def test_completion_and_prediction_on_a_running_cluster(cli, scheduler):
    table = split_table("ratings.csv")
    cli(f"complete parts --row viewer --column film --value rating --rank 2 --model m {scheduler}")
    cli(f"predict m parts --output out.csv {scheduler}")
    expected = table.assign(prediction=steadyrank.load("m").predict(table[["viewer", "film"]]))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


def test_workers_agree_on_folder_keys_and_on_spellings(cli, scheduler):
    table = pd.read_csv("stores.csv")
    table["month"] = np.array(["08", "09", "11"])[table.index % 3]
    table.loc[(table["store"] == "Ashford") & (table["month"] == "09"), "store"] = "ASHFORD"
    table.to_parquet("parts", partition_cols=["month"])
    cli(f"{STORES} --rank 1 --labels fold --model here --no-compare")
    cli(f"{STORES} --rank 1 --labels fold --model there {scheduler}")
    here, there = steadyrank.load("here"), steadyrank.load("there")
    assert "month=09" in there.coef_names_
    assert len(there.tasks_) == 20
    np.testing.assert_allclose(there.coef_, here.coef_, rtol=1e-4)


def test_missing_and_wrong_features_on_a_cluster(cli, scheduler):
    table = pd.read_csv("stores.csv")
    table["season"] = np.array(["dry", "wet", "cold"])[table.index % 3]
    table["day"] = pd.date_range("2020-01-01", periods=len(table))
    table.loc[:249, ["season", "rain_mm", "day"]] = None  # all of the first file
    table.loc[::11, "price"], table.loc[300, "price"] = np.nan, 1e5
    write_parts(table)
    for name, option in (("here", ""), ("there", scheduler)):
        cli(f"{STORES} --model {name} --suspects {name}_suspects.csv --no-compare {option}")
        cli(f"predict {name} parts --output {name}.csv {option}")
    assert steadyrank.load("there").feature_outliers_[300].any()
    for suffix in (".csv", "_suspects.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(f"there{suffix}"), pd.read_csv(f"here{suffix}"))


def test_an_unreachable_scheduler(cli, monkeypatch):
    split_table("stores.csv")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        error = cli(f"{STORES} --scheduler {address}", 1).err
    assert error == f"error: No Dask scheduler answered at {address} in 0.2 seconds.\n"


def test_a_missing_extra(cli, monkeypatch):
    split_table("stores.csv")
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "steadyrank[dask]" in cli(f"{STORES} --workers 2", 1).err


def test_an_output_inside_the_input_folder_is_refused(cli):
    split_table("stores.csv")
    assert "inside the input directory" in cli(f"{STORES} --suspects parts/bad.parquet", 1).err


def test_roles_weights_and_estimates_on_a_cluster(cli, scheduler):
    split_table("stores.csv")
    line = f"{STORES} --feature price --exposure footfall --weights staff_hours --no-compare"
    cli(f"{line} --effects here.csv --model m")
    cli(f"{line} --effects there.csv --suspects s.csv {scheduler}")
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"), rtol=1e-3)
    cli("predict m parts --output here.csv")
    cli(f"predict m parts --output there.csv {scheduler}")
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"))


def test_other_groups_on_a_cluster(cli, scheduler):
    table = pd.read_csv("stores.csv")
    write_parts(table.assign(shift=table.index % 3))
    line = f"{STORES} --other-group shift --other-group store:shift --no-compare"
    cli(f"{line} --coefficients here.csv")
    cli(f"{line} --coefficients there.csv {scheduler}")
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"), rtol=1e-3)


def test_curves_on_a_cluster(cli, scheduler):
    table = pd.read_csv("stores.csv")
    write_parts(table.assign(sales=table.sales + 300 * np.sin(table.rain_mm / table.rain_mm.std())))
    line = f"{STORES} --no-compare"
    cli(f"{line} --curves-file here.csv")
    cli(f"{line} --curves-file there.csv --report r.html {scheduler}")
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"), rtol=1e-3)
    assert "Plot: curves" in Path("r.html").read_text()


@pytest.mark.parametrize("dtype", ["float64", "string", "datetime64[us]"])
def test_an_empty_feature_is_refused_on_a_cluster(cli, scheduler, dtype):
    write_parts(pd.read_csv("stores.csv").assign(blank=pd.Series(dtype=dtype)))
    error = cli(f"{STORES} {scheduler}", 1).err
    assert "Column 'blank' of parts has no values." in error
    assert error == cli(STORES, 1).err


def test_workers_agree_on_the_reference_and_on_a_levels_spelling(cli, scheduler):
    table = pd.read_csv("stores.csv")
    shifts = np.array(["day", "late", "night"])[table.index % 3]
    write_parts(table.assign(shift=np.where(table.index < 250, np.char.upper(shifts), shifts)))
    options = "--labels fold --reference shift=night --interact price:shift --no-compare"
    cli(f"{STORES} {options} --effects here.csv")
    cli(f"{STORES} {options} --effects there.csv {scheduler}")
    actual, expected = pd.read_csv("there.csv"), pd.read_csv("here.csv")
    assert actual["term"].str.lower().tolist()[-2:] == ["price:shift=day", "price:shift=late"]
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-4)


def test_workers_keep_the_types_of_dates_decimals_and_unsigned_labels(cli, scheduler):
    table = pd.read_csv("stores.csv")[["store", "price", "sales"]]
    table["store"] = table["store"].factorize()[0].astype(np.uint64) + np.uint64(2**63)
    table["price"] = [Decimal(f"{price:.2f}") for price in table["price"]]
    table["day"] = pd.date_range("2024-01-01", periods=len(table)).date
    Path("parts").mkdir()
    table.to_parquet("parts/part.parquet")
    cli(f"{STORES} --no-curves --model local --no-compare")
    cli(f"{STORES} --no-curves --model remote {scheduler}")
    local, remote = map(steadyrank.load, ("local", "remote"))
    assert remote.coef_names_ == ["price", "day"]
    assert remote.tasks_.tolist() == sorted(set(table["store"].tolist()))
    np.testing.assert_allclose(remote.coef_, local.coef_, rtol=1e-5)
