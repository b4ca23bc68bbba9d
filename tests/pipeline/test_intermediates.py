from pathlib import Path

import pytest

from dynaprobe.pipeline.intermediates import IntermediateLimit
from dynaprobe.pipeline.planned_job import PlannedJob


def create_job(output, inputs=()):
    return PlannedJob(
        **dict.fromkeys(["rule_name", "title", "wildcards", "logs", "params", "script", "may_use_gpu"]),
        inputs=inputs,
        outputs=[output],
        temporary_outputs=[] if inputs else [output],
        is_pending=True,
    )


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """For each of a, b and c: two temporary chunks, and a job that reads both."""
    monkeypatch.chdir(tmp_path)
    chunks = {name: [f"{name}0", f"{name}1"] for name in "abc"}
    writers = [create_job(path) for paths in chunks.values() for path in paths]
    return writers + [create_job(name, paths) for name, paths in chunks.items()]


def test_a_set_starts_only_when_another_has_been_read(jobs):
    limit = IntermediateLimit(jobs, 2)
    ready, unfinished = {"a0", "a1", "b0", "b1", "c0", "c1"}, {job.outputs[0] for job in jobs}
    assert limit.select_jobs(ready, unfinished, True) == {"a0", "a1", "b0", "b1"}
    assert limit.select_jobs({"a", "c0", "c1"}, unfinished - {"a0", "a1"}, False) == {"a"}
    assert limit.select_jobs({"c0", "c1"}, unfinished - {"a0", "a1", "a"}, False) == {"c0", "c1"}


def test_the_set_of_an_interrupted_run_comes_first(jobs):
    Path("c0").touch()
    ready, unfinished = {"a0", "b0", "c1"}, {job.outputs[0] for job in jobs}
    assert IntermediateLimit(jobs, 1).select_jobs(ready, unfinished, True) == {"c1"}


def test_a_set_with_a_failed_job_does_not_block_the_run(jobs):
    limit, unfinished = IntermediateLimit(jobs, 1), {job.outputs[0] for job in jobs}
    assert limit.select_jobs({"a0", "b0", "c0"}, unfinished, True) == {"a0"}
    assert limit.select_jobs({"b0", "c0"}, unfinished - {"a0"}, False) == set()
    assert limit.select_jobs({"b0", "c0"}, unfinished - {"a0", "a1"}, True) == {"b0"}
