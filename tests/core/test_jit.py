import os
import subprocess
import sys
from pathlib import Path
from shutil import copytree, ignore_patterns

import steadyrank

CALLEE = """
from steadyrank.core.jit import formula

@formula
def answer():
    return {}
"""
CALLER = """
from steadyrank.callee import answer
from steadyrank.core.jit import kernel

@kernel
def call():
    return answer()
"""
RUN = "from steadyrank.caller import call; print(call(), sum(call.stats.cache_hits.values()))"


def test_cache_hits_until_a_callee_in_another_file_changes(tmp_path):
    package = tmp_path / "steadyrank"
    copytree(Path(steadyrank.__file__).parent, package, ignore=ignore_patterns("__pycache__"))
    (package / "caller.py").write_text(CALLER)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}

    def run_kernel(value):
        (package / "callee.py").write_text(CALLEE.format(value))
        return subprocess.check_output(
            [sys.executable, "-c", RUN], env=environment, text=True
        ).split()

    assert [run_kernel(1), run_kernel(1), run_kernel(22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
