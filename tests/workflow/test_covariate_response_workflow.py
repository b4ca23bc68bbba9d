"""The covariate response through the real workflow."""

import pytest
import xarray as xr
import yaml

from dynaprobe import measure_covariate_response

SIZES = {"context": 96, "strengths": [1], "event_counts": [2, 8], "window_count": 8, "probe_window_count": 0}
REGRESSION = """import dynaprobe
import numpy as np
def forecast(x, horizon, known_covariates):
    slope, intercept = np.polyfit(known_covariates[0, :-horizon], x, 1)
    return intercept + slope / 2 * known_covariates[0, -horizon:]
model = dynaprobe.BlackBox(forecast, known_covariates=True)
"""


@pytest.mark.slow
def test_the_target_equals_the_python_api_and_is_reported(project):
    (project.directory / "mine.py").write_text(REGRESSION)
    settings = {"models": [{"half": "mine.py:model"}, "naive"], "datasets": ["load.csv"]}
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings | {"covariate_response": SIZES}))
    project.run_snakemake("covariate_response", "results/report.html")
    table = xr.load_dataset(project.directory / "results/covariate_response.nc").sel(dataset="load")
    assert table.gain.sel(model="half").values == pytest.approx(0.5)
    assert not table.gain.sel(model="naive").any()
    expected = measure_covariate_response("naive", project.directory / "load.csv", **SIZES)
    assert table.least_squares_error.sel(model="naive").values == pytest.approx(
        expected.least_squares_error.values
    )
    assert "Gain of half on load" in (project.directory / "results/report.html").read_text()
    assert not project.list_pending_files("covariate_response", "--config", "horizon=32")
