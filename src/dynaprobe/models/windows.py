"""Validate the context windows of a single forward pass, and standardise them in float64. Imports no torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError


def convert_to_float(values: object, name: str, dtype: DTypeLike = np.float64) -> Array:
    """Return an array, a tensor or a nested list as a float array, with NaN for masked values.

    Args:
        values: The input. A tensor may require gradients and be on any device.
        name: Identifies the input in error messages.
        dtype: The floating-point type of the result.
    """
    try:
        array = np.asarray(_unwrap_arrays(values))
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(dtype, copy=False)
    except (TypeError, ValueError) as error:
        raise DynaprobeError(f"{name} must be an array of real numbers: {error}") from error


def _unwrap_arrays(values: Any) -> Any:
    """Replace tensors and masked arrays, also inside lists, where `np.asarray` would fail or drop the mask."""
    if isinstance(values, np.ma.MaskedArray):
        return values.astype(np.result_type(values, 1.0)).filled(np.nan)
    if isinstance(values, list | tuple):
        return [item if isinstance(item, float) else _unwrap_arrays(item) for item in values]
    return values.detach().cpu().double().numpy() if hasattr(values, "requires_grad") else values


def validate_windows(x: ArrayLike) -> Array:
    """Return `x` as float64 of shape (series, context). Refuse constant and incomplete windows."""
    windows = convert_to_float(x, "The input of shape (series, context)")
    if windows.ndim != 2 or not windows.size:
        raise DynaprobeError(
            f"Expected an array of shape (series, context), got {windows.shape}. Pass one series as x[None]."
        )
    with np.errstate(invalid="ignore"):
        value_range = np.ptp(windows, axis=1)
    for is_invalid, problem in (
        (~np.isfinite(value_range), "has missing (NaN or masked) or infinite values"),
        (value_range == 0, "is constant"),
    ):
        if is_invalid.any():
            raise DynaprobeError(
                f"Series {is_invalid.argmax()} {problem} ({is_invalid.sum()} of {len(windows)} series are "
                "affected). Leave such windows out. To forecast a series that is constant or has gaps, use "
                "predict_quantiles."
            )
    return windows


def build_example_series(context_length: int) -> Array:
    """Return a valid window of shape (1, context_length), for a pass that only measures shapes."""
    return 2 + np.sin(np.arange(context_length))[None]


@dataclass(frozen=True)
class WindowScaler:
    """Each window's mean and standard deviation, shape (series, 1).

    The models' scalers work in float32, and lose a small signal on a large offset.
    """

    mean: Array
    deviation: Array

    @classmethod
    def from_windows(cls, windows: Array, scale_free: bool) -> Self:
        """Fit to `windows`, shape (series, context). Unless `scale_free`, return the identity."""
        if scale_free:
            return cls(windows.mean(1, keepdims=True), windows.std(1, keepdims=True))
        return cls(np.zeros((len(windows), 1)), np.ones((len(windows), 1)))

    def apply(self, windows: Array) -> Array:
        return (windows - self.mean) / self.deviation

    def undo(self, forecast: Array) -> Array:
        return forecast * self.deviation + self.mean
