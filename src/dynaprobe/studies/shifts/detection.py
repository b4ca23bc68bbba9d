"""Binary alarms for each kind of shift, and the detection limits that follow from their recall."""

import math

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import MIN_BOOTSTRAP_BLOCKS, Array
from dynaprobe.stats.intervals import (
    INTERVAL_LONG_NAME_SUFFIXES,
    attach_long_name,
    build_reason_variable,
    merge_variables,
)
from dynaprobe.studies.shifts.datasets import CALIBRATION
from dynaprobe.studies.shifts.experiments import TARGET_FALSE_ALARM_RATE, TARGET_RECALL, TOO_SHORT
from dynaprobe.studies.shifts.probes import ShiftClassification

# A real series drifts, so its test windows can exceed the target false alarm rate. Above this rate, a shift
# counts as undetected. The limit does not apply to simulated windows, which deviate only by sampling error.
MAX_FALSE_ALARM_RATE = 2 * TARGET_FALSE_ALARM_RATE
LIMIT_LONG_NAME = (
    f"smallest strength detected with {TARGET_RECALL:.0%} recall "
    f"at {TARGET_FALSE_ALARM_RATE:.0%} false alarms"
)
TOO_WEAK = f"even the strongest shift is caught less than {TARGET_RECALL:.0%} of the time"
TOO_NOISY = f"over {MAX_FALSE_ALARM_RATE:.0%} of the unshifted test windows raise the strongest shift's alarm"


def compute_alarm_threshold(null_scores: Array) -> float:
    """Return the threshold that a new null score exceeds with probability at most TARGET_FALSE_ALARM_RATE."""
    return float(
        np.append(np.sort(null_scores), np.inf)[
            math.ceil((len(null_scores) + 1) * (1 - TARGET_FALSE_ALARM_RATE)) - 1
        ]
    )


def compute_alarms(task: ShiftClassification) -> Array:
    """Return whether each test window raises the alarm, shape (2, series): stationary windows, then shifted."""
    layer, probe, _ = task.fit().selected

    def compute_logit(features: Array) -> Array:
        return np.diff(probe.logits(features))[:, 0]

    null_scores = compute_logit(task.read_cell(layer, CALIBRATION, 0))
    return compute_logit(task.read_splits(layer)[2]).reshape(2, -1) > compute_alarm_threshold(null_scores)


def explain_insufficient_blocks(calibration: int, test: int) -> str:
    """Return why these counts of calibration and test blocks give no detection limit, or "" if they suffice."""
    if min(calibration, test) >= MIN_BOOTSTRAP_BLOCKS:
        return ""
    return (
        f"{TOO_SHORT}, since the threshold's windows and the test windows each need {MIN_BOOTSTRAP_BLOCKS} blocks, "
        f'and they fall in {calibration} and {test}; use a longer one, or lower "shifts.length"'
    )


def compute_detection_limits(rates: xr.Dataset, *, real: bool, undefined: str = "") -> xr.Dataset:
    """Return the smallest strength such that it and all larger strengths are detected, with an interval.

    Args:
        rates: `recall` with its interval, and `false_alarms`, by strength.
        real: Whether the windows are real, so that MAX_FALSE_ALARM_RATE applies.
        undefined: If not empty, the reason why all limits are NaN.
    """
    rates = rates.sortby("strength", ascending=False)
    is_calibrated = rates["false_alarms"] <= (MAX_FALSE_ALARM_RATE if real else 1)

    def find_limit(recall: str) -> xr.DataArray:
        is_detected = ((rates[recall] >= TARGET_RECALL) & is_calibrated).cumprod("strength") > 0
        return rates["strength"].where(is_detected & (not undefined)).min("strength")

    estimate = find_limit("recall")
    cause = undefined or xr.where(
        rates["recall"].isel(strength=0, drop=True) < TARGET_RECALL, TOO_WEAK, TOO_NOISY
    )
    return merge_variables(
        {
            "detection_limit": attach_long_name(estimate, LIMIT_LONG_NAME),
            "detection_limit_low": attach_long_name(
                find_limit("recall_high"), LIMIT_LONG_NAME + INTERVAL_LONG_NAME_SUFFIXES["_low"]
            ),
            "detection_limit_high": attach_long_name(
                find_limit("recall_low"),
                f"{LIMIT_LONG_NAME}{INTERVAL_LONG_NAME_SUFFIXES['_high']} (NaN: above the strongest)",
            ),
        },
        build_reason_variable("detection_limit", xr.where(estimate.isnull(), cause, "")),
    )
