"""The input, params and resource functions of rules/injection.smk."""

# Snakemake calls inspect.signature on these functions, which would evaluate the TYPE_CHECKING names.
from __future__ import annotations

from typing import TYPE_CHECKING

from dynaprobe.core.options import to_keyword_arguments
from dynaprobe.studies.common.workflow import (
    MEASURED_WINDOW_LENGTH,
    TableLayout,
    list_model_names,
    list_result_files,
)
from dynaprobe.studies.injection.config import InjectionSettings, list_dataset_settings
from dynaprobe.studies.injection.registration import STUDY
lazy from dynaprobe.series.fetching import load_dataset
lazy from dynaprobe.series.injection import build_injection_dataset

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext

# The audit's rules write these kinds of result in the same format.
AUDIT_RESULT_PATHS = {
    "data_pairs": "audit/{dataset}/pairs",
    "data_responses": "audit/{dataset}/models/{model}/injection",
}


class InjectionWorkflow:
    """The functions and values that the injection study's rules refer to.

    Attributes:
        probe_series_count: The number of series in a data set's probe dataset.
    """

    study = STUDY
    source_directory = "data"

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.settings = context, context.get_settings(InjectionSettings)
        injection = self.settings.injection
        # Each window has an unchanged version, and one version for each of two components and each strength.
        self._version_count = 1 + 2 * len(injection.strengths)
        self.probe_series_count = self._version_count * (
            injection.train + injection.validation + injection.test
        )
        self._validated_datasets: set[str] = set()

    def select_dataset_settings(self, wildcards: Wildcards) -> Params:
        return self.context.select_settings(*list_dataset_settings(wildcards.purpose))

    def validate_dataset(self, wildcards: Wildcards) -> None:
        """Raise if the data set is a user's file that cannot be read, or that has no usable window."""
        key = wildcards.dataset
        if key in self._validated_datasets or self.context.get_public_dataset_name(key):
            return
        self._validated_datasets.add(key)
        reading, injection = (
            to_keyword_arguments(self.context.select_settings(*keys))
            for keys in (["reading", "panel"], list_dataset_settings("pairs"))
        )
        build_injection_dataset(
            load_dataset(self.context.plan.datasets[key].source, **reading), "pairs", **injection
        )

    def build_table_layout(self, name: str) -> TableLayout:
        datasets = {key: entry.name for key, entry in self.context.plan.datasets.items()}
        paths = STUDY.result_paths
        if not self.settings.injection.probes and name == "figure7":
            paths = AUDIT_RESULT_PATHS
        files = [
            file
            for kind in STUDY.tables[name].kinds
            if kind in paths
            for file in list_result_files(self.context, kind, paths[kind], datasets)
        ]
        return TableLayout(
            files=files, models=list_model_names(files), laws=[], datasets=list(datasets.values())
        )

    def count_forecasts(self, source_key: str) -> int:
        """Return the number of series to forecast: every version of each test window, and the unchanged one again."""
        return (1 + self._version_count) * self.settings.injection.test

    def estimate_injection_megabytes(self, wildcards: Wildcards) -> float:
        return (
            220
            + 4 * self.context.resources.get_dataset_megabytes(wildcards.dataset)
            + self._estimate_series_count() / 100
        )

    def estimate_injection_seconds(self, wildcards: Wildcards) -> float:
        return 1 + self._estimate_series_count() / 10_000

    def _estimate_series_count(self) -> float:
        return (
            self.probe_series_count * (self.settings.context + self.settings.horizon) / MEASURED_WINDOW_LENGTH
        )
