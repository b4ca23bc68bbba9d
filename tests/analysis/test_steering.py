"""On a linear network every step of the geometry has a closed form."""

import numpy as np
import pytest
import torch
from torch import nn

import dynaprobe
from dynaprobe.analysis.steering.depth import compare_depths
from dynaprobe.analysis.steering.diagnostics import diagnose_edits
from dynaprobe.analysis.steering.inversion import Discovery, invert_discovery, solve_local_directions
from dynaprobe.analysis.steering.null_profile import profile_references
from dynaprobe.analysis.steering.subspace import (
    compute_fixed_directions,
    compute_leading_vectors,
    find_sufficient_rank,
)
from dynaprobe.analysis.user_datasets import build_user_pair_dataset
from dynaprobe.models.layers import select_evenly_spaced_layers

CONTEXT, HORIZON, RANK = 24, 8, 3
SETTINGS = {"horizon": HORIZON, "bootstrap": {"draws": 50}, "geometry": {"damping": 1e-8, "ranks": [1, RANK]}}


@pytest.fixture(scope="module")
def linear():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(CONTEXT, 40), nn.Linear(40, 30), nn.Linear(30, HORIZON))
    return dynaprobe.torch_model(network, network[:2], lambda x, horizon: network(x))


def make_synthetic_pairs(readable=True, count=640):
    """Pairs whose response has rank 3, and is a linear function of the context or else pure noise."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=(count, CONTEXT + HORIZON))
    shapes = np.linalg.qr(np.column_stack([np.ones(HORIZON), rng.normal(size=(HORIZON, RANK))]))[0][:, 1:]
    causes = a[:, :RANK] if readable else rng.normal(size=(count, RANK))
    return a, a + np.hstack([0.1 * a[:, :CONTEXT], causes @ shapes.T])


def test_local_directions_are_the_damped_least_norm_solution():
    rng = np.random.default_rng(0)
    j, r = rng.normal(size=(3, 5, 20)), rng.normal(size=(2, 3, 5))
    result = solve_local_directions(torch.tensor(j), r, np.array([1e-12, 0.3]))
    np.testing.assert_allclose(result[0, 1], np.linalg.pinv(j[1]) @ r[0, 1], atol=1e-6)
    damping = 0.3 * (j[2] ** 2).sum() / 5
    ridge = np.linalg.solve(j[2].T @ j[2] + damping * np.eye(20), j[2].T @ r[1, 2])
    np.testing.assert_allclose(result[1, 2], ridge, atol=1e-6)
    assert not solve_local_directions(torch.zeros(3, 5, 20), r, 1e-3).any()


@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_leading_vectors_are_those_of_the_svd(shape):
    v = np.random.default_rng(0).normal(size=shape) + 0.5
    overlap = np.linalg.svd(v)[2][:6] @ compute_leading_vectors(v, 6)
    np.testing.assert_allclose(np.abs(overlap), np.eye(6), atol=1e-5)
    assert compute_leading_vectors(v[:, :4] @ v[:4], 20).shape == (shape[1], 4)


def test_the_fixed_control_excludes_each_inputs_direction():
    v = np.random.default_rng(0).normal(size=(16, 20_000))
    fixed = compute_fixed_directions(v)
    np.testing.assert_allclose(np.linalg.norm(fixed, axis=1), np.linalg.norm(v, axis=1))
    assert abs((fixed * v).sum() / (v * v).sum()) < 0.02  # With the input's direction included: 1/√16.


def test_k90_is_the_first_sufficient_rank_or_a_lower_bound():
    projected = np.array([[0.1, 0.73, 0.8], [0.1, 0.2, 0.3], [0.1, 0.2, np.nan]])
    ranks, bound = find_sufficient_rank(np.array([1, 2, 4]), projected, np.full(3, 0.8))
    assert (ranks.tolist(), bound.tolist()) == ([2, 4, 2], [False, True, True])


def test_evenly_spaced_layers_end_at_the_last():
    assert select_evenly_spaced_layers("abcdefghijk", 3) == ["a", "f", "k"]
    assert select_evenly_spaced_layers("abc", 1) == ["c"] and select_evenly_spaced_layers("abc", 6) == [
        "a",
        "b",
        "c",
    ]


def test_a_readable_response_is_recovered_exactly(linear):
    result = dynaprobe.measure_geometry(linear, *make_synthetic_pairs(), **SETTINGS).isel(parameter=0)
    for kind in ("local", "projected", "deployed"):
        assert result["gain"].sel(kind=kind) == pytest.approx(1, abs=1e-3)
        assert result["error"].sel(kind=kind) < 1e-2
    assert result["chosen_rank"] == RANK
    assert abs(result["gain"].sel(kind="fixed")) < 0.3
    assert result["gain"].sel(kind="output_only") == pytest.approx(1, abs=0.1)


def test_an_unreadable_response_is_reached_locally_but_not_deployed(linear):
    gain = dynaprobe.measure_geometry(linear, *make_synthetic_pairs(readable=False), **SETTINGS)["gain"].isel(
        parameter=0
    )
    assert gain.sel(kind="local") == pytest.approx(1, abs=1e-3)
    assert abs(gain.sel(kind="deployed")) < 0.1 and abs(gain.sel(kind="output_only")) < 0.1


def test_a_pure_change_of_level_is_recovered_and_has_no_centred_gain(linear):
    a, _ = make_synthetic_pairs()
    b = a + np.hstack([np.zeros((640, CONTEXT)), a[:, :1].repeat(HORIZON, 1)])
    deployed = dynaprobe.measure_geometry(linear, a, b, **SETTINGS).sel(kind="deployed", parameter="change")
    assert deployed["level_gain"] == pytest.approx(1, abs=1e-3)
    assert np.isnan(deployed["gain"]) and "under 1%" in deployed["gain_reason"].item()


def test_the_evaluation_split_decides_nothing(linear):
    a, b = make_synthetic_pairs(readable=False)
    other = b.copy()
    other[-64:] += np.random.default_rng(1).normal(size=(64, CONTEXT + HORIZON))
    first, second = (dynaprobe.fit_edit(linear, a, changed, **SETTINGS) for changed in (b, other))
    assert (first.layer, first.penalty) == (second.layer, second.penalty)
    np.testing.assert_array_equal(first.readout.weights, second.readout.weights)


def test_the_profile_finds_the_synthetic_rank(linear):
    profile = dynaprobe.measure_geometry(linear, *make_synthetic_pairs(), profile=True, **SETTINGS).isel(
        parameter=0
    )
    np.testing.assert_allclose(profile["local_gain"], 1, atol=1e-3)
    np.testing.assert_allclose(profile["small_edit_gain"], 1, atol=1e-3)
    assert (profile["k90"] == 4).all() and not profile["k90_is_lower_bound"].any()
    assert (profile["projected_gain"].sel(rank=2) < 0.9).all()


def build_split_pairs():
    return build_user_pair_dataset(
        *make_synthetic_pairs(), HORIZON, {"discovery": 6, "selection": 1, "evaluation": 1}
    )


def test_the_null_profile_finds_the_rank_of_the_responses():
    result = profile_references(
        build_split_pairs(), profile_discovery=64, profile_evaluation=64, draws=20, seed=0
    )
    assert result["k90_null"].item() == 4  # The first power of two that reaches RANK.
    np.testing.assert_allclose(result["null_gain"].sel(rank=[1, 2, 4])[0], [1 / 3, 2 / 3, 1], atol=0.15)


def test_a_readable_response_is_recovered_at_every_depth(linear):
    dataset = build_split_pairs()
    discovery = Discovery([invert_discovery(linear, dataset, slice(256), damping=1e-8)])
    result = compare_depths(linear, dataset, discovery, ranks=[1, RANK], alpha=1, draws=20, seed=0)
    assert result["depth"].values.tolist() == [0.5, 1]
    np.testing.assert_allclose(result["deployed_gain"], 1, atol=0.03)
    # The baseline's target is divided by each context's deviation, so it is only nearly linear in the state.
    np.testing.assert_allclose(result["output_only_gain"], 1, atol=0.06)
    difference = result["deployed_gain"] - result["output_only_gain"]
    np.testing.assert_allclose(result["deployed_above_output_only"], difference)


def test_chunks_change_nothing(linear):
    chunked = SETTINGS | {"geometry": SETTINGS["geometry"] | {"chunk": 200}}
    unchunked, chunked_result = (
        dynaprobe.measure_geometry(linear, *make_synthetic_pairs(), **settings)
        for settings in (SETTINGS, chunked)
    )
    np.testing.assert_allclose(chunked_result["gain"], unchunked["gain"], atol=1e-4)


def test_shuffled_sliding_pairs_are_evaluated_on_the_last_and_in_blocks(linear):
    rng = np.random.default_rng(0)
    order = rng.permutation(700)
    a, b = rng.normal(size=(2, 731))[:, order[:, None] + np.arange(CONTEXT + HORIZON)]
    result = dynaprobe.measure_geometry(linear, a, b, **SETTINGS)
    np.testing.assert_array_equal(order[result["series"]], np.arange(636, 700))
    assert result["gain_low"].isnull().all() and "2 blocks" in result["gain_reason"].item()
    assert result["deployed_above_fixed_low"].isnull().all()


def test_diagnostics_in_chunks(linear):
    a, b = make_synthetic_pairs()
    dataset = build_user_pair_dataset(a, b, HORIZON, {"discovery": 8, "selection": 1, "evaluation": 1})
    chunks = [
        invert_discovery(linear, dataset, rows, damping=1e-8) for rows in (slice(100), slice(100, None))
    ]
    deployed = dynaprobe.measure_geometry(linear, a, b, **SETTINGS)
    result = diagnose_edits(
        linear, dataset, Discovery(chunks), deployed, damping=1e-8, alpha=0.5, draws=50, seed=0
    )
    gain = result["gain"].isel(parameter=0)
    assert abs(gain.sel(kind="shuffled")) < 0.15
    np.testing.assert_allclose(gain.sel(kind=["damping_tenfold", "discovery_quarter"]), 1, atol=1e-2)
    # The whole state is edited, so the induced change gives B's own forecast.
    assert gain.sel(kind="induced") == pytest.approx(deployed["gain"].sel(kind="matched").item(), abs=1e-4)

    layer = deployed["chosen_layer"].item()
    induced = np.subtract(*(linear.states(x[-64:, :CONTEXT], HORIZON)[layer] for x in (b, a)))
    j = linear.jacobians(a[:1, :CONTEXT], HORIZON)[layer][0]
    fraction = ((induced @ np.linalg.pinv(j) @ j) ** 2).sum(1) / (induced**2).sum(1)
    assert result["row_space_share"].item() == pytest.approx(fraction.mean(), rel=1e-3)
    required = (b - a)[-64:, CONTEXT:] @ np.linalg.pinv(j).T
    cosine = (induced * required).sum(1) / np.linalg.norm(induced, axis=1) / np.linalg.norm(required, axis=1)
    assert result["cosine"].item() == pytest.approx(cosine.mean(), abs=1e-4)


def test_a_saved_edit_moves_new_forecasts_and_fits_no_other_model(linear, ttm, tmp_path):
    a, b = make_synthetic_pairs(count=700)
    dynaprobe.fit_edit(linear, a[:640], b[:640], **SETTINGS).save(tmp_path / "edit.nc")
    edit, new = dynaprobe.DeployedEdit.load(tmp_path / "edit.nc"), a[640:, :CONTEXT]
    change = edit.apply(linear, new, strength=2) - linear.forecast(new, HORIZON)
    np.testing.assert_allclose(change, 2 * (b - a)[640:, CONTEXT:], atol=1e-2)
    with pytest.raises(dynaprobe.DynaprobeError, match="context of 24"):
        edit.apply(ttm, np.arange(512.0)[None])
    other = nn.Sequential(nn.Linear(CONTEXT, 40), nn.Linear(40, 30), nn.Linear(30, HORIZON))
    with pytest.raises(dynaprobe.DynaprobeError, match="other weights"):
        edit.apply(dynaprobe.torch_model(other, other[:2], lambda x, horizon: other(x)), new)


def test_an_edit_has_a_short_repr_and_rejects_weights_that_were_changed_in_place():
    network = nn.Sequential(nn.Linear(CONTEXT, 40), nn.Linear(40, HORIZON))
    model = dynaprobe.torch_model(network, network[:1], lambda x, horizon: network(x))
    a, b = make_synthetic_pairs()
    edit, x = dynaprobe.fit_edit(model, a, b, **SETTINGS), a[:4, :CONTEXT]
    assert repr(edit).endswith("rank=3, context=24, horizon=8)") and len(repr(edit)) < 150
    np.testing.assert_allclose(edit.apply(model, x, strength=0), model.forecast(x, HORIZON), atol=1e-6)
    network[1].weight.data *= 2
    with pytest.raises(dynaprobe.DynaprobeError, match="other weights"):
        edit.apply(model, x)
