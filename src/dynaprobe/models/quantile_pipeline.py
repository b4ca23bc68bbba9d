"""The steps of `predict_quantiles` that all families share: truncation, batching and standardization."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models.batching import split_batches
from dynaprobe.models.concurrency import count_concurrent_batches, map_concurrently
from dynaprobe.models.inputs import interpolate_gaps
from dynaprobe.models.request import ForecastRequest

CPU_QUANTILE_BATCH_VALUES = 1 << 19


def compute_scaling(values: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of the observed values along the last axis, which is kept.

    A constant row gets its exact value and a deviation of 1. The network then sees exact zeros, and applies its own
    minimum scale in the data's units, as it does upstream. A row with no observed value gets 0 and 1.
    """
    is_observed = ~np.isnan(values)
    counts = np.maximum(is_observed.sum(-1, keepdims=True), 1)
    origin = np.nan_to_num(np.fmax.reduce(values, axis=-1, keepdims=True))
    offsets = np.where(is_observed, values - origin, 0)
    mean_offset = offsets.sum(-1, keepdims=True) / counts
    deviation = np.sqrt(np.square((offsets - mean_offset) * is_observed).sum(-1, keepdims=True) / counts)
    return origin + mean_offset, np.where(deviation > 0, deviation, 1)


def fill_gaps(request: ForecastRequest) -> ForecastRequest:
    """Return a copy of `request` with its gaps interpolated, and with zeros in a channel that has no observation."""
    target, past, known = (
        np.where(np.isnan(values).all(-1, keepdims=True), 0, values)
        for values in (request.target, request.past_covariates, request.known_covariates)
    )
    filled = replace(request, target=target, past_covariates=past, known_covariates=known)
    interpolate_gaps(filled)
    return filled


def count_steps_since_first_observation(request: ForecastRequest) -> Array:
    """Return each series' length without the leading steps at which no target is observed."""
    return request.target.shape[2] - np.isnan(request.target).all(1).argmin(1)


def restore_scale(quantiles: Tensor, mean: Array, deviation: Array) -> Array:
    """Return (series, variate, horizon, quantile) forecasts in float64, given (series, variate, 1) statistics."""
    return quantiles.cpu().numpy() * deviation[..., None] + mean[..., None]


def stack_channels(request: ForecastRequest) -> tuple[Array, Array]:
    """Return the targets, past covariates and known covariates of `request` as channels, in that order.

    Returns:
        The (series, channel, context) history and the (series, channel, horizon) future, which is NaN where unknown.
    """
    series_count, _, length = request.target.shape
    known = request.known_covariates
    history = np.concatenate([request.target, request.past_covariates, known[..., :length]], 1)
    future = np.full((series_count, history.shape[1], request.horizon), np.nan)
    future[:, history.shape[1] - known.shape[1] :] = known[..., length:]
    return history, future


class QuantilePipeline(ABC):
    """Computes the forecast that a family's upstream pipeline gives with its documented defaults."""

    is_thread_safe = False
    """Whether a batch runs no hooks and changes no shared state, so that batches may run concurrently."""

    def __init__(self, module: nn.Module) -> None:
        self.device = next(module.parameters()).device

    @abstractmethod
    def predict(self, request: ForecastRequest) -> Array:
        """Return the float64 (series, variate, horizon, quantile) forecast, in the units of `request.target`."""


class BatchedPipeline(QuantilePipeline):
    """A pipeline that truncates the contexts, and forecasts them in batches of bounded size."""

    supports_padding = False
    """Whether left-padding a series with NaN leaves its forecast unchanged, so that a batch may mix lengths."""

    @abstractmethod
    def get_max_context(self, request: ForecastRequest) -> int:
        """Return how many of the latest steps the upstream pipeline reads."""

    @abstractmethod
    def count_values(self, length: int, horizon: int) -> int:
        """Return the approximate size of one hidden state for one channel with `length` steps of context."""

    @abstractmethod
    def predict_batch(self, request: ForecastRequest) -> Array:
        """Like `predict`, for a truncated request that fits in one batch."""

    def predict(self, request: ForecastRequest) -> Array:
        max_context = self.get_max_context(request)
        if max_context < 1:
            raise DynaprobeError(
                f"This model's context and horizon share one window, and horizon={request.horizon} leaves no step "
                f"of context. Use a horizon of at most {request.horizon + max_context - 1}."
            )
        request = request.truncate_context(max_context)
        if np.isnan(request.target).all(-1).any():
            raise DynaprobeError(
                f"A series has no observed value in its last {max_context} steps, which are all that this model "
                "reads. Remove the series, or end it at its last observed value."
            )
        if batches := self._split_among_threads(request):
            forecasts = map_concurrently(self.predict_batch, batches, "quantiles")
            result = np.empty((len(request.target), *forecasts[0].shape[1:]))
            for index, forecast in enumerate(forecasts):
                result[index :: len(batches)] = forecast
            return result
        batches = list(self._split_request(request))
        return np.concatenate([self.predict_batch(batch) for batch in track_progress(batches, "quantiles")])

    def convert_to_tensor(self, values: Array) -> Tensor:
        """Return `values` as a float32 tensor on the model's device."""
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def split_rows(self, series_count: int, values_per_series: int) -> list[slice]:
        """Return the row slices of batches that are within the device's value budget."""
        return split_batches(series_count, values_per_series, self.device, CPU_QUANTILE_BATCH_VALUES)

    def _split_request(self, request: ForecastRequest) -> Iterator[ForecastRequest]:
        for group in [request] if self.supports_padding else request.split_by_length():
            rows = self.split_rows(len(group.target), self._count_series_values(group))
            yield from map(group.select_rows, rows)

    def _split_among_threads(self, request: ForecastRequest) -> list[ForecastRequest]:
        """Return batches to run concurrently, or none if they would be too small to gain or too large for memory.

        Each takes every nth series, so that series that are sorted by length give batches of equal cost.
        """
        if not self.is_thread_safe or self.device.type != "cpu":
            return []
        if not self.supports_padding:
            request, *other_groups = request.split_by_length()
            if other_groups:
                return []
        batch_count = count_concurrent_batches(
            len(request.target), self._count_series_values(request), CPU_QUANTILE_BATCH_VALUES
        )
        return [request.select_rows(slice(index, None, batch_count)) for index in range(batch_count)]

    def _count_series_values(self, request: ForecastRequest) -> int:
        _, variate_count, length = request.target.shape
        channel_count = variate_count + request.past_covariates.shape[1] + request.known_covariates.shape[1]
        return channel_count * self.count_values(length, request.horizon)
