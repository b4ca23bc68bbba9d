"""The cases and trainings that the settings name. The workflow imports this module while it plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.names import NamedSource
from dynaprobe.series.beijing import STATIONS
from dynaprobe.series.datasets import DATASETS
from dynaprobe.studies.concepts.config import ConceptsConfig
from dynaprobe.studies.concepts.design import DESIGNS, ConceptDesign

SETTINGS = ("future", "lookback")
BEIJING_TARGET = "PM2.5"
# The paper holds the other two bottlenecks at this size while it varies the sub-windows'.
SMALL_CONCEPT_COUNT = 10
PAPER_SUB_WINDOWS = (2, 4, 8, 16, 24, 32, 48)


@dataclass(frozen=True)
class ConceptCase:
    """A table and its target.

    Attributes:
        name: The entry of `concepts.stations`.
        series_file: The result that holds the table.
        dataset: The table's key in `datasets`, or None for a Beijing station.
        target: The column to forecast.
        without: The columns that are not used as covariates.
        in_beijing: Whether the bundled concepts apply.
        public: Whether the table is a public data set.
    """

    name: str
    series_file: str
    dataset: str | None
    target: str
    without: tuple[str, ...]
    in_beijing: bool
    public: bool


class Ablation(NamedTuple):
    """One training of an ablation. `variant` is its directory, which is "main" if it equals the main design."""

    name: str
    value: float
    variant: str


class TrainingVariant(NamedTuple):
    """The design of one training, and the number of concepts per scope that it uses, or None for all."""

    design: ConceptDesign
    concept_counts: dict[str, int] | None


def resolve_cases(config: ConceptsConfig, datasets: Mapping[str, NamedSource]) -> dict[str, ConceptCase]:
    """Return the cases by their key in paths. "NAME without A without B" omits the covariates A and B."""
    keys, cases = {entry.name: key for key, entry in datasets.items()}, {}
    for name in config.targets:
        if name not in (known := [*STATIONS, *DATASETS, *keys]):
            raise build_unknown_name_error("station", name, known, 'It is named in "concepts.targets".')
    for name in config.stations:
        base, *without = (column.strip() for column in name.split(" without "))
        if base in STATIONS:
            series, target = f"results/stations/{base}.nc", config.targets.get(base, BEIJING_TARGET)
        elif base not in keys:
            raise build_unknown_name_error(
                "station", base, [*STATIONS, *keys], 'A file must be listed in "datasets" first.'
            )
        elif base not in config.targets:
            raise DynaprobeError(
                f'{base} has no target. Name one in "concepts.targets", as {{{base}: COLUMN}}.'
            )
        else:
            series, target = f"results/data/{keys[base]}.nc", config.targets[base]
        in_beijing = base in STATIONS and target == BEIJING_TARGET
        public = base in STATIONS or datasets[keys[base]].source in DATASETS
        cases[NamedSource(name, "").key] = ConceptCase(
            name, series, None if base in STATIONS else keys[base], target, tuple(without), in_beijing, public
        )
    return cases


def list_ablations(config: ConceptsConfig) -> list[Ablation]:
    values: dict[str, Sequence[float]] = {
        "concept count": config.ablated_counts,
        "alpha": config.ablated_alphas,
        "sub-windows": _list_ablated_sub_windows(config),
    }
    alpha = resolve_variant(config, "future", "main").design.alpha
    return [
        Ablation(
            ablation,
            value,
            "main" if (ablation, value) == ("alpha", alpha) else f"{ablation.split()[-1]}={value!r}",
        )
        for ablation in values
        for value in dict.fromkeys(values[ablation])
    ]


def _list_ablated_sub_windows(config: ConceptsConfig) -> list[int]:
    if config.ablated_sub_windows is None:
        return [count for count in PAPER_SUB_WINDOWS if config.horizon % count == 0]
    for count in config.ablated_sub_windows:
        if config.horizon % count:
            raise DynaprobeError(
                f'"concepts.ablated_sub_windows" holds {count}, which does not divide the horizon of '
                f"{config.horizon} steps. Leave it out."
            )
    return config.ablated_sub_windows


def resolve_variant(config: ConceptsConfig, setting: str, variant: str) -> TrainingVariant:
    changes: dict[str, object] = {
        "sub_windows": config.sub_windows,
        "alpha": config.alpha,
        "epochs": config.epochs,
    }
    kind, _, value = variant.partition("=")
    counts = None
    if kind == "alpha":
        changes["alpha"] = float(value)
    elif kind == "sub-windows":
        changes |= {"sub_windows": int(value), "residual": False}
    elif kind == "count":
        changes["residual"] = False
        counts = {"lookback": SMALL_CONCEPT_COUNT, "subwindow": int(value), "global": SMALL_CONCEPT_COUNT}
    return TrainingVariant(DESIGNS[config.design][setting].with_changes(**changes), counts)
