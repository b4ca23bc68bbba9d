"""The input, params and resource functions of rules/mechanisms.smk."""

# Snakemake calls inspect.signature on these functions, which would evaluate the TYPE_CHECKING names.
from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from dynaprobe.core.errors import build_unknown_name_error
from dynaprobe.studies.mechanisms.config import MechanismsSettings
from dynaprobe.studies.mechanisms.registration import STUDY

if TYPE_CHECKING:
    from dynaprobe.pipeline.context import Params, Wildcards, WorkflowContext

# Run times are estimated for this many blocks and tokens, which are those of the deepest model at context 512.
LAYER_COUNT, TOKEN_COUNT = 24, 32
# A bootstrap interval needs this many pairs.
MIN_PAIR_COUNTS = {"pair_count": 4, "patching_pair_count": 1}
# The setting that counts each analysis' pairs. The other analyses have no pairs, and one result per law.
PAIR_COUNT_NAMES = {"probes": "pair_count", "erasure": "pair_count", "patching": "patching_pair_count"}
# The shuffle buffer, and its copies while it is filled again.
AUTOENCODER_MEGABYTES = 900


class MechanismsWorkflow:
    """The functions and values that the mechanisms study's rules refer to.

    Attributes:
        table_names: The study's tables, each of which has a figure.
        analyses: The values of the wildcard `analysis`.
        series_count: The number of series in a law's probe dataset.
    """

    def __init__(self, context: WorkflowContext) -> None:
        settings = context.get_settings(MechanismsSettings)
        self.context, self.config = context, settings.mechanisms
        self.table_names = list(STUDY.figures)
        self.analyses = [name.removeprefix("mechanisms/") for name in self.table_names]
        self.series_count = settings.probe.train + settings.probe.validation + settings.probe.test

    def build_pair_settings(self, count_name: str, *keys: str) -> Callable[[Wildcards], Params]:
        """Return the `settings` function of a job on pairs: the model's value of `count_name`, and `keys`."""

        def select_settings(wildcards: Wildcards) -> Params:
            common_keys = "seed", "context", "horizon", "mechanisms.state_matched"
            pair_count = self._count_pairs(wildcards.model, count_name)
            return self.context.select_settings(*common_keys, *keys) | {
                f"mechanisms.{count_name}": pair_count
            }

        return select_settings

    def build_table_layout(self, wildcards: Wildcards) -> dict[str, str]:
        """Return the path of each model's result, by model name."""
        laws = {code: law.code for law in self.context.plan.laws.values() for code in law.codes}
        if (parameter := self.config.parameter) not in laws:
            hint = 'Or add its law to the setting "laws".'
            raise build_unknown_name_error("mechanisms.parameter", parameter, laws, hint)
        subject = (
            f"{laws[parameter]}/{parameter}" if wildcards.analysis in PAIR_COUNT_NAMES else laws[parameter]
        )
        return {
            model.name: f"results/mechanisms/{wildcards.analysis}/{key}/{subject}.nc"
            for key, model in self.context.plan.models.items()
        }

    def select_table_settings(self, wildcards: Wildcards) -> Params:
        """Return the settings that select a table's pairs, which no single model's result records."""
        count_name = PAIR_COUNT_NAMES.get(wildcards.analysis)
        names = ("parameter", "pair_fractions", count_name) if count_name else ()
        return self.context.select_settings(*(f"mechanisms.{name}" for name in names))

    def list_table_inputs(self, wildcards: Wildcards) -> list[str]:
        return list(self.build_table_layout(wildcards).values())

    def get_first_features(self, wildcards: Wildcards) -> str:
        """Return the features of the first model, which every model's layers are compared with."""
        return f"results/features/{self.context.model_keys[0]}/laws/{wildcards.law}.nc"

    def get_first_model_name(self, wildcards: Wildcards) -> str:
        return self.context.plan.models[self.context.model_keys[0]].name

    def get_autoencoder_memory(self, wildcards: Wildcards, attempt: int) -> int:
        return self.context.resources.get_model_memory(wildcards, attempt) + AUTOENCODER_MEGABYTES

    def estimate_probe_passes(self, wildcards: Wildcards) -> int:
        return 2 * self._count_pairs(wildcards.model, "pair_count") + self.series_count

    def estimate_erasure_passes(self, wildcards: Wildcards) -> int:
        eraser_count = LAYER_COUNT * (1 + 2 * self.config.random_count)
        return eraser_count * self._count_pairs(wildcards.model, "pair_count") + 2 * self.series_count

    def estimate_patching_passes(self, wildcards: Wildcards) -> int:
        return LAYER_COUNT * TOKEN_COUNT * self._count_pairs(wildcards.model, "patching_pair_count")

    def estimate_autoencoder_passes(self, wildcards: Wildcards) -> int:
        """Count a training step as 16 passes, which covers its 256 tokens even if they are computed again."""
        return 16 * self.config.step_count + 4 * self.series_count

    def _count_pairs(self, model_key: str, count_name: str) -> int:
        models = self.context.plan.loadable_models
        names = [model.name for model in models.values()]
        for name in self.config.pair_fractions.keys() - names:
            raise build_unknown_name_error("model in mechanisms.pair_fractions", name, names)
        fraction = self.config.pair_fractions.get(models[model_key.partition("+")[0]].name, 1)
        return max(MIN_PAIR_COUNTS[count_name], math.ceil(fraction * getattr(self.config, count_name)))
