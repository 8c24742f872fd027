"""A model file holds all of the declared state, and no training row."""

import dataclasses
import json
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadyrank as sr
from steadyrank.estimators.saving import records

GENERATE = Path(__file__).parents[1] / "fixtures" / "generate.py"
CASES = {name: case for name, *case in runpy.run_path(GENERATE)["cases"]()}


@pytest.fixture(scope="module", params=CASES)
def saved(request, tmp_path_factory):
    model, X, y, _ = CASES[request.param]
    path = tmp_path_factory.mktemp("state") / "model.npz"
    model.fit(X, y).save(path)
    return model, path


def flatten_value(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: flatten_value(item) for key, item in value.items()}
    return [flatten_value(item) for item in value] if isinstance(value, list) else value


def test_every_fitted_attribute_is_declared_and_comes_back(saved):
    model, path = saved
    declared = {name for part in model._state for name in part.attributes}
    assert vars(model).keys() - model.get_params().keys() <= declared
    before, after = flatten_value(vars(model)), flatten_value(vars(sr.load(path)))
    if "corruption_" in before:
        before["corruption_"] = np.where(model.outliers_, np.nan, 0)
    if "_repairs" in before:
        before["_repairs"]["expected"] = np.nan * model.feature_expectations_
    if "weights_" in before:
        before["weights_"] = None
    np.testing.assert_equal(after, before)


def test_a_file_that_lacks_any_entry_is_refused(saved, tmp_path):
    with zipfile.ZipFile(saved[1]) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members.pop("header.json"))
    for name in header["state"]:
        state = {key: value for key, value in header["state"].items() if key != name}
        with zipfile.ZipFile(tmp_path / "model", "w") as archive:
            archive.writestr("header.json", json.dumps(header | {"state": state}))
            for member, content in members.items():
                archive.writestr(member, content)
        with pytest.raises(ValueError, match=f"lacks '{name}'"):
            sr.load(tmp_path / "model")


def test_arrays_are_stored_under_their_names_and_must_agree(tmp_path):
    model = sr.load(GENERATE.parent / "version1" / "regressor.npz")
    model.save(tmp_path / "model")
    with np.load(tmp_path / "model") as arrays:
        np.testing.assert_array_equal(arrays["coef"], model.coef_)
        contents = {name: arrays[name] for name in arrays}
    with zipfile.ZipFile(tmp_path / "short", "w") as archive:
        archive.writestr("header.json", contents.pop("header.json"))
        for name, array in (contents | {"dispersion": contents["dispersion"][1:]}).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    with pytest.raises(ValueError, match="'dispersion' does not have the shape"):
        sr.load(tmp_path / "short")


def test_a_saved_curve_is_read_on_its_own_grid(tmp_path, monkeypatch):
    model = sr.load(GENERATE.parent / "version1" / "regressor.npz")
    model.save(tmp_path / "model")
    monkeypatch.setattr(records, "NODES", records.NODES[50:])
    old, new = (
        m._solutions[0].shared.model.noise.model.tails for m in (model, sr.load(tmp_path / "model"))
    )
    np.testing.assert_array_equal(new.inlier, old.inlier[50:])


@pytest.mark.parametrize("name", ["regressor", "rlmtl", "lasso", "trace", "completer"])
def test_the_file_does_not_tell_how_wrong_a_flagged_value_was(name, tmp_path):
    model, X, y, _ = CASES[name]
    y = np.array(y, float)
    y[7] = 987_654_321
    model.fit(X, y).save(tmp_path / "model")
    assert model.outliers_[7]
    with np.load(tmp_path / "model") as arrays:
        floats = [arrays[n] for n in arrays if n != "header.json" and arrays[n].dtype.kind == "f"]
    assert not any((np.abs(array / y[7] - 1) < 0.01).any() for array in floats)


def test_a_task_costs_a_few_numbers_for_each_feature_and_a_small_one_has_no_centre(tmp_path):
    rng = np.random.default_rng(0)
    task = np.append(np.arange(6000) % 200, [200, 201, 201])
    X = rng.normal(size=(len(task), 20))
    X, y = np.column_stack([task, X]), X[:, 0] + rng.normal(size=6003)
    sr.MultiTaskRegressor(0).fit(X[task < 100], y[task < 100]).save(tmp_path / "half")
    sr.MultiTaskRegressor(0).fit(X, y).save(tmp_path / "model")
    half, whole = ((tmp_path / name).stat().st_size for name in ("half", "model"))
    assert whole - half < 5 * 8 * 20 * 100
    assert half - (whole - half) < 100_000
    with np.load(tmp_path / "model") as arrays:
        assert not arrays["task_centres"][200:, 1:].any()


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut(np.arange(90) % 9, 3),
        pd.cut(pd.date_range("2024-03-01", periods=90, tz="Europe/Paris").as_unit("us"), 3),
        pd.period_range("2024-01", periods=3, freq="M").repeat(30),
    ],
    ids=["numbers", "moments", "periods"],
)
def test_bins_and_periods_are_saved(labels, tmp_path):
    x = np.random.default_rng(0).normal(size=(90, 2))
    X = pd.DataFrame({"task": labels, "kind": pd.Categorical(labels[::-1]), "x": x[:, 0]})
    model = sr.MultiTaskRegressor("task").fit(X, x.sum(axis=1))
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(sr.load(tmp_path / "model").predict(X), model.predict(X))
