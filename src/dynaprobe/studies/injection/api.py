"""The Python API of the injection study. It runs the same functions as the workflow's rules."""

from typing import Unpack

import xarray as xr

from dynaprobe.analysis.probing.accessibility import probe_injection
from dynaprobe.analysis.response.injection import INJECTION_SCORES
from dynaprobe.models.extraction import extract_temporary_features
from dynaprobe.models.forecaster import NO_FORECAST, NO_LAYERS
from dynaprobe.series.injection import build_injection_dataset
from dynaprobe.series.io.reading import SeriesSource, read_panel, read_series
from dynaprobe.stats.intervals import attach_long_name, build_reason_variable, merge_variables
from dynaprobe.studies.common.api import SCORING_SETTINGS, CallSettings, ModelSource
from dynaprobe.studies.common.injected_forecasts import forecast_injected_pairs
from dynaprobe.studies.common.injected_responses import score_injected_pairs
from dynaprobe.studies.injection.config import InjectionSettings, list_dataset_settings
from dynaprobe.studies.injection.options import InjectionCallSettings


def measure_injection(
    model: ModelSource, series: SeriesSource, **settings: Unpack[InjectionCallSettings]
) -> xr.Dataset:
    """Add trends and sinusoids to real series, and measure whether the model encodes and forecasts them.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        series: Anything that `read_series` takes, or its result. Of a `Panel`, only the targets are used.
        **settings: The settings of config.yaml, such as `context=96` or `panel={"target": "units"}`.

    Returns:
        By (component, strength), with intervals: the uncentered gain `raw_gain`, the centered `gain`, the fraction
        `sign_agreement` of windows whose forecast moves in the component's direction, and the probe's `probe_r`.
        The attribute `model_notes` states if the checkpoint was not pretrained on the data's frequency.
    """
    call = CallSettings(InjectionSettings, settings, InjectionCallSettings.__optional_keys__)
    if "panel" in settings:
        series = read_panel(series, **call.read_arguments("reading", "panel")).to_channels()
    elif "reading" in settings or not (
        isinstance(series, xr.DataArray) and series.dims == ("time", "channel") and "notes" in series.attrs
    ):
        series = read_series(series, **call.read_arguments("reading"))
    pairs, probe_dataset = (
        build_injection_dataset(series, name, **call.read_arguments(*list_dataset_settings(name)))
        for name in ("pairs", "probe")
    )
    forecaster = call.resolve_model(model, frequency=pairs.attrs.get("frequency") or None)
    scoring = call.read_arguments(*SCORING_SETTINGS, "injection.span_channels")
    if forecaster.limits.max_horizon:
        gains = score_injected_pairs(forecast_injected_pairs(forecaster, pairs), pairs, **scoring)
    else:
        gains = merge_variables(*(_build_undefined_gain(pairs, name) for name in ("gain", "raw_gain")))
    has_probes = call.read_arguments("injection.probes")["probes"]
    if has_probes and forecaster.layers:
        with extract_temporary_features(
            forecaster.require_layers(), probe_dataset, call.parsed.horizon
        ) as features:
            probes = probe_injection(features, probe_dataset, **scoring)
    else:
        reason = NO_LAYERS if has_probes else 'the setting "injection.probes" is false'
        probes = probe_injection(
            {}, probe_dataset.isel(series=slice(0)).assign_attrs(reason=reason), **scoring
        )
    result = merge_variables(gains, probes)
    return call.attach_provenance(
        result.assign_attrs(pairs.attrs | gains.attrs, kind="injection"), forecaster
    )


def _build_undefined_gain(pairs: xr.Dataset, name: str) -> xr.Dataset:
    gain = xr.DataArray(float("nan"), [pairs["component"], pairs["strength"]])
    reason = build_reason_variable(name, xr.full_like(gain, NO_FORECAST, object))
    return reason.assign({name: attach_long_name(gain, INJECTION_SCORES[name])})
