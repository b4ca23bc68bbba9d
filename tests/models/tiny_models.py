"""Loaded models on the tiny networks, shared by the tests of sites, interventions and patching."""

import tempfile
from dataclasses import replace
from functools import cache, partial

import torch

import dynaprobe

from . import tiny

BUILDERS = {
    "bolt": tiny.save_bolt,
    "chronos-2": tiny.save_chronos2,
    "chronos-3": partial(tiny.save_chronos3, text=True),
    "timesfm-3": tiny.save_timesfm3,
    "ttm": partial(
        tiny.save_ttm, patch_length=8, patch_stride=8, adaptive_patching_levels=2, use_decoder=True
    ),
    "flowstate": tiny.save_flowstate,
    "patchtst": tiny.save_patchtst,
    "conformer": partial(
        tiny.save_patchtst, block_type="conformer", patch_stride=8, patch_loss_windowing="hamming"
    ),
}
FAST_FAMILIES = ["bolt", "chronos-2", "timesfm", "ttm", "flowstate"]
CONTEXT, HORIZON = 64, 16


def build_timesfm(fast):
    """Return TimesFM 2.5 with three narrow blocks and patches of 8 steps, which no checkpoint can describe."""
    from timesfm.timesfm_2p5.timesfm_2p5_torch import TimesFM_2p5_200M_torch_module as Module

    from dynaprobe.models.families.timesfm import TimesFm

    config, sizes = Module.config, {"input_dims": 32, "hidden_dims": 32}
    block = replace(config.stacked_transformers.transformer, model_dims=32, hidden_dims=32, num_heads=2)

    class TinyModule(Module):
        pass

    TinyModule.config = replace(
        config,
        input_patch_len=8,
        tokenizer=replace(config.tokenizer, input_dims=16, hidden_dims=32, output_dims=32),
        stacked_transformers=replace(config.stacked_transformers, num_layers=3, transformer=block),
        output_projection_point=replace(config.output_projection_point, **sizes),
        output_projection_quantiles=replace(config.output_projection_quantiles, **sizes),
    )
    network, capabilities = TimesFm(tiny.seed_weights(TinyModule())), dynaprobe.Capabilities(quantiles=True)
    limits = dynaprobe.Limits(max_horizon=128)
    return dynaprobe.Model(network, "timesfm", limits, capabilities=capabilities, device="cpu", fast=fast)


@cache
def save_checkpoint(family):
    directory = tempfile.TemporaryDirectory()
    BUILDERS[family](directory.name)
    return directory


def load_tiny_model(family, fast=True):
    if family == "timesfm":
        return build_timesfm(fast)
    return dynaprobe.load_model(save_checkpoint(family).name, "cpu", name=family, fast=fast)


get_tiny_model = cache(load_tiny_model)


def standardize(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def forecast_upstream(model, x, horizon=HORIZON):
    """Return the forecast of the upstream modules, for standardized `x`."""
    with torch.no_grad():
        return model.network.predict(torch.tensor(x, dtype=torch.float32), horizon).numpy()
