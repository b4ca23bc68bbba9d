"""`predict_quantiles` of each family against its upstream pipeline, on tiny networks and on the real checkpoints."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from upstream_quantiles import DECILES, Panel, load_chronos, load_timesfm

import dynaprobe
from dynaprobe.models import concurrency, environments
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.families import timesfm_pipeline

from . import tiny
from .test_environments import TIMER_COPY, trust_checkpoint

TOLERANCE = 1e-4
UNTRAINED_LEVELS = (0.97, 0.003, 0.5, 0.33)


def generate_series(length, seed=0):
    rng, steps = np.random.default_rng([length, seed]), np.arange(length)
    return rng.uniform(-9, 9) + 3 * np.sin(steps * rng.uniform(0.1, 0.5)) + rng.normal(size=length)


def mask_steps(values, *steps):
    values = values.copy()
    values[..., np.r_[steps]] = np.nan
    return values


def generate_histories():
    """Unequal lengths, gaps that cover whole patches, and intermittent, positive and constant series."""
    counts = np.r_[np.zeros(40), np.random.default_rng(1).poisson(0.6, 50)]
    return [
        generate_series(100),
        mask_steps(generate_series(130), 5, slice(40, 90), 129),
        generate_series(5),
        counts,
        mask_steps(generate_series(97), slice(0, 37)),
        np.linspace(9, 0.1, 70) + 0.1 * generate_series(70) ** 2 / 50,
        np.full(64, 3.0),
        generate_series(100, seed=1),
        generate_series(300),
        generate_series(1),
    ]


def generate_covariate_panel(horizon, variate_count=1):
    """Three series with a past covariate that has a long gap, and two known covariates, one of them an event flag."""
    lengths = 70, 100, 90
    targets = [
        np.stack([generate_series(length, seed) for seed in range(variate_count)]) for length in lengths
    ]
    targets[1] = mask_steps(targets[1], slice(0, 7), slice(30, 70))
    past = [mask_steps(generate_series(length, 7)[None], slice(10, 50)) for length in lengths]
    known = [
        np.stack([generate_series(length + horizon, 8), np.arange(length + horizon) % 50 > 40])
        for length in lengths
    ]
    known[2] = mask_steps(known[2], -2)
    return Panel([target.squeeze() for target in targets], horizon, DECILES, past, known)


def predict(model, panel, **options):
    return model.predict_quantiles(
        list(panel.targets),
        horizon=panel.horizon,
        quantile_levels=list(panel.quantile_levels),
        past_covariates=panel.past_covariates,
        known_covariates=panel.known_covariates,
        **options,
    )


def assert_forecasts_close(actual, expected, targets):
    """Compare in standard deviations of each context, or in absolute terms if it is constant."""
    assert actual.shape == np.shape(expected)
    deviations = np.array([np.nanstd(target, axis=-1) for target in targets])
    errors = np.abs(actual - expected).max((-2, -1)) / np.where(deviations > 0, deviations, 1)
    assert errors.max() < TOLERANCE, errors


def assert_equals_upstream(directory, upstream_call, panel, **options):
    """Compare one call of the fast path and of the hook path with upstream's call on each series alone."""
    expected = upstream_call(panel, 1)
    for fast in True, False:
        model = dynaprobe.load_model(directory, "cpu", fast=fast)
        assert_forecasts_close(predict(model, panel, **options), expected, panel.targets)


@pytest.mark.parametrize(
    ("save_checkpoint", "horizon", "levels"),
    [
        (tiny.save_bolt, 20, (0.9, 0.5)),
        (tiny.save_bolt, 75, UNTRAINED_LEVELS),
        (tiny.save_chronos2, 20, UNTRAINED_LEVELS),
        (tiny.save_chronos2, 75, DECILES),
    ],
)
def test_chronos_equals_upstream_on_irregular_histories(tmp_path, save_checkpoint, horizon, levels):
    save_checkpoint(tmp_path)
    assert_equals_upstream(tmp_path, load_chronos(tmp_path), Panel(generate_histories(), horizon, levels))


@pytest.mark.parametrize(("horizon", "variate_count"), [(20, 1), (20, 2), (75, 2)])
def test_chronos_2_equals_upstream_with_covariates(tmp_path, horizon, variate_count):
    tiny.save_chronos2(tmp_path)
    assert_equals_upstream(tmp_path, load_chronos(tmp_path), generate_covariate_panel(horizon, variate_count))


def test_chronos_2_scales_a_covariate_that_is_constant_in_the_context_as_upstream_does(tmp_path):
    tiny.save_chronos2(tmp_path)
    panel = Panel([generate_series(64)], 16, known_covariates=[np.arange(80.0)[None] // 70 * 5])
    assert_equals_upstream(tmp_path, load_chronos(tmp_path), panel)


@pytest.mark.parametrize("text", [False, True])
def test_chronos_3_equals_upstreams_default_call_on_each_series(tmp_path, text):
    tiny.save_chronos3(tmp_path, text=text)
    model, upstream_call = dynaprobe.load_model(tmp_path, "cpu"), load_chronos(tmp_path)
    for panel in (
        Panel([*generate_histories(), generate_series(513)], 20, UNTRAINED_LEVELS),
        Panel([generate_series(50)], 270),
        generate_covariate_panel(20, variate_count=2),
    ):
        assert_forecasts_close(predict(model, panel), upstream_call(panel, 1), panel.targets)


@pytest.fixture
def timesfm_directory(tmp_path, monkeypatch):
    """Upstream fixes the sizes in a class attribute, which this replaces with small ones."""
    from timesfm.timesfm_2p5.timesfm_2p5_torch import TimesFM_2p5_200M_torch_module as architecture

    config, replace = architecture.config, dataclasses.replace
    block = replace(config.stacked_transformers.transformer, model_dims=32, hidden_dims=32, num_heads=2)
    small_config = replace(
        config,
        tokenizer=replace(config.tokenizer, hidden_dims=32, output_dims=32),
        stacked_transformers=replace(config.stacked_transformers, num_layers=3, transformer=block),
        output_projection_point=replace(config.output_projection_point, input_dims=32, hidden_dims=32),
        output_projection_quantiles=replace(
            config.output_projection_quantiles, input_dims=32, hidden_dims=32
        ),
    )
    monkeypatch.setattr(architecture, "config", small_config)
    tiny.save_timesfm(tmp_path)
    return tmp_path


@pytest.mark.parametrize("horizon", [20, 300])
def test_timesfm_equals_upstream_with_its_five_options(timesfm_directory, horizon):
    assert_equals_upstream(
        timesfm_directory, load_timesfm(timesfm_directory), Panel(generate_histories(), horizon)
    )


def test_timesfm_equals_upstream_in_concurrent_batches(timesfm_directory, monkeypatch):
    series, batch_counts = generate_series(300), []
    panel = Panel([series[start : start + 100] for start in (0, 70, 200)], 150)

    def record_batches(function, batches, label):
        batch_counts.append(len(batches))
        return concurrency.map_concurrently(function, batches, label)

    monkeypatch.setattr(timesfm_pipeline, "count_concurrent_batches", lambda *_sizes: 4)
    monkeypatch.setattr(timesfm_pipeline, "map_concurrently", record_batches)
    actual = predict(dynaprobe.load_model(timesfm_directory, "cpu"), panel)
    assert_forecasts_close(actual, load_timesfm(timesfm_directory)(panel, 1), panel.targets)
    assert batch_counts == [4]


def test_timesfm_runs_expanding_windows_once_without_leaking_later_values(timesfm_directory, monkeypatch):
    # The series turns negative and grows after the first cutoffs, and the cutoff at 104 is inside a gap.
    series = mask_steps(np.r_[np.abs(generate_series(140)), 30 * generate_series(60)], slice(100, 110))
    panel = Panel([series[:cutoff] for cutoff in (104, 136, 168, 200, 200, 199)], 20)
    groups, group_prefixes = [], timesfm_pipeline.group_prefixes
    monkeypatch.setattr(
        timesfm_pipeline,
        "group_prefixes",
        lambda series: groups.extend(group_prefixes(series)) or list(groups),
    )
    actual = predict(dynaprobe.load_model(timesfm_directory, "cpu"), panel)
    assert_forecasts_close(actual, load_timesfm(timesfm_directory)(panel, 1), panel.targets)
    assert sorted(map(len, groups)) == [1, 1, 1, 1, 4, 4]


def test_timesfm_rejects_a_horizon_beyond_its_quantile_head(timesfm_directory):
    with pytest.raises(dynaprobe.DynaprobeError, match="covers 1024 steps, but horizon=1025"):
        predict(dynaprobe.load_model(timesfm_directory, "cpu"), Panel([generate_series(50)], 1025))


def test_timesfm_3_equals_upstream(tmp_path):
    from timesfm3.torch.timesfm3_forecaster import TimesFM3Forecaster

    tiny.save_timesfm3(tmp_path)
    model = dynaprobe.load_model(tmp_path, "cpu")
    forecaster = TimesFM3Forecaster.from_pretrained(str(tmp_path), "cpu", per_core_batch_size=1)
    for panel in Panel(generate_histories(), 150), generate_covariate_panel(20, variate_count=2):
        outputs = forecaster.predict_batch(
            panel.targets, panel.horizon, panel.past_covariates, panel.known_covariates, return_quantiles=True
        )
        assert_forecasts_close(predict(model, panel), [output.quantiles for output in outputs], panel.targets)


def predict_with_granite(module, panel, batch_size, **options):
    """Call FlowState or PatchTST-FM on each series alone."""
    contexts = (tiny.convert_to_tensor(target[None, :, None]) for target in panel.targets)
    with torch.no_grad():
        outputs = [module(context, prediction_length=panel.horizon, **options) for context in contexts]
    return np.stack([output.quantile_outputs[0, ..., 0].T for output in outputs])


@pytest.mark.parametrize(
    ("options", "scale_factor", "horizon"),
    [
        ({}, 1.0, 60),
        ({"frequency": "MS"}, 2.0, 30),
        ({"frequency": "15min"}, 0.25, 20),
        ({"season": 6}, 4.0, 14),
    ],
)
def test_flowstate_equals_upstream_at_the_scale_factor_of_the_frequency(
    tmp_path, options, scale_factor, horizon
):
    from tsfm_public.models.flowstate import FlowStateForPrediction

    tiny.save_flowstate(tmp_path, context_length=256, min_context=256)
    module = FlowStateForPrediction.from_pretrained(tmp_path).eval()
    upstream_call = partial(predict_with_granite, module, scale_factor=scale_factor, prediction_type="median")
    # Upstream's convolution needs two steps.
    assert_equals_upstream(tmp_path, upstream_call, Panel(generate_histories()[:-1], horizon), **options)


def test_patchtst_equals_upstream_and_interpolates_other_levels(tmp_path):
    from tsfm_public.models.patchtst_fm import PatchTSTFMForPrediction

    tiny.save_patchtst(tmp_path)
    model, panel = (
        dynaprobe.load_model(tmp_path, "cpu"),
        Panel([*generate_histories(), generate_series(999)], 150),
    )
    expected = predict_with_granite(PatchTSTFMForPrediction.from_pretrained(tmp_path).eval(), panel, 1)
    assert_forecasts_close(predict(model, panel), expected, panel.targets)
    actual = predict(model, dataclasses.replace(panel, quantile_levels=(0.45, 0.99)))
    assert_forecasts_close(
        actual, np.stack([expected[..., 3:5].mean(-1), expected[..., 8]], -1), panel.targets
    )
    with pytest.raises(dynaprobe.DynaprobeError, match="horizon of at most 1023"):
        predict(model, dataclasses.replace(panel, horizon=1024))


def predict_with_ttm(module, past_values, horizon, future_values=None, **options):
    """Call upstream's `RecursivePredictor` on (series, step, channel) values."""
    from tsfm_public.toolkit.recursive_predictor import RecursivePredictor, RecursivePredictorConfig

    pass_horizon = module.config.prediction_length
    step_count = horizon + -horizon % pass_horizon
    if future_values is None:
        future_values = np.zeros((len(past_values), step_count, past_values.shape[2]))
    predictor = RecursivePredictor(RecursivePredictorConfig(module, step_count, pass_horizon, "mse"))
    # The loss is not used, and upstream's fails if only some channels are forecast.
    predictor.loss.forward = lambda *_: None
    past, future = tiny.convert_to_tensor(past_values), tiny.convert_to_tensor(future_values)
    with torch.no_grad():
        output = predictor(past, future, torch.ones_like(past), torch.ones_like(future), **options)
    return output.prediction_outputs[:, :horizon].mT[..., None].numpy()


@pytest.mark.parametrize(
    ("settings", "frequency", "token"),
    [
        ({}, None, 0),
        ({"resolution_prefix_tuning": True, "frequency_token_vocab_size": 10}, "D", 8),
        ({"resolution_prefix_tuning": True, "frequency_token_vocab_size": 8}, "D", 0),
    ],
)
def test_ttm_equals_upstream_on_short_long_and_gapped_contexts(tmp_path, settings, frequency, token):
    module, complete = tiny.save_ttm(tmp_path, **settings), generate_series(64)
    complete[20:31] = np.linspace(complete[20], complete[30], 11)
    short, long, constant = generate_series(40), generate_series(100), np.full(64, 3.0)
    panel = Panel([mask_steps(complete, slice(21, 30)), short, long, constant], 40, (0.5,))
    contexts = np.stack([complete, np.r_[np.full(24, short.mean()), short], long[-64:], constant])[..., None]
    expected = predict_with_ttm(module, contexts, 40, freq_token=torch.full([4], token))[:, 0]
    assert_equals_upstream(tmp_path, lambda *_: expected, panel, frequency=frequency)


def test_ttm_on_a_short_context_is_equivariant_to_offset_and_scale(tmp_path):
    tiny.save_ttm(tmp_path)
    model, x = dynaprobe.load_model(tmp_path, "cpu"), generate_series(40)[None]
    expected = 30 * model.predict_quantiles(x, 20, [0.5]) + 1e4
    np.testing.assert_allclose(model.predict_quantiles(30 * x + 1e4, 20, [0.5]), expected, atol=1e-3)


def test_ttm_with_a_quantile_head_equals_upstream(tmp_path):
    module, targets = tiny.save_ttm(tmp_path, multi_quantile_head=True), generate_series(128).reshape(2, 64)
    expected = module(tiny.convert_to_tensor(targets[..., None])).quantile_outputs[..., 0].mT.numpy()
    assert_equals_upstream(tmp_path, lambda *_: expected, Panel(targets, 16))


def test_ttm_with_channel_mixing_equals_upstream(tmp_path):
    module = tiny.save_ttm(tmp_path, decoder_mode="mix_channel", num_input_channels=3)
    targets = generate_series(2 * 3 * 64).reshape(2, 3, 64)
    expected = predict_with_ttm(module, targets.swapaxes(1, 2), 20)
    assert_equals_upstream(tmp_path, lambda *_: expected, Panel(targets, 20, (0.5,)))
    model = dynaprobe.load_model(tmp_path, "cpu")
    with pytest.raises(dynaprobe.DynaprobeError, match=r"\(3, 0, 0\), but received \(2, 0, 0\)"):
        predict(model, Panel(targets[:, :2], 20, (0.5,)))
    with pytest.raises(dynaprobe.DynaprobeError, match="mixes 3 channels"):
        model.forecast(targets[0], 16)


@pytest.mark.parametrize("horizon", [10, 32])
def test_ttm_with_exogenous_channels_equals_upstream(tmp_path, horizon):
    roles = {"num_input_channels": 3, "exogenous_channel_indices": [0], "prediction_channel_indices": [1]}
    module = tiny.save_ttm(tmp_path, decoder_mode="mix_channel", enable_forecast_channel_mixing=True, **roles)
    values = generate_series(2 * 3 * (64 + horizon)).reshape(2, 3, -1) / 4
    past_values, future_values = np.split(values.swapaxes(1, 2) * 1, [64], 1)
    future_values[..., 1:] = 0
    if horizon < module.config.prediction_length:
        module = (
            type(module).from_pretrained(tmp_path, prediction_filter_length=horizon).requires_grad_(False)
        )
        expected = module(
            tiny.convert_to_tensor(past_values), tiny.convert_to_tensor(future_values)
        ).prediction_outputs.numpy()
    else:
        expected = predict_with_ttm(module, past_values, horizon, future_values)[:, 0]
    panel = Panel(values[:, 1, :64], horizon, (0.5,), values[:, 2:, :64], values[:, :1])
    assert_equals_upstream(tmp_path, lambda *_: expected, panel)


def test_ttm_with_static_categorical_inputs_is_rejected(tmp_path):
    tiny.save_ttm(tmp_path, decoder_mode="mix_channel", categorical_vocab_size_list=[3])
    with pytest.raises(dynaprobe.DynaprobeError, match="needs static categorical values"):
        dynaprobe.load_model(tmp_path, "cpu")


def test_a_series_without_an_observation_in_the_models_window_is_rejected(tmp_path):
    tiny.save_bolt(tmp_path)
    panel = Panel([mask_steps(generate_series(300), slice(44, 300))], 8)
    with pytest.raises(dynaprobe.DynaprobeError, match="no observed value in its last 256 steps"):
        predict(dynaprobe.load_model(tmp_path, "cpu"), panel)


@pytest.mark.parametrize("save_checkpoint", [tiny.save_bolt, tiny.save_chronos2])
def test_a_large_offset_costs_no_precision(tmp_path, save_checkpoint):
    save_checkpoint(tmp_path)
    model, targets = dynaprobe.load_model(tmp_path, "cpu"), generate_histories()
    shifted = predict(model, Panel([target + 1e9 + 0.1 for target in targets], 40)) - 1e9 - 0.1
    assert_forecasts_close(shifted, predict(model, Panel(targets, 40)), targets)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "load_upstream", "horizon"),
    [
        ("chronos-bolt-tiny", load_chronos, 150),
        ("chronos-bolt-small", load_chronos, 24),
        ("chronos-2", load_chronos, 24),
        ("timesfm-2.5", load_timesfm, 130),
    ],
)
def test_real_checkpoints_equal_upstream(name, load_upstream, horizon):
    model, upstream_call = (
        dynaprobe.load_model(name, "cpu"),
        load_upstream(find_checkpoint(name)[0].directory),
    )
    panels = [Panel(generate_histories(), horizon)]
    if model.capabilities.known_covariates:
        panels.append(generate_covariate_panel(horizon, variate_count=2))
    for panel in panels:
        assert_forecasts_close(predict(model, panel), upstream_call(panel, len(panel.targets)), panel.targets)


@pytest.mark.slow
def test_real_granite_checkpoints_equal_upstream(ttm, windows):
    from tsfm_public.models.flowstate import FlowStateForPrediction
    from tsfm_public.models.patchtst_fm import PatchTSTFMForPrediction

    expected = predict_with_ttm(ttm.network.module, windows[..., None], 200)[:, 0]
    assert_forecasts_close(predict(ttm, Panel(windows, 200, (0.5,))), expected, windows)
    panel = Panel(generate_histories()[:7], 30)
    for name, architecture, options in (
        ("flowstate", FlowStateForPrediction, {"scale_factor": 2.0}),
        ("patchtst-fm", PatchTSTFMForPrediction, {"quantile_levels": list(DECILES)}),
    ):
        module = architecture.from_pretrained(find_checkpoint(name)[0].directory).eval()
        actual = predict(dynaprobe.load_model(name, "cpu"), panel, frequency="MS")
        assert_forecasts_close(actual, predict_with_granite(module, panel, 1, **options), panel.targets)


@pytest.mark.slow
def test_timer_rollout_equals_upstreams_generate(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(environments.ensure_environment("timer", TIMER_COPY))
    tiny.save_timer(tmp_path)
    trust_checkpoint(tmp_path, monkeypatch)
    model = dynaprobe.load_model(tmp_path, "cpu")
    # Every 31st step of `generate(tiny.WINDOW, max_new_tokens=250)` under transformers 4.40.1.
    expected = [4.055882, 2.995764, 4.026385, 4.376829, 3.546285, 3.124226, 3.509584, 4.100008, 3.420914]
    forecast = model.predict_quantiles([tiny.WINDOW[0], np.full(60, 0.1)], 250, [0.5])[..., 0]
    np.testing.assert_allclose(forecast[0, ::31], expected, atol=5e-5)
    np.testing.assert_array_equal(forecast[1], 0.1)
    with pytest.raises(dynaprobe.DynaprobeError, match="at least 24 steps, but a series has 23"):
        model.predict_quantiles(tiny.WINDOW[:, :23], 8, [0.5])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", ["ttm-r2", "chronos-bolt-tiny", "chronos-2", "timesfm-2.5", "flowstate"])
def test_quantiles_on_the_gpu_equal_those_on_the_cpu(name):
    cpu_model, gpu_model = (dynaprobe.load_model(name, device) for device in ("cpu", "cuda"))
    panels = [Panel(generate_histories(), 150, DECILES if cpu_model.capabilities.quantiles else (0.5,))]
    if cpu_model.capabilities.known_covariates:
        panels.append(generate_covariate_panel(24, variate_count=2))
    for panel in panels:
        assert_forecasts_close(predict(gpu_model, panel), predict(cpu_model, panel), panel.targets)
