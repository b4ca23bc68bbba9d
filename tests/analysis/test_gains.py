import numpy as np
import pytest

from dynaprobe.analysis.response.gains import (
    MEASURE_NAMES,
    center_over_horizon,
    compute_pair_gains,
    compute_response_measures,
    has_centered_response,
)
from dynaprobe.stats.intervals import draw_bootstrap_weights

rng = np.random.default_rng(0)
REFERENCE = rng.normal(size=(40, 16)) * rng.uniform(0.1, 3, (40, 1))
CHANGE = 0.5 * REFERENCE + rng.normal(size=(40, 16))


def compute_estimates(change, reference=REFERENCE):
    measures = compute_response_measures(change, reference, np.ones((1, len(reference))))
    return {name: values.item() for name, values in measures.items()}


def test_the_true_future_has_gain_one_and_no_error():
    assert compute_estimates(REFERENCE) == pytest.approx(
        {name: float("error" not in name) for name in MEASURE_NAMES}
    )


def test_no_change_has_gain_zero_error_one_and_no_direction():
    expected = dict.fromkeys(MEASURE_NAMES, 0.0) | {"error": 1.0, "direction": np.nan}
    assert compute_estimates(0 * REFERENCE) == pytest.approx(expected, nan_ok=True)


def test_a_case_worked_by_hand():
    # Centred, r = (1, −1), (2, −2) and q = (1, −1), (0, 0); the levels are 1, 1 and 3, 0.
    result = compute_estimates(np.array([[4, 2], [0, 0]]), np.array([[2, 0], [3, -1]]))
    assert result == pytest.approx(
        {
            "pair_gain": 1 / 2,
            "gain": 2 / 10,
            "direction": 2 / 20**0.5,
            "error": (8 / 10) ** 0.5,
            "orthogonal_error": 0,
            "raw_gain": 8 / 14,
            "level_gain": 3 / 2,
        }
    )


def test_the_error_splits_into_parallel_and_orthogonal_parts():
    result, energy = compute_estimates(CHANGE), (center_over_horizon(REFERENCE) ** 2).sum(axis=1)
    parallel = np.average((compute_pair_gains(CHANGE, REFERENCE) - 1) ** 2, weights=energy)
    assert result["error"] ** 2 == pytest.approx(parallel + result["orthogonal_error"] ** 2)


def test_a_draw_is_the_measure_of_the_resampled_pairs():
    weights = draw_bootstrap_weights(40, draws=3, seed=0)
    measures = compute_response_measures(np.stack([REFERENCE, CHANGE]), REFERENCE, weights)
    rows = np.repeat(np.arange(40), weights[2].astype(int))
    result = {name: values[1, 2] for name, values in measures.items()}
    assert result == pytest.approx(compute_estimates(CHANGE[rows], REFERENCE[rows]))


def test_a_response_has_meaning_from_one_percent_of_the_context():
    wave = np.tile([1.0, -1.0], (5, 8))
    references = np.stack([0.009 * 7 * wave + 100, 0.011 * 7 * wave])
    assert has_centered_response(references, 7 * wave).tolist() == [False, True]
