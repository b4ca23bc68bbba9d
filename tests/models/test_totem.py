"""TOTEM's tokenizer and its training, and what a model without a forecast can be asked."""

import json

import numpy as np
import pytest
import torch
import xarray as xr
from safetensors.torch import save_file
from torch.nn.functional import conv1d

import dynaprobe
from dynaprobe.core.errors import NotApplicable
from dynaprobe.models.checks import check_model
from dynaprobe.models.forecaster import NO_FORECAST
from dynaprobe.models.totem_training import train_tokenizer
from dynaprobe.series.splits import assign_splits

from .test_sites import check_sites


def generate_sinusoids(length=3000):
    time = np.arange(length)
    values = np.sin(time[:, None] * [0.5, 0.8]) + np.random.default_rng(0).normal(0, 0.05, (length, 2))
    return assign_splits(xr.DataArray(values, {"time": time, "channel": ["a", "b"]}))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("totem")
    scores = train_tokenizer(
        {"tones": generate_sinusoids(), "short": generate_sinusoids(300)}, directory, seed=0, steps=80
    )
    return dynaprobe.load_model(directory, "cpu"), scores


def test_training_beats_block_means_on_held_out_windows(trained):
    scores = trained[1]
    assert scores["reconstruction_error"][0] < scores["coarse_error"][0] / 3
    assert scores["reconstruction_error"][1].isnull()
    assert "no usable window" in scores["reconstruction_error_reason"].values[1]


def test_the_weights_depend_only_on_the_training_split(tmp_path):
    def weights(changed):
        series = generate_sinusoids()
        train_tokenizer(
            {"own": series.where(series["split"] != changed, series**2)}, tmp_path, seed=0, steps=2
        )
        return (tmp_path / "model.safetensors").read_bytes()

    assert weights("none") == weights("validation") == weights("test") != weights("train")


def test_data_without_a_window_is_refused(tmp_path):
    with pytest.raises(dynaprobe.DynaprobeError, match="no training split of short has one"):
        train_tokenizer({"short": generate_sinusoids(130)}, tmp_path, seed=0, steps=1)


@pytest.mark.parametrize("context", [8, 65, 512])
def test_the_checks_pass(trained, context):
    assert [outcome.passed for outcome in check_model(trained[0], context, 64)] == [True, True]


def test_all_sites_are_readable_and_writable(trained, windows):
    check_sites(trained[0], windows[:2], 64)


def test_weights_under_the_authors_names_give_the_papers_encoder(tmp_path, windows):
    shapes = {"encoder._conv_1": (4, 1, 4), "encoder._conv_2": (8, 4, 4), "encoder._conv_3": (8, 8, 3)}
    shapes |= {"encoder._pre_vq_conv": (5, 8, 1), "decoder._conv_1": (8, 5, 3)}
    shapes |= {"decoder._conv_trans_1": (8, 4, 4), "decoder._conv_trans_2": (4, 1, 4)}
    draw = np.random.default_rng(0).normal
    stored = {f"{name}.weight": draw(size=shape) / 2 for name, shape in shapes.items()}
    stored |= {f"{name}.bias": draw(size=shape["trans" in name]) for name, shape in shapes.items()}
    for submodule in "encoder", "decoder":
        block = f"{submodule}._residual_stack._layers.0._block"
        stored |= {f"{block}.1.weight": draw(size=(3, 8, 3)) / 4, f"{block}.3.weight": draw(size=(8, 3, 1))}
    stored = {name: torch.tensor(value) for name, value in stored.items()}
    codebook = stored["vq._embedding.weight"] = torch.tensor(draw(size=(40, 5)) * 5)
    save_file(stored, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["Totem"]}))

    def convolved(x, name, stride=1, padding=1):
        return conv1d(
            x, stored[f"encoder.{name}.weight"], stored.get(f"encoder.{name}.bias"), stride, padding
        )

    x = torch.tensor((windows - windows.mean(1, keepdims=True)) / windows.std(1, keepdims=True))[:, None]
    for name, stride in ("_conv_1", 2), ("_conv_2", 2), ("_conv_3", 1):
        x = convolved(x, name, stride).relu()
    block = "_residual_stack._layers.0._block"
    x = x + convolved(convolved(x, f"{block}.1").relu(), f"{block}.3", padding=0)
    latent = convolved(x.relu(), "_pre_vq_conv", padding=0).mT
    features = dynaprobe.load_model(tmp_path, "cpu").activations(windows)
    np.testing.assert_allclose(features["latent"], latent.mean(1), atol=1e-4)
    np.testing.assert_allclose(
        features["codes"], codebook[torch.cdist(latent, codebook).argmin(-1)].mean(1), atol=1e-4
    )


def test_whatever_needs_a_forecast_is_refused_with_the_reason(trained, windows):
    model = trained[0]
    for call in (
        lambda: model.forecast(windows),
        lambda: model.jacobians(windows),
        lambda: dynaprobe.measure_response(model, "LT"),
        lambda: dynaprobe.measure_geometry(model, "LT"),
    ):
        with pytest.raises(NotApplicable, match=NO_FORECAST):
            call()


def test_the_injection_study_gives_only_its_probe(trained):
    sizes = {"strengths": [1.0], "train": 64, "validation": 32, "test": 32}
    result = dynaprobe.measure_injection(
        trained[0], generate_sinusoids().values, context=64, horizon=8, injection=sizes
    )
    assert result["gain"].isnull().all() and (result["gain_reason"] == NO_FORECAST).all()
    assert result["probe_r"].notnull().all()


def test_an_untrained_totem_says_how_to_train_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dynaprobe.DynaprobeError, match=r"Train it with .* results/models/totem.nc"):
        dynaprobe.load_model("totem")
