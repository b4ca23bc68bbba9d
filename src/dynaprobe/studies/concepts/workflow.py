"""The input, params and resource functions of rules/concepts.smk."""

# Snakemake evaluates the annotations of the functions that it calls.
from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from dynaprobe.core.digests import compute_content_digest
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.datasets import DATASETS
from dynaprobe.studies.concepts.cases import (
    SETTINGS,
    Ablation,
    ConceptCase,
    list_ablations,
    resolve_cases,
    resolve_variant,
)
from dynaprobe.studies.concepts.config import ConceptsSettings
from dynaprobe.studies.concepts.sources import BEIJING_CONCEPT_FILE, ChatServer

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext

CASE_DIRECTORY = "results/concepts/cases"
WINDOW_SETTINGS = ("concepts.lookback", "concepts.horizon", "concepts.stride")
DESIGN_SETTINGS = ("concepts.design", "concepts.alpha", "concepts.epochs", "concepts.sub_windows")
# Resources were measured on a Beijing station: a file of this size, cut into windows of this length and stride.
REFERENCE_MEGABYTES, REFERENCE_STEPS, REFERENCE_STRIDE = 2.8, 192, 6
# A split with more than this multiple of that station's values is rejected.
MAX_RELATIVE_SIZE = 7


class ConceptsWorkflow:
    """A rule without the wildcard `case`, such as that of the explanation, refers to the first case."""

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.settings = context, context.get_settings(ConceptsSettings)
        self.config = self.settings.concepts

    @cached_property
    def cases(self) -> dict[str, ConceptCase]:
        return resolve_cases(self.config, self.context.plan.datasets)

    def get_case(self, wildcards: Wildcards) -> ConceptCase:
        key = getattr(wildcards, "case", next(iter(self.cases)))
        if key not in self.cases:
            raise DynaprobeError(f'{key} is not among "concepts.stations". Add it there.')
        return self.cases[key]

    def get_case_name(self, wildcards: Wildcards) -> str:
        return self.get_case(wildcards).name

    def get_series_file(self, wildcards: Wildcards) -> str:
        return self.get_case(wildcards).series_file

    def locate_in_first_case(self, name: str) -> Callable[[Wildcards], str]:
        """Return the input function for the file `name` in the first case's directory."""
        return lambda wildcards: f"{CASE_DIRECTORY}/{next(iter(self.cases))}/{name}"

    def describe_windows(self, wildcards: Wildcards) -> Params:
        """Return the keyword arguments of `load_case_windows`."""
        case = self.get_case(wildcards)
        sizes = self.config.model_dump(include={"lookback", "horizon", "stride"})
        reading = self.settings.reading.model_dump(
            include={"valid_values", "frequency"}, exclude_defaults=True
        )
        return {
            "reading": reading,
            "target": case.target,
            "without": list(case.without),
            "public": case.public,
            **sizes,
        }

    def get_read_options(self, wildcards: Wildcards) -> Params:
        """Return the options with which the case's table was read, which its models store."""
        dataset, reading = self.get_case(wildcards).dataset, self.settings.reading
        if dataset is None:
            return {}
        if public_name := self.context.get_public_dataset_name(dataset):
            return {"missing": [*DATASETS[public_name].missing, *reading.missing]}
        return reading.model_dump(exclude_defaults=True)

    def describe_training(self, wildcards: Wildcards) -> Params:
        design, concept_counts = resolve_variant(self.config, wildcards.setting, wildcards.variant)
        return {
            "design": design.model_dump(),
            "concept_counts": concept_counts,
            "scale_epochs": self.config.epochs is None and not self.get_case(wildcards).public,
        }

    def describe_sub_windows(self, wildcards: Wildcards) -> Params:
        """Return the main design's fields for sub-windows. The ablations reuse the concepts that it selects."""
        design = resolve_variant(self.config, "future", "main").design
        # An invalid count is rejected before any job starts.
        design.count_sub_windows(self.config.horizon)
        return design.model_dump(include={"sub_windows", "sub_window_steps"})

    def describe_concept_source(self, wildcards: Wildcards) -> Params:
        """Return where concepts come from. `timeout` and `reply_tokens` change no result, so they are omitted."""
        server = self._find_server()
        is_bundled = not server and self.get_case(wildcards).in_beijing
        return {
            "server": server and [server.address, server.model, self.config.about, self.config.free_form],
            "bundled": is_bundled and compute_content_digest([BEIJING_CONCEPT_FILE]),
        }

    def describe_concept_file(self, wildcards: Wildcards) -> Params | None:
        file = self.config.file
        return self.context.describe_file(self.context.resolve_source(file)) if file else None

    def list_proposal_files(self, wildcards: Wildcards) -> list[str]:
        self._find_server()
        return [] if self.config.file else [f"{CASE_DIRECTORY}/{wildcards.case}/proposed.yaml"]

    def list_model_files(self, wildcards: Wildcards) -> list[str]:
        """Return the model of each seed, or of the first seed for an ablation."""
        first_seed, seed_count = self.settings.seed, self.config.seeds if wildcards.run == "scores" else 1
        directory = f"{CASE_DIRECTORY}/{wildcards.case}/{wildcards.setting}/{wildcards.variant}"
        return [f"{directory}/seed{seed}.safetensors" for seed in range(first_seed, first_seed + seed_count)]

    def get_zero_shot_name(self, wildcards: Wildcards) -> str:
        return self.context.parse_model_entries(self.config.extra_models)[wildcards.model].name

    def group_score_files(self, wildcards: Wildcards) -> dict[str, dict[str, list[str]]]:
        """Return, by station and setting, the errors of the forecaster, the baselines and each zero-shot model."""
        zero_shot_keys = self.context.parse_model_entries(self.config.extra_models)
        names = ["main/scores", "baselines", *(f"zero-shot/{key}" for key in zero_shot_keys)]
        return {
            case.name: {
                setting: [f"{CASE_DIRECTORY}/{key}/{setting}/{name}.nc" for name in names]
                for setting in SETTINGS
            }
            for key, case in self.cases.items()
        }

    def list_score_files(self, wildcards: Wildcards) -> list[str]:
        groups = self.group_score_files(wildcards).values()
        return [path for by_setting in groups for paths in by_setting.values() for path in paths]

    def list_ablation_runs(self, wildcards: Wildcards) -> list[tuple[str, float]]:
        return [(ablation.name, ablation.value) for ablation in self._list_ablations()]

    def list_ablation_files(self, wildcards: Wildcards) -> list[str]:
        directory = self.locate_in_first_case("future")(wildcards)
        return [f"{directory}/{ablation.variant}/ablation.nc" for ablation in self._list_ablations()]

    def scale_megabytes(self, reference_peak: float) -> Callable[[Wildcards], float]:
        """Return the memory estimate for a job with this peak on a station, much of which the libraries use."""
        return lambda wildcards: reference_peak + 300 * (self._estimate_relative_size(wildcards) - 1)

    def scale_seconds(self, reference_seconds: float) -> Callable[[Wildcards], float]:
        """Return the runtime estimate for a job that takes this long on a station."""
        return lambda wildcards: reference_seconds * self._estimate_relative_size(wildcards)

    def estimate_training_seconds(self, wildcards: Wildcards) -> float:
        design = resolve_variant(self.config, wildcards.setting, wildcards.variant).design
        return design.epochs * (7 if design.joint else 45) * self._estimate_relative_size(wildcards)

    def _find_server(self) -> ChatServer | None:
        """Return the language model, after checking that the settings name at most one source of concepts."""
        server = ChatServer.from_options(self.config.server, self.config.language_model)
        if server and self.config.file:
            raise DynaprobeError('Both "concepts.file" and "concepts.server" are set. Unset one.')
        if self.config.about and not (server or self.config.file):
            raise DynaprobeError(
                '"concepts.about" is for a language model. Set "concepts.server" too, or unset it.'
            )
        return server

    def _list_ablations(self) -> list[Ablation]:
        if not (ablations := list_ablations(self.config)):
            raise DynaprobeError('Every "concepts.ablated_…" list is empty. Give one of them a value.')
        return ablations

    def _estimate_relative_size(self, wildcards: Wildcards) -> float:
        """Return an upper bound on the number of values in the case's windows, relative to a station's."""
        config, case = self.config, self.get_case(wildcards)
        size = (
            self.context.resources.get_dataset_megabytes(case.dataset) / REFERENCE_MEGABYTES
            if case.dataset
            else 1
        )
        if config.stride or case.public:
            size *= REFERENCE_STRIDE / (config.stride or REFERENCE_STRIDE)
        else:
            # The default stride gives no more windows than a station has, with up to 3 times its channels.
            size = min(REFERENCE_STRIDE * size, 3)
        return min(MAX_RELATIVE_SIZE, max(1, size * (config.lookback + config.horizon) / REFERENCE_STEPS))
