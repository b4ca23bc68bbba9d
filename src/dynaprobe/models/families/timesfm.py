"""TimesFM 2.5: a causal transformer over patches, whose forecast is read from the last token.

The upstream pipeline averages with a sign-flipped pass and clamps at zero. `predict` does neither, so that each
forecast has one hidden state. `timesfm_pipeline.py` does both.
"""

import functools
from collections.abc import Callable

import torch
from timesfm.timesfm_2p5.timesfm_2p5_torch import TimesFM_2p5_200M_torch_module
from timesfm.torch import util
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.timesfm_pipeline import TimesFmPipeline
from dynaprobe.models.kernels.attention import LastTokenAttention
from dynaprobe.models.kernels.feedforward import Mlp, ResidualBlock, build_silu
from dynaprobe.models.kernels.layout import TokenLayout, enumerate_tokens, pack_tokens, unpack_tokens
from dynaprobe.models.kernels.linear import PackedLinear, pack_linear
from dynaprobe.models.kernels.norms import Residual, RmsNorm
from dynaprobe.models.kernels.pullbacks import Chain
from dynaprobe.models.network import Linearization, Network, PassCache, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import QuantilePipeline
from dynaprobe.models.sites import OutputSite, Site, build_attention_sites
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import assign_weights, read_weights


def normalize_patches(module: UpstreamModule, context: Tensor, cache: PassCache) -> tuple[Tensor, Tensor]:
    """Return the patches, each normalized by the statistics of the series up to its end, and their padding mask."""
    padding = (-context.shape[1] % module.p, 0)
    patches = nn.functional.pad(context, padding).unflatten(1, (-1, module.p))
    masks = nn.functional.pad(torch.zeros_like(context, dtype=torch.bool), padding, value=True).view_as(
        patches
    )
    statistics = [(context.new_zeros(len(context)),) * 3]
    for patch, mask in zip(patches.unbind(1), masks.unbind(1), strict=True):
        statistics.append(util.update_running_stats(*statistics[-1], patch, mask)[0])
    _, means, deviations = (torch.stack(values, 1) for values in zip(*statistics[1:], strict=True))
    cache["mean"], cache["deviation"] = means[:, -1], deviations[:, -1]
    return util.revin(patches, means, deviations).masked_fill(masks, 0), masks


def restore_median(medians: Tensor, horizon: int, cache: PassCache) -> Tensor:
    """Return the (series, horizon) forecast, given the point head's medians for the last token."""
    return util.revin(medians[:, :horizon], cache["mean"], cache["deviation"], reverse=True)


def slice_block_outputs(block: nn.Module, indices: slice) -> Callable[[Tensor], Tensor]:
    """Return a function that calls the upstream `block`, with its hooks, and selects the features `indices`."""
    return lambda hidden: block(hidden)[..., indices]


class TimesFm(Network):
    """TimesFM 2.5 on its upstream modules."""

    def __init__(self, module: UpstreamModule) -> None:
        self.module = module
        self.blocks = {f"decoder.{index}": block for index, block in enumerate(module.stacked_xf)}

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        cache = PassCache()
        (_, _, outputs, _), _ = self.module(*normalize_patches(self.module, context, cache))
        return restore_median(outputs[:, -1, self.module.aridx :: self.module.q], horizon, cache)

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        return 1

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        return build_spans(count, self.module.p, context_length)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        sites = build_attention_sites(block.attn, block.attn.out, block.attn.num_heads)
        return sites | {"mlp": OutputSite(block.post_ff_ln)}

    def build_stages(self) -> Stages:
        return TimesFmStages(self.module)

    def build_pipeline(self) -> QuantilePipeline:
        return TimesFmPipeline(self.module, self._decode, slice_block_outputs)

    def _decode(
        self, features: Tensor, is_present: Tensor, is_read: Tensor, cache: PassCache | None
    ) -> Tensor:
        """A `TokenDecoder` that recomputes the earlier tokens in each call."""
        if cache:
            features = torch.cat([cache["features"], features], 1)
            is_present = torch.cat([cache["is_present"], is_present], 1)
        if cache is not None:
            cache.update(features=features, is_present=is_present)
        hidden = self.module.tokenizer(features)
        for block in self.module.stacked_xf:
            hidden, _ = block(hidden, ~is_present)
        return hidden[:, -is_read.shape[1] :][is_read]


def build_mlp(up: PackedLinear, down: PackedLinear) -> Mlp:
    """Return the kernel of an MLP with TimesFM's activation."""
    return Mlp(up, build_silu(), down)


def select_block_outputs(block: nn.Module, indices: slice) -> ResidualBlock:
    """Return the kernel that computes only the features `indices` of an upstream input or output `block`."""
    return ResidualBlock(block, build_mlp, indices)


class TimesFmBlock:
    """The kernels of one upstream block."""

    def __init__(self, block: UpstreamModule) -> None:
        attention = block.attn
        self.attention_norm, output_norm, input_norm, feed_forward_norm, self.key_norm = (
            RmsNorm(norm.scale, norm.epsilon)
            for norm in (
                block.pre_attn_ln,
                block.post_attn_ln,
                block.pre_ff_ln,
                block.post_ff_ln,
                attention.key_ln,
            )
        )
        self.query_norm = RmsNorm(
            attention.per_dim_scale(attention.query_ln.scale), attention.query_ln.epsilon
        )
        self.head_count, self.projection = attention.num_heads, pack_linear(attention.qkv_proj)
        self.output = Chain(pack_linear(attention.out), output_norm)
        mlp = build_mlp(pack_linear(block.ff0), pack_linear(block.ff1))
        self.feed_forward = Residual(input_norm, Chain(mlp, feed_forward_norm))
        last_attention = LastTokenAttention(self.projection, self.query_norm, self.key_norm)
        self.last_token = Chain(
            Residual(self.attention_norm, Chain(last_attention, self.output)), self.feed_forward
        )
        """The whole block for the last token alone. It takes the options of `LastTokenAttention`."""

    def project(
        self, hidden: Tensor, rotations: Tensor, layout: TokenLayout | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values, each (series, token, head, head width)."""
        projections = unpack_tokens(self.projection(self.attention_norm(hidden)), layout)
        query, key, value = projections.unflatten(-1, (3, self.head_count, -1)).unbind(2)
        return (
            self.query_norm(rotate_halves(query, rotations)),
            self.key_norm(rotate_halves(key, rotations)),
            value,
        )

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """Return the block's output, given its input and the concatenated outputs of its heads."""
        return self.feed_forward(self.output(attended) + hidden)


def rotate_halves(x: Tensor, rotations: Tensor) -> Tensor:
    """Apply the rotary embedding to `x`. `rotations` is that of 1s in the first half and 0s in the second."""
    (first, second), (cosines, sines) = x.chunk(2, -1), rotations.chunk(2, -1)
    return torch.cat(
        [(first * cosines).addcmul_(second, sines, value=-1), (second * cosines).addcmul_(first, sines)], -1
    )


class TimesFmStages(Stages):
    """The fast path of TimesFM 2.5. The cache holds each block's keys and values."""

    is_causal = accepts_any_suffix = True

    def __init__(self, module: UpstreamModule) -> None:
        self.module, self.blocks = module, [TimesFmBlock(block) for block in module.stacked_xf]
        self.tokenizer = ResidualBlock(module.tokenizer, build_mlp)
        self.median_head = select_block_outputs(
            module.output_projection_point, slice(module.aridx, None, module.q)
        )
        self.embed_rotary = module.stacked_xf[0].attn.rotary_position_embedding
        self.identity = torch.eye(
            self.embed_rotary.embedding_dims, device=self.blocks[0].key_norm.weight.device
        )
        self.get_rotation_matrix = functools.cache(self._compute_rotation_matrix)
        self.get_rotations = functools.cache(
            lambda length: self._compute_rotations(torch.arange(length, device=self.identity.device)[None])
        )

    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        patches, masks = normalize_patches(self.module, context, cache)
        return self.tokenizer(torch.cat([patches, masks.to(patches.dtype)], -1))

    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        """Given the last tokens alone and the cache of a full pass, recompute those tokens only."""
        block, keys_name, values_name = self.blocks[index], f"keys.{index}", f"values.{index}"
        count = hidden.shape[1]
        length = cache[keys_name].shape[1] if keys_name in cache else count
        if 1 == count < length:
            return block.last_token(hidden, **self._get_last_token_options(index, cache))
        query, key, value = block.project(hidden, self.get_rotations(length)[:, -count:])
        if count == length:
            cache[keys_name], cache[values_name] = key, value.contiguous()
            return block.finish(hidden, attend_causally(query, key, value))
        key = torch.cat([cache[keys_name][:, :-count], key], 1)
        value = torch.cat([cache[values_name][:, :-count], value], 1)
        mask = torch.ones(count, length, dtype=torch.bool, device=hidden.device).tril(length - count)
        return block.finish(hidden, attend_causally(query, key, value, mask))

    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        return self.blocks[index].last_token.linearize(hidden, **self._get_last_token_options(index, cache))

    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return restore_median(self.median_head(hidden[:, -1]), horizon, cache)

    def build_pipeline(self) -> QuantilePipeline:
        return TimesFmPipeline(self.module, self._decode, select_block_outputs)

    def _decode(
        self, features: Tensor, is_present: Tensor, is_read: Tensor, cache: PassCache | None
    ) -> Tensor:
        """A `TokenDecoder` that skips the padding, and finishes the last block for the read tokens only."""
        count, has_past = features.shape[1], bool(cache)
        layout = None if is_present.all() else TokenLayout(enumerate_tokens(is_present))
        is_key = torch.cat([cache["is_key"], is_present], 1) if cache else is_present
        positions, mask = is_key.cumsum(1)[:, -count:] - 1, None
        if layout is not None or has_past:
            mask = is_key[:, None, None].expand(-1, -1, count, -1).tril(is_key.shape[1] - count)
        hidden, rotations = self.tokenizer(pack_tokens(features, layout)), self._compute_rotations(positions)
        for index, block in enumerate(self.blocks):
            query, key, value = block.project(hidden, rotations, layout)
            if cache is not None:
                if has_past:
                    key = torch.cat([cache[f"keys.{index}"], key], 1)
                    value = torch.cat([cache[f"values.{index}"], value], 1)
                cache.update({f"keys.{index}": key, f"values.{index}": value.contiguous(), "is_key": is_key})
            attended = attend_causally(query, key, value, mask)
            if index == len(self.blocks) - 1:
                hidden, attended = unpack_tokens(hidden, layout)[is_read], attended[is_read]
            else:
                attended = pack_tokens(attended, layout)
            hidden = block.finish(hidden, attended)
        return hidden

    def _compute_rotations(self, positions: Tensor) -> Tensor:
        """Return the (series, token, 1, head width) argument of `rotate_halves` for (series, token) `positions`."""
        first_half = self.identity[: len(self.identity) // 2].sum(0)
        return self.embed_rotary(first_half.expand(*positions.shape, 1, -1), positions)

    def _compute_rotation_matrix(self, length: int) -> Tensor:
        """Return the matrix that applies the rotary embedding of the last of `length` tokens."""
        return rotate_halves(self.identity, self.get_rotations(length)[0, -1])

    def _get_last_token_options(self, index: int, cache: PassCache) -> dict[str, Tensor]:
        keys, values = cache[f"keys.{index}"], cache[f"values.{index}"]
        rotation = self.get_rotation_matrix(keys.shape[1])
        return {"rotation": rotation, "past_keys": keys[:, :-1], "past_values": values[:, :-1]}


def attend_causally(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the (series, token, width) attention output. A boolean `mask` replaces the causal mask."""
    q, k, v = (projection.transpose(1, 2) for projection in (query, key, value))
    attended = nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=1.0)
    return attended.transpose(1, 2).flatten(2)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a TimesFM 2.5 checkpoint."""
    with torch.device("meta"):
        module = TimesFM_2p5_200M_torch_module()
    return TimesFm(assign_weights(module, read_weights(checkpoint.directory), checkpoint.directory))
