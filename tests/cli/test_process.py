"""What only a process of its own can show: imports, streams, signals and limits."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("directory")
COMMAND = [sys.executable, "-m", "steadyrank"]


def build_command_without(*modules):
    """The command, in a Python that lacks these modules."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return [sys.executable, "-c", f"{hide}; from steadyrank.cli import main; main()"]


def restore_signal_handlers():
    """The tests themselves may run under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def test_help_imports_nothing_heavy():
    command = build_command_without("numpy", "sklearn", "duckdb", "numba", "matplotlib", "rich")
    done = subprocess.run([*command, "multitask", "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--drop-missing" in done.stdout


def test_streams_work_without_any_data_frame_library():
    command = [
        *build_command_without("pandas", "polars", "pyarrow", "dask"),
        "impute",
        "-",
        "--output",
        "-",
    ]
    table = Path("sensors.csv").read_text()
    done = subprocess.run(command, input=table, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") == table.count("\n")
    assert ",," not in done.stdout
    assert "Missing values filled" in done.stderr


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_a_stopped_run_leaves_earlier_output_whole(directory, number, status):
    Path("out.csv").write_text("earlier")
    os.mkfifo("pipe")
    command = [*COMMAND, "impute", "pipe", "--output", "out.csv"]
    environment = os.environ | {"TMPDIR": str(directory)}
    # Opening the pipe returns once the command reads it, which is after it has made its drafts.
    with (
        subprocess.Popen(
            command, stderr=subprocess.PIPE, env=environment, preexec_fn=restore_signal_handlers
        ) as process,
        open("pipe", "w"),
    ):
        process.send_signal(number)
        assert process.communicate()[1] == b""
    assert process.returncode == status
    assert Path("out.csv").read_text() == "earlier"
    assert number == signal.SIGKILL or not list(directory.glob("*steadyrank-*"))


def test_ctrl_c_ends_a_call_that_never_returns_to_python(directory):
    script = """
import hashlib
from steadyrank.cli.stopping import handle_signals
from steadyrank.estimators.saving.atomic import replace_atomically
with handle_signals(), replace_atomically("out.csv"):
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not list(directory.glob("*steadyrank-*"))


def test_a_backend_that_is_not_installed_does_not_stop_the_report():
    line = "lasso assay.csv --target potency --alpha 0.1 --no-compare --report r.html"
    environment = os.environ | {"MPLBACKEND": "not_installed"}
    done = subprocess.run([*COMMAND, *line.split()], env=environment, capture_output=True)
    assert done.returncode == 0
    assert "<img" in Path("r.html").read_text()


def test_a_full_disk_leaves_every_earlier_output_whole(cli, directory):
    line = "lasso assay.csv --target potency --model m.npz --report r.html"
    cli(line)
    earlier = {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    limit = len(earlier[directory / "assay.csv"]) + 100
    assert len(earlier[directory / "m.npz"]) < limit < len(earlier[directory / "r.html"])
    done = subprocess.run(
        [*COMMAND, *line.split(), "--drop", "gene_1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: File too large.\nThe fit succeeded, but its report")
    assert {path: path.read_bytes() for path in directory.iterdir() if path.is_file()} == earlier
