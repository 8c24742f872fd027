"""The one loop that drives iterative solvers, and its account of how each of them ended.

A solver is a generator. After each step it yields its state and how far that is from done, and it
returns if it can get no further. It never tests its own convergence.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

from steadyrank.core.progress import track_stage


@dataclass(frozen=True)
class Convergence:
    """`reached` and `requested` are both values of `measure`, such as "relative duality gap".

    `stalled` says that more iterations would not have helped.
    """

    measure: str
    reached: float
    requested: float
    iterations: int
    stalled: bool = False

    @property
    def converged(self) -> bool:
        return self.reached <= self.requested

    @property
    def status(self) -> Literal["converged", "stalled", "capped"]:
        if self.converged:
            return "converged"
        return "stalled" if self.stalled else "capped"


def run_iterations[S](
    steps: Iterator[tuple[S, float]], measure: str, tol: float, max_iter: int, name: str = ""
) -> tuple[S, Convergence]:
    """Take `steps`, at least one, until the measure is within `tol`. A `name` shows as progress."""
    with track_stage(name) if name else nullcontext(lambda: None) as advance:
        (state, reached), count = next(steps), 1
        while not reached <= tol and count < max_iter:
            advance()
            if (step := next(steps, None)) is None:
                return state, Convergence(measure, float(reached), tol, count, stalled=True)
            (state, reached), count = step, count + 1
    return state, Convergence(measure, float(reached), tol, count)


def select_worst(loops: Iterable[Convergence]) -> Convergence:
    """Return the loop that ended furthest from its request, or the first if all converged."""
    return max(loops, key=lambda c: 0 if c.converged else 1 + c.reached / (c.requested or 1e-300))
