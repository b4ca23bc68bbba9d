"""Moirai 2: a causal transformer over patches, whose last token forecasts several patches at once."""

from math import ceil

import torch
from torch import Tensor, nn
from uni2ts.model.moirai2 import Moirai2Forecast, Moirai2Module

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.quantiles import compute_interpolation_weights, find_median_index
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.quantile_pipeline import BatchedPipeline, QuantilePipeline
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import OutputSite, Site, build_attention_sites
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import load_from_config


class Moirai(Network):
    """Moirai 2 on its upstream modules."""

    def __init__(self, module: UpstreamModule, max_context: int) -> None:
        self.module, self.scale_free, self.max_context = module, module.scaling, max_context
        self.median_index = find_median_index(module.quantile_levels)
        self.blocks = {f"decoder.{index}": block for index, block in enumerate(module.encoder.layers)}

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        # The upstream forecaster also appends empty future patches, to which no earlier token attends.
        patch_size = self.module.patch_size
        patches, is_observed = (
            nn.functional.pad(tensor, (-context.shape[1] % patch_size, 0)).unflatten(1, (-1, patch_size))
            for tensor in (context, torch.ones_like(context, dtype=torch.bool))
        )
        time_ids = torch.arange(patches.shape[1], device=context.device).expand(len(context), -1)
        zeros = torch.zeros_like(time_ids)
        ids = {
            "sample_id": zeros + 1,
            "time_id": time_ids,
            "variate_id": zeros,
            "prediction_mask": zeros.bool(),
        }
        last_output = self.module(patches, is_observed, **ids, training_mode=False)[:, -1]
        quantiles = last_output.unflatten(1, (-1, self.module.num_quantiles, patch_size))
        return quantiles[:, :, self.median_index].flatten(1)[:, :horizon]

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        return 1

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        return build_spans(count, self.module.patch_size, context_length)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        sites = build_attention_sites(block.self_attn, block.self_attn.out_proj, block.self_attn.num_heads)
        return sites | {"mlp": OutputSite(block.ffn)}

    def has_same_pipeline_tokens(self, request: ForecastRequest) -> bool:
        return False

    def build_pipeline(self) -> QuantilePipeline:
        return MoiraiPipeline(self.module, self.max_context)


class MoiraiPipeline(BatchedPipeline):
    """Calls `Moirai2Forecast.predict`, with `context_length` set to each series' length.

    Values stay in the data's units, in which upstream pads the first patch with zeros.
    """

    def __init__(self, module: UpstreamModule, max_context: int) -> None:
        super().__init__(module)
        self.module, self.max_context = module, max_context

    def get_max_context(self, request: ForecastRequest) -> int:
        return self.max_context

    def count_values(self, length: int, horizon: int) -> int:
        module = self.module
        path_count = module.num_quantiles if horizon > module.num_predict_token * module.patch_size else 1
        return path_count * module.d_model * ceil((length + horizon) / module.patch_size)

    def predict_batch(self, request: ForecastRequest) -> Array:
        forecaster = Moirai2Forecast(request.horizon, 1, 0, 0, request.target.shape[2], module=self.module)
        # Upstream imputes gaps in place.
        native_quantiles = forecaster.to(self.device).predict(list(request.target[:, 0].copy()))
        weights = compute_interpolation_weights(self.module.quantile_levels, request.quantile_levels)
        return native_quantiles[:, None].swapaxes(2, 3) @ weights


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a Moirai 2 checkpoint."""
    return Moirai(load_from_config(Moirai2Module, checkpoint), checkpoint.limits.max_context)
