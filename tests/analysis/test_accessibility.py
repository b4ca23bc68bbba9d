import numpy as np
import pytest
import xarray as xr

from dynaprobe.analysis.probing.accessibility import probe_injection, probe_parameters
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.stats.weighted import compute_correlation

SPLIT = np.repeat(["train", "validation", "test"], [400, 200, 1000])
TEST = SPLIT == "test"


def make_synthetic_inputs():
    """Parameter a is in the early layer with r = 0.6, and b in the late one as the reference sees it."""
    rng = np.random.default_rng(0)
    value = rng.normal(size=(1600, 2))
    observed = 0.8 * value + 0.6 * rng.normal(size=value.shape)
    features = {
        "early": rng.normal(size=(1600, 6)),
        "late": rng.normal(size=(1600, 3)),
        "dead": np.ones((1600, 2)),
    }
    features["early"][:, 2] = 0.6 * value[:, 0] + 0.8 * rng.normal(size=1600)
    features["late"][:, 0] = observed[:, 1]
    dims = ("series", "parameter")
    coords = {"parameter": ["a", "b"], "parameter_name": ("parameter", ["first", "second"])}
    dataset = xr.Dataset({"value": (dims, value)}, coords | {"split": ("series", SPLIT)})
    return (
        features,
        dataset,
        xr.Dataset({"value": (dims, value[TEST]), "posterior_mean": (dims, observed[TEST])}, coords),
    )


def run_probe(features, dataset, reference):
    return probe_parameters(features, dataset, reference, draws=200, seed=0)


def test_synthetic_parameters_are_found_and_shuffled_labels_are_not(round_trip):
    result = round_trip(run_probe(*make_synthetic_inputs()))
    assert result.chosen_layer.values.tolist() == ["early", "late"]
    assert result.parameter_name.values.tolist() == ["first", "second"]
    assert result.r_star.values == pytest.approx([0.8, 0.8], abs=0.03)
    assert result.accessibility.values == pytest.approx([0.6 / 0.8, 1], abs=0.05)
    assert result.accessibility_profile.values == pytest.approx(np.array([[0.75, 0, 0], [0, 1, 0]]), abs=0.1)
    assert abs(result.accessibility_shuffled).max() < 0.1


def test_r_and_r_star_are_resampled_together():
    result = run_probe(*make_synthetic_inputs()).sel(parameter="b")
    assert result.accessibility_high - result.accessibility_low < 0.3 * (
        result.probe_r_high - result.probe_r_low
    )


def test_test_rows_change_no_choice():
    features, dataset, _ = make_synthetic_inputs()
    before = run_probe(features, dataset, None)
    features["late"][TEST, 0], features["early"][TEST] = dataset.value.values[TEST, 0], 0
    after = run_probe(features, dataset, None)
    xr.testing.assert_equal(after[["chosen_layer", "penalty"]], before[["chosen_layer", "penalty"]])
    assert abs(after.probe_r).max() < 0.1


def test_no_reference_or_no_variation_give_a_reason(round_trip):
    features, dataset, _ = make_synthetic_inputs()
    dataset["value"][:, 1] = 0.3
    result = round_trip(run_probe(features, dataset, None))
    assert result.accessibility.isnull().all()
    assert result.probe_r.values == pytest.approx([0.6, np.nan], abs=0.05, nan_ok=True)
    assert "no conditional reference" in result.accessibility_reason.values[0]
    assert "does not vary" in result.accessibility_reason.values[1]


def test_inputs_that_do_not_fit_are_rejected():
    features, dataset, reference = make_synthetic_inputs()
    with pytest.raises(DynaprobeError, match="Compute it from this dataset"):
        run_probe(features, dataset, reference.roll(series=1))
    with pytest.raises(DynaprobeError, match="validation split has 0 series"):
        run_probe(features, dataset.isel(series=SPLIT != "validation"), reference)
    features["late"][-1, 0] = np.nan
    with pytest.raises(DynaprobeError, match='"late" hold NaN'):
        run_probe(features, dataset, reference)


def test_a_draw_is_the_correlation_of_the_resampled_series():
    x, y = np.random.default_rng(0).normal(1e6, 1, (2, 30))
    weights = draw_bootstrap_weights(30, draws=1, seed=0)
    rows = np.repeat(np.arange(30), weights[1].astype(int))
    expected = [np.corrcoef(x, y)[0, 1], np.corrcoef(x[rows], y[rows])[0, 1]]
    assert compute_correlation(x, y, weights) == pytest.approx(expected)


def make_injected_inputs():
    """The feature's correlation with the target is the strength for the trend, and 0 for the sinusoid."""
    rng, dims = np.random.default_rng(0), ("component", "strength", "series")
    value, noise = rng.normal(size=(2, 2, 2, 1600))
    r = np.array([[0.5, 0.9], [0, 0]])[..., None]
    features = xr.Dataset({"only": ((*dims, "feature"), (r * value + np.sqrt(1 - r**2) * noise)[..., None])})
    rows = np.arange(1600)
    dataset = xr.Dataset(
        {"value": (dims, value), "split": ("series", SPLIT)}
        | {"block": ("series", rows // 10), "time_block": ("series", rows // 100)},
        {"component": ["trend", "sinusoid"], "strength": [0.5, 0.9], "start": ("series", rows), "time": [0]},
    )
    return features, dataset


def test_each_injection_is_probed_from_lazy_features(tmp_path, round_trip):
    features, dataset = make_injected_inputs()
    features.to_netcdf(tmp_path / "features.nc")
    with xr.open_dataset(tmp_path / "features.nc") as lazy:
        result = round_trip(probe_injection(lazy, dataset, draws=100, seed=0))
    assert result.probe_r.values == pytest.approx(np.array([[0.5, 0.9], [0, 0]]), abs=0.08)
    assert ((result.probe_r_low < result.probe_r) & (result.probe_r < result.probe_r_high)).all()
    assert abs(result.probe_r_shuffled).max() < 0.1
    assert result.probe_blocks == 10


def test_a_record_too_short_to_probe_passes_on_its_reason(round_trip):
    features, dataset = make_injected_inputs()
    full = probe_injection(features, dataset, draws=10, seed=0)
    empty = dataset.isel(series=[]).assign_attrs(reason="too short")
    result = round_trip(probe_injection(features.isel(series=[]), empty, draws=10, seed=0))
    assert result.probe_r.isnull().all()
    assert (result.probe_r_reason == "too short").all()
    assert {name: result[name].sizes for name in result} == {name: full[name].sizes for name in full}
