"""The benchmarks are not run by the tests, so this checks that they still match the library's names."""

import ast
import pkgutil
from pathlib import Path

import pytest

BENCHMARKS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("path", BENCHMARKS, ids=lambda path: path.name)
def test_imported_library_names_exist(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dynaprobe"):
            for alias in node.names:
                assert pkgutil.resolve_name(f"{node.module}.{alias.name}") is not None
