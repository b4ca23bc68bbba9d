"""Datasets of real windows with an added trend or sinusoid: matched pairs, and the three splits of a probe."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import MIN_BOOTSTRAP_BLOCKS, Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.components import COMPONENTS, build_unit_trend, draw_unit_sinusoids
from dynaprobe.series.splits import SPLITS, assign_splits, compute_split_ends, get_split_names
from dynaprobe.series.windows import (
    SKIP_REASONS,
    USABLE,
    WindowPool,
    WindowSample,
    classify_windows,
    split_by_time,
)

MIN_PROBE_WINDOWS = 32  # in each split
MIN_CHANNELS_TO_SPLIT = 50  # leaves five for validation
# A component cancels a context if their sum has less than this fraction of the context's standard deviation.
CANCELLATION_TOLERANCE = 1e-6

SETTING_DIMS = ("component", "strength", "series")
LONG_NAMES = {
    "component": "injected component",
    "strength": "RMS of the component, in standard deviations of the background's context",
    "channel": "channel that the window comes from",
    "start": "position in time of the window's first step",
    "block": "bootstrap block: one channel over at least one window's length",
    "time_block": "bootstrap block that spans all channels",
    "future": "true future of the background",
    "context_b": "context with the component added",
    "reference": "future of the component, in the series' units",
    "deviation": "standard deviation of the background's context",
    "value": "probe target: the trend's slope in context deviations per step, or the sinusoid's frequency",
    "split": "split of the probe",
}


def build_injection_dataset(
    series: xr.DataArray,
    name: str,
    *,
    test: int,
    train: int = 0,
    validation: int = 0,
    strengths: Sequence[float],
    seed: int,
    context: int,
    horizon: int,
) -> xr.Dataset:
    """Return `injection_pairs` with `test` windows if `name` is "pairs", and `injection_probes` if it is "probe"."""
    if name == "pairs":
        return injection_pairs(
            series, count=test, strengths=strengths, seed=seed, context=context, horizon=horizon
        )
    sizes = {"train": train, "validation": validation, "test": test}
    return injection_probes(
        series, sizes=sizes, strengths=strengths, seed=seed, context=context, horizon=horizon
    )


def injection_pairs(
    series: xr.DataArray, *, count: int, strengths: Sequence[float], seed: int, context: int, horizon: int
) -> xr.Dataset:
    """Return matched pairs of a background window A and B = A + component, for each component and strength.

    Args:
        series: The record, with the dimensions (time, channel).
        count: The number of windows to draw. Fewer are returned if fewer are usable.
        strengths: The RMS values of the component, in standard deviations of the background's context.
        seed: The seed of the windows and of the components.
        context: The context length in steps.
        horizon: The horizon in steps.

    Returns:
        A dataset with `context` (series, time), `future` (series, horizon), `context_b` (component, strength, series,
        time), `reference` (component, strength, series, horizon), `deviation` and the bootstrap blocks. Attributes
        named `skipped_*` count the skipped windows.
    """
    series = _prepare_series(series, {"count": count}, strengths, context, horizon)
    width, row_count = context + horizon, series.sizes["time"]
    if row_count < width:
        raise DynaprobeError(
            f"{_get_source_name(series)} has {row_count:,} rows; one window needs {width:,} "
            f'(context {context} + horizon {horizon}). Lower "context" or use a longer file.'
        )
    status = classify_windows(series, context, horizon)
    splits = split_by_time(series, status, width)
    # A gain has no fitted parameters, so all rows can be used if the test split has too few blocks.
    if (
        all(pool.usable_count for pool in splits.values())
        and splits["test"].block_count >= MIN_BOOTSTRAP_BLOCKS
    ):
        pool, origin = splits["test"], "test split"
    else:
        pool, origin = WindowPool.from_rows(status, width, np.arange(row_count)), "whole file"
    if not pool.usable_count:
        raise _build_no_window_error(series, pool)

    windows = pool.draw(count, create_random_stream(seed, "injection", "pairs", "windows"))
    stream = create_random_stream(seed, "injection", "pairs", "components")
    drawn_count = len(windows.start)
    sinusoids, _ = draw_unit_sinusoids(drawn_count, context, horizon, stream)
    trends = stream.choice([-1.0, 1.0], (drawn_count, 1)) * build_unit_trend(context, horizon)
    background = windows.extract_values(series, width)
    past = background[:, :context]
    components = np.stack([trends, sinusoids])
    injected = _inject_components(components[..., :context], strengths, past)
    deviation = past.std(axis=1)
    variables = {
        "context": (("series", "time"), past, {"long_name": "context of the background"}),
        "future": (("series", "horizon"), background[:, context:]),
        "context_b": ((*SETTING_DIMS, "time"), injected),
        "reference": (
            (*SETTING_DIMS, "horizon"),
            _scale_components(components[..., context:], strengths, past),
        ),
        "deviation": ("series", deviation),
    }
    dataset = _assemble_dataset(series, xr.Dataset(variables), windows, strengths, [pool], count)

    # At strength 1, a falling trend cancels a rising linear context, and no model accepts a constant context.
    is_canceled = (injected.std(axis=-1) < CANCELLATION_TOLERANCE * deviation).any(axis=(0, 1))
    canceled_count = int(is_canceled.sum())
    if canceled_count == drawn_count:
        raise DynaprobeError(
            f"The injected trend cancels all {drawn_count:,} windows drawn from {_get_source_name(series)}, "
            'because they are linear. Draw more windows, or remove 1 from "strengths".'
        )
    notes = [
        f"{drawn_count - canceled_count:,} windows from the {origin}.",
        _describe_shortfall(drawn_count, count),
    ]
    if canceled_count:
        dataset = dataset.isel(series=~is_canceled)
        notes.append(f"Linear windows that the injected trend cancels were skipped: {canceled_count:,}.")
    return dataset.assign_attrs(
        skipped_canceled=canceled_count, windows_from=origin, window_notes=" ".join(filter(None, notes))
    )


def injection_probes(
    series: xr.DataArray,
    *,
    sizes: Mapping[str, int],
    strengths: Sequence[float],
    seed: int,
    context: int,
    horizon: int,
) -> xr.Dataset:
    """Return injected contexts, (component, strength, series, time), and their probe targets `value`.

    `sizes` is the number of windows in "train", "validation" and "test". The other arguments are those of
    `injection_pairs`. If too few windows are usable, the result has no series, and its attribute `reason` says why.
    """
    sizes = {split: sizes.get(split, 0) for split in SPLITS}
    series = _prepare_series(series, sizes, strengths, context, horizon)
    width = context + horizon
    status = classify_windows(series, context, horizon)
    min_counts = {split: min(size, MIN_PROBE_WINDOWS) for split, size in sizes.items()}

    def has_enough_windows(pools: dict[str, WindowPool]) -> bool:
        return bool(pools) and all(pools[split].usable_count >= min_counts[split] for split in SPLITS)

    pools, origin = split_by_time(series, status, width), "splits in time"
    if not has_enough_windows(pools) and has_enough_windows(
        by_channel := _split_by_channel(series, status, width, seed)
    ):
        pools, origin = by_channel, "splits by channel"
    is_feasible = has_enough_windows(pools)
    samples = [
        pools[split].draw(
            size if is_feasible else 0, create_random_stream(seed, "injection", "probes", split)
        )
        for split, size in sizes.items()
    ]
    windows = _concatenate_windows(samples)
    stream = create_random_stream(seed, "injection", "probes", "components")
    drawn_count = len(windows.start)
    sinusoids, frequency = draw_unit_sinusoids(drawn_count, context, 0, stream)
    amplitude = stream.uniform(-np.sqrt(3), np.sqrt(3), drawn_count)
    trend = build_unit_trend(context, 0)
    past = windows.extract_values(series, context)
    injected = _inject_components(np.stack([amplitude[:, None] * trend, sinusoids]), strengths, past)
    slope = np.outer(strengths, amplitude) * (trend[1] - trend[0])
    variables = {
        "context": ((*SETTING_DIMS, "time"), injected, {"long_name": LONG_NAMES["context_b"]}),
        "value": (SETTING_DIMS, np.stack([slope, np.broadcast_to(frequency, slope.shape)])),
        "split": ("series", np.repeat(SPLITS, [len(sample.start) for sample in samples])),
    }
    requested_count = sum(sizes.values())
    dataset = _assemble_dataset(
        series, xr.Dataset(variables), windows, strengths, list(pools.values()), requested_count
    )
    if not is_feasible:
        return dataset.assign_attrs(reason=_explain_missing_probe(series, pools, min_counts))
    summary = (
        f"{drawn_count:,} windows from {origin}. {_describe_shortfall(drawn_count, requested_count)}".strip()
    )
    return dataset.assign_attrs(windows_from=origin, window_notes=summary)


def _prepare_series(
    series: xr.DataArray, counts: Mapping[str, int], strengths: Sequence[float], context: int, horizon: int
) -> xr.DataArray:
    for setting, value in {**counts, "context": context, "horizon": horizon}.items():
        if value < (minimum := 2 if setting == "context" else 1):
            raise DynaprobeError(f'"{setting}" is {value}; injection needs at least {minimum}. Raise it.')
    if not len(strengths) or not all(0 < strength < np.inf for strength in strengths):
        raise DynaprobeError(f'"strengths" is {list(strengths)}. Give one or more numbers above 0.')
    series = series.transpose("time", "channel")
    return series if "split" in series.coords else assign_splits(series)


def _split_by_channel(series: xr.DataArray, status: Array, width: int, seed: int) -> dict[str, WindowPool]:
    """Assign each channel to one split, for a record of many short series. Return {} if there are too few."""
    usable = np.flatnonzero((status == USABLE).any(axis=1))
    if len(usable) < MIN_CHANNELS_TO_SPLIT:
        return {}
    ranks = create_random_stream(seed, "injection", "probes", "channels").permutation(len(usable))
    names, rows = get_split_names(ranks, compute_split_ends(len(usable))), np.arange(series.sizes["time"])
    return {split: WindowPool.from_rows(status, width, rows, usable[names == split]) for split in SPLITS}


def _concatenate_windows(samples: Sequence[WindowSample]) -> WindowSample:
    """Concatenate the splits' windows, and relabel the blocks so that no two splits share a label."""
    channel, start, block, time_block = map(np.concatenate, zip(*map(astuple, samples), strict=True))
    split = np.repeat(np.arange(len(samples)), [len(sample.start) for sample in samples])
    return WindowSample(channel, start, block * len(samples) + split, time_block * len(samples) + split)


def _scale_components(components: Array, strengths: Sequence[float], past: Array) -> Array:
    """Scale `components`, (component, series, step), to the series' units: (component, strength, series, step)."""
    return components[:, None] * np.outer(strengths, past.std(axis=1))[..., None]


def _inject_components(components: Array, strengths: Sequence[float], past: Array) -> Array:
    contexts = _scale_components(components, strengths, past)
    contexts += past  # in place, since this is the dataset's largest array
    return contexts


def _assemble_dataset(
    series: xr.DataArray,
    variables: xr.Dataset,
    windows: WindowSample,
    strengths: Sequence[float],
    pools: Sequence[WindowPool],
    requested_count: int,
) -> xr.Dataset:
    blocks = {
        name: ("series", np.unique(labels, return_inverse=True)[1])
        for name, labels in (("block", windows.block), ("time_block", windows.time_block))
    }
    dataset = xr.Dataset(
        {**variables.variables, **blocks},
        coords={
            "component": list(COMPONENTS),
            "strength": np.asarray(strengths, float),
            "channel": ("series", series["channel"].values.astype(str)[windows.channel]),
            "start": ("series", windows.start),
        },
        attrs={
            "source": _get_source_name(series),
            "notes": series.attrs.get("notes", ""),
            "frequency": series.attrs.get("frequency", ""),
            "channels": series.sizes["channel"],
            "windows_requested": requested_count,
            "windows_available": sum(pool.usable_count for pool in pools),
            **{
                f"skipped_{cause}": sum(pool.skipped_counts[cause] for pool in pools)
                for cause in SKIP_REASONS
            },
        },
    )
    for name in LONG_NAMES.keys() & dataset.variables.keys():
        dataset[name].attrs["long_name"] = LONG_NAMES[name]
    return dataset


def _get_source_name(series: xr.DataArray) -> str:
    return series.attrs.get("source", "The series")


def _describe_shortfall(drawn_count: int, requested_count: int) -> str:
    return (
        f"{requested_count:,} were asked for, but no more distinct ones are usable."
        if drawn_count < requested_count
        else ""
    )


def _build_no_window_error(series: xr.DataArray, pool: WindowPool) -> DynaprobeError:
    skipped = pool.skipped_counts
    ignore_gaps = ' To take the rows as evenly spaced, set "time_column" to "none".' if skipped["gap"] else ""
    fill = (
        ' If missing steps and values mean zero, as in sales data, set "fill" to zero (--fill zero).'
        if skipped["gap"] or skipped["missing"]
        else ""
    )
    return DynaprobeError(
        f"{_get_source_name(series)} has no usable window of {pool.width:,} steps: {skipped['gap']:,} cross a gap, "
        f"{skipped['missing']:,} lack a value and {skipped['flat']:,} have a flat context. "
        f'Lower "context", or use a file with a longer unbroken stretch.{fill}{ignore_gaps}'
    )


def _explain_missing_probe(
    series: xr.DataArray, pools: dict[str, WindowPool], min_counts: dict[str, int]
) -> str:
    shortages = "; ".join(
        f"the {split} split has {pool.row_count:,} rows and {pool.usable_count:,} usable windows "
        f"({min_counts[split]} are needed)"
        for split, pool in pools.items()
        if pool.usable_count < min_counts[split]
    )
    return (
        f"{_get_source_name(series)} has {series.sizes['time']:,} rows, which do not give a probe its three splits. "
        f'One window takes {pools["test"].width:,} rows, and {shortages}. Lower "context" or use a longer file.'
    )
