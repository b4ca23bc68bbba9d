"""Splits a model's series into batches, and traces one pass over each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from dynaprobe.core.arrays import Array
from dynaprobe.core.progress import track_progress
from dynaprobe.models.batching import split_batches
from dynaprobe.models.concurrency import count_concurrent_batches, map_concurrently, split_evenly
from dynaprobe.models.engines import StageEngine
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.run import CPU_BATCH_VALUES, MAX_CONCURRENT_SWEEP_VALUES, Run
from dynaprobe.models.windows import WindowScaler

if TYPE_CHECKING:
    from dynaprobe.models.model import Model

# A pass with at most this many hidden values is cached, so that further edits of the same series resume from it.
MAX_CACHED_VALUES = 1 << 26


class Tracer:
    """Produces the `Run` of each batch of series.

    Args:
        model: The model, with its active interventions.
        x: Validated contexts, shape (series, context).
        horizon: The number of steps to forecast.
        layers: The layers at which each run can compute Jacobians and edits.
        pool: Whether each run has features.
    """

    def __init__(
        self, model: "Model", x: Array, horizon: int, layers: Sequence[str] = (), pool: bool = False
    ) -> None:
        self.model, self.x, self.layers, self.pool = model, x, layers, pool
        self.values_per_series = model.measure_sizes(x.shape[1], horizon)[0] if len(x) > 1 else 1
        self.engine, self.horizon = model.engine, min(horizon, model.limits.max_horizon)

    def trace_rows(self, rows: slice) -> Run:
        """Return the run of the series `rows`."""
        model, windows = self.model, self.x[rows]
        scaling = WindowScaler.from_windows(windows, self.engine.network.scale_free)
        scope = model.build_scope(
            windows.shape[1], self.horizon, np.arange(rows.start, rows.stop), len(self.x)
        )
        with enforce_float32(model.device):
            context = torch.from_numpy(scaling.apply(windows).astype(np.float32)).to(model.device)
            trace = self.engine.trace_pass(context, self.horizon, self.layers, self.pool, scope=scope)
        model.check_forecast(trace.forecast.cpu().numpy(), len(context), self.horizon)
        return Run(self.engine, trace, scaling, rows)

    def iterate_runs(self) -> Iterator[Run]:
        """Return the runs in order. Each is traced when it is requested."""
        batches = split_batches(len(self.x), self.values_per_series, self.model.device, CPU_BATCH_VALUES)
        return map(self.trace_rows, track_progress(batches, self.model.name))

    def map_runs[Result](self, function: Callable[[Run], Result], sweeps: bool = False) -> list[Result]:
        """Return `function` of each run, in order. It may be called on several threads at once.

        `sweeps` declares that `function` computes Jacobians, so that even one series is enough work for a thread.
        """
        batch_count = self._count_concurrent_batches(sweeps)
        if not batch_count:
            return [function(run) for run in self.iterate_runs()]
        batches = split_evenly(len(self.x), batch_count)
        return map_concurrently(lambda rows: function(self.trace_rows(rows)), batches, self.model.name)

    def _count_concurrent_batches(self, sweeps: bool) -> int:
        engine, model = self.engine, self.model
        # Hooks, interventions and autograd's choice of attention kernels are not thread-safe.
        if not isinstance(engine, StageEngine) or model.interventions or model.device.type != "cpu":
            return 0
        if not sweeps:
            return count_concurrent_batches(len(self.x), self.values_per_series, CPU_BATCH_VALUES)
        if not engine.has_pullbacks:
            return 0
        return count_concurrent_batches(
            len(self.x), self.values_per_series * self.horizon, MAX_CONCURRENT_SWEEP_VALUES
        )


class RunCache:
    """Retains the runs of the series that were edited last."""

    def __init__(self) -> None:
        self._entry: tuple[Array, int, list[Run]] | None = None

    def get_runs(self, model: "Model", x: Array, horizon: int, layers: Sequence[str]) -> Iterable[Run]:
        """Return runs of the validated `x` that can be edited at `layers`."""
        value_count = len(x) * len(model.layers) * model.measure_sizes(x.shape[1], horizon)[0]
        if value_count > MAX_CACHED_VALUES or model.interventions:
            return model.runs(x, horizon, layers)
        entry = self._entry
        if (
            entry is None
            or entry[1] != horizon
            or entry[2][0].engine is not model.engine
            or not np.array_equal(entry[0], x)
        ):
            runs = Tracer(model, x, horizon, model.layers).map_runs(lambda run: run)
            entry = self._entry = x.copy(), horizon, runs
        return entry[2]
