import subprocess
import sys

import pytest

from dynaprobe.cli import main

USER_MODELS = """import numpy as np
from dynaprobe import BlackBox

zero = BlackBox(lambda x, steps: np.zeros(steps))
noisy = BlackBox(lambda x, steps: np.random.default_rng().normal(size=steps))
broken = lambda: 1 / 0
"""


def run_dynaprobe(directory, *arguments, status=0):
    command = [sys.executable, "-P", "-m", "dynaprobe.cli", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == status and "Traceback" not in process.stderr, process.stdout + process.stderr
    return process


@pytest.fixture
def run_in_process(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in an empty directory, and returns its exit status and output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return exit_info.value.code, "".join(capsys.readouterr())

    return run
