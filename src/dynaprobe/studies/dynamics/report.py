"""The report section of the main study: which parameters each model encodes, uses, and can be made to use."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import xarray as xr

from dynaprobe.stats.intervals import INTERVAL_SUFFIXES
from dynaprobe.studies.common.formatting import (
    WORSE_THAN_NO_CHANGE,
    Estimate,
    group_by_answer,
    join_words,
    list_reasons,
)
from dynaprobe.studies.common.report_elements import Cell, Finding, Gallery, ReportSection, ReportTable
from dynaprobe.studies.common.tiles import build_pair_strip
from dynaprobe.studies.dynamics.findings import (
    NOT_ABOVE_STATE_ONLY,
    WORSE_THAN_NO_RESPONSE,
    classify_findings,
    select_used_response,
)

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore, StoredTable


QUESTION = (
    "Series are drawn from laws with known parameters. Does the model's state encode a parameter? Does its forecast "
    "use it? Can an edit of its state make it do so?"
)


class Question(NamedTuple):
    """The wording of one classification.

    Attributes:
        title: The heading of its table.
        description: The definition of its measure.
        measure: The variable that is classified.
        threshold: The prefix of its two fields in `Thresholds`.
        subject: The subject of its sentence.
        phrases: The predicate for each class, with a placeholder for the parameters.
        flag: The variable that compares the measure with a control.
        flag_phrase: The sentence for the parameters whose flag is "yes".
        controls: The column titles of the controls that do not depend on a model, by variable.
    """

    title: str
    description: str
    measure: str
    threshold: str
    subject: str
    phrases: Mapping[str, str]
    flag: str
    flag_phrase: str
    controls: Mapping[str, str]


QUESTIONS = {
    "encoded": Question(
        title="Is it encoded?",
        description="Accessibility: how well a linear probe reads the parameter, where 1 is an ideal observer's score.",
        measure="accessibility",
        threshold="encoded",
        subject="Its state",
        phrases={
            "yes": "encodes {}",
            "at least weakly": "encodes {} at least weakly",
            "weakly": "weakly encodes {}",
            "at most weakly": "encodes {} weakly at most",
            "no": "hardly encodes {}",
        },
        flag="random_weights_as_good",
        flag_phrase="Random weights are not clearly worse on {}.",
        controls={"accessibility_raw": "Raw-series control"},
    ),
    "used": Question(
        title="Does the forecast use it?",
        description="Response: how far the forecast follows a change of the parameter, where 1 is an ideal observer's. "
        "Where state-matched pairs exist, it is their response. They share the state at the last context step, so a "
        "forecaster that tracks only the state scores 0.",
        measure="used_response",
        threshold="used",
        subject="Its forecast",
        phrases={
            "yes": "uses {}",
            "yes or overshoots": "uses or overshoots on {}",
            "overshoots": "overshoots on {}",
            "at least partly": "uses {} at least partly",
            "partly": "partly uses {}",
            NOT_ABOVE_STATE_ONLY: "responds to {}, yet follows a change no better than the state-only baseline",
            WORSE_THAN_NO_RESPONSE: f"responds to {{}}, yet its change is {WORSE_THAN_NO_CHANGE}",
            "at most partly": "uses {} partly at most",
            "no": "hardly uses {}",
            "no or opposed": "does not use {}",
            "opposed": "moves against {}",
        },
        flag="beats_state_only",
        flag_phrase="On {} it beats a forecaster that only follows the series' present state.",
        controls={"used_state_only": "State-only control"},
    ),
    "recoverable": Question(
        title="Can an edit recover it?",
        description="Net recovery: the gain of an edit predicted from the state alone, or the squared error "
        "that it removes if that is less, where 1 is an ideal observer's.",
        measure="net_recovery",
        threshold="recovered",
        subject="An edit",
        phrases={
            "yes": "recovers {}",
            "at least partly": "recovers {} at least partly",
            "partly": "partly recovers {}",
            "at most partly": "recovers {} partly at most",
            "no": "recovers little or none of {}",
        },
        flag="output_only_as_good",
        flag_phrase="Correcting the forecast directly, with no edit, is not clearly worse on {}.",
        controls={},
    ),
}
COMPARISON_PHRASES = {
    "higher": "higher on {}",
    "lower": "lower on {}",
    "unclear": "not clearly different on {}",
}


def build_section(result_store: ResultStore) -> ReportSection | None:
    source = result_store.select_table("findings", "figure6", "figure3")
    if source is None:
        return None
    table = source.table.assign(classify_findings(source.table, source.thresholds))
    table = _assign_used_response(table)
    random = table.get("accessibility_random_low", xr.full_like(table["accessibility"], float("nan")))
    table["random_encodes"] = random > source.thresholds.encoded_yes
    questions = {name: question for name, question in QUESTIONS.items() if question.measure in table}
    base, *other_models = source.get_labels("model")
    findings = [
        Finding(model, list(_describe_model(table.sel(model=model), questions)))
        for model in (base, *other_models)
    ]
    for model in other_models:
        if lines := list(_describe_comparison(table.sel(model=model, other_model=base), questions)):
            findings.append(Finding(f"{model} against {base}, on the same series", lines))
    examples = (
        result_store.get_examples("examples", source)
        if "recoverable" in questions
        else result_store.select_table("examples")
    )
    grids = [_build_grid(source, table, name, question) for name, question in questions.items()]
    return ReportSection(
        source,
        QUESTION,
        findings,
        list(_build_footnotes(table)),
        grids,
        _build_gallery(examples) if examples else None,
    )


def _assign_used_response(table: xr.Dataset) -> xr.Dataset:
    """Add `used_response`, and its differences and state-only control from the same kind of pairs."""
    is_ordinary = (table["used_pairs"] != "state-matched").all("model")
    table = table.assign(select_used_response(table))
    for suffix in INTERVAL_SUFFIXES:
        table[f"used_state_only{suffix}"] = table[f"state_only{suffix}"].where(is_ordinary, 0)
        table[f"used_response_difference{suffix}"] = table[f"response_difference{suffix}"].where(
            is_ordinary, table.get(f"state_matched_response_difference{suffix}", float("nan"))
        )
    return table


def _describe_model(table: xr.Dataset, questions: Mapping[str, Question]) -> Iterator[str]:
    if unused := _select_codes(
        table, (table["encoded"] == "yes") & table["used"].isin(["no", "no or opposed", "opposed"])
    ):
        names = [f"{table['parameter_name'].sel(parameter=code).item()} ({code})" for code in unused]
        against = " or moves against" * bool((table["used"].sel(parameter=unused) != "no").any())
        yield f"It encodes, yet hardly uses{against}: {join_words(names)}."
    for name, question in questions.items():
        groups = group_by_answer(
            dict(zip(table["parameter"].values.tolist(), table[name].values.tolist(), strict=True))
        )
        class_text = _format_classes(table, question.phrases, groups)
        sentences = [f"{question.subject} {class_text}." if class_text else question.title]
        if inconclusive := groups.get("inconclusive"):
            sentences.append(_format_phrase(table, "The intervals are too wide to judge {}.", inconclusive))
        if undefined := groups.get("not defined"):
            scope = f" for {join_words(undefined)}" if len(groups) > 1 else ""
            reasons = "; ".join(list_reasons(table.sel(parameter=undefined), question.measure))
            sentences.append(f"Not defined{scope}: {reasons}.")
        if flagged := _select_codes(table, table[question.flag] == "yes"):
            sentences.append(_format_phrase(table, question.flag_phrase, flagged))
        if name == "encoded":
            sentences += _describe_random_weights(table)
        yield " ".join(sentences)


def _describe_random_weights(table: xr.Dataset) -> Iterator[str]:
    if codes := _select_codes(table, table["random_encodes"]):
        yield _format_phrase(table, "Random weights also encode {}.", codes)
    if (ratios := table.get("unexplained_variance_ratio")) is not None and ratios.count():
        ratio = float(ratios.median())
        yield f"Random weights leave {ratio:.1f} times as much variance unexplained (median over parameters)."


def _describe_comparison(table: xr.Dataset, questions: Mapping[str, Question]) -> Iterator[str]:
    for question in questions.values():
        name, codes = f"{question.measure}_difference", table["parameter"].values.tolist()
        sides = group_by_answer(
            {code: Estimate.from_dataset(table.sel(parameter=code), name).side for code in codes}
        )
        if class_text := _format_classes(table, COMPARISON_PHRASES, sides):
            yield f"Its {question.measure.removeprefix('used_').replace('_', ' ')} is {class_text}."


def _format_classes(table: xr.Dataset, phrases: Mapping[str, str], groups: Mapping[str, list[str]]) -> str:
    return "; ".join(
        _format_phrase(table, text, groups[answer]) for answer, text in phrases.items() if answer in groups
    )


def _format_phrase(table: xr.Dataset, phrase: str, codes: list[str]) -> str:
    quantifier = "any of the" if re.search(r"\b(hardly|none|not|too)\b", phrase) else "all"
    return phrase.format(
        f"{quantifier} {len(codes)} parameters"
        if len(codes) == table.sizes["parameter"] > 2
        else join_words(codes)
    )


def _select_codes(table: xr.Dataset, mask: xr.DataArray) -> list[str]:
    return table["parameter"].values[mask.values].tolist()


def _describe_parameter(cell: xr.Dataset) -> str:
    return f"{cell['parameter_name'].item()} ({cell['parameter_law_name'].item()})"


def _build_footnotes(table: xr.Dataset) -> Iterator[str]:
    yield " ".join(
        f"{code}: {_describe_parameter(table.sel(parameter=code))}." for code in table["parameter"].values
    )
    yield (
        "A verdict holds for the entire 95% interval, so an interval that crosses a threshold gets "
        "“at least” or “at most”. The intervals are not corrected for multiple comparisons."
    )
    if "net_recovery" in table:
        yield (
            "A recoverable response does not mean a better forecast. An edit adds its change whether or not a series "
            "has one, so it usually raises the error on real data. Compare the edited model with the original in "
            "`dynaprobe.run_backtest` before you use it."
        )
    if "accessibility_random" not in table:
        yield "`dynaprobe run results/findings.csv` compares the probes with random weights, for every law."


def _build_grid(source: StoredTable, table: xr.Dataset, name: str, question: Question) -> ReportTable:
    models = source.get_labels("model")
    other_models = models[1:]
    controls = {control: title for control, title in question.controls.items() if control in table}
    rows = []
    for code in table["parameter"].values:
        cell = table.sel(parameter=code)
        model_cells = [cell.sel(model=model) for model in models]
        rows.append(
            [
                Cell(code, _describe_parameter(cell)),
                *(
                    Cell.from_estimate(
                        Estimate.from_dataset(model_cell, question.measure), model_cell[name].item()
                    )
                    for model_cell in model_cells
                ),
                *(Cell.from_difference(cell, question.measure, model, models[0]) for model in other_models),
                *(Cell.from_estimate(Estimate.from_dataset(cell, control)) for control in controls),
            ]
        )
    upper, lower = (getattr(source.thresholds, f"{question.threshold}_{suffix}") for suffix in ("yes", "no"))
    header = [
        "Parameter",
        *models,
        *(f"{model} minus {models[0]}" for model in other_models),
        *controls.values(),
    ]
    return ReportTable(
        question.title,
        f"{question.description} Yes is above {upper:g}, and no is below {lower:g}.",
        header,
        rows,
    )


def _build_gallery(source: StoredTable) -> Gallery:
    changes = {"should": "reference", "did": "matched_change", "edited": "deployed_change"}
    pairs = {code: source.table.sel(parameter=code) for code in source.get_labels("parameter")}
    legend = {
        "first": "series A",
        "second": "series B, with the parameter raised",
        "should": "the true change",
        "did": "the change of the forecast",
        "edited": "the change of the forecast after the edit",
    }
    description = (
        "For each parameter, the pair whose true change is of median size, selected independently of the models. "
        "Where a law is random, part of the true change is noise that no forecast can foresee."
    )
    return Gallery(
        source,
        description,
        legend,
        [build_pair_strip(code, _describe_parameter(pair), pair, changes) for code, pair in pairs.items()],
    )
