"""The inputs and parameters of the report, which shows every table on disk but waits only for those of this run.

If every table were an input, a changed setting would start hours of work for the sake of one page. Instead, the page
says of each other table how it differs from the current data, models, code and settings.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from dynaprobe.core.digests import compute_content_digest
from dynaprobe.pipeline.context import Params, WorkflowContext
from dynaprobe.pipeline.fingerprints import PACKAGE_DIRECTORY, compute_code_fingerprint, find_loader_file
from dynaprobe.pipeline.provenance import compute_value_digest, describe_entry, read_digests
from dynaprobe.pipeline.wildcards import Wildcards
from dynaprobe.studies.registry import STUDIES
from dynaprobe.tables import TABLES

REPORT_FILE = "results/report.html"
TABLE_NAMES = [name for study in STUDIES for name in study.table_names]
UNRECORDED_SETTINGS = {"models", "laws", "datasets", "data_dir", "device", "max_intermediates"}
NO_DIGESTS = (
    "An earlier version of dynaprobe wrote these results, and did not record their data, models and code."
)


class ReportInputs:
    """`list_requested_files` returns the files that the run's targets name."""

    def __init__(self, context: WorkflowContext, list_requested_files: Callable[[], list[str]]) -> None:
        self._context, self._list_requested_files = context, list_requested_files

    @cached_property
    def updated_tables(self) -> list[str]:
        """The tables that the targets lead to. If there are none, and none on disk, that of one figure."""
        stems = {str(Path(path).with_suffix("")) for path in self._list_requested_files()}
        names = [name for name in TABLE_NAMES if f"results/{name}" in stems]
        if names or any(Path(path).is_file() for path in self._context.list_table_files(TABLE_NAMES)):
            return names
        has_joint_law = any(len(law.parameters) > 1 for law in self._context.plan.laws.values())
        return ["figure6" if has_joint_law else "figure3"]

    @cached_property
    def other_tables(self) -> list[str]:
        """The tables on disk that this run does not bring up to date."""
        names = (name for name in TABLE_NAMES if name not in self.updated_tables)
        return [name for name in names if Path(f"results/{name}.nc").is_file()]

    def list_input_files(self, wildcards: Wildcards) -> list[str]:
        return self._list_files(self.updated_tables)

    def describe_other_files(self, wildcards: Wildcards) -> Params:
        """Return the sizes and modification times of the tables and figures that are not inputs."""
        files = filter(Path.is_file, map(Path, self._list_files(self.other_tables)))
        return {str(file): [file.stat().st_size, file.stat().st_mtime] for file in files}

    def describe_current_run(self, wildcards: Wildcards) -> Params:
        """Return the fields of `CurrentRun`."""
        context, plan = self._context, self._context.plan
        keys = sorted(type(context.settings).model_fields.keys() - UNRECORDED_SETTINGS)
        ranges = {name: bounds for code in plan.laws for name, bounds in plan.get_law_ranges(code).items()}
        return {
            "settings": context.select_settings(*keys) | {"ranges": ranges},
            "checkpoints": {
                model.name: context.get_checkpoint_name(model.source) for model in plan.models.values()
            },
            "files": {
                "model": {model.name: [f"results/models/{key}.nc"] for key, model in plan.models.items()},
                "dataset": {
                    dataset.name: [f"results/data/{key}.nc"] for key, dataset in plan.datasets.items()
                },
                "law": {code: [] for code in plan.laws},
            },
            "updated_tables": self.updated_tables,
            "digest_differences": {name: self._list_digest_differences(name) for name in self.other_tables},
        }

    def fingerprint_code(self, wildcards: Wildcards) -> str:
        files = [self._context.script_directory / "common/write_report.py"]
        files += [study.directory / "registration.py" for study in STUDIES]
        files += [find_loader_file(study.load_section_builder) for study in STUDIES]
        # The report builds a table of examples itself if none is stored.
        files += [
            find_loader_file(spec.load_builder) for name, spec in TABLES.items() if name.endswith("examples")
        ]
        templates = (
            file for suffix in ("html", "css", "js") for file in PACKAGE_DIRECTORY.rglob(f"*.{suffix}")
        )
        template_digest = compute_content_digest(sorted(templates))
        return (
            f"common/write_report:{compute_value_digest([compute_code_fingerprint(*files), template_digest])}"
        )

    def _list_files(self, names: list[str]) -> list[str]:
        return self._context.list_table_files(names) + self._context.list_figure_files(names)

    def _list_digest_differences(self, table_name: str) -> list[str]:
        if not (digests := read_digests(f"results/{table_name}.nc")):
            return [NO_DIGESTS]
        changed_keys = [
            key
            for key, digest in digests.items()
            if self._context.find_current_digest(key) not in (None, digest)
        ]
        subjects = ("the code" if key.startswith("code/") else describe_entry(key) for key in changed_keys)
        return [
            f"{subject[0].upper()}{subject[1:]} has changed since." for subject in dict.fromkeys(subjects)
        ]
