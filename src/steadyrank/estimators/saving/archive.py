"""The container of a model file: a zip of one JSON header and plain .npy arrays."""

import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np

from steadyrank.core.types import Array
from steadyrank.estimators.saving.atomic import replace_atomically

FORMAT = "steadyrank"
FORMAT_VERSION = 3
_HEADER = "header.json"


class ModelFileError(ValueError):
    """The file cannot be loaded as a steadyrank model."""


def write_archive(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Array]
) -> None:
    """Write atomically. Members carry no date, so that one model always gives the same bytes."""
    text = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **header})
    with replace_atomically(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays. Memory never goes beyond a multiple of the file's size."""
    name = os.fspath(path)
    foreign = ModelFileError(f"{name} is not a steadyrank model file.")
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise foreign
        size = os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as archive:
                if _HEADER not in archive.namelist():
                    raise foreign
                _check_members(archive, size)
                header = json.loads(archive.read(_HEADER))
                if not isinstance(header, dict) or header.get("format") != FORMAT:
                    raise foreign
                _check_version(header["format_version"], name)
                members = (member for member in archive.namelist() if member != _HEADER)
                return header, {
                    m.removesuffix(".npy"): _read_array(archive, m, size) for m in members
                }
        except ModelFileError, MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy answer stray bytes with a dozen types
            raise ModelFileError(f"{name} is cut short or damaged: {error}.") from None


def read_array_header(file: IO[bytes], size: int) -> tuple[int, ...]:
    """The shape in a .npy stream of `size` bytes, once it is known to hold that many values."""
    old = np.lib.format.read_magic(file) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("an array holds pickled objects, which are never loaded")
    if not dtype.itemsize or math.prod(shape) * dtype.itemsize != size - file.tell():
        raise ValueError(f"an array declares the shape {shape}, but holds {size:,} bytes")
    file.seek(0)
    return shape


def _check_members(archive: zipfile.ZipFile, size: int) -> None:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed, which steadyrank's never are")
    declared = sum(member.file_size for member in members)
    if declared > size:
        raise ValueError(f"it declares {declared:,} bytes, but holds {size:,}")


def _check_version(version: int, name: str) -> None:
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, and this steadyrank reads up to version "
            f"{FORMAT_VERSION}. Upgrade steadyrank to load it."
        )


def _read_array(archive: zipfile.ZipFile, member: str, file_size: int) -> Array:
    with archive.open(member) as stream:
        shape = read_array_header(stream, archive.getinfo(member).file_size)
        # An array with an empty axis takes no bytes, however long its other axes are.
        if max(shape, default=0) > file_size:
            raise ValueError(f"an array declares the shape {shape}")
        return np.lib.format.read_array(stream, allow_pickle=False)
