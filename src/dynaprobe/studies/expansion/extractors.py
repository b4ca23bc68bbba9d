"""Named concepts, each a fixed function of one window without fitted parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.stats.moments import divide_or_zero, standardize_series
from dynaprobe.stats.window_statistics import (
    compute_lagged_product,
    compute_peak_power_fraction,
    compute_spectrum,
    compute_total_variation,
)

CHANNELS = (
    *("level and shape", "process state", "transition state", "cross-channel structure"),
    *("data quality", "context", "typed inputs", "sensitive proxies"),
)
SHAPE, PROCESS, TRANSITION, CROSS, QUALITY, CONTEXT, TYPED, SENSITIVE = CHANNELS
# These channels describe a window's origin instead of the process. The option "block" hides them from heads.
ENVIRONMENT_CHANNELS = (QUALITY, CONTEXT, SENSITIVE)
INPUT_TYPES = ("event", "exogenous variable", "action", "control input", "intervention", "treatment")
CONTROLLED_INPUT_TYPES = INPUT_TYPES[2:]
RECENT_STEPS, MAX_LAG = 4, 4


@dataclass(frozen=True, repr=False)
class WindowConcept:
    """A named concept with one value per window, for the argument `concepts` of `compare_readouts`.

    Attributes:
        name: A name that no other concept has.
        channel: One of CHANNELS, such as "context" or "typed inputs".
        values: Finite numbers, shape (window,).
        input_type: One of INPUT_TYPES if `channel` is "typed inputs", and empty otherwise.
    """

    name: str
    channel: str
    values: ArrayLike
    input_type: str = ""

    def __post_init__(self) -> None:
        if self.channel not in CHANNELS:
            raise build_unknown_name_error("concept channel", self.channel, CHANNELS)
        if self.channel == TYPED and self.input_type not in INPUT_TYPES:
            raise build_unknown_name_error(f'type of the input "{self.name}"', self.input_type, INPUT_TYPES)
        if self.channel != TYPED and self.input_type:
            raise DynaprobeError(
                f'The concept "{self.name}" has an input type, so its channel must be "{TYPED}".'
            )

    def __repr__(self) -> str:
        return f"WindowConcept({self.name!r}, {self.channel!r})"


def forward_fill(windows: Array) -> Array:
    """Replace each NaN with the previous observed value, and leading NaNs with the first observed value."""
    observed = ~np.isnan(windows)
    last_observed = np.maximum.accumulate(np.where(observed, np.arange(windows.shape[-1]), 0), axis=-1)
    return np.take_along_axis(
        windows, np.maximum(last_observed, observed.argmax(axis=-1)[..., None]), axis=-1
    )


def extract_window_concepts(
    windows: Mapping[str, Array], types: Mapping[str, str], thresholds: Mapping[str, float]
) -> Iterator[WindowConcept]:
    """Yield the concepts of the (window, time) signals. `types` and `thresholds` are keyed by signal name."""
    signals = {name: forward_fill(values) for name, values in windows.items()}
    for name, x in signals.items():
        by_channel = {
            SHAPE: _extract_shape_concepts(x),
            PROCESS: _extract_process_concepts(x, thresholds.get(name)),
            TRANSITION: _extract_transition_concepts(x),
            QUALITY: _extract_quality_concepts(x, np.isnan(windows[name])),
        }
        for channel, concepts in by_channel.items():
            yield from (
                WindowConcept(f"{name} {suffix}", channel, values) for suffix, values in concepts.items()
            )
        if name in types:
            yield WindowConcept(f"{name} now", TYPED, x[:, -1], types[name])
            yield WindowConcept(f"{name} change", TYPED, x[:, -1] - x[:, -1 - RECENT_STEPS], types[name])
        for other in signals if types.get(name) in CONTROLLED_INPUT_TYPES else ():
            if other not in types:
                input_change, output_change = (
                    standardize_series(np.diff(x)),
                    standardize_series(np.diff(signals[other])),
                )
                yield WindowConcept(
                    f"{other} response to {name}",
                    TRANSITION,
                    compute_lagged_product(input_change, output_change, 1),
                )
                yield WindowConcept(
                    f"{other} delayed response to {name}",
                    TRANSITION,
                    compute_lagged_product(input_change, output_change, 3),
                )
    # Only adjacent signals are paired, so that the concept count is linear in the signal count.
    for first, second in pairwise(signals):
        for suffix, values in _extract_cross_concepts(
            standardize_series(signals[first]), standardize_series(signals[second])
        ).items():
            yield WindowConcept(f"{first}–{second} {suffix}", CROSS, values)


def _extract_shape_concepts(x: Array) -> dict[str, Array]:
    steps = np.linspace(-1, 1, x.shape[1])
    polynomials = np.polynomial.legendre.legvander(steps, 2)
    coefficients = (x - x[:, :1]) @ np.linalg.pinv(polynomials).T
    # Time is reversed, so that the phase refers to the last step.
    spectrum = compute_spectrum(standardize_series(x)[:, ::-1])
    power = np.abs(spectrum) ** 2
    peak = np.take_along_axis(spectrum, power.argmax(axis=1)[:, None], axis=1)[:, 0]
    return {
        "level": x[:, -RECENT_STEPS:].mean(axis=1),
        "slope": coefficients[:, 1],
        "curvature": coefficients[:, 2],
        "periodicity": compute_peak_power_fraction(power),
        "phase": divide_or_zero(peak.real, np.abs(peak)),
        "amplitude": np.ptp(x, axis=1),
        "volatility": compute_total_variation(x) / (x.shape[1] - 1),
    }


def _extract_process_concepts(x: Array, threshold: float | None) -> dict[str, Array]:
    height = divide_or_zero(x - x.min(axis=1, keepdims=True), np.ptp(x, axis=1, keepdims=True))
    concepts = {
        "operating point": height[:, -1],
        "degradation": np.sign(x[:, RECENT_STEPS:] - x[:, :-RECENT_STEPS]).mean(axis=1),
        "recovery": height[:, -2 * RECENT_STEPS :].max(axis=1) - height[:, -1],
        "saturation": (height > 0.9).mean(axis=1),
    }
    if threshold is not None:
        concepts["threshold proximity"] = -np.abs(x[:, -1] - threshold)
        concepts["time over threshold"] = (x > threshold).mean(axis=1)
    return concepts


def _extract_transition_concepts(x: Array) -> dict[str, Array]:
    z = standardize_series(x)
    return {
        "change point": np.abs(z.cumsum(axis=1)).max(axis=1) / x.shape[1],
        "transient": np.abs(np.diff(z)[:, -RECENT_STEPS:]).max(axis=1),
        # A system near a transition recovers slowly, so its memory is a precursor.
        "memory": compute_lagged_product(z, z, 1),
    }


def _extract_quality_concepts(x: Array, missing: Array) -> dict[str, Array]:
    extreme = (x == x.min(axis=1, keepdims=True)) | (x == x.max(axis=1, keepdims=True))
    return {
        "missingness": missing.mean(axis=1),
        "staleness": (~missing)[:, ::-1].argmax(axis=1),
        "resampling": np.diff(missing).mean(axis=1),
        "clipping": extreme.mean(axis=1),
        "quantisation": (np.diff(np.sort(x)) == 0).mean(axis=1),
    }


def _extract_cross_concepts(a: Array, b: Array) -> dict[str, Array]:
    lags = range(1, MAX_LAG + 1)
    first, second = np.fft.rfft(a), np.fft.rfft(b)
    synchrony = compute_lagged_product(a, b, 0)
    return {
        "synchrony": synchrony,
        "lag": np.mean(
            [compute_lagged_product(a, b, lag) - compute_lagged_product(b, a, lag) for lag in lags], axis=0
        ),
        "coherence": divide_or_zero(
            np.abs((first * second.conj()).sum(axis=1)), np.abs(first * second).sum(axis=1)
        ),
        "imbalance": b[:, -1] - synchrony * a[:, -1],
    }
