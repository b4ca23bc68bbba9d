"""Concepts for any table without a language model: thresholds at the training quantiles."""

import re
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynaprobe.studies.concepts.profiles import format_threshold, list_scope_channels
from dynaprobe.studies.concepts.rule_language import quote_channel
from dynaprobe.studies.concepts.sources import TEMPLATE_ORIGIN
from dynaprobe.studies.concepts.summaries import SCOPES
from dynaprobe.studies.concepts.vocabulary import MAX_CONCEPTS, Concept, Vocabulary, make_unique_name

# Name: the statistic, the quantile that it is compared with, and the definition.
TEMPLATES = {
    "high": ("mean", 0.6, "{} is high on average"),
    "very_high": ("mean", 0.85, "{} is very high on average"),
    "low": ("mean", 0.25, "{} is low on average"),
    "high_of_late": ("recent", 0.6, "{} is high towards the end"),
    "starts_high": ("first", 0.75, "{} starts high"),
    "ends_high": ("last", 0.75, "{} ends high"),
    "ends_low": ("last", 0.25, "{} ends low"),
    "rising": ("shift", 0.6, "{} gains more than usual from the first half to the second"),
    "hump": ("curvature", 0.25, "{} bends downward"),
    "unsteady": ("range", 0.75, "{} spans a wide range"),
    "peaks_late": ("peak_position", 0.6, "{} peaks late"),
}
TARGET = ("ends_high", "ends_low", "high", "rising", "hump", "unsteady")
# For a target with an unstable level. These rules depend on neither its level nor its scale.
RELATIVE_TARGET = {
    "ends_above_mean": ("{} ends above its mean", "(last({0}) - mean({0})) / std({0}) > 0"),
    "up_of_late": ("{} is above its mean towards the end", "(recent({0}) - mean({0})) / std({0}) > 0"),
    "just_rose": ("{} ends above its recent level", "(last({0}) - recent({0})) / std({0}) > 0"),
    "ends_high": ("{} ends far above its mean", "(last({0}) - mean({0})) / std({0}) > 0.8"),
    "ends_low": ("{} ends far below its mean", "(last({0}) - mean({0})) / std({0}) < -0.8"),
    "rising": ("{} gains from the first half to the second", "shift({0}) / std({0}) > 0.2"),
    "peaks_late": ("{} peaks late", "peak_position({0}) > 0.6"),
}
# In a shorter training split, the seasons cannot be distinguished from a drift.
MIN_SEASONAL_DAYS = 730
COVARIATES = {
    "lookback": ("high_of_late", "rising", "high", "ends_high", "hump"),
    "subwindow": ("high", "rising", "very_high", "low", "hump", "starts_high", "ends_high", "unsteady"),
    "global": ("high", "rising", "low", "unsteady", "hump", "peaks_late"),
}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SEASONS = ("December to February", "March to May", "June to August", "September to November")
PREFIXES = {"lookback": "past_", "subwindow": "", "global": "overall_"}

type Entry = tuple[str, str, str]  # name, definition and rule


def build_template_concepts(profiles: xr.Dataset) -> Vocabulary:
    """Return more concepts than are needed, in order of priority, for the filter to select from."""
    channels = list(map(str, profiles["channel"].values))
    covariates_by_correlation = [
        channels[1 + i] for i in np.argsort(-np.abs(profiles["correlation"].values[0, 1:]), kind="stable")
    ]
    concepts: dict[str, Concept] = {}
    for scope in SCOPES:
        quantiles = profiles["value"].sel(scope=scope)
        entries = list(_build_target_entries(profiles, channels[0])) if scope == "lookback" else []
        entries += build_calendar_entries(profiles, scope)
        entries += [
            _fill_template(name, quantiles, channel)
            for name in COVARIATES[scope]
            for channel in covariates_by_correlation
            if channel in list_scope_channels(profiles, scope)
        ]
        for name, definition, rule in entries[: MAX_CONCEPTS // len(SCOPES)]:
            unique_name = make_unique_name(PREFIXES[scope] + name, concepts)
            concepts[unique_name] = Concept.parse(scope, unique_name, f"{definition}.", rule, channels)
    return Vocabulary(tuple(concepts.values()), TEMPLATE_ORIGIN)


def _to_identifier(channel: str) -> str:
    return re.sub(r"[^\w.]+", "_", channel).strip("_.")[:40] or "channel"


def _fill_template(name: str, quantiles: xr.DataArray, channel: str) -> Entry:
    statistic, level, definition = TEMPLATES[name]
    channel_quantiles = quantiles.sel(channel=channel, statistic=statistic)
    value, lowest, highest = (
        float(x) for x in (channel_quantiles.sel(quantile=level), *channel_quantiles[[0, -1]])
    )
    operator = ">" if level > 0.5 else "<"
    # A flag that is often set has no value above this quantile.
    if name == "high" and lowest < value == highest:
        operator = ">="
    rule = f"{statistic}({quote_channel(channel)}) {operator} {format_threshold(value, highest - lowest)}"
    return f"{_to_identifier(channel)}_{name}", definition.format(channel), rule


def build_relative_entries(target: str) -> Iterator[Entry]:
    for suffix, (definition, rule) in RELATIVE_TARGET.items():
        yield (
            f"{_to_identifier(target)}_{suffix}",
            definition.format(target),
            rule.format(quote_channel(target)),
        )


def _build_target_entries(profiles: xr.Dataset, target: str) -> Iterator[Entry]:
    identifier, name = _to_identifier(target), quote_channel(target)
    if profiles.attrs["unstable_level"]:
        yield from build_relative_entries(target)
        return
    quantiles = profiles["value"].sel(scope="lookback")
    yield f"{identifier}_ends_above_mean", f"{target} ends above its mean", f"last({name}) > mean({name})"
    yield (
        f"{identifier}_up_of_late",
        f"{target} is above its mean towards the end",
        f"recent({name}) > mean({name})",
    )
    yield f"{identifier}_just_rose", f"{target} ends above its recent level", f"last({name}) > recent({name})"
    yield from (_fill_template(template, quantiles, target) for template in TARGET)


def build_calendar_entries(profiles: xr.Dataset, scope: str) -> Iterator[Entry]:
    """Yield the calendar concepts. The look-back's weekday determines the weekdays of the horizon."""
    if not profiles.attrs["dated"]:
        return
    if scope == "global":
        if not profiles.attrs["unstable_level"] or profiles.attrs["day_count"] >= MIN_SEASONAL_DAYS:
            yield from ((f"season_{n}", f"It starts in {s}", f"season == {n}") for n, s in enumerate(SEASONS))
        return
    # A look-back can span several days, so the name states that the first is meant.
    prefix, span = ("starts_on_", "look-back") if scope == "lookback" else ("", "sub-window")
    for n, day in enumerate(WEEKDAYS):
        yield prefix + day.lower(), f"The {span} starts on a {day}", f"weekday == {n}"
