"""Shapley values of a game whose value is a vector, such as a forecast."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

import numpy as np

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.progress import track_progress

# Maps boolean coalitions of shape (coalition, player) to their values, shape (coalition, output).
type ValueFunction = Callable[[Array], Array]

MAX_EXACT_PLAYERS = 10
DEFAULT_PERMUTATION_COUNT = 64
# Two pairs of permutations are the fewest that give a standard error.
MIN_PERMUTATION_COUNT = 4
PAIRS_PER_BATCH = 4


@dataclass(frozen=True, repr=False)
class ShapleyValues:
    """Shapley values, which sum to `full_value` − `empty_value`.

    Attributes:
        values: Shape (player, output).
        standard_errors: Shape (player, output). They are 0 for exact values.
        empty_value: The value of the empty coalition, shape (output,).
        full_value: The value of the coalition of all players, shape (output,).
        permutation_count: The number of sampled permutations, or 0 for exact values.
    """

    values: Array
    standard_errors: Array
    empty_value: Array
    full_value: Array
    permutation_count: int = 0

    def __repr__(self) -> str:
        return (
            f"ShapleyValues({len(self.values)} players, {'sampled' if self.permutation_count else 'exact'})"
        )


def compute_shapley_values(
    evaluate: ValueFunction,
    player_count: int,
    permutation_count: int = DEFAULT_PERMUTATION_COUNT,
    seed: int = 0,
) -> ShapleyValues:
    """Return exact values for up to `MAX_EXACT_PLAYERS` players, and sampled ones beyond that.

    Args:
        evaluate: The game.
        player_count: The number of players.
        permutation_count: The number of permutations to sample. An odd number is rounded up.
        seed: The seed of those permutations.
    """
    if player_count <= MAX_EXACT_PLAYERS:
        return _enumerate_coalitions(evaluate, player_count)
    return _sample_permutations(evaluate, player_count, (permutation_count + 1) // 2, seed)


def _enumerate_coalitions(evaluate: ValueFunction, player_count: int) -> ShapleyValues:
    bit_masks, player_bits = np.arange(1 << player_count), 1 << np.arange(player_count)
    coalitions = (bit_masks[:, None] & player_bits) > 0
    coalition_values, sizes = evaluate(coalitions), coalitions.sum(1)
    weights = np.array([1 / (player_count * comb(player_count - 1, size)) for size in range(player_count)])
    values = np.empty((player_count, coalition_values.shape[1]))
    for player, bit in enumerate(player_bits):
        subsets = bit_masks[~coalitions[:, player]]
        # Subtracting before weighting gives exactly 0 to a player that changes no value.
        values[player] = weights[sizes[subsets]] @ (
            coalition_values[subsets | bit] - coalition_values[subsets]
        )
    return ShapleyValues(values, np.zeros_like(values), coalition_values[0], coalition_values[-1])


def _sample_permutations(
    evaluate: ValueFunction, player_count: int, pair_count: int, seed: int
) -> ShapleyValues:
    """Average the marginal contributions over pairs of a permutation and its reverse.

    One pair is exact for a game without interactions among more than two players. The pairs are independent, and
    their mean and variance are accumulated with Welford's algorithm.
    """
    stream = create_random_stream(seed, "shapley permutations")
    empty_value, full_value = evaluate(np.repeat([[False], [True]], player_count, 1))
    mean, squared_deviations = np.zeros((2, player_count, len(full_value)))
    for first in track_progress(range(0, pair_count, PAIRS_PER_BATCH), "permutations"):
        batch_size = min(PAIRS_PER_BATCH, pair_count - first)
        forward_ranks = np.array([stream.permutation(player_count) for _ in range(batch_size)])
        ranks = np.concatenate([forward_ranks, player_count - 1 - forward_ranks])
        prefixes = ranks[:, None] < np.arange(1, player_count)[:, None]
        path = np.empty((len(ranks), player_count + 1, len(full_value)))
        path[:, 0], path[:, -1] = empty_value, full_value
        path[:, 1:-1] = evaluate(prefixes.reshape(-1, player_count)).reshape(*prefixes.shape[:2], -1)
        contributions = np.take_along_axis(np.diff(path, axis=1), ranks[..., None], 1)
        pair_means = (contributions[:batch_size] + contributions[batch_size:]) / 2
        for sample_count, sample in enumerate(pair_means, first + 1):
            deviation = sample - mean
            mean += deviation / sample_count
            squared_deviations += deviation * (sample - mean)
    standard_errors = np.sqrt(squared_deviations / (pair_count * (pair_count - 1)))
    return ShapleyValues(mean, standard_errors, empty_value, full_value, 2 * pair_count)
