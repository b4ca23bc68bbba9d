"""The interfaces that each model family implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.models.quantile_pipeline import QuantilePipeline
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import INPUT_EMBEDDING, InputSite, Layout, OutputSite, Site

UpstreamModule = Any
"""An `nn.Module` of an upstream package, whose submodules and configuration have no static types."""
PassCache = dict[str, Tensor]
"""Tensors that later stages of a pass need besides the hidden state. Each has one row per series."""
Pullback = Callable[..., Tensor]
"""Maps (..., token, cotangent, width) cotangents of a function's output to those of one of its inputs."""
Linearization = tuple[Tensor, Sequence[Pullback]]
"""A function's output, and one pullback per input."""


def flatten_tokens(hidden: Tensor) -> Tensor:
    """Return a block's output, (series, ..., width), as (series, token, width)."""
    return hidden.reshape(len(hidden), -1, hidden.shape[-1])


class Stages(ABC):
    """A network's fast path: the same computation with optimized kernels, resumable at any block."""

    is_causal = False
    """Whether `run_block` accepts the last tokens alone, given the cache of a full pass."""

    accepts_any_suffix = False
    """Whether those last tokens may be any number, and not only the tokens that the forecast is read from."""

    @abstractmethod
    def embed(self, context: Tensor, horizon: int, cache: PassCache) -> Tensor:
        """Return the first block's input for a (series, context) tensor."""

    @abstractmethod
    def run_block(self, index: int, hidden: Tensor, cache: PassCache) -> Tensor:
        """Return the output of block `index`, given the output of the previous block."""

    def run_last_block(self, index: int, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        """Like `run_block`, but the result may omit the tokens that the head does not read."""
        return self.run_block(index, hidden, cache)

    @abstractmethod
    def linearize_block(
        self,
        index: int,
        hidden: Tensor,
        horizon: int,
        cache: PassCache,
        output_count: int,
        gradient_count: int,
    ) -> Linearization:
        """Return the output of block `index` and its pullback. Causal stages resume from the cache of a full pass.

        Args:
            index: The block.
            hidden: The previous block's (series, token, width) output. For causal stages, its read tokens.
            horizon: The number of cotangents.
            cache: A copy of the cache of a full pass, which the blocks of one sweep share.
            output_count: The number of final tokens to return, or 0 for all.
            gradient_count: The pullback may omit all but this many final tokens. 0 selects all.
        """

    def group_steps(self, horizon: int) -> list[tuple[slice, slice]]:
        """Return slices of the horizon, each with the slice of the read tokens that the head decodes it from.

        A sweep skips the tokens after that slice, so only causal stages may exclude any.
        """
        return [(slice(None), slice(None))]

    def get_head_jacobian(self, horizon: int, cache: PassCache) -> Tensor | None:
        """Return the (series, token, horizon, width) Jacobian of a linear `run_head`, or None if it is not linear."""
        return None

    @abstractmethod
    def run_head(self, hidden: Tensor, horizon: int, cache: PassCache) -> Tensor:
        """Return the (series, horizon) point forecast, given the last block's output."""

    @abstractmethod
    def build_pipeline(self) -> QuantilePipeline:
        """Return the quantile pipeline that runs on these stages. Its batches may run concurrently."""


class Network(ABC):
    """A torch forecaster. `blocks` and `predict` suffice for probes, Jacobians and edits."""

    module: UpstreamModule
    blocks: dict[str, nn.Module]
    """The blocks by layer name, from input to output. Each returns its hidden state, alone or as the first item."""

    layout = Layout()
    """The layout of a block's input and output."""

    has_variate_tokens = False
    """Whether `predict_variates` is implemented. Its sites have one row per variate, ordered by series."""

    scale_free = True
    """Whether the network normalizes its input, so that standardizing it beforehand changes only the rounding."""

    has_scale_free_covariates = True
    """Whether that also holds for the covariates of `predict_variates`."""

    @abstractmethod
    def predict(self, context: Tensor, horizon: int) -> Tensor:
        """Return the differentiable (series, horizon) point forecast of one upstream forward pass.

        An embedding model receives `horizon=0`, runs its blocks, and returns shape (series, 0).
        """

    def count_read_tokens(self, layer: str, horizon: int) -> int | None:
        """Return how many final tokens of `layer` the forecast is read from, or None for all."""
        return None

    def select_time_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        """Return the tokens of `hidden`, (series, token, width), that represent time steps."""
        return hidden

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array | None:
        """Return the (token, 2) start and stop steps of the `count` time tokens, or None if they are unknown."""
        return None

    def predict_variates(self, history: Tensor, future: Tensor, target_count: int) -> Tensor:
        """Return the (series, target, horizon) point forecast of one upstream pass over several variates.

        `history` is (series, variate, context), and `future` is (series, variate, horizon) with NaN where unknown.
        """
        raise NotImplementedError(f"{type(self).__name__} has no pass over several variates.")

    def has_same_pipeline_tokens(self, request: ForecastRequest) -> bool:
        """Return whether the quantile pipeline has the tokens of `predict`, for a horizon within one pass."""
        return True

    def has_same_pipeline_variates(self, request: ForecastRequest) -> bool:
        """Return whether each pass of the quantile pipeline has the variates of one series in consecutive rows."""
        return True

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        """Return the sites inside `block`, by the suffix of their names."""
        return {}

    @cached_property
    def sites(self) -> dict[str, Site]:
        """All sites by name: the input embedding, and then each block's output and inner sites."""
        first_layer, first_block = next(iter(self.blocks.items()))
        sites: dict[str, Site] = {INPUT_EMBEDDING: InputSite(first_block, 0, self.layout, first_layer)}
        for layer, block in self.blocks.items():
            sites[layer] = OutputSite(block, 0, self.layout, layer)
            for suffix, site in self.build_inner_sites(block).items():
                sites[f"{layer}.{suffix}"] = replace(site, layer=layer)
        return sites

    def build_stages(self) -> Stages | None:
        """Return the fast path, or None if it does not support this checkpoint."""
        return None

    def build_pipeline(self) -> QuantilePipeline:
        """Return the quantile pipeline that runs on the upstream modules."""
        raise NotImplementedError(f"{type(self).__name__} has no quantile pipeline.")
