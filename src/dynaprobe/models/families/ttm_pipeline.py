"""The forecast of TinyTimeMixer, including checkpoints that were fine-tuned with channel mixing."""

import copy
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from tsfm_public.models.tinytimemixer import modeling_tinytimemixer as upstream

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.families.quantiles import interpolate_levels
from dynaprobe.models.frequencies import get_ttm_frequency_token
from dynaprobe.models.network import UpstreamModule
from dynaprobe.models.quantile_pipeline import BatchedPipeline, compute_scaling, restore_scale, stack_channels
from dynaprobe.models.request import ForecastRequest


def mixes_channels(config: upstream.TinyTimeMixerConfig) -> bool:
    """Return whether one channel's forecast can depend on the other channels."""
    return "mix_channel" in (config.mode, config.decoder_mode) or config.enable_forecast_channel_mixing


def is_scale_free(config: upstream.TinyTimeMixerConfig) -> bool:
    """Return whether the network normalizes all that it reads. A channel-mixing head reads unnormalized values."""
    return config.scaling in ("std", True) and not config.enable_forecast_channel_mixing


def build_frequency_tokens(
    config: upstream.TinyTimeMixerConfig, past_values: Tensor, frequency: str | None = None
) -> Tensor | None:
    """Return one frequency token per series, or None if the checkpoint is not frequency-tuned."""
    if not config.resolution_prefix_tuning:
        return None
    # Token 0 stands for an unknown frequency.
    token = getattr(config, "freq_token", 0)
    if frequency:
        token = get_ttm_frequency_token(frequency, config.frequency_token_vocab_size)
    return past_values.new_full([len(past_values)], token)


def get_channel_roles(config: upstream.TinyTimeMixerConfig) -> tuple[list[int], list[int], list[int]]:
    """Return the checkpoint's channel indices of the targets, the past covariates and the known covariates."""
    if not mixes_channels(config):
        return [0], [], []
    channels, known = set(range(config.num_input_channels)), set(config.exogenous_channel_indices or ())
    targets = set(config.prediction_channel_indices or channels - known)
    return sorted(targets), sorted(channels - targets - known), sorted(known)


def limit_prediction_length(module: UpstreamModule, step_count: int) -> UpstreamModule:
    """Return `module` as upstream loads it with `prediction_filter_length=step_count`, on the same weights.

    A channel-mixing head then needs the known covariates for `step_count` steps only.
    """
    config, limited_module = copy.deepcopy(module.config), copy.copy(module)
    config.prediction_filter_length = step_count
    with torch.device("meta"):
        head = upstream.TinyTimeMixerForPredictionHead(config).eval()
    head.load_state_dict(module.head.state_dict(), assign=True)
    limited_module._modules = module._modules | {"head": head.requires_grad_(False)}
    return limited_module


class TtmPipeline(BatchedPipeline):
    """Equals `TinyTimeMixerForPrediction.forward`, repeated as upstream's `RecursivePredictor` does.

    Upstream asks users to standardize their data first, which this pipeline does for each context.

    Args:
        module: The upstream module.
        predict_point: The fast path's `(context, horizon)` ↦ (series, horizon) forecast, if there is one.
    """

    supports_padding = True

    def __init__(
        self, module: UpstreamModule, predict_point: Callable[[Tensor, int], Tensor] | None = None
    ) -> None:
        super().__init__(module)
        self.module, self.config, self.predict_point = module, module.config, predict_point
        self.context_length = self.config.masked_context_length or self.config.context_length
        self.pass_horizon = self.config.prediction_filter_length or self.config.prediction_length
        self.targets, self.past_channels, self.known_channels = get_channel_roles(self.config)
        quantile_head = module.multi_quantile_head_block
        self.native_levels: list[float] = [0.5] if quantile_head is None else quantile_head.quantile_list
        self.get_limited_module = cache(partial(limit_prediction_length, module))

    def get_max_context(self, request: ForecastRequest) -> int:
        return self.context_length

    def count_values(self, length: int, horizon: int) -> int:
        return self.config.num_patches * self.config.d_model

    def predict_batch(self, request: ForecastRequest) -> Array:
        self._validate_channels(request)
        channel_order = np.argsort([*self.targets, *self.past_channels, *self.known_channels])
        history, future = (values[:, channel_order] for values in stack_channels(request))
        mean, deviation = np.zeros_like(history[..., :1]), np.ones_like(history[..., :1])
        if is_scale_free(self.config):
            mean, deviation = compute_scaling(history)
        # Gaps are already interpolated. As upstream does, pad a short context with zeros, which stand for `mean`.
        observed = self.convert_to_tensor((history - mean) / deviation).nan_to_num_()
        past_values = torch.nn.functional.pad(observed, (self.context_length - history.shape[-1], 0)).mT
        # Upstream sets the unknown future of a past covariate to 0.
        future_values = self.convert_to_tensor((future - mean) / deviation).nan_to_num_().mT
        forecasts = []
        for segment in future_values.split(self.pass_horizon, 1):
            forecasts.append(self._run_pass(past_values, segment, request.frequency))
            segment[..., self.targets] = forecasts[-1][..., len(self.native_levels) // 2].mT
            past_values = torch.cat([past_values, segment], 1)[:, -self.context_length :]
        quantiles = interpolate_levels(torch.cat(forecasts, 2), self.native_levels, request.quantile_levels)
        return restore_scale(quantiles, mean[:, self.targets], deviation[:, self.targets])

    def _run_pass(self, past_values: Tensor, future_values: Tensor, frequency: str | None) -> Tensor:
        """Return (series, target, step, native level) forecasts, given (series, step, channel) inputs."""
        module, config, step_count = self.module, self.config, future_values.shape[1]
        if self.predict_point is not None:
            return self.predict_point(past_values[..., 0], step_count)[:, None, :, None]
        options = {"freq_token": build_frequency_tokens(config, past_values, frequency)}
        if config.enable_forecast_channel_mixing and self.known_channels:
            module, options["future_values"] = self.get_limited_module(step_count), future_values
        output = module(past_values, **options, return_loss=False, return_dict=True)
        outputs = (
            output.prediction_outputs[:, None] if output.quantile_outputs is None else output.quantile_outputs
        )
        if outputs.shape[-1] > len(self.targets):
            outputs = outputs[..., self.targets]
        return outputs[:, :, :step_count].permute(0, 3, 2, 1)

    def _validate_channels(self, request: ForecastRequest) -> None:
        expected = tuple(map(len, (self.targets, self.past_channels, self.known_channels)))
        received = tuple(
            values.shape[1] for values in (request.target, request.past_covariates, request.known_covariates)
        )
        if received != expected:
            raise DynaprobeError(
                "This TTM was fine-tuned with (target variates, past covariates, known covariates) = "
                f"{expected}, but received {received}. Pass the channels that it was fine-tuned on, in that order."
            )
