"""A user's model is identified by what it loads and computes, and wrapping it leaves it usable."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

import dynaprobe
from dynaprobe import DynaprobeError
from dynaprobe.models.identity import identify_user_model

X = np.arange(8.0).reshape(2, 4)
MODEL = """
import sys
from pathlib import Path
import numpy as np
import dynaprobe

def build():
    {setup}
    return dynaprobe.BlackBox(lambda x, horizon: np.full(horizon, {value}))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def write_model(setup, value="value", name="mine.py", suffix=""):
    write_file(name, MODEL.format(setup=setup, value=value) + suffix)


@pytest.mark.parametrize(
    ("file", "text", "setup"),
    [
        ("ckpt/step5.txt", "{}", "step = 5; value = np.loadtxt(f'ckpt/step{step}.txt')"),
        ("epoch=9-step=500.ckpt", "{}", "value = float(next(Path().glob('epoch*')).read_text())"),
        ("mine.txt", "{}", "value = float(Path(__file__).with_suffix('.txt').read_text())"),
        ("helper.py", "value = {}", "from helper import value"),
        ("../lib/distant.py", "value = {}", "sys.path.insert(0, '../lib'); from distant import value"),
    ],
)
def test_a_changed_file_changes_the_digest_and_the_forecast_in_one_process(file, text, setup):
    write_model(setup)
    models = []
    for value in 1, 1, 2:
        write_file(file, text.format(value))
        os.utime(file, (0, 0))  # Cached bytecode would count as current.
        models.append(dynaprobe.load_model("mine.py:build"))
    assert [model.forecast(X, 1)[0, 0] for model in models] == [1, 1, 2]
    assert models[0].source_digest == models[1].source_digest != models[2].source_digest


def test_a_helper_that_the_caller_imported_is_not_used_after_it_changes():
    write_model("from callers_helper import value")
    write_file("callers_helper.py", "value = 1")
    sys.path.append(str(Path.cwd()))
    assert importlib.import_module("callers_helper").value == 1
    write_file("callers_helper.py", "value = 2")
    assert dynaprobe.load_model("mine.py:build").forecast(X, 1)[0, 0] == 2


def test_models_in_two_directories_each_import_the_adjacent_helper():
    for value in 1, 2:
        write_model("from helper import value", name=f"v{value}/mine.py")
        write_file(f"v{value}/helper.py", f"value = {value}")
    assert [dynaprobe.load_model(f"v{value}/mine.py:build").forecast(X, 1)[0, 0] for value in (1, 2, 1)] == [
        1,
        2,
        1,
    ]


def test_the_digest_covers_listed_files_but_not_comments_logs_or_the_directory(monkeypatch):
    def compute_digest(suffix=""):
        write_model(
            "print(np.random.rand(), file=open('run.log', 'a'))", "0", suffix="FILES = ['weights']" + suffix
        )
        return dynaprobe.load_model("mine.py:build").source_digest

    write_file("weights/config.json", "1")
    digest = compute_digest()
    monkeypatch.chdir(shutil.copytree(".", "../moved"))
    assert compute_digest("  # A comment.") == digest
    write_file("weights/config.json", "2")
    assert compute_digest() != digest


def test_a_new_process_finds_the_same_source_digest_and_detects_files_that_compiled_code_reads():
    write_model("from safetensors.numpy import load_file", "load_file('w.safetensors')['w']")
    identities = []
    for value in 1.0, 2.0:
        save_file({"w": np.array([value])}, "w.safetensors")
        identities.append(identify_user_model("mine.py:build", 16, 4))
    assert identities[0].forecast_digest != identities[1].forecast_digest
    assert identities[1].source_digest == dynaprobe.load_model("mine.py:build").source_digest
    assert identities[1].files == (str(Path("mine.py").resolve()),)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("1 / 0", "ZeroDivisionError at .*mine.py, line 8"),
        ("__import__('signal').raise_signal(9)", "signal 9"),
    ],
)
def test_a_failure_to_load_is_reported(setup, message):
    write_model(setup)
    with pytest.raises(DynaprobeError, match=message):
        identify_user_model("mine.py:build", 16, 4)


def test_a_wrapped_module_can_be_trained_further_and_its_revision_follows():
    network = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.5), nn.Linear(3, 2))
    network[3].bias.requires_grad_(False)
    model = dynaprobe.torch_model(network, [network[0]], lambda x, horizon: network(x))
    revisions = [model.revision]
    np.testing.assert_array_equal(model.jacobians(X, 2)["0"], model.jacobians(X, 2)["0"])
    assert model.matches_revision(revisions[0]) and all(module.training for module in network.modules())
    network(torch.randn(8, 4)).square().sum().backward()
    assert [parameter.grad is not None for parameter in network.parameters()] == [True] * 5 + [False]
    revisions.append(model.revision)  # Only the batch statistics have changed.
    network[0].weight.data += 1
    assert len({*revisions, model.revision}) == 3 and not model.matches_revision(revisions[1])


def test_a_bare_module_is_refused_with_the_name_of_its_wrapper():
    write_file("bare.py", "import torch\nmodel = torch.nn.Linear(4, 2)")
    for source in nn.Linear(4, 2), "bare.py:model":
        with pytest.raises(DynaprobeError, match=r"got a Linear\. .*dynaprobe\.torch_model"):
            dynaprobe.load_model(source)
