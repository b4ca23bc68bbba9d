"""Recognize columns that became targets only because none was named, and that are clearly covariates."""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.series.panel import Panel

# A rule applies if it holds for this fraction of the steps.
MIN_REPEAT_FRACTION = 0.75
MIN_COUNTER_FRACTION = 0.9
MIN_PERIODIC_FRACTION = 0.99


def list_exclusion_reasons(panel: Panel) -> list[str]:
    """Return, for each target column, why it is left out of the pooled scores, or "" if it is included.

    Targets that the user named are always included, and so are all columns if every one looks like a covariate.
    """
    if panel.report.targets_inferred and len(panel.target_names) > 1:
        reasons = [describe_covariate_pattern(values, panel.frequency.season) for values in panel.targets]
        if not all(reasons):
            return reasons
    return [""] * len(panel.target_names)


def describe_covariate_pattern(values: Array, season: int) -> str:
    """Return the pattern that marks a column of shape (row,) as a flag, a calendar field or a setting, or ""."""
    observed = values[~np.isnan(values)]
    if not observed.size or ((observed == observed.min()) | (observed == observed.max())).all():
        return "it has at most two distinct values"
    tolerance = 1e-9 * np.ptp(observed)
    if _compute_repeat_fraction(values, 1, tolerance) >= MIN_REPEAT_FRACTION:
        return "it keeps its value for long periods"
    if _compute_repeat_fraction(values, season, tolerance) >= MIN_PERIODIC_FRACTION:
        return "it repeats exactly every season"
    if np.mean(np.diff(observed) == 1) >= MIN_COUNTER_FRACTION:
        return "it counts the steps"
    return ""


def _compute_repeat_fraction(values: Array, lag: int, tolerance: float) -> float:
    """Return the fraction of values that equal the one `lag` steps earlier.

    Pairs of zeros do not count, since intermittent demand is mostly zero and is a proper target.
    """
    later, earlier = values[lag:], values[:-lag]
    differences = np.abs(later - earlier)[(later != 0) | (earlier != 0)]
    differences = differences[~np.isnan(differences)]
    return float(np.mean(differences <= tolerance)) if differences.size else 0.0
