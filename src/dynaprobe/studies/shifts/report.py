"""The report section of the non-stationarity study."""

from collections.abc import Iterator
from math import isnan
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.formatting import Estimate, group_by_answer, join_words, list_reasons
from dynaprobe.studies.common.report_elements import Cell, Finding, ReportSection, ReportTable
from dynaprobe.studies.shifts.experiments import BASELINES, REAL_TABLE
from dynaprobe.studies.shifts.tables import explain_missing_limits

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore


QUESTION = (
    "A window's mean, variance or trend leaves its stable regime. Can a probe tell from a model's states, down to "
    "what strength, and do plain statistics do better?"
)
FOOTNOTES = (
    "A detection limit is the smallest strength tried from which upwards 90% of the shifts raise an alarm. The alarm "
    "is trained for that kind and strength, and its threshold is set for 5% false alarms on windows that are not "
    "tested. The rate on the test windows stands beside each limit; in a real series, up to 10% is accepted. "
    "Strength 1 is the strongest. Brackets hold 95% intervals.",
    f'The models normalise each window, so they see neither level nor scale. Nor do "{BASELINES[2]}" and '
    f'"{BASELINES[3]}"; the other baselines see both.',
    "The study follows arXiv 2604.16428. Most of its ranges and sizes are our reconstruction.",
)
# A fixed list, so that the baselines to compare with are not selected on the test windows.
REFERENCE_BASELINES = (*BASELINES[1:3], BASELINES[4])
PROBES = {"macro_f1": "linear", "macro_f1_nonlinear": "nonlinear"}
COMPARISON_PHRASES = {"higher": "beats", "lower": "loses to", "unclear": "does not clearly differ from"}


def build_section(store: ResultStore) -> ReportSection | None:
    sources = [store.sources[name] for name in ("shifts", REAL_TABLE) if name in store.sources]
    if not sources:
        return None
    source, *other_sources = sources
    # The page marks only the first table as outdated, so an outdated second table is omitted.
    tables = [source.table, *(other.table for other in other_sources if not other.differences)]
    tables_by_source = {
        source_name: subset for table in tables for source_name, subset in _split_by_source(table)
    }
    exclusion_notes = [
        f"{model} is left out at {source.table.attrs['window_length']} steps: {reason}."
        for model, reason in zip(source.get_labels("model"), source.table["left_out"].values, strict=True)
        if reason
    ]
    return ReportSection(
        source,
        QUESTION,
        [
            Finding(source_name, [*_describe_limits(subset), *_describe_comparisons(subset)])
            for source_name, subset in tables_by_source.items()
        ],
        [*exclusion_notes, *FOOTNOTES],
        [
            grid
            for source_name, subset in tables_by_source.items()
            for grid in (_build_limits_grid(source_name, subset), *_build_score_grids(source_name, subset))
        ],
    )


def _split_by_source(table: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    if "dataset" not in table.dims:
        yield "Simulated windows", table
    else:
        yield from ((f"Windows of {name}", table.sel(dataset=name)) for name in table["dataset"].values)


def _describe_limits(table: xr.Dataset) -> Iterator[str]:
    if reason := explain_missing_limits(table):
        yield f"No detection limits: {reason}."
        return
    strongest = f"at strength {table['strength'].max().item():g}, the strongest tried"
    for limits in table["detection_limit"].transpose("shift", "method"):
        shift, best = limits["shift"].item().capitalize(), float(limits.min())
        if isnan(best):
            yield f"{shift}: no method detects it {strongest}."
            continue
        best_methods = limits["method"].values[limits == best].tolist()
        line = f"{shift}: detected down to strength {best:g} by {join_words(best_methods)}."
        models = limits.drop_sel(method=list(BASELINES))
        if models.size and set(best_methods) <= set(BASELINES):
            model_limit = float(models.min())
            subset = table.sel(shift=limits["shift"])
            upper_bound = subset["detection_limit_high"].sel({"method": best_methods}).fillna(2).min()
            overlap = (subset["detection_limit_low"].sel({"method": models["method"]}) <= upper_bound).any()
            model_text = (
                f" The best model needs {model_limit:g}{', and the intervals meet' if overlap else ''}."
            )
            line += f" No model detects it {strongest}." if isnan(model_limit) else model_text
        yield line


def _describe_comparisons(table: xr.Dataset) -> Iterator[str]:
    if undefined := list_reasons(table, "macro_f1"):
        yield from (f"No intervals: {reason}." for reason in undefined)
        return
    for model in table["method"].drop_sel(method=list(BASELINES)).values:
        for baseline in REFERENCE_BASELINES:
            subset = table.sel({"method": model, "other_method": baseline})
            sides = {
                f"{strength:g}": COMPARISON_PHRASES[
                    Estimate.from_dataset(subset.sel(strength=strength), "macro_f1_difference").side
                ]
                for strength in subset["strength"].values
            }
            first, *rest = group_by_answer(sides).items()
            clauses = [f'{first[0]} "{baseline}" at {join_words(first[1]) if rest else "every strength"}']
            clauses += [f"{verb} it at {join_words(strengths)}" for verb, strengths in rest]
            yield f"In macro-F1, {model} {'; '.join(clauses)}."


def _build_limits_grid(source_name: str, table: xr.Dataset) -> ReportTable:
    def build_cell(subset: xr.Dataset) -> Cell:
        limit, low, high = Estimate.from_dataset(subset, "detection_limit")
        if isnan(limit):
            return Cell("–", subset["detection_limit_reason"].item())
        interval = "" if isnan(low) else f"[{low:g}, {'none' if isnan(high) else f'{high:g}'}] "
        return Cell(
            f"{limit:g}", f"{interval}{subset['false_alarms'].sel(strength=limit).item():.1%} false alarms"
        )

    shifts = table["shift"].values.tolist()
    rows = [
        [Cell(method), *(build_cell(table.sel({"method": method, "shift": shift})) for shift in shifts)]
        for method in table["method"].values.tolist()
    ]
    description = "The smallest strength detected with 90% recall at 5% false alarms. Smaller is better."
    return ReportTable(
        f"{source_name}: detection limits", description, ["Method", *map(str.capitalize, shifts)], rows
    )


def _build_score_grids(source_name: str, table: xr.Dataset) -> Iterator[ReportTable]:
    strengths = table["strength"].values
    for name, probe in PROBES.items():
        rows = [
            [
                Cell(method),
                *(
                    Cell.from_estimate(
                        Estimate.from_dataset(table.sel({"method": method, "strength": strength}), name)
                    )
                    for strength in strengths
                ),
            ]
            for method in table["method"].values.tolist()
        ]
        description = (
            "How well stationary, mean, variance and trend are told apart, by strength. Chance is 0.25."
        )
        yield ReportTable(
            f"{source_name}: macro-F1 of a {probe} probe",
            description,
            ["Method", *(f"{strength:g}" for strength in strengths)],
            rows,
        )
