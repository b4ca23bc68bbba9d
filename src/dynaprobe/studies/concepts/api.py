"""The Python API that fits a concept model on a user's table."""

from typing import Literal, Unpack

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.store import PathLike
from dynaprobe.models.devices import find_device
from dynaprobe.series.io.options import (
    ColumnNames,
    FillPolicy,
    PanelArguments,
    ReadingArguments,
    SeriesSource,
)
from dynaprobe.studies.concepts.baselines import score_baselines
from dynaprobe.studies.concepts.design import DESIGNS
from dynaprobe.studies.concepts.fitting import fit_forecaster
from dynaprobe.studies.concepts.labels import filter_concepts, select_accepted
from dynaprobe.studies.concepts.model import ConceptModel
from dynaprobe.studies.concepts.training import validate_checkpoint_path
from dynaprobe.studies.concepts.user_proposal import propose_and_filter
from dynaprobe.studies.concepts.user_tables import UserTable
from dynaprobe.studies.concepts.vocabulary import Vocabulary, parse_vocabulary, read_vocabulary
from dynaprobe.studies.concepts.windows import ConceptWindows

REQUIRES_FUTURE = 'evaluated over the horizon, which is read only with "future_known" (--future-known)'


def fit_concept_model(
    table: SeriesSource,
    target: str,
    covariates: ColumnNames = None,
    *,
    known_covariates: ColumnNames = None,
    past_covariates: ColumnNames = None,
    fill: FillPolicy | None = None,
    future_known: bool = False,
    lookback: int = 96,
    horizon: int = 96,
    concepts: PathLike | Vocabulary | None = None,
    design: Literal["ours", "paper"] = "ours",
    sub_windows: int | None = None,
    alpha: float | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    checkpoint: PathLike | None = None,
    **reading: Unpack[ReadingArguments],
) -> ConceptModel:
    """Train on the first 70% of a table, select the epoch on the next 10%, and score on the last 20%.

    Args:
        table: Anything that `read_panel` takes. One model is fitted on all series of a long table.
        target: The column to forecast.
        covariates: The columns to forecast from, besides the target's past. For a table of one series without
            `known_covariates` and `past_covariates`, the default is all numeric columns.
        known_covariates: Columns that are known over the horizon when a forecast is made. They may be categorical.
        past_covariates: Columns that are read over the look-back only. They may be categorical.
        fill: With "zero", missing target values and time steps become 0, as in `read_panel`.
        future_known: Whether `covariates` are known over the horizon. The model has concepts of the horizon only
            with this option or with `known_covariates`.
        lookback: The number of steps that the model receives.
        horizon: The number of steps that it forecasts.
        concepts: A concept file, or the result of `propose_concepts`. The default is concepts from templates.
        design: The architecture and its training.
        sub_windows: The number of sub-windows, which must divide `horizon`. The default is the design's, or
            one per step for daily or slower data.
        alpha: The penalty on the residual channel. The default is the design's.
        epochs: The number of epochs. The default is the design's, or up to 4 times as many for a short table.
        seed: The seed of the weights and of the batches.
        device: "auto", "cpu" or "cuda".
        checkpoint: A file for the training state after each epoch, from which the same call resumes.
        reading: Options of `read_series`. The model stores them, and applies them to later tables.

    Returns:
        The model, whose `scores` compare it with the baselines.
    """
    if design not in DESIGNS:
        raise build_unknown_name_error("design", design, DESIGNS)
    if not 0 <= seed < 2**63:
        raise DynaprobeError(f'"seed" cannot be {seed}. Give a non-negative integer.')
    # These checks would otherwise fail only after the baselines are fitted.
    find_device(device)
    validate_checkpoint_path(checkpoint)
    arguments = PanelArguments(
        **reading, known_covariates=known_covariates, past_covariates=past_covariates, fill=fill
    )
    user_table = UserTable.read(table, target, covariates, lookback, horizon, arguments, future_known)
    future_known = user_table.future_known
    hyperparameters = DESIGNS[design]["future" if future_known else "lookback"].with_changes(
        sub_windows=sub_windows, alpha=alpha, epochs=epochs
    )
    splits = [user_table.build_windows(split) for split in ("train", "validation", "test")]
    hyperparameters = hyperparameters.adapt_to_windows(splits[0])
    vocabulary, dropped = _select_concepts(
        concepts, splits[0], hyperparameters.count_sub_windows(horizon), future_known
    )
    forecaster = fit_forecaster(
        splits,
        vocabulary,
        hyperparameters,
        score_baselines(splits, future_known, seed),
        future_known=future_known,
        scale_epochs=epochs is None,
        dropped=dropped,
        reading=user_table.reading,
        seed=seed,
        device=device,
        checkpoint=checkpoint,
    )
    return ConceptModel(forecaster)


def _select_concepts(
    source: PathLike | Vocabulary | None, train: ConceptWindows, sub_windows: int, future_known: bool
) -> tuple[Vocabulary, dict[str, str]]:
    """Return the concepts that pass the filter, and the reason for each of the user's concepts that is dropped."""
    if source is None:
        vocabulary = propose_and_filter(train, sub_windows)
    elif isinstance(source, Vocabulary):
        vocabulary = parse_vocabulary(source.as_yaml(), train.task.channels, "The concepts")
    else:
        vocabulary = read_vocabulary(source, train.task.channels)
    usable = vocabulary if future_known else vocabulary.with_concepts(vocabulary.select_scope("lookback"))
    decisions = filter_concepts(usable, train, sub_windows)
    dropped = {decision.concept.name: decision.dropped for decision in decisions if decision.dropped}
    if source is not None and not future_known:
        if not usable.concepts:
            raise DynaprobeError(f"Every concept is {REQUIRES_FUTURE}. Set that, or add a look-back concept.")
        dropped |= {
            concept.name: REQUIRES_FUTURE for concept in vocabulary.concepts if concept.scope != "lookback"
        }
    return select_accepted(vocabulary, decisions), dropped
