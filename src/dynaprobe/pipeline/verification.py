"""Checks the results on disk against the current data, models, code and settings before a run reuses them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.planned_job import PlannedJob
from dynaprobe.pipeline.provenance import JOB_KEY, Digests, compute_digests, compute_job_digest, read_digests
lazy from dynaprobe.core.result_format import verify_checksum


def reject_unverifiable_inputs(jobs: Sequence[PlannedJob]) -> None:
    """Raise a DynaprobeError for an input in results/ that no job writes.

    If Snakemake cannot plan the job of a file that exists, it drops that job and uses the file as it is.
    """
    outputs = {path for job in jobs for path in job.outputs}
    for path in (path for job in jobs for path in job.inputs):
        if path.startswith("results/") and path not in outputs:
            raise DynaprobeError(
                f"{path} cannot be checked, because no rule computes it with the current settings. "
                "Move it away, and run the same command again to see the cause."
            )


def find_outdated_jobs(jobs: Sequence[PlannedJob]) -> list[PlannedJob]:
    """Return the jobs that Snakemake would skip although an output records other digests than the expected ones.

    This relies on neither .snakemake/ nor modification times. An output without digests is always outdated. Jobs
    that depend on a pending or outdated job are left out, because they run again anyway.

    Args:
        jobs: All jobs of the run, each after those that it depends on.
    """
    digests_by_path: dict[str, Digests] = {}
    changing_paths: set[str] = set()
    outdated_jobs = []
    for job in jobs:
        if job.is_pending or not changing_paths.isdisjoint(job.inputs):
            changing_paths.update(job.outputs)
            continue
        inputs = {path: digests_by_path.get(path) or read_digests(path) for path in job.inputs}
        recorded = [read_digests(path) for path in job.outputs if Path(path).is_file()]
        expected_digest = compute_job_digest(job.outputs[0], job.params, inputs)
        if any(digests.get(JOB_KEY) != expected_digest for digests in recorded):
            outdated_jobs.append(job)
            changing_paths.update(job.outputs)
        else:
            # A deleted intermediate file does not invalidate the results that were computed from it.
            digests = recorded[0] if recorded else compute_digests(job.outputs[0], job.params, inputs)
            digests_by_path |= dict.fromkeys(job.outputs, digests)
    return outdated_jobs


def verify_reused_results(
    jobs: Sequence[PlannedJob], is_untouched: Callable[[PlannedJob, str], bool]
) -> None:
    """Verify the checksums of the reused results that a pending job reads, or that may have been modified.

    Snakemake deletes a job's old output before the job starts, so a damaged input must be found before that.
    """
    required_paths = {path for job in jobs if job.is_pending for path in job.inputs}
    for job in jobs:
        for path in job.outputs:
            is_reused = not job.is_pending and path.endswith(".nc") and Path(path).is_file()
            if is_reused and (path in required_paths or not is_untouched(job, path)):
                verify_checksum(path)
