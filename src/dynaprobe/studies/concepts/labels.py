"""Label windows by the concepts' rules, and filter out rare, common and duplicate concepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.special import expit

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.concepts.rule_language import (
    COMPARISONS,
    RuleNode,
    evaluate_condition,
    evaluate_expression,
)
from dynaprobe.studies.concepts.summaries import CALENDAR, SCOPES, ScopeSummaries
from dynaprobe.studies.concepts.vocabulary import Concept, Vocabulary
from dynaprobe.studies.concepts.windows import ConceptWindows

DEFAULT_CONCEPT_COUNTS = {"lookback": 20, "subwindow": 50, "global": 20}
POSITIVE_RATE_RANGE = (0.10, 0.65)
# The Jaccard index above which two concepts are duplicates.
MAX_OVERLAP = 0.9
# A comparison that equals its threshold more often than this, as "rain > 0" does, gets binary labels.
MAX_TIE_FRACTION = 0.05
SHARPNESS = 2.0

type Labels = dict[str, Array]  # by scope, each of shape (window, span, concept)


@dataclass(frozen=True)
class FilterDecision:
    """`rate` is the fraction of training spans where the concept holds. `dropped` is the reason, or empty."""

    concept: Concept
    rate: float
    dropped: str


def filter_concepts(
    vocabulary: Vocabulary, train: ConceptWindows, sub_windows: int, counts: Mapping[str, int] | None = None
) -> list[FilterDecision]:
    """Decide which concepts to keep, with at most `counts` per scope. Earlier concepts take precedence."""
    decisions = []
    min_rate, max_rate = POSITIVE_RATE_RANGE
    for scope in SCOPES:
        summaries, accepted = ScopeSummaries(train, scope, sub_windows), dict[str, Array]()
        for concept in vocabulary.select_scope(scope):
            if past_covariates := sorted(concept.channels - set(summaries.channels)):
                reason = f'reads the past covariate "{past_covariates[0]}" over the horizon'
                decisions.append(FilterDecision(concept, np.nan, reason))
                continue
            holds = evaluate_condition(concept.tree, summaries) > 0.5
            rate, dropped = float(holds.mean()), ""
            if not min_rate <= rate <= max_rate:
                dropped = f"holds for {rate:.1%} of training spans, outside {min_rate:.0%} to {max_rate:.0%}"
            elif duplicate := next(
                (name for name, other in accepted.items() if _are_near_duplicates(holds, other)), None
            ):
                dropped = f"nearly the same as {duplicate}"
            elif counts and len(accepted) >= counts[scope]:
                dropped = f"comes after the first {counts[scope]}"
            else:
                accepted[concept.name] = holds
            decisions.append(FilterDecision(concept, rate, dropped))
    return decisions


def select_accepted(vocabulary: Vocabulary, decisions: Sequence[FilterDecision]) -> Vocabulary:
    accepted = vocabulary.with_concepts(decision.concept for decision in decisions if not decision.dropped)
    if not accepted.concepts:
        example = f" For example, {decisions[0].concept.name} {decisions[0].dropped}." if decisions else ""
        raise DynaprobeError(
            f"None of the {len(decisions)} usable concepts passes the filter.{example} Change the rules."
        )
    return accepted


def get_drop_reasons(filter_table: xr.Dataset) -> dict[str, str]:
    """Return the reason for each concept that a result of `build_filter_table` marks as dropped."""
    return {str(name): reason for name, reason in filter_table["dropped"].to_series().items() if reason}


def build_filter_table(decisions: Sequence[FilterDecision]) -> xr.Dataset:
    variables = {
        "rate": (
            "concept",
            [decision.rate for decision in decisions],
            {"long_name": "share of training spans where it holds"},
        ),
        "dropped": (
            "concept",
            [decision.dropped for decision in decisions],
            {"long_name": "why it was dropped, if it was"},
        ),
    }
    return xr.Dataset(variables, {"concept": [decision.concept.name for decision in decisions]})


def _are_near_duplicates(first: Array, second: Array) -> bool:
    """Return whether `first` overlaps `second`, or its negation, by more than MAX_OVERLAP."""
    count = np.count_nonzero
    return any(
        count(first & candidate) > MAX_OVERLAP * count(first | candidate) for candidate in (second, ~second)
    )


def _compute_margin(comparison: RuleNode, summaries: ScopeSummaries) -> Array:
    left, right = (evaluate_expression(operand, summaries) for operand in comparison.operands)
    with np.errstate(all="ignore"):
        return left - right if ">" in comparison.name else right - left


def _list_comparisons(concept: Concept) -> list[RuleNode]:
    return [node for node in concept.tree.walk() if node.name in COMPARISONS]


def compute_margin_scales(
    vocabulary: Vocabulary, train: ConceptWindows, sub_windows: int
) -> dict[str, list[float]]:
    """Return the mean absolute deviation of each comparison's margin, by concept; 0 means binary."""

    def compute_scale(comparison: RuleNode, summaries: ScopeSummaries) -> float:
        margin = _compute_margin(comparison, summaries)
        margin = margin[np.isfinite(margin)]
        discrete = comparison.name in ("==", "!=") or any(node.name in CALENDAR for node in comparison.walk())
        if discrete or not margin.size or (margin == 0).mean() > MAX_TIE_FRACTION:
            return 0.0
        return float(np.abs(margin - np.median(margin)).mean())

    summaries = {scope: ScopeSummaries(train, scope, sub_windows) for scope in SCOPES}
    return {
        concept.name: [compute_scale(node, summaries[concept.scope]) for node in _list_comparisons(concept)]
        for concept in vocabulary.concepts
    }


def compute_labels(
    vocabulary: Vocabulary,
    windows: ConceptWindows,
    sub_windows: int,
    scales: Mapping[str, Sequence[float]] | None = None,
) -> Labels:
    """Return binary labels, or with `scales`, degrees that cross 0.5 at the rule's threshold."""

    def label_concept(concept: Concept, summaries: ScopeSummaries) -> Array:
        comparison_scales = (
            dict(zip(_list_comparisons(concept), scales[concept.name], strict=True)) if scales else {}
        )

        def compute_degree(comparison: RuleNode) -> Array:
            if not comparison_scales.get(comparison):
                return evaluate_condition(comparison, summaries)
            logit = SHARPNESS * np.arcsinh(
                _compute_margin(comparison, summaries) / comparison_scales[comparison]
            )
            return np.nan_to_num(expit(logit)).astype(np.float32)

        return evaluate_condition(concept.tree, summaries, compute_degree)

    labels = {}
    for scope in SCOPES:
        if concepts := vocabulary.select_scope(scope):
            summaries = ScopeSummaries(windows, scope, sub_windows)
            labels[scope] = np.stack([label_concept(concept, summaries) for concept in concepts], -1)
    return labels


def depends_on_target_level(vocabulary: Vocabulary, windows: ConceptWindows) -> bool:
    """Return whether adding a constant to the target changes a look-back concept, apart from rounding at ties."""
    past = windows.past.copy()
    past[:, :, 0] += np.ptp(past[:, :, 0])
    original, shifted = (
        ScopeSummaries(batch, "lookback", 1) for batch in (windows, replace(windows, past=past))
    )
    return any(
        np.mean(evaluate_condition(concept.tree, original) != evaluate_condition(concept.tree, shifted))
        > MAX_TIE_FRACTION
        for concept in vocabulary.select_scope("lookback")
    )


def compute_label_statistics(labels: Labels) -> tuple[list[float], list[float], list[float]]:
    """Return the mean, the 1% quantile and the 99% quantile of each concept's labels."""
    columns = [
        scope_labels.reshape(-1, scope_labels.shape[-1]).astype(float) for scope_labels in labels.values()
    ]
    lowest, highest = np.hstack(
        [np.quantile(scope_labels, (0.01, 0.99), axis=0) for scope_labels in columns]
    ).tolist()
    means = np.hstack([scope_labels.mean(0) for scope_labels in columns]).tolist()
    return means, lowest, highest
