"""Seeding, matched pairs and the layout of the datasets."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import kstest

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import SERIES_BATCH_SIZE, get_dataset_draws, pair_bank, probe_bank
from dynaprobe.laws.catalogue import BUILTIN_LAWS, find_law

SETTINGS = {"seed": 0, "context": 512, "horizon": 64}


def make_pairs(code, count=8, name="pairs", **settings):
    return pair_bank(find_law(code), name, {"test": count}, **SETTINGS | settings)


@pytest.mark.parametrize("code", ["SS", "FD", "AR"])
def test_a_larger_split_starts_with_the_smaller_one(code):
    small = make_pairs(code, 5, futures=4)
    large = pair_bank(
        find_law(code), "pairs", {"other": SERIES_BATCH_SIZE - 2, "test": 9}, futures=4, **SETTINGS
    )
    xr.testing.assert_allclose(
        large.isel(series=slice(SERIES_BATCH_SIZE - 2, SERIES_BATCH_SIZE + 3)), small, rtol=1e-9, atol=1e-12
    )


def test_seeds_laws_datasets_and_splits_share_no_draws():
    datasets = [
        make_pairs("SN"),
        make_pairs("SN", seed=1),
        make_pairs("TW"),
        make_pairs("SN", name="geometry"),
    ]
    datasets.append(probe_bank(find_law("SN"), {"train": 8, "test": 8}, **SETTINGS))
    offsets = np.concatenate([get_dataset_draws(dataset)["offset"] for dataset in datasets])
    assert len(set(offsets)) == 48


def test_a_does_not_depend_on_the_steps():
    xr.testing.assert_identical(make_pairs("SS", steps=["middle"]), make_pairs("SS").sel(step=["middle"]))


def test_draws_are_uniform_on_their_ranges():
    draws = get_dataset_draws(probe_bank(find_law("SN"), {"test": 2000}, seed=0, context=8, horizon=2))
    draws = {**draws, "scale": np.log(draws["scale"])}
    ranges = {"offset": (-2, 2), "scale": (-0.7, 0.7), "sigma": (0.08, 0.12), "phase": (0, 2 * np.pi)}
    for name, (low, high) in (ranges | {"SN": (2 / 64, 3 / 64)}).items():
        assert kstest(draws[name], "uniform", (low, high - low)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("code", "middle"),
    [
        ("SN", [1 / 4096]),
        ("CH", [1 / 2048]),
        ("AR", [0.068]),
        ("SS", [1 / 640, 0.0095]),
        ("FD", [1 / 4096, 2.2, 0.03]),
    ],
)
def test_steps_have_their_sizes_and_keep_b_in_range(code, middle):
    dataset = make_pairs(code, 200, futures=0)
    np.testing.assert_allclose(dataset.delta, np.outer(middle, [0.5, 1, 2]))
    for parameter in find_law(code).parameters:
        highest = (dataset.value + dataset.delta).sel(parameter=parameter.code).max()
        assert parameter.high - 0.05 * parameter.width < highest <= parameter.high


@pytest.mark.parametrize("code", ["LT", "SN", "LS", "RX", "DO", "CH", "AM", "TW", "FD"])
def test_b_differs_from_a_by_the_signal_of_one_parameter(code):
    law, dataset = find_law(code), make_pairs(code)
    a = get_dataset_draws(dataset)
    for parameter in law.codes:
        one = dataset.sel(parameter=parameter, step="large")
        b = {**a, parameter: a[parameter] + one.delta.item()}
        signal_a, signal_b = (law.simulate(draws, np.empty(0), 512, 64) for draws in (a, b))
        change = np.hstack([one.context_b - one.context, one.reference])
        np.testing.assert_allclose(change, a["scale"][:, None] * (signal_b - signal_a), atol=1e-12)


def test_an_autoregressive_pair_shares_its_innovations():
    dataset = make_pairs("AR").sel(parameter="AR", step="large")
    offset, phi = dataset.nuisance.sel(draw="offset").values[:, None], dataset.value.values[:, None]
    a = np.hstack([dataset.context, dataset.future]) - offset
    b = np.hstack([dataset.context_b, dataset.future + dataset.reference]) - offset
    innovations_b = b[:, 1:] - (phi + dataset.delta.item()) * b[:, :-1]
    np.testing.assert_allclose(innovations_b, a[:, 1:] - phi * a[:, :-1], atol=1e-12)


def test_a_higher_drift_adds_a_ramp():
    dataset = make_pairs("RW").sel(parameter="RW", step="middle")
    np.testing.assert_allclose(
        dataset.reference, 0.04 * np.outer(get_dataset_draws(make_pairs("RW"))["scale"], np.arange(513, 577))
    )


def test_gain_weights_match_a_simulation_of_futures():
    dataset = make_pairs("SA", 1, futures=4000).isel(series=0).sel(parameter="SA", step="large")
    offset, scale = dataset.nuisance.values[:2]
    shocks = scale * np.random.default_rng(0).standard_normal((4000, 64))

    def simulate_futures(context, phi):
        x = np.tile(context.values - offset, (4000, 1))[:, -24:]
        for shock in shocks.T:
            x = np.column_stack([x, phi * x[:, -24] + shock])
        return x[:, 24:]

    r = simulate_futures(dataset.context_b, (dataset.value + dataset.delta).item()) - simulate_futures(
        dataset.context, dataset.value.item()
    )
    r -= r.mean(1, keepdims=True)
    expected = (r / (r**2).sum(1, keepdims=True)).mean(0)
    assert np.linalg.norm(dataset.gain_weights - expected) < 0.05 * np.linalg.norm(expected)


def test_only_responses_that_depend_on_the_future_have_gain_weights():
    assert [code for code in BUILTIN_LAWS if "gain_weights" in make_pairs(code, 2)] == ["AR", "SA", "SS"]
    assert "gain_weights" not in make_pairs("SS", futures=0)


def test_the_season_is_the_period():
    dataset = make_pairs("SN")
    assert np.abs(dataset.season - 1 / dataset.value).max() <= 0.5
    assert set(make_pairs("SA").season.values) == {24}
    assert set(make_pairs("LT").season.values) == {1}


def test_a_dataset_survives_netcdf(tmp_path):
    dataset = make_pairs("SS")
    dataset.to_netcdf(tmp_path / "bank.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "bank.nc"), dataset)
    assert all("long_name" in variable.attrs for variable in dataset.variables.values())


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        ("CH", {"context": 32}, 'step of CH.*"context" to at least 33'),
        ("SA", {"context": 24}, '"context" to at least 25'),
        ("SN", {"horizon": 1}, '"horizon" to at least 2'),
        ("SN", {"steps": ["midle"]}, 'Did you mean "middle"'),
        ("SN", {"steps": []}, "Name some of"),
        ("SN", {"count": 0}, "at least one series"),
        ("SN", {"name": "probe"}, "pairs, geometry"),
        ("AR", {"futures": -1}, "redrawn futures"),
    ],
)
def test_invalid_dataset_settings_are_rejected(code, settings, message):
    with pytest.raises(DynaprobeError, match=message):
        make_pairs(code, **settings)
