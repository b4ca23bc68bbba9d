"""The threads, memory and run time that jobs request. The formulas are fitted to the costs that results record."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from dynaprobe.core.machine import get_cpu_count
from dynaprobe.laws.catalogue import JOINT_LAWS
from dynaprobe.models.catalogue import BASELINES, MODELS
from dynaprobe.pipeline.plan import Plan
from dynaprobe.pipeline.wildcards import Wildcards, strip_variant
from dynaprobe.studies.dynamics.config import DynamicsSettings
from dynaprobe.studies.injection.config import InjectionSettings

CLUSTER_THREADS = 4
MAX_LOCAL_THREADS = 8
# On a cluster, a job's script runs inside two Snakemake processes.
SNAKEMAKE_MEGABYTES = 400
UNKNOWN_MODEL_MEGABYTES = 1000
UNKNOWN_FILE_MEGABYTES = 100

type Estimate = float | Callable[[Wildcards], float]
# Snakemake passes the second argument by its name, `attempt`.
type ResourceFunction = Callable[[Wildcards, int], int]


class Executor(Protocol):
    """Where jobs run. Snakemake knows this only after it has read the rules."""

    @property
    def is_cluster(self) -> bool: ...

    @property
    def core_count(self) -> int | None: ...


class ResourceEstimator:
    """Builds the values of the `threads:` and `resources:` directives.

    Attributes:
        cpu_count: The number of processors that this process may use.
        gpu_jobs: The resource `gpu_jobs` of a job that may use a GPU. It is not a parameter, because the device
            affects no result.
        gpu: The resource `gpu`, which a cluster is asked for only if `device` is "cuda".
    """

    def __init__(self, plan: Plan, executor: Executor) -> None:
        self._plan, self._executor = plan, executor
        self.cpu_count = get_cpu_count()
        self.gpu_jobs = int(plan.settings.device != "cpu")
        self.gpu = int(plan.settings.device == "cuda")

    def request_memory(self, peak_megabytes: Estimate) -> ResourceFunction:
        """Return the `mem_mb` function for a job with this measured peak. Each retry doubles the request."""

        def compute_megabytes(wildcards: Wildcards, attempt: int) -> int:
            megabytes = math.ceil(1.3 * _evaluate_estimate(peak_megabytes, wildcards))
            return (megabytes + SNAKEMAKE_MEGABYTES * self._executor.is_cluster) << (attempt - 1)

        return compute_megabytes

    def request_runtime(self, cpu_seconds: Estimate) -> ResourceFunction:
        """Return the `runtime` function, in minutes, with a margin for slow nodes and shared disks."""

        def compute_minutes(wildcards: Wildcards, attempt: int) -> int:
            return math.ceil(5 + 6 * _evaluate_estimate(cpu_seconds, wildcards) / 60) << (attempt - 1)

        return compute_minutes

    def request_threads(self, job_count: int) -> Callable[[Wildcards], int]:
        """Return the `threads` function for one of `job_count` similar jobs.

        Parallel jobs use processors more efficiently than threads do, so the jobs divide the processors.
        """

        def compute_threads(wildcards: Wildcards) -> int:
            if self._executor.is_cluster:
                return CLUSTER_THREADS
            core_count = self._executor.core_count or self.cpu_count
            return min(MAX_LOCAL_THREADS, max(1, core_count // job_count))

        return compute_threads

    def get_model_threads(self, wildcards: Wildcards) -> int:
        """Return the `threads` of a job that runs `wildcards.model`."""
        if self._executor.is_cluster and self.get_model_megabytes(wildcards.model) < 100:
            return 1
        is_real_data = wildcards.get("source", "").startswith("data/")
        source_count = (
            len(self._plan.datasets) if is_real_data else min(len(self._plan.laws), len(JOINT_LAWS))
        )
        return self.request_threads(len(self._plan.models) * source_count)(wildcards)

    def get_model_memory(self, wildcards: Wildcards, attempt: int) -> int:
        """Return the `mem_mb` for torch, one batch, the weights of `wildcards.model`, and the hidden states."""
        listed_model = MODELS.get(self._get_model_name(wildcards.model))
        working_megabytes = listed_model.working_megabytes if listed_model else 0
        weight_megabytes = 2.3 * self.get_model_megabytes(wildcards.model)
        state_megabytes = self._plan.get_settings(DynamicsSettings).geometry.discovery / 4
        peak_megabytes = 1000 + working_megabytes + weight_megabytes + state_megabytes
        return self.request_memory(peak_megabytes)(wildcards, attempt)

    def request_model_runtime(self, pass_count: Estimate) -> ResourceFunction:
        """Return the `runtime` function for `pass_count` forward passes of one series through `wildcards.model`."""

        def estimate_seconds(wildcards: Wildcards) -> float:
            listed_model = MODELS.get(self._get_model_name(wildcards.model))
            pass_seconds = 3e-4 + 5.7e-5 * self.get_model_megabytes(wildcards.model)
            pass_seconds *= max(1, self._plan.settings.context / 512) ** 1.5
            pass_seconds *= listed_model.slowness if listed_model else 1
            return 5 + pass_seconds * _evaluate_estimate(pass_count, wildcards)

        return self.request_runtime(estimate_seconds)

    def get_model_megabytes(self, model: str) -> float:
        """Return the size of the weights of `model`, a key with an optional "+random"."""
        if listed_model := MODELS.get(self._get_model_name(model)):
            return listed_model.megabytes
        if (source := self._plan.loadable_models[strip_variant(model)].source) in BASELINES:
            return 0
        byte_count = sum(file.stat().st_size for file in Path(source).glob("*.safetensors"))
        return byte_count / 1e6 or UNKNOWN_MODEL_MEGABYTES

    def get_dataset_megabytes(self, dataset: str) -> float:
        """Return the size of the file of the data set with the key `dataset`."""
        file = self._plan.find_dataset_file(dataset)
        return file.stat().st_size / 1e6 if file else UNKNOWN_FILE_MEGABYTES

    def count_probe_series(self, wildcards: Wildcards) -> int:
        """Return the number of series in results/series/{source}/probe.nc."""
        if not wildcards.source.startswith("data/"):
            probe = self._plan.get_settings(DynamicsSettings).probe
            return probe.train + probe.validation + probe.test
        injection = self._plan.get_settings(InjectionSettings).injection
        return (1 + 2 * len(injection.strengths)) * (injection.train + injection.validation + injection.test)

    def _get_model_name(self, model: str) -> str:
        return self._plan.loadable_models[strip_variant(model)].source.partition("@")[0]


def _evaluate_estimate(estimate: Estimate, wildcards: Wildcards) -> float:
    return estimate(wildcards) if callable(estimate) else estimate
