"""Files saved by earlier versions give the answers that those versions recorded."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadyrank

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("version*/*.npz"))
RECORDS = {path: json.loads(path.with_suffix(".json").read_text()) for path in FIXTURES}


def get_label(path):
    return f"{path.parent.name}/{path.stem}"


def read_rows(record):
    return pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else np.array(record["X"])


def assert_same(found, expected, name, share=1e-6):
    """Equal, or for floats within this share of their spread."""
    expected = np.array(expected)
    if expected.dtype.kind == "f":
        finite = expected[np.isfinite(expected)]
        radius = share * (np.std(finite) if finite.size > 1 else 0)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=radius, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)


def assert_methods(model, record, share, width=0.05):
    for name, expected in record["methods"].items():
        found = getattr(model, name)(read_rows(record))
        if name == "predict_interval":
            # Intervals rest on a summary of each task's covariance.
            ratios = np.diff(found) / np.diff(expected)
            assert abs(np.median(ratios) - 1) < width
            assert 0.8 < ratios.min() <= ratios.max() < 1.25
        elif isinstance(expected, dict):
            for column, values in expected.items():
                assert_same(found[column].tolist(), values, column)
        elif name in ("transform", "reconstruct"):
            assert np.abs((found - expected) / np.std(expected, axis=0)).max() < 0.02
        else:
            assert_same(found, expected, name, share)


@pytest.fixture(params=["as saved", "saved again"])
def load(request, tmp_path):
    def load_fixture(path):
        if request.param == "saved again":
            steadyrank.load(path).save(tmp_path / "again")
            path = tmp_path / "again"
        return steadyrank.load(path)

    load_fixture.again = request.param == "saved again"
    return load_fixture


@pytest.mark.parametrize("path", FIXTURES, ids=get_label)
def test_predictions_and_attributes(path, load):
    model, record = load(path), RECORDS[path]
    assert_methods(model, record, 1e-6)
    for name, expected in record["attributes"].items():
        found = getattr(model, name)
        if not (name == "corruption_" and load.again):
            assert_same(np.flatnonzero(found) if name == "outliers_" else found, expected, name)
    for name, columns in record.get("tables", {}).items():
        table = getattr(model, name)()
        # Since 0.3.0 a deviation is from the estimate in `effects_table`.
        for column, expected in ((c, x) for c, x in columns.items() if c != "deviation"):
            assert_same(table[column].to_numpy()[: len(expected)], expected, f"{name}.{column}")


def list_extended(method):
    paths = [p for p in FIXTURES if RECORDS[p].get("extended", {}).get("method") == method]
    return pytest.mark.parametrize("path", paths, ids=get_label)


@list_extended("fold_in")
def test_fold_in(path, load):
    record = RECORDS[path]["extended"]
    assert_methods(
        load(path).fold_in(read_rows(record), np.array(record["y"])), record, 0.02, width=0.1
    )


@list_extended("transfer")
def test_transfer(path, load):
    """New tasks are fitted by today's method under the saved prior, so they only come close."""
    record = RECORDS[path]["extended"]
    model = load(path).transfer(read_rows(record), np.array(record["y"]))
    methods, attributes = record["methods"], record["attributes"]
    if "predict_proba" in methods:
        found = model.predict_proba(read_rows(record))
        assert np.abs(found - methods["predict_proba"]).mean() < 0.1
    else:
        found, spread = model.predict(read_rows(record)), np.std(methods["predict"])
        np.testing.assert_allclose(found, methods["predict"], rtol=0.04, atol=0.05 * spread)
    if "predict_interval" in methods:
        ratios = np.diff(model.predict_interval(read_rows(record))) / np.diff(
            methods["predict_interval"]
        )
        # The recorded intervals of tasks with about as many rows as features were too narrow.
        assert 0.8 < ratios.min() <= ratios.max() < 1.45
    assert np.flatnonzero(model.outliers_).tolist() == attributes["outliers_"]
    if "coef_se_" in attributes:
        np.testing.assert_allclose(model.coef_se_, attributes["coef_se_"], rtol=0.5)
        assert np.median(model.coef_se_ / attributes["coef_se_"]) == pytest.approx(1)
