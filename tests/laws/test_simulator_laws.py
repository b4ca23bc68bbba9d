"""Laws without a likelihood, and the three chaotic systems against their known values."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dynaprobe
from dynaprobe import BlackBox, DeterministicLaw, DynaprobeError, Parameter, SimulatorLaw
from dynaprobe.laws.banks import pair_bank, probe_bank
from dynaprobe.laws.builtin.logistic_map import iterate_logistic_map
from dynaprobe.laws.builtin.lorenz import integrate_lorenz
from dynaprobe.laws.builtin.mackey_glass import integrate_mackey_glass
from dynaprobe.laws.catalogue import find_law
from dynaprobe.laws.reference import probe_reference

LENGTHS = {"context": 32, "horizon": 8}


def simulate_drifting_walk(draws, length, rng):
    return np.cumsum(draws["drift"] + 0.01 * rng.standard_normal(length))


def build_law(simulator=simulate_drifting_walk):
    return SimulatorLaw(
        code="DW", name="walk", parameters=[Parameter("drift", "drift", 0, 1)], simulator=simulator
    )


def test_the_logistic_map_has_its_closed_form_and_its_two_cycle():
    u = iterate_logistic_map(np.array([4.0, 3.2]), np.array([np.sin(0.3) ** 2, 0.4]), 200)
    np.testing.assert_allclose(u[0, :20], np.sin(0.3 * 2.0 ** np.arange(20)) ** 2, atol=1e-8)
    np.testing.assert_allclose(np.sort(u[1, -2:]), (4.2 + np.array([-1, 1]) * np.sqrt(0.2 * 4.2)) / 6.4)


def test_the_lorenz_system_matches_scipy_and_reaches_its_fixed_point():
    def compute_derivative(t, y):
        return [10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]

    u = integrate_lorenz(np.array([28.0, 10.0]), np.ones((3, 2)), 500)
    expected = solve_ivp(compute_derivative, (0, 2), [1, 1, 1], t_eval=np.arange(40) / 20, rtol=1e-9).y[0]
    np.testing.assert_allclose(u[0, :40], expected, atol=5e-3)
    assert abs(u[1, -1]) == pytest.approx(np.sqrt(8 / 3 * 9), abs=1e-4)


def test_mackey_glass_has_its_first_interval_and_its_hopf_bifurcation():
    # Linearized at u = 1, u′ = −0.4·u(t − τ) − 0.1·u(t), which loses stability at this delay and frequency.
    frequency = np.sqrt(0.4**2 - 0.1**2)
    critical_delay = np.arccos(-0.1 / 0.4) / frequency
    delays = np.array([17, 0.99 * critical_delay, 1.01 * critical_delay])
    u = integrate_mackey_glass(delays, np.array([1.2, 1.001, 1.001]), 600)
    asymptote = 2 * 1.2 / (1 + 1.2**10)
    np.testing.assert_allclose(
        u[0, :18], asymptote + (1.2 - asymptote) * np.exp(-0.1 * np.arange(18)), atol=1e-4
    )
    growth = u[1:, 500:].std(axis=1) / u[1:, 100:200].std(axis=1)
    assert growth[0] < 1 < growth[1]
    assert 2 * np.pi * np.abs(np.fft.rfft(u[1] - 1, 8192)).argmax() / 8192 == pytest.approx(
        frequency, rel=0.02
    )


@pytest.mark.parametrize("code", ["LM", "LZ", "MG"])
def test_a_chaotic_law_has_a_signal_of_order_one_and_no_reference(code):
    law = find_law(code)
    dataset = probe_bank(law, {"test": 8}, seed=0, context=128, horizon=8)
    deviation = dataset["context"].std("time") / dataset["nuisance"].sel(draw="scale")
    assert ((deviation > 0.3) & (deviation < 2)).all()
    assert probe_reference(law, dataset)["r_star"].isnull().all()


def test_both_series_of_a_pair_share_the_random_numbers():
    pairs = pair_bank(build_law(), "pairs", {"test": 4}, seed=0, **LENGTHS)
    change = pairs["reference"] / pairs["delta"] / pairs["nuisance"].sel(draw="scale")
    np.testing.assert_allclose(change, np.broadcast_to(np.arange(33, 41), change.shape))


def test_a_simulator_gets_gains_and_reasons_for_the_normalized_scores():
    model = BlackBox(lambda x, horizon: (x[-1] - x[0]) / (len(x) - 1) * np.arange(horizon))
    result = dynaprobe.measure_response(model, build_law(), pairs={"count": 8}, **LENGTHS)
    np.testing.assert_allclose(result["gain"], 1)
    for name in ("response", "state_only", "state_matched_response"):
        assert result[name].isnull().all() and result[f"{name}_reason"].item()


def test_a_simulator_gets_a_probe_correlation_and_a_deployed_gain():
    from torch import manual_seed, nn

    manual_seed(0)
    network = nn.Sequential(nn.Linear(32, 40), nn.Linear(40, 8))
    model = dynaprobe.torch_model(network, network[:1], lambda x, horizon: network(x))
    probe = dynaprobe.measure_accessibility(
        model, build_law(), probe={"train": 64, "validation": 16, "test": 32}, **LENGTHS
    )
    # A linear probe reads drift × scale, whose correlation with the drift is 0.78.
    assert probe["probe_r"].item() == pytest.approx(0.78, abs=0.12)
    assert probe["accessibility"].isnull().all() and "probe_r" in probe["accessibility_reason"].item()
    sizes = {"discovery": 32, "selection": 8, "evaluation": 32}
    edits = dynaprobe.measure_geometry(model, build_law(), geometry=sizes, **LENGTHS)
    assert edits["gain"].sel(kind="local").item() == pytest.approx(1, abs=0.02)
    assert (
        edits["net_recovery"].isnull().all()
        and "conditional reference" in edits["net_recovery_reason"].item()
    )


def test_a_chaotic_signal_of_time_has_no_reference():
    def compute_signal(t, draws, context):
        u = [np.full_like(draws["rate"], 0.3)]
        for _ in range(t.shape[-1] - 1):
            u.append(draws["rate"] * u[-1] * (1 - u[-1]))
        return np.concatenate(u, axis=-1)

    law = DeterministicLaw(
        code="LG", name="map", parameters=[Parameter("rate", "rate", 3.7, 4)], signal=compute_signal
    )
    dataset = probe_bank(law, {"test": 64}, seed=0, context=64, horizon=8)
    assert probe_reference(law, dataset)["r_star"].isnull().all()


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda draws, length: np.zeros(length), r"simulator\(draws, length, rng\)"),
        (lambda draws, length, rng: np.zeros((length, 3)), r"shape \(40,\); got float64 of shape \(40, 3\)"),
        (lambda draws, length, rng: np.full(length, np.inf), "not finite for drift="),
        (lambda draws, length, rng: np.random.default_rng().random(length), "from its argument rng"),
    ],
)
def test_an_invalid_simulator_is_rejected(simulator, message):
    with pytest.raises(DynaprobeError, match=message):
        probe_bank(build_law(simulator), {"test": 4}, seed=0, **LENGTHS)
