"""The input, params and resource functions of rules/shifts.smk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dynaprobe.studies.shifts.config import DatasetSpec, ShiftsSettings, count_shift_cells
from dynaprobe.studies.shifts.experiments import (
    ANALYSES_BY_TABLE,
    EXAMPLE_EXPERIMENTS,
    PHI_PERCENTAGES,
    REAL_TABLE,
    TableLayout,
    list_probe_jobs,
)

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext


class ShiftsWorkflow:
    """Functions of the wildcards `experiment` and `reader`, which `list_probe_jobs` describes."""

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.config = context, context.get_settings(ShiftsSettings).shifts

    def get_dataset_spec(self, wildcards: Wildcards) -> DatasetSpec:
        """Return the sizes of the experiment's dataset. A rule without that wildcard handles real windows."""
        return self.config.get_dataset_spec(wildcards.get("experiment", "real").partition("/")[0])

    def count_windows(self, wildcards: Wildcards) -> float:
        """Return the size of the experiment's dataset, in windows of 128 steps."""
        spec = self.get_dataset_spec(wildcards)
        cell_count = count_shift_cells(spec) if "strengths" in spec else len(PHI_PERCENTAGES)
        return cell_count * sum(spec["sizes"]) * spec["length"] / 128

    def estimate_probe_seconds(self, wildcards: Wildcards) -> float:
        """Return the CPU time of probing. The model's size is a proxy for the width of its layers."""
        model = wildcards.reader.partition("+")[0]
        megabytes = self.context.resources.get_model_megabytes(model) if model else 0
        return 3 + self.count_windows(wildcards) * (0.0004 + megabytes / 400_000)

    def estimate_probe_megabytes(self, wildcards: Wildcards) -> float:
        """Return the peak memory of probing, which holds several copies of one layer for seven classes."""
        return 300 + sum(self.get_dataset_spec(wildcards)["sizes"]) / 6

    def get_model_name(self, wildcards: Wildcards) -> str:
        """Return the name of the reader's model, or "" for the baselines."""
        model = wildcards.reader.partition("+")[0]
        return model and self.context.plan.models[model].name

    def select_probe_settings(self, wildcards: Wildcards) -> Params:
        real_keys = ["injection.span_channels"] if wildcards.experiment.startswith("real") else []
        return self.context.select_settings("seed", "bootstrap", *real_keys)

    def get_table_layout(self, table: str) -> TableLayout:
        """Return the layout of `table`, which is REAL_TABLE or a key of ANALYSES_BY_TABLE."""
        plan, real = self.context.plan, table == REAL_TABLE
        analyses = [] if real else list(ANALYSES_BY_TABLE[table])
        limits = {key: plan.limits[key] for key in plan.models}
        datasets = {key: entry.name for key, entry in plan.datasets.items()} if real else {}
        lengths = [self.config.length] if real else self.config.all_lengths
        return {
            "files": [
                (experiment, reader, f"results/probes/{reader}/shifts/{experiment}.nc")
                for experiment, reader in list_probe_jobs(self.config, limits, list(datasets), analyses)
            ],
            "analyses": analyses,
            "examples": {
                experiment: f"results/series/shifts/{experiment}.nc"
                for analysis, experiment in EXAMPLE_EXPERIMENTS.items()
                if analysis in analyses
            },
            "models": {
                key: {"name": entry.name, "checkpoint": self.context.get_checkpoint_name(entry.source)}
                for key, entry in plan.models.items()
            },
            "datasets": datasets,
            "lengths": lengths,
            "exclusion_reasons": {
                key: {length: limits[key].get_context_error(length) for length in lengths} for key in limits
            },
        }

    def list_table_inputs(self, table: str) -> list[str]:
        layout = self.get_table_layout(table)
        return [*(path for *_, path in layout["files"]), *layout["examples"].values()]
