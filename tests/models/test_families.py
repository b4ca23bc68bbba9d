"""The other families against their upstream pipelines: on tiny networks, and on real weights where available."""

from functools import partial

import numpy as np
import pytest

import dynaprobe
from dynaprobe.models.catalogue import MODELS
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.checks import check_model
from dynaprobe.models.engines import StageEngine

from . import tiny

# Each case's builder, then its time tokens and its number of edited tokens at context 100 and horizon 40.
CASES = {
    "chronos-3": (tiny.save_chronos3, [*range(7), 8, 9, 10], 3),
    "chronos-3 with text": (partial(tiny.save_chronos3, text=True), [*range(3, 10), 11, 12, 13], 3),
    "timesfm-3": (tiny.save_timesfm3, range(4), 1),
    "timesfm-3 unstitched": (partial(tiny.save_timesfm3, use_stitching=False), range(4), 1),
    "flowstate": (tiny.save_flowstate, range(116), 17),
    "flowstate 1.1": (
        partial(tiny.save_flowstate, mlp_type="transformer", out_gating=True, scale_factor=0.75),
        range(108),
        9,
    ),
    "patchtst-fm": (tiny.save_patchtst, range(15), 8),
    "patchtst-fm conformer": (
        partial(tiny.save_patchtst, block_type="conformer", patch_stride=8, patch_loss_windowing="hamming"),
        range(-29, 0),
        16,
    ),
}


@pytest.fixture(scope="module", params=list(CASES))
def case(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    upstream_pipeline = CASES[request.param][0](directory)
    return dynaprobe.load_model(directory, "cpu", name=request.param), upstream_pipeline, directory


def list_failed_checks(model, source, context, horizon):
    results = list(
        check_model(model, context, horizon, partial(dynaprobe.load_model, source, "cpu", fast=False))
    )
    assert "Jacobians match differences" in [result.name for result in results]
    return [result for result in results if not result.passed]


@pytest.mark.parametrize(("context", "horizon"), [(512, 64), (100, 7), (97, 150)])
def test_forecast_equals_the_upstream_pipeline(case, windows, context, horizon):
    (model, upstream_pipeline, _), x = case, windows[:3, -context:]
    np.testing.assert_allclose(model.forecast(x, horizon), upstream_pipeline(x, horizon), atol=3e-4)


@pytest.mark.parametrize("horizon", [7, 50])
def test_the_checks_pass(case, horizon):
    model, _, directory = case
    assert not list_failed_checks(model, directory, 100, horizon)


def test_features_and_states_take_the_right_tokens(case, windows):
    model, x, outputs = case[0], windows[:2, :100], []
    layer, (_, time_tokens, edited_count) = model.layers[0], CASES[model.name]
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    with model.network.blocks[layer].register_forward_hook(
        lambda _block, _inputs, output: outputs.append(output)
    ):
        model.network.predict(tiny.convert_to_tensor(x), 40)
    hidden = (
        outputs[0][0][:, 0]
        if isinstance(outputs[0], tuple)
        else outputs[0].transpose(*model.network.layout.swapped_axes)
    )
    assert hidden.shape[1] == time_tokens[-1] + 1 or time_tokens[0] < 0
    np.testing.assert_allclose(
        model.activations(x, 40)[layer], hidden[:, list(time_tokens)].mean(1), atol=1e-4
    )
    np.testing.assert_allclose(model.states(x, 40)[layer], hidden[:, -edited_count:].flatten(1), atol=1e-4)


def test_the_last_layers_forecast_is_read_from_the_edited_tokens_alone(case, windows):
    model, _, directory = case
    x, layers = windows[:1, :100], model.layers[-1:]
    all_positions_model = dynaprobe.load_model(directory, "cpu", positions="all")
    (read_jacobian,), (full_jacobian,) = (
        variant.jacobians(x, 70, layers).values() for variant in (model, all_positions_model)
    )
    assert (
        np.linalg.norm(read_jacobian) == pytest.approx(np.linalg.norm(full_jacobian), rel=1e-4)
        and read_jacobian.any()
    )


def test_the_random_control_differs_and_repeats(case, windows):
    (model, _, directory), x = case, windows[:2, :100]
    first, second = (dynaprobe.load_model(directory, "cpu", random_seed=1).forecast(x) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert np.abs(first - model.forecast(x)).max() > 0.01


@pytest.mark.parametrize(("context", "horizon"), [(96, 20), (97, 20), (100, 150)])
def test_the_fast_path_of_patchtst_equals_autograd(tmp_path, windows, context, horizon):
    """At context 97, upstream masks the first patch in attention. At horizon 150, the forecast starts mid-patch."""
    tiny.save_patchtst(tmp_path)
    fast, generic = (dynaprobe.load_model(tmp_path, "cpu", fast=fast) for fast in (True, False))
    assert isinstance(fast.engine, StageEngine)
    for name in "activations", "jacobians":
        actual, expected = (getattr(model, name)(windows[:1, :context], horizon) for model in (fast, generic))
        for layer in fast.layers:
            assert np.linalg.norm(actual[layer] - expected[layer]) < 1e-5 * np.linalg.norm(expected[layer])


def test_timesfm_3_has_a_jacobian_where_a_window_starts_flat(tmp_path, windows):
    tiny.save_timesfm3(tmp_path, use_linear_detrending=False)
    x = np.concatenate([np.zeros((1, 64)), np.resize([1.0, -1.0], (1, 64))], 1)
    assert all(np.isfinite(j).all() for j in dynaprobe.load_model(tmp_path, "cpu").jacobians(x, 70).values())


def test_flowstate_gives_the_horizons_that_upstream_truncates(tmp_path, windows):
    upstream_pipeline, model = tiny.save_flowstate(tmp_path), dynaprobe.load_model(tmp_path, "cpu")
    forecast = model.forecast(windows, 47)
    assert forecast.shape == (8, 47)
    np.testing.assert_allclose(forecast[:, :24], upstream_pipeline(windows, 24), atol=3e-4)


def test_a_context_that_the_horizon_would_truncate_is_rejected():
    limits = MODELS["flowstate"].limits
    limits.validate_lengths("flowstate", 2008, 64)
    with pytest.raises(
        dynaprobe.DynaprobeError, match="2072 steps of context and horizon together, not 2073"
    ):
        limits.validate_lengths("flowstate", 2009, 64)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pipeline"),
    [("flowstate", tiny.load_flowstate_pipeline), ("patchtst-fm", tiny.load_patchtst_pipeline)],
)
def test_real_weights_equal_the_upstream_pipeline_and_differences(name, pipeline, windows):
    model, (checkpoint, _), x = dynaprobe.load_model(name, "cpu"), find_checkpoint(name), windows[:2]
    assert (checkpoint.limits, len(model.layers)) == (MODELS[name].limits, MODELS[name].layers)
    assert (
        np.abs(model.forecast(x) - pipeline(checkpoint.directory)(x, 64)) / x.std(1)[:, None]
    ).max() < 1e-4
    x, layer = x[:1, :128], model.layers[-3]
    (jacobian,) = model.jacobians(x, 30, [layer])[layer]
    direction = np.random.default_rng(0).normal(size=30) @ jacobian
    direction *= 2e-3 / np.abs(jacobian @ direction).max()
    forward, backward = (model.forecast(x, 30, {layer: sign * direction[None]})[0] for sign in (1, -1))
    np.testing.assert_allclose((forward - backward) / 2, jacobian @ direction, atol=2e-5)
