import datetime
import decimal
import io
import json
import pickle
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import steadyrank
from steadyrank import families
from steadyrank.estimators.saving.codec import Decoder, Encoder
from steadyrank.estimators.saving.storage import ESTIMATORS

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("version*/*.npz"))
SAVED = next(path for path in FIXTURES if path.stem == "lasso")

LABELS = {
    "text": lambda k: ["007", "7", "NA", "", "é\0", "<b>"][k],
    "integers": lambda k: 2**53 + k,
    "big integers": lambda k: 10**30 + k,
    "booleans": lambda k: k % 2 == 0,
    "dates": lambda k: datetime.date(2024, 1, k + 1),
    "moments": lambda k: pd.Timestamp(2024, 1, 1, k, tz="Europe/Paris"),
    "times": lambda k: datetime.time(k),
    "durations": lambda k: datetime.timedelta(hours=k),
    "decimals": lambda k: decimal.Decimal(k) / 10,
    "uuids": lambda k: uuid.UUID(int=k),
    "tuples": lambda k: ("north", k),
    "bytes": lambda k: bytes([255, k]),
}


def reload_model(model, directory, **options):
    model.save(directory / "model")
    return steadyrank.load(directory / "model", **options)


def compute_predictions(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.predict(X)


def test_there_is_a_saved_file_of_each_estimator():
    assert {type(steadyrank.load(path)).__name__ for path in FIXTURES} == set(ESTIMATORS)


@pytest.mark.parametrize("kind", LABELS)
def test_every_type_of_label_survives(kind, tmp_path):
    rng = np.random.default_rng(0)
    first, second = rng.integers(6, size=(2, 120))
    task, other = (np.fromiter(map(LABELS[kind], k.tolist()), object) for k in (first, second))
    x = rng.normal(size=120)
    y = first + x + rng.normal(size=120)
    cases = [
        (steadyrank.MultiTaskRegressor("task"), {"task": task, "x": x}, y),
        (steadyrank.MultiTaskClassifier("task"), {"task": task, "x": x}, y > 2),
        (steadyrank.MatrixCompleter(rank=1), {"row": task, "column": other}, y),
    ]
    for model, X, target in cases:
        again = reload_model(model.fit(X, target), tmp_path)
        np.testing.assert_array_equal(again.predict(X), model.predict(X), strict=True)
        assert again.summary().to_dict() == model.summary().to_dict()


@pytest.mark.parametrize("name", ["RobustLasso", "TraceRegressor", "LowRankImputer"])
def test_the_other_estimators_survive_and_save_the_same_bytes(name, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.1, (60, 6))
    y = X[:, 0] + rng.normal(size=60)
    if name == "TraceRegressor":
        X = X.reshape(-1, 2, 3)
    elif name == "LowRankImputer":
        X[::7, 1] = np.nan
    else:
        X = pd.DataFrame(X).assign(kind=rng.choice(["007", "7"], 60))
    model = getattr(steadyrank, name)().fit(X, y)
    again = reload_model(model, tmp_path)
    np.testing.assert_array_equal(compute_predictions(again, X), compute_predictions(model, X))
    assert again.get_params() == model.get_params()
    again.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "model").read_bytes()


def test_families_are_saved_by_name(tmp_path):
    rng = np.random.default_rng(0)
    X = {"task": np.repeat([1, 2, 3], 40), "x": rng.normal(size=120)}
    y = rng.poisson(np.exp(0.3 * X["x"]))
    own = families.Link("mine", np.sinh, np.cosh)
    family = {1: "gaussian", 2: families.BUILT_IN["poisson"], 3: own}
    model = steadyrank.MultiTaskRegressor("task", family=family).fit(X, y)
    with pytest.raises(ValueError, match=r"'mine'.*families="):
        reload_model(model, tmp_path)
    again = reload_model(model, tmp_path, families=[own])
    assert again.family == family
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.times().map(lambda time: time.replace(fold=0)),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
)


@given(
    st.recursive(
        KEYS, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(KEYS, x), max_leaves=10
    )
)
def test_values_come_back_with_their_types(value):
    text = json.dumps(Encoder().encode_value(value), allow_nan=False)
    assert repr(Decoder({}, {}).decode_value(json.loads(text))) == repr(value)


def test_what_cannot_be_saved_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        steadyrank.RobustLasso().save(tmp_path / "model")
    model = steadyrank.load(SAVED)
    model.extra_ = print
    with pytest.raises(TypeError, match="cannot be saved"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def edit_archive(members=(), compression=zipfile.ZIP_STORED, **changes):
    """The bytes of a saved model with other members, or other entries in its header."""
    with zipfile.ZipFile(SAVED) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents["header.json"] = json.dumps(json.loads(contents["header.json"]) | changes)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in (contents | dict(members)).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_bytes(write, *arguments, **options):
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def build_header(shape, descr="<f8"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    return edit_archive({"0.npy": write_bytes(np.lib.format.write_array_header_1_0, header)})


REFUSED = {
    "empty": (b"", "not a steadyrank model"),
    "pickle": (pickle.dumps({}), "not a steadyrank model"),
    "other arrays": (write_bytes(np.savez, x=np.ones(3)), "not a steadyrank model"),
    "other format": (edit_archive(format="other"), "not a steadyrank model"),
    "newer": (edit_archive(format_version=99), "version 99.*Upgrade"),
    "huge array": (build_header((10**12,)), "declares the shape"),
    "huge and empty": (build_header((10**12, 0)), "declares the shape"),
    "huge and weightless": (build_header((10**12,), "<U0"), "declares the shape"),
    "huge objects": (edit_archive(state={"coef_": {"objects": [[10**12], []]}}), "valid model"),
    "compressed": (edit_archive(compression=zipfile.ZIP_DEFLATED), "compressed"),
    "pickled array": (edit_archive({"0.npy": write_bytes(np.save, np.array([{}]))}), "pickled"),
    "deep header": (edit_archive({"header.json": "[" * 10**5}), "damaged"),
    "other estimator": (edit_archive(estimator="load"), "not one of steadyrank's"),
    "other record": (edit_archive(state={"coef_": {"record": ["Popen", {}]}}), "valid model"),
    "other tag": (edit_archive(state={"coef_": {"call": "Popen"}}), "not part of the format"),
    "replaced method": (edit_archive(state={"predict": 1}, format_version=2), "not fitted state"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_get_a_clear_refusal(case, tmp_path):
    content, message = REFUSED[case]
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        steadyrank.load(tmp_path / "model")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = SAVED.read_bytes()
    for length in range(2, len(content), len(content) // 40):
        (tmp_path / "model").write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut short"):
            steadyrank.load(tmp_path / "model")


def test_a_changed_coefficient_is_noticed(tmp_path):
    coefficient = steadyrank.load(SAVED).coef_.max().tobytes()
    (tmp_path / "model").write_bytes(SAVED.read_bytes().replace(coefficient, bytes(8)))
    with pytest.raises(ValueError, match="damaged"):
        steadyrank.load(tmp_path / "model")
