"""Data in blocks, reached only through map and sum.

A solver never holds its data. It sends a function to every block and gets small results back,
so the same solver runs on threads and on a cluster. The functions must be importable and must
not change their arguments: a cluster replays them when it loses a worker.
"""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

_DISPATCH_SECONDS = 3e-4  # seconds of work for which threads begin to pay


class Blocks[B](ABC):
    """A sequence of values that may live elsewhere.

    In `apply`, `map` and `sum`, the function gets a block and then `args`. An argument that is
    itself `Blocks` is paired block by block; any other is the same for all.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def apply[R](self, function: Callable[..., R], *args: Any) -> Blocks[R]:
        """Call `function` on each block, and leave each result where its block is."""

    @abstractmethod
    def gather(self) -> list[B]:
        """Bring the blocks to the caller."""

    @abstractmethod
    def regroup[R](
        self, function: Callable[..., Sequence[R]], count: int, *args: Any
    ) -> Blocks[list[R]]:
        """A shuffle: `function` cuts each block in `count` pieces; block k gets every piece k."""

    def map[R](self, function: Callable[..., R], *args: Any) -> list[R]:
        """Return the result for each block, in order."""
        return self.apply(function, *args).gather()

    def sum[R](self, function: Callable[..., R], *args: Any) -> R:
        """Return the results added in order, so that rounding does not depend on the threads."""
        return reduce(add_fields, self.map(function, *args))


def add_fields(left: Any, right: Any) -> Any:
    """left + right; tuples and named tuples are added field by field."""
    if not isinstance(left, tuple):
        return left + right
    return getattr(left, "_make", tuple)(map(add_fields, left, right, strict=True))


class LocalBlocks[B](Blocks[B]):
    """Blocks in this process, on the threads of `pool` or, without one, on the caller's."""

    def __init__(self, blocks: Iterable[B], pool: ThreadPoolExecutor | None = None) -> None:
        self._blocks = list(blocks)
        self._pool = pool

    def __len__(self) -> int:
        return len(self._blocks)

    def apply[R](self, function: Callable[..., R], *args: Any) -> LocalBlocks[R]:
        columns = [a.gather() if isinstance(a, Blocks) else [a] * len(self) for a in args]
        run: Any = self._pool.map if self._pool and len(self) > 1 else map
        return LocalBlocks(run(function, self._blocks, *columns), self._pool)

    def gather(self) -> list[B]:
        return self._blocks

    def regroup[R](
        self, function: Callable[..., Sequence[R]], count: int, *args: Any
    ) -> LocalBlocks[list[R]]:
        cuts = self.map(function, *args)
        return LocalBlocks(([cut[k] for cut in cuts] for k in range(count)), self._pool)


class _Pool(ThreadPoolExecutor):
    """Dispatching to threads takes longer than many a call, so one that was quick stays with
    the caller.
    """

    def __init__(self, threads: int) -> None:
        super().__init__(threads, "steadyrank")
        self._seconds: dict[Any, float] = {}

    def map[R](self, fn: Callable[..., R], *columns: Any, **_: Any) -> Iterator[R]:
        kind = getattr(fn, "__code__", type(fn)), len(columns[0])
        quick = self._seconds.get(kind, math.inf) < _DISPATCH_SECONDS
        self._seconds[kind] = 0.0

        def run_timed(*args: Any) -> R:
            start, result = time.perf_counter(), fn(*args)
            self._seconds[kind] += time.perf_counter() - start
            return result

        return map(run_timed, *columns, strict=True) if quick else super().map(run_timed, *columns)


@contextmanager
def create_thread_pool(n_jobs: int | None) -> Iterator[ThreadPoolExecutor | None]:
    """Threads for `LocalBlocks`, counted as scikit-learn counts `n_jobs`; None for one thread.

    BLAS is held to one thread meanwhile, so that its threads do not multiply with these.
    """
    threads = effective_n_jobs(n_jobs)
    pool = _Pool(threads) if threads > 1 else None
    try:
        with single_threaded_blas:
            yield pool
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


class _SingleThreadedBlas:
    """BLAS's thread count is global, so the last of several concurrent fits restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _get_controller().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()
