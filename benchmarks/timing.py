"""What every benchmark uses: timing side by side, optional peers, and Markdown tables."""

import argparse
import importlib
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Table:
    """`method` says how the figures were obtained. None in a cell is a peer that was skipped."""

    title: str
    method: str
    columns: list
    rows: list = field(default_factory=list)

    def __str__(self):
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        body = "\n".join("| " + " | ".join(map(_format_cell, line)) + " |" for line in lines)
        return f"### {self.title}\n\n{self.method}\n\n{body}\n"


def _format_cell(value):
    if value is None:
        return "not installed"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def import_peer(name):
    """The module, or None with a message if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"Skipping {name}: it is not installed.")
        return None


def time_alternately(*functions, repeats=5, budget=10.0):
    """Each function's best time in seconds, taking turns so that all meet the same noise.

    A function stops being repeated once it has used `budget` seconds, so call one that compiles
    beforehand. None, for a skipped peer, gives None.
    """
    times = [[] for _ in functions]
    for _ in range(repeats):
        for function, taken in zip(functions, times, strict=True):
            if function is not None and sum(taken) < budget:
                start = time.perf_counter()
                function()
                taken.append(time.perf_counter() - start)
    return [float(f"{min(taken):.3g}") if taken else None for taken in times]


def compute_ratio(numerator, denominator):
    return None if None in (numerator, denominator) else float(f"{numerator / denominator:.3g}")


def compute_geometric_mean(values):
    return None if None in values else float(np.exp(np.mean(np.log(values))))


def main(run):
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, help="the directory of real data sets")
    for table in run(parser.parse_args().data):
        print(table)
