"""The Python API of the non-stationarity study. It runs the same functions as the workflow's rules."""

from functools import cache
from typing import Unpack

import xarray as xr

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.models.extraction import extract_temporary_features
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.layers import select_evenly_spaced_layers
from dynaprobe.models.loading import load_model
from dynaprobe.series.io.reading import SeriesSource, read_series
from dynaprobe.series.splits import assign_splits
from dynaprobe.stats.blocks import SPAN_CHANNELS
from dynaprobe.stats.splits import LayerFeatures
from dynaprobe.studies.common.api import SCORING_SETTINGS, CallSettings, ModelSource
from dynaprobe.studies.shifts.baselines import extract_baseline_features
from dynaprobe.studies.shifts.config import ShiftsSettings
from dynaprobe.studies.shifts.datasets import generate_simulated_dataset
from dynaprobe.studies.shifts.experiments import (
    ANALYSES,
    HORIZON,
    RANDOM_SUFFIX,
    STATISTICS,
    Analysis,
    list_probe_jobs,
)
from dynaprobe.studies.shifts.options import ShiftsCallSettings
from dynaprobe.studies.shifts.persistence import score_persistence
from dynaprobe.studies.shifts.real_dataset import build_real_dataset
from dynaprobe.studies.shifts.scores import group_features_by_method, score_shifts
from dynaprobe.studies.shifts.tables import ProbeResults, build_real_table, build_simulated_table

MODEL_KEY, SERIES_KEY = "model", "series"


def measure_shift_detection(
    model: ModelSource,
    series: SeriesSource | None = None,
    *,
    analysis: Analysis = "strength",
    span_channels: bool = SPAN_CHANNELS,
    **settings: Unpack[ShiftsCallSettings],
) -> xr.Dataset:
    """Measure which distribution shifts a probe detects in a model's layers, beside five statistical baselines.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: Anything that `read_series` takes, or its result. The shifts are added to windows of its
            chronological 70/10/20 splits. With None, the windows are simulated.
        analysis: "strength" gives macro-F1 by strength, and detection limits. The others need simulated windows:
            "random_phi" draws the autoregressive coefficient ϕ per window, "length" varies the window length,
            "random_weights" compares the model with a copy that has random weights, and "persistence" raises ϕ
            through the unit root.
        span_channels: For `series`, whether a bootstrap block spans all channels. False suits independent channels.
        **settings: The settings of config.yaml, such as `shifts={"length": 512, "strengths": [1, 0.5]}`.

    Returns:
        The variables that this analysis has in results/shifts.nc, or with `series`, those of results/shifts/real.nc.
        For "strength", they include `macro_f1` by (method, strength) and `detection_limit` by (method, shift).
    """
    call = CallSettings(ShiftsSettings, settings, ShiftsCallSettings.__optional_keys__)
    _validate_analysis(analysis, model, series)
    config, seed = call.parsed.shifts, call.parsed.seed
    scoring = call.read_arguments(*SCORING_SETTINGS)
    call.read_arguments("shifts")

    @cache
    def build_dataset(experiment: str) -> xr.Dataset:
        if series is None:
            return generate_simulated_dataset(experiment, **config.get_dataset_spec(experiment), seed=seed)
        return build_real_dataset(
            assign_splits(read_series(series)), **config.get_dataset_spec("real"), seed=seed
        )

    def score_methods(experiment: str, methods: dict[str, LayerFeatures]) -> xr.Dataset:
        if experiment == "persistence":
            return score_persistence(methods, build_dataset(experiment), **scoring)
        return score_shifts(methods, build_dataset(experiment), **scoring, span_channels=span_channels)

    encoder = call.resolve_model(model).require_layers()
    lengths = config.all_lengths if analysis == "length" else [config.length]
    reasons = {length: encoder.limits.get_context_error(length) for length in lengths}
    if all(reasons.values()):
        raise DynaprobeError(
            f"{encoder.name} takes windows of {encoder.limits.context_range} steps, not "
            f'{" or ".join(map(str, lengths))}. Pass an accepted length as shifts={{"length": ...}}.'
        )
    encoders = {MODEL_KEY: encoder}
    if analysis == "random_weights":
        assert not isinstance(model, Forecaster)
        encoders[MODEL_KEY + RANDOM_SUFFIX] = load_model(model, call.parsed.device, random_seed=seed)
    layers, files = select_evenly_spaced_layers(encoder.layers, config.layers), {}
    dataset_keys = [] if series is None else [SERIES_KEY]
    for experiment, reader in list_probe_jobs(config, {MODEL_KEY: encoder.limits}, dataset_keys, [analysis]):
        dataset = build_dataset(experiment)
        if reader == STATISTICS:
            methods = group_features_by_method(extract_baseline_features(dataset), "")
            files[experiment, reader] = score_methods(experiment, methods)
        else:
            with extract_temporary_features(encoders[reader], dataset, HORIZON, layers) as features:
                files[experiment, reader] = score_methods(experiment, {encoder.name: features})
    description = {"name": encoder.name, "checkpoint": encoder.name, "revision": encoder.revision}
    results = ProbeResults(files, {MODEL_KEY: description}, {MODEL_KEY: reasons})
    if series is None:
        table = build_simulated_table(results, [analysis], build_dataset, config.length, lengths)
    else:
        table = build_real_table(results, {SERIES_KEY: SERIES_KEY}, config.length)
    kind = f"shift_{analysis}" if series is None else "real_shifts"
    return call.attach_provenance(table.assign_attrs(kind=kind), encoder)


def _validate_analysis(analysis: str, model: ModelSource, series: SeriesSource | None) -> None:
    if analysis not in ANALYSES:
        raise build_unknown_name_error("analysis", analysis, ANALYSES)
    if series is not None and analysis != "strength":
        raise DynaprobeError(f'analysis="{analysis}" needs simulated windows. Omit `series` or `analysis`.')
    if analysis == "random_weights" and isinstance(model, Forecaster):
        raise DynaprobeError(
            'analysis="random_weights" loads a second copy of the model. Pass its name or path, not a loaded model.'
        )
