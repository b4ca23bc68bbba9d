"""The forecast of TimesFM 2.5 with the five options that upstream documents.

They are input normalization, the continuous quantile head, flip invariance, positivity and the quantile-crossing fix.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil

import numpy as np
import torch
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models.batching import compute_value_budget
from dynaprobe.models.concurrency import count_concurrent_batches, map_concurrently, split_evenly
from dynaprobe.models.families.quantiles import compute_interpolation_weights
from dynaprobe.models.network import PassCache, UpstreamModule
from dynaprobe.models.quantile_pipeline import (
    CPU_QUANTILE_BATCH_VALUES,
    QuantilePipeline,
    count_steps_since_first_observation,
    fill_gaps,
)
from dynaprobe.models.request import ForecastRequest

# Upstream does not divide by a running deviation below this fraction of the entire context's deviation.
MIN_RELATIVE_DEVIATION = 1e-6

TokenDecoder = Callable[[Tensor, Tensor, Tensor, PassCache | None], Tensor]
"""Runs all blocks: `(features, is_present, is_read, cache)` ↦ the (read token, width) outputs, in row-major order.

`features` is (sequence, token, feature), left-padded, and both masks are (sequence, token). If `cache` is not None,
the tokens continue those of the previous call with that cache.
"""
OutputSelector = Callable[[UpstreamModule, slice], Callable[[Tensor], Tensor]]
"""Maps an output head and a slice of its features to a function that computes those features."""


@dataclass(frozen=True)
class TokenizedSeries:
    """A series as the network sees it, and the statistics that restore its units."""

    features: Array
    """Shape (token, 2 · patch size), float32: the normalized patch, followed by its padding mask."""
    mean: float
    deviation: float


def tokenize_series(values: Array, patch_size: int, min_deviation: float) -> TokenizedSeries:
    """Normalize each patch of `values` in float64, by the statistics of the series up to the end of that patch."""
    padding = -len(values) % patch_size
    patches = np.concatenate([np.zeros(padding), values - values[0]]).reshape(-1, patch_size)
    counts = np.arange(patch_size - padding, len(values) + 1, patch_size)
    means = patches.sum(1).cumsum() / counts
    deviations = np.sqrt(np.maximum(np.square(patches).sum(1).cumsum() / counts - means**2, 0))
    features = np.zeros((len(patches), 2 * patch_size), np.float32)
    divisors = np.where(deviations > min_deviation, deviations, np.inf)
    features[:, :patch_size] = (patches - means[:, None]) / divisors[:, None]
    features[0, :padding], features[0, patch_size : patch_size + padding] = 0, 1
    return TokenizedSeries(features, values[0] + means[-1], deviations[-1])


def group_prefixes(series: Sequence[TokenizedSeries]) -> list[list[int]]:
    """Group the indices of `series` so that each member's tokens are a prefix of the first member's tokens.

    The network is causal, so one pass over the first member gives the outputs of all members. This holds for the
    expanding windows of a backtest that share a patch alignment. Tokens are compared after interpolation and
    normalization, so that no later value can reach an earlier forecast.
    """
    encodings = [item.features.tobytes() for item in series]
    groups: list[list[int]] = []
    # In descending lexicographic order, a prefix directly follows one of its extensions.
    for index in sorted(range(len(series)), key=encodings.__getitem__, reverse=True):
        if groups and encodings[groups[-1][0]].startswith(encodings[index]):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def fix_quantile_crossing(quantiles: Array) -> Array:
    """Make (..., level) quantiles monotonic, outward from the median in the middle."""
    median_index = quantiles.shape[-1] // 2
    lower = np.minimum.accumulate(quantiles[..., median_index::-1], -1)
    return np.concatenate([lower[..., :0:-1], np.maximum.accumulate(quantiles[..., median_index:], -1)], -1)


class TimesFmPipeline(QuantilePipeline):
    """Equals `TimesFM_2p5_200M_torch.forecast`, compiled for the longest context that the horizon allows."""

    def __init__(self, module: UpstreamModule, decode: TokenDecoder, select_outputs: OutputSelector) -> None:
        super().__init__(module)
        self.module, self.decode = module, decode
        # The heads' output features are ordered by step, and within a step as the mean and then the quantiles.
        self.median_head = select_outputs(module.output_projection_point, slice(module.aridx, None, module.q))
        self.get_spread_head = lru_cache(
            lambda step_count: select_outputs(
                module.output_projection_quantiles, slice(step_count * module.q)
            )
        )

    def predict(self, request: ForecastRequest) -> Array:
        module, horizon = self.module, request.horizon
        if horizon > module.os:
            raise DynaprobeError(
                f"The quantile head of TimesFM 2.5 covers {module.os} steps, but horizon={horizon}. "
                "Lower the horizon, or use another model."
            )
        max_context = module.config.context_limit - ceil(horizon / module.o) * module.o
        lengths = np.minimum(count_steps_since_first_observation(request), max_context)
        histories = [
            row[-length:] for row, length in zip(fill_gaps(request).target[:, 0], lengths, strict=True)
        ]
        forward, flipped = np.split(self._forecast([*histories, *(-row for row in histories)], horizon), 2)
        quantiles = fix_quantile_crossing((forward - flipped[..., ::-1]) / 2)
        floors = np.array([0 if row.min() >= 0 else -np.inf for row in histories])
        weights = compute_interpolation_weights(module.config.quantiles, request.quantile_levels)
        return (np.maximum(quantiles, floors[:, None, None]) @ weights)[:, None]

    def _forecast(self, histories: list[Array], horizon: int) -> Array:
        """Return the (series, horizon, native level) forecast of one autoregressive decoding of each series."""
        module, needs_rollout = self.module, horizon > self.module.o
        min_deviations = [MIN_RELATIVE_DEVIATION * row.std() for row in histories]
        series = [
            tokenize_series(row, module.p, minimum)
            for row, minimum in zip(histories, min_deviations, strict=True)
        ]
        groups = [[index] for index in range(len(series))] if needs_rollout else group_prefixes(series)
        groups.sort(key=lambda group: len(series[group[0]].features), reverse=True)
        token_counts = [len(series[group[0]].features) for group in groups]
        forecasts = np.empty((len(series), horizon, module.q - 1))

        def forecast_groups(rows: slice) -> None:
            indices = [index for group in groups[rows] for index in group]
            cache = PassCache() if needs_rollout else None
            hidden = self._decode_groups(
                [[series[index] for index in group] for group in groups[rows]], cache
            )
            members = [series[index] for index in indices]
            medians, spreads = (
                self._read_medians(hidden, members),
                self._read_spreads(hidden, members, horizon),
            )
            while medians.shape[1] < horizon:
                members = [
                    tokenize_series(
                        np.concatenate([histories[index], median]), module.p, min_deviations[index]
                    )
                    for index, median in zip(indices, medians, strict=True)
                ]
                # The cache holds all tokens but those of the latest output patch.
                new_tokens = [[replace(item, features=item.features[-module.m :])] for item in members]
                medians = np.hstack(
                    [medians, self._read_medians(self._decode_groups(new_tokens, cache), members)]
                )
            forecasts[indices] = medians[:, :horizon, None] + spreads

        if batch_count := self._count_concurrent_batches(token_counts, horizon):
            map_concurrently(forecast_groups, split_evenly(len(groups), batch_count), "quantiles")
        else:
            for rows in track_progress(list(self._split_groups(token_counts, horizon)), "quantiles"):
                forecast_groups(rows)
        return forecasts

    def _count_rollout_tokens(self, horizon: int) -> int:
        return (horizon - 1) // self.module.o * self.module.m

    def _count_concurrent_batches(self, token_counts: list[int], horizon: int) -> int:
        """Return 0 for unequal lengths, whose batches would differ in cost."""
        if not self.is_thread_safe or self.device.type != "cpu" or token_counts[0] != token_counts[-1]:
            return 0
        value_count = (token_counts[0] + self._count_rollout_tokens(horizon)) * self.module.md
        return count_concurrent_batches(len(token_counts), value_count, CPU_QUANTILE_BATCH_VALUES)

    def _split_groups(self, token_counts: list[int], horizon: int) -> Iterator[slice]:
        """Yield batches of sequences, given their token counts in descending order."""
        token_budget, start = (
            compute_value_budget(self.device, CPU_QUANTILE_BATCH_VALUES) // self.module.md,
            0,
        )
        rollout_token_count = self._count_rollout_tokens(horizon)
        while start < len(token_counts):
            stop = start + max(1, token_budget // (token_counts[start] + rollout_token_count))
            yield slice(start, stop)
            start = stop

    def _decode_groups(self, groups: list[list[TokenizedSeries]], cache: PassCache | None) -> Tensor:
        """Run the first member of each prefix group, and return the output at the last token of every member."""
        length = max(len(group[0].features) for group in groups)
        features = np.zeros((len(groups), length, 2 * self.module.p), np.float32)
        is_present, is_read = np.zeros((2, len(groups), length), bool)
        read_cells = []
        for row, group in enumerate(groups):
            start = length - len(group[0].features)
            features[row, start:], is_present[row, start:] = group[0].features, True
            read_cells += [row * length + start + len(member.features) - 1 for member in group]
        is_read.flat[read_cells] = True
        inputs = [torch.from_numpy(array).to(self.device) for array in (features, is_present, is_read)]
        hidden = self.decode(inputs[0], inputs[1], inputs[2], cache)
        return hidden[np.unique(read_cells, return_inverse=True)[1].tolist()]

    def _read_medians(self, hidden: Tensor, series: list[TokenizedSeries]) -> Array:
        """Return the (series, step) medians of one output patch, in the data's units."""
        means, deviations = np.array([(item.mean, item.deviation) for item in series]).T[..., None]
        return self.median_head(hidden).cpu().numpy() * deviations + means

    def _read_spreads(self, hidden: Tensor, series: list[TokenizedSeries], horizon: int) -> Array:
        """Return the (series, horizon, native level) offsets of the continuous head's quantiles from its median."""
        module = self.module
        head = self.get_spread_head(ceil(horizon / module.o) * module.o)
        outputs = head(hidden).unflatten(1, (-1, module.q))[:, :horizon]
        spreads = (outputs[..., 1:] - outputs[..., module.aridx, None]).cpu().numpy()
        return spreads * np.array([item.deviation for item in series])[:, None, None]
