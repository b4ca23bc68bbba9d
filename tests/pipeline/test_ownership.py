"""A run replaces only files that dynaprobe wrote."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from matplotlib.figure import Figure

from dynaprobe import DynaprobeError
from dynaprobe.pipeline.ownership import (
    is_written_by_dynaprobe,
    reject_foreign_outputs,
    reject_inputs_among_outputs,
)
from dynaprobe.pipeline.provenance import read_digests, write_record

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    "name",
    [
        "report.html",
        "findings.csv",
        "downloads/ETTh1.csv",
        "concepts.yaml",
        "model.safetensors",
        "a.log",
        "a.tsv",
    ],
)
def test_a_users_text_file_is_not_replaced(make_job, name):
    (path := Path("results", name)).parent.mkdir(exist_ok=True)
    path.write_text("<!DOCTYPE html><title>My dynaprobe report</title>")
    with pytest.raises(DynaprobeError, match=f"would replace {path}, which dynaprobe did not write"):
        reject_foreign_outputs([make_job("results/absent.nc", logs=[str(path)])], lambda job, path: False)


def test_a_users_figures_and_netcdf_file_are_recognized():
    for suffix in "pdf", "png":
        Figure().savefig(f"results/figure7.{suffix}", dpi=200)
    xr.Dataset({"value": 1}).to_netcdf("results/figure7.nc")
    assert not any(is_written_by_dynaprobe(f"results/figure7.{suffix}") for suffix in ("pdf", "png", "nc"))


def test_a_table_of_version_0_1_may_be_replaced_and_has_no_digests():
    path = shutil.copy(STORED_DIRECTORY / "figure6.nc", "results")
    assert is_written_by_dynaprobe(path) and read_digests(path) == {}


def test_an_output_that_the_user_has_edited_is_not_replaced():
    Path("results/prompt.txt").write_text("Propose concepts from which a model will forecast sales.")
    write_record("results/prompt.txt", {})
    assert is_written_by_dynaprobe("results/prompt.txt")
    Path("results/prompt.txt").write_text("Propose concepts from which a model will forecast sales. My note.")
    assert not is_written_by_dynaprobe("results/prompt.txt")


def test_an_input_that_is_an_output_is_rejected_through_a_link_too(make_job):
    Path("results/a.nc").touch()
    Path("link.nc").symlink_to("results/a.nc")
    reject_inputs_among_outputs([make_job("results/b.nc")], [Path("link.nc")])
    with pytest.raises(DynaprobeError, match=r"link\.nc is an input of this run.* results/a\.nc"):
        reject_inputs_among_outputs([make_job("results/a.nc")], [Path("link.nc")])
