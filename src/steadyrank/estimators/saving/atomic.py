"""Writing a file so that it is either whole or as it was before."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_unfinished: set[Path] = set()


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """A private temporary directory."""
    directory = Path(tempfile.mkdtemp(prefix="steadyrank-"))
    with _track_unfinished(directory):
        yield directory


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file to fill. It takes the place of `path` only if the block succeeds."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"{os.fspath(path)} is a directory; give the name of a file.")
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device such as /dev/null must be written to, not replaced.
        with create_temporary_directory() as directory:
            draft = directory / "draft"
            draft.touch()
            yield draft
            with draft.open("rb") as source, open(path, "wb") as sink:
                shutil.copyfileobj(source, sink)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".steadyrank-{secrets.token_hex(6)}.part")
    # A private file's new contents must not be readable by others, even while they are a draft.
    mode = target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666
    try:
        draft.touch(mode, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    with _track_unfinished(draft):
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def remove_unfinished() -> None:
    """Remove all drafts and scratch directories, for a process that is about to end abruptly."""
    for path in list(_unfinished):
        _remove_path(path)


@contextmanager
def _track_unfinished(path: Path) -> Iterator[None]:
    _unfinished.add(path)
    try:
        yield
    finally:
        _remove_path(path)
        _unfinished.discard(path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
