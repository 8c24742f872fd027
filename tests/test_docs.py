"""Every `python` and `sh` block of the README and the manual runs, in order, page by page."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]


def list_commands(block):
    """The calls of steadyrank. Installing and running the tests is what CI itself does."""
    for part in re.split(r"&&|\n", block.replace("\\\n", " ")):
        program, *arguments = shlex.split(part, comments=True) or [""]
        if Path(program).name == "steadyrank":
            yield [sys.executable, "-m", "steadyrank", *arguments]
        else:
            assert Path(program).name in ("", "python3", "pip", "pytest")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_block_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
            continue
        for command in list_commands(block):
            result = subprocess.run(command, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr


def test_ci_runs_the_readmes_test_command():
    tests = re.search(r"\.venv/bin/pytest.*", (ROOT / "README.md").read_text("utf-8"))[0]
    assert tests in (ROOT / ".ci/run").read_text("utf-8").splitlines()
