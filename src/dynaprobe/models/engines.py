"""Two ways to run a network with the same results: hooks on the upstream pass, or its fast stages."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.models.network import Network, PassCache, Stages, flatten_tokens
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.quantile_pipeline import QuantilePipeline
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.scopes import PassScope
from dynaprobe.models.sites import INPUT_EMBEDDING, Layout, Transforms, attach_transforms, chain_transforms

Positions = Literal["read", "all"]


@dataclass
class Trace:
    """The tensors that one pass over a batch retains. Each has one row per series."""

    context: Tensor
    horizon: int
    scope: PassScope
    forecast: Tensor = field(init=False)
    hidden: dict[str, Tensor] = field(default_factory=dict)
    features: dict[str, Tensor] = field(default_factory=dict)
    cache: PassCache = field(default_factory=dict)

    def select_rows(self, rows: slice) -> "Trace":
        """Return the slice of the trace that is needed to replay `rows`."""
        hidden, cache = (
            {name: value[rows] for name, value in tensors.items()} for tensors in (self.hidden, self.cache)
        )
        scope = self.scope.select_rows(rows)
        return replace(self, context=self.context[rows], scope=scope, hidden=hidden, features={}, cache=cache)


def add_edit(hidden: Tensor, edit: Tensor) -> Tensor:
    """Add a (series, state) edit to as many of the last tokens of `hidden` as it covers."""
    flattened = hidden.reshape(len(hidden), -1)
    unedited_size = flattened.shape[1] - edit.shape[1]
    return (flattened + (nn.functional.pad(edit, (unedited_size, 0)) if unedited_size else edit)).view(
        hidden.shape
    )


def convert_edits(edits: Mapping[str, Tensor]) -> Transforms:
    """Return the transforms that add each (series, state) edit to its layer."""
    return {layer: partial(add_edit, edit=edit) for layer, edit in edits.items()}


def apply_transform(transforms: Transforms, site: str, hidden: Tensor) -> Tensor:
    """Return a stage's (series, ..., width) output after the transform of `site`, if there is one."""
    return Layout().apply(transforms[site], hidden) if site in transforms else hidden


class Engine(ABC):
    """Runs a network. `positions` selects the edited tokens: those that the forecast is "read" from, or "all"."""

    def __init__(self, network: Network, positions: Positions) -> None:
        self.network, self.positions = network, positions
        self.layers = tuple(network.blocks)

    @abstractmethod
    def trace_pass(
        self,
        context: Tensor,
        horizon: int,
        retained_layers: Collection[str] = (),
        pool: bool = False,
        *,
        scope: PassScope,
    ) -> Trace:
        """Run one pass with the transforms of `scope`.

        Retain the transformed outputs of `retained_layers`, and with `pool` every layer's features.
        """

    @abstractmethod
    def replay(self, trace: Trace, edits: Mapping[str, Tensor]) -> Tensor:
        """Return the forecast with each edit added to its layer's state. `trace` must retain those layers."""

    @abstractmethod
    def build_pipeline(self) -> QuantilePipeline:
        """Return the quantile pipeline that runs on this engine's modules."""

    @cached_property
    def pipeline(self) -> QuantilePipeline:
        return self.build_pipeline()

    def predict_quantiles(self, request: ForecastRequest) -> Array:
        """Return the upstream pipeline's (series, variate, horizon, quantile) forecast, in the data's units."""
        with enforce_float32(next(self.network.module.parameters()).device):
            return self.pipeline.predict(request)

    def select_edited_tokens(self, layer: str, hidden: Tensor, horizon: int) -> Tensor:
        """Return the (series, token, width) tokens of a block's output that edits apply to."""
        count = self.network.count_read_tokens(layer, horizon) if self.positions == "read" else None
        return flatten_tokens(hidden)[:, -count:] if count else flatten_tokens(hidden)

    def _record_output(
        self, trace: Trace, retained_layers: Collection[str], pool: bool, layer: str, hidden: Tensor
    ) -> None:
        if layer in retained_layers:
            trace.hidden[layer] = hidden
        if pool:
            trace.features[layer] = self.network.select_time_tokens(
                layer, flatten_tokens(hidden), trace.horizon
            ).mean(1)


class HookEngine(Engine):
    """Supports any network: each pass is the upstream forward pass, with hooks on the blocks."""

    def trace_pass(
        self,
        context: Tensor,
        horizon: int,
        retained_layers: Collection[str] = (),
        pool: bool = False,
        *,
        scope: PassScope,
    ) -> Trace:
        trace = Trace(context, horizon, scope)

        def record_output(layer: str, hidden: Tensor) -> Tensor:
            # Retain a copy, because the network may later modify its tensor in place.
            self._record_output(
                trace, retained_layers, pool, layer, hidden.clone() if layer in retained_layers else hidden
            )
            return hidden

        hooked_layers = self.layers if pool else retained_layers
        trace.forecast = self._predict(
            trace, {layer: partial(record_output, layer) for layer in hooked_layers}
        )
        return trace

    def replay(self, trace: Trace, edits: Mapping[str, Tensor]) -> Tensor:
        return self._predict(trace, convert_edits(edits))

    def build_pipeline(self) -> QuantilePipeline:
        return self.network.build_pipeline()

    def _predict(self, trace: Trace, final_transforms: Transforms) -> Tensor:
        transforms = chain_transforms(trace.scope.build_transforms(), final_transforms)
        with attach_transforms(self.network.sites, transforms, len(trace.context)):
            return self.network.predict(trace.context, trace.horizon)


class StageEngine(Engine):
    """Runs the family's fast stages, and resumes from the first edited layer."""

    def __init__(self, network: Network, positions: Positions, stages: Stages) -> None:
        super().__init__(network, positions)
        self.stages = stages
        self.has_pullbacks = positions == "read" or not stages.is_causal
        """Whether `Stages.linearize_block` covers the edited positions."""

    def trace_pass(
        self,
        context: Tensor,
        horizon: int,
        retained_layers: Collection[str] = (),
        pool: bool = False,
        *,
        scope: PassScope,
    ) -> Trace:
        trace, transforms = Trace(context, horizon, scope), scope.build_transforms()
        if retained_layers:
            # A sweep starts from the head's input.
            retained_layers = {*retained_layers, self.layers[-1]}
        hidden = apply_transform(
            transforms, INPUT_EMBEDDING, self.stages.embed(context, horizon, trace.cache)
        )
        for index, layer in enumerate(self.layers):
            hidden = self.run_block(index, hidden, horizon, trace.cache, pool or layer in transforms)
            hidden = apply_transform(transforms, layer, hidden)
            self._record_output(trace, retained_layers, pool, layer, hidden)
            # A replay must give all tokens to the interventions at later layers.
            if self.stages.is_causal and layer in retained_layers and not transforms:
                trace.hidden[layer] = self.select_edited_tokens(layer, hidden, horizon).contiguous()
        trace.forecast = self.stages.run_head(hidden, horizon, trace.cache)
        return trace

    def replay(self, trace: Trace, edits: Mapping[str, Tensor]) -> Tensor:
        first_index, cache = min(map(self.layers.index, edits)), dict(trace.cache)
        transforms, edit_transforms = trace.scope.build_transforms(), convert_edits(edits)
        hidden = trace.hidden[self.layers[first_index]]
        for index, layer in enumerate(self.layers[first_index:], first_index):
            if index > first_index:
                hidden = self.run_block(index, hidden, trace.horizon, cache, layer in transforms)
                hidden = apply_transform(transforms, layer, hidden)
            hidden = apply_transform(edit_transforms, layer, hidden)
        return self.stages.run_head(hidden, trace.horizon, cache)

    def build_pipeline(self) -> QuantilePipeline:
        pipeline = self.stages.build_pipeline()
        pipeline.is_thread_safe = True
        return pipeline

    def run_block(
        self, index: int, hidden: Tensor, horizon: int, cache: PassCache, all_tokens: bool = False
    ) -> Tensor:
        """Run block `index`. Unless `all_tokens` is true, the last block may return the read tokens only."""
        if index == len(self.layers) - 1 and self.positions == "read" and not all_tokens:
            return self.stages.run_last_block(index, hidden, horizon, cache)
        return self.stages.run_block(index, hidden, cache)
