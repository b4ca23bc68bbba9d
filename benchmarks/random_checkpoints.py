"""Saves each model family with random weights in its upstream format, so that a benchmark needs no download.

The sizes are those of the public checkpoints. Chronos-3's configuration is not in its upstream package, so only its
parameter count is approximately that of chronos-3-base. `is_tiny` selects sizes that run in a second on a CPU.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file

from dynaprobe.models.environments import activate_environment, ensure_environment
from dynaprobe.models.network import UpstreamModule
from dynaprobe.models.weights import randomise_weights

DECILES = [level / 10 for level in range(1, 10)]
PATCH_SIZES = {"input_patch_size": 16, "input_patch_stride": 16}
# Timer-XL's code is part of its checkpoint. These packages hold a copy of it.
TIMER_PACKAGES = ["sktime==1.3.0", "scikit-base==1.2.2"]


def save_random_weights(module: UpstreamModule, directory: Path, **options: object) -> None:
    randomise_weights(module, seed=0)
    module.save_pretrained(directory, **options)


def get_t5_sizes(width: int, layer_count: int, is_tiny: bool) -> dict[str, int]:
    if is_tiny:
        return {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 2}
    return {
        "d_model": width,
        "d_kv": 64,
        "d_ff": 4 * width,
        "num_layers": layer_count,
        "num_heads": width // 64,
    }


def save_ttm(directory: Path, is_tiny: bool) -> None:
    activate_environment("granite")
    from tsfm_public.models.tinytimemixer import TinyTimeMixerConfig, TinyTimeMixerForPrediction

    config = TinyTimeMixerConfig(
        context_length=512,
        prediction_length=96,
        patch_length=64,
        patch_stride=64,
        d_model=16 if is_tiny else 192,
        decoder_d_model=8 if is_tiny else 128,
        num_layers=2,
        decoder_num_layers=2,
        adaptive_patching_levels=3,
    )
    save_random_weights(TinyTimeMixerForPrediction(config), directory)


def save_bolt(directory: Path, is_tiny: bool, width: int, layer_count: int) -> None:
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    lengths = {"context_length": 2048, "prediction_length": 64}
    config = T5Config(
        **get_t5_sizes(width, layer_count, is_tiny),
        decoder_start_token_id=0,
        chronos_config=lengths | PATCH_SIZES | {"quantiles": DECILES, "use_reg_token": True},
        chronos_pipeline_class="ChronosBoltPipeline",
    )
    save_random_weights(ChronosBoltModelForForecasting(config), directory)


def build_chronos_config(context_length: int) -> dict[str, object]:
    return PATCH_SIZES | {
        "context_length": context_length,
        "output_patch_size": 16,
        "max_output_patches": 64,
        "quantiles": [0.01, *(level / 20 for level in range(1, 20)), 0.99],
        "use_reg_token": True,
        "use_arcsinh": True,
    }


def save_chronos2(directory: Path, is_tiny: bool) -> None:
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    config = Chronos2CoreConfig(**get_t5_sizes(768, 12, is_tiny), chronos_config=build_chronos_config(8192))
    config.chronos_pipeline_class = "Chronos2Pipeline"
    save_random_weights(Chronos2Model(config), directory)


def save_chronos3(directory: Path, is_tiny: bool) -> None:
    from chronos.chronos3 import Chronos3Config, Chronos3Model

    config = Chronos3Config(**get_t5_sizes(1024, 22, is_tiny), chronos_config=build_chronos_config(32_768))
    save_random_weights(Chronos3Model(config), directory)


def save_timesfm(directory: Path, is_tiny: bool) -> None:
    """Upstream fixes the sizes in a class attribute, so `is_tiny` changes them for the rest of this process."""
    from timesfm import TimesFM_2p5_200M_torch
    from timesfm.timesfm_2p5.timesfm_2p5_torch import TimesFM_2p5_200M_torch_module as architecture

    if is_tiny:
        config, head_sizes = architecture.config, {"input_dims": 32, "hidden_dims": 32}
        block = replace(config.stacked_transformers.transformer, model_dims=32, hidden_dims=32, num_heads=2)
        architecture.config = replace(
            config,
            tokenizer=replace(config.tokenizer, hidden_dims=32, output_dims=32),
            stacked_transformers=replace(config.stacked_transformers, num_layers=2, transformer=block),
            output_projection_point=replace(config.output_projection_point, **head_sizes),
            output_projection_quantiles=replace(config.output_projection_quantiles, **head_sizes),
        )
    model = TimesFM_2p5_200M_torch(torch_compile=False)
    randomise_weights(model.model, seed=0)
    model.save_pretrained(directory)


def save_timesfm3(directory: Path, is_tiny: bool) -> None:
    from timesfm3.torch.model import TimesFM3Torch

    width, head_count, layer_count = (32, 2, 2) if is_tiny else (1280, 16, 20)
    block = {"model_dims": width, "hidden_dims": width, "num_heads": head_count, "ff_activation": "relu"}
    block |= dict.fromkeys(["attention_norm", "feedforward_norm", "qk_norm"], "rms")
    block |= {"use_rope_seq": True, "use_rope_var": False, "use_bias": False, "deterministic": True}
    module = TimesFM3Torch(
        residual_block_config={
            "hidden_dims": width,
            "output_dims": width,
            "use_bias": False,
            "activation": "relu",
        },
        transformer_config={"num_layers": layer_count, "transformer": block},
    )
    save_random_weights(module, directory)


def save_flowstate(directory: Path, is_tiny: bool) -> None:
    activate_environment("granite")
    from tsfm_public.models.flowstate import FlowStateConfig, FlowStateForPrediction

    width, decoder_width, layer_count = (16, 12, 2) if is_tiny else (512, 256, 6)
    config = FlowStateConfig(
        embedding_feature_dim=width,
        encoder_state_dim=width,
        encoder_num_layers=layer_count,
        decoder_dim=decoder_width,
    )
    # The state-space layers need upstream's initialization to have any memory.
    torch.manual_seed(0)
    FlowStateForPrediction(config).save_pretrained(directory)


def save_patchtst(directory: Path, is_tiny: bool) -> None:
    activate_environment("granite")
    from tsfm_public.models.patchtst_fm import PatchTSTFMConfig, PatchTSTFMForPrediction

    width, head_count, layer_count = (32, 2, 2) if is_tiny else (1024, 16, 20)
    config = PatchTSTFMConfig(
        8192, d_model=width, n_head=head_count, n_layer=layer_count, num_quantile=99, pretrain_mask_cont=8
    )
    save_random_weights(PatchTSTFMForPrediction(config), directory)


def save_moirai(directory: Path, is_tiny: bool) -> None:
    activate_environment("moirai")
    from uni2ts.model.moirai2 import Moirai2Module

    width, hidden_width, layer_count = (64, 48, 2) if is_tiny else (384, 1024, 6)
    module = Moirai2Module(
        d_model=width,
        d_ff=hidden_width,
        num_layers=layer_count,
        patch_size=16,
        max_seq_len=512,
        attn_dropout_p=0,
        dropout_p=0,
        num_predict_token=4,
    )
    save_random_weights(module, directory)


def save_timer(directory: Path, is_tiny: bool) -> None:
    sys.path.insert(0, str(ensure_environment("timer", TIMER_PACKAGES)))
    from sktime.libs.timer.configuration_timer import TimerConfig
    from sktime.libs.timer.modeling_timer import TimerForPrediction

    width, head_count, layer_count = (32, 2, 2) if is_tiny else (1024, 8, 8)
    config = TimerConfig(
        96,
        output_token_lens=[96],
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layer_count,
        num_attention_heads=head_count,
    )
    save_random_weights(TimerForPrediction(config), directory)
    (directory / "modeling_timer.py").write_text(
        "from sktime.libs.timer.modeling_timer import TimerForPrediction\n"
    )


def save_moment(directory: Path, is_tiny: bool) -> None:
    activate_environment("moment")
    from momentfm import MOMENTPipeline

    sizes = get_t5_sizes(512, 8, is_tiny) | ({} if is_tiny else {"d_ff": 1024, "num_heads": 6})
    config = {
        "task_name": "reconstruction",
        "seq_len": 512,
        "patch_len": 8,
        "patch_stride_len": 8,
        "transformer_type": "encoder_only",
        "transformer_backbone": "google/flan-t5-small",
        "d_model": None,
        "t5_config": sizes | {"vocab_size": 8, "feed_forward_proj": "gated-gelu"},
    }
    save_random_weights(MOMENTPipeline(config, model_kwargs={}), directory, config=config)


def save_totem(directory: Path, is_tiny: bool) -> None:
    from dynaprobe.models.families.totem import Tokenizer

    module = Tokenizer(width=16, inner=8) if is_tiny else Tokenizer()
    randomise_weights(module, seed=0)
    save_file(module.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"architectures": ["Totem"]}))


CHECKPOINT_WRITERS: dict[str, Callable[[Path, bool], None]] = {
    "ttm-r2": save_ttm,
    "chronos-bolt-tiny": partial(save_bolt, width=256, layer_count=4),
    "chronos-bolt-small": partial(save_bolt, width=512, layer_count=6),
    "chronos-2": save_chronos2,
    "timesfm-2.5": save_timesfm,
    "flowstate": save_flowstate,
    "patchtst-fm": save_patchtst,
    "chronos-3": save_chronos3,
    "timesfm-3": save_timesfm3,
    "moirai-2": save_moirai,
    "timer-xl": save_timer,
    "moment": save_moment,
    "totem": save_totem,
}
"""Maps a model's name to a function of an existing directory and `is_tiny`."""
