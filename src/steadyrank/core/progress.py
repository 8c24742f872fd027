"""How solvers say what they are doing, without knowing who listens."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

# Given a stage's name and its number of steps (None if unknown), yields what to call after each.
Listener = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def set_listener(listener: Listener) -> Iterator[None]:
    """Send the progress of this thread's solvers to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def track_stage(name: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A stretch of work called `name`; yields what to call after each of its `total` steps."""
    listener = _listener.get()
    with listener(name, total) if listener else nullcontext(lambda: None) as advance:
        yield advance


def track_steps[T](steps: Iterable[T], name: str, *, open_ended: bool = False) -> Iterator[T]:
    """Iterate over `steps` as a stage called `name`. An `open_ended` loop usually stops early."""
    total = len(steps) if isinstance(steps, Sized) and not open_ended else None
    with track_stage(name, total) as advance:
        for step in steps:
            yield step
            advance()
