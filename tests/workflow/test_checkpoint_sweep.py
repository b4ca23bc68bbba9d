"""A builder with arguments, swept over training steps in the real workflow."""

import numpy as np
import pytest
import xarray as xr
import yaml

BUILDER = """
import numpy as np
import dynaprobe

def build(step):
    return dynaprobe.BlackBox(lambda x, horizon: step / 10 * (x[-1] - x[0]) / (len(x) - 1) * np.arange(horizon))
"""


@pytest.mark.slow
def test_the_response_follows_the_training_step(project):
    (project.directory / "slope.py").write_text(BUILDER)
    sweep = {"source": "slope.py:build(step={step})", "steps": [10, 0, 5]}
    (project.directory / "sweep.yaml").write_text(yaml.safe_dump({"checkpoint_sweep": sweep, "laws": ["LT"]}))
    project.run_snakemake("results/checkpoint_sweep.pdf", "results/report.html", "--configfile", "sweep.yaml")
    table = xr.load_dataset(project.directory / "results/checkpoint_sweep.nc").sel(parameter="LT")
    assert table["training_step"].values.tolist() == [0, 5, 10]
    for name in ("response", "state_matched_response"):
        np.testing.assert_allclose(table[name], [0, 0.5, 1], atol=0.03)
    assert table["accessibility"].isnull().all() and table["accessibility_reason"].values.all()
