"""The five benchmarked checkpoints, compared with the upstream pipelines and modules."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
import upstream

import dynaprobe
from dynaprobe.models.catalogue import MODELS
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.engines import StageEngine
from dynaprobe.models.kernels.feedforward import SparseRelu
from dynaprobe.models.kernels.linear import MatrixProduct
from dynaprobe.models.model import Model

# The generic sweep of the large models takes seconds per series at 64 steps.
SWEEP_HORIZONS = {"chronos-2": 20, "timesfm-2.5": 8, "chronos-bolt-small": 16}


@pytest.fixture(scope="module", params=upstream.BENCHMARKED_MODELS)
def model(request):
    return dynaprobe.load_model(request.param, "cpu")


@pytest.fixture(scope="module")
def upstream_pipeline(model):
    return upstream.load_pipeline(model.name)


def compute_scaled_error(a, b, x):
    """Return the largest absolute difference, in standard deviations of the context `x`."""
    return (np.abs(a - b) / x.std(1, keepdims=True)).max()


def compute_relative_error(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def standardize(x):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


def test_catalogue_matches_the_checkpoint_and_the_fast_path_fits(model):
    checkpoint, revision = find_checkpoint(model.name)
    assert (checkpoint.family, checkpoint.limits) == (MODELS[model.name].family, MODELS[model.name].limits)
    assert model.revision == revision and len(revision) == 40
    assert isinstance(model.engine, StageEngine)


def test_forecast_equals_the_upstream_pipeline(model, upstream_pipeline, windows):
    x = windows[:4]
    assert compute_scaled_error(model.forecast(x), upstream_pipeline(x, 64, 4), x) < 1e-4


def test_other_lengths_equal_the_upstream_pipeline(model, upstream_pipeline, windows):
    x = windows[:2, -max(model.limits.min_context, 100) :]
    forecast = model.forecast(x, horizon=23)
    assert forecast.shape == (2, 23)
    assert compute_scaled_error(forecast, upstream_pipeline(x, 23, 2), x) < 1e-4


def test_lengths_that_need_truncation_or_a_rollout_are_rejected(model, windows):
    with pytest.raises(dynaprobe.DynaprobeError, match=f'{model.name} forecasts 1 to .*"horizon"'):
        model.forecast(windows, horizon=model.limits.max_horizon + 1)
    with pytest.raises(dynaprobe.DynaprobeError, match=f'{model.name} takes a context of .*"context"'):
        model.forecast(np.arange(model.limits.max_context + 1.0)[None])


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1, 1e6), (1e12, -1e13)])
def test_scale_and_offset_cost_no_digits(model, windows, scale, offset):
    x = windows[:2]
    assert (
        compute_scaled_error((model.forecast(x * scale + offset) - offset) / scale, model.forecast(x), x)
        < 1e-4
    )


def test_a_positive_series_is_not_clamped_at_zero(model):
    falling = np.linspace(10, 0.01, 512)[None] + 0.004 * np.sin(np.arange(512))
    assert compute_scaled_error(model.forecast(falling), model.forecast(falling - 20) + 20, falling) < 1e-4


def test_a_series_does_not_depend_on_its_batch(model, windows):
    batch_forecast, features = model.forecast_and_activations(windows[:4])
    single_forecast, single_features = model.forecast_and_activations(windows[2:3])
    assert compute_scaled_error(batch_forecast[2:3], single_forecast, windows[2:3]) < 1e-4
    assert all(
        compute_relative_error(features[layer][2:3], single_features[layer]) < 1e-4 for layer in model.layers
    )


def test_features_average_a_blocks_output_over_time_steps_alone(model, windows):
    x, outputs = standardize(windows[:2]), {}
    recorders = {
        layer: lambda hidden, layer=layer: outputs.setdefault(layer, hidden) for layer in model.layers
    }
    upstream.forecast_with_hooks(model.network, x, 64, recorders)
    for layer, features in model.activations(x).items():
        tokens = outputs[layer].reshape(2, -1, features.shape[1]).numpy()
        if model.name.startswith("chronos") and layer.startswith("encoder"):
            # [REG] follows the 32 patches of the context.
            tokens = np.delete(tokens, 32, axis=1)
        assert compute_relative_error(features, tokens.mean(1)) < 1e-4


def test_jacobians_match_central_differences_through_the_upstream_module(model, windows):
    x, rng = standardize(windows[:1]), np.random.default_rng(0)
    layers = [model.layers[0], model.layers[len(model.layers) // 2], model.layers[-1]]
    for layer, (jacobian,) in model.jacobians(x, layers=layers).items():
        direction = rng.normal(size=64) @ jacobian
        direction /= np.sqrt(np.mean((jacobian @ direction) ** 2))
        # Rounding error affects small steps, and ReLU kinks large ones. A wrong Jacobian matches at no step size.
        steps = np.array([1e-2, 2e-3, 4e-4, -1e-2, -2e-3, -4e-4])[:, None]
        forecasts = upstream.forecast_with_edit(model.network, x.repeat(6, 0), 64, layer, steps * direction)
        slopes = (forecasts[:3] - forecasts[3:]) / (2 * steps[:3])
        assert min(compute_relative_error(slope, jacobian @ direction) for slope in slopes) < 5e-3


@contextmanager
def align_relu_signs(model, x, horizon):
    """Yield the fast path's Jacobians, while hooks give upstream's ReLU inputs near 0 the same signs.

    The derivative is discontinuous there, so two float32 evaluations may disagree, even upstream's at two batch sizes.
    """
    activations = []
    with pytest.MonkeyPatch.context() as patch:
        product, modules = MatrixProduct.__call__, model.engine.stages.module.modules()
        kernels = [getattr(module, "inner", None) for module in modules]
        up_products = [kernel.up.product for kernel in kernels if isinstance(kernel, SparseRelu)]

        def record_product(self, x):
            result = product(self, x)
            activations.extend([result] if self in up_products else [])
            return result

        patch.setattr(MatrixProduct, "__call__", record_product)
        run = next(model.runs(x, horizon, model.layers))
        # The sweep's forward pass starts after the first block.
        first_block_activations = activations[:1]
        activations.clear()
        jacobians = {
            layer: jacobian.numpy()
            for layer, jacobian in next(run.iterate_jacobians(model.layers))[1].items()
        }
    activations = first_block_activations + activations

    def align_signs(_module, _inputs, output):
        active = activations.pop(0) > 0
        preactivations = output[:, -active.shape[1] :]
        flipped = (preactivations > 0) != active
        assert flipped.sum() <= 3 and (preactivations[flipped].abs() < 1e-4 * preactivations.std()).all()
        return output + torch.nn.functional.pad(
            torch.where(flipped, -2 * preactivations.detach(), 0),
            (0, 0, output.shape[1] - preactivations.shape[1], 0),
        )

    hooks = [
        module.register_forward_hook(align_signs)
        for name, module in model.network.module.named_modules()
        if name.endswith(".wi")
    ]
    try:
        yield jacobians
    finally:
        for hook in hooks:
            hook.remove()


def check_against_generic_sweep(model, x, horizon):
    with align_relu_signs(model, x, horizon) as actual:
        expected = upstream.sweep_jacobians(model.network, x, horizon, model.layers)
    assert max(compute_relative_error(actual[layer], expected[layer]) for layer in model.layers) < 1e-4


def test_every_jacobian_equals_the_generic_sweep(model, windows):
    check_against_generic_sweep(model, windows[:1], SWEEP_HORIZONS.get(model.name, 64))


@pytest.mark.slow
def test_every_jacobian_equals_the_generic_sweep_at_the_full_horizon(model, windows):
    check_against_generic_sweep(model, windows[1:2], 64)


def test_resumed_edits_equal_a_hook_on_a_whole_pass(model, windows):
    x, rng = standardize(windows[:2]), np.random.default_rng(0)
    baseline = model.forecast(x)
    for layer, state in model.states(x, layers=[*model.layers[:-1:4], model.layers[-1]]).items():
        edit = 0.2 * state.std() * rng.normal(size=state.shape)
        edited = model.forecast(x, edit={layer: edit})
        assert compute_scaled_error(edited, baseline, x) > 1e-3
        assert (
            compute_scaled_error(edited, upstream.forecast_with_edit(model.network, x, 64, layer, edit), x)
            < 1e-4
        )
        assert compute_scaled_error(model.forecast(x, edit={layer: 0 * edit}), baseline, x) < 2e-5


def test_all_positions_and_two_edits_at_once_equal_the_generic_path(model, windows):
    x, rng = windows[:1, -max(model.limits.min_context, 96) :], np.random.default_rng(0)
    fast, generic = (
        Model(model.network, model.name, model.limits, device="cpu", positions="all", fast=fast)
        for fast in (True, False)
    )
    layers = model.layers[-3::2]
    edit = {
        layer: 0.1 * h.std() * rng.normal(size=h.shape) for layer, h in generic.states(x, 8, layers).items()
    }
    assert compute_scaled_error(fast.forecast(x, 8, edit), generic.forecast(x, 8, edit), x) < 1e-4
    actual, expected = fast.jacobians(x, 8, layers), generic.jacobians(x, 8, layers)
    assert max(compute_relative_error(actual[layer], expected[layer]) for layer in layers) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_gpu_agrees_with_the_cpu(model, windows):
    gpu, x, layers = dynaprobe.load_model(model.name, "cuda"), windows[:4], model.layers[-4:]
    assert compute_scaled_error(gpu.forecast(x), model.forecast(x), x) < 1e-4
    actual, expected = gpu.jacobians(x, layers=layers), model.jacobians(x, layers=layers)
    assert (
        max(np.median(list(map(compute_relative_error, actual[layer], expected[layer]))) for layer in layers)
        < 1e-4
    )
