"""The train, validation and test splits of a probe, and access to the features of each layer."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError

# Features of shape (..., series, feature) by layer name. A DataArray may be lazy: only indexed slices are read.
LayerFeatures = Mapping[str, Array | xr.DataArray]


class Splits(NamedTuple):
    """The row indices of each split."""

    train: Array
    validation: Array
    test: Array

    @classmethod
    def from_labels(cls, labels: Array) -> Self:
        """Group row indices by `labels`, which holds "train", "validation" or "test" for each series."""
        splits = cls(*(np.flatnonzero(np.asarray(labels) == name) for name in cls._fields))
        for name, rows in zip(cls._fields, splits, strict=True):
            if len(rows) < 2:
                raise DynaprobeError(
                    f"The {name} split has {len(rows)} series; a probe needs at least 2. Raise its size."
                )
        return splits


def shuffle_labels(labels: Array, seed: int, split: str) -> Array:
    """Permute one split's labels along the first axis. On such labels, a probe without a leak scores at chance."""
    return create_random_stream(seed, "shuffled labels", split).permutation(labels)


def get_layer_names(features: LayerFeatures) -> list[str]:
    """Return the layer names in `features`, or raise an error if there are none."""
    if not features:
        raise DynaprobeError("There are no layers to probe. Extract the features of at least one.")
    return list(features)


def read_layer(features: LayerFeatures, layer: str, series_count: int, index: tuple[int, ...] = ()) -> Array:
    """Read and validate one layer's features, shape (`series_count`, feature), at `index` of the leading axes."""
    values = np.asarray(features[layer][index] if index else features[layer])
    if values.ndim != 2 or len(values) != series_count:
        raise DynaprobeError(
            f'The features of layer "{layer}" have shape {values.shape}; the dataset needs ({series_count}, feature). '
            "Extract them from this dataset."
        )
    if not np.isfinite(values).all():
        raise DynaprobeError(
            f'The features of layer "{layer}" hold NaN or infinite values. Check the model on these series.'
        )
    return values
