"""Requests for a few concepts each, with a JSON schema that admits only valid rules.

A small language model can neither follow the free-form prompt nor write thresholds that pass the filter. So each
request concerns one column in one scope, and its schema lists the rules from which the model chooses.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dynaprobe.studies.concepts.profiles import describe_spans, format_threshold, list_scope_channels
from dynaprobe.studies.concepts.rule_language import quote_channel
from dynaprobe.studies.concepts.summaries import SCOPES, STATISTICS
from dynaprobe.studies.concepts.templates import build_calendar_entries, build_relative_entries

MAX_BATCH_SIZE, MAX_DEFINITION_LENGTH = 6, 100
NAME_PATTERN = "^[a-z][a-z0-9_]{2,31}$"
BATCH_STATISTICS = ("mean", "max", "min", "last", "range", "shift", "curvature")
# A comparison with these training quantiles holds for 15% to 50% of the spans, unless values are tied.
THRESHOLDS = ((">", 0.5), (">", 0.85), ("<", 0.25))
HOUR_RULES = ("hour < 6", "6 <= hour < 12", "12 <= hour < 18", "hour >= 18")


@dataclass(frozen=True)
class ConceptRequest:
    """The first message of one exchange with a language model, and the JSON schema of its reply."""

    prompt: str
    schema: dict[str, object]


def build_object_schema(properties: dict[str, object]) -> dict[str, object]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def build_batch_requests(
    profiles: xr.Dataset, counts: Mapping[str, int], description: str = ""
) -> list[ConceptRequest]:
    """Return one request per scope and subject, which is a column or the calendar.

    Together they ask for about `counts[scope]` concepts, unless there are too few columns for that.
    """
    channels, requests = list_scope_channels(profiles, "lookback"), []
    target = quote_channel(channels[0])
    correlations = zip(channels[1:], profiles["correlation"].values[0, 1:], strict=True)
    # All prompts start with this text, so a server can reuse its computation.
    introduction = [
        f"A model will forecast {target} from concepts that a person can read. {description}".strip(),
        "A concept has a rule, a short snake_case name, and a definition in a few words. The statistics are:",
        *(f"- {name}: {STATISTICS[name].meaning}" for name in BATCH_STATISTICS),
        f"Median correlation of each covariate with {target}: "
        + (
            ", ".join(f"{quote_channel(name)} {value:.2f}" for name, value in correlations) or "there is none"
        ),
    ]
    for scope in SCOPES:
        rules_by_subject = {
            quote_channel(channel): list(dict.fromkeys(_list_column_rules(profiles, scope, channel)))
            for channel in list_scope_channels(profiles, scope)
        }
        if calendar_rules := [rule for _, _, rule in build_calendar_entries(profiles, scope)]:
            rules_by_subject["the calendar"] = [*calendar_rules, *HOUR_RULES * (scope == "subwindow")]
        for subject, rules in rules_by_subject.items():
            count = min(-(-counts[scope] // len(rules_by_subject)), MAX_BATCH_SIZE, len(rules))
            lines = [
                *introduction,
                f"These rules describe {subject} in {describe_spans(profiles)[scope]}:",
                "; ".join(rules),
                f"Choose the {count} different rules that help most to forecast {target}. Name and define each.",
                f'Reply with JSON alone: {{"{scope}": [{{"rule": …, "name": …, "definition": …}}]}}',
            ]
            requests.append(ConceptRequest("\n".join(lines), _build_batch_schema(scope, rules, count)))
    return requests


def _list_column_rules(profiles: xr.Dataset, scope: str, channel: str) -> Iterator[str]:
    if channel == profiles["channel"].values[0] and profiles.attrs["unstable_level"]:
        yield from (rule for _, _, rule in build_relative_entries(channel))
        return
    for statistic in BATCH_STATISTICS:
        quantiles = profiles["value"].sel(scope=scope, channel=channel, statistic=statistic)
        spread = float(np.ptp(quantiles.values))
        if not spread and STATISTICS[statistic].kind != "level":
            continue
        for operator, level in THRESHOLDS:
            value = float(quantiles.sel(quantile=level))
            if operator == ">" or value > quantiles.min():
                yield f"{statistic}({quote_channel(channel)}) {operator} {format_threshold(value, 10 * spread)}"


def _build_batch_schema(scope: str, rules: Sequence[str], count: int) -> dict[str, object]:
    # The rule comes first, so that the model writes the name and the definition after choosing it.
    concept = build_object_schema(
        {
            "rule": {"type": "string", "enum": list(rules)},
            "name": {"type": "string", "pattern": NAME_PATTERN},
            "definition": {"type": "string", "pattern": f"^[A-Za-z0-9 ,.%()-]{{1,{MAX_DEFINITION_LENGTH}}}$"},
        }
    )
    return build_object_schema(
        {scope: {"type": "array", "items": concept, "minItems": count, "maxItems": count}}
    )
