"""What every workflow script uses: its settings, inputs, law and model, and the provenance of its outputs."""

import gc
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, overload

lazy import netCDF4
lazy import xarray as xr

from dynaprobe.core.errors import DynaprobeError, NotApplicable
from dynaprobe.core.machine import get_peak_megabytes
from dynaprobe.core.names import PROVENANCE_ATTRIBUTES
from dynaprobe.core.options import to_keyword_arguments
from dynaprobe.core.user_code import parse_user_file
from dynaprobe.pipeline import provenance
from dynaprobe.pipeline.code_changes import reject_edited_code
from dynaprobe.pipeline.deferred_imports import MODEL_PACKAGES, defer_imports
from dynaprobe.pipeline.supervision import supervise_job
lazy from dynaprobe.core.result_format import read_attributes
lazy from dynaprobe.core.source_tracking import track_sources
lazy from dynaprobe.core.store import create_result, get_recorded_settings, open_result, write_result
lazy from dynaprobe.laws.catalogue import find_law
lazy from dynaprobe.models.environments import get_package_version
lazy from dynaprobe.models.fitted_files import is_fitted_model_file
lazy from dynaprobe.models.loading import load_model
lazy from dynaprobe.studies.concepts.model import load_concept_model

if TYPE_CHECKING:
    from snakemake.iocontainers import Snakemake

    from dynaprobe.laws.law import Law
    from dynaprobe.models.forecaster import Forecaster
    from dynaprobe.models.model import Model

RECORDED_PACKAGES = (
    *("dynaprobe", "numpy", "scipy", "scikit-learn", "statsmodels", "xarray", "snakemake"),
    *("torch", "transformers", "chronos-forecasting", "granite-tsfm", "timesfm"),
)
# Importing torch creates millions of objects, and collecting garbage among them takes a third of that time.
GC_THRESHOLD = 1_000_000


class Job:
    """A running job, which `run_job` creates from the script's global `snakemake`.

    Attributes:
        params: The rule's parameters.
        output: The path of its first output.
        options: The parameter `settings` as keyword arguments.
        settings: The settings that the output records: the job's own, and those of the inputs that it opened.
        attrs: The attributes that the output inherits from those inputs.
        digests: The digests that every output records.
    """

    def __init__(self, snakemake: Snakemake) -> None:
        self._snakemake, self._start_time = snakemake, time.monotonic()
        self.params = snakemake.params
        self.output: str = snakemake.output[0]
        self.settings: dict[str, Any] = dict(self.params.get("settings", {}))
        self.options = to_keyword_arguments(self.settings)
        self.attrs: dict[str, str] = {}
        inputs = {path: provenance.read_digests(path) for path in snakemake.input}
        if unverified := next((path for path in inputs if path.endswith(".nc") and not inputs[path]), None):
            raise DynaprobeError(
                f"{unverified} does not record its data, model and code, so nothing is computed from it. "
                "Run the workflow again without --allowed-rules."
            )
        self.digests = provenance.compute_digests(self.output, dict(self.params.items()), inputs)

    def open_path(self, path: str) -> xr.Dataset:
        """Open a result, and inherit its settings and its checkpoint."""
        result = open_result(path)
        for key, value in get_recorded_settings(result).items():
            is_mergeable = isinstance(value, dict) and key in self.settings
            self.settings[key] = self.settings[key] | value if is_mergeable else value
        self.attrs |= {name: result.attrs[name] for name in PROVENANCE_ATTRIBUTES if name in result.attrs}
        return result

    def open_inputs(self, name: str) -> list[xr.Dataset]:
        """Open the inputs with this name. If the analysis of one does not apply, this job's does not either."""
        paths = self._snakemake.input[name]
        results = list(map(self.open_path, [paths] if isinstance(paths, str) else paths))
        for result in results:
            if reason := result.attrs.get("not_applicable"):
                raise NotApplicable(reason)
        return results

    def open_input(self, name: str) -> xr.Dataset:
        """Open the single input with this name, like `open_inputs`. Its values are read on first use."""
        (result,) = self.open_inputs(name)
        return result

    def load_input(self, name: str) -> xr.Dataset:
        return self.open_input(name).load()

    def load_law(self) -> Law:
        """Return the law that the parameter `law` describes."""
        spec = self.params.law
        if spec["source_digest"]:
            with track_sources() as tracker:
                law = find_law(spec["source"], spec["ranges"])
            _verify_identity(spec["source"], tracker.compute_digest(), spec["source_digest"])
        else:
            law = find_law(spec["source"], spec["ranges"])
        if spec["widening"] != 1:
            return law.widened(spec["widening"])
        self.settings["ranges"] = spec["ranges"]
        return law

    @overload
    def load_model(
        self, with_layers: Literal[True], frequency: str | None = None, season: int | None = None
    ) -> Model: ...
    @overload
    def load_model(
        self, with_layers: Literal[False] = False, frequency: str | None = None, season: int | None = None
    ) -> Forecaster: ...
    def load_model(
        self, with_layers: bool = False, frequency: str | None = None, season: int | None = None
    ) -> Forecaster:
        """Return the model of the input `checkpoint` and the parameter `model`, if it is still the planned one."""
        spec, checkpoint = self.params.model, self.open_input("checkpoint").attrs
        model: Forecaster
        if is_fitted_model_file(checkpoint["pinned"]):
            model = load_concept_model(checkpoint["pinned"], self._snakemake.config["device"])
            model.name = self._snakemake.wildcards.model
        else:
            if not parse_user_file(checkpoint["pinned"]):
                defer_imports(*MODEL_PACKAGES)
            model = load_model(
                checkpoint["pinned"],
                self._snakemake.config["device"],
                name=self._snakemake.wildcards.model,
                positions=self.options.pop("positions", "read"),
                frequency=frequency,
                season=season,
                exclusive=True,
                random_seed=spec["random_seed"],
            )
        _verify_identity(checkpoint["pinned"], model.source_digest, spec["source_digest"])
        if checkpoint["revision"] and spec["random_seed"] is None:
            _verify_identity(checkpoint["pinned"], model.revision, checkpoint["revision"])
        self.attrs["revision"] = checkpoint["revision"] or model.revision
        return model.require_layers() if with_layers else model

    @contextmanager
    def create_output(self, dataset: xr.Dataset) -> Iterator[netCDF4.Dataset]:
        """Write `dataset` with its provenance to the first output, and keep the file open for further variables."""
        records = {
            "settings": self.settings,
            "versions": get_package_versions(),
            provenance.DIGESTS_ATTRIBUTE: self.digests,
        }
        attrs = self.attrs | dataset.attrs | {name: json.dumps(record) for name, record in records.items()}
        with create_result(dataset.assign_attrs(attrs), self.output) as file:
            yield file
            cost = {
                "seconds": time.monotonic() - self._start_time,
                "cpu_seconds": time.process_time(),
                "peak_megabytes": get_peak_megabytes(),
            }
            file.setncatts(cost | {"threads": self._snakemake.threads})

    def write_output(self, dataset: xr.Dataset) -> None:
        with self.create_output(dataset):
            pass


@cache
def get_package_versions() -> dict[str, str]:
    return {package: get_package_version(package) for package in RECORDED_PACKAGES}


@contextmanager
def run_job(snakemake: Snakemake) -> Iterator[Job]:
    """Run the block as a job, record its outputs, and exit the process."""
    gc.set_threshold(GC_THRESHOLD)
    with supervise_job(" ".join([snakemake.rule, *snakemake.wildcards]), snakemake.log[0], snakemake.threads):
        for path in snakemake.output:
            provenance.delete_record(path)
        job = Job(snakemake)
        try:
            yield job
        except NotApplicable as reason:
            job.write_output(xr.Dataset(attrs={"not_applicable": str(reason)}))
        reject_edited_code()
        # The cost table reads this copy of the attributes, so that it does not keep a large output on disk.
        if cost_path := snakemake.output.get("cost"):
            write_result(xr.Dataset(attrs=read_attributes(job.output)), cost_path)
        for path in snakemake.output:
            provenance.write_record(path, job.digests)


def _verify_identity(source: str, digest: str, planned_digest: str) -> None:
    if digest != planned_digest:
        raise DynaprobeError(
            f"{source} is not the same as when this run started: its code, files or weights differ. "
            "Run the same command again. If its weights are random, initialize them from a fixed seed."
        )
