"""Single forward passes in batches, with access to any site. Caches and patching are built on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models import inputs
from dynaprobe.models.batching import split_batches
from dynaprobe.models.inputs import CovariateInput
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.quantile_pipeline import compute_scaling, stack_channels
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.run import CPU_BATCH_VALUES
from dynaprobe.models.sites import Transforms, attach_transforms
from dynaprobe.models.windows import convert_to_float

if TYPE_CHECKING:
    from dynaprobe.models.model import Model


@dataclass(frozen=True)
class PassInputs:
    """Validated series of one length, in the data's units.

    Attributes:
        history: Shape (series, variate, context): the targets, then the past and the known covariates.
        future: Shape (series, variate, horizon), NaN where unknown. None for one target without covariates.
        horizon: The number of steps to forecast.
        target_count: The number of variates that are forecast.
        has_variate_axis: Whether the caller's series had a variate axis.
    """

    history: Array
    future: Array | None
    horizon: int
    target_count: int = 1
    has_variate_axis: bool = False

    @classmethod
    def read(
        cls,
        model: "Model",
        x: ArrayLike,
        horizon: int,
        past_covariates: CovariateInput | None = None,
        known_covariates: CovariateInput | None = None,
    ) -> Self:
        """Validate the arguments of `Model.run_with_cache`."""
        values = convert_to_float(x, "The input of shape (series, context)")
        horizon = inputs.validate_step_count(horizon, "horizon")
        if values.ndim != 3 and past_covariates is None and known_covariates is None:
            history = model.validate_context(values, horizon)[:, None]
            return cls(history, None, min(horizon, model.limits.max_horizon))
        if not model.engine.network.has_variate_tokens:
            raise DynaprobeError(
                f"The sites of {model.name} can be read for one variate only. Pass x of shape (series, context) "
                "without covariates, or use chronos-2, chronos-3 or timesfm-3."
            )
        targets = inputs.read_targets(values)
        rows, context = np.arange(len(values)), values.shape[-1]
        model.limits.validate_lengths(model.name, context, horizon)
        past = inputs.read_covariates(past_covariates, "past_covariates", targets, 0, model.capabilities)
        known = inputs.read_covariates(
            known_covariates, "known_covariates", targets, horizon, model.capabilities
        )
        target = inputs.stack_padded(targets.panel, rows, context)
        covariates = (
            inputs.stack_padded(past, rows, context),
            inputs.stack_padded(known, rows, context + horizon),
        )
        request = ForecastRequest(target, *covariates, targets.lengths, horizon, (0.5,))
        return cls(*stack_channels(request), horizon, target.shape[1], targets.has_variate_axis)


@dataclass(frozen=True, repr=False)
class ActivationBatch:
    """One batch of `Model.iterate_activations`.

    Attributes:
        rows: The batch's slice of the caller's series.
        forecast: Shape (series, horizon) or (series, variate, horizon), in the data's units.
        activations: Float32 tensors on the model's device, by site, with the axes of `Model.run_with_cache`.
    """

    rows: slice
    forecast: Array
    activations: dict[str, Tensor]

    def __repr__(self) -> str:
        return (
            f"<ActivationBatch: series {self.rows.start} to {self.rows.stop}, {len(self.activations)} sites>"
        )


class PassRunner:
    """Runs `model` on any rows of `pass_inputs`, under the interventions that are active at construction.

    Args:
        model: The model.
        pass_inputs: All series of the call.
        sites: The sites that `run_pass` may transform.
    """

    def __init__(self, model: "Model", pass_inputs: PassInputs, sites: Sequence[str]) -> None:
        self.model, self.inputs, self.sites = model, pass_inputs, sites
        series_count, variate_count, context_length = pass_inputs.history.shape
        self.engine = model.select_engine(sites, needs_upstream=pass_inputs.future is not None)
        self.scope = replace(
            model.build_scope(context_length, pass_inputs.horizon, np.arange(series_count), series_count),
            variate_count=variate_count,
        )

    @property
    def values_per_series(self) -> int:
        """The size of one series' largest hidden state."""
        hidden_size = self.model.measure_sizes(self.scope.context_length, self.inputs.horizon)[0]
        return hidden_size * self.scope.variate_count

    def compute_scaling(self, rows: slice | Array) -> tuple[Array, Array]:
        """Return the (series, variate, 1) offset and scale that are removed before the network."""
        history, network = self.inputs.history[rows], self.engine.network
        mean, deviation = np.zeros_like(history[..., :1]), np.ones_like(history[..., :1])
        if network.scale_free:
            variates = slice(None if network.has_scale_free_covariates else self.inputs.target_count)
            mean[:, variates], deviation[:, variates] = compute_scaling(history[:, variates])
        return mean, deviation

    def standardize(self, values: Array, rows: slice | Array) -> Tensor:
        """Return the network's input for `rows` of the history or the future `values`."""
        mean, deviation = self.compute_scaling(rows)
        return torch.tensor((values[rows] - mean) / deviation, dtype=torch.float32, device=self.model.device)

    def run_pass(self, rows: slice | Array, transforms: Transforms, gradients: bool = False) -> Tensor:
        """Return the (series, target, horizon) forecast in the network's units.

        Args:
            rows: The series to run. An index may repeat.
            transforms: Each receives (series, token, ...), with the tokens of all variates concatenated.
            gradients: Whether autograd records the pass.
        """
        network, variate_count = self.engine.network, self.scope.variate_count

        def transform_variates(site: str, activation: Tensor) -> Tensor:
            concatenated = activation.unflatten(0, (-1, variate_count)).flatten(1, 2)
            return transforms[site](concatenated).reshape(activation.shape)

        scope = replace(
            self.scope,
            series_indices=self.scope.series_indices[rows],
            final_transforms={site: partial(transform_variates, site) for site in transforms},
        )
        with enforce_float32(self.model.device, gradients):
            history = self.standardize(self.inputs.history, rows)
            if self.inputs.future is None:
                return self.engine.trace_pass(history[:, 0], scope.horizon, scope=scope).forecast[:, None]
            with attach_transforms(network.sites, scope.build_transforms(), len(history) * variate_count):
                future = self.standardize(self.inputs.future, rows)
                return network.predict_variates(history, future, self.inputs.target_count)

    def restore_units(self, outputs: Tensor, rows: slice | Array) -> Array:
        """Return the validated (series, target, horizon) forecast in the data's units."""
        values = outputs.detach().cpu().numpy()
        for target_values in values.swapaxes(0, 1):
            self.model.check_forecast(target_values, len(values), self.inputs.horizon)
        mean, deviation = (statistic[:, : values.shape[1]] for statistic in self.compute_scaling(rows))
        return values * deviation + mean

    def record(self, rows: slice) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the result of `run_pass`, and the tensor of each site."""
        activations = {}

        def record_activation(site: str, activation: Tensor) -> Tensor:
            # The network may later modify its tensor in place.
            activations[site] = activation.clone(memory_format=torch.contiguous_format)
            return activation

        outputs = self.run_pass(rows, {site: partial(record_activation, site) for site in self.sites})
        return outputs, {site: activations[site] for site in self.sites}

    def label_tokens(self, site: str, activation: Tensor) -> dict[str, Array]:
        """Return the labels of the tokens of `activation`, which `record` returned for `site`."""
        return self.scope.label_tokens(site, activation.shape[1] // self.scope.variate_count)

    def iterate_batches(self, batch_size: int | None = None) -> Iterator[ActivationBatch]:
        """Yield the forecast and the activations of each batch."""
        count = self.scope.series_count
        if batch_size is None and count > 1:
            batches = split_batches(count, self.values_per_series, self.model.device, CPU_BATCH_VALUES)
        else:
            size = inputs.validate_step_count(1 if batch_size is None else batch_size, "batch_size")
            batches = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        for rows in track_progress(batches, self.model.name):
            outputs, activations = self.record(rows)
            forecast = self.restore_units(outputs, rows)
            yield ActivationBatch(
                rows, forecast if self.inputs.has_variate_axis else forecast[:, 0], activations
            )

    def collect_cache(self) -> tuple[Array, dict[str, xr.DataArray]]:
        """Return the result of `Model.run_with_cache`."""
        forecasts, cache = [], {}
        for batch in self.iterate_batches():
            forecasts.append(batch.forecast)
            for site, activation in batch.activations.items():
                if site not in cache:
                    values = np.empty((self.scope.series_count, *activation.shape[1:]), np.float32)
                    dimensions = self.engine.network.sites[site].dimensions
                    labels = self.label_tokens(site, activation)
                    coordinates = {name: ("token", label) for name, label in labels.items()}
                    cache[site] = xr.DataArray(values, coordinates, dimensions, site)
                cache[site].values[batch.rows] = activation.cpu().numpy()
        return np.concatenate(forecasts), cache
