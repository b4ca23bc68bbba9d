"""Classifies an estimate by the position of its entire 95% interval relative to the thresholds."""

from math import isnan

from dynaprobe.studies.common.thresholds import Thresholds

# The results of `classify_response` for which the entire interval is above `used_no`, without a sure overshoot.
FOLLOWING_CLASSES = ("yes or overshoots", "yes", "at least partly", "partly")


def classify_interval(
    estimate: float, low: float, high: float, *, upper: float, lower: float, between: str
) -> str:
    """Return the narrowest class that contains the interval from `low` to `high`.

    Args:
        estimate: The point estimate. NaN gives "not defined".
        low: The lower end of the interval.
        high: The upper end of the interval.
        upper: The threshold above which the class is "yes".
        lower: The threshold below which the class is "no".
        between: The name of the class between the thresholds, such as "partly".
    """
    if isnan(estimate):
        return "not defined"
    if low > upper:
        return "yes"
    if high < lower:
        return "no"
    if low >= lower:
        return between if high <= upper else f"at least {between}"
    return f"at most {between}" if high <= upper else "inconclusive"


def classify_response(estimate: float, low: float, high: float, thresholds: Thresholds) -> str:
    """Classify a normalized response or an injection gain, both of which are 1 for a correct forecast change."""
    upper, lower = thresholds.used_yes, thresholds.used_no
    if high < 0:
        return "opposed"
    if low > 2 - upper:
        return "overshoots"
    # The class "yes" is symmetric around 1, and the class "no" around 0.
    if low > upper and high > 2 - upper:
        return "yes or overshoots"
    if high < lower and low < -lower:
        return "no or opposed"
    return classify_interval(estimate, low, high, upper=upper, lower=lower, between="partly")
