"""The conditional reference and the state-only forecaster."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import softmax
from scipy.stats import truncnorm

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import get_dataset_draws, pair_bank, probe_bank
from dynaprobe.laws.catalogue import BUILTIN_LAWS, find_law
from dynaprobe.laws.reference import observe, oracle_forecast, pair_reference, probe_reference

SETTINGS = {"seed": 0, "context": 512, "horizon": 64}
PARAMETERS = [(law, code) for law in BUILTIN_LAWS for code in find_law(law).codes]
LEAD_TIMES = np.arange(64)


def make_reference(code, count=4, **settings):
    law = find_law(code)
    dataset = pair_bank(law, "pairs", {"test": count}, **SETTINGS | settings)
    return dataset, pair_reference(law, dataset, split="test")


def is_standard(scores):
    return abs(scores.mean()) < 0.2 and 0.72 < (scores**2).mean() < 1.3


@pytest.mark.parametrize(("code", "parameter"), PARAMETERS)
def test_the_posterior_is_calibrated_unless_the_noise_is_wrong(code, parameter):
    """Whatever its shape, the truth minus its mean, over its deviation, has mean 0 and variance 1."""
    law = find_law(code)
    dataset = probe_bank(law, {"test": 300}, **SETTINGS)
    posterior = observe(
        law, dataset, parameter, dataset.context.values[None], horizon=1, noise_factors=(1, 0.5, 8)
    )
    calibrated, *misinformed = (
        get_dataset_draws(dataset)[parameter] - posterior.mean[:, 0]
    ) / posterior.deviation[:, 0]
    assert is_standard(calibrated)
    assert not all(map(is_standard, misinformed))


@pytest.mark.parametrize(("code", "parameter"), [("SN", "SN"), ("FD", "WC"), ("AR", "AR"), ("SS", "SR")])
def test_the_posterior_matches_a_dense_grid(code, parameter):
    law = find_law(code)
    dataset = probe_bank(law, {"test": 2}, seed=1, context=128, horizon=64)
    unknown, draws = law.parameters[law.codes.index(parameter)], get_dataset_draws(dataset)
    grid = unknown.low + unknown.width * (np.arange(4000) + 0.5) / 4000
    draws = {name: values[:, None] for name, values in draws.items()} | {parameter: np.tile(grid, (2, 1))}
    histories = (dataset.context.values - draws["offset"]) / draws["scale"]
    log_likelihood, forecast = law.explain(draws, histories[None], np.ones(1), 64)
    weights = softmax(log_likelihood[0, 0], axis=-1)
    expected = draws["offset"] + draws["scale"] * (weights[..., None] * forecast).sum(-2).reshape(2, 64)
    actual = oracle_forecast(law, dataset, parameter, dataset.context.values, horizon=64)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_drift_posterior_is_a_truncated_normal():
    law = find_law("RW")
    dataset = probe_bank(law, {"train": 3, "test": 200}, **SETTINGS)
    test = dataset.isel(series=slice(3, None))
    draws = get_dataset_draws(test)
    center, width = (test.context.values[:, -1] - draws["offset"]) / draws["scale"] / 512, 512**-0.5
    expected = truncnorm((-0.2 - center) / width, (0.2 - center) / width, center, width).mean()
    result = probe_reference(law, dataset)
    np.testing.assert_allclose(result.posterior_mean[:, 0], expected, atol=1e-8)
    assert result.r_star.item() == pytest.approx(np.corrcoef(expected, draws["RW"])[0, 1])


@pytest.mark.parametrize("code", BUILTIN_LAWS)
def test_every_law_works_at_other_lengths(code):
    dataset, result = make_reference(code, context=101, horizon=150)
    assert result.oracle_change.shape == (1, *dataset.reference.shape)
    assert np.isfinite(result.oracle_change + result.oracle_forecast + result.state_only_change).all()


@pytest.mark.parametrize("code", ["SN", "CH", "TW", "FD"])
def test_the_observer_reproduces_a_deterministic_response(code):
    dataset, result = make_reference(code, 16)
    error = ((result.oracle_change - dataset.reference) ** 2).sum(["series", "horizon"])
    assert (error < 0.01 * (dataset.reference**2).sum(["series", "horizon"])).all()
    noise = (result.oracle_forecast - dataset.future) / dataset.nuisance.sel(draw=["scale", "sigma"]).prod(
        "draw"
    )
    assert noise.std() == pytest.approx(1, abs=0.1)


def test_the_change_is_the_difference_of_two_forecasts(tmp_path):
    law = find_law("SS")
    dataset = pair_bank(law, "geometry", {"discovery": 3, "evaluation": 4}, steps=["middle"], **SETTINGS)
    dataset.to_netcdf(tmp_path / "bank.nc")
    with xr.open_dataset(tmp_path / "bank.nc") as stored:
        result = pair_reference(law, stored, split="evaluation", noise_factors=(2.0, 1.0))
    dataset = dataset.isel(series=slice(3, None))
    a, b = (
        oracle_forecast(law, dataset, "SR", x, horizon=64) for x in (dataset.context, dataset.context_b[1, 0])
    )
    np.testing.assert_allclose(result.oracle_forecast[1], a, atol=1e-4)
    np.testing.assert_allclose(result.oracle_change[1, 1, 0], b - a, atol=1e-4)
    assert np.abs(result.oracle_change[0, 1, 0] - (b - a)).max() > 1e-2


def compute_tone_change(frequency, phase, delta):
    """Return a tone advanced by the phase that δ accumulates over the context, minus the original tone."""
    angle = 2 * np.pi * frequency * (512 + LEAD_TIMES) + phase
    return np.sin(angle + 2 * np.pi * delta * 512) - np.sin(angle)


@pytest.mark.parametrize(
    ("code", "parameter", "expected"),
    [
        ("SN", "SN", lambda d, delta: compute_tone_change(d["SN"], d["phase"], delta)),
        ("TW", "TH", lambda d, delta: 0.6 * compute_tone_change(d["TH"], d["high_phase"], delta)),
        (
            "RX",
            "RX",
            lambda d, delta: (
                np.exp(-LEAD_TIMES / d["RX"]) * (np.exp(-512 / (d["RX"] + delta)) - np.exp(-512 / d["RX"]))
            ),
        ),
        ("LT", "LT", lambda d, delta: delta + 0 * LEAD_TIMES),
        ("RW", "RW", lambda d, delta: 512 * delta + 0 * LEAD_TIMES),
        ("AM", "AM", lambda d, delta: 0 * LEAD_TIMES),
        ("FD", "WD", lambda d, delta: 0 * LEAD_TIMES),
        ("FD", "WU", lambda d, delta: 0 * LEAD_TIMES),
    ],
)
def test_the_state_only_change_has_its_closed_form(code, parameter, expected):
    dataset, result = make_reference(code)
    draws = {name: values[:, None] for name, values in get_dataset_draws(dataset).items()}
    at = {"parameter": parameter, "step": "large"}
    change = draws["scale"] * expected(draws, dataset.delta.sel(at).item())
    np.testing.assert_allclose(result.state_only_change.sel(at), change, atol=1e-9)


@pytest.mark.parametrize("code", ["LS", "DO", "CH", "TW"])
def test_the_state_only_forecast_starts_where_b_is(code):
    dataset, result = make_reference(code)
    np.testing.assert_allclose(result.state_only_change[..., 0], dataset.reference[..., 0], atol=1e-9)


def test_a_state_only_autoregression_decays_at_the_old_rate():
    dataset, result = make_reference("AR")
    gap = (dataset.context_b - dataset.context).values[..., -1:]
    np.testing.assert_allclose(
        result.state_only_change, gap * dataset.value.values ** (LEAD_TIMES + 1), atol=1e-12
    )


def test_a_request_that_does_not_match_the_dataset_is_rejected():
    law = find_law("SN")
    dataset = pair_bank(law, "pairs", {"test": 4}, **SETTINGS)
    for message, request in {
        "not drawn from law TW": lambda: pair_reference(find_law("TW"), dataset, split="test"),
        "outside the law's range": lambda: pair_reference(
            find_law("SN", {"SN": [0.1, 0.2]}), dataset, split="test"
        ),
        "Unknown split": lambda: pair_reference(law, dataset, split="evaluation"),
        "holds no pairs": lambda: pair_reference(law, dataset.drop_vars("context_b"), split="test"),
        "noise factors": lambda: pair_reference(law, dataset, split="test", noise_factors=[0]),
        "one finite context": lambda: oracle_forecast(law, dataset, "SN", dataset.context[:2], horizon=64),
    }.items():
        with pytest.raises(DynaprobeError, match=message):
            request()
