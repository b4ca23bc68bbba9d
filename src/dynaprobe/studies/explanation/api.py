"""The Python API of the explanation study."""

from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

import numpy as np
import xarray as xr

from dynaprobe.analysis.attribution.inputs import extract_forecast_inputs
from dynaprobe.analysis.attribution.shapley import DEFAULT_PERMUTATION_COUNT, MIN_PERMUTATION_COUNT
from dynaprobe.analysis.attribution.what_if import FutureValues, apply_what_if
from dynaprobe.analysis.backtest.planning import TimeLike
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.inputs import validate_step_count
from dynaprobe.series.io.options import PanelArguments, SeriesSource
from dynaprobe.series.io.reading import read_panel
from dynaprobe.series.splits import assign_splits
from dynaprobe.studies.common.api import CallSettings, ModelSource
from dynaprobe.studies.explanation import explanation
from dynaprobe.studies.explanation.config import DESIGN_SETTINGS, MEASUREMENT_SETTINGS, ExplanationSettings
from dynaprobe.studies.explanation.events import EventDesign
from dynaprobe.studies.explanation.findings import summarize_response
from dynaprobe.studies.explanation.response import measure_event_response
from dynaprobe.studies.explanation.summary import list_explanation_notes, summarize_explanation

DEFAULT_SEGMENT_COUNT = 4

type Device = Literal["auto", "cpu", "cuda"]


def explain_forecast(
    model: ModelSource,
    data: SeriesSource,
    *,
    series: str | None = None,
    cutoff: TimeLike | None = None,
    horizon: int | None = None,
    context: int | None = None,
    season: int | None = None,
    what_if: Mapping[str, FutureValues] | None = None,
    segment_count: int | None = None,
    permutation_count: int = DEFAULT_PERMUTATION_COUNT,
    integrated_gradients: bool = True,
    seed: int = 0,
    device: Device | None = None,
    **reading: Unpack[PanelArguments],
) -> xr.Dataset:
    """Attribute one forecast to the segments of its history and to its covariates, with Shapley values.

    Args:
        model: A loaded model, a `BlackBox`, or anything that `load_model` takes.
        data: Anything that `read_panel` takes.
        series: The name of the series, if the data have several.
        cutoff: The first time that is forecast. The default is the step after the last observed target. If the data
            have known covariates but no rows for their future, it is `horizon` steps earlier.
        horizon: The number of steps to forecast. Its default, and those of the next two, are those of `run_backtest`.
        context: The maximum number of steps before the cutoff that the model sees.
        season: The seasonal period in steps, for the baselines and FlowState.
        what_if: Maps known covariates to another future: one value, or one value per step of the horizon.
        segment_count: The number of equally long segments of the history. The default is 4.
        permutation_count: The number of sampled permutations, if segments and covariates together exceed 10.
        integrated_gradients: Whether to attribute a torch model's mean forecast to single time steps too.
        seed: The seed of the permutations.
        device: The device of a model that this call loads.
        **reading: The arguments of `read_panel`, such as `target`, `known_covariates` and `past_covariates`.

    Returns:
        `shapley` (feature, horizon) in the target's units, which sums to `forecast` − `base_forecast` (horizon). A
        covariate's feature label is its column name. `segment_start` and `segment_stop` (feature) index the context.
        The attributes `summary` and `notes` hold sentences. docs/reference/methods/explanations.md lists
        all variables.
    """
    call = _parse_settings({"seed": seed, "device": device})
    if validate_step_count(permutation_count, "permutation_count") < MIN_PERMUTATION_COUNT:
        raise DynaprobeError(
            f"permutation_count must be at least {MIN_PERMUTATION_COUNT} for a standard error; got {permutation_count}."
        )
    if segment_count is not None:
        validate_step_count(segment_count, "segment_count")
    available_inputs = extract_forecast_inputs(
        read_panel(data, **reading),
        series=series,
        cutoff=cutoff,
        horizon=horizon,
        context=context,
        season=season,
    )
    changed_inputs = apply_what_if(available_inputs, what_if or {})
    forecaster = call.resolve_model(model).require_forecast()
    inputs = available_inputs.truncate_context(forecaster.limits.max_context)

    datasets = [explanation.build_forecast_dataset(forecaster, inputs)]
    if what_if:
        explanation.validate_what_if_support(forecaster)
        changed_inputs = changed_inputs.truncate_context(inputs.context)
        datasets.append(explanation.build_what_if_dataset(forecaster, changed_inputs, what_if, datasets[0]))
    datasets.append(
        explanation.build_shapley_dataset(
            forecaster,
            inputs,
            segment_count=segment_count or min(DEFAULT_SEGMENT_COUNT, inputs.context),
            permutation_count=permutation_count,
            seed=seed,
        )
    )
    if integrated_gradients:
        datasets.append(explanation.build_gradient_dataset(forecaster, inputs))
    result = xr.merge(datasets, compat="equals", join="exact", combine_attrs="no_conflicts")

    notes = list(list_explanation_notes(result))
    if inputs.context < available_inputs.context:
        notes.append(
            f"{forecaster.name} reads at most {inputs.context:,} steps, so the context is limited to those."
        )
    if mismatch := forecaster.describe_frequency_mismatch(inputs.frequency, inputs.context, inputs.horizon):
        notes.append(mismatch)
    return result.assign_attrs(summary="\n".join(summarize_explanation(result)), notes="\n".join(notes))


def measure_covariate_response(
    model: ModelSource,
    data: SeriesSource,
    *,
    horizon: int | None = None,
    context: int | None = None,
    strengths: Sequence[float] | None = None,
    event_counts: Sequence[int] | None = None,
    event_length: int | None = None,
    window_count: int | None = None,
    probe_window_count: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    device: Device | None = None,
    **reading: Unpack[PanelArguments],
) -> xr.Dataset:
    """Add a covariate with a known effect to real series, and measure how much of the effect a model forecasts.

    The covariate marks random events. Two series share a history in which each event shifts the target, and differ
    only in whether the horizon has an event. The model receives this covariate alone, and none of the data's.

    Args:
        model: A loaded model, a `BlackBox`, or anything that `load_model` takes.
        data: Anything that `read_panel` takes. Windows come from all of its series and targets.
        horizon: The number of steps to forecast. The default is that of `run_backtest`.
        context: The number of steps that the model sees. The default is that of `run_backtest`, up to half a series.
        strengths: The effect sizes, in standard deviations of the context. The default is 0.25, 0.5, 1 and 2.
        event_counts: The numbers of events in the context. The default is those of 1, 4 and 16 that fit.
        event_length: The duration of an event in steps. The default is a sixth of the horizon, if the events fit.
        window_count: The number of windows of the gain. The default is 16.
        probe_window_count: The number of the probe's training windows, or 0 for no probe. The default is 256.
        draws: The number of bootstrap draws. The default is 1,000.
        seed: The seed of the windows, the events and the intervals.
        device: The device of a model that this call loads.
        **reading: The arguments of `read_panel`, such as `target`.

    Returns:
        `gain` and `error` (strength, event_count), where a gain of 1 is the entire effect; `irrelevant_change`
        (event_count), the response to an event without effect; each also with the prefix `least_squares_`; and
        `probe_r` (event_count) with its controls. Intervals are in `<name>_low` and `<name>_high`, and the attribute
        `summary` holds sentences.
    """
    section = {
        "horizon": horizon,
        "context": context,
        "strengths": None if strengths is None else np.asarray(strengths).tolist(),
        "event_counts": None if event_counts is None else np.asarray(event_counts).tolist(),
        "event_length": event_length,
        "window_count": window_count,
        "probe_window_count": probe_window_count,
    }
    call = _parse_settings(
        {
            "seed": seed,
            "device": device,
            "covariate_response": _drop_unset(section),
            "bootstrap": _drop_unset({"draws": draws}),
        }
    )
    series = assign_splits(read_panel(data, **reading).to_channels())
    design_arguments = call.read_arguments(*DESIGN_SETTINGS)
    if event_counts is None:
        design_arguments["event_counts"] = None
    design = EventDesign.from_series(series, **design_arguments)
    call.recorded["covariate_response.event_counts"] = list(design.event_counts)
    forecaster = call.resolve_model(model)
    result = measure_event_response(forecaster, design, **call.read_arguments(*MEASUREMENT_SETTINGS))
    summary = "\n".join(summarize_response(result, forecaster.name))
    return call.attach_provenance(result.assign_attrs(summary=summary), forecaster)


def _drop_unset(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _parse_settings(values: Mapping[str, object]) -> CallSettings[ExplanationSettings]:
    return CallSettings(ExplanationSettings, _drop_unset(values), values)
