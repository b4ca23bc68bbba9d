"""Models that are trained here, give no forecast, or need an environment, in the real workflow."""

import numpy as np
import pytest
import xarray as xr

from dynaprobe.models import environments
from dynaprobe.models.forecaster import NO_FORECAST

from ..models import tiny

pytestmark = pytest.mark.slow


def load_result(project, name):
    return xr.load_dataset(project.directory / "results" / f"{name}.nc")


def test_totem_is_trained_and_probed_and_the_figures_draw_without_its_forecast(project):
    settings = ["--config", "models=[totem]", "laws=[TW]", "totem={steps: 20}"]
    project.run_snakemake("results/figure6.pdf", "results/figure7.pdf", "results/report.html", *settings)
    assert np.isfinite(load_result(project, "models/totem")["reconstruction_error"].item())
    figure6, figure7 = load_result(project, "figure6"), load_result(project, "figure7")
    assert figure6["checkpoint"].item() == "trained by this workflow"
    assert figure6["accessibility"].notnull().all() and figure7["probe_r"].notnull().all()
    for table, measure in (figure6, "response"), (figure6, "deployed_gain"), (figure7, "gain"):
        assert table[measure].isnull().all() and (table[f"{measure}_reason"] == NO_FORECAST).all()
    assert NO_FORECAST in (project.directory / "results/report.html").read_text()
    assert not project.list_pending_files("results/figure6.pdf", *settings)


def test_an_environment_is_built_by_fetch_and_used_offline(project, tmp_path, monkeypatch):
    for name in "moirai", "moment":
        monkeypatch.syspath_prepend(
            environments.ensure_environment(name, environments.read_requirements(name))
        )
        getattr(tiny, f"save_{name}")(project.directory / name)
    settings = ["--config", "models=[./moirai, ./moment]", "laws=[TW]"]
    cache = {"HF_ASSETS_CACHE": str(tmp_path / "assets")}
    project.run_snakemake("results/models/moirai.nc", "results/models/moment.nc", *settings, **cache)
    assert len(list(tmp_path.glob("assets/dynaprobe/*/uni2ts"))) == 1
    assert load_result(project, "models/moment").attrs["environment"] == "momentfm==0.1.4"
    targets = ["results/edits/moirai/TW.nc", "results/probes/moment/laws/TW.nc"]
    project.run_snakemake(*targets, *settings, **cache, HF_HUB_OFFLINE="1")
    assert load_result(project, "edits/moirai/TW")["gain"].notnull().any()
    assert load_result(project, "probes/moment/laws/TW")["accessibility"].notnull().all()

    with project.modify_file(project.code / "envs/moment.txt", lambda text: text.replace(b"0.1.4", b"0.1.3")):
        pending = project.list_pending_files(*targets, *settings)
    assert "models/moment.nc" in pending and not any("moirai" in path for path in pending)
