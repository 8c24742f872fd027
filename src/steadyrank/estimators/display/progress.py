"""A progress bar on standard error, for terminals and notebooks."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from steadyrank.core.jit import compilations
from steadyrank.core.progress import set_listener

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 5.0
_BAR_WIDTH = 20


@dataclass(eq=False)
class _Stage:
    name: str
    total: int | None
    done: int = 0

    def advance_step(self) -> None:
        self.done += 1

    def __str__(self) -> str:
        if self.total:
            return f"{self.name} {self.done}/{self.total}"
        return f"{self.name} ({self.done})" if self.done else self.name


class _Display:
    """One line that a thread redraws, so that the clock also runs during a long step.

    Notebooks can redraw only one line. A log file gets a new line every few seconds instead.
    """

    def __init__(self, title: str, stream: TextIO) -> None:
        live = stream.isatty() or "ipykernel" in sys.modules
        self._title = title
        self._console = Console(file=stream, force_terminal=live, force_jupyter=False)
        self._stages: list[_Stage] = []
        self._started = time.monotonic()
        self.finished = threading.Event()

    @contextmanager
    def track_stage(self, name: str, total: int | None) -> Iterator[Callable[[], None]]:
        stage = _Stage(name, total)
        self._stages.append(stage)
        try:
            yield stage.advance_step
        finally:
            self._stages.remove(stage)

    def run(self) -> None:
        console = self._console
        if self.finished.wait(QUIET_SECONDS):
            return
        if not console.is_terminal or console.is_dumb_terminal:
            console.print(self._render_words(), soft_wrap=True)
            while not self.finished.wait(_LOG_SECONDS):
                console.print(self._render_words(), soft_wrap=True)
            return
        options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
        with Live(console=console, auto_refresh=False, transient=True, **options) as live:
            console.show_cursor()  # a process that is killed could not bring it back
            live.update(self._render_line(), refresh=True)
            while not self.finished.wait(_REDRAW_SECONDS):
                live.update(self._render_line(), refresh=True)

    def _render_words(self) -> Text:
        seconds = time.monotonic() - self._started
        stages = " > ".join(map(str, self._stages[:3]))
        if compilations.active:
            stages = f"compiling for the first run ({compilations.done + 1})  {stages}"
        return Text(
            f"{self._title} {seconds:.0f}s  {stages}".rstrip(), no_wrap=True, overflow="ellipsis"
        )

    def _render_line(self) -> Table:
        """The bar is that of the outermost stage whose length is known, and else it pulses."""
        stage = next((each for each in self._stages[:3] if each.total), _Stage("", None))
        line = Table.grid(Column(width=_BAR_WIDTH), Column(ratio=1), padding=(0, 1), expand=True)
        line.add_row(ProgressBar(stage.total, stage.done), self._render_words())
        return line


@contextmanager
def show_progress(title: str) -> Iterator[None]:
    """Show the stages of the work in this block, once it has lasted a second."""
    display = _Display(title, sys.stderr)
    thread = threading.Thread(target=display.run, name="steadyrank-progress", daemon=True)
    thread.start()
    try:
        with set_listener(display.track_stage):
            yield
    finally:
        display.finished.set()
        thread.join()
