"""Chronos-Bolt: a T5 encoder over patches, and a one-token decoder from which the forecast is read."""

from functools import lru_cache

import torch
from chronos import chronos_bolt
from torch import Tensor, nn
from transformers.models.t5 import modeling_t5 as t5

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.chronos import (
    ChronosPipeline,
    QuantileIndices,
    QuantilePass,
    append_register,
    build_feed_forward,
    build_head_selector,
    build_rms_norm,
    build_sublayer,
    compute_context_spans,
    supports_fast_path,
)
from dynaprobe.models.families.quantiles import compute_sample_quantiles, find_median_index
from dynaprobe.models.families.t5 import build_t5_sites
from dynaprobe.models.kernels.attention import (
    OneQueryAttention,
    SelfAttention,
    build_one_key_attention,
    expand_memory_gradient,
)
from dynaprobe.models.kernels.feedforward import ResidualBlock, SparseRelu
from dynaprobe.models.kernels.layout import TokenLayout, enumerate_tokens, pack_tokens, unpack_tokens
from dynaprobe.models.kernels.pullbacks import (
    Chain,
    SubstitutionRules,
    compose_linearizations,
    substitute_modules,
)
from dynaprobe.models.network import Linearization, Network, PassCache, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import QuantilePipeline
from dynaprobe.models.sites import Site
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import load_pretrained


def build_self_attention(layer: UpstreamModule) -> nn.Module:
    """Return the kernel that replaces a T5 self-attention layer. The decoder has one token, and so one key."""
    attention = layer.SelfAttention
    return build_sublayer(
        layer, build_one_key_attention(attention) if attention.is_decoder else SelfAttention(attention)
    )


SUBSTITUTION_RULES: SubstitutionRules = {
    t5.T5LayerNorm: build_rms_norm,
    t5.T5LayerSelfAttention: build_self_attention,
    t5.T5LayerCrossAttention: lambda layer: build_sublayer(layer, OneQueryAttention(layer.EncDecAttention)),
    t5.T5LayerFF: lambda layer: build_feed_forward(layer, layer.DenseReluDense),
    chronos_bolt.ResidualBlock: lambda block: ResidualBlock(block, SparseRelu),
}


class Bolt(Network):
    """Chronos-Bolt on its upstream modules."""

    def __init__(self, module: UpstreamModule) -> None:
        self.module, self.median_index = module, find_median_index(module.chronos_config.quantiles)
        self.has_register = module.chronos_config.use_reg_token
        stacks = {"encoder": module.encoder, "decoder": module.decoder}
        self.blocks = {
            f"{name}.{index}": block
            for name, stack in stacks.items()
            for index, block in enumerate(stack.block)
        }

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        return self.module(context).quantile_preds[:, self.median_index, :horizon]

    def select_time_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        return hidden[:, :-1] if self.has_register and layer.startswith("encoder") else hidden

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        if layer.startswith("decoder"):
            return build_spans(1, horizon, context_length + horizon)
        return compute_context_spans(self.module, count, context_length)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        return build_t5_sites(block)

    def build_stages(self) -> Stages | None:
        return BoltStages(self.module) if supports_fast_path(self.module) else None

    def build_pipeline(self) -> QuantilePipeline:
        return BoltPipeline(self.module, self._run_pass)

    def _run_pass(
        self, history: Tensor, future: Tensor, output_count: int, indices: QuantileIndices
    ) -> Tensor:
        return self.module(history[:, 0]).quantile_preds[:, None, list(indices), : future.shape[-1]].mT


class BoltStages(Stages):
    """The fast path of Chronos-Bolt."""

    def __init__(self, module: UpstreamModule) -> None:
        self.module = substitute_modules(module, SUBSTITUTION_RULES)
        self.select_head = build_head_selector(module)
        self.median_index = find_median_index(module.chronos_config.quantiles)
        compute_bias = module.encoder.block[0].layer[0].SelfAttention.compute_bias
        self.get_position_bias = lru_cache(lambda length: compute_bias(length, length).contiguous())

    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return self._embed_patches(context, cache)[0]

    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        encoder = self.module.encoder
        if index < len(encoder.block):
            return self._run_encoder_block(index, hidden, self.get_position_bias(hidden.shape[1]))
        if index == len(encoder.block):
            cache["memory"] = encoder.final_layer_norm(hidden)
            hidden = self._get_start_tokens(len(hidden))
        return self._run_decoder_block(index - len(encoder.block), hidden, cache["memory"])

    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        """The decoder's pullbacks collect the factors of the memory's gradient, which the first block's returns."""
        encoder = self.module.encoder
        if index < len(encoder.block):
            bias = self.get_position_bias(hidden.shape[1])
            return Chain(*encoder.block[index].layer).linearize(hidden, bias=bias)
        if index > len(encoder.block):
            return self._linearize_decoder_block(index - len(encoder.block), hidden, cache)
        cache["memory"], (pull_back_norm,) = encoder.final_layer_norm.linearize(hidden)
        cache["encoder_output"] = hidden
        output, (pull_back_block,) = self._linearize_decoder_block(
            0, self._get_start_tokens(len(hidden)), cache
        )

        def pull_back(cotangents: Tensor) -> Tensor:
            pull_back_block(cotangents)
            return pull_back_norm(expand_memory_gradient(cache))

        return output, [pull_back]

    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return self._compute_quantiles(hidden, horizon, cache, (self.median_index,))[:, 0]

    def build_pipeline(self) -> QuantilePipeline:
        return BoltPipeline(self.module, self._run_pass)

    def _run_pass(
        self, history: Tensor, future: Tensor, output_count: int, indices: QuantileIndices
    ) -> Tensor:
        """A `QuantilePass` that skips the fully masked patches, which affect no other token."""
        module, cache = self.module, PassCache()
        hidden, is_observed = self._embed_patches(history[:, 0], cache)
        bias, layout, memory_bias = self.get_position_bias(hidden.shape[1]), None, None
        if not is_observed.all():
            layout = TokenLayout(enumerate_tokens(nn.functional.pad(is_observed, (0, 1), value=True)))
            assert layout.key_bias is not None
            bias, memory_bias = bias + layout.key_bias, layout.key_bias[:, 0]
        hidden = pack_tokens(hidden, layout)
        for index in range(len(module.encoder.block)):
            hidden = self._run_encoder_block(index, hidden, bias, layout)
        memory = unpack_tokens(module.encoder.final_layer_norm(hidden), layout)
        hidden = self._get_start_tokens(len(memory))
        for index in range(len(module.decoder.block)):
            hidden = self._run_decoder_block(index, hidden, memory, memory_bias)
        return self._compute_quantiles(hidden, future.shape[-1], cache, indices)[:, None].mT

    def _embed_patches(self, context: Tensor, cache: PassCache) -> tuple[Tensor, Tensor]:
        """Return the encoder's input, and a (series, patch) mask of the patches with an observed value."""
        normalized, (cache["mean"], cache["deviation"]) = self.module.instance_norm(context)
        patches = self.module.patch(normalized)
        is_observed = ~patches.isnan()
        features = torch.cat([patches.nan_to_num(), is_observed], -1)
        return append_register(self.module, self.module.input_patch_embedding(features)), is_observed.any(-1)

    def _run_encoder_block(
        self, index: int, hidden: Tensor, bias: Tensor, layout: TokenLayout | None = None
    ) -> Tensor:
        self_attention, feed_forward = self.module.encoder.block[index].layer
        return feed_forward(self_attention(hidden, bias=bias, layout=layout))

    def _get_start_tokens(self, series_count: int) -> Tensor:
        return self.module.shared.weight[self.module.config.decoder_start_token_id].expand(
            series_count, 1, -1
        )

    def _run_decoder_block(
        self, index: int, hidden: Tensor, memory: Tensor, memory_bias: Tensor | None = None
    ) -> Tensor:
        self_attention, cross_attention, feed_forward = self.module.decoder.block[index].layer
        return feed_forward(cross_attention(self_attention(hidden), memory, bias=memory_bias))

    def _linearize_decoder_block(self, index: int, hidden: Tensor, cache: PassCache) -> Linearization:
        self_attention, cross_attention, feed_forward = self.module.decoder.block[index].layer
        # The memory needs a gradient only in a sweep that includes the encoder's output.
        memory, factors = cache["memory"], cache if "encoder_output" in cache else None
        return compose_linearizations(
            hidden,
            self_attention.linearize,
            lambda x: cross_attention.linearize(x, memory, memory_factors=factors),
            feed_forward.linearize,
        )

    def _compute_quantiles(
        self, hidden: Tensor, horizon: int, cache: PassCache, indices: QuantileIndices
    ) -> Tensor:
        """Return the (series, quantile, horizon) forecast at the native quantiles `indices`."""
        outputs = self.select_head(indices)(self.module.decoder.final_layer_norm(hidden))
        normalized = outputs.view(len(hidden), len(indices), -1)[..., :horizon]
        scaling = cache["mean"][..., None], cache["deviation"][..., None]
        return self.module.instance_norm.inverse(normalized, scaling)


class BoltPipeline(ChronosPipeline):
    """Equals `ChronosBoltPipeline.predict_quantiles`."""

    def __init__(self, module: UpstreamModule, run_pass: QuantilePass) -> None:
        super().__init__(module, run_pass, module.chronos_config.prediction_length)

    def select_paths(self, quantiles: Tensor) -> Tensor:
        return quantiles

    def merge_paths(self, samples: Tensor) -> Tensor:
        return compute_sample_quantiles(samples.flatten(-2), self.native_levels)

    def predict_levels(
        self, history: Tensor, future: Tensor, target_count: int, levels: tuple[float, ...]
    ) -> Tensor:
        if set(levels) <= set(self.native_levels):
            return super().predict_levels(history, future, target_count, levels)
        # For other levels, upstream treats the native quantiles, with the outer two repeated, as a sample.
        quantiles = super().predict_levels(history, future, target_count, tuple(self.native_levels))
        return compute_sample_quantiles(quantiles[..., [0, *self.all_indices, -1]], levels)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a Chronos-Bolt checkpoint."""
    return Bolt(load_pretrained(chronos_bolt.ChronosBoltModelForForecasting, checkpoint))
