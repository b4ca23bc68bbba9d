"""Pass a dataset of series through a model in batches. The last two axes of its contexts are (series, time)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.progress import track_progress
from dynaprobe.core.store import append_features, create_result, open_result, unpack_layers
from dynaprobe.models.forecaster import Forecaster

if TYPE_CHECKING:
    from dynaprobe.models.model import Model

type BatchIndex = tuple[int | slice, ...]
# Maps contexts of shape (series, time) and a horizon to shape (series, horizon).
type PointForecast = Callable[[Array, int], Array]

SERIES_PER_BATCH = {"cpu": 256, "cuda": 4096}


def iterate_context_batches(
    model: Forecaster, contexts: xr.DataArray, label: str
) -> Iterator[tuple[BatchIndex, Array]]:
    """Yield each batch's index into `contexts`, and its values, shape (series, time)."""
    batch_size = SERIES_PER_BATCH[model.device.type if hasattr(model, "device") else "cpu"]
    rows = [slice(start, start + batch_size) for start in range(0, contexts.sizes["series"], batch_size)]
    for index in track_progress(
        [(*leading, batch_rows) for leading in np.ndindex(contexts.shape[:-2]) for batch_rows in rows], label
    ):
        yield index, contexts.variable[index].values


def iterate_feature_batches(
    model: "Model", dataset: xr.Dataset, horizon: int, layers: Sequence[str] | None = None
) -> Iterator[tuple[BatchIndex, dict[str, Array]]]:
    """Yield each batch's index into `dataset["context"]`, and its features by layer, shape (series, width)."""
    for index, x in iterate_context_batches(model, dataset["context"], "features"):
        features = model.activations(x, horizon)
        yield index, {layer: features[layer] for layer in layers or features}


@contextmanager
def extract_temporary_features(
    model: "Model", dataset: xr.Dataset, horizon: int, layers: Sequence[str] | None = None
) -> Iterator[dict[str, xr.DataArray]]:
    """Yield each layer's features, shape (..., series, width). They are read lazily from a temporary file."""
    rows, layers = dataset["context"].isel(time=0), layers or model.layers
    if not rows.size:
        yield {}
        return
    with TemporaryDirectory(prefix="dynaprobe-") as directory:
        path = Path(directory, "features.nc")
        with create_result(xr.Dataset(coords={"layer": list(layers)}), path) as file:
            append_features(file, rows.sizes, iterate_feature_batches(model, dataset, horizon, layers))
        with open_result(path) as stored:
            yield unpack_layers(stored, "features")


def forecast_contexts(
    model: Forecaster, contexts: xr.DataArray, horizon: int, predict: PointForecast, long_name: str
) -> xr.DataArray:
    """Apply `predict`, which calls `model`, to `contexts` in batches. The result has `horizon` in place of `time`."""
    values = np.empty((*contexts.shape[:-1], horizon))
    for index, x in iterate_context_batches(model, contexts, "forecasts"):
        values[index] = predict(x, horizon)
    dims = (*contexts.dims[:-1], "horizon")
    return xr.DataArray(values, dims=dims, coords=contexts.coords, attrs={"long_name": long_name})


def forecast_pairs(
    model: Forecaster, dataset: xr.Dataset, predict: PointForecast | None = None
) -> xr.Dataset:
    """Return the forecasts of series A and B of each pair. `predict` defaults to one pass, `model.forecast`."""
    horizon, attrs = dataset.sizes["horizon"], {} if predict else {"forecast_method": "forecast"}
    predict = predict or model.forecast
    return xr.Dataset(
        {
            "forecast": forecast_contexts(
                model, dataset["context"], horizon, predict, "forecast of series A"
            ),
            "forecast_b": forecast_contexts(
                model, dataset["context_b"], horizon, predict, "forecast of series B"
            ),
        },
        attrs=attrs,
    )
