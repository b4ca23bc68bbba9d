"""Chronos-2: an encoder over context patches, a [REG] token, and the future patches that give the forecast.

Each block attends over time within a channel, and then across the channels of a series at each token position.
"""

from dataclasses import dataclass

import numpy as np
import torch
from chronos.chronos2 import Chronos2Model, layers
from chronos.utils import weighted_quantile
from torch import Tensor, nn

from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.chronos import (
    ChronosEncoder,
    ChronosPipeline,
    QuantileIndices,
    QuantilePass,
    append_register,
    build_feed_forward,
    build_head_selector,
    build_rms_norm,
    build_sublayer,
    count_future_patches,
    supports_fast_path,
)
from dynaprobe.models.families.quantiles import find_median_index, interpolate_levels
from dynaprobe.models.kernels.attention import GroupAttention, SelfAttention
from dynaprobe.models.kernels.feedforward import ResidualBlock, SparseRelu
from dynaprobe.models.kernels.layout import TokenLayout, enumerate_tokens
from dynaprobe.models.kernels.pullbacks import Chain, SubstitutionRules, substitute_modules
from dynaprobe.models.network import Linearization, Network, PassCache, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import QuantilePipeline
from dynaprobe.models.weights import load_pretrained

# The quantile levels whose paths extend the context in a rollout.
PATH_LEVELS = [level / 10 for level in range(1, 10)]

SUBSTITUTION_RULES: SubstitutionRules = {
    layers.Chronos2LayerNorm: build_rms_norm,
    layers.TimeSelfAttention: lambda layer: build_sublayer(
        layer, SelfAttention(layer.self_attention, layer.self_attention.rope_embed.inv_freq)
    ),
    layers.GroupSelfAttention: lambda layer: build_sublayer(layer, GroupAttention(layer.self_attention)),
    layers.FeedForward: lambda layer: build_feed_forward(layer, layer.mlp),
    layers.ResidualBlock: lambda block: ResidualBlock(block, SparseRelu),
}


class Chronos2(ChronosEncoder):
    """Chronos-2 on its upstream modules."""

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        # Without `group_ids`, each series is a separate group.
        output = self.module(context, num_output_patches=count_future_patches(self.module, horizon))
        return output.quantile_preds[:, self.median_index, :horizon]

    def predict_variates(self, history: Tensor, future: Tensor, target_count: int) -> Tensor:
        return self._run_pass(history, future, target_count, (self.median_index,))[..., 0]

    def build_stages(self) -> Stages | None:
        return Chronos2Stages(self.module) if supports_fast_path(self.module) else None

    def build_pipeline(self) -> QuantilePipeline:
        return Chronos2Pipeline(self.module, self._run_pass)

    def _run_pass(
        self, history: Tensor, future: Tensor, output_count: int, indices: QuantileIndices
    ) -> Tensor:
        series_count, channel_count, horizon = future.shape
        quantiles = self.module(
            history.flatten(0, 1),
            group_ids=torch.arange(series_count, device=history.device).repeat_interleave(channel_count),
            future_covariates=future.flatten(0, 1),
            num_output_patches=count_future_patches(self.module, horizon),
        ).quantile_preds
        return quantiles.unflatten(0, (series_count, -1))[:, :output_count, list(indices), :horizon].mT


@dataclass(frozen=True)
class ChannelLayouts:
    """How packed tokens form sequences over time, and groups across channels. `group` is None for one channel."""

    time: TokenLayout
    group: TokenLayout | None


def build_layouts(token_indices: Tensor) -> ChannelLayouts:
    """Return the layouts of tokens with the packed indices `token_indices`, (series, channel, position)."""
    group = TokenLayout(token_indices.mT.flatten(0, 1)) if token_indices.shape[1] > 1 else None
    return ChannelLayouts(TokenLayout(token_indices.flatten(0, 1)), group)


class Chronos2Stages(Stages):
    """The fast path of Chronos-2."""

    def __init__(self, module: UpstreamModule) -> None:
        self.module = substitute_modules(module, SUBSTITUTION_RULES)
        self.blocks = [Chain(*block.layer) for block in self.module.encoder.block]
        self.select_head = build_head_selector(module)
        self.median_index = find_median_index(module.chronos_config.quantiles)

    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return self._embed_patches(context, None, horizon, cache)[0]

    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        return self.blocks[index](hidden)

    def run_last_block(self, index: int, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return self.blocks[index](hidden, query_count=count_future_patches(self.module, horizon))

    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        return self.blocks[index].linearize(hidden, query_count=output_count, gradient_count=gradient_count)

    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return self._compute_quantiles(hidden, horizon, cache, (self.median_index,))[..., 0]

    def build_pipeline(self) -> QuantilePipeline:
        return Chronos2Pipeline(self.module, self._run_pass)

    def _run_pass(
        self, history: Tensor, future: Tensor, output_count: int, indices: QuantileIndices
    ) -> Tensor:
        """A `QuantilePass` that attends within each series only, and skips the fully masked patches."""
        (series_count, channel_count, horizon), cache = future.shape, PassCache()
        covariates = future.flatten(0, 1) if channel_count > 1 else None
        hidden, is_observed = self._embed_patches(history.flatten(0, 1), covariates, horizon, cache)
        hidden = self._encode(hidden, is_observed.unflatten(0, (series_count, channel_count)))
        scaling = {
            name: value.view(series_count, channel_count, 1)[:, :output_count]
            for name, value in cache.items()
        }
        return self._compute_quantiles(hidden[:, :output_count], horizon, scaling, indices)

    def _embed_patches(
        self, context: Tensor, future: Tensor | None, horizon: int, cache: PassCache
    ) -> tuple[Tensor, Tensor]:
        """Return the first block's input, and a (row, patch) mask of the context patches with an observed value."""
        module = self.module
        context_patches, is_observed, scaling = module._prepare_patched_context(context)
        cache["mean"], cache["deviation"] = scaling
        # Without covariates, all rows have the same future tokens, which are embedded once.
        future_patches, _ = module._prepare_patched_future(
            future, None, scaling, count_future_patches(module, horizon), 1 if future is None else len(future)
        )
        context_tokens = append_register(module, module.input_patch_embedding(context_patches))
        future_tokens = module.input_patch_embedding(future_patches).expand(len(context), -1, -1)
        return torch.cat([context_tokens, future_tokens], 1), is_observed

    def _encode(self, hidden: Tensor, is_observed: Tensor) -> Tensor:
        """Run all blocks on (row, token, width), and return the (series, channel, future patch, width) output."""
        is_present = nn.functional.pad(is_observed, (0, 1), value=True)
        future_shape = (*is_present.shape[:2], hidden.shape[1] - is_present.shape[2])
        future_indices = enumerate_tokens(is_present.new_ones(future_shape))
        # The future tokens are packed last, because the last block computes queries for them only.
        layouts = build_layouts(
            torch.cat([enumerate_tokens(is_present), future_indices + is_present.sum()], -1)
        )
        future_layouts, last_index = build_layouts(future_indices), len(self.module.encoder.block) - 1
        options = {"layout": layouts.time, "bias": layouts.time.key_bias}
        hidden = layouts.time.pack(hidden)
        for index in range(last_index):
            hidden = self._run_layers(index, hidden, layouts.group, **options)
        hidden = self._run_layers(
            last_index,
            hidden,
            future_layouts.group,
            query_count=future_indices.numel(),
            query_layout=future_layouts.time,
            **options,
        )
        return hidden.unflatten(0, future_shape)

    def _run_layers(
        self, index: int, hidden: Tensor, group_layout: TokenLayout | None, **time_options: object
    ) -> Tensor:
        time_attention, group_attention, feed_forward = self.blocks[index].kernels
        return feed_forward(group_attention(time_attention(hidden, **time_options), layout=group_layout))

    def _compute_quantiles(
        self, hidden: Tensor, horizon: int, cache: PassCache, indices: QuantileIndices
    ) -> Tensor:
        """Return the (..., horizon, quantile) forecast from the last block's (..., token, width) output."""
        module = self.module
        future_tokens = module.encoder.final_layer_norm(
            hidden[..., -count_future_patches(module, horizon) :, :]
        )
        patches = self.select_head(indices)(future_tokens).unflatten(-1, (len(indices), -1))
        normalized = patches.mT.flatten(-3, -2)[..., :horizon, :]
        return module.instance_norm.inverse(
            normalized, (cache["mean"][..., None], cache["deviation"][..., None])
        )


def compute_level_masses(levels: list[float]) -> Tensor:
    """Return each level's probability mass, up to a factor: the distance between its neighbors, or 0 and 1."""
    boundaries = np.array([0, *levels, 1])
    return torch.tensor(boundaries[2:] - boundaries[:-2], dtype=torch.float32)


class Chronos2Pipeline(ChronosPipeline):
    """Equals upstream's `Chronos2Pipeline.predict_quantiles`."""

    def __init__(self, module: UpstreamModule, run_pass: QuantilePass) -> None:
        config = module.chronos_config
        super().__init__(module, run_pass, config.max_output_patches * config.output_patch_size)

    def count_values(self, length: int, horizon: int) -> int:
        return super().count_values(length + min(horizon, self.max_pass_horizon), horizon)

    def select_paths(self, quantiles: Tensor) -> Tensor:
        return interpolate_levels(quantiles, self.native_levels, PATH_LEVELS)

    def merge_paths(self, samples: Tensor) -> Tensor:
        weights = torch.outer(compute_level_masses(PATH_LEVELS), compute_level_masses(self.native_levels))
        return weighted_quantile(self.native_levels, weights.flatten(), samples.flatten(-2))


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a Chronos-2 checkpoint."""
    return Chronos2(load_pretrained(Chronos2Model, checkpoint))
