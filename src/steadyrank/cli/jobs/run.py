"""What every fitting command does around its fit: files, progress, summary and report."""

import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from steadyrank.cli.files.outputs import stage_outputs
from steadyrank.cli.files.reader import STREAM
from steadyrank.cli.files.writer import Destination
from steadyrank.cli.jobs.held_out import Comparison
from steadyrank.cli.options import Results
from steadyrank.cli.terminal import print_message
from steadyrank.core.progress import track_stage
from steadyrank.estimators.display.progress import show_progress
from steadyrank.estimators.display.summary import Fact, Listing, Summary
from steadyrank.estimators.display.text import format_count


class Run:
    """The outputs of one command, which are drafts until it has succeeded."""

    summary: Summary

    def __init__(self, results: Results, tables: Mapping[str, Path | None]) -> None:
        self.results = results
        self.paths = {
            **tables,
            "--model": results.model,
            "--report": results.report,
            "--suspects": results.suspects,
        }
        self.drafts: dict[str, Path] = {}

    def get_table_path(self, option: str) -> Destination | None:
        """Return the destination of the table that `option` requests, if it was given."""
        name = self.paths[option]
        return (
            None if name is None else Destination(name, self.drafts[option], self.results.raw_text)
        )

    def finish_command(
        self,
        model: Any,
        subject: str,
        *listings: Listing | None,
        comparison: Comparison | None = None,
        facts: Sequence[Fact] = (),
        X: Any = None,
        y: Any = None,
    ) -> None:
        """Save and report the model. `X` and `y` are its training data, if they are in memory."""
        if comparison:
            facts, listings = [*facts, *comparison.facts], (*listings, comparison.listing)
        self.summary = model.summary().merge_items(facts, listings)
        if self.results.model:
            model.save(self.drafts["--model"])
        if self.results.report:
            from steadyrank.report.page import render_report  # slow to import

            try:
                with track_stage("drawing the report"):
                    page = render_report(model, self.summary, subject, X, y)
                self.drafts["--report"].write_text(page, encoding="utf-8")
            except Exception as error:
                error.add_note(
                    "The fit succeeded, but its report failed, so nothing was saved and earlier "
                    "files are unchanged. To keep the fit, run it again without --report."
                )
                raise


@contextmanager
def start_run(
    results: Results,
    *inputs: Path,
    output: Path | None = None,
    tables: Mapping[str, Path | None] | None = None,
) -> Iterator[Run]:
    """Surround a fitting command, which must call `Run.finish_command`.

    `tables` are its further files.
    """
    run = Run(results, {"--output": output, **(tables or {})})
    with stage_outputs(run.paths, inputs) as run.drafts:
        with show_terminal_progress():
            yield run
        # Printing can fail, so it precedes the replacement of any file.
        print_summary(run.summary, results.json, aside=STREAM in run.paths.values())
    written = [str(path) for path in run.paths.values() if path not in (None, STREAM)]
    if written and not results.json:
        with suppress(OSError):  # the command has succeeded
            print(file=sys.stderr)
            print_message("wrote", ", ".join(written))


def show_terminal_progress() -> AbstractContextManager[None]:
    """Return a context with a progress bar if standard error is a terminal."""
    return show_progress("steadyrank") if sys.stderr.isatty() else nullcontext()


def print_written(model: Any, rows: int, output: Path, as_json: bool) -> None:
    """Print the outputs of a command that only applies a model."""
    if as_json:
        facts = {"estimator": type(model).__name__, "n_rows": rows, "output": str(output)}
        print(json.dumps(facts, indent=2), file=sys.stderr if output == STREAM else sys.stdout)
    elif output != STREAM:
        print_message("wrote", f"{output} ({format_count(rows, 'row')})")


def print_summary(
    summary: Summary, as_json: bool, *, aside: bool = False, notes: Sequence[str] = ()
) -> None:
    """Print on standard output, or `aside` on standard error if a table has gone there."""
    inlier_weights = [
        x.note for x in summary.listings if x.key in ("outliers", "held_out") and x.size
    ]
    inlier_weights = [
        textwrap.fill(x, 80, break_on_hyphens=False) for x in (*inlier_weights, *notes)
    ]
    text = (
        json.dumps(summary.to_dict(), indent=2)
        if as_json
        else "\n\n".join([str(summary), *inlier_weights])
    )
    print(text, file=sys.stderr if aside else sys.stdout, flush=True)
