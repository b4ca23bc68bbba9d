"""`plot_result` draws the values that each analysis returns."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dynaprobe

rng = np.random.default_rng(0)
X, PAIRS = rng.normal(size=(70, 32)), rng.normal(size=(2, 48, 40))
TABLE = pd.DataFrame({"load": rng.normal(size=2400).cumsum()}, pd.date_range("2020", periods=2400, freq="h"))
LAW = {"context": 64, "horizon": 8, "bootstrap": {"draws": 20}}
PROBE, COUNT = {"train": 16, "validation": 8, "test": 8}, {"count": 8}
GEOMETRY = {"discovery": 16, "selection": 8, "evaluation": 8}

# Each entry is a call, and the variable whose values must appear as markers or bars.
CASES = {
    "probe": (
        lambda model: dynaprobe.fit_probe(model, "TW", site="first", probe=PROBE, **LAW),
        "probe_r_random",
    ),
    "classifier": (
        lambda model: dynaprobe.fit_probe(model, X, labels=np.arange(70) % 2, site="first"),
        "accuracy",
    ),
    "erasure": (
        lambda model: dynaprobe.measure_erasure(model, "SN", probe=PROBE, pair_count=8, **LAW),
        "response_loss_equal_variance",
    ),
    "layer probes": (
        lambda model: dynaprobe.probe_layers(model, "SN", probe=PROBE, pair_count=8, **LAW),
        "readout_gain",
    ),
    "autoencoder": (
        lambda model: dynaprobe.train_sae(model, X, site="first", k=2, step_count=1),
        "explained_variance",
    ),
    "accessibility": (
        lambda model: dynaprobe.measure_accessibility(model, "TW", probe=PROBE, **LAW),
        "accessibility",
    ),
    "law response": (lambda model: dynaprobe.measure_response(model, "SN", pairs=COUNT, **LAW), "response"),
    "pair response": (lambda model: dynaprobe.measure_response(model, *PAIRS, horizon=8), "raw_gain"),
    "geometry": (lambda model: dynaprobe.measure_geometry(model, "SN", geometry=GEOMETRY, **LAW), "error"),
    "profile": (
        lambda model: dynaprobe.measure_geometry(model, "SN", profile=True, geometry=GEOMETRY, **LAW),
        "local_gain",
    ),
    "injection": (lambda model: dynaprobe.measure_injection(model, TABLE, **LAW), "raw_gain"),
    "backtest": (
        lambda _: dynaprobe.run_backtest("naive", TABLE, horizon=4, window_count=6, draws=20),
        "mase",
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("name", CASES)
def test_figure_shows_the_values_of_the_result(linear_model, name):
    compute_result, variable = CASES[name]
    result = compute_result(linear_model)
    axes = dynaprobe.plot_result(result).axes
    drawn = [x for ax in axes for line in ax.lines for x in np.ravel(line.get_data())]
    drawn += [bar.get_height() for ax in axes for container in ax.containers for bar in container]
    expected = getattr(result, "scores", result)[variable].values
    assert np.isfinite(expected).all() and np.isin(expected, drawn).all()


@pytest.mark.slow
@pytest.mark.parametrize("analysis", ["explain_forecast", "measure_covariate_response"])
def test_explanations_have_figures(analysis):
    result = getattr(dynaprobe, analysis)("naive", TABLE, horizon=8, context=128)
    assert any(ax.lines for ax in dynaprobe.plot_result(result).axes)


def test_heat_maps_hold_the_matrices_of_saved_results(linear_model, tmp_path):
    patching = dynaprobe.patch_activations(linear_model, X[:2], X[2:4], horizon=8, method="both")
    patching.to_netcdf(tmp_path / "patching.nc")
    figure = dynaprobe.plot_result(xr.load_dataset(tmp_path / "patching.nc"))
    images = [image.get_array() for ax in figure.axes for image in ax.images]
    np.testing.assert_array_equal(images, [patching["recovery"], patching["approximate_recovery"]])

    similarity = dynaprobe.compare_layers(linear_model, linear_model, X)
    figure = dynaprobe.plot_result(similarity, tmp_path / "similarity.png")
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), similarity["cka"])
    assert (tmp_path / "similarity.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(dynaprobe.DynaprobeError, match="similarity result is incomplete"):
        dynaprobe.plot_result(similarity.drop_vars("cka"))


@pytest.mark.parametrize("result", [xr.Dataset(), X, TABLE], ids=lambda result: type(result).__name__)
def test_other_objects_are_rejected(result):
    with pytest.raises(dynaprobe.DynaprobeError, match="plot_result cannot draw this"):
        dynaprobe.plot_result(result)
