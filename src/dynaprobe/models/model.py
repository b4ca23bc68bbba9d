"""A forecaster with layers: its forecasts, features, Jacobians and edits, in one interface for every family."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.models.architectures import TTM, Limits
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.devices import claim_device, configure_allocator, find_device
from dynaprobe.models.engine_selection import EngineSelector
from dynaprobe.models.engines import Engine, Positions
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.frequencies import describe_ttm_mismatch
from dynaprobe.models.inputs import CovariateInput
from dynaprobe.models.intervened_quantiles import iterate_intervened_groups
from dynaprobe.models.interventions import InterventionArgument, RestrictedIntervention, bind_interventions
from dynaprobe.models.network import Network
from dynaprobe.models.passes import ActivationBatch, PassInputs, PassRunner
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.run import Run
from dynaprobe.models.scopes import PassScope
from dynaprobe.models.sites import attach_transforms, match_sites
from dynaprobe.models.tracing import RunCache, Tracer
from dynaprobe.models.weights import BUFFER_DIGEST_PREFIX, compute_weights_digest, randomise_weights
from dynaprobe.models.windows import build_example_series, convert_to_float


class Model(Forecaster):
    """A forecaster whose layers can be read and edited. `load_model` and `torch_model` return one.

    Except in `predict_quantiles`, `x` has shape (series, context), any scale, and no missing values, and the forecast
    is the median of one forward pass. A layer's state is its output at the edited positions, flattened.

    Attributes:
        sites: The names of the tensors that `run_with_cache` reads and `intervene` changes.
        interventions: The active interventions, one per site that each matches, in order of application.
    """

    checkpoint: Checkpoint | None = None
    checkpoint_revision = ""
    random_seed: int | None = None
    interventions: tuple[RestrictedIntervention, ...] = ()

    def __init__(
        self,
        network: Network,
        name: str,
        limits: Limits,
        *,
        capabilities: Capabilities | None = None,
        device: str = "auto",
        positions: Positions = "read",
        fast: bool = True,
        owns_network: bool = False,
    ) -> None:
        """`owns_network` declares that the caller keeps no reference through which it could modify `network`."""
        self._network, self.name, self.limits = network, name, limits
        self.capabilities, self._engines = capabilities or Capabilities(), EngineSelector(network)
        self.layers, self.sites = tuple(network.blocks), tuple(network.sites)
        self.configure(device, positions=positions, fast=fast)
        if not owns_network:
            self._engines.start_monitoring()

    def configure(
        self,
        device: str,
        *,
        positions: Positions = "read",
        fast: bool = True,
        random_seed: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Prepare the network to run. The arguments are those of `load_model`."""
        if positions not in ("read", "all"):
            raise build_unknown_name_error("positions", positions, ["read", "all"])
        if self._engines.has_modified_weights():
            self.checkpoint_revision = ""
        if random_seed is not None:
            self.checkpoint_revision, self.random_seed = (
                self.checkpoint_revision or self.compute_weights_digest(),
                random_seed,
            )
            randomise_weights(self._network.module.cpu(), random_seed)
        self.device = find_device(claim_device(device) if exclusive else device)
        configure_allocator()
        self._prepare_module()
        self._engines.configure(self.device, positions, fast)
        self._sizes: dict[tuple[int, int], tuple[int, dict[str, int]]] = {}
        self._run_cache = RunCache()

    @property
    def network(self) -> Network:
        """The upstream network. Hooks on its `module`, and changes of its weights, take effect in later calls.

        After the first access, each call reads all weights once to detect changes.
        """
        self._engines.start_monitoring()
        return self._network

    @property
    def engine(self) -> Engine:
        """The engine that serves a forecast under the active interventions."""
        return self.select_engine()

    @property
    def revision(self) -> str:
        """Identifies the weights: a hub commit or a digest, followed by the seed if they are random."""
        is_checkpoint = self.checkpoint_revision and not self._engines.has_modified_weights()
        revision = self.checkpoint_revision if is_checkpoint else self.compute_weights_digest()
        return revision if self.random_seed is None else f"{revision}, random weights {self.random_seed}"

    def matches_revision(self, revision: str) -> bool:
        """Return whether `revision` identifies the current weights. A digest of the parameters alone may."""
        current_revision = self.revision
        return revision in (current_revision, current_revision.partition(BUFFER_DIGEST_PREFIX)[0])

    def compute_weights_digest(self) -> str:
        """Return a digest of the network's current parameters and buffers."""
        return compute_weights_digest(self._network.module)

    def describe_frequency_mismatch(self, frequency: str | None, context: int, horizon: int) -> str:
        frequency = frequency or self.frequency
        if frequency and self.checkpoint and self.checkpoint.family is TTM:
            return describe_ttm_mismatch(self.name, self.checkpoint.config, frequency, context, horizon)
        return ""

    def require_layers(self) -> Self:
        return self

    def forecast(self, x: ArrayLike, horizon: int = 64, edit: Mapping[str, ArrayLike] | None = None) -> Array:
        """Return the point forecast of one pass, shape (series, horizon), in the units of `x`.

        Args:
            x: Shape (series, context).
            horizon: The number of steps to forecast.
            edit: Maps layers to additions to their states, each of shape (series, state).
        """
        self.require_forecast()
        x = self.validate_context(x, horizon)
        if not edit:
            return np.concatenate(Tracer(self, x, horizon).map_runs(lambda run: run.forecast))
        sizes = self.get_state_sizes(x, horizon)
        edits = {
            layer: convert_to_float(edit[layer], f"The edit of {layer}", np.float32)
            for layer in self.resolve_layers(list(edit))
        }
        for layer, addition in edits.items():
            if addition.shape != (len(x), sizes[layer]) or not np.isfinite(addition).all():
                raise DynaprobeError(
                    f"The edit of {layer} must be finite, of shape (series, state) = {(len(x), sizes[layer])}; "
                    f"got {addition.shape}."
                )
        runs = self._run_cache.get_runs(self, x, horizon, list(edits))
        return np.concatenate(
            [
                run.forecast_with_edit({layer: addition[run.rows] for layer, addition in edits.items()})
                for run in runs
            ]
        )

    @contextmanager
    def intervene(self, *interventions: InterventionArgument) -> Iterator[Self]:
        """Apply `interventions`, in order, in every call on this model inside the `with` block. Blocks can nest.

        Args:
            *interventions: Each is an `Add`, `Replace`, `Ablate` or `Apply`; a callable with an attribute `site`,
                such as an eraser; or a mapping from sites to functions of the site's tensor.
        """
        outer_interventions = self.interventions
        self.interventions = (*outer_interventions, *bind_interventions(self, self._network, interventions))
        try:
            yield self
        finally:
            self.interventions = outer_interventions

    def run_with_cache(
        self,
        x: ArrayLike,
        horizon: int = 64,
        sites: str | Sequence[str] | None = None,
        *,
        past_covariates: CovariateInput | None = None,
        known_covariates: CovariateInput | None = None,
    ) -> tuple[Array, dict[str, xr.DataArray]]:
        """Return the forecast of one pass, and the activations at `sites`.

        Args:
            x: Shape (series, context). Chronos-2, Chronos-3 and TimesFM 3 also take (series, variate, context).
            horizon: The number of steps to forecast.
            sites: Names in `sites`, or globs. The default is the output of every block.
            past_covariates: For those models, as in `predict_quantiles`.
            known_covariates: For those models, as in `predict_quantiles`.

        Returns:
            The forecast in the units of `x`, and a float32 array by site. Its axes are (series, token, width),
            or (series, token, head, width) for an attention, or (series, token, head, key) for a pattern. `token`
            has the coordinates `token_kind`, `variate`, `time_start` and `time_stop`.
        """
        pass_inputs = PassInputs.read(self, x, horizon, past_covariates, known_covariates)
        return PassRunner(self, pass_inputs, self.resolve_sites(sites)).collect_cache()

    def iterate_activations(
        self,
        x: ArrayLike,
        horizon: int = 64,
        sites: str | Sequence[str] | None = None,
        *,
        batch_size: int | None = None,
        past_covariates: CovariateInput | None = None,
        known_covariates: CovariateInput | None = None,
    ) -> Iterator[ActivationBatch]:
        """Like `run_with_cache`, but yield tensors in batches of `batch_size` series, by default sized to fit."""
        pass_inputs = PassInputs.read(self, x, horizon, past_covariates, known_covariates)
        return PassRunner(self, pass_inputs, self.resolve_sites(sites)).iterate_batches(batch_size)

    def describe_tokens(self, site: str, context_length: int, horizon: int = 64) -> xr.Dataset:
        """Return the coordinates that `run_with_cache` gives the tokens of `site`, for one variate."""
        with self._suspend_interventions():
            _, cache = self.run_with_cache(build_example_series(context_length), horizon, site)
        return next(iter(cache.values())).coords.to_dataset()

    def activations(self, x: ArrayLike, horizon: int = 64) -> dict[str, Array]:
        """Return each layer's output averaged over its time positions, shape (series, width)."""
        return self.forecast_and_activations(x, min(horizon, self.limits.max_horizon))[1]

    def forecast_and_activations(self, x: ArrayLike, horizon: int = 64) -> tuple[Array, dict[str, Array]]:
        """Return `forecast` and `activations` from one pass. An embedding model forecasts 0 steps."""
        tracer = Tracer(self, self.validate_context(x, horizon), horizon, pool=True)
        batches = tracer.map_runs(lambda run: [run.forecast, *map(run.get_features, self.layers)])
        forecast, *features = map(np.concatenate, zip(*batches, strict=True))
        return forecast, dict(zip(self.layers, features, strict=True))

    def states(
        self, x: ArrayLike, horizon: int = 64, layers: Sequence[str] | None = None
    ) -> dict[str, Array]:
        """Return the state of each of `layers` (by default all), shape (series, state)."""
        layers = self.resolve_layers(layers)
        tracer = Tracer(self, self.validate_context(x, horizon), horizon, layers)
        batches = tracer.map_runs(lambda run: [run.get_state(layer).copy() for layer in layers])
        return dict(zip(layers, map(np.concatenate, zip(*batches, strict=True)), strict=True))

    def jacobians(
        self, x: ArrayLike, horizon: int = 64, layers: Sequence[str] | None = None
    ) -> dict[str, Array]:
        """Return the derivative of the forecast with respect to each layer's state, shape (series, horizon, state)."""
        self.require_forecast()
        x, layers = self.validate_context(x, horizon), self.resolve_layers(layers)
        sizes = self.get_state_sizes(x, horizon)
        result = {layer: np.empty((len(x), horizon, sizes[layer]), np.float32) for layer in layers}

        def store_jacobians(run: Run) -> None:
            for rows, jacobians in run.iterate_jacobians(layers):
                for layer, jacobian in jacobians.items():
                    torch.from_numpy(result[layer][rows]).copy_(jacobian)

        Tracer(self, x, horizon, layers).map_runs(store_jacobians, sweeps=True)
        return result

    def runs(
        self, x: ArrayLike, horizon: int, layers: Sequence[str] = (), pool: bool = False
    ) -> Iterator[Run]:
        """Yield one `Run` per batch, which can compute Jacobians and edits at `layers`, and with `pool` features."""
        return Tracer(self, self.validate_context(x, horizon), horizon, layers, pool).iterate_runs()

    def get_state_sizes(self, x: Array, horizon: int) -> dict[str, int]:
        """Return the size of each layer's state at `horizon` and at the context length of `x`."""
        return self.measure_sizes(x.shape[1], horizon)[1]

    def measure_sizes(self, context_length: int, horizon: int) -> tuple[int, dict[str, int]]:
        """Return the size of one series' largest hidden tensor, and that of each layer's state."""
        key = (context_length, horizon)
        if key not in self._sizes:
            with self._suspend_interventions():
                x = build_example_series(context_length)
                run = Tracer(self, x, horizon, self.layers).trace_rows(slice(0, 1))
            max_hidden_size = max(
                tensor.numel() for tensor in (*run.trace.hidden.values(), *run.trace.cache.values())
            )
            self._sizes[key] = (
                max_hidden_size,
                {layer: run.get_state(layer).shape[1] for layer in self.layers},
            )
        return self._sizes[key]

    def select_engine(self, sites: Sequence[str] = (), needs_upstream: bool = False) -> Engine:
        """Return the fastest engine that reaches `sites` and the sites of the active interventions."""
        return self._engines.select([*sites, *(item.site for item in self.interventions)], needs_upstream)

    def build_scope(
        self, context_length: int, horizon: int, series_indices: Array, series_count: int
    ) -> PassScope:
        """Bind the active interventions to a batch. The arguments are attributes of `PassScope`."""
        return PassScope(
            self._network, self.interventions, context_length, horizon, series_indices, series_count
        )

    def resolve_sites(self, sites: str | Sequence[str] | None) -> list[str]:
        """Return the names that match the names or globs `sites`, without duplicates. None means all layers."""
        return list(self.layers) if sites is None else match_sites(sites, self.sites, self.name)

    def resolve_layers(self, layers: Sequence[str] | None) -> list[str]:
        """Return the validated layer names without duplicates. None means all layers."""
        names = list(self.layers) if layers is None else [layers] if isinstance(layers, str) else list(layers)
        for name in names or ["(none)"]:
            if name not in self.layers:
                raise build_unknown_name_error(f"layer of {self.name}", name, self.layers)
        return list(dict.fromkeys(names))

    def _prepare_module(self) -> None:
        self._network.module.to(self.device, torch.float32).eval().requires_grad_(False)

    @contextmanager
    def _suspend_interventions(self) -> Iterator[None]:
        interventions, self.interventions = self.interventions, ()
        try:
            with self._engines.suspend_hooks():
                yield
        finally:
            self.interventions = interventions

    def _serve_series(self, request: ForecastRequest, series_indices: Array, series_count: int) -> Array:
        if not self.interventions:
            return self._serve_request(request)
        result = np.empty(request.forecast_shape)
        for rows, group, scope in iterate_intervened_groups(self, request, series_indices, series_count):
            with attach_transforms(self._network.sites, scope.build_transforms()):
                result[rows] = self._serve_request(group)
        return result

    def _compute_quantiles(self, request: ForecastRequest) -> Array:
        # The fast pipelines drop masked tokens, so their sites differ from the upstream ones.
        return self.select_engine(needs_upstream=bool(self.interventions)).predict_quantiles(request)
