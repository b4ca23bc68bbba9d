"""Timer-XL: a causal transformer over patches. Its code is part of the checkpoint, and runs only if trusted."""

import torch
from torch import Tensor
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.quantile_pipeline import (
    BatchedPipeline,
    QuantilePipeline,
    compute_scaling,
    restore_scale,
)
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import OutputSite, Site, build_attention_sites
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import assign_weights, read_weights, silence_transformers


class Timer(Network):
    """Timer-XL on its upstream modules."""

    def __init__(self, module: UpstreamModule, max_context: int) -> None:
        self.module, self.config, self.max_context = module, module.config, max_context
        self.blocks = {f"decoder.{index}": block for index, block in enumerate(module.model.layers)}

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        # Like upstream's `generate`, read whole patches only, and drop the oldest steps.
        inputs = context[:, context.shape[1] % self.config.input_token_len :]
        head_length = min(length for length in self.config.output_token_lens if length >= horizon)
        output = self.module(
            inputs, max_output_length=head_length, revin=True, use_cache=False, return_dict=True
        )
        return output.logits[:, :horizon]

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        return 1

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        return build_spans(count, self.config.input_token_len, context_length)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        sites = build_attention_sites(block.self_attn, block.self_attn.o_proj, block.self_attn.num_heads)
        return sites | {"mlp": OutputSite(block.ffn_layer)}

    def build_pipeline(self) -> QuantilePipeline:
        return TimerPipeline(self.module, self.max_context)


class TimerPipeline(BatchedPipeline):
    """Follows upstream's `generate`, which does not run on transformers 5.

    With its key-value cache, `generate` normalizes the context once, and then each generated segment by itself.
    """

    def __init__(self, module: UpstreamModule, max_context: int) -> None:
        super().__init__(module)
        self.module, self.max_context, self.patch_size = module, max_context, module.config.input_token_len

    def get_max_context(self, request: ForecastRequest) -> int:
        if request.lengths[0] < self.patch_size:
            raise DynaprobeError(
                f"Timer-XL needs a context of at least {self.patch_size} steps, but a series has "
                f"{request.lengths[0]}. Remove the shorter series, or use another model."
            )
        return self.max_context

    def count_values(self, length: int, horizon: int) -> int:
        return self.module.config.hidden_size * ((length + horizon) // self.patch_size)

    def predict_batch(self, request: ForecastRequest) -> Array:
        target = request.target[..., request.target.shape[2] % self.patch_size :]
        mean, deviation = compute_scaling(target)
        segment = self.convert_to_tensor((target - mean) / deviation)[:, 0]
        inputs, forecast = segment[:, :0], segment[:, :0]
        while (remaining := request.horizon - forecast.shape[1]) > 0:
            segment_deviation, segment_mean = torch.std_mean(segment, 1, keepdim=True)
            # A constant segment continues as a constant, where upstream would divide by 0.
            inputs = torch.cat([inputs, ((segment - segment_mean) / segment_deviation).nan_to_num()], 1)
            output = self.module(
                inputs, max_output_length=remaining, revin=False, use_cache=False, return_dict=True
            )
            segment = output.logits * segment_deviation + segment_mean
            forecast = torch.cat([forecast, segment], 1)
        return restore_scale(forecast[:, None, :, None].expand(request.forecast_shape), mean, deviation)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a Timer-XL checkpoint, which runs the code in its directory."""
    # The class is named here, because the configuration's "auto_map" could point to any repository.
    # `from_pretrained` is not used, because in transformers 5 it leaves this code's rotary tables empty.
    with silence_transformers():
        architecture = get_class_from_dynamic_module(
            "modeling_timer.TimerForPrediction", checkpoint.directory
        )
        module = architecture(architecture.config_class.from_dict(checkpoint.config))
    module = assign_weights(module, read_weights(checkpoint.directory), checkpoint.directory)
    return Timer(module, checkpoint.limits.max_context)
