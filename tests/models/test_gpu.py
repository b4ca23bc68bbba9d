"""The GPU against the CPU, on tiny networks. No test here downloads a model."""

import numpy as np
import pytest
import torch
from upstream_quantiles import DECILES, Panel

from dynaprobe.analysis.patching.api import patch_activations
from dynaprobe.analysis.steering.inversion import compute_states_and_directions
from dynaprobe.models import batching
from dynaprobe.models.loading import load_model

from . import tiny
from .test_family_quantiles import (
    assert_forecasts_close,
    generate_covariate_panel,
    generate_histories,
    predict,
    timesfm_directory,  # noqa: F401
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
HORIZON = 16


@pytest.fixture(params=["bolt", "chronos2", "timesfm", "ttm", "flowstate", "patchtst"])
def models(request, tmp_path):
    """One network with a fast path, on the CPU and on the GPU."""
    if request.param == "timesfm":
        request.getfixturevalue("timesfm_directory")
    else:
        getattr(tiny, f"save_{request.param}")(tmp_path)
    return load_model(tmp_path, "cpu"), load_model(tmp_path, "cuda")


def assert_close(actual, expected, tolerance=1e-4):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert np.linalg.norm(actual_array - expected_array) <= tolerance * np.linalg.norm(expected_array)


def compute_results(model, x):
    forecast, features = model.forecast_and_activations(x, HORIZON)
    jacobians = model.jacobians(x, HORIZON)
    return [forecast, *features.values(), *jacobians.values(), model.predict_quantiles(x, HORIZON)]


def test_forecasts_features_and_jacobians_equal_the_cpu(models, windows):
    # At 97 steps, the first patch of PatchTST-FM is masked.
    x = windows[:2, : min(models[0].limits.max_context, 97)]
    assert_close(*(compute_results(model, x) for model in reversed(models)))


def test_rollouts_gaps_and_covariates_equal_the_cpu(models):
    cpu_model, gpu_model = models
    panels = [Panel(generate_histories(), 150, DECILES if cpu_model.capabilities.quantiles else (0.5,))]
    if cpu_model.capabilities.known_covariates:
        panels.append(generate_covariate_panel(24, variate_count=2))
    for panel in panels:
        assert_forecasts_close(predict(gpu_model, panel), predict(cpu_model, panel), panel.targets)


def test_jacobians_and_directions_in_many_batches_equal_the_cpu(models, windows, monkeypatch):
    monkeypatch.setattr(
        batching, "GPU_BYTES_PER_VALUE", torch.cuda.get_device_properties().total_memory // 5000
    )
    x, targets = windows[:, :64], np.random.default_rng(0).normal(size=(2, len(windows), HORIZON))
    assert_close(*(model.jacobians(x, HORIZON).values() for model in reversed(models)))
    expected, actual = (
        compute_states_and_directions(model, x, targets, model.layers, 1e-2)[1] for model in models
    )
    assert_close(actual.values(), expected.values(), 1e-3)


def test_patching_maps_equal_the_cpu(models, windows):
    source, target = np.split(windows[:4, :64], 2)
    expected, actual = (patch_activations(model, source, target, HORIZON, method="both") for model in models)
    for name in "recovery", "approximate_recovery":
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)
