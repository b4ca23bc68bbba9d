"""The sites and token labels of each family, against identities of the architectures and upstream's own outputs."""

import numpy as np
import pytest
import torch

import dynaprobe

from .tiny_models import BUILDERS, CONTEXT, HORIZON, get_tiny_model, standardize

FAMILIES = [*BUILDERS, "timesfm"]


@pytest.fixture
def x(windows):
    return standardize(windows[:3, :CONTEXT])


def check_sites(model, x, horizon):
    """Assert that reading all sites changes nothing, that patterns are normalized, and that each site is used."""
    forecast, cache = model.run_with_cache(x, horizon, "*")
    expected_forecast, features = model.forecast_and_activations(x, horizon)
    np.testing.assert_allclose(forecast, expected_forecast, atol=1e-4)
    assert tuple(cache) == model.sites
    for layer in model.layers:
        time_tokens = cache[layer][:, cache[layer]["token_kind"] != "special"]
        np.testing.assert_allclose(time_tokens.mean("token"), features[layer], atol=1e-4)
    for site, activation in cache.items():
        if site.endswith("pattern"):
            np.testing.assert_allclose(activation[:, -1].sum("key"), 1, atol=1e-5)
    first_layer = model.layers[0]
    for site in model.resolve_sites(["input_embedding", f"{first_layer}.*"]):
        with model.intervene(dynaprobe.Ablate(site)):
            assert abs(model.activations(x, horizon)[first_layer] - features[first_layer]).max() > 1e-4, site


@pytest.mark.parametrize("family", FAMILIES)
def test_all_sites_are_readable_and_writable(family, x):
    check_sites(get_tiny_model(family), x, HORIZON)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "flowstate"])
def test_a_token_embeds_the_steps_of_its_time_span(family, windows):
    model, x = get_tiny_model(family), windows[[0, 0], : CONTEXT if family == "ttm" else 100]
    # A swap within one patch keeps all normalization statistics.
    x[1, [45, 46]] = x[1, [46, 45]]
    embedding = model.run_with_cache(x, HORIZON, "input_embedding")[1]["input_embedding"]
    is_changed = abs(embedding[0] - embedding[1]).max("width") > 1e-4
    is_expected = (embedding["time_start"] <= 45) & (embedding["time_stop"] > 46)
    assert is_expected.any()
    np.testing.assert_array_equal(is_changed, is_expected)


def test_token_labels_of_chronos_2():
    tokens = get_tiny_model("chronos-2").describe_tokens("encoder.1.mlp", 40, 20)
    assert tokens["token_kind"].values.tolist() == ["context"] * 3 + ["special"] + ["future"] * 2
    np.testing.assert_array_equal(tokens["time_start"], [0, 8, 24, np.nan, 40, 56])
    np.testing.assert_array_equal(tokens["time_stop"], [8, 24, 40, np.nan, 56, 72])


def test_the_last_layer_of_flowstate_has_the_last_tokens():
    model = get_tiny_model("flowstate")
    np.testing.assert_array_equal(model.describe_tokens("encoder.0", 50, 26)["time_start"], range(52))
    assert (
        model.describe_tokens("encoder.2", 50, 26)["token_kind"].values.tolist()
        == ["context"] + ["future"] * 2
    )


def test_a_ttm_block_is_its_input_plus_its_mixer_and_mlp_outputs(x):
    cache = get_tiny_model("ttm").run_with_cache(x, HORIZON, ["input_embedding", "backbone.0*"])[1]
    output = cache.pop("backbone.0")
    assert len(cache) == 5
    np.testing.assert_allclose(sum(cache.values()), output, atol=1e-4)


@pytest.mark.parametrize("family", ["chronos-2", "chronos-3"])
def test_a_chronos_block_is_its_input_plus_its_projected_heads_and_its_mlp_output(family, x):
    model = get_tiny_model(family)
    cache = model.run_with_cache(x[:1], HORIZON, "*", past_covariates=x[None, 1:])[1]
    total = cache["encoder.0"].values + cache["encoder.1.mlp"].values
    for name, layer in zip(
        ["attention", "group_attention"], model.network.blocks["encoder.1"].layer, strict=False
    ):
        weight = layer.self_attention.o.weight.unflatten(1, (2, -1)).numpy()
        total += np.einsum("sthk,whk->stw", cache[f"encoder.1.{name}"], weight)
    np.testing.assert_allclose(total, cache["encoder.1"], atol=1e-4)


def test_chronos_2_patterns_with_covariates_equal_upstream(windows):
    model, series = get_tiny_model("chronos-2"), windows[:4, : CONTEXT + HORIZON].reshape(2, 2, -1)
    target, known = series[:, 0, :CONTEXT], series[:, 1:]
    forecast, cache = model.run_with_cache(target, HORIZON, "encoder.1.*_pattern", known_covariates=known)
    expected_forecast = model.predict_quantiles(target, HORIZON, [0.5], known_covariates=known)[..., 0]
    np.testing.assert_allclose(forecast, expected_forecast, atol=1e-4)
    rows = torch.tensor(series[1], dtype=torch.float32)
    output = model.network.module(
        rows[:, :CONTEXT],
        group_ids=torch.zeros(2),
        future_covariates=rows[:, CONTEXT:] * torch.tensor([[np.nan], [1]]),
        output_attentions=True,
    )
    pattern, group_pattern = cache.values()
    assert pattern["variate"].values.tolist() == [0] * 6 + [1] * 6
    expected = output.enc_time_self_attn_weights[1].transpose(1, 2).flatten(0, 1)
    np.testing.assert_allclose(pattern[1], expected, atol=1e-4)
    expected = output.enc_group_self_attn_weights[1].permute(2, 0, 1, 3).flatten(0, 1)
    np.testing.assert_allclose(group_pattern[1], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["chronos-3", "timesfm-3"])
def test_group_attention_is_its_pattern_times_the_values_of_the_variates(family, windows):
    model, x = get_tiny_model(family), windows[:6, :CONTEXT].reshape(2, 3, -1)
    layer, values = model.layers[1], []
    block = model.network.blocks[layer]
    projection = block.var_attn.value_proj if family == "timesfm-3" else block.layer[1].self_attention.v
    with projection.register_forward_hook(lambda _module, _inputs, output: values.append(output.numpy())):
        heads, pattern = model.run_with_cache(x, HORIZON, f"{layer}.group_attention*")[1].values()
    # The axes are s (series), t (token), q and k (query and key variate), h (head) and w (head width).
    token_count = heads.sizes["token"] // 3
    axes, shape = ("stkhw", (2, token_count)) if family == "timesfm-3" else ("tskhw", (token_count, 2))
    weights = pattern.values.reshape(2, 3, token_count, 2, 3)
    expected = np.einsum(f"sqthk,{axes}->sqthw", weights, values[-1].reshape(*shape, 3, 2, -1))
    np.testing.assert_allclose(heads, expected.reshape(heads.shape), atol=1e-5)
    assert heads["variate"].values.tolist() == np.repeat([0, 1, 2], token_count).tolist()


@pytest.mark.parametrize("family", ["chronos-2", "chronos-3", "timesfm-3"])
def test_a_covariate_has_no_effect_once_its_attention_weight_is_zero(family, windows):
    model, targets = get_tiny_model(family), windows[:2, :CONTEXT]

    def remove_covariate_keys(pattern):
        return torch.eye(2)[0].expand(pattern.shape)

    def forecast_with_two_covariates():
        covariates = windows[2:6, None, :CONTEXT]
        return [
            [
                model.run_with_cache(targets, HORIZON, past_covariates=values)[0],
                model.predict_quantiles(targets, HORIZON, [0.5], past_covariates=values)[..., 0],
            ]
            for values in np.split(covariates, 2)
        ]

    assert (abs(np.subtract(*forecast_with_two_covariates())).max((1, 2)) > 1e-2).all()
    with model.intervene(dynaprobe.Apply("*.group_attention_pattern", remove_covariate_keys, variate=0)):
        np.testing.assert_allclose(*forecast_with_two_covariates(), atol=1e-4)


@pytest.mark.parametrize("horizon", [HORIZON, 128])
def test_the_timesfm_3_pass_with_covariates_equals_its_pipeline(windows, horizon):
    model, targets = get_tiny_model("timesfm-3"), windows[:4, :70].reshape(2, 2, -1)
    step = np.broadcast_to(5.0 * (np.arange(70 + horizon) > 50), (2, 1, 70 + horizon))
    covariates = {"past_covariates": windows[4:6, None, :70], "known_covariates": step}
    expected = model.predict_quantiles(targets, horizon, [0.5], **covariates)[..., 0]
    np.testing.assert_allclose(model.run_with_cache(targets, horizon, **covariates)[0], expected, atol=1e-3)
    with pytest.raises(dynaprobe.DynaprobeError, match="without missing values only"):
        model.run_with_cache(np.where(np.arange(70) == 9, np.nan, targets), horizon)


def test_the_chronos_3_pass_with_covariates_equals_upstream(windows):
    model, rows = get_tiny_model("chronos-3"), windows[:4, : CONTEXT + HORIZON]
    forecast, _ = model.run_with_cache(rows[::2, :CONTEXT], HORIZON, known_covariates=rows[1::2, None])
    values = torch.tensor(rows[2:], dtype=torch.float32)
    output = model.network.module(
        values[:, :CONTEXT],
        group_ids=torch.zeros(2, dtype=torch.long),
        future_covariates=values[:, CONTEXT:] * torch.tensor([[np.nan], [1]]),
    )
    np.testing.assert_allclose(forecast[1], output.quantile_preds[0, model.network.median_index], atol=1e-3)
    with (
        model.intervene(dynaprobe.Ablate("encoder.0", variate=0)),
        pytest.raises(dynaprobe.DynaprobeError, match="remove variate="),
    ):
        model.predict_quantiles(rows, model.limits.max_horizon + 1)


def test_batches_cover_the_cache(x):
    model = get_tiny_model("bolt")
    forecast, cache = model.run_with_cache(x, HORIZON, "encoder.*.mlp")
    assert list(cache) == ["encoder.0.mlp", "encoder.1.mlp", "encoder.2.mlp"]
    batches = list(model.iterate_activations(x, HORIZON, "encoder.1.mlp", batch_size=2))
    assert [batch.rows for batch in batches] == [slice(0, 2), slice(2, 3)]
    np.testing.assert_allclose(batches[1].forecast, forecast[2:], atol=1e-5)
    np.testing.assert_allclose(batches[1].activations["encoder.1.mlp"], cache["encoder.1.mlp"][2:], atol=1e-5)


def test_invalid_sites_and_variates_are_refused(x):
    model = get_tiny_model("bolt")
    with pytest.raises(dynaprobe.DynaprobeError, match=r'Did you mean "encoder.1.mlp"'):
        model.run_with_cache(x, HORIZON, "encoder.1.mpl")
    with pytest.raises(dynaprobe.DynaprobeError, match="one variate only"):
        model.run_with_cache(x[None], HORIZON)
