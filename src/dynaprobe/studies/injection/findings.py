"""Words the injection study's results. The report and `dynaprobe audit` show the same findings.

The uncentered gain, `raw_gain`, scores the forecast's entire change, and determines the main verdict. The centered
gain, `gain`, scores only the shape of that change within the horizon. Older result files have only the latter.
"""

from collections.abc import Iterator, Mapping
from math import isnan

import xarray as xr

from dynaprobe.models.forecaster import NO_FORECAST
from dynaprobe.series.io.patterns import format_count
from dynaprobe.studies.common.classification import FOLLOWING_CLASSES, classify_response
from dynaprobe.studies.common.formatting import (
    WORSE_THAN_NO_CHANGE,
    Estimate,
    group_by_answer,
    join_words,
    list_reasons,
)
from dynaprobe.studies.common.report_elements import Finding
from dynaprobe.studies.common.thresholds import Thresholds

type ByStrength[T] = Mapping[str, T]

LEGEND = (
    "The uncentered gain is the fraction of the added component that the forecast follows: 1 is all of it, 0 is "
    "none, and a negative gain is the opposite direction. The centered gain first subtracts the mean over the "
    "horizon, so it scores only the shape, which for a trend is the slope. Probe r is the correlation of a linear "
    "probe of the model's hidden states with the component's slope or frequency, and raw r is that of a probe of "
    "statistics of the series. Strength is the component's RMS, in standard deviations of the context. Brackets "
    "hold 95% intervals."
)
NO_INTERVAL = "no interval"
# The predicate for each class of gain. The placeholder is the component, or its shape.
CLASS_PHRASES = {
    "overshoots": "overshoots {}",
    "yes or overshoots": "follows or overshoots {}",
    "yes": "follows {}",
    "at least partly": "at least partly follows {}",
    "partly": "partly follows {}",
    "at most partly": "at most partly follows {}",
    "no": "follows little or none of {}",
    "no or opposed": "does not follow {}",
    "opposed": "reverses {}",
    "inconclusive": "is too variable for a verdict on {}",
    NO_INTERVAL: "has no verdict on {} without an interval",
    "not defined": "has no gain for {}",
}
GAIN_NAMES = {"raw_gain": "uncentered gain", "gain": "centered gain"}
SHAPE_NAMES = {"trend": "the trend's slope", "sinusoid": "the sinusoid's shape"}
COMPARISON_PHRASES = {
    "higher": "is higher",
    "lower": "is lower",
    "unclear": "does not clearly differ",
    "unknown": "cannot be compared without an interval",
}
SKIP_CAUSES = {"gap": "a gap", "missing": "a missing value", "flat": "a constant context"}
# Rounding errors are several orders of magnitude smaller.
MAX_GAIN_WITHOUT_INJECTION = 0.01


def build_findings(table: xr.Dataset, thresholds: Thresholds) -> list[Finding]:
    """Describe each data set of `table`, each model's result on it, and each further model against the first."""
    findings = []
    base, *other_models = table["model"].values.tolist()
    for dataset in table["dataset"].values.tolist():
        scores = table.sel(dataset=dataset).sortby("strength")
        findings.append(Finding(dataset, list(_describe_dataset(scores))))
        for model in (base, *other_models):
            findings.append(
                Finding(f"{model} on {dataset}", list(_describe_model(scores.sel(model=model), thresholds)))
            )
        for model in other_models if "gain_difference" in table else ():
            if NO_FORECAST not in list_reasons(scores.sel(model=[base, model]), "gain"):
                lines = list(_describe_comparison(scores.sel(model=model, other_model=base)))
                findings.append(Finding(f"{model} minus {base} on {dataset}, on the same windows", lines))
    return findings


def classify_gain(gain: Estimate, thresholds: Thresholds) -> str:
    """Return the key of `CLASS_PHRASES` for a gain and its interval."""
    return NO_INTERVAL if isnan(gain.low) and not isnan(gain.value) else classify_response(*gain, thresholds)


def has_values(table: xr.Dataset, name: str) -> bool:
    """Return whether `table` has the variable `name`, with at least one value that is not NaN."""
    return name in table and bool(table[name].notnull().any())


def _describe_dataset(scores: xr.Dataset) -> Iterator[str]:
    skipped = [
        f"{count:,} for {text}"
        for cause, text in SKIP_CAUSES.items()
        if (count := int(scores[f"skipped_{cause}"]))
    ]
    skipped_text = f" Windows skipped: {join_words(skipped)}." if skipped else ""
    yield f"{format_count(int(scores['channels']), 'channel')}; {scores['window_notes'].item()}{skipped_text}"
    if notes := scores["notes"].item():
        yield notes
    for reason in list_reasons(scores, "gain"):
        if reason != NO_FORECAST:
            yield f"No interval for the gains: {reason}."


def _describe_model(scores: xr.Dataset, thresholds: Thresholds) -> Iterator[str]:
    if "model_notes" in scores and (notes := scores["model_notes"].item()):
        yield f"Warning: {notes}"
    gain_reasons, has_probe = list_reasons(scores, "gain"), has_values(scores, "probe_r")
    has_forecast = gain_reasons != [NO_FORECAST]
    if not has_forecast:
        yield f"No gain: {NO_FORECAST}."
    labels = GAIN_NAMES | ({"probe_r": "probe r", "probe_r_raw": "raw r"} if has_probe else {})
    for component in scores["component"].values.tolist():
        component_scores = scores.sel(component=component)
        sentences = list(_describe_forecast(component_scores, component, thresholds)) if has_forecast else []
        yield " ".join(
            [f"{component.capitalize()}:", *sentences, *_format_at_max_strength(component_scores, labels)]
        )
    if has_values(scores, "gain") and not has_values(scores, "raw_gain"):
        yield (
            "This result has only the centered gain, so it does not show whether the forecast follows the "
            "component's level. Run the study again to add the uncentered gain."
        )
    for reason in list_reasons(scores, "probe_r"):
        if not has_probe:
            yield f"No probe: {reason}."
        elif reason not in gain_reasons:
            yield f"No interval for the probe: {reason}."
    if (
        "gain_no_injection" in scores
        and (abs(scores["gain_no_injection"]) > MAX_GAIN_WITHOUT_INJECTION).any()
    ):
        yield "Warning: its forecast changed with nothing added, so its gains are noisy. Try `dynaprobe check`."


def _describe_forecast(scores: xr.Dataset, component: str, thresholds: Thresholds) -> Iterator[str]:
    """Yield the sentences on one component: the entire change, and its shape if that has another verdict."""
    shape_classes, shape = _classify_by_strength(scores, "gain", thresholds), SHAPE_NAMES[component]
    if has_values(scores, "raw_gain"):
        classes = _classify_by_strength(scores, "raw_gain", thresholds)
        yield f"the forecast {_format_classes(classes, 'it')}."
        yield _describe_fraction(scores.isel(strength=-1), component)
        if shape_classes != classes:
            yield f"Within the horizon, it {_format_classes(shape_classes, shape)}."
    else:
        yield f"within the horizon, the forecast {_format_classes(shape_classes, shape)}."
    # A gain near 1 is compatible with a large error that is orthogonal to the component.
    if strengths := [
        strength
        for strength, error in _get_estimates(scores, "error").items()
        if error.low > 1 and shape_classes[strength] in FOLLOWING_CLASSES
    ]:
        yield f"Yet at strength {join_words(strengths)} the shape of its change is {WORSE_THAN_NO_CHANGE}."


def _describe_fraction(cell: xr.Dataset, component: str) -> str:
    gain = float(cell["raw_gain"])
    verb = "follows" if round(gain, 2) >= 0 else "reverses"
    return (
        f"At strength {float(cell['strength']):g}, it {verb} {abs(gain):.0%} of the added {component}, and moves in "
        f"the {component}'s direction in {float(cell['sign_agreement']):.0%} of the windows."
    )


def _describe_comparison(scores: xr.Dataset) -> Iterator[str]:
    labels = {
        f"{name}_difference": label
        for name, label in GAIN_NAMES.items()
        if has_values(scores, f"{name}_difference")
    }
    for component in scores["component"].values.tolist():
        component_scores, clauses = scores.sel(component=component), []
        for name, label in labels.items():
            differences = _get_estimates(component_scores, name)
            phrases = {
                strength: COMPARISON_PHRASES[difference.side] for strength, difference in differences.items()
            }
            clauses.append(f"the {label} {_format_by_strength(phrases)}")
        numbers = _format_at_max_strength(
            component_scores, {name: f"{label} difference" for name, label in labels.items()}
        )
        yield " ".join([f"{component.capitalize()}: {'; '.join(clauses)}.", *numbers])


def _get_estimates(scores: xr.Dataset, name: str) -> ByStrength[Estimate]:
    return {
        f"{strength:g}": Estimate.from_dataset(scores.sel(strength=strength), name)
        for strength in scores["strength"].values
    }


def _classify_by_strength(scores: xr.Dataset, name: str, thresholds: Thresholds) -> ByStrength[str]:
    return {
        strength: classify_gain(gain, thresholds) for strength, gain in _get_estimates(scores, name).items()
    }


def _format_classes(classes: ByStrength[str], target: str) -> str:
    return _format_by_strength(
        {strength: CLASS_PHRASES[name].format(target) for strength, name in classes.items()}
    )


def _format_by_strength(phrases: ByStrength[str]) -> str:
    groups = group_by_answer(phrases)
    if len(groups) == 1:
        (phrase,) = groups
        return (
            phrase
            if len(phrases) == 1 or phrase.endswith("without an interval")
            else f"{phrase} at every strength"
        )
    return ", and ".join(
        f"{phrase} at strength {join_words(strengths)}" for phrase, strengths in groups.items()
    )


def _format_at_max_strength(scores: xr.Dataset, labels: Mapping[str, str]) -> list[str]:
    """Return one sentence with the defined variables among `labels`, or no sentence if there are none."""
    cell = scores.isel(strength=-1)
    numbers = [
        f"{label} {Estimate.from_dataset(cell, name)}"
        for name, label in labels.items()
        if has_values(cell, name)
    ]
    return [f"Scores at strength {float(cell['strength']):g}: {', '.join(numbers)}."] if numbers else []
