"""The one way in which steadyrank compiles code.

Kernels are serial and release the GIL: `core.blocks` runs them on threads, which is safe under
fork, joblib and Dask, where numba's own `parallel=True` is not.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from steadyrank.core.kernel_cache import enable_cache

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


class _Compilations(event.Listener):
    """Counts the compilations that are `active`, nested ones too, and the outermost that are
    `done`.
    """

    active = done = 0

    def on_start(self, _: Any) -> None:
        self.active += 1

    def on_end(self, _: Any) -> None:
        self.active -= 1
        self.done += not self.active


# numba compiles under one global lock, so the counts need none.
compilations = _Compilations()
event.register("numba:compile", compilations)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, and keep the code on disk where that is possible."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    enable_cache(dispatcher, function)
    return cast(F, dispatcher)


def formula[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that is plain NumPy when called from Python, and compiled inside kernels."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inner[F: Callable[..., Any]](function: F) -> F:
    """A `formula` that makes no array. It counts no references, which would cost more than it."""
    return cast(F, register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function))


def require_floats(array: Any) -> Any:
    """Return `array` in the one type and layout for which kernels are compiled."""
    return np.require(array, float, ["C", "W"])
