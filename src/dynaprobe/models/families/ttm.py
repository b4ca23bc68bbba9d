"""TinyTimeMixer: an MLP mixer whose forecast is a linear map of all the decoder's patches."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from tsfm_public.models.tinytimemixer import modeling_tinytimemixer as upstream

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.ttm_pipeline import (
    TtmPipeline,
    build_frequency_tokens,
    is_scale_free,
    mixes_channels,
)
from dynaprobe.models.kernels.feedforward import Mlp, build_gelu
from dynaprobe.models.kernels.linear import pack_linear
from dynaprobe.models.kernels.mixing import AcrossPatches, FeatureMixer, PatchGate, PatchLinear, Repatching
from dynaprobe.models.kernels.norms import LayerNorm, Residual
from dynaprobe.models.kernels.pullbacks import Chain, Kernel
from dynaprobe.models.network import Linearization, Network, PassCache, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import QuantilePipeline
from dynaprobe.models.sites import Layout, OutputSite, Site
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import load_pretrained

# The fast path supports checkpoints with these settings, which the r1 and r2 releases have.
FAST_PATH_SETTINGS = {
    "scaling": "std",
    "norm_mlp": "LayerNorm",
    "mode": "common_channel",
    "decoder_mode": "common_channel",
    "gated_attn": True,
    "gate_mode": "softmax",
    "use_decoder": True,
    "self_attn": False,
    "decoder_raw_residual": False,
    "resolution_prefix_tuning": False,
    "use_positional_encoding": False,
    "multi_scale": False,
    "enable_forecast_channel_mixing": False,
    "enable_base_norm_always": False,
    "multi_quantile_head": False,
    "use_register_context_gating": False,
    "register_tokens": 0,
    "fft_length": 0,
    "masked_context_length": None,
}


def build_mixer(block: UpstreamModule) -> Kernel:
    """Return the kernel for a patch mixer or a feature mixer, which apply one gated MLP along different axes."""
    norm, up, down, gate = block.norm.norm, block.mlp.fc1, block.mlp.fc2, block.gating_block.attn_layer
    if isinstance(block, upstream.FeatureMixerBlock):
        return FeatureMixer(norm, up, down, gate)
    mlp = Chain(Mlp(PatchLinear(up), build_gelu(), PatchLinear(down)), PatchGate(gate))
    return Residual(LayerNorm(norm), AcrossPatches(mlp))


def list_block_kernels(block: UpstreamModule) -> list[Kernel]:
    """Return the kernels of a mixer layer, or of an adaptive block of such layers on split patches."""
    layers, factor = getattr(block, "mixer_layers", [block]), getattr(block, "adaptive_patch_factor", 1)
    kernels = [build_mixer(mixer) for layer in layers for mixer in (layer.patch_mixer, layer.feature_mixer)]
    width = layers[0].feature_mixer.mlp.fc1.in_features
    return kernels if factor == 1 else [Repatching(width), *kernels, Repatching(width * factor)]


def collect_blocks(module: UpstreamModule) -> dict[str, nn.Module]:
    """Return the mixer blocks of the backbone and the decoder, by layer name."""
    stacks = {
        "backbone": module.backbone.encoder.mlp_mixer_encoder.mixers,
        "decoder": module.decoder.decoder_block.mixers if module.use_decoder else [],
    }
    return {f"{name}.{index}": block for name, stack in stacks.items() for index, block in enumerate(stack)}


class Ttm(Network):
    """TinyTimeMixer on its upstream modules."""

    layout = Layout(row_axis_count=2)

    def __init__(self, module: UpstreamModule) -> None:
        self.module, self.config, self.blocks = module, module.config, collect_blocks(module)
        self.scale_free = is_scale_free(self.config)

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        if mixes_channels(self.config) and self.config.num_input_channels > 1:
            raise DynaprobeError(
                f"This TTM mixes {self.config.num_input_channels} channels, but this call passes one series at a "
                "time. Use predict_quantiles with all the channels, or wrap the module with dynaprobe.torch_model "
                "and supply the other channels in your forecast function."
            )
        frequency_tokens = build_frequency_tokens(self.config, context)
        output = self.module(
            context[..., None], freq_token=frequency_tokens, return_loss=False, return_dict=True
        )
        return output.prediction_outputs[:, :horizon, 0]

    def select_time_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        # Frequency, register and spectrum tokens come first. The patches of all scales count as time tokens.
        config = self.config
        if config.multi_scale:
            return hidden[:, -config.compute_total_num_patches_multiscale() :]
        return hidden[:, -((config.context_length - config.patch_length) // config.patch_stride + 1) :]

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array | None:
        config = self.config
        if config.multi_scale:
            return None
        return build_spans(count, config.patch_length, context_length, config.patch_stride)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        # An adaptive block splits each patch into several tokens, and holds several mixer layers.
        layout = replace(self.layout, merged_token_count=getattr(block, "adaptive_patch_factor", 1))
        sites: dict[str, Site] = {}
        for number, layer in enumerate(getattr(block, "mixer_layers", [block]), 1):
            suffix, output_name = (
                f"_{number}" * (number > 1),
                "gating_block" if self.config.gated_attn else "mlp",
            )
            if layer.num_patches > 1:
                mixer = getattr(layer.patch_mixer, output_name)
                sites[f"mixer{suffix}"] = OutputSite(mixer, layout=replace(layout, swapped_axes=(2, 3)))
            sites[f"mlp{suffix}"] = OutputSite(getattr(layer.feature_mixer, output_name), layout=layout)
        return sites

    def build_stages(self) -> Stages | None:
        is_supported = all(
            getattr(self.config, key, value) == value for key, value in FAST_PATH_SETTINGS.items()
        )
        return TtmStages(self.module) if is_supported and self.config.num_patches > 1 else None

    def build_pipeline(self) -> QuantilePipeline:
        return TtmPipeline(self.module)


class TtmStages(Stages):
    """The fast path of TinyTimeMixer."""

    def __init__(self, module: UpstreamModule) -> None:
        self.module, self.patcher = module, pack_linear(module.backbone.encoder.patcher)
        kernels = {name: list_block_kernels(block) for name, block in collect_blocks(module).items()}
        if module.decoder.adapter is not None:
            kernels["decoder.0"].insert(0, pack_linear(module.decoder.adapter))
        self.blocks = [Chain(*block_kernels) for block_kernels in kernels.values()]
        self.head = pack_linear(module.head.base_forecast_block)

    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        backbone, values = self.module.backbone, context[..., None]
        normalized, cache["mean"], cache["deviation"] = backbone.scaler(values, torch.ones_like(values))
        return self.patcher(backbone.patching(normalized)[:, 0])

    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        return self.blocks[index](hidden)

    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        return self.blocks[index].linearize(hidden)

    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        normalized = self.head(hidden.flatten(1))[:, :horizon]
        return torch.addcmul(cache["mean"][:, 0], normalized, cache["deviation"][:, 0])

    def get_head_jacobian(self, horizon: int, cache: PassCache) -> Tensor:
        weight = self.head.weight[:horizon].unflatten(1, (self.module.config.num_patches, -1))
        return weight.transpose(0, 1).contiguous() * cache["deviation"][..., None]

    def build_pipeline(self) -> QuantilePipeline:
        return TtmPipeline(self.module, self._predict)

    def _predict(self, context: Tensor, horizon: int) -> Tensor:
        cache = PassCache()
        hidden = self.embed(context, horizon, cache)
        for index in range(len(self.blocks)):
            hidden = self.run_block(index, hidden, cache)
        return self.run_head(hidden, horizon, cache)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a TinyTimeMixer checkpoint."""
    module = load_pretrained(upstream.TinyTimeMixerForPrediction, checkpoint)
    if module.config.categorical_vocab_size_list:
        raise DynaprobeError(
            f"The TTM in {checkpoint.directory} needs static categorical values, which dynaprobe does not pass. "
            "Wrap it with dynaprobe.torch_model, and supply them in your forecast function."
        )
    if not mixes_channels(module.config):
        # All channels share all weights, so the choice of forecast channels has no effect on one series.
        module.prediction_channel_indices = module.head.prediction_channel_indices = None
    return Ttm(module)
