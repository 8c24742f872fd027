import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from steadyrank.cli import run

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The working directory, with a copy of the example tables."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(directory, capsys):
    """Run a command line in this process, and check its exit status."""

    def cli(line, status=0):
        outcome = Outcome(run(shlex.split(line)), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return cli
