"""The stage that trains and scores a forecaster, for both the workflow and `fit_concept_model`."""

from collections.abc import Mapping, Sequence
from typing import Literal

import xarray as xr

from dynaprobe.core.store import PathLike
from dynaprobe.series.io.options import PanelArguments
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.metrics import average_errors, compute_window_errors
from dynaprobe.studies.concepts.training import train_forecaster
from dynaprobe.studies.concepts.user_tables import serialize_read_options
from dynaprobe.studies.concepts.vocabulary import Vocabulary
from dynaprobe.studies.concepts.windows import ConceptWindows


def fit_forecaster(
    splits: Sequence[ConceptWindows],
    vocabulary: Vocabulary,
    design: ConceptDesign,
    baseline_errors: xr.Dataset,
    *,
    future_known: bool,
    scale_epochs: bool,
    dropped: Mapping[str, str],
    reading: PanelArguments,
    seed: int,
    device: str,
    checkpoint: PathLike | None,
    scored_split: Literal["test", "validation"] = "test",
    code: str = "",
) -> ConceptForecaster:
    """Train a forecaster, and record its errors beside the baselines'.

    Args:
        splits: The windows of the training split, of the validation split, and of `scored_split`.
        vocabulary: The concepts that passed the filter.
        design: The hyperparameters.
        baseline_errors: The result of `score_baselines` for the same `splits`.
        future_known: Whether the forecaster receives the covariates over the horizon.
        scale_epochs: Whether a short training split gets more epochs than `design` has.
        dropped: The reason for each concept that the filter dropped.
        reading: The options with which the table was read. The model applies them to later tables.
        seed: The seed of the weights and of the batches.
        device: Where the network is trained.
        checkpoint: The file from which an interrupted training resumes; see `train_forecaster`.
        scored_split: The name of the split on which the errors are computed.
        code: A fingerprint of the code. A checkpoint with another one is ignored.
    """
    train, validation, scored = splits
    if scale_epochs:
        design = design.scale_epochs(len(train))
    model = train_forecaster(
        train,
        validation,
        vocabulary,
        future_known,
        design,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
        code=code,
    )
    errors = compute_window_errors(model.decode_variants(model.encode(model.build_inputs(scored))), scored)
    model.record |= {
        "reading": serialize_read_options(reading),
        "scores": {
            str(method): float(mae)
            for method_errors in (errors, baseline_errors)
            for method, mae in average_errors(method_errors).to_series().items()
        },
        "scored_split": scored_split,
        "dropped": dict(dropped),
    }
    return model
