"""Reading .npy and .npz files, which contain the matrices of trace regression."""

import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from steadyrank.cli.files.reader import STREAM, read_magic_bytes
from steadyrank.core.types import Array
from steadyrank.estimators.saving.archive import read_array_header


def is_array_file(path: Path) -> bool:
    """Return whether `path` is a .npy or .npz file."""
    if path == STREAM or not path.is_file():
        return False
    start = read_magic_bytes(path)
    return start == b"\x93NUM" or (start.startswith(b"PK") and path.suffix.lower() == ".npz")


def read_array(path: Path, name: str) -> Array:
    """Return the array of a .npy file, or the member `name` of a .npz file."""
    try:
        if read_magic_bytes(path) == b"\x93NUM":
            with path.open("rb") as file:
                return _read_npy(file, path.stat().st_size)
        with zipfile.ZipFile(path) as archive:
            members = {
                member.filename.removesuffix(".npy"): member for member in archive.infolist()
            }
            if name not in members:
                raise ValueError(f"it has no array {name!r}, only {', '.join(map(repr, members))}")
            with archive.open(members[name]) as file:
                return _read_npy(file, members[name].file_size)
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path.name} cannot be used: {error}.") from None


def _read_npy(file: IO[bytes], size: int) -> Array:
    read_array_header(file, size)
    return np.lib.format.read_array(file, allow_pickle=False)
