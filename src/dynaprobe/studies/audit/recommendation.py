"""Words the decision: the best model, whether its lead is clear, and what the backtest cannot show."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite

from dynaprobe.studies.audit.schema import Backtest, Comparison, ModelResult, Recommendation
from dynaprobe.studies.audit.wording import format_percent
from dynaprobe.studies.common.formatting import join_words

NON_COMMERCIAL_MARKERS = ("non-commercial", "-NC")

type Models = Mapping[str, ModelResult]


def build_recommendation(
    ranking: Sequence[str],
    models: Models,
    backtest: Backtest,
    *,
    is_public: bool,
    local_models: Sequence[str] = (),
) -> Recommendation:
    """Recommend the first model of `ranking`.

    Args:
        ranking: The models with a defined MASE, the lowest first.
        models: Their results.
        backtest: The protocol.
        is_public: Whether the data is one of the public data sets.
        local_models: The models that were loaded from the user's own files, and may have been trained on the data.
    """
    if not ranking:
        return Recommendation(
            headline="No model can be recommended",
            statements=[
                "No window has a defined MASE, because every history is constant or repeats exactly."
            ],
            runner_up=None,
            lead_is_clear=None,
            beats_baselines=None,
            caveats=[],
        )
    best, runner_up = ranking[0], next(iter(ranking[1:]), None)
    baselines = [name for name in ranking if models[name].is_baseline]
    candidate = next((name for name in ranking if name not in baselines), None)
    lead_is_clear = _is_clearly_better(models[best], ranking[1:2])
    beats_baselines = _is_clearly_better(models[candidate], baselines) if candidate else None
    return Recommendation(
        headline=_write_headline(best, candidate, models, ranking[1:]),
        statements=list(_describe_lead(ranking, models, baselines, candidate, backtest)),
        runner_up=runner_up,
        lead_is_clear=lead_is_clear,
        beats_baselines=beats_baselines,
        caveats=list(_list_caveats(ranking, models, backtest, is_public, local_models)),
    )


def _is_clearly_better(model: ModelResult, other_models: Sequence[str]) -> bool | None:
    outcomes = {model.comparisons[other].outcome for other in other_models}
    return None if not outcomes or "unknown" in outcomes else outcomes == {"better"}


def _write_headline(best: str, candidate: str | None, models: Models, other_models: Sequence[str]) -> str:
    if not other_models:
        return f"Only {best} could be scored"
    if candidate and candidate != best:
        return f"No foundation model beats the baseline {best}"
    tied_baselines = [
        name
        for name in other_models
        if models[name].is_baseline and models[best].comparisons[name].outcome == "unclear"
    ]
    if candidate and tied_baselines:
        return f"{best} ranks first, but no foundation model clearly beats the baseline {tied_baselines[0]}"
    for other in (other_models[0], *tied_baselines):
        if not _is_clearly_better(models[best], [other]):
            return f"{best} ranks first, but its lead over {other} is not clear"
    return f"Deploy {best}"


def _describe_lead(
    ranking: Sequence[str],
    models: Models,
    baselines: Sequence[str],
    candidate: str | None,
    backtest: Backtest,
) -> Iterator[str]:
    best, comparisons = ranking[0], models[ranking[0]].comparisons
    for other in ranking[1:]:
        if other in baselines:
            yield _describe_comparison(comparisons[other], f"the baseline {other}")
        elif other == ranking[1]:
            yield _describe_comparison(comparisons[other], f"the next model, {other}")
        elif other == candidate:
            yield _describe_comparison(comparisons[other], f"the best foundation model, {other}")
    if len(ranking) == 1:
        yield f"There is no other model to compare {best} with."
    elif backtest.interval_reason:
        yield f"There are no confidence intervals: {backtest.interval_reason.rstrip('.')}."


def _describe_comparison(comparison: Comparison, other: str) -> str:
    difference = comparison.relative_difference
    if not difference.value < 0:
        return f"Its error equals that of {other}."
    sentence = f"Its error is {format_percent(-difference.value)} lower than that of {other}"
    if not isfinite(difference.low):
        return f"{sentence}."
    interval = f"95% interval {format_percent(-difference.high)} to {format_percent(-difference.low)}"
    if comparison.outcome == "better":
        return f"{sentence}. This lead is statistically clear ({interval})."
    return f"{sentence}. This lead is not statistically clear, and could be chance ({interval})."


def _list_caveats(
    ranking: Sequence[str], models: Models, backtest: Backtest, is_public: bool, local_models: Sequence[str]
) -> Iterator[str]:
    for name in ranking:
        if any(marker in models[name].licence for marker in NON_COMMERCIAL_MARKERS):
            yield f"{name} has a non-commercial licence ({models[name].licence}). Check it before you deploy it."
    if any(not models[name].is_baseline for name in ranking):
        subject = "This data set is public, so" if is_public else "If this data is public,"
        yield f"{subject} it may have been in a model's training data, which would make that model's score too good."
    if (trained := [name for name in ranking if name in local_models]) and not backtest.test_start:
        yield (
            f"If {' or '.join(trained)} was trained on this file, set --test-start to the end of its training data."
        )
    readers = [name for name in ranking if "known_covariates" not in models[name].ignored_inputs]
    if backtest.known_covariates and readers:
        yield (
            f"The known covariates, which a model also sees for the period that it forecasts, were taken at their "
            f"realized values: {join_words(backtest.known_covariates)}. If you have only forecasts of them, expect a "
            "higher error."
        )
