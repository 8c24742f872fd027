import errno
import io
import os
from pathlib import Path

import numpy as np
import pytest

from steadyrank.cli.files.outputs import stage_outputs
from steadyrank.cli.files.writer import Destination, write_arrays


def write_outputs(**paths):
    with stage_outputs(paths, []) as result:
        for temporary_path in result.values():
            temporary_path.write_text("new")


@pytest.mark.parametrize("failing_name", "abc")
def test_failed_rename_rolls_back_the_other_outputs(tmp_path, monkeypatch, failing_name):
    def replace(source, target, replace=os.replace):
        if Path(target).name == failing_name:
            raise PermissionError(target)
        replace(source, target)

    for name in "ac":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError):
        write_outputs(**{name: tmp_path / name for name in "abc"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "c": "old"}


def test_failed_stream_leaves_files_unchanged(tmp_path, monkeypatch):
    def flush():
        raise BrokenPipeError

    with (tmp_path / "stream").open("w") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream)
        patch.setattr(stream, "flush", flush)
        with pytest.raises(BrokenPipeError):
            write_outputs(first=Path("-"), second=tmp_path / "a")
    assert [path.name for path in tmp_path.iterdir()] == ["stream"]


def test_success_leaves_only_the_outputs(tmp_path):
    (tmp_path / "a").write_text("old")
    write_outputs(a=tmp_path / "a", b=tmp_path / "b")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "new", "b": "new"}


def test_failure_to_print_the_summary_keeps_the_earlier_model(cli, monkeypatch):
    Path("m.npz").write_text("old")
    device = io.TextIOWrapper(io.FileIO("/dev/full", "w"), write_through=True)
    with device, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", device)
        outcome = cli("lasso assay.csv --target potency --alpha 0.1 --model m.npz", 1)
    assert outcome.err == "error: No space left on device.\n"
    assert Path("m.npz").read_text() == "old"


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_failed_write_names_the_output_and_the_cause(name):
    with pytest.raises(OSError, match="No space left on device") as raised:
        write_arrays({"x": np.arange(10)}, Destination(Path(name), Path("/dev/full"), False))
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, name)
