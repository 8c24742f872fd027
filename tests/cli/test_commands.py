"""Each command on the example tables, whose truth is in examples/simulate.py."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadyrank

STORES = "multitask stores.csv --task store --target sales"


def test_multitask_finds_what_was_planted_and_agrees_with_the_library(cli):
    found = cli(f"{STORES} --model m.npz --suspects bad.csv --json").json
    stores = pd.read_csv("stores.csv")
    assert [row["task"] for row in found["outlier_tasks"]] == ["Marlow"]
    planted = np.flatnonzero(stores["sales"] > 4000) + 1
    assert set(planted) <= set(pd.read_csv("bad.csv")["data_row"])
    assert {row["data_row"] for row in found["outliers"][:8]} == set(planted)
    ours, separate, pooled = (row["believed_rmse"] for row in found["held_out"])
    assert ours < min(separate, pooled)

    cli("predict m.npz stores.csv --output out.csv --interval 0.9")
    out, X = pd.read_csv("out.csv"), stores.drop(columns="sales")
    model = steadyrank.MultiTaskRegressor("store").fit(X, stores["sales"])
    np.testing.assert_allclose(out["prediction"], model.predict(X), rtol=1e-9)
    np.testing.assert_allclose(out[["lower", "upper"]], model.predict_interval(X), rtol=1e-9)
    written = zip(
        *(Path(f).read_text().splitlines() for f in ("stores.csv", "out.csv")), strict=True
    )
    assert all(after.startswith(before + ",") for before, after in written)
    assert cli("show m.npz --json").json.items() <= found.items()


@pytest.mark.parametrize("names", [("no", "yes"), (0, 1), ("false", "true"), ("low", "mid", "top")])
def test_text_and_two_valued_targets_get_the_classifier(cli, names):
    stores = pd.read_csv("stores.csv")
    stores["sales"] = pd.qcut(stores["sales"], len(names), labels=names)
    stores.to_csv("stores.csv", index=False)
    assert cli(f"{STORES} --model m.npz --json").json["estimator"] == "MultiTaskClassifier"
    cli("predict m.npz stores.csv --output out.csv")
    out = pd.read_csv("out.csv", dtype={"sales": str, "prediction": str})
    assert (out["prediction"] == out["sales"]).mean() > 0.7
    np.testing.assert_allclose(out[[f"probability_{name}" for name in names]].sum(axis=1), 1)


def test_settings_reach_the_estimator(cli):
    cli(f"{STORES} --family poisson --method rlmtl --rank 2 --drop rain_mm --no-compare --model m")
    model = steadyrank.load("m")
    assert (model.family, model.method_, model.rank_) == ("poisson", "rlmtl", 2)
    assert "rain_mm" not in model.coef_names_


def test_transfer_adds_tasks_and_leaves_the_old_ones(cli):
    cli(f"{STORES} --model old.npz --no-compare")
    found = cli(
        "transfer old.npz new_stores.csv --target sales --model new.npz --report r.html --json"
    ).json
    assert [row["task"] for row in found["new_tasks"]] == ["Ventnor", "Whitby"]
    old, new = steadyrank.load("old.npz"), steadyrank.load("new.npz")
    np.testing.assert_array_equal(new.coef_[:20], old.coef_)


@pytest.mark.parametrize(
    "label",
    [
        lambda k: 2**53 + k,
        lambda k: datetime.date(2024, 1, k + 1),
        lambda k: pd.Timestamp(2024, 1, 1, k, tz="Asia/Tokyo"),
        lambda k: k > 0,
        lambda k: ["007", "7", "NA"][k],
        lambda k: [" a", "b ", "=1+1"][k],
        lambda k: ("north", k),
    ],
)
def test_a_model_from_the_library_predicts_on_a_csv(cli, label):
    rng = np.random.default_rng(0)
    group = np.arange(90) % 3
    X = pd.DataFrame({"task": [label(k) for k in group.tolist()], "x": rng.normal(size=90)})
    X["flag"], X["size"] = X["x"] > 0, pd.Categorical(rng.integers(3, size=90))
    model = steadyrank.MultiTaskRegressor("task").fit(X, 5 * group + rng.normal(size=90))
    model.save("m.npz")
    X[X.columns[::-1]].to_csv("in.csv", index=False)
    cli("predict m.npz in.csv --output out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(X), rtol=1e-12)


@pytest.mark.filterwarnings("default::steadyrank.estimators.inputs.labels.UnseenLabelWarning")
def test_labels_that_a_model_of_integers_has_not_seen(cli):
    X = {"task": np.arange(40) % 2 + 7, "x": np.sin(np.arange(40))}
    steadyrank.MultiTaskRegressor("task").fit(X, 10 * X["task"] + np.cos(np.arange(40))).save("m")
    Path("in.csv").write_text("task,x\n7,0\n7.0,0\n007,0\n99,0\n")
    assert "warning: 2 rows have a label" in cli("predict m in.csv --output out.csv").err
    seven, same, padded, new = pd.read_csv("out.csv")["prediction"]
    assert seven == same != padded == new
    Path("in.csv").write_text("task,x\nLeith,0\n")
    assert "another type" in cli("predict m in.csv --output out.csv", 1).err


def test_rows_with_gaps_are_counted_and_keep_their_place(cli):
    assay = pd.read_csv("assay.csv")
    assay.loc[[2, 5], "gene_5"] = np.nan
    assay.to_csv("assay.csv", index=False)
    assert "'gene_5' is empty in data row 3" in cli("lasso assay.csv --target gene_5", 1).err
    outcome = cli("lasso assay.csv --target potency --drop-missing --model m --json")
    assert "2 rows with a missing value" in outcome.err
    assert all(
        assay["potency"][row["data_row"] - 1] == row["observed"] for row in outcome.json["outliers"]
    )
    cli("predict m assay.csv --drop-missing --output out.csv")
    assert np.flatnonzero(pd.read_csv("out.csv")["prediction"].isna()).tolist() == [2, 5]


def test_lasso(cli):
    found = cli("lasso assay.csv --target potency --compare --json").json
    largest = {row["feature"] for row in found["coefficients"][:4]}
    assert largest == {"gene_5", "gene_18", "gene_31", "gene_52"}
    assert found["n_outliers"] == 8
    ours, *baselines = (row["believed_rmse"] for row in found["held_out"])
    assert ours < min(baselines) / 2


def test_no_robust_believes_every_row(cli):
    assert cli(f"{STORES} --no-robust --no-compare --model m --json").json["n_outliers"] == 0
    assert not steadyrank.load("m").robust
    new = pd.read_csv("new_stores.csv")
    new.assign(sales=new["sales"].mask(new.index == 0, 10**6)).to_csv("new.csv", index=False)
    assert cli("transfer m new.csv --target sales --no-robust --json").json["n_outliers"] == 0


@pytest.mark.parametrize(
    "line",
    [
        "lasso assay.csv --target potency",
        "trace scans.npz",
        "complete ratings.csv --row viewer --column film --value rating --rank 2",
        "impute sensors.csv --output out.csv --rank 2",
    ],
)
def test_no_robust_gives_squared_loss(cli, line):
    cli(f"{line} --no-robust --model m")
    assert steadyrank.load("m").delta == np.inf


def test_the_terminal_has_the_verdict_the_totals_and_the_pull_of_flagged_rows(cli):
    words = " ".join(cli(f"{STORES} --suspects bad.csv").out.split())
    sales = pd.read_csv("stores.csv")["sales"]
    inliers = sales.drop(pd.read_csv("bad.csv")["data_row"] - 1)
    assert f"move the mean from {inliers.mean():,.0f} to {sales.mean():,.0f}" in words
    assert "below the best baseline's" in words
    assert "Its predictions add up to" in words


@pytest.mark.parametrize(
    ("name", "line"),
    [("assay.csv", "lasso --target potency"), ("sensors.csv", "impute --output out.csv")],
)
def test_id_names_the_rows_and_is_no_feature(cli, name, line):
    table = pd.read_csv(name)
    table.assign(sample=[f"S{k + 1}" for k in table.index]).to_csv(name, index=False)
    found = cli(f"{line} {name} --id sample --suspects bad.csv --json").json["outliers"]
    assert found
    assert all(row["id"] == f"S{row['data_row']}" for row in found)
    assert found[0]["id"] in Path("bad.csv").read_text()


def test_group_labels_that_may_be_one_need_a_decision(cli):
    stores = pd.read_csv("stores.csv")
    stores.loc[0, "store"] = "ASHFORD"
    stores.to_csv("stores.csv", index=False)
    error = cli(STORES, 1).err
    assert all(word in error for word in ("'Ashford'", "'ASHFORD'", "--labels"))
    assert cli(f"{STORES} --no-compare --labels exact --json").json["n_tasks"] == 21
    cli(f"{STORES} --no-compare --labels fold --model m")
    model = steadyrank.load("m")
    assert (len(model.tasks_), model.tasks_[0], model.task_sizes_[0]) == (20, "Ashford", 30)
    assert "'ASHFORD'" in cli("predict m stores.csv --output out.csv", 1).err
    cli("predict m stores.csv --output out.csv --labels fold")
    first = stores[:1].assign(store="Ashford").drop(columns="sales")
    assert pd.read_csv("out.csv")["prediction"][0] == pytest.approx(model.predict(first)[0])


def test_a_date_is_a_trend_however_each_file_writes_it(cli):
    days, steps = pd.date_range("2024-01-01", periods=100), np.arange(100)
    table = pd.DataFrame({"day": days, "y": 2 * steps + 0.1 * np.sin(steps**2)})
    table[:80].to_csv("in.csv", index=False, date_format="%d/%m/%Y")
    table[80:].to_parquet("later.parquet")
    table[80:].to_csv("later.csv", index=False, date_format="%b %d, %Y")
    cli("lasso in.csv --target y --model m")
    for name in ("later.parquet", "later.csv"):
        cli(f"predict m {name} --output out.csv")
        np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], 2 * steps[80:], atol=0.5)


def test_classes_in_two_letter_cases_are_one(cli):
    stores = pd.read_csv("stores.csv")
    high = np.where(stores.index % 4, "Yes", "yes")
    stores.assign(sales=np.where(stores["sales"] > 1200, high, "No")).to_csv(
        "stores.csv", index=False
    )
    cli(f"{STORES} --no-compare --model m")
    assert steadyrank.load("m").classes_.tolist() == ["No", "Yes"]


def test_parquet_names_that_differ_in_case_stay_apart(cli):
    t = np.linspace(0, 1, 50)
    table = pd.DataFrame({"t": t, "T": 300 + 20 * t + 0.01 * np.sin(99 * t)})
    table.to_parquet("in.parquet")
    cli("lasso in.parquet --target T --model m")
    cli("predict m in.parquet --output out.parquet")
    out = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(out[["t", "T"]], table)
    np.testing.assert_allclose(out["prediction"], table["T"], atol=0.1)


def test_trace_reads_arrays_and_tables_alike(cli):
    with np.load("scans.npz") as scans:
        X, y = scans["X"].astype(float), scans["y"]
    np.save("X.npy", X)
    np.save("y.npy", y)
    pd.DataFrame(X.reshape(-1, 64)).assign(y=y).to_csv("flat.csv", index=False)
    expected = steadyrank.TraceRegressor().fit(X, y).predict(X)
    for fit, new in [
        ("scans.npz", "flat.csv --drop y"),
        ("X.npy --target y.npy", "X.npy"),
        ("flat.csv --shape 8 8", "scans.npz"),
    ]:
        assert cli(f"trace {fit} --model m --json").json["n_outliers"] == 12
        cli(f"predict m {new} --output out.csv")
        np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, atol=0.01)
    assert "--shape" in cli("trace flat.csv", 1).err
    assert "--target FILE.npy" in cli("trace X.npy", 1).err
    assert "no array 'z'" in cli("trace scans.npz --target z", 1).err


def test_complete(cli):
    line = "complete ratings.csv --row viewer --column film --value rating"
    found = cli(f"{line} --model m --suspects bad.csv --compare --json").json
    ratings = pd.read_csv("ratings.csv")
    assert set(np.flatnonzero(ratings["rating"] > 15) + 1) <= set(
        pd.read_csv("bad.csv")["data_row"]
    )
    ours, *baselines = (row["believed_rmse"] for row in found["held_out"])
    assert ours < min(baselines)
    ratings[["film", "viewer"]].to_parquet("cells.parquet")
    cli("predict m cells.parquet --output out.parquet")
    expected = steadyrank.load("m").predict(ratings[["viewer", "film"]])
    np.testing.assert_array_equal(pd.read_parquet("out.parquet")["prediction"], expected)


def test_impute_changes_only_gaps_unless_it_is_to_repair(cli):
    def read_cells(name):
        return pd.read_csv(name, dtype=str, na_filter=False)

    before = read_cells("sensors.csv").assign(
        id=[str(k % 7) for k in range(150)],
        serial=[str(45292 + k) for k in range(150)],
        ok=["true", "", "false"] * 50,
    )
    before.to_csv("in.csv", index=False)
    line = "impute in.csv --keep id --output out.csv --suspects bad.csv --model m --json"
    found = cli(f"{line} --compare").json
    gaps = before == ""
    pd.testing.assert_frame_equal(read_cells("out.csv") != before, gaps)
    assert found["n_columns"] == 13
    assert found["n_filled"] == gaps.sum().sum()
    assert found["held_out"][0]["believed_rmse"] < found["held_out"][1]["believed_rmse"] / 2
    cli("predict m in.csv --output again.csv")
    pd.testing.assert_frame_equal(read_cells("again.csv") != before, gaps)

    cli(f"{line} --repair")
    changed = ((read_cells("out.csv") != before) & ~gaps).stack()
    bad = pd.read_csv("bad.csv")
    assert set(changed[changed].index) == set(zip(bad["data_row"] - 1, bad["column"], strict=True))
    assert len(bad) >= 10


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("multitask stores.csv --task stor --target sales", 1, "Did you mean 'store'?"),
        ("multitask stores.csv --task sales --target sales", 1, "both name the column"),
        ("multitask stores.csv --task store", 2, "--target"),
        (f"{STORES} --method best", 2, "rlmtl"),
        (f"{STORES} --rank 99", 1, "rank must be"),
        ("lasso nowhere.csv --target y", 1, "nowhere.csv: No such file"),
        ("lasso stores.csv --target store --numbers", 1, "'Ashford' in data row 1"),
        (f"{STORES} --task price", 2, "--task takes one column"),
        (f"{STORES} --id name", 1, "no column 'name'"),
        (f"{STORES} --sheet A", 1, "--sheet is for workbooks"),
        ("impute sensors.csv --output o.csv --repair --no-robust", 1, "flags none"),
        ("show stores.csv", 1, "not a steadyrank model"),
        (f"{STORES} --model stores.csv", 1, "also an input"),
        (f"{STORES} --model a --report ./a", 1, "its own file"),
        (f"{STORES} --report absent/r.html", 1, "absent/r.html: No such file"),
        ("impute sensors.csv --output out.xls", 1, "workbook"),
        (f"{STORES} --workers 1", 1, "Parquet"),
    ],
)
def test_mistakes_get_a_short_message_and_change_nothing(cli, directory, line, status, message):
    before = {path: path.stat().st_mtime_ns for path in directory.iterdir()}
    assert message in cli(line, status).err
    assert {path: path.stat().st_mtime_ns for path in directory.iterdir()} == before


def test_too_many_features_are_refused_before_they_are_read(cli):
    Path("wide.csv").write_text(",".join(f"c{k}" for k in range(2502)) + "\n" + "x," * 2501 + "x\n")
    assert (
        "2,500 features; the limit is 2,000"
        in cli("multitask wide.csv --task c0 --target c1", 1).err
    )


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_to_an_input_is_no_output(cli, link):
    link(Path("other.csv"), "sensors.csv")
    assert "also an input" in cli("impute sensors.csv --output other.csv", 1).err
