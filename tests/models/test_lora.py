"""LoRA adapter directories, against the unmerged model that peft runs."""

import json
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

import dynaprobe
from dynaprobe import DynaprobeError
from dynaprobe.models.checkpoints import find_checkpoint


def save_adapter(directory, **options):
    """Save a random adapter of ttm-r2, and return the adapted module."""
    from tsfm_public import TinyTimeMixerForPrediction

    torch.manual_seed(0)
    base = TinyTimeMixerForPrediction.from_pretrained(find_checkpoint("ttm-r2")[0].directory)
    adapted = get_peft_model(base, LoraConfig(target_modules=["fc1"], r=2, **options)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += 0.02 * parameter.requires_grad * torch.randn_like(parameter)
    adapted.save_pretrained(directory)
    return adapted.requires_grad_(False)


def update_config(directory, **changes):
    file = directory / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("layout", ["path", "hub id", "path on another machine", "beside the base"])
def test_an_adapter_is_merged_into_its_base(ttm, windows, tmp_path, layout):
    adapted = save_adapter(tmp_path, modules_to_save=["base_forecast_block"], use_dora=layout == "hub id")
    base_directory = ttm.checkpoint.directory
    if layout == "beside the base":
        shutil.copytree(base_directory, tmp_path, dirs_exist_ok=True)
    names = {
        "path": str(base_directory),
        "hub id": "ibm-granite/granite-timeseries-ttm-r2",
        "path on another machine": "/absent/" + "/".join(base_directory.parts[-3:]),
    }
    update_config(tmp_path, base_model_name_or_path=names.get(layout))
    expected = adapted(torch.tensor(windows[..., None]).float()).prediction_outputs[:, :64, 0].numpy()
    np.testing.assert_allclose(dynaprobe.load_model(tmp_path, "cpu").forecast(windows), expected, atol=1e-4)
    assert np.abs(expected - ttm.forecast(windows)).max() > 0.05


def test_the_revision_covers_the_adapter_and_invalid_adapters_are_refused(tmp_path):
    save_adapter(tmp_path)
    revision, file = find_checkpoint(str(tmp_path))[1], tmp_path / "adapter_model.safetensors"
    save_file({name: value.clone() for name, value in list(load_file(file).items())[1:]}, file)
    assert find_checkpoint(str(tmp_path))[1] != revision
    for change, message in (
        (lambda: None, "1 weights are missing"),
        (
            lambda: update_config(tmp_path, base_model_name_or_path="/absent/base"),
            "Cannot find the base model",
        ),
        (lambda: file.rename(tmp_path / "adapter_model.bin"), "Pickled weights are never loaded"),
        (lambda: update_config(tmp_path, peft_type="IA3"), 'only plain "LORA"'),
    ):
        change()
        with pytest.raises(DynaprobeError, match=message):
            dynaprobe.load_model(tmp_path)


@pytest.mark.slow
def test_the_adapter_that_the_chronos_pipeline_saves_equals_that_pipeline(tmp_path, windows):
    from chronos.chronos2 import Chronos2Model, Chronos2Pipeline

    config = find_checkpoint("chronos-2")[0].config | {
        "d_model": 16,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 2,
    }
    torch.manual_seed(0)
    Chronos2Model(Chronos2Model.config_class.from_dict(config)).save_pretrained(tmp_path / "base")
    tuned = Chronos2Pipeline.from_pretrained(tmp_path / "base").fit(
        windows[:, None],
        16,
        finetune_mode="lora",
        num_steps=2,
        batch_size=4,
        learning_rate=0.1,
        output_dir=tmp_path,
    )
    tuned.model.eval()
    expected = np.concatenate(tuned.predict_quantiles(windows[:, None], 16, [0.5])[0])[..., 0]
    base, adapted = (dynaprobe.load_model(tmp_path / name, "cpu") for name in ("base", "finetuned-ckpt"))
    np.testing.assert_allclose(adapted.forecast(windows, 16), expected, atol=1e-4)
    assert np.abs(base.forecast(windows, 16) - expected).max() > 1e-3
