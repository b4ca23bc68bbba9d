"""The subspace and the single direction that the local directions of many series share."""

import numpy as np
import scipy.linalg

from dynaprobe.core.arrays import Array

# For float32 directions, singular values below this fraction of the largest are rounding error.
RANK_TOLERANCE = 1e-6


def compute_leading_vectors(directions: Array, rank: int) -> Array:
    """Return up to `rank` leading right singular vectors of uncentered (series, state) `directions`: (state, rank)."""
    v = directions.astype(np.float64)
    is_wide = v.shape[0] < v.shape[1]
    gram = v @ v.T if is_wide else v.T @ v
    index_range = (max(0, len(gram) - rank), len(gram) - 1)
    energies, vectors = scipy.linalg.eigh(
        gram, subset_by_index=index_range, overwrite_a=True, check_finite=False
    )
    significant = np.flatnonzero(energies > RANK_TOLERANCE**2 * energies[-1])[::-1]
    if not len(significant):
        return np.zeros((v.shape[1], 1), np.float32)
    basis = (
        v.T @ (vectors[:, significant] / np.sqrt(energies[significant]))
        if is_wide
        else vectors[:, significant]
    )
    return basis.astype(np.float32)


def project_directions(directions: Array, basis: Array) -> Array:
    """Project `directions`, (series, state), onto the span of the orthonormal `basis`, (state, rank)."""
    return directions @ basis @ basis.T


def compute_fixed_directions(directions: Array) -> Array:
    """Replace each row of `directions`, (series, state), with the mean of the other rows, at the row's norm.

    Including the row itself in the mean would give the control a spurious gain of about 1/√N.
    """
    leave_one_out = directions.sum(axis=0, dtype=np.float64) - directions
    row_norm, norm = (np.linalg.norm(v, axis=1, keepdims=True) for v in (directions, leave_one_out))
    return leave_one_out * np.divide(row_norm, norm, out=np.zeros_like(norm), where=norm > 0)


def find_sufficient_rank(ranks: Array, projected: Array, local: Array) -> tuple[Array, Array]:
    """Return k90, the smallest rank that retains 90% of the local gain, and whether it is only a lower bound.

    Args:
        ranks: The increasing candidate ranks, shape (rank,).
        projected: The projected gains, shape (..., rank). NaN marks a rank that was not evaluated.
        local: The local gains, shape (...).
    """
    is_sufficient = projected >= 0.9 * local[..., None]
    largest = np.where(np.isnan(projected), 0, ranks).max(axis=-1)
    is_lower_bound = np.asarray(~is_sufficient.any(axis=-1))
    return np.where(is_lower_bound, largest, ranks[is_sufficient.argmax(axis=-1)]), is_lower_bound
