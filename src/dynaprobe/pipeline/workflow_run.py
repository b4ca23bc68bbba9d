"""One invocation of the Snakefile: loads its settings, checks its jobs before they start, and reports the outcome."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from filelock import SoftFileLock

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.machine import get_memory_megabytes
from dynaprobe.figures import FIGURES
from dynaprobe.models.checkpoints import restore_checkpoint
from dynaprobe.pipeline import fingerprints, run_state
from dynaprobe.pipeline.context import WorkflowContext
from dynaprobe.pipeline.events import Event, ProgressHandler, emit_event
from dynaprobe.pipeline.intermediates import IntermediateLimit
from dynaprobe.pipeline.local_jobs import LocalJobs
from dynaprobe.pipeline.ownership import reject_foreign_outputs, reject_inputs_among_outputs
from dynaprobe.pipeline.plan import Plan
from dynaprobe.pipeline.planned_job import PlannedJob
from dynaprobe.pipeline.report_inputs import REPORT_FILE, ReportInputs
from dynaprobe.pipeline.settings_files import load_plan, merge_settings
from dynaprobe.pipeline.snakemake_adapter import GPU_RESOURCE, SnakemakeAdapter, UnknownTargetError
from dynaprobe.pipeline.verification import (
    find_outdated_jobs,
    reject_unverifiable_inputs,
    verify_reused_results,
)
lazy from dynaprobe.core.result_format import read_attributes

SETTINGS_FILE = Path("config.yaml")
PARSE_CACHE_FILE = run_state.STATE_DIRECTORY / "parsed-code.json"
MAX_ERROR_MESSAGES = 10
# Each GPU runs one model job at a time, while the others load their weights.
DEFAULT_GPU_JOBS = 8


class WorkflowRun:
    """Created once by the Snakefile, from its globals `workflow` and `config`.

    Attributes:
        context: What the rules are declared with.
        report: The input and params functions of the rule `write_report`.
    """

    def __init__(self, workflow: object, config: MutableMapping[str, Any]) -> None:
        self._lock: SoftFileLock | None = None
        self._pending_jobs: list[PlannedJob] = []
        self._invocation_directory = os.environ.get("PWD", str(Path.cwd()))
        with self._exit_on_error():
            self._snakemake = SnakemakeAdapter(workflow)
            if not (run_state.STATE_DIRECTORY / "metadata").is_dir():
                # Snakemake creates its directories before `_plan_run` is called.
                run_state.require_free_space()
            plan = self._load_plan(config)
        config.update(plan.settings.model_dump(mode="json"))
        fingerprints.load_parse_cache(PARSE_CACHE_FILE)
        self.context = WorkflowContext(plan, self._snakemake, self._snakemake.directory)
        self.report = ReportInputs(
            self.context, lambda: self._snakemake.list_requested_files(include_forced=True)
        )
        self._snakemake.handle_rule_errors(self._exit_with_error)
        self._snakemake.wrap_planning(self._plan_run)

    def start_jobs(self) -> None:
        """Check the inputs of the pending jobs, and prepare for their execution. This is the `onstart` handler."""
        with self._exit_on_error():
            for job in self._pending_jobs:
                if check := self.context.input_checks.get(job.rule_name):
                    check(job.wildcards)
            if max_count := self.context.settings.max_intermediates:
                self._snakemake.limit_intermediates(IntermediateLimit(self._snakemake.list_jobs(), max_count))
            if self._snakemake.is_cluster:
                self._restore_checkpoints()
                return
            self._snakemake.remove_rate_limit()
            if not self._snakemake.needs_new_processes:
                self._snakemake.run_scripts_in(LocalJobs(self._pending_jobs, self.context.plan))

    def report_success(self) -> None:
        """Print the paths of the requested figures and report, after Snakemake's own last lines."""
        paths = self._snakemake.list_requested_files()
        figures = [path for path in paths if path.endswith(".pdf")] or [
            p for p in paths if p.endswith(".png")
        ]
        lines = [f"Figure: {self._format_path(path)}" for path in sorted(figures) if Path(path).is_file()]
        if REPORT_FILE in paths and Path(REPORT_FILE).is_file():
            lines.append(f"Report: {self._format_path(REPORT_FILE)}")
        if lines:
            atexit.register(print, "\n".join(lines))

    def report_failures(self) -> None:
        """Print one message for each distinct failure. This is the `onerror` handler."""
        jobs = self._snakemake.list_failed_jobs()
        emit_event(Event(failed_outputs=[job.outputs[0] for job in jobs]))
        messages = sorted(set(map(self._describe_failure, jobs)))
        for message in messages[:MAX_ERROR_MESSAGES]:
            print(f"Error: {message}", file=sys.stderr)
        if (omitted_count := len(messages) - MAX_ERROR_MESSAGES) > 0:
            print(f'{omitted_count} more failures are listed above, after "Failed:".', file=sys.stderr)

    def _load_plan(self, config: MutableMapping[str, Any]) -> Plan:
        if self._snakemake.is_cluster_job and run_state.get_run_id():
            snapshot = run_state.read_snapshot()
            os.environ["PWD"] = snapshot["invocation_directory"]
            plan = load_plan([], snapshot["settings"])
            plan.model_specs.update(snapshot["model_specs"])
            return plan
        base_file = SETTINGS_FILE if SETTINGS_FILE.is_file() else self._snakemake.directory / SETTINGS_FILE
        # Snakemake has merged --configfile and --config into `config`. A pipe cannot be read again.
        files = [base_file, *filter(Path.is_file, self._snakemake.config_files)]
        # The gpu profile cannot use `config:`, because --config would replace that.
        insists_on_gpu = self._snakemake.has_gpu_profile and "device" not in self._snakemake.config_arguments
        return load_plan(files, merge_settings(config, {"device": "cuda"} if insists_on_gpu else {}))

    def _plan_run(self, build_job_graph: Callable[[], None]) -> None:
        is_planner = self._snakemake.is_main_process and self._snakemake.has_executor
        is_executing = is_planner and not self._snakemake.is_dry_run
        with self._exit_on_error():
            if is_planner:
                run_state.require_free_space()
            if is_executing:
                self._lock = run_state.acquire_run_lock()
                atexit.register(self._lock.release)
                run_state.register_new_run()
            self._limit_resources()
            build_job_graph()
            if is_planner:
                self._check_jobs()
                fingerprints.save_parse_cache(PARSE_CACHE_FILE)
        if self._snakemake.is_cluster_job:
            os.environ["HF_HUB_OFFLINE"] = "1"
            self._snakemake.leave_outputs_incomplete()
        if is_executing:
            self._begin_execution()
        self._snakemake.quote_executable()
        # The Snakefile has disabled the collector. The objects that exist by now live until the exit.
        gc.freeze()
        gc.enable()

    def _limit_resources(self) -> None:
        """More jobs than processors slow each other down, and more than the memory holds are killed."""
        if not self._snakemake.is_main_process:
            return
        if self._snakemake.has_gpu_profile:
            self._snakemake.set_default_limit(GPU_RESOURCE, DEFAULT_GPU_JOBS)
        if self._snakemake.is_cluster:
            self._snakemake.limit_login_jobs()
        else:
            self._snakemake.limit_cores(self.context.resources.cpu_count)
            self._snakemake.set_default_limit("mem_mb", get_memory_megabytes())

    def _check_jobs(self) -> None:
        jobs = self._snakemake.list_jobs()
        reject_inputs_among_outputs(jobs, self.context.list_source_files())
        if self._snakemake.has_all_rules:
            reject_unverifiable_inputs(jobs)
        if outdated_jobs := find_outdated_jobs(jobs):
            print(
                f"{len(outdated_jobs)} stored results, such as {outdated_jobs[0].outputs[0]}, do not record the "
                "current data, models, code and settings, so they are out of date.",
                file=sys.stderr,
            )
            self._snakemake.force_jobs(outdated_jobs)
            jobs = self._snakemake.list_jobs()
        self._pending_jobs = [job for job in jobs if job.is_pending]
        reject_foreign_outputs(self._pending_jobs, self._snakemake.is_untouched)
        verify_reused_results(jobs, self._snakemake.is_untouched)
        self._snakemake.evaluate_resources()

    def _begin_execution(self) -> None:
        if not self._pending_jobs:
            # Snakemake calls no handler when there is nothing to do.
            return self.report_success()
        self._snakemake.add_log_handler(ProgressHandler())
        snapshot = run_state.RunSnapshot(
            settings=self.context.settings.model_dump(mode="json"),
            invocation_directory=self._invocation_directory,
            model_specs=self.context.plan.model_specs,
            code_digests=fingerprints.list_file_digests(),
        )
        return run_state.write_snapshot(snapshot)

    def _restore_checkpoints(self) -> None:
        """Download the pinned revisions that have left the hub's cache, which a cluster's jobs cannot do."""
        pending_outputs = {path for job in self._pending_jobs for path in job.outputs}
        for path in {path for job in self._pending_jobs for path in job.inputs} - pending_outputs:
            if Path(path).full_match("results/models/*.nc"):
                restore_checkpoint(read_attributes(path))

    def _describe_failure(self, job: PlannedJob) -> str:
        if (error_file := run_state.get_error_file(job.logs[0])).is_file():
            return (
                error_file.read_text()
                or "A job failed, and the disk is too full to record its error message."
            )
        cause = (
            "memory or time, or it was never started. See the messages above"
            if self._snakemake.is_cluster
            else "memory. Try fewer --cores"
        )
        return f"{job.title} exited without an error message. It was probably killed for lack of {cause}."

    def _format_path(self, path: str) -> Path:
        """Return an absolute path if the command was typed outside the working directory."""
        return (
            Path(path) if Path(self._invocation_directory).resolve() == Path.cwd() else Path(path).absolute()
        )

    @contextmanager
    def _exit_on_error(self) -> Iterator[None]:
        """End the process with one message for bad input. Snakemake would print a traceback."""
        try:
            yield
        except UnknownTargetError as error:
            figures = [f"results/{name}.pdf" for name in FIGURES if "/" not in name]
            targets = [*figures, REPORT_FILE, *self._snakemake.list_target_rules()]
            hint = "docs/reference/methods/figures.md lists the others."
            self._exit_with_error(build_unknown_name_error("target", error.args[0], targets, hint))
        except DynaprobeError as error:
            self._exit_with_error(error)

    def _exit_with_error(self, error: DynaprobeError) -> NoReturn:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        if self._lock:
            self._lock.release()
        os._exit(1)
