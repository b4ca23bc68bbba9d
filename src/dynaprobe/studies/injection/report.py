"""The report section of the injection study."""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.formatting import Estimate
from dynaprobe.studies.common.report_elements import Cell, Gallery, ReportSection, ReportTable
from dynaprobe.studies.common.thresholds import Thresholds
from dynaprobe.studies.common.tiles import build_pair_strip
from dynaprobe.studies.injection.findings import GAIN_NAMES, LEGEND, build_findings, classify_gain, has_values

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore, StoredTable

QUESTION = (
    "A trend or a sinusoid is added to windows of a real series. Do the model's hidden states encode it, and does "
    "its forecast follow it?"
)
FOOTNOTES = (
    LEGEND,
    "`dynaprobe audit --probes` adds the probes, and `--controls` also compares them with random weights.",
)
# The title and the description of each measure's table.
MEASURES = {
    "raw_gain": ("Uncentered gain", "The fraction of the added component that the forecast follows."),
    "gain": (
        "Centered gain",
        "The fraction of the component's shape within the horizon that the forecast follows.",
    ),
    "probe_r": ("Probe r", "The correlation of a linear probe with the slope or the frequency."),
}


def build_section(result_store: ResultStore) -> ReportSection | None:
    source = result_store.select_table("figure7", "appendix/injection")
    if source is None:
        return None
    table, examples = source.table.sortby("strength"), result_store.get_examples("injection_examples", source)
    return ReportSection(
        source,
        QUESTION,
        build_findings(table, source.thresholds),
        FOOTNOTES,
        [
            grid
            for dataset in source.get_labels("dataset")
            for grid in _build_grids(table, dataset, source.thresholds)
        ],
        _build_gallery(examples) if examples else None,
    )


def _build_grids(table: xr.Dataset, dataset: str, thresholds: Thresholds) -> Iterator[ReportTable]:
    scores, models = table.sel(dataset=dataset), table["model"].values.tolist()
    for name, (title, description) in MEASURES.items():
        if not has_values(scores, name):
            continue
        other_models = models[1:] if f"{name}_difference" in scores else []
        controls = {"probe_r_raw": "Raw-series control"} if name == "probe_r" else {}
        rows = []
        for component, strength in product(scores["component"].values, scores["strength"].values):
            cell = scores.sel(component=component, strength=strength)
            estimates = [Estimate.from_dataset(cell.sel(model=model), name) for model in models]
            rows.append(
                [
                    Cell(component.capitalize(), f"strength {strength:g}"),
                    *(
                        Cell.from_estimate(
                            estimate, classify_gain(estimate, thresholds) if name in GAIN_NAMES else ""
                        )
                        for estimate in estimates
                    ),
                    *(Cell.from_difference(cell, name, model, models[0]) for model in other_models),
                    *(Cell.from_estimate(Estimate.from_dataset(cell, control)) for control in controls),
                ]
            )
        header = [
            "Added",
            *models,
            *(f"{model} minus {models[0]}" for model in other_models),
            *controls.values(),
        ]
        yield ReportTable(f"{title} on {dataset}", description, header, rows)


def _build_gallery(source: StoredTable) -> Gallery:
    table, strips = source.table.sortby("strength"), []
    for dataset, component, strength in product(
        *(table[dim].values for dim in ("dataset", "component", "strength"))
    ):
        pair = table.sel(dataset=dataset, component=component, strength=strength)
        title, detail = (
            f"{component.capitalize()}, strength {strength:g}",
            f"{dataset}: {pair['channel'].item()}",
        )
        strips.append(build_pair_strip(title, detail, pair, {"should": "reference", "did": "change"}))
    legend = {
        "first": "the real series",
        "second": "with the component added",
        "should": "the true change",
        "did": "the change of the forecast",
    }
    description = "One typical window of each data set, selected independently of the models."
    return Gallery(source, description, legend, strips)
