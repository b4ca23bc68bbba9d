"""Convert windows to the network's inputs, and its output to the target's units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import skew
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.studies.concepts.anchors import (
    compute_anchor_level,
    fit_blend_weights,
    has_several_series,
    has_unstable_level,
    select_anchor,
)
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.labels import depends_on_target_level
from dynaprobe.studies.concepts.vocabulary import Vocabulary
from dynaprobe.studies.concepts.windows import ConceptWindows, compute_calendar, encode_cycles

MIN_SKEWNESS = 1.0
# Inputs are clipped at this many standard deviations, so that one outlier cannot dominate a forecast.
MAX_Z_SCORE = 12.0
CYCLE_FEATURE_COUNT, YEAR_FEATURES = 6, [2, 5]
# In a panel, a window's scale is at least this quantile of the positive scales in training.
MIN_SCALE_QUANTILE = 0.02


class NetworkInputs(NamedTuple):
    """The shapes are (window, step, feature) twice, (window, step), (window, 1 or horizon) and (window, 1).

    The standardized forecast is `start` + `scale` × the network's output.
    """

    past: Tensor
    future_covariates: Tensor
    hours: Tensor
    start: Tensor
    scale: Tensor

    def select_rows(self, rows: Tensor | slice) -> NetworkInputs:
        return NetworkInputs(*(tensor[rows] for tensor in self))


@dataclass(frozen=True)
class ChannelScaler:
    """Maps each channel to (asinh(x / knee) − center) / spread, or to (x − center) / spread if its knee is 0.

    It is fitted on the training split. The field names are stored in model files. The attributes below apply to the
    anchor "blend", with which the network receives the target relative to the mean of its look-back.

    Attributes:
        blend_weights: By lead, the anchor's weight on the last value. The rest is on the look-back's mean.
        min_scale: In a panel, the target is divided by its standard deviation in the look-back, or by this lower
            bound. It is 0 for a single series, which is not divided.
        relative_spread: The standard deviation of that relative target.
        hides_level: Whether the target's absolute level is withheld from the network.
        hides_year: Whether the time of year is withheld.
        shrinkage: The factor on the network's output. Training selects it on the validation split.
    """

    knees: tuple[float, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    target_deviation: float
    anchor: str
    marks_gaps: bool
    blend_weights: tuple[float, ...] = ()
    min_scale: float = 0.0
    relative_spread: float = 1.0
    hides_level: bool = False
    hides_year: bool = False
    shrinkage: float = 1.0

    @classmethod
    def fit(cls, train: ConceptWindows, design: ConceptDesign, vocabulary: Vocabulary) -> ChannelScaler:
        values = train.past[:: 1 + len(train) // 1024].reshape(-1, len(train.task.channels))
        knees = [
            float(x.mean() / 2)
            if design.compress and 0 <= x.min() < x.max() and skew(x) > MIN_SKEWNESS
            else 0.0
            for x in values.T
        ]
        if design.anchored and has_several_series(train):
            knees[0] = 0.0  # Each window has its own scale instead.
        compressed = _compress(values, np.array(knees))
        scaler = cls(
            tuple(knees),
            tuple(compressed.mean(0).tolist()),
            tuple(np.where(np.ptp(compressed, axis=0) > 0, compressed.std(0), 1).tolist()),
            float(values[:, 0].std()) or 1.0,
            select_anchor(train) if design.anchored else "none",
            design.compress,
        )
        return (
            scaler._fit_blend(train, vocabulary) if design.anchored and has_unstable_level(train) else scaler
        )

    def _fit_blend(self, train: ConceptWindows, vocabulary: Vocabulary) -> ChannelScaler:
        past, future = self.standardize_target(train.past[:, :, 0]), self.standardize_target(train.target)
        deviations, is_panel = past.std(1), has_several_series(train)
        deviations = deviations[np.ptp(past, axis=1) > 0]
        min_scale = (
            float(np.quantile(deviations, MIN_SCALE_QUANTILE)) if is_panel and deviations.size else 0.0
        )
        mean, scale = past.mean(1, keepdims=True), _compute_window_scales(past, min_scale)
        past, future = (past - mean) / scale, (future - mean) / scale
        rule_names = {node.name for concept in vocabulary.concepts for node in concept.tree.walk()}
        # A network can memorize a drift from the level or from the time of year, so it gets them only if needed.
        return replace(
            self,
            anchor="blend",
            blend_weights=tuple(fit_blend_weights(past, future).tolist()),
            min_scale=min_scale,
            relative_spread=float(past.std()) or 1.0,
            hides_level=not is_panel and not depends_on_target_level(vocabulary, train),
            hides_year=not rule_names & {"month", "season"},
        )

    def count_features(self, horizon_channel_count: int) -> tuple[int, int]:
        """Return the number of features per step of the look-back and of the horizon."""
        features_per_channel = 1 + self.marks_gaps
        return (
            len(self.knees) * features_per_channel + (self.anchor == "blend") + CYCLE_FEATURE_COUNT,
            horizon_channel_count * features_per_channel + CYCLE_FEATURE_COUNT,
        )

    def build_inputs(
        self, windows: ConceptWindows, future_known: bool, device: torch.device
    ) -> NetworkInputs:
        split = windows.task.lookback
        cycles = encode_cycles(windows.clock)
        past = [self._standardize(windows.past, slice(None)), *[~windows.past_observed] * self.marks_gaps]
        future = [
            self._standardize(windows.future_covariates, slice(1, 1 + len(windows.task.horizon_channels))),
            *[~windows.future_observed] * self.marks_gaps,
        ]
        if self.anchor == "blend":
            target = self.standardize_target(windows.past[:, :, 0])
            mean, scale = target.mean(1, keepdims=True), _compute_window_scales(target, self.min_scale)
            start = mean + np.array(self.blend_weights) * (target[:, -1:] - mean)
            relative = (target - mean) / (scale * self.relative_spread)
            past.append(relative.clip(-MAX_Z_SCORE, MAX_Z_SCORE)[..., None])
            past[0][..., 0] *= not self.hides_level
            cycles[..., YEAR_FEATURES] *= not self.hides_year
        else:
            start = self.standardize_target(compute_anchor_level(windows, self.anchor))
            scale = np.ones_like(start)
        arrays = (
            np.concatenate([*past, cycles[:, :split]], -1, dtype=np.float32),
            np.concatenate([*future * future_known, cycles[:, split:]], -1, dtype=np.float32),
            compute_calendar(windows.clock[:, split:])["hour"].astype(np.int64),
            start.astype(np.float32),
            (self.shrinkage * scale).astype(np.float32),
        )
        return NetworkInputs(*(torch.from_numpy(array).to(device) for array in arrays))

    def compute_z_scores(self, output: Tensor, start: Tensor, scale: Tensor) -> Tensor:
        """Convert the network's output to the target in standard deviations, which the loss compares."""
        if not self.knees[0]:
            return start + scale * output
        compressed = (start + scale * output).clamp(-MAX_Z_SCORE, MAX_Z_SCORE) * self.spreads[
            0
        ] + self.centres[0]
        return (self.knees[0] / self.target_deviation) * compressed.clamp(-40, 40).sinh()

    def standardize_target(self, values: Array) -> Array:
        """Map values of the target, of any shape, to the units of `NetworkInputs.start`."""
        return self._standardize(values[..., None], slice(1), np.inf)[..., 0]

    def restore_target(self, standardized: Array) -> Array:
        """Invert `standardize_target`."""
        compressed = standardized * self.spreads[0] + self.centres[0]
        return self.knees[0] * np.sinh(compressed) if self.knees[0] else compressed

    def to_z(self, values: Array) -> Array:
        return (values - self._offset) / self.target_deviation

    def from_z(self, z: Array) -> Array:
        return z.astype(float) * self.target_deviation + self._offset

    @property
    def _offset(self) -> float:
        return 0.0 if self.knees[0] else self.centres[0]

    def _standardize(self, values: Array, channels: slice, max_z_score: float = MAX_Z_SCORE) -> Array:
        knees, centers, spreads = (
            np.array(statistic[channels]) for statistic in (self.knees, self.centres, self.spreads)
        )
        return ((_compress(values, knees) - centers) / spreads).clip(-max_z_score, max_z_score)


def _compute_window_scales(past: Array, min_scale: float) -> Array:
    return past.std(1, keepdims=True).clip(min_scale) if min_scale else np.ones((len(past), 1))


def _compress(values: Array, knees: Array) -> Array:
    compressed = values.copy()
    compressed[..., knees > 0] = np.arcsinh(values[..., knees > 0] / knees[knees > 0])
    return compressed
