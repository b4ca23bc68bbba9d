"""Chronos-3: like Chronos-2, with three leading tokens for text and scale if the checkpoint reads text.

The upstream pipeline repeats each step four times, averages with a sign-flipped pass, clamps at zero and rounds.
`predict` does none of this, so that each forecast is one pass. The quantile pipeline does all of it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

import torch
from chronos import chronos3 as upstream
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.families.chronos import ChronosEncoder, count_future_patches
from dynaprobe.models.families.quantiles import interpolate_levels
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.quantile_pipeline import BatchedPipeline, QuantilePipeline, stack_channels
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import Site, Transform, WrappedSite
from dynaprobe.models.weights import load_pretrained

TEXT_TOKEN_COUNT = 3
ROLLOUT_PATH_COUNT = 9


class UnskippedGroupSite(WrappedSite):
    """A site of the attention across variates. The encoder, `module`, would skip it if each series has one variate."""

    @contextmanager
    def attach(self, transform: Transform) -> Iterator[None]:
        with (
            self.module.register_forward_pre_hook(
                lambda _encoder, inputs, keywords: (inputs, keywords | {"singleton_groups": False}),
                with_kwargs=True,
            ),
            self.inner.attach(transform),
        ):
            yield


class Chronos3(ChronosEncoder):
    """Chronos-3 on its upstream modules."""

    def __init__(self, module: UpstreamModule) -> None:
        super().__init__(module, prefix_length=0 if module.text_config is None else TEXT_TOKEN_COUNT)
        # One of the leading tokens encodes the context's level and scale, so standardizing would change the forecast.
        self.scale_free = not self.prefix_length

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        return self._predict_median(context, horizon)

    def predict_variates(self, history: Tensor, future: Tensor, target_count: int) -> Tensor:
        series_count, variate_count, horizon = future.shape
        median = self._predict_median(
            history.flatten(0, 1),
            horizon,
            group_ids=torch.arange(series_count, device=history.device).repeat_interleave(variate_count),
            future_covariates=future.flatten(0, 1),
        )
        return median.view(future.shape)[:, :target_count]

    def build_group_sites(self, block: UpstreamModule) -> dict[str, Site]:
        return {
            name: UnskippedGroupSite(self.module.encoder, site.head_count, inner=site)
            for name, site in super().build_group_sites(block).items()
        }

    def has_same_pipeline_variates(self, request: ForecastRequest) -> bool:
        # A rollout orders its rows by variate first, and then by quantile path.
        config = self.module.chronos_config
        return request.horizon <= config.max_output_patches * config.output_patch_size

    def has_same_pipeline_tokens(self, request: ForecastRequest) -> bool:
        return False

    def build_pipeline(self) -> QuantilePipeline:
        return Chronos3Pipeline(self.module)

    def _predict_median(self, context: Tensor, horizon: int, **group_options: Tensor) -> Tensor:
        # Upstream's `forward` omits the context tokens in the last block, and has no batched backward pass.
        module, future_count = self.module, count_future_patches(self.module, horizon)
        hidden, embedding = module.encode(context, num_output_patches=future_count, **group_options)
        median = module._normalized_quantiles(hidden[:, -future_count:])[:, self.median_index, :horizon]
        return module.instance_norm.inverse(median, embedding.loc_scale)


class Chronos3Pipeline(BatchedPipeline):
    """Calls upstream's `Chronos3Pipeline.predict_quantiles` with `cross_learning=False`.

    That equals the default call on each series alone. Values stay in the data's units, because upstream decides from
    them whether to clamp, round and sign-flip.
    """

    supports_padding = True

    def __init__(self, module: UpstreamModule) -> None:
        super().__init__(module)
        self.upstream_pipeline, self.width = upstream.Chronos3Pipeline(module), module.config.d_model

    def get_max_context(self, request: ForecastRequest) -> int:
        return self.upstream_pipeline.model_context_length

    def count_values(self, length: int, horizon: int) -> int:
        pipeline, step_count = self.upstream_pipeline, length + horizon
        if horizon > pipeline.model_prediction_length:
            step_count *= ROLLOUT_PATH_COUNT
        elif length <= 2 * pipeline.upsampling_max_history:
            step_count *= pipeline.upsampling_factor
        return self.width * ceil(step_count / pipeline.model_output_patch_size)

    def predict_batch(self, request: ForecastRequest) -> Array:
        # The upstream pipeline prepares its batches on the CPU, and moves them to the model's device.
        history, future = (torch.tensor(values, dtype=torch.float32) for values in stack_channels(request))
        target_count = request.target.shape[1]
        counts = {
            "n_targets": target_count,
            "n_covariates": history.shape[1] - target_count,
            "n_future_covariates": request.known_covariates.shape[1],
        }
        inputs = [
            {"context": context[:, -length:], "future_covariates": covariates, **counts}
            for context, covariates, length in zip(history, future, request.lengths, strict=True)
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            forecasts = self.upstream_pipeline.predict(
                inputs, request.horizon, batch_size=history.shape[:2].numel(), cross_learning=False
            )
        native_levels = self.upstream_pipeline.quantiles
        return interpolate_levels(
            torch.stack(forecasts).mT.double(), native_levels, request.quantile_levels
        ).numpy()


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a Chronos-3 checkpoint."""
    return Chronos3(load_pretrained(upstream.Chronos3Model, checkpoint))
