"""The command line. Nothing heavy is imported until a command has been chosen."""

import gc
import os
import sys
from collections.abc import Sequence

from steadyrank.cli.stopping import handle_signals
from steadyrank.cli.terminal import capture_warnings, print_message


def main() -> None:
    """The `steadyrank` command."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The report needs no backend, and Matplotlib does not import if the user's is not installed.
    os.environ.pop("MPLBACKEND", None)
    # Importing makes many lasting objects, which the collector would walk again and again,
    # and once more at exit.
    gc.set_threshold(1_000_000)
    with handle_signals() as received:
        status = run(sys.argv[1:], received)
    gc.freeze()
    # After a failed write the buffer is still full, and flushing it at exit would fail again.
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(128 + received[0] if received else status)


def run(arguments: Sequence[str], signals: Sequence[int] = ()) -> int:
    """Run a command and return its exit status.

    A library may answer Ctrl-C with an error of its own, which is not shown once `signals` has one.
    """
    try:
        from steadyrank.cli.commands import app

        with capture_warnings():
            app(list(arguments), prog_name="steadyrank")
    except SystemExit as finish:
        return int(finish.code or 0)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("STEADYRANK_TRACEBACK"):
            raise
        if not signals:
            print_message("error", _format_error(error))
        return 1
    return 0


def _format_error(error: Exception) -> str:
    return "\n".join([_describe_cause(error), *getattr(error, "__notes__", ())])


def _describe_cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryException":
        return "There is not enough memory for this job."
    if isinstance(error, ValueError | OSError):
        return str(error)
    if "duckdb" in type(error).__module__:
        from steadyrank.cli.files.sql import summarize_error

        return summarize_error(error)
    return f"{type(error).__name__}: {error}\nSet STEADYRANK_TRACEBACK=1 to see where this arose."
