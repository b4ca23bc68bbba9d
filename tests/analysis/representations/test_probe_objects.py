import numpy as np
import pytest
import xarray as xr

import dynaprobe
from dynaprobe import DynaprobeError

SIZES = {"train": 48, "validation": 16, "test": 16}


def test_probe_recovers_a_linear_target_and_its_direction(linear_model, noise, mean_patch, tmp_path):
    direction = np.array([3, 0, -4, 0, 0, 0, 0, 0]) / 5
    target, forecast = 7 * mean_patch @ direction + 2, linear_model.forecast(noise)
    probe = dynaprobe.fit_probe(linear_model, noise, target, site="first")
    np.testing.assert_allclose(probe.directions[0], direction, atol=1e-5)
    assert probe.scores["probe_r"].item() == pytest.approx(1)
    assert abs(probe.scores["probe_r_shuffled"].item()) < 0.3
    np.testing.assert_array_equal(linear_model.forecast(noise), forecast)

    probe.save(tmp_path / "probe.safetensors")
    loaded = dynaprobe.Probe.load(tmp_path / "probe.safetensors")
    np.testing.assert_allclose(loaded.predict(linear_model, noise)[:, 0], target, atol=1e-4)
    xr.testing.assert_identical(loaded.scores, probe.scores)
    with pytest.raises(DynaprobeError, match='"dynaprobe eraser 1" is required'):
        dynaprobe.Eraser.load(tmp_path / "probe.safetensors")
    linear_model.network.module.blocks["first"].weight.data *= 2
    with pytest.raises(DynaprobeError, match="weights that it was fitted on"):
        probe.predict(linear_model, noise)


@pytest.mark.parametrize(("argument", "classes"), [("values", ["low", "high"]), ("labels", [7, 3])])
def test_classifier_predicts_separable_labels(linear_model, noise, mean_patch, argument, classes, tmp_path):
    is_separated = np.abs(mean_patch[:, 7]) > 0.3
    x, labels = noise[is_separated], np.array(classes)[(mean_patch[is_separated, 7] > 0).astype(int)]
    dynaprobe.fit_probe(linear_model, x, site="second", **{argument: labels}).save(tmp_path / "probe")
    probe = dynaprobe.Probe.load(tmp_path / "probe")
    np.testing.assert_array_equal(probe.predict(linear_model, x), labels)
    np.testing.assert_allclose(probe.predict_probabilities(linear_model, x).sum(1), 1)
    assert probe.scores["accuracy"] == 1 and probe.scores["accuracy_shuffled"] < 0.7


def test_scores_equal_those_of_measure_accessibility(ttm):
    site = ttm.layers[1]
    scores = dynaprobe.fit_probe(ttm, "SN", site=site, probe=SIZES).scores
    for name, model in {
        "probe_r": ttm,
        "probe_r_random": dynaprobe.load_model("ttm-r2", random_seed=0),
    }.items():
        expected = dynaprobe.measure_accessibility(model, "SN", probe=SIZES)
        expected_r = expected["accessibility_profile"].sel(layer=site) * expected["r_star"]
        np.testing.assert_allclose(scores[name], expected_r, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"site": "*", "values": np.arange(400.0)}, "matches . sites"),
        ({"site": "first"}, "either `values` or `labels`"),
        ({"site": "first", "labels": np.arange(400) // 200}, "no series with the labels"),
        ({"site": "first", "labels": np.arange(400)}, "2 to 64 classes; got 400"),
        ({"site": "first", "labels": [None, 1] * 200}, "no missing entries"),
        ({"site": "first", "values": np.arange(400.0), "parameter": "SC"}, "Unknown parameter"),
    ],
)
def test_invalid_arguments_are_rejected(linear_model, noise, arguments, message):
    with pytest.raises(DynaprobeError, match=message):
        dynaprobe.fit_probe(linear_model, noise, **arguments)
