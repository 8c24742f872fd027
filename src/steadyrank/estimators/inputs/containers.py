"""The containers that X may come in, reduced to a mapping of columns, a data frame or an array."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

# Of Dask, DuckDB, Ibis, Spark, an Arrow stream and an Arrow dataset. polars has `collect`.
_COLLECT_METHODS = "compute", "to_arrow_table", "to_pyarrow", "toArrow", "read_all", "to_table"


def convert_container(X: Any) -> Any:
    """Return records as a dict of columns, and an Arrow record batch as a table, so that their
    columns are matched by name. A key that a record lacks gives None. Any other X is unchanged.
    """
    refuse_lazy(X)
    if isinstance(X, nw.DataFrame):
        return X.to_native()
    if is_record_batch(X):
        return nw.dependencies.get_pyarrow().Table.from_batches([X])
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        return {name: X[name] for name in X.dtype.names}
    if not isinstance(X, list | tuple) or not X or not all(isinstance(x, Mapping) for x in X):
        return X
    return {name: [x.get(name) for x in X] for name in dict.fromkeys(k for x in X for k in x)}


def is_record_batch(X: Any) -> bool:
    pa = nw.dependencies.get_pyarrow()
    return pa is not None and isinstance(X, pa.RecordBatch)


def refuse_lazy(values: Any, name: str = "X") -> None:
    """Refuse a query or a stream, and name the method that collects its rows."""
    pa, values = nw.dependencies.get_pyarrow(), nw.to_native(values, pass_through=True)
    is_stream = pa is not None and isinstance(values, pa.RecordBatchReader)
    if (
        is_stream
        or hasattr(type(values), "to_table")
        or nw.dependencies.is_dask_dataframe(values)
        or isinstance(nw.from_native(values, pass_through=True), nw.LazyFrame)
    ):
        method = next((x for x in _COLLECT_METHODS if hasattr(type(values), x)), "collect")
        raise ValueError(
            f"{name} is lazy (a {type(values).__name__}). Collect it first, with `.{method}()`."
        )
