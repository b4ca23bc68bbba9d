"""The only module that uses Snakemake's internals. pyproject.toml bounds Snakemake to the tested minor version.

Snakemake has no public interface for these things:
- acting between the construction of the job graph and its execution, also when nothing is to be done;
- stopping at an error of an input function, which Snakemake ignores if the rule's output already exists;
- sizing local runs to the machine, and limiting the jobs on a cluster's login node;
- holding back jobs that are ready, to limit the temporary files on disk;
- running local jobs in a fork server. An executor plugin does not receive the jobs of local rules, and would replace
  the user's own --executor;
- ignoring the modification times of scripts, and leaving a cluster job's record to the submitting process.
"""

import logging
import os
import shlex
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial, reduce
from pathlib import Path
from typing import Any, NoReturn

import snakemake
from snakemake.exceptions import InputFunctionException, MissingRuleException
from snakemake.io import IOFile, is_flagged
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.rules import Rule
from snakemake.script import PythonScript

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.intermediates import IntermediateLimit
from dynaprobe.pipeline.local_jobs import LocalJobs
from dynaprobe.pipeline.planned_job import PlannedJob

# An assignment to a misspelled or removed attribute raises no error, so each patch would be ignored silently.
PATCHED_ATTRIBUTES = (
    "workflow._build_dag",
    "Job.outputs_older_than_script_or_notebook",
    "PythonScript.execute_script",
    "Rule.apply_input_function",
)
GPU_RESOURCE = "gpu_jobs"


class UnknownTargetError(Exception):
    """No rule writes the file in `args[0]`."""


def require_attributes(roots: Mapping[str, object], names: Iterable[str]) -> None:
    """Raise a DynaprobeError unless each dotted name, which starts with a key of `roots`, exists."""
    for name in names:
        root, *attributes = name.split(".")
        try:
            reduce(getattr, attributes, roots[root])
        except AttributeError:
            raise DynaprobeError(
                f"Snakemake {snakemake.__version__} has no {name}, which dynaprobe needs. "
                "Install dynaprobe again to get the version of Snakemake that it was tested with."
            ) from None


class SnakemakeAdapter:
    """Wraps the global `workflow` of the Snakefile."""

    def __init__(self, workflow: Any) -> None:
        require_attributes(
            {"workflow": workflow, "Job": Job, "PythonScript": PythonScript, "Rule": Rule}, PATCHED_ATTRIBUTES
        )
        self._workflow = workflow
        self.directory = Path(workflow.basedir)
        # Otherwise a fresh clone or a reinstallation would rerun everything. Fingerprints cover the scripts.
        Job.outputs_older_than_script_or_notebook = _iterate_no_outputs

    @property
    def is_main_process(self) -> bool:
        return self._workflow.is_main_process

    @property
    def is_cluster_job(self) -> bool:
        return self._workflow.remote_exec

    @property
    def is_cluster(self) -> bool:
        """Whether this process submits jobs to a cluster, or is such a job."""
        return self.is_cluster_job or not self._workflow.local_exec

    @property
    def has_executor(self) -> bool:
        """Whether the command executes jobs, or simulates that. It is False for --summary or --dag."""
        return self._workflow.executor_plugin is not None

    @property
    def is_dry_run(self) -> bool:
        return self._workflow.dryrun

    @property
    def has_all_rules(self) -> bool:
        """Whether --allowed-rules is absent."""
        return not self._workflow.dag_settings.allowed_rules

    @property
    def needs_new_processes(self) -> bool:
        """Whether jobs run in a deployed environment, such as conda's, or under --debug."""
        return bool(
            self._workflow.deployment_settings.deployment_method or self._workflow.execution_settings.debug
        )

    @property
    def core_count(self) -> int | None:
        return self._workflow._cores

    @property
    def config_files(self) -> list[Path]:
        """The arguments of --configfile."""
        return list(self._workflow.config_settings.configfiles)

    @property
    def config_arguments(self) -> Mapping[str, object]:
        """The values of --config."""
        return self._workflow.config_settings.config

    @property
    def has_gpu_profile(self) -> bool:
        """Whether a profile mentions `gpu_jobs`. Its scope remains when --resources replaces the profile's limits."""
        scopes = self._workflow.resource_settings.overwrite_resource_scopes
        return GPU_RESOURCE in scopes or GPU_RESOURCE in self._workflow.global_resources

    def list_requested_files(self, *, include_forced: bool = False) -> list[str]:
        """Return the target files, with the inputs and outputs of the target rules in place of these."""
        settings, paths = self._workflow.dag_settings, []
        forced_targets = [*settings.forcerun, *settings.until] if include_forced else []
        for target in [*(settings.targets or [self._workflow.default_target]), *forced_targets]:
            rule = self._workflow.get_rule(target) if self._workflow.is_rule(target) else None
            paths += [*rule.input, *rule.output] if rule else [target]
        return [os.path.relpath(str(path)) for path in paths if not _is_input_function(path)]

    def list_target_rules(self) -> list[str]:
        return [rule.name for rule in self._workflow.rules if not rule.output]

    def set_default_limit(self, resource: str, limit: int) -> None:
        """Limit a resource, unless the user or a profile has."""
        if resource not in self._workflow.global_resources:
            self._workflow.register_resource(resource, limit)

    def limit_cores(self, core_count: int) -> None:
        if self.core_count:
            self._workflow.register_resource("_cores", min(core_count, self.core_count))

    def limit_login_jobs(self) -> None:
        """Enforce --local-cores, which Snakemake reads on a cluster but does not apply."""
        self._workflow.register_resource("login_jobs", self._workflow.resource_settings.local_cores or 1)
        for rule in filter(self._workflow.is_local, self._workflow.rules):
            rule.resources["login_jobs"] = 1

    def wrap_planning(self, plan_run: Callable[[Callable[[], None]], None]) -> None:
        """Have Snakemake call `plan_run` with the function that builds the job graph, instead of that function."""
        build_dag = self._workflow._build_dag

        def build_job_graph() -> None:
            try:
                build_dag()
            except MissingRuleException as error:
                for target in self._workflow.dag_settings.targets:
                    if f" to produce {target} (" in str(error):
                        raise UnknownTargetError(target) from None
                raise

        self._workflow._build_dag = partial(plan_run, build_job_graph)

    def handle_rule_errors(self, exit_with_error: Callable[[DynaprobeError], NoReturn]) -> None:
        """Pass a DynaprobeError of any input, params or resource function to `exit_with_error`."""
        apply_function = Rule.apply_input_function

        def apply_input_function(*arguments: Any, **keywords: Any) -> object:
            try:
                return apply_function(*arguments, **keywords)
            except (InputFunctionException, DynaprobeError) as error:
                for cause in error, error.__context__:
                    if isinstance(cause, DynaprobeError):
                        exit_with_error(cause)
                raise

        Rule.apply_input_function = apply_input_function

    def list_jobs(self) -> list[PlannedJob]:
        """Return the jobs that write files, each after those that it depends on."""
        return [
            self._describe_job(job)
            for level in self._workflow.dag.toposorted()
            for job in level
            if job.output
        ]

    def list_failed_jobs(self) -> list[PlannedJob]:
        groups = (failed if failed.is_group() else [failed] for failed in self._workflow.scheduler.failed)
        return [self._describe_job(job) for group in groups for job in group if job.output]

    def evaluate_resources(self) -> None:
        """Call the resource functions of the pending jobs now, so that none of them fails during the run."""
        for job in self._workflow.dag.needrun_jobs():
            _ = job.resources

    def force_jobs(self, jobs: Iterable[PlannedJob]) -> None:
        """Make these jobs pending, with all that depend on them."""
        self._workflow.dag.forcefiles.update(path for job in jobs for path in job.outputs)
        self._workflow.async_run(self._workflow.dag.update_needrun())

    def is_untouched(self, job: PlannedJob, path: str) -> bool:
        """Return whether .snakemake/ records that the job's rule wrote `path` at its current modification time."""
        file = IOFile(path, self._workflow.get_rule(job.rule_name))
        record = self._workflow.persistence.metadata(file) if Path(path).is_file() else None
        return record is not None and (record.rule, record.endtime) == (
            job.rule_name,
            Path(path).stat().st_mtime,
        )

    def leave_outputs_incomplete(self) -> None:
        """Keep a cluster job from marking its outputs as complete before the submitting process has recorded them."""
        require_attributes({"workflow": self._workflow}, ["workflow.persistence.finished"])

        async def skip_record(job: Job) -> None:
            pass

        self._workflow.persistence.finished = skip_record

    def add_log_handler(self, handler: logging.Handler) -> None:
        logger.addHandler(handler)

    def quote_executable(self) -> None:
        """Snakemake puts `sys.executable` into shell commands unquoted, so a space in it would fail every job."""
        sys.executable = shlex.quote(sys.executable)

    def remove_rate_limit(self) -> None:
        """The limit on jobs per second is meant for clusters, and its timer delays the exit by up to a second."""
        require_attributes({"workflow": self._workflow}, ["workflow.scheduler.job_rate_limiter"])
        self._workflow.scheduler.job_rate_limiter = None

    def limit_intermediates(self, limit: IntermediateLimit) -> None:
        """Have the scheduler choose only among the jobs that `limit` selects."""
        scheduler = self._workflow.scheduler
        choose_jobs = scheduler.job_selector

        def choose_admitted_jobs(jobs: Iterable[Any]) -> object:
            keys = {
                job: str(next(iter(job.output), ""))
                for job in [*scheduler.remaining_jobs, *scheduler.running, *jobs]
            }
            selected = limit.select_jobs(
                [keys[job] for job in jobs], set(keys.values()), not scheduler.running
            )
            admitted_jobs = {job for job in jobs if keys[job] in selected}
            return admitted_jobs and choose_jobs(admitted_jobs)

        scheduler.job_selector = choose_admitted_jobs

    def run_scripts_in(self, local_jobs: LocalJobs) -> None:
        """Have `local_jobs` run the scripts that it accepts."""
        execute_in_new_process = PythonScript.execute_script

        def execute_script(script: Any, path: str, edit: bool = False) -> None:
            start_time = time.monotonic()
            result = local_jobs.run_script(script.log[0], path, script.threads, script.resources.tmpdir)
            if result is None:
                return execute_in_new_process(script, path, edit)
            if result["status"]:
                raise subprocess.CalledProcessError(result["status"], f"{sys.executable} {path}")
            # The kernel's totals replace Snakemake's sampling, which is less exact and takes processor time.
            record = script.bench_record
            record.running_time, record.data_collected = time.monotonic() - start_time, True
            record.cpu_time, record.cpu_usage = result["cpu_seconds"], 100 * result["cpu_seconds"]
            record.max_rss = result["peak_kibibytes"] / 1024

        PythonScript.execute_script = execute_script

    def _describe_job(self, job: Any) -> PlannedJob:
        return PlannedJob(
            rule_name=job.name,
            title=" ".join([job.name, *job.wildcards]),
            wildcards=job.wildcards,
            inputs=list(map(str, job.input)),
            outputs=list(map(str, job.output)),
            temporary_outputs=[str(path) for path in job.output if is_flagged(path, "temp")],
            logs=list(map(str, filter(None, [*job.log, job.benchmark]))),
            params=dict(job.params.items()),
            script=self.directory / "workflow/scripts" / Path(*Path(job.rule.script).parts[-2:]),
            may_use_gpu=GPU_RESOURCE in job.rule.resources,
            is_pending=self._workflow.dag.needrun(job),
        )


def _is_input_function(path: Any) -> bool:
    return callable(path) or getattr(path, "is_callable", lambda: False)()


async def _iterate_no_outputs(job: Job) -> AsyncIterator[str]:
    outputs: tuple[str, ...] = ()
    for output in outputs:
        yield output
