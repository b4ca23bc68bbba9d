"""Interventions against plain hooks on the upstream modules, and a user's own hooks and weight changes."""

import numpy as np
import pytest
import torch
import xarray as xr

import dynaprobe
from dynaprobe import Ablate, Add, Apply, DynaprobeError, Replace
from dynaprobe.models.engines import HookEngine, StageEngine

from .tiny_models import (
    CONTEXT,
    FAST_FAMILIES,
    HORIZON,
    forecast_upstream,
    get_tiny_model,
    load_tiny_model,
    standardize,
)

# Each family's site, its upstream output projection, and the width of one head.
ATTENTIONS = {
    "bolt": ("decoder.1.cross_attention", "decoder.block.1.layer.1.EncDecAttention.o", 8),
    "chronos-2": ("encoder.1.attention", "encoder.block.1.layer.0.self_attention.o", 8),
    "timesfm": ("decoder.1.attention", "stacked_xf.1.attn.out", 16),
}
RNG = np.random.default_rng(0)


@pytest.fixture
def x(windows):
    return standardize(windows[:3, :CONTEXT])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def zero_first_head(model, family):
    """Return a context with a plain hook that zeroes head 0."""
    _, path, width = ATTENTIONS[family]
    mask = torch.arange(2 * width) >= width
    return model.network.module.get_submodule(path).register_forward_pre_hook(
        lambda _, inputs: inputs[0] * mask
    )


@pytest.mark.parametrize("family", ATTENTIONS)
def test_all_ways_to_remove_a_head_agree(family, x):
    model, (site, path, width) = load_tiny_model(family), ATTENTIONS[family]
    edit = {model.layers[0]: np.ones_like(model.states(x, HORIZON)[model.layers[0]])}

    def compute_results():
        jacobian = model.jacobians(x, HORIZON, model.layers[0])[model.layers[0]]
        forecasts = model.forecast(x, HORIZON), model.forecast(x, HORIZON, edit)
        return np.concatenate(
            [np.ravel(item) for item in (*forecasts, jacobian, model.predict_quantiles(x, HORIZON))]
        )

    original, revision = compute_results(), model.revision
    with zero_first_head(model, family):
        expected = compute_results()
        assert_close(model.forecast(x, HORIZON), forecast_upstream(model, x))
    assert abs(expected - original)[: 3 * HORIZON].max() > 0.01
    for intervention in Ablate(site, head=0), Ablate(f"{site}_pattern", head=0):
        with model.intervene(intervention):
            assert_close(compute_results(), expected)
    # A write through `.data` does not increase the tensor's version counter.
    weight = model.network.module.get_submodule(path).weight.data
    saved_weight = weight.clone()
    weight[:, :width] = 0
    assert_close(compute_results(), expected)
    assert isinstance(model.engine, StageEngine)
    assert model.revision != revision
    weight.copy_(saved_weight)
    np.testing.assert_array_equal(compute_results(), original)
    assert model.revision == revision


@pytest.mark.parametrize("modification", ["module", "forward", "attribute", "permutation", "parameter"])
def test_other_modifications_take_effect(modification, x):
    model = load_tiny_model("bolt")
    original = model.forecast(x, HORIZON)
    layer = model.network.module.encoder.block[1].layer[1]
    if modification == "module":
        layer.DenseReluDense = torch.nn.Identity()
    elif modification == "forward":
        layer.forward = lambda hidden: hidden
    elif modification == "attribute":
        layer.layer_norm.variance_epsilon = 100.0
    elif modification == "permutation":
        layer.DenseReluDense.wo.weight.data.numpy()[:] = layer.DenseReluDense.wo.weight.flip(1).numpy()
    else:
        layer.DenseReluDense.wo.weight = torch.nn.Parameter(torch.zeros(32, 48))
    assert abs(model.forecast(x, HORIZON) - original).max() > 0.001
    assert_close(model.forecast(x, HORIZON), forecast_upstream(model, x))


@pytest.mark.parametrize("family", FAST_FAMILIES)
def test_the_fast_path_returns_after_a_hook_is_removed(family, x):
    model = load_tiny_model(family)
    original = model.forecast(x, HORIZON)
    with model.network.blocks[model.layers[0]].register_forward_pre_hook(
        lambda _, inputs: (-inputs[0], *inputs[1:])
    ):
        assert abs(model.forecast(x, HORIZON) - original).max() > 0.001
        model.predict_quantiles(x, HORIZON)
    assert isinstance(model.engine, StageEngine)


def test_a_hook_sees_only_the_callers_series(x):
    model, batch_sizes = load_tiny_model("timesfm"), []
    head = model.network.module.output_projection_point.output_layer
    with head.register_forward_hook(lambda _module, _inputs, output: batch_sizes.append(len(output))):
        model.forecast(x, HORIZON)
        model.predict_quantiles(x, HORIZON)
    # The quantile pipeline also forecasts the negated series.
    assert batch_sizes == [3, 6]


@pytest.mark.parametrize("family", FAST_FAMILIES)
def test_the_fast_path_equals_the_upstream_modules(family, x):
    results = []
    for fast, engine_type in (True, StageEngine), (False, HookEngine):
        model = get_tiny_model(family, fast)
        first, second, *_, last = model.layers
        with model.intervene(
            Ablate("input_embedding", token=1),
            Add(second, np.arange(3.0)[:, None, None] / 4, token=[0, -1]),
            {last: lambda activation: activation.tanh() + activation.mean(1, keepdim=True)},
        ):
            assert isinstance(model.engine, engine_type)
            states = model.states(x, HORIZON)
            edit = {layer: np.cos(states[layer]) / 4 for layer in (first, second)}
            forecasts = model.forecast(x, HORIZON), model.forecast(x, HORIZON, edit)
            results.append([*forecasts, *states.values(), *model.jacobians(x, HORIZON).values()])
        assert abs(model.forecast(x, HORIZON) - forecasts[0]).max() > 0.01
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-3)


def test_an_edit_is_an_addition_to_the_read_tokens(x):
    model, edit = get_tiny_model("chronos-2"), RNG.normal(size=(3, 32))
    expected = model.forecast(x, HORIZON, {"encoder.1": edit})
    with model.intervene(Add("encoder.1", edit, token="future")):
        assert_close(model.forecast(x, HORIZON), expected)
        assert_close(model.predict_quantiles(x, HORIZON, [0.5])[..., 0], expected)


# The site has shape (3 series, 5 tokens, 2 heads, width 8).
@pytest.mark.parametrize(
    ("shape", "restrictions", "index", "aligned_shape"),
    [
        ((), {}, np.s_[:], ()),
        ((8,), {"head": 1}, np.s_[:, :, 1], (8,)),
        ((2, 8), {"token": "special"}, np.s_[:, 4], (2, 8)),
        ((5, 2, 8), {}, np.s_[:], (5, 2, 8)),
        ((3, 2, 8), {}, np.s_[:], (3, 1, 2, 8)),
        ((3, 8), {"token": -2, "head": 0}, np.s_[:, 3, 0], (3, 8)),
        ((2, 8), {"token": [3, 1], "head": 0}, np.s_[:, [3, 1], 0], (2, 8)),
        ((3, 2, 1, 8), {"token": slice(1, 3)}, np.s_[:, 1:3], (3, 2, 1, 8)),
    ],
)
def test_values_broadcast(shape, restrictions, index, aligned_shape, x):
    model, site, value = get_tiny_model("bolt"), "encoder.1.attention", RNG.normal(size=shape)
    expected = model.run_with_cache(x, HORIZON, site)[1][site].values
    expected[index] += value.reshape(aligned_shape)
    with model.intervene(Add(site, value, **restrictions)):
        batches = model.iterate_activations(x, HORIZON, site, batch_size=2)
        assert_close(torch.cat([batch.activations[site] for batch in batches]), expected)


def test_replacements_and_functions_apply_in_order(x):
    model, site = get_tiny_model("bolt"), "encoder.1"
    original = model.run_with_cache(x, HORIZON, site)[1][site]
    expected = original.values.copy()
    expected[:, 0] = expected[::-1, 0].copy()
    expected[:, 1:3] = expected[:2, 1:3].mean((0, 1))
    expected[:, 4] = 2 * (expected[:, 4] + np.arange(3)[:, None])

    def double_in_place(activation):
        activation *= 2

    with (
        model.intervene(Ablate(site, token=[1, 2], mean_of=x[:2]), Replace(site, original[::-1].T, token=0)),
        model.intervene(Add(site, xr.DataArray(range(3), dims="series"), token=4)),
        model.intervene(Apply(site, double_in_place, token="special")),
    ):
        assert_close(model.run_with_cache(x, HORIZON, site)[1][site], expected)
    assert model.interventions == ()


def test_replacing_a_site_by_its_cache_transfers_the_forecast_with_covariates(windows):
    model, series = get_tiny_model("chronos-2"), standardize(windows[:6, :CONTEXT]).reshape(2, 3, -1)
    target, source_covariates, other_covariates = series[:, 0], series[:, 1:2], series[:, 2:]
    expected, cache = model.run_with_cache(
        target, HORIZON, "input_embedding", past_covariates=source_covariates
    )
    for variate, is_transferred in (0, False), (1, True):
        with model.intervene(Replace("input_embedding", cache["input_embedding"], variate=variate)):
            forecast = model.predict_quantiles(target, HORIZON, [0.5], past_covariates=other_covariates)
        assert np.allclose(forecast[..., 0], expected, atol=1e-4) == is_transferred


@pytest.mark.parametrize("family", ["chronos-2", "timesfm"])
def test_quantiles_under_a_token_intervention_do_not_depend_on_the_batch(family, windows):
    model, series = get_tiny_model(family), [windows[0, :112], windows[0, :80], windows[1, :80]]
    with model.intervene(Add(model.layers[0], np.cos(np.arange(32)), token=[0, -1])):
        expected = [model.predict_quantiles(values[None], HORIZON)[0] for values in series]
        assert_close(model.predict_quantiles(series, HORIZON), expected)


def test_measures_and_backtests_honor_interventions(windows):
    model = get_tiny_model("bolt")
    settings = {"horizon": HORIZON, "context": CONTEXT, "window_count": 2, "season": 1}
    original_error = dynaprobe.run_backtest(model, windows[0], **settings)["mae"].sel(model="bolt")
    with model.intervene(Ablate("decoder.1.cross_attention", head=0)):
        error = dynaprobe.run_backtest(model, windows[0], **settings)["mae"].sel(model="bolt")
    with zero_first_head(model, "bolt"):
        expected = dynaprobe.run_backtest(model, windows[0], **settings)["mae"].sel(model="bolt")
    assert abs(error - expected) < 1e-6
    assert abs(error - original_error) > 1e-4
    # Without its embedding, the network ignores a change that keeps the mean and the deviation.
    series = RNG.normal(size=(40, CONTEXT + HORIZON))
    changed = np.hstack([series[:, CONTEXT - 1 :: -1], -series[:, CONTEXT:]])
    with model.intervene(Ablate("input_embedding")):
        assert abs(dynaprobe.measure_response(model, series, changed, horizon=HORIZON)["gain"]).max() < 1e-6


def test_a_wrapped_module_has_interventions(x):
    module = torch.nn.Sequential(torch.nn.Linear(CONTEXT, 4), torch.nn.Linear(4, HORIZON))
    model = dynaprobe.torch_model(module, [module[0]], lambda context, horizon: module(context))
    with model.intervene(Ablate("0")):
        for forecast in model.forecast(x, HORIZON), model.predict_quantiles(x, HORIZON)[..., 0]:
            assert_close(forecast, module[1].bias.detach().expand(3, -1))


@pytest.mark.parametrize(
    ("build_intervention", "message"),
    [
        (lambda: Ablate("encoder.9"), "Unknown site"),
        (lambda: Ablate("encoder.1", head=0), "has no heads"),
        (lambda: Ablate("encoder.1.attention", head=2), "there are 2"),
        (lambda: Ablate("encoder.1", token=5), "there are 5"),
        (lambda: Ablate("encoder.1", token=1.5), "Use integers"),
        (lambda: Ablate("encoder.1", token="futur"), 'Did you mean "future"'),
        (lambda: Ablate("encoder.1", token="future"), "only context and special"),
        (lambda: Ablate("encoder.1", variate=0), "no variate labels"),
        (lambda: Add("encoder.1", np.nan), "must be finite"),
        (lambda: Add("encoder.1", np.ones(31)), r"shape \(31,\).*\(3, 5, 32\)"),
        (lambda: Add("encoder.1", np.ones((2, 5, 32))), "same number of series"),
        (lambda: Add("encoder.1", np.ones((3, 32)), token=slice(3)), r"value\[:, None\]"),
        (lambda: Add("encoder.1", xr.DataArray([1.0], dims="head")), "the site has the axes"),
        (lambda: {"encoder.1": lambda activation: activation[0]}, r"of shape \(3, 5, 32\)"),
        (lambda: torch.tanh, "mapping from sites to functions"),
    ],
)
def test_invalid_interventions_are_refused(build_intervention, message, x):
    model = get_tiny_model("bolt")
    with pytest.raises(DynaprobeError, match=message), model.intervene(build_intervention()):
        model.forecast(x, HORIZON)
    assert model.interventions == ()
    assert isinstance(model.engine, StageEngine)


@pytest.mark.parametrize(
    ("family", "horizon", "message"), [("bolt", 40, "several passes"), ("chronos-3", 16, "other tokens")]
)
def test_token_restrictions_need_the_tokens_of_one_pass(family, horizon, message, x):
    model = get_tiny_model(family)
    with model.intervene(Ablate("encoder.0", token=0)), pytest.raises(DynaprobeError, match=message):
        model.predict_quantiles(x, horizon)
    with model.intervene(Ablate("encoder.0.mlp")):
        forecast = model.predict_quantiles(x, horizon)
    with model.network.sites["encoder.0.mlp"].module.register_forward_hook(
        lambda *arguments: arguments[2] * 0
    ):
        assert_close(forecast, model.predict_quantiles(x, horizon))
