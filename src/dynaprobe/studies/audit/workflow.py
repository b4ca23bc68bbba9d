"""The input, params and resource functions of rules/audit.smk."""

# Snakemake calls inspect.signature on these functions, which would evaluate the TYPE_CHECKING names.
from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

from dynaprobe.core.user_code import parse_user_file
from dynaprobe.models.catalogue import BASELINES, MODELS
from dynaprobe.models.checkpoints import read_checkpoint
from dynaprobe.models.fitted_files import is_fitted_model_file, read_fit_record
from dynaprobe.series.datasets import DATASETS
from dynaprobe.studies.audit.config import REFERENCE_MODEL, AuditSettings

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext
    from dynaprobe.studies.audit.summary import ModelInfo

MEGABYTES_PER_CHUNK = 10
# An upper estimate, in passes at context 512: a CSV row takes 20 bytes, and a series has a window for each 25 rows.
PASSES_PER_MEGABYTE = 4000
SENSITIVITY_PASS_COUNT = 5000


class AuditWorkflow:
    """The functions and values that the audit's rules refer to.

    Attributes:
        models: The setting `models` and the reference model, by key.
        plan_settings: The parameter `settings` of the rule `plan_backtest`.
        lengths: The context and the horizon, or None where the data decides.
    """

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.settings = context, context.get_settings(AuditSettings)
        self.models = context.plan.models | {REFERENCE_MODEL: context.plan.loadable_models[REFERENCE_MODEL]}
        self.plan_settings = context.select_settings(
            "seed", "audit.season", "audit.window_count", "audit.step", "audit.test_start"
        )
        self.lengths = {name: self.settings.get_audit_length(name) for name in ("context", "horizon")}

    def describe_fitted_models(self, wildcards: Wildcards) -> Params:
        """Return the fields of the `FitRecord` of each model that was fitted on a table, by the model's name."""
        fitted_models = (model for model in self.models.values() if is_fitted_model_file(model.source))
        return {"by_name": {model.name: list(read_fit_record(model.source)) for model in fitted_models}}

    def get_chunk_count(self, wildcards: Wildcards) -> int:
        """It depends on no property of the machine, so that a cluster and a laptop share the cache."""
        if self.settings.audit.chunk_count or self.context.get_public_dataset_name(wildcards.dataset):
            return self.settings.audit.chunk_count or 1
        megabytes = self.context.resources.get_dataset_megabytes(wildcards.dataset)
        return max(1, math.ceil(megabytes / MEGABYTES_PER_CHUNK))

    def get_split_rows(self, wildcards: Wildcards) -> list[int] | None:
        public_name = self.context.get_public_dataset_name(wildcards.dataset)
        return list(DATASETS[public_name].split_rows) if public_name else None

    def describe_score_inputs(self, wildcards: Wildcards) -> Params:
        """Return the paths of each model's forecast chunks and sensitivity results, by the model's name."""
        has_covariates = self.settings.panel.known_covariates or self.settings.panel.past_covariates
        stages = ["context", "covariates"] if has_covariates else ["context"]
        chunks = [f"forecasts/{index}" for index in range(self.get_chunk_count(wildcards))]
        return {
            kind: {
                model.name: [f"results/audit/{wildcards.dataset}/models/{key}/{name}.nc" for name in names]
                for key, model in models.items()
            }
            for kind, models, names in (
                ("forecasts", self.models, chunks),
                ("sensitivities", self.context.plan.models, stages),
            )
        }

    def list_score_inputs(self, wildcards: Wildcards) -> list[str]:
        groups = self.describe_score_inputs(wildcards).values()
        return [path for by_model in groups for paths in by_model.values() for path in paths]

    def describe_summary_inputs(self, wildcards: Wildcards) -> Params:
        """Return the paths that each data set's summary reads, and whether the data set is public."""
        return {
            "by_name": {
                dataset.name: {
                    "files": {
                        name: f"results/audit/{key}/{name}.nc" for name in ("panel", "scores", "pairs")
                    },
                    "injections": {
                        model.name: f"results/audit/{key}/models/{model_key}/injection.nc"
                        for model_key, model in self.models.items()
                    },
                    "is_public": dataset.source in DATASETS or Path(dataset.source).stem in DATASETS,
                }
                for key, dataset in self.context.plan.datasets.items()
            }
        }

    def list_summary_inputs(self, wildcards: Wildcards) -> list[str]:
        datasets = self.describe_summary_inputs(wildcards)["by_name"].values()
        return [
            path
            for dataset in datasets
            for kind in ("files", "injections")
            for path in dataset[kind].values()
        ]

    def describe_models(self, wildcards: Wildcards) -> Params:
        """Return the `ModelInfo` of each model. The names are nested, because the key "digests" is reserved."""
        by_name: dict[str, ModelInfo] = {
            model.name: {
                "checkpoint": self.context.get_checkpoint_name(model.source),
                "licence": find_licence(model.source),
                "is_baseline": model.source in BASELINES,
                "is_automatic": key not in self.context.plan.models,
                "is_local": bool(parse_user_file(model.source)) or model.source.startswith((".", "/")),
            }
            for key, model in self.models.items()
        }
        return {"by_name": by_name}

    def get_model_threads(self, wildcards: Wildcards) -> int:
        is_baseline = self.context.plan.loadable_models[wildcards.model].source in BASELINES
        return 1 if is_baseline else self.context.resources.get_model_threads(wildcards)

    def estimate_panel_megabytes(self, wildcards: Wildcards) -> float:
        return 300 + 12 * self.context.resources.get_dataset_megabytes(wildcards.dataset)

    def estimate_scoring_megabytes(self, wildcards: Wildcards) -> float:
        return 300 + (12 + 8 * len(self.models)) * self.context.resources.get_dataset_megabytes(
            wildcards.dataset
        )

    def estimate_panel_seconds(self, wildcards: Wildcards) -> float:
        return 2 + self.context.resources.get_dataset_megabytes(wildcards.dataset)

    def get_model_memory(self, wildcards: Wildcards, attempt: int) -> int:
        """Return the `mem_mb` of a job that holds a model and the entire panel."""
        resources = self.context.resources
        panel_megabytes = 4 * resources.get_dataset_megabytes(wildcards.dataset)
        return resources.get_model_memory(wildcards, attempt) + (math.ceil(panel_megabytes) << (attempt - 1))

    def estimate_chunk_passes(self, wildcards: Wildcards) -> float:
        megabytes = self.context.resources.get_dataset_megabytes(wildcards.dataset)
        return SENSITIVITY_PASS_COUNT + PASSES_PER_MEGABYTE * megabytes / self.get_chunk_count(wildcards)


def find_licence(source: str) -> str:
    """Return the licence of a catalogue model, or the one that all models of a local checkpoint's family share."""
    if source.startswith((".", "/")) and Path(source).is_dir():
        family = read_checkpoint(Path(source)).family
        licences = {model.licence for model in MODELS.values() if model.family is family}
        return licences.pop() if len(licences) == 1 else ""
    address = source.partition("@")[0]
    return next((model.licence for name, model in MODELS.items() if address in (name, model.repository)), "")
