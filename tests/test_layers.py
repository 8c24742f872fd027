import ast
from pathlib import Path

import pytest

import steadyrank

ROOT = Path(steadyrank.__file__).parent
LEVELS = {"core": 0, "solvers": 1, "estimators": 2, "report": 3, "cli": 4}
# Libraries that no layer below this level may import.
LIBRARIES = {
    "sklearn": 2,
    "narwhals": 2,
    "dask": 2,
    "rich": 2,
    "matplotlib": 3,
    "duckdb": 4,
    "typer": 4,
}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LEVELS)
def test_imports_point_downwards(layer):
    for path in (ROOT / layer).rglob("*.py"):
        for name in list_imports(path):
            library, part, *_ = [*name.split("."), ""]
            level = LEVELS.get(part, 0) if library == "steadyrank" else LIBRARIES.get(library, 0)
            assert level <= LEVELS[layer], f"{path.name} imports {name}"
