"""A stored result is reused only if it records the current data, models, code and settings."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import xarray as xr

from dynaprobe import DynaprobeError
from dynaprobe.core.store import write_result
from dynaprobe.pipeline.provenance import compute_digests, read_digests, write_record
from dynaprobe.pipeline.verification import find_outdated_jobs, reject_unverifiable_inputs

pytestmark = pytest.mark.usefixtures("working_directory")


def run_jobs(jobs):
    for job in jobs:
        (path,) = job.outputs
        digests = compute_digests(path, job.params, {name: read_digests(name) for name in job.inputs})
        if path.endswith(".nc"):
            write_result(xr.Dataset(attrs={"digests": json.dumps(digests)}), path)
        else:
            Path(path).write_text("figure")
            write_record(path, digests)


@pytest.fixture
def jobs(make_job):
    jobs = [
        make_job("results/data.nc", params={"file": {"digests": {"data/sales": "a"}}, "code": "read:1"}),
        make_job("results/table.nc", inputs=["results/data.nc"], params={"settings": {"seed": 0}}),
        make_job("results/table.pdf", inputs=["results/table.nc"], params={"code": "plot:1"}),
    ]
    run_jobs(jobs)
    return jobs


def test_an_output_inherits_the_digests_of_its_inputs(jobs):
    digests = read_digests("results/table.pdf")
    assert digests == {"code/plot": "1", "code/read": "1", "data/sales": "a", "job": digests["job"]}
    assert find_outdated_jobs(jobs) == []


@pytest.mark.parametrize(
    ("index", "params"),
    [
        (0, {"file": {"digests": {"data/sales": "b"}}}),
        (0, {"code": "read:2"}),
        (1, {"settings": {"seed": 1}}),
        (2, {"code": "plot:2"}),
    ],
)
def test_a_changed_parameter_outdates_its_job(jobs, index, params):
    jobs[index] = replace(jobs[index], params=jobs[index].params | params)
    assert find_outdated_jobs(jobs) == [jobs[index]]


@pytest.mark.parametrize("is_input_deleted", [False, True])
def test_a_result_of_an_earlier_input_is_outdated(jobs, is_input_deleted):
    jobs[0] = replace(jobs[0], params={"file": {"digests": {"data/sales": "b"}}, "code": "read:1"})
    run_jobs(jobs[:1])
    if is_input_deleted:
        Path("results/data.nc").unlink()
    assert find_outdated_jobs(jobs) == [jobs[1]]


def test_a_deleted_intermediate_file_outdates_nothing(jobs):
    Path("results/data.nc").unlink()
    assert find_outdated_jobs(jobs) == []


def test_a_result_without_digests_or_a_modified_figure_is_outdated(jobs):
    Path("results/table.pdf").write_text("another figure")
    assert find_outdated_jobs(jobs) == [jobs[2]]
    write_result(xr.Dataset(), "results/table.nc")
    assert find_outdated_jobs(jobs) == [jobs[1]]


def test_an_input_whose_job_was_dropped_is_not_trusted(jobs):
    reject_unverifiable_inputs(jobs)
    with pytest.raises(DynaprobeError, match=r"results/data\.nc cannot be checked"):
        reject_unverifiable_inputs(jobs[1:])


def test_results_of_different_weights_are_not_aggregated():
    inputs = {
        "probes.nc": {"model/mine": "old", "job": "1"},
        "responses.nc": {"model/mine": "new", "job": "2"},
    }
    with pytest.raises(DynaprobeError, match=r"the model mine differs between probes\.nc and responses\.nc"):
        compute_digests("figure3.nc", {}, inputs)
