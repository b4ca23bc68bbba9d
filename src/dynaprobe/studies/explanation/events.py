"""Real windows with a synthetic covariate of events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from dynaprobe.analysis.backtest import defaults
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.frequency import Frequency, parse_frequency
from dynaprobe.series.windows import WindowPool, classify_windows, split_by_time
from dynaprobe.stats.blocks import Blocks
from dynaprobe.studies.explanation.config import DEFAULT_EVENT_COUNTS

# A default event lasts this fraction of the horizon.
EVENT_FRACTION = 1 / 6
MORE_BLOCKS_REMEDY = "use more windows, a longer record or a shorter context"


@dataclass(frozen=True, repr=False)
class EventWindows:
    """Sampled windows, and a covariate that is 1 during an event and 0 otherwise.

    Attributes:
        history: The real target, without any effect, shape (window, context).
        deviation: The standard deviation of each history, shape (window, 1).
        past_events: The covariate in the context, shape (event_count, window, context). A larger count keeps the
            events of a smaller one.
        future_event: The covariate of series B in the horizon, shape (window, horizon). That of series A is 0.
        blocks: The bootstrap blocks of the windows.
    """

    history: Array
    deviation: Array
    past_events: Array
    future_event: Array
    blocks: Blocks

    def __len__(self) -> int:
        return len(self.history)

    def __repr__(self) -> str:
        return f"EventWindows({len(self):,})"


@dataclass(frozen=True, repr=False)
class EventDesign:
    """A data set's usable windows, with the resolved settings of `CovariateResponseConfig`.

    Attributes:
        series: The data set, shape (time, channel), with the coordinate `split`.
        status: The result of `classify_windows`.
        season: The seasonal period that least squares controls for.
    """

    series: xr.DataArray
    status: Array
    context: int
    horizon: int
    season: int
    strengths: tuple[float, ...]
    event_counts: tuple[int, ...]
    event_length: int
    seed: int

    @classmethod
    def from_series(
        cls,
        series: xr.DataArray,
        *,
        horizon: int | None,
        context: int | None,
        strengths: Sequence[float],
        event_counts: Sequence[int] | None,
        event_length: int | None,
        seed: int,
    ) -> Self:
        """Resolve the settings that are None, and raise an error unless the data and the events fit them."""
        alias, lengths = series.attrs["frequency"], series.count("time").values
        frequency = parse_frequency(alias) if alias else Frequency()
        horizon = horizon or defaults.choose_horizon(frequency, lengths)
        season = defaults.choose_season(frequency, lengths, horizon)
        # Half of the series leaves room for windows at different times.
        context = context or defaults.choose_context(season, horizon, max(int(np.median(lengths)) // 2, 2))
        if event_counts is None:
            max_count = max(context // (2 * (event_length or 1)), 1)
            event_counts = [count for count in DEFAULT_EVENT_COUNTS if count <= max_count]
        max_length = context // (2 * max(event_counts))
        event_length = event_length or max(1, min(int(EVENT_FRACTION * horizon), max_length))
        if event_length > horizon:
            raise DynaprobeError(
                f"event_length={event_length} exceeds horizon={horizon}. Lower event_length."
            )
        if event_length > max_length:
            raise DynaprobeError(
                f"{max(event_counts)} events of length {event_length} would cover more than half of context={context}. "
                "Lower event_counts or event_length, or raise the context."
            )
        design = cls(
            series,
            classify_windows(series, context, horizon),
            context,
            horizon,
            season if context >= 2 * season else 1,
            tuple(sorted(set(strengths))),
            tuple(sorted(set(event_counts))),
            event_length,
            seed,
        )
        if not design.build_pool().usable_count:
            raise DynaprobeError(
                f"{series.attrs['source'] or 'The data'} has {series.sizes['time']:,} steps, and no window of "
                f"context={context} and horizon={horizon} steps that is complete and not constant. Lower those, or "
                'set "fill" to "zero" if a missing value means 0.'
            )
        return design

    def build_pool(self, split: str | None = None) -> WindowPool:
        """Return the windows of a chronological split, or of the entire data set."""
        width = self.context + self.horizon
        if split is None:
            return WindowPool.from_rows(self.status, width, np.arange(self.series.sizes["time"]))
        return split_by_time(self.series, self.status, width)[split]

    def draw_windows(self, count: int, split: str | None = None) -> EventWindows:
        """Sample up to `count` windows of `build_pool(split)`, and their events."""
        stream = create_random_stream(self.seed, "covariate events", split or "response")
        sample = self.build_pool(split).draw(count, stream)
        history, length = sample.extract_values(self.series, self.context), self.event_length
        past_events = np.zeros((len(self.event_counts), *history.shape))
        future_event, max_count = np.zeros((len(history), self.horizon)), self.event_counts[-1]
        for window in range(len(history)):
            # Adding `length` steps per earlier event to distinct sorted offsets keeps the events apart.
            offsets = np.sort(stream.choice(self.context - max_count * length + 1, max_count, replace=False))
            steps = stream.permutation(offsets + length * np.arange(max_count))[:, None] + np.arange(length)
            for index, event_count in enumerate(self.event_counts):
                past_events[index, window, steps[:event_count]] = 1
            future_event[window, stream.integers(self.horizon - length + 1) + np.arange(length)] = 1
        blocks = Blocks(sample.time_block, sample.start, self.context + self.horizon, MORE_BLOCKS_REMEDY)
        return EventWindows(history, history.std(1, keepdims=True), past_events, future_event, blocks)

    def __repr__(self) -> str:
        return f"EventDesign(context {self.context}, horizon {self.horizon}, events of {self.event_length} steps)"


def fit_event_effects(targets: Array, events: Array, season: int) -> Array:
    """Return the least-squares coefficient of `events`, with one intercept per phase of the season.

    Args:
        targets: Shape (..., context).
        events: Broadcasts against `targets`.
        season: The seasonal period in steps. With 1, there is a single intercept.
    """
    residuals = events.astype(float)
    for phase in range(season):
        residuals[..., phase::season] -= events[..., phase::season].mean(-1, keepdims=True)
    variation = np.square(residuals).sum(-1)
    # Events that fill entire phases are collinear with the intercepts, and get the coefficient 0.
    return (residuals * targets).sum(-1) / np.where(variation > 0, variation, np.inf)
