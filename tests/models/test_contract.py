"""Loading, bad input and the generic path, on TTM and on small networks."""

import importlib.util
import json
import select
import shutil
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
import upstream
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from torch import nn

import dynaprobe
from dynaprobe import DynaprobeError
from dynaprobe.models import devices, run
from dynaprobe.models.architectures import FAMILIES, TTM
from dynaprobe.models.checkpoints import download_snapshot, find_checkpoint, pin_checkpoint
from dynaprobe.models.engines import HookEngine
from dynaprobe.models.weights import check_weights

Pair = namedtuple("Pair", "state extra")


def copy_checkpoint(name, target):
    return shutil.copytree(find_checkpoint(name)[0].directory, target / "copy")


def rewrite_weights(directory, change):
    weights = {name: value.clone() for name, value in load_file(directory / "model.safetensors").items()}
    change(weights)
    save_file(weights, directory / "model.safetensors", {"format": "pt"})


def test_importing_the_package_does_not_import_torch():
    code = "import sys, dynaprobe, dynaprobe.pipeline.plan; dynaprobe.load_model('seasonal-naive')"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_name_a_hub_id_and_a_directory_give_one_model(ttm, windows, tmp_path):
    for source in (
        "ibm-granite/granite-timeseries-ttm-r2",
        f"ttm-r2@{ttm.revision}",
        copy_checkpoint("ttm-r2", tmp_path),
    ):
        np.testing.assert_array_equal(
            dynaprobe.load_model(source, "cpu").forecast(windows), ttm.forecast(windows)
        )


def test_a_directorys_revision_follows_its_weights(tmp_path):
    directory = copy_checkpoint("ttm-r2", tmp_path)
    before = dynaprobe.load_model(directory).revision
    assert before == pin_checkpoint(str(directory))["revision"]
    rewrite_weights(directory, lambda weights: weights["head.base_forecast_block.bias"].add_(1))
    assert dynaprobe.load_model(directory).revision != before


@pytest.mark.parametrize("shard_size", ["1GB", "1MB"])
def test_only_the_weights_that_upstream_reads_are_read(ttm, windows, tmp_path, shard_size):
    ttm.network.module.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (tmp_path / "model.safetensors").exists() == (shard_size == "1GB")
    revision = dynaprobe.load_model(tmp_path).revision
    for name in "model_old", "model-ema", "model-00001-of-00099":
        save_file({"head.base_forecast_block.bias": torch.ones(96)}, tmp_path / f"{name}.safetensors")
    model = dynaprobe.load_model(tmp_path, "cpu")
    np.testing.assert_array_equal(model.forecast(windows), ttm.forecast(windows))
    assert model.revision == revision


@pytest.mark.parametrize(
    ("options", "patches"),
    [
        ({"enable_forecast_channel_mixing": True}, 8),
        ({"multi_scale": True, "register_tokens": 2, "fft_length": 3}, 8 + 4 + 2 + 1),
        ({"resolution_prefix_tuning": True, "freq_token": 3}, 8),
    ],
)
def test_other_ttms_equal_the_upstream_forecast_and_pool_patches_alone(windows, tmp_path, options, patches):
    from tsfm_public.models.tinytimemixer import TinyTimeMixerConfig, TinyTimeMixerForPrediction

    torch.manual_seed(0)
    sizes = {"context_length": 64, "prediction_length": 16, "num_layers": 2, "decoder_num_layers": 2}
    upstream_module = (
        TinyTimeMixerForPrediction(TinyTimeMixerConfig(**sizes, **options)).eval().requires_grad_(False)
    )
    upstream_module.save_pretrained(tmp_path)
    model, x = dynaprobe.load_model(tmp_path, "cpu"), 50 + 5 * windows[:, :64]
    expected = upstream_module(
        torch.tensor(x[..., None], dtype=torch.float32), freq_token=torch.full([len(x)], 3)
    )
    np.testing.assert_allclose(model.forecast(x, 16), expected.prediction_outputs[..., 0], atol=1e-3)
    assert model.network.select_time_tokens("backbone.0", torch.zeros(1, 99, 1), 16).shape[1] == patches


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("chronos2", 'Did you mean "chronos-2"'),
        ("./no/such/directory", "does not exist"),
        ("nowhere.py:build", "names no Python file"),
    ],
)
def test_unknown_sources_are_refused(source, message):
    with pytest.raises(DynaprobeError, match=message):
        dynaprobe.load_model(source)


def test_a_checkpoint_that_cannot_be_downloaded_is_named(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        DynaprobeError, match=r"Cannot get the checkpoint nobody/nothing .* give the path of a directory"
    ):
        dynaprobe.load_model("nobody/nothing")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        # The upstream loader is configured to ignore this missing weight.
        (lambda weights: weights.pop("output_patch_embedding.output_layer.bias"), "missing"),
        (lambda weights: weights.update({"lm_head.weight": torch.ones(2)}), "unused"),
        (lambda weights: weights.update({"encoder.final_layer_norm.weight": torch.ones(3)}), "missing"),
    ],
)
def test_missing_unused_and_misshapen_weights_are_refused(tmp_path, change, problem):
    directory = copy_checkpoint("chronos-bolt-tiny", tmp_path)
    rewrite_weights(directory, change)
    with pytest.raises(DynaprobeError, match=f"weights are {problem}"):
        dynaprobe.load_model(directory)


def test_a_weight_that_a_loader_reinitialised_is_noticed(tmp_path):
    module = nn.Linear(2, 2)
    stored = {name: value.clone() for name, value in module.state_dict().items()}
    check_weights(module, stored, tmp_path)
    module.reset_parameters()
    with pytest.raises(DynaprobeError, match="changed in loading"):
        check_weights(module, stored, tmp_path)


def test_truncated_pickled_and_foreign_checkpoints_are_refused(tmp_path):
    directory = copy_checkpoint("ttm-r2", tmp_path)
    weights = directory / "model.safetensors"
    complete_bytes = weights.read_bytes()
    weights.write_bytes(complete_bytes[:100_000])
    with pytest.raises(DynaprobeError, match="damaged"):
        dynaprobe.load_model(directory)
    weights.write_bytes(complete_bytes)
    (directory / "config.json").write_text(json.dumps({"architectures": ["BertModel"]}))
    with pytest.raises(DynaprobeError, match="not of a known family"):
        dynaprobe.load_model(directory)
    weights.rename(directory / "pytorch_model.bin")
    with pytest.raises(DynaprobeError, match="Pickled weights are never loaded"):
        dynaprobe.load_model(directory)


def build_small_bolt():
    from chronos.chronos_bolt import ChronosBoltModelForForecasting, T5Config

    config = find_checkpoint("chronos-bolt-tiny")[0].config | {
        "d_model": 16,
        "d_ff": 32,
        "initializer_factor": 1.0,
    }
    return ChronosBoltModelForForecasting(
        T5Config(**config | {"feed_forward_proj": "gelu", "dense_act_fn": "gelu"})
    )


def build_small_ttm():
    from tsfm_public.models.tinytimemixer import TinyTimeMixerConfig, TinyTimeMixerForPrediction

    lengths = {"context_length": 512, "prediction_length": 64, "patch_length": 64, "patch_stride": 64}
    return TinyTimeMixerForPrediction(
        TinyTimeMixerConfig(**lengths, d_model=16, gated_attn=False, scaling="mean")
    )


@pytest.mark.parametrize("build", [build_small_bolt, build_small_ttm])
def test_a_checkpoint_that_the_fast_path_does_not_fit_takes_the_generic_one(build, windows, tmp_path):
    torch.manual_seed(0)
    build().save_pretrained(tmp_path)
    model, x = dynaprobe.load_model(tmp_path, "cpu"), windows[:2]
    assert isinstance(model.engine, HookEngine)
    np.testing.assert_allclose(model.forecast(x), upstream.load_pipeline(str(tmp_path))(x, 64, 2), atol=1e-4)
    expected = upstream.sweep_jacobians(model.network, x, 64, model.layers)
    for layer, jacobian in model.jacobians(x).items():
        assert np.linalg.norm(jacobian - expected[layer]) < 1e-4 * np.linalg.norm(jacobian)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "missing"), (np.inf, "infinite"), (None, "constant")]
)
def test_bad_windows_are_refused_by_row(ttm, windows, value, message):
    x = windows.copy()
    x[3, slice(None) if value is None else 100] = 0.1 if value is None else value
    with pytest.raises(DynaprobeError, match=f"Series 3 .*{message}"):
        ttm.forecast(x)


def test_wrong_shapes_and_layers_are_named(ttm, windows):
    with pytest.raises(DynaprobeError, match=r"\(series, context\), got \(512,\)"):
        ttm.forecast(windows[0])
    with pytest.raises(DynaprobeError, match="exactly 512 steps, not 256"):
        ttm.forecast(windows[:, :256])
    with pytest.raises(DynaprobeError, match=r'Did you mean "decoder\.1"'):
        ttm.jacobians(windows, layers=["decoder1"])
    with pytest.raises(DynaprobeError, match=r"\(8, 1024\); got \(8, 3\)"):
        ttm.forecast(windows, edit={"decoder.1": np.zeros((8, 3))})


def test_the_callers_low_precision_and_gradient_modes_change_nothing(ttm, windows):
    generic = dynaprobe.load_model("ttm-r2", "cpu", fast=False)
    expected = [model.jacobians(windows[:1])["backbone.0"] for model in (ttm, generic)]
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            actual = [model.jacobians(windows[:1])["backbone.0"] for model in (ttm, generic)]
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_array_equal(actual, expected)


def test_batch_sizes_change_nothing(ttm, windows, monkeypatch):
    expected = ttm.jacobians(windows)["backbone.1"]
    monkeypatch.setattr("dynaprobe.models.tracing.CPU_BATCH_VALUES", 3 * 1536)
    monkeypatch.setattr(run, "CPU_SWEEP_VALUES", 2 * 64 * 1536)
    np.testing.assert_allclose(ttm.jacobians(windows)["backbone.1"], expected, atol=1e-5)


def test_a_cached_pass_is_not_used_for_changed_series(ttm, windows):
    x, zero_edit = windows.copy(), {"decoder.0": np.zeros((8, 1024))}
    ttm.forecast(x, edit=zero_edit)
    x[:, -50:] += 1
    np.testing.assert_allclose(ttm.forecast(x, edit=zero_edit), ttm.forecast(x), atol=1e-5)


def test_random_weights_follow_the_seed_and_leave_the_checkpoint_alone(ttm, windows):
    first, again, other = (
        dynaprobe.load_model("ttm-r2", "cpu", random_seed=s).forecast(windows) for s in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert min(np.abs(first - other).max(), np.abs(first - ttm.forecast(windows)).max()) > 0.1
    np.testing.assert_array_equal(
        dynaprobe.load_model("ttm-r2", "cpu").forecast(windows), ttm.forecast(windows)
    )


def test_a_custom_linear_network_has_its_weights_as_jacobians(windows):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(512, 12), nn.Linear(12, 10), nn.Linear(10, 64)).requires_grad_(False)
    model = dynaprobe.torch_model(network, network[:2], lambda x, horizon: network(x)[:, :horizon])
    middle, last = (network[index].weight.numpy() for index in (1, 2))
    jacobians = model.jacobians(windows, horizon=9)
    np.testing.assert_allclose(jacobians["0"][5], (last @ middle)[:9], atol=1e-6)
    np.testing.assert_allclose(jacobians["1"][5], last[:9], atol=1e-6)
    # It does not normalise its input, so it must see the series as they are.
    np.testing.assert_allclose(model.forecast(windows), network(torch.tensor(windows).float()), atol=1e-6)


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        (lambda block, x: block(block(x))[:, :64], "ran 2 times"),
        (lambda block, x: block(x), r"\(series, horizon\) = \(1, 64\)"),
        (lambda block, x: block(x)[:, :64].detach(), "no_grad"),
    ],
)
def test_faults_in_a_custom_model_are_named(windows, forecast, message):
    block = nn.Linear(512, 512)
    model = dynaprobe.torch_model(block, {"only": block}, lambda x, horizon: forecast(block, x))
    with pytest.raises(DynaprobeError, match=message):
        model.jacobians(windows)


@pytest.mark.parametrize("wrap", [lambda h: {"state": h, "extra": 0}, lambda h: Pair(h, 0), lambda h: [h, 0]])
def test_blocks_may_return_containers_and_need_not_reach_the_forecast(windows, wrap):
    class Wrapped(nn.Linear):
        def forward(self, x):
            return wrap(super().forward(x))

    def forecast(x, horizon):
        output = blocks[0](x)
        blocks[1](x)
        return 2 * (output.state if isinstance(output, Pair) else output["state" if "state" in output else 0])

    blocks = nn.ModuleList([Wrapped(512, 64), Wrapped(512, 3)])
    jacobians = dynaprobe.torch_model(blocks, blocks, forecast).jacobians(windows)
    np.testing.assert_array_equal(jacobians["0"][3], 2 * np.eye(64))
    assert jacobians["1"].shape == (8, 64, 3) and not jacobians["1"].any()


def test_loading_prints_nothing_and_leaves_logging_unconfigured():
    code = "import logging, sys, dynaprobe; dynaprobe.load_model('ttm-r2'); root = logging.root"
    code += "; print(root.handlers, root.level, root.manager.disable)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[] 30 0\n", "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"context_length": "x"},
            """config.json is invalid: "context_length" must be a positive integer; got 'x'""",
        ),
        ({"d_model": "x"}, "Cannot build the TinyTimeMixer model"),
    ],
)
def test_an_invalid_configuration_is_reported(tmp_path, change, message):
    file = copy_checkpoint("ttm-r2", tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(DynaprobeError, match=message):
        dynaprobe.load_model(file.parent)


def test_each_family_registers_an_existing_adapter():
    assert all(importlib.util.find_spec(family.adapter) for family in FAMILIES)
    assert TTM.import_adapter().__name__ == TTM.adapter


def test_downloads_use_a_timeout_that_a_socket_can_wait_for(tmp_path, monkeypatch):
    def poll_with_timeout(*arguments, **options):
        poller.poll(1000 * constants.HF_HUB_ETAG_TIMEOUT)
        return tmp_path

    poller = select.poll()
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr("huggingface_hub.snapshot_download", poll_with_timeout)
    with (tmp_path / "always_ready").open("w") as file:
        poller.register(file)
        assert download_snapshot("owner/repository", None) == tmp_path


def test_each_claim_gets_a_different_gpu(tmp_path):
    assert [devices.acquire_free_lock(["first", "second"], tmp_path) for _ in range(2)] == [0, 1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused():
    with pytest.raises(DynaprobeError, match="finds no GPU"):
        dynaprobe.load_model("ttm-r2", "cuda")
