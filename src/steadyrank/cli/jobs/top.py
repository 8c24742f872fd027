"""The command `top`."""

from pathlib import Path

import steadyrank
from steadyrank.cli.files.outputs import stage_outputs
from steadyrank.cli.files.reader import open_sheet
from steadyrank.cli.files.writer import Destination, write_arrays
from steadyrank.cli.jobs.inputs import Layout
from steadyrank.cli.jobs.run import print_written, show_terminal_progress
from steadyrank.cli.jobs.samples import gather_samples
from steadyrank.cli.options import Reading
from steadyrank.core.progress import track_stage
from steadyrank.estimators.display.describe import get_job


def write_top_table(
    source: Path,
    exclude: Path | None,
    output: Path,
    count: int,
    as_json: bool,
    raw_text: bool,
    reading: Reading,
) -> None:
    inputs = [source, exclude] if exclude else [source]
    with stage_outputs({"--output": output}, inputs) as draft, show_terminal_progress():
        model, seen = steadyrank.load(source), None
        if get_job(model) != "complete":
            raise ValueError(
                f"`top` needs a model from `complete`, and {source} holds a {type(model).__name__}."
            )
        if exclude:
            layout = Layout.from_model(model)
            with open_sheet(exclude, reading) as sheet:
                # Without names, the labels are the first two columns, as in a table of entries.
                cells = layout.read_columns(sheet, sheet.names[2:])
                seen = gather_samples(sheet, cells, names=layout.keys).X
        with track_stage("ranking"):
            table = model._list_top_cells(count, seen)
        write_arrays(table, Destination(output, draft["--output"], raw_text))
    rows = len(table["row"])
    print_written(model, rows, output, as_json)
