"""The concept forecasting study's section."""

from collections.abc import Iterator
from math import isnan
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.formatting import Estimate, join_words
from dynaprobe.studies.common.report_elements import Cell, Finding, ReportSection, ReportTable
from dynaprobe.studies.concepts.design import ANCHOR_DESCRIPTIONS

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore


QUESTION = "Can a forecast flow through concepts that a person can read and change, and what accuracy does that cost?"
SETTINGS = {"future": "With future covariates", "lookback": "From the look-back alone"}
SIDES = {"higher": "worse than", "lower": "better than", "unclear": "not clearly different from"}
FOOTNOTES = (
    "Errors are mean absolute errors in the target's units. Brackets hold 95% intervals, which include the spread "
    "between seeds where there are several. A zero-shot model is scored on a sample of the windows. Boosting sees "
    "each step's own covariates, and boosting-context also those 1 and 3 steps away, and the look-back if that helps "
    "on validation.",
    "Setting a concept shows what the model would forecast. It is no evidence of cause and effect in the world.",
)


class ErrorEstimate(Estimate):
    """An error in the target's units, which can have any magnitude."""

    def _format_number(self, number: float) -> str:
        return _format_error(number)


def _format_error(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:#.4g}"


def build_section(result_store: ResultStore) -> ReportSection | None:
    source = result_store.select_table("concepts")
    if source is None:
        return None
    stations = {name: source.table.sel(station=name) for name in source.get_labels("station")}
    split = source.settings.get("concepts.split", "test")
    findings = [Finding(name, list(_describe_findings(station, split))) for name, station in stations.items()]
    return ReportSection(
        source,
        QUESTION,
        findings,
        FOOTNOTES,
        [_build_grid(name, station, split) for name, station in stations.items()],
    )


def _describe_findings(station: xr.Dataset, split: str) -> Iterator[str]:
    if split != "test":
        yield f"These errors are on the {split} split, which also chose the epochs and the baselines' settings."
    seeds = station.sizes["seed"]
    subject = "this training's error" if seeds == 1 else f"the mean error of {seeds} seeds"
    for setting, introduction in SETTINGS.items():
        cell = station.sel(setting=setting)
        forecaster, mae, best_baseline = (
            cell.sel({"method": "concepts"}),
            cell["mae"].to_series(),
            cell["rival"].item(),
        )
        side = SIDES.get(Estimate.from_dataset(forecaster, "mae_above_rival").side, "against")
        other_errors = mae[~cell["zero_shot"].values].drop(["concepts", "concepts-only"])
        # Without the future, both kinds of boosting are one model.
        other_errors = other_errors[other_errors != mae[best_baseline]].drop_duplicates()
        lower = [
            f"{name} ({_format_error(error)})"
            for name, error in other_errors.items()
            if error < mae["concepts"]
        ]
        yield (
            f"{introduction}, {subject} is {ErrorEstimate.from_dataset(forecaster, 'mae')}, {side} the "
            f"{_format_error(mae[best_baseline])} of {best_baseline}, the best "
            "baseline on validation. "
            + f"Other baselines with a lower error here: {join_words(lower)}. "
            * bool(lower)
            + f"From the concepts alone it is {_format_error(mae['concepts-only'])} ({float(cell['gap']):+z.1%}), and "
            f"flipping them multiplies it by {float(cell['flip_ratio']):.1f}."
        )
    for method in station["method"].values[station["zero_shot"].values[0]]:
        sampled = (
            station["mae_sampled"].sel({"method": [method, "concepts"]}).transpose("setting", ...).values
        )
        pairs = " and ".join(
            f"{_format_error(zero_shot_mae)} against {_format_error(forecaster)}"
            for zero_shot_mae, forecaster in sampled
        )
        yield f"On the windows that it forecast, {method} and the concept forecaster have {pairs} in the two settings."
    aurocs = station["auroc"].sel(setting="future").to_series()
    if kinds := [f"{auroc:.2f} for {kind}" for kind, auroc in aurocs.items() if not isnan(auroc)]:
        yield f"With future covariates, the concepts' mean AUROC is {', '.join(kinds)}."
    if (anchor := station["anchor"].values[0]) != "none":
        yield f"{ANCHOR_DESCRIPTIONS[anchor].capitalize()} is always added outside the concepts."
    yield f"Origin of the concepts: {station['origin'].values[0]}."


def _build_grid(name: str, station: xr.Dataset, split: str) -> ReportTable:
    rows = [
        [
            Cell(method),
            *(
                Cell.from_estimate(
                    ErrorEstimate.from_dataset(station.sel({"method": method, "setting": s}), "mae")
                )
                for s in SETTINGS
            ),
        ]
        for method in station["method"].values.tolist()
    ]
    return ReportTable(
        name, f"Mean absolute error on the {split} split.", ["Method", *SETTINGS.values()], rows
    )
