import numpy as np
import pytest
import xarray as xr

import dynaprobe
from dynaprobe.core.store import write_result
from dynaprobe.figures import draw_figure
from dynaprobe.studies.mechanisms.tables import list_results, stack_results

SIZES = {"context": 64, "horizon": 8, "bootstrap": {"draws": 20}}
PROBE = {"train": 128, "validation": 32, "test": 32}


def test_a_linear_forecast_recovers_the_response_that_the_head_discards(linear_model, amplitude_law):
    linear_model.network.module.inverse /= 4
    result = dynaprobe.probe_layers(linear_model, amplitude_law, pair_count=16, probe=PROBE, **SIZES)
    assert result["gain"] == pytest.approx(0.25, abs=1e-4)
    np.testing.assert_allclose(result["readout_gain"], 1, atol=0.1)
    np.testing.assert_allclose(result["readout_above_model"], 0.75, atol=0.1)
    probe = dynaprobe.fit_probe(linear_model, amplitude_law, site="second", probe=PROBE, **SIZES)
    assert result["probe_r"].sel(layer="second") == pytest.approx(probe.scores["probe_r"].item(), abs=1e-4)
    # A regression shrinks its predictions by the fraction of the variance that it explains.
    np.testing.assert_allclose(result["probe_gain"], result["probe_r"] ** 2, atol=0.25)


def test_gains_equal_those_of_measure_response(linear_model, amplitude_law):
    expected = dynaprobe.measure_response(linear_model, "SN", pairs={"count": 8}, **SIZES).sel(step="middle")
    for state_matched, name in (False, "gain"), (True, "state_matched_response"):
        result = dynaprobe.probe_layers(
            linear_model, "SN", pair_count=8, state_matched=state_matched, probe=PROBE, **SIZES
        )
        assert result["gain"].item() == pytest.approx(expected[name].item())
    with pytest.raises(dynaprobe.DynaprobeError, match="A has no state-matched pairs"):
        dynaprobe.patch_law(linear_model, amplitude_law, state_matched=True)


def test_a_stored_table_gives_back_maps_of_unequal_sizes(linear_model, noise, tmp_path):
    expected = {
        "long": dynaprobe.patch_activations(linear_model, noise[:2], noise[2:4], 8),
        "short": dynaprobe.patch_activations(
            linear_model, noise[:1, :16], noise[1:2, :16], 8, sites="second"
        ),
    }
    skipped = xr.Dataset(attrs={"not_applicable": "it has no layers"})
    write_result(stack_results(expected | {"naive": skipped}), path := tmp_path / "patching.nc")
    for actual, (name, result) in zip(list_results(xr.load_dataset(path)), expected.items(), strict=True):
        np.testing.assert_array_equal(actual["recovery"], result["recovery"])
        assert actual["layer"].values.tolist() == result["layer"].values.tolist()
        assert (actual.attrs["model"], actual.attrs["pair_count"]) == (name, result.attrs["pair_count"])
    assert (
        "Undefined for naive: it has no layers."
        in draw_figure("mechanisms/patching", path).texts[-1].get_text()
    )
    with pytest.raises(dynaprobe.DynaprobeError, match="applies to none of naive"):
        stack_results({"naive": skipped})
