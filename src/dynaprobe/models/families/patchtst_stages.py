"""The fast path of PatchTST-FM. Upstream pads each series, and each of its quantiles, to the full window."""

from math import ceil
from types import SimpleNamespace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from dynaprobe.models.kernels.attention import SelfAttention
from dynaprobe.models.kernels.feedforward import Mlp, build_gelu
from dynaprobe.models.kernels.linear import PackedLinear, pack_linear
from dynaprobe.models.kernels.norms import LayerNorm, Residual
from dynaprobe.models.kernels.pullbacks import Chain, substitute_modules
from dynaprobe.models.network import Linearization, PassCache, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import QuantilePipeline

if TYPE_CHECKING:
    from dynaprobe.models.families.patchtst import PatchTst

# The fast path supports checkpoints with these settings, which the r1 release has.
FAST_PATH_SETTINGS = {
    "block_type": "transformer",
    "mlp_type": "mlp",
    "norm_first": True,
    "qkv_bias": True,
    "prehead_norm": False,
    "patch_stride": None,
    "use_pruning": True,
}
# Upstream masks a patch in attention if more than this fraction of it is padding.
MAX_PADDING_FRACTION = 0.9


def build_block(block: UpstreamModule) -> Chain:
    """Return the kernel that replaces an upstream block. It takes the options of `SelfAttention`."""
    attention, (up, activation, _, _, down, _) = block.attn, block.mlp.layers
    # `SelfAttention` does not scale its scores, so the query projection does.
    q, k, v = (
        SimpleNamespace(weight=weight * scale, bias=bias * scale)
        for weight, bias, scale in zip(
            attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3), (attention.scale, 1, 1), strict=True
        )
    )
    projections = SimpleNamespace(q=q, k=k, v=v, o=attention.proj, n_heads=attention.num_heads)
    return Chain(
        Residual(LayerNorm(block.norm1), SelfAttention(projections)),
        Residual(
            LayerNorm(block.norm2),
            Mlp(pack_linear(up), build_gelu(activation.approximate), pack_linear(down)),
        ),
    )


def build_head(backbone: UpstreamModule, level_count: int) -> nn.Module:
    """Return the output block that computes the base value and the increments of the lowest `level_count` levels."""
    head = substitute_modules(backbone.out_layer, {nn.Linear: pack_linear})
    feature_count = (1 + level_count) * backbone.config.d_patch
    for name in "layer2", "residual":
        linear = backbone.out_layer.get_submodule(name)
        setattr(head, name, PackedLinear(linear.weight[:feature_count], linear.bias[:feature_count]))
    return head


def build_attention_options(cache: PassCache, query_count: int) -> dict[str, object]:
    """Return the options of a block that computes its `query_count` final tokens, or all of them for 0."""
    return {
        "bias": cache["bias"][:, :, -query_count:] if "bias" in cache else None,
        "query_count": query_count,
    }


class PatchTstStages(Stages):
    """Runs only the patches that hold data, and decodes only those that hold the forecast."""

    def __init__(self, network: "PatchTst") -> None:
        self.network, self.backbone, self.config = network, network.module.backbone, network.module.config
        self.input_block = substitute_modules(self.backbone.in_layer, {nn.Linear: pack_linear})
        self.blocks = [build_block(block) for block in self.backbone.blocks]
        self.median_head = build_head(self.backbone, network.median_index + 1)
        self.quantile_head = build_head(self.backbone, self.config.num_quantile)

    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        patch_size, masked_count = self.config.d_patch, self.network.count_masked_steps(horizon)
        padding_count = -(context.shape[1] + masked_count) % patch_size
        steps = nn.functional.pad(context, (padding_count, masked_count), value=torch.nan)
        is_masked = steps.isnan()
        normalized, cache["mean"], cache["deviation"] = self.backbone.norm_fn.fit_transform(steps, is_masked)
        features = [normalized.masked_fill(is_masked, 0), ~is_masked]
        patches = torch.cat([values.unflatten(1, (-1, patch_size)) for values in features], -1)
        if padding_count > MAX_PADDING_FRACTION * patch_size:
            # The first token attends to no key, and is no key for other tokens. Its attention output is then 0.
            bias = cache["bias"] = patches.new_zeros(len(patches), 1, patches.shape[1], patches.shape[1])
            bias[:, :, 0].fill_(-torch.inf)
            bias[:, :, :, 0].fill_(-torch.inf)
        return self.backbone.pos_embed(self.input_block(patches))

    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        return self.blocks[index](hidden, **build_attention_options(cache, 0))

    def run_last_block(self, index: int, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        options = build_attention_options(cache, self.network.count_read_tokens("", horizon))
        return self.blocks[index](hidden, **options)

    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        options = build_attention_options(cache, output_count)
        return self.blocks[index].linearize(hidden, **options, gradient_count=gradient_count)

    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        outputs = self._decode(self.median_head, hidden, horizon)
        increments = nn.functional.softplus(outputs[:, 1:]).sum(1) / self.config.num_quantile
        return self._restore_scale(outputs[:, 0] + increments, cache)

    def build_pipeline(self) -> QuantilePipeline:
        return self.network.build_pipeline_on(self._run_pass)

    def _run_pass(self, context: Tensor, horizon: int) -> Tensor:
        """Return the (series, horizon, native level) forecast of a (series, context) tensor, which may hold NaN."""
        cache, last_index = PassCache(), len(self.blocks) - 1
        hidden = self.embed(context, horizon, cache)
        for index in range(last_index):
            hidden = self.run_block(index, hidden, cache)
        outputs = self._decode(
            self.quantile_head, self.run_last_block(last_index, hidden, horizon, cache), horizon
        )
        increments = (nn.functional.softplus(outputs[:, 1:]) / self.config.num_quantile).cumsum(1)
        return self._restore_scale(outputs[:, :1] + increments, cache).mT

    def _decode(self, head: nn.Module, hidden: Tensor, horizon: int) -> Tensor:
        """Return the (series, output, horizon) values of `head`: the base value, and then the raw increments."""
        patch_size = self.config.d_patch
        start = -self.network.count_masked_steps(horizon) % patch_size
        read_tokens = hidden[:, -self.network.count_read_tokens("", horizon) :]
        outputs = head(read_tokens[:, : ceil((start + horizon) / patch_size)])
        return (
            outputs.unflatten(-1, (-1, patch_size)).transpose(1, 2).flatten(2)[..., start : start + horizon]
        )

    def _restore_scale(self, normalized: Tensor, cache: PassCache) -> Tensor:
        return self.backbone.norm_fn.inverse_transform(normalized, cache["mean"], cache["deviation"])
