"""Saving and loading fitted estimators, without pickle."""

import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import steadyrank
from steadyrank.estimators.saving import archive
from steadyrank.estimators.saving.archive import ModelFileError
from steadyrank.estimators.saving.codec import Decoder, Encoder
from steadyrank.estimators.saving.state import drop_transient, read_state, write_state

ESTIMATORS = (
    "LowRankImputer",
    "MatrixCompleter",
    "MultiTaskClassifier",
    "MultiTaskRegressor",
    "RobustLasso",
    "RobustLassoClassifier",
    "TraceRegressor",
)
# For each older format version, the module whose `upgrade` leads to the next.
_UPGRADES = {1: "steadyrank.estimators.saving.version1", 2: "steadyrank.estimators.saving.version2"}


def save_estimator(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to exactly `path`."""
    check_is_fitted(model)
    name = type(model).__name__
    if name not in ESTIMATORS or type(model) is not getattr(steadyrank, name):
        raise TypeError(f"Only steadyrank's own estimators can be saved, and {name} is not one.")
    encoder = Encoder()
    settings = model.get_params(deep=False)
    header = {
        "written_by": steadyrank.__version__,
        "estimator": name,
        "settings": {
            key: encoder.encode_value(_simplify_setting(x), f"settings.{key}")
            for key, x in settings.items()
        },
        "state": {
            key: encoder.encode_value(value, key) for key, value in write_state(model).items()
        },
    }
    archive.write_archive(path, header, encoder.arrays)


def _simplify_setting(value: Any) -> Any:
    """Return a setting in the types of the format.

    A collection such as a pandas Index becomes a list. A cross-validation splitter or an iterator
    becomes None, since only `fit` uses it and the format holds no code.
    """
    if isinstance(value, str | bytes | np.ndarray | np.generic):
        return value
    if isinstance(value, Iterator) or hasattr(value, "get_n_splits"):
        return None
    if isinstance(value, Mapping):
        return {key: _simplify_setting(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return value
    if isinstance(value, Iterable):
        items = [_simplify_setting(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return drop_transient(value)


def load(path: str | os.PathLike[str], *, families: Iterable[Any] = ()) -> Any:
    """Read an estimator that `save_estimator` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or path
        The model file.
    families : iterable of Family
        Your own families or links that the model uses. The file holds only their names.

    Raises
    ------
    ValueError
        If the file is damaged, is another program's, or has a newer format.
    """
    header, arrays = archive.read_archive(path)
    decoder = Decoder(arrays, {family.name: family for family in families})
    try:
        return _build_estimator(header, decoder)
    except ModelFileError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelFileError(
            f"{os.fspath(path)} does not describe a valid model: {error}."
        ) from None


def _build_estimator(header: dict[str, Any], decoder: Decoder) -> Any:
    if header["estimator"] not in ESTIMATORS:
        raise ValueError(f"{header['estimator']!r} is not one of steadyrank's estimators")
    kind = getattr(steadyrank, header["estimator"])
    model = kind(**{key: decoder.decode_value(value) for key, value in header["settings"].items()})
    state = {key: decoder.decode_value(value) for key, value in header["state"].items()}
    dropped: dict[str, Any] = {}
    for version in range(header["format_version"], archive.FORMAT_VERSION):
        upgrade = import_module(_UPGRADES[version]).upgrade_state
        state, more = upgrade(header["estimator"], state, model.get_params(deep=False))
        dropped |= more
    read_state(model, state)
    vars(model).update(dropped)
    return model
