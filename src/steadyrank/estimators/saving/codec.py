"""Fitted state to JSON values and plain arrays, and back.

None, booleans, finite floats, text and lists stand for themselves. Everything else is an object
with one key, which says what it is: `{"tuple": [1, 2]}`.
"""

import dataclasses
import datetime
import decimal
import math
import sys
import uuid
from collections.abc import Callable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.saving.archive import ModelFileError

# Each tag's type, and how a value goes to JSON and back. A datetime is also a date, so it is first.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, lambda x: x.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


class Encoder:
    """Turns values into JSON, and collects the `arrays` that the JSON refers to by name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode_value(self, value: Any, name: str = "") -> Any:
        """An array is called `name`, and those in a longer list `name.0`, `name.1` and so on."""
        if isinstance(value, np.ndarray):
            return self._encode_array(value, name)
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, value.tobytes().hex()]}
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if type(value) is list:
            single = len(value) == 1
            return [
                self.encode_value(x, name if single else f"{name}.{k}") for k, x in enumerate(value)
            ]
        if type(value) is tuple:
            return {"tuple": self.encode_value(list(value), name)}
        if isinstance(value, Mapping):
            return {"dict": self.encode_value([list(pair) for pair in value.items()], name)}
        for tag, (kind, write, _) in _SCALARS.items():
            if isinstance(value, kind):
                return {tag: write(value)}
        return self._encode_other(value)

    def _encode_array(self, array: Array, name: str) -> Any:
        if array.dtype.hasobject:
            return {"objects": [array.shape, self.encode_value(array.ravel().tolist(), name)]}
        self.arrays[name] = array
        return {"array": name}

    def _encode_other(self, value: Any) -> Any:
        kind, pandas = type(value), sys.modules.get("pandas")
        if pandas and kind is pandas.Interval:
            return {"interval": self.encode_value([value.left, value.right, value.closed])}
        if pandas and kind is pandas.Period:
            return {"period": [value.ordinal, value.freqstr]}
        if isinstance(value, _import_families().Family):
            return {
                "family"
                if _import_families().BUILT_IN.get(value.name) == value
                else "own_family": value.name
            }
        raise TypeError(
            f"A value of type {kind.__name__} cannot be saved. If it is a label, convert the "
            "labels to text, numbers or dates before fitting."
        )


@dataclasses.dataclass(frozen=True)
class Decoder:
    """The inverse of `Encoder`. `own_families` are the user's own, by name."""

    arrays: Mapping[str, Array]
    own_families: Mapping[str, Any]

    def decode_value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode_value(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "array":
                return self.arrays[str(content)]
            case "scalar":
                dtype = np.dtype(content[0])
                return (
                    np.frombuffer(bytes.fromhex(content[1]), dtype)[0]
                    if dtype.itemsize
                    else dtype.type()
                )
            case "objects":
                shape, items = content
                return np.fromiter(self.decode_value(items), object, len(items)).reshape(shape)
            case "tuple":
                return tuple(self.decode_value(content))
            case "dict":
                return dict(self.decode_value(content))
            case "record":  # of format version 1
                return SimpleNamespace(
                    **{name: self.decode_value(x) for name, x in content[1].items()}
                )
            case "interval":
                return _build_interval(*self.decode_value(content))
            case "period":
                return import_module("pandas").Period(ordinal=content[0], freq=content[1])
            case "family":
                return _import_families().BUILT_IN[content]
            case "own_family":
                return self._get_own_family(content)
            case _ if tag in _SCALARS:
                return _SCALARS[tag][2](content)
        raise ValueError(f"it asks for {str(value)[:60]}, which is not part of the format")

    def _get_own_family(self, name: str) -> Any:
        if name not in self.own_families:
            raise ModelFileError(
                f"This model uses your own family {name!r}, whose functions are not in the file. "
                "Load it in Python with steadyrank.load(path, families=[your_family])."
            )
        return self.own_families[name]


def _build_interval(left: Any, right: Any, closed: str) -> Any:
    pandas = import_module("pandas")
    if isinstance(left, datetime.datetime):
        # The ends must be in one zone, and daylight saving can give them different offsets.
        left, right = (pandas.to_datetime(x, utc=x.tzinfo is not None) for x in (left, right))
    elif isinstance(left, datetime.timedelta):
        left, right = map(pandas.Timedelta, (left, right))
    return pandas.Interval(left, right, closed)


def _import_families() -> Any:
    """Imported late, so that models without a family load without numba's help."""
    return import_module("steadyrank.core.families")
