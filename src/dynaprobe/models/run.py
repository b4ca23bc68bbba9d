"""One batch of series after one pass through a model, ready for Jacobians and any number of edits."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import batched

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.models.batching import split_batches
from dynaprobe.models.concurrency import map_concurrently
from dynaprobe.models.engines import Engine, HookEngine, Trace
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.sweeps import can_call_pullbacks, select_state_tokens, sweep_jacobians
from dynaprobe.models.windows import WindowScaler

CPU_BATCH_VALUES = 1 << 19
CPU_SWEEP_VALUES = 9 << 18
# A sweep holds about ten tensors of this size on each thread.
MAX_CONCURRENT_SWEEP_VALUES = 1 << 23


class Run:
    """A traced batch. `rows` locates it among the caller's series. Forecasts and Jacobians are in the data's units."""

    def __init__(self, engine: Engine, trace: Trace, scaling: WindowScaler, rows: slice) -> None:
        self.engine, self.trace, self.scaling, self.rows = engine, trace, scaling, rows
        self.device = trace.context.device
        self.forecast = scaling.undo(trace.forecast.cpu().numpy())

    def get_features(self, layer: str) -> Array:
        """Return the layer's output averaged over its time tokens, (series, width)."""
        return self.trace.features[layer].cpu().numpy()

    def get_state(self, layer: str) -> Array:
        """Return the layer's output at the edited positions, (series, state)."""
        return select_state_tokens(self.engine, self.trace, layer).flatten(1).cpu().numpy()

    def forecast_with_edit(self, edit: Mapping[str, ArrayLike]) -> Array:
        """Return the (series, horizon) forecast with each (series, state) edit added to its layer."""
        with enforce_float32(self.device):
            edits = {
                layer: torch.tensor(values, dtype=torch.float32, device=self.device)
                for layer, values in edit.items()
            }
            return self.scaling.undo(self.engine.replay(self.trace, edits).cpu().numpy())

    def iterate_jacobians(self, layers: Sequence[str]) -> Iterator[tuple[slice, dict[str, Tensor]]]:
        """Yield row slices of the caller's series, each with its (series, horizon, state) Jacobians by layer."""
        if isinstance(self.engine, HookEngine):
            max_state_size = max(hidden[0].numel() for hidden in self.trace.hidden.values())
        else:
            max_state_size = max(self.trace.hidden[layer][0].numel() for layer in layers)
        value_count = max_state_size * self.trace.horizon
        sweep = partial(self._sweep_jacobians, layers=layers)
        is_concurrent = (
            self.device.type == "cpu"
            and value_count <= MAX_CONCURRENT_SWEEP_VALUES
            and can_call_pullbacks(self.engine, self.trace)
        )
        thread_count = torch.get_num_threads() if is_concurrent else 1
        for batches in batched(
            split_batches(len(self.forecast), value_count, self.device, CPU_SWEEP_VALUES), thread_count
        ):
            # No thread runs between two rounds, so the caller's operations have all cores.
            is_full_round = 1 < len(batches) == thread_count
            results = map_concurrently(sweep, batches, "Jacobians") if is_full_round else map(sweep, batches)
            for rows, jacobians in zip(batches, results, strict=True):
                yield slice(self.rows.start + rows.start, self.rows.start + rows.stop), jacobians

    def _sweep_jacobians(self, rows: slice, layers: Sequence[str]) -> dict[str, Tensor]:
        with enforce_float32(self.device, gradients=True):
            deviation = torch.tensor(self.scaling.deviation[rows], dtype=torch.float32, device=self.device)
            return sweep_jacobians(self.engine, self.trace.select_rows(rows), layers, deviation)
