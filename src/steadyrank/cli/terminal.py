"""Messages on standard error, which stay apart from results."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The warnings of this command so far, without their figures.
_warned: set[str] = set()


def print_message(kind: str, message: object) -> None:
    """Print `kind: message`, over the progress bar if there is one."""
    from steadyrank.estimators.display.text import escape_control

    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    text = "\n".join(map(escape_control, str(message).strip().split("\n")))
    print(f"{erase}{kind}: {text}", file=sys.stderr)


@contextmanager
def capture_warnings(side_job: str | None = None) -> Iterator[None]:
    """Show the warnings of a whole command, or those of a `side_job` in it that are news."""

    def print_output(message: Any, *_: Any, **__: Any) -> None:
        template = re.sub(r"\b\d[\d.,]*(e[-+]?\d+)?", "", str(message))
        if side_job is None or template not in _warned:
            print_message("warning", f"{side_job}: {message}" if side_job else message)
        _warned.add(template)

    if side_job is None:
        _warned.clear()
    with warnings.catch_warnings():
        warnings.showwarning = print_output
        yield
