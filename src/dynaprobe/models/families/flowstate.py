"""FlowState: state-space layers with one token per step, and a decoder from a token to one output patch.

Beyond the first output patch, it forecasts from masked steps that follow the context. Its last layer computes only
those steps and the last step of the context. `scale_factor` adapts the time scale to the data's seasonal period.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from tsfm_public.models.flowstate import modeling_flowstate as upstream

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.quantiles import (
    compute_sample_quantiles,
    find_median_index,
    interpolate_levels,
)
from dynaprobe.models.frequencies import compute_flowstate_scale
from dynaprobe.models.kernels.feedforward import SigmoidGate, build_selu
from dynaprobe.models.kernels.linear import PackedLinear, pack_linear
from dynaprobe.models.kernels.norms import LayerNorm
from dynaprobe.models.kernels.pullbacks import Chain, Differentiated, Kernel, substitute_modules
from dynaprobe.models.kernels.recurrence import StateSpace
from dynaprobe.models.network import Linearization, Network, PassCache, Stages, UpstreamModule
from dynaprobe.models.quantile_pipeline import BatchedPipeline, QuantilePipeline, compute_scaling
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import Layout, OutputSite, Site
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import assign_weights, read_weights, silence_transformers

MAX_TOKEN_COUNT = 16_384
MAX_CACHED_SCALE_FACTORS = 4

FlowStatePass = Callable[[Tensor, int, float], Tensor]
"""One forward pass: `(context, horizon, scale_factor)` ↦ unsorted (series, quantile, horizon) forecasts."""


def get_patch_length(config: upstream.FlowStateConfig, scale_factor: float) -> int:
    """Return how many steps one token forecasts."""
    return int(config.decoder_patch_len / scale_factor)


def count_masked_steps(config: upstream.FlowStateConfig, horizon: int, scale_factor: float) -> int:
    """Return how many masked steps must follow the context to reach `horizon`."""
    return max(horizon - get_patch_length(config, scale_factor), 0)


def list_decoded_tokens(token_count: int, patch_length: int) -> list[int]:
    """Return the read tokens whose patches form the forecast: those of disjoint patches, and then the last one."""
    return [*range(0, token_count - 1, patch_length), token_count - 1]


def join_patches(patches: Sequence[Tensor], horizon: int) -> Tensor:
    """Join the (series, quantile, step) patches of `list_decoded_tokens`. The last may overlap the one before it."""
    overlap = -horizon % patches[0].shape[-1] if len(patches) > 1 else 0
    return torch.cat([*patches[:-1], patches[-1][..., overlap:]], -1)[..., :horizon]


class FlowState(Network):
    """FlowState on its upstream modules."""

    layout = Layout(swapped_axes=(0, 1))

    def __init__(self, module: UpstreamModule) -> None:
        self.module, self.config = module, module.config
        self.blocks = {f"encoder.{index}": block for index, block in enumerate(module.encoder.layers)}
        find_median_index(self.config.quantiles)
        for block in module.encoder.layers:
            # The random-weight control must use upstream's initialization, or the states would have no memory.
            block.ssm.reset_parameters = block.ssm.init_params

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        # Upstream sorts crossed quantiles.
        return self._run_pass(context, horizon, self.config.scale_factor).quantile(0.5, 1)

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        return 1 + count_masked_steps(self.config, horizon, self.config.scale_factor)

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        return build_spans(count, 1, context_length + self.count_read_tokens(layer, horizon) - 1)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        modules = {"mixer": block.ssm, "mlp": block.norm}
        return {name: OutputSite(module, layout=self.layout) for name, module in modules.items()}

    def has_same_pipeline_tokens(self, request: ForecastRequest) -> bool:
        return compute_flowstate_scale(request.frequency, request.season) in (None, self.config.scale_factor)

    def build_stages(self) -> Stages | None:
        return FlowStateStages(self.module, self.config.scale_factor) if self.config.with_missing else None

    def build_pipeline(self) -> QuantilePipeline:
        return FlowStatePipeline(self.module, self._run_pass)

    def _run_pass(self, context: Tensor, horizon: int, scale_factor: float) -> Tensor:
        masked_count = count_masked_steps(self.config, horizon, scale_factor)
        if context.shape[1] + masked_count < 2:
            raise DynaprobeError(
                "FlowState's upstream modules need a context of at least 2 steps, but a series has 1. "
                "Remove that series, or load the model with fast=True."
            )
        output = self.module(
            context[..., None],
            batch_first=True,
            return_dict=True,
            scale_factor=scale_factor,
            mask_n=masked_count,
            min_context=context.shape[1],
        )
        patches = output.last_hidden_state[..., 0]
        tokens = list_decoded_tokens(len(patches), patches.shape[-1])
        return join_patches([patches[token] for token in tokens], horizon)


class FlowStateBlock(Kernel):
    """Replaces an upstream layer, x ↦ x + norm(mlp(ssm(x))). It takes the options of `StateSpace`."""

    def __init__(self, layer: UpstreamModule, scale_factor: float) -> None:
        super().__init__()
        ssm = layer.ssm
        rate = torch.complex(-ssm.log_Lambda_real.exp(), ssm.Lambda_imag)
        decay = (scale_factor * rate * ssm.log_Delta.exp()).exp()
        state_space = StateSpace(
            decay,
            ((decay - 1) / rate)[:, None] * torch.complex(ssm.B_tilde_r, ssm.B_tilde_i),
            torch.complex(ssm.C_tilde_r, ssm.C_tilde_i),
            ssm.D,
            SigmoidGate(ssm.output_gate) if ssm.output_gating else None,
        )
        mlp = (
            Differentiated(substitute_modules(layer.mlp, {nn.Linear: pack_linear}))
            if layer.config.mlp_type == "transformer"
            else Chain(build_selu(), SigmoidGate(layer.out))
        )
        self.inner = Chain(state_space, mlp, LayerNorm(layer.norm))

    def forward(self, x: Tensor, **options: object) -> Tensor:  # type: ignore[override]
        update = self.inner(x, **options)
        return x[:, -update.shape[1] :] + update

    def linearize(self, x: Tensor, **options: object) -> Linearization:
        update, (pull_back_inner,) = self.inner.linearize(x, **options)

        def pull_back(cotangents: Tensor) -> Tensor:
            gradient = pull_back_inner(cotangents)
            gradient[:, -cotangents.shape[1] :] += cotangents
            return gradient

        return x[:, -update.shape[1] :] + update, [pull_back]


class FlowStateStages(Stages):
    """The fast path of FlowState at one `scale_factor`."""

    is_causal = True

    def __init__(self, module: UpstreamModule, scale_factor: float) -> None:
        self.module, self.scale_factor = module, scale_factor
        self.blocks = [FlowStateBlock(layer, scale_factor) for layer in module.encoder.layers]
        self.patch_length, linear = get_patch_length(module.config, scale_factor), module.decoder.lin
        # The decoder's linear layer and its basis functions form one linear map.
        basis = module.decoder.get_kernel(scale_factor, self.patch_length, linear.weight.device)
        weight, bias = (
            basis @ parameter.reshape(len(linear.weight) // basis.shape[1], basis.shape[1], -1)
            for parameter in (linear.weight, linear.bias)
        )
        self.head = PackedLinear(weight.flatten(0, 1), bias.flatten())

    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        masked_count = count_masked_steps(self.module.config, horizon, self.scale_factor)
        steps = nn.functional.pad(context, (0, masked_count), value=torch.nan)
        features = torch.stack([steps.nan_to_num(), steps.isnan().to(steps.dtype)], -1)
        normalized, mean, deviation = self.module.norm(features, "norm")
        cache["mean"], cache["deviation"] = mean[:, -masked_count - 1 :], deviation[:, -masked_count - 1 :]
        return self.module.embed(normalized)

    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        read_count, state_name = cache["mean"].shape[1], f"state.{index}"

        def store_state(states: Tensor) -> None:
            # The state before the read tokens is the sum over the one step before them, or over none.
            cache[state_name] = states[:, -read_count - 1 : -read_count].sum(1)

        output_count = read_count if index == len(self.blocks) - 1 else 0
        if hidden.shape[1] == read_count and state_name in cache:
            return self.blocks[index](hidden, initial_state=cache[state_name])
        return self.blocks[index](hidden, output_count=output_count, store_states=store_state)

    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        return self.blocks[index].linearize(
            hidden, initial_state=cache[f"state.{index}"], output_count=output_count
        )

    def group_steps(self, horizon: int) -> list[tuple[slice, slice]]:
        length = self.patch_length
        token_count = 1 + count_masked_steps(self.module.config, horizon, self.scale_factor)
        return [
            (slice(number * length, (number + 1) * length), slice(token, token + 1))
            for number, token in enumerate(list_decoded_tokens(token_count, length))
        ]

    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        return self._decode(hidden, horizon, cache).quantile(0.5, 1)

    def build_pipeline(self) -> QuantilePipeline:
        @lru_cache(MAX_CACHED_SCALE_FACTORS)
        def get_stages(scale_factor: float) -> FlowStateStages:
            is_same = scale_factor == self.scale_factor
            return self if is_same else FlowStateStages(self.module, scale_factor)

        def run_pass(context: Tensor, horizon: int, scale_factor: float) -> Tensor:
            stages, cache = get_stages(scale_factor), PassCache()
            hidden = stages.embed(context, horizon, cache)
            for index in range(len(self.module.encoder.layers)):
                hidden = stages.run_block(index, hidden, cache)
            return stages._decode(hidden, horizon, cache)

        return FlowStatePipeline(self.module, run_pass)

    def _decode(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        tokens = list_decoded_tokens(hidden.shape[1], self.patch_length)
        decoded, mean, deviation = (
            torch.stack([values[:, token] for token in tokens])
            for values in (hidden, cache["mean"], cache["deviation"])
        )
        patches = torch.addcmul(mean, self.head(decoded), deviation)
        return join_patches(patches.unflatten(-1, (-1, self.patch_length)).unbind(), horizon)


class FlowStatePipeline(BatchedPipeline):
    """Equals `FlowStateForPrediction.forward`, with the `scale_factor` of the request's frequency or season."""

    def __init__(self, module: UpstreamModule, run_pass: FlowStatePass) -> None:
        super().__init__(module)
        self.config, self.run_pass = module.config, run_pass

    def get_max_context(self, request: ForecastRequest) -> int:
        scale_factor = self._get_scale_factor(request)
        masked_count = count_masked_steps(self.config, request.horizon, scale_factor)
        if masked_count and not self.config.with_missing:
            raise DynaprobeError(
                f"This FlowState has with_missing=false, so it forecasts at most {request.horizon - masked_count} "
                f"steps, not horizon={request.horizon}. Lower the horizon."
            )
        return min(MAX_TOKEN_COUNT, int(self.config.context_length / scale_factor)) - masked_count

    def count_values(self, length: int, horizon: int) -> int:
        # Each masked step has a token, and each of those tokens decodes up to `horizon` steps.
        return self.config.embedding_feature_dim * (length + horizon) + horizon**2

    def predict_batch(self, request: ForecastRequest) -> Array:
        # The network's minimum variance is in the data's units, so the series are centered but not scaled.
        mean, _ = compute_scaling(request.target)
        context = self.convert_to_tensor(request.target - mean)[:, 0]
        outputs = self.run_pass(context, request.horizon, self._get_scale_factor(request))
        native_quantiles = compute_sample_quantiles(outputs.mT, self.config.quantiles)
        quantiles = interpolate_levels(native_quantiles, self.config.quantiles, request.quantile_levels)
        return quantiles[:, None].cpu().numpy() + mean[..., None]

    def _get_scale_factor(self, request: ForecastRequest) -> float:
        return compute_flowstate_scale(request.frequency, request.season) or self.config.scale_factor


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a FlowState checkpoint."""
    config = upstream.FlowStateConfig.from_dict(checkpoint.config)
    with silence_transformers(), torch.device("meta"):
        config.check_and_init_preprocessing()
        module = upstream.FlowStateModel(config)
    # `FlowStateForPrediction` wraps this module, and saves its weights under a prefix.
    weights = {
        name.removeprefix("model."): value for name, value in read_weights(checkpoint.directory).items()
    }
    return FlowState(assign_weights(module, weights, checkpoint.directory))
