"""Results as a data frame, in whichever library the user has."""

from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.display.text import format_label


def build_frame(
    keys: dict[str, Array],
    names: list[str],
    values: Array | list[Array],
    backend: str | None,
    *,
    index: bool = True,
) -> Any:
    """A data frame of `values`, a matrix or a list of columns. With `index`, pandas gets the keys
    as its index, not as columns.
    """
    installed = (name for name in ("pandas", "polars", "pyarrow") if find_spec(name))
    backend = backend or next(installed, None)
    if backend is None:
        raise ImportError("A table needs pandas, polars or pyarrow; `coef_names_` has the labels.")
    columns: dict[str, Any] = {name: _to_portable_labels(x, backend) for name, x in keys.items()}
    for name, column in zip(names, values if isinstance(values, list) else values.T, strict=True):
        while name in columns:
            name += "_"
        columns[name] = column
    frame = nw.from_dict(columns, backend=import_module(backend))
    return (nw.maybe_set_index(frame, list(keys)) if index else frame).to_native()


def convert_objects(values: Array, backend: str) -> Any:
    """Return objects as polars or Arrow takes them. Integers may exceed 64 bits."""
    items = values.tolist()
    if not any(isinstance(x, int) and abs(x) >= 2**63 for x in items):
        return items
    if backend == "polars":
        return import_module(backend).Series(items, strict=False)
    return [None if x is None else Decimal(x) for x in items]


def _to_portable_labels(labels: Array, backend: str) -> Any:
    """Labels in a type that `backend` takes. polars has no unit between days and ms."""
    if backend != "pandas" and len(labels) and labels.dtype == object:
        if isinstance(labels[0], tuple) or type(labels[0]).__module__.startswith("pandas"):
            return [format_label(label) for label in labels]
        return convert_objects(labels, backend)
    if labels.dtype.kind in "Mm" and np.datetime_data(labels.dtype)[0] not in ("ms", "us", "ns"):
        return labels if labels.dtype == "M8[D]" else labels.astype(f"{labels.dtype.kind}8[ms]")
    return labels.tolist() if labels.dtype == object else labels
