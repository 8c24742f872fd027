"""`multitask --time` and `update`."""

import numpy as np
import pandas as pd
import pytest

import steadyrank

FIT = "multitask shops.csv --task shop --target takings --time date"


def test_the_comparison_is_with_naive_forecasts_of_the_last_periods(cli, directory):
    outcome = cli(f"{FIT} --json --report page.html")
    errors = {row["model"]: row["rmse"] for row in outcome.json["held_out"]}
    wide = pd.read_csv("shops.csv").pivot(index="date", columns="shop", values="takings").to_numpy()
    known, held_out = wide[:-8], wide[-8:]
    seasonal = known[-7:][np.arange(8) % 7]
    assert errors["last value"] == pytest.approx(np.sqrt(np.mean((held_out - known[-1]) ** 2)))
    assert errors["seasonal naive"] == pytest.approx(np.sqrt(np.mean((held_out - seasonal) ** 2)))
    assert errors["this model"] < 20
    assert outcome.json["last_period"] == "2024-03-31"
    assert 'alt="Plot: forecasts"' in (directory / "page.html").read_text("utf-8")
    assert "warning" not in outcome.err


@pytest.mark.parametrize("options", ["--time date", "--drop date"])
def test_update_is_partial_fit(cli, options):
    cli(f"multitask shops.csv --task shop --target takings {options} --model old.npz --no-compare")
    cli("update old.npz shops_next_week.csv --target takings --model new.npz --compare")
    X = pd.read_csv("shops_next_week.csv", parse_dates=["date"])
    y = X.pop("takings")
    expected = steadyrank.load("old.npz").partial_fit(X, y).predict(X)
    np.testing.assert_allclose(steadyrank.load("new.npz").predict(X), expected)


def test_rows_that_the_model_has_are_refused(cli, directory):
    cli(f"{FIT} --model old.npz --no-compare")
    error = cli("update old.npz shops.csv --target takings --model new.npz", status=1).err
    assert "new row at 2024-01-01, but the model has it up to 2024-03-31" in error
    assert not (directory / "new.npz").exists()


def test_a_missing_time_names_its_column(cli):
    table = pd.read_csv("shops.csv")
    table.assign(date=table.date.where(table.index != 7)).to_csv("shops.csv", index=False)
    assert "'date'" in cli(FIT, status=1).err


@pytest.mark.parametrize("options", ["--target busy", "--target count --exposure hours"])
def test_classes_and_counts_have_naive_forecasts_too(cli, options):
    table = pd.read_csv("shops.csv").assign(hours=lambda x: 1 + x.index % 3)
    table = table.assign(
        busy=np.where(table.takings > 540, "yes", "no"), count=table.hours * table.takings // 200
    )
    table.to_csv("more.csv", index=False)
    rows = cli(
        f"multitask more.csv --task shop --time date --feature discount {options} --json"
    ).json["held_out"]
    ours, *naive = (row.get("log_loss") or row["believed_deviance"] for row in rows)
    assert ours < min(naive) < np.inf
