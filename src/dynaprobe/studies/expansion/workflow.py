"""The input, params and resource functions of rules/expansion.smk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.catalogue import BASELINES
from dynaprobe.series.activity import compute_digest, load_directory_trials
from dynaprobe.studies.expansion.catalog import DATASET_BY_TASK, HORIZON, MAIN_TASKS, TASKS_BY_TABLE
from dynaprobe.studies.expansion.config import ExpansionConfig, ExpansionSettings
from dynaprobe.studies.expansion.registration import STUDY

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext

# The number of distinct signals in each dataset, at the default value of `expansion.windows`.
SERIES_COUNTS = {
    "synthetic": 72_000,
    "simulator": 28_000,
    "activity": 30_000,
    "air": 36_000,
    "activity-shortcut": 38_000,
    "air-shortcut": 48_000,
}
SIZE_SETTINGS = ("seed", "expansion.window", "expansion.windows")


class ExpansionWorkflow:
    """Functions of the wildcards `model`, `origin` (a dataset), `task` and `study_table`.

    Attributes:
        scale: The dataset sizes relative to their defaults.
    """

    datasets, tasks = list(SERIES_COUNTS), list(DATASET_BY_TASK)
    verdict_tables = tuple(name for name in STUDY.table_names if name != "expansion/feedback")

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.config = context, context.get_settings(ExpansionSettings).expansion
        self.scale = self.config.windows / ExpansionConfig().windows

    def list_activity_downloads(self, wildcards: Wildcards) -> list[str]:
        return [] if self.context.settings.data_dir else ["results/downloads/older-activity.zip"]

    def describe_activity_directory(self, wildcards: Wildcards) -> Params | None:
        """Validate the trials in `data_dir`, and return its path and their digest. Without it, return None."""
        if not (data_dir := self.context.settings.data_dir):
            return None
        path = self.context.resolve_source(data_dir)
        digest = f"sha256:{compute_digest(load_directory_trials(path))}"
        return {"path": path, "digests": {"data/activity": digest}}

    def list_station_files(self, wildcards: Wildcards) -> list[str]:
        stations = self.config.stations
        if len(set(stations)) < len(stations):
            raise DynaprobeError('"expansion.stations" names a station twice. Name each one once.')
        return [f"results/stations/{station}.nc" for station in stations]

    def get_checkpoint_file(self, wildcards: Wildcards) -> str:
        """Return the model's checkpoint record, after checking that it has layers and accepts the windows."""
        plan = self.context.plan
        entry, limits = plan.loadable_models[wildcards.model], plan.limits[wildcards.model]
        if entry.source in BASELINES:
            raise DynaprobeError(f'{entry.name} has no layers. Name a network in the section "expansion".')
        if not limits.accepts_context(self.config.window):
            raise DynaprobeError(
                f'{entry.name} takes windows of {limits.context_range} steps, but "expansion.window" is '
                f'{self.config.window}. Name another model in the section "expansion", such as chronos-bolt-tiny.'
            )
        return self.context.get_checkpoint_file(wildcards)

    def get_dataset_file(self, wildcards: Wildcards) -> str:
        return f"results/expansion/banks/{DATASET_BY_TASK[wildcards.task]}.nc"

    def get_features_file(self, wildcards: Wildcards) -> str:
        return _format_features_path(wildcards.model, wildcards.task)

    def select_dataset_settings(self, *keys: str) -> Params:
        """Return the settings that determine a dataset's size, and those in `keys`."""
        return self.context.select_settings(*SIZE_SETTINGS, *keys)

    def select_head_settings(self) -> Params:
        keys = ("recipes", "residual", "rank", "residual_penalty", "seeds")
        return self.context.select_settings("bootstrap.draws", *(f"expansion.{key}" for key in keys), "seed")

    def select_extraction_settings(self) -> Params:
        return self.context.select_settings("expansion.layers") | {"expansion.horizon": HORIZON}

    def group_table_inputs(self, wildcards: Wildcards) -> dict[str, dict[str, list[str]]]:
        """Return, by encoder name and task, the paths of the comparison, the features and the fine-tuning."""
        table = wildcards.study_table.rpartition("/")[2]
        tasks = TASKS_BY_TABLE.get(table, MAIN_TASKS)
        other_encoders = self.config.other_encoders if table == "encoders" else []
        encoders = self.context.parse_model_entries([self.config.encoder, *other_encoders])
        (tuned_model,) = self.context.parse_model_entries([self.config.tuned_model])
        is_tuned = self.config.fine_tune and table != "discovery"
        return {
            entry.name: {
                task: [
                    f"results/expansion/{key}/comparisons/{task}.nc",
                    _format_features_path(key, task),
                    *([f"results/expansion/{tuned_model}/tuned/{task}.nc"] if is_tuned else []),
                ]
                for task in tasks
            }
            for key, entry in encoders.items()
        }

    def list_table_inputs(self, wildcards: Wildcards) -> list[str]:
        by_encoder = self.group_table_inputs(wildcards).values()
        return list(dict.fromkeys(path for tasks in by_encoder for paths in tasks.values() for path in paths))

    def group_feedback_inputs(self, wildcards: Wildcards) -> dict[str, dict[str, str]]:
        """Return, under the encoder's name, the path of each task's feedback result."""
        return {
            entry.name: {task: f"results/expansion/{key}/feedback/{task}.nc" for task in MAIN_TASKS}
            for key, entry in self.context.parse_model_entries([self.config.encoder]).items()
        }

    def list_feedback_inputs(self, wildcards: Wildcards) -> list[str]:
        return [path for paths in self.group_feedback_inputs(wildcards).values() for path in paths.values()]

    def estimate_extraction_passes(self, wildcards: Wildcards) -> float:
        return SERIES_COUNTS[wildcards.origin] * self.scale / 4

    def estimate_comparison_megabytes(self, wildcards: Wildcards) -> float:
        return 400 + 800 * self._estimate_relative_width(wildcards.model) * max(1, self.scale)

    def estimate_comparison_seconds(self, wildcards: Wildcards) -> float:
        return 6 * self.config.seeds * self._estimate_relative_width(wildcards.model) ** 2 * self.scale

    def estimate_tuning_megabytes(self, wildcards: Wildcards) -> float:
        return 1000 + 8 * self.context.resources.get_model_megabytes(wildcards.model) + 200 * self.scale

    def estimate_tuning_passes(self, wildcards: Wildcards) -> float:
        return 50 * self.config.tuning_steps + 4000 * self.scale

    def _estimate_relative_width(self, model: str) -> float:
        """Return the encoder's approximate width, as a multiple of the width of chronos-bolt-tiny."""
        return max(1, self.context.resources.get_model_megabytes(model) / 35) ** 0.42


def _format_features_path(model: str, task: str) -> str:
    return f"results/expansion/{model}/features/{DATASET_BY_TASK[task]}.nc"
