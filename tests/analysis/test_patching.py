"""Patching maps against plain hooks on the upstream modules, against nnsight, and against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import xarray as xr
from patching_peers import compute_nnsight_references, run_in_peer_process

import dynaprobe
from dynaprobe.analysis.patching.retained_pass import forecast_under_each
from dynaprobe.laws.banks import pair_bank
from dynaprobe.laws.catalogue import find_law

from ..models.tiny_models import (
    CONTEXT,
    FAST_FAMILIES,
    HORIZON,
    forecast_upstream,
    get_tiny_model,
    save_checkpoint,
    standardize,
)


@dataclass
class RollWidth:
    site: str

    def __call__(self, activation):
        return activation.roll(1, -1)


@pytest.fixture
def pairs(windows):
    return windows[:2, :CONTEXT], windows[2:4, :CONTEXT]


def compute_recovery(patched, source, target):
    return ((patched - target) * (source - target)).sum() / ((source - target) ** 2).sum()


def patch_with_hooks(model, pairs, module, index, is_input=False):
    """Return the recovery of one cell. `index` selects it in the upstream input or output of `module`."""
    source, target = map(standardize, pairs)
    saved = []

    def save_or_patch(_module, inputs, output=None):
        tensor = inputs[0] if is_input else output if isinstance(output, torch.Tensor) else output[0]
        if saved:
            tensor[index] = saved[0]
        else:
            saved.append(tensor[index].clone())

    with (module.register_forward_pre_hook if is_input else module.register_forward_hook)(save_or_patch):
        source_forecast, patched = forecast_upstream(model, source), forecast_upstream(model, target)
    return compute_recovery(patched, source_forecast, forecast_upstream(model, target))


@pytest.mark.parametrize("family", FAST_FAMILIES)
def test_the_token_map_equals_plain_hooks(family, pairs, monkeypatch):
    # Several batches of pairs and of tokens for some families, and one for others.
    monkeypatch.setattr("dynaprobe.analysis.patching.resumption.CPU_PATCHING_VALUES", 1 << 13)
    monkeypatch.setattr("dynaprobe.analysis.patching.api.CPU_PATCHING_VALUES", 1 << 11)
    model, upstream_model = get_tiny_model(family), get_tiny_model(family, fast=False)
    sites = ["input_embedding", *model.layers]
    result = dynaprobe.patch_activations(model, *pairs, HORIZON, sites=sites, method="both")
    for site, row in zip(sites, result["recovery"], strict=True):
        cells, is_input = row.dropna("token").values, site == "input_embedding"
        block = upstream_model.network.blocks[model.layers[0] if is_input else site]
        for token in {0, len(cells) // 2, max(len(cells) - 2, 0), len(cells) - 1}:
            index = np.s_[token] if family == "flowstate" else np.s_[..., token, :]
            expected = patch_with_hooks(upstream_model, pairs, block, index, is_input)
            assert cells[token] == pytest.approx(expected, abs=1e-4), (site, token)
    upstream_result = dynaprobe.patch_activations(upstream_model, *pairs, HORIZON, sites=sites, method="both")
    xr.testing.assert_allclose(result, upstream_result, atol=2e-4)


@pytest.mark.parametrize("family", FAST_FAMILIES)
def test_resumed_passes_equal_complete_upstream_passes(family, pairs):
    model, upstream_model = get_tiny_model(family), get_tiny_model(family, fast=False)
    interventions = [RollWidth(site) for site in ("input_embedding", *model.layers)]
    actual, expected = (
        forecast_under_each(item, pairs[0], HORIZON, interventions) for item in (model, upstream_model)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3 * pairs[0].std())
    assert abs(expected[0] - model.forecast(pairs[0], HORIZON)).max() > 1e-2 * pairs[0].std()


def test_the_head_map_equals_plain_hooks(pairs):
    model = get_tiny_model("chronos-2", fast=False)
    recovery = dynaprobe.patch_activations(model, *pairs, HORIZON, by="head")["recovery"]
    assert recovery.sizes == {"layer": 6, "head": 2}
    for name, layer in zip(
        ["attention", "group_attention"], model.network.blocks["encoder.1"].layer, strict=False
    ):
        expected = patch_with_hooks(model, pairs, layer.self_attention.o, np.s_[..., 8:], is_input=True)
        assert recovery.sel(layer=f"encoder.1.{name}", head=1) == pytest.approx(expected, abs=1e-4)


def test_bolts_decoder_token_has_its_own_column_and_recovers_everything(pairs, tmp_path):
    result = dynaprobe.patch_activations(get_tiny_model("bolt"), *pairs, HORIZON)
    assert result["token_kind"].values.tolist() == ["context"] * 4 + ["special", "future"]
    np.testing.assert_allclose(result["recovery"].sel(layer="decoder.2"), [np.nan] * 5 + [1], atol=1e-4)
    result.to_netcdf(tmp_path / "patching.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "patching.nc"), result)


def test_a_linear_model_has_the_closed_form_map_and_an_exact_gradient(pairs):
    module = torch.nn.Sequential(
        torch.nn.Unflatten(1, (4, -1)), torch.nn.Flatten(), torch.nn.Linear(CONTEXT, HORIZON, bias=False)
    )
    model = dynaprobe.torch_model(module, [module[0]], lambda context, horizon: module(context))
    (source, target), weight = pairs, module[2].weight.detach().numpy()

    def forecast_in_units_of(context, x):
        return (x @ weight.T - context.mean(1, keepdims=True)) / context.std(1, keepdims=True)

    expected = [
        compute_recovery(
            forecast_in_units_of(target, np.where(np.arange(CONTEXT) // 16 == token, source, target)),
            forecast_in_units_of(source, source),
            forecast_in_units_of(target, target),
        )
        for token in range(4)
    ]
    result = dynaprobe.patch_activations(model, source, target, HORIZON, method="both")
    np.testing.assert_allclose(result["recovery"][0], expected, atol=1e-5)
    assert result["max_error"] < 1e-5
    assert result["agreement"] == pytest.approx(1)


def test_the_gradient_map_converges_for_close_series(pairs):
    source, target = pairs
    model, close_source = get_tiny_model("timesfm"), target + 0.003 * standardize(source)
    for by in "token", "head":
        result = dynaprobe.patch_activations(model, close_source, target, HORIZON, by=by, method="both")
        assert result["max_error"] < 0.05 * abs(result["recovery"]).max()


def test_patching_honors_interventions(pairs):
    model = get_tiny_model("chronos-2")
    with model.intervene(dynaprobe.Ablate("encoder.1", token="context")):
        recovery = dynaprobe.patch_activations(model, *pairs, HORIZON)["recovery"]
    np.testing.assert_allclose(recovery.sel(layer="encoder.1")[:4], 0, atol=1e-5)
    assert abs(recovery.sel(layer="encoder.0")[:4]).max() > 0.01


def test_only_the_tokens_of_a_changed_covariate_carry_its_effect(windows):
    model, x = get_tiny_model("chronos-2"), windows[:2, :CONTEXT]
    covariate = windows[2:4, None, : CONTEXT + HORIZON]
    changed = covariate + (np.arange(CONTEXT + HORIZON) >= CONTEXT)
    recovery = dynaprobe.patch_activations(
        model, x, x, HORIZON, sites="input_embedding", known_covariates=(changed, covariate)
    )["recovery"][0]
    is_changed = (recovery["variate"] == 1) & (recovery["token_kind"] == "future")
    np.testing.assert_allclose(recovery, is_changed, atol=1e-4)


def test_a_law_is_patched_from_its_higher_parameter():
    model, law, lengths = get_tiny_model("bolt"), find_law("SN"), {"context": 256, "horizon": 32}
    dataset = pair_bank(law, "pairs", {"test": 2}, seed=0, **lengths).sel(step="middle")
    expected = dynaprobe.patch_activations(model, dataset["context_b"][-1], dataset["context"], 32)
    xr.testing.assert_equal(
        dynaprobe.patch_law(model, "SN", law.codes[-1], pair_count=2, **lengths), expected
    )


def test_equal_forecasts_give_nan_with_a_reason(pairs):
    result = dynaprobe.patch_activations(
        get_tiny_model("bolt"), 2 * pairs[0] + 1, pairs[0], HORIZON, method="both"
    )
    assert result["recovery"].isnull().all() and result["agreement"].isnull()
    assert "are equal" in result.attrs["reason"]


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("ttm", {"by": "head"}, "no site with attention heads"),
        ("bolt", {"by": "head", "sites": "encoder.0"}, "has no heads"),
        ("bolt", {"method": "gradients"}, 'Did you mean "gradient"'),
        ("bolt", {"target": np.arange(64.0)[None]}, "equal shapes"),
        ("chronos-2", {"known_covariates": np.ones((2, 1, 80))}, "tuple of two items"),
    ],
)
def test_invalid_arguments_are_refused(family, options, message, pairs):
    arguments = {"source": pairs[0], "target": pairs[1], "horizon": HORIZON} | options
    with pytest.raises(dynaprobe.DynaprobeError, match=message):
        dynaprobe.patch_activations(get_tiny_model(family), **arguments)


@pytest.mark.slow
def test_patching_and_ablation_equal_nnsight(pairs):
    model, (source, target) = get_tiny_model("chronos-2"), map(standardize, pairs)
    projection = "encoder.block.1.layer.1.self_attention.o"
    recovery, ablated = run_in_peer_process(
        compute_nnsight_references,
        save_checkpoint("chronos-2").name,
        source,
        target,
        HORIZON,
        projection,
        slice(8, 16),
    )
    np.testing.assert_allclose(
        dynaprobe.patch_activations(model, *pairs, HORIZON)["recovery"], recovery, atol=1e-4
    )
    with model.intervene(dynaprobe.Ablate("encoder.1.group_attention", head=1)):
        np.testing.assert_allclose(model.forecast(target, HORIZON), ablated, atol=1e-4)
    assert abs(model.forecast(target, HORIZON) - ablated).max() > 0.01
