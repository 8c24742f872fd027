"""The disk cache of compiled kernels. An entry that cannot be read or written is a cache miss."""

import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_config: Any = numba.config
_config_lock = threading.Lock()


class _ChecksummedEntries(CompileResultCacheImpl):
    """Entries with a checksum, since corrupt machine code would crash the process when it runs."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        payload = dumps(super().reduce(result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, target_context: Any, entry: tuple[bytes, bytes]) -> Any:
        checksum, payload = entry
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("The checksum of a cached kernel does not match its content.")
        return super().rebuild(target_context, pickle.loads(payload))


class _KernelCache(FunctionCache):
    _impl_class: Any = _ChecksummedEntries

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # numba's own method would first import all that compiling needs.
            rtsys.initialize(target_context)
            return self._load_overload(signature, target_context)
        except Exception:  # unpickling corrupt bytes can raise any type
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def enable_cache(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Cache the code that `dispatcher` compiles for `function`, if a directory is writable."""
    if not (directory := _find_cache_directory(function.__module__)):
        return
    with _config_lock:
        # numba reads this setting once, in the cache's constructor.
        user_directory, _config.CACHE_DIR = _config.CACHE_DIR, directory
        try:
            with suppress(RuntimeError):  # numba could create no file, as on a full disk
                dispatcher._cache = _KernelCache(function)
        finally:
            _config.CACHE_DIR = user_directory


@cache
def _find_cache_directory(module: str) -> str:
    """Return a writable directory named after the source of `module` and of its imports, or "".

    numba's own check covers only the caller's file, so it would keep a stale callee.
    """
    digest = hashlib.sha256()
    for name in sorted(_collect_imported_modules(module, set())):
        digest.update(Path(str(sys.modules[name].__file__)).read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in (_config.CACHE_DIR, Path(__file__).parents[1] / "__pycache__", user_cache):
        if not root:
            continue
        directory = Path(root, "steadyrank-kernels", digest.hexdigest()[:16])
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(directory, os.W_OK):
            return str(directory)
    return ""


def _collect_imported_modules(module: str, visited: set[str]) -> set[str]:
    visited.add(module)
    for value in list(vars(sys.modules[module]).values()):
        origin = str(getattr(value, "__module__", ""))
        if origin.startswith("steadyrank.") and origin not in visited:
            _collect_imported_modules(origin, visited)
    return visited
