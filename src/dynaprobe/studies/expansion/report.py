"""The report section of the concept–residual expansion study."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.formatting import Estimate, join_words
from dynaprobe.studies.common.report_elements import Cell, Finding, ReportSection, ReportTable
from dynaprobe.studies.expansion.catalog import STAGES
from dynaprobe.studies.expansion.names import EXPANDED, PLAIN

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore


QUESTION = (
    "Does a small head on the frozen state f, named concepts c and the residual r rely less on shortcuts than a head "
    "on f? And is that due to the concepts, or only to better coordinates?"
)
FOOTNOTES = (
    "The systems, concepts and thresholds are our reconstruction of a research proposal that has no published result. "
    "A better worst environment does not identify causes.",
    "The controls hold the concepts too, so “readout conditioning” says that the residual adds nothing that other "
    "coordinates do not. Criterion 6 also requires a useful direction, so its “no” need not mean unstable. Criterion 7 "
    "compares every encoder with the one model that `expansion.tuned_model` names.",
)
# Each row's label, variable and coordinate selection.
MEASURE_ROWS: tuple[tuple[str, str, dict[str, str]], ...] = (
    *(
        (f"{label}, {head}", name, {"head": head})
        for label, name in {
            "Mean score": "mean_utility",
            "Worst regime": "regime_utility",
            "Calibration error": "calibration_error",
            "Rare-regime recall": "rare_recall",
            "Score at transitions": "transition_score",
            "Lost to the swap": "swap_loss",
            "Lost to a nuisance": "nuisance_loss",
        }.items()
        for head in (PLAIN, EXPANDED)
    ),
    ("Lost to masking f", "masking_loss", {"head": EXPANDED, "block": "frozen state"}),
    ("Lost to masking context", "masking_loss", {"head": EXPANDED, "block": "context"}),
    ("Lost to permuting context", "permutation_loss", {"head": EXPANDED, "block": "context"}),
    *(
        (f"{label} on {representation}", name, {"representation": representation})
        for label, name in {
            "Linear probe": "linear_probe",
            "MLP probe": "mlp_probe",
            "Precursor AUC": "precursor_auc",
        }.items()
        for representation in "fcr"
    ),
    ("Residual's effective rank", "residual_rank", {}),
    ("Stability of concept weights", "weight_stability", {"head": EXPANDED}),
)


def build_section(store: ResultStore) -> ReportSection | None:
    source = store.select_table(
        "expansion/encoders", "expansion", *(f"expansion/{stage}" for stage in (*STAGES, "shortcuts"))
    )
    if source is None:
        return None
    table = source.table
    if "encoder" not in table.dims:
        table = table.expand_dims(encoder=[table.attrs["encoder"]])
    encoders = {name: table.sel(encoder=name) for name in table["encoder"].values.tolist()}
    return ReportSection(
        source,
        QUESTION,
        [
            Finding(f"{EXPANDED} on {name}", list(_describe_findings(subset)))
            for name, subset in encoders.items()
        ],
        FOOTNOTES,
        [grid for name, subset in encoders.items() for grid in _build_grids(name, subset.isel(recipe=0))],
    )


def _describe_findings(table: xr.Dataset) -> Iterator[str]:
    first = table.isel(recipe=0)
    for number, (criterion, tally) in enumerate(
        zip(first["criterion"].values, first["verdict"].values, strict=True), 1
    ):
        yield f"Criterion {number}, it {criterion}: {tally}."
    for recipe, conclusion in zip(table["recipe"].values, table["overall_conclusion"].values, strict=True):
        yield f"Conclusion under the recipe {recipe}: {conclusion}."
    tasks = first["task"].values[first["worst_advantage_high"].sel(head="[c]") < 0]
    yield f"Tasks where the concepts alone clearly beat it in the worst environment: {join_words(tasks) or 'none'}."
    if "hidden" in table["vocabulary"]:
        hidden = table.sel(vocabulary="hidden").dropna("task", subset=["hidden_correlation"])
        concept_count, shortcut_count = (
            int((hidden["offered"] & (hidden[f"{name}_correlation"] > 0.5)).any("direction").sum())
            for name in ("hidden", "shortcut")
        )
        yield (
            f"With a true concept hidden, the discovery loop accepts it in {concept_count} of "
            f"{hidden.sizes['task']} tasks, and the shortcut in {shortcut_count} (a correlation over 0.5)."
        )
    if (overlap := table["action_overlap"]).notnull().any():
        yield f"Action overlap, the {overlap.attrs['long_name']}: {overlap.min():.2f} to {overlap.max():.2f}."


def _build_grids(encoder: str, table: xr.Dataset) -> Iterator[ReportTable]:
    tasks = {name: table.sel(task=name) for name in table["task"].values.tolist()}
    description = f"Recipe: {table['recipe'].item()}. Brackets hold 95% intervals."

    def build_row(label: str, variable: str, selection: dict[str, str]) -> list[Cell]:
        return [
            Cell(label),
            *(
                Cell.from_estimate(Estimate.from_dataset(subset.sel(selection), variable))
                for subset in tasks.values()
            ),
        ]

    def build_answer_cells(subset: xr.Dataset) -> Iterator[Cell]:
        return (
            Cell("", evidence, answer)
            for answer, evidence in zip(subset["answer"].values, subset["evidence"].values, strict=True)
        )

    verdict_rows = [
        [
            Cell(name),
            *build_answer_cells(subset),
            Cell(subset["conclusion"].item(), subset["attribution"].item()),
        ]
        for name, subset in tasks.items()
    ]
    yield ReportTable(
        f"Verdict with {encoder}",
        description,
        ["Task", *table["criterion"].values, "Conclusion"],
        verdict_rows,
    )
    worst = [build_row(head, "worst_utility", {"head": head}) for head in table["head"].values]
    worst.append(
        [
            Cell("Layers chosen"),
            *(Cell(join_words(sorted(set(subset["chosen_layer"].values)))) for subset in tasks.values()),
        ]
    )
    yield ReportTable(f"Worst environment with {encoder}", description, ["Head", *tasks], worst)
    costs = [
        [
            Cell(label),
            *(Cell(f"{float(subset[name].sel(head=EXPANDED)) * factor:.2f}") for subset in tasks.values()),
        ]
        for label, name, factor in (
            ("Processor seconds to encode and train", "total_seconds", 1),
            ("Milliseconds per window, end to end", "latency_seconds", 1e3),
            ("Megabytes of the head", "head_megabytes", 1),
        )
    ]
    yield ReportTable(
        f"Other measures with {encoder}",
        description,
        ["Measure", *tasks],
        [*(build_row(*spec) for spec in MEASURE_ROWS), *costs],
    )
