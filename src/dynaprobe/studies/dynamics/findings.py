"""Classifies each parameter of each model as encoded, used, and recoverable by an edit."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from dynaprobe.stats.intervals import INTERVAL_LONG_NAME_SUFFIXES, INTERVAL_SUFFIXES, attach_long_name
from dynaprobe.studies.common.classification import FOLLOWING_CLASSES, classify_interval, classify_response
from dynaprobe.studies.common.thresholds import Thresholds

# The classes that replace one of FOLLOWING_CLASSES when the response fails a control.
WORSE_THAN_NO_RESPONSE, NOT_ABOVE_STATE_ONLY = "worse than no response", "not above state-only"


def classify_accessibility(estimate: float, low: float, high: float, thresholds: Thresholds) -> str:
    """Classify an accessibility and its interval."""
    return classify_interval(
        estimate, low, high, upper=thresholds.encoded_yes, lower=thresholds.encoded_no, between="weakly"
    )


def classify_recovery(estimate: float, low: float, high: float, thresholds: Thresholds) -> str:
    """Classify a net recovery, which overshoot and orthogonal error both reduce."""
    upper, lower = thresholds.recovered_yes, thresholds.recovered_no
    return classify_interval(estimate, low, high, upper=upper, lower=lower, between="partly")


def select_used_response(table: xr.Dataset) -> xr.Dataset:
    """Return `used_response`: `state_matched_response` where it is defined, and `response` elsewhere.

    The result has its interval and reason, and `used_pairs`, which names the kind of pairs.
    """
    is_state_matched = table.get("state_matched_response", table["response"] * np.nan).notnull()
    long_names = {
        suffix: f"response that the finding `used` classifies{text}"
        for suffix, text in INTERVAL_LONG_NAME_SUFFIXES.items()
    } | {"_reason": "why used_response is undefined, if it is"}
    selected = {}
    for suffix, long_name in long_names.items():
        if (ordinary := table.get(f"response{suffix}")) is not None:
            values = ordinary.where(~is_state_matched, table.get(f"state_matched_response{suffix}", ordinary))
            selected[f"used_response{suffix}"] = attach_long_name(values, long_name)
    pairs = xr.where(is_state_matched, "state-matched", xr.where(table["response"].notnull(), "ordinary", ""))
    return xr.Dataset(
        selected | {"used_pairs": attach_long_name(pairs, "the pairs that used_response is from")}
    )


def classify_findings(table: xr.Dataset, thresholds: Thresholds) -> xr.Dataset:
    """Return the three classifications and their flags, by (model, parameter). A missing score counts as NaN."""
    grid = table["model"].broadcast_like(table["parameter"]).transpose("model", "parameter")
    missing = xr.full_like(grid, np.nan, dtype=float)

    table = table.assign(
        select_used_response(table.assign(response=missing.fillna(table.get("response", np.nan))))
    )

    def get_column(name: str) -> xr.DataArray:
        return missing.fillna(table.get(name, np.nan))

    def classify_column(
        classify: Callable[[float, float, float, Thresholds], str], name: str, long_name: str
    ) -> xr.DataArray:
        interval = (get_column(name + suffix).values.ravel().tolist() for suffix in INTERVAL_SUFFIXES)
        classes = [
            classify(estimate, low, high, thresholds) for estimate, low, high in zip(*interval, strict=True)
        ]
        return attach_long_name(
            missing.copy(data=np.array(classes, dtype=str).reshape(missing.shape)), long_name
        )

    def build_flag(name: str, condition: xr.DataArray, long_name: str) -> xr.DataArray:
        classes = xr.where(get_column(f"{name}_low").isnull(), "", xr.where(condition, "yes", "no"))
        return attach_long_name(classes, long_name)

    is_worse = (get_column("response_error_low") > 1) | (get_column("state_matched_error_low") > 1)
    # State-matched pairs identify the parameter's use, so there only a clear shortfall in the ordinary pairs counts.
    fails_state_only = xr.where(
        table["used_pairs"] == "state-matched",
        get_column("response_above_state_only_high") < 0,
        get_column("response_above_state_only_low") <= 0,
    )
    used = classify_column(classify_response, "used_response", "")
    is_following = used.isin(FOLLOWING_CLASSES)
    used = used.where(~(is_following & fails_state_only), NOT_ABOVE_STATE_ONLY)
    used = used.where(~(is_following & is_worse), WORSE_THAN_NO_RESPONSE)
    # Above 1, a larger response is less accurate.
    is_closer_to_one = get_column("response_high") - 1 < 1 - get_column("state_only")
    return xr.Dataset(
        {
            "encoded": classify_column(classify_accessibility, "accessibility", "is the parameter encoded?"),
            "used": attach_long_name(used, "does the forecast use it?"),
            "used_pairs": table["used_pairs"].transpose("model", "parameter"),
            "recoverable": classify_column(classify_recovery, "net_recovery", "can an edit recover it?"),
            "random_weights_as_good": build_flag(
                "accessibility_above_random",
                get_column("accessibility_above_random_low") <= 0,
                "do random weights encode it as well?",
            ),
            "beats_state_only": build_flag(
                "response_above_state_only",
                (get_column("response_above_state_only_low") > 0) & is_closer_to_one,
                "does the response beat the state-only forecaster's?",
            ),
            "worse_than_no_response": build_flag(
                "response_error",
                is_worse,
                "is the forecast's change further from the true one than no change?",
            ),
            "output_only_as_good": build_flag(
                "deployed_above_output_only",
                (get_column("deployed_above_output_only_low") <= 0)
                | (get_column("error_below_output_only_low") <= 0),
                "does the output-only baseline do as well as the edit?",
            ),
        }
    )
