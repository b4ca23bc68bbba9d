"""The upstream architectures with small seeded weights, saved in the upstream formats.

Each builder saves a checkpoint in a directory. Most return the upstream one-pass forecast: (windows, horizon) → array.
This file imports nothing from dynaprobe, so it also runs in an environment with upstream's requirements. There,
`python tiny.py NAME` prints the values that test_environments.py records.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch

QUANTILES = [level / 10 for level in range(1, 10)]
TEXT = {"embed_dim": 8, "embedding_model_id": "unused", "max_series_tokens": 8, "max_position_row_tokens": 8}
T5_SIZES = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 3, "num_heads": 2}
PATCH_SIZES = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
TIME = np.arange(100)
WINDOW = (3 + np.sin(0.3 * TIME) + np.cos(TIME**2) / 4 + TIME / 80)[None]


def seed_weights(module):
    """Set weights that are the same under any version of torch."""
    for name, weight in module.named_parameters():
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=tuple(weight.shape))
        values = (
            values * 0.7 / np.sqrt(weight[0].numel())
            if weight.ndim > 1
            else values / 10 + ("bias" not in name)
        )
        weight.data = torch.tensor(values, dtype=torch.float32)
    return module.eval()


def convert_to_tensor(x):
    return torch.tensor(x, dtype=torch.float32)


def save_bolt(directory):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    forecast_config = {
        "context_length": 256,
        "prediction_length": 32,
        "quantiles": QUANTILES,
        "use_reg_token": True,
    }
    forecast_config |= dict.fromkeys(["input_patch_size", "input_patch_stride"], 16)
    config = T5Config(**T5_SIZES, decoder_start_token_id=0, chronos_config=forecast_config)
    config.chronos_pipeline_class = "ChronosBoltPipeline"
    seed_weights(ChronosBoltModelForForecasting(config)).save_pretrained(directory)


def save_chronos2(directory):
    from chronos import chronos2 as upstream

    forecast_config = {"context_length": 256, "quantiles": [0.01, *QUANTILES, 0.99], "max_output_patches": 2}
    forecast_config |= PATCH_SIZES | {"use_reg_token": True, "use_arcsinh": True}
    config = upstream.Chronos2CoreConfig(**T5_SIZES, chronos_config=forecast_config)
    config.chronos_pipeline_class = "Chronos2Pipeline"
    seed_weights(upstream.Chronos2Model(config)).save_pretrained(directory)


def save_timesfm(directory):
    from timesfm import TimesFM_2p5_200M_torch

    model = TimesFM_2p5_200M_torch(torch_compile=False)
    seed_weights(model.model)
    model.save_pretrained(directory)


def save_ttm(directory, **settings):
    """Returns the upstream module."""
    from tsfm_public.models import tinytimemixer as upstream

    sizes = {"context_length": 64, "prediction_length": 16, "num_layers": 2, "decoder_num_layers": 2}
    module = seed_weights(
        upstream.TinyTimeMixerForPrediction(upstream.TinyTimeMixerConfig(**sizes, **settings))
    )
    module.save_pretrained(directory)
    return module.requires_grad_(False)


def save_chronos3(directory, text=False):
    from chronos import chronos3 as upstream

    forecast_config = {"context_length": 2048, "quantiles": QUANTILES, "max_output_patches": 16} | PATCH_SIZES
    config = upstream.Chronos3Config(
        **T5_SIZES, chronos_config=forecast_config, text_config=TEXT if text else None
    )
    seed_weights(upstream.Chronos3Model(config)).save_pretrained(directory)
    pipeline = upstream.Chronos3Pipeline.from_pretrained(directory)
    disabled_options = [
        "cross_learning",
        "symmetric_averaging",
        "context_upsampling",
        "clip_nonnegative",
        "snap_integers",
    ]
    return lambda x, horizon: np.concatenate(
        pipeline.predict_quantiles(
            list(convert_to_tensor(x)), horizon, **dict.fromkeys(disabled_options, False)
        )[1]
    )


def save_timesfm3(directory, **options):
    from timesfm3.torch.model import TimesFM3Torch
    from timesfm3.torch.timesfm3_forecaster import TimesFM3Forecaster

    block = {"model_dims": 32, "hidden_dims": 32, "num_heads": 2, "ff_activation": "relu", "use_bias": False}
    block |= dict.fromkeys(["attention_norm", "feedforward_norm", "qk_norm"], "rms")
    block |= dict.fromkeys(["use_rope_seq", "use_rope_var", "deterministic"], True)
    input_block = {"hidden_dims": 32, "output_dims": 32, "use_bias": False, "activation": "relu"}
    stack = {"num_layers": 3, "transformer": block}
    seed_weights(
        TimesFM3Torch(residual_block_config=input_block, transformer_config=stack, **options)
    ).save_pretrained(directory)
    forecaster = TimesFM3Forecaster.from_pretrained(str(directory), "cpu")
    return lambda x, horizon: np.array(
        [output.forecast for output in forecaster.predict_batch(list(x), horizon)]
    )


def save_flowstate(directory, **options):
    from tsfm_public.models import flowstate as upstream

    sizes = {"embedding_feature_dim": 16, "encoder_state_dim": 16, "encoder_num_layers": 3, "decoder_dim": 12}
    torch.manual_seed(0)
    upstream.FlowStateForPrediction(upstream.FlowStateConfig(**sizes, **options)).save_pretrained(directory)
    return load_flowstate_pipeline(directory)


def load_flowstate_pipeline(directory):
    from tsfm_public.models.flowstate import FlowStateForPrediction

    module = FlowStateForPrediction.from_pretrained(directory).eval().requires_grad_(False)
    return lambda x, horizon: (
        module(convert_to_tensor(x[..., None]), prediction_length=horizon, prediction_type="median")
        .prediction_outputs[..., 0]
        .numpy()
    )


def save_patchtst(directory, **options):
    from tsfm_public.models import patchtst_fm as upstream

    config = upstream.PatchTSTFMConfig(1024, d_model=32, n_head=2, n_layer=3, num_quantile=9, **options)
    seed_weights(upstream.PatchTSTFMForPrediction(config)).save_pretrained(directory)
    return load_patchtst_pipeline(directory)


def load_patchtst_pipeline(directory):
    from tsfm_public.models.patchtst_fm import PatchTSTFMForPrediction

    module = PatchTSTFMForPrediction.from_pretrained(directory).eval().requires_grad_(False)

    def predict(x, horizon):
        output = module(list(convert_to_tensor(x)), prediction_length=horizon, quantile_levels=[0.5])
        return np.array([quantiles.numpy().ravel() for quantiles in output.quantile_outputs])

    return predict


def save_moirai(directory):
    from uni2ts.model.moirai2 import Moirai2Forecast, Moirai2Module

    sizes = {"d_model": 128, "d_ff": 64, "num_layers": 3, "patch_size": 16, "max_seq_len": 512}
    seed_weights(Moirai2Module(**sizes, attn_dropout_p=0, dropout_p=0, num_predict_token=4)).save_pretrained(
        directory
    )
    module = Moirai2Module.from_pretrained(directory)
    return lambda x, horizon: Moirai2Forecast(horizon, 1, 0, 0, x.shape[1], module=module).predict(list(x))[
        :, 4
    ]


def save_moment(directory):
    """The returned function embeds the newest whole patches, left-padded as upstream advises."""
    from momentfm import MOMENTPipeline

    t5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 3, "num_heads": 2, "vocab_size": 8}
    config = {"task_name": "reconstruction", "seq_len": 512, "patch_len": 8, "patch_stride_len": 8}
    config |= {"transformer_type": "encoder_only", "transformer_backbone": "google/flan-t5-small"}
    config |= {"d_model": None, "t5_config": t5 | {"feed_forward_proj": "gated-gelu"}}
    seed_weights(MOMENTPipeline(config, model_kwargs={})).save_pretrained(directory, config=config)
    module = MOMENTPipeline.from_pretrained(directory, model_kwargs={"task_name": "embedding"})
    module.init()
    module.eval()

    def embed(x, _):
        padded, mask = np.zeros((2, len(x), 512))
        length = x.shape[1] // 8 * 8
        padded[:, -length:], mask[:, -length:] = x[:, -length:], 1
        return (
            module(x_enc=convert_to_tensor(padded[:, None]), input_mask=convert_to_tensor(mask))
            .embeddings.detach()
            .numpy()
        )

    return embed


def save_timer(directory):
    """sktime holds a copy of the code at the pinned revision. Its `generate` needs transformers 4.40."""
    from sktime.libs.timer.configuration_timer import TimerConfig
    from sktime.libs.timer.modeling_timer import TimerForPrediction

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
    module = seed_weights(TimerForPrediction(TimerConfig(24, output_token_lens=[96], **sizes)))
    module.save_pretrained(directory)
    Path(directory, "modeling_timer.py").write_text(
        "from sktime.libs.timer.modeling_timer import TimerForPrediction\n"
    )
    return lambda x, horizon: module.generate(convert_to_tensor(x), max_new_tokens=horizon).numpy()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        outputs = globals()[f"save_{sys.argv[1]}"](directory)(WINDOW, 64)[0]
    print(json.dumps([round(float(value), 6) for value in outputs[:: len(outputs) // 8]]))
