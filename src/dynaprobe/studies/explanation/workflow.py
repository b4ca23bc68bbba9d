"""The input, params and resource functions of rules/explanation.smk."""

# Snakemake calls inspect.signature on these functions, which would evaluate the TYPE_CHECKING names.
from __future__ import annotations

from typing import TYPE_CHECKING

from dynaprobe.core.options import to_keyword_arguments
from dynaprobe.studies.explanation.config import DESIGN_SETTINGS, MEASUREMENT_SETTINGS, ExplanationSettings
lazy from dynaprobe.series.fetching import load_dataset
lazy from dynaprobe.studies.explanation.events import EventDesign

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Wildcards, WorkflowContext


class ExplanationWorkflow:
    """The functions and values that the covariate response's rules refer to.

    Attributes:
        settings: The parameter `settings` of the rule that runs a model.
        pass_count: That rule's number of forward passes, with a covariate counted as a pass of its own.
    """

    def __init__(self, context: WorkflowContext) -> None:
        self.context, config = context, context.get_settings(ExplanationSettings).covariate_response
        self.settings = context.select_settings(*DESIGN_SETTINGS, *MEASUREMENT_SETTINGS)
        pair_count = (1 + 2 * len(config.strengths)) * len(config.event_counts) * config.window_count
        self.pass_count = 4 * pair_count + config.probe_window_count * (5 + len(config.event_counts))
        self._validated_datasets: set[str] = set()

    def validate_dataset(self, wildcards: Wildcards) -> None:
        """Raise if the data set has a local file in which the windows or the events do not fit."""
        key = wildcards.dataset
        if key in self._validated_datasets or not (path := self.context.plan.find_dataset_file(key)):
            return
        self._validated_datasets.add(key)
        reading, design = (
            to_keyword_arguments(self.context.select_settings(*keys))
            for keys in (["reading", "panel"], DESIGN_SETTINGS)
        )
        EventDesign.from_series(
            load_dataset(path, self.context.get_public_dataset_name(key), **reading), **design
        )

    def get_table_layout(self) -> dict[str, dict[str, str]]:
        """Return the path of each response, by data set name and then by model name."""
        plan = self.context.plan
        return {
            dataset.name: {
                model.name: f"results/covariate_responses/{model_key}/{dataset_key}.nc"
                for model_key, model in plan.models.items()
            }
            for dataset_key, dataset in plan.datasets.items()
        }

    def list_response_files(self) -> list[str]:
        return [path for paths in self.get_table_layout().values() for path in paths.values()]
