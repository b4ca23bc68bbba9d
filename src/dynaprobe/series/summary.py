"""Describe a panel as rows of text, for a terminal or a report."""

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.series.io.patterns import format_count
from dynaprobe.series.panel import Panel, find_true_ranges

type Rows = list[tuple[str, ...]]

MAX_LISTED_CATEGORIES = 5


def summarize_panel(panel: Panel, is_regular: bool = True) -> Rows:
    """Return (label, value) pairs for the source, layout, frequency, time range, lengths and missing values."""
    frequency, report, lengths = panel.frequency, panel.report, panel.lengths
    ends = panel.starts + lengths - 1
    first, last = (
        panel.starts[panel.axis.values[panel.starts].argmin()],
        ends[panel.axis.values[ends].argmax()],
    )
    season = f"; usual season {frequency.season} steps" if frequency.season > 1 else ""
    span = format_count(int(lengths[0]), "step")
    if np.ptp(lengths):
        span = f"{lengths.min():,} to {lengths.max():,} steps (median {np.median(lengths):,.0f})"
    missing_count = sum(int(_count_missing(values, panel.offsets).sum()) for values in panel.targets)
    rows: Rows = [
        ("File", report.source),
        ("Layout", report.layout),
        ("Frequency", f"{frequency}{season}" if is_regular else f"irregular; typically {frequency}"),
        ("Time range", " to ".join(_format_times(panel, np.array([first, last])))),
        ("Series", f"{len(panel):,}, of {span}, with {format_count(len(panel.target_names), 'target')}"),
        ("Missing", f"{format_count(missing_count, 'target value')}; {report.filled_value_count:,} filled"),
    ]
    if (future_counts := np.diff(panel.offsets) - lengths).any():
        counts = " to ".join(f"{count:,}" for count in np.unique([future_counts.min(), future_counts.max()]))
        rows.append(("Future", f"known covariates extend {counts} steps past the last target value"))
    return rows


def summarize_columns(panel: Panel, max_count: int | None = None) -> Rows:
    """Return a header and each column's role, missing count and values. `max_count` limits only the targets."""
    names = (*panel.target_names, *panel.known_covariate_names, *panel.past_covariate_names)
    columns = dict(zip(names, (*panel.targets, *panel.known_covariates, *panel.past_covariates), strict=True))
    omitted = set(panel.target_names[max_count:] if max_count else ())
    rows: Rows = [("Column", "Role", "Missing", "Values")]
    for name, role in panel.report.column_roles.items():
        if name not in columns:
            rows.append((name, role, "", ""))
        elif name not in omitted:
            values, labels = columns[name], panel.categories.get(name, ())
            listed = [*labels[:MAX_LISTED_CATEGORIES], *["..."] * (len(labels) > MAX_LISTED_CATEGORIES)]
            extent = ", ".join(listed) or f"{np.fmin.reduce(values):g} to {np.fmax.reduce(values):g}"
            rows.append((name, role, f"{_count_missing(values, panel.offsets).sum():,}", extent))
    return rows + [(f"and {len(omitted):,} more", "target", "", "")] * bool(omitted)


def summarize_series(panel: Panel, max_count: int | None = None) -> Rows:
    """Return a header and the time range, length and missing target count of the first `max_count` series."""
    listed = panel.select(slice(max_count))
    missing_counts = np.sum([_count_missing(values, listed.offsets) for values in listed.targets], axis=0)
    columns = (
        listed.series_names.tolist(),
        _format_times(panel, listed.starts),
        _format_times(panel, listed.starts + listed.lengths - 1),
        [f"{length:,}" for length in listed.lengths],
        [f"{count:,}" for count in missing_counts],
    )
    rows: Rows = [("Series", "First", "Last", "Steps", "Missing"), *zip(*columns, strict=True)]
    return rows + [(f"and {len(panel) - len(listed):,} more", "", "", "", "")] * (len(panel) > len(listed))


def _count_missing(values: Array, offsets: Array) -> Array:
    """Return each series' number of missing values between its first and its last value."""
    is_observed = ~np.isnan(values)
    firsts, stops = find_true_ranges(is_observed, offsets)
    return stops - firsts - np.add.reduceat(is_observed, offsets[:-1], dtype=np.int32)


def _format_times(panel: Panel, indices: Array) -> list[str]:
    times = panel.axis[indices].to_source_index()
    is_daily = isinstance(times, pd.DatetimeIndex) and (panel.frequency.seconds or 0) >= 86_400
    return list(map(str, times.date if is_daily and times.is_normalized else times))
