"""Running a command on Dask. Each worker reads its own rows, with the reader of all commands."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from steadyrank.cli.files.parquet import ParquetSheet, Part
from steadyrank.cli.files.sheet import Sheet
from steadyrank.cli.files.sql import open_connection
from steadyrank.cli.files.writer import Batch, write_sheet
from steadyrank.cli.jobs.run import Run
from steadyrank.cli.jobs.samples import Extract
from steadyrank.cli.jobs.suspects import CellNotes, collect_cell_notes, format_cell_notes
from steadyrank.cli.options import Cluster, Reading
from steadyrank.cli.terminal import print_message
from steadyrank.core.progress import track_stage, track_steps
from steadyrank.estimators.cluster import keep_object_columns
from steadyrank.estimators.saving.atomic import create_temporary_directory

CONNECT_SECONDS = 5
_PART_CELLS = 4_000_000
_TARGET, _WEIGHTS = "__target__", "__weights__"


class Spread:
    """A Parquet table as the lazy `X`, `y` and `weights`, indexed by the row in the table."""

    def __init__(self, client: Any, sheet: ParquetSheet, extract: Extract) -> None:
        import dask.dataframe as dd

        self._client = client
        self._parts = sheet.split_parts(max(1000, _PART_CELLS // len(sheet.names)))
        read = partial(_read_part, title=sheet.title, reading=sheet.reading, extract=extract)
        meta, self._empty_in_first_part = client.submit(
            _summarize_part, read, self._parts[0]
        ).result()
        with keep_object_columns():
            frame = dd.from_map(read, self._parts, meta=meta)
        self.X = frame[[name for name in meta.columns if name not in (_TARGET, _WEIGHTS)]]
        self.y = frame[_TARGET] if _TARGET in meta.columns else None
        self.weights = frame[_WEIGHTS] if _WEIGHTS in meta.columns else None

    def find_empty_columns(self) -> list[str]:
        """Return the columns of `X` that have no value in any part."""
        if not self._empty_in_first_part:
            return []
        counts = self.X[self._empty_in_first_part].count().compute()
        return [name for name in self._empty_in_first_part if not counts[name]]

    def iterate_batches(
        self, columns: dict[str, Any], only: Any = None, notes: CellNotes | None = None
    ) -> Iterator[Batch]:
        """Lazy series that match `X`, brought to the client a few parts at a time.

        `only` is a series of flags that selects rows. Rows that have `notes` are selected too.
        """
        notes = notes or {}
        noted_rows, row_count = np.array(list(notes), int), 0
        lazy = [self.X.index, *columns.values(), *([] if only is None else [only])]
        pieces = list(zip(*(series.to_delayed() for series in lazy), strict=True))
        step = max(1, sum(self._client.nthreads().values()))
        for start in track_steps(range(0, len(pieces), step), "collecting results"):
            futures = [self._client.compute(list(piece)) for piece in pieces[start : start + step]]
            for part, found in zip(self._parts[start:], self._client.gather(futures), strict=False):
                index, *values = map(np.asarray, found)
                positions = row_count + np.arange(len(index))
                row_count += len(index)
                kept = (
                    slice(None) if only is None else values.pop() | np.isin(positions, noted_rows)
                )
                new = {name: column[kept] for name, column in zip(columns, values, strict=True)}
                if only is not None:
                    new = (
                        {"data_row": index[kept] + 1}
                        | new
                        | format_cell_notes(notes, positions[kept])
                    )
                yield Batch(part.stop - part.start, index[kept] - part.first_row, new)


@contextmanager
def distribute_sheet(sheet: Sheet, extract: Extract, cluster: Cluster) -> Iterator[Spread]:
    """The sheet on the cluster that the options name, which is the active one in this block."""
    if cluster.workers and cluster.scheduler:
        raise ValueError("Give --workers or --scheduler, not both.")
    if not isinstance(sheet, ParquetSheet):
        raise ValueError(f"Workers read Parquet files or a directory of them, not {sheet.title}.")
    if not all(map(find_spec, ("dask", "distributed", "pandas"))):
        raise ValueError("--workers and --scheduler need Dask: pip install 'steadyrank[dask]'")
    with ExitStack() as stack:
        with track_stage("starting Dask"):
            client = _connect_client(cluster, stack)
        yield Spread(client, sheet, extract)


def fit_spread(
    model: Any, sheet: Sheet, extract: Extract, cluster: Cluster, run: Run, subject: str
) -> None:
    """Fit and finish on a cluster, with all that can be done without holding the data."""
    if run.results.compare:
        print_message("note", "There is no held-out comparison on a cluster.")
    with distribute_sheet(sheet, extract, cluster) as data:
        if empty := data.find_empty_columns():
            raise ValueError(f"Column {empty[0]!r} of {sheet.title} has no values.")
        model.fit(data.X, data.y, data.weights)
        if destination := run.get_table_path("--suspects"):
            batches = data.iterate_batches(
                {"prediction": model.predict(data.X)}, model.outliers_, collect_cell_notes(model)
            )
            write_sheet(sheet, destination, batches, only_rows=True)
        run.finish_command(model, subject)


def _connect_client(cluster: Cluster, stack: ExitStack) -> Any:
    import dask
    from distributed import Client, LocalCluster

    # A worker's error reaches the user through the client; its log would add a traceback.
    stack.enter_context(dask.config.set({"logging.distributed": "critical"}))
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    if cluster.scheduler:
        try:
            return stack.enter_context(Client(cluster.scheduler, timeout=CONNECT_SECONDS))
        except OSError:
            raise ValueError(
                f"No Dask scheduler answered at {cluster.scheduler} in {CONNECT_SECONDS} seconds."
            ) from None
    local = LocalCluster(
        n_workers=cluster.workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Dask serves HTTP even without a dashboard, by default on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(stack.enter_context(create_temporary_directory())),
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(Client(stack.enter_context(local)))


def _summarize_part(read: Callable[[Part], Any], part: Part) -> tuple[Any, list[str]]:
    """Return a part's frame without rows, and its input columns that have no value."""
    frame = read(part)
    inputs = frame.drop(columns=[_TARGET, _WEIGHTS], errors="ignore")
    return frame.iloc[:0], [name for name, count in inputs.count().items() if not count]


def _read_part(part: Part, *, title: str, reading: Reading, extract: Extract) -> Any:
    import pandas as pd

    with (
        create_temporary_directory() as scratch,
        open_connection(scratch) as connection,
    ):
        connection.execute("SET threads = 1")
        samples = extract(ParquetSheet(connection, part, title, reading))
    index = part.first_row + np.arange(part.stop - part.start)[samples.rows]
    further = {_TARGET: samples.y, _WEIGHTS: samples.weights}
    ordered = {name: pd.Categorical(samples.X[name], x) for name, x in samples.orders.items()}
    further = {name: x for name, x in further.items() if x is not None}
    return pd.DataFrame(samples.X | ordered | further, index)
