import numpy as np
import pytest

from dynaprobe.studies.shifts.baselines import compute_baseline_features, run_stationarity_tests
from dynaprobe.studies.shifts.datasets import generate_persistence_dataset

# At 5%: Fuller 1976 (with a constant), Kwiatkowski et al. 1992 (level), and Kolmogorov's.
ADF, KPSS, CUSUM = -2.87, 0.463, 1.358


def test_stationarity_tests_have_nominal_size_and_high_power():
    noise = np.random.default_rng(0).normal(size=(1500, 512))
    white, walks = run_stationarity_tests(noise), run_stationarity_tests(noise.cumsum(axis=1))
    assert (walks[:, 0] < ADF).mean() == pytest.approx(0.05, abs=0.015)
    assert (white[:, 1:] > [KPSS, CUSUM, CUSUM]).mean(axis=0) == pytest.approx(0.05, abs=0.017)
    assert (white[:, 0] < ADF).all() and (walks[:, 1] > KPSS).mean() > 0.8


def test_dynamics_of_a_known_window():
    early = np.tile([1.0, -1.0], 32)
    features = compute_baseline_features(np.r_[early, 3 * early + 4][None], stationary=5 + 6 * early[None])[
        "control chart"
    ][0]
    mean, deviation, _, _, jump, _, spread, _, *distances = features
    assert distances == pytest.approx([np.arcsinh(5) - np.arcsinh(2), np.log(2)])
    assert [np.sinh(mean), np.exp(deviation), np.sinh(jump), np.exp(spread)] == pytest.approx(
        [2, 3, 4, 9], rel=1e-5
    )


def test_two_baselines_are_invariant_to_level_and_scale():
    x = np.random.default_rng(0).normal(size=(4, 128))
    before, after = compute_baseline_features(x, x), compute_baseline_features(1e6 + 50 * x, x)
    invariant = [name for name in before if np.allclose(before[name], after[name], atol=1e-5)]
    assert invariant == ["scale-free statistics", "ADF + KPSS + CUSUM"]


@pytest.mark.parametrize("length", [32, 2048])
def test_exploding_and_nearly_flat_windows_give_finite_statistics(length):
    exploding = (
        generate_persistence_dataset(length=length, sizes=[1, 1, 1], seed=0)
        .context.values[-6:]
        .reshape(-1, length)
    )
    steps = np.arange(length)
    degenerate = np.array([steps == 0, steps == length - 1, steps >= length // 2, steps % 2, steps], float)
    assert all(
        abs(features).max() < 1e4
        for features in compute_baseline_features(np.vstack([exploding, degenerate]), degenerate).values()
    )
