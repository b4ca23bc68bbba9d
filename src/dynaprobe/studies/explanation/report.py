"""The report section of the covariate response."""

from itertools import product
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.formatting import Estimate
from dynaprobe.studies.common.report_elements import Cell, Finding, ReportSection, ReportTable
from dynaprobe.studies.explanation.findings import summarize_response

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore

QUESTION = (
    "A covariate marks random events, and each event shifts a real series by a known amount. Does the forecast "
    "reproduce that shift when the covariate announces another event?"
)
FOOTNOTES = (
    "Effect sizes are in standard deviations of the context, and brackets hold 95% intervals.",
    "Least squares has a gain of 1 by construction. The figure's error panel shows what its noise costs.",
)


def build_section(result_store: ResultStore) -> ReportSection | None:
    source = result_store.select_table("covariate_response")
    if source is None:
        return None
    findings, grids = [], []
    for dataset, model in product(source.get_labels("dataset"), source.get_labels("model")):
        response, subject = source.table.sel(dataset=dataset, model=model), f"{model} on {dataset}"
        findings.append(Finding(subject, summarize_response(response, model)))
        if response["reads_covariates"]:
            grids.append(_build_gain_table(response, subject))
    return ReportSection(source, QUESTION, findings, FOOTNOTES, grids)


def _build_gain_table(response: xr.Dataset, subject: str) -> ReportTable:
    counts = response["event_count"].values
    rows = [
        [
            Cell(f"{strength:g}"),
            *(
                Cell.from_estimate(
                    Estimate.from_dataset(response.sel(strength=strength, event_count=count), "gain")
                )
                for count in counts
            ),
        ]
        for strength in response["strength"].values
    ]
    description = (
        "The fraction of an event's effect that the forecast reproduces, by the number of past events."
    )
    return ReportTable(f"Gain of {subject}", description, ["Effect size", *map(str, counts)], rows)
