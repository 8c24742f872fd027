"""Atomic replacement of a command's output files: either all are replaced or none is."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from steadyrank.cli.files.reader import STREAM
from steadyrank.estimators.saving.atomic import create_temporary_directory, replace_atomically


@contextmanager
def stage_outputs(
    outputs: Mapping[str, Path | None], inputs: Sequence[Path]
) -> Iterator[dict[str, Path]]:
    """Yield a temporary path for each option in `outputs`, and commit them all on success.

    The files are created on entry, so that an unwritable path fails before any work is done.
    """
    requested = {option: path for option, path in outputs.items() if path is not None}
    _reject_conflicts(requested, inputs)
    files = {
        option: path
        for option, path in requested.items()
        if path != STREAM and (path.is_file() or not path.exists())
    }
    with ExitStack() as rollback, ExitStack() as stack:
        # A write to a pipe or a device cannot be rolled back, and is the most likely to fail.
        # Those are entered last, so that they are written before any file is replaced.
        temporary_paths = {
            option: stack.enter_context(
                _stage_standard_output() if path == STREAM else replace_atomically(path)
            )
            for option, path in (files | requested).items()
        }
        yield temporary_paths
        for path in files.values() if len(files) > 1 else ():
            rollback.enter_context(_restore_on_failure(Path(os.path.realpath(path))))


@contextmanager
def _restore_on_failure(path: Path) -> Iterator[None]:
    """Roll `path` back to its current contents if the block raises."""
    backup = path.with_name(f".steadyrank-{secrets.token_hex(6)}.part")
    try:
        if existed := path.exists():
            try:
                os.link(path, backup)
            except OSError:  # not every file system has hard links
                shutil.copy2(path, backup)
        try:
            yield
        except BaseException:
            with suppress(OSError):  # the file that could not be replaced needs no restoring
                if existed:
                    os.replace(backup, path)
                else:
                    path.unlink()
            raise
    finally:
        backup.unlink(missing_ok=True)


def _reject_conflicts(outputs: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    seen: dict[str, str] = {}
    for option, path in outputs.items():
        other = seen.setdefault(os.path.realpath(path), option)
        if other != option:
            raise ValueError(f"{other} and {option} are both {path}. Give each its own file.")
        if path.suffix.lower() in (".xlsm", ".xlsb", ".xls", ".ods"):
            raise ValueError(f"{option} cannot be a {path.suffix} workbook. Write a .xlsx file.")
        for source in inputs if path != STREAM else ():
            if path.is_file() and os.path.samestat(path.stat(), _stat_input(source)):
                raise ValueError(f"{option} {path} is also an input. Write to another file.")
            if source.is_dir() and path.resolve().is_relative_to(source.resolve()):
                raise ValueError(f"{option} {path} is inside the input directory. Write elsewhere.")


def _stat_input(source: Path) -> os.stat_result:
    return os.fstat(0) if source == STREAM else source.stat()


@contextmanager
def _stage_standard_output() -> Iterator[Path]:
    with create_temporary_directory() as directory:
        temporary_path = directory / "draft"
        yield temporary_path
        with temporary_path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.flush()
