"""A cache entry that cannot be read or written costs one compilation."""

import resource
import shutil
import sys
from importlib.util import module_from_spec, spec_from_file_location

import numba
import pytest

SOURCE = """
from steadyrank.core.jit import kernel

@kernel
def add_constant(x):
    return x + 0x12345678
"""
CONSTANT = 0x12345678
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that imports a kernel again, as a new process would."""
    (tmp_path / "source.py").write_text(SOURCE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    spec = spec_from_file_location(tmp_path.name, tmp_path / "source.py")

    def import_kernel():
        monkeypatch.setitem(sys.modules, spec.name, module := module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.add_constant

    return import_kernel


def count_cache_hits(kernel):
    assert kernel(1) == CONSTANT + 1
    return sum(kernel.stats.cache_hits.values())


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_corrupt_file_is_replaced(import_kernel, tmp_path, suffix, corruption):
    count_cache_hits(import_kernel())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [count_cache_hits(import_kernel()) for _ in range(2)] == [0, 1]


def test_changed_machine_code_is_not_run(import_kernel, tmp_path):
    count_cache_hits(import_kernel())
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(path.read_bytes().replace(CONSTANT.to_bytes(4, sys.byteorder), bytes(4)))
    assert [count_cache_hits(import_kernel()) for _ in range(2)] == [0, 1]


def test_a_failed_write_keeps_the_compiled_kernel(import_kernel):
    kernel, limits = import_kernel(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        result = kernel(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == CONSTANT + 1
    assert [count_cache_hits(import_kernel()) for _ in range(2)] == [0, 1]


def test_a_cache_directory_that_became_a_file_is_ignored(import_kernel, tmp_path):
    kernel = import_kernel()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert count_cache_hits(kernel) == 0
