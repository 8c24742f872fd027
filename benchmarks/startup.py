"""The README's command as a whole process, beside an import of scikit-learn's linear models."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import Table, compute_ratio, main, time_alternately

COMMAND = [
    "-m",
    "steadyrank",
    "multitask",
    "examples/stores.csv",
    "--task",
    "store",
    "--target",
    "sales",
]
REFERENCE = ["-c", "import sklearn.linear_model"]


def run_process(arguments, directory, compiled=True):
    """Bytecode is cached as in an installed package. Kernels are too, if `compiled`."""
    kernels = Path(directory, "kernels") if compiled else tempfile.mkdtemp(dir=directory)
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": directory,
        "NUMBA_CACHE_DIR": str(kernels),
    }
    subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[1],
        env=environment,
        check=True,
        capture_output=True,
    )


def run_benchmark(data):
    table = Table(
        "The README's command",
        'Seconds for the whole process, beside `python -c "import sklearn.linear_model"`.',
        ["kernels", "command", "import", "ratio"],
    )
    with tempfile.TemporaryDirectory() as directory:
        run_reference = partial(run_process, REFERENCE, directory)
        run_process(COMMAND, directory)
        run_reference()
        for name, compiled, repeats in ("on disk", True, 9), ("not yet compiled", False, 1):
            run_command = partial(run_process, COMMAND, directory, compiled)
            own, reference = time_alternately(run_command, run_reference, repeats=repeats)
            table.rows.append([name, own, reference, compute_ratio(own, reference)])
    return [table]


if __name__ == "__main__":
    main(run_benchmark)
