"""`Blocks` on a Dask cluster, and Dask data frames as blocks. Dask is imported only when used."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from steadyrank.core.blocks import Blocks, LocalBlocks, single_threaded_blas
from steadyrank.core.types import Array
from steadyrank.estimators.inputs.checks import (
    check_alignment,
    check_response,
    check_rows,
    check_weight_values,
)
from steadyrank.estimators.warn import warn_user

_BATCH = 8


@dataclass(frozen=True)
class Partition:
    """Some rows of the user's data. X is a pandas frame, and `given` has X, y and the weights
    as they came.
    """

    X: Any
    y: Any
    weights: Array | None
    given: tuple[Any, ...]


class _Held:
    """A value on a worker. Dask must not look inside it, but must know its size to spill it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        sizes = (
            getattr(leaf, "nbytes", 0) or sys.getsizeof(leaf) for leaf in _list_leaves(self.value)
        )
        return sum(sizes)


class ClusterBlocks[B](Blocks[B]):
    """Blocks as futures.

    Every step is kept in the task graph, so Dask can redo what a worker loses.
    """

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client, self.futures = client, futures

    def __len__(self) -> int:
        return len(self.futures)

    def apply[R](self, function: Callable[..., R], *args: Any) -> ClusterBlocks[R]:
        paired = {k: arg.futures for k, arg in enumerate(args) if isinstance(arg, ClusterBlocks)}
        common = [None if k in paired else arg for k, arg in enumerate(args)]
        (call,) = self._submit_tasks(_get_identity, [_Held((function, common, list(paired)))])
        name = getattr(function, "__name__", "step").strip("_<>")
        columns = [call] * len(self), self.futures, *paired.values()
        return ClusterBlocks(self.client, self._submit_tasks(_run_call, *columns, key=name))

    def gather(self) -> list[B]:
        # A worker loads all that it is asked for at once, even what it had to spill.
        batches = (self.futures[k : k + _BATCH] for k in range(0, len(self), _BATCH))
        return [held.value for batch in batches for held in self.client.gather(batch)]

    def regroup[R](
        self, function: Callable[..., Sequence[R]], count: int, *args: Any
    ) -> ClusterBlocks[list[R]]:
        cuts = self.apply(function, *args)
        # With sorted data nearly all pieces are empty. Those travel with the call, not as tasks.
        empty = cuts.map(_list_empty_pieces)
        requested = [(j, k) for j in range(len(cuts)) for k in range(count) if k not in empty[j]]
        sources = [cuts.futures[j] for j, _ in requested]
        pieces = self._submit_tasks(_get_piece, sources, [k for _, k in requested])
        full: list[list[Any]] = [[] for _ in range(count)]
        for (_, k), piece in zip(requested, pieces, strict=True):
            full[k].append(piece)
        fillers = [_Held([each.get(k) for each in empty]) for k in range(count)]
        return ClusterBlocks(self.client, self._submit_tasks(_collect_pieces, fillers, full))

    def _submit_tasks(
        self, function: Callable[..., _Held], *columns: Any, **options: Any
    ) -> list[Any]:
        with warnings.catch_warnings():
            # Arguments go as tasks, since scattered data would be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.map(function, *columns, pure=False, **options)


def is_dask(X: Any) -> bool:
    """Return whether X is a Dask data frame or series."""
    dd = sys.modules.get("dask.dataframe")
    return dd is not None and isinstance(X, dd.DataFrame | dd.Series)


def keep_object_columns() -> AbstractContextManager[Any]:
    """Return a context in which a new Dask frame keeps its objects, and does not make them text."""
    import dask

    return dask.config.set({"dataframe.convert-string": False})


def list_partitions(
    X: Any, y: Any, sample_weight: Any = None, *, numeric: bool = True
) -> Blocks[Partition]:
    """The partitions that have rows, on the active client, or in this process if there is none.

    With `numeric`, each `y` is a checked array of floats.
    """
    import dask

    # Dask's optimiser would merge the partitions of a narrow y, which then no longer match X's.
    columns = [X.to_delayed(optimize_graph=False)]
    for name, values in (("y", y), ("sample_weight", sample_weight)):
        if values is None and name != "y":
            columns.append([None] * X.npartitions)
        elif is_dask(values) and values.npartitions == X.npartitions:
            columns.append(values.to_delayed(optimize_graph=False))
        else:
            raise ValueError(f"With a Dask X, {name} must be a Dask series partitioned like X.")
    _warn_of_converted_columns(X, y)
    parts = [dask.delayed(_build_partition)(*part, numeric) for part in zip(*columns, strict=True)]
    client = _get_active_client()
    if client is None:
        kept = [held.value for held in dask.compute(*parts) if len(held.value.X)]
        blocks: Blocks[Partition] = LocalBlocks(kept)
    else:
        futures = client.compute(parts)
        lengths = ClusterBlocks[Partition](client, futures).map(_count_rows)
        blocks = ClusterBlocks(client, [f for f, n in zip(futures, lengths, strict=True) if n])
    if not len(blocks):
        raise ValueError("X has no rows.")
    return blocks


def as_series(
    given: tuple[Any, ...], parts: Blocks[Partition], values: Blocks[Array], name: str, dtype: Any
) -> Any:
    """Values that are mostly zero, one array for each partition, as a Dask series.

    Dask pairs two collections row by row only if one derives from the other; otherwise it joins
    them on an index, which may repeat. So the series is computed from the `given` X, y and
    weights. Its rows are recognised by their content, since the optimiser may merge partitions.
    """
    import dask
    import dask.dataframe as dd

    marks = parts.apply(_list_marks, values)
    if isinstance(marks, ClusterBlocks):
        pieces = marks.futures
    else:
        pieces = [dask.delayed(_Held(piece), traverse=False) for piece in marks.gather()]
    columns = [column for column in given if column is not None]
    if len({_list_sources(column) for column in columns}) > 1:
        # The optimiser would merge the partitions of each source in a way of its own.
        with keep_object_columns():
            columns = [
                dd.from_delayed(x.to_delayed(optimize_graph=False), x._meta, verify_meta=False)
                for x in columns
            ]
    X, *others = columns
    table = dask.delayed(_join_marks)(pieces, name)
    return X.map_partitions(
        _look_up_values, table, *others, meta=(name, dtype), enforce_metadata=False
    )


def map_rows(X: Any, function: Callable[[Any], Array], name: str | list[Any], dtype: Any) -> Any:
    """`function` of each partition of X, lazily: a series, or a frame if `name` is a list."""
    import dask

    meta = dict.fromkeys(name, dtype) if isinstance(name, list) else (name, dtype)
    call = dask.delayed(_Held((function, name, dtype)), traverse=False)
    return X.map_partitions(_map_partition, call, meta=meta, enforce_metadata=False)


def _warn_of_converted_columns(X: Any, y: Any) -> None:
    """Warn if `dask.dataframe.from_pandas` has turned objects such as dates into text."""
    import pandas as pd
    from pandas.api.types import infer_dtype

    for collection in (X, y):
        meta = pd.DataFrame(collection._meta)
        texts = [name for name, dtype in meta.dtypes.items() if isinstance(dtype, pd.StringDtype)]
        for step in collection.expr.walk():
            if type(step).__name__ != "FromPandas":
                continue
            source = pd.DataFrame(step.frame._data)
            for name in source.columns.intersection(texts):
                column = source[name]
                if column.dtype == object and infer_dtype(column) not in ("string", "empty"):
                    warn_user(
                        f"Dask has converted the objects in column {name!r} to text. To keep "
                        "their type, create the frame after "
                        "`dask.config.set({'dataframe.convert-string': False})`."
                    )


def _get_active_client() -> Any:
    distributed = sys.modules.get("distributed")
    try:
        return distributed.get_client() if distributed else None
    except ValueError:
        return None


def _build_partition(X: Any, y: Any, weights: Any, numeric: bool) -> _Held:
    given = tuple(column for column in (X, y, weights) if column is not None)
    if len(X):
        check_rows(y, len(X), "y")
        check_alignment(X, y, weights)
        y = check_response(y, len(X)) if numeric else y
        weights = None if weights is None else check_weight_values(weights, len(X))
    return _Held(Partition(X, y, weights, given))


def _count_rows(part: Partition) -> int:
    return len(part.X)


def _list_sources(collection: Any) -> frozenset[str]:
    return frozenset(step._name for step in collection.expr.walk() if not step.dependencies())


def _hash_rows(*columns: Any) -> Array:
    """Return a 64-bit hash of each row. Equal rows get equal results from a fit."""
    import pandas as pd

    hashes = [pd.util.hash_pandas_object(column, index=False).to_numpy() for column in columns]
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(hashes))), index=False).to_numpy()


def _list_marks(part: Partition, values: Array) -> tuple[Array, Array]:
    rows = np.flatnonzero(values)
    return _hash_rows(*(column.iloc[rows] for column in part.given)), values[rows]


def _join_marks(pieces: list[_Held], name: str) -> _Held:
    keys, values = (np.concatenate([piece.value[k] for piece in pieces]) for k in (0, 1))
    order = np.argsort(keys)
    return _Held((keys[order], values[order], name))


def _look_up_values(X: Any, table: _Held, *others: Any) -> Any:
    import pandas as pd

    keys, values, name = table.value
    found = np.zeros(len(X), values.dtype)
    if len(keys) and len(X):
        requested = _hash_rows(X, *others)
        indices = np.searchsorted(keys, requested).clip(max=len(keys) - 1)
        known = keys[indices] == requested
        found[known] = values[indices[known]]
    return pd.Series(found, X.index, name=name)


def _map_partition(frame: Any, call: _Held) -> Any:
    import pandas as pd

    function, name, dtype = call.value
    values = function(frame) if len(frame) else None
    if isinstance(name, list):
        return pd.DataFrame(values, frame.index, name, dtype)
    return pd.Series(values, frame.index, dtype, name)


def _run_call(call: _Held, block: _Held, *paired: _Held) -> _Held:
    function, common, indices = call.value
    args = list(common)
    for index, held in zip(indices, paired, strict=True):
        args[index] = held.value
    with single_threaded_blas:
        return _Held(function(block.value, *args))


def _get_identity(value: Any) -> Any:
    return value


def _get_piece(cut: _Held, k: int) -> _Held:
    return _Held(cut.value[k])


def _list_empty_pieces[R](cut: Sequence[R]) -> dict[int, R]:
    return {k: piece for k, piece in enumerate(cut) if not any(map(np.size, _list_leaves(piece)))}


def _collect_pieces(fillers: _Held, pieces: list[_Held]) -> _Held:
    full = iter(pieces)
    return _Held([next(full).value if filler is None else filler for filler in fillers.value])


def _list_leaves(value: Any) -> Iterator[Any]:
    """The arrays and frames inside a value."""
    if isinstance(getattr(value, "shape", None), tuple) and value.shape:
        yield value
    elif isinstance(value, Partition):
        yield from _list_leaves(value.given)
    elif is_dataclass(value) or isinstance(value, list | tuple):
        for item in value if isinstance(value, list | tuple) else vars(value).values():
            yield from _list_leaves(item)
