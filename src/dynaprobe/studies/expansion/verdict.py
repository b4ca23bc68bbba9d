"""The seven success criteria and the conclusion, computed from the results of one task with one recipe."""

from collections import Counter
from collections.abc import Sequence
from math import isnan
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynaprobe.stats.intervals import INTERVAL_SUFFIXES
from dynaprobe.studies.expansion.names import CONTROLS, EXPANDED, PLAIN, RANDOM, WHITENED

CRITERIA = (
    "improves the worst environment or regime",
    "keeps its mean utility",
    "beats the matched controls",
    "survives the swap",
    "uses concepts stably",
    "has stable, useful residual directions",
    "costs less than fine-tuning, and is as robust",
)
YES, NO, UNCLEAR, UNMEASURED = "yes", "no", "unclear", "not measured"
# In score units: the minimum gain that counts as an improvement, and the maximum acceptable losses.
MIN_GAIN, MAX_LOSS, MAX_SWAP_LOSS = 0.01, 0.02, 0.05
MIN_WEIGHT_STABILITY, MIN_OVERLAP = 0.8, 0.7

SUPPORTED = "concept–residual discovery"
CONDITIONING = "readout conditioning, not concept discovery"
NO_GAIN = f"no clear gain; at most {CONDITIONING}"
WORSE = "worse than the plain head in the worst environment"
INCONCLUSIVE = "too variable to tell from whitened or random coordinates"
UNMET = "beats whitened and random coordinates, but does not clearly meet every criterion"
INCOMPLETE = "beats whitened and random coordinates, and meets every criterion that was measured"
NO_SKILL = "no verdict: no head clearly beats a constant guess"


class ScoreInterval(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        # One decimal more than the thresholds have.
        return "{:z.3f} [{:z.3f}, {:z.3f}]".format(*self)


class CriterionResult(NamedTuple):
    answer: str
    evidence: str


def evaluate_criteria(results: xr.Dataset) -> list[CriterionResult]:
    """Return the answer and its evidence for each of CRITERIA."""
    baseline, expanded = results.sel(head=PLAIN), results.sel(head=EXPANDED)
    mean = _read_interval(baseline, "mean_advantage")
    outcomes = [
        _evaluate_robustness(baseline),
        CriterionResult(_compare_with_threshold(mean, -MAX_LOSS), f"mean score {mean} against {PLAIN}"),
        _evaluate_controls(results),
        _evaluate_swap(expanded),
        _evaluate_weight_stability(expanded),
        _evaluate_directions(results),
        _evaluate_cost(expanded),
    ]
    if _has_skill(expanded):
        return outcomes
    # A head at chance level meets some criteria trivially, so none of its answers is "yes".
    caveat = f"; but {EXPANDED} does not clearly beat a constant guess"
    return [
        CriterionResult(UNCLEAR, outcome.evidence + caveat) if outcome.answer == YES else outcome
        for outcome in outcomes
    ]


def derive_conclusion(results: xr.Dataset) -> str:
    """Return the first conclusion that applies, from NO_SKILL to SUPPORTED."""
    answers = [outcome.answer for outcome in evaluate_criteria(results)]
    baseline, *advantages = _read_advantages(results, PLAIN, WHITENED, RANDOM)
    if not _has_skill(results):
        return NO_SKILL
    if baseline.high < 0:
        return WORSE
    if answers[0] != YES:
        return NO_GAIN
    if min(advantage.value for advantage in advantages) < MIN_GAIN:
        return CONDITIONING
    if any(_classify_gain(advantage) != YES for advantage in advantages):
        return INCONCLUSIVE
    unmeasured = [str(number) for number, answer in enumerate(answers, 1) if answer == UNMEASURED]
    suffix = f" ({UNMEASURED}: {', '.join(unmeasured)})" if unmeasured else ""
    return (UNMET if {NO, UNCLEAR} & set(answers) else INCOMPLETE if unmeasured else SUPPORTED) + suffix


def describe_attribution(results: xr.Dataset) -> str:
    """Describe the separate contributions of c and r. The controls include c, so the criteria isolate only r."""
    baseline, with_concepts, concepts_only = _read_advantages(results, PLAIN, "[f;c]", "[c]")
    return (
        f"in the worst environment, adding c to f gives {baseline.value - with_concepts.value:z.3f} "
        f"and adding r then {with_concepts}; {EXPANDED} less [c] alone is {concepts_only}"
    )


def format_answer_counts(answers: Sequence[str]) -> str:
    """Format the number of tasks with each answer or conclusion, in decreasing order of frequency."""
    counts = Counter(answers).most_common()
    return "; ".join(f"{answer} ({count} of {len(answers)} tasks)" for answer, count in counts)


def _read_interval(cell: xr.Dataset, name: str) -> ScoreInterval:
    return ScoreInterval(*(float(cell[name + suffix]) for suffix in INTERVAL_SUFFIXES))


def _read_advantages(results: xr.Dataset, *heads: str) -> list[ScoreInterval]:
    """Return the expanded head's advantage over each of `heads` in the worst environment."""
    intervals = results[[f"worst_advantage{suffix}" for suffix in INTERVAL_SUFFIXES]]
    return [_read_interval(intervals.sel(head=head), "worst_advantage") for head in heads]


def _has_skill(results: xr.Dataset) -> bool:
    """Return whether any head in `results` clearly beats a constant prediction, in distribution or on average."""
    lower_bounds = np.fmax(results["environment_score_low"].isel(environment=0), results["mean_utility_low"])
    return bool(np.any(lower_bounds > results["chance_score"]))


def _compare_with_threshold(estimate: ScoreInterval, threshold: float) -> str:
    if isnan(estimate.value):
        return UNMEASURED
    return YES if estimate.low > threshold else NO if estimate.high < threshold else UNCLEAR


def _classify_gain(advantage: ScoreInterval) -> str:
    return (
        YES
        if advantage.low > 0 and advantage.value >= MIN_GAIN
        else NO
        if advantage.high < MIN_GAIN
        else UNCLEAR
    )


def _combine_answers(answers: Sequence[str]) -> str:
    return next((answer for answer in (NO, UNMEASURED, UNCLEAR) if answer in answers), YES)


def _evaluate_robustness(baseline: xr.Dataset) -> CriterionResult:
    answers, texts, seed_count = [], [], baseline.sizes["seed"]
    for name, scope in (("worst", "environment"), ("regime", "regime")):
        advantage, seeds_leading = (
            _read_interval(baseline, f"{name}_advantage"),
            int(baseline[f"{name}_seeds_ahead"]),
        )
        answers.append(
            UNCLEAR
            if _classify_gain(advantage) == YES and seeds_leading < seed_count
            else _classify_gain(advantage)
        )
        texts.append(
            f"worst {scope} {advantage} against {PLAIN}, ahead in {seeds_leading} of {seed_count} seeds"
        )
    return CriterionResult(
        next(answer for answer in (YES, UNCLEAR, NO) if answer in answers), "; ".join(texts)
    )


def _evaluate_controls(results: xr.Dataset) -> CriterionResult:
    advantages = dict(zip(CONTROLS, _read_advantages(results, *CONTROLS), strict=True))
    strongest = min(advantages, key=lambda head: advantages[head].value)
    beaten = (
        ", ".join(head for head, advantage in advantages.items() if _classify_gain(advantage) == YES)
        or "none"
    )
    evidence = f"worst environment {advantages[strongest]} against {strongest}, the strongest; clearly beats {beaten}"
    return CriterionResult(
        _combine_answers([_classify_gain(advantage) for advantage in advantages.values()]), evidence
    )


def _evaluate_swap(expanded: xr.Dataset) -> CriterionResult:
    loss, nuisance = _read_interval(expanded, "swap_loss"), _read_interval(expanded, "nuisance_loss")
    nuisance_text = "" if isnan(nuisance.value) else f"; loses {nuisance} to an added nuisance"
    if isnan(loss.value):
        return CriterionResult(UNMEASURED, f"no windows have a known shortcut swapped{nuisance_text}")
    change = ScoreInterval(-loss.value, -loss.high, -loss.low)
    return CriterionResult(
        _compare_with_threshold(change, -MAX_SWAP_LOSS),
        f"loses {loss} when the shortcut is swapped{nuisance_text}",
    )


def _evaluate_weight_stability(expanded: xr.Dataset) -> CriterionResult:
    stability, layer_count = (
        _read_interval(expanded, "weight_stability"),
        len(set(expanded["chosen_layer"].values)),
    )
    evidence = f"cosine between seeds' concept weights {stability}; layers chosen by the seeds: {layer_count}"
    return CriterionResult(_compare_with_threshold(stability, MIN_WEIGHT_STABILITY), evidence)


def _evaluate_directions(results: xr.Dataset) -> CriterionResult:
    overlap = _read_interval(
        results.isel(environment=results["subspace_overlap"].argmin("environment")), "subspace_overlap"
    )
    offered = results["offered"].sel(vocabulary="all")
    evidence = (
        f"{int(offered.sum())} of {offered.size} directions pass the loop; least subspace overlap {overlap}"
    )
    return CriterionResult(
        _combine_answers([_compare_with_threshold(overlap, MIN_OVERLAP), YES if offered.any() else NO]),
        evidence,
    )


def _evaluate_cost(expanded: xr.Dataset) -> CriterionResult:
    if "tuned_advantage" not in expanded:
        return CriterionResult(UNMEASURED, "no model was fine-tuned")
    advantage, seconds, tuned_seconds = (
        _read_interval(expanded, "tuned_advantage"),
        float(expanded["total_seconds"]),
        float(expanded["tuned_seconds"]),
    )
    evidence = (
        f"{seconds:.1f} s against {tuned_seconds:.1f} s; worst environment {advantage} against the fine-tuned model, "
        f"of whose steps validation kept {int(expanded['tuned_steps'])}"
    )
    # If validation selected the initial checkpoint, the baseline is a frozen model with the cost of training.
    was_trained = YES if expanded["tuned_steps"] > 0 else UNCLEAR
    return CriterionResult(
        _combine_answers(
            [
                _compare_with_threshold(advantage, -MAX_LOSS),
                YES if seconds < tuned_seconds else NO,
                was_trained,
            ]
        ),
        evidence,
    )
