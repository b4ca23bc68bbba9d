"""Each law's series against its formula, or against the physics behind it."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.signal import lfilter

from dynaprobe.laws.banks import get_dataset_draws, probe_bank
from dynaprobe.laws.catalogue import find_law

L = 512
T = np.arange(L)
TAU = 2 * np.pi

FORMULAS = {
    "LT": lambda d: d["LT"] * T / L,
    "SN": lambda d: np.sin(TAU * d["SN"] * T + d["phase"]),
    "RX": lambda d: np.exp(-T / d["RX"]),
    "DO": lambda d: np.exp((1j * TAU * d["carrier"] - d["DO"]) * T + 1j * d["phase"]).imag,
    # The phase is the integral of a frequency that rises by c over the context.
    "CH": lambda d: np.sin(
        TAU * np.cumsum((T > 0) * (d["carrier"] + d["CH"] * (T - 0.5) / L), -1) + d["phase"]
    ),
    "AM": lambda d: (
        (1 + d["AM"] * np.sin(TAU * T / 128 + d["envelope_phase"]))
        * np.sin(TAU * d["carrier"] * T + d["phase"])
    ),
    "TW": lambda d: (
        np.sin(TAU * d["TL"] * T + d["low_phase"]) + 0.6 * np.sin(TAU * d["TH"] * T + d["high_phase"])
    ),
}


def draw_standardized_series(code, count, ranges=None):
    dataset = probe_bank(find_law(code, ranges), {"test": count}, seed=0, context=L, horizon=64)
    draws = {name: values[:, None] for name, values in get_dataset_draws(dataset).items()}
    return (dataset.context.values - draws["offset"]) / draws["scale"], draws


def assert_white(noise):
    assert abs(noise.mean()) < 0.02
    assert noise.std() == pytest.approx(1, abs=0.015)
    assert abs((noise[:, 1:] * noise[:, :-1]).mean()) < 0.02


@pytest.mark.parametrize("code", FORMULAS)
def test_a_series_is_its_formula_plus_white_noise(code):
    s, draws = draw_standardized_series(code, 64)
    assert_white((s - FORMULAS[code](draws)) / draws["sigma"])


@pytest.mark.parametrize(("code", "lag"), [("AR", 1), ("SA", 24)])
def test_an_autoregression_is_stationary_with_unit_innovations(code, lag):
    s, draws = draw_standardized_series(code, 1024)
    assert_white(s[:, lag:] - draws[code] * s[:, :-lag])
    assert (s[:, :1] ** 2 * (1 - draws[code] ** 2)).mean() == pytest.approx(1, abs=0.15)


def test_a_random_walk_starts_from_zero():
    s, draws = draw_standardized_series("RW", 256)
    steps = np.diff(s, prepend=0) - draws["RW"]
    assert_white(steps)
    assert steps[:, 0].std() == pytest.approx(1, abs=0.15)


def test_the_state_space_autocovariance_is_a_damped_cosine():
    s, draws = draw_standardized_series("SS", 512)
    for lag in (0, 1, 6, 13, 26):
        expected = draws["SR"] ** lag * np.cos(TAU * draws["SC"] * lag) + (lag == 0) * draws["sigma"] ** 2
        assert (s[:, lag:] * s[:, : L - lag]).mean() == pytest.approx(expected.mean(), abs=0.04)


def test_a_level_shift_comes_at_any_step_of_the_middle_half():
    draws = {"LS": np.ones(1000), "onset_quantile": np.arange(1000) / 1000}
    signal = find_law("LS").simulate(draws, np.empty(0), 30, 8)
    assert set(signal.argmax(1)) == set(range(8, 23))
    assert (np.diff(signal) >= 0).all()


def test_forced_diffusion_solves_the_heat_equation():
    period, diffusion_time, duty, cells, substeps = 40, 9.0, 0.3, 60, 20
    # A rod of unit length in finite volumes: held at the forcing on the left, insulated on the right.
    laplacian = np.eye(cells, k=1) + np.eye(cells, k=-1) - 2 * np.eye(cells)
    laplacian[0, 0], laplacian[-1, -1] = -3, -1
    decay = expm(laplacian * cells**2 / diffusion_time / substeps)
    temperature, far_end = np.zeros(cells), []
    for t in np.arange(6 * period * substeps) / substeps:
        far_end.append(temperature[-1])
        forcing = 1.0 if abs(((t + 0.5 / substeps) / period + 0.5) % 1 - 0.5) < duty / 2 else -1.0
        temperature = forcing + decay @ (temperature - forcing)
    spectrum = np.fft.rfft(far_end[-period * substeps :])
    spectrum[0] = spectrum[6:] = 0

    draws = {"WC": 1 / period, "WD": diffusion_time, "WU": duty, "phase": 0.0}
    signal = find_law("FD").simulate({k: np.array([v]) for k, v in draws.items()}, np.empty(0), period, 0)
    np.testing.assert_allclose(signal[0], np.fft.irfft(spectrum)[::substeps], atol=1e-3)


def test_the_state_space_recursion_matches_a_linear_filter():
    law = find_law("SS")
    shocks = law.draw_shocks(np.random.default_rng(0), 100)
    u = lfilter([1], [1, -0.97 * np.exp(1j * TAU * 0.04)], shocks)
    signal = law.simulate({"SC": np.array([0.04]), "SR": np.array([0.97])}, shocks[None], 80, 20)
    np.testing.assert_allclose(signal[0], np.sqrt(1 - 0.97**2) * u.real[1024:], atol=1e-12)
