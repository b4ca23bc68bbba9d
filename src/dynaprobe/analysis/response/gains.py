"""Measures of how much of a reference response r a forecast change q reproduces.

Changes and responses have shape (..., pair, horizon), and bootstrap weights have shape (draw, pair).
"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.stats.moments import divide_or_nan
from dynaprobe.stats.weighted import compute_weighted_mean

MEASURE_NAMES = {
    "pair_gain": "mean pair gain",
    "gain": "pooled gain",
    "direction": "cosine between the forecast change and the reference response",
    "error": "relative error of the forecast change",
    "orthogonal_error": "relative error orthogonal to the reference response",
    "raw_gain": "pooled gain without centring",
    "level_gain": "pooled gain of the horizon means",
}
MEASURE_LIMITS = {"direction": (-1.0, 1.0), "error": (0.0, np.inf), "orthogonal_error": (0.0, np.inf)}
UNCENTERED_MEASURES = ("raw_gain", "level_gain")

MIN_RELATIVE_RESPONSE = 0.01
SMALL_RESPONSE_REASON = (
    f"the centred reference response is under {MIN_RELATIVE_RESPONSE:.0%} of the context's deviation; "
    "see the raw and level gains"
)


def center_over_horizon(values: Array) -> Array:
    """Subtract each row's mean over the horizon, in float64."""
    values = np.asarray(values, dtype=np.float64)
    return values - values.mean(axis=-1, keepdims=True)


def compute_inner_product(left: Array, right: Array) -> Array:
    """Return the inner product along the last axis."""
    return np.einsum("...h,...h->...", left, right)


def compute_pair_gains(change: Array, reference: Array) -> Array:
    """Return uᵢ = ⟨qᵢ, rᵢ⟩ / ‖rᵢ‖² after centering both over the horizon, shape (..., pair)."""
    q, r = center_over_horizon(change), center_over_horizon(reference)
    return divide_or_nan(compute_inner_product(q, r), compute_inner_product(r, r))


def compute_pooled_gain(change: Array, reference: Array, weights: Array) -> Array:
    """Return Σ⟨q, r⟩ / Σ‖r‖² without centering, under each row of `weights`: (..., draw)."""
    return divide_or_nan(
        _pool_products(change, reference, weights), _pool_products(reference, reference, weights)
    )


def compute_relative_error(change: Array, reference: Array, weights: Array) -> Array:
    """Return √(Σ‖q − r‖² / Σ‖r‖²) without centering, under each row of `weights`: (..., draw)."""
    return _compute_relative_norm(change - reference, reference, weights)


def compute_response_measures(change: Array, reference: Array, weights: Array) -> dict[str, Array]:
    """Return each measure in MEASURE_NAMES, shape (..., draw).

    Args:
        change: The forecast change q, shape (..., pair, horizon).
        reference: The reference response r, which broadcasts against `change`.
        weights: Bootstrap weights, shape (draw, pair).
    """
    change, reference = np.broadcast_arrays(np.asarray(change, np.float64), np.asarray(reference, np.float64))
    q, r = center_over_horizon(change), center_over_horizon(reference)
    pair_gains = compute_pair_gains(change, reference)
    norm_product = np.sqrt(_pool_products(r, r, weights) * _pool_products(q, q, weights))
    orthogonal = q - np.nan_to_num(pair_gains)[..., None] * r
    return {
        "pair_gain": compute_weighted_mean(pair_gains, weights),
        "gain": compute_pooled_gain(q, r, weights),
        "direction": divide_or_nan(_pool_products(q, r, weights), norm_product),
        "error": compute_relative_error(q, r, weights),
        "orthogonal_error": _compute_relative_norm(orthogonal, r, weights),
        "raw_gain": compute_pooled_gain(change, reference, weights),
        "level_gain": compute_pooled_gain(
            change.mean(-1, keepdims=True), reference.mean(-1, keepdims=True), weights
        ),
    }


def has_centered_response(reference: Array, context: Array) -> Array:
    """Return whether the median centered response reaches 1% of the standard deviation of `context`, (pair, time)."""
    relative_size = divide_or_nan(
        center_over_horizon(reference).std(axis=-1), np.asarray(context).std(axis=-1)
    )
    return np.asarray(np.median(relative_size, axis=-1) >= MIN_RELATIVE_RESPONSE)


def _pool_products(left: Array, right: Array, weights: Array) -> Array:
    return compute_weighted_mean(compute_inner_product(left, right), weights)


def _compute_relative_norm(values: Array, reference: Array, weights: Array) -> Array:
    return np.sqrt(
        divide_or_nan(_pool_products(values, values, weights), _pool_products(reference, reference, weights))
    )
