"""PatchTST-FM: an encoder over patches, which forecasts by reconstructing masked patches after the context."""

from collections.abc import Callable
from math import ceil

import torch
from torch import Tensor
from tsfm_public.models.patchtst_fm import PatchTSTFMForPrediction

from dynaprobe.core.arrays import Array
from dynaprobe.models.architectures import Limits
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.patchtst_stages import FAST_PATH_SETTINGS, PatchTstStages
from dynaprobe.models.families.quantiles import find_median_index, interpolate_levels
from dynaprobe.models.network import Network, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import (
    BatchedPipeline,
    QuantilePipeline,
    compute_scaling,
    restore_scale,
)
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import OutputSite, Site, build_attention_sites
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import load_pretrained


class PatchTst(Network):
    """PatchTST-FM on its upstream modules."""

    def __init__(self, module: UpstreamModule, limits: Limits) -> None:
        self.module, config, backbone = module, module.config, module.backbone
        self.blocks = {f"encoder.{index}": block for index, block in enumerate(backbone.blocks)}
        self.median_index = find_median_index(config.quantile_levels)
        self.stride = config.patch_stride or config.d_patch
        self.min_masked_steps, self.context_length = config.context_length - limits.max_context, 0
        # On a GPU, upstream enables bfloat16 autocasting around the backbone.
        backbone.forward = torch.autocast("cuda", enabled=False)(backbone.forward)

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        return self.run_pass(context, horizon)[..., self.median_index]

    def run_pass(self, context: Tensor, horizon: int) -> Tensor:
        """Return the (series, horizon, native level) forecast of a (series, context) tensor, which may hold NaN."""
        self.context_length = context.shape[1]
        output = self.module(context[..., None], prediction_length=horizon, return_dict=True)
        return output.quantile_outputs[..., 0].mT

    def count_masked_steps(self, horizon: int) -> int:
        """Return how many masked steps follow the context."""
        return max(horizon, self.min_masked_steps)

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        return ceil(self.count_masked_steps(horizon) / self.stride)

    def select_time_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        if self.module.config.use_pruning and self.module.config.patch_stride is None:
            return hidden
        # Patches that hold only padding may come first.
        return hidden[:, -ceil((self.context_length + self.count_masked_steps(horizon)) / self.stride) :]

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        stop = context_length + self.count_masked_steps(horizon)
        return build_spans(count, self.module.config.d_patch, stop, self.stride)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        # A conformer block has an MLP on each side of its attention.
        mlps = {"mlp": block.mlp} if hasattr(block, "mlp") else {"mlp": block.ffn1, "mlp_2": block.ffn2}
        sites = build_attention_sites(block.attn, block.attn.proj, block.attn.num_heads)
        return sites | {name: OutputSite(module) for name, module in mlps.items()}

    def build_stages(self) -> Stages | None:
        config = self.module.config
        is_supported = all(getattr(config, key) == value for key, value in FAST_PATH_SETTINGS.items())
        return PatchTstStages(self) if is_supported else None

    def build_pipeline(self) -> QuantilePipeline:
        return self.build_pipeline_on(self.run_pass)

    def build_pipeline_on(self, run_pass: Callable[[Tensor, int], Tensor]) -> QuantilePipeline:
        """Return the quantile pipeline that calls an equivalent of the method `run_pass`."""
        return PatchTstPipeline(self, run_pass)


class PatchTstPipeline(BatchedPipeline):
    """Equals `PatchTSTFMForPrediction.forward`."""

    def __init__(self, network: PatchTst, run_pass: Callable[[Tensor, int], Tensor]) -> None:
        super().__init__(network.module)
        self.network, self.config, self.run_pass = network, network.module.config, run_pass

    def get_max_context(self, request: ForecastRequest) -> int:
        return self.config.context_length - self.network.count_masked_steps(request.horizon)

    def count_values(self, length: int, horizon: int) -> int:
        config = self.config
        step_count = (
            length + self.network.count_masked_steps(horizon) if config.use_pruning else config.context_length
        )
        # Upstream pads its output to the full window. That tensor is counted at 1/16, since it exists only briefly.
        return (
            config.d_model * ceil(step_count / self.network.stride)
            + config.context_length * config.num_quantile // 16
        )

    def predict_batch(self, request: ForecastRequest) -> Array:
        mean, deviation = compute_scaling(request.target)
        context = self.convert_to_tensor((request.target - mean) / deviation)[:, 0]
        native_quantiles = self.run_pass(context, request.horizon)[:, None]
        quantiles = interpolate_levels(native_quantiles, self.config.quantile_levels, request.quantile_levels)
        return restore_scale(quantiles, mean, deviation)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a PatchTST-FM checkpoint."""
    return PatchTst(load_pretrained(PatchTSTFMForPrediction, checkpoint), checkpoint.limits)
