"""The object through which rules reach the settings, and the input and params functions that studies share."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from dynaprobe.core.digests import compute_content_digest
from dynaprobe.core.names import NamedSource
from dynaprobe.figures import FIGURES
from dynaprobe.models.catalogue import MODELS
from dynaprobe.pipeline.fingerprints import compute_code_fingerprint, find_loader_file
from dynaprobe.pipeline.plan import Plan, parse_model_entries, resolve_source
from dynaprobe.pipeline.resources import Executor, ResourceEstimator
from dynaprobe.pipeline.wildcards import Wildcards, strip_variant
from dynaprobe.series import beijing
from dynaprobe.series.datasets import DATASETS
from dynaprobe.studies.common.config import CommonSettings
from dynaprobe.tables import TABLES

__all__ = ["Params", "Wildcards", "WorkflowContext"]

# The factor by which LAW+wide widens a law's frequency ranges.
WIDENING_FACTOR = 3

# A value under `params:`. It must be serializable as JSON, because results record its digest.
type Params = dict[str, Any]


class WorkflowContext:
    """The object that rules know as `context`.

    A method that takes `wildcards` can be given to a directive as it is. Any function that Snakemake calls may
    raise a `DynaprobeError`, which ends the run with its message before a job starts.

    Attributes:
        settings: The validated settings. `get_settings` returns them with a study's type.
        plan: The models, laws and data sets that the settings name.
        resources: Builds the values of `threads:` and `resources:`.
        model_keys: The values of the wildcard `model`. `law_codes` and `dataset_keys` are those of `law` and
            `dataset`.
        conda_environment: The value of every rule's `conda:` directive.
        input_checks: By rule name, the function that `add_input_check` registered.
    """

    def __init__(self, plan: Plan, executor: Executor, workflow_directory: Path) -> None:
        self.plan, self.settings = plan, plan.settings
        self.resources = ResourceEstimator(plan, executor)
        self.model_keys, self.law_codes = list(plan.models), list(plan.laws)
        self.dataset_keys = list(plan.datasets)
        self.conda_environment = str(workflow_directory / "envs/dynaprobe.yaml")
        self.script_directory = workflow_directory / "workflow/scripts"
        self.input_checks: dict[str, Callable[[Wildcards], object]] = {}
        self._file_digests: dict[Path, str] = {}

    def get_settings[T: CommonSettings](self, settings_class: type[T]) -> T:
        """Return the settings as an instance of a registered study's `settings_class`."""
        return self.plan.get_settings(settings_class)

    def select_settings(self, *keys: str) -> Params:
        """Return the parameter `settings`: the values of these dotted keys or sections. A script sees no others."""
        return self.settings.select_values(*keys)

    def fingerprint_script(self, name: str) -> Callable[[Wildcards], str]:
        """Return the parameter `code` for workflow/scripts/NAME.py, which covers the modules that it imports.

        It is a function, so that only the rules of this run's jobs are fingerprinted.
        """
        compute_fingerprint = cache(lambda: compute_code_fingerprint(self.script_directory / f"{name}.py"))
        return lambda wildcards: f"{name}:{compute_fingerprint()}"

    def fingerprint_table(self, wildcards: Wildcards) -> str:
        """Return the parameter `code` for the registered table `wildcards.table`."""
        return f"tables/{wildcards.table}:{self._find_code_fingerprint(f'tables/{wildcards.table}')}"

    def fingerprint_figure(self, wildcards: Wildcards) -> str:
        """Return the parameter `code` for the registered figure `wildcards.figure`."""
        drawer_file = find_loader_file(FIGURES[wildcards.figure].load_drawer)
        script = self.script_directory / "common/plot_figure.py"
        fingerprint = compute_code_fingerprint(script, drawer_file, packages=["matplotlib"])
        return f"figures/{wildcards.figure}:{fingerprint}"

    def add_input_check(self, rule_name: str, check: Callable[[Wildcards], object]) -> None:
        """Call `check` for each pending job of a rule, before any job starts and deletes its old output."""
        self.input_checks[rule_name] = check

    def get_checkpoint_file(self, wildcards: Wildcards) -> str:
        """Return the input `checkpoint` of a job that calls `job.load_model`."""
        return f"results/models/{strip_variant(wildcards.model)}.nc"

    def describe_model(self, wildcards: Wildcards) -> Params:
        """Return the parameter `model` for `job.load_model`, if one pass supports `context` and `horizon`."""
        if model := self.plan.models.get(key := strip_variant(wildcards.model)):
            self.plan.limits[key].validate_lengths(model.name, self.settings.context, self.settings.horizon)
        return self.describe_deployed_model(wildcards)

    def describe_deployed_model(self, wildcards: Wildcards) -> Params:
        """Return the parameter `model` for a job that forecasts at other lengths than those two settings."""
        key, _, variant = wildcards.model.partition("+")
        spec = self.plan.get_model_spec(key)
        return {
            "random_seed": self.settings.seed if variant else None,
            "source_digest": spec["source_digest"],
            "digests": {f"model/{key}": spec["digest"], f"code/models/{key}": spec["code"]},
        }

    def describe_checkpoint(self, wildcards: Wildcards) -> Params:
        """Return the parameter `checkpoint` of the job that fetches the model `wildcards.checkpoint`."""
        key = wildcards.checkpoint
        spec, source = self.plan.get_model_spec(key), self.plan.loadable_models[key].source
        return {"source": source, "error": spec["error"], "digests": {f"model/{key}": spec["digest"]}}

    def describe_law(self, wildcards: Wildcards) -> Params:
        """Return the parameter `law` of a job that calls `job.load_law`."""
        code, _, variant = wildcards.law.partition("+")
        spec = self.plan.get_law_spec(code)
        return {
            "source": self.plan.law_sources[code],
            "ranges": self.plan.get_law_ranges(code),
            "widening": WIDENING_FACTOR if variant else 1,
            "source_digest": spec["source_digest"],
            "digests": {f"law/{code}": spec["digest"]},
        }

    def describe_file(self, path: str | Path) -> Params:
        """Return a parameter with the "path" of a user's file, as `resolve_source` gives it, and with its digest.

        Such a file is no Snakemake input: its name may contain braces, and touching it must rerun nothing.
        """
        return {"path": str(path), "digests": {f"file/{path}": self._get_file_digest(Path(path))}}

    def describe_dataset(self, wildcards: Wildcards) -> Params:
        """Return the parameter `dataset`: the "path" of its local file and its "public_name", if it has these."""
        key = wildcards.dataset
        file = self.plan.find_dataset_file(key)
        return {
            "path": file and str(file),
            "public_name": self.get_public_dataset_name(key),
            "digests": {f"data/{key}": self._get_dataset_digest(key)},
        }

    def describe_station(self, wildcards: Wildcards) -> Params | None:
        """Return `describe_file` for the Beijing station `wildcards.station`, or None if it is downloaded."""
        beijing.get_station_file_name(wildcards.station)
        if self.settings.data_dir is None:
            return None
        return self.describe_file(
            beijing.find_station_file(wildcards.station, resolve_source(self.settings.data_dir))
        )

    def find_current_digest(self, key: str) -> str | None:
        """Return the digest that a new result would record under `key`, or None if the settings do not tell."""
        match key.split("/", 1):
            case ["model", name] if name in self.plan.loadable_models:
                return self.plan.get_model_spec(name)["digest"]
            case ["law", name] if name in self.plan.laws:
                return self.plan.get_law_spec(name)["digest"]
            case ["data", name] if name in self.plan.datasets:
                return self._get_dataset_digest(name)
            case ["file", name]:
                return self._get_file_digest(Path(name)) if Path(name).is_file() else None
            case ["code", name]:
                return self._find_code_fingerprint(name)
        return None

    def list_source_files(self) -> list[Path]:
        """Return the user's files that the jobs planned so far read."""
        return [*self.plan.list_source_files(), *self._file_digests]

    def list_dataset_downloads(self, wildcards: Wildcards) -> list[str]:
        """Return the download that the data set `wildcards.dataset` is read from, unless it has a local file."""
        is_local = self.plan.find_dataset_file(wildcards.dataset) is not None
        return [] if is_local else [f"results/downloads/{wildcards.dataset}.csv"]

    def get_public_dataset_name(self, key: str) -> str | None:
        """Return the public name of the data set with this key, or None for a user's file."""
        source = self.plan.datasets[key].source
        return source if source in DATASETS else None

    @staticmethod
    def get_checkpoint_name(source: str) -> str:
        """Return the attribute `checkpoint` that the results of a model with this source have."""
        name = source if source.startswith((".", "/")) else source.partition("@")[0]
        return MODELS[name].repository if name in MODELS else name

    @staticmethod
    def resolve_source(source: str) -> str:
        """Return a path from the settings as the working directory sees it."""
        return resolve_source(source)

    @staticmethod
    def parse_model_entries(sources: list[str | dict[str, str]]) -> dict[str, NamedSource]:
        """Return, by key, the models of a setting that has the form of `models`."""
        return parse_model_entries(sources)

    @staticmethod
    def list_table_files(names: Iterable[str]) -> list[str]:
        """Return the paths of these tables."""
        return [f"results/{name}.nc" for name in names]

    @staticmethod
    def list_figure_files(names: Iterable[str]) -> list[str]:
        """Return the paths of the PDF and PNG files of those among `names` that are figures."""
        return [f"results/{name}.{suffix}" for name in names if name in FIGURES for suffix in ("pdf", "png")]

    @staticmethod
    def build_pattern(values: Iterable[str]) -> str:
        """Return a wildcard constraint that matches exactly these values, and nothing if there are none."""
        return f"({'|'.join(map(re.escape, values)) or '(?!)'})"

    def _get_file_digest(self, file: Path) -> str:
        if file not in self._file_digests:
            self._file_digests[file] = compute_content_digest([file])
        return self._file_digests[file]

    def _get_dataset_digest(self, key: str) -> str:
        """A public data set has one digest, whether it is downloaded or in `data_dir`."""
        source = self.plan.datasets[key].source
        if source in DATASETS:
            return f"sha256:{DATASETS[source].sha256}"
        return self._get_file_digest(Path(source)) if Path(source).is_file() else "missing"

    def _find_code_fingerprint(self, name: str) -> str | None:
        kind, _, subject = name.partition("/")
        if kind == "models":
            return self.plan.get_model_spec(subject)["code"] if subject in self.plan.loadable_models else None
        if kind == "tables" and subject in TABLES:
            files = [
                self.script_directory / "common/aggregate_table.py",
                find_loader_file(TABLES[subject].load_builder),
            ]
        else:
            files = [self.script_directory / f"{name}.py"]
        return compute_code_fingerprint(*files) if files[0].is_file() else "missing"
