"""The experiments and their feature sources. The workflow plans with this module, so its imports are light."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypedDict, get_args

from dynaprobe.models.catalogue import Limits
from dynaprobe.studies.shifts.config import ShiftsConfig

Analysis = Literal["strength", "random_phi", "length", "random_weights", "persistence"]
ANALYSES: tuple[Analysis, ...] = get_args(Analysis)
# The tables of simulated windows.
ANALYSES_BY_TABLE: dict[str, tuple[Analysis, ...]] = {
    "shifts": ANALYSES,
    "shifts/confusions": ("strength", "random_phi"),
    "shifts/lengths": ("length",),
    "shifts/random_weights": ("random_weights",),
    "shifts/persistence": ("persistence",),
}
# The experiments whose datasets provide an analysis's example windows.
EXAMPLE_EXPERIMENTS = {"strength": "fixed", "persistence": "persistence"}
REAL_TABLE = "shifts/real"
STATISTICS, RANDOM_SUFFIX = "+statistics", "+random"
# No forecast is scored, and a longer horizon would add tokens in Chronos-2.
HORIZON = 1
BASELINES = (
    "window moments",
    "moments + dynamics",
    "scale-free statistics",
    "ADF + KPSS + CUSUM",
    "control chart",
)
TARGET_RECALL, TARGET_FALSE_ALARM_RATE = 0.9, 0.05
TOO_SHORT = "the record is too short"
# The values of ϕ in the persistence sweep, in hundredths.
PHI_PERCENTAGES = range(60, 111, 2)


class TableLayout(TypedDict):
    """The inputs and the labels of a table.

    Attributes:
        files: The experiment, reader and path of each probe result.
        analyses: The analyses of simulated windows.
        examples: The path of each dataset that provides example windows, by experiment.
        models: The name and checkpoint of each model, by key.
        datasets: The name of each data set, by key. It is empty for simulated windows.
        lengths: The window lengths.
        exclusion_reasons: Why a model does not accept a window length, or "", by key and length.
    """

    files: list[tuple[str, str, str]]
    analyses: list[Analysis]
    examples: dict[str, str]
    models: dict[str, dict[str, str]]
    datasets: dict[str, str]
    lengths: list[int]
    exclusion_reasons: dict[str, dict[int, str]]


def list_probe_jobs(
    settings: ShiftsConfig,
    models: Mapping[str, Limits],
    datasets: Sequence[str],
    analyses: Sequence[Analysis],
) -> Iterator[tuple[str, str]]:
    """Yield each (experiment, reader) pair for `datasets`, or if that is empty, for `analyses` on simulated windows.

    A reader is a source of features: a model's key, that key with RANDOM_SUFFIX for random weights, or STATISTICS.
    """
    main_length = settings.length
    lengths_by_analysis = {
        "strength": {"fixed": main_length},
        "random_phi": {"random": main_length},
        "length": {f"length-{length}": length for length in settings.all_lengths},
        "random_weights": {f"length-{main_length}": main_length},
        "persistence": {"persistence": main_length},
    }
    lengths = {f"real/{dataset}": main_length for dataset in datasets} or {
        experiment: length for name in analyses for experiment, length in lengths_by_analysis[name].items()
    }
    for experiment, length in lengths.items():
        readers = [model for model, limits in models.items() if limits.accepts_context(length)]
        if "random_weights" in analyses and experiment == f"length-{main_length}":
            readers += [model + RANDOM_SUFFIX for model in readers]
        yield from ((experiment, reader) for reader in (*readers, STATISTICS))
