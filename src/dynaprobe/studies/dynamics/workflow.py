"""The input, params and resource functions of rules/dynamics.smk and rules/geometry.smk."""

# Snakemake calls inspect.signature on these functions, which would evaluate the TYPE_CHECKING names.
from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Literal

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.bands import build_band_laws
from dynaprobe.laws.law import Law
from dynaprobe.studies.common.workflow import (
    MEASURED_WINDOW_LENGTH,
    ResultFile,
    TableLayout,
    list_model_names,
    list_result_files,
)
from dynaprobe.studies.dynamics.config import SPECTRUM_KEYS, DynamicsSettings, list_dataset_settings
from dynaprobe.studies.dynamics.registration import STUDY

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext

# The layer count that resource estimates assume for the setting "all". No model family has more.
MAX_LAYER_COUNT = 24


class DynamicsWorkflow:
    """The functions and values that the main study's rules refer to.

    Attributes:
        joint_laws: The codes of the selected laws with several parameters.
        table_names: The tables that the selected laws allow.
        probe_series_count: The number of series in a law's probe dataset.
        max_pair_count: The largest number of matched pairs of a law.
        matched_pair_count: The number of state-matched pairs of a law.
    """

    study = STUDY
    source_directory = "laws"

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.settings = context, context.get_settings(DynamicsSettings)
        self.joint_laws = [code for code, law in context.plan.laws.items() if len(law.parameters) > 1]
        self.table_names = [name for name in STUDY.tables if self.joint_laws or name != "figure6"]
        probe, pairs, self._geometry = self.settings.probe, self.settings.pairs, self.settings.geometry
        self.probe_series_count = probe.train + probe.validation + probe.test
        self.max_pair_count = max(pairs.count, pairs.noisy_count)
        self.matched_pair_count = pairs.matched_count or pairs.count
        self._edited_pair_count = self._geometry.selection + self._geometry.evaluation

    def select_dataset_settings(self, wildcards: Wildcards) -> Params:
        """Return the settings of a law's dataset. Raise if the law cannot have this context or horizon."""
        law = self._get_law(wildcards.law)
        law.check_lengths(self.settings.context, self.settings.horizon)
        for parameter in law.parameters:
            law.compute_step_sizes(parameter, self.settings.context)
        return self.context.select_settings(*list_dataset_settings(law, wildcards.purpose))

    def select_matched_pair_settings(self, wildcards: Wildcards) -> Params:
        self._get_law(wildcards.law).check_lengths(self.settings.context, self.settings.horizon)
        return self.context.select_settings(*self.settings.matched_pair_keys)

    def select_spectrum_settings(self, wildcards: Wildcards) -> Params:
        """Return the settings of the response spectrum. Raise if a period exceeds the context."""
        build_band_laws(self.settings.spectrum.periods, self.settings.context)
        return self.context.select_settings(*SPECTRUM_KEYS)

    def select_inversion_settings(self, wildcards: Wildcards) -> Params:
        return self.context.select_settings(
            "geometry.positions", "geometry.damping", f"geometry.{wildcards.sweep}_layers"
        )

    def select_edit_settings(self, *keys: str) -> Params:
        """Return the settings of every job that edits hidden states, and those with these `keys`."""
        return self.context.select_settings(
            "seed", "bootstrap", "geometry.positions", "geometry.damping", "geometry.alpha", *keys
        )

    def list_readout_directions(self, wildcards: Wildcards) -> list[str]:
        return self._list_direction_files(wildcards.model, wildcards.law, "readout")

    def list_profile_directions(self, wildcards: Wildcards) -> list[str]:
        return self._list_direction_files(wildcards.model, wildcards.law, "profile")

    def build_table_layout(self, name: str) -> TableLayout:
        laws = self.joint_laws if name == "figure6" and self.joint_laws else self.context.law_codes
        files = [file for kind in STUDY.tables[name].kinds for file in self._list_result_files(kind, laws)]
        sources = [self.context.plan.law_sources[code] for code in laws]
        return TableLayout(files=files, models=list_model_names(files), laws=sources, datasets=[])

    def build_checkpoint_layout(self, wildcards: Wildcards) -> Params:
        """Return the result files, the models, the training steps and the laws of the checkpoint sweep."""
        config, laws = self.settings.checkpoint_sweep, self.context.law_codes
        if not (models := list(self.context.parse_model_entries(config.extra_models))):
            raise DynaprobeError(
                'The setting "checkpoint_sweep" names no checkpoints. Give it a source and steps, such as '
                '{source: "runs/checkpoint-{step}", steps: [100, 200]}.'
            )
        files = [
            (kind, model, law, f"results/{STUDY.result_paths[kind].format(model=model, law=law)}.nc")
            for kind, model, law in product(("probes", "responses", "matched_responses"), models, laws)
        ]
        sources = [self.context.plan.law_sources[code] for code in laws]
        return {"files": files, "models": models, "steps": list(config.sources_by_step), "laws": sources}

    def list_checkpoint_results(self, wildcards: Wildcards) -> list[str]:
        return [path for *_, path in self.build_checkpoint_layout(wildcards)["files"]]

    def estimate_series_count(self, wildcards: Wildcards) -> float:
        """Return the approximate size of a law's dataset, in series of `MEASURED_WINDOW_LENGTH` steps."""
        pair_count = (
            3 * self.max_pair_count
            if wildcards.purpose == "pairs"
            else self._geometry.discovery + self._edited_pair_count
        )
        paired_count = pair_count * (1 + len(self._get_law(wildcards.law).parameters))
        series_count = self.probe_series_count if wildcards.purpose == "probe" else paired_count
        return series_count * (self.settings.context + self.settings.horizon) / MEASURED_WINDOW_LENGTH

    def count_forecasts(self, source_key: str) -> int:
        """Return the number of series to forecast: series A, and series B at three steps of each parameter."""
        return (1 + 3 * len(self._get_law(source_key).parameters)) * self.max_pair_count

    def count_matched_series(self, wildcards: Wildcards) -> int:
        return (1 + len(self._get_law(wildcards.law).parameters)) * self.matched_pair_count

    def count_spectrum_series(self, wildcards: Wildcards) -> int:
        spectrum = self.settings.spectrum
        band_count = len(build_band_laws(spectrum.periods, self.settings.context))
        return band_count * (4 * spectrum.count + spectrum.train + spectrum.validation + spectrum.test)

    def estimate_depth_passes(self, wildcards: Wildcards) -> float:
        geometry, parameter_count = self._geometry, len(self._get_law(wildcards.law).parameters)
        edit_count = 2 * parameter_count * _count_layers(geometry.profile_layers) * self._edited_pair_count
        return edit_count + geometry.selection * self.settings.horizon / 2

    def estimate_jacobian_passes(self, wildcards: Wildcards) -> float:
        return (int(wildcards.stop) - int(wildcards.start)) * self.settings.horizon / 2

    def estimate_profile_passes(self, wildcards: Wildcards) -> float:
        geometry = self._geometry
        return (
            10 * _count_layers(geometry.profile_layers) * geometry.profile_evaluation
            + geometry.profile_discovery
        )

    def estimate_edit_passes(self, wildcards: Wildcards) -> float:
        geometry, parameter_count = self._geometry, len(self._get_law(wildcards.law).parameters)
        edit_count = 2 * parameter_count * _count_layers(geometry.readout_layers) * self._edited_pair_count
        return geometry.discovery + edit_count + geometry.evaluation * self.settings.horizon / 8

    def _get_law(self, key: str) -> Law:
        """Return the law for a `key` that may end in "+wide"."""
        return self.context.plan.laws[key.partition("+")[0]]

    def _list_direction_files(self, model: str, law: str, sweep: str) -> list[str]:
        geometry = self._geometry
        count = (
            geometry.discovery if sweep == "readout" else min(geometry.profile_discovery, geometry.discovery)
        )
        # With these values, both sweeps select the same layers.
        if count == geometry.discovery and geometry.profile_layers == geometry.readout_layers in (1, "all"):
            sweep = "readout"
        return [
            f"results/directions/{model}/{law}/{sweep}/{start}-{min(start + geometry.chunk, count)}.nc"
            for start in range(0, count, geometry.chunk)
        ]

    def _list_result_files(self, kind: str, laws: list[str]) -> list[ResultFile]:
        if kind == "directions":
            # A law has several direction files, so the path serves as the source in each key.
            return [
                (kind, entry.name, path, path.replace("results/", "results/costs/", 1))
                for (model, entry), law, sweep in product(
                    self.context.plan.models.items(), laws, ("readout", "profile")
                )
                for path in self._list_direction_files(model, law, sweep)
            ]
        pattern = STUDY.result_paths[kind]
        codes = laws if "{law}" in pattern else self.joint_laws if "{joint}" in pattern else [""]
        return list_result_files(self.context, kind, pattern, {code: code for code in codes})


def _count_layers(setting: int | Literal["all"]) -> int:
    return MAX_LAYER_COUNT if setting == "all" else setting
