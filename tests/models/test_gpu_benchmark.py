"""benchmarks/gpu.py on the CPU, with tiny networks."""

import subprocess
import sys

import gpu
import numpy as np
import pytest
from random_checkpoints import CHECKPOINT_WRITERS

from dynaprobe.models.architectures import FAMILIES
from dynaprobe.models.catalogue import MODELS


def test_every_family_has_a_case_and_a_checkpoint():
    assert gpu.CASES.keys() == CHECKPOINT_WRITERS.keys()
    assert {MODELS[name].family for name in gpu.CASES} == set(FAMILIES)


def test_the_checks_report_a_jacobian_that_is_wrong_by_a_thousandth(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "CALLS_UNTIL_STEADY_STATE", 1)
    monkeypatch.setenv(gpu.TRUST_VARIABLE, "")
    subject = gpu.load_subject("chronos-2", tmp_path, "cpu", is_tiny=True)
    assert gpu.check_subject(subject)
    compute_jacobians = subject.model.jacobians
    subject.model.jacobians = lambda *arguments: {
        layer: np.float32(1.001) * values for layer, values in compute_jacobians(*arguments).items()
    }
    assert not gpu.check_subject(subject)
    assert capsys.readouterr().out.count("Jacobians 1e-03 FAILED") == 2


@pytest.mark.slow
def test_the_command_checks_every_family_and_times_one():
    command = [sys.executable, gpu.__file__, "--device", "cpu", "--tiny"]
    checks = subprocess.run([*command, "--only", "checks"], capture_output=True, text=True)
    assert checks.returncode == 0, checks.stdout + checks.stderr
    assert checks.stdout.count("against the CPU") == len(gpu.CASES)
    timings = subprocess.run([*command, "--only", "timings", "chronos-2"], capture_output=True, text=True)
    assert "| chronos-2 | predict_quantiles | 1 |" in timings.stdout, timings.stderr
