"""Limits the disk space of temporary results, by starting only some of the jobs that write them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dynaprobe.pipeline.planned_job import PlannedJob


@dataclass(eq=False)
class IntermediateSet:
    """Temporary files that some job needs together, and the pending jobs that write or read any of them."""

    paths: set[str] = field(default_factory=set)
    job_keys: set[str] = field(default_factory=set)


class IntermediateLimit:
    """Keeps at most `max_count` sets of temporary files on disk. A job's key is its first output.

    Args:
        jobs: All jobs of the run.
        max_count: The number of sets whose jobs may have started and not finished.
    """

    def __init__(self, jobs: Sequence[PlannedJob], max_count: int) -> None:
        self._max_count = max_count
        set_by_path = _group_temporary_files(jobs)
        self._set_by_writer = {
            job.outputs[0]: set_by_path[job.temporary_outputs[0]]
            for job in jobs
            if job.is_pending and job.temporary_outputs
        }
        # An interrupted run leaves its sets on disk, so those are completed first.
        self._open_sets = {files for path, files in set_by_path.items() if Path(path).exists()}

    def select_jobs(self, ready: Iterable[str], unfinished: Collection[str], is_idle: bool) -> set[str]:
        """Return the keys among `ready` whose jobs may start.

        Args:
            ready: The jobs whose inputs exist.
            unfinished: The jobs that are running, or that have not started.
            is_idle: Whether no job is running. The limit is then exceeded if no job could start otherwise, which
                happens when failed jobs have left all open sets incomplete.
        """
        self._open_sets = {files for files in self._open_sets if not files.job_keys.isdisjoint(unfinished)}
        selected, waiting = set(), []
        for key in sorted(ready):
            files = self._set_by_writer.get(key)
            if files and len(self._open_sets) < self._max_count:
                self._open_sets.add(files)
            if not files or files in self._open_sets:
                selected.add(key)
            else:
                waiting.append(key)
        if is_idle and waiting and not selected:
            self._open_sets.add(self._set_by_writer[waiting[0]])
            return {key for key in waiting if self._set_by_writer[key] in self._open_sets}
        return selected


def _group_temporary_files(jobs: Sequence[PlannedJob]) -> dict[str, IntermediateSet]:
    """Return the set of each temporary file that a pending job writes or reads."""
    temporary_paths = {path for job in jobs for path in job.temporary_outputs}
    set_by_path: dict[str, IntermediateSet] = {}
    for job in jobs:
        if job.is_pending and (paths := temporary_paths.intersection([*job.inputs, *job.outputs])):
            merged = IntermediateSet(paths, {job.outputs[0]})
            for files in {set_by_path[path] for path in paths if path in set_by_path}:
                merged.paths |= files.paths
                merged.job_keys |= files.job_keys
            set_by_path |= dict.fromkeys(merged.paths, merged)
    return set_by_path
