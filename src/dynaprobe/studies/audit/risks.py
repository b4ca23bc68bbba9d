"""Words the weaknesses of a model in plain language."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite

from dynaprobe.studies.audit.config import REFERENCE_MODEL
from dynaprobe.studies.audit.schema import Backtest, Interval, ModelResult
from dynaprobe.studies.audit.wording import format_number, format_percent, format_steps, format_time
from dynaprobe.studies.common.formatting import join_words
from dynaprobe.studies.common.thresholds import Thresholds

# A difference must be statistically clear and at least this large to be a risk.
MIN_COVERAGE_ERROR = 0.05
MIN_BIAS_FRACTION = 0.2
MIN_LOSING_FRACTION = 0.1
MIN_REVERSED_FRACTION = 0.05
MIN_WORST_WINDOW_RATIO = 3


def describe_injection(
    subject: str, raw_gain: Interval, gain: Interval, thresholds: Thresholds, *, is_trend: bool
) -> tuple[str, bool]:
    """Return a sentence on how a forecast follows the added `subject`, and whether that is a risk.

    `raw_gain` is the fraction of the component that the forecast follows, and `gain` the fraction of its shape.
    """
    if not isfinite(raw_gain.value):
        return f"The response to {subject} is undefined.", False
    if raw_gain.value <= -MIN_REVERSED_FRACTION and not raw_gain.high >= 0:
        return f"Moves against {subject}, by {format_percent(-raw_gain.value)} of its size.", True
    text = f"Follows {max(raw_gain.value, 0):z.0%} of {subject}"
    is_risk = not thresholds.used_yes <= raw_gain.value <= 2 - thresholds.used_yes
    if is_trend and raw_gain.value > thresholds.used_no and gain.high < thresholds.used_no:
        return f"{text}, then {'drifts back' if gain.high < 0 else 'levels off'}.", True
    return f"{text}.", is_risk


def name_component(component: str, period: int | None, frequency: str) -> str:
    """Return what was added, as the object of a sentence."""
    if period:
        return f"a new pattern that repeats every {format_steps(period, frequency)}"
    return "a new trend's rise" if component == "trend" else "a new cycle of arbitrary length"


def list_risks(
    model: ModelResult,
    metrics: Mapping[str, float],
    backtest: Backtest,
    windows: Sequence[tuple[float, str, str]],
    target_count: int,
) -> list[str]:
    """Return the risks of deploying `model`, the most important first.

    Args:
        model: The model's result.
        metrics: Its pooled metrics.
        backtest: The protocol.
        windows: The MASE, the series and the first time of some windows, including the model's worst.
        target_count: The number of target columns.
    """
    return [
        *_describe_mismatch(model, backtest),
        *_describe_calibration(model),
        # The bias of several columns would mix their units.
        *(_describe_bias(metrics) if target_count == 1 else ()),
        *_describe_losing_series(model, backtest),
        *_describe_covariates(model),
        *(score.text for score in model.injection if score.is_risk),
        *_describe_worst_window(windows, metrics["mase"]),
    ]


def _describe_mismatch(model: ModelResult, backtest: Backtest) -> Iterator[str]:
    if model.frequency_mismatch:
        yield "Was not pretrained on data of this frequency."
    if model.padded_window_count:
        yield (
            f"Needs more history than {model.padded_window_count:,} of the {backtest.scored_window_count:,} "
            "forecasts had, so their history was padded with a constant."
        )


def _describe_calibration(model: ModelResult) -> Iterator[str]:
    band = model.calibration[-1]
    coverage = band.coverage
    if not isfinite(coverage.value):
        yield "Gives a single forecast, with no band that shows its uncertainty."
    elif (
        abs(coverage.value - band.level) >= MIN_COVERAGE_ERROR
        and not coverage.low <= band.level <= coverage.high
    ):
        yield (
            f"Its bands are too {'narrow' if coverage.value < band.level else 'wide'}: the band meant to hold "
            f"{band.level:.0%} of the actual values held {coverage.value:.0%}."
        )


def _describe_bias(metrics: Mapping[str, float]) -> Iterator[str]:
    bias = metrics["bias"]
    if metrics["bias_low"] * metrics["bias_high"] > 0 and abs(bias) >= MIN_BIAS_FRACTION * metrics["mae"]:
        yield f"Forecasts too {'high' if bias > 0 else 'low'}, by {format_number(abs(bias))} per step on average."


def _describe_losing_series(model: ModelResult, backtest: Backtest) -> Iterator[str]:
    comparison = model.comparisons.get(REFERENCE_MODEL)
    if comparison and backtest.series_count > 1 and 1 - comparison.win_rate >= MIN_LOSING_FRACTION:
        yield f"Is no better than {REFERENCE_MODEL} in {format_percent(1 - comparison.win_rate)} of the series."


def _describe_covariates(model: ModelResult) -> Iterator[str]:
    if harmful := [name for name, importance in model.covariates.items() if importance.effect == "hurts"]:
        yield f"Forecasts better without {' or without '.join(harmful)}."
    if model.ignored_inputs:
        kinds = join_words(kind.removesuffix("_covariates") for kind in model.ignored_inputs)
        yield f"Cannot read your {kinds} covariates, the extra columns that you named, so its forecast ignores them."


def _describe_worst_window(windows: Sequence[tuple[float, str, str]], mean_mase: float) -> Iterator[str]:
    mase, series, time = max(windows, default=(0, "", ""))
    if mase >= MIN_WORST_WINDOW_RATIO * mean_mase > 0:
        yield (
            f"Its worst forecast, for {series} from {format_time(time)}, had {format_number(mase / mean_mase, 2)} "
            "times its average error."
        )
