"""The package's exports are static for type checkers, and lazy at run time."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import dynaprobe

USER_PROGRAM = """import dynaprobe
import numpy as np

model = dynaprobe.load_model("ttm-r2")
model.forecast(np.zeros((1, 512)))
dynaprobe.measure_response(model, "SN", pairs={"count": 64})
dynaprobe.does_not_exist(1)
model.forcast(3)
dynaprobe.measure_response(model, "SN", pairs={"cuont": 64})
"""


def test_importing_the_package_and_its_command_line_loads_no_numerical_library():
    program = (
        "import sys, dynaprobe.cli; print(*{'numpy', 'pydantic', 'snakemake', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


@pytest.mark.parametrize("name", dynaprobe.__all__)
def test_every_export_is_documented(name):
    exported = getattr(dynaprobe, name)
    assert exported.__name__ == name and exported.__doc__
    if inspect.isfunction(exported):
        assert "Args:" in exported.__doc__


@pytest.mark.slow
def test_mypy_rejects_misspelled_names_and_settings(tmp_path):
    (program := tmp_path / "program.py").write_text(USER_PROGRAM)
    command = [sys.executable, "-m", "mypy", program]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in output.splitlines() if ": error:" in line} == {"7", "8", "9"}, (
        output
    )
