"""TimesFM 3: a causal transformer over patches. Beyond 64 steps, it also forecasts from masked future patches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import ceil

import numpy as np
import torch
from timesfm3.torch.model import TimesFM3Torch
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.quantiles import interpolate_levels
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.quantile_pipeline import (
    BatchedPipeline,
    QuantilePipeline,
    compute_scaling,
    count_steps_since_first_observation,
    fill_gaps,
    restore_scale,
)
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import Layout, OutputSite, Site, Transform, WrappedSite, build_attention_sites
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import load_from_config


def round_up_horizon(module: UpstreamModule, horizon: int) -> int:
    """Return `horizon` rounded up to whole output patches, which is what the upstream forecaster requests."""
    return horizon + -horizon % module.output_patch_len


class VariateAttentionSite(WrappedSite):
    """A site of the attention across variates, whose upstream tensor is (series · token, variate, ...).

    `module` is the norm before that attention, whose input is (series, variate, token, width).
    """

    @contextmanager
    def attach(self, transform: Transform) -> Iterator[None]:
        series_count = 0

        def read_series_count(_norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            nonlocal series_count
            series_count = len(inputs[0])

        def swap_variates_and_tokens(activation: Tensor) -> Tensor:
            return activation.unflatten(0, (series_count, -1)).transpose(1, 2).flatten(0, 1)

        with (
            self.module.register_forward_pre_hook(read_series_count),
            self.inner.attach(lambda x: swap_variates_and_tokens(transform(swap_variates_and_tokens(x)))),
        ):
            yield


class TimesFm3(Network):
    """TimesFM 3 on its upstream modules."""

    layout = Layout(row_axis_count=2)
    has_variate_tokens = True
    # While a covariate has been constant, upstream embeds its next values unscaled.
    has_scale_free_covariates = False

    def __init__(self, module: UpstreamModule, max_context: int) -> None:
        self.module, self.stack, self.max_context = module, module.transformer_stack, max_context
        self.blocks = {f"decoder.{index}": block for index, block in enumerate(self.stack.layers)}

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        return self._predict_median(context[:, None], horizon)[:, 0]

    def predict_variates(self, history: Tensor, future: Tensor, target_count: int) -> Tensor:
        horizon, known_start = future.shape[-1], int(future.isnan().all(2).all(0).sum())
        known = torch.cat([history, future], -1)[:, known_start:]
        if history.isnan().any() or known.isnan().any():
            raise DynaprobeError(
                "The sites of TimesFM 3 can be read without missing values only. Interpolate the gaps in x, "
                "past_covariates and known_covariates, as predict_quantiles does."
            )
        covariates = {}
        if known_start > target_count:
            covariates["past_only_covariates"] = history[:, target_count:known_start]
        if known.numel():
            # Upstream infers the horizon from these. Masked padding gives the pass the tokens of `predict`.
            padded = nn.functional.pad(
                known, (0, round_up_horizon(self.module, horizon) - horizon), value=np.nan
            )
            covariates |= {"past_future_covariates": padded.nan_to_num(), "past_future_mask": padded.isnan()}
        return self._predict_median(history[:, :target_count], horizon, **covariates)

    def _predict_median(self, targets: Tensor, horizon: int, **covariates: Tensor) -> Tensor:
        """Return the (series, target, horizon) forecast of (series, target, context) `targets`."""
        # Upstream appends tokens after the last one that it reads. No earlier token attends to them, so they are
        # removed before the blocks, which makes the edited tokens the last ones.
        unread_count, read_count = self.module.rolls, self.count_read_tokens("", horizon)

        def remove_tokens(_stack: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(tensor[:, :, :-unread_count] for tensor in inputs)

        def restore_tokens(
            _stack: nn.Module, _inputs: object, output: tuple[Tensor, ...]
        ) -> tuple[Tensor, ...]:
            # The forecast does not depend on the other tokens' outputs, but their derivative can be 0 × ∞.
            hidden, detached = output[0], output[0].detach()
            filler = detached[:, :, -1:].expand(-1, -1, unread_count, -1)
            return torch.cat([detached[:, :, :-read_count], hidden[:, :, -read_count:], filler], 2), *output[
                1:
            ]

        with (
            self.stack.register_forward_pre_hook(remove_tokens),
            self.stack.register_forward_hook(restore_tokens),
        ):
            # `__wrapped__` bypasses the `no_grad` decorator of `decode`.
            quantiles = TimesFM3Torch.decode.__wrapped__(
                self.module, targets, round_up_horizon(self.module, horizon), **covariates
            )
        return quantiles[:, : targets.shape[1], :horizon].sort().values[..., self.module.num_quantiles // 2]

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        patch_length = self.module.input_patch_len
        first_token_steps = 2 * patch_length if self.module.use_stitching else self.module.output_patch_len
        return 1 + ceil((round_up_horizon(self.module, horizon) - first_token_steps) / patch_length)

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        length, future_count = self.module.input_patch_len, self.count_read_tokens(layer, horizon) - 1
        return build_spans(count, length, context_length + future_count * length)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        sites = build_attention_sites(block.seq_attn, block.seq_attn.out_proj, block.seq_attn.num_heads)
        if block.use_variate_attention:
            attention = block.var_attn
            inner_sites = build_attention_sites(
                attention, attention.out_proj, attention.num_heads, "group_attention"
            )
            for name, site in inner_sites.items():
                sites[name] = VariateAttentionSite(block.pre_var_attn_ln, site.head_count, inner=site)
        return sites | {"mlp": OutputSite(block.post_ff_ln, layout=self.layout)}

    def has_same_pipeline_tokens(self, request: ForecastRequest) -> bool:
        return False

    def build_pipeline(self) -> QuantilePipeline:
        return TimesFm3Pipeline(self.module, self.max_context)


class TimesFm3Pipeline(BatchedPipeline):
    """Equals `TimesFM3Forecaster.predict` with `return_quantiles=True`.

    A batch has no padding, because a masked leading patch of a known covariate still embeds the values after it.
    """

    def __init__(self, module: UpstreamModule, max_context: int) -> None:
        super().__init__(module)
        self.module, self.max_context = module, max_context

    def predict(self, request: ForecastRequest) -> Array:
        # Upstream removes the leading steps at which no target is observed, and interpolates the other gaps.
        lengths = count_steps_since_first_observation(request)
        order = np.argsort(lengths, kind="stable")
        forecast = np.empty(request.forecast_shape)
        groups = replace(request, lengths=lengths).select_rows(order).split_by_length()
        forecast[order] = np.concatenate(
            [BatchedPipeline.predict(self, fill_gaps(group)) for group in groups]
        )
        return forecast

    def get_max_context(self, request: ForecastRequest) -> int:
        return self.max_context

    def count_values(self, length: int, horizon: int) -> int:
        width = self.module.transformer_config.transformer.model_dims
        return width * ceil((length + round_up_horizon(self.module, horizon)) / self.module.input_patch_len)

    def predict_batch(self, request: ForecastRequest) -> Array:
        # Covariates keep their units; see `TimesFm3.has_scale_free_covariates`.
        mean, deviation = compute_scaling(request.target)
        past, known = (
            self.convert_to_tensor(values) if values.size else None
            for values in (request.past_covariates, request.known_covariates)
        )
        target = self.convert_to_tensor((request.target - mean) / deviation)
        outputs = self.module.decode(target, round_up_horizon(self.module, request.horizon), past, known)
        native_quantiles = outputs[:, : target.shape[1], : request.horizon].sort().values
        quantiles = interpolate_levels(native_quantiles, self.module.quantiles, request.quantile_levels)
        return restore_scale(quantiles, mean, deviation)


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a TimesFM 3 checkpoint."""
    module = load_from_config(TimesFM3Torch, checkpoint)
    if not module.transformer_config.transformer.causal_attention:
        raise DynaprobeError(
            f"The TimesFM in {checkpoint.directory} is not causal. Wrap it with dynaprobe.torch_model instead."
        )
    return TimesFm3(module, checkpoint.limits.max_context)
