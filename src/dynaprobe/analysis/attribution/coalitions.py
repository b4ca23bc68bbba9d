"""The game behind a forecast's Shapley values: the median forecast from a subset of the inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dynaprobe.analysis.attribution.inputs import Covariate, ForecastInputs
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models.architectures import BOLT, CHRONOS_2, CHRONOS_3
from dynaprobe.models.categorical import encode_covariate
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster

# `Capabilities.missing_values` is no criterion: TimesFM accepts NaN but interpolates it, and a user's function may too.
MASKING_FAMILIES = (BOLT, CHRONOS_2, CHRONOS_3)
# One call of `predict_quantiles` receives at most this many input values, whatever the number of coalitions.
MAX_CALL_VALUES = 1 << 17


def masks_missing_values(model: Forecaster) -> bool:
    """Return whether `model` ignores missing steps, and accepts any subset of the covariates."""
    checkpoint = model.require_layers().checkpoint if model.layers else None
    return checkpoint is not None and checkpoint.family in MASKING_FAMILIES


def split_segments(context: int, segment_count: int) -> Array:
    """Return the `segment_count + 1` boundaries of contiguous segments whose lengths differ by at most 1."""
    if segment_count > context:
        raise DynaprobeError(
            f"The context has {context} steps, which is fewer than segment_count={segment_count}. Use fewer segments, "
            "a longer context or a later cutoff."
        )
    return np.arange(segment_count + 1) * context // segment_count


def encode_categories(model: Forecaster, inputs: ForecastInputs) -> ForecastInputs:
    """Return `inputs` with each categorical covariate replaced by the numbers that `model` would receive."""
    covariates = tuple(
        replace(
            item, values=encode_covariate(item.values, inputs.history[None], model.capabilities, item.name)
        )
        for item in inputs.covariates
    )
    return replace(inputs, covariates=covariates)


class CoalitionGame:
    """Forecasts from coalitions. The players are the segments of the history, oldest first, and then the covariates.

    For a model that masks missing values, an absent segment is NaN and an absent covariate is removed. A coalition
    without any observed step then forecasts the context's mean. For any other model, an absent segment or covariate is
    replaced by its mean over the context.

    Args:
        model: The forecaster.
        inputs: The inputs, with only the covariates that `model` reads.
        boundaries: The result of `split_segments`.
    """

    def __init__(self, model: Forecaster, inputs: ForecastInputs, boundaries: Array) -> None:
        self.model, self.is_masking = model, masks_missing_values(model)
        # A masking model keeps the labels, so that its target encoding cannot reveal an absent segment.
        self.inputs = inputs if self.is_masking else encode_categories(model, inputs)
        self.segment_lengths, self.segment_count = np.diff(boundaries), len(boundaries) - 1
        self.player_count = self.segment_count + len(inputs.covariates)
        self.is_segment_observed = np.logical_or.reduceat(~np.isnan(inputs.history), boundaries[:-1])
        self.history_mean = _compute_observed_mean(inputs.history)

    def forecast_coalitions(self, coalitions: Array) -> Array:
        """Return the median forecasts, (coalition, horizon), of boolean `coalitions`, (coalition, player)."""
        forecasts = np.full((len(coalitions), self.inputs.horizon), self.history_mean)
        for rows in track_progress(list(self._split_calls(coalitions)), "coalitions"):
            has_segment, has_covariate = np.hsplit(coalitions[rows], [self.segment_count])
            histories = np.where(
                has_segment.repeat(self.segment_lengths, 1),
                self.inputs.history,
                np.nan if self.is_masking else self.history_mean,
            )
            columns = [
                (item, self._build_column(item, is_present))
                for item, is_present in zip(self.inputs.covariates, has_covariate.T, strict=True)
                if is_present[0] or not self.is_masking
            ]
            forecasts[rows] = self.inputs.predict_variants(self.model, histories, columns, MEDIAN_ONLY)[
                ..., 0
            ]
        return forecasts

    def _split_calls(self, coalitions: Array) -> Iterator[Array]:
        """Yield the indices of the coalitions of each call. All series of a call have the same covariate columns."""
        groups = [np.arange(len(coalitions))]
        if self.is_masking:
            has_segment, has_covariate = np.hsplit(coalitions, [self.segment_count])
            rows = np.flatnonzero((has_segment & self.is_segment_observed).any(1))
            labels = np.unique(has_covariate[rows], axis=0, return_inverse=True)[1]
            groups = [rows[labels == label] for label in np.unique(labels)]
        call_size = max(1, MAX_CALL_VALUES // (len(self.inputs.times) * (1 + len(self.inputs.covariates))))
        for group in groups:
            for first in range(0, len(group), call_size):
                yield group[first : first + call_size]

    def _build_column(self, covariate: Covariate, is_present: Array) -> Array:
        if self.is_masking:
            return np.tile(covariate.values, (len(is_present), 1))
        mean = _compute_observed_mean(covariate.values[: self.inputs.context])
        return np.where(is_present[:, None], covariate.values, mean)


def _compute_observed_mean(values: Array) -> float:
    """Return the mean of the values that are not NaN, or 0 if there are none. A constant is returned exactly."""
    observed = values[~np.isnan(values)]
    return float(observed[0] + (observed - observed[0]).mean()) if observed.size else 0.0
