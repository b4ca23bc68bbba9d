"""Recognize the file of a model that was fitted on a user's table, without loading it. Imports no torch."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from dynaprobe.core.errors import DynaprobeError

# The keys of a `FitRecord` in the metadata of a model's file.
TRAINING_END_KEY, HORIZON_KEY = "training_end", "horizon"


class FitRecord(NamedTuple):
    """What the plan of a backtest must know about a fitted model.

    Attributes:
        training_end: The last time that influenced the model, on its table's clock. Only later windows are scored.
        horizon: The number of steps that it was trained to forecast.
    """

    training_end: str
    horizon: int


def is_fitted_model_file(source: str) -> bool:
    """Return whether `source` names one safetensors file. A checkpoint is a directory instead."""
    return source.endswith(".safetensors") and not Path(source).is_dir()


def read_fit_record(path: str) -> FitRecord:
    """Return the record in the metadata of a fitted model's file, without loading the model."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise DynaprobeError(f"Cannot read the model {path} ({error}). Check its path.") from None
    if not metadata.get(TRAINING_END_KEY):
        raise DynaprobeError(
            f"{path} does not record where its training data end. If it is a concept model of version 0.1, fit it "
            "again. If it belongs to a checkpoint, name the checkpoint's directory instead."
        )
    return FitRecord(metadata[TRAINING_END_KEY], int(metadata[HORIZON_KEY]))
