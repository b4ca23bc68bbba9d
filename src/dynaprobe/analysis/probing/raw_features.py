"""Features for the control that needs no model: the spectrum, autocorrelation and moments of the series."""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.moments import standardize_series
from dynaprobe.stats.window_statistics import (
    compute_autocorrelation,
    compute_log_power,
    compute_shape_moments,
)

BAND_COUNT = 96
LAG_COUNT = 128
SEGMENT_COUNT = 8
MIN_CONTEXT = 2 * SEGMENT_COUNT
ROW_BATCH_SIZE = 512


def raw_features(context: Array) -> Array:
    """Map `context`, (..., series, time), to float32 (..., series, feature), invariant to level and scale."""
    context = np.asarray(context)
    if context.shape[-1] < MIN_CONTEXT:
        raise DynaprobeError(
            f'The raw-series control needs {MIN_CONTEXT} steps; got {context.shape[-1]}. Raise "context".'
        )
    rows = context.reshape(-1, context.shape[-1])
    batches = [
        _compute_batch_features(batch) for batch in np.array_split(rows, 1 + len(rows) // ROW_BATCH_SIZE)
    ]
    return np.concatenate(batches).reshape(*context.shape[:-1], batches[0].shape[-1])


def _compute_batch_features(context: Array) -> Array:
    x = standardize_series(context.astype(np.float64))
    differences = np.diff(x)
    # Spectrum and autocorrelation are invariant to time reversal, so they miss the sign of a trend or chirp.
    segment_moments = [
        (
            segment.mean(axis=1),
            compute_log_power(segment.var(axis=1)),
            compute_log_power(np.diff(segment).var(axis=1)),
        )
        for segment in np.array_split(x, SEGMENT_COUNT, axis=1)
    ]
    halves = [compute_autocorrelation(half, LAG_COUNT // 4) for half in np.array_split(x, 2, axis=1)]
    columns = [
        *_compute_band_spectrum(x),
        compute_autocorrelation(x, LAG_COUNT),
        *halves,
        *compute_shape_moments(x),
        *compute_shape_moments(differences),
        compute_log_power(differences.var(axis=1)),
        *(moment for moments in segment_moments for moment in moments),
    ]
    return np.column_stack(columns).astype(np.float32)


def _compute_band_spectrum(x: Array) -> tuple[Array, Array]:
    """Return each band's amplitude, for strong peaks, and log power, for weak ones. Low bands are one bin wide."""
    power = np.abs(np.fft.rfft(x * np.hanning(x.shape[1]))) ** 2 / x.shape[1]
    bins = power.shape[1]
    edges = np.unique(
        np.r_[np.arange(min(BAND_COUNT, bins)), np.geomspace(1, bins, BAND_COUNT)[:-1].astype(int)]
    )
    bands = np.add.reduceat(power, edges, axis=1) / np.diff(edges, append=bins)
    return np.sqrt(bands), compute_log_power(bands)
