"""A pass on the fast path whose hidden states are retained, so that changed passes can resume from any layer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.progress import track_progress
from dynaprobe.models.batching import split_batches
from dynaprobe.models.engines import StageEngine
from dynaprobe.models.interventions import Intervention
from dynaprobe.models.model import Model
from dynaprobe.models.network import PassCache
from dynaprobe.models.passes import PassInputs, PassRunner
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.run import CPU_BATCH_VALUES
from dynaprobe.models.sites import INPUT_EMBEDDING


class RepeatedCache(PassCache):
    """The cache of a batch that holds copies of the target's pass. It repeats an entry only when a stage reads it."""

    def __init__(self, target_cache: PassCache) -> None:
        super().__init__()
        self.target_cache, self.copy_count = target_cache, 0

    def __missing__(self, name: str) -> Tensor:
        return torch.cat([self.target_cache[name]] * self.copy_count)

    def __contains__(self, name: object) -> bool:
        return name in self.target_cache

    def append_copies(self, count: int) -> None:
        """Append `count` copies of the target's rows, also to the entries that stages have written."""
        self.copy_count += count
        for name, value in self.items():
            self[name] = torch.cat([value, *[self.target_cache[name]] * count])


class RetainedPass:
    """The pass over the series `rows` of `runner`.

    Attributes:
        cache: The tensors that its stages share.
        states: The output of each stage by site, shape (series, ..., token, width).
    """

    def __init__(self, engine: StageEngine, runner: PassRunner, rows: slice) -> None:
        self.engine, self.horizon, self.cache = engine, runner.inputs.horizon, PassCache()
        context = runner.standardize(runner.inputs.history, rows)[:, 0]
        hidden = engine.stages.embed(context, self.horizon, self.cache)
        self.states = {INPUT_EMBEDDING: hidden}
        for index, layer in enumerate(engine.layers):
            hidden = self.states[layer] = engine.stages.run_block(index, hidden, self.cache)

    def resume_pass(self, intervention: Intervention) -> Tensor:
        """Return the network's (series, horizon) output under `intervention`, from the blocks after its site."""
        state, cache = self.states[intervention.site], RepeatedCache(self.cache)
        cache.append_copies(1)
        tokens = state.flatten(1, -2).clone()
        replacement = intervention(tokens)
        hidden = (tokens if replacement is None else replacement).reshape(state.shape)
        for index in range(list(self.states).index(intervention.site), len(self.engine.layers)):
            hidden = self.engine.run_block(index, hidden, self.horizon, cache)
        return self.engine.stages.run_head(hidden, self.horizon, cache)


def forecast_under_each(
    model: Model, contexts: Array, horizon: int, interventions: Sequence[Intervention]
) -> Array:
    """Return the forecast of `contexts` under each of `interventions` alone, shape (intervention, series, horizon)."""
    sites = list(dict.fromkeys(intervention.site for intervention in interventions))
    runner = PassRunner(model, PassInputs.read(model, contexts, horizon), sites)
    forecasts = np.empty((len(interventions), len(contexts), horizon))
    if runner.scope.interventions or not isinstance(runner.engine, StageEngine):
        for index, intervention in enumerate(track_progress(interventions, "interventions")):
            with model.intervene(intervention):
                forecasts[index] = model.forecast(contexts, horizon)
        return forecasts
    batches = split_batches(len(contexts), runner.values_per_series, model.device, CPU_BATCH_VALUES)
    with enforce_float32(model.device):
        for rows in track_progress(batches, "interventions"):
            retained = RetainedPass(runner.engine, runner, rows)
            for index, intervention in enumerate(interventions):
                outputs = retained.resume_pass(intervention)
                forecasts[index, rows] = runner.restore_units(outputs[:, None], rows)[:, 0]
    return forecasts
