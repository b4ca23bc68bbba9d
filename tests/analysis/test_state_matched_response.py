"""State-matched pairs separate a forecaster that uses a parameter from one that tracks only the state."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import dynaprobe
from dynaprobe import BlackBox, DeterministicLaw, DynaprobeError, Parameter
from dynaprobe.analysis.response.state_matched import measure_state_matched_response
from dynaprobe.laws.bands import build_band_laws
from dynaprobe.laws.catalogue import find_law
from dynaprobe.laws.sampling import draw_sample
from dynaprobe.laws.state_matching import generate_state_matched_pairs

CONTEXT, HORIZON, COUNT = 128, 16, 8
LENGTHS = {"context": CONTEXT, "horizon": HORIZON}


def generate_pairs(law, count=COUNT):
    return generate_state_matched_pairs(law, seed=0, count=count, **LENGTHS)


def draw_series_a(law, pairs):
    labels = [("state-matched", "test", index) for index in range(pairs.sizes["series"])]
    return draw_sample(law, labels, seed=0, headroom=pairs["delta"].values, **LENGTHS)


def score_forecaster(forecast, pairs):
    return measure_state_matched_response(BlackBox(forecast), pairs, draws=20, seed=0)


def forecast_fitted_sinusoid(x, horizon):
    """Fit frequency, phase and offset by least squares."""

    def fit_frequency(frequency):
        angle = 2 * np.pi * frequency * np.arange(len(x) + horizon)
        design = np.column_stack([np.sin(angle), np.cos(angle), np.ones_like(angle)])
        return design @ np.linalg.lstsq(design[: len(x)], x)[0]

    peak = np.abs(np.fft.rfft(x - x.mean(), 8 * len(x))).argmax() / (8 * len(x))
    bounds = (peak - 0.3 / len(x), peak + 0.3 / len(x))
    best = minimize_scalar(
        lambda f: np.square(fit_frequency(f)[: len(x)] - x).sum(), bounds=bounds, options={"xatol": 1e-7}
    )
    return fit_frequency(best.x)[len(x) :]


@pytest.mark.parametrize("code", ["LT", "SN", "AR", "SA", "RW", "LS", "RX", "DO", "CH", "TW"])
def test_the_last_observation_is_equal_in_both_series(code):
    pairs = generate_pairs(find_law(code))
    difference = (pairs["context_b"] - pairs["context"]).values
    state_size = 24 if code == "SA" else 1
    np.testing.assert_allclose(difference[..., -state_size:], 0, atol=1e-9)
    assert (np.abs(difference).max(-1) > 1e-2).all()


def test_the_chirp_also_has_an_equal_instantaneous_frequency():
    pairs = generate_pairs(find_law("CH"))
    # The phases differ by π·δ·k²/L at k steps before the last.
    bound = np.pi * pairs["delta"].item() * np.arange(CONTEXT)[::-1] ** 2 / CONTEXT
    assert (np.abs(pairs["context_b"] - pairs["context"]) / pairs["scale"] <= bound + 1e-9).all()


@pytest.mark.parametrize("code", ["AR", "SA", "SS"])
def test_a_recursion_with_the_parameter_of_a_forecasts_both_series_equally(code):
    law = find_law(code)
    pairs = generate_pairs(law)
    a = draw_series_a(law, pairs).draws
    for parameter, context_b in zip(law.codes, pairs["context_b"].values, strict=True):
        histories = (np.stack([pairs["context"], context_b]) - a["offset"][:, None]) / a["scale"][:, None]
        np.testing.assert_allclose(
            law.compute_state_only_change(parameter, a, a, histories, HORIZON), 0, atol=1e-8
        )


def test_the_matched_autoregression_has_the_higher_coefficient():
    law = find_law("AR")
    pairs = generate_pairs(law, 64)
    a = draw_series_a(law, pairs).draws
    s = pairs["context_b"].values[0] - a["offset"][:, None]
    estimate = np.vecdot(s[:, 1:], s[:, :-1]) / np.vecdot(s[:, :-1], s[:, :-1])
    assert (estimate - a["AR"]).mean() == pytest.approx(pairs["delta"].item(), abs=0.03)


def test_a_state_only_forecaster_scores_zero_and_has_unit_error():
    result = score_forecaster(
        lambda x, horizon: x[-1] * 0.7 ** np.arange(horizon), generate_pairs(find_law("AR"))
    )
    assert result["state_matched_response"].item() == pytest.approx(0, abs=1e-6)
    assert result["state_matched_error"].item() == pytest.approx(1)


def test_the_sinusoids_diverge_from_an_equal_phase():
    law = find_law("SN")
    pairs = generate_pairs(law)
    a = draw_series_a(law, pairs).draws

    frequency_b, t = a["SN"] + pairs["delta"].item(), np.arange(1, HORIZON + 1)
    phase = (2 * np.pi * a["SN"] * (CONTEXT - 1) + a["phase"])[:, None]
    expected = np.sin(phase + 2 * np.pi * frequency_b[:, None] * t) - np.sin(
        phase + 2 * np.pi * a["SN"][:, None] * t
    )
    np.testing.assert_allclose(pairs["oracle_change"][0] / pairs["scale"], expected, atol=0.08)


@pytest.mark.parametrize(
    ("code", "forecast"),
    [
        ("SN", forecast_fitted_sinusoid),
        ("LT", lambda x, horizon: np.polyfit(np.arange(len(x)), x, 1)[0] * np.arange(horizon)),
    ],
)
def test_a_least_squares_fit_of_the_law_scores_one(code, forecast):
    result = score_forecaster(forecast, generate_pairs(find_law(code), 16))
    assert result["state_matched_response"].item() == pytest.approx(1, abs=0.05)


def test_the_conditional_reference_scores_one_and_has_no_error():
    pairs = generate_pairs(find_law("FD"))
    contexts, changes = (pairs[name].values.reshape(3 * COUNT, -1) for name in ("context_b", "oracle_change"))

    def forecast_reference(x, horizon):
        return changes[np.isclose(contexts, x).all(1)].sum(0)

    result = score_forecaster(forecast_reference, pairs)
    np.testing.assert_allclose(result["state_matched_response"], 1)
    np.testing.assert_allclose(result["state_matched_error"], 0, atol=1e-6)


def test_a_level_shift_has_no_response_at_an_equal_level():
    result = score_forecaster(lambda x, horizon: np.zeros(horizon), generate_pairs(find_law("LS")))
    assert result["state_matched_response"].isnull().all()
    assert "at an equal state" in result["state_matched_response_reason"].item()


def build_pulse_law(**options):
    return DeterministicLaw(
        code="PU",
        name="pulse train",
        parameters=[
            Parameter("PF", "frequency", 1 / 32, 2 / 32, is_frequency=True),
            Parameter("PS", "sharpness", 1, 4),
        ],
        nuisance={"phase": (0, 2 * np.pi)},
        signal=lambda t, d, context: np.exp(d["PS"] * (np.cos(2 * np.pi * d["PF"] * t + d["phase"]) - 1)),
        **options,
    )


def test_a_user_law_is_matched_where_its_parameter_rescales_time():
    model = BlackBox(lambda x, horizon: x[-1] * np.arange(horizon))
    result = dynaprobe.measure_response(model, build_pulse_law(), pairs={"count": COUNT}, **LENGTHS)
    assert result["state_matched_response"].sel(parameter="PF") == pytest.approx(0, abs=1e-6)
    assert result["state_matched_response"].sel(parameter="PS").isnull()
    assert "matched_draws" in result["state_matched_response_reason"].sel(parameter="PS").item()


@pytest.mark.parametrize("draws", [{"PF": 0.1}, {"unknown": 0.0}, {"phase": np.nan}, None])
def test_invalid_matched_draws_are_rejected(draws):
    with pytest.raises(DynaprobeError, match="matched_draws of law PU"):
        generate_pairs(build_pulse_law(matched_draws=lambda a, b, context: draws))


def test_the_spectrum_shows_the_band_that_a_forecaster_follows(round_trip):
    def forecast_long_periods(x, horizon):
        is_long = np.abs(np.fft.rfft(x - x.mean())).argmax() < len(x) / 12
        return forecast_fitted_sinusoid(x, horizon) * is_long

    spectrum = {"periods": [32, 6], "count": COUNT}
    result = round_trip(
        dynaprobe.measure_spectrum(BlackBox(forecast_long_periods), spectrum=spectrum, **LENGTHS)
    )
    assert result["period"].values.tolist() == [6, 32]
    for name in ("response", "state_matched_response"):
        np.testing.assert_allclose(result[name], [0, 1], atol=0.06)
    assert result["accessibility"].isnull().all() and result["accessibility_reason"].values.all()


def test_the_default_periods_span_the_context_and_a_longer_one_is_rejected():
    assert list(build_band_laws(None, 20)) == [4, 5, 6, 7, 8, 10, 12, 14, 16, 20]
    with pytest.raises(DynaprobeError, match="exceeds the context of 20"):
        build_band_laws([21], 20)
