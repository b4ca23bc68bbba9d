"""Runs the audit's workflow, repeats it without the models or files that failed, and applies the gate."""

import re
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import typer

from dynaprobe.cli.reading_options import append_flag_hints
from dynaprobe.cli.runner import WorkflowError, run_workflow
from dynaprobe.cli.terminal import print_message
from dynaprobe.cli.workflow import SETTINGS_FILE
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.pipeline.local_jobs import list_checkpoint_modules
from dynaprobe.pipeline.plan import Plan
from dynaprobe.pipeline.settings_files import load_plan, merge_settings
from dynaprobe.studies.audit.config import REFERENCE_MODEL
lazy from dynaprobe.cli.audit_output import FLAGS, LEGEND, print_dataset_result, print_gate
lazy from dynaprobe.core.store import open_result
lazy from dynaprobe.studies.audit.gate import evaluate_gate
lazy from dynaprobe.studies.audit.schema import AuditResult
lazy from dynaprobe.studies.injection import findings as injection_findings

RESULT_FILE, INJECTION_FILE, REPORT_FILE = (
    "results/audit/result.json",
    "results/figure7.nc",
    "results/report.html",
)
TARGETS = ("audit", "results/figure7.pdf", REPORT_FILE)
PROBE_TARGET, CONTROLS_TARGET = "results/injection_examples.nc", "results/appendix/injection.pdf"
# The key of the model, or of the data set, in the first output of a job.
MODEL_PATTERN = re.compile(
    r"results/(?:audit/[^/]+/models/([^/]+)/|models/(.+)\.nc|(?!series/|audit/)\w+/([^/+]+)[^/]*/data/)"
)
DATASET_PATTERN = re.compile(r"^results/audit/([^/]+)/|/(?:data|downloads)/([^/]+)(?:/|\.\w+$)")


@dataclass(frozen=True, kw_only=True)
class AuditRequest:
    """The options of `dynaprobe audit`.

    Attributes:
        overrides: The settings that take precedence over config.yaml.
        snakemake_arguments: Further arguments for Snakemake.
    """

    overrides: Mapping[str, object]
    snakemake_arguments: Sequence[str]
    directory: Path
    has_probes: bool
    has_controls: bool
    json_path: Path | None
    baseline: str | None
    max_regression: float

    @property
    def targets(self) -> list[str]:
        return [*TARGETS, *[PROBE_TARGET] * self.has_probes, *[CONTROLS_TARGET] * self.has_controls]


def run_audit(request: AuditRequest) -> None:
    """Run the audit and print its result. Raise a DynaprobeError after that if a model or a file failed."""
    plan = _load_plan(request)
    models, datasets = (
        [entry.name for entry in entries.values()] for entries in (plan.models, plan.datasets)
    )
    if request.baseline is not None:
        _validate_baseline(request.baseline, models)
    if request.json_path:
        _validate_json_path(request.json_path, request.directory, plan)
    workflow_error = _run_without_failed_sources(request, plan)
    result = AuditResult.model_validate_json((request.directory / RESULT_FILE).read_bytes())
    for name, dataset in result.datasets.items():
        print_dataset_result(name, dataset)
    if request.has_probes:
        _print_injection_findings(request.directory, plan)
    if request.baseline is not None:
        gate = evaluate_gate(result, datasets, models, request.baseline, request.max_regression)
        result = result.model_copy(update={"gate": gate})
        print_gate(gate)
    print_message(LEGEND)
    if request.json_path:
        _write_json(result, request.json_path)
        print_message(f"JSON: {request.json_path}")
    print_message(f"Report: {request.directory / REPORT_FILE}")
    if workflow_error:
        raise workflow_error
    if failures := _list_model_failures(result):
        raise DynaprobeError("\n".join(failures))
    if result.gate and result.gate.exit_status:
        raise typer.Exit(result.gate.exit_status)


def exclude_failed_sources(plan: Plan, outputs: Sequence[str]) -> dict[str, list[dict[str, str]]] | None:
    """Return the settings `models` and `datasets` that need none of the failed `outputs`, or None if there are none.

    Each output's model is excluded. If the output has no model, or that is the last one, its data set is excluded.
    """
    models, datasets = dict(plan.models), dict(plan.datasets)
    for output in outputs:
        model, dataset = (_find_key(pattern, output) for pattern in (MODEL_PATTERN, DATASET_PATTERN))
        if model in plan.models and models.keys() - {model}:
            models.pop(model, None)
        elif dataset and datasets.keys() - {dataset}:
            datasets.pop(dataset, None)
        else:
            return None
    return {
        setting: [{entry.name: entry.source} for entry in entries.values()]
        for setting, entries in (("models", models), ("datasets", datasets))
    }


def _find_key(pattern: re.Pattern[str], output: str) -> str:
    match = pattern.search(output)
    return next(filter(None, match.groups())) if match else ""


def _run_without_failed_sources(request: AuditRequest, plan: Plan) -> WorkflowError | None:
    """Run the workflow. If jobs fail, run it without their models or data sets, and return the first run's error."""
    # A first audit certainly has work to do, so its imports need not wait for the plan.
    modules = [] if (request.directory / RESULT_FILE).exists() else list_checkpoint_modules(plan)
    try:
        run_workflow(
            request.targets, request.overrides, request.snakemake_arguments, request.directory, modules
        )
    except WorkflowError as error:
        if not (remaining := error.outputs and exclude_failed_sources(plan, error.outputs)):
            raise
        failed_models = {
            model.name: _select_reason(str(error), key, model.source)
            for key, model in plan.models.items()
            if {model.name: model.source} not in remaining["models"]
        }
        overrides = merge_settings(
            request.overrides, {**remaining, "audit": {"failed_models": failed_models}}
        )
        try:
            run_workflow(request.targets, overrides, request.snakemake_arguments, request.directory)
        except WorkflowError as retry_error:
            raise DynaprobeError(
                f"{error}\nThe run without the failed inputs also failed: {retry_error}"
            ) from error
        return error
    return None


def _select_reason(message: str, *names: str) -> str:
    """Return the first line of the workflow's `message` that has one of a model's `names`, or else all lines."""
    lines = message.splitlines()
    return next((line for line in lines if any(name in line for name in names)), " ".join(lines))


def _list_model_failures(result: AuditResult) -> list[str]:
    return [
        f"{model} failed on {name}: {exclusion.reason}"
        for name, dataset in result.datasets.items()
        for model, exclusion in dataset.excluded_models.items()
        if exclusion.is_failure
    ]


def _load_plan(request: AuditRequest) -> Plan:
    """Return the plan that the workflow will have, so that invalid settings are rejected before it starts."""
    if not request.directory.is_dir():
        return load_plan([], request.overrides)
    with chdir(request.directory):
        return load_plan([SETTINGS_FILE] if SETTINGS_FILE.is_file() else [], request.overrides)


def _validate_baseline(baseline: str, models: Sequence[str]) -> None:
    if baseline not in (*models, REFERENCE_MODEL):
        raise build_unknown_name_error(
            "--baseline", baseline, [*models, REFERENCE_MODEL], "Add a model with -m."
        )
    if list(models) == [baseline]:
        raise DynaprobeError(f"The gate has no model to compare with {baseline}. Add one with -m.")


def _validate_json_path(path: Path, directory: Path, plan: Plan) -> None:
    if path.is_dir():
        raise DynaprobeError(f"--json {path} is a directory. Name a file, such as {path / 'audit.json'}.")
    reserved: list[str | Path] = [
        RESULT_FILE,
        REPORT_FILE,
        SETTINGS_FILE,
        *(entry.source for entry in plan.datasets.values()),
    ]
    if path.resolve() in {(directory / file).resolve() for file in reserved}:
        raise DynaprobeError(f"--json {path} would replace a file that the audit uses. Choose another path.")


def _write_json(result: AuditResult, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise DynaprobeError(
            f"Cannot write {path} ({error.strerror}). Choose another path for --json."
        ) from error


def _print_injection_findings(directory: Path, plan: Plan) -> None:
    with open_result(directory / INJECTION_FILE) as table:
        findings = injection_findings.build_findings(table.load(), plan.settings.findings)
    for finding in findings:
        print_message(finding.subject)
        for line in finding.lines:
            print_message(append_flag_hints(line, FLAGS), indent="  ")
        print_message()
    print_message(injection_findings.LEGEND)
    print_message()
