"""The parts that Chronos-Bolt, Chronos-2 and Chronos-3 share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.models.families.quantiles import compute_interpolation_weights, find_median_index
from dynaprobe.models.kernels.feedforward import ResidualBlock, SparseRelu
from dynaprobe.models.kernels.linear import pack_linear
from dynaprobe.models.kernels.norms import Residual, RmsNorm
from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.quantile_pipeline import BatchedPipeline, compute_scaling, restore_scale, stack_channels
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import (
    InputSite,
    Layout,
    OutputSite,
    PatternSite,
    Site,
    Transform,
    build_attention_sites,
)
from dynaprobe.models.tokens import build_spans

MAX_CACHED_HEADS = 4

QuantileIndices = tuple[int, ...]
QuantilePass = Callable[[Tensor, Tensor, int, QuantileIndices], Tensor]
"""One forward pass: `(history, future, output_count, quantile_indices)` ↦ (series, output, step, quantile).

`history` is (series, channel, context) and `future` is (series, channel, step), with NaN where a value is unknown.
The result covers the first `output_count` channels, and the checkpoint's quantiles at `quantile_indices`.
"""


def build_rms_norm(norm: UpstreamModule) -> RmsNorm:
    """Return the kernel that replaces a T5-style layer norm."""
    return RmsNorm(norm.weight, norm.variance_epsilon)


def build_sublayer(layer: UpstreamModule, inner: Kernel) -> Residual:
    """Return the kernel that replaces a pre-norm residual `layer`, with `inner` as its body."""
    return Residual(build_rms_norm(layer.layer_norm), inner)


def build_feed_forward(layer: UpstreamModule, mlp: UpstreamModule) -> Residual:
    """Return the kernel that replaces a feed-forward `layer`, whose body is `mlp`."""
    return build_sublayer(layer, SparseRelu(pack_linear(mlp.wi), pack_linear(mlp.wo)))


def build_head_selector(module: UpstreamModule) -> Callable[[QuantileIndices], nn.Module]:
    """Return a cached function from quantile indices to the output block that computes only those quantiles."""
    block = module.output_patch_embedding

    @lru_cache(MAX_CACHED_HEADS)
    def select_head(quantile_indices: QuantileIndices) -> nn.Module:
        features = torch.arange(block.output_layer.out_features).view(module.num_quantiles, -1)
        return ResidualBlock(block, SparseRelu, features[list(quantile_indices)].flatten())

    return select_head


def count_future_patches(module: UpstreamModule, horizon: int) -> int:
    """Return how many output patches cover `horizon` steps."""
    return ceil(horizon / module.chronos_config.output_patch_size)


def compute_context_spans(module: UpstreamModule, count: int, context_length: int) -> Array:
    """Return the (token, 2) spans of the context patches, which start at the left edge of the padded context."""
    size, stride = module.chronos_config.input_patch_size, module.chronos_config.input_patch_stride
    unread_count = (context_length + -context_length % size - size) % stride
    return build_spans(count, size, context_length - unread_count, stride)


def append_register(module: UpstreamModule, embedded: Tensor) -> Tensor:
    """Append the [REG] token to the embedded context patches, (series, token, width)."""
    register = module.shared.weight[module.config.reg_token_id]
    return torch.cat([embedded, register.expand(len(embedded), 1, -1)], 1)


def supports_fast_path(module: UpstreamModule) -> bool:
    """Return whether `module` has ungated ReLU blocks and a [REG] token, as the released checkpoints do."""
    config = module.config
    return config.dense_act_fn == "relu" and not config.is_gated_act and module.chronos_config.use_reg_token


@dataclass(frozen=True)
class GroupPatternSite(PatternSite):
    """The weights of a Chronos attention across variates. Its keys are the variates of the query's series.

    Upstream attends across all rows of the batch, and masks those whose entry in `group_ids` differs.
    """

    encoder: nn.Module = field(kw_only=True)

    @contextmanager
    def attach(self, transform: Transform) -> Iterator[None]:
        key_rows = torch.empty(0)

        def find_key_rows(_encoder: nn.Module, _inputs: object, keywords: dict[str, Tensor]) -> None:
            nonlocal key_rows
            group_ids = keywords["group_ids"]
            key_rows = (group_ids[:, None] == group_ids).nonzero()[:, 1].view(len(group_ids), 1, -1)

        def transform_groups(weights: Tensor) -> Tensor:
            # `weights` is (token, query row, head, key row).
            indices = key_rows.expand(*weights.shape[:3], -1)
            transformed = transform(weights.gather(3, indices).transpose(0, 1)).transpose(0, 1)
            return torch.zeros_like(weights).scatter(3, indices, transformed)

        with (
            self.encoder.register_forward_pre_hook(find_key_rows, with_kwargs=True),
            super().attach(transform_groups),
        ):
            yield


class ChronosEncoder(Network):
    """An encoder over `prefix_length` special tokens, the context patches, a [REG] token and the future patches."""

    has_variate_tokens = True

    def __init__(self, module: UpstreamModule, prefix_length: int = 0) -> None:
        self.module, self.prefix_length = module, prefix_length
        self.median_index = find_median_index(module.chronos_config.quantiles)
        self.blocks = {f"encoder.{index}": block for index, block in enumerate(module.encoder.block)}

    def count_read_tokens(self, layer: str, horizon: int) -> int:
        return count_future_patches(self.module, horizon)

    def select_time_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        future_count = count_future_patches(self.module, horizon)
        context_stop = -future_count - int(self.module.chronos_config.use_reg_token)
        return torch.cat([hidden[:, self.prefix_length : context_stop], hidden[:, -future_count:]], 1)

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        future_count = count_future_patches(self.module, horizon)
        size = self.module.chronos_config.output_patch_size
        future_spans = build_spans(future_count, size, context_length + future_count * size)
        context_spans = compute_context_spans(self.module, count - future_count, context_length)
        return np.concatenate([context_spans, future_spans])

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        attention = block.layer[0].self_attention
        sites = build_attention_sites(attention, attention.o, attention.n_heads)
        return sites | self.build_group_sites(block) | {"mlp": OutputSite(block.layer[2].mlp)}

    def build_group_sites(self, block: UpstreamModule) -> dict[str, Site]:
        """Return the sites of the attention across variates in `block`."""
        attention = block.layer[1].self_attention
        return {
            "group_attention": InputSite(attention.o, attention.n_heads, Layout(swapped_axes=(0, 1))),
            "group_attention_pattern": GroupPatternSite(
                attention, attention.n_heads, encoder=self.module.encoder
            ),
        }


class ChronosPipeline(BatchedPipeline):
    """The pipeline of Chronos-Bolt and Chronos-2.

    Beyond `max_pass_horizon` steps, both append several quantile paths to the context, forecast each path, and
    reduce the forecasts of all paths to one set of quantiles.
    """

    def __init__(self, module: UpstreamModule, run_pass: QuantilePass, max_pass_horizon: int) -> None:
        super().__init__(module)
        self.config, self.width = module.chronos_config, module.config.d_model
        self.run_pass, self.max_pass_horizon = run_pass, max_pass_horizon
        self.native_levels: list[float] = list(self.config.quantiles)
        self.all_indices = tuple(range(len(self.native_levels)))
        self.supports_padding = self.config.input_patch_stride == self.config.input_patch_size

    @abstractmethod
    def select_paths(self, quantiles: Tensor) -> Tensor:
        """Return the (..., path) values that extend the context, given (..., native level) quantiles."""

    @abstractmethod
    def merge_paths(self, samples: Tensor) -> Tensor:
        """Return (..., native level) quantiles, given (..., path, native level) forecasts."""

    def get_max_context(self, request: ForecastRequest) -> int:
        return self.config.context_length

    def count_values(self, length: int, horizon: int) -> int:
        return self.width * (ceil(length / self.config.input_patch_stride) + 1)

    def predict_batch(self, request: ForecastRequest) -> Array:
        history, future = stack_channels(request)
        mean, deviation = compute_scaling(history)
        inputs = [self.convert_to_tensor((values - mean) / deviation) for values in (history, future)]
        target_count = request.target.shape[1]
        quantiles = self.predict_levels(inputs[0], inputs[1], target_count, request.quantile_levels)
        return restore_scale(quantiles, mean[:, :target_count], deviation[:, :target_count])

    def predict_levels(
        self, history: Tensor, future: Tensor, target_count: int, levels: tuple[float, ...]
    ) -> Tensor:
        """Return the (series, target, horizon, level) forecast. The head computes only the quantiles it needs."""
        weights = compute_interpolation_weights(self.native_levels, levels)
        indices = np.flatnonzero(weights.any(1)).tolist()
        if future.shape[-1] <= self.max_pass_horizon:
            quantiles = self.run_pass(history, future, target_count, tuple(indices))
        else:
            quantiles = self._roll_out(history, future)[:, :target_count, :, indices]
        return quantiles @ quantiles.new_tensor(weights[indices])

    def _roll_out(self, history: Tensor, future: Tensor) -> Tensor:
        """Return the (series, channel, horizon, native level) forecast over several passes."""
        series_count, channel_count, _ = history.shape
        segments = future.split(self.max_pass_horizon, -1)
        forecasts = [self.run_pass(history, segments[0], channel_count, self.all_indices)]
        history = history[:, None]
        for previous_segment, segment in pairwise(segments):
            # Axes: series, path, channel, step. Known covariates continue with their true values.
            paths, known = self.select_paths(forecasts[-1]).permute(0, 3, 1, 2), previous_segment[:, None]
            path_count = paths.shape[1]
            extension = torch.where(known.isnan(), paths, known)
            history = torch.cat([history.expand(-1, path_count, -1, -1), extension], -1)
            history = history[..., -self.config.context_length :]
            path_history, path_future = history.flatten(0, 1), segment.repeat_interleave(path_count, 0)
            value_count = channel_count * self.count_values(history.shape[-1], segment.shape[-1])
            samples = torch.cat(
                [
                    self.run_pass(path_history[rows], path_future[rows], channel_count, self.all_indices)
                    for rows in self.split_rows(len(path_history), value_count)
                ]
            )
            forecasts.append(self.merge_paths(samples.unflatten(0, (series_count, -1)).movedim(1, -2)))
        return torch.cat(forecasts, 2)
