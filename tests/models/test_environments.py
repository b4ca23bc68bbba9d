"""The models that need packages or code from elsewhere, on tiny networks. The slow tests install those packages."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import uv
from safetensors.numpy import save_file

import dynaprobe
from dynaprobe.models import environments
from dynaprobe.models.checkpoints import TRUST_VARIABLE, parse_hub_address, pin_checkpoint
from dynaprobe.models.checks import check_model

from . import tiny
from .test_sites import check_sites

# What `python tiny.py NAME` prints with the upstream requirements: torch 2.4.1 for all; numpy 1.26.4 for Moirai;
# transformers 4.33.3 and numpy 1.25.2 for MOMENT; transformers 4.40.1 for Timer's `generate`.
VALUES_WITH_UPSTREAM_REQUIREMENTS = {
    "moirai": [3.50471, 3.860339, 3.676712, 4.252186, 4.225397, 3.080101, 3.779486, 3.354184],
    "moment": [-0.218938, 0.39418, -0.683905, 0.680514, -0.122549, 1.174086, -0.151178, -1.314181],
    "timer": [4.055882, 3.598426, 3.122607, 3.227219, 3.875941, 3.535944, 4.134345, 3.047102],
}
TIMER_COPY = ["sktime==1.3.0", "scikit-base==1.2.2"]


def trust_checkpoint(directory, monkeypatch):
    """Set the environment variable that the error message names."""
    with pytest.raises(dynaprobe.DynaprobeError, match=f"set {TRUST_VARIABLE}=") as error:
        dynaprobe.load_model(directory)
    monkeypatch.setenv(TRUST_VARIABLE, str(error.value).partition("=")[2].split()[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", list(VALUES_WITH_UPSTREAM_REQUIREMENTS))
def test_a_model_equals_its_upstream_pipeline_and_passes_the_checks(name, tmp_path, monkeypatch, windows):
    packages = TIMER_COPY if name == "timer" else environments.read_requirements(name)
    monkeypatch.syspath_prepend(environments.ensure_environment(name, packages))
    upstream_pipeline = getattr(tiny, f"save_{name}")(tmp_path)
    if name == "timer":
        trust_checkpoint(tmp_path, monkeypatch)
    model = dynaprobe.load_model(tmp_path, "cpu")
    compute_output = (lambda x, _: model.activations(x)["embedding"]) if name == "moment" else model.forecast
    (numbers,) = (compute_output if name == "timer" else upstream_pipeline)(tiny.WINDOW, 64)
    np.testing.assert_allclose(
        numbers[:: len(numbers) // 8], VALUES_WITH_UPSTREAM_REQUIREMENTS[name], atol=1e-4
    )
    if name != "timer":
        # Moirai pads a first patch with zeros in the window's own units, so there the level would matter.
        short = windows[:, :97] - windows[:, :97].mean(1, keepdims=True)
        for x, horizon in (windows, 64), (short, 7):
            np.testing.assert_allclose(compute_output(x, horizon), upstream_pipeline(x, horizon), atol=1e-4)
    if name != "moment":
        x = windows - windows.mean(1, keepdims=True)
        for horizon in (64,) if name == "timer" else (7, 100):
            expected = (model.forecast if name == "timer" else upstream_pipeline)(x, horizon)
            np.testing.assert_allclose(
                model.predict_quantiles(x, horizon, [0.5])[..., 0], expected, atol=1e-4
            )
    results = list(check_model(model, 100, 40))
    assert all(result.passed for result in results) and len(results) == (2 if name == "moment" else 5)
    check_sites(model, windows[:2, :100], 40)


def test_an_environment_that_cannot_be_built_is_refused_and_leaves_none(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))
    for offline, message in (False, "Cannot build the environment moment"), (True, "moment is not built"):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
        with pytest.raises(dynaprobe.DynaprobeError, match=f"{message}.*`fetch`"):
            environments.activate_environment("moment")


def test_a_checkpoints_code_runs_only_at_the_revision_that_is_trusted(tmp_path, monkeypatch):
    config = {"architectures": ["TimerForPrediction"], "input_token_len": 96, "output_token_lens": [96]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file({"weight": np.zeros(1)}, tmp_path / "model.safetensors")
    code = tmp_path / "modeling_timer.py"
    code.write_text("raise ZeroDivisionError")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv(TRUST_VARIABLE, "1")
    trust_checkpoint(tmp_path, monkeypatch)
    with pytest.raises(dynaprobe.DynaprobeError, match="ZeroDivisionError"):
        dynaprobe.load_model(tmp_path)
    code.write_text("raise ZeroDivisionError('changed')")
    for call in dynaprobe.load_model, pin_checkpoint:
        with pytest.raises(dynaprobe.DynaprobeError, match=TRUST_VARIABLE):
            call(str(tmp_path))


def test_timer_is_pinned_to_a_commit_and_not_a_branch():
    assert len(parse_hub_address("timer-xl")[1]) == 40


@pytest.mark.slow
def test_granite_is_installed_on_first_use_and_then_works_offline(tmp_path):
    """The new process sees every installed package except granite-tsfm, as after `pip install dynaprobe`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("tsfm_public", "granite_tsfm")):
            (site_packages / path.name).symlink_to(path)
    (tmp_path / "venv/bin/uv").symlink_to(uv.find_uv_bin())
    code = "import dynaprobe; from dynaprobe.models.environments import get_package_version, is_provided"
    code += (
        "; print(is_provided('granite'), get_package_version('granite-tsfm'), dynaprobe.load_model('ttm-r2'))"
    )
    version = environments.read_requirements("granite")[0].partition("==")[2]
    for offline in "0", "1":
        variables = os.environ | {"HF_ASSETS_CACHE": str(tmp_path / "assets"), "HF_HUB_OFFLINE": offline}
        process = subprocess.run(
            [tmp_path / "venv/bin/python", "-c", code], env=variables, capture_output=True, text=True
        )
        assert process.stdout == f"False {version} <ttm-r2: 5 layers>\n", process.stderr
        assert ("Installing the environment granite" in process.stderr) == (offline == "0")
