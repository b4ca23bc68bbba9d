"""The mechanisms study through the real workflow."""

import numpy as np
import pytest
import xarray as xr
import yaml

import dynaprobe
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import find_law
from dynaprobe.studies.mechanisms.tables import list_results

COMMON = {"probe": {"train": 48, "validation": 16, "test": 16}}
AUTOENCODER = {"feature_count": 32, "k": 4, "step_count": 10}
PAIRS = {"parameter": "WC", "pair_count": 8, "state_matched": True}


@pytest.mark.slow
def test_the_target_equals_the_python_api_and_is_reported(project):
    section = {"pair_count": 16, "patching_pair_count": 2, "pair_fractions": {"mine": 0.5}, "random_count": 1}
    settings = COMMON | {
        "models": [{"mine": "weights"}, "naive"],
        "laws": ["FD"],
        "mechanisms": section | AUTOENCODER,
    }
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings))
    project.run_snakemake("mechanisms", "results/report.html")

    model, directory = dynaprobe.load_model("ttm-r2"), project.directory / "results/mechanisms"
    contexts = probe_bank(find_law("FD"), COMMON["probe"], seed=0, context=512, horizon=64)["context"].values
    autoencoder = dynaprobe.train_sae(model, "FD", site="backbone.2", **AUTOENCODER, **COMMON)
    expected = {
        ("probes", "readout_gain"): dynaprobe.probe_layers(model, "FD", **PAIRS, **COMMON),
        ("erasure", "response_loss"): dynaprobe.measure_erasure(
            model, "FD", random_count=1, **PAIRS, **COMMON
        ),
        ("patching", "recovery"): dynaprobe.patch_law(model, "FD", **PAIRS | {"pair_count": 1}),
        ("similarity", "cka"): dynaprobe.compare_layers(model, model, contexts),
        ("autoencoder", "explained_variance"): autoencoder.scores,
    }
    for (name, variable), result in expected.items():
        (actual,) = list_results(xr.load_dataset(directory / f"{name}.nc"))
        np.testing.assert_allclose(actual[variable], result[variable], atol=1e-3, err_msg=name)
    assert (
        dynaprobe.SparseAutoencoder.load(directory / "autoencoder/mine/FD.safetensors").site == "backbone.2"
    )
    report = (project.directory / "results/report.html").read_text()
    assert "a probe of WC has a correlation" in report and "A sparse autoencoder of backbone.2" in report

    pending = project.list_pending_files("mechanisms", "--config", "mechanisms={k: 2}")
    assert pending and all(path.startswith("mechanisms/autoencoder") for path in pending)
    assert 'Did you mean "WD"' in project.capture_error(
        "mechanisms", "--config", "mechanisms={parameter: wd}"
    )
