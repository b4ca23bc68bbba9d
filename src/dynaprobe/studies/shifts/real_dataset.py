"""Injects the shifts into windows of a real series."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.injection import MIN_PROBE_WINDOWS
from dynaprobe.series.splits import SPLITS
from dynaprobe.series.windows import MIN_RELATIVE_CHANGE, classify_windows, split_by_time
from dynaprobe.studies.shifts.datasets import CALIBRATION, assemble_shift_dataset
from dynaprobe.studies.shifts.processes import RegimeChange, inject_change


def build_real_dataset(
    series: xr.DataArray,
    *,
    length: int,
    sizes: Sequence[int],
    strengths: Sequence[float],
    complete: bool,
    seed: int,
) -> xr.Dataset:
    """Return shifted windows of `series`, shape (time, channel). See `assemble_shift_dataset` for the keywords.

    Each window lies within one chronological split, and all classes use the same background windows.
    """
    series = _standardize_channels(series)
    pools = split_by_time(series, classify_windows(series, length, 0), length)
    backgrounds = {}
    for (split, pool), size in zip(pools.items(), sizes, strict=True):
        if pool.usable_count < (required_count := min(size, MIN_PROBE_WINDOWS)):
            raise DynaprobeError(
                f"The {split} split of {series.attrs.get('source', 'the series')} has {pool.row_count:,} rows, and "
                f"{pool.usable_count} windows of {length} steps that have no gap and are not flat, in channels that "
                f"vary in the training split. The shifts study needs {required_count}. "
                'Lower "shifts.length", or use a longer file.'
            )
        backgrounds[split] = pool.draw(size, create_random_stream(seed, "shifts", "backgrounds", split))
    counts = [len(windows.start) for windows in backgrounds.values()]
    calibration_windows = pools["validation"].draw(
        sum(counts), create_random_stream(seed, "shifts", CALIBRATION)
    )
    # If the series is short, its calibration windows are repeated to fill the cell.
    repeated = np.resize(calibration_windows.extract_values(series, length), (sum(counts), length))
    calibration = dict(zip(SPLITS, np.split(repeated, np.cumsum(counts[:-1])), strict=True))

    def build_windows(kind: str, split: str, count: int, change: RegimeChange) -> Array:
        return inject_change(
            change,
            calibration[split] if kind == CALIBRATION else backgrounds[split].extract_values(series, length),
        )

    long_names = {
        "channel": "position of the window's channel",
        "start": "position in time of the window's first step",
        "block": "bootstrap block within the split: one channel over at least one window's length",
        "time_block": "bootstrap block within the split that spans all channels",
    }
    positions = {
        name: (
            "series",
            np.concatenate([getattr(windows, name) for windows in backgrounds.values()]),
            {"long_name": long_name},
        )
        for name, long_name in long_names.items()
    }
    block_counts = {
        f"calibration_{name}s": len(np.unique(getattr(calibration_windows, name)))
        for name in ("block", "time_block")
    }
    dataset = assemble_shift_dataset(
        build_windows, length=length, sizes=counts, strengths=strengths, complete=complete, seed=seed
    )
    return dataset.assign(positions).assign_attrs(block_counts)


def _standardize_channels(series: xr.DataArray) -> xr.DataArray:
    """Standardize each channel by its training split, so that no baseline can use the channels' units.

    A channel that is constant in the training split becomes NaN.
    """
    train = series.where(np.isfinite(series) & (series["split"] == "train"))
    mean = train.mean("time")
    deviation = ((train - mean) ** 2).mean("time") ** 0.5
    return series.copy(
        data=((series - mean) / deviation.where(deviation > MIN_RELATIVE_CHANGE * abs(mean))).values
    )
