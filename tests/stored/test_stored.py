"""Files of every released format still open completely. Never regenerate them; add a directory per new format.

`format-N.json` records what each file held when it was released: its attributes, and each variable's dimensions,
shape and a digest of its values.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dynaprobe
from dynaprobe.core.store import FORMAT_VERSION, open_result
from dynaprobe.figures import draw_figure
from dynaprobe.laws.catalogue import find_law
from dynaprobe.tables import build_table
from dynaprobe.tables.results import Results

DIRECTORIES = [Path(__file__).with_name(f"format-{version}") for version in range(1, FORMAT_VERSION + 1)]
pytestmark = pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)


def compute_digest(values):
    return hashlib.sha256(json.dumps(np.asarray(values).tolist()).encode()).hexdigest()[:16]


def describe_result(result):
    attributes = {name: compute_digest(value) for name, value in result.attrs.items()}
    variables = {
        name: f"{dict(variable.sizes)} {compute_digest(variable.values)}"
        for name, variable in result.variables.items()
    }
    return {"attributes": attributes, "variables": variables}


def test_every_file_opens_with_its_recorded_contents(directory):
    expected = json.loads(directory.with_suffix(".json").read_text())
    assert set(expected) == {path.name for path in directory.glob("*.nc")}
    for file_name, contents in expected.items():
        with open_result(directory / file_name) as result:
            assert describe_result(result) == contents, file_name


def test_stored_results_reproduce_the_stored_table(directory):
    files = {
        (kind, "mine", "TW"): open_result(directory / f"{kind}.nc")
        for kind in ("probes", "responses", "edits")
    }
    files["raw_probes", "", "TW"] = open_result(directory / "raw_probes.nc")
    table = build_table("figure6", Results(files, ["mine"], [find_law("TW")], []))
    for name, stored in xr.load_dataset(directory / "figure6.nc").items():
        xr.testing.assert_equal(table[name], stored)


@pytest.mark.parametrize("name", ["figure6", "figure7"])
def test_stored_tables_are_drawn(directory, name, tmp_path):
    draw_figure(name, directory / f"{name}.nc", tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_stored_edit_reproduces_its_recorded_directions(directory):
    edit = dynaprobe.DeployedEdit.load(directory / "edit.nc")
    assert (edit.model, edit.parameter, edit.rank, edit.context, edit.horizon) == ("ttm-r2", "TL", 2, 512, 64)
    states = np.cos(np.arange(len(edit.basis)))[None]
    np.testing.assert_allclose(edit.directions(states)[0, :3], np.loadtxt(directory / "edit.txt"), rtol=1e-4)
