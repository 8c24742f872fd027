"""Run the benchmarks beside whichever peers are installed, and write docs/benchmarks.md.

python benchmarks/everything.py [--data Directory] [SECTION ...]
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
SECTIONS = {
    "real_accuracy": "Real tables: accuracy",
    "real_speed": "Real tables: speed",
    "multitask_accuracy": "Many groups: accuracy",
    "multitask_speed": "Many groups: speed",
    "effects": "Many groups: effects",
    "forecast_speed": "Forecasts: speed",
    "regression_accuracy": "Lasso and trace regression: accuracy",
    "regression_speed": "Lasso and trace regression: speed",
    "completion_accuracy": "Completion: accuracy",
    "completion_speed": "Completion: speed",
    "classifier": "Classes",
    "imputation": "Imputation",
    "scale": "Scale",
    "startup": "Start-up",
    "interfaces": "Interfaces",
    "table_kinds": "Columns and results",
}
# The scripts print these tables too, but the page leaves them out.
DETAILS = (
    "Multi-task: never worse than separate fits",
    "Many classes",
    "Overall effects: each design",
    "The convex estimator's rate",
    "Trace regression, memory",
    "Completion when a few rows and columns hold most entries",
    "Growth of completion",
    "Every interface: using a model",
)


def write_section(name, tables):
    """Replace all that stands between this section's heading and the next."""
    heading, page = f"## {SECTIONS[name]}\n", PAGE.read_text("utf-8")
    parts = re.split(r"^(?=### )", tables, flags=re.MULTILINE)
    tables = "".join(part for part in parts if not part.removeprefix("### ").startswith(DETAILS))
    section = re.compile(rf"^{re.escape(heading)}.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
    PAGE.write_text(section.sub(lambda _: f"{heading}\n{tables.strip()}\n\n", page), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--data", type=Path, help="the directory of real data sets")
    arguments = parser.parse_args()
    for name in arguments.sections or SECTIONS:
        # A process for each, so that none inherits another's threads or peak of memory.
        command = [sys.executable, HERE / f"{name}.py"]
        command += ["--data", arguments.data] if arguments.data else []
        tables = subprocess.run(
            command, stdout=subprocess.PIPE, encoding="utf-8", check=True
        ).stdout
        print(tables, flush=True)
        write_section(name, tables[tables.index("### ") :])  # GPBoost prints a greeting
