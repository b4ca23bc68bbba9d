"""Selects and interpolates the quantiles that a network outputs."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError


def find_median_index(native_levels: Sequence[float]) -> int:
    """Return the index of the level 0.5 among a checkpoint's quantile levels."""
    if 0.5 not in native_levels:
        raise DynaprobeError(
            f"This checkpoint forecasts no median, only the levels {list(native_levels)}. "
            "Use a checkpoint with the level 0.5."
        )
    return list(native_levels).index(0.5)


def compute_interpolation_weights(native_levels: Sequence[float], levels: Sequence[float]) -> Array:
    """Return the (native level, level) matrix of linear interpolation, which is constant beyond the outer levels."""
    order = np.argsort(native_levels)
    sorted_levels = np.asarray(native_levels)[order]
    return np.array([np.interp(levels, sorted_levels, order == index) for index in range(len(order))])


def interpolate_levels(quantiles: Tensor, native_levels: Sequence[float], levels: Sequence[float]) -> Tensor:
    """Interpolate `quantiles`, whose last axis has `native_levels`, at `levels`."""
    return quantiles @ quantiles.new_tensor(compute_interpolation_weights(native_levels, levels))


def compute_sample_quantiles(samples: Tensor, levels: Sequence[float]) -> Tensor:
    """Return the quantiles over the last axis, as `torch.quantile` defines them, but for any tensor size."""
    return interpolate_levels(samples.sort().values, np.linspace(0, 1, samples.shape[-1]).tolist(), levels)
