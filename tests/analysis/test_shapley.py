"""Shapley values of games whose values are known in closed form."""

import numpy as np

from dynaprobe.analysis.attribution.shapley import compute_shapley_values


def test_glove_game_has_its_textbook_values():
    def evaluate(coalitions):
        return (coalitions[:, :2].any(1) & coalitions[:, 2])[:, None] * np.array([1.0, -6.0])

    result = compute_shapley_values(evaluate, 4)
    np.testing.assert_allclose(result.values, np.outer([1 / 6, 1 / 6, 2 / 3, 0], [1, -6]))
    assert not result.values[3].any() and not result.standard_errors.any()


def test_ten_players_are_enumerated_and_eleven_are_sampled():
    def evaluate(coalitions):
        return coalitions[:, :3].all(1, keepdims=True).astype(float)

    assert compute_shapley_values(evaluate, 10).permutation_count == 0
    assert compute_shapley_values(evaluate, 11, 7).permutation_count == 8


def test_sampling_is_exact_for_pairwise_interactions():
    interactions = np.random.default_rng(0).normal(size=(12, 12))
    result = compute_shapley_values(lambda x: np.einsum("ci,ij,cj->c", x, interactions, x)[:, None], 12, 4)
    np.testing.assert_allclose(result.values[:, 0], (interactions.sum(0) + interactions.sum(1)) / 2)
    np.testing.assert_allclose(result.standard_errors, 0, atol=1e-12)


def test_standard_errors_match_the_unanimity_game():
    """A member is last in one permutation of a pair with probability 2/3, and then gets 1/2."""
    batch_sizes = []

    def evaluate(coalitions):
        batch_sizes.append(len(coalitions))
        return coalitions[:, :3].all(1, keepdims=True).astype(float)

    result = compute_shapley_values(evaluate, 12, 2000)
    expected_error = 0.5 * np.sqrt(2 / 9 / 1000)
    np.testing.assert_allclose(result.standard_errors[:3], expected_error, rtol=0.06)
    np.testing.assert_allclose(result.values[:3], 1 / 3, atol=3 * expected_error)
    np.testing.assert_allclose(result.values.sum(), 1)
    assert not result.values[3:].any() and max(batch_sizes) < 100
